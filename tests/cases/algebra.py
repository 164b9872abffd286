import numpy as np

from tests.cases import cases

cases(np.diagonal, lambda t: t.diagonal(1, 2, 1), lambda m: (np.diagonal(m, 9), m.diagonal(-1)))
cases(np.linalg.diagonal, lambda t: np.linalg.diagonal(t, offset=1))
cases(np.linalg.matrix_transpose, lambda t: np.linalg.matrix_transpose(t))
cases(np.trace, lambda m: np.trace(m), lambda t: t.trace(1, 1, 2, np.complex128))
cases(np.linalg.trace, lambda t: np.linalg.trace(t, offset=-1))
cases(np.diag, lambda v: np.diag(v), lambda m, v: (np.diag(m, 1), np.diag(v, -2) + np.diag(v, 2)))
cases(np.diagflat, lambda t: np.diagflat(t[0], 1))
cases(np.tril, lambda m, j: np.tril(m, j), lambda v, t: (np.tril(v), np.tril(t, -1)))
cases(np.triu, lambda m: np.triu(m, 1))
cases(
    np.fill_diagonal,
    lambda m, u: np.fill_diagonal(m, u),
    lambda m, u: np.fill_diagonal(m.T[:, :2], u, wrap=True),
    lambda t: np.fill_diagonal(t[:, :2, 2:], 7),
)
cases(np.diag_indices_from, lambda s: s[np.diag_indices_from(s)])
cases(np.tril_indices_from, lambda m: m[np.tril_indices_from(m, -1)])
cases(np.triu_indices_from, lambda m: m[np.triu_indices_from(m)])
cases(np.vander, lambda v: np.vander(v), lambda k: np.vander(k, 3, increasing=True))
cases(np.kron, lambda m, u: np.kron(m, u), lambda s, t, x: (np.kron(s, t), np.kron(x, x)))
cases(
    np.cross,
    lambda u, m: np.cross(u, m[:, :3]),
    lambda t, m: (np.cross(t, t[::-1], axis=1), np.cross(t, m[:, :3], axisa=1, axisc=0)),
)
cases(np.linalg.cross, lambda u, v: np.linalg.cross(u, v[:3]))
cases(
    np.linalg.norm,
    lambda m: np.linalg.norm(m, axis=1, keepdims=True),
    lambda t, c, i: (np.linalg.norm(t), np.linalg.norm(c, "fro"), np.linalg.norm(i)),
    lambda v: [np.linalg.norm(v, order) for order in (0, 1, 3, -1.5, np.inf, -np.inf)],
    lambda t: [np.linalg.norm(t, order, (2, 0)) for order in (1, -np.inf)],
)
cases(np.linalg.vector_norm, lambda t: np.linalg.vector_norm(t, axis=(0, 2), ord=1))
cases(np.linalg.matrix_norm, lambda t: np.linalg.matrix_norm(t, keepdims=True))
cases(np.linalg.solve, lambda definite, m: np.linalg.solve(definite, m))
cases(np.linalg.inv, lambda definite: np.linalg.inv(definite))
cases(np.linalg.det, lambda definite: np.linalg.det(definite))
cases(np.linalg.slogdet, lambda definite: np.linalg.slogdet(definite))
cases(np.linalg.cholesky, lambda definite: np.linalg.cholesky(definite))
cases(np.linalg.matrix_power, lambda s: np.linalg.matrix_power(s, 3))

cases(
    np.diff,
    lambda m: np.diff(m, 2, 0),
    lambda m, b: (np.diff(m, prepend=0, append=m[:, :2]), np.diff(b), np.diff(m, 0), np.diff(m, 9)),
)
cases(np.ediff1d, lambda m, u: np.ediff1d(m, u, u[0]))
cases(
    np.gradient,
    lambda m, x: np.gradient(m, x),
    lambda m, rising: np.gradient(m, 0.5, rising, edge_order=2),
    lambda gaps: np.gradient(gaps, np.arange(5) / 2, axis=1),
    lambda i, k: np.gradient(i, np.cumsum(k + 1), axis=-1),
)
cases(
    np.trapezoid,
    lambda m, rising: np.trapezoid(m, rising),
    lambda m, n: (np.trapezoid(m, dx=0.1, axis=0), np.trapezoid(m, n, axis=0)),
)
cases(np.unwrap, lambda m: np.unwrap(4 * m), lambda i: np.unwrap(i, axis=0, period=4))


def _projectors(vectors):
    """They do not depend on the vectors' signs, which NumPy leaves open."""
    return vectors[:, None] * vectors.conj()


def _tall(m):
    """Its columns are far from dependent, and its singular values far apart."""
    return m.T[:, :2] / 8 + np.eye(5, 2, dtype=np.float32) * np.float32([1, 3])


cases(np.linalg.qr, lambda m: np.linalg.qr(_tall(m)), lambda m: np.linalg.qr(_tall(m).T, "r"))
cases(np.linalg.eigh, lambda m: _projectors(np.linalg.eigh(_tall(m)[:2], "U")[1]))
cases(np.linalg.eigvalsh, lambda definite: np.linalg.eigvalsh(definite))
cases(np.linalg.eig, lambda m: _projectors(np.linalg.eig(_tall(m)[:2] * 1j)[1]))
cases(np.linalg.eigvals, lambda m: np.linalg.eigvals(_tall(m)[:2] * 1j))
cases(np.linalg.svd, lambda m: _projectors(np.linalg.svd(_tall(m))[0][:, :2]))
cases(np.linalg.svdvals, lambda t: np.linalg.svdvals(t))
cases(np.linalg.pinv, lambda m: np.linalg.pinv(_tall(m)), lambda m: np.linalg.pinv(_tall(m).T))
cases(np.linalg.lstsq, lambda m, v: np.linalg.lstsq(_tall(m), v)[::3])
cases(np.linalg.matrix_rank, lambda m: np.linalg.matrix_rank(m))
cases(np.linalg.cond, lambda definite: [np.linalg.cond(definite, p) for p in (None, 1)])
cases(np.linalg.tensorinv, lambda definite: np.linalg.tensorinv(definite.reshape(2, 2, 4)))
cases(
    np.linalg.tensorsolve,
    lambda definite, v: np.linalg.tensorsolve(definite.reshape(2, 2, 4), v[:4], (0, 1)),
)
cases(np.polyfit, lambda rising, v: np.polyfit(rising, v, 1))
cases(
    np.polynomial.polynomial.polyfit,
    lambda rising, v: np.polynomial.polynomial.polyfit(rising, v, 1),
)
