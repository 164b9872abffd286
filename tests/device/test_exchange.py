"""Memory shared with the real CuPy, PyTorch, JAX and Numba, wherever they can use the device.

A simulator's memory is the host's, so there the libraries take it as they would NumPy's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import nbx
from nbx.targets.gpu import dlpack
from tests.support import assert_same

X = np.arange(48, dtype=np.float32).reshape(6, 8)


class Library(NamedTuple):
    take: Callable
    address: Callable
    to_host: Callable


def _torch(gpu):
    torch = pytest.importorskip("torch")
    if "sim" not in gpu and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    return Library(torch.from_dlpack, torch.Tensor.data_ptr, lambda x: x.cpu().numpy())


def _jax(gpu):
    jax = pytest.importorskip("jax")
    if "sim" not in gpu and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return Library(jax.dlpack.from_dlpack, lambda x: x.unsafe_buffer_pointer(), np.asarray)


def _cupy(gpu):
    if "sim" in gpu:
        pytest.skip("CuPy needs a GPU")
    cupy = pytest.importorskip("cupy")
    return Library(cupy.from_dlpack, lambda x: x.data.ptr, cupy.asnumpy)


def _numba(gpu):
    if (
        gpu.partition(":")[0] != "cuda"
        or not (cuda := pytest.importorskip("numba.cuda")).is_available()
    ):
        pytest.skip("Numba needs an NVIDIA GPU")
    return Library(
        cuda.as_cuda_array,
        lambda x: x.__cuda_array_interface__["data"][0],
        lambda x: x.copy_to_host(),
    )


def _numpy(gpu):
    if "sim" not in gpu:
        pytest.skip("NumPy needs the host's memory")
    return Library(np.from_dlpack, lambda x: x.ctypes.data, np.array)


@pytest.fixture(autouse=True)
def _no_stand_ins(request):
    if request.config.pluginmanager.has_plugin("tests.standin.plugin"):
        pytest.skip("the stand-in drivers have only the calls that nbx makes")


@pytest.fixture(params=[_cupy, _jax, _numba, _numpy, _torch], ids=lambda f: f.__name__[1:])
def library(request, gpu):
    return request.param(gpu)


def test_a_result_is_lent_without_a_copy_and_outlives_its_array(library, gpu):
    result = nbx.device_put(X, gpu) * 2
    theirs = library.take(result)
    assert library.address(theirs) == result._data.address
    del result
    nbx.device_put(-X, gpu).block_until_ready()
    assert_same(library.to_host(theirs), 2 * X)


def test_their_array_is_an_argument(library, gpu):
    theirs = library.take(ours := nbx.device_put(X, gpu))
    assert_same(np.asarray(nbx.jit(lambda x: x @ x.T, target=gpu)(theirs)), X @ X.T)
    if "sim" not in gpu:
        assert nbx.device_put(theirs, gpu)._data.address == ours._data.address


def test_a_read_only_array_is_lent(library, gpu):
    ours = np.broadcast_to(nbx.device_put(X, gpu), (1, *X.shape))
    assert not ours.flags.writeable
    assert_same(library.to_host(library.take(ours)), X[None])


def test_a_read_only_array_needs_dlpack_1_or_a_copy(gpu):
    ours = np.broadcast_to(nbx.device_put(X, gpu), (2, *X.shape))
    capsules = [ours.__dlpack__(max_version=x) for x in (None, (0, 8), (1, 0))]
    addresses = [dlpack.interface(capsule)["data"][0] for capsule in capsules]
    assert [x == ours._data.address for x in addresses] == [False, False, True]
    with pytest.raises(BufferError, match="read-only array needs DLPack 1"):
        ours.__dlpack__(copy=False)


def test_a_view_is_lent_with_its_strides():
    there = nbx.device_put(X, "cuda-sim")
    np.from_dlpack(there.T[1::2, 2:])[...] = 0
    np.from_dlpack(there, copy=True)[...] = -1
    want = X.copy()
    want.T[1::2, 2:] = 0
    assert_same(np.asarray(there), want)
    assert not np.from_dlpack(np.broadcast_to(there, (2, 6, 8))).flags.writeable


def test_a_reversed_view_is_lent_only_as_a_copy():
    there = nbx.device_put(X, "cuda-sim")[::-1]
    with pytest.raises(BufferError, match="negative strides"):
        np.from_dlpack(there)
    assert_same(np.from_dlpack(there, copy=True), X[::-1])


def test_a_stream_must_be_a_number():
    with pytest.raises(ValueError, match="stream must be"):
        nbx.device_put(X, "cuda-sim").__dlpack__(stream="default")
