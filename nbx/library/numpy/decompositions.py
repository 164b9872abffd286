"""QR, eigenvalues and singular values. Small matrices stay in the program, and so does QR.

Where values repeat, their vectors have no derivative, and get NaN. A complex vector's derivative
leaves its phase alone, so it is that of any function which does not depend on the phase.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nbx.errors import ArgumentError, LinAlgError
from nbx.internals.typing import Function
from nbx.ir.graph import Type
from nbx.library.lax import custom_derivatives
from nbx.library.numpy import factors, linalg
from nbx.library.numpy.rearranging import counting
from nbx.library.typing import Array, ArrayLike
from nbx.ops.decompositions import Decompose
from nbx.tracing import convert, host_calls, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

# Past this order LAPACK beats Jacobi's method, and past this many elements blocks beat lanes.
SMALL_ORDER, _SMALL_SIZE = 24, 1024

# NumPy keeps these classes private.
_RESULTS: dict[str, Callable[..., Sequence[Array]]] = {
    name: type(getattr(np.linalg, name)(np.empty((0, 0)))) for name in ("eigh", "eig", "qr", "svd")
}
# Some versions of NumPy drop imaginary parts that are all zero.
_EIG_MAY_BE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"

Factors = Sequence[Array]
_Rule = Callable[[Array, Array], tuple[Factors, Factors]]


def _ruled(function: Callable[[Array], Factors], rule: _Rule, a: Array) -> Factors:
    """`rule` takes the matrix and its tangent, and gives the results and theirs."""
    if not a.size:
        return function(a)
    decorate = custom_derivatives.with_rule(lambda given, tangents: rule(*given, *tangents))
    return decorate(lambda x: function(custom_derivatives.stop_gradient(x)))(a)


def _small(op: Decompose, a: Array) -> list[Tracer]:
    return list(map(tracer.array, op.apply(convert.value(a))))


def _by_lapack(function: Function, a: Array, name: str, *results: Type) -> list[Tracer]:
    def run(x: np.ndarray) -> list[np.ndarray]:
        found = function(x)
        each = found if isinstance(found, tuple) else [found]
        return [np.asarray(y, type_.dtype) for y, type_ in zip(each, results, strict=True)]

    found = host_calls.call(
        f"LAPACK's {name}", run, [convert.value(a)], results, is_vectorized=True
    )
    return list(map(tracer.array, found))


def _require(passed: Array | np.bool_, message: str) -> None:
    convert.check(~passed, LinAlgError, message)


def adjoint(a: Array) -> Array:
    return a.conj().T


def _identity(rows: int, columns: int, dtype: np.dtype) -> Array:
    return (counting(rows)[:, None] == counting(columns)).astype(dtype)


def _real(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype


def _over_gaps(change: Array, values: Array) -> Array:
    """Element (i, j) divided by `values[j] - values[i]`, with zeros on the diagonal."""
    is_own = factors.identity(len(values))
    return np.where(is_own, 0, change * (1 / np.where(is_own, 1, values - values[:, None])))


def _completed(basis: Array, tangent: Array) -> Array:
    """From the tangent of the first columns. The rest turn just enough to stay orthogonal."""
    first, rest = basis[:, : tangent.shape[1]], basis[:, tangent.shape[1] :]
    return np.concatenate([tangent, -first @ (adjoint(tangent) @ rest)], 1)


# QR


def _reflected(a: Array, columns: int) -> Factors:
    """R and the reflectors in one array, their factors, and any columns of Q."""
    (m, n), dtype = a.shape, a.dtype
    if not a.size:
        return a, np.zeros(0, dtype), _identity(m, columns, dtype)
    if m * max(n, columns) <= _SMALL_SIZE:
        return _small(Decompose("qr", a.shape, columns), a)
    peaks = np.maximum(abs(a.real), abs(a.imag)).max(0)
    units = np.ldexp(1.0, np.clip(np.frexp(peaks)[1], -1022, 1022))
    packed, *rest = factors.qr(a * (1 / units), columns)
    return np.where(counting(m)[:, None] <= counting(n), packed * units, packed), *rest


def _qr(a: Array, columns: int) -> Factors:
    def function(a: Array) -> Factors:
        packed, _, q = _reflected(a, columns)
        return q, np.triu(packed[:columns])

    def rule(a: Array, da: Array) -> tuple[Factors, Factors]:
        (whole, r), k = _qr(a, columns), min(a.shape)
        q, square = whole[:, :k], r[:k, :k]
        divided = factors.forward(square.T, da[:, :k].T, unit=False).T
        inner = adjoint(q) @ divided
        below, diagonal = np.tril(inner, -1), np.where(factors.identity(k), inner, 0)
        upper = inner - below + adjoint(below) - (diagonal - diagonal.real)
        dq = divided - q @ upper
        dr = np.concatenate([upper @ square, adjoint(dq) @ a[:, k:] + adjoint(q) @ da[:, k:]], 1)
        return (whole, r), (_completed(whole, dq), np.pad(dr, [(0, columns - k), (0, 0)]))

    return _ruled(function, rule, a)


def _r(a: Array) -> Array:
    k = min(a.shape)
    return _qr(a, k)[1] if current().differentiation.order else np.triu(_reflected(a, 0)[0][:k])


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Array | Factors:
    if mode in ("f", "full", "e", "economic"):
        np.linalg.qr(np.ones((1, 1)), mode)  # type: ignore[call-overload]  # For its warning.
    elif mode not in ("reduced", "complete", "r", "raw"):
        raise ArgumentError(f'mode must be "reduced", "complete", "r" or "raw", not {mode!r}')
    dtype = linalg.result_type(a := linalg.matrices(a))
    if mode == "r":
        return linalg.for_each_matrix(_r, a).astype(dtype)
    if mode in ("raw", "e", "economic"):
        packed, taus = linalg.for_each_matrix(lambda x: tuple(_reflected(x, 0)[:2]), a)
        return (
            (packed.mT.astype(dtype), taus.astype(dtype)) if mode == "raw" else packed.astype(dtype)
        )
    columns = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    found = linalg.for_each_matrix(partial(_qr, columns=columns), a)
    return _RESULTS["qr"](*(x.astype(dtype) for x in found))


# Hermitian matrices


def _eigh(a: Array, has_vectors: bool) -> Factors:
    """Of the matrix whose lower triangle is that of `a`."""
    n, count = len(a), 2 if has_vectors else 1

    def function(a: Array) -> Factors:
        if not n:
            return (np.zeros(0), a)[:count]
        if n > SMALL_ORDER:
            _require(np.isfinite(factors.hermitian(a)).all(), "Eigenvalues did not converge")
            types = (Type((n,), _real(a.dtype)), Type(a.shape, a.dtype))[:count]
            return _by_lapack(
                np.linalg.eigh if has_vectors else np.linalg.eigvalsh, a, "eigh", *types
            )
        found = _small(Decompose("eigh", a.shape, n if has_vectors else 0), a)
        if n > 2:  # LAPACK has formulas for smaller ones, which pass NaN on.
            _require(~np.isnan(found[0][0]), "Eigenvalues did not converge")
        return found

    def rule(a: Array, da: Array) -> tuple[Factors, Factors]:
        values, vectors = _eigh(a, has_vectors=True)
        change = adjoint(vectors) @ factors.hermitian(da) @ vectors
        tangents = np.diagonal(change).real, vectors @ _over_gaps(change, values)
        return (values, vectors)[:count], tangents[:count]

    return _ruled(function, rule, a)


def _hermitian_stack(a: ArrayLike, triangle: str, has_vectors: bool) -> list[Array]:
    if triangle.upper() not in ("L", "U"):
        raise ArgumentError(f'UPLO must be "L" or "U", not {triangle!r}')
    dtype = linalg.result_type(a := linalg.square(a))
    lower = a if triangle.upper() == "L" else a.mT.conj()
    values, *vectors = linalg.for_each_matrix(partial(_eigh, has_vectors=has_vectors), lower)
    return [values.astype(_real(dtype)), *(x.astype(dtype) for x in vectors)]


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Factors:
    return _RESULTS["eigh"](*_hermitian_stack(a, UPLO, has_vectors=True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    return _hermitian_stack(a, UPLO, has_vectors=False)[0]


# Singular values


def _tall_svd(a: Array, columns: int) -> Factors:
    """The values and, unless U is to have no `columns`, U and V."""
    (m, n), dtype, count = a.shape, a.dtype, 3 if columns else 1

    def function(a: Array) -> Factors:
        if not n:
            return (np.zeros(0), _identity(m, columns, dtype), np.zeros((0, 0), dtype))[:count]
        if n > SMALL_ORDER:
            return _large_svd(a, columns)
        if m * max(n, columns) <= _SMALL_SIZE:
            return _small(Decompose("svd", a.shape, columns), a)
        packed, _, *q = _reflected(a, columns)
        values, *vectors = _small(Decompose("svd", (n, n), min(n, columns)), np.triu(packed[:n]))
        if not columns:
            return [values]
        return values, np.concatenate([q[0][:, :n] @ vectors[0], q[0][:, n:]], 1), vectors[1]

    def rule(a: Array, da: Array) -> tuple[Factors, Factors]:
        s, whole, v = _tall_svd(a, max(columns, n))
        u, moved = whole[:, :n], da @ v
        change = adjoint(u) @ moved
        right, left = s[:, None] * change, change * s
        turn = _over_gaps(left + adjoint(left), s * s)
        if dtype.kind == "c":
            turn = turn + np.diag(1j * np.diagonal(change).imag / s)
        du = u @ turn + (moved - u @ change) / s if m > n else u @ turn
        dv = v @ _over_gaps(right + adjoint(right), s * s)
        return (s, whole, v)[:count], (np.diagonal(change).real, _completed(whole, du), dv)[:count]

    return _ruled(function, rule, a)


def _large_svd(a: Array, columns: int) -> Factors:
    """LAPACK may never return from a matrix with an infinity, so it gets zeros."""
    (m, n), is_finite = a.shape, np.isfinite(a).all()
    values, given = Type((n,), _real(a.dtype)), np.where(is_finite, a, 0)
    if columns:
        types = Type((m, columns), a.dtype), values, Type((n, n), a.dtype)
        function = partial(np.linalg.svd, full_matrices=columns > n)
        u, s, vh = _by_lapack(function, given, "svd", *types)
        found = [s, u, adjoint(vh)]
    else:
        found = [*_by_lapack(np.linalg.svdvals, given, "svd", values)]
    return [np.where(is_finite, x, np.nan) for x in found]


def require_no_nan(a: Array) -> None:
    _require(~np.isnan(a).any(), "SVD did not converge")


def singular(a: Array, has_vectors: bool = True, is_full: bool = False) -> Factors:
    """Of one matrix in double precision: the values, and then U and V, which is not transposed."""
    require_no_nan(a)
    tall = a if a.shape[0] >= a.shape[1] else adjoint(a)
    s, *vectors = _tall_svd(tall, tall.shape[0 if is_full else 1] if has_vectors else 0)
    if has_vectors and not vectors:  # An empty matrix.
        vectors = [tall[:, :0], tall[:0]]
    return s, *(vectors if tall is a else reversed(vectors))


def singular_of_hermitian(a: Array, has_vectors: bool = True) -> Factors:
    """As `singular`."""
    values, *vectors = _eigh(a, has_vectors)
    if not has_vectors:
        return [np.sort(abs(values))[::-1]]
    order = np.argsort(abs(values))[::-1]
    values, u = factors.rows(values, order), factors.rows(vectors[0].T, order).T
    return abs(values), u, np.where(np.signbit(values), -u, u)


@implements(np.linalg.svd)
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Array | Factors:
    dtype = linalg.result_type(a := linalg.square(a) if hermitian else linalg.matrices(a))
    each = singular_of_hermitian if hermitian else partial(singular, is_full=bool(full_matrices))
    s, *vectors = linalg.for_each_matrix(partial(each, has_vectors=bool(compute_uv)), a)
    if not vectors:
        return s.astype(_real(dtype))
    u, vh = (x.astype(dtype, order="C") for x in (vectors[0], vectors[1].mT.conj()))
    return _RESULTS["svd"](u, s.astype(_real(dtype)), vh)


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike) -> Tracer:
    return asarray(svd(x, compute_uv=False))


# Any square matrix


def _eig(a: Array, has_vectors: bool) -> Factors:
    n, count = len(a), 2 if has_vectors else 1
    types = [Type(shape, np.dtype(complex)) for shape in ((n,), (n, n))][:count]

    def function(a: Array) -> Factors:
        _require(np.isfinite(a).all(), "Array must not contain infs or NaNs")
        return _by_lapack(np.linalg.eig if has_vectors else np.linalg.eigvals, a, "eig", *types)

    def rule(a: Array, da: Array) -> tuple[Factors, Factors]:
        """LAPACK's vectors have length 1, and their largest elements are real."""
        values, v = _eig(a, has_vectors=True)
        change = np.linalg.solve(v, da @ v)
        dv, is_largest = v @ _over_gaps(change, values), counting(n)[:, None] == abs(v).argmax(0)
        turn = np.where(is_largest, dv.imag, 0).sum(0) / np.where(is_largest, v.real, 0).sum(0)
        dv = dv - v * ((v.conj() * dv).real.sum(0) + 1j * turn)
        return (values, v)[:count], (np.diagonal(change), dv)[:count]

    return _ruled(function, rule, a)


def _general_stack(a: ArrayLike, has_vectors: bool) -> list[Array]:
    """Whether the results are real depends on the data, so the function has a path for each."""
    dtype = linalg.result_type(a := linalg.square(a))
    found = linalg.for_each_matrix(partial(_eig, has_vectors=has_vectors), a)
    if _EIG_MAY_BE_REAL and dtype.kind == "f" and (not a.size or (found[0].imag == 0).all()):
        return [x.real.astype(dtype) for x in found]
    return [x.astype(np.result_type(dtype, 1j)) for x in found]


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> Factors:
    return _RESULTS["eig"](*_general_stack(a, has_vectors=True))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array:
    return _general_stack(a, has_vectors=False)[0]
