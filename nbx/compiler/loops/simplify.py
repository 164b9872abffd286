"""Folds the tests that the facts decide, and turns picks at evenly spaced places into views."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nbx.compiler.loops import accesses
from nbx.compiler.loops.facts import Facts, margin
from nbx.compiler.loops.linear import Linear, integer, is_index, positions
from nbx.ir import dtypes
from nbx.ir.graph import Op, Value, make
from nbx.ops import views
from nbx.ops.elementwise import Map, apply, full, scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.ops.status import OK, Earlier, Passed


def remake(facts: Facts, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
    found = _simpler(facts, op, operands)
    return [found] if found else make(op, operands)


def _simpler(facts: Facts, op: Op, operands: Sequence[Value]) -> Value | None:
    match op:
        case Map(function, dtype):
            rule = _INDEX_RULES.get(function) if all(map(is_index, operands)) else None
            found = rule(facts, function, operands) if rule else _neutral(function, operands)
            return found if found and found.dtype == dtype else None
        case Earlier():
            first, second = (scalar_constant(x) == OK for x in operands)
            return operands[1] if first else operands[0] if second else None
        case Passed() if scalar_constant(operands[0]) == OK:
            return full(operands[0].shape, True, bool)
        case Gather() if _are_regular(facts, operands[1:]):
            access = accesses.of_read(facts, op, operands)
            return access.read(accesses.viewed(operands[0])[0]) if access.is_exact else None
        case Update(distinct=True) if _are_regular(facts, operands[2:]):
            access = accesses.of_write(facts, op, operands[2:])
            return access.written(operands[0], operands[1], op.combine) if access.is_exact else None
    return None


def combined(op: Update, operands: Sequence[Value]) -> Value | None:
    """`a[i] = a[i] + x` as one addition in place, which finds the element once."""
    array, new, *indices = operands
    is_plain = not (op.combine or op.in_bounds or new.shape)
    is_whole = op.region == views.identity(array.shape)
    if not (is_plain and is_whole and new.op == Map("add", array.dtype)):
        return None
    old, term = new.operands
    is_same = old.op == Gather(0) and old.operands == (array, *indices)
    return replace(op, combine="add")(array, term, *indices) if is_same else None


def _are_regular(facts: Facts, indices: Sequence[Value]) -> bool:
    """Whether they are linear, and not all just scalars that have to be waited for."""
    forms = [facts.element(x, positions(x.shape)) for x in indices]
    return None not in forms and any(x and x.scalars != (x.terms or None) for x in forms)


def _neutral(function: str, operands: Sequence[Value]) -> Value | None:
    constants = list(map(scalar_constant, operands))
    if function == "where":
        if constants[0] is not None:
            return operands[1 if constants[0] else 2]
        if operands[1] is operands[2] or _is_same(*constants[1:]):
            return operands[1]
    if function == "logical_not" and constants[0] is not None:
        return full(operands[0].shape, not constants[0], bool)
    if len(operands) != 2 or (unit := identity(function, operands[0].dtype)) is None:
        return None
    for own, other, constant in zip(operands, operands[::-1], constants, strict=True):
        if _is_same(constant, unit):
            return other
        if constant is not None and function.startswith("logical"):
            return own
    return None


def _is_same(x: np.generic | None, y: np.generic | None) -> bool:
    return x is not None and y is not None and x.tobytes() == y.tobytes()


def identity(function: str, dtype: np.dtype) -> np.generic | None:
    """Of a function whose terms may be taken in any order."""
    if dtype.kind == "b":
        units = {"logical_and": 1, "bitwise_and": 1, "logical_or": 0, "bitwise_or": 0}
    elif dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        units = {"add": 0, "multiply": 1, "minimum": high, "maximum": low}
        units |= {"bitwise_or": 0, "bitwise_xor": 0, "bitwise_and": -1 if low else high}
    else:
        # With 16 bits, the order of a sum would show in its leading digits.
        return -dtype.type(0) if function == "add" and not dtypes.is_half(dtype) else None
    return dtype.type(units[function]) if function in units else None


def _ordering(facts: Facts, function: str, operands: Sequence[Value]) -> Value | None:
    form = margin(facts, function, operands)
    assert form
    if facts.proves(form):
        return full((), True, bool)
    return full((), False, bool) if facts.proves(-form - 1) else None


def _equality(facts: Facts, function: str, operands: Sequence[Value]) -> Value | None:
    gap = facts.exact(operands[0]) - facts.exact(operands[1])
    if gap == Linear():
        return full((), function == "equal", bool)
    return full((), function != "equal", bool) if facts.is_nonzero(gap) else None


def _extreme(facts: Facts, function: str, operands: Sequence[Value]) -> Value | None:
    for low, high in (operands, operands[::-1]):
        if facts.proves(facts.exact(high) - facts.exact(low)):
            return low if function == "minimum" else high
    return None


def _division(facts: Facts, function: str, operands: Sequence[Value]) -> Value | None:
    top, by = facts.exact(operands[0]), int(scalar_constant(operands[1]) or 0)
    if by <= 0:
        return None
    whole = Linear(0, ((x, n // by) for x, n in top.terms.items() if n % by == 0))
    whole += facts.interval(top - whole * by)[0] // by
    if facts.is_within(rest := top - whole * by, by):
        return (rest if function == "remainder" else whole).value()
    if function == "remainder" and by.bit_count() > 1 and facts.is_within(rest, 2 * by):
        over = (rest - by).value()
        is_short = apply("less", over, integer(0), dtype=bool)
        return apply("where", is_short, rest.value(), over)
    return None


_INDEX_RULES: dict[str, Callable[[Facts, str, Sequence[Value]], Value | None]] = {
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal"), _ordering),
    **dict.fromkeys(("equal", "not_equal"), _equality),
    **dict.fromkeys(("minimum", "maximum"), _extreme),
    **dict.fromkeys(("floor_divide", "remainder"), _division),
}
