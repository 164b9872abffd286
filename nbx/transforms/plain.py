"""`vmap` and control flow, as the Python that they stand for."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError
from nbx.internals.typing import Args, Function, Keywords
from nbx.library.typing import ArrayLike
from nbx.tracing import convert, trees
from nbx.tracing.flow import mapping
from nbx.transforms.interpreting import call

_NOTE = "  in element ["


def _stacked(rows: Sequence[Any], axes: object = 0) -> object:
    if not rows:
        raise ArgumentError("Python cannot tell the shape of a result from no steps or elements")
    structure = trees.flatten(rows[0])[1]
    columns = zip(*(structure.flatten_up_to(row) for row in rows), strict=True)
    if (places := trees.spread(axes, structure)) is None:
        raise ArgumentError(f"out_axes {axes!r} is not nested as the result is")
    pairs = zip(columns, places, strict=True)
    return structure.unflatten(
        x[0] if x[0] is None or axis is None else _stack(x, axis) for x, axis in pairs
    )


def _stack(rows: Sequence[Any], axis: int) -> np.ndarray:
    if any(isinstance(x, np.matrix) for x in rows):  # `np.stack` would corrupt the heap.
        raise ArgumentError("an np.matrix cannot take a third axis; return np.asarray(result)")
    return np.stack(rows, axis)


def _batch_first(x: Any, axis: int) -> Any:
    return np.moveaxis(x if hasattr(x, "__dlpack__") else convert.real_array(x), axis, 0)


def vmap(function: Function, args: Args, keywords: Keywords, options: mapping.Options) -> object:
    leaves, structure, axes = mapping.mapped_leaves(args, keywords, options.in_axes)
    pairs = enumerate(zip(leaves, axes, strict=True))
    batches = {
        n: _batch_first(x, axis) for n, (x, axis) in pairs if not (x is None or axis is None)
    }
    mapped = {structure.paths()[n][:2] for n in batches}
    rows = []
    for at in range(mapping.common_size([len(x) for x in batches.values()], options.axis_size)):
        own, named = structure.unflatten(
            batches[n][at] if n in batches else x for n, x in enumerate(leaves)
        )
        # An argument that is not mapped is the caller's own, with all its containers.
        given = (x if (0, n) in mapped else args[n] for n, x in enumerate(own))
        try:
            rows.append(function(*given, **named))
        except Exception as error:
            _name_element(error, at)
            raise
    return _stacked(rows, options.out_axes)


def _name_element(error: Exception, number: int) -> None:
    notes = getattr(error, "__notes__", [])
    if notes and notes[-1].startswith(_NOTE):
        notes[-1] = f"{_NOTE}{number}, {notes[-1].removeprefix(_NOTE)}"
    else:
        error.add_note(f"{_NOTE}{number}] of the batch")


def cond(
    pred: ArrayLike, true_fun: Function, false_fun: Function, *operands: object, **one: object
) -> object:
    return call(true_fun if pred else false_fun, *operands, *one.values())


def switch(index: int, branches: Sequence[Function], *operands: object, **one: object) -> object:
    return call(branches[min(max(int(index), 0), len(branches) - 1)], *operands, *one.values())


def while_loop(cond_fun: Function, body_fun: Function, init_val: object) -> object:
    state = init_val
    while call(cond_fun, state):
        state = call(body_fun, state)
    return state


def fori_loop(
    lower: int, upper: int, body_fun: Function, init_val: object, *, unroll: object = None
) -> object:
    state = init_val
    for i in range(lower, upper):
        state = call(body_fun, i, state)
    return state


def scan(
    f: Function,
    init: object,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: object = 1,
) -> tuple[object, object]:
    leaves, structure = trees.flatten(xs, lists_are_arrays=True)
    arrays = [None if x is None else _batch_first(x, 0) for x in leaves]
    steps = range(mapping.common_size([len(x) for x in arrays if x is not None], length))
    carry, ys = init, {}
    for n in reversed(steps) if reverse else steps:
        carry, y = call(f, carry, structure.unflatten(x if x is None else x[n] for x in arrays))
        ys[n] = trees.mapped(copy.copy, y)  # A later step may write to it.
    return carry, _stacked([ys[n] for n in steps])
