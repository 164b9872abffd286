"""An array with a live length along some of its axes, such as `A[i, :j]` or `x[mask]`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any, NoReturn, TypeGuard, final

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbx.errors import Location, NbxError, ShapeError, UnsupportedError, user_location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function, Keywords, T
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ops import views
from nbx.ops.elementwise import apply
from nbx.tracing import convert, dispatch, freezing, promotion, ranges, tracer
from nbx.tracing.adoption import Unsized, mapped
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import Number, is_scalar
from nbx.tracing.slices import chunks, windows
from nbx.tracing.slices.chunks import Block, Chunk, Chunks
from nbx.tracing.slices.masks import LONG
from nbx.tracing.slices.windows import Window, number
from nbx.tracing.trace import Trace, both, current, earlier, first_failure, is_ok, ok
from nbx.tracing.tracer import Kind, Tracer

Read = Callable[[Chunks], Value]
"""Gives an array's elements in some chunks of its live axes, as they were when it was made."""

Operand = Tracer | Number | np.generic | complex | None

RULES: list[Callable[[Function | str, Args, Keywords], object]] = []
"""Each takes one of NumPy's functions and its arguments, and gives a result or NotImplemented."""

ATTRIBUTES: dict[str, Callable[[Live], object]] = {}
"""Those of an array that are not just NumPy's function of the same name."""


@dataclass(eq=False, repr=False)
@final
class Live(Unsized, NDArrayOperatorsMixin):
    """A view of `base`, through a window on each live axis.

    One that `is_own` is all of a new array, which has room for its whole capacity. Until that is
    written to, a `recipe` may have its first value, and make any chunk of it directly.
    """

    base: Tracer
    windows: dict[int, Window]
    is_own: bool = False
    recipe: tuple[Value, Read] | None = None
    origin: Location | None = field(default_factory=user_location)

    __nbx_type__ = staticmethod(lambda: np.empty(0))

    @property
    def mask(self) -> Value:  # type: ignore[override]
        """What its size depends on."""
        return functools.reduce(windows.plus, (x.length for x in self.windows.values()))

    def settle(self) -> None:
        """Starts the trace again, if that would give it a real length."""
        freezing.attempt(self.mask, scalars=True)
        if Speculation.current().has_overhangs:
            freezing.freeze([freezing.OVERHANGS])

    def refusal(self) -> UnsupportedError:
        self.settle()
        return UnsupportedError(
            "the length of this array depends on the data, and it is used where a fixed shape is "
            "needed; write a slice as x[i : i + n] with a fixed n, or keep every element, as in "
            "np.where(mask, x, 0)",
            self.origin,
        )

    # Reading

    @property
    def _recipe(self) -> Read | None:
        return self.recipe[1] if self.recipe and self.recipe[0] is self.base.value else None

    def reader(self, is_raw: bool = False) -> Read:
        """Unless it `is_raw`, it clears floats that may be arbitrary, and so slow to work on."""
        if recipe := self._recipe:
            return recipe
        now, own = self.base.value, self.windows
        long = [n for n, x in own.items() if x.is_bulk and x.capacity >= LONG]
        cleared = [] if is_raw or dtypes.kind(now.dtype) not in "fc" else long

        def read(parts: Chunks) -> Value:
            found = Block(now, own, parts).read()
            return chunks.zeroed(found, {n: parts[n] for n in cleared if parts[n].is_prefix})

        return read

    def padded(self) -> Value:
        """Its elements, at the start of an array of its capacity. The rest are arbitrary."""
        packed, read = self.packed_windows, self.reader(is_raw=True)
        if not self._recipe and packed == self.windows:
            return read(chunks.whole(packed))
        found = chunks.built(packed, read)
        if self.dtype.kind in "iu" and found.node:
            ranges.promise(found, *ranges.bounds(self.base.value))
        return found

    @property
    def packed_windows(self) -> dict[int, Window]:
        return {axis: x.packed for axis, x in self.windows.items()}

    @property
    def fresh_windows(self) -> dict[int, Window]:
        return {axis: x.fresh for axis, x in self.windows.items()}

    def stored(self) -> Live:
        """A copy, for what is too costly to compute again wherever it is read."""
        base = tracer.array(self.padded(), self.base.form.order)
        return Live(base, self.packed_windows, is_own=True)

    def sized(self, sizes: Mapping[int, int], may_broadcast: bool = False) -> Live | Tracer:
        """A copy with fixed sizes along some live axes, and a check that it has them."""
        for axis, size in sizes.items():
            require_equal(self.windows[axis].length, number(size), may_broadcast=may_broadcast)
        read, own = self.reader(), self.windows
        fixed = {n: Chunk.of(own[n], repeats=True)._replace(size=sizes[n]) for n in sizes}
        rest = {n: x for n, x in self.fresh_windows.items() if n not in sizes}
        return computed(lambda parts: read({**parts, **fixed}), rest)

    # Shape

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    @property
    def ndim(self) -> int:
        return self.base.ndim

    @property
    def sizes(self) -> tuple[Tracer | int, ...]:
        """Its shape, with a traced int for each live axis."""
        lengths = {n: tracer.of_kind(x.length, Kind.WEAK) for n, x in self.windows.items()}
        return tuple(lengths.get(axis, size) for axis, size in enumerate(self.base.shape))

    @property
    def shape(self) -> tuple[Tracer | int, ...]:
        """Python can do more with a real int, so a mask is frozen if it can be."""
        if chunks.is_bulk(self.windows):
            freezing.attempt(self.mask, scalars=True)
        return self.sizes

    @property
    def size(self) -> Tracer | int:
        return math.prod(self.shape)

    def length(self) -> Tracer | int:
        return self.shape[0]

    # Views

    def transposed(self, order: Sequence[int]) -> Live:
        base = self.base.viewed(self.base.layout.transpose(order))
        return self.rearranged(base, order, lambda x: views.transpose(x, order))

    def expanded(self, axes: Container[int], count: int) -> Live:
        """With `count` new axes of size 1, at these places."""
        old = iter(range(self.ndim))
        numbers = [None if n in axes else next(old) for n in range(self.ndim + count)]

        def move(x: Value) -> Value:
            return views.reshape(x, tuple(1 if n is None else x.shape[n] for n in numbers))

        base = self.base[tuple(None if n is None else slice(None) for n in numbers)]
        return self.rearranged(base, numbers, move)

    def rearranged(
        self, base: Tracer, axes: Sequence[int | None], move: Callable[[Value], Value]
    ) -> Live:
        """A view of every element. `axes` has the old number of each of its axes."""
        olds = {new: old for new, old in enumerate(axes) if old is not None and old in self.windows}
        found = Live(base, {new: self.windows[old] for new, old in olds.items()}, self.is_own)
        if read := self._recipe:
            found.recipe = base.value, lambda xs: move(read({olds[n]: x for n, x in xs.items()}))
        return found

    def row(self, index: Value) -> Live | Tracer:
        """For a loop, which knows that the row is there."""
        place = window.places(index) if (window := self.windows.get(0)) else index
        # The bounds spare a check. They fail only where the loop takes no step.
        place = apply("minimum", apply("maximum", place, number(0)), number(len(self.base) - 1))
        found = self.base[tracer.of_kind(place, Kind.WEAK)]
        rest = {axis - 1: x for axis, x in self.windows.items() if axis}
        return Live(found, rest) if rest else found

    # Writing

    def fitted(self, value: T) -> T | Live | Tracer:
        """A value to assign, with no more axes than this, and none live that are not live here."""
        if _is_plain(value):
            return value
        x: Live | Tracer = value if isinstance(value, Live) else convert.asarray(value)
        while x.ndim > self.ndim:
            if (x.base if type(x) is Live else x).shape[0] != 1:
                raise ShapeError(f"cannot assign {x.ndim} axes to an array of {self.ndim}")
            x = x[0]
        return conformed(x, self.base.shape, self.windows)

    def assign(self, value: object, combine: np.ufunc | None = None) -> None:
        """With `combine`, each element becomes a function of its old value and the new."""
        self.base.require_writable()
        if not combine and type(value) is Live and _is_same_view(self, value):
            return
        operands = Operands([self, self.fitted(value)])

        def changed(parts: Chunks, old: Value) -> Value:
            new, given = tracer.array(old), operands.block(1, parts)
            if combine:
                combine(new, given, out=new)
            else:
                new[...] = given
            return new.value

        def read(parts: Chunks) -> Value:
            return changed(parts, operands.block(0, parts).value)  # type: ignore[union-attr]

        def step(parts: Chunks, state: Value) -> Value:
            old = (block := Block(state, self.windows, parts)).gathered()
            return block.write(chunks.masked(unchecked(changed, parts, old), parts, old))

        if self.is_own and chunks.is_bulk(self.windows) and self.base.storage.trace is current():
            made = chunked(read, self.windows)
            self.base.write(made.base.value)
            self.recipe = self.base.value, made.reader()
        else:
            check(self.fresh_windows, read)
            self.base.write(chunks.sweep(self.windows, step, self.base.value, is_writing=True))

    # NumPy's protocols, and Python's

    def __getitem__(self, key: object) -> Live | Tracer:
        return dispatch.FUNCTIONS[operator.getitem](self, key)

    def __setitem__(self, key: object, value: object) -> None:
        dispatch.FUNCTIONS[operator.setitem](self, key, value)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> object:
        if ufunc.signature and method == "__call__":
            return self.call(ufunc, inputs, keywords)
        return self.call(method, (ufunc, *inputs), keywords)

    def __pow__(self, other: object) -> Live | Tracer:
        return elementwise(operator.pow, self, other)

    def __array_function__(
        self, function: Function, types: object, args: Args, keywords: Keywords
    ) -> object:
        return self.call(function, args, keywords)

    def call(self, function: Function | str, args: Args, keywords: Keywords) -> object:
        for rule in RULES:
            if (found := rule(function, args, keywords)) is not NotImplemented:
                return _settled(function, args, keywords, found)
        raise self.refusal()

    def __getattr__(self, name: str) -> Any:
        if name in ATTRIBUTES:
            return ATTRIBUTES[name](self)
        if name in dispatch.FUNCTION_METHODS:
            return functools.partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise self.refusal()

    def __len__(self) -> int:
        return self._refuse() if 0 in self.windows else len(self.base)

    def __iter__(self) -> Iterator[Live | Tracer]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, x: object) -> bool:
        return bool(np.any(self == x))

    def __bool__(self) -> bool:
        self.settle()
        return bool(self.sized(dict.fromkeys(self.windows, 1)))

    def __copy__(self, memo: object = None) -> Live | Tracer:
        return elementwise(np.copy, self)

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise self.refusal()

    __deepcopy__ = __copy__
    __array__ = __index__ = __float__ = __repr__ = _refuse


def _is_same_view(x: Live, y: Live) -> bool:
    """As after `a[i:] += 1`, which ends by assigning the slice to itself."""
    is_alike = x.windows == y.windows and x.base.value is y.base.value
    return is_alike and x.base.storage.base is y.base.storage.base


def conformed(value: T, shape: Sequence[int], live: Container[int] = ()) -> T | Live | Tracer:
    """A value to assign to an array of some shape, with a fixed size wherever that has one."""
    if not isinstance(value, Live):
        return value
    shift = len(shape) - value.ndim
    axes = [n for n in value.windows if n + shift not in live]
    sizes = {n: shape[n + shift] if n + shift >= 0 else 1 for n in axes}
    return value.sized(sizes, may_broadcast=True) if sizes else value


def unchecked(work: Callable[..., T], *args: object) -> T:
    """Its checks are dropped, since they could fail for elements that are not live."""
    with Trace().opened():
        return work(*args)


def check(own: Mapping[int, Window], work: Callable[[Chunks], object]) -> None:
    """Makes any checks of some work, on live elements alone."""

    def statuses(parts: Chunks) -> Value:
        with Trace().opened() as trace:
            trace.is_chunked = True
            work(parts)
        return trace.statuses

    def step(parts: Chunks, status: Value) -> Value:
        return earlier(status, first_failure(statuses(parts)))

    if not is_ok(statuses(chunks.whole(own))):
        current().absorb(chunks.sweep(own, step, ok(), repeats=True))


class Operands:
    """Arrays and scalars as they are now, whose live axes have met.

    Axes meet if they have the same label, and by default as they are broadcast. A fixed size of 1
    is broadcast, unless its label is `strict`. Lengths that differ raise the `error`.
    """

    def __init__(
        self,
        given: Sequence[object],
        labels: Sequence[Sequence[int]] | None = None,
        strict: Container[int] = (),
        error: type[NbxError] = ShapeError,
    ) -> None:
        given = [x if type(x) is Live or _is_plain(x) else convert.asarray(x) for x in given]
        ranks = [getattr(x, "ndim", 0) for x in given]
        self.labels = labels or [range(max(ranks) - rank, max(ranks)) for rank in ranks]
        self.windows: dict[int, Window] = {}
        self._strict, self._error = strict, error
        for x, names in zip(given, self.labels, strict=True):
            for axis, window in x.windows.items() if type(x) is Live else ():
                self._meet(names[axis], window)
        self.windows = dict(sorted(self.windows.items()))
        self._readers = list(map(self._reader, given, self.labels))

    def _meet(self, label: int, window: Window) -> None:
        own = self.windows.setdefault(label, window.fresh)
        require_equal(own.length, window.length, self._error)
        if not own.mask:
            capacity, is_bulk = min(own.capacity, window.capacity), own.is_bulk or window.is_bulk
            smallest = own._replace(capacity=capacity, is_bulk=is_bulk)
            self.windows[label] = window if window.is_all_picked else smallest

    def _reader(self, x: object, labels: Sequence[int]) -> Callable[[Chunks], Operand]:
        if not isinstance(x, Live | Tracer) or _is_plain(x):
            return lambda _: x  # type: ignore[return-value]
        base, own = (x.base, x.windows) if type(x) is Live else (x, {})
        fixed = {
            n: Window.of(size, size)
            for n, (label, size) in enumerate(zip(labels, base.shape, strict=True))
            if label in self.windows and n not in own and (size != 1 or label in self._strict)
        }
        for axis, window in fixed.items():
            self._meet(labels[axis], window)
        read = x.reader() if type(x) is Live else functools.partial(lambda now, _: now, x.value)

        def block(parts: Chunks) -> Tracer:
            found = read({axis: parts[labels[axis]] for axis in own})
            if fixed:
                found = Block(found, fixed, {axis: parts[labels[axis]] for axis in fixed}).read()
            return tracer.array(found)

        return block

    def block(self, number: int, parts: Chunks) -> Operand:
        """`parts` are by label."""
        return self._readers[number](parts)

    def blocks(self, parts: Chunks) -> list[Operand]:
        return [read(parts) for read in self._readers]

    def zeroed(self, number: int, parts: Chunks, cleared: Container[int]) -> Operand:
        """A block with zeros for what is not live, along some labels. A derivative needs all."""
        if type(found := self.block(number, parts)) is not Tracer or not found.shape:
            return found
        if current().differentiation.order:
            cleared = [label for label, chunk in parts.items() if not chunk.repeats]
        axes = enumerate(zip(self.labels[number], found.shape, strict=True))
        own = {n: parts[x] for n, (x, size) in axes if x in cleared and size == parts[x].size}
        return tracer.array(chunks.zeroed(found.value, own))


def _settled(function: Function | str, args: Args, keywords: Keywords, result: object) -> object:
    """A method of a ufunc is given by name, with the ufunc as its first argument."""
    if type(function) is str:
        function, *args = args  # type: ignore[assignment]
    if keywords.keys() & {"dtype", "out"}:
        return result
    given = mapped(lambda x: x.base if type(x) is Live else x, (*args, *keywords.values()))
    return promotion.settled(function, function.__name__, given, result)  # type: ignore[arg-type, union-attr]


def _is_plain(x: object) -> bool:
    """Whether it is the same for every element, and cannot change."""
    return x.is_scalar if type(x) is Tracer else x is None or is_scalar(x)


def require_equal(
    x: Value, y: Value, error: type[NbxError] = ShapeError, may_broadcast: bool = False
) -> None:
    if x is not y and ranges.difference(x, y) != 0:
        freezing.unfold(x, y)  # NumPy would let a length of 1 pass.
        differs = apply("not_equal", x, y, dtype=bool)
        if may_broadcast:
            differs = both(differs, apply("not_equal", x, number(1), dtype=bool))
        message = "two arrays have different lengths, of which at least one depends on the data"
        is_one = (apply("equal", z, number(1), dtype=bool) for z in (x, y))
        broadcasts = both(differs, apply("logical_or", *is_one))
        if error is ShapeError:
            current().exit(broadcasts, "the data makes a length 1, to be broadcast", error(message))
        current().check(differs, error, message)


def computed(
    read: Read, own: dict[int, Window], is_checked: bool = False, order: Sequence[int] | None = None
) -> Live | Tracer:
    """The array with these chunks. The checks of `read` are kept, unless it `is_checked`."""
    if not own:
        return tracer.array(unchecked(read, {}) if is_checked else read({}))
    return chunked(read, own, is_checked, order)


def chunked(
    read: Read, own: dict[int, Window], is_checked: bool = False, order: Sequence[int] | None = None
) -> Live:
    """As `computed`, where some axis is live."""
    if not is_checked:
        check(own, read)
    remembered = functools.cache(lambda parts: unchecked(read, dict(parts)))

    def recipe(parts: Chunks) -> Value:
        return remembered(tuple(sorted(parts.items())))

    base = tracer.array(recipe(chunks.whole(own)), order)
    return Live(base, own, True, (base.value, recipe))


def elementwise(function: Callable[..., Tracer], *inputs: object) -> Live | Tracer:
    operands = Operands(inputs)
    order = unchecked(_order, function, inputs, operands) if any(map(_is_matrix, inputs)) else None
    return computed(
        lambda parts: function(*operands.blocks(parts)).value, operands.windows, order=order
    )


def _is_matrix(x: object) -> TypeGuard[Live | Tracer]:
    return isinstance(x, Live | Tracer) and x.ndim > 1


def _order(
    function: Callable[..., Tracer], inputs: Sequence[object], operands: Operands
) -> list[int] | None:
    """The result's order in memory, which follows those of the operands."""

    def laid_out(block: Operand, x: object) -> object:
        if not _is_matrix(x):
            return block
        return tracer.array(block.value, (x.base if type(x) is Live else x).form.order)  # type: ignore[union-attr]

    return function(
        *map(laid_out, operands.blocks(chunks.whole(operands.windows)), inputs)
    ).form.order


def counting(window: Window) -> Live:
    """0, 1, 2, ... for as long as a window."""
    return chunked(lambda parts: parts[0].positions, {0: window.fresh})
