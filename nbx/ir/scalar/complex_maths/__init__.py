"""NumPy's approximated functions of complex64 and complex128.

Branch cuts, infinities and NaNs are those of C's Annex G, as NumPy's are. Where NumPy has a formula
of its own (`sign`, `exp2`, `expm1`, `log1p` and `power`), so that its results differ from the true
values, the same formula is used here.
"""

from nbx.ir.scalar.complex_maths.exponential import exp, exp2, expm1, log, log1p, log2, log10
from nbx.ir.scalar.complex_maths.inverse import arccos, arccosh, arcsin, arcsinh, arctan, arctanh
from nbx.ir.scalar.complex_maths.powers import absolute, beyond, power, sign, sqrt
from nbx.ir.scalar.complex_maths.trigonometric import cos, cosh, sin, sinh, tan, tanh
