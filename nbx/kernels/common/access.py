"""Finds out how fused work walks through memory, by running it once on symbolic indices."""

import math
from collections.abc import Callable, Iterator, Sequence

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Div, Index, Mod, Point, Var, unravel

Body = Callable[[Builder, Point], object]

# The cost, in simple instructions, of one lane that must be moved on its own.
_STRIDED, _IRREGULAR = 1.5, 4.0
# And of one that only repeats its neighbour.
_SHUFFLED = 0.5


@dataclass(frozen=True)
class Run:
    """Adjacent axes that can be walked as one.

    `scatter` is the extra cost of each element when a vector, or a warp, lies along the run.
    """

    axes: tuple[int, ...]
    size: int
    scatter: float

    def cost(self, lanes: int) -> float:
        """The cost of an element with vectors along this run, of which one may be part empty."""
        return 4 * math.ceil(self.size / lanes) / self.size + self.scatter


class Access:
    def __init__(self, shape: Shape, body: Body) -> None:
        self.shape = shape
        self._vars = [Var(size) for size in shape]
        b = Builder()
        body(b, tuple(map(Index.of, self._vars)))
        self._addresses = list(dict.fromkeys(b.addresses))
        self._positions = b.positions
        self._indices = [address for _, address in self._addresses] + b.positions
        sizes = [buffer.dtype.itemsize for buffer, _ in self._addresses]
        self.itemsize = max(sizes, default=4)
        self.least_itemsize = min(sizes, default=4)
        self.traffic = len(sizes)
        self.far_arrays = len({buffer for buffer, _ in self._addresses if buffer.is_far})

    def strides(self, axis: int) -> list[int | None]:
        return [address.stride(self._vars[axis]) for _, address in self._addresses]

    def order(self) -> list[int]:
        """The axes, from that along which the first array's elements lie closest."""
        strides = [next(iter(self.strides(axis)), None) for axis in range(len(self.shape))]
        return sorted(range(len(strides)), key=lambda axis: abs(strides[axis] or math.inf))

    def shared(self, axis: int) -> int:
        """How many of its addresses the next position along an axis has too."""
        pairs = zip(self._addresses, self.strides(axis), strict=True)
        following = {(buffer, address + stride) for (buffer, address), stride in pairs if stride}
        return len(following.intersection(self._addresses))

    def scatter(self, axis: int) -> float:
        # The parts of a complex number lie at a stride of 2, and are moved together.
        pairs = {(buffer, address + 1) for buffer, address in self._addresses}
        paired = pairs.intersection(self._addresses)
        total = 0.0
        for (buffer, address), stride in zip(self._addresses, self.strides(axis), strict=True):
            if stride == 2 and paired.intersection([(buffer, address), (buffer, address + 1)]):
                continue
            if stride is None:
                total += _SHUFFLED if _repeats(address, self._vars[axis]) else _IRREGULAR
            elif stride not in (0, 1):
                # Of two strided choices, the shorter stride makes better use of the caches.
                total += _STRIDED + math.log2(abs(stride)) / 16
        return total

    def runs(self, axes: Sequence[int], alone: Sequence[int] = ()) -> list[Run]:
        """`axes` merged wherever all addresses allow. Those in `alone` join no outer axis."""
        runs: list[Run] = []
        for axis in axes:
            if self.shape[axis] == 1:
                continue
            merged, size = (axis,), self.shape[axis]
            if runs and axis not in alone and self._continues(runs[-1].axes[-1], axis):
                outer = runs.pop()
                runs.append(Run(outer.axes + merged, outer.size * size, self.scatter(axis)))
            else:
                runs.append(Run(merged, size, self.scatter(axis)))
        return runs

    def periods(self) -> Iterator[tuple[int, int]]:
        """Each axis along which an address wraps round a whole number of times, and how soon."""
        atoms = (atom for _, address in self._addresses for atom in address.terms)
        for digit in (atom for atom in atoms if isinstance(atom, Div | Mod)):
            for axis, var in enumerate(self._vars):
                if digit.of == Index.of(var) and not self.shape[axis] % digit.by:
                    yield axis, digit.by

    def cuts(self, run: Run) -> set[int]:
        """The places along a run at which a mask that depends on nothing else changes."""
        own, found = {self._vars[axis] for axis in run.axes}, set()
        for index in self._positions:
            if index.low < 0 <= index.high and own.issuperset(index.terms):
                step = index.terms[self._vars[run.axes[-1]]]
                found.add(-(index.const // step) if step > 0 else index.const // -step + 1)
        return found

    def _continues(self, outer: int, inner: int) -> bool:
        for index in self._indices:
            step = index.stride(self._vars[inner])
            if step is None or index.stride(self._vars[outer]) != step * self.shape[inner]:
                return False
        return True

    def point(self, runs: Sequence[Run], indices: Sequence[Index]) -> Point:
        """The position with these indices along these runs, and 0 along any other axis."""
        point = [ZERO] * len(self.shape)
        for run, index in zip(runs, indices, strict=True):
            pieces = unravel(index, [self.shape[axis] for axis in run.axes])
            for axis, piece in zip(run.axes, pieces, strict=True):
                point[axis] = piece
        return tuple(point)


def _repeats(address: Index, var: Var) -> bool:
    """Whether it takes each of some adjacent elements a few times, as `var` rises."""
    (atom, step), *others = (x for x in address.terms.items() if var in Index.of(x[0]).variables())
    return (
        not others
        and abs(step) == 1
        and isinstance(atom, Div)
        and atom.by in (2, 4, 8)
        and atom.of.stride(var) == 1
    )


SINGLE = Run((), 1, 0.0)


def best_last(runs: Sequence[Run], lanes: int) -> list[Run]:
    """The runs with the best one for vectors moved to the end."""
    best = min(reversed(runs), key=lambda run: run.cost(lanes), default=SINGLE)
    return [*(run for run in runs if run is not best), best]
