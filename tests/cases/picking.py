import math

import numpy as np

from tests.cases import cases

cases(
    np.take,
    lambda t, i: np.take(t, i, -1),
    lambda m, j: (m.take(j, 0), np.take(m, 7), np.take(m, [], 1), np.take([5, 6, 7], j)),
    lambda u, i: (np.take(u, i, mode="wrap"), np.take(u, i, mode="clip")),
    lambda m, v, k: np.take(m, k, out=v),
)
cases(np.put, lambda m, k, u: np.put(m.T, k, u), lambda u, i, x: np.put(u, i, x, mode="wrap"))
cases(np.ndarray.put, lambda m, k, v: m.put(k * 9, v, mode="clip"))
cases(
    np.take_along_axis,
    lambda m, i: np.take_along_axis(m, i, 0),
    lambda m, i, k: (np.take_along_axis(m, i[:1], 1), np.take_along_axis(m, k, None)),
)
cases(
    np.put_along_axis,
    lambda m, i, v: np.put_along_axis(m, i[:2], v, 0),
    lambda m, k: np.put_along_axis(m, k[None, :2], 9, 1),
)
cases(np.copyto, lambda m, v, b: np.copyto(m, v, where=b), lambda i: np.copyto(i, 2.5, "unsafe"))
cases(np.putmask, lambda m, b, u: np.putmask(m, b, u))
cases(np.place, lambda m, b, u: np.place(m, b, u))
cases(np.compress, lambda m: np.compress([0, 1, 1], m, 1))
cases(np.ndarray.compress, lambda m: m.compress([True, False, True]))
cases(np.extract, lambda s: np.extract(np.eye(4), s))
cases(np.select, lambda m, single: np.select([m > 1, m > 0], [single, 2.5], -1))
cases(
    np.choose,
    lambda k, m, v: np.choose(k, [m, v, 1.5, 0]),
    lambda i, u, m: (i.choose(u, mode="wrap"), np.choose(i, m, mode="clip")),
)
cases(
    np.unravel_index,
    lambda t: np.unravel_index(t.argmax(), t.shape),
    lambda k: np.unravel_index(k, (2, 3), "F"),
)
cases(
    np.ravel_multi_index,
    lambda k, j: np.ravel_multi_index((k, j), (4, 3)),
    lambda i: np.ravel_multi_index(i[:2], (2, 3), ("wrap", "clip"), "F"),
)

cases(np.array_split, lambda m: np.array_split(m, 3, 1))
cases(np.split, lambda m: np.split(m, 2), lambda v: np.split(v, [1, -1, 9]))
cases(np.vsplit, lambda m: np.vsplit(m, [1]))
cases(np.hsplit, lambda m, v: (np.hsplit(m, [2]), np.hsplit(v, [2])))
cases(np.dsplit, lambda t: np.dsplit(t, 2))
cases(np.unstack, lambda t: np.unstack(t, axis=1))
cases(np.block, lambda s, m, v: np.block([[s, m], [np.ones(3), 7, v]]), lambda t: np.block([t, t]))
cases(np.append, lambda m, x: np.append(m, x), lambda m, v: np.append(m, [v], 0))
cases(
    np.delete,
    lambda m, j: np.delete(m, -j, 1),
    lambda m: (np.delete(m, 1, 0), np.delete(m, np.s_[::3]), np.delete(m, [True, False] * 2, 0)),
)
cases(
    np.insert,
    lambda m, j, v: np.insert(m, -j, v, 0),
    lambda v, u: (np.insert(v, [4, 0, 4], u), np.insert(v, 5, u), np.insert(v, np.s_[1:3], 0)),
    lambda m, s: (np.insert(m, 1, s[0], 1), np.insert(m, [1], s, 1)),
)

cases(
    np.sort,
    lambda long: np.sort(long),
    lambda gaps, c, empty: (np.sort(gaps, 0), np.sort(c, None), np.sort(empty, 0, kind="stable")),
)
cases(
    np.argsort, lambda i: i.argsort(None, stable=True), lambda gaps: np.argsort(gaps, 0, "stable")
)
cases(np.sort_complex, lambda m: np.sort_complex(m))
cases(np.partition, lambda long: np.partition(long, [5, -2])[[5, -2]])
cases(np.argpartition, lambda m, j: m[np.arange(4), np.argpartition(m, j)[:, j]])
cases(np.ndarray.sort, lambda m: m[1:].sort(axis=0))
cases(np.ndarray.partition, lambda u: u.partition(1))
cases(np.lexsort, lambda i, m: np.lexsort((m[0], i[0] // 3)), lambda i: np.lexsort([i, i // 2], 0))
cases(
    np.searchsorted,
    lambda rising, gaps: np.searchsorted(rising, gaps),
    lambda i: [np.arange(n).searchsorted(i, side) for n in range(5) for side in ("left", "right")],
    lambda long, x: np.searchsorted(long, x, sorter=long.argsort()),
)
cases(
    np.digitize,
    lambda m, rising: np.digitize(m, rising[::-1]),
    lambda i: np.digitize(i, [-2, 0, 1], right=True),
)
cases(np.isin, lambda i, k: np.isin(i, k), lambda i, k: np.isin(k, 3 * i, invert=True))

cases(
    np.apply_along_axis,
    lambda t: np.apply_along_axis(lambda r, p: np.outer(r, r[:2]) + p, 1, t, 2),
    lambda m: np.apply_along_axis(np.sum, 0, m),
    lambda u: np.apply_along_axis(lambda r: r @ u, 1, np.eye(3)),
)
cases(np.apply_over_axes, lambda t: np.apply_over_axes(np.sum, t, [0, -1]))
cases(
    np.piecewise,
    lambda m: np.piecewise(m, [m < 0, m < -1], [lambda y: y * y, 7, np.sqrt]),
    lambda x: np.piecewise(x, x < 0.5, [np.cos]),
)


@np.vectorize
def _ramp(y, top=1.0):
    return float(top) if y > top else math.exp(y)


cases(
    np.vectorize.__call__,
    lambda m, v: _ramp(m, top=v),
    lambda single: np.vectorize(lambda y: (y * 3, y > 0))(single),
    lambda m, u: np.vectorize(lambda y, p: y * p[1], [np.float32], excluded={1})(m, u),
    lambda t, s: np.vectorize(np.dot, signature="(n),(n,k)->(k)")(t, s),
    lambda x: np.vectorize(lambda y: y * x)(np.arange(3)) + _ramp(np.arange(3.0)),
)
