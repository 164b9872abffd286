"""`x[mask]`, whose size depends on the data. It keeps every element, and the mask beside them.

That is enough to compute with it, count, reduce or multiply it, or assign it through the same mask.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbx.errors import Location, ShapeError, UnsupportedError, user_location
from nbx.ir.graph import Value
from nbx.library.typing import Axes
from nbx.ops import indexed, views
from nbx.ops.elementwise import apply
from nbx.tracing import adoption, convert, freezing, tracer
from nbx.tracing.adoption import Unsized
from nbx.tracing.number import is_scalar
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

_TYPED: set[Any] = {np.sum, np.prod, np.mean, np.var, np.std}
_MASKABLE: set[Any] = {*_TYPED, np.any, np.all}
_EXTREMES: dict[Any, Any] = {np.max: np.min, np.amax: np.min, np.min: np.max, np.amin: np.max}
_ELEMENTWISE: set[Any] = {np.where, np.clip, np.real, np.imag, np.round, np.astype, np.copy}
_FUNCTION_METHODS = "sum prod any all mean var std max min dot".split()
_ELEMENTWISE_METHODS = "clip round astype copy conj conjugate".split()


def refusal(location: Location | None = None) -> UnsupportedError:
    return UnsupportedError(
        "the shape of x[mask] depends on the data; keep every element, as in "
        "np.where(mask, x, 0), np.nanmedian(np.where(mask, x, np.nan)) or "
        "np.histogram(x, edges, weights=1 * mask); or reduce it at once as in x[mask].sum(), "
        "or assign it as in y[mask] = f(x[mask])",
        location,
    )


@dataclass(eq=False)
class Selection(Unsized, NDArrayOperatorsMixin):
    """The flat `mask` picks along the axis of `whole` that has `after` more behind it."""

    whole: Tracer
    mask: Value
    after: int
    origin: Location | None = field(default_factory=user_location)

    @staticmethod
    def of(x: Tracer, mask: Value, axis: int) -> Selection:
        after = x.shape[axis + mask.ndim :]
        whole = views.reshape(x.value, (*x.shape[:axis], mask.size, *after))
        return Selection(tracer.array(whole), views.reshape(mask, (mask.size,)), len(after))

    @property
    def where(self) -> Tracer:
        """The mask, shaped to broadcast against `whole`."""
        return tracer.array(views.reshape(self.mask, (self.mask.size, *[1] * self.after)))

    def refusal(self) -> UnsupportedError:
        freezing.attempt(self.mask, scalars=True)
        return refusal(self.origin)

    def length(self) -> Any:
        return self._shape()[0]

    def _shape(self) -> tuple[Any, ...]:
        """Python can do more with a real int, so the mask is frozen if it can be."""
        freezing.attempt(self.mask, scalars=True)
        sizes: list[Any] = list(self.whole.shape)
        sizes[-1 - self.after] = self.where.sum().item()
        return tuple(sizes)

    def zeroed(self) -> Any:
        """`whole`, with zero for what is not picked, which may be NaN or out of range."""
        return np.where(self.where, self.whole, self.whole.dtype.type(0))

    def aligned(self, x: Any) -> Any:
        """An operand that lines up with `whole`, however many elements are picked."""
        if type(x) is Selection:
            if (x.mask, x.after) != (self.mask, self.after):
                freezing.attempt(self.mask, x.mask, scalars=True)
                raise refusal()
            return x.whole
        if _is_array(x) and convert.asarray(x).shape[::-1][self.after :][:1] not in [(), (1,)]:
            raise self.refusal()
        return x

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if ufunc is np.matmul and method == "__call__" and not keywords:
            return self._product(*inputs)
        outs = keywords.pop("out", ())
        if method != "__call__" or ufunc.signature or any(type(x) is not Selection for x in outs):
            raise self.refusal()
        operands = list(map(self.aligned, inputs))
        if ufunc is np.power and not convert.is_weak(operands[1]):
            one = convert.asarray(operands[1]).dtype.type(1)
            operands[1] = np.where(self.where, operands[1], one)
        keywords = {key: self.aligned(x) for key, x in keywords.items()}
        if outs:
            ufunc(*operands, out=tuple(map(self.aligned, outs)), **keywords)
            return outs if ufunc.nout > 1 else outs[0]
        return adoption.mapped(lambda x: replace(self, whole=x), ufunc(*operands, **keywords))

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if (found := self.call(function, args, keywords)) is NotImplemented:
            raise self.refusal()
        return found

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        if function in _ELEMENTWISE and (function is not np.where or len(args) == 3):
            return self._elementwise(function, *args, **keywords)
        if (function in _MASKABLE or function in _EXTREMES) and args and args[0] is self:
            return self._reduce(function, *args[1:], **keywords)
        if function is np.dot and len(args) == 2 and not keywords:
            return self._product(*args)
        if function is np.bincount and args and args[0] is self:
            return self._bincount(*args[1:], **keywords)
        return NotImplemented

    def _elementwise(
        self, function: Callable[..., Any], /, *args: Any, **keywords: Any
    ) -> Selection:
        named = {key: self.aligned(x) for key, x in keywords.items()}
        return replace(self, whole=function(*map(self.aligned, args), **named))

    def _product(self, x: Any, y: Any) -> Any:
        """Of vectors and matrices. It sums over what is picked, or keeps picked rows."""
        ranks = [z.whole.ndim if type(z) is Selection else convert.asarray(z).ndim for z in (x, y)]
        if type(x) is Selection and {1, 2}.issuperset(ranks):
            if type(y) is not Selection and x.after:
                return replace(x, whole=x.zeroed() @ convert.asarray(y), after=ranks[1] - 1)
            if type(y) is Selection and (x.mask, x.after, y.after) == (y.mask, 0, ranks[1] - 1):
                return x.zeroed() @ y.zeroed()
        freezing.attempt(*(z.mask for z in (x, y) if type(z) is Selection), scalars=True)
        raise self.refusal()

    def _bincount(self, weights: Any = None, minlength: int = 0) -> Any:
        # With the mask frozen, the numbers may be known, and then no `minlength` is needed.
        freezing.attempt(self.mask, scalars=True)
        if weights is None:
            return np.bincount(self.zeroed(), self.where, minlength).astype(np.intp)
        if type(weights) is not Selection:
            raise self.refusal()
        weights = replace(self, whole=self.aligned(weights))
        return np.bincount(self.zeroed(), weights.zeroed(), minlength)

    def _reduce(
        self, function: Callable[..., Any], axis: Axes = None, *rest: Any, **options: Any
    ) -> Any:
        x, axes = self.whole, convert.axes(axis, self.whole.ndim)
        # Only a dtype may follow the axis, as `out` comes next.
        if "where" in options or "out" in options or len(rest) > (function in _TYPED):
            raise self.refusal()
        if x.ndim - 1 - self.after not in axes:
            dropped = 0 if options.get("keepdims") else sum(n >= x.ndim - self.after for n in axes)
            return Selection(function(x, axes, *rest, **options), self.mask, self.after - dropped)
        if function in _EXTREMES and "initial" not in options:
            message = "a mask picks no element, so there is no least or greatest; pass initial="
            current().check(convert.value(~self.where.any()), ShapeError, message)
            options["initial"] = _worst(x.dtype, _EXTREMES[function] is np.min)
        return function(x, axes, *rest, where=self.where, **options)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim"):
            return getattr(self.whole, name)
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name == "T":
            return replace(self, whole=self.whole.T, after=self.whole.ndim - 1 - self.after)
        if name == "shape":
            return self._shape()
        if name == "size":
            return self.where.sum().item() * (self.whole.size // max(1, self.mask.size))
        if name in _ELEMENTWISE_METHODS:
            return functools.partial(self._elementwise, getattr(self.whole, name))
        if name in _FUNCTION_METHODS:
            return functools.partial(getattr(np, name), self)
        raise AttributeError(name) if name.startswith("_") else self.refusal()

    def _refuse(self, *args: Any, **keywords: Any) -> Any:
        raise self.refusal()

    __len__ = __iter__ = __bool__ = __getitem__ = __setitem__ = __array__ = _refuse


def _is_array(x: Any) -> bool:
    """Other operands are scalars, or options such as a dtype."""
    is_array_like = isinstance(x, Sequence) or hasattr(type(x), "__array__")
    return is_array_like and not (isinstance(x, str) or is_scalar(x))


def _worst(dtype: np.dtype, is_lowest: bool) -> complex:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if is_lowest else np.iinfo(dtype).max
    if dtype.kind == "b":
        return not is_lowest
    far = -math.inf if is_lowest else math.inf
    return complex(far, far) if dtype.kind == "c" else far


def assign(x: Tracer, mask: Value, axis: int, value: Any) -> None:
    """`mask` covers axes of `x` from `axis` on."""
    chosen = Selection.of(x, mask, axis)
    whole, where = chosen.whole, chosen.where
    new = convert.value(chosen.aligned(value) if type(value) is Selection else value, x.dtype)
    along = new.ndim - 1 - chosen.after
    if type(value) is not Selection and along >= 0 and new.shape[along] != 1:
        new = _spread(new, along, tracer.array(chosen.mask))
    convert.require_broadcast(new.shape, whole.shape)
    x.write(views.reshape(apply("where", where.value, new, whole.value), x.shape))


def _spread(values: Value, axis: int, mask: Tracer) -> Value:
    """Puts the values along `axis`, in order, at the places that a flat mask picks."""
    count = values.shape[axis]
    message = f"cannot assign {count} values through a mask that picks another number"
    current().check(convert.value(mask.sum() != count), ShapeError, message)
    ranks = convert.value(mask.cumsum() - 1)
    return views.moveaxis(indexed.gather(views.moveaxis(values, axis, 0), [ranks]), 0, axis)
