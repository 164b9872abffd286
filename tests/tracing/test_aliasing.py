"""Which arrays share memory is as in NumPy, whatever copies nbx makes for itself."""

import numpy as np
import pytest

import nbx
from tests import plain
from tests.support import assert_same, peak_bytes, unaligned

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


@pytest.mark.parametrize("copy", [lambda a: np.tile(a, 1), lambda a: np.gradient(a, axis=0)])
def test_a_copy_of_a_strided_transpose_keeps_its_order(copy):
    def function(a):
        b = copy(a[::-1].T)
        b.ravel()[1] = -1
        return b

    assert_same(nbx.jit(function)(make("plain")), function(make("plain")))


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


@pytest.mark.may_fall_back
def test_a_write_to_a_captured_swapped_array_is_not_lost():
    a = make("swapped")
    nbx.jit(lambda k: np.asarray(a, float).fill(k))(0.0)
    assert_same(a, make("swapped"))
    nbx.jit(lambda k: np.asarray(a).fill(k))(7.0)
    assert (a == 7).all()


VIEWS = [
    lambda a, i: a,
    lambda a, i: a[0],
    lambda a, i: a.T[::-2, None, 1:],
    lambda a, i: a.reshape(-1)[3:9],
    lambda a, i: a[i],
    lambda a, i: a[:, i][::-1],
    lambda a, i: a[i : i + 2][i, 1:],
    lambda a, i: a[a[:, 0].real.argmax()].reshape(2, 2).T,
    lambda a, i: a[1, 1, ...],
    lambda a, i: a.real[1:],
    lambda a, i: a[i].imag,
    lambda a, i: a.imag[::-1][i],
    lambda a, i: a[0] if a[0, 0].real > 5 else a[2],
    lambda a, i: a[:0],
]


@pytest.mark.parametrize("form", FORMS)
def test_a_result_views_its_argument_as_in_numpy(form):
    for number, function in enumerate(VIEWS):
        compiled = nbx.jit(function)
        for i in (0, 1):
            z = np.arange(1, 13).reshape(3, 4) * (1 + 2j)
            swapped = z.astype(z.dtype.newbyteorder(), "F" if "fortran" in form else "C")
            got, want = (swapped.copy("K") if "swapped" in form else FORMS[form](z) for _ in "12")
            x, y = compiled(got, i), function(want, i)
            assert_same(x, y)
            x[...] = y[...] = -1
            assert (got == want).all(), (number, i)


def test_a_result_views_a_captured_array():
    state = np.zeros((2, 3))
    function = nbx.jit(lambda x: (state[1], x + 1))
    for n in (1, 2):
        function(state[0].copy())[0][:] += 1
        assert state.tolist() == [[0] * 3, [n] * 3]


def test_a_view_that_numpy_makes_read_only_is_so():
    a = make("plain")
    for view in nbx.jit(lambda a: (np.broadcast_to(a[0], (2, 4)), a.diagonal()))(a):
        assert np.shares_memory(view, a)
        assert not view.flags.writeable
    assert a.flags.writeable


@pytest.mark.parametrize(
    "views",
    [
        lambda y, i: (y, y[:1]),
        lambda y, i: (y[1:], y[:-1], y.T),
        lambda y, i: (y, y[i], y.imag),
        lambda y, i: (y[0], y[1], y[0].copy()),
        lambda y, i: (y, y[0]) if y[0, 0].real > 0 else (z := -y, z[1]),
    ],
)
def test_results_share_memory_with_each_other(views, target):
    def function(a, i):
        return views(a * (1 + 2j), i)

    compiled = nbx.jit(function, target=target)
    for a in (make("plain"), -make("plain"), make("fortran")):
        got, want = compiled(a, 1), function(a, 1)
        for number, (x, y) in enumerate(zip(got, want, strict=True)):
            x += 10**number
            y += 10**number
        assert_same(got, want)


def test_an_array_that_is_returned_twice_is_one_array():
    first, second = nbx.jit(lambda a: (a + 1,) * 2)(make("plain"))
    assert first is second


def test_parts_that_share_nothing_do_not_store_the_whole():
    def ends(a):
        table = a[:, None] * a
        return table[0], table[-1]

    assert peak_bytes(nbx.jit(ends), np.ones(1000))[1] < 100_000


def test_results_share_memory_on_a_device(gpu):
    def function(a, i):
        y = a + 1
        return a[i].imag, y, y[0]

    a = np.zeros((2, 2), complex)
    there = nbx.device_put(a, gpu)
    got, want = nbx.jit(function)(there, 1), function(a, 1)
    for results in (got, want):
        results[0][...], results[2][...] = 5, 7
    assert_same([np.asarray(x) for x in (there, *got)], [a, *want])
