"""The benchmarks' scientific programs give NumPy's answers under a bare `jit`."""

import numpy as np
import pytest

from benchmarks.science import WORKLOADS
from tests.support import check, check_mapped, slow_for

pytestmark = pytest.mark.slow_on("rocm-sim")

SIZES = {"lu": 6, "plaquettes": 2, "k_means": 50, "plasma": 300}


def inputs(name, rng):
    return WORKLOADS[name].make(rng, SIZES.get(name, 9))


@pytest.mark.parametrize("name", slow_for(WORKLOADS, ["plaquettes"]))
def test_under_jit(name, target, rng):
    check(WORKLOADS[name].function, *inputs(name, rng), target=target, scale=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_under_vmap(name, rng):
    batches = map(np.stack, zip(*(inputs(name, rng) for _ in range(3)), strict=True))
    # The terms that cancel are as large as normal data, which reaches about 4.
    check_mapped(WORKLOADS[name].function, *batches, target="cpu", scale=4)
