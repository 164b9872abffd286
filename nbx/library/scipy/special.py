"""`scipy.special`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from nbx.errors import UnsupportedError
from nbx.library.lax import custom_derivatives
from nbx.library.numpy import ufuncs
from nbx.library.numpy.elementwise import inexact
from nbx.library.typing import Array, ArrayLike, Axes
from nbx.tracing import convert
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


def _composed(ufunc: np.ufunc, formula: Callable[..., Any]) -> None:
    """In SciPy's dtypes. It computes in float64, which covers the formula's own roundings."""

    @implements(ufunc)
    def call(*inputs: ArrayLike) -> Any:
        *_, dtype = ufuncs.loop_for(ufunc, (*map(convert.promotes_as, inputs), None))
        if dtype.kind == "c":
            raise UnsupportedError(f"nbx has no {ufunc.__name__} for complex numbers")
        return formula(*(asarray(x).astype(float) for x in inputs))[()].astype(dtype)


def _logit(p: Array) -> Array:
    # Near one half the ratio is near 1, and its logarithm would lose digits.
    is_near = abs(p - 0.5) < 0.2
    centred = np.where(is_near, 2 * p - 1, 0)  # Elsewhere the slope of arctanh may be infinite.
    return np.where(is_near, 2 * np.arctanh(centred), np.log(p / (1 - p)))


def _times_logarithm(logarithm: np.ufunc, shift: int) -> Callable[..., Array]:
    def jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        (x, y), (dx, dy) = primals, tangents
        divisor = np.where((x == 0) & (y == -shift), 1, y + shift)
        return product(x, y), dx * logarithm(y) + dy * (x / divisor)

    @custom_derivatives.with_rule(jvp)
    def product(x: ArrayLike, y: ArrayLike) -> Array:
        return np.where((x == 0) & ~np.isnan(y), 0, x * logarithm(y))

    return product


_composed(special.logit, _logit)
_composed(special.log_expit, lambda x: -np.logaddexp(0, -x))
_composed(special.ndtr, lambda x: special.erfc(-x * np.sqrt(0.5)) / 2)
_composed(special.xlogy, _times_logarithm(np.log, 0))
_composed(special.xlog1py, _times_logarithm(np.log1p, 1))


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
