"""The positions of what is not zero, distinct values, and operations on sets."""

import functools
from typing import NamedTuple

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.internals.typing import Function
from nbx.ir.graph import Value
from nbx.library.numpy.live import table
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike, arrayed, base_of, makes, sizes_of
from nbx.ops import views
from nbx.ops.elementwise import iota
from nbx.tracing import convert
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import Live, computed
from nbx.tracing.slices.windows import INT
from nbx.tracing.tracer import Tracer


@makes(np.nonzero)
def nonzero(a: AnyArrayLike) -> tuple[Live | Tracer, ...]:
    mask = arrayed(a).astype(bool)
    if not mask.ndim:
        raise ShapeError("a 0-d array has no positions; use np.atleast_1d(x).nonzero()")

    def coordinates(axis: int, parts: Chunks) -> Value:
        shape = tuple(parts[n].size if n in parts else x for n, x in enumerate(base_of(mask).shape))
        if axis not in parts:
            return iota(shape, axis, INT)
        return views.place(parts[axis].positions, shape, [axis])

    own = mask.fresh_windows if type(mask) is Live else {}
    return tuple(computed(functools.partial(coordinates, n), own)[mask] for n in range(mask.ndim))


makes(np.flatnonzero)(lambda a: nonzero(np.ravel(arrayed(a)))[0])


@makes(np.argwhere)
def argwhere(a: AnyArrayLike) -> AnyArray:
    a = arrayed(a)
    return np.stack(nonzero(a)).T if a.ndim else argwhere(a[None])[:, :0]


@makes(np.trim_zeros)
def trim_zeros(filt: AnyArrayLike, trim: str = "fb") -> AnyArray:
    if trim.lower() not in ("fb", "bf", "f", "b"):
        raise ArgumentError(f'trim must be "f", "b" or "fb", not {trim!r}')
    x, key = arrayed(filt), []
    for axis in range(x.ndim):
        is_used = np.any(x != 0, tuple(n for n in range(x.ndim) if n != axis))
        places = np.flatnonzero(is_used)
        start, stop = np.min(places, initial=2**62), np.max(places, initial=-1) + 1
        key.append(
            slice(start if "f" in trim.lower() else 0, stop if "b" in trim.lower() else 2**62)
        )
    return x[tuple(key)] if key else x


class _Runs(NamedTuple):
    """Sorted items, whether each is the first of its kind, and where each came from."""

    items: AnyArray
    is_first: AnyArray
    order: AnyArray | None

    @staticmethod
    def of(x: AnyArray, needs_order: bool, equal_nan: bool) -> "_Runs":
        """The items are the elements of a vector, or the rows of a matrix."""
        order = None
        if x.ndim > 1 or needs_order:
            order = np.lexsort(tuple(x.T)[::-1]) if x.ndim > 1 else np.argsort(x, stable=True)
        items: Live | Tracer = arrayed(np.sort(x) if order is None else x[order])
        items = items.stored() if type(items) is Live else items
        whole = base_of(items)
        differs = whole[1:] != whole[:-1]
        if equal_nan and x.ndim == 1 and x.dtype.kind in "fc":
            differs &= ~np.isnan(whole[:-1])
        is_first: AnyArray = np.concatenate([[True], differs.any(1) if x.ndim > 1 else differs])[
            : len(whole)
        ]
        if type(items) is Live:
            is_first = Live(convert.asarray(is_first), items.windows)
        return _Runs(items, is_first, order)

    @property
    def inverse(self) -> AnyArray:
        found = np.zeros_like(self.order)
        found[self.order] = np.cumsum(self.is_first) - 1
        return found

    @property
    def counts(self) -> AnyArray:
        return np.diff(np.append(np.flatnonzero(self.is_first), sizes_of(self.items)[0]))


@makes(np.unique)
def unique(
    ar: AnyArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> AnyArray | tuple[AnyArray, ...]:
    """Without `sorted` NumPy leaves the order open."""
    x = arrayed(ar)
    if axis is None or x.ndim == 1:
        convert.axis(axis or 0, 1)
        rows, items = np.ravel(x), None
    else:
        items = arrayed(table.moveaxis(x, axis, 0))
        rows = items.reshape(-1, int(np.prod(base_of(items).shape[1:])))
    runs = _Runs.of(rows, return_index or return_inverse, equal_nan)
    found = [runs.items[runs.is_first]]
    if items is not None:
        found = [table.moveaxis(items[runs.order][runs.is_first], 0, axis or 0)]
    if return_index:
        found.append(runs.order[runs.is_first])  # type: ignore[index]
    if return_inverse:
        is_flat = items is not None or x.ndim == 1
        found.append(runs.inverse if is_flat else runs.inverse.reshape(sizes_of(x)))
    if return_counts:
        found.append(runs.counts)
    return tuple(found) if len(found) > 1 else found[0]


def _named(function: Function, **wanted: bool) -> None:
    result = type(function([]))
    makes(function)(lambda x: result(*unique(x, equal_nan=False, **wanted)))


_named(np.unique_all, return_index=True, return_inverse=True, return_counts=True)
_named(np.unique_counts, return_counts=True)
_named(np.unique_inverse, return_inverse=True)
makes(np.unique_values)(lambda x: unique(x, equal_nan=False))


def _set(x: AnyArrayLike, assume_unique: bool) -> AnyArray:
    return np.ravel(arrayed(x)) if assume_unique else np.unique(arrayed(x))


@makes(np.union1d)
def union1d(ar1: AnyArrayLike, ar2: AnyArrayLike) -> AnyArray | tuple[AnyArray, ...]:
    return unique(np.concatenate([arrayed(ar1), arrayed(ar2)], axis=None))


@makes(np.intersect1d)
def intersect1d(
    ar1: AnyArrayLike, ar2: AnyArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> AnyArray | tuple[AnyArray, ...]:
    """A value that both sets have is next to itself, once they are sorted together."""
    first, second = _set(ar1, assume_unique), _set(ar2, assume_unique)
    both: AnyArray = np.concatenate([first, second])
    order = np.argsort(both, stable=True) if return_indices else None
    both = np.sort(both) if order is None else both[order]
    is_shared = both[1:] == both[:-1]
    if order is None:
        return both[:-1][is_shared]
    places = order[:-1][is_shared], order[1:][is_shared] - sizes_of(arrayed(first))[0]
    if not assume_unique:
        origins = (arrayed(np.unique(arrayed(x), return_index=True)[1]) for x in (ar1, ar2))
        places = tuple(x[n] for x, n in zip(origins, places, strict=True))
    return both[:-1][is_shared], *places


@makes(np.setxor1d)
def setxor1d(ar1: AnyArrayLike, ar2: AnyArrayLike, assume_unique: bool = False) -> AnyArray:
    sets = [arrayed(x if assume_unique else np.unique(arrayed(x))) for x in (ar1, ar2)]
    both: AnyArray = np.concatenate(sets, axis=None)
    runs = _Runs.of(arrayed(both), needs_order=False, equal_nan=False)
    return runs.items[runs.is_first][runs.counts == 1]


@makes(np.setdiff1d)
def setdiff1d(ar1: AnyArrayLike, ar2: AnyArrayLike, assume_unique: bool = False) -> AnyArray:
    first: Live | Tracer = arrayed(_set(ar1, assume_unique))
    return first[np.isin(first, arrayed(ar2), invert=True)]
