"""`vmap`: trace a function on one element, then batch its graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.ir.graph import Value
from nbx.ops import batching, views
from nbx.tracing import convert, tracer, trees
from nbx.tracing.trace import Trace, current
from nbx.tracing.ufuncs import any_true
from nbx.transforms import eager


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None
) -> Callable[..., Any]:
    """Map `fun` over an axis of its arguments, as a Python loop and `np.stack` would.

    `in_axes` gives the axis for each positional argument, or None for one that is not mapped.
    Keyword arguments are mapped along axis 0. `out_axes` says where the axis goes in each result.
    Either may be nested like what it describes. `axis_size` is needed only if nothing is mapped.
    """
    if not callable(fun):
        raise DTypeError(f"vmap needs a function, not {fun!r}")

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **keywords: Any) -> Any:
        return eager.call(
            lambda tree: _trace(fun, tree, in_axes, out_axes, axis_size), (args, keywords)
        )

    return mapped


def _trace(
    fun: Callable[..., Any], tree: Any, in_axes: Any, out_axes: Any, axis_size: int | None
) -> Any:
    leaves, structure = trees.flatten(tree, lists_are_arrays=True)
    axes = trees.spread((in_axes, 0), structure)
    if axes is None:
        raise ArgumentError(
            f"in_axes {in_axes!r} does not fit the {len(tree[0])} positional arguments; "
            "give an integer, None, or a tuple with an entry for each"
        )
    batches = {
        n: _batch_first(leaves[n], axis)
        for n, axis in enumerate(axes)
        if axis is not None and leaves[n] is not None
    }
    size = _common_size(list(batches.values()), axis_size)
    elements = {n: Value(x.shape[1:], x.dtype) for n, x in batches.items()}
    with Trace().opened() as trace:
        args, keywords = structure.unflatten(
            tracer.result(elements[n]) if n in elements else leaf for n, leaf in enumerate(leaves)
        )
        results, nesting = trees.flatten(fun(*args, **keywords))
        outputs = {n: convert.value(x) for n, x in enumerate(results) if x is not None}
    nodes = trace.nodes([*outputs.values(), *(check.failed for check in trace.checks)])
    batched = batching.batch(nodes, {elements[n]: x for n, x in batches.items()}, size)
    current().checks += [
        check._replace(failed=any_true(batched.get(check.failed, check.failed)))
        for check in trace.checks
    ]
    axes = trees.spread(out_axes, nesting)
    if axes is None:
        raise ArgumentError(
            f"out_axes {out_axes!r} is not nested as the result is: {nesting.unflatten(results)}"
        )
    return nesting.unflatten(
        _place(outputs[n], batched.get(outputs[n]), axis, size) if n in outputs else None
        for n, axis in enumerate(axes)
    )


def _batch_first(leaf: Any, axis: Any) -> Value:
    x = convert.value(leaf)
    if not x.ndim:
        raise ShapeError("vmap cannot map over a scalar; give None as its entry in in_axes")
    return views.moveaxis(x, convert.axis(axis, x.ndim), 0)


def _common_size(batches: Sequence[Value], axis_size: int | None) -> int:
    sizes = [x.shape[0] for x in batches] + list(
        () if axis_size is None else convert.shape(axis_size)
    )
    if not sizes:
        raise ArgumentError("vmap has nothing to map over; map an argument, or give axis_size")
    if len(set(sizes)) > 1:
        raise ShapeError(
            f"vmap got mapped axes of sizes {sizes}, which must be equal; "
            "give None in in_axes for an argument that is not mapped"
        )
    return sizes[0]


def _place(single: Value, batch: Value | None, axis: Any, size: int) -> tracer.Tracer:
    if axis is not None:
        batch = batch or batching.repeat(single, size)
        return tracer.array(views.moveaxis(batch, 0, convert.axis(axis, batch.ndim)))
    if batch is not None:
        raise ArgumentError(
            "out_axes is None for a result that depends on a mapped argument; give an axis"
        )
    return tracer.result(single)
