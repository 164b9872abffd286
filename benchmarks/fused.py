"""Short NumPy programs, which gain from running as few kernels. A peer may use its built-in."""

import math

import numpy as np

from benchmarks.workload import Portable, normal


class Rows(Portable):
    tolerance = 1e-5

    def inputs(self, rng):
        return [normal(rng, self.shape, np.float32)]


class Softmax(Rows):
    def written_in(self, xp):
        def softmax(x):
            e = xp.exp(x - x.max(-1, keepdims=True))
            return e / e.sum(-1, keepdims=True)

        return softmax

    def torch(self):
        return lambda x: x.softmax(-1)


class LayerNorm(Rows):
    def inputs(self, rng):
        return [*super().inputs(rng), normal(rng, self.shape[1], np.float32)]

    def written_in(self, xp):
        def layer_norm(x, gain):
            centred = x - x.mean(-1, keepdims=True)
            return centred / xp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain

        return layer_norm

    def torch(self):
        from torch.nn.functional import layer_norm

        return lambda x, gain: layer_norm(x, gain.shape, gain, eps=1e-5)


class Gelu(Rows):
    def written_in(self, xp):
        root = math.sqrt(2 / math.pi)
        return lambda x: 0.5 * x * (1 + xp.tanh(root * (x + 0.044715 * x * x * x)))

    def torch(self):
        from torch.nn.functional import gelu

        return lambda x: gelu(x, approximate="tanh")


class Haversine(Portable):
    # The formula magnifies rounding errors between points that are nearly opposite.
    tolerance = 1e-10

    def inputs(self, rng):
        limits = (np.pi / 2, np.pi) * 2
        return [rng.uniform(-limit, limit, self.shape) for limit in limits]

    def written_in(self, xp):
        def distance(lat1, lon1, lat2, lon2):
            north, east = xp.sin((lat2 - lat1) / 2), xp.sin((lon2 - lon1) / 2)
            a = north**2 + xp.cos(lat1) * xp.cos(lat2) * east**2
            return 2 * 6371.0 * xp.arctan2(xp.sqrt(a), xp.sqrt(1 - a))

        return distance


class ColumnVariance(Portable):
    def inputs(self, rng):
        return [normal(rng, (max(2, self.shape[0]), self.shape[1]))]

    def written_in(self, xp):
        return lambda x: x.var(axis=0)

    def torch(self):
        return lambda x: x.var(0, correction=0)


class Nearest(Portable):
    tolerance = 0
    dtype = np.float64

    def inputs(self, rng):
        points, centres, axes = self.shape
        return normal(rng, (points, axes)), normal(rng, (centres, axes))

    def multiply_adds(self):
        """A subtraction takes the place of one."""
        return 2 * math.prod(self.shape)

    def written_in(self, xp):
        return lambda p, c: ((p[:, None] - c[None]) ** 2).sum(-1).argmin(1)

    def numba(self):
        from benchmarks import by_hand

        return by_hand.nearest


class Stencil(Portable):
    def inputs(self, rng):
        return [normal(rng, [max(3, self.scaled(n, among=2)) for n in self.sizes])]

    def written_in(self, xp):
        return lambda u: (
            (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 5
        )


WORKLOADS = {
    "softmax": Softmax(4096, 1024),
    "layer_norm": LayerNorm(4096, 1024),
    "gelu": Gelu(4096, 1024),
    "haversine": Haversine(10**6),
    "column_var": ColumnVariance(4096, 1024),
    "nearest": Nearest(20000, 128, 8),
    "stencil": Stencil(2048, 2048),
}
