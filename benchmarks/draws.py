"""Random numbers. Only NumPy and Numba draw the same ones, so the others have no dialect."""

import numpy as np

import nbx
from benchmarks.workload import Workload


class Mapped(Workload):
    """A simulation for each of many seeds."""

    tolerance = 1e-9

    def __init__(self, simulate, seeds):
        self.simulate, self.seeds = simulate, seeds

    def inputs(self, rng):
        return [rng.integers(2**31, size=self.seeds)]

    def nbx(self):
        return nbx.vmap(lambda seed: self.simulate(np.random.default_rng(seed)))

    def numpy(self):
        return self._looped(self.simulate)

    @staticmethod
    def _looped(simulate):
        return lambda seeds: np.array([simulate(np.random.default_rng(seed)) for seed in seeds])


def option(rng):
    prices = 100 * np.exp(np.cumsum(rng.normal(0.0002, 0.01, 252)))
    return max(prices.mean() - 100, 0.0)


def circle(rng):
    points = rng.random((10_000, 2))
    return 4 * np.mean(points[:, 0] ** 2 + points[:, 1] ** 2 < 1)


def metropolis(rng):
    x = total = 0.0
    for _ in range(1000):
        proposal = x + rng.standard_normal()
        if rng.random() < np.exp((x * x - proposal * proposal) / 2):
            x = proposal
        total += x * x
    return total / 1000


WORKLOADS = {
    "option_paths": Mapped(option, 2000),
    "circle_area": Mapped(circle, 200),
    "metropolis_chains": Mapped(metropolis, 100),
}
