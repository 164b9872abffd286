"""What a workload is: inputs, and the same computation in each library's dialect."""

import numpy as np


class Workload:
    """A dialect's method returns the function to time, or None if that library has no way."""

    tolerance = 1e-12
    """Of the largest error, as a share of the largest value."""

    writes = False
    """Whether the function changes its arguments."""

    def inputs(self, rng):
        raise NotImplementedError

    def nbx(self):
        return self.numpy()

    def numpy(self):
        return None

    def scipy(self):
        return None

    def jax(self):
        return None

    def torch(self):
        return None


def normal(rng, shape, dtype=np.float64):
    real = np.finfo(dtype).dtype
    x = rng.standard_normal(shape, real)
    return x + 1j * rng.standard_normal(shape, real) if np.dtype(dtype).kind == "c" else x
