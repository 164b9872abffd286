"""Counts and products of `x[mask]`, in which what is not picked must play no part."""

import numpy as np
import pytest

import nbx
from nbx.errors import ShapeError
from tests.support import assert_same, check, check_mapped, each, random


def counts(A, y, k, ok):
    return len(y[ok]), len(A[ok].T), A[ok].shape, A.T[:, ok].shape, y[ok].sum() / (len(A[ok]) + 1)


def bins(A, y, k, ok):
    return np.bincount(k[ok], minlength=4), np.bincount(k[ok], weights=y[ok], minlength=4) * 1.0


def products(A, y, k, ok):
    residual = y[ok] - A[ok] @ np.arange(3.0)
    return A[ok].T @ A[ok], A[ok].T.dot(residual), y[ok] @ A[ok], np.dot(k[ok], k[ok])


def with_bad_rows(rng, share):
    ok = rng.random(7) < share
    A, y, k = random(rng, (7, 3)), random(rng, 7), rng.integers(0, 4, 7, np.int8)
    A[~ok], y[~ok], k[~ok] = np.inf, np.nan, -9
    return A, y, k, ok


@each(counts, bins, products)
def test_what_is_not_picked_plays_no_part(function, rng):
    for share in (0, 0.5, 1):
        check(function, *with_bad_rows(rng, share), target="cpu", scale=30)


@pytest.mark.slow
@each(counts, bins, products)
def test_each_element_of_a_map_has_its_own_mask(function, target, rng):
    batch = map(np.stack, zip(*(with_bad_rows(rng, share) for share in (0, 0.5, 1)), strict=True))
    check_mapped(function, *batch, target=target, scale=30)


def test_nor_does_it_in_a_derivative(rng):
    A, y, _, ok = with_bad_rows(rng, 0.5)

    def loss(c, A, y, ok):
        residual = A[ok] @ c - y[ok]
        return residual @ residual

    c = random(rng, 3)
    assert_same(nbx.grad(loss)(c, A, y, ok), 2 * A[ok].T @ (A[ok] @ c - y[ok]), scale=30)


def test_nor_does_it_in_the_derivative_of_a_row_reduction_or_a_list(rng):
    A, _, _, ok = with_bad_rows(rng, 0.5)

    def loss(c, picked):
        rows = picked.std(1) + picked.prod(1, float)
        return rows.sum() + (picked * [c, 1, 2 * c]).sum()

    dc, dA = nbx.grad(lambda c, A, ok: loss(c, A[ok]), (0, 1))(2.0, A, ok)
    assert_same((dc, dA[ok]), nbx.grad(loss, (0, 1))(2.0, A[ok]), scale=30)
    assert not dA[~ok].any()


@pytest.mark.parametrize(
    "function",
    [
        lambda A, y, k, ok: y[ok] @ y,
        lambda A, y, k, ok: A.T @ y[ok],
        lambda A, y, k, ok: y[ok] @ y[~ok],
        lambda A, y, k, ok: np.bincount(k[ok], y, 4),
        lambda A, y, k, ok: np.bincount(k[ok], y[~ok], 4),
    ],
)
def test_what_is_picked_does_not_line_up_with_other_lengths(function, rng):
    with pytest.raises(ShapeError, match="different lengths"):
        nbx.jit(function)(*with_bad_rows(rng, 0.5))


def test_an_outside_mask_gives_a_real_length():
    ok = np.array([True, False, True])
    assert nbx.jit(lambda x: f"{len(x[ok])} picked")(np.ones(3)) == "2 picked"
