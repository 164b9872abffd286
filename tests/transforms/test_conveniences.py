"""`disable_jit`, `nbx.tree`, dataclasses with settings, and errors that give the line to write."""

import dataclasses
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

import nbx
from nbx.errors import ShapeError
from tests.support import assert_same, without_fallback


def test_disabled_functions_see_real_arrays():
    seen = []

    def row(x):
        seen.append(type(x))
        step = lambda total, y: (seen.append(type(y)) or total + y, total)  # noqa: E731
        total, _ = nbx.scan(step, 0.0, x)
        return nbx.cond(total > 3, lambda: x, lambda: -x)

    f, x = nbx.jit(nbx.vmap(row, 1, 1)), np.arange(6.0).reshape(2, 3)
    with nbx.disable_jit():
        found = f(x)
        assert nbx.grad(lambda y: y * y)(3.0) == 6
        assert_same(np.asarray(nbx.device_put(x, "cuda-sim") + 1), x + 1)
    assert seen == [np.ndarray, np.float64, np.float64] * 3
    assert_same(found, x * [-1, 1, 1])
    with nbx.disable_jit(), nbx.disable_jit(False):
        (enabled := nbx.jit(np.negative))(x)
    assert enabled._history.traces == 1


def test_the_environment_can_disable_it():
    script = "import nbx, numpy as np; print(nbx.jit(lambda x: np.roots(x))(np.array([1, -2])))"
    environment = os.environ | {"NBX_DISABLE_JIT": "1"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"[2.]"
    )


@dataclasses.dataclass
class Model:
    weights: dict
    scale: float = 2.0
    name: str = "model"
    activation: object = np.tanh
    is_centred: bool = False
    bias: None = None


def loss(model, x):
    y = model.activation(x @ model.weights["w"]) * model.scale
    return (y - model.is_centred).sum()


def test_trees():
    model = Model({"w": np.ones(2), "v": (1, None)})
    leaves, treedef = nbx.tree.flatten([model, "text"])
    assert leaves[1:] == [1, 2.0, "text"] and leaves[0] is model.weights["w"]
    assert nbx.tree.unflatten(treedef, "abcd") == [Model({"w": "a", "v": ("b", None)}, "c"), "d"]
    assert nbx.tree.leaves({"a": (1, 2), "b": 3}, is_leaf=lambda x: type(x) is tuple) == [(1, 2), 3]
    added = nbx.tree.map(lambda x, y: (x, y), {"a": 1, "b": 2}, {"b": [4], "a": 3})
    assert added == {"a": (1, 3), "b": (2, [4])}
    with pytest.raises(ShapeError, match="not nested alike"):
        nbx.tree.map(max, (1, 2), (1, 2, 3))


def test_a_dataclass_with_settings_is_trained(rng):
    model, x = Model({"w": rng.random(3)}), rng.random((4, 3))
    slopes = nbx.grad(loss)(model, x)
    y = np.tanh(x @ model.weights["w"])
    assert_same((slopes.weights["w"], slopes.scale), (2 * (1 - y * y) @ x, y.sum()), scale=8)
    assert (slopes.name, slopes.activation, slopes.is_centred) == ("model", np.tanh, False)
    rate = np.array(0.1)
    step = nbx.jit(lambda m: nbx.tree.map(lambda p, g: p - rate * g, m, nbx.grad(loss)(m, x)))
    for rate[...] in (0.1, 0.3):
        assert_same(step(model).scale, 2 - rate * y.sum(), scale=8)
    assert_same(nbx.vjp(lambda m: loss(m, x), model)[1](1.0)[0].scale, y.sum(), scale=8)


def distances(x):
    return ndimage.distance_transform_edt(x > 2, sampling=2) + 1


def roots(x):
    if np.polynomial.chebyshev.chebroots(x)[0] == 1:
        return x


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (distances, "nbx.pure_callback(ndimage.distance_transform_edt, like, x > 2, sampling=2)"),
        (roots, "nbx.pure_callback(np.polynomial.chebyshev.chebroots, like, x)"),
    ],
)
def test_an_unsupported_function_comes_with_its_callback(function, line):
    with pytest.raises(TypeError, match=re.escape(line)):
        without_fallback(function)(np.arange(1.0, 5))


def test_jaxs_at_has_a_hint():
    with pytest.raises(AttributeError, match=r"y\[i\] = v"):
        nbx.jit(lambda x: x.at[0].set(1))(np.ones(2))
