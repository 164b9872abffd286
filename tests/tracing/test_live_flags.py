"""A result whose length depends on the data has NumPy's order in memory, and is as writeable."""

import numpy as np
import pytest

import nbx

A = np.arange(12.0).reshape(4, 3) - 4


@pytest.mark.parametrize(
    "function",
    [
        lambda a, m: a[m].T * 2,
        lambda a, m: a[m].T.copy(),
        lambda a, m: a[m].copy("F"),
        lambda a, m: a[m].astype("f4", order="F"),
        lambda a, m: np.asfortranarray(a[m]),
        lambda a, m: np.sort(a[m].T),
        lambda a, m: np.cumsum(a[m].T, 1),
        lambda a, m: a.T[:, : m.sum()] + 1,
        lambda a, m: np.broadcast_to(a * 2, a.shape)[: m.sum()],
    ],
)
def test_flags(function):
    mask = np.array([True, False, True, False])
    got, want = nbx.jit(function)(A, mask), function(A, mask)
    assert (got == want).all()
    assert [got.flags[x] for x in "CFW"] == [want.flags[x] for x in "CFW"]
