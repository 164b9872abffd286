"""The real compilers build transforms and decompositions for GPUs. Nothing here runs on one."""

import sys

import numpy as np
import pytest
from numpy import fft, linalg

import nbx
from tests.support import slow_for
from tests.targets import test_cuda_compile, test_rocm_compile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the compilers are for Linux")

# By name: the function, its operand, and a kernel that it must have.
PROGRAMS = {
    "spectrogram": (lambda x: abs(fft.rfft(x * np.hanning(256))) ** 2, (9999, 256), "f4", "fft"),
    "eigh": (lambda a: linalg.eigh(a), (100_000, 3, 3), "f8", "rows"),
    "svd": (lambda a: linalg.svd(a), (100_000, 8, 8), "f8", "rows"),
    "qr": (lambda a: linalg.qr(a), (100_000, 12, 7), "c16", "qr"),
    "long and prime": (lambda x: fft.fft(x), (100_003,), "c16", "fft"),
    "large qr": (lambda a: linalg.qr(a), (300, 200), "f8", "matmul_tiled"),
}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "gfx90a", "gfx942"])
@pytest.mark.parametrize("name", slow_for(PROGRAMS, list(PROGRAMS)[2:]))
def test_it_compiles(name, arch):
    function, shape, dtype, kernel = PROGRAMS[name]
    vendor = test_cuda_compile if arch.startswith("sm") else test_rocm_compile
    assert kernel in vendor.assert_compiles(function, [nbx.ShapeDtypeStruct(shape, dtype)], arch)


@pytest.mark.parametrize("name", ["spectrogram", "eigh"])
def test_nothing_spills(name):
    function, shape, dtype, _ = PROGRAMS[name]
    args = [nbx.ShapeDtypeStruct(shape, dtype)]
    assert ".local" not in test_cuda_compile.ptx(function, args)
    for metadata in test_rocm_compile.assert_compiles(function, args, "gfx942").values():
        assert not metadata[".private_segment_fixed_size"]
