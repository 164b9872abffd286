"""Monte Carlo estimates, each the mean of one simulation for each of many seeds."""

import numpy as np

import nbx
from benchmarks.workload import Workload

DAYS, POINTS, STEPS = 252, 10_000, 1000


class Estimate(Workload):
    """JAX and PyTorch draw other numbers, so their estimates agree only roughly."""

    tolerance = 0.2

    def inputs(self, rng):
        return [rng.integers(2**31, size=self.shape)]

    def nbx(self):
        mapped = nbx.vmap(lambda seed: self.simulate(np.random.default_rng(seed)))
        return lambda seeds: mapped(seeds).mean()

    def numpy(self):
        return _looped(self.simulate)

    def numba(self):
        """It cannot make a generator, so Python does."""
        import numba

        return _looped(numba.njit(self.simulate))

    def jax(self):
        import jax

        mapped = jax.vmap(lambda seed: self.with_key(jax, jax.random.key(seed)))
        return lambda seeds: mapped(seeds).mean()

    def torch(self):
        """It has one stream, which draws for all simulations at once."""
        import torch

        return lambda seeds: self.at_once(torch, len(seeds)).mean()


def _looped(simulate):
    return lambda seeds: np.mean([simulate(np.random.default_rng(seed)) for seed in seeds])


class Option(Estimate):
    @staticmethod
    def simulate(rng):
        prices = 100 * np.exp(np.cumsum(rng.normal(0.0002, 0.01, DAYS)))
        return max(prices.mean() - 100, 0.0)

    def with_key(self, jax, key):
        prices = 100 * jax.numpy.exp((0.0002 + 0.01 * jax.random.normal(key, [DAYS])).cumsum())
        return (prices.mean() - 100).clip(0)

    def at_once(self, torch, count):
        returns = torch.normal(0.0002, 0.01, (count, DAYS), dtype=torch.float64)
        return (100 * returns.cumsum(1).exp().mean(1) - 100).clip(0)


class Circle(Estimate):
    @staticmethod
    def simulate(rng):
        points = rng.random((POINTS, 2))
        return 4 * np.mean(points[:, 0] ** 2 + points[:, 1] ** 2 < 1)

    def with_key(self, jax, key):
        x, y = jax.random.uniform(key, (2, POINTS))
        return 4 * (x**2 + y**2 < 1).mean(dtype=float)

    def at_once(self, torch, count):
        x, y = torch.rand(2, count, POINTS, dtype=torch.float64)
        return 4 * (x**2 + y**2 < 1).double()


class Metropolis(Estimate):
    @staticmethod
    def simulate(rng):
        x = total = 0.0
        for _ in range(STEPS):
            proposal = x + rng.standard_normal()
            if rng.random() < np.exp((x * x - proposal * proposal) / 2):
                x = proposal
            total += x * x
        return total / STEPS

    @staticmethod
    def step(xp, x, move, share):
        proposal = x + move
        return xp.where(share < xp.exp((x * x - proposal * proposal) / 2), proposal, x)

    def with_key(self, jax, key):
        first, second = jax.random.split(key)
        drawn = jax.random.normal(first, [STEPS]), jax.random.uniform(second, [STEPS])
        _, chain = jax.lax.scan(lambda x, each: (self.step(jax.numpy, x, *each),) * 2, 0.0, drawn)
        return (chain**2).mean()

    def at_once(self, torch, count):
        moves, shares = (f(STEPS, count, dtype=torch.float64) for f in (torch.randn, torch.rand))
        x = total = 0.0
        for each in zip(moves, shares, strict=True):
            x = self.step(torch, x, *each)
            total = total + x * x
        return total / STEPS


WORKLOADS = {
    "option_paths": Option(2000),
    "circle_area": Circle(200),
    "metropolis_chains": Metropolis(100),
}
