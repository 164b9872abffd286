"""One large sort or factorisation, where NumPy has a library of long standing behind it."""

import numpy as np

from benchmarks.workload import Workload, normal


class Routine(Workload):
    tolerance = 1e-9

    def __init__(self, function, *shapes):
        self.function, self.shapes = function, shapes

    def inputs(self, rng):
        return [normal(rng, shape) for shape in self.shapes]

    def numpy(self):
        return self.function


class Cholesky(Routine):
    def inputs(self, rng):
        return [x @ x.T + len(x) * np.eye(len(x)) for x in super().inputs(rng)]


WORKLOADS = {
    "sort": Routine(np.sort, (1_000_000,)),
    "sort_rows": Routine(np.sort, (10_000, 100)),
    "median": Routine(np.median, (1_000_000,)),
    "large_solve": Routine(np.linalg.solve, (500, 500), (500,)),
    "large_cholesky": Cholesky(np.linalg.cholesky, (500, 500)),
}
