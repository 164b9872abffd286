"""Serial folds with any combining function. None needs an identity: each starts from its data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Point, as_index
from nbx.ir.scalar.elements import Element, constant, select
from nbx.kernels.common.evaluate import call
from nbx.kernels.common.sources import Array, Sink, Source, Variables, parts_last, store_each
from nbx.ops.reductions import Fold

State = Sequence[Element]

# A long fold is made of folds of about this length, so its error grows with the logarithm of its
# length, as that of a pairwise sum does.
_RUN = 32
SHORT_FOLD = 2 * _RUN


@dataclass(frozen=True)
class Folding:
    """A reduction or scan of the last `rank` axes of some sources.

    `combine` takes the position along the other axes, then an earlier and a later state. A schedule
    that keeps to that order may use `in_order`, if there is such a cheaper way.
    """

    sources: Sequence[Source]
    rank: int
    combine: Callable[[Builder, Point, State, State], State]
    sink: Sink
    in_order: Callable[[Builder, Point, State, State], State] | None = None

    @staticmethod
    def of(op: Fold, operands: Sequence[Source], sink: Sink, rank: int, seeds: int) -> "Folding":
        """After the arrays come `seeds` initial values, and then what the body captured."""
        arrays, rest = operands[: op.width], operands[op.width :]
        initial, captured = rest[:seeds], rest[seeds:]

        def combine(b: Builder, at: Point, x: State, y: State) -> State:
            return call(b, op.body, [*x, *y, *(value.load(b, at) for value in captured)])

        def seeded_sink(b: Builder, at: Point, state: State) -> None:
            sink(b, at, combine(b, at, [x.load(b, at) for x in initial], state))

        return Folding(arrays, rank, combine, seeded_sink if seeds else sink)

    @property
    def shape(self) -> Shape:
        return self.sources[0].shape

    @property
    def kept(self) -> int:
        return len(self.shape) - self.rank

    @property
    def work(self) -> int:
        """Roughly, for each element."""
        return sum(source.cost + 2 for source in self.sources)

    def load(self, b: Builder, at: Point) -> State:
        return [source.load(b, at) for source in self.sources]

    def folder(self, b: Builder, at: Point, lanes: int) -> "Folder":
        dtypes = [source.dtype for source in self.sources]
        return Folder(b, dtypes, lanes, lambda x, y: self.combine(b, at[: self.kept], x, y))

    def partials(self, parts: int) -> list[Array]:
        """Room for a state for each of `parts` and each kept position, in that order."""
        return [Array.new((parts, *self.shape[: self.kept]), x.dtype) for x in self.sources]

    def over(self, partials: Sequence[Array]) -> "Folding":
        """The same fold, along the first axis of `partials`."""
        return replace(self, sources=list(map(parts_last, partials)), rank=1)

    def carrying(self, totals: Sequence[Array], carries: Sequence[Array]) -> "Folding":
        """The scan of each chunk's total, which gives the next chunk its carry."""
        store = store_each(carries)
        return replace(self.over(totals), sink=lambda b, at, x: store(b, (at[-1], *at[:-1]), x))


@dataclass(frozen=True)
class Folder:
    b: Builder
    dtypes: Sequence[np.dtype]
    lanes: int
    combine: Callable[[State, State], State]

    def side_by_side(self, copies: int) -> "Folder":
        """Folds several states at once, which hides the latency of combining."""

        def combine(x: State, y: State) -> State:
            pairs = zip(self.split(x), self.split(y), strict=True)
            return [element for pair in pairs for element in self.combine(*pair)]

        return replace(self, dtypes=[*self.dtypes] * copies, combine=combine)

    def split(self, states: State) -> list[State]:
        width = len(self.dtypes)
        return [states[start : start + width] for start in range(0, len(states), width)]

    def fold(self, counts: Sequence[Index | int], item: Callable[[Point], State]) -> State:
        """Combine the items of a loop nest in order. Every count is at least 1."""
        if not counts:
            return item(())
        first, *inner = counts

        def rest(index: Index) -> State:
            return self.fold(inner, lambda at: item((index, *at)))

        return self._axis(as_index(first), rest, innermost=all(count == 1 for count in inner))

    def _axis(self, count: Index, item: Callable[[Index], State], innermost: bool) -> State:
        if count.high == 1:
            return item(ZERO)
        if count.high > SHORT_FOLD:

            def run(number: Index) -> State:
                first = number * _RUN
                length = (count - first).clamp(1, _RUN)
                return self._axis(length, lambda index: item(first + index), innermost)

            return self._axis((count + (_RUN - 1)) // _RUN, run, innermost=False)
        if innermost:
            state = Variables(self.b, item(ZERO), self.lanes)
            for index in self.b.loop(count, start=1):
                state.set(self.combine(state.get(), item(index)))
            return state.get()
        # Peeling the first item off an outer loop would copy the whole nest inside it.
        state = Variables(self.b, [constant(0, dtype) for dtype in self.dtypes], self.lanes)
        for index in self.b.loop(count):
            new = item(index)
            state.set(self.choose((index - 1,), self.combine(state.get(), new), new))
        return state.get()

    def choose(self, mask: Point, x: State, y: State) -> State:
        condition = self.b.holds(mask)
        return [select(condition, *pair) for pair in zip(x, y, strict=True)]
