"""A list that a loop only appends to, the same number of times each step, is a stack of results."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops import reductions
from nbx.tracing import convert, long_lists, narrowing, tracer
from nbx.tracing.frame import heap
from nbx.tracing.frame.patterns import Array, Leaf, Mismatch, OneOf, Pattern, Scalar, Varied
from nbx.tracing.frame.unifying import Reader
from nbx.tracing.freezing import Decline
from nbx.tracing.mixed import MixedRows
from nbx.tracing.tracer import Kind, Tracer


class Appender(heap.Walked):
    """Takes the list's place in the body, which must not see the items of other steps."""

    __nbx_type__ = list

    def __init__(self) -> None:
        self.items: list[object] = []

    def append(self, item: object) -> None:
        self.items.append(item)

    def _refuse(self, *_: object) -> NoReturn:
        raise Decline("it reads a list that it also appends to")

    __getattr__ = __len__ = __iter__ = __getitem__ = __setitem__ = __delitem__ = _refuse
    __eq__ = __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __repr__ = _refuse


class Appended:
    """What one step appends to a list. Its trace is closed."""

    def __init__(self, items: Sequence[object], reader: Reader) -> None:
        reader.seen.clear()
        try:
            self.patterns: list[Pattern] = [reader.pattern(item) for item in items]
        except Mismatch as mismatch:
            raise Decline(f"it appends what {mismatch}") from None
        pairs = zip(self.patterns, items, strict=True)
        self.leaves = [(_as_row(leaf), x) for p, item in pairs for leaf, x in p.leaves(item)]
        self.kinds = [leaf for leaf, _ in self.leaves]
        # Items that are alike lie side by side, so that the list is one view of one stack.
        is_alike = all(x == self.kinds[0] for x in self.kinds)
        self.width = max(len(self.kinds), 1) if is_alike else 1
        self.int_flags = [*filter(None, (narrowing.when_int(x) for _, x in self.leaves))]

    def values(self) -> list[Value]:
        """Each has `width` items. The step's trace must be open."""
        items = [x for _, x in self.leaves]
        rows = [convert.value(items[n : n + self.width]) for n in range(0, len(items), self.width)]
        starts = range(0, len(items), self.width)
        mixed = (n for n in starts if type(leaf := self.kinds[n]) is Scalar and leaf.is_mixed)
        flags = [_python_flags(items[n : n + self.width]) for n in mixed]
        return [*rows, *flags, *self.int_flags]

    def stacks(self, values: Iterator[Value]) -> list[Tracer]:
        """For each leaf, the array that holds it."""
        rows = [(leaf, next(values)) for leaf in self.kinds[:: self.width]]
        found = [_stack(leaf, x, values) for leaf, x in rows]
        # A list with no float in it would make an array of ints.
        for _ in self.int_flags:
            are_ints = reductions.over_all("logical_and", next(values), False)
            narrowing.leave_ints(are_ints, "a list has")
        return [stack for stack in found for _ in range(self.width)]

    def items(self, stacks: Sequence[Tracer], steps: int) -> Iterable[object]:
        is_flat = self.width == len(self.kinds) and all(isinstance(x, Leaf) for x in self.patterns)
        if is_flat and steps >= long_lists.LONG:
            return long_lists.Rows(
                partial(_row, stacks[0], self.kinds[0]), steps * self.width
            ).items
        rows = (
            _row(stack, leaf, step * self.width + n % self.width)
            for step in range(steps)
            for n, (stack, leaf) in enumerate(zip(stacks, self.kinds, strict=True))
        )
        return (pattern.build(rows) for _ in range(steps) for pattern in self.patterns)


def _python_flags(items: Sequence[Tracer]) -> Value:
    storages = [*filter(None, map(convert.mixed, items))]
    for x in storages:
        if x.number.dtype.kind == "i" and x.type.dtype.kind in "fc":
            narrowing.require_exact(tracer.of_kind(x.number, Kind.WEAK))
    return convert.value([tracer.result(x.is_python) for x in storages])


def _stack(leaf: Leaf, rows: Value, flags: Iterator[Value]) -> Tracer:
    if type(leaf) is not Scalar or leaf.numpy is None or leaf.python is None:
        return tracer.array(rows)
    return Tracer(MixedRows(rows, next(flags), leaf.python), Layout.contiguous(rows.shape))


def _as_row(leaf: Leaf) -> Leaf:
    """A scalar that is only sometimes NumPy's is kept as that, if its dtype loses nothing."""
    leaf = leaf.array if type(leaf) is OneOf else leaf.usual if type(leaf) is Varied else leaf
    if type(leaf) is Array and leaf.form.order:
        raise Decline("it appends an array that is not in C order; append a copy")
    if type(leaf) is Scalar and leaf.may_be_int and not (leaf.is_mixed and leaf.python == np.int64):
        raise Decline("it appends an int on some paths and a float on others", may_pass=True)
    if type(leaf) is Scalar and leaf.may_be_real:
        raise Decline("it appends a complex number on only some paths", may_pass=True)
    if type(leaf) is not Scalar or leaf.numpy is None or leaf.python is None:
        return leaf
    if not np.can_cast(leaf.python, leaf.numpy):
        raise Decline(f"it appends {leaf} on only some paths", may_pass=True)
    return Scalar(leaf.numpy, leaf.python)


def _row(stack: Tracer, leaf: Leaf, number: int) -> Tracer:
    whole = stack.layout
    layout = Layout(whole.shape[2:], whole.strides[2:], number * whole.strides[1])
    if type(leaf) is Array:
        return Tracer(stack.storage, layout, leaf.kind)
    is_python = type(leaf) is Scalar and leaf.numpy is None
    return Tracer(stack.storage, layout, Kind.WEAK if is_python else Kind.SCALAR)
