"""`scipy.special`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from nbx.errors import UnsupportedError
from nbx.internals.typing import Function
from nbx.ir.scalar import table
from nbx.library.lax import custom_derivatives
from nbx.library.lax.callbacks import pure_callback
from nbx.library.numpy import ufuncs
from nbx.library.numpy.elementwise import inexact
from nbx.library.scipy import hosted
from nbx.library.typing import Array, ArrayLike, Arrays, Axes, Numeric
from nbx.tracing import adoption, convert, dispatch
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current, is_tracing
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback


def _composed(ufunc: np.ufunc, formula: Callable[..., Array]) -> None:
    """In SciPy's dtypes. It computes in float64, which covers the formula's own roundings."""

    @implements(ufunc)
    def call(*inputs: ArrayLike) -> Arrays:
        *_, dtype = ufuncs.loop_for(ufunc, (*map(convert.promotes_as, inputs), None))
        if dtype.kind == "c":
            return hosted.call_ufunc(ufunc, *inputs)
        return formula(*(asarray(x).astype(float) for x in inputs))[()].astype(dtype)


def _native(ufunc: np.ufunc) -> None:
    """nbx has it as a scalar function, but only of real numbers."""

    @implements(ufunc)
    def call(x: ArrayLike, out: Sequence[Array | None] = (), **keywords: Any) -> Arrays:
        if out or keywords or asarray(x).dtype.kind != "c":
            return ufuncs.call(ufunc, x, out=out, **keywords)
        return hosted.call_ufunc(ufunc, x)


_native(special.erf)
_native(special.erfc)


def _logit(p: Array) -> Array:
    # Near one half the ratio is near 1, and its logarithm would lose digits.
    is_near = abs(p - 0.5) < 0.2
    centred = np.where(is_near, 2 * p - 1, 0)  # Elsewhere the slope of arctanh may be infinite.
    return np.where(is_near, 2 * np.arctanh(centred), np.log(p / (1 - p)))


def _ndtr(x: Array) -> Array:
    """The tail magnifies the rounding of `x / sqrt(2)` by `x**2`, so that is made up for."""
    root = math.sqrt(0.5)
    leading, rest = 0.7071067690849304, 1.210161710447897e-08  # Its first 24 bits, and the others.
    depth = np.minimum(np.maximum(-custom_derivatives.stop_gradient(x), 0), 40)
    short, t = depth.astype(np.float32).astype(float), depth * root
    lost = (short * leading - t) + ((depth - short) * leading + depth * rest)
    return special.erfc(-x * root) * (0.5 - t * lost)


def _times_logarithm(logarithm: np.ufunc, shift: int) -> Callable[..., Array]:
    def jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        (x, y), (dx, dy) = primals, tangents
        divisor = np.where((x == 0) & (y == -shift), 1, y + shift)
        return product(x, y), dx * logarithm(y) + dy * (x / divisor)

    @custom_derivatives.with_rule(jvp)
    def product(x: ArrayLike, y: ArrayLike) -> Array:
        return np.where((x == 0) & ~np.isnan(y), 0, x * logarithm(y))  # type: ignore[arg-type]

    return product


_composed(special.logit, _logit)
_composed(special.log_expit, lambda x: -np.logaddexp(0, -x))
_composed(special.ndtr, _ndtr)
_composed(special.xlogy, _times_logarithm(np.log, 0))
_composed(special.xlog1py, _times_logarithm(np.log1p, 1))
_composed(special.exp10, lambda x: 10.0**x)
for _name in ("cbrt", "exp2", "expm1", "log1p"):
    _composed(getattr(special, _name), getattr(np, _name))


def _with_slope(function: Function, slope: Callable[..., Array]) -> Callable[..., Array]:
    """`slope` takes the argument and the value."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        y = ruled(*primals)
        return y, tangents[0] * slope(*primals, y)

    ruled = custom_derivatives.with_rule(jvp)(function)
    return ruled


# Entropies and losses


def _relative_entropy(x: Array, y: Array) -> Array:
    ratio = x / y
    is_normal = (ratio > np.finfo(float).tiny) & (ratio < np.inf)
    logarithm = np.where(is_normal, np.log(ratio), np.log(x) - np.log(y))
    logarithm = np.where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), logarithm)
    return _on_quadrant(x, y, x * logarithm, 0.0)


def _on_quadrant(x: Array, y: Array, inside: Array, at_zero: ArrayLike) -> Array:
    found = np.where((x > 0) & (y > 0), inside, np.where((x == 0) & (y >= 0), at_zero, np.inf))  # type: ignore[arg-type]
    return np.where(np.isnan(x) | np.isnan(y), np.nan, found)


def _huber(delta: Array, r: Array) -> Array:
    found = np.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return np.where(delta < 0, np.inf, found)


def _exprel(x: Array) -> Array:
    return np.where(abs(x) < 1e-16, 1 + x / 2, np.where(x > 717, np.inf, np.expm1(x) / x))


_composed(special.entr, lambda x: np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x))))
_composed(special.rel_entr, _relative_entropy)
_composed(special.kl_div, lambda x, y: _on_quadrant(x, y, x * np.log(x / y) - x + y, y))
_composed(special.huber, _huber)
_composed(special.exprel, _exprel)


# Chebyshev series, whose coefficients come from SciPy's own values


def _series(function: Callable[[np.ndarray], np.ndarray], count: int) -> Callable[[Array], Array]:
    """For a function on [-1, 1]. Many more samples than terms average its rounding errors away."""

    @functools.cache
    def coefficients() -> list[float]:
        samples = 16 * count
        halves = np.arange(1, 2 * samples, 2)
        values = function(np.cos(np.pi * halves / (2 * samples)))
        turns = np.arange(count)[:, None] * halves % (4 * samples)
        cosines = special.cosdg(90 * turns / samples)
        return [2 * math.fsum(row * values) / samples for row in cosines]

    def evaluate(t: Array) -> Array:
        constant, *others = coefficients()
        last: Numeric = 0.0
        before: Numeric = 0.0
        for coefficient in reversed(others):
            last, before = 2 * t * last + (coefficient - before), last
        return t * last - before + constant / 2

    return evaluate


def _scaled_bessel(function: np.ufunc, order: int) -> Callable[[Array], Array]:
    """Near zero it is a power series. Elsewhere it varies as one over the root."""
    far = _series(lambda t: function(x := 16 / (1 - t) - 6) * np.sqrt(x), 40)
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(14)]

    def scaled(x: Array) -> Array:
        size = abs(x)
        near = np.polyval(terms[::-1], x * x / 4) * (size / 2) ** order * np.exp(-size)
        found = np.where(size <= 2, near, far(1 - 16 / (size + 6)) / np.sqrt(size))
        return np.where(x < 0, -found, found) if order else found

    return scaled


def _i1e_slope(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0.5, special.i0e(x) - y * (np.sign(x) + 1 / x))


_i0e = _with_slope(_scaled_bessel(special.i0e, 0), lambda x, y: special.i1e(x) - np.sign(x) * y)
_i1e = _with_slope(_scaled_bessel(special.i1e, 1), _i1e_slope)
_composed(special.i0e, _i0e)
_composed(special.i1e, _i1e)
_composed(special.i0, lambda x: np.exp(abs(x)) * _i0e(x))
_composed(special.i1, lambda x: np.exp(abs(x)) * _i1e(x))


# The error function's relatives

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)
_erfcx_series = _series(lambda t: (1 + 2 * (x := 3.75 * (1 + t) / (1 - t))) * special.erfcx(x), 28)


def _erfcx(x: Array) -> Array:
    size = np.minimum(abs(x), 1e300)
    right = _erfcx_series(2 * size / (size + 3.75) - 1) / 2 / (0.5 + abs(x))
    return np.where(x < 0, 2 * np.exp(x * x) - right, right)


def _log_ndtr(x: Array) -> Array:
    tail = np.log(special.erfcx(-x * math.sqrt(0.5)) / 2) - x / 2 * x
    return np.where(x < -1, tail, np.log1p(-_ndtr(-x)))


_composed(special.erfcx, _with_slope(_erfcx, lambda x, y: 2 * x * y - _SLOPE_AT_ZERO))
_composed(
    special.log_ndtr,
    _with_slope(
        _log_ndtr, lambda x, _: _SLOPE_AT_ZERO * math.sqrt(0.5) / special.erfcx(-x * math.sqrt(0.5))
    ),
)
_composed(special.ndtri, lambda p: 0.0 - math.sqrt(2) * special.erfcinv(2 * p))


# Every other ufunc runs on the host.

_SLOPES: dict[np.ufunc, Callable[..., Array]] = {
    special.gamma: lambda x, y: y * special.digamma(x),
    special.digamma: lambda x, _: pure_callback(functools.partial(special.polygamma, 1), x, x),
    special.j0: lambda x, _: -special.j1(x),
    special.j1: lambda x, y: np.where(x == 0, 0.5, special.j0(x) - y / x),
    special.k0: lambda x, _: -special.k1(x),
    special.k1: lambda x, y: -special.k0(x) - y / x,
}


def _require_quiet() -> None:
    """Only SciPy itself can report the errors that `special.seterr` asks for."""
    first = special.geterr()
    current().recording.outside.watch("special.geterr", lambda: special.geterr() == first)
    # Running out of memory raises by default, and is no error of a value.
    if any(mode != "ignore" for kind, mode in first.items() if kind != "memory"):
        raise Fallback("`scipy.special.seterr` asks for errors")


def _set_errors(**_: str) -> None:
    raise Fallback("it changes how `scipy.special` handles errors")


@dispatch.ADAPTERS.append
def _with_errors(callee: object) -> Function | None:
    if callee is special.seterr or callee is special.errstate:
        return _set_errors
    name = getattr(callee, "__name__", None)
    if is_tracing() and name is not None and vars(special).get(name) is callee:
        _require_quiet()
    return None


@dispatch.ADAPTERS.append
def _on_the_host(callee: object) -> Function | None:
    if type(callee) is not np.ufunc or callee in dispatch.FUNCTIONS or callee.signature:
        return None
    if callee is not vars(special).get(callee.__name__, ...) or callee.__name__ in table.FUNCTIONS:
        return None
    plain = functools.partial(hosted.call_ufunc, callee)

    def call(*inputs: ArrayLike, **keywords: object) -> object:
        for key in [*keywords, *("out" for _ in inputs[callee.nin :])]:
            raise UnsupportedError(
                f"nbx does not support {key}= in {callee.__name__}; leave it out"
            )
        return (_with_slope(plain, _SLOPES[callee]) if callee in _SLOPES else plain)(*inputs)

    return adoption.unless_known(callee, call)


@implements(special.comb)
def comb(N: ArrayLike, k: ArrayLike) -> Array:
    n, k = asarray(N)[...], asarray(k)[...]
    return np.where((k <= n) & (n >= 0) & (k >= 0), special.binom(n, k), 0)[()]


def _peak(x: ArrayLike, axis: Axes) -> Array:
    """What to subtract so that no exponential overflows. The results do not depend on it."""
    peak = np.max(custom_derivatives.stop_gradient(x).real, axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(peak), peak, 0)


@implements(special.softmax)
def softmax(x: ArrayLike, axis: Axes = None) -> Tracer:
    x = asarray(x)
    powers = np.exp(x - custom_derivatives.stop_gradient(x).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@implements(special.log_softmax)
def log_softmax(x: ArrayLike, axis: Axes = None) -> Tracer:
    x = asarray(x)
    x = x - (_peak(x, axis) if x.dtype.kind == "f" else x.max(axis, keepdims=True))
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


@implements(special.logsumexp)
def logsumexp(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Tracer:
    a = np.atleast_1d(inexact(a))
    peak = _peak(a, axis)
    # The greatest terms are exactly 1. Apart from the rest, they cannot swamp it.
    is_top = a == peak
    rest = np.sum(np.exp(a - peak) - is_top, axis, keepdims=True)
    found = np.log1p(rest + (is_top.sum(axis, a.dtype, keepdims=True) - 1)) + peak
    return found if keepdims else np.squeeze(found, axis)[()]
