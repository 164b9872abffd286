"""The launch planner covers any number of blocks within a target's limits."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import nbx
from nbx.errors import SimulatorError
from nbx.ir.builder import Builder
from nbx.ir.graph import Type
from nbx.ir.loops import Buffer
from nbx.ir.plan import Call, Plan
from nbx.targets.base import Launch
from nbx.targets.gpu.simulator.codegen import compile_steps
from nbx.targets.gpu.simulator.launch import simulate
from tests import references
from tests.support import assert_same, random

I64 = np.dtype(np.int64)
HARDWARE = (2**31 - 1, 65535, 65535)

small_limits = st.tuples(*[st.integers(1, 7)] * 3)
any_limits = st.tuples(*(st.integers(1, most) for most in HARDWARE))
blocks_and_limits = (small_limits | any_limits).flatmap(
    lambda limits: st.tuples(st.integers(1, 20 * math.prod(limits)), st.just(limits))
)


def numbering(blocks, slots, threads=1):
    """Each block writes its own number, in a ring of `slots` elements."""
    b, out = Builder(), Buffer(I64, slots)
    for block, thread in b.grid(blocks, threads):
        for _ in b.where((-thread,)):
            b.store(out, block % slots, b.position(block, I64))
    return b.finish("numbering", blocks), out


@settings(max_examples=300)
@given(blocks_and_limits)
@example((102400, (1, 65535, 65535)))
@example((2**31, HARDWARE))
def test_launches_cover_the_blocks_once_within_the_limits(drawn):
    blocks, limits = drawn
    launches = nbx.get_target("cuda-sim", max_grid=limits).launches(numbering(blocks, 1)[0])
    covered = 0
    for launch in launches:
        assert launch.offset == covered
        assert all(1 <= size <= most for size, most in zip(launch.grid, limits, strict=True))
        covered += math.prod(launch.grid)
    assert covered == blocks
    # What full grids leave is some planes, some rows and part of a row.
    assert len(launches) <= blocks // math.prod(limits) + 3


@given(small_limits)
def test_every_block_learns_its_number(gpu, limits):
    target, (kernel, out) = nbx.get_target(gpu, max_grid=limits), numbering(101, 101)
    with target.activate():
        (memory,) = target.prepare(Plan([Call(kernel, (out,))], [], [out]))([])
        numbers = target.download(memory, Type((101,), I64))
        target.free(memory)
    assert numbers.tolist() == list(range(101))


def test_a_block_offset_beyond_32_bits_reaches_the_kernel():
    target, first = nbx.get_target("cuda-sim"), 5 * HARDWARE[0]
    kernel, out = numbering(first + 3, 3)
    last, memory = target.launches(kernel)[-1], target.allocate(out)
    assert last.offset == first > 2**32
    simulate(target.machine, kernel, compile_steps(kernel), [last], [memory])
    assert sorted(memory.contents().view(I64)) == [first, first + 1, first + 2]


@given(st.integers(1, 2**45), st.integers(1, 1024))
@example(2**24, 256)
def test_an_amd_launch_has_under_2_to_the_32_threads_along_an_axis(blocks, threads):
    launches = nbx.get_target("rocm-sim").launches(numbering(blocks, 1, threads)[0])
    assert sum(math.prod(launch.grid) for launch in launches) == blocks
    assert all(launch.grid[0] * threads < 2**32 for launch in launches)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
def test_the_blocks_past_2_to_the_32_threads_get_a_launch_of_their_own(arch):
    target, fitting = nbx.get_target("rocm-sim", arch=arch), 2**24 - 1
    kernel, out = numbering(fitting + 3, 3, threads=256)
    (first, last), memory = target.launches(kernel), target.allocate(out)
    assert (first.grid, last.offset) == ((fitting, 1, 1), fitting)
    simulate(target.machine, kernel, compile_steps(kernel), [last], [memory])
    assert sorted(memory.contents().view(I64)) == [fitting, fitting + 1, fitting + 2]

    whole = Launch(kernel.name, (fitting + 1, 1, 1), first.block)
    with pytest.raises(SimulatorError, match=f"{2**32} threads along one axis are over the limit"):
        simulate(target.machine, kernel, compile_steps(kernel), [whole], [memory])


def test_an_array_of_2_to_the_40_elements_fits_amds_launch_limit():
    lowered = nbx.jit(np.negative, target="rocm-sim").lower(nbx.ShapeDtypeStruct((2**40,), "i1"))
    assert max(launch.grid[0] * launch.block[0] for launch in lowered.launches) < 2**32
    assert max(launch.grid[1] for launch in lowered.launches) > 1


# Grids past a target's limits

LIMIT = (3, 2, 2)


def conv(x, w):
    return nbx.conv_general_dilated(x, w, (1, 1), "SAME")


def plain_conv(x, w):
    return references.conv(x, w, (1, 1), [(1, 1)] * 2, (1, 1), (1, 1))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (conv, [(3, 2, 41, 37), (3, 2, 3, 3)]),
        (conv, [(3, 2, 41, 37), (20, 2, 3, 3)]),
        (np.matmul, [(3, 131, 20), (3, 20, 150)]),
        (np.matmul, [(999, 3, 3), (999, 3, 3)]),
        (lambda x: x.sum(1), [(301, 257)]),
        (lambda x: x.argmax(0), [(301, 257)]),
        (lambda x: x.cumsum(), [(200_001,)]),
        (lambda x, y: x * y + 1, [(101, 1), (103,)]),
    ],
)
def test_work_takes_several_launches_and_stays_right(gpu, rng, function, shapes):
    args = [random(rng, shape, "i4") for shape in shapes]
    jitted = nbx.jit(function, target=nbx.get_target(gpu, max_grid=LIMIT))
    lowered = jitted.lower(*args)
    assert len(lowered.kernels[0].launches) > 1
    assert all(np.all(np.less_equal(launch.grid, LIMIT)) for launch in lowered.launches)
    assert_same(jitted(*args), (plain_conv if function is conv else function)(*args))
