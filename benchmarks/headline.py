"""The workloads that nbx was built for."""

import numpy as np

from benchmarks.conv import Convolution
from benchmarks.workload import Portable, Workload, normal


class GraphMean(Workload):
    def inputs(self, rng):
        # Each node is its own neighbour, so that no row is empty.
        graphs, nodes, features = self.shape
        adj = (rng.random((graphs, nodes, nodes), np.float32) < 0.3) | np.eye(nodes, dtype=bool)
        return adj, normal(rng, (graphs, nodes, features))

    @staticmethod
    def one(adj, mat):
        return adj @ mat / adj.sum(1)[:, None]

    def nbx(self):
        import nbx

        return nbx.vmap(self.one)

    def jax(self):
        import jax

        return jax.vmap(self.one)

    def numpy(self):
        return lambda adj, mat: adj @ mat / adj.sum(2)[..., None]

    def torch(self):
        return lambda adj, mat: adj.double() @ mat / adj.sum(2)[..., None]


class ReducePair(Workload):
    tolerance = 0

    def inputs(self, rng):
        return (normal(rng, self.shape, np.float32),)

    @staticmethod
    def _custom(lax, where):
        def larger(a, b):
            (x, i), (y, j) = a, b
            keep = (x > y) | ((x == y) & (i < j))
            return where(keep, x, y), where(keep, i, j)

        def row_maxima(x):
            index = lax.broadcasted_iota(np.int32, x.shape, 1)
            return lax.reduce((x, index), (np.float32(-np.inf), np.int32(0)), larger, (1,))

        return row_maxima

    def nbx(self):
        import nbx

        return self._custom(nbx, np.where)

    def jax(self):
        import jax

        return self._custom(jax.lax, jax.numpy.where)

    def numpy(self):
        def row_maxima(x):
            index = x.argmax(1)
            return x[np.arange(len(x)), index], index

        return row_maxima

    def torch(self):
        return lambda x: tuple(x.max(1))


class VectorDot(Portable):
    tolerance = 1e-6

    def inputs(self, rng):
        return [normal(rng, self.shape, np.float32) for _ in range(2)]

    def written_in(self, xp):
        return lambda u, v: xp.einsum("bi,bi->b", u, v)


WORKLOADS = {
    "conv4d": Convolution(np.float32, (8, 11, 11, 11, 11, 1), (11, 11, 11, 11, 1, 3)),
    "conv2d_f64": Convolution(np.float64, (64, 32, 32, 16), (3, 3, 16, 32)),
    "conv2d_c128": Convolution(np.complex128, (64, 16, 16, 16), (3, 3, 16, 32)),
    "graph_mean": GraphMean(102400, 10, 100),
    "reduce_pair": ReducePair(4096, 4096),
    "vector_dot": VectorDot(200000, 64),
}
