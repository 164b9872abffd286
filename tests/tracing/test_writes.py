"""Writes, through any chain of views, and to the caller's arrays."""

import numpy as np
import pytest

import nbx
from tests import plain
from tests.support import (
    assert_same,
    check,
    check_mapped,
    collected,
    each,
    peak_bytes,
    random,
    unaligned,
)

pytestmark = pytest.mark.slow_on("rocm-sim")

WRITES = []
write = collected(WRITES)


@write
def alias(a, b):
    c = a
    c += 10
    return a * 2


@write
def overlapping_shift(a, b):
    a[1:] += a[:-1]
    b[:, :-1] = b[:, 1:]
    b[::-1] = b
    return a


@write
def chain_of_views(a, b):
    v = a.T[::-2][:, 1:]
    v *= 3
    a.reshape(-1)[5::7] = b[0, 0]
    b.T[1].fill(a[2, 2])
    return v, b


@write
def copies_are_not_views(a, b):
    a.T.reshape(-1)[:] = 0
    a.T.ravel()[0] = 0
    a[[0, 1]][0] = 0
    a.flatten()[0] = 0
    first = a[0, 0]
    a[0, 0] = 5
    first += 1
    return first


@write
def picks_are_laid_out_as_in_numpy(a, b):
    rows = (b > 0).astype(int)
    picked = a[:, [1, 0]], a[rows.T, 0], a.T[None][[0, 0]]
    for x in picked:
        x.reshape(-1)[0] = 9
    return picked


@write
def views_at_traced_indices_keep_their_strides(a, b):
    i = b[:, 0].argmax()
    a[:, i].ravel()[0] = 1
    a.reshape(4, 3, 2).transpose(0, 2, 1)[i].reshape(-1)[1] = 2
    a[::-1, i].reshape(2, 2)[0] = 3
    a[:, i] += b[:, 1]


@write
def a_reshaped_scalar_is_a_scalar(a, b):
    same = alias = np.squeeze(a[0, 0]).T
    alias += 1
    return same


@write
def swap_by_a_list_of_traced_indices(a, b):
    a[[0, b[:, 0].argmax()]] = a[[b[:, 0].argmax(), 0]]


@write
def swap(a, b):
    a[[0, 2]] = a[[2, 0]]
    b[0], b[1] = b[1], b[0]
    a[0, 0], a[1, 1] = a[1, 1], a[0, 0]


@write
def out_and_where(a, b):
    np.multiply(a, b, out=a)
    np.add(a[0], 1, out=b, where=b > 0)
    np.sum(a, axis=1, out=b[:, 0])
    return np.matmul(a[:, :4], b[:, :4], out=a[:, 1:5])


@write
def masks(a, b):
    a[a < 0] = 0
    b[b > 0] *= 2
    keep = a > b
    a[keep] = np.abs(b[keep]) + a[keep]
    b[a[:, 0] > 0.2, 1:] = a[0, 1:]
    b[:, a[0] > 0] -= 1
    return a[keep].sum(), b[b < 9].max(), a[a[:, 1] < 99].mean(axis=0)


@write
def known_masks_and_indices(a, b):
    rows = np.arange(4) % 2 == 0
    a[rows] = b[~rows]
    a[[0, 0, 1], [1, 1, -1]] = b[0, :3]
    b[np.arange(4), np.arange(4)] += 1
    return a[rows, 1:], a[:, [1, 0]], a[None, 1, ..., [2, 3]], a[True], b[[]]


@write
def traced_indices(a, b):
    i, picks = a[:, 0].argmax(), b.argmin(axis=1)
    row = a[i]
    row += 1
    b[i, i - 1] = row[picks[0]]
    a[np.arange(4), picks] = 7
    b[:, picks] += 1
    return a[i, picks], b[picks % 4][:, ::2], b[0, i : i + 2], row


@write
def ufunc_at(a, b):
    picks = b.argmax(axis=0)
    np.add.at(a, picks, b[0])
    np.maximum.at(a, (picks, picks), b[1])
    np.negative.at(b, [0, 0, 0, 1])
    np.multiply.at(b, np.s_[1:], 2)


@write
def parts_of_complex(a, b):
    z = np.zeros(a.shape, complex)
    z.real = a
    imag = z.imag
    imag[1:] += b[1:]
    z[0] *= 2
    return z, imag


@write
def parts_are_not_contiguous(a, b):
    z = a + 1j * b
    copies = z.real.ravel(), np.ascontiguousarray(z.imag)
    z[0] = 0
    return copies


@write
def parts_are_laid_out_as_their_array_is(a, b):
    z = a + 1j * b
    z.T.real.reshape(-1)[0] = 1
    z[:, :2].imag.reshape(-1)[1] = 2
    z.imag.reshape(-1)[2] = 3
    return z, z.T.real.ravel("K"), z.real.flags.c_contiguous


@write
def results_are_laid_out_like_their_operands(a, b):
    results = np.add(a.T, 1, order="A"), np.round(a.T.astype(int)), np.nan_to_num((a + 1j * b).T)
    return [x.ravel("K") for x in results]


@write
def joins_have_their_own_rule_for_the_order(a, b):
    rows = np.concatenate([a.T, b.T] * 4)[:, None].copy("F")
    joins = np.stack([a.T, b.T], 1), np.stack(list(rows), 2), np.hstack([a.T[:, None]] * 2)
    joins[0].reshape(-1, len(a))[0] = 0
    return [x.ravel("K") for x in joins]


@write
def flat_and_casts(a, b):
    a.flat[::7] = b[0, :2]
    b.T.flat[3] = 1
    counts = np.zeros(6, np.int8)
    counts[:] = a[0] * 10
    counts[0] = 3.7
    return counts


@write
def stencil_in_place(a, b):
    for _ in range(3):
        a[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
        a[0], a[:, -1] = b[0], a[:, -2]
        a, b = b, a


@write
def known_array_changed_after_use(a, b):
    weights = np.ones(6)
    first = a * weights
    weights[2] = 5
    view = weights[1:]
    second = a * weights
    view[0] = b[0, 0]
    return first, second, weights


@each(*WRITES)
def test_writes(function, target, rng):
    check(function, *random(rng, (2, 4, 6)), target=target, scale=8)


@each(*WRITES)
def test_writes_under_vmap(function, rng):
    check_mapped(function, *random(rng, (2, 19, 4, 6)), target="cpu", scale=8)


FORMS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x.copy()[::-1, ::-1],
    "inner": lambda x: np.pad(x, ((0, 0), (1, 1)))[:, 1:-1],
    "sparse": lambda x: np.repeat(x, 5, 1)[:, ::5],
    "swapped": lambda x: x.astype(">f8"),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("form", FORMS)
@each(chain_of_views, copies_are_not_views)
def test_writes_reach_an_array_of_any_form(function, form, target, rng):
    data = random(rng, (2, 4, 6))
    got, want = ([FORMS[form](x) for x in data] for _ in range(2))
    nbx.jit(function, target=target)(*got)
    function(*want)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("cut", [np.s_[:, :, :6], np.s_[:, ::-1, :6], np.s_[:, :, ::2]])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 2, 1)])
def test_a_mapped_row_keeps_its_layout(cut, order, rng):
    def function(a):
        a.reshape(-1)[0] = 1
        a.ravel()[1] = 2
        a.T.reshape(-1)[2] = 3
        return a * 2

    got = random(rng, (3, 4, 12)).transpose(order).copy().transpose(np.argsort(order))
    want = got.copy("K")
    assert_same((nbx.vmap(function)(got[cut]), got), (plain.vmap(function)(want[cut]), want))


def test_ufunc_at_works_in_the_common_dtype(target):
    def function(small, flags):
        np.maximum.at(small, [0, 0, 1], np.array([300, 50, -300]))
        np.multiply.at(small, [2, 2], 1.5)
        np.subtract.at(flags, [0, 1, 1], 1)

    check(function, np.array([1, 2, 3], np.int8), np.array([True, True]), target=target)


def test_writes_reach_a_memory_mapped_file(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.float32, "w+", shape=(3, 2))
    nbx.jit(lambda x: x[1].fill(4))(mapped)
    mapped.flush()
    assert np.fromfile(tmp_path / "data", np.float32).tolist() == [0, 0, 4, 4, 0, 0]


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x),
        lambda x: (x, x.T),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[::2], x[1::2]),
        lambda x: (x[:, 0], x[0]),
    ],
)
def test_arguments_that_overlap(views, target, rng):
    def function(a, b):
        a[0] = 1
        b += a
        return a * b

    compiled, got = nbx.jit(function, target=target), random(rng, (6, 6))
    want = got.copy()
    compiled(*(x.copy() for x in views(got)))
    assert_same((compiled(*views(got)), got), (function(*views(want)), want))


@pytest.mark.may_fall_back
def test_overlap_with_another_dtype():
    x = np.ones(4)
    _, found = nbx.jit(lambda a, b: (a.fill(0), b + 1))(x, x.view(np.int64))
    assert (x.tolist(), found.tolist()) == ([0, 0, 0, 0], [1, 1, 1, 1])


@pytest.mark.may_fall_back
def test_overlap_of_byte_swapped_arguments():
    x = np.ones(4, np.dtype(float).newbyteorder())
    nbx.jit(lambda a, b: np.add(a, b, out=a))(x[1:], x[:-1])
    assert x.tolist() == [1, 2, 2, 2]


def test_a_byte_swapped_argument_is_written_while_others_overlap():
    x, swapped = np.ones(4), np.ones(3, np.dtype(float).newbyteorder())
    nbx.jit(lambda a, b, c: np.add(np.add(a, b, out=a), c, out=c))(x[1:], x[:-1], swapped)
    assert (x.tolist(), swapped.tolist()) == ([1, 2, 2, 2], [3, 3, 3])


def test_a_written_argument_comes_back_as_itself():
    x = np.zeros((3, 3))
    whole, row = nbx.jit(lambda a: (np.add(a, 1, out=a), a[1]))(x)
    assert whole is x
    assert np.shares_memory(row, x[1])


def test_a_failed_call_leaves_its_arguments_alone(target):
    def function(a, i):
        a += 1
        a[i] = 9

    x = np.zeros(4)
    with pytest.raises(IndexError, match="size 4"):
        nbx.jit(function, target=target)(x, np.array([1, 4]))
    assert not x.any()


def test_what_cannot_be_written():
    with pytest.raises(ValueError, match="cannot write"):
        nbx.jit(lambda a: a.fill(0))(np.broadcast_to(1.0, 2))


def test_ufunc_at_broadcasts_a_vector_of_values(target):
    x = np.zeros(5)
    nbx.jit(lambda *args: np.add.at(*args), target=target)(x, np.array([[0, 1], [4, 1]]), [1.0, 2])
    assert x.tolist() == [1, 4, 0, 0, 1]


def test_a_mapped_write_to_a_strided_complex_column(target, rng):
    def function(a, k):
        last, factor = a.reshape(-1)[:-1][[-1]], k[k[3:, 3] % 4, [3]]
        a[:1, 0] += factor[factor[0] % 1, None] @ a.T[:1, :1]
        return last, factor, a[2:0:-1].reshape(2, -1)[[1, 0], :1]

    got, k = random(rng, (18, 3, 2), complex), rng.integers(1, 5, (18, 4, 5))
    want = got.copy()
    rows = [function(*pair) for pair in zip(want[..., :1], k, strict=True)]
    results = nbx.jit(nbx.vmap(function), target=target)(got[..., :1], k)
    assert_same(results, tuple(map(np.stack, zip(*rows, strict=True))))
    assert_same(got, want, scale=16)


def test_updating_a_slice_costs_the_slice():
    def function(a):
        a[3, :5] = a[4, :5] * 2
        a[7] += a[7, ::-1]

    _, peak = peak_bytes(nbx.jit(function), np.ones((2000, 1000)))
    assert peak < 100_000


def test_values_through_a_traced_mask_must_match_its_count(target):
    @nbx.jit(target=target)
    def function(a, values):
        a[a > 0] = values
        return a

    assert function(np.array([1, -1, 1]), np.array([5, 6])).tolist() == [5, -1, 6]
    with pytest.raises(ValueError, match="different lengths"):
        function(np.array([1, 1, 1]), np.array([5, 6]))


def test_mapped_functions_cannot_share_what_they_write():
    x, total = np.ones((3, 2)), np.zeros(2)
    with pytest.raises(TypeError, match="every element would share"):
        nbx.vmap(lambda row, total: np.add(total, row, out=total), (0, None))(x, total)
    with pytest.raises(TypeError, match="also reads"):
        nbx.vmap(lambda row, whole: row.fill(whole.sum()), (0, None))(x, x)
