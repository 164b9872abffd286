"""Python's own functions, and SciPy's."""

import cmath
import math

import numpy as np
from scipy import special

from nbx.tracing.tracer import Kind
from tests.cases import cases

cases(Kind.WEAK, lambda j, single: single * (int(j) / 3 + 1))
cases(Kind.LIST, lambda v: [v[1], v[2]][int(v[0] > 0)])
cases(float, lambda j: float(j))
cases(int, lambda j: int(j * -1.6))
cases(complex, lambda j: complex(j, 2))
cases("round", lambda v: (round(v[0] * 9), round(v[1], 2)))
cases("sum", lambda v: sum(v[v > v.min()]))
cases(np.fromiter, lambda v: np.fromiter((2 * y for y in v), float))
cases(np.ndenumerate, lambda m: sum(x for (i, j), x in np.ndenumerate(m) if i < j))
cases(pow, lambda j: pow(int(j), 2))
cases(max, lambda v: max(v[0], v[1], v[2]))
cases(min, lambda v: min(v))
cases(isinstance, lambda v: (isinstance(v, np.ndarray), isinstance(v[0], float)))
cases(type, lambda v: type(v) is np.ndarray)
cases(hasattr, lambda v: (hasattr(v, "__len__"), hasattr(v[0], "__len__")))
cases(np.isscalar, lambda v: (np.isscalar(v), np.isscalar(v[0])))
cases(np.iterable, lambda v: (np.iterable(v), np.iterable(v[0])))
cases(np.generic, lambda v: np.complex64(v))


def _math(names, make):
    for name in names.split():
        cases(getattr(math, name), make(getattr(math, name)))


_math(
    """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh asin acos atanh lgamma cbrt
    tanh atan asinh fabs degrees radians isnan isinf isfinite erf erfc floor ceil trunc""",
    lambda f: lambda j: f(j / 3),
)
_math("pow fmod atan2 copysign hypot", lambda f: lambda j: f(j / 3, -0.4))
_math("acosh", lambda f: lambda j: f(j))

cases(math.dist, lambda i: math.dist(i[0], i[1]))
cases(math.isclose, lambda v: math.isclose(v[0], v[1], abs_tol=1))
for _name in "sqrt exp log sin cos tan sinh cosh tanh".split():
    cases(getattr(cmath, _name), (lambda f: lambda c: f(c[0, 0]))(getattr(cmath, _name)))

cases(special.logit, lambda positive: special.logit(positive / 2 - 0.2))
cases(special.log_expit, lambda m: special.log_expit(m * 30))
cases(special.ndtr, lambda m: special.ndtr(m))
cases(special.xlogy, lambda i, positive: special.xlogy(i, abs(i) * positive))
cases(special.xlog1py, lambda m, positive: special.xlog1py(m, positive))
_UNARY = "cbrt entr erf erfc erfcx exp10 exp2 expm1 exprel i0 i0e i1 i1e log1p log_ndtr ndtri"
for _name in _UNARY.split():
    cases(_f := getattr(special, _name), (lambda f: lambda x: f(x))(_f))
for _f in (special.huber, special.kl_div, special.rel_entr):
    cases(_f, (lambda f: lambda x, positive: f(x, positive))(_f))
cases(special.comb, lambda i: special.comb(i + 3, 2))
cases(special.softmax, lambda m: special.softmax(m, 1))
cases(special.log_softmax, lambda m: special.log_softmax(m, axis=0))
cases(
    special.logsumexp,
    lambda m: special.logsumexp(m * 500, 1),
    lambda i: special.logsumexp(i[:2] / 0, 0, keepdims=True),
)
