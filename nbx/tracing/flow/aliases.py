"""Finds the results of a call that share memory: with the caller's arrays, or with each other."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, full, scalar_constant
from nbx.ops.reductions import over_all
from nbx.tracing import freezing
from nbx.tracing.python import sameness
from nbx.tracing.trace import Site, current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import forms, orders
from nbx.tracing.views.choice import Choice
from nbx.tracing.views.storage import Lens, Storage

# More views of one storage than this are taken to overlap, which saves comparing every pair.
_MOST_COMPARED = 16
# Each branch that is split, to keep a result's order and flags, may double the paths.
_MOST_SPLITS = 4


@dataclass(frozen=True)
class Alias:
    """A result as a view, whose `layout` starts at `offset`.

    It is of the input `owner`, or else of a new `memory`, for which `owner` is the number of the
    first result that views it.
    """

    owner: Value | int
    layout: Layout
    dtype: np.dtype
    is_writable: bool
    offset: Value
    memory: Value | None = None

    @property
    def values(self) -> list[Value]:
        """What may differ between the paths through a function."""
        return [self.offset, self.memory] if self.memory else [self.offset]

    @property
    def is_all(self) -> bool:
        """Whether it is its new memory, just as that is stored."""
        stored = self.memory and (Layout.contiguous(self.memory.shape), self.memory.dtype)
        return self.is_writable and stored == (self.layout, self.dtype)

    def with_values(self, values: Iterator[Value]) -> Alias:
        return replace(self, offset=next(values), memory=self.memory and next(values))

    def is_like(self, other: Alias) -> bool:
        alike = self.with_values(itertools.cycle(other.values)) == other
        return alike and [x.type for x in self.values] == [x.type for x in other.values]


def find(leaves: Sequence[object]) -> dict[int, Alias]:
    """By the number of each leaf that is such a result."""
    groups: dict[Storage, dict[int, Tracer]] = defaultdict(dict)
    for number, x in enumerate(leaves):
        if type(x) is Tracer and not x.is_scalar:
            groups[x.storage.base][number] = x
    return {
        number: alias
        for base, views in groups.items()
        if base.input or _may_overlap(list(views.values()))
        for number, x in views.items()
        if (alias := _alias(x, base.input or min(views)))
    }


def keep_shared(leaves: Sequence[object]) -> None:
    """A join copies, so it is split where a result would lose memory that it shares.

    Where it cannot be, Python runs each call in which two results may be one.
    """
    arrays = [x for x in leaves if type(x) is Tracer and not x.is_scalar]
    bases = dict.fromkeys(x.storage.base for x in arrays)
    blurred = {base.blurred_at for base in bases if base.blurred_at}
    doubtful = [x for x in arrays if _is_doubtful(x)]
    sites = {site for x in doubtful for site in x.storage.base.blurs}
    blurred.update(() if None in sites else filter(None, sites))
    if sum(type(x) is Site for x in current().recording.frozen | blurred) <= _MOST_SPLITS:
        freezing.freeze(blurred)
    if doubtful:
        freezing.freeze([freezing.FORMS])
        raise Fallback("nbx cannot be sure of a result's order in memory, or of its class")
    orders.require_certain_sharing(arrays)
    sameness.require_one_nan(leaves)
    for base in bases:
        if type(base) is Choice:
            _require_unshared(base, arrays)
        others = (base.aliases or {}).items()
        shared = {x: site for x, site in others if x in bases and not _is_tracked(base, x)}
        if base.joined_at:
            shared |= {x: base.joined_at for x, _ in others if x.input}
        freezing.freeze(shared.values())
        for other in shared:
            current().exit(
                _may_be_equal(base, other), "the data decides which results share memory"
            )


def _is_doubtful(x: Tracer) -> bool:
    return x.is_map is None or bool(x.storage.base.blurs and forms.has_order(x.shape))


def _require_unshared(choice: Choice, results: Sequence[Tracer]) -> None:
    """A part of the chosen array comes back as a copy, so nothing else may have its memory."""
    views = [x for x in results if x.storage.base is choice]
    others = {root for x in results if x.storage.base is not choice for root in x.storage.roots}
    for n, option in enumerate(choice.options):
        if _may_overlap(views) or any(x.input or x in others for x in option.storage.roots):
            current().exit(choice.is_chosen(n), "the data decides which array a result views")


def _may_be_equal(x: Storage, y: Storage) -> Value:
    if x.type != y.type or x.input or y.input:
        return full((), True, bool)
    differs = apply("not_equal", x.value, y.value, dtype=bool)
    is_number = apply("equal", x.value, x.value, dtype=bool)
    return apply(
        "logical_not", over_all("logical_or", apply("logical_and", differs, is_number), False)
    )


def _is_tracked(x: Storage, y: Storage) -> bool:
    """Whether the epilogue knows when one is the other."""
    return bool((x.origin and y.input) or (x.input and y.origin))


def _may_overlap(views: Sequence[Tracer]) -> bool:
    if len(views) > _MOST_COMPARED or any(map(_is_broadcast, views)):
        return True
    return any(
        Lens in (type(x.storage), type(y.storage)) or x.layout.overlaps(y.layout)
        for x, y in itertools.combinations(views, 2)
    )


def _is_broadcast(x: Tracer) -> bool:
    """Such a view overlaps itself, and a copy of it could be far larger than its memory."""
    return any(n > 1 and not stride for n, stride in zip(x.shape, x.layout.strides, strict=True))


def _alias(x: Tracer, owner: Value | int) -> Alias | None:
    if (address := x.storage.address(x.layout)) is None:
        if type(x.storage.base) is Choice:
            return None  # See `_require_unshared`.
        raise Fallback("nbx cannot tell where a result lies in the array that it views")
    layout, shift = address
    offset = full((), layout.offset, np.int64)
    offset = offset if scalar_constant(shift) == 0 else apply("add", offset, shift)
    memory = x.storage.base.value if isinstance(owner, int) else None
    is_writable = x.kind is not Kind.READ_ONLY
    return Alias(owner, replace(layout, offset=0), x.numpy_dtype, is_writable, offset, memory)
