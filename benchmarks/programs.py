"""One small program, run on many inputs. nbx and JAX map it; the others work on whole batches."""

import numpy as np

from benchmarks.workload import Portable, Workload, normal


def _repeat(step, state, count):
    for _ in range(count):
        state = step(state)
    return state


def _until_done(step, state, count):
    """`step` also says whether any of the batch is still going."""
    for _ in range(count):
        state, is_going = step(state)
        if not is_going:
            break
    return state


def _scan(step, state, rows):
    ys = []
    for row in rows:
        state, y = step(state, row)
        ys.append(y)
    return ys


class Mapped(Workload):
    """`one(xp, flow)` is the program for one element, and `whole(xp, loop)` that for a batch."""

    in_axes = 0

    def nbx(self):
        import nbx

        return nbx.vmap(self.one(np, nbx), self.in_axes)

    def jax(self):
        import jax

        return jax.vmap(self.one(jax.numpy, jax.lax), self.in_axes)

    def numpy(self):
        return self.whole(np, self.loop)

    def torch(self):
        import torch

        # torch.compile then compiles one step, where it would take minutes to unroll them all.
        return self.whole(torch, torch.compiler.disable(self.loop, recursive=False))


class Kalman(Mapped):
    """Filters many series with one model, so the covariances do not depend on the series."""

    tolerance = 1e-11
    in_axes = (0, None, None, None, None)
    loop = staticmethod(_scan)

    def inputs(self, rng):
        series, steps, states, observed = self.shape
        motion = 0.95 * np.linalg.qr(normal(rng, (states, states)))[0]
        drift, noise = (normal(rng, (n, n)) for n in (states, observed))
        return (
            normal(rng, (series, steps, observed)),
            motion,
            normal(rng, (observed, states)),
            0.1 * drift @ drift.T,
            noise @ noise.T + np.eye(observed),
        )

    @staticmethod
    def _stepper(xp, motion, sensor, drift, noise):
        """Means are rows, so the same step serves one series or all of them."""

        def step(state, seen):
            mean, cov = state[0] @ motion.T, motion @ state[1] @ motion.T + drift
            gain = xp.linalg.solve(sensor @ cov @ sensor.T + noise, sensor @ cov)
            mean = mean + (seen - mean @ sensor.T) @ gain
            return (mean, cov - gain.T @ sensor @ cov), mean

        return step

    def one(self, xp, flow):
        def kalman(seen, *model):
            start = xp.zeros(len(model[0])), model[2]
            return flow.scan(self._stepper(xp, *model), start, seen)[1]

        return kalman

    def whole(self, xp, scan):
        def kalman(seen, *model):
            start = xp.zeros((len(seen), len(model[0])), dtype=seen.dtype), model[2]
            return xp.stack(scan(self._stepper(xp, *model), start, seen.swapaxes(0, 1)), 1)

        return kalman


class EscapeTime(Mapped):
    tolerance = 0
    loop = staticmethod(_until_done)

    def inputs(self, rng):
        return [normal(rng, self.shape[0], np.complex128)]

    def one(self, xp, flow):
        def escape_time(c):
            def is_going(state):
                return (abs(state[0]) <= 2) & (state[1] < self.sizes[1])

            return flow.while_loop(is_going, lambda s: (s[0] * s[0] + c, s[1] + 1), (c, 0))[1]

        return escape_time

    def whole(self, xp, until_done):
        def step(state):
            z, c, count = state
            going = abs(z) <= 2
            return (xp.where(going, z * z + c, z), c, count + going), going.any()

        return lambda c: until_done(step, (c, c, xp.zeros_like(c, dtype=xp.int64)), self.sizes[1])[
            2
        ]

    def numpy(self):
        """NumPy can drop the points that have escaped."""

        def escape_time(c):
            z, left, counts = c, np.arange(len(c)), np.zeros(len(c), np.int64)
            for _ in range(self.sizes[1]):
                going = abs(z) <= 2
                z, c, left = z[going], c[going], left[going]
                z = z * z + c
                counts[left] += 1
            return counts

        return escape_time

    def numba(self):
        from benchmarks import by_hand

        return lambda c: by_hand.escape_time(c, self.sizes[1])


class Lorenz(Mapped):
    tolerance = 1e-9
    loop = staticmethod(_repeat)

    def inputs(self, rng):
        return [normal(rng, (self.shape[0], 3))]

    @staticmethod
    def _stepper(xp, dt=0.01):
        def slope(state):
            x, y, z = state
            return xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

        def step(state):
            k1 = slope(state)
            k2 = slope(state + dt / 2 * k1)
            k3 = slope(state + dt / 2 * k2)
            k4 = slope(state + dt * k3)
            return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return step

    def one(self, xp, flow):
        step = self._stepper(xp)
        return lambda start: flow.fori_loop(0, self.sizes[1], lambda _, state: step(state), start)

    def whole(self, xp, repeat):
        step = self._stepper(xp)
        return lambda starts: repeat(step, xp.stack(list(starts.T)), self.sizes[1]).T


class Solve(Portable):
    # The worst of many random matrices is badly conditioned.
    tolerance = 1e-8

    def inputs(self, rng):
        count, n, columns = self.shape
        return normal(rng, (count, n, n)), normal(rng, (count, n, columns))

    def written_in(self, xp):
        return lambda a, b: xp.linalg.solve(a, b)

    def numba(self):
        from benchmarks import by_hand

        return by_hand.solve


WORKLOADS = {
    "kalman": Kalman(4096, 100, 4, 2),
    "escape_time": EscapeTime(200000, 200),
    "lorenz_rk4": Lorenz(20000, 200),
    "small_solve": Solve(100000, 4, 1),
}
