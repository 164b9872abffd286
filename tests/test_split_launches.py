"""Grids past the target's limits."""

import numpy as np
import pytest

import nbx
from tests import references
from tests.support import assert_same, random

LIMIT = (3, 2, 2)


def conv(x, w):
    return nbx.conv_general_dilated(x, w, (1, 1), "SAME")


def plain_conv(x, w):
    return references.conv(x, w, (1, 1), [(1, 1)] * 2, (1, 1), (1, 1))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (conv, [(3, 2, 41, 37), (3, 2, 3, 3)]),
        (conv, [(3, 2, 41, 37), (20, 2, 3, 3)]),
        (np.matmul, [(3, 131, 20), (3, 20, 150)]),
        (np.matmul, [(999, 3, 3), (999, 3, 3)]),
        (lambda x: x.sum(1), [(301, 257)]),
        (lambda x: x.argmax(0), [(301, 257)]),
        (lambda x: x.cumsum(), [(200_001,)]),
        (lambda x, y: x * y + 1, [(101, 1), (103,)]),
    ],
)
def test_work_takes_several_launches_and_stays_right(gpu, rng, function, shapes):
    args = [random(rng, shape, "i4") for shape in shapes]
    jitted = nbx.jit(function, target=nbx.get_target(gpu, max_grid=LIMIT))
    lowered = jitted.lower(*args)
    assert len(lowered.kernels[0].launches) > 1
    assert all(np.all(np.less_equal(launch.grid, LIMIT)) for launch in lowered.launches)
    assert_same(jitted(*args), (plain_conv if function is conv else function)(*args))
