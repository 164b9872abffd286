"""Norms of vectors and matrices."""

import numpy as np

from nbx.errors import ArgumentError
from nbx.library.numpy import decompositions, shapes
from nbx.library.numpy.elementwise import inexact
from nbx.library.numpy.reductions import squared_modulus, total
from nbx.library.typing import Array, ArrayLike, Axes
from nbx.tracing import convert
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements


@implements(np.linalg.norm)
def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    x = inexact(x)
    axes = convert.axes(axis, x.ndim)
    if (axis is None and ord is None) or len(axes) == 1:
        return vector_norm(x, axes, keepdims, 2 if ord is None else ord)
    if len(axes) != 2:
        raise ArgumentError(f"a norm is over one axis or two, not {len(axes)}")
    if ord is None or (isinstance(ord, str) and ord in ("fro", "f")):
        return vector_norm(x, axes, keepdims)
    if ord in (2, -2, "nuc"):
        s = decompositions.svdvals(shapes.moveaxis(x, axes, (-2, -1)))
        found = s.sum(-1) if ord == "nuc" else s.max(-1, initial=0) if ord == 2 else s.min(-1)
        return shapes.expand_dims(found, axes) if keepdims else found
    if ord not in (1, -1, np.inf, -np.inf):
        raise ArgumentError(
            f'a matrix norm has the order "fro", "nuc", ±1, ±2 or ±inf, not {ord!r}'
        )
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = total(abs(x), summed, keepdims=True)
    found = vector_norm(sums, compared, True, np.inf if ord > 0 else -np.inf)
    return found if keepdims else shapes.squeeze(found, axes)[()]


@implements(np.linalg.vector_norm)
def vector_norm(
    x: ArrayLike, axis: Axes = None, keepdims: bool = False, ord: float | str | None = 2
) -> Array:
    x = inexact(x)
    if isinstance(ord, str):
        raise ArgumentError(f"the order of a vector norm is a number, not {ord!r}")
    if ord is None or ord == 2:
        return np.sqrt(total(squared_modulus(x), axis, keepdims=keepdims))
    sizes = abs(x)
    if ord == np.inf:
        return np.max(sizes, axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return np.min(sizes, axis, keepdims=keepdims)
    if ord == 0:
        return total(x != 0, axis, sizes.dtype, keepdims)
    if ord == 1:
        return total(sizes, axis, keepdims=keepdims)
    summed = total((sizes**ord).astype(sizes.dtype), axis, keepdims=keepdims)
    return summed ** (1 / asarray(ord).astype(sizes.dtype))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, keepdims: bool = False, ord: float | str | None = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)
