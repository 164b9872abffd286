"""Functions that call the user's own function on parts of an array."""

import functools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.internals.numpy import with_function
from nbx.internals.typing import Args, F, Function, Keywords, by_place, replaced
from nbx.ir import dtypes
from nbx.library.numpy import creation, shapes
from nbx.library.typing import Array, ArrayLike, Arrays, ShapeLike
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import BUILTINS
from nbx.tracing.flow import mapping
from nbx.tracing.python import effects, intercept
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

_mapped = functools.partial(mapping.over, rule=mapping.Rule.FIRST)


def _real_first(original: Function, real: Function | None = None) -> Callable[[F], F]:
    """NumPy does the work if the operands are known, unless the user's function is traced too."""

    def register(traced: F) -> F:
        @functools.wraps(traced)
        def call(*args: object, **keywords: object) -> object:
            if adoption.is_known((*args, *keywords.values())):
                trace = current()
                text = trace.has_placeholder, trace.recording.placeholders
                try:
                    return adoption.call_on_real(real or original, args, keywords)
                except (TypeError, ValueError):
                    # The error's text is dropped. If the fault is the user's, it is met again.
                    trace.has_placeholder, trace.recording.placeholders = text
            return traced(*args, **keywords)

        BUILTINS[original] = call
        return traced

    return register


@_real_first(np.apply_along_axis)
def apply_along_axis(
    func1d: Function, axis: int, arr: ArrayLike, *args: object, **kwargs: object
) -> Tracer:
    axis, rank = convert.axis(axis, shapes.ndim(arr)), shapes.ndim(arr) - 1

    def row(x: Tracer) -> ArrayLike:
        found = effects.confined(func1d, x, *args, **kwargs)
        return found if rank and not shapes.ndim(found) else creation.array(found)

    found = _mapped(row, [shapes.moveaxis(arr, axis, -1)], rank)
    return shapes.moveaxis(found, range(rank, found.ndim), range(axis, axis + found.ndim - rank))


@_real_first(np.apply_over_axes)
def apply_over_axes(func: Function, a: ArrayLike, axes: ShapeLike) -> Tracer:
    a = asarray(a)
    for axis in (convert.axis(n, a.ndim) for n in convert.integers(axes, "an axis")):
        found = asarray(intercept.call(func, a, axis))
        if a.ndim - found.ndim not in (0, 1):
            raise ShapeError(f"the function turns shape {a.shape} into {found.shape}")
        a = found if found.ndim == a.ndim else shapes.expand_dims(found, axis)
    return a


def _piecewise(
    x: np.ndarray, condlist: Sequence[np.ndarray], funclist: Args, *args: object, **kw: object
) -> Array:
    return np.piecewise(x, condlist, list(map(intercept.prepare, funclist)), *args, **kw)


@_real_first(np.piecewise, _piecewise)
def piecewise(
    x: ArrayLike, condlist: Sequence[ArrayLike], funclist: Args, *args: object, **kw: object
) -> Tracer:
    x, conditions = asarray(x)[...], asarray(condlist).astype(bool)
    conditions = conditions[None] if conditions.ndim <= min(x.ndim, 1) else conditions
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~conditions.any(0))
    if len(funclist) != len(masks):
        raise ArgumentError(
            "np.piecewise takes a function for each condition, and at most one more"
        )
    y = creation.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            y[mask] = piece
        elif isinstance(piece, np.ufunc):
            y[mask] = intercept.call(piece, x[mask], *args, **kw)
        else:
            intercept.rewritten(_set_piece)(y, x, mask, piece, args, kw)  # type: ignore[arg-type]
    return y


def _set_piece(
    y: Tracer, x: Tracer, mask: Tracer, piece: Function, args: Args, kw: Keywords
) -> None:
    """NumPy calls no function on an empty piece, where it might raise, warn or have an effect."""
    if mask.any():
        y[mask] = piece(x[mask], *args, **kw)


def _vectorized(self: np.vectorize, /, *args: object, **keywords: object) -> object:
    return with_function(self, intercept.prepare(self.pyfunc))(*args, **keywords)


@_real_first(np.vectorize.__call__, _vectorized)
def vectorized(self: np.vectorize, /, *args: object, **keywords: object) -> Arrays:
    given = by_place(args, keywords)
    names = [name for name in given if name not in self.excluded]

    def single(*items: object) -> tuple[object, ...]:
        positional, named = replaced(args, keywords, dict(zip(names, items, strict=True)))
        found = effects.confined(self.pyfunc, *positional, **named)
        return found if isinstance(found, tuple) else (found,)

    arrays = [asarray(given[name]) for name in names]
    cores = re.findall(r"\((.*?)\)", (self.signature or "()" * len(names)).partition("->")[0])
    arrays, loop = _broadcast(arrays, [len(re.findall(r"\w+", core)) for core in cores])
    if not (self.otypes or math.prod(loop)):
        raise ArgumentError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    if not self.signature:
        found = _on_python_numbers(single, arrays, self)
    else:
        found = _mapped(_giving(single, self.otypes) if self.otypes else single, arrays, 1)
    shaped = [x.reshape(loop + x.shape[1:]) for x in found]
    return shaped[0] if len(shaped) == 1 else tuple(shaped)


def _giving(function: Callable[..., Args], types: Sequence[np.dtype | str]) -> Function:
    def call(*items: object) -> tuple[Tracer, ...]:
        pairs = zip(function(*items), map(dtypes.supported, types), strict=True)
        return tuple(tracer.result(convert.stored(x, dtype)) for x, dtype in pairs)

    return call


def _on_python_numbers(
    function: Callable[..., Args], arrays: Sequence[Tracer], model: np.vectorize
) -> Sequence[Tracer]:
    """Without `types`, NumPy first calls the function on its own scalars, to find them."""
    firsts = () if model.otypes else _mapped(function, [x[:1] for x in arrays], 1)
    types = model.otypes or [x.numpy_dtype for x in firsts]
    each = _giving(lambda *items: function(*(x.item() for x in items)), types)
    if not (firsts and model.cache):
        return _mapped(each, arrays, 1)
    rests = _mapped(each, [x[1:] for x in arrays], 1)
    return [asarray(np.concatenate(pair)) for pair in zip(firsts, rests, strict=True)]


def _broadcast(arrays: list[Tracer], ranks: list[int]) -> tuple[list[Tracer], tuple[int, ...]]:
    """The axes before the last `ranks`, broadcast together and merged into one, and their shape."""
    if len(arrays) != len(ranks) or any(x.ndim < n for x, n in zip(arrays, ranks, strict=True)):
        raise ShapeError(f"shapes {[x.shape for x in arrays]} do not fit the signature")
    pairs = [(x, x.ndim - rank) for x, rank in zip(arrays, ranks, strict=True)]
    loop = convert.common_shape(*(x.shape[:n] for x, n in pairs))
    return [
        shapes.broadcast_to(x, loop + x.shape[n:]).reshape(math.prod(loop), *x.shape[n:])
        for x, n in pairs
    ], loop
