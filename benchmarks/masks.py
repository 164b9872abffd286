"""Shapes that depend on the data, with few elements picked and with most."""

import numpy as np

from benchmarks.workload import Workload, normal

SIZE = 1_000_000


class Masked(Workload):
    """JAX cannot compile these, so it has no dialect."""

    tolerance = 1e-9

    def __init__(self, name, share):
        self.name, self.dims, self.share = name, _USES[name][1], share

    @property
    def function(self):
        return _USES[self.name][0]

    def inputs(self, rng):
        return [normal(rng, self.dims), rng.random(self.dims[0]) < self.share]

    def numpy(self):
        return lambda x, mask: self.function(np, x, mask)

    def torch(self):
        import torch

        return lambda x, mask: self.function(torch, x, mask)


class Distinct(Workload):
    """`share` of the values are distinct, or about that."""

    def __init__(self, dtype, share):
        self.dtype, self.share = dtype, share

    def inputs(self, rng):
        count = round(SIZE * self.share)
        values = rng.permutation(2 * SIZE)[:count] if self.dtype is int else normal(rng, count)
        return [rng.permutation(np.resize(values, SIZE))]

    def numpy(self):
        return np.unique

    def torch(self):
        import torch

        return torch.unique


def _replaced(xp, x, mask):
    y = x * 1
    y[mask] = xp.exp(x[mask])
    return y


_USES = {
    "pick": (lambda xp, x, mask: x[mask], (SIZE,)),
    "pick_rows": (lambda xp, x, mask: x[mask], (SIZE // 8, 8)),
    "positions": (lambda xp, x, mask: xp.where(mask)[0], (SIZE,)),
    "masked_mean": (lambda xp, x, mask: x[mask].mean(), (SIZE,)),
    "masked_write": (_replaced, (SIZE,)),
    "masked_gram": (lambda xp, x, mask: x[mask].T @ x[mask], (SIZE // 10, 64)),
    "masked_median": (lambda xp, x, mask: xp.quantile(x[mask], 0.5), (SIZE,)),
}
WORKLOADS = {
    f"{name}_{percent}": Masked(name, percent / 100) for name in _USES for percent in (1, 99)
} | {
    f"unique_{dtype.__name__}s_{percent}": Distinct(dtype, percent / 100)
    for dtype in (float, int)
    for percent in (1, 99)
}
