"""Which arrays share memory is as in NumPy, whatever copies nbx makes for itself."""

import numpy as np
import pytest

import nbx
from tests import plain
from tests.support import assert_same, unaligned

SWAPPED = np.dtype(float).newbyteorder()

FORMS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x.copy()[::-1],
    "inner": lambda x: np.pad(x, ((0, 0), (1, 1)))[:, 1:-1],
    "sparse": lambda x: np.repeat(x, 5, 1)[:, ::5],
    "swapped": lambda x: x.astype(SWAPPED),
    "swapped fortran": lambda x: x.astype(SWAPPED, "F"),
    "unaligned": unaligned,
}


def make(form):
    return FORMS[form](np.arange(1.0, 13).reshape(3, 4))


def convert_and_write(a):
    """Each conversion adds its own bit to `a`, if it gives a view."""
    conversions = [
        np.asarray(a),
        np.asarray(a, float),
        np.asarray(a, a.dtype),
        np.asarray(a, SWAPPED),
        np.ascontiguousarray(a[1:], float),
        np.asfortranarray(a),
        a.astype(float, copy=False),
        a.astype(SWAPPED, copy=False),
        a.ravel(),
        a.T.reshape(-1),
        np.asarray(a[a[:, 0].argmax()], float),
    ]
    for bit, b in enumerate(conversions):
        b += 16 << bit
    return a.sum()


@pytest.mark.parametrize("form", FORMS)
def test_a_conversion_copies_just_when_numpys_does(form):
    got, want = make(form), make(form)
    assert_same((nbx.jit(convert_and_write)(got), got), (convert_and_write(want), want), ulps=0)


@pytest.mark.parametrize("form", ["fortran", "inner", "swapped"])
@pytest.mark.parametrize(
    "through",
    [
        lambda f: lambda a: nbx.value_and_grad(f)(a)[0],
        lambda f: lambda a: nbx.jvp(f, (a,), (a,))[0],
        lambda f: lambda a: nbx.vmap(f)(a[None])[0],
        lambda f: nbx.jit(lambda a: f(nbx.stop_gradient(a))),
    ],
    ids=["grad", "jvp", "vmap", "stop_gradient"],
)
def test_a_transform_keeps_the_form_of_its_argument(through, form):
    assert through(convert_and_write)(make(form)) == convert_and_write(make(form))


def test_a_write_to_a_copy_has_no_slope():
    def function(a):
        b = a.ravel()
        b *= 0
        return a.sum()

    a = np.ones((2, 3), order="F")
    assert_same(nbx.value_and_grad(function)(a), (6.0, a))


def test_a_branch_keeps_the_form_of_its_result():
    def function(a, cond):
        b = cond(a[0, 0] > 0, lambda: (a + 1)[:, ::2].T, lambda: (a - 1)[:, ::2].T)
        b.T.ravel()[0] = 0
        return b

    a = make("plain")
    assert_same(nbx.jit(function)(a, nbx.cond), function(a, plain.cond))


def test_copies_keep_their_byte_order():
    def function(a):
        made = np.zeros(4, a.dtype)
        made[1:] = a[0, 1:]
        moved = np.sort(a), np.roll(a, 1), np.tile(a, 2), a.repeat(2), np.pad(a, 1), a[[0, 2]]
        copies = [a.copy(), np.array(a), np.ones_like(a), (a + 1).astype(SWAPPED), *moved, made]
        for x in copies:
            np.asarray(x, float)[...] = 0
        return *copies, a + 1, np.ones(2, ">i4").view(np.uint8), a.dtype.isnative

    assert_same(nbx.jit(function)(make("swapped")), function(make("swapped")))


def test_a_write_to_a_captured_swapped_array_is_not_lost():
    a = make("swapped")
    nbx.jit(lambda k: np.asarray(a, float).fill(k))(0.0)
    assert_same(a, make("swapped"))
    with pytest.raises(ValueError, match="cannot write"):
        nbx.jit(lambda k: np.asarray(a).fill(k))(0.0)
