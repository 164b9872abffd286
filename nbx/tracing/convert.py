"""Turns whatever users pass into what the graph needs: arrays, dtypes, shapes and axes."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, AxisError, DTypeError, MissingDTypeError, NbxError, ShapeError
from nbx.internals.typing import Casting
from nbx.ir import dtypes
from nbx.ir.graph import Shape, Value
from nbx.ir.layout import Layout, broadcast_shapes
from nbx.ops import elementwise, joins, views
from nbx.tracing import adoption, foreign, prologue, ranges, tracer, trees
from nbx.tracing.mixed import Mixed, MixedRows
from nbx.tracing.number import WEAK, Number, example_of
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer

_SHORTEST_RUN = 8


def computed(x: Any) -> Any:
    """Dask's own conversion to NumPy would drop the masks or units of its chunks."""
    return x.compute() if foreign.is_dask(x) else x


def real_array(x: object) -> np.ndarray:
    x = computed(x)
    if isinstance(x, np.ma.MaskedArray):
        raise MissingDTypeError("nbx would ignore the mask of a masked array; pass x.filled(value)")
    if isinstance(x, np.matrix):
        raise MissingDTypeError(
            "np.matrix has operators of its own, which nbx lacks; pass np.asarray(x)"
        )
    return np.asarray(x)


def is_traced(x: object) -> bool:
    return type(x) in (Tracer, Number) or not adoption.is_known(x)


def is_weak(x: object) -> bool:
    """Whether `x` is a Python number, or stands for one."""
    return x.kind is Kind.WEAK if type(x) is Tracer else type(example_of(x)) in (*WEAK, bool)


def without_scalars(x: object) -> object:
    return adoption.mapped(lambda leaf: None if type(leaf) is Number else leaf, x)


def values_in(x: object) -> list[Value]:
    """The values that the arrays in `x` depend on."""
    leaves: list[object] = []
    adoption.mapped(lambda leaf: leaves.append(adoption.adopt(leaf)), x)
    masks = [leaf.mask for leaf in leaves if isinstance(leaf, adoption.Unsized)]
    return masks or [leaf.value for leaf in leaves if type(leaf) is Tracer]


def promotes_as(x: object) -> np.dtype | type:
    """A dtype, or for a Python number its type, which NumPy treats as weak."""
    x = example_of(x)
    if type(x) is Tracer:
        return type(x.dtype.type().item()) if is_weak(x) and x.dtype != bool else x.dtype
    return type(x) if type(x) in WEAK else asarray(x).dtype


def result_type(*operands: object) -> np.dtype:
    kinds = map(promotes_as, operands)
    return np.result_type(*(kind if isinstance(kind, np.dtype) else kind() for kind in kinds))


def mixed(x: object) -> Mixed | None:
    if type(x) is not Tracer:
        return None
    if type(x.storage) is MixedRows and x.is_scalar:
        return x.storage.item(x.layout)
    return x.storage if type(x.storage) is Mixed else None


def may_be_weak(x: object) -> bool:
    return is_weak(x) or bool(mixed(x))


def value(x: object, as_type: np.dtype | None = None) -> Value:
    """`x` in the graph. Python's numbers go straight to `as_type`, and must fit in it."""
    x = x.fixed() if type(x) is Number and x.is_fixed else x
    if type(x) is Number:
        natural = as_type if is_weak(x) and as_type is not None else np.asarray(x.example).dtype
        found = current().recording.tape.feed(x.slot, dtypes.supported(natural))
    elif type(x) in WEAK or isinstance(x, bool | np.generic):
        data = np.array(x, as_type if type(x) in WEAK else None)
        found = elementwise.full((), data, dtypes.supported(data.dtype))
    elif (whole := _list_array(x)) is not None:
        return value(whole, as_type)
    elif adoption.is_sequence(x) and not adoption.is_known(x):
        found = _stack(list(_pieces(x, as_type)))
    elif as_type is None:
        return asarray(x).value
    elif adoption.is_sequence(x):
        found = asarray(np.array(adoption.real(x), as_type)).value
    elif either := mixed(x):
        found = either.converted(as_type)
    else:
        found = (x := asarray(x)).value
        if x.kind in (Kind.WEAK, Kind.LIST) and as_type.kind in "iu" and found.dtype.kind != "c":
            ranges.require_fit(found, as_type)
    return found if as_type is None else cast(found, as_type)


def cast(x: Value, dtype: np.dtype) -> Value:
    """One that the user has asked for. NumPy warns if it drops imaginary parts."""
    if x.dtype.kind == "c":
        np.zeros(1, x.dtype).astype(dtype)
    return elementwise.cast(x, dtype)


def _list_array(x: object) -> Tracer | None:
    """All the numbers of a long list argument, unless the function has changed it."""
    if type(x) is not list or not (found := trees.ListArrays.current().get(id(x))):
        return None
    items, whole = found
    is_intact = len(x) == len(items) and all(map(operator.is_, x, items))
    return (
        whole
        if is_intact and (whole.ndim == 1 or all(_list_array(y) is not None for y in x))
        else None
    )


def stored(x: object, as_type: np.dtype) -> Value:
    """As `value`, for where NumPy sets an item. Its own scalars must then fit a signed dtype."""
    example = example_of(x)
    is_scalar = x.kind is Kind.SCALAR if type(x) is Tracer else dtypes.is_number(type(example))
    if is_scalar and as_type.kind == "i" and example.dtype.kind != "c":
        ranges.require_fit(either.wrapped if (either := mixed(x)) else value(x), as_type)
    return value(x, as_type)


def asarray(x: object) -> Tracer:
    """The tracer that `x` is or stands for. Scalars stay scalars."""
    if type(x := adoption.adopt(foreign.data_of(x))) is Tracer:
        return x
    if isinstance(x, adoption.Unsized):
        raise x.refusal()
    if type(x) is Number or type(x) in WEAK or isinstance(x, bool | np.generic):
        return tracer.result(value(x))
    if not adoption.is_known(x):
        return tracer.array(value(x))
    if x in current().recording.outside and not isinstance(x, list | tuple | range):
        data = prologue.read(real_array, x, name="np.asarray")
    else:
        data = real_array(adoption.real(x))
    dtypes.supported(data.dtype)
    return adoption.adopt(data)


def strong(x: object) -> Tracer:
    """As `asarray`, but a Python number is a 0-d array, whose dtype counts in promotion."""
    return asarray(x)[...] if is_weak(x) else asarray(x)


def evenly_spaced(items: Sequence[object]) -> Iterator[tuple[object, int]]:
    """Each run of items that are rows of one view, as that view, and any other item as it is.

    Also gives how many items it stands for. What a loop has appended to a list is one such run.
    """
    items, start = list(items), 0
    while start < len(items):
        first, stop, step = items[start], start + 1, 0
        if type(first) is Tracer and stop < len(items) and type(second := items[stop]) is Tracer:
            step = second.layout.offset - first.layout.offset
            while step and stop < len(items) and _is_row(items[stop], first, step * (stop - start)):
                stop += 1
        if type(first) is not Tracer or stop - start < _SHORTEST_RUN:
            yield from ((x, 1) for x in items[start:stop])
        else:
            yield rows_from(first, step, stop - start), stop - start
        start = stop


def rows_from(first: Tracer, step: int, count: int) -> Tracer:
    row, kind = first.layout, Kind.LIST if first.kind is Kind.WEAK else Kind.READ_ONLY
    layout = Layout((count, *row.shape), (step, *row.strides), row.offset)
    return Tracer(first.storage, layout, kind)


def _is_row(x: object, first: Tracer, offset: int) -> bool:
    if type(x) is not Tracer or x.storage is not first.storage or x.kind is not first.kind:
        return False
    own, model = x.layout, first.layout
    return (own.shape, own.strides, own.offset) == (
        model.shape,
        model.strides,
        model.offset + offset,
    )


def _pieces(items: Sequence[object], as_type: np.dtype | None) -> Iterator[Value]:
    """Each has some items along its first axis."""
    is_checked = as_type is not None and as_type.kind == "i"
    for x, count in ((x, 1) for x in items) if is_checked else evenly_spaced(items):
        found = value(x) if as_type is None else stored(x, as_type)
        yield found if count > 1 else views.reshape(found, (1, *found.shape))


def _stack(items: Sequence[Value]) -> Value:
    if len(shapes := {item.shape[1:] for item in items}) > 1:
        raise ShapeError(
            f"the items of a list must have one shape to form an array, not {sorted(shapes)}"
        )
    common = np.result_type(*(item.dtype for item in items))
    return joins.concatenate([elementwise.cast(x, common) for x in items], 0)


def integer(x: object, name: str) -> int:
    if not hasattr(x, "__index__") or (isinstance(x, np.ndarray | Tracer) and x.ndim):
        raise DTypeError(f"{name} must be an integer, not {x!r}")
    return +x if isinstance(x, int) else operator.index(x)  # A symbolic size stays one.


def integers(x: object, name: str) -> tuple[int, ...]:
    """One integer or a sequence of them."""
    items = x if isinstance(x, Iterable) and getattr(x, "ndim", 1) > 0 else [x]
    return tuple(integer(item, name) for item in items)


def shape(x: object) -> Shape:
    sizes = integers(x, "a size")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"shape {sizes} has a negative size")
    return sizes


def axis(given: object, rank: int) -> int:
    number = integer(given, "an axis")
    if not -rank <= number < rank:
        choices = f"; use one from {-rank} to {rank - 1}" if rank else ""
        raise AxisError(f"axis {number} is out of bounds for an array of dimension {rank}{choices}")
    return number % rank


def axes(given: object, rank: int) -> tuple[int, ...]:
    """None means every axis."""
    if given is None:
        return tuple(range(rank))
    found = tuple(axis(number, rank) for number in integers(given, "an axis"))
    if len(set(found)) < len(found):
        raise ArgumentError(f"axes {given} name an axis twice; give each once")
    return found


def common_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together; "
            "from the last axis back, sizes must be equal or 1"
        ) from None


def check(failed: object, error: type[NbxError], message: str) -> None:
    """Raises an error at run time, if any element of an array is true."""
    current().check(value(failed), error, message)


def require_broadcast(source: Shape, target: Shape) -> None:
    pairs = zip(reversed(source), reversed(target), strict=False)
    if len(source) > len(target) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(
            f"shape {source} cannot be broadcast to {target}; "
            "from the last axis back, sizes must be equal or 1"
        )


def require_cast(old: np.dtype, new: np.dtype, casting: Casting) -> None:
    if not np.can_cast(old, new, casting):
        raise DTypeError(f"cannot cast {old} to {new} under the rule {casting!r}; use astype")
