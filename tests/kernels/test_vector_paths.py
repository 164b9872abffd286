"""The CPU's quick ways for vectors, each at the edges of where it applies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbx
from tests.support import assert_same, check, each, kernel_names, random, rngs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def of_every_width(rng, size, dtype):
    """Neighbours have about as many bits, so that whole vectors lie on each side of a limit."""
    bits = 8 * np.dtype(dtype).itemsize
    return random(rng, size, dtype) >> np.repeat(rng.integers(0, bits, size // 32), 32).astype(
        dtype
    )


@nbx.jit(target="cpu")
def divisions(x, y):
    return x // y, x % y, np.fmod(x, y)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers_divide_exactly(rng, dtype):
    info = np.iinfo(dtype)
    x, y = (of_every_width(rng, 1 << 14, dtype) for _ in range(2))
    x[:32], y[:64] = info.min, np.resize(np.array([0, 1, -1, 3]).astype(dtype), 64)
    edges = [n for n in (0, 1, -1, 3, -49, 2**48 - 1, -(2**48), 2**48) if info.min <= n <= info.max]
    for by in (y, *np.array([*edges, info.min, info.max], dtype), *y[::128]):
        multiples = x - x % by
        for top in (x, multiples, multiples - 1, multiples + 1):
            assert_same(divisions(top, by), divisions.__wrapped__(top, by))


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_wide_integers_divide_by_constants(rng, dtype):
    x = of_every_width(rng, 1 << 14, dtype)
    check(lambda x: (x // 49, x % 49, x // (2**48 - 1)), np.append(x, x - x % 49), target="cpu")


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", pytest.param("i8", marks=pytest.mark.slow)])
def test_common_divisors(rng, dtype):
    x, y = (of_every_width(rng, 1 << 12, dtype) for _ in range(2))
    # Neighbouring Pell numbers take the most steps.
    pell = [0, 1]
    while (following := 2 * pell[-1] + pell[-2]) <= min(np.iinfo(dtype).max, 2**48):
        pell.append(following)
    x[:32], y[:32], x[32:40] = pell[-2], pell[-1], np.iinfo(dtype).min
    check(lambda x, y: (np.gcd(x, y), np.lcm(x, y)), x, y, target="cpu")


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_lanes_in_a_pattern(rng, dtype):
    def picks(x):
        steps = [x[n % 2 :: n] + 1 for n in (2, 3, 4, -1, -2)]
        return *steps, np.repeat(x, 2), np.repeat(x, 4), x.reshape(-1, 2)[:, ::-1].ravel()

    check(picks, random(rng, 1000, dtype), target="cpu")


@each(
    lambda m: np.roll(m, 2),
    lambda m: np.roll(m, (200, -3), (0, 1))[::-1] + 1,
    lambda m: np.fft.fftshift(m).T * 2,
    lambda m: np.concatenate([m[:, :1], m, m[:, ::2]], 1)[:, 1::3].repeat(2, 0) - 1,
    lambda m: (p := np.pad(m, 1))[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2],
)
def test_work_is_cut_at_seams(rng, function):
    check(function, random(rng, (401, 403), "i4"), target="cpu")


@pytest.mark.parametrize("shape", [(5, 33, 35), (1, 2, 40_001)])
def test_axes_that_wrap_round(rng, shape):
    def wraps(x):
        return np.tile(x, (2, 1, 3)), x.T.ravel() + 1, np.repeat(x[0, 0], 37), x[..., 1:].ravel()

    check(wraps, random(rng, shape, "i4"), target="cpu")


def test_a_long_roll_has_a_kernel_for_each_side():
    assert len(kernel_names(lambda x: np.roll(x, 7) + 1, np.ones(1 << 18), target="cpu")) == 2


@given(rngs, st.integers(0, 150), st.sampled_from(["big", "little"]), st.sampled_from([0, 1, None]))
@pytest.mark.slow
def test_any_number_of_bits(rng, length, order, axis):
    def there_and_back(x):
        packed = np.packbits(x, axis, bitorder=order)
        return packed, np.unpackbits(packed, axis, bitorder=order)

    check(there_and_back, rng.random((5, length)) < 0.5, target="cpu")


@pytest.mark.parametrize("order", ["big", "little"])
def test_bits(rng, target, order):
    check(
        lambda x: np.packbits(x, 1, bitorder=order), rng.random((3, 245)) - 0.5 > 0, target=target
    )
    check(lambda x: np.unpackbits(x, bitorder=order), random(rng, 99, "u1"), target=target)


@pytest.mark.parametrize("function", [np.argmax, np.argmin])
def test_the_first_best_in_any_layout(rng, function):
    compiled = nbx.jit(lambda x: (function(x), function(x.T), function(x, 0)), target="cpu")
    x = rng.integers(0, 3, (300, 2, 200)).astype(float)
    x[:40], x[..., :70] = 1, 1
    for nans in (0, 3, 20_000):
        x.flat[rng.integers(0, x.size, nans)] = np.nan
        assert_same(compiled(x), compiled.__wrapped__(x))


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_segments_of_every_length(rng, ufunc):
    starts = np.cumsum([0, *range(40), 511, 512, 519, 520, 521, 3000])
    check(lambda x, s: ufunc.reduceat(x, s), random(rng, 7000, "i8"), starts, target="cpu")
