"""NumPy's linear algebra on stacks of matrices. As in NumPy, it works in double precision."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nbx.errors import ArgumentError, DTypeError, LinAlgError, ShapeError
from nbx.internals.typing import T
from nbx.library.lax import custom_derivatives
from nbx.library.numpy import factors, shapes
from nbx.library.typing import Array, ArrayLike, Numeric
from nbx.ops import views
from nbx.passes.autodiff.rows import Rows
from nbx.tracing import convert, tracer, trees
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.flow import mapping
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

_SlogdetResult = type(np.linalg.slogdet(np.empty((0, 0))))


def square(a: ArrayLike) -> Tracer:
    a = asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"the last 2 axes must be square, and the array has shape {a.shape}")
    return a


def matrices(a: ArrayLike) -> Tracer:
    if (a := asarray(a)).ndim < 2:
        raise LinAlgError(f"this takes a matrix or a stack of them, and not shape {a.shape}")
    return a


def result_type(*arrays: Tracer) -> np.dtype:
    if any(x.dtype == np.float16 for x in arrays):
        raise DTypeError("float16 is unsupported in linalg; convert with astype(np.float32)")
    return np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in arrays))


def _diagonal(a: Array) -> Tracer:
    return tracer.array(views.place(convert.value(a), a.shape[:1], [0, 0]))


def for_each_matrix(function: Callable[..., T], *stacks: Tracer) -> T:
    """Maps `function` over stacks that broadcast. Work on a lone matrix is done only once.

    Not in a derivative, which would add up its slopes before those of unused matrices are dropped.
    """
    batch = convert.common_shape(*(x.shape[:-2] for x in stacks))
    count, given, axes = math.prod(batch), [], []
    for x in stacks:
        core, is_shared = x.shape[-2:], math.prod(x.shape[:-2]) == 1
        is_shared &= count == 1 or not current().differentiation.order
        x = x.astype(np.result_type(x.dtype, float))
        whole = x if is_shared else np.broadcast_to(x, batch + core)
        given.append(whole.reshape(core if is_shared else (count, *core)))
        axes.append(None if is_shared else 0)
    if count == 1:
        return trees.mapped(lambda x: x.reshape(batch + x.shape)[()], function(*given))
    results = by_rows(
        lambda *xs: mapping.call(function, xs, {}, tuple(axes), 0, count),
        given,
        [axis is not None for axis in axes],
    )
    return trees.mapped(lambda x: x.reshape(batch + x.shape[1:])[()], results)


def by_rows(
    function: Callable[..., T], arrays: Sequence[object], has_rows: Sequence[bool], rank: int = 1
) -> T:
    """Calls a function that is mapped over the first axes. An unused row then gives no slope."""
    if not (rank and current().differentiation.order):
        return function(*arrays)
    marks = {n: Rows(rank)(convert.value(x)) for n, x in enumerate(arrays) if has_rows[n]}
    results = function(*(tracer.array(marks[n]) if n in marks else x for n, x in enumerate(arrays)))
    return trees.mapped(
        lambda x: tracer.array(Rows(rank)(x.value, *marks.values()), x.form.order or None), results
    )


def _substituted(lu: Array, order: Array, b: Array) -> Array:
    if not b.size:
        return b
    b = factors.rows(b, order).astype(np.result_type(lu.dtype, b.dtype))
    return factors.backward(lu, factors.forward(lu, b, unit=True))


def _solver(a: Array) -> Callable[[Array], Array]:
    if not a.size:
        return lambda b: b
    lu, order, _ = factors.lu(a)
    current().check((_diagonal(lu) == 0).value, LinAlgError, "Singular matrix")
    return partial(_substituted, lu, order)


def _solved_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    x = (solver := _solver(a))(b)
    return x, solver(db - da @ x)


@custom_derivatives.with_rule(_solved_jvp)
def _solved(a: Array, b: Array) -> Array:
    return _solver(a)(b)


def by_columns(change: Callable[..., Array], da: Array, *columns: Array) -> Array:
    """`change(*columns)`, the tangent of a solution, in which `da` meets each column by itself.

    In reverse those products are summed, so a column that is not finite is kept out of them.
    """
    if columns[0].shape[1] < 2:
        return change(*columns)
    is_finite = np.isfinite(columns[0]).all(0)
    found = change(*(np.where(is_finite, x, 0) for x in columns))
    return found + np.where(is_finite, 0, da.sum() * (columns[0] * np.nan))


def _each_solved_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    x = (solver := _solver(a))(b)
    return x, by_columns(lambda x: solver(db - da @ x), da, x)


@custom_derivatives.with_rule(_each_solved_jvp)
def _each_solved(a: Array, b: Array) -> Array:
    """For columns of which only some may be finite."""
    return _solver(a)(b)


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Tracer:
    return _solve(_each_solved, square(a), asarray(b))


def _solve(solved: Callable[[Array, Array], Array], a: Tracer, b: Tracer) -> Tracer:
    dtype, columns = result_type(a, b), b[:, None] if b.ndim == 1 else b
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise ShapeError(
            f"solve cannot take shapes {a.shape} and {b.shape}; b must have shape "
            f"({a.shape[-1]},) or (..., {a.shape[-1]}, k), so pass stacked vectors as b[..., None]"
        )
    if a.ndim == 2 < columns.ndim and current().differentiation.order:
        # As the columns of one matrix, they still share a factorisation.
        rows = shapes.moveaxis(columns, -2, 0)
        wide = for_each_matrix(solved, a, rows.reshape(len(a), math.prod(rows.shape[1:])))
        x = shapes.moveaxis(wide.reshape(rows.shape), 0, -2)
    else:
        x = asarray(for_each_matrix(solved, a, columns))
    return (x[..., 0] if b.ndim == 1 else x).astype(dtype, order="C")


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Tracer:
    a = square(a)
    return _solve(_solved, a, asarray(factors.identity(a.shape[-1]).astype(result_type(a))))


def inverse_or_nan(a: Array) -> Array:
    lu, order, _ = factors.lu(a)
    inverse = _substituted(lu, order, factors.identity(len(a)))
    return np.where((_diagonal(lu) == 0).any(), np.nan, inverse)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Tracer:
    a, b = asarray(a), asarray(b)
    if axes is not None:
        a = shapes.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    if a.size != (n := math.prod(shape)) ** 2:
        raise LinAlgError(f"shapes {a.shape} and {b.shape} do not make a square system")
    return solve(a.reshape(n, n), b.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Tracer:
    if (ind := convert.integer(ind, "ind")) < 1:
        raise ArgumentError(f"ind must be positive, not {ind}")
    front, back = (a := asarray(a)).shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(back), -1)).reshape(back + front)


def _factorised(a: Array) -> tuple[Array, Array, Numeric]:
    return factors.lu(a) if a.size else (a, np.arange(0), 1.0)


def _from_pivots(lu: Array, sign: ArrayLike) -> tuple[Array, Array]:
    """The determinant's sign and its logarithm."""
    pivots = _diagonal(lu)
    sizes, is_singular = abs(pivots), (pivots == 0).any()
    signs = pivots / sizes if lu.dtype.kind == "c" else np.where(pivots < 0, -1.0, 1.0)
    return (
        np.where(is_singular, 0, sign * signs.prod()),
        np.where(is_singular, -np.inf, np.log(sizes).sum()),
    )


def _trace_of_solved(lu: Array, order: Array, b: Array) -> Tracer:
    return (_substituted(lu, order, factors.identity(len(b))).T * b).sum()


def _sign_and_logarithm_jvp(
    primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    lu, order, parity = _factorised(*primals)
    found, change = _from_pivots(lu, parity), _trace_of_solved(lu, order, *tangents)
    return found, (found[0] * (change - change.real), change.real)


@custom_derivatives.with_rule(_sign_and_logarithm_jvp)
def _sign_and_logarithm(a: Array) -> tuple[Array, Array]:
    return _from_pivots(*_factorised(a)[::2])


def _product_of_pivots(lu: Array, parity: ArrayLike) -> Array:
    """By way of the logarithm, since the product can overflow before it is complete."""
    sign, logarithm = _from_pivots(lu, parity)
    return sign * np.exp(logarithm)


def _determinant_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """The cofactors are the determinant times the inverse, even as a pivot tends to zero.

    The root adds nothing, but makes higher derivatives NaN where they would be lost in rounding.
    """
    lu, order, parity = _factorised(*primals)
    is_zero, largest = factors.identity(len(lu)) & (lu == 0), abs(lu).max(initial=0)
    tiny = np.where(largest > 0, largest, 1) * 2.0**-60 + np.sqrt(np.where(is_zero, lu, 1))
    near = np.where(is_zero, tiny, lu)
    change = _product_of_pivots(near, parity) * _trace_of_solved(near, order, *tangents)
    return _product_of_pivots(lu, parity), change


@custom_derivatives.with_rule(_determinant_jvp)
def _determinant(a: Array) -> Array:
    return _product_of_pivots(*_factorised(a)[::2])


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> tuple[Array, Array]:
    dtype = result_type(a := square(a))
    sign, logarithm = for_each_matrix(_sign_and_logarithm, a)
    return _SlogdetResult(sign.astype(dtype), logarithm.astype(np.finfo(dtype).dtype))


@implements(np.linalg.det)
def det(a: ArrayLike) -> Tracer:
    dtype = result_type(a := square(a))
    return for_each_matrix(_determinant, a).astype(dtype)


def _cholesky(a: Array, upper: bool) -> Array:
    if not a.size:
        return a
    u = factors.cholesky(a if upper else a.T)
    current().check((_diagonal(u) == 0).value, LinAlgError, "Matrix is not positive definite")
    return u if upper else u.T


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, upper: bool = False) -> Array:
    dtype = result_type(a := square(a))
    return for_each_matrix(partial(_cholesky, upper=bool(upper)), a).astype(dtype, order="C")


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Array:
    a, n = square(a), convert.integer(n, "the exponent")
    if n == 0:
        ones = np.broadcast_to(factors.identity(a.shape[-1]), a.shape)
        return ones.astype(a.dtype, order="C")
    if n < 0:
        a, n = inv(a), -n
    result = None
    while n:
        if n % 2:
            result = a if result is None else result @ a
        a, n = a @ a, n // 2
    assert result is not None
    return result
