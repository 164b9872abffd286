"""Indexing, reshaping and joining."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tests.support import check, dtypes, random, rngs

pytestmark = pytest.mark.slow_on("rocm-sim")


def regrouped(rng, size):
    shape = []
    for _ in range(rng.integers(0, 3)):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [2])))
        size //= shape[-1]
    return (*shape, size)


def draw_step(data, rng, x):
    """A function that rearranges or combines an array like `x`."""
    kind = data.draw(st.sampled_from(["index", "transpose", "reshape", "join", "broadcast", "map"]))
    if kind == "index":
        key = data.draw(npst.basic_indices(x.shape, allow_newaxis=True))
        return lambda x: x[key]
    if kind == "transpose":
        order = rng.permutation(x.ndim).tolist()
        return lambda x: x.transpose(order)
    if kind == "reshape":
        shape, order = regrouped(rng, x.size), data.draw(st.sampled_from("CCF"))
        return lambda x: x.reshape(shape, order=order)
    if kind == "join" and x.ndim:
        axis = int(rng.integers(x.ndim))
        return lambda x: np.concatenate([x, np.flip(x), x], axis)
    if kind == "broadcast":
        return lambda x: np.broadcast_to(x, (3, *x.shape))
    return lambda x: np.maximum(x, np.flip(x))


@settings(max_examples=4 * settings().max_examples)
@given(
    data=st.data(),
    shape=st.lists(st.sampled_from([6, 1, 4, 9, 35, 0]), max_size=3),
    dtype=dtypes,
    rng=rngs,
)
def test_chains_of_views(target, data, shape, dtype, rng):
    x = y = random(rng, shape, dtype)
    steps = []
    while len(steps) < 6 and math.prod(y.shape) < 50_000:
        steps.append(draw_step(data, rng, y))
        y = steps[-1](y)

    def chain(x):
        for step in steps:
            x = step(x)
        return x

    check(chain, x, target=target, ulps=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.T, x.mT, x.swapaxes(0, -1), np.moveaxis(x, (0, 1), (-1, 0))),
        lambda x: (
            np.expand_dims(x, (0, -1)),
            x[:1].squeeze(),
            x[:, :1].squeeze(1),
            x.flatten("F"),
        ),
        lambda x: ((x.T + 1).ravel("K"), x.T.copy("K").ravel("A"), x.T.sum(0).ravel("K")),
        lambda x: (np.stack([x, x * 2], -1), np.stack(x), np.concatenate([x, x > 0], None)),
        lambda x: (np.vstack([x[0, 0], x[1]]), np.hstack([x[0, 0], 1.0]), np.dstack([x[0], x[1]])),
        lambda x: (np.column_stack([x[0, :, 0], x[0]]), np.atleast_3d(x[0, 0], x[0]), list(x)),
        lambda x: (np.zeros_like(x), np.ones_like(x, "i1", shape=3), np.full_like(x, x[0, 0, 0])),
        lambda x: (np.broadcast_arrays(x[0], x[:, :1]), x.clip(-1, x[0]), np.clip(x, None, 0)),
        lambda x: (x.real, x.imag, (x * 1j).imag, x + [1, 2, 3, x[0, 0, 0]], x.size, len(x)),  # noqa: RUF005
        lambda x: np.stack([row.sum() * n for n in range(10) for row in x]) + 1,
    ],
)
def test_functions(target, rng, function):
    check(function, random(rng, (2, 3, 4)), target=target, scale=40)
