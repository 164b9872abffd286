"""A function's control flow: its loops, the order of its blocks, and the variables live at each.

A block's label is its place in that order. Every jump goes forward, each loop is one run of labels,
and a jump back to the start of a loop goes instead to its latch, which is the last of them.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from nbx.tracing.frame.basic_blocks import Block, End, Function, Unknown

Label = int


class Outline:
    def __init__(self, function: Function) -> None:
        self.function = function
        self._sources: dict[Block, list[Block]] = defaultdict(list)
        for block in function.blocks:
            for successor in block.successors:
                self._sources[successor].append(block)
        self._back_edges = _back_edges(function.blocks[0])
        order = self._topological()
        self._loops = self._natural_loops(order)
        # It would see only the variables that are live, which will do for the text of an error.
        if any(block.is_introspective for block in order if block not in self.noreturn):
            raise Unknown
        self._arrange(order)
        self.live = self._liveness()
        usual = _closure(order[:1], lambda block: block.targets)
        labels = self._labels.items()
        self.handling = {n for (x, is_latch), n in labels if not (is_latch or x in usual)}
        """The labels of the blocks that only an error leads to."""
        self.saved = {name for block in order for name in block.saves}

    def _topological(self) -> list[Block]:
        """As near to the order of the source as can be."""
        blocks = self.function.blocks
        places = {block: n for n, block in enumerate(blocks)}
        awaited = Counter(target for block in blocks for target in self._onward(block))
        order, ready = [], [0]
        while ready:
            order.append(block := blocks[heapq.heappop(ready)])
            for target in self._onward(block):
                awaited[target] -= 1
                if not awaited[target]:
                    heapq.heappush(ready, places[target])
        return order

    def _onward(self, block: Block) -> list[Block]:
        return [target for target in block.successors if (block, target) not in self._back_edges]

    def _natural_loops(self, order: Sequence[Block]) -> dict[Block, set[Block]]:
        """By their headers. Code that can only raise counts as part of the loop that it leaves."""
        loops: dict[Block, set[Block]] = {}
        for last, header in self._back_edges:
            body = _closure([last], partial(self._sources_within, header))
            if order[0] in body:
                raise Unknown  # The loop has another way in.
            loops.setdefault(header, {header}).update(body)
        ends = [*loops, *(block for block in order if block.end is End.RETURN)]
        returning = _closure(ends, lambda x: [y for y in self._sources[x] if x in y.targets])
        self.noreturn = set(order) - returning
        for block in (block for block in order if block in self.noreturn):
            for body in loops.values():
                if body.issuperset(self._sources[block]):
                    body.add(block)
        return loops

    def _sources_within(self, header: Block, block: Block) -> list[Block]:
        return [] if block is header else self._sources[block]

    def _arrange(self, order: Sequence[Block]) -> None:
        ranks = {block: n for n, block in enumerate(order)}

        def nest(block: Block) -> list[float]:
            return sorted(ranks[header] for header, body in self._loops.items() if block in body)

        places = [([*nest(block), ranks[block]], block, False) for block in order]
        places += [([*nest(header), math.inf], header, True) for header in self._loops]
        places.sort(key=lambda place: place[0])
        self.blocks = [block for _, block, _ in places]
        """By label. A latch has its loop's header."""
        self._labels = {(block, is_latch): n for n, (_, block, is_latch) in enumerate(places)}
        self.latches = {self._labels[x, False]: self._labels[x, True] for x in self._loops}
        """By the label of each loop's header."""
        self.exit: Label = len(places)

    def label(self, source: Block, target: Block) -> Label:
        """Where a jump goes."""
        return self._labels[target, (source, target) in self._back_edges]

    def _liveness(self) -> list[frozenset[str]]:
        """By label, the variables that may be read before they are set."""
        live: dict[Block, frozenset[str]] = dict.fromkeys(self.blocks, frozenset())
        before = None
        while live != before:
            before = dict(live)
            for block in reversed(self.blocks):
                later = frozenset().union(*(live[target] for target in block.targets))
                handled = live[block.handler.block] if block.handler else ()
                live[block] = (later - block.writes).union(block.reads, block.saves, handled)
        return [*(live[block] for block in self.blocks), frozenset()]


def _closure(blocks: Iterable[Block], neighbours: Callable[[Block], list[Block]]) -> set[Block]:
    waiting = list(found := set(blocks))
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def _back_edges(entry: Block) -> set[tuple[Block, Block]]:
    edges, seen, path = set(), {entry}, {entry: iter(entry.successors)}
    while path:
        block = next(reversed(path))
        if (target := next(path[block], None)) is None:
            del path[block]
        elif target in path:
            edges.add((block, target))
        elif target not in seen:
            seen.add(target)
            path[target] = iter(target.successors)
    return edges
