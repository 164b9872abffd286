"""The derivative of every function in the scalar table.

A row has a rule for each operand, or None where the function is flat in it. A rule takes a
derivative `t`, the result `y` and the operands. Most only scale `t`, and so serve in both modes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from nbx.errors import UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Node, Value
from nbx.ir.scalar.table import LIBM
from nbx.ops.base import Derivatives
from nbx.ops.elementwise import EXTREMES, Map, apply, cast, full, scalar_constant
from nbx.ops.tangents import plus


def _operator(name: str, reflected: bool = False) -> Callable[[Term, Term | complex], Term]:
    return lambda x, y: f(name, y, x) if reflected else f(name, x, y)


@dataclass(frozen=True)
class Term:
    """A value with operators. A Python number takes the dtype of the term beside it."""

    value: Value

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)

    def __neg__(self) -> Term:
        return f("negative", self)

    @property
    def is_complex(self) -> bool:
        return self.value.dtype.kind == "c"

    def like(self, other: Term) -> Term:
        return Term(cast(self.value, other.value.dtype))


def f(name: str, *operands: Term | complex | np.number, dtype: DTypeLike | None = None) -> Term:
    model = [x for x in operands if isinstance(x, Term)][-1].value
    values = (x.value if isinstance(x, Term) else full((), x, model.dtype) for x in operands)
    return Term(apply(name, *values, dtype=dtype))


def _test(name: str, x: Term, y: Term | float) -> Term:
    return f(name, x, y, dtype=bool)


def _where(condition: Term, x: Term | float, y: Term | float) -> Term:
    return f("where", condition, x, y)


def nonzero(x: Term) -> Term:
    return _where(_test("equal", x, 0), 1, x)


def _part(name: str, z: Term) -> Term:
    return f(name, z, dtype=np.finfo(z.value.dtype).dtype) if z.is_complex else z


def _share(t: Term, y: Term, own: Term, other: Term) -> Term:
    """Operands that tie for a maximum or a minimum have half each."""
    return _where(_test("equal", own, y), _where(_test("equal", other, y), t * 0.5, t), 0)


def _signed(t: Term, x: Term) -> Term:
    return _where(_test("less", x, 0), -t, t)


def _base(t: Term, y: Term, x: Term, n: Term) -> Term:
    """x⁰ is flat even at zero."""
    if (known := scalar_constant(n.value)) is not None:
        return t * (n * f("power", x, known - 1)) if known else t * 0
    is_flat = f("logical_and", _test("equal", n, 0), _test("equal", x, 0))
    return t * (n * f("power", _where(is_flat, 1, x), n - 1))


def gap(x: Term, z: Term) -> Term:
    """Equal infinities have none."""
    return _where(f("logical_and", _test("equal", x, z), f("isinf", x, dtype=bool)), 0, x - z)


def _over_squares(t: Term, top: Term, x: Term, z: Term) -> Term:
    length = f("hypot", x, z)
    return t * _where(f("isinf", length, dtype=bool), 0, top / length / length)


def _cosine(t: Term, y: Term, x: Term, z: Term) -> Term:
    """An infinite side is the whole of a hypotenuse, unless the other is infinite too."""
    is_all = f("logical_and", f("isinf", x, dtype=bool), f("isfinite", z, dtype=bool))
    return t * _where(is_all, f("sign", x), x / nonzero(y))


def _root(x: Term, z: Term) -> Term:
    """The root of a product, with the branch cuts of its factors."""
    return f("sqrt", x) * f("sqrt", z)


def _arcsinh(t: Term, y: Term, x: Term) -> Term:
    return t / (f("cosh", y) if x.is_complex else f("hypot", x, 1))


_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 10


def _digamma(x: Term) -> Term:
    """Reflects, shifts up and sums Stirling's series. So it has derivatives of its own."""
    wide = Term(cast(x.value, np.float64))
    is_left = _test("less", wide, 0.5)
    right = _where(is_left, 1 - wide, wide)
    far = right + _SHIFT
    inverse, series = 1 / (far * far), far * 0
    for n, number in reversed(list(enumerate(_BERNOULLI, 1))):
        series = (series + number / (2 * n)) * inverse
    total = f("log", far) - 0.5 / far - series
    for n in range(_SHIFT):
        total = total - 1 / (right + n)
    turn = _where(is_left, wide - f("rint", wide), 0.25)
    return _where(is_left, total - math.pi / f("tan", turn * math.pi), total).like(x)


def _same(t: Term, *_: Term) -> Term:
    return t


def _negated(t: Term, *_: Term) -> Term:
    return -t


def _symmetric(rule: Callable[..., Term]) -> tuple[Rule, Rule]:
    return rule, lambda t, y, x, z: rule(t, y, z, x)


def _scaled(factor: float) -> tuple[Rule]:
    return (lambda t, y, x: t * factor,)


@dataclass(frozen=True)
class Transposed:
    """For a function that is not holomorphic, the two modes differ."""

    forward: Callable[..., Term]
    reverse: Callable[..., Term]


def _across(t: Term, unit: Term, x: Term) -> Term:
    """How far the direction of a complex number turns, or the transpose of that."""
    return (t - unit * unit * f("conjugate", t)) / (nonzero(_part("absolute", x)) * 2).like(x)


def _direction(z: Term) -> Term:
    return f("conjugate", z) / nonzero(_part("absolute", z)).like(z)


Rule = Callable[..., Term] | Transposed | None

_CONVERSION = Transposed(lambda t, y, x: t.like(y), lambda t, y, x: t.like(x))
_GAUSSIAN = 2 / math.sqrt(math.pi)
_FLAT = "floor ceil trunc rint sign spacing stop_gradient"

RULES: dict[str, Sequence[Rule]] = {
    **dict.fromkeys(_FLAT.split(), (None,)),
    **dict.fromkeys(("positive", "fraction"), (_same,)),
    **dict.fromkeys(EXTREMES, _symmetric(_share)),
    **dict.fromkeys(("absolute", "fabs"), (lambda t, y, x: _signed(t, x),)),
    **dict.fromkeys(("deg2rad", "radians"), _scaled(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaled(180 / math.pi)),
    **dict.fromkeys(("remainder", "fmod"), (_same, lambda t, y, x, z: t * f("rint", (y - x) / z))),
    "cast": (_CONVERSION,),
    "real": (_CONVERSION,),
    "imag": (Transposed(lambda t, y, x: _part("imag", t), lambda t, y, x: t.like(x) * -1j),),
    "complex": (
        Transposed(lambda t, y, x, z: t.like(y), lambda t, y, x, z: t.like(x)),
        Transposed(lambda t, y, x, z: t.like(y) * 1j, lambda t, y, x, z: -_part("imag", t)),
    ),
    "conjugate": (lambda t, y, x: f("conjugate", t),),
    "add": (_same, _same),
    "subtract": (_same, _negated),
    "negative": (_negated,),
    "multiply": _symmetric(lambda t, y, x, z: t * z),
    "divide": (lambda t, y, x, z: t / z, lambda t, y, x, z: -t * (y / z)),
    "floor_divide": (None, None),
    "square": (lambda t, y, x: t * (x + x),),
    "reciprocal": (lambda t, y, x: -t * y * y,),
    "sqrt": (lambda t, y, x: t / (y + y),),
    "cbrt": (lambda t, y, x: t / (y * y * 3),),
    "power": (_base, lambda t, y, x, n: t * (y * f("log", nonzero(x)))),
    "hypot": _symmetric(_cosine),
    "where": (None, lambda t, y, c, x, z: _where(c, t, 0), lambda t, y, c, x, z: _where(c, 0, t)),
    "copysign": (lambda t, y, x, z: _signed(t, x) * f("copysign", 1, z), None),
    "heaviside": (None, lambda t, y, x, z: _where(_test("equal", x, 0), t, 0)),
    "nextafter": (_same, None),
    "ldexp": (lambda t, y, x, n: f("ldexp", t, n, dtype=t.value.dtype), None),
    "mantissa": (
        lambda t, y, x: f("ldexp", t, -f("exponent", x, dtype=np.int32), dtype=t.value.dtype),
    ),
    "exp": (lambda t, y, x: t * y,),
    "exp2": (lambda t, y, x: t * (y * math.log(2)),),
    "expm1": (lambda t, y, x: t * f("exp", x),),
    "log": (lambda t, y, x: t / x,),
    "log2": (lambda t, y, x: t / (x * math.log(2)),),
    "log10": (lambda t, y, x: t / (x * math.log(10)),),
    "log1p": (lambda t, y, x: t / (x + 1),),
    "logaddexp": _symmetric(lambda t, y, x, z: t * f("expit", gap(x, z))),
    "logaddexp2": _symmetric(lambda t, y, x, z: t * f("expit", gap(x, z) * math.log(2))),
    "sin": (lambda t, y, x: t * f("cos", x),),
    "cos": (lambda t, y, x: -t * f("sin", x),),
    "tan": (lambda t, y, x: t * (y * y + 1),),
    "arcsin": (lambda t, y, x: t / _root(1 - x, 1 + x),),
    "arccos": (lambda t, y, x: -t / _root(1 - x, 1 + x),),
    "arctan": (lambda t, y, x: t / (x * x + 1),),
    "arctan2": (
        lambda t, y, x, z: _over_squares(t, z, x, z),
        lambda t, y, x, z: _over_squares(t, -x, x, z),
    ),
    "sinh": (lambda t, y, x: t * f("cosh", x),),
    "cosh": (lambda t, y, x: t * f("sinh", x),),
    "tanh": (lambda t, y, x: t * (1 - y * y),),
    "arcsinh": (_arcsinh,),
    "arccosh": (lambda t, y, x: t / _root(x - 1, x + 1),),
    "arctanh": (lambda t, y, x: t / ((1 - x) * (1 + x)),),
    "erf": (lambda t, y, x: t * (f("exp", -x * x) * _GAUSSIAN),),
    "erfc": (lambda t, y, x: t * (f("exp", -x * x) * -_GAUSSIAN),),
    "erfinv": (lambda t, y, x: t * (f("exp", y * y) / _GAUSSIAN),),
    "erfcinv": (lambda t, y, x: t * (f("exp", y * y) / -_GAUSSIAN),),
    "expit": (lambda t, y, x: t * (y * (1 - y)),),
    "gammaln": (lambda t, y, x: t * _digamma(x),),
}
RULES |= {name: RULES[usual] for name, usual in LIBM.items()}

_COMPLEX_RULES: dict[str, Sequence[Rule]] = {
    "absolute": (
        Transposed(
            lambda t, y, x: (t * _direction(x)).like(y), lambda t, y, x: t.like(x) * _direction(x)
        ),
    ),
    "sign": (
        Transposed(
            lambda t, y, x: _across(t, y, x), lambda t, y, x: _across(t, f("conjugate", y), x)
        ),
    ),
}


def rules(node: Node) -> Sequence[Rule]:
    """For a map whose result is a float or complex."""
    assert isinstance(node.op, Map)
    name = node.op.function
    if node.operands[0].dtype.kind == "c" and name in _COMPLEX_RULES:
        return _COMPLEX_RULES[name]
    if name not in RULES:
        message = f"nbx cannot differentiate {name}; use nbx.custom_jvp round it"
        raise UnsupportedError(message, node.origin)
    return RULES[name]


def through(node: Node, operand: int, derivative: Value, is_reverse: bool) -> Value | None:
    """A derivative, carried between the result and one operand."""
    rule = rules(node)[operand]
    if isinstance(rule, Transposed):
        rule = rule.reverse if is_reverse else rule.forward
    if rule is None:
        return None
    # The steps of a rule could overflow float16 where its result does not.
    given = (derivative, *node.results, *node.operands)
    found = rule(*(Term(cast(x, dtypes.widened(x.dtype))) for x in given))
    return cast(found.value, (node.operands[operand] if is_reverse else node.results[0]).dtype)


@Map.defines("varies")
def _varies(op: Map, node: Node, active: Sequence[bool]) -> Sequence[bool]:
    moving = (n for n, flag in enumerate(active) if flag and dtypes.kind(op.dtype) in "fc")
    return [any(rules(node)[n] for n in moving)]


@Map.defines("jvp")
def _jvp(op: Map, node: Node, tangents: Derivatives) -> Derivatives:
    return [reduce(plus, (t and through(node, n, t, False) for n, t in enumerate(tangents)))]


@Map.defines("vjp")
def _vjp(op: Map, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    (c,) = cotangents
    return [through(node, n, c, True) if c and x else None for n, x in enumerate(active)]
