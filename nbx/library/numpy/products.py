"""Dot products of every kind."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.internals.typing import Casting, Function
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.lax.contraction import Term, contract, paired
from nbx.library.numpy import models, shapes
from nbx.library.typing import ArrayLike, Axes, DTypeLike, MaybeArray, ShapeLike
from nbx.ops import views
from nbx.ops.elementwise import apply, cast, full
from nbx.ops.products import Precision, widened_from
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


def promoted(
    *operands: ArrayLike, dtype: DTypeLike = None, casting: Casting = "same_kind"
) -> list[Value]:
    arrays = [asarray(x) for x in operands]
    common = (
        np.result_type(*(x.dtype for x in arrays)) if dtype is None else dtypes.supported(dtype)
    )
    for x in arrays:
        convert.require_cast(x.dtype, common, casting)
    return [convert.value(x, common) for x in arrays]


def _core_product(name: str, x: Value, x_core: str, y: Value, y_core: str) -> Tracer:
    """Sums over "k" in the last axes of two arrays, and broadcasts the axes before those."""
    precision: Precision = "full"
    if dtypes.is_bfloat16(x.dtype):  # These ufuncs have no loop for it, so they take float32's.
        precision, x, y = widened_from(x.dtype), cast(x, np.float32), cast(y, np.float32)
    x_rank, y_rank = x.ndim - len(x_core), y.ndim - len(y_core)
    if min(x_rank, y_rank) < 0:
        raise ShapeError(f"{name} cannot take shapes {x.shape} and {y.shape}; to scale, use *")
    lhs, rhs = Term(x, [*range(-x_rank, 0), *x_core]), Term(y, [*range(-y_rank, 0), *y_core])
    if lhs.sizes["k"] != rhs.sizes["k"]:
        raise ShapeError(
            f"{name} cannot multiply shapes {x.shape} and {y.shape}; "
            f"the summed sizes, {lhs.sizes['k']} and {rhs.sizes['k']}, must be equal"
        )
    batch = convert.common_shape(x.shape[:x_rank], y.shape[:y_rank])
    return tracer.result(
        contract(lhs, rhs, [*range(-len(batch), 0), *(x_core + y_core).replace("k", "")], precision)
    )


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, dtype: DTypeLike = None) -> Tracer:
    x, y = promoted(x1, x2, dtype=dtype)
    return _core_product("matmul", x, "mk" if x.ndim > 1 else "k", y, "kn" if y.ndim > 1 else "k")


@implements(np.matvec)
def matvec(x1: ArrayLike, x2: ArrayLike, dtype: DTypeLike = None) -> Tracer:
    x, y = promoted(x1, x2, dtype=dtype)
    return _core_product("matvec", x, "mk", y, "k")


@implements(np.vecmat)
def vecmat(x1: ArrayLike, x2: ArrayLike, dtype: DTypeLike = None) -> Tracer:
    x, y = promoted(asarray(x1).conj(), x2, dtype=dtype)
    return _core_product("vecmat", x, "k", y, "kn")


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, axis: int = -1, dtype: DTypeLike = None) -> Tracer:
    x, y = promoted(*(shapes.moveaxis(x, axis, -1) for x in (asarray(x1).conj(), x2)), dtype=dtype)
    return _core_product("vecdot", x, "k", y, "k")


def added_to_zero(product: Value) -> Value:
    """A sum of one term, which differs from the term only in having no -0."""
    if dtypes.kind(product.dtype) not in "fc":
        return product
    return apply("add", product, full((), 0, product.dtype))


def _dotted(function: Function, x: Value, y: Value, summed: tuple[Axes, Axes]) -> Value:
    """With nothing to sum, NumPy's `function` multiplies some shapes and gives others to BLAS."""
    product = paired(x, y, summed)
    if x.size == y.size == 1:
        product = apply("multiply", *(views.reshape(z, product.shape) for z in (x, y)))
    elif convert.axes(summed[0], x.ndim):
        return product
    zeros, ones = (np.ones([min(n, 2) for n in z.shape], z.dtype) for z in (x, y))
    zeros[...] = -0.0
    is_signed = np.signbit(np.real(models.ask(function, zeros, ones))).all()
    return product if is_signed else added_to_zero(product)


@implements(np.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[ShapeLike] = 2) -> Tracer:
    if not np.iterable(axes):
        count = convert.integer(axes, "axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"axes is {axes}; give a count, or a pair of lists of axes")
    x, y = promoted(a, b)
    return tracer.array(_dotted(partial(np.tensordot, axes=axes), x, y, (axes[0], axes[1])))


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: MaybeArray = None) -> Tracer:
    x, y = promoted(a, b)
    summed = (-1, max(y.ndim - 2, 0)) if x.ndim and y.ndim else ((), ())
    found = tracer.result(_dotted(np.dot, x, y, summed))
    if out is None:
        return found
    out = asarray(out)
    if (out.shape, out.dtype) != (found.shape, found.dtype) or not out.layout.is_contiguous:
        raise ArgumentError(
            f"np.dot needs out in C order, of {found.dtype} and shape {found.shape}"
        )
    out[...] = found
    return out


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike) -> Tracer:
    x, y = promoted(a, b)
    return tracer.result(_dotted(np.inner, x, y, (-1, -1) if x.ndim and y.ndim else ((), ())))


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike) -> Tracer:
    x, y = promoted(shapes.ravel(asarray(a).conj()), shapes.ravel(b))
    return tracer.result(paired(x, y, (0, 0)))


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike) -> Tracer:
    return shapes.ravel(a)[:, None] * shapes.ravel(b)


@implements(np.linalg.outer)
def outer_of_vectors(x1: ArrayLike, x2: ArrayLike) -> Tracer:
    if shapes.ndim(x1) != 1 or shapes.ndim(x2) != 1:
        raise ShapeError("np.linalg.outer takes vectors; np.outer flattens its operands")
    return outer(x1, x2)


implements(np.linalg.tensordot)(lambda x1, x2, axes=2: tensordot(x1, x2, axes))
