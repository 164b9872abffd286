"""Every elementwise function, by its NumPy name and the kind of its first operand."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.expr import Expr, const, libm, native, on_host, where
from nbx.ir.scalar import complex_arithmetic as cx
from nbx.ir.scalar import complex_maths, elements, floats, integers, maths
from nbx.ir.scalar.elements import Complex, Element, partwise, select

Rule = Callable[..., Any]

# Costs, in simple instructions.
DIVISION, APPROXIMATION = 6, 20


@dataclass(frozen=True)
class Function:
    """`rules` maps dtype kinds to an implementation. "e" and "E" are float16 and bfloat16."""

    rules: dict[str, Rule]
    cost: int

    def rule(self, dtype: np.dtype) -> Rule | None:
        kinds = f"{dtype.char}f" if dtypes.is_half(dtype) else dtype.kind
        return next((r for kind in kinds for key, r in self.rules.items() if kind in key), None)


def _row(cost: int = 1, **rules: Rule) -> Function:
    return Function(rules, cost)


def _same(x: Element) -> Element:
    return x


def _always(answer: bool) -> Rule:
    return lambda x: const(answer, bool)


def _truth(x: Element) -> Element:
    return elements.cast(x, np.dtype(bool))


def _logical(op: Rule) -> Function:
    return _row(biufc=lambda *args: op(*map(_truth, args)))


def _comparison(real: Rule, complex_: Rule, swap: bool = False) -> Function:
    def compare(x: Expr, y: Expr) -> Expr:
        return real(*((x, y) if x.dtype == y.dtype else integers.compare_mixed(x, y)))

    if swap:
        return _row(biuf=lambda x, y: compare(y, x), c=lambda x, y: complex_(y, x))
    return _row(biuf=compare, c=complex_)


def _extreme(real: Rule, largest: bool, skip_nan: bool) -> Function:
    def of_complex(x: Complex, y: Complex) -> Element:
        wins = cx.less_equal(y, x) if largest else cx.less_equal(x, y)
        return select(cx.isnan(y if skip_nan else x) | wins, x, y)

    return _row(biu=lambda x, y: where(x > y if largest else x < y, x, y), f=real, c=of_complex)


def _sorts_before(x: Expr, y: Expr) -> Expr:
    """NaN comes last."""
    return (x < y) | (floats.isnan(y) & ~floats.isnan(x))


def _complex_sorts_before(x: Complex, y: Complex) -> Expr:
    """By which parts are NaN, then by the real part, then by the imaginary part."""
    result = const(False, bool)
    pairs = [(x.imag, y.imag), (x.real, y.real)]
    for p, q in pairs + [(floats.isnan(p), floats.isnan(q)) for p, q in pairs]:
        result = (p < q) | (~(q < p) & result)
    return result


def _rounding(name: str) -> Function:
    return _row(biu=_same, fc=partial(partwise, partial(native, name)))


def _by_neighbours(rule: Rule) -> Function:
    return _row(DIVISION, e=partial(rule, char="e"), E=partial(rule, char="E"), f=rule)


def _scaling(factor: float) -> Function:
    return _row(f=lambda x: x * factor)


def _of_host(name: str) -> Function:
    portable, symbol = getattr(maths, name), "pow" if name == "power" else name
    return _row(APPROXIMATION, f=lambda *args: on_host(libm(symbol, *args), portable(*args)))


LIBM = {f"libm_{name}": name for name in ("exp", "expm1", "log", "log1p", "power")}
"""Functions that round as the C library's do, for the sake of NumPy's random numbers."""

_REAL_MATHS = "cbrt arctan2 hypot logaddexp logaddexp2 erf erfc expit gammaln"
_COMPLEX_MATHS = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan "
    "sinh cosh tanh arcsinh arccosh arctanh"
)

FUNCTIONS: dict[str, Function] = {
    "add": _row(b=operator.or_, iufc=elements.add),
    "subtract": _row(iufc=partial(partwise, operator.sub)),
    "multiply": _row(b=operator.and_, iuf=operator.mul, c=cx.multiply),
    "multiply_high": _row(DIVISION, u=integers.multiply_high),
    "to_bits": _row(f=lambda x: x.view(f"u{x.dtype.itemsize}")),
    "from_bits": _row(u=lambda x: x.view(f"f{x.dtype.itemsize}")),
    "square": _row(iuf=lambda x: x * x, c=lambda x: cx.multiply(x, x)),
    "divide": _row(DIVISION, f=operator.truediv, c=cx.divide),
    "reciprocal": _row(DIVISION, iu=integers.reciprocal, f=lambda x: 1 / x, c=cx.reciprocal),
    "floor_divide": _row(APPROXIMATION, iu=integers.floor_divide, f=floats.floor_divide),
    "remainder": _row(APPROXIMATION, iu=integers.remainder, f=floats.remainder),
    "fmod": _row(APPROXIMATION, iu=integers.fmod, f=floats.fmod),
    "power": _row(APPROXIMATION, iu=integers.power, f=maths.power, c=complex_maths.power),
    "sqrt": _row(DIVISION, f=partial(native, "sqrt"), c=complex_maths.sqrt),
    "negative": _row(iufc=partial(partwise, operator.neg)),
    "positive": _row(0, biufc=_same),
    "stop_gradient": _row(0, biufc=_same),
    "absolute": _row(biuf=abs, c=complex_maths.absolute),
    "beyond": _row(DIVISION, c=complex_maths.beyond),
    "fabs": _row(f=abs),
    "sign": _row(iu=integers.sign, f=floats.sign, c=complex_maths.sign),
    "conjugate": _row(biuf=_same, c=cx.conjugate),
    "real": _row(0, c=lambda x: x.real),
    "imag": _row(0, c=lambda x: x.imag),
    "complex": _row(0, f=Complex),
    "where": _row(b=select),
    "maximum": _extreme(floats.maximum, largest=True, skip_nan=False),
    "minimum": _extreme(floats.minimum, largest=False, skip_nan=False),
    "fmax": _extreme(floats.fmax, largest=True, skip_nan=True),
    "fmin": _extreme(floats.fmin, largest=False, skip_nan=True),
    "equal": _comparison(Expr.eq, cx.equal),
    "not_equal": _comparison(Expr.ne, lambda x, y: ~cx.equal(x, y)),
    "less": _comparison(operator.lt, cx.less),
    "less_equal": _comparison(operator.le, cx.less_equal),
    "greater": _comparison(operator.lt, cx.less, swap=True),
    "greater_equal": _comparison(operator.le, cx.less_equal, swap=True),
    "sorts_before": _row(biu=operator.lt, f=_sorts_before, c=_complex_sorts_before),
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": _row(biu=operator.and_),
    "bitwise_or": _row(biu=operator.or_),
    "bitwise_xor": _row(biu=operator.xor),
    "invert": _row(biu=operator.invert),
    "left_shift": _row(iu=integers.left_shift),
    "right_shift": _row(iu=integers.right_shift),
    "bitwise_count": _row(DIVISION, iu=integers.bitwise_count),
    "gcd": _row(20 * APPROXIMATION, iu=integers.gcd),
    "lcm": _row(20 * APPROXIMATION, iu=integers.lcm),
    "isnan": _row(biu=_always(False), f=floats.isnan, c=cx.isnan),
    "isinf": _row(biu=_always(False), f=floats.isinf, c=cx.isinf),
    "isfinite": _row(biu=_always(True), f=floats.isfinite, c=cx.isfinite),
    "signbit": _row(f=floats.signbit),
    "copysign": _row(f=floats.copysign),
    "heaviside": _row(f=floats.heaviside),
    "nextafter": _by_neighbours(floats.nextafter),
    "spacing": _by_neighbours(floats.spacing),
    "ldexp": _row(APPROXIMATION, f=floats.ldexp),
    "mantissa": _row(DIVISION, f=lambda x: floats.frexp(x)[0]),
    "exponent": _row(DIVISION, f=lambda x: floats.frexp(x)[1]),
    "fraction": _row(f=floats.fraction),
    "erfinv": _row(2 * APPROXIMATION, f=maths.erfinv),
    "erfcinv": _row(2 * APPROXIMATION, f=maths.erfcinv),
    **{name: _of_host(usual) for name, usual in LIBM.items()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    **{name: _scaling(math.pi / 180) for name in ("deg2rad", "radians")},
    **{name: _scaling(180 / math.pi) for name in ("rad2deg", "degrees")},
    **{name: _row(APPROXIMATION, f=getattr(maths, name)) for name in _REAL_MATHS.split()},
    **{
        name: _row(APPROXIMATION, f=getattr(maths, name), c=getattr(complex_maths, name))
        for name in _COMPLEX_MATHS.split()
    },
}


def evaluate(name: str, args: Sequence[Element], operand: np.dtype, result: np.dtype) -> Element:
    rule = FUNCTIONS[name].rule(operand)
    assert rule is not None
    value = rule(*args)
    exact = name in ("where", "positive", "maximum", "minimum", "negative", "absolute")
    return elements.cast(value, result) if dtypes.is_half(result) and not exact else value
