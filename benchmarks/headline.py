"""The workloads that nbx was built for."""

import numpy as np

from benchmarks.workload import Workload, normal


class Convolution(Workload):
    """Channels last, with "SAME" padding and an odd filter."""

    def __init__(self, dtype, image, taps):
        self.dtype, self.image, self.taps, self.rank = dtype, image, taps, len(image) - 2
        self.tolerance = 200 * np.finfo(dtype).eps

    def inputs(self, rng):
        return normal(rng, self.image, self.dtype), normal(rng, self.taps, self.dtype)

    def _general(self, convolve):
        space = "XYZW"[: self.rank]
        numbers = (f"N{space}C", f"{space}IO", f"N{space}C")
        return lambda x, w: convolve(x, w, (1,) * self.rank, "SAME", dimension_numbers=numbers)

    def nbx(self):
        import nbx

        return self._general(nbx.conv_general_dilated)

    def jax(self):
        import jax

        return self._general(jax.lax.conv_general_dilated)

    def numpy(self):
        def patches_times_filter(x, w):
            space = range(1, self.rank + 1)
            padded = np.pad(x, [(0, 0), *((n // 2, n // 2) for n in w.shape[:-2]), (0, 0)])
            patches = np.lib.stride_tricks.sliding_window_view(padded, w.shape[:-2], space)
            return np.tensordot(np.moveaxis(patches, self.rank + 1, -1), w, self.rank + 1)

        # The patches of the 4-D workload would take 7 GB.
        return patches_times_filter if self.rank < 4 else None

    def scipy(self):
        from scipy import fft, signal

        def by_fft(x, w):
            flipped = np.flip(w, tuple(range(self.rank)))[None]
            with fft.set_workers(-1):
                full = signal.fftconvolve(x[..., None], flipped, axes=range(1, self.rank + 1))
            middle = (
                slice(k // 2, k // 2 + n) for n, k in zip(x.shape[1:-1], w.shape, strict=False)
            )
            return full[:, *middle].sum(-2)

        return by_fft if self.rank == 4 else None

    def torch(self):
        from torch.nn.functional import conv2d

        def channels_last(x, w):
            y = conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding="same")
            return y.permute(0, 2, 3, 1)

        return channels_last if self.rank == 2 else None


class GraphMean(Workload):
    def inputs(self, rng):
        # Each node is its own neighbour, so that no row is empty.
        adj = (rng.random((102400, 10, 10), np.float32) < 0.3) | np.eye(10, dtype=bool)
        return adj, normal(rng, (102400, 10, 100))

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
        return (normal(rng, (4096, 4096), np.float32),)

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


class VectorDot(Workload):
    tolerance = 1e-6

    def inputs(self, rng):
        return [normal(rng, (200000, 64), np.float32) for _ in range(2)]

    @staticmethod
    def _with(module):
        return lambda u, v: module.einsum("bi,bi->b", u, v)

    def numpy(self):
        return self._with(np)

    def jax(self):
        import jax

        return self._with(jax.numpy)

    def torch(self):
        import torch

        return self._with(torch)


WORKLOADS = {
    "conv4d": Convolution(np.float32, (8, 11, 11, 11, 11, 1), (11, 11, 11, 11, 1, 3)),
    "conv2d_f64": Convolution(np.float64, (64, 32, 32, 16), (3, 3, 16, 32)),
    "conv2d_c128": Convolution(np.complex128, (64, 16, 16, 16), (3, 3, 16, 32)),
    "graph_mean": GraphMean(),
    "reduce_pair": ReducePair(),
    "vector_dot": VectorDot(),
}
