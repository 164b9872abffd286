"""Convolutions of each rank and kind."""

import math

import numpy as np

from benchmarks.workload import Workload, normal, tolerance_of_sums

_MOST_PATCH_BYTES = 2 << 30


class Convolution(Workload):
    """Channels last, with an odd filter and "SAME" padding that is equal on both sides."""

    def __init__(self, dtype, image, taps, stride=1):
        self.dtype, self.image, self.taps, self.stride = dtype, image, taps, stride
        self.rank, self.groups = len(image) - 2, image[-1] // taps[-2]
        self.tolerance = tolerance_of_sums(dtype)

    def shapes(self):
        """The number of images scales. Below one image, its sides shrink, and stay odd."""
        images, *space, channels = self.image
        if (share := images * self.scale) >= 1:
            return (round(share), *space, channels), self.taps
        return (1, *(int(n * share ** (1 / self.rank)) | 1 for n in space), channels), self.taps

    def inputs(self, rng):
        return [normal(rng, shape, self.dtype) for shape in self.shapes()]

    def multiply_adds(self):
        """Taps that meet padding do not count."""
        (images, *space, _), taps = self.shapes()
        pairs = [
            sum(
                min(at + k // 2, n - 1) - max(at - k // 2, 0) + 1 for at in range(0, n, self.stride)
            )
            for n, k in zip(space, taps, strict=False)
        ]
        return images * math.prod(pairs) * math.prod(taps[-2:])

    def _general(self, convolve):
        space, strides = "XYZW"[: self.rank], (self.stride,) * self.rank
        numbers = (f"N{space}C", f"{space}IO", f"N{space}C")
        return lambda x, w: convolve(
            x, w, strides, "SAME", dimension_numbers=numbers, feature_group_count=self.groups
        )

    def nbx(self):
        import nbx

        return self._general(nbx.conv_general_dilated)

    def jax(self):
        import jax

        return self._general(jax.lax.conv_general_dilated)

    def numpy(self):
        steps = (slice(None, None, self.stride),) * self.rank

        def patches_times_filter(x, w):
            space = range(1, self.rank + 1)
            padded = np.pad(x, [(0, 0), *((n // 2, n // 2) for n in w.shape[:-2]), (0, 0)])
            patches = np.lib.stride_tricks.sliding_window_view(padded, w.shape[:-2], space)
            patches = np.moveaxis(patches[:, *steps], self.rank + 1, -1)
            if self.groups == 1:
                return np.tensordot(patches, w, self.rank + 1)
            taps = "xyzw"[: self.rank]
            return np.einsum(f"...{taps}c,{taps}c->...c", patches, w[..., 0, :])

        patches = math.prod(self.shapes()[0] + self.taps[:-2]) // self.stride**self.rank
        fits = patches * np.dtype(self.dtype).itemsize <= _MOST_PATCH_BYTES
        return patches_times_filter if fits else None

    def scipy(self):
        from scipy import fft, ndimage, signal

        def on_all_cores(*args, **options):
            with fft.set_workers(-1):
                return signal.fftconvolve(*args, **options)

        return self._by_routine(ndimage.correlate, on_all_cores)

    def cupy(self):
        from cupyx.scipy import ndimage, signal

        return self._by_routine(ndimage.correlate, signal.fftconvolve) or self.numpy()

    def _by_routine(self, correlate, fftconvolve):
        def by_fft(x, w):
            flipped = np.flip(w, tuple(range(self.rank)))[None]
            full = fftconvolve(x[..., None], flipped, axes=tuple(range(1, self.rank + 1)))
            middle = (
                slice(k // 2, k // 2 + n) for n, k in zip(x.shape[1:-1], w.shape, strict=False)
            )
            return full[:, *middle].sum(-2)

        if self.taps[-2:] == (1, 1):
            return lambda x, w: correlate(x, w[None, ..., 0], mode="constant")
        return by_fft if self.rank == 4 and self.image[-1] == 1 else None

    def torch(self):
        from torch.nn import functional

        def channels_last(x, w):
            convolve = getattr(functional, f"conv{self.rank}d")
            padding = [n // 2 for n in w.shape[:-2]]
            x, w = x.movedim(-1, 1), w.movedim((-1, -2), (0, 1))
            return convolve(x, w, None, self.stride, padding, 1, self.groups).movedim(1, -1)

        return channels_last if self.rank <= 3 else None


class WithItself(Workload):
    """The full convolution of a square array with itself, which SciPy does by transforms."""

    def __init__(self, dtype, side):
        self.dtype, self.side, self.tolerance = dtype, side, tolerance_of_sums(dtype)

    def inputs(self, rng):
        return [normal(rng, (self.scaled(self.side, 2),) * 2, self.dtype)]

    def nbx(self):
        import nbx

        def full(x):
            widths = [(n - 1, n - 1) for n in x.shape]
            image = x[None, None]
            return nbx.conv_general_dilated(image, np.flip(image), (1, 1), widths)[0, 0]

        return full

    def scipy(self):
        from scipy import fft, signal

        def on_all_cores(x):
            with fft.set_workers(-1):
                return signal.convolve(x, x)

        return on_all_cores


class WithItselfBySciPy(WithItself):
    """The same, with SciPy's own function compiled."""

    def nbx(self):
        from scipy import signal

        return lambda x: signal.convolve(x, x)


LARGE_FILTERS = {
    "conv_self": WithItself(np.float64, 300),
    "conv_self_f32": WithItself(np.float32, 300),
    "conv_self_scipy": WithItselfBySciPy(np.float64, 300),
}
WORKLOADS = {
    "conv1d": Convolution(np.float32, (16, 16384, 8), (31, 8, 16)),
    "conv2d_3x3": Convolution(np.float32, (8, 56, 56, 64), (3, 3, 64, 64)),
    "conv2d_stem": Convolution(np.float32, (8, 225, 225, 3), (7, 7, 3, 64), stride=2),
    "conv2d_depthwise": Convolution(np.float32, (8, 56, 56, 128), (3, 3, 1, 128)),
    "conv2d_image": Convolution(np.float32, (1, 2048, 2048, 1), (5, 5, 1, 1)),
    "conv3d": Convolution(np.float32, (2, 32, 32, 32, 16), (3, 3, 3, 16, 16)),
    "conv4d_lattice": Convolution(np.float32, (2, 12, 12, 12, 12, 16), (3, 3, 3, 3, 16, 16)),
    "conv2d_i32": Convolution(np.int32, (8, 64, 64, 16), (3, 3, 16, 16)),
}
