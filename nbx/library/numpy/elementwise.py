"""Elementwise functions that are not ufuncs, and questions about dtypes."""

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nbx.errors import ArgumentError, DTypeError, RangeError
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.library.lax import custom_derivatives
from nbx.library.numpy.live.table import arrayed, makes
from nbx.library.numpy.ufuncs import result_order
from nbx.library.typing import Array, ArrayLike, Arrays, DTypeLike, MaybeArray, Numeric
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import convert, dispatch, narrowing, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.mixed import Mixed
from nbx.tracing.number import example_of, is_int, is_scalar
from nbx.tracing.slices.live import Live
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.storage import Address, Lens


@implements(np.where)
def where(condition: ArrayLike, x: MaybeArray = None, y: MaybeArray = None) -> Arrays:
    if x is None and y is None:
        return dispatch.function(np.nonzero, [condition], {})
    if x is None or y is None:
        raise ArgumentError("np.where takes both x and y, or neither")
    dtype = convert.result_type(x, y)
    operands = [convert.value(condition, np.dtype(bool)), _option(x, dtype), _option(y, dtype)]
    convert.common_shape(*(operand.shape for operand in operands))
    order = result_order([a for a in (condition, x, y) if type(a) is Tracer])
    return tracer.array(apply("where", *operands), order)


def _option(x: ArrayLike, dtype: np.dtype) -> Value:
    if dtype.kind not in "iu" or not convert.may_be_weak(x) or not _where_wraps():
        return convert.value(x, dtype)
    if mixed := convert.mixed(x):
        return apply(
            "where", mixed.is_python, cast(mixed.number, dtype), cast(mixed.wrapped, dtype)
        )
    if isinstance(x, int):
        return convert.value(np.where(True, x, dtype.type(0))[()])
    return cast(convert.value(x), dtype)


@functools.cache
def _where_wraps() -> bool:
    """Whether the installed NumPy takes a Python int that the other option's dtype cannot hold."""
    try:
        np.where(True, np.uint8(0), -1)
    except OverflowError:
        return False
    return True


def _part(name: str, a: Tracer) -> Tracer:
    """A view of the real or the imaginary parts."""
    dtype = np.finfo(a.dtype).dtype

    def get(name: str = name) -> Value:
        return apply(name, a.value, dtype=dtype)

    def put(new: Value) -> None:
        parts = (new if each == name else get(each) for each in ("real", "imag"))
        a.write(apply("complex", *parts, dtype=a.dtype))

    def real() -> np.ndarray | None:
        return None if (known := a.known()) is None else getattr(known, name)

    def halves(whole: Layout) -> Layout:
        strides = tuple(2 * stride for stride in whole.strides)
        return Layout(whole.shape, strides, 2 * whole.offset + (name == "imag"))

    def address() -> Address | None:
        whole = a.storage.address(a.layout)
        return whole and Address(halves(whole.layout), apply("add", whole.shift, whole.shift))

    if a.is_scalar:
        return tracer.of_kind(get(), a.kind)
    lens = Lens(a.storage, halves(a.layout), dtype, get, put, address, real)
    return Tracer(lens, lens.layout, a.kind)


def _with_parts(val: ArrayLike) -> Tracer:
    """The parts of Python's bool are ints."""
    val = asarray(val)
    return +val if val.dtype == bool and convert.is_weak(val) else val


@implements(np.real, always=True)
def real(val: ArrayLike) -> Array:
    if is_scalar(val):
        return val.real  # type: ignore[union-attr, return-value]
    val = _with_parts(val)
    return _part("real", val) if val.dtype.kind == "c" else val


def _zero_like(x: Tracer) -> Tracer:
    """For a scalar whose type the data decides."""
    zero = full((), 0, x.dtype)
    found = tracer.of_kind(zero, x.kind)
    if mixed := convert.mixed(x):
        found.storage = Mixed(zero, mixed.is_python, full((), 0, mixed.number.dtype))
    return narrowing.marked(found, when) if (when := narrowing.flag(x)) else found


@implements(np.imag, always=True)
def imag(val: ArrayLike) -> Array:
    if is_scalar(val):
        return val.imag  # type: ignore[union-attr, return-value]
    val = _with_parts(val)
    if val.dtype.kind == "c":
        return _part("imag", val)
    if convert.mixed(val) or narrowing.flag(val):
        return _zero_like(val)
    zeros = full(val.shape, 0, val.dtype)
    return tracer.of_kind(zeros, val.kind if val.is_scalar else Kind.READ_ONLY)


def partwise(function: Callable[[Tracer], Array], x: Tracer) -> Array:
    """Applies a real function to a real array, or to both parts of a complex one."""
    if x.dtype.kind != "c":
        return function(x)
    parts = (convert.value(function(part)) for part in (x.real, x.imag))
    return tracer.result(apply("complex", *parts, dtype=x.dtype), result_order([x]))


def inexact(x: ArrayLike) -> Tracer:
    x = asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Tracer:
    z = asarray(z)
    found = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return found * (180 / np.pi) if deg else found


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Tracer:
    return imag(x) != 0


@implements(np.isreal)
def isreal(x: ArrayLike) -> Tracer:
    return imag(x) == 0


@makes(np.iscomplexobj)
def iscomplexobj(x: ArrayLike) -> bool:
    return arrayed(x).dtype.kind == "c"


@makes(np.isrealobj)
def isrealobj(x: ArrayLike) -> bool:
    return not iscomplexobj(x)


@makes(np.result_type)
def result_type(*arrays_and_dtypes: ArrayLike | DTypeLike) -> np.dtype:
    def model(x: object) -> np.dtype | complex | np.generic:
        if type(x) is Tracer:
            x.storage.check_dtype()
            return x.dtype.type(0).item() if x.kind is Kind.WEAK else x.dtype
        return x.dtype if type(x) is Live else example_of(x)

    return np.result_type(*map(model, arrays_and_dtypes))


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: MaybeArray = None,
    a_max: MaybeArray = None,
    min: MaybeArray = None,
    max: MaybeArray = None,
) -> Array:
    a = tracer.result(convert.value(a)) if convert.is_weak(a) else asarray(a)
    low = a_min if min is None else min
    high = a_max if max is None else max
    if a.dtype.kind in "iu":
        # A Python int beyond the dtype's range is no limit at all.
        limits = np.iinfo(a.dtype)
        low = None if is_int(low) and low <= limits.min else low
        high = None if is_int(high) and high >= limits.max else high
    clipped: Array = a.astype(convert.result_type(*(x for x in (a, low, high) if x is not None)))
    if dtypes.is_bfloat16(clipped.dtype) and low is not None and high is not None:
        clipped = clipped.astype(np.float32)  # The ufunc has no loop for it.
    clipped = clipped if low is None else np.maximum(clipped, low)  # type: ignore[arg-type]
    return (clipped if clipped.ndim else clipped[()]) if high is None else np.minimum(clipped, high)  # type: ignore[arg-type]


@implements(np.fix)
def fix(x: ArrayLike) -> Array:
    return np.trunc(x)  # type: ignore[arg-type]


@implements(np.round, np.around)
def round_(a: ArrayLike, decimals: int = 0) -> Array:
    a, decimals = asarray(a), convert.integer(decimals, "decimals")
    if not -(2**31) <= decimals < 2**31:
        raise RangeError(f"decimals is {decimals}, which does not fit in 32 bits")
    if a.dtype == bool and decimals:
        raise DTypeError("bools cannot be rounded to some decimals; use astype")
    if a.dtype.kind == "c":
        return partwise(lambda part: round_(part, decimals), a)
    if a.dtype.kind in "iu" and decimals >= 0:
        return tracer.result(a.value, result_order([a]))
    scale = math.prod([10.0] * min(abs(decimals), 309))  # As in NumPy, it ends at infinity.
    if decimals >= 0:
        return np.rint(a * scale) / scale if decimals else np.rint(a)
    return (np.rint(a / scale) * scale).astype(a.dtype)


def _sinc_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Near zero the plain slope would cancel, so a series takes over."""
    (y,), (dy,) = primals, tangents
    is_near = abs(y) < 0.25
    near, far, series = np.where(is_near, y, 0), np.where(is_near, 1, y), y.dtype.type(0)
    for n in range(7, 0, -1):
        series = series * near * near + (-1) ** n * 2 * n / math.factorial(2 * n + 1)
    return _sinc(y), dy * np.where(is_near, series * near, (np.cos(far) - np.sin(far) / far) / far)


@custom_derivatives.with_rule(_sinc_jvp)
def _sinc(y: ArrayLike) -> Array:
    return np.where(y == 0, 1, np.sin(y) / y)[()]  # type: ignore[arg-type]


@implements(np.sinc)
def sinc(x: ArrayLike) -> Tracer:
    return _sinc(np.pi * asarray(x))


def _is_infinite(sign: int, x: ArrayLike) -> Tracer:
    if (x := asarray(x)).dtype.kind == "c":
        raise DTypeError("a complex infinity has no sign; use np.isinf")
    return x == sign * np.inf


implements(np.isposinf)(partial(_is_infinite, 1))
implements(np.isneginf)(partial(_is_infinite, -1))


@implements(np.nan_to_num, writes=True)
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Array:
    def mended(part: Array) -> Array:
        most = np.finfo(part.dtype).max
        found = np.copy(part)
        np.copyto(found, nan, where=np.isnan(part))
        np.copyto(found, most if posinf is None else posinf, where=part == np.inf)
        np.copyto(found, -most if neginf is None else neginf, where=part == -np.inf)
        return found

    x = asarray(x)
    found = partwise(mended, x) if x.dtype.kind in "fc" else x.copy("K")
    if copy or x.is_scalar:
        return found[()]
    x[...] = found
    return x if x.ndim else x[()]


@implements(np.isclose)
def isclose(
    a: Numeric, b: Numeric, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    a = a if convert.is_weak(a) else asarray(a)
    b = b * 1.0 if convert.is_weak(b) else asarray(b).astype(convert.result_type(b, 1.0))
    found = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return found | (np.isnan(a) & np.isnan(b)) if equal_nan else found


def _all(x: ArrayLike) -> Tracer | bool:
    """As a Python bool."""
    return np.all(x).item()  # type: ignore[arg-type]


@implements(np.allclose)
def allclose(
    a: Numeric, b: Numeric, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tracer | bool:
    return _all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Tracer | bool:
    x, y = convert.strong(a1), convert.strong(a2)
    return x.shape == y.shape and _all((x == y) | (bool(equal_nan) & np.isnan(x) & np.isnan(y)))


@implements(np.array_equiv)
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Tracer | bool:
    x, y = convert.strong(a1), convert.strong(a2)
    sizes = zip(x.shape[::-1], y.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in sizes) and _all(x == y)
