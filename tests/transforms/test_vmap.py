from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from tests import references
from tests.support import assert_same, kernel_names, random, rngs

pytestmark = pytest.mark.slow_on("rocm-sim")


def conv(x, y):
    return nbx.conv_general_dilated(x[None], y[:, :, None] * [1, 2], (2,), [(1, 2)], (2,))


def plain_conv(x, y):
    return references.conv(x[None], y[:, :, None] * [1, 2], (2,), [(1, 2)], (2,), (1,))


# Functions of two square matrices, which between them use every primitive.
PLAIN = [
    lambda x, y: np.where(x > y, x * y, 3) - y.T,
    lambda x, y: x @ y + y[0] @ x,
    lambda x, y: np.dot(x[0], y[:, -1]),
    lambda x, y: (x + y).sum(0) * x.max() + y.argmin(1),
    lambda x, y: np.concatenate([x, y[::-1], x[1:]]).reshape(-1)[::2],
    lambda x, y: np.stack([x.T.ravel(), y.cumsum()], -1),
    lambda x, y: np.einsum("ii,ij,kj->k", x, y, x),
    lambda x, y: x,
    lambda x, y: np.ones(3),
]
FUNCTIONS = [*zip(PLAIN, PLAIN, strict=True), (conv, plain_conv)]

in_axes = st.tuples(*[st.sampled_from([0, None, 1, -1])] * 2).filter(
    lambda axes: axes != (None, None)
)


@settings(max_examples=3 * settings().max_examples)
@given(
    functions=st.sampled_from(FUNCTIONS),
    side=st.sampled_from([3, 1, 2, 9]),
    rng=rngs,
    levels=st.lists(
        st.tuples(in_axes, st.sampled_from([0, -1]), st.sampled_from([5, 1, 2])),
        min_size=1,
        max_size=3,
    ),
)
def test_nested_maps_equal_loops(target, functions, side, levels, rng):
    (mapped, loop), shapes = functions, [[side, side], [side, side]]
    for axes, out_axis, size in levels:
        mapped, loop = nbx.vmap(mapped, axes, out_axis), references.vmap(loop, axes, out_axis)
        mapped = nbx.jit(mapped) if rng.random() < 0.3 else mapped
        for shape, axis in zip(shapes, axes, strict=True):
            if axis is not None:
                shape.insert(axis % (len(shape) + 1), size)
    args = [random(rng, shape, "i8") for shape in shapes]
    with np.errstate(over="ignore"):
        assert_same(nbx.jit(mapped, target=target)(*args), loop(*args))


@pytest.mark.parametrize("number", range(len(FUNCTIONS)))
def test_an_empty_batch(target, number):
    mapped, plain = FUNCTIONS[number]
    one = np.ones((3, 3))
    got = nbx.jit(nbx.vmap(mapped, (0, None)), target=target)(np.ones((0, 3, 3)), one)
    assert_same(got, np.stack([plain(one, one)])[:0])


def test_nested_arguments_and_results(rng):
    Pair = namedtuple("Pair", "scaled shared")
    x, w, bias = random(rng, (4, 3)), random(rng, (3, 4)), random(rng, 3)

    def f(params, x, *, shift):
        return {"out": Pair(x * params["w"] + shift, params["b"] * 2), "none": None, "one": 1}

    out_axes = {"out": Pair(1, None), "none": 0, "one": 0}
    got = nbx.vmap(f, [{"b": None, "w": 1}, 0], out_axes)({"w": w, "b": bias}, x, shift=x[:, 0])
    assert_same(
        got, {"out": Pair(x.T * w + x[:, 0], bias * 2), "none": None, "one": np.ones(4, int)}
    )


def test_closures_over_outer_maps(target, rng):
    x, y = random(rng, 5), random(rng, 7)
    table = nbx.jit(
        lambda x, y: nbx.vmap(lambda a: nbx.vmap(lambda b: a - b * x.sum())(y))(x), target=target
    )
    assert_same(table(x, y), x[:, None] - y * x.sum(), scale=8)


def test_axis_size_and_unmapped_python_values():
    assert_same(nbx.vmap(lambda: np.arange(2), axis_size=3)(), np.tile(np.arange(2), (3, 1)))
    repeat = nbx.vmap(lambda x, n, f: np.stack([f(x)] * n), (0, None, None))
    assert_same(repeat([1.0, 4.0], 3, np.sqrt), np.array([[1.0] * 3, [2.0] * 3]))


def test_shared_weights_make_one_product(rng):
    def layer(x, w):
        return w @ x

    x, w = random(rng, (500, 100)), random(rng, (90, 100))
    assert kernel_names(nbx.vmap(layer, (0, None)), x, w, target="cpu") == ["matmul_blocked"]


def test_an_inner_target_is_kept(rng):
    inner = nbx.jit(lambda x: x + 1, target="cuda-sim")
    (launch,) = nbx.jit(nbx.vmap(inner)).lower(random(rng, (4, 64))).launches
    assert launch.block == (256, 1, 1)


def test_a_list_of_arrays_is_several_arguments():
    x, y, first = np.arange(3.0), np.ones(3), lambda pair: pair[0]
    for args, in_axes in (((x, y), 0), ([x, y], ([0, 0],)), ([x, y[:, None]], 0), ([x, y], 0)):
        assert_same(nbx.vmap(first, in_axes)(args), x)


@dataclass
class Power:
    base: float
    exponent: int = 3


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((Power(np.ones(2)),), {}, r"argument 0\.exponent is; give None"),
        (([Power(1.0), Power(2.0)],), {}, r"argument 0\[0\]\.base is; .* stacked arrays"),
        ((np.ones(2),), {"scale": 2.0}, "argument scale is; .*functools.partial"),
    ],
)
def test_a_scalar_that_cannot_be_mapped_is_named(args, keywords, message):
    with pytest.raises(ValueError, match=message):
        nbx.vmap(lambda *args, **keywords: 0.0)(*args, **keywords)


def test_an_integer_that_cannot_be_differentiated_is_named():
    with pytest.raises(TypeError, match=r"int64, at \.exponent"):
        nbx.vmap(nbx.grad(lambda p: p.base**p.exponent))(Power(np.ones(2), np.arange(2)))
