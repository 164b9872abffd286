"""Matrix products, from stacks of tiny ones to one large one."""

import numpy as np

from benchmarks.workload import Portable, normal, tolerance_of_sums


class Product(Portable):
    def __init__(self, dtype, side):
        self.dtype, self.side, self.tolerance = dtype, side, tolerance_of_sums(dtype)

    def inputs(self, rng):
        return [normal(rng, shape, self.dtype) for shape in self.shapes()]

    def written_in(self, xp):
        return lambda x, y: x @ y


class Batched(Product):
    def __init__(self, dtype, count, side):
        super().__init__(dtype, side)
        self.count = count

    def shapes(self):
        return [(self.scaled(self.count), self.side, self.side)] * 2


class Square(Product):
    def shapes(self):
        return [(self.scaled(self.side, among=3),) * 2] * 2


class MatrixVector(Product):
    def shapes(self):
        side = self.scaled(self.side, among=2)
        return (side, side), (side,)


WORKLOADS = {
    "bmm_3x3_c128": Batched(np.complex128, 200000, 3),
    "bmm_4x4": Batched(np.float32, 500000, 4),
    "bmm_16x16": Batched(np.float32, 20000, 16),
    "bmm_128": Batched(np.float32, 128, 128),
    "gemm_f32": Square(np.float32, 2048),
    "gemm_f64": Square(np.float64, 1024),
    "gemm_i32": Square(np.int32, 512),
    "gemv": MatrixVector(np.float32, 4096),
}
