"""`scipy.stats.norm`, called directly or frozen, and `zscore`."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import special, stats

from nbx.errors import MissingDTypeError
from nbx.library import cautions
from nbx.library.numpy.elementwise import inexact
from nbx.library.numpy.reductions import squared_modulus
from nbx.library.typing import Array, ArrayLike
from nbx.tracing import adoption, convert, dispatch
from nbx.tracing.trace import current

_ROOT = math.sqrt(2 * math.pi)
_CANCELLED = (
    "Precision loss occurred in moment calculation due to catastrophic cancellation. "
    "This occurs when the data are nearly identical. Results may be unreliable."
)

# Of the standardised point and the scale.
_OF_POINTS: dict[str, Callable[[Array, Array], Array]] = {
    "pdf": lambda z, scale: np.exp(-(z**2) / 2) / _ROOT / scale,
    "logpdf": lambda z, scale: -(z**2) / 2 - math.log(_ROOT) - np.log(scale),
    "cdf": lambda z, _: special.ndtr(z),
    "sf": lambda z, _: special.ndtr(-z),
    "logcdf": lambda z, _: special.log_ndtr(z),
    "logsf": lambda z, _: special.log_ndtr(-z),
}
_QUANTILES = {"ppf": 1.0, "isf": -1.0}


def _real(*given: ArrayLike) -> list[Array]:
    arrays: list[Array] = [convert.asarray(x)[...] for x in given]
    if any(x.dtype.kind == "c" for x in arrays):
        raise MissingDTypeError("nbx has stats.norm only for real numbers; use .real")
    return arrays


def _at_point(name: str, x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    x, loc, scale = _real(x, loc, scale)
    found = _OF_POINTS[name](((x - loc) / scale).astype(float), scale)
    return np.where(scale > 0, found, np.nan)[()]


def _quantile(name: str, q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    q, loc, scale = _real(q, loc, scale)
    found = _QUANTILES[name] * special.ndtri(q) * scale + loc
    return np.where(scale > 0, found, np.nan).astype(float)[()]


@dispatch.ADAPTERS.append
def _method(callee: object) -> Callable[..., object] | None:
    owner, name = getattr(callee, "__self__", None), getattr(callee, "__name__", "")
    is_frozen = isinstance(owner, stats.distributions.rv_frozen)
    if type(owner.dist if is_frozen and owner else owner) is not type(stats.norm):
        return None
    if name not in (*_OF_POINTS, *_QUANTILES):
        return None
    function = functools.partial(_quantile if name in _QUANTILES else _at_point, name)
    direct = adoption.unless_known(getattr(stats.norm, name), function)

    def frozen(*args: object, **keywords: object) -> object:
        current().recording.outside.expose(owner)
        return direct(*args, *keywords.values(), *vars(owner)["args"], **vars(owner)["kwds"])

    return frozen if is_frozen else direct


@dispatch.implements(stats.zscore)
def zscore(a: ArrayLike, axis: int | None = 0, ddof: int = 0) -> Array:
    x = inexact(a)
    mean, count, eps = x.mean(axis, keepdims=True), np.size(x, axis), np.finfo(x.dtype).eps
    squares = squared_modulus(x - mean).sum(axis, keepdims=True)
    spread = np.sqrt(squares / (count - ddof) if count > ddof else squares * np.nan)
    if count > 1:
        is_level = abs(x - mean).max(axis, keepdims=True) / abs(mean) < 10 * eps
        cautions.warn_if(is_level, _CANCELLED)
    # Data that are constant but for rounding have no scores.
    return np.where(spread <= abs(eps * mean), np.nan, (x - mean) / spread)
