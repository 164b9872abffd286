"""Device arrays, and their exchange with other libraries. test_drivers.py runs these."""

import sys
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.core.utils import StridedMemoryView

import nbx
from examples.cases import CASES
from nbx.errors import TargetError
from nbx.targets.gpu import dlpack
from nbx.targets.gpu.rocm import toolkit
from tests.standin.launch_path import SMOOTHED_ULPS, X, smoothed
from tests.standin.neighbour import (
    Neighbour,
    Torch,
    WithDlpack,
    WithInterface,
    WithOldDlpack,
    WithUnsignedStrides,
)
from tests.standin.plugin import DRIVERS, release
from tests.support import DTYPES, assert_same

COPIES = {"copy_in", "queue_copy_in", "copy_out"}
WAITS = {"synchronize", "synchronize_device"}
TABLE = np.arange(4.0)

double = nbx.jit(lambda x: 2 * x)


def calls_during(standin, work):
    before = standin.calls.copy()
    return work(), standin.calls - before


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_survives_each_failure_of_an_allocation_or_a_launch(case, rng, standin):
    args = case.inputs(rng, False)
    there, function = nbx.device_put(args, standin.name), nbx.jit(case.function)
    _, made = calls_during(standin, lambda: nbx.device_put(function(*there), "cpu"))
    for method, status in [("allocate", "UNKNOWN"), ("launch", "INVALID_VALUE")]:
        assert made[method]
        for nth in range(1, made[method] + 1):
            release(standin.name)
            standin.fail(method, status, nth)
            with pytest.raises(TargetError, match=r"(Alloc|Malloc) of \d+ bytes|for kernel \w+"):
                nbx.jit(case.function)(*there)
    release(standin.name)
    standin.fail("allocate", "OUT_OF_MEMORY")  # This one is tried again.
    assert case.error(nbx.device_put(function(*there), "cpu"), args) <= case.tolerance


def test_a_chain_of_calls_neither_copies_nor_waits(standin):
    step = nbx.jit(lambda x, rate: smoothed(x) * rate + np.linspace(0, 1, 4))

    def chain(x, step=step):
        return (step(step(x, 0.5), 0.5).T[::2] * 3).sum(0)

    there = nbx.device_put(X, standin.name)
    chain(there).block_until_ready()
    result, made = calls_during(standin, lambda: chain(there))
    assert not made.keys() & (COPIES | WAITS)
    assert standin.defaults[0].queue
    assert result.block_until_ready() is result
    assert not standin.defaults[0].queue
    assert_same(np.asarray(result), chain(X, step.__wrapped__), ulps=SMOOTHED_ULPS)


def test_a_loop_settles_into_one_driver_launch_for_each_call(standin):
    step = nbx.jit(lambda x: smoothed(x) % 7)
    x = nbx.device_put(want := np.arange(12).reshape(3, 4) * 1.0, standin.name)
    x.block_until_ready()
    for _ in range(12):
        x, made = calls_during(standin, lambda x=x: step(x))
        want = nbx.jit(step, target=f"{standin.name}-sim")(want)
    assert made.keys() - {"push_context", "pop_context", "get_device"} == {"launch_graph"}
    assert_same(np.asarray(x), want, ulps=0)


def test_nothing_leaks_over_ten_thousand_calls(standin):
    def held():
        x.block_until_ready()
        return standin.used, *map(len, (standin.events, standin.executables, standin.modules))

    step = nbx.jit(lambda x, n: x + n)
    x = nbx.device_put(np.zeros(3, int), standin.name)
    for n in range(10_000):
        if n == 1000:
            early = held()
        if n % 100 == 1:
            standin.fail("launch", "INVALID_VALUE")
            with pytest.raises(TargetError):
                step(x, n)
        x = step(x, n)
    assert held() == early
    assert x.tolist() == [sum(range(10_000))] * 3


def test_a_live_array_outlasts_running_out_of_memory(standin):
    standin.capacity = 1 << 20
    x = nbx.device_put(np.ones(50_000), standin.name)
    with pytest.raises(MemoryError, match=f"of 800000 bytes on {standin.name}:0"):
        np.concatenate([x, x])
    assert float((x + x).sum()) == 100_000


def test_a_few_elements_of_a_large_array_are_all_that_is_copied(standin, monkeypatch):
    x, sizes = np.arange(2.0**18).reshape(512, 512), []
    column, copy_out = nbx.device_put(x, standin.name)[:, 3], standin.copy_out
    monkeypatch.setattr(standin, "copy_out", lambda *a: sizes.append(a[-1]) or copy_out(*a))
    assert_same(np.asarray(column), x[:, 3])
    assert sizes == [x[:, 3].nbytes]


# Borrowing


@pytest.fixture(
    params=[("cuda", WithInterface), ("cuda", WithDlpack), ("rocm", WithDlpack)],
    ids=lambda pair: f"{pair[0]}-{pair[1].__name__}",
)
def lend(request):
    name, kind = request.param
    library = Neighbour(DRIVERS[name])
    yield library, lambda *args: library.array(kind, *args)
    release(name)
    assert not library.standin.memory


@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2]])
def test_an_array_is_read_in_place_after_its_own_stream(pick, lend):
    library, array = lend
    result, made = calls_during(library.standin, lambda: double(array(X, pick)))
    assert not made.keys() & (COPIES | WAITS)
    assert str(result.device) == f"{library.standin.name}:1"
    assert_same(np.asarray(result), 2 * pick(X))


def test_each_dtype_is_borrowed(lend):
    library, array = lend
    for values in (X.astype(dtype) for dtype in DTYPES):
        assert_same(np.asarray(nbx.device_put(array(values), library.standin.name)), values)


def test_an_empty_array_is_borrowed(lend):
    assert double(lend[1](X[:0])).shape == (0, 4)


def test_a_write_reaches_the_owner(lend):
    theirs = lend[1](X, lambda x: x[1:, 1])
    nbx.device_put(theirs, lend[0].standin.name).__imul__(-1).block_until_ready()
    want = X.copy()
    want[1:, 1] *= -1
    assert_same(theirs.whole, want)


def test_borrowed_memory_is_kept_until_the_work_is_done(lend):
    theirs = lend[1](X)
    alive, result = weakref.ref(theirs), double(theirs)
    del theirs
    assert alive()
    assert_same(np.asarray(result), 2 * X)
    assert not alive()


def test_a_borrowed_array_is_not_mixed_with_another_device(lend):
    name = lend[0].standin.name
    with pytest.raises(TargetError, match=f"{name}:0.*{name}:1"):
        nbx.device_put(X, f"{name}:0") + lend[1](X)


def test_the_stream_of_an_array_interface_waits_for_nbx():
    library = Neighbour(DRIVERS["cuda"])
    theirs = library.array(WithInterface, X)
    result = double(theirs)
    library.stream.put(lambda view=theirs.view: view.fill(0))
    library.stream.run()
    assert_same(np.asarray(result), 2 * X)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8", "c16"])
def test_a_negative_stride_that_comes_unsigned_is_read(dtype, standin):
    x = X.astype(dtype)
    theirs = Neighbour(standin).array(WithUnsignedStrides, x, lambda x: x[::-1, ::-2].T)
    assert_same(np.asarray(double(theirs)), 2 * x[::-1, ::-2].T)


def test_a_tensor_is_borrowed_while_pytorch_has_another_device(standin, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", torch := Torch())
    assert_same(np.asarray(double(Neighbour(standin, 1).array(torch.Tensor, X))), 2 * X)
    assert torch.noted == 0


def test_nothing_is_exchanged_between_two_hip_runtimes(monkeypatch):
    ours, theirs = nbx.device_put(X, "rocm"), Neighbour(DRIVERS["rocm"]).array(WithDlpack, X)
    monkeypatch.setattr(toolkit, "loaded_hip_libraries", lambda: ["/one.so", "/other.so"])
    toolkit.require_one_runtime.cache_clear()
    for exchange in (ours.__dlpack__, partial(double, theirs)):
        with pytest.raises(TargetError, match="two HIP runtimes"):
            exchange()
    assert_same(np.asarray(double(ours)), 2 * X)


def test_an_array_from_before_dlpack_1_is_read_only(standin):
    theirs = Neighbour(standin).array(WithOldDlpack, X)
    assert_same(np.asarray(double(theirs)), 2 * X)
    with pytest.raises(ValueError, match="read-only"):
        nbx.jit(lambda x: x.fill(0))(theirs)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mask": X}, TypeError, "mask"),
        ({"typestr": ">f8"}, ValueError, "byte order"),
        ({"typestr": "<M8[s]"}, TypeError, "does not support dtype"),
        ({"strides": (32, 4)}, ValueError, "multiples of 8 bytes"),
    ],
)
def test_an_array_that_kernels_cannot_read_is_refused(change, error, message):
    theirs = Neighbour(DRIVERS["cuda"]).array(WithInterface, X)
    changed = SimpleNamespace(__cuda_array_interface__=theirs.__cuda_array_interface__ | change)
    with pytest.raises(error, match=message):
        double.lower(changed)


# Lending


def test_a_consumers_stream_waits_for_the_result(standin):
    library, seen = Neighbour(standin), []
    result = double(nbx.device_put(X, f"{standin.name}:1"))
    capsule, made = calls_during(standin, partial(result.__dlpack__, stream=library.handle))
    assert not made.keys() & (COPIES | WAITS)
    view = library.view(result._data.address, X.shape, X.dtype)
    library.stream.put(lambda: seen.append(view.copy()))
    # The consumer lets go with its work still queued, and nbx wants memory of that size.
    del result, capsule
    nbx.device_put(-X, f"{standin.name}:1").block_until_ready()
    library.stream.run()
    assert_same(seen, [2 * X])


def test_a_read_only_array_goes_to_an_old_consumer_as_a_copy(standin):
    library = Neighbour(standin)
    ours = nbx.device_put(library.array(WithOldDlpack, X), standin.name)
    capsule = ours.__dlpack__(stream=library.handle)
    address, _ = dlpack.interface(capsule)["data"]
    library.stream.run()
    assert address != ours._data.address
    assert_same(library.view(address, X.shape, X.dtype), X)


@pytest.mark.parametrize("protocol", ["dlpack", "cuda_array_interface"])
def test_nvidias_reader_agrees_on_what_is_lent(protocol):
    whole, read = nbx.device_put(X, "cuda:1"), getattr(StridedMemoryView, f"from_{protocol}")
    start, view = read(whole, -1).ptr, read(whole.T[1:, ::2], -1)
    assert DRIVERS["cuda"].memory[start][0] == view.device_id == 1
    assert (view.ptr - start, view.shape, view.strides) == (8, (3, 2), (1, 8))
    assert (view.dtype, view.readonly, view.is_device_accessible) == (X.dtype, False, True)
    assert read(np.broadcast_to(whole, (2, 3, 4)), -1).readonly


def test_the_array_interface_names_the_stream_and_is_for_cuda_alone():
    assert nbx.device_put(X, "cuda").__cuda_array_interface__["stream"] == 1
    assert nbx.device_put(X, "rocm:1").__dlpack_device__() == (10, 1)
    for other in ("rocm", "cuda-sim"):
        assert not hasattr(nbx.device_put(X, other), "__cuda_array_interface__")


def test_all_work_names_the_legacy_stream_that_exchange_does(monkeypatch):
    """CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM makes stream 0 another one."""
    cuda, handles = DRIVERS["cuda"], set()
    library, find = Neighbour(cuda), cuda.stream
    monkeypatch.setattr(cuda, "stream", lambda handle: handles.add(handle) or find(handle))
    step, theirs = nbx.jit(lambda x: smoothed(x) + TABLE), library.array(WithInterface, X)
    for _ in range(6):
        step(theirs).block_until_ready().__dlpack__(stream=library.handle)
    assert cuda.calls["launch_graph"]
    assert handles == {step(theirs).__cuda_array_interface__["stream"], library.handle}


def test_a_consumer_can_ask_for_a_copy_on_the_host(standin):
    there = nbx.device_put(X, standin.name)
    assert_same(np.from_dlpack(there, device="cpu"), X)
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(there, device="cpu", copy=False)
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(there)
