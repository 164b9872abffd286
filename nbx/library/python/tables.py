"""`items[index]`, for a list or tuple and a traced index. Each item keeps its own type."""

import functools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.library.python.arithmetic import select
from nbx.library.typing import Numeric
from nbx.ops.elementwise import apply
from nbx.tracing import convert, narrowing, stacking
from nbx.tracing.dispatch import implements
from nbx.tracing.mixed import MixedRows
from nbx.tracing.python import sameness
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.choice import Choice
from nbx.tracing.views.forms import Form


@implements(Kind.LIST)
def choose(items: Sequence[Numeric], index: Tracer) -> Numeric:
    """The items are Python numbers, or have one shape and dtype. There is a table for each type."""
    index = index.astype(int) if index.dtype == bool else index  # A number, and not a mask.
    if not convert.asarray(items[0]).is_scalar:
        return _array(list(map(convert.asarray, items)), index)
    sameness.note_joined(*items)
    groups: dict[Hashable, list[int]] = {}
    for place, key in enumerate(_types(items)):
        groups.setdefault(key, []).append(place)
    is_plain = len(groups) == 1 and len(items) > 1
    if is_plain or stacking.has_fixed_types():
        return _look_up(items, index)
    cases = [_case(items, places, index) for places in groups.values()]
    dtype = convert.result_type(*(x for _, x in cases))
    is_weak = all(convert.is_weak(x) for _, x in cases)
    for when, x in cases if len(cases) > 1 else ():
        _require_room(when, x, dtype, is_weak)
    (_, found), *others = cases
    for when, x in others:
        is_real = apply("where", when, narrowing.is_real(x), narrowing.is_real(found))
        found = narrowing.marked_real(select(when, x, found), is_real)  # type: ignore[arg-type]
    return found


def _array(options: Sequence[Tracer], index: Tracer) -> Tracer:
    """It shares memory with the item, so each sees what is written to the other."""
    number = convert.asarray(np.arange(len(options)))[index].value
    form = functools.reduce(Form.shared_with, (x.form for x in options))
    kinds = {x.kind for x in options}
    return Choice(number, options, form).tracer(kinds.pop() if len(kinds) == 1 else Kind.GUARDED)


def _types(items: Sequence[object]) -> Iterator[Hashable]:
    """A key for each item. One whose type the data decides shares it only within a loop's rows."""
    start = 0
    for run, count in convert.evenly_spaced(items):
        if count > 1 and type(run) is Tracer and type(run.storage) is MixedRows:
            yield from [start] * count
        else:
            for place, x in enumerate(items[start : start + count], start):
                is_uncertain = convert.mixed(x) or narrowing.is_marked(x)
                yield place if is_uncertain else (convert.is_weak(x), str(convert.promotes_as(x)))
        start += count


def _case(items: Sequence[Numeric], places: Sequence[int], index: Tracer) -> tuple[Value, Numeric]:
    """Whether the index is one of the places, and the item if so."""
    numbers = np.full(len(items), -1)
    numbers[places] = range(len(places))
    number = convert.asarray(numbers)[index]
    own = [items[place] for place in places]
    found = own[0] if len(own) == 1 else _look_up(own, number)
    return (number >= 0).value, found


def _require_room(when: Value, x: object, dtype: np.dtype, is_weak: bool) -> None:
    """Python runs the call if it takes an item that a scalar of this dtype cannot stand for."""
    own = convert.result_type(x)
    if own.kind in "iu" and dtype.kind in "fc":
        narrowing.require_53_bits(current(), convert.asarray(x).value, when)
    is_lost = own.kind == "b" or not (is_weak or dtype.kind in "iuf")
    if is_lost and convert.is_weak(x):
        current().exit(when, "the data decides the type of an item of a list")


def _look_up(items: Sequence[Numeric], index: Tracer) -> Tracer:
    table = convert.asarray(list(items))
    rows, count = next(convert.evenly_spaced(items))
    if count == len(items) and type(rows) is Tracer and type(own := rows.storage) is MixedRows:
        is_python = Tracer(own.is_python, rows.layout)[index].value
        one = MixedRows(rows[index].value, is_python, own.python)
        return Tracer(one, Layout((), ()), Kind.SCALAR)
    kind = Kind.LIST if all(map(convert.is_weak, items)) else Kind.GUARDED
    return Tracer(table.storage, table.layout, kind)[index]
