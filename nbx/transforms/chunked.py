"""`vmap` over Dask arrays: one lazy task for each chunk of the mapped axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from nbx.errors import ArgumentError, ShapeError, UnsupportedError
from nbx.ir.graph import Type
from nbx.tracing import convert, trees
from nbx.tracing.flow import mapping
from nbx.transforms.arguments import ShapeDtypeStruct
from nbx.transforms.staging import Staged

_MAPPED = "mapped"


@dataclass(frozen=True)
class _Task:
    """Calls the function on one chunk. `leaves` has None where a block goes."""

    function: Callable[..., Any]
    structure: trees.Structure
    leaves: Sequence[Any]
    places: Sequence[int]

    def __call__(self, *blocks: Any) -> tuple[Any, ...]:
        given = dict(zip(self.places, blocks, strict=True))
        args, keywords = self.structure.unflatten(
            given.get(n, leaf) for n, leaf in enumerate(self.leaves)
        )
        return tuple(trees.flatten(self.function(*args, **keywords))[0])


def is_lazy(tree: Any) -> bool:
    return any(isinstance(x, da.Array) for x in trees.flatten(tree, lists_are_arrays=True)[0])


def call(
    function: Callable[..., Any], stage: Callable[..., Staged], tree: Any, options: mapping.Options
) -> Any:
    """`function` is a mapped function, and `stage` traces it without running it."""
    if options.axis_size is not None:
        raise ArgumentError("the chunks of a Dask array decide the batch; leave out axis_size")
    leaves, structure, axes = mapping.mapped_leaves(tree[0], tree[1], options.in_axes)
    arrays = _as_dask(leaves, axes)
    indices = {n: _index(n, x.ndim, axes[n]) for n, x in arrays.items()}
    models = [
        _one_element(arrays[n], indices[n]) if n in arrays else x for n, x in enumerate(leaves)
    ]
    given: Any = structure.unflatten(models)
    staged = stage(*given[0], **given[1])
    if staged.has_writes:
        raise UnsupportedError("Dask's chunks must not be written to; work on x.copy() instead")
    others = [None if n in arrays else leaf for n, leaf in enumerate(leaves)]
    results = da.blockwise(
        _Task(function, structure, others, list(arrays)),
        [_MAPPED],
        *(part for n, x in arrays.items() for part in (x, indices[n])),
        concatenate=True,
        meta=np.empty(0, object),
        token=getattr(function, "__name__", "vmap"),
    )
    types, nesting = staged.result_types()
    places = zip(types, trees.spread(options.out_axes, nesting) or (), strict=True)
    return nesting.unflatten(
        t and _result(results, n, t, axis) for n, (t, axis) in enumerate(places)
    )


def _as_dask(leaves: Sequence[Any], axes: Sequence[Any]) -> dict[int, da.Array]:
    """Arrays in memory become Dask's too, so that no task carries the whole of a large one."""
    arrays = {}
    for n, (x, axis) in enumerate(zip(leaves, axes, strict=True)):
        if isinstance(x, da.Array):
            if np.isnan(x.shape).any():
                raise ShapeError(
                    "a Dask array has chunks of unknown size; call compute_chunk_sizes()"
                )
            arrays[n] = x
        elif isinstance(x, np.ndarray) or (x is not None and axis is not None):
            arrays[n] = da.from_array(convert.real_array(x), chunks=-1)
    mapped = [
        x.shape[convert.axis(axes[n], x.ndim)] for n, x in arrays.items() if axes[n] is not None
    ]
    mapping.common_size(mapped, None)
    return arrays


def _index(number: int, rank: int, axis: Any) -> list[str]:
    """Dask joins the chunks along every axis whose name the result lacks."""
    mapped = None if axis is None else convert.axis(axis, rank)
    return [_MAPPED if n == mapped else f"{number}.{n}" for n in range(rank)]


def _one_element(x: da.Array, index: Sequence[str]) -> ShapeDtypeStruct:
    shape = [1 if name == _MAPPED else size for name, size in zip(index, x.shape, strict=True)]
    return ShapeDtypeStruct(shape, x.dtype)


def _result(results: da.Array, number: int, type_: Type, axis: Any) -> da.Array:
    shape, dtype = type_
    if axis is None:
        return da.from_delayed(results.to_delayed()[0][number], shape, dtype)
    index = _index(number, len(shape), axis)
    sizes = {name: size for name, size in zip(index, shape, strict=True) if name != _MAPPED}
    meta = np.empty((0,) * len(shape), dtype)
    return da.blockwise(_pick, index, results, [_MAPPED], new_axes=sizes, meta=meta, number=number)


def _pick(results: Sequence[np.ndarray], number: int) -> np.ndarray:
    return results[number]
