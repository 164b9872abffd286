"""`vmap` over Dask arrays: one lazy task for each chunk of the mapped axis."""

from collections.abc import Mapping, Sequence
from itertools import count

import dask
import dask.array as da
import numpy as np

from nbx.errors import ArgumentError, ShapeError, UnsupportedError
from nbx.internals.typing import Args, ArgTree
from nbx.ir.graph import Shape, Type
from nbx.tracing import convert, foreign, trees
from nbx.tracing.flow import mapping
from nbx.tracing.slices import returning
from nbx.transforms.arguments import ShapeDtypeStruct
from nbx.transforms.jit import Jitted
from nbx.transforms.snapshot import Copies, Snapshot

_MAPPED = "mapped"


def _run(snapshots: Mapping[tuple[Shape, ...], Snapshot], *blocks: np.ndarray) -> Args:
    if (shapes := tuple(x.shape for x in blocks)) not in snapshots:
        raise ShapeError(f"Dask gave chunks of shapes {shapes}, which its arrays do not declare")
    return tuple(snapshots[shapes](*blocks))


def is_lazy(tree: object) -> bool:
    return any(isinstance(x, da.Array) for x in trees.flatten(tree, lists_are_arrays=True)[0])


def call(function: Jitted, tree: ArgTree, options: mapping.Options) -> object:
    """`function` is a mapped one. It is traced now, so that later changes of state are not seen."""
    if options.axis_size is not None:
        raise ArgumentError("the chunks of a Dask array decide the batch; leave out axis_size")
    leaves, structure, axes = mapping.mapped_leaves(tree[0], tree[1], options.in_axes)
    arrays = _as_dask(leaves, axes)
    indices = {n: _index(n, x.ndim, axes[n]) for n, x in arrays.items()}
    operands = [part for n, x in arrays.items() for part in (x, indices[n])]
    snapshots, copies = {}, Copies()
    for size in dict.fromkeys(da.unify_chunks(*operands)[0][_MAPPED]):
        blocks = {n: _block(x, indices[n], size) for n, x in arrays.items()}
        given = structure.unflatten(blocks.get(n, x) for n, x in enumerate(leaves))
        snapshot = Snapshot(function, given, copies)  # type: ignore[arg-type]
        if snapshot.has_writes:
            raise UnsupportedError("Dask's chunks must not be written to; work on x.copy() instead")
        snapshots[tuple(x.shape for x in blocks.values())] = snapshot
    results = da.blockwise(
        _run,
        [_MAPPED],
        dask.delayed(snapshots, traverse=False),  # One key, which each worker gets once.
        None,
        *operands,
        concatenate=True,
        meta=np.empty(0, object),
        token=getattr(function, "__name__", "vmap"),
    )
    types, nesting = snapshot.result_types
    returning.require_fixed(nesting)
    places = zip(types, trees.spread(options.out_axes, nesting) or (), strict=True)
    numbers = count()
    return nesting.unflatten(t and _result(results, next(numbers), t, axis) for t, axis in places)


def _as_dask(leaves: Sequence[object], axes: Sequence[object]) -> dict[int, da.Array]:
    """Arrays in memory become Dask's too, so that no task carries the whole of a large one."""
    arrays = {}
    for n, (x, axis) in enumerate(zip(leaves, axes, strict=True)):
        if isinstance(x, da.Array):
            if np.isnan(x.shape).any():
                raise ShapeError(
                    "a Dask array has chunks of unknown size; call compute_chunk_sizes()"
                )
            arrays[n] = x
        elif type(x) is np.ndarray or (x is not None and axis is not None):
            foreign.require_plain_rows(x)
            arrays[n] = da.from_array(convert.real_array(x), chunks=-1)
    mapped = [
        x.shape[convert.axis(axes[n], x.ndim)] for n, x in arrays.items() if axes[n] is not None
    ]
    mapping.common_size(mapped, None)
    return arrays


def _index(number: int, rank: int, axis: int | None) -> list[str]:
    """Dask joins the chunks along every axis whose name the result lacks."""
    mapped = None if axis is None else convert.axis(axis, rank)
    return [_MAPPED if n == mapped else f"{number}.{n}" for n in range(rank)]


def _block(x: da.Array, index: Sequence[str], rows: int) -> ShapeDtypeStruct:
    shape = [rows if name == _MAPPED else size for name, size in zip(index, x.shape, strict=True)]
    return ShapeDtypeStruct(shape, x.dtype)


def _result(results: da.Array, number: int, type_: Type, axis: int | None) -> da.Array:
    shape, dtype = type_
    if axis is None:
        return da.from_delayed(results.to_delayed()[0][number], shape, dtype)
    index = _index(number, len(shape), axis)
    sizes = {name: size for name, size in zip(index, shape, strict=True) if name != _MAPPED}
    meta = np.empty((0,) * len(shape), dtype)
    return da.blockwise(_pick, index, results, [_MAPPED], new_axes=sizes, meta=meta, number=number)


def _pick(results: Sequence[np.ndarray], number: int) -> np.ndarray:
    return results[number]
