"""Block kernels, beside a Python loop over the grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbx
from nbx import BlockSpec, ShapeDtypeStruct
from tests.support import DTYPES, assert_same, assert_sum, kernel_names, peak_bytes, random, rngs


def by_loop(kernel, out_shapes, grid, specs, args):
    """`kernel` takes the position, and then views of arrays that are padded with zeros."""
    arrays = [*args, *(np.zeros(x.shape, x.dtype) for x in out_shapes)]
    padded = [
        np.pad(x, [(0, -n % (b or 1)) for n, b in zip(x.shape, spec.block_shape, strict=True)])
        for x, spec in zip(arrays, specs, strict=True)
    ]

    def block(x, spec, at):
        pairs = zip(spec.index_map(*at), spec.block_shape, strict=True)
        return x[(*(n if b is None else slice(n * b, n * b + b) for n, b in pairs), ...)]

    for at in np.ndindex(grid):
        kernel(at, *(block(x, spec, at) for x, spec in zip(padded, specs, strict=True)))
    whole = [x[tuple(map(slice, y.shape))] for x, y in zip(padded, arrays, strict=True)]
    return whole[len(args) :]


@st.composite
def tilings(draw, grid):
    """A shape, and a spec whose blocks may be skipped, revisited, reversed or ragged."""
    block = draw(st.lists(st.sampled_from([None, 1, 3, 4, 17]), min_size=1, max_size=2))
    rules = [lambda at: 0, lambda at: sum(at)]
    for axis, size in enumerate(grid):
        rules += [lambda at, a=axis: at[a]] * 3 + [
            lambda at, a=axis, n=size: n - 1 - at[a],
            lambda at, a=axis: at[a] // 2,
            lambda at, a=axis: 2 * at[a] + 1,
            lambda at, a=axis: [2, 0, 3, 1, 4][at[a]],
        ]
    chosen = [draw(st.sampled_from(rules)) for _ in block]
    shape = [
        (max(map(rule, np.ndindex(grid))) + 1) * (size or 1) - draw(st.integers(0, (size or 1) - 1))
        for rule, size in zip(chosen, block, strict=True)
    ]
    return shape, BlockSpec(block, lambda *at: [rule(at) for rule in chosen])


@given(st.data(), st.lists(st.integers(1, 5), max_size=3).map(tuple), st.integers(1, 2), rngs)
def test_any_tiling(target, data, grid, count, rng):
    (shape, spec), *outputs = (data.draw(tilings(grid)) for _ in range(1 + count))
    out_shapes = [ShapeDtypeStruct(shape, np.int32) for shape, _ in outputs]
    out_specs, x = [spec for _, spec in outputs], random(rng, shape, np.int32)

    def body(at, x, *outs):
        weights = np.arange(1, x.size + 1, dtype=np.int32).reshape(x.shape)
        total = (x[...] * weights).sum(dtype=np.int32) + sum(i * 10**n for n, i in enumerate(at))
        for out in outs:
            ramp = np.arange(out.size, dtype=np.int32).reshape(out.shape)
            out[...] = out[...] * 3 + total + ramp

    def kernel(*blocks):
        body([nbx.program_id(axis) for axis in range(len(grid))], *blocks)

    call = nbx.kernel_call(kernel, out_shapes, grid=grid, in_specs=[spec], out_specs=out_specs)
    with np.errstate(over="ignore"):
        want = by_loop(body, out_shapes, grid, [spec, *out_specs], [x])
    assert_same(nbx.jit(call, target=target)(x), want)


def tiled_matmul(m, n, k, tile, dtype=np.float32):
    def kernel(x, y, out):
        @nbx.when(nbx.program_id(2) == 0)
        def _():
            out[...] = np.zeros_like(out)

        out[...] += x[...] @ y[...]

    rows, columns, depth = tile
    return nbx.kernel_call(
        kernel,
        ShapeDtypeStruct((m, n), dtype),
        grid=(-(-m // rows), -(-n // columns), -(-k // depth)),
        in_specs=[
            BlockSpec((rows, depth), lambda i, j, k: (i, k)),
            BlockSpec((depth, columns), lambda i, j, k: (k, j)),
        ],
        out_specs=BlockSpec((rows, columns), lambda i, j, k: (i, j)),
    )


@pytest.mark.parametrize(
    ("sizes", "tile", "dtype"),
    [
        ((128, 192, 96), (32, 64, 32), np.float32),
        ((70, 45, 50), (24, 20, 7), np.float64),
        ((9, 11, 7), (2, 3, 4), np.complex64),
        ((20, 30, 40), (32, 32, 16), np.float32),
    ],
)
def test_tiled_matmul(target, rng, sizes, tile, dtype):
    m, n, k = sizes
    x, y = random(rng, (m, k), dtype), random(rng, (k, n), dtype)
    got = nbx.jit(tiled_matmul(*sizes, tile, dtype), target=target)(x, y)
    assert_sum(got, x.astype(np.result_type(dtype, float)) @ y, dtype, k)


@pytest.mark.parametrize("size", [512, 500])
def test_a_tiled_matmul_is_one_kernel_with_no_large_temporary(rng, size):
    call, x = tiled_matmul(size, size, size, (64, 64, 32)), random(rng, (size, size), np.float32)
    assert kernel_names(call, x, x, target="cpu") == ["rows"]
    result, peak = peak_bytes(nbx.jit(call, target="cpu"), x, x)
    assert peak < 1.1 * result.nbytes


@pytest.mark.parametrize("dtype", [np.float16, np.complex128, np.bool_])
@pytest.mark.parametrize("block", [(2, 3), (5, 40)])
def test_ragged_blocks_are_stored_by_the_one_kernel(target, rng, block, dtype):
    def kernel(x, out):
        out[...] = np.where(x[...] == x[...].max(0), x[::-1], x[...])

    x, spec = random(rng, (43, 101), dtype), BlockSpec(block, lambda i, j: (i, j))
    grid = (-(-43 // block[0]), -(-101 // block[1]))
    call = nbx.kernel_call(kernel, x, grid=grid, in_specs=[spec], out_specs=spec)
    (want,) = by_loop(lambda at, *blocks: kernel(*blocks), [x], grid, [spec, spec], [x])
    assert_same(nbx.jit(call, target=target)(x), want)
    assert kernel_names(call, x, target=target) == ["rows"]


@pytest.mark.parametrize("first", [(0,), 0])
def test_products_with_vectors(target, rng, first):
    def kernel(u, v, matrix, out, right, left):
        out[0] = np.dot(u[...], v[...])
        right[...] = np.dot(matrix[...], v[...])
        left[...] = u[...] @ matrix[...]

    u, v, matrix = (random(rng, shape, np.float32) for shape in [64, 64, (64, 64)])
    vector = BlockSpec((64,), lambda: first)
    call = nbx.kernel_call(
        kernel,
        (u[:1], u, u),
        grid=(),
        in_specs=[vector, vector, None],
        out_specs=[BlockSpec((1,), lambda: first), vector, vector],
    )
    wide = u.astype(float), v.astype(float)
    wants = [np.dot(*wide)], matrix @ wide[1], wide[0] @ matrix
    for got, want in zip(nbx.jit(call, target=target)(u, v, matrix), wants, strict=True):
        assert_sum(got, want, np.float32, 64)


def test_every_dtype(target, rng):
    def kernel(xs, *outs):
        for x, out in zip(xs, outs, strict=True):
            out[...] += x[::-1]

    xs = [random(rng, (2, 6), dtype) for dtype in DTYPES]
    call = nbx.kernel_call(
        kernel,
        [x[0] for x in xs],
        grid=(2, 2),
        in_specs=BlockSpec((None, 3), lambda i, k: (k, i)),
        out_specs=BlockSpec((3,), lambda i, k: i),
    )
    want = [(x[0] + x[1]).reshape(2, 3)[:, ::-1].ravel() for x in xs]
    assert_same(nbx.jit(call, target=target)(xs), want)


def test_under_vmap_and_among_other_work(target, rng):
    x, y = random(rng, (3, 5, 10, 12)), random(rng, (5, 12, 9))
    call = tiled_matmul(10, 9, 12, (4, 5, 6), float)
    mapped = nbx.vmap(nbx.vmap(lambda x, y: call(2 * x, y).T + 1), (0, None))
    got = nbx.jit(mapped, target=target)(x, y)
    assert_sum(got, (2 * x @ y).mT + 1, float, 48)


def test_slices_from_traced_starts(target, rng):
    def kernel(x, starts, out):
        i = nbx.program_id(0)
        total = nbx.fori_loop(0, 3, lambda n, t: t + x[nbx.ds(starts[i] + n, 4, 2)], np.zeros(4))
        out[nbx.ds(i * 4, 4)] = total * nbx.num_programs(0) + x[nbx.ds(4)]

    x, starts = random(rng, 300), np.array([7, 250, 0], np.uint8)
    call = nbx.jit(nbx.kernel_call(kernel, x[:14], grid=3), target=target)
    parts = [sum(x[int(s) + n :: 2][:4] for n in range(3)) * 3 + x[:4] for s in starts]
    assert_same(call(x, starts), np.concatenate([*parts, [0, 0]]), scale=8)
    with pytest.raises(IndexError, match="runs past an axis of size 255"):
        call(x[:255], starts)


def test_reading_an_output_gives_a_copy(target, rng):
    """As in an online softmax, which needs the last maximum after it has stored the next."""

    def kernel(x, most, total):
        if nbx.program_id(1) == 0:
            most[...] = -np.inf
        old, scaled = most[...], x[...]
        most[...] = np.maximum(old, scaled.max(1))
        scaled -= most[...][:, None]
        total[...] = total[...] * np.exp(old - most[...]) + np.exp(scaled).sum(1)

    x, rows = random(rng, (21, 40)), BlockSpec((4,), lambda i, j: i)
    tile = BlockSpec((4, 8), lambda i, j: (i, j))
    call = nbx.kernel_call(kernel, [x[:, 0]] * 2, grid=(6, 5), in_specs=[tile], out_specs=rows)
    want = [x.max(1), np.exp(x - x.max(1)[:, None]).sum(1)]
    assert_same(nbx.jit(call, target=target)(x), want)


def test_a_long_grid_is_split(gpu, rng):
    def kernel(x, out):
        out[...] = x[...] / x[...].sum() + nbx.program_id(0)

    x, spec = rng.random((50, 300)), BlockSpec((None, 300), lambda i: (i, 0))
    call = nbx.kernel_call(kernel, x, grid=50, in_specs=[spec], out_specs=spec)
    compiled = nbx.jit(call, target=nbx.get_target(gpu, max_grid=(2, 2, 1)))
    assert len(compiled.lower(x).launches) > 4
    assert_same(compiled(x), x / x.sum(1)[:, None] + np.arange(50)[:, None])


def test_an_index_map_follows_what_it_reads():
    order, x = np.array([2, 0, 1]), np.arange(6.0)
    specs = {"in_specs": [BlockSpec((2,), lambda i: order[i])], "out_specs": PAIR}
    call = nbx.kernel_call(copy, x, grid=3, **specs)
    assert call(x).tolist() == [4, 5, 0, 1, 2, 3]
    order[:] = [1, 1, 0]
    assert call(x).tolist() == [2, 3, 2, 3, 0, 1]


def test_empty_grids_and_arrays():
    x = np.ones(6)
    assert not nbx.kernel_call(copy, x, grid=(0,), in_specs=[PAIR], out_specs=PAIR)(x).any()
    assert nbx.kernel_call(copy, x[:0], grid=2)(x[:0]).shape == (0,)
    assert nbx.kernel_call(copy, ShapeDtypeStruct((), int), grid=2)(7) == 7


def copy(x, out):
    out[...] = x[...]


def overwrite_input(x, out):
    x[0] = 1


def write_through_a_read(x, out):
    out[...][0] = 1


PAIR, HUGE = BlockSpec((2,), lambda i: i), BlockSpec((2**40,))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"grid": 4}, IndexError, r"input 0 gives program \(3,\) block 3 .* only \(3,\) blocks"),
        ({"out_specs": BlockSpec((2,), lambda i: i - 1)}, IndexError, "output 0 .* block -1"),
        ({"out_specs": BlockSpec((2,), lambda i: (i, 0))}, ValueError, "gives 2 block numbers"),
        ({"out_specs": BlockSpec((2,), lambda i: i / 1)}, TypeError, "output 0 .* integers"),
        ({"out_specs": BlockSpec((2,), lambda i, j: i)}, TypeError, r"grid \(3,\)"),
        ({"out_specs": BlockSpec((2, 2))}, ValueError, r"cut into blocks of \(2, 2\)"),
        ({"out_specs": BlockSpec((0,))}, ValueError, "positive size"),
        ({"out_specs": HUGE, "in_specs": HUGE}, ValueError, "input 0.* too large for cpu"),
        ({"in_specs": [PAIR, PAIR]}, ValueError, "in_specs .* each input"),
        ({"out_shape": (6,)}, TypeError, "ShapeDtypeStruct"),
        ({"kernel": lambda x, out: x[...]}, TypeError, "the kernel returns"),
        ({"kernel": lambda x, out: np.exp(out)}, TypeError, r"out\[...\]"),
        ({"kernel": lambda x, out: nbx.program_id(1)}, ValueError, "axis 1"),
        ({"kernel": overwrite_input}, ValueError, "cannot write to an input block"),
        ({"kernel": write_through_a_read}, ValueError, "read from a block"),
    ],
)
def test_errors(changes, error, words):
    x = np.ones(6)
    options = {"kernel": copy, "out_shape": x, "grid": 3, "in_specs": [PAIR], "out_specs": PAIR}
    with pytest.raises(error, match=words):
        nbx.jit(nbx.kernel_call(**options | changes), target="cpu")(x)


def test_a_block_too_large_for_a_gpu(gpu):
    x, spec = ShapeDtypeStruct((1024, 512), np.float32), BlockSpec((512, 512), lambda i: (i, 0))
    call = nbx.kernel_call(copy, x, grid=2, in_specs=[spec], out_specs=spec)
    with pytest.raises(ValueError, match=r"output 0, f32\[512,512\], is too large .* 1,048,576"):
        nbx.jit(call, target=gpu).lower(x)


def test_there_is_no_grid_outside_a_kernel():
    with pytest.raises(ValueError, match="kernel_call"):
        nbx.program_id(0)
