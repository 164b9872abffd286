"""The vendors' compilers build SciPy's filters at full size. Nothing here runs on a GPU."""

import sys

import numpy as np
import pytest
from scipy import ndimage, signal, sparse

import nbx
from tests.targets import test_cuda_compile, test_rocm_compile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the compilers are for Linux")

IMAGE, VOLUME = nbx.ShapeDtypeStruct((2048, 2048), "f4"), nbx.ShapeDtypeStruct((128,) * 3, "u1")
SOS, BAND = signal.butter(4, 0.2, output="sos"), sparse.eye_array(2048, k=1, format="csr")

FILTERS = {
    "edges": (lambda x: ndimage.sobel(ndimage.median_filter(x, 3), mode="constant"), IMAGE),
    "gaussian": (lambda x: ndimage.gaussian_filter(x, 1, mode="constant"), VOLUME),
    "windows": (lambda x: ndimage.maximum_filter1d(ndimage.convolve(x, np.eye(3)), 15), IMAGE),
    "binary": (lambda x: ndimage.binary_dilation(x, iterations=5), VOLUME),
    "rotate": (lambda x: ndimage.rotate(x, 10, order=1), IMAGE),
    "lines": (lambda x: BAND @ signal.sosfilt(SOS, x), IMAGE),
}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "gfx90a", "gfx942"])
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "edges" else pytest.mark.slow) for x in FILTERS]
)
def test_filters_compile(name, arch):
    function, argument = FILTERS[name]
    tests = test_cuda_compile if arch.startswith("sm") else test_rocm_compile
    tests.assert_compiles(function, [argument], arch)
