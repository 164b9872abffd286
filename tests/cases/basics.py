import operator

import numpy as np

from tests.cases import cases

cases(operator.getitem, lambda t, k: (t[1, ::-1, None], t[..., k]))
cases(operator.setitem, lambda m, k, v: operator.setitem(m, (k, np.arange(5)), v))
cases(np.array, lambda x, u: np.array([[x, 1], [u[0], -x]], ndmin=3))
cases(np.asarray, lambda m: (np.asarray(m), np.asarray(m, np.complex64)))
cases(np.asanyarray, lambda m: np.asanyarray(m, order="F"))
cases(np.ascontiguousarray, lambda m: (np.ascontiguousarray(m), np.ascontiguousarray(m.T)))
cases(np.asfortranarray, lambda m: (np.asfortranarray(m), np.asfortranarray(m.T)))
cases(np.asarray_chkfinite, lambda m: np.asarray_chkfinite(m))
cases(np.copy, lambda m: np.copy(m.T))
cases(np.astype, lambda m: np.astype(m, np.complex64))
cases(np.full, lambda v: np.full((2, 5), v))
cases(np.full_like, lambda i, x: np.full_like(i, x, complex))
cases(np.zeros_like, lambda m: np.zeros_like(m, shape=3))
cases(np.ones_like, lambda m: np.ones_like(m, bool))
cases(np.empty_like, lambda m: np.add(m, m, out=np.empty_like(m)))

cases(np.shape, lambda m: np.shape(m))
cases(np.ndim, lambda m: np.ndim(m))
cases(np.size, lambda m: np.size(m, 1))
cases(np.result_type, lambda single: np.ones(2, np.result_type(single, 1j)))
cases(np.iscomplexobj, lambda c: np.iscomplexobj(c))
cases(np.isrealobj, lambda m: np.isrealobj(m))
cases(np.reshape, lambda m: (np.reshape(m, (2, -1)), np.reshape(m, 20, order="F")))
cases(np.ravel, lambda m: (np.ravel(m), np.ravel(m.T), np.ravel(m.T, "K")))
cases(np.transpose, lambda t: np.transpose(t, (1, 2, 0)))
cases(np.swapaxes, lambda t: t.swapaxes(0, -1))
cases(np.matrix_transpose, lambda t: np.matrix_transpose(t))
cases(np.moveaxis, lambda t: np.moveaxis(t, (0, 1), (-1, 0)))
cases(np.expand_dims, lambda v: np.expand_dims(v, (0, -1)))
cases(np.squeeze, lambda t: np.squeeze(t[:1, :, :1], 0))
cases(np.flip, lambda t: np.flip(t, (0, 2)))
cases(np.broadcast_to, lambda v: np.broadcast_to(v, (2, 5)))
cases(np.broadcast_arrays, lambda m, v: np.broadcast_arrays(m, v))
cases(np.atleast_1d, lambda x: np.atleast_1d(x))
cases(np.atleast_2d, lambda v, m: np.atleast_2d(v, m))
cases(np.atleast_3d, lambda v: np.atleast_3d(v))
cases(np.concatenate, lambda m, i: np.concatenate([m, i], -1))
cases(np.stack, lambda v, k: np.stack([v, k], 1))
cases(np.vstack, lambda m, v: np.vstack([m, v]))
cases(np.hstack, lambda x, v: np.hstack([x, v]))
cases(np.dstack, lambda m, n: np.dstack([m, n]))
cases(np.column_stack, lambda m, v: np.column_stack([m.T, v]))

cases(np.ndarray.T, lambda t: t.T)
cases(np.ndarray.mT, lambda t: t.mT)
cases(np.ndarray.astype, lambda m: m.astype(np.complex64, order="F"))
cases(np.ndarray.reshape, lambda m: m.reshape(2, 5, 2))
cases(np.ndarray.transpose, lambda t: t.transpose(1, 0, 2))
cases(np.ndarray.copy, lambda m: m.T.copy())
cases(np.ndarray.flatten, lambda m: m.flatten("F"))
cases(np.ndarray.conj, lambda c: c.conj())
cases(np.ndarray.conjugate, lambda m: m.conjugate())
cases(np.ndarray.clip, lambda m: m.clip(max=1))
cases(np.ndarray.fill, lambda m, x: m[1:].fill(x))
cases(np.ndarray.item, lambda i: i.item(1, 2))
cases(np.ndarray.tolist, lambda k: k.tolist())
cases(np.ndarray.view, lambda m: m.view(), lambda m: m.astype(np.float32).view(np.int32) + 0)
cases(np.ndarray.strides, lambda m: m.T.strides)
cases(np.ndarray.flags, lambda m: m.T.flags.f_contiguous)
cases(np.ndarray.flat, lambda m: m.T.flat[3:9])

cases(np.where, lambda b, single: np.where(b, single, 0.5))
cases(np.real, lambda c: np.real(c) + 0)
cases(np.imag, lambda c, m: np.imag(c) + np.imag(m))
cases(np.clip, lambda m, v: np.clip(m, v, 1))
cases(np.fix, lambda m: np.fix(3 * m))
cases(np.round, lambda m, c: (np.round(m, 1), c.round()))
cases(np.around, lambda i: np.around(7 * i, -1))
cases(np.angle, lambda c, m: (np.angle(c), np.angle(m, deg=True)))
cases(np.iscomplex, lambda c, m: (np.iscomplex(c.round()), np.iscomplex(m)))
cases(np.isreal, lambda c: np.isreal(c.round()))
cases(np.sinc, lambda m, i: (np.sinc(m), np.sinc(i)))
cases(np.isposinf, lambda i: np.isposinf(i / 0))
cases(np.isneginf, lambda i: np.isneginf(i / 0))
cases(
    np.nan_to_num,
    lambda i: np.nan_to_num(i / 0, neginf=-1),
    lambda gaps: np.nan_to_num(gaps, copy=False, nan=7),
    lambda gaps: np.nan_to_num(gaps * 1j),
)
cases(
    np.isclose,
    lambda m, n: np.isclose(m, n, 0.5, 0.1),
    lambda i, k: (np.isclose(i / 0, k / 0, equal_nan=True), np.isclose(i, 1)),
)
cases(np.allclose, lambda m, gaps: (np.allclose(m, m + 1e-9), np.allclose(gaps, gaps)))
cases(
    np.array_equal,
    lambda gaps, v: (np.array_equal(gaps, gaps, equal_nan=True), np.array_equal(gaps, v)),
)
cases(np.array_equiv, lambda v, u: (np.array_equiv(v, [v, v]), np.array_equiv(v, u)))

cases(np.matmul, lambda t, m: t @ m)
cases(np.matvec, lambda m, v: np.matvec(m, v))
cases(np.vecmat, lambda c, m: np.vecmat(c[:, 0], m))
cases(np.vecdot, lambda c, m: np.vecdot(c, m, axis=0))
cases(np.tensordot, lambda t, m: np.tensordot(t, m, 1))
cases(np.dot, lambda t, m: t.dot(m))
cases(np.inner, lambda m, n: np.inner(m, n))
cases(np.vdot, lambda c, m: np.vdot(c, m))
cases(np.outer, lambda u, m: np.outer(u, m))
cases(
    np.einsum,
    lambda s, m, v: np.einsum("ii,ij,j->i", s, m, v),
    lambda s, t: (np.einsum("ii->i", s), np.einsum("...i->i...", t, dtype=complex)),
)
cases(np.linalg.matmul, lambda s, m: np.linalg.matmul(s, m))
cases(np.linalg.vecdot, lambda m, v: np.linalg.vecdot(m, v))
cases(np.linalg.tensordot, lambda m, n: np.linalg.tensordot(m, n))
cases(np.linalg.outer, lambda u, v: np.linalg.outer(u, v))
cases(
    np.linalg.multi_dot,
    lambda s, m, v: np.linalg.multi_dot([s, m, v]),
    lambda s, m: np.linalg.multi_dot([s[0], s, m]),
)

cases("__call__", lambda m, v, n, b: np.subtract(m, v, out=n, where=b))
cases("outer", lambda u, m: np.subtract.outer(u, m))
cases("reduce", lambda t: np.maximum.reduce(t, (0, 1)))
cases("accumulate", lambda m: np.subtract.accumulate(m, 1))
cases("at", lambda m, k, v: np.add.at(m, k, v))
cases(
    "reduceat",
    lambda m, k: np.add.reduceat(m, np.sort(k), 1),
    lambda long: np.subtract.reduceat(long, [0, 20, 3, 3, 36, 10]),
)
