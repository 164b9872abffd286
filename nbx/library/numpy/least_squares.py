"""What rests on singular values: least squares, pseudoinverses, ranks and condition numbers.

Derivatives are those among matrices of the same rank, so they exist even where values repeat.
"""

from collections.abc import Sequence
from functools import partial
from types import EllipsisType
from typing import cast

import numpy as np
from numpy.exceptions import RankWarning

from nbx.errors import ArgumentError, DTypeError, LinAlgError
from nbx.ir.graph import Type
from nbx.library import cautions
from nbx.library.lax import custom_derivatives
from nbx.library.numpy import decompositions, factors, linalg, norms
from nbx.library.numpy.decompositions import adjoint
from nbx.library.typing import Array, ArrayLike, Arrays, MaybeArray
from nbx.tracing import convert, host_calls, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind

_EPS = float(np.finfo(float).eps)


def _inverted(s: Array, rcond: Array) -> Array:
    """The reciprocals of the singular values that count, and zeros."""
    counts = s > rcond * s[0]
    return np.where(counts, 1 / np.where(counts, s, 1), 0)


def _pseudoinverse(a: Array, rcond: Array, is_hermitian: bool) -> Array:
    def rule(given: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        (a, rcond), (da, _) = given, tangents
        p = _pseudoinverse(a, rcond, is_hermitian)
        if is_hermitian:
            a, da = map(factors.hermitian, (a, da))
        if a.shape[0] < a.shape[1]:
            return p, adjoint(_pseudoinverse_change(*map(adjoint, (a, da, p))))
        return p, _pseudoinverse_change(a, da, p)

    @custom_derivatives.with_rule(rule)
    def function(a: Array, rcond: Array) -> Array:
        svd = decompositions.singular_of_hermitian if is_hermitian else decompositions.singular
        s, u, v = svd(a)
        return (v * _inverted(s, rcond.reshape(()))) @ adjoint(u)

    return function(a, rcond)


def _pseudoinverse_change(a: Array, da: Array, p: Array) -> Array:
    """Golub and Pereyra's formula, in an order that makes nothing larger than a tall `a`."""
    outer, back = p @ adjoint(p) @ adjoint(da), adjoint(p @ da)
    return outer + (back - p @ a @ back - outer @ a - p @ da) @ p


@implements(np.linalg.pinv)
def pinv(
    a: ArrayLike,
    rcond: MaybeArray = None,
    hermitian: bool = False,
    rtol: ArrayLike | EllipsisType | None = ...,
) -> Array:
    a = linalg.square(a) if hermitian else linalg.matrices(a)
    if rcond is not None and rtol is not ...:
        raise ArgumentError("give rcond or rtol, but not both")
    if rcond is None and rtol is None:
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    elif rcond is None:
        rcond = 1e-15 if rtol is ... else rtol
    if 0 in a.shape[-2:]:
        return a.mT.copy()
    each, dtype = partial(_pseudoinverse, is_hermitian=bool(hermitian)), linalg.result_type(a)
    return linalg.for_each_matrix(each, a, asarray(rcond)[..., None, None]).astype(dtype)


def _fitted_jvp(given: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (a, b, rcond), (da, db, _) = given, tangents
    x, p = _fitted(a, b, rcond), _pseudoinverse(a, rcond, is_hermitian=False)

    def change(x: Array, b: Array) -> Array:
        back = adjoint(da) @ (adjoint(p) @ x)
        return back + p @ (db - da @ x + adjoint(p) @ (adjoint(da) @ (b - a @ x)) - a @ back)

    return x, linalg.by_columns(change, da, x, b)


@custom_derivatives.with_rule(_fitted_jvp)
def _fitted(a: Array, b: Array, rcond: Array) -> Array:
    """One factor at a time, which leaves a smaller residual than the pseudoinverse would."""
    s, u, v = decompositions.singular(a)
    return v @ (_inverted(s, rcond)[:, None] * (adjoint(u) @ b))


def _fitted_by_lapack(a: Array, b: Array, rcond: Array) -> list[Array]:
    """The fit and the singular values. It never forms the vectors, which takes most of the time."""

    def run(a: np.ndarray, b: np.ndarray, rcond: np.ndarray) -> list[np.ndarray]:
        x, _, _, s = np.linalg.lstsq(a, b, float(rcond))
        return [x, s]

    decompositions.require_no_nan(a)
    is_finite = np.isfinite(a).all()  # LAPACK may never return from a matrix with an infinity.
    given = [convert.value(x) for x in (np.where(is_finite, a, 0), b, rcond.reshape(()))]
    types = (
        Type((a.shape[1], b.shape[1]), np.result_type(a.dtype, b.dtype)),
        Type((min(a.shape),), np.dtype(float)),
    )
    found = host_calls.call("LAPACK's lstsq", run, given, types)
    return [np.where(is_finite, tracer.array(x), np.nan) for x in found]


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: MaybeArray = None) -> tuple[Array, ...]:
    a, given = asarray(a), asarray(b)
    if a.ndim != 2 or given.ndim not in (1, 2) or len(a) != len(given):
        raise LinAlgError(
            f"lstsq takes a matrix, and a vector or matrix with as many rows, not {a.shape} and "
            f"{given.shape}; for a stack, use nbx.vmap"
        )
    (m, n), dtype = a.shape, linalg.result_type(a, given)
    a, b = (x.astype(np.result_type(x.dtype, float)) for x in (a, given))
    b = b[:, None] if b.ndim == 1 else b
    rcond = asarray(_EPS * max(m, n) if rcond is None else rcond).astype(float)
    rcond = np.where((rcond <= 0) | (rcond >= 1), _EPS / 2, rcond)  # As LAPACK has it.
    message = "SVD did not converge in Linear Least Squares"
    current().check(convert.value(~np.isfinite(a)), LinAlgError, message)
    if min(m, n) > decompositions.SMALL_ORDER and b.size and not current().differentiation.order:
        x, s = _fitted_by_lapack(a, b, rcond)
    else:
        s, *_ = decompositions.singular(a)
        x = _fitted(a, b, rcond) if a.size else a.T @ b
    rank = (s > rcond * s[:1]).sum(dtype=np.int32)
    errors = abs(b - a @ x)
    squares = (errors * errors).sum(0).astype(real := np.finfo(dtype).dtype)
    residuals = squares[np.broadcast_to(rank == n, squares.shape)] if m > n else squares[:0]
    return (x[:, 0] if given.ndim == 1 else x).astype(dtype), residuals, rank, s.astype(real)


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: ArrayLike, tol: MaybeArray = None, hermitian: bool = False, rtol: MaybeArray = None
) -> Array:
    if tol is not None and rtol is not None:
        raise ArgumentError("give tol or rtol, but not both")
    if (A := asarray(A)).ndim < 2:
        return tracer.of_kind(convert.value((A != 0).any(), np.dtype(int)), Kind.WEAK)
    s = asarray(decompositions.svd(A, compute_uv=False, hermitian=hermitian))
    if tol is None:
        share = max(A.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
        tol = s.max(-1, initial=0) * asarray(share)
    return np.count_nonzero(s > asarray(tol)[..., None], axis=-1)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: float | str | None = None) -> Array:
    if 0 in (x := linalg.matrices(x)).shape[-2:]:
        raise LinAlgError("an empty matrix has no condition number")
    if p is None or p in (2, -2):
        s = decompositions.svdvals(x)
        found = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        inverse = linalg.for_each_matrix(linalg.inverse_or_nan, linalg.square(x))
        found = norms.norm(x, p, (-2, -1)) * norms.norm(inverse, p, (-2, -1))
        found = found.astype(np.finfo(linalg.result_type(x)).dtype)
    return np.where(np.isnan(found) & ~np.isnan(x).any((-2, -1)), np.inf, found)[()]


# Polynomials


def _polynomial_fit(
    x: ArrayLike,
    y: ArrayLike,
    powers: np.ndarray,
    rcond: MaybeArray,
    w: MaybeArray,
    widens: bool = True,
) -> tuple[Array, tuple[Array, ...], Array, Array]:
    """The coefficients of some powers, the diagnostics, and the scaled matrix and its scales."""
    x, y = asarray(x) + 0.0, asarray(y) + 0.0
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise DTypeError(
            f"a fit takes a vector x, and as many rows of y, not {x.shape} and {y.shape}"
        )
    lhs = np.vander(x, int(powers.max()) + 1, increasing=True)[:, powers]
    lhs = lhs if widens else lhs.astype(x.dtype)  # As `vander` does, and `polyvander` does not.
    if w is not None:
        if (w := asarray(w) + 0.0).shape != x.shape:
            raise DTypeError(f"w must have the shape of x, {x.shape}, and not {w.shape}")
        lhs, y = lhs * w[:, None], (y.T * w).T
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    lengths = norms.norm(lhs, axis=0)
    scales = np.where(lengths == 0, 1, lengths)
    c, *diagnostics = lstsq(lhs := lhs / scales, y, rcond)
    return (c.T / scales).T, (*diagnostics, cast(Array, rcond)), lhs, scales


def _degrees(deg: ArrayLike) -> np.ndarray:
    found = np.array(convert.integers(deg, "a degree"), int)
    if not found.size or found.min() < 0:
        raise ArgumentError(f"a degree must be at least 0, not {deg!r}")
    return found


@implements(np.polyfit)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: MaybeArray = None,
    full: bool = False,
    w: MaybeArray = None,
    cov: bool | str = False,
) -> Arrays:
    order = int(_degrees(int(deg))[0]) + 1
    c, diagnostics, lhs, scales = _polynomial_fit(x, y, np.arange(order)[::-1], rcond, w)
    if full:
        return c, *diagnostics
    cautions.warn_if(diagnostics[1] != order, "Polyfit may be poorly conditioned", RankWarning)
    if not cov:
        return c
    unscaled = np.linalg.inv(lhs.T @ lhs) / np.outer(scales, scales)
    unscaled = unscaled if c.ndim == 1 else unscaled[..., None]
    if cov == "unscaled":
        return c, unscaled
    if len(lhs) <= order:
        raise ArgumentError("to scale the covariance, there must be more points than coefficients")
    weighted = asarray(y) if w is None else (asarray(y).T * asarray(w)).T
    errors = abs(weighted - lhs @ (c.T * scales).T)
    return c, unscaled * ((errors * errors).sum(0) / (len(lhs) - order))


@implements(np.polynomial.polynomial.polyfit)
def rising_polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: ArrayLike,
    rcond: MaybeArray = None,
    full: bool = False,
    w: MaybeArray = None,
) -> Array | tuple[Array, list[Array]]:
    degrees, is_list = _degrees(deg), isinstance(deg, Sequence) or getattr(deg, "ndim", 0) > 0
    powers = np.sort(degrees) if is_list else np.arange(degrees[0] + 1)
    c, diagnostics, _, _ = _polynomial_fit(x, y, powers, rcond, w, widens=False)
    if is_list:
        c, fitted = asarray(np.zeros_like(c, shape=(powers[-1] + 1, *c.shape[1:]))), c
        c[powers] = fitted
    if full:
        return c, list(diagnostics)
    cautions.warn_if(
        diagnostics[1] != len(powers), "The fit may be poorly conditioned", RankWarning
    )
    return c
