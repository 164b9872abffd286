"""The CPU's paths for large arrays, each convolution tile, and other processors."""

import itertools
import platform
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pytest
from llvmlite import binding

import nbx
from nbx.ir.builder import Builder
from nbx.ir.index import lanes
from nbx.ir.loops import Buffer
from nbx.ir.printer import listing
from nbx.kernels.common.conv_geometry import CHANNEL, GROUP, IMAGE, ROW
from nbx.kernels.cpu import conv_tiles
from nbx.kernels.cpu.conv_tiles import Taps
from nbx.targets.base import Cpu
from nbx.targets.cpu.codegen import llvm_module
from nbx.targets.cpu.streams import size_class
from nbx.targets.cpu.target import CpuTarget
from tests import references
from tests.processes import assert_tests_pass
from tests.programs.samples import softmax
from tests.support import assert_same, assert_sum, check, kernel_names, random, widened

x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64")
on_cpu = partial(nbx.jit, target="cpu")
MEGABYTES = 9_000_000


def cpu_with(**facts):
    class Other(CpuTarget):
        machine = replace(CpuTarget().machine, **facts)

    return Other()


def centred(x):
    shifted = x - x.max(1, keepdims=True)
    return shifted - shifted.min(1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "row", "dtype"),
    [
        (lambda x: x + x, (1001,), "i1"),
        (lambda x: x[:, 1:] - x[:, :-1], (777,), "f8"),
        (lambda x: x[:, 1:] + x[:, :-1], (131,), "c8"),
        (lambda x: (x > 0).astype(x.dtype) * x, (3,), "f2"),
        (lambda x: x @ x, (3, 3), "i8"),
        (lambda x: x @ x, (21, 21), "i4"),
        (centred, (1231,), "i4"),
    ],
)
def test_results_that_bypass_the_caches(rng, function, row, dtype):
    x = random(rng, (MEGABYTES // np.empty(row, dtype).nbytes, *row), dtype)
    check(function, x, target="cpu", ulps=0)
    if platform.machine() == "x86_64":
        assert "nontemporal" in on_cpu(function).lower(x).as_text("llvm")


@pytest.mark.parametrize("offset", [0, 1, 7])
def test_a_long_write_leaves_the_gaps_and_both_ends_alone(rng, offset):
    def fill(out, x):
        out[1:-1, 3:-2] = x

    memory = random(rng, 1500 * 1505 + 16, "f4")
    wanted, x = memory.copy(), random(rng, (1498, 1500), "f4")
    for function, whole in ((fill, wanted), (on_cpu(fill), memory)):
        function(whole[offset:][: 1500 * 1505].reshape(1500, 1505), x)
    assert_same(memory, wanted, ulps=0)


@pytest.mark.parametrize("shape", [(1031, 1027), (13, 1601, 53)])
@pytest.mark.parametrize("streams", [2, 16])
def test_rows_that_are_folded_abreast(rng, shape, streams):
    def folds(x):
        return x.sum(-1), x.argmax(-1), x.min(-1) + x[..., 0]

    check(folds, random(rng, shape, "i4"), target=cpu_with(streams=streams))


def test_long_formula_with_a_ragged_end(rng):
    check(np.tanh, random(rng, 400_041, "f4"), target="cpu")


@pytest.mark.parametrize(("m", "n", "dtype"), [(360, 5, "f8"), (367, 37, "c8"), (1001, 70, "i2")])
def test_a_tall_product_adds_to_each_row_once(rng, m, n, dtype):
    def add(out, x, y):
        out += (x + x) @ y

    shapes = (m, n), (m, 7), (7, n)
    check(add, *(rng.integers(-9, 9, shape).astype(dtype) for shape in shapes), target="cpu")


@pytest.mark.parametrize(
    ("batch", "m", "k", "n", "dtype"),
    [(1, 1100, 801, 43, "f4"), (1, 67, 411, 901, "i4"), (67, 131, 127, 139, "f4"),
     (2, 53, 391, 23, "c16")],
)  # fmt: skip
def test_products_of_many_blocks(rng, batch, m, k, n, dtype):
    x, y = random(rng, (batch, m, k), dtype), random(rng, (batch, k, n), dtype)
    assert_sum(on_cpu(np.matmul)(x, y), widened(x) @ widened(y), dtype, k)


@pytest.mark.parametrize(
    ("batch", "m", "k", "n", "dtype"),
    [(1, 1104, 301, 67, "f4"), (3, 101, 200, 131, "c16"), (2, 5, 300, 70, "i4")],
)
def test_products_of_a_transposed_operand(rng, batch, m, k, n, dtype):
    x, y = random(rng, (batch, k, m), dtype), random(rng, (batch, k, n), dtype)
    assert_sum(on_cpu(lambda x, y: x.mT @ y)(x, y), widened(x).mT @ widened(y), dtype, k)


def check_conv(rng, image, filters, strides, widths, dilation, groups, dtype):
    """Gives the names of the kernels."""
    x, w, ones = random(rng, image, dtype), random(rng, filters, dtype), (1,) * len(strides)

    def conv(x, w):
        return nbx.conv_general_dilated(x, w, strides, widths, ones, dilation, None, groups)

    want = references.conv(widened(x), widened(w), strides, widths, ones, dilation, groups)
    assert_sum(on_cpu(conv)(x, w), want, dtype, w[0].size)
    return kernel_names(conv, x, w, target="cpu")


@pytest.mark.parametrize(
    ("axis", "taps"),
    [x for x in itertools.product((CHANNEL, ROW, IMAGE, GROUP), Taps) if x != (ROW, Taps.EXACT)],
)
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_every_kind_of_convolution_tile(monkeypatch, axis, taps, dtype):
    rng = np.random.default_rng([axis + 2, taps.value, len(dtype)])
    sizes = 3, 1 if axis == ROW else 3, 1 if axis == CHANNEL else 2
    monkeypatch.setattr(conv_tiles, "_tiles", lambda *_: [conv_tiles.Tile(axis, *sizes, taps)])
    strides, dilation = (tuple(rng.integers(1, 3, 2).tolist()) for _ in range(2))
    widths = rng.integers(-1, 5, (2, 2)).tolist()
    check_conv(rng, (5, 6, 6, 8), (9, 2, 2, 3), strides, widths, dilation, 3, dtype)


@pytest.mark.parametrize(
    ("images", "stride", "padding", "dilation"),
    [(2, 1, (4, 4), 1), (1, 2, (0, 7), 1), (2, 1, (-1, 1), 2), (1, 3, (9, -2), 1)],
)
def test_few_images_under_a_heavy_filter(rng, monkeypatch, images, stride, padding, dilation):
    real = conv_tiles._tiles
    monkeypatch.setattr(conv_tiles, "_tiles", lambda *x: (t for t in real(*x) if t.axis == IMAGE))
    image, filters, widths = (images, 1, 37, 8, 3), (2, 1, 9, 7, 5), [padding, (3, 3), (2, 2)]
    names = check_conv(rng, image, filters, (stride, 1, 1), widths, (dilation, 1, 1), 1, "f4")
    assert names == ["conv", "map"]


@pytest.mark.parametrize(
    ("image", "taps", "widths", "dilation", "dtype"),
    [
        ((2, 1, 37, 601), (5, 5), [(2, 2), (2, 2)], 1, "f4"),
        ((1, 3, 9, 2500), (2, 3), [(3, -1), (-2, 70)], 4, "f8"),
        ((1, 1, 3, 700), (7, 1), [(6, 6), (0, 0)], 1, "i4"),
    ],
)
def test_wide_images_of_one_channel(rng, image, taps, widths, dilation, dtype):
    filters, groups = (image[1], 1, *taps), image[1]
    names = check_conv(rng, image, filters, (1, 1), widths, (1, dilation), groups, dtype)
    assert names == ["conv_planes"]


def depthwise(x, w, strides, widths, dilation):
    space = "XYZ"[: len(strides)]
    numbers = f"N{space}C", f"{space}IO", f"N{space}C"
    return nbx.conv_general_dilated(x, w, strides, widths, None, dilation, numbers, x.shape[-1])


def depthwise_reference(x, w, strides, widths, dilation):
    x, w = np.moveaxis(widened(x), -1, 1), np.moveaxis(widened(w), (-1, -2), (0, 1))
    found = references.conv(x, w, strides, widths, (1,) * len(strides), dilation, x.shape[1])
    return np.moveaxis(found, 1, -1)


@pytest.mark.parametrize(
    ("image", "taps", "dtype"),
    [((5, 23, 19), (5,), "f8"), ((2, 9, 10, 37), (3, 3), "f4"), ((4, 6, 7, 11), (2, 3), "c8"),
     ((4, 8, 9, 70), (4, 1), "i1"), ((2, 5, 6, 5, 9), (2, 2, 3), "u8"),
     ((4, 5, 7, 33), (2, 2), "f2"), ((4, 1, 2, 8), (3, 3), "c16")],
)  # fmt: skip
def test_depthwise_with_ragged_tiles(image, taps, dtype):
    rng = np.random.default_rng(image)
    x, w = random(rng, image, dtype), random(rng, (*taps, 1, image[-1]), dtype)
    strides, dilation = rng.integers(1, 3, (2, len(taps))).tolist()
    window = strides, rng.integers(2, 5, (len(taps), 2)).tolist(), dilation

    def conv(x, w):
        return depthwise(x, w, *window)

    assert_sum(on_cpu(conv)(x, w), depthwise_reference(x, w, *window), dtype, w[..., 0].size)
    assert kernel_names(conv, x, w, target="cpu") == ["depthwise"]


@pytest.mark.parametrize("image", [(3, 7, 8, 19), (6, 58, 59, 128), (6, 57, 59, 131)])
def test_depthwise_pads_after_fused_work_and_adds_to_each_result_once(rng, image):
    window = (1, 1), [(2, 1), (-1, 2)], (1, 1)

    def add(out, x, w):
        out += depthwise(x + 1, w, *window)

    x, w = random(rng, image, "i4"), random(rng, (3, 3, 1, image[-1]), "i4")
    term = depthwise_reference(x + 1, w, *window).astype("i4")
    out = random(rng, term.shape, "i4")
    wanted = out + term
    assert "depthwise" in kernel_names(add, out, x, w, target="cpu")
    on_cpu(add)(out, x, w)
    assert_same(out, wanted)
    assert_same(on_cpu(lambda x, w: depthwise(x + 1, w, *window))(x, w), term)


def mixed(x, w):
    """Has a kernel of each kind."""
    y = np.tanh(nbx.conv_general_dilated(x, w, (1, 1), "SAME")).reshape(len(x) * len(w), -1)
    z = np.exp(y @ y.T)
    return z / z.sum(1, keepdims=True), np.cumsum(y, 1), y.argmax(0), w[..., 0, :] @ w[0, 0]


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_the_thread_count_changes_no_bit(rng, monkeypatch, threads):
    args = random(rng, (5, 7, 23, 29), "f4"), random(rng, (19, 7, 3, 3), "f4")
    args = tuple(x / 16 for x in args)
    wanted = on_cpu(mixed)(*args)
    assert_same(nbx.jit(mixed, target=cpu_with(threads=threads))(*args), wanted, ulps=0)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_kernels_compile_for_aarch64(dtype):
    kernels = []

    class Arm(CpuTarget):
        machine = Cpu(vector_bytes=16, registers=32)

        def code(self, kernel, stage):
            kernels.append(kernel)
            return ""

    shapes = (nbx.ShapeDtypeStruct(x, dtype) for x in ((8, 7, 130, 130), (19, 7, 3, 3)))
    nbx.jit(mixed, target=Arm()).lower(*shapes).as_text("asm")
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu"
    machine = binding.Target.from_triple(triple).create_target_machine("neoverse-n1", opt=1)
    modules = (binding.parse_assembly(str(llvm_module(x, "kernel", triple))) for x in kernels)
    assembly = dict(
        zip((x.name for x in kernels), map(machine.emit_assembly, modules), strict=True)
    )
    products = {"f4": "conv", "c16": "winograd"}[dtype], "matmul_blocked"
    assert all("fmla\tv" in assembly[name] for name in products)


NARROW = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
    "sse": {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"},
}


def test_the_code_uses_the_vectors_that_it_is_given(rng):
    width = nbx.get_target("cpu").machine.vector_bytes
    x, y = random(rng, (67, 301), "f4"), random(rng, (301, 67), "f4")
    assert_sum(on_cpu(np.matmul)(x, y), widened(x) @ widened(y), "f4", 301)
    if platform.machine() == "x86_64":
        assembly = on_cpu(np.matmul).lower(x, y).as_text("asm")
        registers = {16: "%xmm", 32: "%ymm", 64: "%zmm"}
        assert max(size for size, name in registers.items() if name in assembly) == width


@x86
@pytest.mark.parametrize("unit", NARROW)
def test_narrower_vectors(unit):
    assert_tests_pass(
        __file__, "-k", "it_is_given or ragged or (every_kind and f4 and SLIDING)", **NARROW[unit]
    )


@x86
@pytest.mark.slow
@pytest.mark.parametrize("unit", NARROW)
def test_all_kernels_with_narrower_vectors(unit):
    files = [f"tests/kernels/test_{name}.py" for name in ("conv", "matmul", "reduce")]
    files += ["tests/ir/test_maths.py", "tests/compiler/test_fusion.py"]
    assert_tests_pass("--target", "cpu", *files, **NARROW[unit])
    assert_tests_pass(__file__, "-k", "not narrower", **NARROW[unit])


def halvings(x):
    return nbx.while_loop(lambda s: s[0] > 0.1, lambda s: (s[0] / 2, s[1] + 1), (abs(x), 0))[1]


def smoothed(x):
    return nbx.conv_general_dilated(x, np.ones((1, 1, 2), "f4"), (1,), "VALID")


WEIGHTS = np.linspace(-1, 1, 16 * 16, dtype="f4").reshape(16, 16)
SOME = (400, 401, 512, 777)


@pytest.mark.parametrize(
    ("function", "reference", "row", "batches"),
    [
        (softmax, None, (777,), SOME),
        (np.tanh, None, (48,), SOME),
        (np.sort, None, (37,), (401, 403, 777)),
        (lambda x: x.max(1), None, (300,), SOME),
        (lambda x: x.max(1), None, (70,), (15001, 15003, 17777)),
        (lambda x: x @ x, None, (9, 9), SOME),
        (lambda x: x @ WEIGHTS, None, (16,), (940, 929, 971, 960, 5040)),
        (nbx.vmap(halvings), lambda x: np.maximum(0, np.ceil(np.log2(abs(x) / 0.1))).astype(int),
         (), (4099, 5001, 8191)),
        (nbx.vmap(lambda x: nbx.fori_loop(0, 9, lambda i, v: v * x, x)), lambda x: x**10,
         (3,), (2001, 2513, 7777)),
        (smoothed, lambda x: x[..., 1:] + x[..., :-1], (1, 2000), (77, 101, 127)),
    ],
)  # fmt: skip
def test_a_new_batch_size_reuses_the_machine_code(
    rng, monkeypatch, function, reference, row, batches
):
    for batch in batches:
        x = random(rng, (batch, *row), "f4")
        # The longest products have 16 terms of order 1, which may cancel.
        assert_same(on_cpu(function)(x), (reference or function)(x), scale=np.sqrt(16))
        monkeypatch.setattr("nbx.targets.cpu.codegen.load_for_host", None)


def test_code_with_32_bit_indices_is_not_reused_for_a_huge_array():
    def symbol(length):
        b, array = Builder(), Buffer(np.dtype(np.int64), length)
        for task in b.tasks(length // 4):
            b.store(array, (task * 4 + lanes(4)) // 3, b.position(task, np.int64))
        return listing(b.finish("scatter", length), size_class).symbol

    assert symbol(1 << 22) == symbol(1 << 31) != symbol(1 << 32)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((301, 131), "f8"), ((2, 259, 4500), "f4"), ((1030, 67), "c16")]
)
def test_columns_that_are_folded_in_bands(rng, shape, dtype):
    x = random(rng, shape, dtype)
    total, best = on_cpu(lambda x: (x.sum(-2), x.real.argmax(-2)))(x)
    assert_sum(total, x.sum(-2, np.result_type(x, np.longdouble)), dtype, shape[-2])
    assert_same(best, x.real.argmax(-2))
    assert_same(nbx.jit(lambda x: x.sum(-2), target=cpu_with(threads=64))(x), total, ulps=0)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1"])
def test_a_search_in_each_lane_finds_the_first_tie_or_nan(rng, dtype):
    def extremes(points, centres):
        gaps = abs(points[:, None] - centres).sum(-1, dtype=dtype)
        return gaps.argmin(1), gaps.argmax(1)

    points, centres = (rng.integers(0, 4, (n, 2)).astype(dtype) for n in (101, 70))
    if dtype != "i1":
        points[::5, 0], centres[[40, 66], 0] = np.inf, np.inf
    with np.errstate(invalid="ignore"):
        assert_same(on_cpu(extremes)(points, centres), extremes(points, centres))


def test_a_long_mapped_loop_on_many_vectors_at_once(rng):
    def orbit(x, loop=nbx.fori_loop):
        return loop(0, 1000, lambda _, v: 3.9 * v * (1 - v), x)

    x = rng.random(30_011)
    want = orbit(x, lambda start, stop, step, v: reduce(lambda v, n: step(n, v), range(stop), v))
    assert_same(on_cpu(nbx.vmap(orbit))(x), want, ulps=0)
