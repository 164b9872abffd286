"""`scipy.ndimage`.

SciPy sums in float64 and then truncates to an integer dtype, where one rounding can change the
result. So each sum here has SciPy's terms in SciPy's order. Only float32 images, whose results
can differ by no more than rounding, are summed in their own precision.
"""

from nbx.library.scipy.ndimage import interpolation, linear, measurements, morphology, ranks  # noqa: F401
