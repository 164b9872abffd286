"""Which numbers are the same object. A stand-in is not the number that it stands for.

`is` can tell, and so can a container, which takes a NaN to be equal to itself. The tape has the
call's own. A number from the program has no identity, so Python runs a call that needs one.
"""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir.graph import Value
from nbx.tracing import convert
from nbx.tracing.journal import owner_of
from nbx.tracing.number import Number, example_of, is_scalar
from nbx.tracing.python.provenance import COLLECTIONS
from nbx.tracing.tape import exact
from nbx.tracing.trace import SideTable, both, current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback

_COMPARISONS = frozenset("contains count countOf eq ge gt index indexOf le lt ne remove".split())
_ORDERINGS = frozenset(
    """bisect bisect_left bisect_right heapify heappop heappush heappushpop heapreplace insort
    insort_left insort_right max min nlargest nsmallest sort sorted""".split()
)
_NAN = "a container compares NaNs, which are equal only if they are one object"


@dataclass
class JoinedNans(SideTable):
    """Python's floats that have gone into a join, and are or may be NaN.

    A result that is NaN is given as one of them. If it was computed instead, Python still allows
    it to be any existing object of that value.
    """

    constants: list[float] = field(default_factory=list)
    slots: dict[int, Number] = field(default_factory=dict)


def note_joined(*items: object) -> None:
    for x in items:
        if type(x) is Number and type(x.example) is float:
            JoinedNans.current().slots[x.slot.number] = x
        elif type(x) is float and x != x:
            _pin(x)
            JoinedNans.current().constants.append(x)


def require_one_nan(results: Iterable[object]) -> None:
    """Where two NaNs have gone into joins, only Python knows which of them a result is."""
    joined = JoinedNans.current()
    known = len(set(map(id, joined.constants)))
    floats = [x for x in results if type(x) is Tracer and x.kind is Kind.WEAK and x.dtype == float]
    if floats and known + len(joined.slots) > 1:
        count = np.isnan(convert.asarray([0.0, *joined.slots.values()])).sum() + known
        is_open = np.isnan(convert.asarray(floats)).any() & (count > 1)
        current().exit(convert.value(is_open), "a result is one of several NaNs")


def is_number(x: object) -> bool:
    return is_scalar(x) or (type(x) is Tracer and x.is_scalar)


def is_same(x: Any, y: Any) -> bool:
    """`x is y`, for two numbers."""
    if Tracer in (type(x), type(y)):
        if x is not y and (when := _may_be_same(*((x, y) if type(x) is Tracer else (y, x)))):
            current().exit(when, "it asks whether two equal numbers are the same object")
        return x is y
    if type(example_of(x)) is not type(example_of(y)):
        return False
    if type(x) is Number and type(y) is Number:
        return bool(x.derive(operator.is_, x, y).fixed())
    if type(x) is Number or type(y) is Number:
        number, real = (x, y) if type(x) is Number else (y, x)
        _pin(real)
        return bool(number.derive(partial(operator.is_, real), number).fixed())
    if exact(x) == exact(y):
        _pin(x, y)
    return x is y


def _may_be_same(x: Tracer, y: object) -> Value | None:
    mixed = convert.mixed(x)
    if not (mixed or convert.mixed(y)) and convert.is_weak(x) != convert.is_weak(y):
        return None
    if type(y) is bool and (mixed.number if mixed else x).dtype.kind != "b":
        return None
    are_nan = np.logical_and(x != x, y != y)
    is_equal = convert.value(np.logical_or(x == y, are_nan))
    return both(mixed.is_python, is_equal) if mixed and convert.is_weak(y) else is_equal


def _pin(*numbers: object) -> None:
    """Guards go by value. Wherever one of these has come from, it must now stay that object."""
    recording = current().recording
    for x in numbers:
        if not (isinstance(x, int) and -5 <= x <= 256):  # Python has one of each.
            recording.outside.pin(x)
            for slot in recording.tape.fixed_as(x):
                for y in numbers:
                    recording.tape.fix(recording.tape.record(partial(operator.is_, y), slot))


def check_call(callee: Function, args: Args) -> None:
    """For any call, which may be one that compares the items of a container."""
    name = str(getattr(callee, "__name__", "")).strip("_")
    if name in _COMPARISONS:
        operands = (owner_of(callee), *args)
        if any(isinstance(x, COLLECTIONS) for x in operands):
            check_search(operands)
    elif name in _ORDERINGS and type(callee) is not np.ufunc:
        are_items = name in ("max", "min") and len(args) > 1
        lists = (args,) if are_items else (owner_of(callee), *args[:2])
        items = [x for each in lists if isinstance(each, COLLECTIONS) for x in each]
        if rows := [x for x in items if isinstance(x, COLLECTIONS)]:
            check_items([*rows, *args[1:]] if name[:4] in ("heap", "bise", "inso") else rows)


def with_checked_keys(callee: Function, keywords: Keywords, call: Function) -> object:
    """`call(keywords)`, whose `key` may make containers for the callee to compare."""
    key, made = keywords.get("key"), list[object]()
    if not callable(key) or getattr(callee, "__name__", "") not in _ORDERINGS:
        return call(keywords)

    def noted(x: object) -> object:
        made.append(found := key(x))
        return found

    result = call({**keywords, "key": noted})
    check_items([x for x in made if isinstance(x, COLLECTIONS)])
    return result


def check_search(operands: Args) -> None:
    """A sequence finds an array by identity, and a stand-in is not the array that it stands for."""
    check_items(operands)
    items = (y for x in operands for y in (x if isinstance(x, list | tuple | deque) else (x,)))
    arrays = [x for x in items if type(x) in (Tracer, np.ndarray) and not is_number(x)]
    is_outside = any(type(x) is not Tracer or x.source is not None for x in arrays)
    if is_outside and len(set(map(id, arrays))) > 1:
        raise Fallback("a container compares arrays from outside, which may be the same one")


def check_items(operands: Args) -> None:
    """For containers, and what is looked for in them. It takes two NaNs to tell."""
    floats = list(_possible_nans(operands, set()))
    if len(floats) < 2:
        return
    traced = [x for x in floats if type(x) is Tracer]
    nans = [x for x in floats if type(x) is not Tracer and x != x]
    if len(nans) > 1 and Number in map(type, nans):
        raise Fallback(_NAN)
    _pin(*(x for x in nans if type(x) is not Number))
    if traced and len(traced) + len(nans) > 1:
        count = np.isnan(convert.asarray(traced)).sum() + len(nans)
        current().exit(convert.value(count > 1), _NAN)


def _possible_nans(items: Iterable[object], seen: set[int]) -> Iterator[object]:
    for x in items:
        if isinstance(x, COLLECTIONS):
            if id(x) not in seen:
                seen.add(id(x))
                yield from _possible_nans(x.values() if isinstance(x, dict) else x, seen)
        elif type(x) is Tracer:
            if x.is_scalar and x.dtype.kind in "fc":
                yield x
        elif isinstance(example_of(x), float | complex | np.inexact) and (
            type(x) is Number or x != x
        ):
            yield x
