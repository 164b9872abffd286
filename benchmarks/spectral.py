"""Fourier transforms, a spectral solver, and factorisations of many small matrices or one large."""

import numpy as np

from benchmarks.workload import Portable, normal, tolerance_of_sums


class _Spectral(Portable):
    """SciPy's transforms are given every core."""

    def scipy(self):
        import scipy.fft

        function = self.written_in(np, scipy.fft)

        def threaded(*args):
            with scipy.fft.set_workers(-1):
                return function(*args)

        return threaded


class Transform(_Spectral):
    def __init__(self, name, dtype, *sizes):
        super().__init__(*sizes)
        self.name, self.dtype, self.tolerance = name, dtype, tolerance_of_sums(dtype)

    def inputs(self, rng):
        return [normal(rng, self.shape, self.dtype)]

    def written_in(self, xp, fft=None):
        transform = getattr(fft or xp.fft, self.name)
        return lambda x: transform(x)


class Spectrogram(_Spectral):
    tolerance = 1e-5

    def inputs(self, rng):
        return [normal(rng, self.shape, "f4"), np.hanning(self.shape[1]).astype("f4")]

    def written_in(self, xp, fft=None):
        return lambda frames, window: abs((fft or xp.fft).rfft(frames * window)) ** 2


class Vorticity(_Spectral):
    """A step of 2-D Navier-Stokes, with the nonlinear term worked out in space."""

    def inputs(self, rng):
        (n,) = self.shape
        kx, ky = np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n)
        squares = kx**2 + ky**2
        kept = 1.0 * (squares < (n / 3) ** 2)
        w = np.fft.rfft2(normal(rng, (n, n))) * kept
        return [w, kx, ky, 1 / np.maximum(squares, 1), kept * np.exp(-1e-6 * squares)]

    def written_in(self, xp, fft=None):
        fft = fft or xp.fft

        def step(w, kx, ky, inverse_laplacian, damping):
            stream = w * inverse_laplacian
            u, v = fft.irfft2(1j * ky * stream), fft.irfft2(-1j * kx * stream)
            advection = u * fft.irfft2(1j * kx * w) + v * fft.irfft2(1j * ky * w)
            return (w - 0.01 * fft.rfft2(advection)) * damping

        return step


class Factorisation(Portable):
    """Of matrices that are positive definite, so that all the factors are well determined."""

    tolerance = 1e-7

    def __init__(self, name, *sizes):
        super().__init__(*sizes)
        self.name = name

    def inputs(self, rng):
        a = normal(rng, self.shape)
        return [a @ a.mT + np.diag(np.arange(1.0, a.shape[-1] + 1))]

    def written_in(self, xp):
        function = getattr(xp.linalg, self.name)
        if self.name == "solve":
            return lambda a: function(a, a[0])
        return lambda a: tuple(x) if isinstance(x := function(a), tuple) else x

    def comparable(self, result):
        """The signs of eigenvectors and singular vectors are open."""
        return abs(result) if self.name in ("eigh", "svd") else result


class Stack(Factorisation):
    def numba(self):
        """LAPACK for each matrix, on every core."""
        import numba

        function = getattr(np.linalg, self.name)
        shapes = [x.shape for x in function(np.eye(self.shape[-1]))]

        def two(a, first, second):
            for i in numba.prange(len(a)):
                first[i], second[i] = function(a[i])

        def three(a, first, second, third):
            for i in numba.prange(len(a)):
                first[i], second[i], third[i] = function(a[i])

        fill = numba.njit(parallel=True)(two if len(shapes) == 2 else three)

        def each(a):
            fill(a, *(results := tuple(np.empty((len(a), *shape)) for shape in shapes)))
            return results

        return each


TRANSFORMS = {
    "fft_16": Transform("fft", "c16", 16_384, 16),
    "fft_1024": Transform("fft", "c8", 1024, 1024),
    "fft_1000": Transform("fft", "c16", 500, 1000),
    "fft_prime": Transform("fft", "c16", 200, 1009),
    "fft_long": Transform("fft", "c16", 1 << 20),
    "rfft_4096": Transform("rfft", "f8", 256, 4096),
    "rfft_long": Transform("rfft", "f4", 1_000_000),
    "irfft_512": Transform("irfft", "c8", 2000, 257),
    "fft2": Transform("fft2", "c16", 512, 512),
    "spectrogram": Spectrogram(10_000, 256),
}
WORKLOADS = {
    "vorticity": Vorticity(512),
    **{f"{name}_{n}": Stack(name, 100_000, n, n) for name in ("eigh", "svd", "qr") for n in (3, 8)},
    **{
        f"{name}_1000": Factorisation(name, 1000, 1000)
        for name in ("solve", "inv", "cholesky", "slogdet", "qr")
    },
}
