"""The schedules that large problems get, run at small sizes by describing a small GPU."""

import math
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import optree
import pytest
from hypothesis import given, settings

import nbx
from nbx.ir.builder import Builder
from nbx.ir.loops import Buffer
from nbx.ir.plan import Call, Plan
from nbx.kernels.gpu import conv_images, tiling
from nbx.kernels.gpu.masks import all_hold
from nbx.targets.gpu.cuda.capabilities import capabilities
from tests import plain, references
from tests.programs.samples import softmax
from tests.support import assert_same, assert_sum, check, kernel_names, random, rngs, widened

few = settings(max_examples=settings().max_examples * 2 // 5)


def shrunk(gpu, arch="sm_90", threads=64):
    """A GPU that so many threads fill, and that has no instruction which `arch` lacks."""
    target = nbx.get_target(gpu)
    known = target.gpu.instructions & capabilities(arch).instructions
    return replace(target, gpu=replace(target.gpu, resident_threads=threads, instructions=known))


def any_tiling(rng):
    """In place of the cost model, since every tiling that it might choose must be right."""
    return mock.patch.object(tiling, "choose", lambda *args: rng.choice(tiling.ranked(*args)))


def stored(x, transposed):
    """The last two axes lie in either order. Also gives the function that undoes that."""
    if transposed:
        return np.ascontiguousarray(x.mT), lambda x: x.mT
    return x, lambda x: x


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_gpu(gpu, rng):
    return shrunk(gpu, pick(rng, "sm_75", "sm_80", "sm_90"), pick(rng, 64, 4096, 2**18))


@few
@given(rng=rngs)
def test_any_tiling_of_a_product(gpu, rng):
    dtype = pick(rng, "f2", "f4", "f4", "f8", "c8", "c16", "i1", "i4", "u8")
    m, n = (pick(rng, 17, 24, 40, 72, 130) for _ in range(2))
    k, batches = pick(rng, 18, 32, 41, 72, 264, 530), pick(rng, 1, 1, 3)
    x, y = random(rng, (batches, m, k), dtype), random(rng, (batches, k, n), dtype)
    (lhs, left), (rhs, right) = (stored(z, pick(rng, False, True)) for z in (x, y))
    before, after = pick(rng, lambda x: x, np.negative), pick(rng, lambda x: x, lambda x: x.mT)
    product = nbx.jit(lambda x, y: after(before(left(x)) @ right(y)), target=random_gpu(gpu, rng))
    with any_tiling(rng):
        got = product(lhs, rhs)
    assert_sum(got, after(exact(before(x)) @ exact(y)), dtype, k)


def exact(x):
    """BLAS itself errs too much to be the reference for double precision."""
    return x.astype(np.result_type(x, np.longdouble)) if x.dtype.char in "dD" else widened(x)


def check_conv(target, rng, dtype, image, taps, outputs, stride=1, groups=1, channels_last=True):
    """`image` is (images, channels, space...). Gives the names of the kernels."""
    rank, ones = len(taps), (1,) * len(taps)
    x, w = random(rng, image, dtype), random(rng, (outputs, image[1] // groups, *taps), dtype)
    widths = references.same_padding(image[2:], taps, (stride,) * rank, ones)
    want = references.conv(exact(x), exact(w), (stride,) * rank, widths, ones, ones, groups)
    space, numbers = "XYZW"[:rank], None
    if channels_last:
        numbers = (f"N{space}C", f"{space}IO", f"N{space}C")
        x, want = np.moveaxis(x, 1, -1).copy(), np.moveaxis(want, 1, -1)
        w = np.moveaxis(w, (0, 1), (-1, -2)).copy()

    def conv(x, w):
        return nbx.conv_general_dilated(x, w, (stride,) * rank, "SAME", None, None, numbers, groups)

    assert_sum(nbx.jit(conv, target=target)(x, w), want, dtype, w.size // outputs)
    return kernel_names(conv, x, w, target=target)


@few
@given(rng=rngs)
def test_any_tiling_of_a_convolution(gpu, rng):
    dtype, rank = pick(rng, "f2", "f4", "f4", "f8", "c8", "c16", "i4"), pick(rng, 1, 2, 2, 3, 4)
    space = rng.integers(3, [60, 13, 7, 5][rank - 1], rank).tolist()
    taps, groups = rng.integers(1, 4, rank).tolist(), pick(rng, 1, 1, 2)
    image = (pick(rng, 1, 3), groups * pick(rng, 3, 8, 10, 16), *space)
    options = groups * pick(rng, 12, 16, 35), pick(rng, 1, 1, 2), groups, pick(rng, True, False)
    with any_tiling(rng):
        names = check_conv(random_gpu(gpu, rng), rng, dtype, image, taps, *options)
    assert names[0] == "conv_tiled"


@pytest.mark.parametrize(
    ("dtype", "image", "taps", "outputs", "stride", "groups"),
    [
        ("f4", (2, 8, 11, 13), (3, 3), 8, 1, 8),
        ("f8", (2, 6, 11, 9), (3, 2), 6, 2, 6),
        ("f4", (1, 1, 23, 37), (5, 5), 1, 1, 1),
        ("c8", (2, 2, 7, 9), (7, 9), 3, 1, 1),
        ("f4", (2, 1, 5, 4, 5, 5), (5, 5, 5, 5), 3, 1, 1),
    ],
)
def test_direct_convolutions_that_slide(gpu, rng, dtype, image, taps, outputs, stride, groups):
    names = check_conv(shrunk(gpu), rng, dtype, image, taps, outputs, stride, groups)
    assert names == ["conv_direct"]


@pytest.mark.parametrize(
    ("dtype", "m", "k", "n"),
    [("f4", 4, 4, 4), ("f4", 15, 16, 16), ("f8", 11, 10, 26), ("c16", 3, 3, 3), ("i2", 7, 6, 36)],
)
def test_tiny_products(gpu, rng, dtype, m, k, n):
    x, y = random(rng, (37, m, k), dtype), random(rng, (37, k, n), dtype)
    assert_sum(nbx.jit(np.matmul, target=shrunk(gpu))(x, y), exact(x) @ exact(y), dtype, k)
    assert kernel_names(np.matmul, x, y, target=shrunk(gpu)) == ["matmul_tiny"]


def test_a_long_sum_with_few_results_is_split(gpu, rng):
    x, y = random(rng, (24, 4100), "f4"), random(rng, (4100, 20), "f4")
    assert_sum(nbx.jit(np.matmul, target=gpu)(x, y), widened(x) @ widened(y), "f4", 4100)
    assert kernel_names(np.matmul, x, y, target=gpu) == ["matmul_tiled", "reduce_columns"]


def dot(x, y, **options):
    return nbx.dot_general(x, y, ((1, 0), ((), ())), **options)


def rounded_to_11_bits(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("precision", [None, "default", "highest", "high"])
def test_float32_is_rounded_only_when_asked(gpu, rng, precision):
    target, x, y = shrunk(gpu), random(rng, (40, 72), "f4"), random(rng, (72, 24), "f4")
    got = nbx.jit(partial(dot, precision=precision), target=target)(x, y)
    if precision == "high" and target.gpu.instructions:
        x, y = rounded_to_11_bits(x), rounded_to_11_bits(y)
    assert_sum(got, widened(x) @ widened(y), "f4", 72)


def test_float32_sums_of_float16_stay_accurate(gpu, rng):
    """Tensor cores round each sum towards zero, so errors of one sign would pile up."""
    x, y = rng.random((16, 4096)).astype("f2"), rng.random((4096, 16)).astype("f2")
    product = nbx.jit(partial(dot, preferred_element_type="f4"), target=shrunk(gpu))
    assert_same(product(x, y), (widened(x) @ widened(y)).astype("f4"))


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
def test_what_lies_past_a_tiles_edge_cannot_spoil_it(gpu, rng, dtype):
    x, y = np.full((2, 32, 40), np.nan, dtype)
    x[:20, :24], y[:24, :24] = random(rng, (20, 24), dtype), random(rng, (24, 24), dtype)
    got = nbx.jit(lambda x, y: x[:20, :24] @ y[:24, :24], target=gpu)(x, y)
    assert_sum(got, exact(x[:20, :24]) @ exact(y[:24, :24]), dtype, 24)


def random_view(rng, dtype, sizes):
    """An array, and a function that gives a view of it whose rows need not be aligned."""
    shape = [pick(rng, *sizes) for _ in range(pick(rng, 1, 2, 2, 3))]
    while math.prod(shape) > 20_000:
        shape[np.argmax(shape)] = 4
    cuts = tuple(pick(rng, *[np.s_[:]] * 4, np.s_[1:], np.s_[::-1], np.s_[::2]) for _ in shape)
    order = pick(rng, range(len(shape)), rng.permutation(len(shape)).tolist())
    return random(rng, shape, dtype), lambda x: x[cuts].transpose(*order)


SIZES = (2, 3, 4, 8, 20, 33, 64, 260, 1024, 2052)


@few
@given(rng=rngs)
def test_elementwise_vectors(gpu, rng):
    x, view = random_view(rng, pick(rng, "?", "i1", "f2", "f4", "f8", "c8", "c16"), SIZES)
    y = random(rng, view(x).shape[-pick(rng, 1, 3) :], pick(rng, "?", "f4", x.dtype))
    check(lambda x, y: view(x) + y, x, y, target=shrunk(gpu), ulps=0)


@pytest.mark.parametrize("dtype", ["i1", "f4", "c16"])
def test_transposition_in_patches(gpu, rng, dtype):
    x, y = random(rng, (2, 35, 50), dtype), random(rng, (2, 50, 35), dtype)
    check(lambda x, y: x.mT + y, x, y, target=shrunk(gpu), ulps=0)


@few
@given(rng=rngs)
def test_reductions_in_vectors(gpu, rng):
    x, view = random_view(rng, pick(rng, "i1", "u2", "i4", "f4", "f8", "c8"), SIZES)
    x, axis = np.round(4 * x) if x.dtype.kind in "fc" else x, int(rng.integers(view(x).ndim))
    fold = pick(rng, np.sum, np.argmax) if x.dtype.kind != "c" else np.sum
    axes = pick(rng, axis, axis, None)
    check(lambda x: fold(view(x), axes), x, target=random_gpu(gpu, rng), ulps=0)


@few
@given(rng=rngs)
def test_scans_keep_their_order(gpu, rng):
    """Composing the maps `a t + b` is associative, and not commutative."""
    a, view = random_view(rng, pick(rng, "u1", "u4", "u8"), SIZES)
    a, b, axis = a | 1, random(rng, a.shape, a.dtype), int(rng.integers(a.ndim))

    def compose(first, then):
        return first[0] * then[0], first[1] * then[0] + then[1]

    def scan(a, b):
        return nbx.associative_scan(compose, (view(a), view(b)), axis=axis)

    want = [np.moveaxis(view(x), axis, 0)[:, None].copy() for x in (a, b)]
    for n in range(1, len(want[0])):
        want[0][n], want[1][n] = compose(*([x[at] for x in want] for at in (n - 1, n)))
    got = nbx.jit(scan, target=random_gpu(gpu, rng))(a, b)
    assert_same(got, tuple(np.moveaxis(x[:, 0], 0, axis) for x in want))


def attend(x):
    return softmax(x @ x.T / x.shape[1]) @ x


def shrink_until_small(x):
    return nbx.while_loop(lambda x: np.abs(x).sum() > 9, lambda x: (x - x.mean(0) / 2) / 3, x)


def overwrite(x):
    y = x / np.abs(x).max()
    y[1:] += y.sum(0)
    return y.cumsum(1), y.argmax(1)


ROW_PROGRAMS = [
    softmax,
    attend,
    shrink_until_small,
    overwrite,
    lambda x: (x - x.mean()) / x.std(),
    lambda x: x.T - x.max(0)[:, None],
    lambda x: (x.cumsum(0) - x.min()).cumsum(1),
    lambda x: x[x.sum(1).argmax()] @ (x.T @ x),
]


@pytest.mark.parametrize("program", range(len(ROW_PROGRAMS)))
@settings(max_examples=settings().max_examples // 8)
@given(rng=rngs)
def test_teams_that_share_a_row(gpu, program, rng):
    function, shape = ROW_PROGRAMS[program], pick(rng, (4, 8), (5, 7), (2, 130), (16, 32), (33, 12))
    x = random(rng, (pick(rng, 16, 19, 70), *shape), pick(rng, "f4", "f8"))
    x *= rng.integers(1, 30, (len(x), 1, 1)) / 10
    with mock.patch.object(nbx, "while_loop", plain.while_loop):
        want = optree.tree_map(lambda *rows: np.stack(rows), *map(function, x))
    mapped = nbx.jit(nbx.vmap(function), target=random_gpu(gpu, rng))
    scale = max(np.abs(y).max() for y in optree.tree_leaves(want) if y.dtype.kind == "f")
    assert_same(mapped(x), want, scale=scale)


@pytest.mark.parametrize(
    ("shape", "blocks", "threads"),
    [((1 << 16, 32), 1 << 11, 128), ((1 << 16, 512), 1 << 14, 128), ((999, 8192), 999, 256)],
)
def test_a_softmax_is_one_kernel_with_threads_to_suit_its_rows(shape, blocks, threads):
    lowered = nbx.jit(softmax, target="cuda-sim").lower(nbx.ShapeDtypeStruct(shape, "f4"))
    assert [(x.grid[0], x.block[0]) for x in lowered.launches] == [(blocks, threads)]


def test_a_few_long_rows_are_not_left_to_a_few_blocks():
    centre = nbx.jit(lambda x: x - x.mean(1, keepdims=True), target="cuda-sim")
    first, *_, last = centre.lower(nbx.ShapeDtypeStruct((16, 1 << 22), "f4")).launches
    assert min(first.grid[0], last.grid[0]) >= 1000


def filtered(xs, start):
    def step(state, x):
        state = state / 2 + x.sum() * start
        return state, (state, x[::-1])

    return nbx.scan(step, start, xs)


def there_and_back(xs, start):
    """The second loop scans what the first has stacked, and the rest is read directly."""
    _, (ys, _) = filtered(xs, start)
    return ys, filtered(ys, ys[-1] + xs[0, 0])


@few
@given(rng=rngs)
def test_threads_whose_rows_pass_through_shared_memory(gpu, rng):
    function, dtype = pick(rng, filtered, there_and_back), pick(rng, "f4", "f8", "c16")
    rows, steps = pick(rng, 16, 33, 130), pick(rng, 3, 21, 40, 67)
    xs = random(rng, (rows, steps, pick(rng, 1, 2, 3)), dtype)
    start = random(rng, (rows, pick(rng, 1, 3, 4)), dtype)
    with mock.patch.object(nbx, "scan", plain.scan):
        want = plain.vmap(function)(xs, start)
    scale = max(np.abs(y).max() for y in optree.tree_leaves(want))
    assert_same(nbx.jit(nbx.vmap(function), target=gpu)(xs, start), want, scale=scale)


@pytest.mark.parametrize(
    ("dtype", "images", "groups"), [("f4", 64, 1), ("c8", 57, 2), ("i2", 120, 1)]
)
def test_direct_convolutions_across_images(gpu, rng, dtype, images, groups):
    with mock.patch.object(conv_images, "_LEAST_WORK", 0):
        shape, taps = (images, groups, 5, 7), (5, 7)
        names = check_conv(shrunk(gpu), rng, dtype, shape, taps, 3 * groups, groups=groups)
    assert names == ["interleave", "conv_direct", "separate"]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
def test_integer_products_wrap(gpu, rng, dtype):
    x, y = random(rng, (40, 300), dtype), random(rng, (300, 24), dtype)
    check(np.matmul, x, y, target=gpu)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("norm", [lambda d: (d * d).sum(-1), lambda d: abs(d).max(-1, initial=1)])
def test_a_thread_for_each_row_whose_short_folds_are_written_out(gpu, rng, dtype, norm):
    def nearest(points, centres):
        return norm(points[:, None] - centres).argmin(1)

    args = [rng.integers(-99, 99, shape).astype(dtype) for shape in [(150, 5), (300, 5)]]
    check(nearest, *args, target=shrunk(gpu))
    (launch,) = nbx.jit(nearest, target=shrunk(gpu)).lower(*args).launches
    assert launch.grid[0] == 3


@given(rng=rngs)
def test_many_bounds_are_tested_in_few_words(rng):
    b, size, target = Builder(), 500, nbx.get_target("cpu")
    out, sides = Buffer(np.dtype(np.uint8), size), []
    for _ in range(rng.integers(1, 10)):
        period, scale = int(rng.integers(2, 70)), pick(rng, 1, 1, -1, -3, 2**20, -(2**33))
        sides.append((period, scale, -scale * int(rng.integers(2) if scale > 0 else period - 2)))
    for at in b.tasks(size):
        mask = tuple(at % period * scale + shift for period, scale, shift in sides)
        b.store(out, at, all_hold(mask).to(np.uint8))
    (got,) = target.prepare(Plan([Call(b.finish("bounds", size), (out,))], [], [out]))([])
    want = [
        all(n % period * scale + shift >= 0 for period, scale, shift in sides) for n in range(size)
    ]
    assert got.tolist() == want
