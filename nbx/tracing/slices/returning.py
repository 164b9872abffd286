"""A result with a live length leaves its function as a container: an array, and where to cut it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbx.errors import ShapeError, UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Value
from nbx.ops import reductions
from nbx.ops.elementwise import apply
from nbx.tracing import convert, tracer, trees
from nbx.tracing.adoption import DeviceBacked
from nbx.tracing.slices.live import Live
from nbx.tracing.slices.windows import Window
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback

_RAGGED = (
    "the elements of a vmap give results of different lengths, which cannot be stacked; reduce "
    "each, or write it into an array of a fixed size, as in out[: len(x)] = x"
)


class _Cuts(NamedTuple):
    """The step along each live axis, and whether no other array views the memory."""

    steps: tuple[tuple[int, int], ...]
    is_alone: bool


@dataclass
class Padded:
    """`parts` are the array, and a start and a length for each live axis."""

    cuts: _Cuts
    parts: Sequence[Tracer | np.ndarray | DeviceBacked | int]


def _put_together(
    cuts: _Cuts, parts: Sequence[Tracer | np.ndarray | DeviceBacked | int]
) -> Padded | np.ndarray | DeviceBacked:
    if not isinstance(base := parts[0], np.ndarray | DeviceBacked):
        return Padded(cuts, parts)
    key = [slice(None)] * base.ndim
    for (axis, step), start, length in zip(cuts.steps, parts[1::2], parts[2::2], strict=True):
        stop = start + length * step  # type: ignore[operator]
        key[axis] = slice(start, stop if stop >= 0 else None, step) if length else slice(0)
    found = base[tuple(key)]
    if not (cuts.is_alone and isinstance(found, np.ndarray)):
        return found
    # A small result must not keep a large buffer alive.
    if found.flags.forc and 2 * found.size >= base.size:
        return found
    (copy := found.copy("K")).flags.writeable = found.flags.writeable
    return copy


trees.register(Padded, lambda x: (x.parts, x.cuts), _put_together)


def padded(result: object) -> Any:
    """The result of a whole call. A view is cut from the memory that it views."""
    leaves, structure = trees.flatten(result)
    if Live not in map(type, leaves):
        return result
    arrays = [x.base if type(x) is Live else x for x in leaves]
    views = Counter(x.storage.base for x in arrays if type(x) is Tracer)
    packed: dict[Hashable, Tracer] = {}
    sources: list[Tracer] = []

    def of_leaf(x: object) -> object:
        if type(x) is not Live:
            return x
        base, own = x.base, x.windows
        is_alone = views[base.storage.base] == 1 and not base.storage.base.input
        if is_alone:
            base, own = _copy(x), x.packed_windows
            base = base.viewed(base.layout, read_only=x.base.kind is Kind.READ_ONLY)
        elif masks := {n: y.mask for n, y in own.items() if y.mask}:
            every = {n: Window.picked_by(y) for n, y in masks.items()}
            key = base.storage, base.layout, *masks.items()
            is_viewed = key not in packed and any(_overlaps(base, y) for y in sources)
            if is_viewed or any(_is_other_lens(base, y) for y in arrays):
                raise Fallback("two of its results are different views of what a mask picks")
            sources.append(base)
            base = (
                packed[key] if key in packed else packed.setdefault(key, _copy(Live(base, every)))
            )
        ends = (
            tracer.of_kind(y, Kind.WEAK) for each in own.values() for y in (each.start, each.length)
        )
        return Padded(_Cuts(tuple((n, y.step) for n, y in own.items()), is_alone), [base, *ends])

    return structure.unflatten(map(of_leaf, leaves))


def _overlaps(x: Tracer, y: Tracer) -> bool:
    return x.storage is y.storage and x.layout.overlaps(y.layout)


def _is_other_lens(x: Tracer, y: object) -> bool:
    return type(y) is Tracer and y.storage is not x.storage and y.storage.base is x.storage.base


def _copy(x: Live) -> Tracer:
    made = tracer.array(x.padded(), x.base.form.order, x.base.storage.is_swapped)
    made.is_map = False if x.base.is_map is False else None
    return made


def padded_element(result: object) -> object:
    """The result for one element of a `vmap`. Lengths have its rank, so they take its out axis."""

    def of_leaf(x: object) -> object:
        if type(x) is not Live:
            return x
        x.settle()
        lengths = [convert.asarray(x.sizes[n])[(*[None] * x.ndim, ...)] for n in x.windows]
        return Padded(_Cuts(tuple((n, 1) for n in x.windows), True), [_copy(x), *lengths])

    return trees.mapped(of_leaf, result) if Live in map(type, trees.flatten(result)[0]) else result


def stacked(structure: trees.Structure, batches: Sequence[object], axes: Sequence[object]) -> Any:
    """The result of a `vmap`. As for `np.stack`, every element must have the same lengths."""
    out_axes = {id(x): axis for x, axis in zip(batches, axes, strict=True)}

    def of_leaf(x: object) -> object:
        if type(x) is not Padded:
            return x
        base, *lengths = x.parts
        at = base.ndim if (axis := out_axes[id(base)]) is None else axis % base.ndim  # type: ignore[operator, union-attr]
        places = [n + (n >= at) for n, _ in x.cuts.steps]
        pairs = zip(places, lengths, strict=True)
        own = {n: Window.of(_common(y.value), base.shape[n], is_bulk=True) for n, y in pairs}  # type: ignore[union-attr]
        return Live(base, own, is_own=True)  # type: ignore[arg-type]

    leaves, nesting = trees.flatten_until(structure.unflatten(batches), lambda x: type(x) is Padded)
    return nesting.unflatten(map(of_leaf, leaves))


def _common(lengths: Value) -> Value:
    longest = reductions.over_all("maximum", lengths, 0)
    current().check(apply("not_equal", lengths, longest, dtype=bool), ShapeError, _RAGGED)
    return longest


def require_fixed(structure: trees.Structure) -> None:
    """For a result that is computed a chunk at a time."""
    if structure.type is Padded:
        raise UnsupportedError("a Dask array cannot have a length that depends on the data")
    for child in structure.children():
        require_fixed(child)
