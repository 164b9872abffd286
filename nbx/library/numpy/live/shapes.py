"""Views of an array with a live length, and questions about it."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.library.numpy import models
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike, implements
from nbx.library.typing import Axes, DTypeLike, MaybeShape, Numeric, ShapeLike
from nbx.ops import indexed
from nbx.ops.elementwise import apply
from nbx.tracing import adoption, convert, ranges, tracer
from nbx.tracing.slices import chunks, live
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import ATTRIBUTES, Live, chunked
from nbx.tracing.slices.windows import INT, Window, number
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.views.storage import Lens


@implements(np.asarray, np.asanyarray, anywhere=True)
def _asarray(a: AnyArrayLike, dtype: DTypeLike = None) -> Live:
    if type(a) is not Live:
        a = np.stack([_asarray(x) if adoption.is_sequence(x) and _has_live(x) else x for x in a])  # type: ignore[arg-type, misc, union-attr]
    return a.astype(a.dtype if dtype is None else dtype, copy=False)  # type: ignore[return-value]


def _has_live(items: Sequence[object]) -> bool:
    return any(_has_live(x) if adoption.is_sequence(x) else type(x) is Live for x in items)


@implements(np.array, anywhere=True)
def _array(object: AnyArrayLike, dtype: DTypeLike = None) -> Live:
    return _asarray(object, dtype).copy()


def _reordering(function: Callable[..., object]) -> None:
    """NumPy shows the new order of the axes, on an array whose sizes are their numbers."""

    @implements(function)
    def reordered(**named: Live) -> Live:
        x, *others = named.values()
        keywords = dict(zip(list(named)[1:], adoption.real(others), strict=True))
        return x.transposed(models.ask(function, np.empty(range(x.ndim)), **keywords).shape)


for _function in (np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose):
    _reordering(_function)


@implements(np.expand_dims)
def _expand_dims(a: Live, axis: Axes) -> Live:
    count = len(convert.integers(axis, "an axis"))
    return a.expanded(convert.axes(axis, a.ndim + count), count)


@implements(np.squeeze)
def _squeeze(a: Live, axis: Axes = None) -> AnyArray:
    axes = convert.axes(axis, a.ndim)
    if any(n in a.windows or a.base.shape[n] != 1 for n in axes):
        raise a.refusal()
    return a[tuple(0 if n in axes else slice(None) for n in range(a.ndim))]


@implements(np.ravel)
def _ravel(a: Live) -> Live:
    is_spaced = any(x.step != 1 for x in a.windows.values()) or not a.base.layout.is_contiguous
    return _flat(a.copy() if is_spaced else a)


def _flat(x: Live) -> Live:
    """A view where NumPy's would be one, which is when only the first axis is live."""
    if x.ndim == 1:
        return x
    total = functools.reduce(functools.partial(apply, "multiply"), map(convert.value, x.sizes))
    padded = x.padded()
    window = Window.of(
        ranges.promise(total, 0, padded.size), padded.size, chunks.is_bulk(x.windows)
    )
    is_in_order = x.base.layout.is_contiguous and all(y.step == 1 for y in x.windows.values())
    if x.windows.keys() == {0} and is_in_order:
        return Live(_packed(x).reshape(-1), {0: window})
    sizes = [apply("maximum", convert.value(size), number(1)) for size in x.sizes]

    def read(parts: Chunks) -> Value:
        rest, indices = parts[0].positions, []
        for size in reversed(sizes):
            indices.append(apply("remainder", rest, size))
            rest = apply("floor_divide", rest, size)
        return indexed.gather(padded, indices[::-1])

    return chunked(read, {0: window})


def _packed(x: Live) -> Tracer:
    """A view of its capacity that starts with its elements."""

    def put(new: Value) -> None:
        x.assign(Live(tracer.array(new), x.packed_windows))

    model = Layout.contiguous(x.padded().shape)
    lens = Lens(x.base.storage, model, x.dtype, x.padded, put, lambda: None)
    return Tracer(lens, lens.layout, x.base.kind)


@implements(np.reshape)
def _reshape(a: Live, shape: Tracer | int | tuple[Tracer | int, ...]) -> AnyArray:
    """One size is -1 or traced, and only sizes of 1 come before it."""
    sizes = list(shape) if isinstance(shape, list | tuple) else [shape]
    free = [
        n for n, x in enumerate(sizes) if not adoption.is_known(convert.without_scalars(x)) or x < 0
    ]
    if len(free) != 1 or any(size != 1 for size in sizes[: free[0]]):
        return NotImplemented
    (axis,), flat = free, _flat(a)
    rest = convert.shape(sizes[axis + 1 :])
    if not (width := math.prod(rest)):
        raise ArgumentError(f"cannot reshape into {sizes}, which leaves no room for any element")
    found, own = flat[(..., *[None] * len(rest))], flat.windows[0]
    if width > 1:
        length, left = (apply(f, own.length, number(width)) for f in ("floor_divide", "remainder"))
        message = f"cannot reshape an array into rows of {width}, as its size is not a multiple"
        current().check(apply("not_equal", left, number(0), dtype=bool), ShapeError, message)
        rows = own.capacity // width
        base = _packed(flat)[: rows * width].reshape(rows, *rest)
        found = Live(base, {0: Window.of(length, rows, own.is_bulk)})
    if type(sizes[axis]) is Tracer:
        live.require_equal(found.windows[0].length, convert.value(sizes[axis], INT))
    return found.expanded(range(axis), axis)


def _item(x: Live, *index: int) -> Numeric:
    x.settle()
    if index:
        return (x[index] if len(index) > 1 else np.ravel(x)[index[0]]).item()
    return x.sized(dict.fromkeys(x.windows, 1)).item()


def _several(args: tuple[ShapeLike, ...]) -> MaybeShape:
    return args[0] if len(args) == 1 else args or None  # type: ignore[return-value]


ATTRIBUTES.update(
    T=np.transpose,
    mT=np.matrix_transpose,
    itemsize=lambda x: x.dtype.itemsize,
    nbytes=lambda x: x.size * x.dtype.itemsize,
    reshape=lambda x: lambda *shape, **options: np.reshape(x, _several(shape), **options),  # type: ignore[arg-type]
    transpose=lambda x: lambda *axes: np.transpose(x, _several(axes)),
    flatten=lambda x: lambda order="C": np.ravel(x.copy(), order),
    fill=lambda x: x.assign,
    item=lambda x: functools.partial(_item, x),
)
