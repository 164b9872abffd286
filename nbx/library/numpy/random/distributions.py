"""Distributions with real parameters. What follows a draw is elementwise, and has derivatives."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nbx.errors import RangeError
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike
from nbx.library.numpy.random import samplers, ziggurats
from nbx.library.numpy.random.draws import Draws, method, operand
from nbx.library.numpy.random.pcg import Pcg
from nbx.library.numpy.random.scalars import Scalar, exp, expm1, log, power, require, scalar, select
from nbx.library.numpy.random.streams import Stream
from nbx.library.numpy.random.twister import Twister
from nbx.library.typing import Array, ArrayLike, DTypeLike, MaybeShape

_EXAMPLES = 24
_BOTH = Pcg, Twister


class _Domain(NamedTuple):
    """The values that a parameter may have, and one for each way in which it is drawn."""

    text: str
    excludes: Callable[[Scalar], Scalar | np.bool_]
    examples: tuple[float, ...]
    dtype: type = np.float64


_REAL = _Domain("", lambda _: np.False_, (-1.5,))
_SCALE = _Domain("at least 0", lambda x: np.signbit(x) & (x == x), (0, 0.4, 1, 2.5))
_POSITIVE = _Domain("above 0", lambda x: x <= 0, (0.3, 0.8, 1, 2, 7.5, 0.01))
_CHANCE = _Domain("from 0 to 1", lambda x: ~((x >= 0) & (x <= 1)), (0.02, 0.3, 0.5, 0.9))
_SOME_CHANCE = _Domain("above 0, and at most 1", lambda x: ~((x > 0) & (x <= 1)), (0.1, 0.6, 1))
_TRIALS = _Domain("at least 0", lambda x: x < 0, (1, 40, 5000), np.int64)
_LARGEST_MEAN = 2.0**63 - 10 * np.sqrt(2.0**63)
_MEAN = _Domain("from 0 to 9e18", lambda x: ~((x >= 0) & (x <= _LARGEST_MEAN)), (0, 3, 12, 900))


def _checked(name: str, x: AnyArrayLike, domain: _Domain) -> Scalar:
    """A sampler might never end for a value that fails, so it gets another."""
    is_wrong = domain.excludes(x := operand(x, domain.dtype))
    require(is_wrong, f"{name} must be {domain.text}")
    return x if is_wrong is np.False_ else select(is_wrong, domain.dtype(1), x)


def _distribution(
    of: Sequence[type] = (Pcg,), /, **domains: _Domain
) -> Callable[[Callable[..., AnyArray]], None]:
    """Registers a formula, which takes `Draws` and the parameters under NumPy's names."""

    def register(formula: Callable[..., AnyArray]) -> None:
        example: dict[str, np.ndarray] = {
            name: np.resize(x.examples, _EXAMPLES).astype(x.dtype) for name, x in domains.items()
        }
        defaults = inspect.signature(getattr(np.random.Generator, formula.__name__)).parameters

        @method(formula.__name__, {**example, "size": _EXAMPLES}, of=of)
        def draw(stream: Stream, size: MaybeShape = None, **given: ArrayLike) -> AnyArray:
            if not given.keys() <= domains.keys():
                return NotImplemented
            named = {
                name: _checked(name, given.get(name, defaults[name].default), domain)
                for name, domain in domains.items()
            }
            draws = Draws(stream, size, named.values())
            return draws.result(formula(draws, **named))

    return register


def _of_either_width(name: str, draw: Callable[[Draws, type], Scalar]) -> None:
    @method(name, {"size": _EXAMPLES}, {"size": 3, "dtype": np.float32})
    def of_dtype(stream: Pcg, size: MaybeShape = None, dtype: DTypeLike = np.float64) -> AnyArray:
        if np.dtype(dtype) not in (np.float32, np.float64):
            return NotImplemented
        return (draws := Draws(stream, size)).result(draw(draws, np.dtype(dtype).type))


_of_either_width(
    "random",
    lambda draws, dtype: draws(Pcg.single, dtype=dtype) if dtype is np.float32 else draws.doubles(),
)
_of_either_width(
    "standard_normal",
    lambda draws, dtype: draws(functools.partial(ziggurats.normal, dtype=dtype), dtype=dtype),
)


def _legacy(name: str, draw: Callable[[Draws], Scalar]) -> None:
    @method(name, {"size": 5}, of=[Twister])
    def of_size(stream: Stream, size: MaybeShape = None) -> Scalar:
        return (draws := Draws(stream, size)).result(draw(draws))


_legacy("random", Draws.doubles)
_legacy("random_sample", Draws.doubles)
_legacy("standard_normal", lambda draws: draws(Twister.normal))


def _normal(stream: Pcg | Twister) -> Scalar:
    return ziggurats.normal(stream) if isinstance(stream, Pcg) else stream.normal()


def _exponential(stream: Pcg | Twister) -> Scalar:
    return ziggurats.exponential(stream) if isinstance(stream, Pcg) else stream.exponential()


@_distribution(_BOTH, low=_REAL, high=_REAL._replace(examples=(2.5,)))
def uniform(draws: Draws, low: Array, high: Array) -> AnyArray:
    require(~np.isfinite(high - low), "high - low must be finite", RangeError)
    if isinstance(draws.stream, Pcg):
        require(np.signbit(high - low), "high must be at least low")
    return low + (high - low) * draws.doubles()


@_distribution(_BOTH, loc=_REAL, scale=_SCALE)
def normal(draws: Draws, loc: Array, scale: Array) -> AnyArray:
    return loc + scale * draws(_normal)


@_distribution(_BOTH, mean=_REAL, sigma=_SCALE)
def lognormal(draws: Draws, mean: Array, sigma: Array) -> AnyArray:
    return exp(mean + sigma * draws(_normal))


@_distribution(_BOTH)
def standard_exponential(draws: Draws) -> AnyArray:
    return draws(_exponential)


@_distribution(_BOTH, scale=_SCALE)
def exponential(draws: Draws, scale: Array) -> AnyArray:
    return scale * draws(_exponential)


@_distribution(scale=_SCALE)
def rayleigh(draws: Draws, scale: Array) -> AnyArray:
    return scale * np.sqrt(2.0 * draws(_exponential))


@_distribution(a=_POSITIVE)
def pareto(draws: Draws, a: Array) -> AnyArray:
    return expm1(draws(_exponential) / a)


@_distribution(a=_SCALE)
def weibull(draws: Draws, a: Array) -> AnyArray:
    def unless_zero(stream: Pcg, a: Scalar) -> Scalar:
        return stream.cases(scalar(0, np.float64), (a != 0, lambda: ziggurats.exponential(stream)))

    return power(draws(unless_zero, a != 0), 1.0 / a)


@_distribution(_BOTH, loc=_REAL, scale=_SCALE)
def laplace(draws: Draws, loc: Array, scale: Array) -> AnyArray:
    share = draws(samplers.positive_double)
    size = scale * log(np.minimum(share + share, 2.0 - share - share))
    return loc + select(share >= 0.5, -size, size)


@_distribution(_BOTH, loc=_REAL, scale=_SCALE)
def logistic(draws: Draws, loc: Array, scale: Array) -> AnyArray:
    share = draws(samplers.positive_double)
    return loc + scale * log(share / (1.0 - share))


@_distribution(_BOTH, loc=_REAL, scale=_SCALE)
def gumbel(draws: Draws, loc: Array, scale: Array) -> AnyArray:
    return loc - scale * log(-log(1.0 - draws(samplers.positive_double)))


@_distribution(shape=_SCALE)
def standard_gamma(draws: Draws, shape: Array) -> AnyArray:
    return draws(samplers.gamma, shape)


@_distribution(shape=_SCALE, scale=_SCALE._replace(examples=(2,)))
def gamma(draws: Draws, shape: Array, scale: Array) -> AnyArray:
    return scale * draws(samplers.gamma, shape)


@_distribution(df=_POSITIVE)
def chisquare(draws: Draws, df: Array) -> AnyArray:
    return 2.0 * draws(samplers.gamma, df / 2.0)


@_distribution(a=_POSITIVE, b=_POSITIVE._replace(examples=(0.5, 0.5, 3, 1e-4, 1)))
def beta(draws: Draws, a: Array, b: Array) -> AnyArray:
    return draws(samplers.beta, a, b)


@_distribution(df=_POSITIVE)
def standard_t(draws: Draws, df: Array) -> AnyArray:
    return draws(samplers.student, df)


@_distribution()
def standard_cauchy(draws: Draws) -> AnyArray:
    return draws(samplers.cauchy)


@_distribution(_BOTH, lam=_MEAN)
def poisson(draws: Draws, lam: Array) -> AnyArray:
    return draws(samplers.poisson, lam, dtype=np.int64)


@_distribution(p=_SOME_CHANCE)
def geometric(draws: Draws, p: Array) -> AnyArray:
    return draws(samplers.geometric, p, dtype=np.int64)


def binomial(draws: Draws, n: Array, p: Array) -> AnyArray:
    return draws(samplers.binomial, n, p, dtype=np.int64)


# Later releases mend a term that decides too few draws for any example to show it.
if np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0":
    _distribution(n=_TRIALS, p=_CHANCE)(binomial)
