"""Inputs that other array compilers have got wrong, one for each kind of fault.

These have their tests elsewhere:

| Integer and complex convolution | test_conv: result_dtypes, complex_filter_is_not_conjugated |
| Thin filters                    | test_conv: full_padding                                    |
| Beyond 32 bits                  | test_fusion: argmax_beyond_32_bits, a_sum_over_a_broadcast |
| Window reduce with two operands | test_reduce: window_argmax_under_vmap                      |
| Result dtypes                   | test_ufuncs: result_dtypes                                 |
| Aliases                         | test_writes: alias, overlapping_shift                      |
| Outputs of different shapes     | test_jit: outputs_keep_their_own_shapes                    |
| Python `if` under vmap          | test_control: negate_if_negative                           |
| Long loops                      | test_unchanged: steps_that_differ_only_in_offsets          |
| A rebound global                | test_unchanged: rebinding_retraces                         |
| An edited helper                | test_endurance: a_helper_edited_between_processes          |
"""

import numpy as np
import pytest
from scipy import signal

import nbx
from nbx.errors import NbxError
from tests.support import (
    assert_same,
    assert_sum,
    check,
    check_mapped,
    random,
    widened,
    without_fallback,
)


def test_grouped_and_dilated_convolution(target, rng):
    def conv(x, w):
        return nbx.conv_general_dilated(
            x, w, (1,), "VALID", rhs_dilation=(8,), feature_group_count=16
        )

    x, w = random(rng, (32, 16, 1024), "f4"), random(rng, (16, 1, 5), "f4")
    want = sum(widened(x)[..., 8 * n : 8 * n + 992] * w[..., n] for n in range(5))
    assert_sum(nbx.jit(conv, target=target)(x, w), want, "f4", 5)


@pytest.mark.slow
def test_a_filter_as_large_as_its_image(rng):
    """Too much work for a simulator, which test_full_padding gives a smaller one."""

    def full(x):
        image = x[None, None]
        return nbx.conv_general_dilated(image, image, (1, 1), [(299, 299)] * 2)[0, 0]

    x = random(rng, (300, 300))
    want = signal.correlate(x, x, method="fft")
    assert_same(nbx.jit(full, target="cpu")(x), want, scale=want.max())


@pytest.mark.slow
@pytest.mark.parametrize("batch", [65_535, 65_536])
def test_every_row_is_written_at_the_grid_limit(target, rng, batch):
    x, y = (rng.integers(1, 9, (batch, *n), "i1").astype("f4") for n in [(225, 4), (4, 1)])
    assert np.array_equal(nbx.jit(np.matmul, target=target)(x, y), x @ y)


def test_a_long_float32_sum(target):
    total = nbx.jit(np.sum, target=target)(np.full(10**6, 1 / 255, "f4"))
    assert_same(total, np.float32(3921.5688))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_odd_ufuncs(target, dtype):
    x, y = np.array([[-7, np.iinfo(dtype).min, 5], [2, -1, 0]], dtype)
    floats = np.array([1.5, np.nan])
    check(lambda f, x, y: (np.fix(f), np.sign(f), x // y, x % y), floats, x, y, target=target)


def _assign(x, i):
    x[i] = 1


@pytest.mark.parametrize(
    "function",
    [lambda x, i: np.arange(10)[i], lambda x, i: x[i], _assign, lambda x, i: np.add.at(x, i, 1)],
)
@pytest.mark.parametrize("mapped", [False, True])
def test_an_index_out_of_range(target, function, mapped):
    """The simulators would report an access outside the array."""
    compiled = nbx.jit(
        nbx.vmap(lambda *a: [function(*a), 0][1]) if mapped else function, target=target
    )
    for index in (13, 10, -11, 2**32, -(2**63), 2**63 - 1):
        memory = np.zeros((4, 10))
        with pytest.raises(IndexError, match="size 10"):
            compiled(memory[1:3] if mapped else memory[1], np.array([0, index]))
        assert not memory.any()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3)])
def test_arrays_with_no_axes_or_no_elements(target, rng, shape):
    def function(x):
        x[...] += 1
        x[x > 0] *= 2
        return x * 2, x.sum(), x.T.reshape(-1).cumsum()

    check(function, random(rng, shape), target=target)
    check_mapped(lambda x: (x * 2, x.sum()), random(rng, (2, *shape)), target=target)


_MASKED = np.ma.array([1.0, 2.0], mask=[True, False])


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (np.sum, _MASKED),
        (nbx.vmap(np.sin), _MASKED),
        (lambda x: x["data"].sum(), {"data": _MASKED}),
        (lambda x: x[0].sum(), [_MASKED, _MASKED]),
        (lambda x: x + _MASKED, np.ones(2)),
        (lambda x: _MASKED * x, np.ones(2)),
        (lambda x: x > _MASKED, np.ones(2)),
        (lambda x: np.where(x > 0, _MASKED, 0), np.ones(2)),
    ],
)
def test_a_masked_array_is_never_compiled_however_it_comes(function, argument):
    with pytest.raises(NbxError, match="masked array"):
        without_fallback(function)(argument)


@pytest.mark.parametrize(
    "function",
    [lambda x: x[x > 0].tolist(), lambda x: [*x.nonzero()[0]], lambda x: set(np.unique(x))],
)
def test_a_shape_that_depends_on_the_data_names_the_line_and_a_rewrite(function):
    with pytest.raises(NbxError, match=r"depends on the data, .*np\.") as caught:
        without_fallback(function)(np.ones(3))
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda picked: picked + (1, 2, 3),  # noqa: RUF005
        lambda picked: picked * range(3),
        lambda picked: np.add(picked, 1, out=picked, where=np.array([True, False, True])),
    ],
)
def test_what_a_mask_picks_does_not_line_up_with_the_whole_array(function):
    with pytest.raises(NbxError, match="depends on the data"):
        nbx.jit(lambda x: function(x[x > 1]).sum())(np.arange(1.0, 4.0))
