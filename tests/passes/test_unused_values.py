"""A value that is not used has no slope, and a rule that is not linear gives none."""

import numpy as np
import pytest

import nbx
from nbx.errors import UnsupportedError
from tests.support import assert_same

Y = np.array([0.0, 4.0])


def overwritten(y):
    z = np.log(y)
    z[0] = 1
    return z.sum()


def sliced_again_and_again(y):
    z = np.log(np.concatenate([np.repeat(y[:1], 9), y[1:]]))
    for _ in range(9):
        z = (z + 1)[1:]
    return z.sum()


UNUSED = [
    lambda y: np.where(y > 0, np.sqrt(y), 0).sum(),
    lambda y: np.log(y)[1:].sum(),
    lambda y: np.log(y)[y.argmax()],
    lambda y: np.log(y).max(),
    lambda y: np.sort(np.log(y))[-1],
    lambda y: np.maximum(np.log(y), -9).sum(),
    lambda y: np.log(y)[::-1].cumsum()[0],
    lambda y: np.log(y).sum(where=y > 0),
    lambda y: np.select([y > 0], [y * np.log(y) / y]).sum(),
    lambda y: np.where(y > 0, np.exp(np.log(y) / 2), y * y).sum(),
    lambda y: (np.log(y)[:, None] * np.ones(2) @ np.eye(2))[1, 0],
    lambda y: nbx.scan(lambda c, v: (c, np.log(v)), 0.0, y)[1][1],
    lambda y: (lambda z: nbx.fori_loop(1, 2, lambda i, total: total + z[i], 0.0))(np.log(y)),
    overwritten,
    sliced_again_and_again,
]


@pytest.mark.parametrize("function", UNUSED)
def test_an_unused_value_has_no_slope(function):
    assert_same(nbx.grad(function)(Y), np.array([0, 0.25]))


def test_on_every_target_and_under_vmap(target):
    slopes = nbx.jit(nbx.vmap(nbx.grad(lambda y: UNUSED[0](y) + UNUSED[1](y))), target=target)
    assert_same(slopes(np.array([Y, 4 * Y])), np.array([[0, 1 / 2], [0, 3 / 16]]))


def test_a_jacobian_has_zeros_beside_an_infinite_slope():
    assert_same(nbx.jacrev(np.sqrt)(Y), np.diag([np.inf, 0.25]))


@pytest.mark.parametrize("second", [nbx.jacfwd, nbx.jacrev])
def test_second_derivatives(second):
    def hessian(function):
        return second(nbx.jacrev(function))(Y)

    assert_same(hessian(lambda y: np.where(y > 0, y**1.5, 0).sum()), np.diag([0, 0.375]))
    # The cotangent of exp(y) is zero at 0, and yet it has a slope.
    assert_same(hessian(lambda y: ((np.exp(y) - 1)[:1] ** 2).sum()), np.diag([2.0, 0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda y: (np.sqrt(y) ** 2).sum(),
        lambda y: np.sqrt(y)[0] ** 2,
        lambda y: np.where(y < 9, np.sqrt(y) ** 2, 0).sum(),
        lambda y: np.sqrt(y[:1]).sum() ** 2,
    ],
)
def test_zero_times_infinity_is_not_guessed_for_a_value_that_is_used(function):
    assert np.isnan(nbx.grad(function)(Y)[0])


def with_rule(tangent):
    function = nbx.custom_jvp(lambda x, y: x * y)
    function.defjvp(lambda primals, tangents: (function(*primals), tangent(*primals, *tangents)))
    return lambda x: function(x, Y + 1).sum()


@pytest.mark.parametrize("transform", [nbx.grad, nbx.jacfwd])
@pytest.mark.parametrize(
    "tangent",
    [
        lambda x, y, dx, dy: y * dx + x,
        lambda x, y, dx, dy: y,
        lambda x, y, dx, dy: np.where(x > 0, dx, 1),
        lambda x, y, dx, dy: np.append(dx[0], x[1]),
        lambda x, y, dx, dy: nbx.fori_loop(0, 2, lambda i, t: t + y, dx),
    ],
)
def test_a_term_with_no_tangent_is_an_error(tangent, transform):
    with pytest.raises(UnsupportedError, match="not linear") as caught:
        transform(with_rule(tangent))(Y)
    assert caught.value.location.file == __file__


def test_a_product_of_tangents_is_an_error():
    with pytest.raises(UnsupportedError, match="not linear"):
        nbx.grad(with_rule(lambda x, y, dx, dy: dx * dy))(Y)


@pytest.mark.parametrize(
    ("tangent", "is_checked"),
    [
        (lambda x, y, dx, dy: y * dx + x * dy, False),
        (lambda x, y, dx, dy: np.diag(y) @ np.where(x < 9, dx, 0)[::-1][::-1], False),
        (lambda x, y, dx, dy: nbx.fori_loop(0, 2, lambda i, t: t + y * dx / 2, 0 * x), False),
        (lambda x, y, dx, dy: (x + dx) * y - x * y, True),
    ],
)
def test_a_linear_rule_is_checked_only_if_that_is_not_plain(tangent, is_checked):
    slope = nbx.grad(with_rule(tangent))
    assert_same(slope(Y), Y + 1)
    assert bool(slope._staged(Y)._checks) == is_checked
