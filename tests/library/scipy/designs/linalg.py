import numpy as np
from scipy import linalg

from tests.library.scipy.designs import BOTH, RANKS, call, calls, design
from tests.support import largest

STACKS = (2, 3, 4, 2, 2)
STRUCTURES = [None, "gen", "sym", "her", "pos", "diagonal", "tridiagonal"]
STRUCTURES += ["upper triangular", "lower triangular"]
SIZE = 3


def matrices(case):
    """The diagonal is so large that either triangle makes a positive definite matrix."""
    case.scale, stack = 0, (2, 1)[: case.rank - 2]
    x, diagonal = case.array((*stack, SIZE, SIZE), 3), np.eye(SIZE, dtype=bool)
    if case.dtype.kind == "b":
        return x & False | diagonal
    return np.where(diagonal, case.rng.integers(15, 30, x.shape), x).astype(case.dtype)


def shuffled(case, x):
    """So that there is pivoting to do."""
    return x[..., case.rng.permutation(SIZE), :]


def sides(case):
    return case.array(case.pick((SIZE,), (SIZE, 2)), 6)


@design(rank=STACKS, assume_a=STRUCTURES, lower=BOTH)
def systems(case):
    a, options = matrices(case), {"assume_a": case.assume_a, "lower": case.lower}
    case.precision = linalg.find_best_blas_type([a])[1]
    return [
        *calls(linalg, "solve", a, sides(case), **options),
        *calls(linalg, "inv det", shuffled(case, a)),
    ]


@design(rank=STACKS, lower=BOTH, trans=(0, "T", "C"), unit_diagonal=BOTH)
def triangles(case):
    a, b, lower = matrices(case), sides(case), case.lower
    options = {"lower": lower, "trans": case.trans, "unit_diagonal": case.unit_diagonal}
    return [
        *calls(linalg, "solve_triangular", a, b, **options),
        *calls(linalg, "cholesky cho_factor", a, lower=lower),
        call("scipy.linalg.cho_solve", lambda c, b: linalg.cho_solve((c, lower), b), a, b),
    ]


@design(rank=STACKS, trans=(0, 1, 2))
def pivoted(case):
    a, trans = matrices(case), case.trans
    swaps = case.rng.integers(np.arange(SIZE), SIZE, a.shape[:-1], np.int32)

    def solve(lu, swaps, b):
        return linalg.lu_solve((lu, swaps), b, trans)

    return [
        *calls(linalg, "lu_factor", shuffled(case, a)),
        call("scipy.linalg.lu_solve", solve, a, swaps, sides(case)),
    ]


@design(rank=STACKS, band=((1, 1), (0, 1), (2, 0)))
def bands(case):
    a, (below, above), at = matrices(case), case.band, np.arange(SIZE)
    ab = np.stack([a[..., (at + n) % SIZE, at] for n in range(-above, below + 1)], -2)

    def solve(ab, b):
        return linalg.solve_banded((below, above), ab, b)

    return [call("scipy.linalg.solve_banded", solve, ab, sides(case))]


def unsigned(found):
    """The vectors of a decomposition have no fixed sign."""
    return type(found)(map(abs, found)) if type(found) in (list, tuple) else found


@design(summary=unsigned, rank=STACKS, lower=BOTH, compute_uv=BOTH)
def spectra(case):
    """LAPACK stops iterating at about 100 ulp, which shows in vectors, though not in values."""
    a, case.condition = matrices(case), 100
    return [
        *calls(linalg, "eigh eigvalsh", a, lower=case.lower),
        *calls(linalg, "svd", a, compute_uv=case.compute_uv),
    ]


@design(rank=STACKS)
def exponential(case):
    """With larger entries that are all positive, SciPy itself loses several digits."""
    a = case.array(matrices(case).shape, 1 if case.dtype.kind == "u" else 2)
    case.condition = 1 + largest(abs(a.astype(complex)).sum((-2, -1)))  # It grows with the norm.
    return calls(linalg, "expm", a)


@design(rank=RANKS, ord=(None, 1, 2, np.inf, -np.inf, 3), keepdims=BOTH)
def norms(case):
    case.rounds_early()
    options = {"ord": case.ord, "axis": case.ord and case.axis(), "keepdims": case.keepdims}
    return calls(linalg, "norm", case.array(case.shape()), **options)
