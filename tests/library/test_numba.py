"""Numba's own functions, called on traced values."""

import collections
import math
import sys

import numba
import numpy as np
import pytest

import nbx
from nbx.errors import UnsupportedError
from tests.support import assert_same, check, check_mapped, random
from tests.targets import test_cuda_compile

pytestmark = pytest.mark.slow_on("cuda-sim", "rocm-sim")

Pair = collections.namedtuple("Pair", "low high")


@numba.njit
def collatz(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@numba.njit
def mixed(z, pair, scale=2.0):
    return z * scale, Pair(pair.low > 0, np.float32(pair.high))


@numba.njit
def ratio(x, y):
    if x > 100:
        raise ValueError("too large:", x)
    return math.sin(x) / y


@numba.njit
def deposit(grid, weights, n):
    grid[n % len(grid)] += weights[n % len(weights)]
    return grid[0]


@numba.njit
def running(x):
    found = np.empty((2, len(x)), np.float32)
    for n in range(len(x)):
        found[0, n], found[1, n] = x[: n + 1].max(), n
    x[0] = 7
    return found, x[1:]


def is_native(function, *args):
    return "\nOn the host" not in repr(nbx.jit(function).explain(*args))


@pytest.mark.slow
def test_scalars_in_loops_branches_and_maps(rng, target):
    def f(ns):
        total = 0
        for n in ns:
            if n > 0:  # It would never end for the others.
                total += collatz(n)
        return total

    ns = rng.integers(-20, 50, (9, 40))
    check(f, ns[0], target=target)
    check_mapped(f, ns, target=target)
    assert is_native(f, ns[0])


def test_a_loop_with_a_helper_is_one_kernel():
    def f(x):
        for _ in range(1000):
            x = ratio(x, 0.5)
        return x

    check(f, np.float64(0.3), target="cpu")
    assert "in a loop" not in repr(nbx.jit(f).explain(np.float64(0.3)))


@pytest.mark.slow
def test_tuples_keywords_and_pythons_numbers(rng):
    def f(z, x):
        scaled, (is_positive, high) = mixed(z[0], Pair(x[0], 3), scale=x[1])
        return scaled * z, is_positive, high * x

    check_mapped(f, random(rng, (11, 2), "c8"), random(rng, (11, 2), "f4"), target="cpu")


def test_exceptions_come_through(target):
    def f(x):
        x += 1
        return nbx.vmap(ratio)(x, x - 1)

    compiled = nbx.jit(f, target=target)
    for bad, error in [(0, ZeroDivisionError), (200, ValueError)]:
        x = np.array([1.0, bad, 3])
        with pytest.raises(error) as caught:
            compiled(x)
        assert x.tolist() == [1, bad, 3]
    assert caught.value.args == ("too large:", 201.0)
    assert_same(compiled(np.ones(3)), np.full(3, math.sin(2)))


def test_writes(rng, target):
    def f(grid, weights):
        before, total = grid * 1, 0.0
        for n in range(50):
            total += deposit(grid[::2], weights, n)
        return before, total

    grids, weights = rng.random((3, 8)), rng.random(5)
    weights.flags.writeable = False
    check(f, grids[0], weights, target=target)
    check_mapped(lambda grid: f(grid, weights), grids, target=target)
    assert is_native(f, grids[0], weights)
    with pytest.raises(UnsupportedError, match="overlaps"):
        nbx.jit(lambda x: deposit(x, x[1:], 0)).lower(grids[0])


@pytest.mark.parametrize(
    "body",
    [
        "a.flat[0] = 9",
        "a += 1",
        "a[::-1][0] = 3",
    ],
)
@pytest.mark.slow
def test_every_way_of_writing_is_seen(body, rng):
    space = {"np": np}
    exec(f"def write(a):\n    {body}\n    return a[0]", space)
    write = numba.njit(space["write"])
    check(lambda x: (write(y := x + 1), y, x + 1), rng.random(4), target="cpu")


@pytest.mark.slow
def test_an_array_that_is_only_read_may_be_shared(rng):
    first = numba.njit(lambda a, b, n: np.dot(a[n], b[n]))
    table = rng.random((3, 4))
    check_mapped(lambda n: first(table, table, n), np.arange(3), target="cpu")
    assert is_native(lambda n: first(table, table, n), 1)


@pytest.mark.slow
def test_arrays_that_are_returned(rng):
    def f(x):
        found, view = running(x)
        view += 1
        return found

    check(f, rng.random(6), target="cpu")
    positive = numba.njit(lambda x: x[x > 0])
    with pytest.raises(UnsupportedError):
        nbx.jit(lambda x: positive(x)).lower(np.ones(3))


@pytest.mark.slow
def test_effects_keep_their_order(capsys):
    seed, draw = numba.njit(lambda: np.random.seed(1)), numba.njit(lambda: np.random.random())

    def f(x):
        seed()
        for n in range(40):
            x[n % 3] = draw() - 2 * draw()

    check(f, np.zeros(3), target="cpu")


@pytest.mark.slow
def test_vectorize(rng, target):
    lazy = numba.vectorize(lambda x, y: x * y + 1)
    eager = numba.vectorize(["f4(f4)", "f8(f8)"])(lambda x: math.exp(x))

    def f(x, n):
        return lazy(x, n), eager(n), eager(x, out=x), eager(x[0, 0])

    args = random(rng, (3, 9), "f4"), rng.integers(0, 3, 9, "i2")
    check(f, *args, target=target)
    assert is_native(f, *args)


@pytest.mark.slow
def test_guvectorize(rng, target):
    @numba.guvectorize(["void(f8[:], f8, f8[:], i8[:])"], "(n),()->(n),()")
    def smooth(x, rate, out, count):
        level, count[0] = 0.0, len(x)
        for n in range(len(x)):
            out[n] = level = level + rate * (x[n] - level)

    args = random(rng, (2, 3, 5), "f4"), rng.random(3)
    check(lambda x, rate: (smooth(x, rate), smooth(x[0, 0], 0.5)), *args, target=target)
    assert is_native(lambda x, rate: smooth(x, rate), *args)


def test_cfunc(rng, target):
    bump = numba.cfunc("f8(f8)")(lambda x: math.exp(-x * x))
    check_mapped(lambda x: bump(x), rng.random(5), target=target)


@pytest.mark.skipif(sys.platform != "linux", reason="pip has the compilers for Linux")
@pytest.mark.slow
def test_device_functions(rng):
    from nbx.targets.gpu.cuda import toolkit

    def source(x, n):
        return math.sqrt(x) + n

    device = toolkit.numba_cuda().jit(device=True)(source)
    mapped, x = nbx.vmap(lambda x: device(x, 2) * 2), rng.random(4096)
    assert_same(nbx.jit(mapped, target="cuda-sim")(x[:5]), (np.sqrt(x[:5]) + 2) * 2)
    assert test_cuda_compile.assert_compiles(mapped, [x], "sm_90") == {"native_map"}
    assert "call" in test_cuda_compile.ptx(mapped, [x])
