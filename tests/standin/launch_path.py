"""Tests of the launch path that need the stand-in. tests/test_cuda_driver.py runs them."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver as bindings

import nbx
from examples.cases import CASES
from nbx.errors import TargetError
from nbx.ir.builder import Builder
from nbx.ir.graph import Type
from nbx.ir.loops import Buffer
from nbx.targets.base import Launch
from nbx.targets.cuda import driver
from tests.standin.driver import CONTEXT, GPU, Driver
from tests.support import check

X = np.arange(12.0).reshape(3, 4)
U64 = np.dtype(np.uint64)


def centred(x):
    """Two kernels and a temporary, so that a failure can come with several things to clean up."""
    return x - x.max(0)


def start_afresh():
    """The next use makes every call, from cuInit on."""
    driver.device.cache_clear()


def test_the_target_describes_the_device_and_makes_no_context(standin):
    start_afresh()
    assert nbx.get_target("cuda").machine == GPU
    assert not standin.calls["cuDevicePrimaryCtxRetain"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, rng, standin):
    args, function = case.inputs(rng, False), nbx.jit(case.function, target="cuda")
    assert case.error(function(*args), args) <= case.tolerance
    assert standin.launches == function.lower(*args).launches


@pytest.mark.parametrize("case", [CASES[0], CASES[-1]], ids=lambda case: case.name)
def test_split_launches(case, rng, standin):
    args, target = case.inputs(rng, False), nbx.get_target("cuda", max_grid=(3, 2, 2))
    assert case.error(nbx.jit(case.function, target=target)(*args), args) <= case.tolerance
    *_, first, second = (launch for launch in standin.launches if launch.offset in (0, 12))
    assert (first.grid, second.offset) == ((3, 2, 2), 12)


def test_a_block_offset_keeps_all_64_bits():
    b, out, offset = Builder(), Buffer(U64, 1), 2**40 + 5
    for block, thread in b.grid(2**41, 1):
        b.store(out, thread, b.position(block, U64))
    target = nbx.get_target("cuda")
    binary = target.binary(b.finish("number", 1))
    with target.activate():
        function = driver.device().function(binary.cubin, binary.entry, "number")
        address = target.allocate(out)
        driver.run(function, [Launch("number", (1, 1, 1), (1, 1, 1), offset)], [address])
        assert target.download(address, Type((), U64)) == offset
        target.free(address)


def test_more_buffers_than_fit_in_the_parameters(standin):
    b, buffers = Builder(), [Buffer(U64, 1) for _ in range(512)]
    for _, thread in b.grid(1, 1):
        for number, buffer in enumerate(buffers):
            b.store(buffer, thread, b.position(thread + number, U64))
    target = nbx.get_target("cuda")
    with target.activate():
        memory = [target.allocate(buffer) for buffer in buffers]
        target.load(b.finish("wide", 1))(memory)
        assert [target.download(m, Type((), U64)) for m in memory] == list(range(512))
        for address in memory:
            target.free(address)


def test_empty_arrays():
    check(lambda x: (x + 1, x.sum(0)), np.zeros((0, 3)), target="cuda")
    target = nbx.get_target("cuda")
    with target.activate():
        memory = target.upload(np.zeros(0))
        assert target.download(memory, Type((0,), U64)).size == 0
        target.free(memory)


def test_a_kernel_is_loaded_once(standin):
    start_afresh()
    for _ in range(2):
        check(centred, X, target="cuda")
    assert standin.calls["cuModuleLoadData"] == len(standin.launches) / 2


@pytest.mark.parametrize("sticky", [False, True], ids=["once", "sticky"])
@pytest.mark.parametrize(
    "call", sorted({n for n in vars(Driver) if n[:2] == "cu"} - {"cuModuleUnload"})
)
def test_a_failure_of_any_call_is_named_and_leaks_nothing(call, sticky, standin):
    start_afresh()
    check(centred, X, target="cuda")
    count, status = standin.calls[call], "ILLEGAL_ADDRESS" if sticky else "UNKNOWN"
    assert count
    for nth in range(1, count + 1):
        start_afresh()
        standin.fail(call, status, nth, sticky)
        function = nbx.jit(centred, target="cuda")
        with pytest.raises(TargetError, match=f"failed with CUDA_ERROR_{status}") as caught:
            function(X)
        # Memory is also freed between kernels, and the call after that is the first to raise.
        if not (sticky and call == "cuMemFree"):
            assert f"{call} " in str(caught.value)
        assert caught.value.location.file == __file__
        assert ("until the process restarts" in str(caught.value)) == sticky
        assert not standin.memory
        standin.sticky = None
        np.testing.assert_array_equal(function(X), centred(X))


def test_a_fault_names_its_kernel_though_the_clean_up_fails_too(standin):
    b, out = Builder(), Buffer(U64, 31)
    for _, thread in b.grid(1, 32):
        b.store(out, thread, b.position(thread, U64))
    target = nbx.get_target("cuda")
    expected = "cuStreamSynchronize for kernel stray failed with CUDA_ERROR_ILLEGAL_ADDRESS"
    with pytest.raises(TargetError, match=expected), target.activate():
        address = target.allocate(out)
        try:
            target.load(b.finish("stray", 1))([address])
        finally:
            target.free(address)
    assert "out-of-bounds" in standin.complaints.pop()


def test_running_out_of_memory_is_a_memory_error(standin):
    standin.fail("cuMemAlloc", "OUT_OF_MEMORY")
    with pytest.raises(MemoryError, match=f"cuMemAlloc of {X.nbytes} bytes.*smaller arrays"):
        check(centred, X, target="cuda")


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        ("cuInit", "NO_DEVICE", 'no CUDA GPU is available.*NO_DEVICE.*target="cpu"'),
        ("cuModuleLoadData", "INVALID_IMAGE", "update the NVIDIA driver"),
    ],
)
def test_a_failure_with_a_known_cause_names_the_fix(call, status, message, standin):
    start_afresh()
    standin.fail(call, status)
    with pytest.raises(TargetError, match=message):
        check(centred, X, target="cuda")


def test_calls_from_several_threads(standin):
    start_afresh()
    function, together = nbx.jit(centred, target=nbx.get_target("cuda")), threading.Barrier(4)

    def work(scale):
        together.wait()
        return [function(X * scale) for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        for scale, results in enumerate(pool.map(work, range(4))):
            np.testing.assert_array_equal(results, [centred(X * scale)] * 10)
    assert standin.calls["cuModuleLoadData"] == len(function.lower(X).kernels)


def test_the_callers_context_is_left_current(standin):
    with nbx.get_target("cuda").activate():
        check(centred, X, target="cuda")
        assert standin.stacks[threading.get_ident()] == [CONTEXT]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_to_spawn():
    function = nbx.jit(centred, target="cuda")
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


def test_code_for_an_earlier_minor_architecture_runs():
    check(centred, X, target=nbx.get_target("cuda", arch="sm_80"))


@pytest.mark.parametrize("arch", ["sm_75", "sm_89", "sm_90", "sm_120"])
def test_code_for_another_architecture_is_refused(arch):
    with pytest.raises(TargetError, match=f"{arch} cannot run on this GPU, which is {GPU.arch}"):
        check(centred, X, target=nbx.get_target("cuda", arch=arch))


@pytest.mark.parametrize(
    ("misuse", "status"),
    [
        (lambda f: bindings.cuMemAlloc(0), "INVALID_VALUE"),
        (lambda f: bindings.cuMemFree(256), "INVALID_VALUE"),
        (lambda f: bindings.cuMemcpyHtoD(256, X, X.nbytes), "INVALID_VALUE"),
        (lambda f: bindings.cuModuleLoadData(b"not a cubin"), "INVALID_IMAGE"),
        (lambda f: launch(f, grid=(1, 65536, 1)), "INVALID_VALUE"),
        (lambda f: launch(f, block=(64, 1, 1)), "INVALID_VALUE"),
        (lambda f: launch(256), "INVALID_HANDLE"),
        (lambda f: on_a_new_thread(lambda: launch(f)), "INVALID_CONTEXT"),
    ],
)
def test_the_stand_in_refuses_misuse(misuse, status, standin):
    b, target = Builder(), nbx.get_target("cuda")
    for _ in b.grid(1, 32):
        b.barrier()
    binary = target.binary(b.finish("idle", 1))
    with target.activate():
        function = driver.device().function(binary.cubin, binary.entry, "idle")
        assert launch(function)[0].name == "CUDA_SUCCESS"
        assert misuse(function)[0].name == f"CUDA_ERROR_{status}"
    assert status in standin.complaints.pop()


def launch(function, grid=(1, 1, 1), block=(32, 1, 1)):
    offset = np.zeros(1, U64)
    pointers = np.array([offset.ctypes.data], U64)
    return bindings.cuLaunchKernel(function, *grid, *block, 0, 0, pointers.ctypes.data, 0)


def on_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()
