"""nbx beside the real CuPy, PyTorch and JAX, with arrays and streams that those made themselves.

These need a GPU. tests/standin/residence.py has their like for the stand-in drivers.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pytest

import nbx
from tests.processes import assert_tests_pass
from tests.support import assert_same

X = np.arange(48, dtype=np.float32).reshape(6, 8)
# Enough passes over enough memory that a stream is still at work when the other one starts.
SIZE, PASSES = 1 << 25, 100

# Or JAX would take most of the GPU from the other libraries.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

double = nbx.jit(lambda x: 2 * x)


class Library(NamedTuple):
    """`own_stream` makes one current that does not wait for the default stream by itself."""

    put: Callable
    take: Callable
    to_host: Callable
    own_stream: Callable


@pytest.fixture
def device(gpu, request):
    if "sim" in gpu or request.config.pluginmanager.has_plugin("tests.standin.plugin"):
        pytest.skip("this needs a GPU")
    return gpu


@pytest.fixture
def cupy(device):
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(device):
    if not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    return torch


@pytest.fixture
def jax(device):
    if (jax := pytest.importorskip("jax")).default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return jax


@pytest.fixture(params=["cupy", "torch", "jax"])
def library(request, device):
    module = request.getfixturevalue(request.param)
    if request.param == "cupy":
        stream = module.cuda.Stream(non_blocking=True)
        return Library(module.asarray, module.from_dlpack, module.asnumpy, lambda: stream)
    if request.param == "jax":  # All its work is on such streams.
        return Library(module.numpy.asarray, module.dlpack.from_dlpack, np.asarray, nullcontext)
    return Library(
        lambda x: module.from_numpy(x).cuda(),
        module.from_dlpack,
        lambda x: x.cpu().numpy(),
        lambda: module.cuda.stream(module.cuda.Stream()),
    )


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "unaligned": lambda x: x.reshape(-1)[1:],
    "strided": lambda x: x[1::2, 1::3],
    "column": lambda x: x[:, 3],
    "element": lambda x: x[2, 3],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_of_their_own_array_is_an_argument(view, library):
    result = double(view(library.put(X)))
    assert type(result) is nbx.DeviceArray
    assert_same(np.asarray(result), 2 * view(X))


@pytest.mark.parametrize("dtype", "? i1 u1 i2 i4 f2 f4 c8".split())
def test_each_dtype_goes_there_and_back(dtype, library, device):
    ours = nbx.device_put(library.put(X.astype(dtype)), device)
    assert_same(np.asarray(ours), X.astype(dtype))
    assert_same(library.to_host(library.take(ours)), X.astype(dtype))


@pytest.mark.parametrize("dtype", "i1 f2 f4 f8 c16".split())
def test_a_reversed_view_of_cupys(dtype, cupy):
    x = X.astype(dtype)
    for view in (lambda x: x[::-1], lambda x: x[:, ::-1], lambda x: x[::-2, ::-3].T):
        assert_same(np.asarray(double(view(cupy.asarray(x)))), 2 * view(x))


def test_a_write_reaches_a_view_of_their_array(library):
    if "jax" in type(theirs := library.put(X)).__module__:
        pytest.skip("JAX's arrays are read-only")
    nbx.jit(lambda x: x.__imul__(-1))(theirs[1:, 1::2]).block_until_ready()
    want = X.copy()
    want[1:, 1::2] *= -1
    assert_same(library.to_host(theirs), want)


def counted_up(x, step=lambda x: x + 1):
    for _ in range(PASSES):
        x = step(x)
    return x


def test_nbx_waits_for_their_stream(library):
    with library.own_stream():
        zeros = library.put(np.zeros(SIZE, np.float32))
        for start in range(3):  # The first pass compiles, which gives the stream time to finish.
            found = double(counted_up(zeros + start))
            assert (np.asarray(found) == 2 * (start + PASSES)).all()


def test_their_stream_waits_for_nbx(library, device):
    zeros, step = nbx.device_put(np.zeros(SIZE, np.float32), device), nbx.jit(lambda x: x + 1)
    with library.own_stream():
        for start in range(3):
            found = library.take(counted_up(zeros + start, step)) * 2
            assert (library.to_host(found) == 2 * (start + PASSES)).all()


def test_streams_are_ordered_when_each_thread_has_its_own_default(device):
    if not device.startswith("cuda"):
        pytest.skip("only cuda-bindings has this setting")
    tests = "--target", device, __file__, "-k", "waits and cupy"
    assert_tests_pass(*tests, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM="1")


def test_jax_takes_back_its_own_array_and_a_broadcast_one(jax, device):
    ours = nbx.device_put(jax.numpy.asarray(X), device)
    assert_same(np.asarray(jax.dlpack.from_dlpack(ours)), X)
    wide = np.broadcast_to(ours, (3, *X.shape))
    assert_same(np.asarray(jax.dlpack.from_dlpack(wide)), np.stack([X] * 3))


def test_a_tensor_on_a_device_that_is_not_current(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("this needs two GPUs")
    result = double(torch.from_numpy(X).to("cuda:1"))
    assert (result.device.index, torch.cuda.current_device()) == (1, 0)
    assert_same(np.asarray(result), 2 * X)


def test_graphs_are_built_while_another_thread_waits_for_the_device(cupy, device):
    def smoothed(x):
        for _ in range(3):
            x = x @ x.T @ x % 101
        return x

    def disturb():
        total, count = cupy.zeros(1000), 0
        while not done.is_set():
            total, count = total + 1, count + 1
            cupy.cuda.runtime.deviceSynchronize()
            started.set()
        return int(total[0]), count

    started, done, function = threading.Event(), threading.Event(), nbx.jit(smoothed)
    inputs = [X.astype(np.int64) + n for n in range(100)]
    assert len(nbx.jit(smoothed, target=device).lower(inputs[0]).launches) >= 4
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(disturb)
        try:
            assert started.wait(60)
            # Each input has its own address, and so gets a graph of its own.
            for x, there in zip(inputs, nbx.device_put(tuple(inputs), device), strict=True):
                for _ in range(4):
                    assert_same(np.asarray(function(there)), smoothed(x))
        finally:
            done.set()
    total, count = other.result()
    assert total == count
