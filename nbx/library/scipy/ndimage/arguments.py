"""What the functions of `ndimage` have in common: their checks, `output=` and `axes=`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nbx.errors import ShapeError
from nbx.library.numpy.fft import joined
from nbx.library.scipy import settings
from nbx.library.typing import Array, Axes, DTypeLike, Numeric, ShapeLike
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer

Function = Callable[..., Array]
A = TypeVar("A", bound=Array)

# These may be traced. The shapes of the first few are of no account to SciPy's checks.
_IMAGES = ("input", "mask", "coordinates")
_DATA = (*_IMAGES, "weights", "cval", "shift", "matrix", "offset")


def standing_for(original: Callable[..., object]) -> Callable[[Function], Function]:
    """Registers a function that gets every argument by name, and as `output` the result's dtype.

    SciPy itself checks the arguments and picks that dtype, in a call on a single pixel. A
    parameter that is a named tuple gathers the arguments that its fields name.
    """
    signature = inspect.signature(original)

    def register(function: Function) -> Function:
        own = inspect.signature(function).parameters
        groups = {k: p.annotation for k, p in own.items() if hasattr(p.annotation, "_fields")}
        wanted = {k: p for k, p in own.items() if k not in groups}
        for group in groups.values():
            wanted |= inspect.signature(group).parameters

        @implements(original)
        def call(**given: object) -> Array:
            output = adoption.adopt(given.pop("output", None))
            given = {k: x if k in _DATA else settings.known(x, k) for k, x in given.items()}
            given["input"] = convert.asarray(given["input"])
            if output is not None:
                given["output"] = output.dtype if type(output) is Tracer else output
            dtype = np.asarray(original(**{k: _miniature(k, x) for k, x in given.items()})).dtype
            (bound := signature.bind(**given)).apply_defaults()
            named = {k: x for k, x in bound.arguments.items() if k in wanted}
            named |= named.pop("kwargs", {}) | {"output": dtype}
            named |= {k: group(*map(named.pop, group._fields)) for k, group in groups.items()}
            found = tracer.array(convert.value(function(**named), dtype))
            return _delivered(found, output, original.__name__)

        vars(call)["__signature__"] = inspect.Signature(
            sorted(wanted.values(), key=lambda p: p.kind)
        )
        return function

    return register


def _miniature(name: str, x: Any) -> object:
    if name == "output_shape" and x is not None:
        return (1,) * len(x)
    if name not in _IMAGES or x is None:
        return settings.example(x) if name in _DATA else x
    x = convert.asarray(x)
    kept = x.shape[:1] if name == "coordinates" else ()
    return np.zeros((*kept, *(min(n, 1) for n in x.shape[len(kept) :])), x.dtype)


def _delivered(found: Tracer, output: Array | DTypeLike, name: str) -> Tracer:
    if type(output) is not Tracer:
        return found
    if output.shape != found.shape:
        raise ShapeError(f"{name} gives shape {found.shape}, but output has shape {output.shape}")
    output[...] = found
    return output


def per_axis(x: Array, axes: Axes, *options: object) -> list[tuple[Any, ...]]:
    """Each axis, with its own of each option. An option may be one for all."""
    chosen = convert.axes(axes, x.ndim)
    columns = (x if _is_several(x) else [x] * len(chosen) for x in options)
    return list(zip(chosen, *columns, strict=True))


def _is_several(option: object) -> bool:
    return adoption.is_sequence(option) or isinstance(option, range) or np.ndim(option) > 0  # type: ignore[arg-type]


def spread(x: Array, axes: Axes, window: A, origin: ShapeLike) -> tuple[A | np.ndarray, list[int]]:
    """A window and its origins, for all axes. As in SciPy, its own go with `axes` sorted."""
    origins = dict(per_axis(x, axes, origin))
    if len(origins) == x.ndim:
        return window, list(origins.values())
    others = tuple(axis for axis in range(x.ndim) if axis not in origins)
    return np.expand_dims(window, others), [origins.get(axis, 0) for axis in range(x.ndim)]


def mirrored(shape: Sequence[int], origins: Sequence[int]) -> list[int]:
    """The origins of a window once it is flipped."""
    return [-origin - (size + 1) % 2 for size, origin in zip(shape, origins, strict=True)]


def by_parts(function: Function, x: Array, cval: Numeric, dtype: np.dtype) -> Array:
    """`function(x, cval, dtype)`, for the real and the imaginary part apart."""
    if x.dtype.kind != "c":
        return function(x, cval, dtype)
    part = np.finfo(dtype).dtype
    return joined(function(x.real, np.real(cval), part), function(x.imag, np.imag(cval), part))


def narrowed(x: Array, dtype: np.dtype) -> Array:
    """As C casts it. For SciPy a bool is then a byte."""
    return x.astype(np.uint8 if dtype.kind == "b" else dtype)
