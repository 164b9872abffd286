import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import nbx
from tests import references
from tests.programs.samples import same_conv
from tests.support import assert_same, assert_sum, dtypes, kernel_names, random, rngs, widened


def per_axis(rank, strategy):
    return st.tuples(*[strategy] * rank)


def laid_out(x, spec):
    """A channels-first array, with its axes where `spec` says they are."""
    return np.ascontiguousarray(np.moveaxis(x, range(x.ndim), spec))


@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
@settings(max_examples=settings().max_examples * 3 // 5)
@given(data=st.data(), dtype=dtypes, rng=rngs)
def test_every_option(target, rank, data, dtype, rng):
    draw, small = data.draw, st.sampled_from([1, 1, 2, 3])
    sizes = [int(n) for n in rng.integers(1, [40, 14, 7, 5, 4][rank - 1] + 1, rank)]
    taps = [int(n) for n in rng.integers(1, [10, 5, 3, 3, 2][rank - 1] + 1, rank)]
    strides, holes, dilation = (draw(per_axis(rank, small)) for _ in range(3))
    groups = draw(st.sampled_from([(1, 1), (1, 1), (2, 1), (9, 1), (1, 3)]))
    batch, channels, outputs = (int(rng.choice(c)) for c in ([1, 2, 9], [1, 2, 5], [1, 3, 17]))
    if draw(st.integers(0, 7)) == 7:
        empty = draw(st.integers(0, 3))
        batch, channels, outputs, sizes[0] = (
            n * (k != empty) for k, n in enumerate((batch, channels, outputs, sizes[0]))
        )
    padding = draw(st.sampled_from(["pairs", "pairs", "SAME", "SAME_LOWER", "VALID"]))
    if padding == "pairs":
        padding = widths = [tuple(rng.integers(-1, 4, 2).tolist()) for _ in range(rank)]
    else:
        holes, widths = (1,) * rank, [(0, 0)] * rank
        if padding != "VALID":
            widths = references.same_padding(sizes, taps, strides, dilation, padding != "SAME")
    x = random(rng, (batch * groups[1], channels * groups[0], *sizes), dtype)
    w = random(rng, (outputs * math.prod(groups), channels, *taps), dtype)
    specs = [draw(st.permutations(range(rank + 2))) for _ in range(3)]

    def conv(x, w):
        return nbx.conv_general_dilated(x, w, strides, padding, holes, dilation, specs, *groups)

    got = nbx.jit(conv, target=target)(laid_out(x, specs[0]), laid_out(w, specs[1]))
    want = references.conv(widened(x), widened(w), strides, widths, holes, dilation, *groups)
    assert_sum(got, laid_out(want, specs[2]), dtype, channels * math.prod(taps))


@pytest.mark.parametrize(
    ("image", "filters", "stride", "groups", "dtype"),
    [
        ((3, 37, 41, 19), (3, 3, 19, 35), 1, 1, "f4"),
        ((2, 67, 45, 3), (7, 7, 3, 20), 2, 1, "f4"),
        ((3, 33, 35, 43), (3, 3, 1, 43), 1, 43, "f4"),
        ((1, 301, 517, 1), (5, 5, 1, 1), 1, 1, "f4"),
        ((17, 9, 8, 7, 2), (9, 8, 9, 2, 3), 1, 1, "f8"),
        ((2, 5001, 3), (601, 3, 2), 1, 1, "f4"),
        ((1, 6, 7, 700), (3, 3, 700, 50), 1, 1, "f4"),
        ((2, 19, 21, 5), (3, 3, 5, 13), 1, 1, "c16"),
        ((2, 19, 21, 5), (3, 3, 5, 33), 3, 1, "i4"),
    ],
)
def test_shapes_that_take_many_blocks(target, rng, image, filters, stride, groups, dtype):
    x, w = random(rng, image, dtype), random(rng, filters, dtype)
    rank = x.ndim - 2
    ones, strides = (1,) * rank, (stride,) * rank
    conv = partial(same_conv, stride=stride, groups=groups)
    widths = references.same_padding(image[1:-1], filters[:-2], strides, ones)
    first = np.moveaxis(widened(x), -1, 1), np.moveaxis(widened(w), (-1, -2), (0, 1))
    want = np.moveaxis(references.conv(*first, strides, widths, ones, ones, groups), 1, -1)
    assert_sum(nbx.jit(conv, target=target)(x, w), want, dtype, math.prod(filters[:-1]))


@pytest.mark.parametrize(
    ("lhs", "rhs", "preferred", "result"),
    [("i1", "i1", "i4", "i4"), ("u1", "i1", None, "i2"), ("f2", "f2", "f4", "f4"),
     ("i4", "f4", None, "f8"), ("f4", "c8", None, "c8"), ("?", "?", "i4", "i4")],
)  # fmt: skip
def test_result_dtypes(target, rng, lhs, rhs, preferred, result):
    x, w = random(rng, (2, 3, 32, 32), lhs), random(rng, (64, 3, 3, 3), rhs)
    conv = partial(nbx.conv_general_dilated, window_strides=(1, 1), padding="VALID")
    got = nbx.jit(partial(conv, preferred_element_type=preferred), target=target)(x, w)
    want = references.conv(x.astype(result), w.astype(result), (1, 1), [(0, 0)] * 2, (1, 1), (1, 1))
    assert_same(got, want, scale=np.abs(want).max())


def test_complex_filter_is_not_conjugated(target, rng):
    x, w = random(rng, (2, 2, 8, 8), "c8"), random(rng, (3, 2, 3, 3), "c8")
    got = nbx.jit(lambda x, w: nbx.conv_general_dilated(x, w, (1, 1), "VALID"), target=target)(x, w)
    patches = np.lib.stride_tricks.sliding_window_view(widened(x), (3, 3), (2, 3))
    assert_sum(got, np.einsum("nchwij,ocij->nohw", patches, w), "c8", 18)


@pytest.mark.parametrize(("image", "taps"), [((1000, 1), (1, 1000)), ((60, 60), (60, 60))])
def test_full_padding(target, rng, image, taps):
    x, w = random(rng, image), random(rng, taps)
    padding = [(n - 1, n - 1) for n in taps]

    def full(x, w):
        return nbx.conv_general_dilated(x[None, None], w[None, None], (1, 1), padding)[0, 0]

    want = signal.correlate(x, w, "full", method="fft")
    assert_same(nbx.jit(full, target=target)(x, w), want, scale=np.abs(want).max())


@pytest.mark.parametrize("outputs", [2, 16])
def test_padding_comes_after_the_producer(target, rng, outputs):
    x, w, bias = random(rng, (2, 3, 9, 9)), random(rng, (outputs, 3, 3, 3)), random(rng, outputs)

    def layer(x, w, bias):
        y = nbx.conv_general_dilated(np.exp(x), w * 2, (1, 1), "SAME")
        return np.maximum(y + bias[:, None, None], 0)

    y = references.conv(np.exp(x), w * 2, (1, 1), [(1, 1)] * 2, (1, 1), (1, 1))
    want = np.maximum(y + bias[:, None, None], 0)
    assert_same(nbx.jit(layer, target=target)(x, w, bias), want, scale=100)
    assert len(kernel_names(layer, x, w, bias, target=target)) == 1


def test_a_nan_reaches_only_the_windows_that_hold_it(target, rng):
    x, w = random(rng, (1, 1, 40)), random(rng, (2, 1, 3))
    x[0, 0, 17] = np.nan
    got = nbx.jit(
        lambda x, w: nbx.conv_transpose(x, w, (2,), "SAME", None, ("NCH", "OIH", "NCH")),
        target=target,
    )(x, w)
    assert_same(got, references.conv(x, w, (1,), [(2, 1)], (2,), (1,)), scale=4)


@given(
    data=st.data(),
    rank=st.integers(1, 3),
    padding=st.sampled_from(["SAME", "VALID", "pairs"]),
    rng=rngs,
)
def test_conv_transpose_is_the_adjoint(target, data, rank, padding, rng):
    strides, dilation, taps = (data.draw(per_axis(rank, st.integers(1, 3))) for _ in range(3))
    spans = [(k - 1) * d + 1 for k, d in zip(taps, dilation, strict=True)]
    y = random(rng, (2, *rng.integers(1, 6, rank), 3))
    w = random(rng, (*taps, 2, 3))
    consistent = padding == "pairs"
    if consistent:
        padding = [tuple(rng.integers(0, (span + 1) // 2, 2).tolist()) for span in spans]

    def transpose(y, w):
        return nbx.conv_transpose(
            y,
            w,
            strides,
            padding,
            dilation,
            transpose_kernel=True,
            use_consistent_padding=consistent,
        )

    back = nbx.jit(transpose, target=target)(y, w)
    x = random(rng, back.shape)
    widths = padding if consistent else [(0, 0)] * rank
    if padding == "SAME":
        widths = references.same_padding(x.shape[1:-1], taps, strides, dilation)
    first = np.moveaxis(x, -1, 1), np.moveaxis(w, (-1, -2), (0, 1))
    forward = np.moveaxis(references.conv(*first, strides, widths, (1,) * rank, dilation), 1, -1)
    assert forward.shape == y.shape
    assert_same(np.vdot(x, back), np.vdot(forward, y), scale=np.vdot(abs(x), abs(back)) + 1)


def test_dimension_numbers_follow_the_filters_spatial_order():
    numbers = nbx.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC", "WHIO", "CNHW"))
    assert numbers == ((0, 3, 2, 1), (3, 2, 0, 1), (1, 0, 3, 2))
    assert numbers.rhs_spec == (3, 2, 0, 1)
    assert nbx.conv_dimension_numbers((1,) * 3, (1,) * 3, None) == ((0, 1, 2),) * 3


def test_no_spatial_axes(rng):
    x, w = random(rng, (5, 3)), random(rng, (4, 3))
    assert_sum(nbx.conv_general_dilated(x, w, (), "VALID"), x @ w.T, "f8", 3)
