"""Proofs of inequalities among the integers of a graph.

An `Index` has static bounds. A counter's bounds here may be other forms, as in `0 <= j < i`, so a
proof replaces each term by its bounds, the innermost first, and lets the outer ones cancel.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nbx.compiler.loops.linear import INT, Linear, is_index, through
from nbx.internals.typing import T
from nbx.ir.graph import Past, Shape, Value
from nbx.ir.index import Var
from nbx.ops import views
from nbx.ops.elementwise import Const, Iota, Map, scalar_constant
from nbx.ops.views import Coordinate, View

# Of substitutions in one proof. Each `minimum`, `maximum` or `where` may double its branches.
_DEPTH = 10
# Of nodes that one question looks back through. Python's stack would not hold many more.
_FARTHEST = 48
_ANY_INTEGER = -(2**63), 2**64 - 1

K = TypeVar("K")


class _Counter(NamedTuple):
    lows: Sequence[Linear]
    highs: Sequence[Linear]
    serial: int


class Facts:
    """What is known of the integers in a graph whose loops have been opened."""

    def __init__(self) -> None:
        self._counters: dict[Value, _Counter] = {}
        self._forms: dict[tuple[Value, tuple[Linear, ...]], Linear | None] = {}
        self._intervals: dict[Value, tuple[int, int]] = {}
        self._elements: dict[tuple[Value, Shape], Value] = {}
        self._proofs: dict[tuple[Linear, int], bool] = {}
        self._distance = 0

    def counter(self, x: Value, lows: Sequence[Linear], highs: Sequence[Linear]) -> None:
        self._counters[x] = _Counter(lows, highs, Past().serial)
        self._intervals.pop(x, None)

    def _once(self, answers: dict[K, T], key: K, find: Callable[[], T], otherwise: T) -> T:
        if key not in answers and self._distance < _FARTHEST:
            self._distance += 1
            answers[key] = find()
            self._distance -= 1
        return answers.get(key, otherwise)

    # Forms

    def form(self, x: Value) -> Linear:
        """Of a scalar. The two are equal modulo 2⁶⁴."""
        return self._linear(x, ()) or Linear.of(x)

    def exact(self, x: Value) -> Linear:
        """Of a scalar, with no step that may have wrapped."""
        low, high = self.interval(form := self.form(x))
        return form if low >= -(2**63) and high < 2**63 else Linear.of(x)

    def element(self, x: Value, at: Sequence[Linear]) -> Linear | None:
        if not x.shape:
            return self.form(x)
        if (found := self._linear(x, at)) or any(index.terms for index in at):
            return found
        if (key := (x, tuple(index.const for index in at))) not in self._elements:
            self._elements[key] = views.view(x, (), [Coordinate(n, ()) for n in key[1]])
        return Linear.of(self._elements[key])

    def _linear(self, x: Value, at: Sequence[Linear]) -> Linear | None:
        return self._once(self._forms, (x, tuple(at)), lambda: self._derived(x, at), None)

    def _derived(self, x: Value, at: Sequence[Linear]) -> Linear | None:
        op, operands = x.op, x.node.operands if x.node else ()
        if isinstance(op, Const) and not x.shape:
            return Linear(int(op.array))
        if isinstance(op, Iota) and op.size <= np.iinfo(op.dtype).max:
            return at[0]
        if isinstance(op, View):
            return self.element(operands[0], through(op, at))
        if not isinstance(op, Map) or x.dtype != INT or operands[0].dtype.kind != "i":
            return None
        if op.function not in ("cast", "negative", "add", "subtract", "multiply"):
            return None
        first, last = self.element(operands[0], at), self.element(operands[-1], at)
        if first is None or last is None:
            return None
        if op.function == "multiply":
            constant, other = sorted((first, last), key=lambda form: len(form.terms))
            return None if constant.terms else other * constant.const
        forms = {"cast": first, "negative": -first, "add": first + last, "subtract": first - last}
        return forms[op.function]

    # Static bounds

    def interval(self, form: Linear) -> tuple[int, int]:
        low = high = form.const
        for term, factor in form.terms.items():
            ends = term.bounds if isinstance(term, Var) else self._interval(term)
            low, high = low + min(n * factor for n in ends), high + max(n * factor for n in ends)
        return low, high

    def _interval(self, x: Value) -> tuple[int, int]:
        return self._once(self._intervals, x, lambda: self._narrowed(x), _ANY_INTEGER)

    def _narrowed(self, x: Value) -> tuple[int, int]:
        low, high = _by_kind(x)
        if division := self._division(x):
            low, high = (n // division[1] for n in self.interval(division[0]))
        for forms in self._bounds(x, is_upper=False):
            low = max(low, min(self.interval(form)[0] for form in forms))
        for forms in self._bounds(x, is_upper=True):
            high = min(high, max(self.interval(form)[1] for form in forms))
        return low, max(low, high)

    # Proofs

    def proves(self, form: Linear, depth: int = _DEPTH) -> bool:
        """Whether it is sure to be at least zero."""
        low, high = self.interval(form)
        if low >= 0 or high < 0 or not depth:
            return low >= 0
        if (key := (form, depth)) not in self._proofs:
            cases = self._cases(form)
            self._proofs[key] = any(all(self.proves(x, depth - 1) for x in xs) for xs in cases)
        return self._proofs[key]

    def is_within(self, form: Linear, size: int) -> bool:
        return self.proves(form) and self.proves(Linear(size - 1) - form)

    def is_nonzero(self, form: Linear) -> bool:
        common = math.gcd(*form.terms.values())
        is_between = common > 1 and form.const % common != 0
        return is_between or self.proves(form - 1) or self.proves(-form - 1)

    def _cases(self, form: Linear) -> Iterator[list[Linear]]:
        """Lists of forms, such that it is at least zero if all in any one list are."""
        for x, factor in sorted(form.scalars.items(), key=lambda item: -self._serial(item[0])):
            rest = form.without(x)
            if division := self._division(x):
                top, by = division
                yield [rest * by + (top - (by - 1) if factor > 0 else top) * factor + (by - 1)]
                return
            if choices := self._bounds(x, is_upper=factor < 0):
                yield from ([rest + bound * factor for bound in forms] for forms in choices)
                return

    def _serial(self, x: Value) -> int:
        return x.node.serial if x.node else self._counters.get(x, _Counter((), (), -1)).serial

    def _bounds(self, x: Value, is_upper: bool) -> list[list[Linear]]:
        """Lists of forms. In each, one at least is a bound."""
        if counter := self._counters.get(x):
            return [[form] for form in (counter.highs if is_upper else counter.lows)]
        if not x.node or not isinstance(x.op, Map) or x.dtype != INT:
            return []
        if x.op.function not in ("where", "minimum", "maximum"):
            return []
        pair = [self.exact(y) for y in x.node.operands[-2:]]
        if (size := self._wrap(x)) and self.is_within(pair[1] + size, 2 * size):
            return [[Linear(size - 1 if is_upper else 0)]]
        is_either = x.op.function == ("minimum" if is_upper else "maximum")
        return [[form] for form in pair] if is_either else [pair]

    def _wrap(self, x: Value) -> int | None:
        """The size of the axis, if it is an index that may have been counted from the end."""
        if not x.node or (index := unwrapped(x)) is x:
            return None
        gap = self.form(x.node.operands[1]) - self.form(index)
        return gap.const if gap.const > 0 and not gap.terms else None

    def _division(self, x: Value) -> tuple[Linear, int] | None:
        by = divisor(x, "floor_divide")
        return (self.exact(x.node.operands[0]), by) if by and x.node else None


def divisor(x: Value, function: str) -> int | None:
    """The second operand of this function, if that is a positive constant."""
    if not x.node or x.op != Map(function, INT):
        return None
    by = scalar_constant(x.node.operands[1])
    return int(by) if by is not None and by > 0 else None


def unwrapped(index: Value) -> Value:
    """The `x` of `where(x < 0, ..., x)`."""
    if index.node and index.op == Map("where", INT):
        test, _, x = index.node.operands
        if test.node and test.op == Map("less", test.dtype) and test.node.operands[0] is x:
            return x if scalar_constant(test.node.operands[1]) == 0 else index
    return index


def _by_kind(x: Value) -> tuple[int, int]:
    if by := divisor(x, "remainder"):
        return 0, by - 1
    if mask := divisor(x, "bitwise_and"):
        return 0, mask
    is_widened = x.node and x.op == Map("cast", INT) and np.can_cast(x.node.operands[0].dtype, INT)
    dtype = x.node.operands[0].dtype if x.node and is_widened else x.dtype
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


_MARGINS: Mapping[str, tuple[int, int]] = {
    "less": (-1, 1),
    "less_equal": (-1, 0),
    "greater": (1, 1),
    "greater_equal": (1, 0),
}


def margin(facts: Facts, function: str, operands: Sequence[Value]) -> Linear | None:
    """For an ordering of two integers, a form that is at least zero just when it holds."""
    if function not in _MARGINS or not all(map(is_index, operands)):
        return None
    sign, gap = _MARGINS[function]
    return (facts.exact(operands[0]) - facts.exact(operands[1])) * sign - gap
