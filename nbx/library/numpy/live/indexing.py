"""Indexing where the array or the result has a live length."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np

from nbx.errors import IndexingError
from nbx.ir.graph import Value
from nbx.library.numpy import keys
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike, arrayed, base_of, implements
from nbx.ops import views
from nbx.ops.elementwise import full
from nbx.tracing import adoption, convert, freezing, ranges, stacking, tracer
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import example_of
from nbx.tracing.slices import chunks, windows
from nbx.tracing.slices.chunks import Block, Chunks
from nbx.tracing.slices.live import Live, Operands, computed, elementwise, unchecked
from nbx.tracing.slices.masks import Mask
from nbx.tracing.slices.windows import INT, Window
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer

_ALL = slice(None)
# For `ufunc.at`: an operand that changes nothing, or None if a repeated one changes nothing more.
_HARMLESS: dict[np.ufunc, float | None] = {
    np.add: -0.0, np.subtract: 0, np.multiply: 1, np.divide: 1, np.bitwise_xor: 0,
    **dict.fromkeys([np.maximum, np.minimum, np.fmax, np.fmin, np.bitwise_or, np.bitwise_and]),
    **dict.fromkeys([np.logical_or, np.logical_and]),
}  # fmt: skip


def is_live_key(x: Tracer | Live, key: object) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    if Live in map(type, (x, *items)) or any(map(_is_traced_mask, map(_item, items))):
        return True
    if not any(map(_is_traced_slice, items)):
        return False
    if not all(map(_is_basic, items)):
        return any((windows.fixed_length(y) or 0) <= 0 for y in filter(_is_traced_slice, items))
    by_axis = [y for y in _expanded(key, x.ndim) if y is not None and y is not ...]
    return any(map(_is_live_slice, by_axis, base_of(x).shape))


def _item(item: object) -> keys.Item:
    return item if type(item) is Live or _is_basic(item) else keys.operand(item)


def _is_basic(item: object) -> TypeGuard[keys.Item]:
    if type(item := example_of(item)) is Tracer:
        return item.is_scalar and item.dtype.kind in "iu"
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_integer or item is None or item is ... or type(item) is slice


def _is_traced_mask(item: object) -> bool:
    return keys.is_mask(item) and (type(item) is Live or (item.size > 0 and item.known() is None))


def _is_traced_slice(item: object) -> TypeGuard[slice]:
    return type(item) is slice and not adoption.is_known(convert.without_scalars(item))


def _is_whole(item: object) -> bool:
    return type(item) is slice and item.start is None and item.stop is None and item.step is None


def _is_live_slice(item: keys.Item, size: int) -> bool:
    """Whether its length is traced. Outside a loop, `x[i : i + 3]` is taken to have all three."""
    if not _is_traced_slice(item):
        return False
    if (length := windows.fixed_length(item)) is None or not 0 < length <= size:
        return True
    start, trace = convert.value(item.start, INT), current()
    if not (trace.region and ranges.beyond(start, 0, size - length)):
        return False
    freezing.unfold(start)
    Speculation.current().has_overhangs |= freezing.OVERHANGS not in trace.recording.frozen
    return Speculation.current().has_overhangs


def _expanded(key: object, rank: int) -> list[keys.Item]:
    """With a slice for each axis that is left out. An ellipsis that stands for none is kept."""
    items = list(map(_item, key if isinstance(key, tuple) else (key,)))
    spare = keys.spare_axes(items, rank)
    at = next((n for n, x in enumerate(items) if x is ...), len(items))
    return items if not spare else [*items[:at], *[_ALL] * spare, *items[at + 1 :]]


def _place_of_picks(items: Sequence[object]) -> int:
    """Where the axes of the integers and arrays among some items go in the result."""
    found = keys.advanced(items)
    is_together = found and found[-1] - found[0] < len(found)
    return sum(x is not ... for x in items[: found[0]]) if is_together else 0


class _Masked:
    """What one mask picks, where the rest of an index is basic. Nothing is moved."""

    def __init__(self, x: Tracer | Live, items: Sequence[keys.Item], place: int) -> None:
        mask, before = arrayed(items[place]), items[:place]
        covered: list[slice | None] = [_ALL] * mask.ndim if mask.ndim else [None]
        self.view = (x if x.ndim else convert.asarray(x)[...])[
            (*before, *covered, *items[place + 1 :])
        ]
        self.axis = axis = sum(y is None or type(y) is slice for y in before)
        self.at, axes = _place_of_picks(items), range(axis, axis + len(covered))
        given = self.view, mask if mask.ndim else mask[None]
        operands = Operands(given, [range(self.view.ndim), axes], axes, IndexingError)
        self.windows, parts = operands.windows, chunks.whole(operands.windows)
        whole, flags = (block.value for block in operands.blocks(parts))  # type: ignore[union-attr]
        self.shape = whole.shape
        if flags.shape != (shape := whole.shape[axis : axes.stop]):
            raise IndexingError(f"a mask of shape {flags.shape} cannot index axes of shape {shape}")
        flags = chunks.zeroed(flags, {n - axis: parts[n] for n in axes if n in parts})
        flat = views.reshape(whole, (*whole.shape[:axis], flags.size, *whole.shape[axes.stop :]))
        own = {
            n - (len(axes) - 1) * (n > axis): y for n, y in self.windows.items() if n not in axes
        }
        own[axis] = Window.picked_by(Mask.of(views.reshape(flags, (flags.size,))))
        copy = tracer.array(flat, None, base_of(x).storage.is_swapped)
        self.flat = Live(copy, dict(sorted(own.items())))

    @staticmethod
    def of(x: Tracer | Live, items: Sequence[keys.Item]) -> "_Masked | None":
        others = [n for n, item in enumerate(items) if not _is_basic(item)]
        is_alone = len(others) == 1 and _is_traced_mask(items[others[0]])
        return _Masked(x, items, others[0]) if is_alone else None

    @property
    def result(self) -> Live:
        order = [n for n in range(self.flat.ndim) if n != self.axis]
        order.insert(self.at, self.axis)
        return self.flat.transposed(order)

    def get(self) -> Live:
        self.flat.is_own = True
        return self.result

    def put(self, value: AnyArrayLike) -> None:
        base_of(self.view).require_writable()
        if _loses_parts(value, self.flat.dtype) and not stacking.has_fixed_types():
            is_empty = convert.value(self.flat.sizes[self.axis] == 0)
            current().exit(is_empty, "NumPy may not warn of a complex store through an empty mask")
        self.result.assign(_converted(value, self.flat.dtype))
        new = tracer.array(views.reshape(self.flat.base.value, self.shape))
        self.view[...] = Live(new, self.windows) if self.windows else new


def _loses_parts(value: AnyArrayLike, dtype: np.dtype) -> bool:
    """Whether it is an array whose imaginary parts a store would drop."""
    if type(value) is not Live and (type(value) is not Tracer or value.is_scalar):
        return False
    return value.dtype.kind == "c" and dtype.kind not in "bc"


def _converted(value: AnyArrayLike, dtype: np.dtype) -> AnyArray:
    """As NumPy takes a value for an index with an array in it, even if nothing is picked."""
    return value if type(value) is Live else tracer.array(convert.value(value, dtype))


class _Located:
    """An index with no mask, as an index into the base and windows on what that picks."""

    def __init__(self, x: Tracer | Live, items: Sequence[keys.Item]) -> None:
        items = _without_masks(x, items)
        self.base, own = base_of(x), x.windows if type(x) is Live else dict[int, Window]()
        arrays = [item for item in items if not _is_basic(item)]
        self.key: list[keys.Item] = []
        self.has_arrays, self.is_gathered = bool(arrays), Live in map(type, arrays)
        kept: list[Window | None] = []
        axes = iter(enumerate(self.base.shape))
        for item in items:
            axis, size = next(axes) if keys.width(item) else (-1, 0)
            window = own.get(axis)
            if type(item) is slice and (window or _is_traced_slice(item)):
                whole = window or Window.of(size, size)
                kept.append(whole if _is_whole(item) else whole.sliced(item))
                item = _ALL
            elif item is None or type(item) is slice:
                kept.append(None)
            elif keys.width(item) and (window or self.is_gathered):
                item = _position(item, window or Window.of(size, size))  # type: ignore[arg-type, assignment]
            self.key.append(item)
        rank, self.at = max((y.ndim for y in arrays), default=0), _place_of_picks(items)  # type: ignore[union-attr]
        self.windows = {n + rank * (n >= self.at): y for n, y in enumerate(kept) if y}
        self.places = [n for n, item in enumerate(items) if not _is_basic(item)]
        self.arrays = [self.key[n] for n in self.places]
        self.labels = [range(self.at + rank - y.ndim, self.at + rank) for y in arrays]  # type: ignore[union-attr]

    def with_arrays(self, arrays: Sequence[Tracer]) -> tuple[keys.Item, ...]:
        new = dict(zip(self.places, arrays, strict=True))
        return tuple(new.get(n, item) for n, item in enumerate(self.key))

    def get(self) -> Tracer | Live:
        if not self.is_gathered:
            found = self.base[tuple(self.key)]
            return Live(found, self.windows) if self.windows else found
        operands, now = Operands(self.arrays, self.labels, (), IndexingError), self.base.value

        def read(parts: Chunks) -> Value:
            found = tracer.array(now)[self.with_arrays(operands.blocks(parts))].value  # type: ignore[arg-type]
            return Block(found, self.windows, parts).read() if self.windows else found

        own = operands.windows | {n: x.fresh for n, x in self.windows.items()}
        return computed(read, dict(sorted(own.items())), is_checked=True)

    def put(self, value: AnyArrayLike) -> None:
        if self.is_gathered:
            dtype = self.base.dtype
            self.scatter(operator.setitem, _converted(value, dtype).astype(dtype), None)
        elif not self.windows:
            self.base[tuple(self.key)] = value
        else:
            (part := self.get()).assign(value)
            if self.has_arrays:
                self.base[tuple(self.key)] = part.base

    def scatter(self, write: Callable[..., None], value: AnyArray, filler: float | None) -> None:
        """What is not live writes the `filler` to the first element, or with None is a repeat."""
        self.base.require_writable()
        target = self.get()
        if self.windows:
            raise target.refusal()
        value = target.fitted(value)
        labels = [*self.labels, range(target.ndim - value.ndim, target.ndim)]
        operands = Operands([*self.arrays, value], labels)

        def step(parts: Chunks, state: Value) -> Value:
            cleared = () if filler is None else parts
            indices = [operands.zeroed(n, parts, cleared) for n in range(len(self.arrays))]
            key, new = self.with_arrays(indices), operands.block(len(indices), parts)  # type: ignore[arg-type]
            array = tracer.array(state)
            if filler is not None:
                spread = views.broadcast(new.value, array[key].shape)  # type: ignore[union-attr]
                new = tracer.array(chunks.masked(spread, parts, full((), filler, new.dtype)))  # type: ignore[union-attr]
            write(array, key, new)
            return array.value

        def quiet(parts: Chunks, state: Value) -> Value:
            return unchecked(step, parts, state)

        self.base.write(
            chunks.sweep(operands.windows, quiet, self.base.value, True, filler is None)
        )


def _without_masks(x: Tracer | Live, items: Sequence[keys.Item]) -> list[keys.Item]:
    found: list[keys.Item] = []
    for item in items:
        if not keys.is_mask(item):
            found.append(item)
        elif not item.ndim:
            raise x.refusal() if type(x) is Live else IndexingError("index with a 0-d mask alone")
        else:
            axis = sum(map(keys.width, found))
            # Indexing by it alone checks its shape.
            _Masked(x, [*[_ALL] * axis, item], axis)
            found += map(arrayed, np.nonzero(item))
    return found


def _position(item: Tracer | Live, window: Window) -> AnyArray:
    """An integer or an array of them, checked, as positions along the base."""
    if _is_basic(item):
        return tracer.of_kind(window.position(item), Kind.WEAK)
    if item.dtype.kind not in "iu":
        raise IndexingError(f"indices must be integers, not {item.dtype}; use astype")
    index, length = item.astype(INT), tracer.result(window.length)
    low, high = ranges.bounds(base_of(index).value)
    is_fixed = window == Window.of(window.capacity, window.capacity)
    if low < 0 or high >= ranges.bounds(window.length)[0]:
        outside = _each(lambda n: (n < -length) | (n >= length), index).any()
        message = f"an index is out of bounds for size {window.capacity}"
        message = message if is_fixed else windows.OUTSIDE
        convert.check(outside, IndexingError, message)
    if is_fixed:
        return index

    def placed(n: Tracer) -> Tracer:
        return tracer.array(window.places(windows.from_start(n.value, window.length)))

    return _each(placed, index)


def _each(function: Callable[[Tracer], AnyArray], x: Tracer | Live) -> AnyArray:
    return elementwise(function, x) if type(x) is Live else function(x)  # type: ignore[arg-type]


def getitem(x: Tracer | Live, key: object) -> AnyArray:
    items = _expanded(key, x.ndim)
    if type(x) is Live and all(y is None or y is ... or _is_whole(y) for y in items):
        new = [n for n, y in enumerate(y for y in items if y is not ...) if y is None]
        return x.expanded(new, len(new))
    return (_Masked.of(x, items) or _Located(x, items)).get()


def setitem(x: Tracer | Live, key: object, value: AnyArrayLike) -> None:
    items = _expanded(key, x.ndim)
    if type(x) is Live and all(y is ... or _is_whole(y) for y in items):
        x.assign(value)
    else:
        (_Masked.of(x, items) or _Located(x, items)).put(value)


@implements("at", anywhere=True)
def at(ufunc: np.ufunc, a: AnyArray, indices: object, *b: AnyArrayLike) -> None:
    a = arrayed(a)
    found = _Located(a, _expanded(indices, a.ndim))
    if not (found.is_gathered or found.windows or Live in map(type, b)):
        return ufunc.at(found.base, tuple(found.key), *b)  # type: ignore[arg-type]
    if not found.is_gathered or ufunc not in _HARMLESS:
        raise next(x for x in (found.get(), *b) if type(x) is Live).refusal()
    return found.scatter(ufunc.at, arrayed(b[0]), _HARMLESS[ufunc])
