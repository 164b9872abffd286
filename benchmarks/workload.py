"""What a workload is: inputs, and the same computation in each library's dialect."""

import copy

import numpy as np


class Workload:
    """A dialect's method returns the function to time, or None if that library has no way."""

    tolerance = 1e-12
    """Of the largest error, as a share of the largest value."""

    writes = False
    """Whether the function changes its arguments."""

    scale = 1.0
    """How much work there is, as a multiple of the standard size."""

    files = ()
    """Where its inputs are saved, if they are."""

    def __init__(self, *sizes):
        self.sizes = sizes

    def at_scale(self, scale):
        resized = copy.copy(self)
        resized.scale = scale
        return resized

    def scaled(self, size, among=1):
        """The length of an axis, where `among` axes share the change of scale."""
        return max(1, round(size * self.scale ** (1 / among)))

    @property
    def shape(self):
        """The sizes, of which the first scales."""
        return self.scaled(self.sizes[0]), *self.sizes[1:]

    def inputs(self, rng):
        raise NotImplementedError

    def comparable(self, result):
        """What the libraries must agree on."""
        return result

    def multiply_adds(self):
        """How many the direct algorithm makes, in `self.dtype`, where they could set the pace."""
        return 0

    def nbx(self):
        return self.numpy()

    def numpy(self):
        return None

    def cupy(self):
        """NumPy's functions hand CuPy's arrays to CuPy."""
        return self.numpy()

    def scipy(self):
        return None

    def numba(self):
        return None

    def jax(self):
        return None

    def torch(self):
        return None


class Portable(Workload):
    """Reads the same in NumPy, JAX and PyTorch, given the library's module."""

    def written_in(self, xp):
        raise NotImplementedError

    def numpy(self):
        return self.written_in(np)

    def jax(self):
        import jax

        return self.written_in(jax.numpy)

    def torch(self):
        import torch

        return self.written_in(torch)


def tolerance_of_sums(dtype):
    return 200 * np.finfo(dtype).eps if np.dtype(dtype).kind in "fc" else 0


def normal(rng, shape, dtype=np.float64):
    """Standard normal numbers, or for an integer dtype, small ones of either sign."""
    if np.dtype(dtype).kind == "i":
        return rng.integers(-100, 100, shape, dtype)
    real = np.finfo(dtype).dtype
    x = rng.standard_normal(shape, real)
    return x + 1j * rng.standard_normal(shape, real) if np.dtype(dtype).kind == "c" else x
