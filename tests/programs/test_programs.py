"""A mapped program is one loop over its batch, whatever is in it."""

import functools
import sys

import numpy as np
import pytest

import nbx
from benchmarks import headline, programs
from tests import plain
from tests.processes import python
from tests.support import assert_same, check_mapped, kernel_names, random

WORKLOADS = {"graph_mean": headline.WORKLOADS["graph_mean"], **programs.WORKLOADS}


@pytest.mark.parametrize("name", WORKLOADS)
def test_one_kernel(name, target, rng):
    workload = WORKLOADS[name]
    few = workload.at_scale(37 / workload.sizes[0])
    first, *others = args = few.inputs(rng)
    shapes = [(workload.sizes[0], *x.shape[1:]) if len(x) == len(first) else x.shape for x in args]
    full = [nbx.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, args, strict=True)]
    hoisted = ["loop"] * (name == "kalman")
    assert kernel_names(workload.nbx(), *full, target=target) == [*hoisted, "rows"]
    got = nbx.jit(few.nbx(), target=target)(first, *others)
    want = few.numpy()(*args)
    if name != "small_solve":
        return assert_same(got, want, scale=1)
    # A solve magnifies each rounding by up to its matrix's condition number.
    for x, y, condition in zip(got, want, np.linalg.cond(first), strict=True):
        assert_same(x, y, ulps=4 * min(condition, 32), scale=1)


@pytest.mark.parametrize(
    ("count", "length", "dtype"),
    [(16, 2, "f8"), (45, 15, "f8"), (77, 7, "f4"), (33, 3, "c8"), (50, 12, "i1"), (5, 4, "f2")],
)
def test_rows_move_to_and_from_lanes(count, length, dtype, rng):
    def function(x, y):
        def step(total, row):
            return total[::-1] + row, total

        x[1:] += x[0]
        return (nbx if isinstance(x, nbx.tracing.tracer.Tracer) else plain).scan(step, x, y)

    x, y = random(rng, (count, length), dtype), random(rng, (count, 9, length), dtype)
    check_mapped(function, x, y, target="cpu", ulps=0)


def collatz(flow, n, v, table):
    def step(state):
        n, steps, v = state
        return np.where(n % 2, 3 * n + 1, n // 2), steps + 1, v[::-1] + table[n % 3] * scale

    scale = v.sum()
    _, steps, w = flow.while_loop(lambda s: s[0] > 1, step, (n, 0, v))
    return steps, w - scale + v, flow.fori_loop(0, steps, lambda i, t: t + i, 0)


def counted(flow, n, v, table):
    return flow.fori_loop(0, n % 50, lambda i, t: t + i * table[i % 3], v)


@pytest.mark.parametrize("function", [collatz, counted])
def test_rows_are_regrouped_as_they_finish(function, rng):
    n, v, table = rng.integers(0, 40, 4133), rng.integers(0, 9, (4133, 2)), np.array([1, 5, 7])
    n[:200], n[200:400] = 27, 0
    compiled = nbx.jit(nbx.vmap(lambda n, v: function(nbx, n, v, table)))
    assert compiled.lower(n, v).as_text("loops").count("repeat") > 1
    assert_same(compiled(n, v), plain.vmap(lambda n, v: function(plain, n, v, table))(n, v))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_comparing_a_modulus_in_a_loop_is_exact(dtype, target, rng):
    info = np.finfo(dtype)
    odd = [0, 1, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    z = np.concatenate([random(rng, 200, dtype), [complex(x, y) for x in odd for y in odd]])
    z = z.astype(dtype)[:, None]
    size = nbx.jit(abs, target=target)(z)
    with np.errstate(over="ignore"):
        radius = np.hstack([size, np.nextafter(size, 0), np.nextafter(size, np.inf), -size])
    radius = np.hstack([radius, np.broadcast_to(np.array(odd, info.dtype), (len(z), len(odd)))])

    def compare(z, radius):
        return nbx.scan(lambda z, r: (z, (abs(z) < r, abs(z) <= r, r < abs(z))), z[0], radius)[1]

    got = nbx.jit(nbx.vmap(compare), target=target)(z, radius)
    assert_same(got, (size < radius, size <= radius, radius < size))


ENDLESS = """
import signal, numpy as np, nbx

def grow(x):
    return nbx.while_loop(lambda v: v.max() < 100, lambda v: v * 2, x)

def count(x):
    return nbx.fori_loop(0, 10**15, lambda i, v: v * 2, x)

def nested(x):
    return nbx.fori_loop(0, 4000, lambda i, v: nbx.fori_loop(0, 4000, lambda j, v:
        nbx.fori_loop(0, 4000, lambda k, v: np.sin(v + i + j + k), v), v), x)

signal.signal(signal.SIGALRM, signal.default_int_handler)
for function, shape in [
    (grow, ()), (grow, (1 << 17,)), (nbx.vmap(grow), (40, 2)), (nbx.vmap(grow), (9000,)),
    (nbx.vmap(grow), (20, 5000)), (count, ()), (nbx.vmap(nested), (9000,)),
]:
    compiled, x = nbx.jit(function), np.zeros(shape)
    compiled.lower(x).as_text("asm")
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.4)
        compiled(x)
    except KeyboardInterrupt as interrupt:
        traceback = interrupt.__traceback__
        while traceback and traceback.tb_frame.f_code.co_name != "_lead":
            traceback = traceback.tb_next
        print("running" if traceback else "compiling")
    assert not x.any()
    assert (nbx.jit(nbx.vmap(grow))(np.ones(9000)) == 128).all()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_ctrl_c_stops_an_endless_loop():
    assert python("-c", ENDLESS, timeout=40).split() == ["running"] * 7


def test_temporaries_that_do_not_overlap_leave_room_for_lanes():
    def function(a):
        return nbx.fori_loop(0, 20, lambda _, b: functools.reduce(np.matmul, [b] * 20), a)

    stack = nbx.ShapeDtypeStruct((1000, 6, 6), float)
    assert "f64x" in (text := nbx.jit(nbx.vmap(function)).lower(stack).as_text("loops"))
    assert "private" in text and "local" not in text
