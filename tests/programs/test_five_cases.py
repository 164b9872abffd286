import numpy as np
import pytest

import nbx
from examples.cases import CASES, LOOP
from tests.support import peak_bytes

GRAPH_MEAN = CASES[-1]


@pytest.mark.slow_on("cuda-sim", "rocm-sim")  # The stand-in drivers run them at small sizes.
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_at_full_size(target, rng, case):
    args = case.inputs(rng, True)
    assert case.error(nbx.jit(case.function, target=target)(*args), args) <= case.tolerance


def test_the_loop(target, rng):
    args = LOOP.inputs(rng, False)
    assert LOOP.error(nbx.jit(LOOP.function, target=target)(*args), args) <= LOOP.tolerance


def test_graph_mean_needs_no_large_temporary(rng):
    adj, mat = GRAPH_MEAN.inputs(rng, False)
    adj, mat = np.tile(adj, (100, 1, 1)), np.tile(mat, (100, 1, 1))
    result, peak = peak_bytes(nbx.jit(GRAPH_MEAN.function, target="cpu"), adj, mat)
    assert peak < 1.02 * result.nbytes
