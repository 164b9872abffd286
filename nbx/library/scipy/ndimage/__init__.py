"""`scipy.ndimage`.

SciPy sums in float64 and then truncates to an integer dtype, where one rounding can change the
result. So each sum here has SciPy's terms in SciPy's order.
"""

from nbx.library.scipy.ndimage import interpolation, linear, morphology, ranks  # noqa: F401
