"""SciPy under `jit`, beside its peers: `python -m benchmarks.scipy_calls [NAME ...]`.

Each result is first checked against SciPy's. A peer's filter may work in float32, and may treat the
edges in another way; nbx gives SciPy's answer.
"""

import functools
import itertools
import operator
import statistics
import sys
import time

import numba
import numpy as np
from scipy import ndimage, signal, sparse

import nbx
from benchmarks import report

RNG = np.random.default_rng(0)
IMAGE, VOLUME = RNG.random((1024, 1024), np.float32), RNG.random((96, 96, 96), np.float32)
WEIGHTS = RNG.random((5, 5), np.float32)
POINTS = (np.indices(IMAGE.shape) + RNG.normal(0, 3, (2, *IMAGE.shape))).astype(np.float32)
SOS = signal.butter(8, 0.2, output="sos")
_LINE = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(500, 500))
POISSON = sparse.kronsum(_LINE, _LINE).tocsr()
SCATTERED = sparse.random_array((100_000, 100_000), density=2e-4, format="csr", rng=RNG)


def bell(sigma):
    x = np.exp(-0.5 * (np.arange(-4 * sigma, 4 * sigma + 1) / sigma) ** 2)
    return (x / x.sum()).tolist()


def conjugate_gradients(a, b, zeros_like=np.zeros_like):
    x, r, p = zeros_like(b), b, b
    size = r @ r
    for _ in range(50):
        q = a @ p
        step = size / (p @ q)
        x, r, before = x + step * p, r - step * q, size
        size = r @ r
        p = r + size / before * p
    return x


class Peer:
    """Filters as sums of shifted slices, which XLA fuses."""

    def separable(self, x, *taps):
        for axis, weights in enumerate(taps):
            x = sum(
                w * y
                for w, y in zip(weights, self.shifted(x, axis, len(weights)), strict=True)
                if w
            )
        return x

    def shifted(self, x, axis, size):
        padded = self.pad(x, [size // 2 * (n == axis) for n in range(x.ndim)])
        return [padded[(*[slice(None)] * axis, slice(n, n + x.shape[axis]))] for n in range(size)]

    def windows(self, x, size):
        padded, starts = self.pad(x, [size // 2] * x.ndim), np.ndindex(*[size] * x.ndim)
        return [
            padded[tuple(slice(n, n + m) for n, m in zip(at, x.shape, strict=True))]
            for at in starts
        ]

    def maximum(self, x, size):
        for axis in range(x.ndim):
            x = functools.reduce(self.xp.maximum, self.shifted(x, axis, size))
        return x


class Jax(Peer):
    def __init__(self):
        import jax
        import jax.experimental.sparse

        jax.config.update("jax_enable_x64", True)
        self.jax, self.xp = jax, jax.numpy

    def prepare(self, function, x):
        compiled, given = self.jax.jit(function), self.xp.asarray(x)
        return lambda: compiled(given).block_until_ready()

    def pad(self, x, widths):
        return self.xp.pad(x, [(n, n) for n in widths])

    def median(self, x, size):
        return self.xp.median(self.xp.stack(self.windows(x, size), -1), -1)

    def resampled(self, x):
        return self.jax.scipy.ndimage.map_coordinates(x, POINTS, 1)

    def matrix(self, a):
        return self.jax.experimental.sparse.BCSR.from_scipy_sparse(a)


class Torch(Peer):
    def __init__(self):
        import torch

        self.xp, self.functional = torch, torch.nn.functional
        self.grid = torch.from_numpy(POINTS[::-1].transpose(1, 2, 0) / np.float32(511.5) - 1)[
            None
        ].contiguous()

    def prepare(self, function, x):
        given = self.xp.from_numpy(x)
        return lambda: function(given)

    def pad(self, x, widths):
        return self.functional.pad(x, [n for n in widths[::-1] for _ in range(2)])

    def median(self, x, size):
        return self.xp.stack(self.windows(x, size), -1).median(-1).values

    def resampled(self, x):
        return self.functional.grid_sample(x[None, None], self.grid, align_corners=True)

    def matrix(self, a):
        parts = map(self.xp.from_numpy, (a.indptr, a.indices, a.data))
        return self.xp.sparse_csr_tensor(*parts, a.shape, check_invariants=True)


def _sobel(p, x):
    return p.xp.hypot(p.separable(x, [-1, 0, 1], [1, 2, 1]), p.separable(x, [1, 2, 1], [-1, 0, 1]))


def _laplace(p, x):
    return sum(a - 2 * b + c for a, b, c in (p.shifted(x, axis, 3) for axis in range(x.ndim)))


def _correlate(p, x):
    return sum(w * y for w, y in zip(WEIGHTS.ravel().tolist(), p.windows(x, 5), strict=True))


def _dilate(p, x):
    return functools.reduce(operator.or_, (y for axis in range(3) for y in p.shifted(x, axis, 3)))


@functools.cache
def _own(peer, name):
    return peer.matrix(globals()[name])


# The data, the function in SciPy, and the same for a peer.
FILTERS = {
    "gaussian": (
        IMAGE,
        lambda x: ndimage.gaussian_filter(x, 2),
        lambda p, x: p.separable(x, *[bell(2)] * 2),
    ),
    "gaussian_3d": (
        VOLUME,
        lambda x: ndimage.gaussian_filter(x, 1),
        lambda p, x: p.separable(x, *[bell(1)] * 3),
    ),
    "uniform": (
        IMAGE,
        lambda x: ndimage.uniform_filter(x, 15),
        lambda p, x: p.separable(x, *[[1 / 15] * 15] * 2),
    ),
    "sobel": (IMAGE, lambda x: np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1)), _sobel),
    "laplace_3d": (VOLUME, lambda x: ndimage.laplace(x), _laplace),
    "correlate": (IMAGE, lambda x: ndimage.correlate(x, WEIGHTS), _correlate),
    "maximum": (IMAGE, lambda x: ndimage.maximum_filter(x, 7), lambda p, x: p.maximum(x, 7)),
    "median": (IMAGE[:512], lambda x: ndimage.median_filter(x, 3), lambda p, x: p.median(x, 3)),
    "median_3d": (VOLUME[:24], lambda x: ndimage.median_filter(x, 3), lambda p, x: p.median(x, 3)),
    "dilation_3d": (VOLUME > 0.9, lambda x: ndimage.binary_dilation(x), _dilate),
    "resample": (
        IMAGE,
        lambda x: ndimage.map_coordinates(x, POINTS, order=1),
        lambda p, x: p.resampled(x),
    ),
}
OTHERS = {
    "sosfilt": (RNG.random((64, 20_000)), lambda x: signal.sosfilt(SOS, x), None),
    "csr_stencil": (
        RNG.random(250_000),
        lambda x: POISSON @ x,
        lambda p, x: _own(p, "POISSON") @ x,
    ),
    "csr_random": (
        RNG.random(100_000),
        lambda x: SCATTERED @ x,
        lambda p, x: _own(p, "SCATTERED") @ x,
    ),
    "conjugate_gradients": (
        RNG.random(250_000),
        lambda b: conjugate_gradients(POISSON, b),
        lambda p, b: conjugate_gradients(_own(p, "POISSON"), b, p.xp.zeros_like),
    ),
}


def seconds(call):
    """The median of some warm calls."""
    call()
    times, end = [], time.perf_counter() + 0.25
    while len(times) < 2 or time.perf_counter() < end:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def compare(x, function, for_peer, peers):
    """The seconds of nbx, SciPy and each peer."""
    compiled = nbx.jit(function)
    np.testing.assert_allclose(compiled(x), function(x), rtol=1e-6, atol=1e-6, strict=True)
    calls = [functools.partial(f, x) for f in (compiled, function)]
    calls += [p.prepare(functools.partial(for_peer, p), x) for p in peers if for_peer]
    return list(map(seconds, calls))


def helper_overhead(steps=2_000_000):
    """The seconds that a call of an `njit` helper adds to a step of a loop."""

    def decay(x):
        return 0.999 * x + 1

    def loop(step, x):
        for _ in range(steps):
            x = step(x)
        return x

    inlined, called = (
        seconds(functools.partial(nbx.jit(functools.partial(loop, f)), np.float64(1)))
        for f in (decay, numba.njit(decay))
    )
    return (called - inlined) / steps


def main(names):
    peers, lines, ratios = [Jax(), Torch()], [], {}
    for peer, name in itertools.product(peers, ["POISSON", "SCATTERED"]):
        _own(peer, name)  # Not within a trace.
    for name in names or FILTERS | OTHERS:
        own, *others = compare(*(FILTERS | OTHERS)[name], peers)
        ratios[name] = min(others) / own
        cells = [f"{1000 * x:.2f} ms" for x in (own, *others)]
        lines.append([name, f"{ratios[name]:.1f}×", *cells, *[""] * (4 - len(cells))])
    print(report.markdown(["", "Speed-up", "nbx", "SciPy", "JAX", "PyTorch"], lines))
    if not names:
        mean = statistics.geometric_mean(map(ratios.get, FILTERS))
        print(f"\nFilters, by geometric mean: {mean:.1f}×")
        print(f"A call of an njit helper in a loop adds {1e9 * helper_overhead():.1f} ns")


if __name__ == "__main__":
    main(sys.argv[1:])
