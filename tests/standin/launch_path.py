"""Tests of the launch path that need the stand-ins. tests/targets/test_drivers.py runs them."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import nbx
from benchmarks.gpu import clock, limits, measure
from benchmarks.matmul import Product
from examples.cases import CASES
from nbx.__main__ import main
from nbx.compiler import probes
from nbx.errors import TargetError
from nbx.ir.builder import Builder
from nbx.ir.expr import BOOL
from nbx.ir.graph import Type
from nbx.ir.index import Index, Var
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.plan import Call, Jump, Plan
from nbx.targets import lookup
from nbx.targets.base import Launch
from nbx.targets.gpu.cuda import toolkit
from nbx.targets.gpu.cuda.driver import Cuda
from nbx.targets.gpu.runtime.executable import Executable
from tests.standin.neighbour import Neighbour
from tests.standin.plugin import DRIVERS, release, start_afresh
from tests.support import assert_same, check

X = np.arange(12.0).reshape(3, 4)
# `smoothed` cubes its operand three times over, which makes a rounding nine times as large.
SMOOTHED_ULPS = 9 * 4
U64 = np.dtype(np.uint64)


def centred(x):
    return x - x.max(0)


def smoothed(x):
    """Enough kernels for a graph, with temporaries between them."""
    for _ in range(3):
        x = (x @ x.T @ x) / 1024
    return x


def run(target, plan, *arrays):
    with target.activate():
        outputs = target.prepare(plan)([target.upload(array) for array in arrays])
        types = [Type((buffer.size,), buffer.dtype) for buffer in plan.outputs]
        return [target.download(*pair).tolist() for pair in zip(outputs, types, strict=True)]


def one_call(kernel, *arguments):
    buffers = tuple(kernel.parameters)
    return Plan([Call(kernel, buffers, arguments)], [], buffers)


def reversal(nbytes):
    """A plan that reverses 32 numbers, through the end of so much shared memory."""
    b, out, shared = Builder(), Buffer(U64, 32), Buffer(U64, nbytes // 8, local=True)
    for _, thread in b.grid(1, 32):
        b.store(shared, shared.size - 1 - thread, b.position(thread, U64))
        b.barrier()
        b.store(out, thread, b.load(shared, shared.size - 32 + thread))
    return one_call(b.finish("reversal", 1))


def test_the_target_describes_the_device_and_makes_no_context(standin):
    start_afresh(standin)
    assert nbx.get_target(standin.name).machine == standin.gpu
    assert not standin.calls["retain_context"]


def test_real_gpus_are_listed_first():
    assert list(map(str, lookup.devices()))[:5] == ["cuda:0", "cuda:1", "rocm:0", "rocm:1", "cpu"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, rng, standin):
    args, function = case.inputs(rng, False), nbx.jit(case.function, target=standin.name)
    assert case.error(function(*args), args) <= case.tolerance
    assert standin.launches == function.lower(*args).launches


def test_info_describes_each_gpu(standin, capsys):
    main(["info"])
    line = rf"^{standin.name}:1 +(NVIDIA|AMD) stand-in, {standin.gpu.arch}, 16 GiB$"
    assert re.search(line, capsys.readouterr().out, re.MULTILINE)


def test_the_selftest_replays_a_graph(standin):
    assert main(["selftest", "--target", standin.name, "--only", "graph"]) == 0
    assert standin.calls["launch_graph"]


def test_the_selftest_reports_a_drivers_error(standin, capsys):
    standin.fail("launch", "INVALID_VALUE")
    assert main(["selftest", "--target", standin.name, "--only", "running sum"]) == 1
    assert re.search("(?s)FAILED .*LaunchKernel for kernel.*1 of 2 passed", capsys.readouterr().out)


def test_split_launches(rng, standin):
    x, target = rng.random(100_003), nbx.get_target(standin.name, max_grid=(3, 2, 2))
    check(lambda x: x + 1, x, target=target)
    first, second, *_ = standin.launches
    assert (first.grid, second.offset) == ((3, 2, 2), 12)


def test_the_second_device(standin):
    check(centred, X, target=f"{standin.name}:1")
    assert {device for device, _ in standin.memory.values()} == {1}
    with pytest.raises(
        TargetError, match=f"no {standin.name}:2; this machine has {standin.name}:0"
    ):
        nbx.get_target(f"{standin.name}:2")


def test_a_block_offset_and_an_argument_keep_all_64_bits(standin):
    b, out, argument = Builder(), Buffer(U64, 1), Var(2**62)
    for block, thread in b.grid(2**41, 1):
        b.store(out, thread, b.position(block + Index.of(argument), U64))
    kernel = Kernel("number", b.finish("number", 1).body, 1, (argument,))
    target, launch = nbx.get_target(standin.name), Launch("number", (1, 1, 1), (1, 1, 1), 2**40 + 5)
    with target.activate() as device:
        plan = one_call(kernel, 2**50)
        (memory,) = Executable(device, plan, lambda k: ([launch], target.binary(k)))([])
        assert target.download(memory, Type((), U64)) == 2**50 + 2**40 + 5


def test_more_buffers_than_fit_in_the_parameters(standin):
    b, buffers = Builder(), [Buffer(U64, 1) for _ in range(512)]
    for _, thread in b.grid(1, 1):
        for number, buffer in enumerate(buffers):
            b.store(buffer, thread, b.position(thread + number, U64))
    found = run(nbx.get_target(standin.name), one_call(b.finish("wide", 1)))
    assert found == [[number] for number in range(512)]


@pytest.mark.parametrize("start", [3, 70])
def test_a_plan_with_jumps(start, standin):
    x, out, done = Buffer(U64, 1), Buffer(U64, 1), Buffer(BOOL, 1)

    def step(source, factor):
        b = Builder()
        for _, thread in b.grid(1, 1):
            value = b.load(source, thread) * factor
            b.store(out, thread, value)
            b.store(done, thread, value > 100)
        kernel = b.finish("scale", 1)
        return Call(kernel, tuple(kernel.parameters))

    plan = Plan([step(x, 1), step(out, 2), Jump(-1, unless=done), step(out, 5)], [x], [out])
    for _ in range(3):
        found = run(nbx.get_target(standin.name), plan, np.array([start], U64))
        assert found == [[{3: 192, 70: 140}[start] * 5]]
    assert not standin.calls["create_graph"]


def test_calls_of_the_host(standin):
    seen = []

    def f(x):
        for _ in range(40):
            x = nbx.pure_callback(np.flip, x, x + 1)
            if x[0, 0] > 45:
                nbx.io_callback(seen.append, None, x.sum())
        return x

    check(f, X, target=standin.name)
    assert seen and seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_empty_arrays(standin):
    check(lambda x: (x + 1, x.sum(0)), np.zeros((0, 3)), target=standin.name)


@pytest.mark.parametrize("copies", [1, 4], ids=["launched", "in a graph"])
def test_shared_memory_past_48_kib_comes_with_the_launch(copies, standin):
    start_afresh(standin)
    target = nbx.get_target(standin.name)
    for nbytes in (48 * 1024, standin.gpu.shared_bytes):
        assert not standin.calls["set_attribute"]
        plan = reversal(nbytes)
        with target.activate():
            executable = target.prepare(replace(plan, steps=plan.steps * copies))
            for _ in range(3):
                found = target.download(*executable([]), Type((32,), U64))
                assert found.tolist() == list(range(32))[::-1]
    assert standin.calls["set_attribute"] == (standin.name == "cuda")
    assert bool(standin.calls["launch_graph"]) == (copies > 1)


def test_the_stand_in_refuses_shared_memory_without_leave(monkeypatch):
    start_afresh(cuda := DRIVERS["cuda"])
    monkeypatch.setattr(Cuda, "allow_shared", lambda *args: None)
    with pytest.raises(
        TargetError, match="for kernel reversal failed with CUDA_ERROR_INVALID_VALUE"
    ):
        run(nbx.get_target("cuda"), reversal(cuda.gpu.shared_bytes))
    assert "INVALID_VALUE" in cuda.complaints.pop()
    start_afresh(cuda)


def test_a_kernel_is_loaded_once_and_memory_is_reused(standin):
    start_afresh(standin)
    check(centred, X, target=standin.name)
    first = standin.calls.copy()
    check(centred, X, target=standin.name)
    assert all(standin.calls[name] == first[name] > 0 for name in ("load", "allocate"))
    assert not standin.calls["free"]


# Graphs


def test_a_program_of_many_kernels_is_replayed_on_new_data(standin, rng):
    function = nbx.jit(smoothed, target=standin.name)
    launches = function.lower(X).launches
    for _ in range(20):
        x, before = rng.random(X.shape), standin.calls.copy()
        assert_same(function(x), smoothed(x), ulps=SMOOTHED_ULPS)
    made = standin.calls - before
    assert (made["launch_graph"], made["launch"], made["instantiate"]) == (1, 0, 0)
    assert standin.launches == 20 * launches


def test_another_thread_may_use_the_device_while_a_graph_is_built(standin, monkeypatch):
    target, library, done = nbx.get_target(standin.name), Neighbour(standin, 0), []
    driver, add_kernel = target.device.driver, target.device.driver.add_kernel

    def disturb():
        outer = driver.enter(0)
        library.stream.put(lambda: done.append(True))
        driver.call("CtxSynchronize")
        driver.leave(0, outer)

    def add_kernel_and_be_disturbed(*args):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(disturb).result()
        return add_kernel(*args)

    monkeypatch.setattr(driver, "add_kernel", add_kernel_and_be_disturbed)
    function = nbx.jit(lambda x: smoothed(x) - 3, target=target)
    for scale in range(6):
        assert_same(function(X * scale), smoothed(X * scale) - 3, ulps=SMOOTHED_ULPS)
    assert standin.calls["launch_graph"]
    assert len(done) == standin.calls["instantiate"] * len(function.lower(X).launches)


def test_graphs_are_few_and_outlast_their_launches(standin):
    target = nbx.get_target(standin.name)
    program = nbx.jit(smoothed, target=target).lower(X)._staged.program
    with target.activate():
        executable = target.prepare(program.plan)
        inputs = [target.upload(X) for _ in range(40)]
        for memory in inputs:
            for _ in range(3):
                executable([memory])
    target.wait()
    assert standin.calls["instantiate"] == 40
    assert len(standin.executables) <= 16


# Faults

_NEVER_ALONE = {"unload", "last_error", "synchronize_device", "wait_event", "pointer_attribute"}
_UNCHECKED = {"destroy_graph"}
_BENCHMARK_ONLY = {"queue_copy", "elapsed"}


def exercise(standin):
    """Makes nearly every kind of call, on the second device so that it has to be chosen."""
    target = nbx.get_target(f"{standin.name}:1")
    function = nbx.jit(lambda x, big: smoothed(x) + big[:4], target=target)
    for _ in range(5):
        assert_same(function(X, np.ones(10_000)), smoothed(X) + 1, ulps=SMOOTHED_ULPS)
    run(target, reversal(standin.gpu.shared_bytes))
    with target.activate():
        target.upload(X)
    del function
    target.free_unused_memory()


@pytest.mark.parametrize("sticky", [False, True], ids=["once", "sticky"])
def test_a_failure_of_any_call_is_named_and_leaks_nothing(sticky, standin):
    start_afresh(standin)
    exercise(standin)
    counts, status = standin.calls.copy(), "ILLEGAL_ADDRESS" if sticky else "UNKNOWN"
    for symbol, method in standin.functions_by_symbol.items():
        if method in _NEVER_ALONE | _UNCHECKED | _BENCHMARK_ONLY or symbol == "cuDriverGetVersion":
            continue
        assert counts[method], f"{symbol} is never called"
        for nth in {1, min(2, counts[method])}:
            start_afresh(standin)
            standin.fail(method, status, nth, sticky)
            with pytest.raises(TargetError, match=standin.spelled(status)) as caught:
                exercise(standin)
            assert f"{symbol.removesuffix('WithFlags')}" in str(caught.value)
            assert caught.value.location.file == __file__
            assert ("until the process restarts" in str(caught.value)) == sticky
            standin.sticky = caught = None
            if standin.name == "rocm" and (sticky or method == "set_device"):
                standin.set_device(0)  # The way back may have failed.
            check(centred, X, target=f"{standin.name}:1")
            release(standin.name)
            assert not standin.complaints
            assert not standin.memory


def test_a_failed_launch_names_its_kernel(standin):
    function = nbx.jit(np.matmul, target=standin.name)
    name = function.lower(X, X.T).kernels[0].name
    standin.fail("launch", "INVALID_VALUE")
    with pytest.raises(TargetError, match=f"LaunchKernel for kernel {name} failed"):
        function(X, X.T)
    assert_same(function(X, X.T), X @ X.T)


def test_a_fault_shows_later_and_names_its_kernel(standin):
    b, out = Builder(), Buffer(U64, 31)
    for _, thread in b.grid(1, 32):
        b.store(out, thread, b.position(thread, U64))
    expected = f"Synchronize failed with {standin.spelled('ILLEGAL_ADDRESS')} after kernel stray"
    with pytest.raises(TargetError, match=expected):
        run(nbx.get_target(standin.name), one_call(b.finish("stray", 1)))
    assert "out-of-bounds" in standin.complaints.pop()


def test_when_memory_runs_out_the_pool_is_emptied_first(standin):
    standin.capacity = 1 << 20
    for size in (40_000, 50_000, 60_000):
        check(np.negative, np.ones(size), target=standin.name)
    assert standin.calls["free"] == 4


def test_running_out_of_memory_is_a_memory_error_and_leaves_nbx_usable(standin):
    standin.capacity, function = 1 << 20, nbx.jit(np.negative, target=standin.name)
    with pytest.raises(MemoryError, match=f"of 800000 bytes on {standin.name}:0.*smaller") as held:
        function(np.ones(100_000))
    # The traceback is still alive, as it is in an `except` block or a notebook.
    assert held.tb
    assert (function(np.ones(60_000)) == -1).all()


@pytest.mark.parametrize(
    ("method", "status", "message"),
    [
        ("init", "NO_DEVICE", 'no (CUDA|ROCm) GPU is available.*No_?Device.*target="cpu"'),
        ("load", "INVALID_IMAGE", "update (the NVIDIA driver|ROCm)"),
    ],
)
def test_a_failure_with_a_known_cause_names_the_fix(method, status, message, standin):
    start_afresh(standin)
    standin.fail(method, status)
    with pytest.raises(TargetError, match=f"(?i){message}"):
        check(centred, X, target=standin.name)


def test_an_old_rocm_is_refused(monkeypatch):
    start_afresh(hip := DRIVERS["rocm"])
    monkeypatch.setattr(hip, "version", lambda result: result.__setitem__(0, 50_731_921))
    with pytest.raises(TargetError, match="HIP is version 5; install ROCm 6 or later"):
        nbx.get_target("rocm")


def test_info_warns_of_a_rocm_that_ends_the_process_on_a_fault(monkeypatch, capsys):
    start_afresh(hip := DRIVERS["rocm"])
    monkeypatch.setattr(hip, "version", lambda result: result.__setitem__(0, 60_342_134))
    main(["info"])
    start_afresh(hip)
    assert re.search("rocm:0 .*a fault in a kernel may end the process", capsys.readouterr().out)


def test_a_driver_older_than_the_toolkit_is_refused_but_lowering_needs_none(monkeypatch):
    start_afresh(cuda := DRIVERS["cuda"])
    major = toolkit.linker_release()[0]
    monkeypatch.setattr(cuda, "version", lambda result: result.__setitem__(0, 1000 * major - 920))
    with pytest.raises(
        TargetError, match=rf"CUDA {major - 1}\.8.* is {major}\..*update the driver"
    ):
        nbx.get_target("cuda")
    assert nbx.jit(np.negative, target=nbx.get_target("cuda", arch="sm_86")).lower(X).kernels


# Threads and processes


def test_calls_from_several_threads(standin):
    start_afresh(standin)
    function = nbx.jit(smoothed, target=nbx.get_target(f"{standin.name}:1"))
    together = threading.Barrier(4)

    def work(scale):
        together.wait()
        return [function(X * scale) for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        for scale, results in enumerate(pool.map(work, range(4))):
            assert_same(results, [smoothed(X * scale)] * 10, ulps=SMOOTHED_ULPS)


def test_the_callers_device_is_left_current(standin):
    with nbx.get_target(f"{standin.name}:1").activate():
        check(centred, X, target=standin.name)
        assert standin.device == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_to_spawn(standin):
    function = nbx.jit(centred, target=standin.name)
    function(X)
    if not (child := os.fork()):
        told = False
        try:
            function(X)
        except TargetError as error:
            told = '"spawn"' in str(error)
        finally:
            os._exit(0 if told else 1)
    assert os.waitpid(child, 0)[1] == 0


# Architectures


def test_the_benchmark_times_by_events_and_copies_by_the_driver(monkeypatch):
    """To the stand-in, each launch or copy takes a millisecond."""
    monkeypatch.setattr(limits, "_COPY_BYTES", 1024)
    monkeypatch.setattr(limits, "_WAVES", 1 / 1024)
    monkeypatch.setattr(limits, "_STEPS", 1)
    monkeypatch.setattr(clock, "_LONGEST_BATCH", 2)
    workload = Product("f8", (5, 3, 3))
    found = measure.measure(workload, "nbx", "cuda")
    want = np.matmul(*workload.inputs(np.random.default_rng(0)))
    assert_same(found.answer, [want.ravel()], scale=4)
    assert found.seconds == 0.001
    assert measure.least_seconds(workload, 4096, "cuda") == (0.002, "memory")
    assert DRIVERS["cuda"].calls["queue_copy"]


def test_code_for_an_earlier_minor_architecture_runs():
    """An sm_86 has less shared memory than an sm_80, which the check on first use finds."""
    check(centred, X, target=(target := nbx.get_target("cuda", arch="sm_80")))
    assert probes.machine(target).shared_bytes == 48 * 1024
    assert set(DRIVERS["cuda"].complaints) <= {"set_attribute: INVALID_VALUE"}
    DRIVERS["cuda"].complaints.clear()


@pytest.mark.parametrize("arch", ["sm_75", "sm_89", "sm_90", "sm_120", "gfx908", "gfx1100"])
def test_code_for_another_architecture_is_refused(arch):
    name = "cuda" if arch.startswith("sm") else "rocm"
    message = f"{arch} cannot run on this GPU, which is {DRIVERS[name].gpu.arch}"
    with pytest.raises(TargetError, match=message):
        check(centred, X, target=nbx.get_target(name, arch=arch))


# The stand-ins themselves


@pytest.mark.parametrize(
    ("misuse", "status"),
    [
        (lambda f: ("MemAlloc", 0), "INVALID_VALUE"),
        (lambda f: ("MemFree", 256), "INVALID_VALUE"),
        (lambda f: ("MemcpyHtoD", 256, X.ctypes.data, X.nbytes), "INVALID_VALUE"),
        (lambda f: ("ModuleLoadData", b"not a binary"), "INVALID_IMAGE"),
        (lambda f: launch(f, grid=(1, 65536, 1)), "INVALID_VALUE"),
        (lambda f: launch(f, block=(128, 1, 1)), "INVALID_VALUE"),
        (lambda f: launch(256), "INVALID_HANDLE"),
    ],
)
def test_the_stand_in_refuses_misuse(misuse, status, standin):
    b, target = Builder(), nbx.get_target(standin.name)
    for _ in b.grid(1, 64):
        b.barrier()
    with target.activate() as device:
        function = device.function(target.binary(b.finish("idle", 1)), "idle")
        device.driver.call(*launch(function))
        with pytest.raises(TargetError, match=standin.spelled(status)):
            device.driver.call(*misuse(function))
    assert status in standin.complaints.pop()


_OFFSET = np.zeros(1, U64)
_POINTERS = np.array([_OFFSET.ctypes.data], U64)


def launch(function, grid=(1, 1, 1), block=(64, 1, 1)):
    return "LaunchKernel", function, *grid, *block, 0, 0, _POINTERS.ctypes.data, 0
