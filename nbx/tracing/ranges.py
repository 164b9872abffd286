"""What the graph shows about integers, which saves checks and gives traced slices a length."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import field

import numpy as np

from nbx.errors import ArgumentError, IndexingError, RangeError
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ops.elementwise import Iota, Map, apply, cast, full, scalar_constant
from nbx.ops.indexed import Gather
from nbx.ops.joins import Concat
from nbx.ops.reductions import Reduce
from nbx.ops.views import Rearrangement
from nbx.tracing.trace import SideTable, current

Bounds = tuple[int, int]

WRAPPED = "a traced bound has overflowed its dtype; compute it from int(i), which has 64 bits"

COUNTER = 2**61
"""A loop's counter starts within this, and grows by no more than as much again."""

_DEPTH = 8
_LINEAR = ("cast", "add", "subtract", "multiply")
# Each takes its extremes at the corners of its operands' ranges, for a positive divisor or shift.
_MONOTONIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "minimum": min,
    "maximum": max,
    "cast": int,
    "floor_divide": operator.floordiv,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}


@dataclass
class Facts(SideTable):
    bounds: dict[Value, Bounds] = field(default_factory=dict)
    # For some values, others of which one has a magnitude that it passes by no more than this much.
    drifts: dict[Value, tuple[Sequence[Value], int]] = field(default_factory=dict)


def promise(x: Value, low: int, high: int) -> Value:
    Facts.current().bounds[x] = low, high
    return x


def bounds(x: Value, depth: int = _DEPTH) -> Bounds:
    """The least and the greatest that an integer or bool can be."""
    low, high = dtypes.limits(x.dtype)
    found = Facts.current().bounds.get(x) or (depth and _derived(x, depth - 1))
    return found if found and low <= found[0] and found[1] <= high else (low, high)  # type: ignore[return-value]


def promise_either(x: Value, options: Sequence[Value]) -> None:
    """It is one of these."""
    if x.dtype.kind in "iu" and not x.shape:
        lows, highs = zip(*map(bounds, options), strict=True)
        promise(x, min(lows), max(highs))
        Facts.current().drifts[x] = options, 0


def promise_near(x: Value, origin: Value, distance: int) -> None:
    """Its magnitude passes that of `origin` by no more than `distance`."""
    promise(x, -magnitude(origin) - distance, magnitude(origin) + distance)
    Facts.current().drifts[x] = [origin], distance


def is_exact(x: Value) -> bool:
    """Whether the step that made `x` cannot have wrapped. Its bounds are then kept for later."""
    found, limits = _derived(x, _DEPTH), np.iinfo(x.dtype)
    return bool(found and limits.min <= found[0] and found[1] <= limits.max and promise(x, *found))


def _derived(x: Value, depth: int) -> Bounds | None:
    """As if the last step did not wrap."""
    if (number := scalar_constant(x)) is not None:
        return int(number), int(number)
    if isinstance(x.op, Iota):
        return 0, x.size - 1
    if x.node and isinstance(x.op, Rearrangement | Gather):
        return bounds(x.node.operands[0], depth)
    if x.node and isinstance(x.op, Concat) and len(x.node.operands) <= _DEPTH:
        lows, highs = zip(*(bounds(piece, depth) for piece in x.node.operands), strict=True)
        return min(lows), max(highs)
    if x.node and isinstance(x.op, Reduce) and x.op.function == "add" and x.size:
        (low, high), *starts = (bounds(operand, depth) for operand in x.node.operands)
        count, (first, last) = x.node.operands[0].size // x.size, starts[0] if starts else (0, 0)
        return first + count * low, last + count * high
    if not x.node or not isinstance(x.op, Map):
        return None
    if any(dtypes.kind(operand.dtype) in "fc" for operand in x.node.operands):
        return None
    values = _extremes(x.op.function, *(bounds(operand, depth) for operand in x.node.operands))
    return (min(values), max(values)) if values else None


def _extremes(name: str, *ranges: Bounds) -> Sequence[int]:
    """Some numbers, among which a function's results lie. None are given if that is not known."""
    (low, high), (least, most) = ranges[0], ranges[-1]
    if name == "where":
        return *ranges[1], *ranges[2]
    if name == "remainder" and least > 0:
        return 0, most - 1
    if name == "bitwise_and" and max(low, least) >= 0:
        return 0, min(top for bottom, top in ranges if bottom >= 0)
    if name in ("absolute", "square"):
        return 0, max(-low, high) ** (2 if name == "square" else 1)
    if name == "floor_divide" and least <= 0:
        return -max(-low, high), max(-low, high)
    if name in _MONOTONIC and ("shift" not in name or 0 <= least <= most < 64):
        return list(itertools.starmap(_MONOTONIC[name], itertools.product(*ranges)))
    return ()


def magnitude(x: Value) -> int:
    return max(map(abs, bounds(x)))


def growth(x: Value, origin: Value, floor: int, depth: int = _DEPTH) -> int:
    """The most by which `abs(x)` can exceed both `abs(origin)` and `floor`."""
    if x is origin:
        return 0
    found = max(magnitude(x) - floor, 0)
    if found and depth and (drift := Facts.current().drifts.get(x)):
        return min(found, drift[1] + max(growth(y, origin, floor, depth - 1) for y in drift[0]))
    if found and depth and x.node and isinstance(x.op, Map):
        name, pair = x.op.function, x.node.operands[-2:]
        if name in ("where", "minimum", "maximum"):
            return max(growth(y, origin, floor, depth - 1) for y in pair)
        if name in ("add", "subtract"):
            return min(
                growth(y, origin, floor, depth - 1) + magnitude(z) for y, z in (pair, pair[::-1])
            )
    return found


def beyond(x: Value, low: int, high: int) -> Value | None:
    """Whether each element is outside `low` to `high`, or None if none can be."""
    least, greatest = bounds(x)
    sides = [("less", low)] if least < low else []
    if greatest > high:
        sides.append(("greater", high))
    tests = [apply(name, x, full((), limit, x.dtype), dtype=bool) for name, limit in sides]
    return functools.reduce(functools.partial(apply, "logical_or"), tests) if tests else None


def misfits(x: Value, dtype: np.dtype) -> Value | None:
    """Whether the whole part of each element is beyond an integer dtype, or None if none can be."""
    limits = np.iinfo(dtype)
    if dtypes.kind(x.dtype) != "f":
        return beyond(x, limits.min, limits.max)
    # Floats as far out as the least int64 are whole already.
    whole = cast(x, np.float64) if dtype == np.int64 else apply("trunc", cast(x, np.float64))
    low, end = (full((), limit, np.float64) for limit in (limits.min, limits.max + 1))
    below = apply("less", whole, low, dtype=bool)
    above = apply("less_equal", end, whole, dtype=bool)
    return apply("logical_or", below, above)


def require_fit(x: Value, dtype: np.dtype) -> None:
    """Checks a real number as Python's `int` does, and then as NumPy checks a Python int."""
    failed = misfits(x, dtype)
    if failed and dtypes.kind(x.dtype) == "f":
        is_nan = apply("isnan", x, dtype=bool)
        if dtype == np.int64:  # The cast makes this test too, and it rules out both errors.
            size, limit = apply("absolute", cast(x, np.float64)), full((), 2**63, np.float64)
            is_far = apply("logical_not", apply("less", size, limit, dtype=bool))
            is_nan, failed = (apply("logical_and", is_far, y) for y in (is_nan, failed))
        message = "cannot convert NaN to an integer; replace it first, as with np.nan_to_num"
        current().check(is_nan, ArgumentError, message)
    if failed:
        current().check(failed, RangeError, out_of_bounds(dtype), is_limit=dtype == np.int64)


def out_of_bounds(dtype: np.dtype) -> str:
    return f"a number is out of bounds for {dtype}; clip it, or cast it with astype"


def difference(x: Value, y: Value) -> int | None:
    """`x - y`, if that is the same whatever the data, with a check that neither has wrapped."""
    terms = _terms(x, _DEPTH)
    terms.subtract(_terms(y, _DEPTH))
    constant = terms.pop(None, 0)
    if any(terms.values()):
        return None
    if _may_wrap(x, _DEPTH) or _may_wrap(y, _DEPTH):
        actual = apply("subtract", cast(x, np.int64), cast(y, np.int64))
        differs = apply("not_equal", actual, full((), constant, np.int64), dtype=bool)
        current().check(differs, IndexingError, WRAPPED, is_limit=True)
    return constant


def linear(x: Value, variables: Sequence[Value]) -> tuple[int, tuple[int, ...]] | None:
    """A constant and a multiple of each variable, if `x` is their sum."""
    terms = _terms(x, _DEPTH)
    constant, *factors = (terms.pop(term, 0) for term in (None, *variables))
    return None if any(terms.values()) or _may_wrap(x, _DEPTH) else (constant, tuple(factors))


def _summands(x: Value, depth: int) -> Sequence[Value]:
    """The operands of `x`, if it is a step of integer arithmetic that `_terms` sees through."""
    if not (depth and x.node and isinstance(x.op, Map) and x.op.function in _LINEAR):
        return ()
    return x.node.operands if all(y.dtype.kind in "iu" for y in x.node.operands) else ()


def _may_wrap(x: Value, depth: int) -> bool:
    """Whether a step on the way to `x` can overflow a dtype other than that of positions."""
    if not (operands := _summands(x, depth)):
        return False
    if x.dtype != np.int64:
        limits, exact = np.iinfo(x.dtype), _derived(x, _DEPTH)
        if not exact or exact[0] < limits.min or exact[1] > limits.max:
            return True
    return any(_may_wrap(operand, depth - 1) for operand in operands)


def _terms(x: Value, depth: int) -> Counter[Value | None]:
    """`x` as a sum of multiples of values. None stands for 1."""
    if (number := scalar_constant(x)) is not None:
        return Counter({None: int(number)})
    if isinstance(x.op, Map) and (operands := _summands(x, depth)):
        name = x.op.function
        first, *others = (_terms(operand, depth - 1) for operand in operands)
        if name != "multiply":
            (first.subtract if name == "subtract" else first.update)(others[0] if others else {})
            return first
        for factor, rest in ((first, others[0]), (others[0], first)):
            if factor.keys() == {None}:
                return Counter({term: n * factor[None] for term, n in rest.items()})
    return Counter({x: 1})
