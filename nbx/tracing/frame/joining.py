"""One state in place of those that several paths end in, and the memory that its arrays may share.

A joined array is a copy. It is linked to each array that it is on some path, and if one of them is
written and the other then used, the join is given up.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import field
from typing import Any

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Type, Value
from nbx.ops.elementwise import full
from nbx.tracing.frame.frame import Reached, State, Variable
from nbx.tracing.frame.patterns import (
    DEAD,
    Array,
    Dead,
    Leaf,
    Mismatch,
    Node,
    Pattern,
    Scalar,
    Varied,
)
from nbx.tracing.frame.regions import Contents, Region
from nbx.tracing.frame.unifying import Reader
from nbx.tracing.freezing import Decline
from nbx.tracing.python import sameness
from nbx.tracing.trace import Site
from nbx.tracing.tracer import Tracer
from nbx.tracing.views.storage import Storage


@dataclass(frozen=True)
class Template:
    """A pattern for each place of a state."""

    region: Region = field(compare=False)
    patterns: Mapping[Hashable, Pattern]

    @staticmethod
    def of(region: Region, reader: Reader, states: Sequence[State]) -> Template:
        found = Template(region, dict.fromkeys((key for x in states for key in x), Dead()))
        for state in states:
            found = found._covering(reader, state)
        return found

    def widened(self, reader: Reader, before: State, state: State) -> Template:
        """To cover one more state. `before` is one that it covers already."""
        if state.keys() <= self.patterns.keys():
            return self._covering(reader, state)
        more = {key: Dead() for key in state if key not in self.patterns}
        found = Template(self.region, {**self.patterns, **more})
        return found._covering(reader, before)._covering(reader, state)

    def _covering(self, reader: Reader, state: State) -> Template:
        reader.seen.clear()
        patterns = {}
        for key, pattern in self.patterns.items():
            try:
                patterns[key] = reader.unified(pattern, reader.pattern(self._value(state, key)))
            except Mismatch as mismatch:
                patterns[key] = self._failed(reader, key, str(mismatch))
        return Template(self.region, patterns)

    def _failed(self, reader: Reader, key: Hashable, reason: str) -> Pattern:
        """It is not known which captured variables are live, so for those the failure can wait."""
        name, frame = self.region.name(key), self.region.frame
        is_captured = type(key) is Contents and any(id(x) == key.owner for x in frame.captured)
        if is_captured and self.region.may_put_off:
            return Node(tuple, (reader.unjoined(reason),))
        if type(key) is Variable and key.name in frame.outline.saved and self.region.may_put_off:
            return reader.unjoined(reason)
        raise Decline(f"{name} {reason}", self.region.site.location, may_pass=True)

    def _value(self, state: State, key: Hashable) -> object:
        if key in state:
            return state[key]
        if type(key) is Contents:
            return self.region.heap.contents[key.owner]
        return False if type(key) is Reached else DEAD

    def leaves(self, state: State) -> list[tuple[Leaf, Any]]:
        pairs = self.patterns.items()
        return [leaf for key, pattern in pairs for leaf in pattern.leaves(self._value(state, key))]

    @property
    def kinds(self) -> list[Leaf]:
        return [leaf for pattern in self.patterns.values() for leaf, _ in pattern.leaves(DEAD)]

    @property
    def arrays(self) -> int:
        return sum(type(leaf) not in (Scalar, Varied) for leaf in self.kinds)

    @property
    def blurred(self) -> int:
        """How many arrays have lost their order or class, other than in a branch."""
        return sum(type(leaf) is Array and None in leaf.form.blurs for leaf in self.kinds)

    @property
    def types(self) -> list[Type]:
        return [type_ for leaf in self.kinds for type_ in leaf.types]

    def parts(self, state: State) -> list[Value]:
        """The state's trace must be open."""
        return [part for leaf, x in self.leaves(state) for part in parts_of(leaf, x)]

    def stand_ins(self, values: Iterator[Value]) -> list[Tracer]:
        """One for each leaf."""
        return [leaf.stand_in([next(values) for _ in leaf.types]) for leaf in self.kinds]

    def build(self, stand_ins: Iterable[object]) -> State:
        leaves = iter(stand_ins)
        return {key: pattern.build(leaves) for key, pattern in self.patterns.items()}


def parts_of(leaf: Leaf, x: object) -> Sequence[Value]:
    sameness.note_joined(x)
    return [full(shape, 0, dtype) for shape, dtype in leaf.types] if x is DEAD else leaf.parts(x)


@dataclass(frozen=True)
class Sharing:
    """By number, the leaves that may share memory with an older array, or with each other."""

    older: frozenset[tuple[int, Storage]] = frozenset()
    pairs: frozenset[tuple[int, int]] = frozenset()

    @staticmethod
    def of(leaves: Sequence[tuple[Leaf, Any]]) -> Sharing:
        """On one path, whose trace is closed."""
        arrays = {
            n: x.storage
            for n, (leaf, x) in enumerate(leaves)
            if type(leaf) is Array and x is not DEAD
        }
        roots = {n: x.roots for n, x in arrays.items()}
        return Sharing.among({n: x.reach for n, x in arrays.items()}, roots)

    @staticmethod
    def among(reach: Mapping[int, Set[Storage]], roots: Mapping[int, Set[Storage]]) -> Sharing:
        return Sharing(
            frozenset((n, x) for n in roots for x in reach[n] if x.trace.is_open),
            frozenset((m, n) for m, n in itertools.combinations(roots, 2) if roots[m] & reach[n]),
        )

    def __or__(self, other: Sharing) -> Sharing:
        return Sharing(self.older | other.older, self.pairs | other.pairs)

    def link(self, stand_ins: Sequence[Tracer] | Mapping[int, Tracer], site: Site) -> None:
        for n, storage in self.older:
            stand_ins[n].storage.link(storage, site)
        for m, n in self.pairs:
            stand_ins[m].storage.link(stand_ins[n].storage, site)

    def link_views(self, stand_ins: Mapping[int, Tracer], site: Site) -> None:
        """For a join that cannot say which of the caller's arrays a result is."""
        self.link(stand_ins, site)
        for n, storage in self.older:
            if storage.input:
                stand_ins[n].storage.joined_at = site
