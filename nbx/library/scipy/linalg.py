"""`scipy.linalg`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from scipy import linalg

from nbx.errors import ArgumentError, LinAlgError, ShapeError, UnsupportedError
from nbx.internals.typing import Function, T
from nbx.library import cautions
from nbx.library.lax import control, custom_derivatives
from nbx.library.numpy import factors
from nbx.library.numpy.linalg import by_rows, square
from nbx.library.numpy.rearranging import counting
from nbx.library.scipy import banded, hosted
from nbx.library.typing import Array, ArrayLike
from nbx.tracing import adoption, convert, dispatch, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.flow import mapping
from nbx.tracing.tracer import Kind, Tracer

_TRANSPOSES = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def _arrays(check_finite: bool, *given: ArrayLike) -> list[Tracer]:
    arrays = list(map(convert.asarray, given))
    for x in arrays if check_finite else ():
        if x.dtype.kind in "fc":
            failed = ~np.isfinite(x)
            convert.check(failed, ArgumentError, "array must not contain infs or NaNs")
    return arrays


def _lapack_type(*arrays: Tracer) -> np.dtype:
    return linalg.find_best_blas_type([np.empty(0, x.dtype) for x in arrays])[1]


def _require_square(a: Array) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"expected a square matrix, but got shape {a.shape}")


def _stacked(function: Callable[..., T], *operands: tuple[Array, int]) -> T:
    """Maps a function over any axes that the operands have before those of their given ranks."""
    batch = convert.common_shape(*(x.shape[: x.ndim - rank] for x, rank in operands))
    arrays = [np.broadcast_to(x, batch + x.shape[x.ndim - n :]) for x, n in operands]
    return by_rows(
        lambda *xs: mapping.over(function, xs, len(batch)), arrays, [True] * len(arrays), len(batch)
    )


def _solving(solver: Callable[..., Array], a: Tracer, b: Tracer, *vectors: Array) -> Array:
    """`solver` takes one matrix and one set of columns, in double precision."""
    dtype, columns = _lapack_type(a, b), b[:, None] if b.ndim == 1 else b
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise ShapeError(f"the shapes of a, {a.shape}, and of b, {b.shape}, do not fit")
    wide = np.promote_types(dtype, float)
    operands = [(a.astype(wide), 2), (columns.astype(wide), 2), *((x, 1) for x in vectors)]
    x = _stacked(solver if b.size else lambda a, b, *_: b, *operands)
    return (x[..., 0] if b.ndim == 1 else x).astype(dtype)


def _substituted(
    a: Array, b: Array, lower: bool, trans: int | str = 0, unit: bool = False
) -> Array:
    if trans not in _TRANSPOSES:
        raise ArgumentError(f'trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}')
    if _TRANSPOSES[trans]:
        a, lower = (a.T if _TRANSPOSES[trans] == 1 else a.T.conj()), not lower
    if lower:
        return factors.forward(np.tril(a), b, unit)
    return factors.forward(np.triu(a)[::-1, ::-1], b[::-1], unit)[::-1]


def _fortran(x: Array) -> Tracer:
    """A lone matrix is laid out as LAPACK leaves it."""
    return tracer.array(convert.value(x), (1, 0) if x.ndim == 2 else None)


def _together(a: Array, *results: T) -> Sequence[T]:
    """For a stack, SciPy gives a list."""
    return list(results) if a.ndim > 2 else results


def _mirrored(a: Array, lower: bool, is_hermitian: bool) -> Array:
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    other, diagonal = np.swapaxes(half, -1, -2), a.real if is_hermitian else a
    both = half + (other.conj() if is_hermitian else other)
    return np.where(factors.identity(a.shape[-1]), diagonal, both)


def _assumed(a: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy would see."""
    match structure:
        case None | "gen" | "general":
            return a
        case "sym" | "symmetric" | "her" | "hermitian":
            return _mirrored(a, lower, structure[0] == "h")
        case "pos" | "positive definite":
            np.linalg.cholesky(a := _mirrored(a, lower, True))  # For its check.
            return a
        case "diagonal" | "tridiagonal":
            reach = int(structure == "tridiagonal")
            return np.triu(np.tril(a, reach), -reach)
        case "upper triangular" | "lower triangular":
            return np.triu(a) if structure[0] == "u" else np.tril(a)
    raise UnsupportedError(f"nbx does not support assume_a={structure!r}; leave it out")


@implements(linalg.solve)
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = _arrays(check_finite, a, b)
    _require_square(a := np.atleast_2d(a))
    dtype = linalg.solve(np.ones((1, 1), a.dtype), np.ones(1, b.dtype), transposed=transposed).dtype
    given, b = a, np.atleast_1d(b).astype(dtype)
    a = _assumed(a.astype(dtype), assume_a, lower)
    a, columns = np.swapaxes(a, -1, -2) if transposed else a, b[:, None] if b.ndim == 1 else b
    if a.size <= 1 or not b.size or columns.shape[-2] != a.shape[-1]:
        return np.linalg.solve(a, b)
    # One more column, in no special direction, shows about how large the inverse is.
    probe = np.random.default_rng(0).standard_normal((a.shape[-1], 1)).astype(dtype)
    probes = np.broadcast_to(probe, (*columns.shape[:-1], 1))
    x = np.linalg.solve(a, np.concatenate([columns, probes], -1))
    own = functools.partial(linalg.solve, lower=lower, assume_a=assume_a, transposed=transposed)
    _warn_of_conditioning(a, x[..., -1:], functools.partial(own, check_finite=False), given, b)
    return (x[..., 0] if b.ndim == 1 else x[..., :-1]).copy()


def _warn_of_conditioning(a: Array, solved: Array, own: Function, *operands: Array) -> None:
    """SciPy warns past a condition number of 1 / eps. It is asked well before, to be safe."""
    first, second = (abs(x).sum(-2).max(-1) for x in (a, solved))
    may_warn = first * second > float(np.finfo(a.dtype).eps) ** -0.75
    cautions.ask_if(may_warn, "An ill-conditioned matrix", linalg.LinAlgWarning, own, *operands)


@implements(linalg.inv)
def inv(a: ArrayLike, check_finite: bool = True) -> Array:
    (a,) = _arrays(check_finite, a)
    found = np.linalg.inv(a := a.astype(linalg.inv(np.ones((1, 1), a.dtype)).dtype))
    if a.size:
        _warn_of_conditioning(a, found, functools.partial(linalg.inv, check_finite=False), a)
    return found


@implements(linalg.solve_triangular)
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = _arrays(check_finite, a, b)
    _require_square(a)
    if not unit_diagonal and b.size:
        is_zero = np.diagonal(a, 0, -2, -1) == 0
        convert.check(is_zero, LinAlgError, "singular matrix: it has a zero on its diagonal")
    return _fortran(_solving(lambda a, b: _substituted(a, b, lower, trans, unit_diagonal), a, b))


@implements(linalg.solve_banded)
def solve_banded(
    l_and_u: tuple[int, int], ab: ArrayLike, b: ArrayLike, check_finite: bool = True
) -> Array:
    (ab, b), (below, above) = _arrays(check_finite, ab, b), convert.shape(l_and_u)
    if ab.shape[-2:-1] != (below + above + 1,):
        raise ShapeError(f"ab must have l + u + 1 = {below + above + 1} rows, but is {ab.shape}")
    ab, b = (convert.asarray(x if x.dtype.kind in "fc" else x.astype(float)) for x in (ab, b))
    found = _solving(functools.partial(banded.solve, below, above), ab, b)
    if ab.shape[-1] == 1:  # SciPy divides a copy of `b` in place.
        convert.require_cast(found.dtype, b.dtype, "same_kind")
        found = found.astype(b.dtype)
    return _fortran(found)


# What NumPy has too


@implements(linalg.norm)
def norm(
    a: ArrayLike,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: int | tuple[int, int] | None = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Array:
    (a,) = _arrays(check_finite, a)
    is_whole = a.size and a.dtype.char in "fdFD" and axis is None and not keepdims
    if is_whole and a.ndim == 2 and ord in (1, np.inf) and (a.flags.fnc or a.T.flags.fnc):
        return _python_float(np.linalg.norm(a, ord))  # As LAPACK gives it.
    if not is_whole or a.ndim != 1 or ord not in (None, 2):
        return np.linalg.norm(a, ord, axis, keepdims)
    # BLAS keeps the squares from overflowing, and gives a Python float.
    largest = abs(custom_derivatives.stop_gradient(a)).max(initial=0)
    scale = np.where((largest > 0) & (largest < np.inf), largest, 1)
    return _python_float(scale * np.sqrt((abs(a / scale) ** 2).sum()))


def _python_float(x: ArrayLike) -> Tracer:
    return tracer.of_kind(convert.value(x, np.dtype(float)), Kind.WEAK)


@implements(linalg.det)
def det(a: ArrayLike, check_finite: bool = True) -> Array:
    (a,) = _arrays(check_finite, a)
    return np.linalg.det(a.astype(np.promote_types(a.dtype, float)))


@implements(linalg.eigh)
def eigh(
    a: ArrayLike, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True
) -> Array | Sequence[Array]:
    (a,) = _arrays(check_finite, a)
    x = a.astype(_lapack_type(a))
    side: Literal["L", "U"] = "L" if lower else "U"
    return np.linalg.eigvalsh(x, side) if eigvals_only else _together(a, *np.linalg.eigh(x, side))


@implements(linalg.eigvalsh)
def eigvalsh(a: ArrayLike, lower: bool = True, check_finite: bool = True) -> object:
    return eigh(a, lower, eigvals_only=True, check_finite=check_finite)


@implements(linalg.svd)
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, check_finite: bool = True
) -> Array | Sequence[Array]:
    (a,) = _arrays(check_finite, a)
    x, is_full = a.astype(_lapack_type(a)), bool(full_matrices)
    if not compute_uv:
        return np.linalg.svd(x, is_full, False)
    return _together(a, *np.linalg.svd(x, is_full))


# Cholesky


@implements(linalg.cholesky)
def cholesky(a: ArrayLike, lower: bool = False, check_finite: bool = True) -> Array:
    (a,) = _arrays(check_finite, a)
    return _fortran(np.linalg.cholesky(np.atleast_2d(a).astype(_lapack_type(a)), upper=not lower))


@implements(linalg.cho_factor)
def cho_factor(
    a: ArrayLike, lower: bool = False, check_finite: bool = True
) -> Sequence[Array | bool]:
    factor, a = cholesky(a, lower, check_finite=check_finite), np.atleast_2d(convert.asarray(a))
    is_kept = np.tri(a.shape[-1], dtype=bool)
    found = np.where(is_kept if lower else is_kept.T, factor, a.astype(factor.dtype))
    return _together(a, _fortran(found), np.full(a.shape[:-2], lower) if a.ndim > 2 else lower)


@implements(linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[ArrayLike, ArrayLike], b: ArrayLike, check_finite: bool = True
) -> Array:
    c, b = _arrays(check_finite, c_and_lower[0], b)
    _require_square(c)
    lower = bool(np.all(c_and_lower[1]))  # type: ignore[arg-type]

    def solver(c: Array, b: Array) -> Array:
        first, second = (0, 2) if lower else (2, 0)
        return _substituted(c, _substituted(c, b, lower, first), lower, second)

    return _fortran(_solving(solver, c, b))


# LU. LAPACK gives the row that each step swapped in, where nbx has the order that they end in.


def _swapped(order: Array, step: Array, other: Array) -> Array:
    places, picked = counting(len(order)), factors.rows(order, other)
    return np.where(places == step, picked, np.where(places == other, order[step], order))


def _swaps(order: Array) -> Array:
    def step(now: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        other = (now == pair[1]).argmax()
        return _swapped(now, pair[0], other), other.astype(np.int32)

    return control.scan(step, counting(len(order)), (counting(len(order)), order))[1]


def _order(swaps: Array) -> Array:
    return control.fori_loop(
        0, len(swaps), lambda n, x: _swapped(x, n, swaps[n]), counting(len(swaps))
    )


@implements(linalg.lu_factor)
def lu_factor(a: ArrayLike, check_finite: bool = True) -> Sequence[Array]:
    (a,) = _arrays(check_finite, a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not a.size:
        raise UnsupportedError(f"nbx has lu_factor only for square matrices, and not {a.shape}")

    def factorised(a: Array) -> tuple[Array, Array]:
        lu, order, _ = factors.lu(a)
        return lu, _swaps(order)

    lu, swaps = _stacked(factorised, (a.astype(np.promote_types(a.dtype, float)), 2))
    own = functools.partial(linalg.lu_factor, check_finite=False)
    cautions.ask_if(
        np.diagonal(lu, 0, -2, -1) == 0, "Diagonal number", linalg.LinAlgWarning, own, a
    )
    return _together(a, _fortran(lu.astype(_lapack_type(a))), swaps)


@implements(linalg.lu_solve)
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike], b: ArrayLike, trans: int = 0, check_finite: bool = True
) -> Array:
    (lu, swaps), (b,) = map(convert.asarray, lu_and_piv), _arrays(check_finite, b)
    _require_square(lu)

    def solver(lu: Array, b: Array, swaps: Array) -> Array:
        order = _order(swaps)
        if not trans:
            return _substituted(lu, _substituted(lu, factors.rows(b, order), True, 0, True), False)
        x = _substituted(lu, _substituted(lu, b, False, trans), True, trans, True)
        return factors.rows(x, np.argsort(order))

    return _fortran(_solving(solver, lu, b, swaps))


# The exponential: the Padé approximant of degree 13, scaled and squared as by Al-Mohy and Higham.

_PADE = [math.comb(13, k) * math.factorial(26 - k) / math.factorial(26) for k in range(14)]
_LARGEST_NORM = 4.25


def _squarings(a: Array) -> Array:
    """By the norms of high powers, which can be far smaller than the powers of the norm."""
    a = convert.asarray(custom_derivatives.stop_gradient(a))
    norm = abs(a).sum(0).max()
    a2 = (unit := a / np.where(norm > 0, norm, 1)) @ unit
    a6 = (a4 := a2 @ a2) @ a2
    d6, d8, d10 = (
        abs(x).sum(0).max() ** (1 / n) for n, x in [(6, a6), (8, a4 @ a4), (10, a4 @ a6)]
    )
    # Those powers may have underflowed, which the floor allows for.
    size = norm * np.maximum(np.minimum(np.maximum(d6, d8), np.maximum(d8, d10)), 1e-30)
    count = np.ceil(np.log2(size / _LARGEST_NORM))
    return np.where((count > 0) & np.isfinite(count), count, 0).astype(np.int32)


def _exponential(a: Array) -> Array:
    count, c, one = _squarings(a), _PADE, factors.identity(len(a))
    a = a * np.ldexp(1.0, -count)
    a6 = (a4 := (a2 := a @ a) @ a2) @ a2
    even, odd = (
        a6 @ (c[n + 12] * a6 + c[n + 10] * a4 + c[n + 8] * a2)
        + (c[n + 6] * a6 + c[n + 4] * a4 + c[n + 2] * a2 + c[n] * one)
        for n in (0, 1)
    )
    x = np.linalg.solve(even - a @ odd, even + a @ odd)
    return control.fori_loop(0, count, lambda _, x: x @ x, x)


@implements(linalg.expm)
def expm(A: ArrayLike) -> Array:
    a = convert.asarray(A)
    a = square(a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a)
    if a.shape[-1] == 1:
        return np.exp(a)
    dtype = linalg.expm(np.zeros((2, 2), a.dtype)).dtype
    wide = a.astype(np.promote_types(dtype, float))
    return (_stacked(_exponential, (wide, 2)) if a.size else a).astype(dtype)


# BLAS and LAPACK


@dispatch.ADAPTERS.append
def _wrapper(callee: object) -> Function | None:
    if type(callee).__name__ != "fortran" or not callable(callee) or id(callee) not in _routines():
        return None
    return adoption.unless_known(callee, functools.partial(hosted.call_fortran, callee), False)


@functools.cache
def _routines() -> set[int]:
    return {id(x) for module in (linalg.blas, linalg.lapack) for x in vars(module).values()}
