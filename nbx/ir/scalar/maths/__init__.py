"""NumPy's and SciPy's approximated functions of float32 and float64.

They are straight-line code without tables, so they vectorise, and give the same bits on every
target that has a fused multiply-add. The C library is called only for `gammaln`, and for the
trigonometric functions of huge arguments.
"""

from nbx.ir.scalar.maths.exponential import exp, exp2, expm1
from nbx.ir.scalar.maths.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from nbx.ir.scalar.maths.logarithm import log, log1p, log2, log10, logaddexp, logaddexp2
from nbx.ir.scalar.maths.powers import cbrt, hypot, power
from nbx.ir.scalar.maths.special import erf, erfc, erfcinv, erfinv, expit, gammaln
from nbx.ir.scalar.maths.trigonometric import arccos, arcsin, arctan, arctan2, cos, sin, tan
