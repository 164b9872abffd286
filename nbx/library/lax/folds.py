"""Reductions and scans with a user's own combining function."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from nbx.errors import ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Type, Value
from nbx.library.lax import window_specs
from nbx.library.lax.reducers import Combine, call_on_states, elementwise_reducer, trace_reducer
from nbx.library.typing import Padding
from nbx.ops import elementwise, joins, reductions, views
from nbx.ops.views import Coordinate, take_range
from nbx.tracing import convert, tracer, trees
from nbx.tracing.tracer import Tracer
from nbx.tracing.trees import Structure


def broadcasted_iota(dtype: DTypeLike, shape: Sequence[int], dimension: int) -> Tracer:
    """An array whose every element is its own index along `dimension`."""
    shape = convert.shape(shape)
    return tracer.array(
        elementwise.iota(shape, convert.axis(dimension, len(shape)), dtypes.supported(dtype))
    )


def _operands(tree: object) -> tuple[list[Value], Structure]:
    leaves, structure = trees.flatten(tree, lists_are_arrays=True)
    if not leaves:
        raise ShapeError("there are no operands; give an array, or a list of arrays")
    return [convert.value(leaf) for leaf in leaves], structure


class _Reduction:
    """The operands, initial values and reducer that `reduce` and `reduce_window` share."""

    def __init__(self, operands: Any, init_values: object, computation: Combine) -> None:
        self.arrays, self.structure = _operands(operands)
        if len({x.shape for x in self.arrays}) > 1:
            shapes = ", ".join(str(x.shape) for x in self.arrays)
            raise ShapeError(f"the operands have shapes {shapes}; they must all be the same")
        given = trees.leaves_like(self.structure, init_values) or ()
        self.initial = [convert.value(x, a.dtype) for x, a in zip(given, self.arrays, strict=False)]
        if len(self.initial) != len(self.arrays) or any(x.shape for x in self.initial):
            raise ShapeError(
                f"the initial values must be {len(self.arrays)} scalars, "
                f"nested as the operands are, not {init_values!r}"
            )
        states = _operands(tuple(operands))[1] if self.structure.type is list else self.structure
        self.reducer = trace_reducer(computation, states, [x.dtype for x in self.arrays])

    def over(self, arrays: Sequence[Value], axes: Sequence[int]) -> Any:
        results = reductions.reduce(self.reducer, arrays, axes, self.initial)
        return self.structure.unflatten(map(tracer.result, results))


def reduce(
    operands: object, init_values: object, computation: Combine, dimensions: Sequence[int]
) -> Any:
    """Reduces arrays of one shape together along `dimensions`.

    `computation` takes two states, each with a scalar for each operand, and returns one. It must be
    associative and commutative. Each initial value is combined exactly once.
    """
    reduction = _Reduction(operands, init_values, computation)
    return reduction.over(reduction.arrays, convert.axes(dimensions, reduction.arrays[0].ndim))


def reduce_window(
    operand: object,
    init_value: object,
    computation: Combine,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """As `reduce`, for each position of a window with a size for every axis.

    Padding, and the holes that `base_dilation` makes, hold the initial values.
    """
    reduction = _Reduction(operand, init_value, computation)
    shape = reduction.arrays[0].shape
    rank = len(shape)
    taps = window_specs.steps(window_dimensions, rank, "window_dimensions")
    holes = [step - 1 for step in window_specs.steps(base_dilation, rank, "base_dilation")]
    dilated = joins.Pad(tuple((0, 0, n) for n in holes)).padded(shape)
    moves = window_specs.plan(dilated, taps, window_strides, padding, window_dilation)
    positions = tuple(w.positions(n, k) for w, n, k in zip(moves, dilated, taps, strict=True))
    widths = [(w.before, w.after, n) for w, n in zip(moves, holes, strict=True)]
    coordinates = [
        Coordinate(
            0, tuple(step * (n == axis) for step in (w.stride, w.dilation) for n in range(rank))
        )
        for axis, w in enumerate(moves)
    ]
    padded = (
        joins.pad(x, filler, widths)
        for x, filler in zip(reduction.arrays, reduction.initial, strict=True)
    )
    return reduction.over(
        [views.view(x, positions + taps, coordinates) for x in padded], range(rank, 2 * rank)
    )


def associative_scan(fn: Combine, elems: object, reverse: bool = False, axis: int = 0) -> Any:
    """Every prefix of `elems` along `axis`, combined in order by an associative function.

    `fn` takes two slices of `elems` that keep `axis`, the earlier first, and works on each position
    along it alone. With `reverse` the scan starts from the end.
    """
    arrays, structure = _operands(elems)
    axis = convert.axis(axis, arrays[0].ndim)
    if any(x.ndim <= axis or x.shape[axis] != arrays[0].shape[axis] for x in arrays):
        shapes = ", ".join(str(x.shape) for x in arrays)
        raise ShapeError(
            f"the operands have shapes {shapes}; their sizes along axis {axis} must be equal"
        )
    order = range(arrays[0].shape[axis])[:: -1 if reverse else 1]
    arrays = [take_range(x, axis, order) for x in arrays]
    pairs = [Type(views.with_axis(x.shape, axis, 2), x.dtype) for x in arrays]
    if reducer := elementwise_reducer(fn, structure, pairs, axis):
        results: Sequence[Value] = reductions.scan(reducer, arrays, axis)
    else:
        results = reductions.scan_by_halves(partial(call_on_states, fn, structure), arrays, axis)
    return structure.unflatten(tracer.result(take_range(x, axis, order)) for x in results)
