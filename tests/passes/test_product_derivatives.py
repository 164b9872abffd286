"""Gradients of convolutions and products, by the adjoint identity and against plain sums."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from tests import references
from tests.programs.samples import same_conv
from tests.support import assert_same, assert_sum, kernel_names, largest, random, rngs

pytestmark = pytest.mark.slow_on("rocm-sim")

inexact = st.sampled_from([np.float64, np.complex128])
few = settings(max_examples=settings().max_examples // 5)


def check_adjoint(product, reference, x, w, rng, target):
    """For a bilinear map, <c, f(dx, w)> = <cx, dx> and <c, f(x, dw)> = <cw, dw>."""
    dx, dw = random(rng, x.shape, x.dtype), random(rng, w.shape, w.dtype)
    parts = reference(dx, w), reference(x, dw)
    c = random(rng, parts[0].shape, x.dtype)

    def both(x, w, dx, dw, c):
        return nbx.jvp(product, (x, w), (dx, dw))[1], nbx.vjp(product, x, w)[1](c)

    tangent, cotangents = nbx.jit(both, target=target)(x, w, dx, dw, c)
    magnitudes = reference(abs(dx), abs(w)) + reference(abs(x), abs(dw))
    assert_same(tangent, sum(parts), scale=largest(magnitudes))
    for part, cotangent, d in zip(parts, cotangents, (dx, dw), strict=True):
        assert cotangent.shape == d.shape
        assert_same(np.sum(cotangent * d), np.sum(c * part), scale=np.sum(abs(c) * magnitudes))


@pytest.mark.parametrize(
    "rank", [1, 2, 4, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5))]
)
@few
@given(dtype=inexact, rng=rngs)
def test_convolution_with_every_option(target, rank, dtype, rng):
    sizes = rng.integers(1, [40, 14, 7, 5, 4][rank - 1] + 1, rank).tolist()
    taps = rng.integers(1, [8, 4, 3, 2, 2][rank - 1] + 1, rank).tolist()
    strides, holes, dilation = rng.choice([1, 1, 2, 3], (3, rank)).tolist()
    widths = rng.integers(-1, 5, (rank, 2)).tolist()
    groups = rng.choice([(1, 1), (1, 1), (2, 1), (9, 1), (1, 3)]).tolist()
    batch, channels, outputs = (int(rng.choice(c)) for c in ([1, 2, 5], [1, 2, 5], [1, 3, 17]))
    specs = [rng.permutation(rank + 2).tolist() for _ in range(3)]
    axes = range(rank + 2)

    def reference(x, w):
        first = np.moveaxis(x, specs[0], axes), np.moveaxis(w, specs[1], axes)
        y = references.conv(*first, strides, widths, holes, dilation, *groups)
        return np.moveaxis(y, axes, specs[2])

    def conv(x, w):
        return nbx.conv_general_dilated(x, w, strides, widths, holes, dilation, specs, *groups)

    shapes = (
        (batch * groups[1], channels * groups[0], *sizes),
        (outputs * math.prod(groups), channels, *taps),
    )
    x, w = (
        np.moveaxis(random(rng, s, dtype), axes, p).copy()
        for s, p in zip(shapes, specs, strict=False)
    )
    check_adjoint(conv, reference, x, w, rng, target)


@few
@given(dtype=inexact, rng=rngs)
def test_dot_general_with_any_axes(target, dtype, rng):
    batch, summed, left, right = (x[: rng.integers(3)] for x in ("ab", "cd", "ef", "gh"))
    sizes = dict(zip("abcdefgh", rng.choice([1, 2, 3, 9], 8).tolist(), strict=True))
    lhs, rhs = ("".join(rng.permutation([*batch, *summed, *own])) for own in (left, right))
    numbers = [[[side.index(n) for n in axes] for side in (lhs, rhs)] for axes in (summed, batch)]
    free = "".join(n for n in lhs + rhs if n in left + right)
    x, y = (random(rng, [sizes[n] for n in side], dtype) for side in (lhs, rhs))
    product = partial(nbx.dot_general, dimension_numbers=numbers)
    check_adjoint(product, partial(np.einsum, f"{lhs},{rhs}->{batch}{free}"), x, y, rng, target)


def filter_gradient(x, c, taps, stride, groups):
    """Channels last, one tap at a time."""
    rank = x.ndim - 2
    widths = references.same_padding(x.shape[1:-1], taps, (stride,) * rank, (1,) * rank)
    x = np.pad(x, [(0, 0), *widths, (0, 0)])
    found = []
    for tap in np.ndindex(*taps):
        spans = (slice(k, k + n * stride, stride) for k, n in zip(tap, c.shape[1:-1], strict=True))
        pair = (y.reshape(-1, groups, y.shape[-1] // groups) for y in (x[:, *spans], c))
        found.append(np.einsum("ngi,ngo->igo", *pair))
    return np.reshape(found, (*taps, -1, c.shape[-1]))


@pytest.mark.parametrize(
    ("image", "filters", "stride", "groups", "dtype"),
    [
        ((3, 37, 41, 19), (3, 3, 19, 35), 1, 1, "f4"),
        ((2, 67, 45, 3), (7, 7, 3, 20), 2, 1, "f4"),
        ((3, 33, 35, 43), (3, 3, 1, 43), 1, 43, "f4"),
        ((1, 301, 217, 1), (5, 5, 1, 1), 1, 1, "f4"),
        ((2, 50021, 3), (9, 3, 2), 3, 1, "f4"),
        ((1001, 3, 4, 2), (2, 3, 2, 5), 1, 1, "f8"),
        ((2, 7, 6, 5, 8, 4), (3, 3, 3, 3, 4, 8), 1, 1, "f8"),
        ((5, 29, 31, 5), (3, 3, 5, 13), 1, 1, "c16"),
    ],
)
def test_filter_gradients_with_long_sums(target, rng, image, filters, stride, groups, dtype):
    x, w = random(rng, image, dtype), random(rng, filters, dtype)
    c = random(rng, (len(x), *(-(-n // stride) for n in image[1:-1]), filters[-1]), dtype)

    def gradient(x, w, c):
        return nbx.vjp(lambda w: same_conv(x, w, stride, groups), w)[1](c)[0]

    wide = (y.astype(np.result_type(y, np.longdouble)) for y in (x, c))
    want = filter_gradient(*wide, filters[:-2], stride, groups)
    assert_sum(nbx.jit(gradient, target=target)(x, w, c), want, dtype, c.size // filters[-1])


def test_gradients_run_on_the_product_kernels(target, rng):
    x, w = random(rng, (2, 9, 9, 16), "f4"), random(rng, (3, 3, 16, 16), "f4")
    for product, family in ((same_conv, "conv"), (lambda x, w: x @ w[0, 0], "matmul")):
        gradient = nbx.grad(lambda x, w, f=product: np.sum(f(x, w) ** 2), (0, 1))
        assert sum(family in name for name in kernel_names(gradient, x, w, target=target)) == 3


@pytest.mark.parametrize(
    ("image", "taps", "stride", "dilation"),
    [((3, 12, 17, 12), (3, 3), 1, 1), ((2, 31, 20, 8), (2, 3), 2, 2), ((5, 70, 9), (4,), 1, 3)],
)
def test_the_gradient_of_a_depthwise_filter(rng, image, taps, stride, dilation):
    rank, space = len(taps), "XY"[: len(taps)]

    def convolve(x, w):
        numbers = f"N{space}C", f"{space}IO", f"N{space}C"
        options = None, (dilation,) * rank, numbers, image[-1]
        return nbx.conv_general_dilated(x, w, (stride,) * rank, "SAME", *options)

    x, w = rng.standard_normal(image), rng.standard_normal((*taps, 1, image[-1]))
    gradient = nbx.grad(lambda w, x: np.sum(convolve(x, w) ** 2))
    assert "depthwise_long" in gradient.lower(w, x).as_text("loops")
    y, units = convolve(x, w), np.eye(w.size // image[-1]).reshape(-1, *taps, 1, 1)
    want = [(2 * y * convolve(x, unit + 0 * w)).reshape(-1, image[-1]).sum(0) for unit in units]
    assert_same(gradient(w, x), np.reshape(want, w.shape), scale=largest(want))
