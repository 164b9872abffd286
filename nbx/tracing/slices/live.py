"""An array with a live length along some of its axes, such as `A[i, :j]`."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbx.errors import IndexingError, Location, ShapeError, UnsupportedError, user_location
from nbx.ir.graph import Value
from nbx.ops import indexed, views
from nbx.ops.elementwise import apply, full
from nbx.tracing import adoption, convert, freezing, ranges, tracer
from nbx.tracing.adoption import Unsized
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import example_of, is_scalar
from nbx.tracing.slices import chunks, windows
from nbx.tracing.slices.chunks import Block, Chunks
from nbx.tracing.slices.windows import INT, Window
from nbx.tracing.trace import Trace, current, is_ok
from nbx.tracing.tracer import Kind, Tracer

Read = Callable[[Chunks], Value]
"""Gives an array's elements in some chunks of its live axes, as they were when it was made."""

Located = tuple[Tracer, tuple[Any, ...], dict[int, Window]]
"""An array, an ordinary index into it, and windows on the axes of what that picks."""

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Each takes NumPy's arguments, or gives NotImplemented."""

_METHODS = "sum prod any all mean var std max min argmax argmin dot clip round copy".split()


@dataclass(eq=False, repr=False)
class Live(Unsized, NDArrayOperatorsMixin):
    """A view of `base`, through a window on each live axis.

    A computed one has room for its whole capacity. Until that is written to, it is not used: the
    `recipe` has its first value, and makes any chunk of it directly.
    """

    base: Tracer
    windows: dict[int, Window]
    recipe: tuple[Value, Read] | None = None
    origin: Location | None = field(default_factory=user_location)

    __nbx_type__ = staticmethod(lambda: np.empty(0))

    @property
    def mask(self) -> Value:  # type: ignore[override]
        """What its size depends on."""
        return functools.reduce(windows.plus, (x.length for x in self.windows.values()))

    def refusal(self) -> UnsupportedError:
        freezing.attempt(self.mask, scalars=True)
        if Speculation.current().has_overhangs:
            freezing.freeze([freezing.OVERHANGS])
        return UnsupportedError(
            "the length of this slice depends on the data, so nbx can only compute with its "
            "elements, reduce it, multiply it, loop over it or assign it; otherwise write it as "
            "x[i : i + n] with a fixed n, or mask the axis with np.where(np.arange(n) < i, ...)",
            self.origin,
        )

    def reader(self) -> Read:
        now = self.base.value
        if self.recipe and self.recipe[0] is now:
            return self.recipe[1]
        return lambda parts: Block(now, self.windows, parts).read()

    @property
    def shape(self) -> tuple[Any, ...]:
        lengths = {n: tracer.of_kind(x.length, Kind.WEAK) for n, x in self.windows.items()}
        return tuple(lengths.get(axis, size) for axis, size in enumerate(self.base.shape))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def length(self) -> Any:
        return self.shape[0]

    def transposed(self, order: Sequence[int]) -> Live:
        base = self.base.viewed(self.base.layout.transpose(order))
        moved = {new: self.windows[old] for new, old in enumerate(order) if old in self.windows}
        return self._rearranged(base, moved, order, lambda x: views.transpose(x, order))

    def _rearranged(
        self,
        base: Tracer,
        own: dict[int, Window],
        axes: Sequence[int | None],
        move: Callable[[Value], Value],
    ) -> Live:
        """A view with the same elements. `axes` has the old number of each of its axes."""
        if not (self.recipe and self.recipe[0] is self.base.value):
            return Live(base, own)
        read = self.recipe[1]

        def moved(parts: Chunks) -> Value:
            return move(read({axes[n]: x for n, x in parts.items()}))  # type: ignore[misc]

        return Live(base, own, (base.value, moved))

    def expanded(self, axes: Sequence[int]) -> Live:
        """With new axes of size 1 at these places."""
        old = iter(range(self.base.ndim))
        numbers = [None if n in axes else next(old) for n in range(self.base.ndim + len(axes))]
        own = {n: self.windows[m] for n, m in enumerate(numbers) if m in self.windows}

        def move(x: Value) -> Value:
            return views.reshape(x, tuple(1 if n is None else x.shape[n] for n in numbers))

        base = self.base[tuple(None if n is None else slice(None) for n in numbers)]
        return self._rearranged(base, own, numbers, move)

    def __getitem__(self, key: Any) -> Any:
        items = _expanded(key, self.base.ndim)
        if all(x is None or (type(x) is slice and _is_whole(x)) for x in items):
            return self.expanded([n for n, x in enumerate(items) if x is None])
        return load(*self._located(items))

    def row(self, number: Value) -> Any:
        """For a loop, which knows that the row is there."""
        window = self.windows.get(0)
        place = windows.plus(window.start, number, window.step) if window else number
        # The bounds spare a check. They fail only where the loop takes no step.
        place = apply("maximum", place, windows.number(0))
        place = apply("minimum", place, windows.number(len(self.base) - 1))
        rest = {axis - 1: x for axis, x in self.windows.items() if axis}
        return load(self.base, (tracer.of_kind(place, Kind.WEAK),), rest)

    def __setitem__(self, key: Any, value: Any) -> None:
        store(*self._located(_expanded(key, self.base.ndim)), value)

    def _located(self, items: Sequence[Any]) -> Located:
        if (found := locate(self.base, self.windows, items)) is None:
            raise self.refusal()
        return found

    def assign(self, value: Any, combine: np.ufunc | None = None) -> None:
        """With `combine`, each element becomes a function of its old value and the new."""
        self.base.require_writable()
        if not combine and type(value) is Live and _is_same_view(self, value):
            return
        operands = Operands([self, value])
        if operands.rank != self.base.ndim or operands.windows.keys() != self.windows.keys():
            raise self.refusal()

        def step(parts: Chunks, state: Value) -> Value:
            old = tracer.array((block := Block(state, self.windows, parts)).read())
            new, given = old.copy(), operands.block(1, parts)
            combine(old, given, out=new) if combine else operator.setitem(new, ..., given)
            return block.write(chunks.masked(new.value, parts, old.value))

        _require_unchecked(lambda: step(chunks.whole(self.windows), self.base.value), self)
        self.base.write(chunks.sweep(self.windows, step, self.base.value, is_writing=True))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if ufunc.signature:
            return self.__array_function__(ufunc, (), inputs, keywords)
        out, *_ = keywords.pop("out", [None])
        is_plain = method == "__call__" and ufunc.nout == 1 and keywords.keys() <= {"dtype"}
        if not is_plain or not (out is None or type(out) is Live):
            raise self.refusal()
        if out is inputs[0] and len(inputs) == 2 and not keywords:
            out.assign(inputs[1], ufunc)
            return out
        found = elementwise(functools.partial(ufunc, **keywords), *inputs)
        if out is None:
            return found
        convert.require_cast(found.base.dtype, out.base.dtype, "same_kind")
        out.assign(found)
        return out

    def __pow__(self, other: Any) -> Any:
        return elementwise(operator.pow, self, other)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if (found := self.call(function, args, keywords)) is NotImplemented:
            raise self.refusal()
        return found

    def call(self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if function not in FUNCTIONS:
            raise self.refusal()
        try:
            bound = inspect.signature(FUNCTIONS[function]).bind(*args, **keywords)
        except TypeError:
            raise self.refusal() from None
        return FUNCTIONS[function](*bound.args, **bound.kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim"):
            return getattr(self.base, name)
        if name == "T":
            return self.transposed(range(self.base.ndim)[::-1])
        if name in ("conj", "conjugate"):
            return functools.partial(np.conjugate, self)
        if name in (*_METHODS, "astype"):
            return functools.partial(getattr(np, name), self)
        raise AttributeError(name) if name.startswith("_") else self.refusal()

    def _refuse(self, *args: Any, **keywords: Any) -> Any:
        raise self.refusal()

    __len__ = __iter__ = __bool__ = __array__ = __index__ = __float__ = __repr__ = _refuse


def _is_whole(item: slice) -> bool:
    return item.start is None and item.stop is None and item.step is None


def _is_same_view(x: Live, y: Live) -> bool:
    """As after `a[i:] += 1`, which ends by assigning the slice to itself."""
    is_alike = x.windows == y.windows and x.base.value is y.base.value
    return is_alike and x.base.storage.base is y.base.storage.base


def _require_unchecked(work: Callable[[], Value], x: Live) -> Value:
    """A check would fail for elements that are not live, so work that has one is refused."""
    with Trace().opened() as trace:
        found = work()
    if not is_ok(trace.statuses):
        raise x.refusal()
    return found


class Operands:
    """Arrays and scalars as they are now, broadcast against each other. One at least is live."""

    def __init__(self, given: Sequence[Any]) -> None:
        self.live = next(x for x in given if type(x) is Live)
        self.given = [x if type(x) is Live or _is_plain(x) else convert.asarray(x) for x in given]
        self.rank = max(getattr(x, "ndim", 0) for x in self.given)
        self.windows: dict[int, Window] = {}
        for x in (x for x in self.given if type(x) is Live):
            for axis, window in x.windows.items():
                self._meet(axis + self.rank - x.ndim, window)
        self.windows = dict(sorted(self.windows.items()))
        self._readers = list(map(self._reader, self.given))

    def _meet(self, axis: int, window: Window) -> None:
        own = self.windows.setdefault(axis, Window.of(window.length, window.capacity))
        require_equal(own.length, window.length)
        self.windows[axis] = own._replace(capacity=min(own.capacity, window.capacity))

    def _reader(self, x: Any) -> Callable[[Chunks], Any]:
        if _is_plain(x):
            return lambda _: x
        shift, base = self.rank - x.ndim, x.base if type(x) is Live else x
        own = x.windows if type(x) is Live else {}
        met = [n for n, size in enumerate(base.shape) if n + shift in self.windows and size != 1]
        fixed = {n: Window.of(base.shape[n], base.shape[n]) for n in met if n not in own}
        for axis, window in fixed.items():
            self._meet(axis + shift, window)
        read = x.reader() if type(x) is Live else functools.partial(lambda now, _: now, x.value)

        def block(parts: Chunks) -> Tracer:
            found = read({axis: parts[axis + shift] for axis in own})
            if fixed:
                found = Block(found, fixed, {axis: parts[axis + shift] for axis in fixed}).read()
            return tracer.array(found)

        return block

    def block(self, number: int, parts: Chunks) -> Any:
        return self._readers[number](parts)


def _is_plain(x: Any) -> bool:
    """Whether it is the same for every element, and cannot change."""
    return x.is_scalar if type(x) is Tracer else x is None or is_scalar(x)


def require_equal(x: Value, y: Value) -> None:
    if x is not y and ranges.difference(x, y) != 0:
        freezing.unfold(x, y)  # NumPy would let a length of 1 pass.
        message = "two slices whose lengths depend on the data have different lengths"
        current().check(apply("not_equal", x, y, dtype=bool), ShapeError, message)


def computed(read: Read, own: dict[int, Window], like: Live) -> Live:
    remembered = functools.cache(lambda parts: read(dict(parts)))

    def recipe(parts: Chunks) -> Value:
        return remembered(tuple(sorted(parts.items())))

    base = tracer.array(_require_unchecked(lambda: recipe(chunks.whole(own)), like))
    return Live(base, own, (base.value, recipe))


def elementwise(function: Callable[..., Any], *inputs: Any) -> Live:
    operands = Operands(inputs)

    def read(parts: Chunks) -> Value:
        return function(*(operands.block(n, parts) for n in range(len(inputs)))).value

    return computed(read, operands.windows, operands.live)


# Indexing


def _expanded(key: Any, rank: int) -> list[Any]:
    """An item for each axis, among any Nones."""
    items = list(map(adoption.adopt, key if isinstance(key, tuple) else (key,)))
    used = sum(x is not None and x is not ... for x in items)
    at = next((n for n, x in enumerate(items) if x is ...), len(items))
    if used > rank:
        raise IndexingError(f"too many indices for an array of {rank} axes: {used} were given")
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def _is_integer(x: Any) -> bool:
    x = example_of(x)
    if type(x) is Tracer:
        return not x.shape and x.dtype.kind in "iu"
    return isinstance(x, int | np.integer) and not isinstance(x, bool)


def _is_live_slice(item: Any, size: int) -> bool:
    """Whether its length is traced. Outside a loop, `x[i : i + 3]` is taken to have all three."""
    if type(item) is not slice or adoption.is_known(convert.without_scalars(item)):
        return False
    if (length := windows.fixed_length(item)) is None or not 0 < length <= size:
        return True
    start, trace = convert.value(item.start, INT), current()
    if not (trace.region and ranges.beyond(start, 0, size - length)):
        return False
    freezing.unfold(start)
    Speculation.current().has_overhangs |= freezing.OVERHANGS not in trace.recording.frozen
    return Speculation.current().has_overhangs


def locate(base: Tracer, own: Mapping[int, Window], items: Sequence[Any]) -> Located | None:
    """None if the index has an array in it."""
    key: list[Any] = []
    found: dict[int, Window] = {}
    axes, kept = iter(enumerate(base.shape)), 0
    for item in items:
        axis, size = (None, 0) if item is None else next(axes)
        if not _is_basic(item):
            return None
        window = own.get(axis)  # type: ignore[arg-type]
        if type(item) is slice and (window or not adoption.is_known(convert.without_scalars(item))):
            found[kept] = (window or Window.of(size, size)).sliced(item)
            item = slice(None)
        elif window:
            item = tracer.of_kind(window.position(item), Kind.WEAK)
        key.append(item)
        kept += item is None or type(item) is slice
    return base, tuple(key), found


def load(base: Tracer, key: tuple[Any, ...], own: dict[int, Window]) -> Any:
    return Live(base[key], own) if own else base[key]


def store(base: Tracer, key: tuple[Any, ...], own: dict[int, Window], value: Any) -> None:
    if own:
        Live(base[key], own).assign(value)
    else:
        base[key] = value


def is_live_key(x: Tracer, key: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    if Live in map(type, items):
        return True
    if all(type(y) is not slice or adoption.is_known(convert.without_scalars(y)) for y in items):
        return False
    sizes = x.shape if all(map(_is_basic, items)) else ()
    by_axis = [y for y in (_expanded(key, x.ndim) if sizes else ()) if y is not None]
    return any(map(_is_live_slice, by_axis, sizes))


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or type(item) is slice or _is_integer(item)


def getitem(x: Tracer, key: Any) -> Any:
    items = _expanded(key, x.ndim)
    picks = [n for n, item in enumerate(items) if type(item) is Live]
    if len(picks) != 1:
        return load(*_located(x, items))
    # Axes stay in order if only slices come after the positions, and only integers before them.
    at, positions = picks[0], items[picks[0]]
    is_ordered = all(map(_is_integer, items[:at])) and all(
        type(y) is slice for y in items[at + 1 :]
    )
    if not is_ordered or positions.dtype.kind not in "iu":
        raise positions.refusal()
    rows = convert.asarray(x[(*items[:at], slice(None), *items[at + 1 :])])
    return _gathered(rows.value, positions)


def _gathered(x: Value, positions: Live) -> Live:
    size, read = x.shape[0], elementwise(lambda n: n.astype(INT), positions).reader()
    outside = elementwise(lambda n: (n < -size) | (n >= size), positions).any()
    current().check(outside.value, IndexingError, f"an index is out of bounds for size {size}")

    def picked(parts: Chunks) -> Value:
        index = read(parts)
        is_negative = apply("less", index, full((), 0, INT), dtype=bool)
        wrapped = apply("add", index, full((), size, INT))
        return indexed.gather(x, [apply("where", is_negative, wrapped, index)])

    return computed(picked, Operands([positions]).windows, positions)


def setitem(x: Tracer, key: Any, value: Any) -> None:
    store(*_located(x, _expanded(key, x.ndim)), value)


def _located(x: Tracer, items: Sequence[Any]) -> Located:
    if found := locate(x, {}, items):
        return found
    raise next(item for item in items if type(item) is Live).refusal()
