"""The simulator catches planted faults, and passes the same kernels without them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import nbx
from benchmarks.traffic import count_traffic
from nbx.errors import SimulatorError, TargetError
from nbx.ir import expr, loops
from nbx.ir.builder import Builder
from nbx.ir.graph import Type
from nbx.ir.index import Index, lanes
from nbx.ir.loops import Buffer
from nbx.targets.base import Launch
from nbx.targets.gpu.instructions import COMMIT, COPY, WAIT
from nbx.targets.gpu.simulator.codegen import compile_steps
from nbx.targets.gpu.simulator.launch import simulate

SIMULATOR = nbx.get_target("cuda-sim")
I64 = np.dtype(np.int64)
THREADS = 64
X = np.arange(THREADS) + 100


def build(body, blocks=1, threads=THREADS, shared_size=THREADS):
    """A kernel that calls `body(b, thread, x, shared, out)`, and its buffers `x` and `out`."""
    b, x, out = Builder(), Buffer(I64, THREADS), Buffer(I64, THREADS)
    shared = Buffer(I64, shared_size, local=True)
    for _, thread in b.grid(blocks, threads):
        body(b, thread, x, shared, out)
    return b.finish("planted", 1), x, out


def run(body, **options):
    kernel, x, out = build(body, **options)
    memory = {x: SIMULATOR.upload(X), out: SIMULATOR.allocate(out)}
    SIMULATOR.load(kernel)([memory[buffer] for buffer in kernel.parameters])
    return SIMULATOR.download(memory[out], Type((THREADS,), I64)).tolist()


def copy(b, thread, x, shared, out):
    b.store(out, thread, b.load(x, thread))


def reverse_twice(missing=None):
    def body(b, thread, x, shared, out):
        def barrier(name):
            if name != missing:
                b.barrier()

        b.store(shared, thread, b.load(x, thread))
        barrier("after writing")
        value = b.load(shared, THREADS - 1 - thread)
        barrier("after reading")
        b.store(shared, thread, value)
        barrier("after rewriting")
        b.store(out, thread, b.load(shared, THREADS - 1 - thread))

    return body


@pytest.mark.parametrize("missing", ["after writing", "after reading", "after rewriting"])
def test_a_missing_barrier(missing):
    assert run(reverse_twice()) == X.tolist()
    with pytest.raises(SimulatorError, match=r"of local0.*barrier"):
        run(reverse_twice(missing))


def test_two_threads_write_one_shared_element():
    def sharing(among):
        def body(b, thread, x, shared, out):
            b.store(shared, thread // among, b.load(x, thread))
            b.barrier()
            b.store(out, thread, b.load(shared, thread // among))

        return body

    assert run(sharing(1)) == X.tolist()
    with pytest.raises(SimulatorError, match="thread 1: shared-memory race with thread 0"):
        run(sharing(2))


@pytest.mark.parametrize(("blocks", "threads"), [(THREADS, 1), (1, THREADS)])
@pytest.mark.parametrize("source", [0, THREADS - 1])
def test_a_race_on_global_memory_goes_wrong_on_one_simulator(blocks, threads, source):
    b, x = Builder(), Buffer(I64, THREADS)
    for block, thread in b.grid(blocks, threads):
        b.store(x, block + thread, b.load(x, block + thread) + b.load(x, Index(source)))
    kernel, verdicts = b.finish("planted", 1), set()
    for target in map(nbx.get_target, ["cuda-sim", "rocm-sim"]):
        target.load(kernel)([memory := target.upload(X)])
        verdicts.add(np.array_equal(memory.contents().view(I64), X + X[source]))
    assert verdicts == {False, True}


def without(body, barrier):
    return tuple(
        replace(s, body=without(s.body, barrier)) if isinstance(s, loops.For | loops.If) else s
        for s in body
        if s is not barrier
    )


def run_on_ones(kernel):
    memory = [SIMULATOR.upload(np.ones(b.size, b.dtype)) for b in kernel.parameters]
    SIMULATOR.load(kernel)(memory)
    return memory[-1].contents().view(kernel.parameters[-1].dtype)


@pytest.mark.parametrize(
    ("function", "shapes", "terms"),
    [(np.matmul, [(20, 40), (40, 20)], 40), (lambda x: x.sum(1), [(3, 2000)], 2000)],
    ids=["matmul", "reduction"],
)
def test_every_barrier_of_a_real_kernel_is_missed(function, shapes, terms):
    lowered = nbx.jit(function, target=SIMULATOR).lower(*map(np.ones, shapes))
    (kernel,) = lowered._staged.program.kernels
    assert (run_on_ones(kernel) == terms).all()
    barriers = [s for s in loops.walk(kernel.body) if isinstance(s, loops.Barrier)]
    assert barriers
    for barrier in barriers:
        with pytest.raises(SimulatorError, match=r"of local\d.*barrier"):
            run_on_ones(replace(kernel, body=without(kernel.body, barrier)))


def shifted(read=0, shared_write=0, write=0):
    def body(b, thread, x, shared, out):
        b.store(shared, thread + shared_write, b.load(x, thread + read))
        b.store(out, thread + write, b.load(shared, thread + shared_write))

    return body


@pytest.mark.parametrize(
    ("shift", "thread", "place"),
    [
        ({"read": 1}, 63, "64 of arg0"),
        ({"read": -1}, 0, "-1 of arg0"),
        ({"write": 1}, 63, "64 of arg1"),
        ({"write": -1}, 0, "-1 of arg1"),
        ({"write": 2**40}, 0, f"{2**40} of arg1"),
        ({"shared_write": 1}, 63, "64 of local0"),
    ],
)
def test_a_stray_access(shift, thread, place):
    assert run(shifted()) == X.tolist()
    message = f"thread {thread}: out-of-bounds access to element {place}, which has 64"
    with pytest.raises(SimulatorError, match=message):
        run(shifted(**shift))


def test_a_masked_load_touches_no_memory():
    def body(b, thread, x, shared, out):
        inside = (THREADS - 2 - thread,)
        b.store(out, thread, expr.where(b.holds(inside), b.load(x, thread + 1, inside), 0))

    assert run(body) == [*X[1:], 0]


def test_a_read_of_unwritten_global_memory():
    def double(b, thread, x, shared, out):
        b.store(out, thread, b.load(out, thread) * 2)

    assert run(lambda *args: (copy(*args), double(*args))) == (2 * X).tolist()
    with pytest.raises(SimulatorError, match="read of unwritten memory at element 0 of arg0"):
        run(double)


def test_shared_memory_does_not_outlast_its_block():
    def written_by(blocks):
        b, shared, out = Builder(), Buffer(I64, 1, local=True), Buffer(I64, 2)
        for block, thread in b.grid(2, 1):
            for _ in b.where((blocks - 1 - block,)):
                b.store(shared, thread, expr.const(7, I64))
            b.barrier()
            b.store(out, block, b.load(shared, thread))
        return b.finish("planted", 1)

    assert run_on_ones(written_by(2)).tolist() == [7, 7]
    with pytest.raises(SimulatorError, match=r"block \(1, 0, 0\).*unwritten memory.*local0"):
        run_on_ones(written_by(1))


def test_an_output_left_partly_unwritten():
    assert run(copy) == X.tolist()
    with pytest.raises(SimulatorError, match="copy to the host reads unwritten memory"):
        run(copy, threads=THREADS - 1)


def copy_async(b, shared, to, x, source, count=1, wanted=()):
    operands = [expr.const(8 * count, np.int32), expr.const(False, bool), b.holds(wanted)]
    b.instruction(COPY, [], operands, [(shared, to), (x, source)])
    b.instruction(COMMIT, [])


def wait(b, pending=0):
    b.instruction(WAIT, [], [expr.const(pending, np.int32)])


def test_a_misaligned_access():
    def pairs_from(first):
        def body(b, thread, x, shared, out):
            copy_async(b, shared, 2 * thread, x, 2 * thread + first, 2)
            wait(b)
            pair = 2 * thread + lanes(2)
            b.store(out, pair, b.load(shared, pair))

        return body

    assert run(pairs_from(0), threads=THREADS // 2) == X.tolist()
    with pytest.raises(SimulatorError, match="misaligned access to element 1 of arg0"):
        run(pairs_from(1), threads=THREADS // 2)


@pytest.mark.parametrize(
    "steps",
    [
        [Builder.barrier],
        [wait],
        [Builder.barrier, wait],
        [partial(wait, pending=1), Builder.barrier],
    ],
    ids=["no wait", "no barrier", "wrong order", "too short a wait"],
)
def test_a_copy_that_is_read_too_soon(steps):
    def reversing(steps):
        def body(b, thread, x, shared, out):
            copy_async(b, shared, thread, x, thread)
            for step in steps:
                step(b)
            b.store(out, thread, b.load(shared, THREADS - 1 - thread))

        return body

    assert run(reversing([wait, Builder.barrier])) == X[::-1].tolist()
    with pytest.raises(SimulatorError, match=r"local0.* is missing|barrier may be missing"):
        run(reversing(steps))


def test_a_copy_that_is_not_wanted_reads_nothing_and_writes_zeros():
    def body(b, thread, x, shared, out):
        copy_async(b, shared, thread, x, thread + 1, wanted=(THREADS - 2 - thread,))
        wait(b)
        b.store(out, thread, b.load(shared, thread))

    assert run(body) == [*X[1:], 0]


@pytest.mark.parametrize(
    ("stride", "width", "sectors", "conflicts"),
    [(0, 1, 1, 0), (1, 1, 4, 0), (2, 1, 8, 1), (32, 1, 32, 31), (33, 1, 32, 0), (4, 4, 16, 0),
     (8, 4, 32, 4), (2, 2, 8, 0)],
)  # fmt: skip
def test_the_counters_on_a_warp_with_known_strides(stride, width, sectors, conflicts):
    word, b = np.dtype(np.int32), Builder()
    x, shared = Buffer(word, 2048), Buffer(word, 2048, local=True)
    for _, thread in b.grid(1, 32):
        at = thread * stride + lanes(width)
        value = b.load(x, at)
        for _ in b.where((-thread,) if not stride else ()):
            b.store(shared, at, value)
    traffic = count_traffic(SIMULATOR.machine, b.finish("planted", 1))
    assert (traffic.sectors, traffic.conflicts) == (sectors, conflicts)
    assert traffic.least_sectors == (4 * width if stride else 1)
    assert traffic.sector_use == (32 if stride else 1) * 4 * width / (32 * sectors)


@pytest.mark.parametrize("joining", [5, 32], ids=["within a warp", "between warps"])
def test_divergence_at_a_barrier(joining):
    def joined_by(count):
        def body(b, thread, *buffers):
            with b.when(b.position(thread, I64) < count):
                b.barrier()
            copy(b, thread, *buffers)

        return body

    assert run(joined_by(THREADS)) == X.tolist()
    with pytest.raises(SimulatorError, match="threads diverged"):
        run(joined_by(joining))


def test_divergence_at_a_shuffle():
    def joined_by(count):
        def body(b, thread, x, shared, out):
            copy(b, thread, x, shared, out)
            with b.when(b.position(thread, I64) < count):
                b.store(out, thread, b.shuffle(b.load(x, thread), 1))

        return body

    # A whole warp may stay out.
    assert run(joined_by(32)) == [*X[np.arange(32) ^ 1], *X[32:]]
    with pytest.raises(SimulatorError, match="threads diverged"):
        run(joined_by(31))


@pytest.mark.parametrize(
    ("grid", "block", "fault"),
    [
        ((2**31, 1, 1), THREADS, "a grid of"),
        ((1, 65536, 1), THREADS, "a grid of"),
        ((1, 1, 65536), THREADS, "a grid of"),
        ((0, 1, 1), THREADS, "a grid of"),
        ((1, 1, 1), 1025, "a block of 1025 threads"),
    ],
)
def test_an_oversized_launch(grid, block, fault):
    kernel, _, out = build(copy)
    memory = [SIMULATOR.upload(X), SIMULATOR.allocate(out)]

    def launch(grid, threads):
        launches = [Launch(kernel.name, grid, (threads, 1, 1))]
        simulate(SIMULATOR.machine, kernel, compile_steps(kernel), launches, memory)

    launch((1, 1, 1), THREADS)
    assert memory[1].contents().tobytes() == X.tobytes()
    with pytest.raises(SimulatorError, match=f"oversized launch: {fault}"):
        launch(grid, block)


def test_too_many_threads_are_refused_before_any_launch():
    def wrapped(b, thread, *buffers):
        for _ in b.where((THREADS - 1 - thread,)):
            copy(b, thread, *buffers)

    assert run(wrapped, threads=1024) == X.tolist()
    with pytest.raises(TargetError, match="1025 threads is over the limit of 1024"):
        run(wrapped, threads=1025)


def test_too_much_shared_memory():
    most = 227 * 1024 // I64.itemsize
    assert run(shifted(), shared_size=most) == X.tolist()
    with pytest.raises(TargetError, match="shared memory are over the limit of 232448"):
        run(shifted(), shared_size=most + 1)


def test_the_padding_between_shared_buffers_counts():
    b, byte = Builder(), np.dtype(np.uint8)
    for _ in b.grid(1, 1):
        for size in (1, 227 * 1024 - 1):
            b.store(Buffer(byte, size, local=True), Index(0), expr.const(0, byte))
    with pytest.raises(TargetError, match="232464 bytes of shared memory"):
        SIMULATOR.launches(b.finish("planted", 1))
