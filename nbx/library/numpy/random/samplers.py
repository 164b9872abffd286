"""One draw from each distribution that needs a loop.

Each is the published method that NumPy uses, with its arithmetic in the same order.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from nbx.library.numpy.random.pcg import Pcg
from nbx.library.numpy.random.scalars import Scalar, exp, log, log1p, power, scalar, select
from nbx.library.numpy.random.ziggurats import exponential, normal

_ZERO, _NONE = scalar(0, np.float64), scalar(0, np.int64)
_BERNOULLI = "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510 43867/798 -174611/330".split()
_STIRLING = [float(Fraction(x) / (2 * n * (2 * n - 1))) for n, x in enumerate(_BERNOULLI, 1)]


def positive_double(stream: Pcg) -> Scalar:
    return stream.until(lambda: ((share := stream.double()) > 0, share))


def gamma(stream: Pcg, shape: Scalar) -> Scalar:
    def below_one() -> tuple[Scalar, Scalar]:
        share, bound = stream.double(), exponential(stream)
        is_near = share <= 1.0 - shape
        shift = select(is_near, 0.0, -log((1 - share) / shape))
        x = power(select(is_near, share, 1.0 - shape + shape * shift), 1.0 / shape)
        return x <= bound + shift, x

    def above_one() -> tuple[Scalar, Scalar]:
        """Marsaglia and Tsang's: a cube of a shifted normal number."""
        mode, z = shape - 1 / 3, normal(stream)
        root = 1.0 + 1.0 / np.sqrt(9 * mode) * z
        cube, is_possible = root * root * root, ~(root <= 0)
        share = stream.double(is_possible)
        is_sure = share < 1.0 - 0.0331 * (z * z) * (z * z)

        def test() -> Scalar:
            return log(share) < 0.5 * z * z + mode * (1.0 - cube + log(cube))

        return stream.cases(is_possible & is_sure, (is_possible & ~is_sure, test)), mode * cube

    return stream.cases(
        _ZERO,
        (shape == 1, lambda: exponential(stream)),
        ((shape < 1) & (shape != 0), lambda: stream.until(below_one)),
        (~(shape <= 1), lambda: stream.until(above_one)),
    )


def beta(stream: Pcg, a: Scalar, b: Scalar) -> Scalar:
    def of_gammas() -> Scalar:
        x, y = gamma(stream, a), gamma(stream, b)
        return x / (x + y)

    def of_powers() -> tuple[Scalar, Scalar]:
        """Jöhnk's. Where a power underflows, the ratio comes from their logarithms."""
        u, v = stream.double(), stream.double()
        x, y = power(u, 1.0 / a), power(v, 1.0 / b)

        def by_logarithms() -> Scalar:
            gap = log(u) / a - log(v) / b
            return exp(np.minimum(gap, 0) - log1p(exp(-abs(gap))))

        ratio = stream.cases(x / (x + y), ((x == 0) | (y == 0), by_logarithms))
        return (x + y <= 1) & (u + v > 0), ratio

    is_small, is_tiny = (a <= 1) & (b <= 1), (a < 3e-103) & (b < 3e-103)
    return stream.cases(
        _ZERO,
        (is_tiny, lambda: ((a + b) * stream.double() < a).astype(np.float64)),
        (is_small & ~is_tiny, lambda: stream.until(of_powers)),
        (~is_small, of_gammas),
    )


def student(stream: Pcg, freedom: Scalar) -> Scalar:
    return np.sqrt(freedom / 2) * normal(stream) / np.sqrt(gamma(stream, freedom / 2))


def cauchy(stream: Pcg) -> Scalar:
    return normal(stream) / normal(stream)


def _log_factorial(count: Scalar) -> Scalar:
    x = np.maximum(count + 1, 7.0)
    inverse_square, series = (1.0 / x) * (1.0 / x), _STIRLING[-1]
    for term in _STIRLING[-2::-1]:
        series = series * inverse_square + term
    found = series / x + 0.5 * math.log(2 * math.pi) + (x - 0.5) * log(x) - x
    for factor in range(6, 1, -1):
        found = select(count < factor, found - math.log(factor), found)
    return select(count < 2, 0.0, found)


def poisson(stream: Pcg, mean: Scalar) -> Scalar:
    def by_products() -> Scalar:
        def step(count: Scalar, product: Scalar) -> tuple[Scalar, ...]:
            product = product * stream.double()
            return product > exp(-mean), count + 1, product

        return stream.repeat(np.True_, step, scalar(-1, np.int64), scalar(1, np.float64))[0]

    def by_rejection() -> tuple[Scalar, Scalar]:
        """Hörmann's transformed rejection, with a squeeze."""
        b = 0.931 + 2.53 * np.sqrt(mean)
        a = -0.059 + 0.02483 * b
        u, v = stream.double() - 0.5, stream.double()
        margin = 0.5 - abs(u)
        count = np.floor((2 * a / margin + b) * u + mean + 0.43)
        is_sure = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_hopeless = (count < 0) | ((margin < 0.013) & (v > margin))

        def test() -> Scalar:
            height = log(v) + log(1.1239 + 1.1328 / (b - 3.4)) - log(a / (margin * margin) + b)
            return height <= -mean + count * log(mean) - _log_factorial(count)

        return stream.cases(is_sure, (~is_sure & ~is_hopeless, test)), count.astype(np.int64)

    return stream.cases(
        _NONE,
        (mean >= 10, lambda: stream.until(by_rejection, np.int64)),
        ((mean < 10) & (mean != 0), by_products),
    )


def geometric(stream: Pcg, p: Scalar) -> Scalar:
    def by_search() -> Scalar:
        def step(count: Scalar, term: Scalar, total: Scalar) -> tuple[Scalar, ...]:
            term = term * (1.0 - p)
            return share > total + term, count + 1, term, total + term

        share = stream.double()
        return stream.repeat(share > p, step, scalar(1, np.int64), p, p)[0]

    def by_inversion() -> Scalar:
        count = np.ceil(-exponential(stream) / log1p(-p))
        return select(count >= 2.0**63, np.iinfo(np.int64).max, count.astype(np.int64))

    return stream.cases(_NONE, (p >= 1 / 3, by_search), (p < 1 / 3, by_inversion))


def binomial(stream: Pcg, trials: Scalar, p: Scalar) -> Scalar:
    is_flipped, is_drawn = p > 0.5, (trials != 0) & (p != 0)
    rate, n = select(is_flipped, 1.0 - p, p), trials.astype(np.float64)
    count = stream.cases(
        _ZERO,
        (is_drawn & (rate * n <= 30), lambda: _few_successes(stream, n, rate)),
        (is_drawn & (rate * n > 30), lambda: _many_successes(stream, n, rate)),
    ).astype(np.int64)
    return select(is_flipped, trials - count, count)


def _few_successes(stream: Pcg, n: Scalar, p: Scalar) -> Scalar:
    """Inversion, which starts again if it gets implausibly far."""
    q, mean = 1.0 - p, n * p
    first, most = exp(n * log1p(-p)), np.floor(np.minimum(n, mean + 10.0 * np.sqrt(mean * q + 1)))

    def step(count: Scalar, chance: Scalar, left: Scalar) -> tuple[Scalar, ...]:
        is_lost, count = count + 1 > most, count + 1
        left = select(is_lost, stream.double(is_lost), left - chance)
        chance = select(is_lost, first, (n - count + 1) * p * chance / (count * q))
        return left > chance, select(is_lost, 0.0, count), chance, left

    share = stream.double()
    return stream.repeat(share > first, step, _ZERO, first, share)[0]


def _many_successes(stream: Pcg, n: Scalar, p: Scalar) -> Scalar:
    """Kachitvichyanukul and Schmeiser's: a triangle, two parallelograms and exponential tails."""
    q, peak = 1.0 - p, n * p + p
    mode, variance = np.floor(peak), n * p * q
    radius, middle = np.floor(2.195 * np.sqrt(variance) - 4.6 * q) + 0.5, mode + 0.5
    left, right, rise = middle - radius, middle + radius, 0.134 + 20.5 / (15.3 + mode)
    slopes = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    left_rate, right_rate = (x * (1.0 + x / 2.0) for x in slopes)
    body = radius * (1.0 + 2.0 * rise)
    with_left = body + rise / left_rate

    def attempt() -> Sequence[Scalar]:
        u, v = stream.double() * (with_left + rise / right_rate), stream.double()

        def beside() -> tuple[Scalar, Scalar]:
            x, is_tail, is_left = left + (u - radius) / rise, u > body, u <= with_left
            far = select(is_left, left + log(v) / left_rate, right - log(v) / right_rate)
            scaled = select(is_left, v * (u - body) * left_rate, v * (u - with_left) * right_rate)
            height = select(is_tail, scaled, v * rise + 1.0 - abs(mode - x + 0.5) / radius)
            count = np.floor(select(is_tail, far, x))
            is_possible = select(is_tail, (count >= 0) & (count <= n) & (v != 0), height <= 1)
            gap = abs(count - mode)
            is_far = (gap > 20) & (gap < variance / 2.0 - 1)
            is_under = stream.cases(
                scalar(False, bool),
                (is_possible & is_far, lambda: _is_under(log(height), count, mode, n, p)),
                (is_possible & ~is_far, lambda: height <= _ratio(stream, count, mode, n, p)),
            )
            return is_under, count

        return stream.when(u > radius, beside, scalar(1, bool), np.floor(middle - radius * v + u))

    return stream.until(attempt)


def _ratio(stream: Pcg, count: Scalar, mode: Scalar, n: Scalar, p: Scalar) -> Scalar:
    """The chance of a count over that of the mode, by the recurrence between neighbours."""
    odds = p / (1.0 - p)

    def step(k: Scalar, ratio: Scalar) -> list[Scalar]:
        factor = odds * (n + 1) / (np.minimum(count, mode) + 1 + k) - odds
        return [select(mode < count, ratio * factor, ratio / factor)]

    return stream.count(abs(count - mode).astype(np.int64), step, scalar(1, np.float64))[0]


def _is_under(height: Scalar, count: Scalar, mode: Scalar, n: Scalar, p: Scalar) -> Scalar:
    """The same as a logarithm: by a normal curve where that settles it, and else by Stirling's."""
    q, gap = 1.0 - p, abs(count - mode)
    variance = n * p * q
    error = gap / variance * ((gap * (gap / 3.0 + 0.625) + 1 / 6) / variance + 0.5)
    curve = -gap * gap / (2 * variance)
    x, m, z, w = count + 1, mode + 1, n + 1 - mode, n - count + 1
    exact = (mode + 0.5) * log(m / x) + (n - mode + 0.5) * log(z / w)
    exact = exact + (count - mode) * log(w * p / (x * q))
    for each in (m, z, x, w):
        series = 99.0 - 140.0 / (each * each)
        for term in (132.0, 462.0, 13680.0):
            series = term - series / (each * each)
        exact = exact + series / each / 166320.0
    return (height < curve - error) | ((height <= curve + error) & (height <= exact))
