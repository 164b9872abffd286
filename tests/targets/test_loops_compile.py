"""The real compilers build Python's loops for GPUs. Nothing here runs on one."""

import sys

import pytest

from benchmarks.loops import case
from tests.support import slow_for
from tests.targets import test_cuda_compile, test_rocm_compile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the compilers are for Linux")

# A kernel that each program must have: for steps that are shared out, in order, or vectorised.
KERNELS = {
    "csr_product": "steps",
    "gauss_seidel": "loop",
    "mandelbrot": "rows",
    "histogram": "steps",
    "lu_by_rows": "loop",
    "matrix_product": "matmul_tiled",
}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "gfx90a", "gfx942"])
@pytest.mark.parametrize("name", slow_for(KERNELS, list(KERNELS)[2:]))
def test_it_compiles(name, arch):
    vendor = test_cuda_compile if arch.startswith("sm") else test_rocm_compile
    assert KERNELS[name] in vendor.assert_compiles(*case(name, 100_000), arch)
