"""Which elements of an array one read or write touches."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from nbx.compiler.loops.facts import Facts
from nbx.compiler.loops.linear import Linear, positions, through
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape, Value
from nbx.ir.index import Var
from nbx.ops import indexed, views
from nbx.ops.indexed import Gather, Update
from nbx.ops.views import Coordinate, View


@dataclass(frozen=True)
class Access:
    """Element `at` of a part of `shape` is element `point` of an array of shape `base`.

    Unless it `is_exact`, some coordinate stands for anywhere along its axis.
    """

    shape: Shape
    at: Sequence[Linear]
    base: Shape
    point: Sequence[Linear]
    is_exact: bool = True

    @staticmethod
    def of(
        facts: Facts,
        view: View,
        base: Shape,
        batch: int,
        indices: Sequence[Value],
        in_bounds: bool = False,
    ) -> Access:
        """As a `Gather` or an `Update` picks from a view."""
        shape = indices[0].shape if indices else view.shape
        at, picks, is_exact = positions(shape), [], True
        for index, size in zip(indices, view.shape[batch:], strict=False):
            form = facts.element(index, at)
            if not (form and (in_bounds or facts.is_within(form, size))):
                form, is_exact = Linear.of(Var(size)), False
            picks.append(form)
        rest = len(view.shape) - batch - len(indices)
        point = through(view, (*at[:batch], *picks, *at[len(at) - rest :]))
        return Access(shape, at, base, point, is_exact)

    @property
    def scalars(self) -> set[Value]:
        return {x for index in self.point for x in index.scalars}

    @property
    def key(self) -> Hashable:
        """Exact accesses with one key have the same elements in the same order."""
        axes = [axis for index in self.at for axis in index.terms]
        parts = ((index.without(*axes), self._steps(index)) for index in self.point)
        return self.shape, self.base, *parts

    def _steps(self, index: Linear) -> tuple[int, ...]:
        return tuple(sum(index.terms.get(axis, 0) for axis in i.terms) for i in self.at)

    @property
    def _address(self) -> Linear:
        strides = (math.prod(self.base[axis + 1 :]) for axis in range(len(self.base)))
        return sum(map(Linear.__mul__, self.point, strides), Linear())

    def avoids(self, other: Access, facts: Facts) -> bool:
        pairs = [*zip(self.point, other.point, strict=True)] if self.base == other.base else []
        if len(pairs) != 1:
            pairs.append((self._address, other._address))
        return any(facts.is_nonzero(x - y) for x, y in pairs)

    def window(self) -> tuple[View, list[Value]] | None:
        """A view with an axis for each coordinate that slides, and the scalars that pick."""
        axes = [axis for index in self.at for axis in index.terms]
        sliding = [n for n, index in enumerate(self.point) if index.scalars]
        sizes, starts, coordinates = [], [], []
        for n, (index, size) in enumerate(zip(self.point, self.base, strict=True)):
            steps, first = self._steps(index), index.without(*axes)
            reach = [step * (count - 1) for step, count in zip(steps, self.shape, strict=True)]
            back, room = sum(min(x, 0) for x in reach), size - sum(map(abs, reach))
            if room <= 0 or not (n in sliding or 0 <= first.const + back < room):
                return None  # The proof that it is in range holds only since no step is taken.
            if n in sliding:
                sizes.append(room)
                starts.append((first + back).value())
            slides = tuple(int(n == axis) for axis in sliding)
            coordinates.append(Coordinate(-back if n in sliding else first.const, slides + steps))
        return views.affine((*sizes, *self.shape), coordinates), starts

    def read(self, x: Value) -> Value | None:
        if not (window := self.window()):
            return None
        view, starts = window
        part = views.view(views.reshape(x, self.base), view.shape, view.coordinates)
        return indexed.gather(part, starts) if starts else part

    def written(self, x: Value, new: Value, combine: str | None = None) -> Value | None:
        """No element may be picked twice."""
        if not (window := self.window()):
            return None
        view, starts = window
        if view == views.identity(self.base) and not starts and not combine:
            return views.reshape(new, x.shape)
        return indexed.update(x, Update(self.base, view, 0, combine, bool(starts)), new, starts)


def viewed(x: Value) -> tuple[Value, View]:
    if x.node and isinstance(x.op, View):
        return x.node.operands[0], x.op
    return x, views.identity(x.shape)


def of_view(facts: Facts, x: Value) -> Access:
    return of_read(facts, Gather(0), [x])


def of_read(facts: Facts, op: Gather, operands: Sequence[Value]) -> Access:
    array, view = viewed(operands[0])
    return Access.of(facts, view, array.shape, op.batch_rank, operands[1:], op.in_bounds)


def of_write(facts: Facts, op: Update, indices: Sequence[Value]) -> Access:
    return Access.of(facts, op.region, op.base, op.batch_rank, indices, op.in_bounds)
