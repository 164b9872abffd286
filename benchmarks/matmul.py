"""Matrix products, from stacks of tiny ones to one large one."""

import math

import numpy as np

from benchmarks.workload import Portable, normal, tolerance_of_sums

_SMALL = 32


class Product(Portable):
    def __init__(self, dtype, left, right=None):
        self.dtype, self.left, self.right = dtype, left, right or left
        self.tolerance = tolerance_of_sums(dtype)

    def shapes(self):
        """The batch scales, or every side if there is none."""
        if len(self.left) == 3:
            return [(self.scaled(shape[0]), *shape[1:]) for shape in (self.left, self.right)]
        sides = len(self.right) + 1
        return [tuple(self.scaled(n, sides) for n in shape) for shape in (self.left, self.right)]

    def inputs(self, rng):
        return [normal(rng, shape, self.dtype) for shape in self.shapes()]

    def multiply_adds(self):
        left, right = self.shapes()
        return math.prod(left) * (right[-1] if len(right) > 1 else 1)

    def written_in(self, xp):
        return lambda x, y: x @ y

    def numba(self):
        """Plain loops pay only where a call of BLAS for each matrix would not."""
        if len(self.left) < 3 or max(*self.left[1:], *self.right[1:]) > _SMALL:
            return None
        from benchmarks import by_hand

        return by_hand.products


WORKLOADS = {
    "bmm_3x3_c128": Product(np.complex128, (200000, 3, 3)),
    "bmm_4x4": Product(np.float32, (500000, 4, 4)),
    "bmm_16x16": Product(np.float32, (20000, 16, 16)),
    "bmm_128": Product(np.float32, (128, 128, 128)),
    "gemm_f32": Product(np.float32, (2048, 2048)),
    "gemm_f64": Product(np.float64, (1024, 1024)),
    "gemm_i32": Product(np.int32, (512, 512)),
    "gemv": Product(np.float32, (4096, 4096), (4096,)),
}
