"""What the compiled kernels hold, and how they meet memory. Nothing here runs on a GPU."""

import functools
import sys

import numpy as np
import pytest

import nbx
from benchmarks.choice import STANDARD
from benchmarks.run import GROUPS
from benchmarks.traffic import count_traffic
from tests.programs.samples import same_conv
from tests.standin import code_object, cubin

if sys.platform != "linux":
    pytest.skip("pip has the compilers for Linux", allow_module_level=True)

from benchmarks import compiled
from nbx.targets.gpu.cuda import toolkit

every_arch = pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
mostly_sm_90 = pytest.mark.parametrize(
    "arch", [pytest.param("sm_80", marks=pytest.mark.slow), "sm_90"]
)
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}


def cuda(arch):
    return nbx.get_target("cuda", arch=arch)


@functools.cache
def kernels_of(name, arch):
    return compiled.workload_kernels(WORKLOADS[name], cuda(arch))


def kernels(function, dtype, *shapes, arch="sm_90"):
    args = [nbx.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return compiled.kernels(function, args, cuda(arch))


def sass(found, arch):
    (kernel,) = found
    return compiled.Sass(cuda(arch).binary(kernel).image)


def binaries(found, arch):
    return list(map(cuda(arch).binary, found))


def spills(ptx, image, arch):
    """Spills need a stack frame. Only the assembler can say what else one holds."""
    return cubin.stack_bytes(image) and compiled.registers_and_spills(ptx, arch)[1]


@mostly_sm_90
@pytest.mark.parametrize(
    "name", [*STANDARD, *(pytest.param(name, marks=pytest.mark.slow) for name in GROUPS["odd"])]
)
def test_no_workload_spills_or_strays_into_float64(name, arch):
    is_single = all(x.dtype == np.float32 for x in compiled.signature(WORKLOADS[name]))
    for binary in binaries(kernels_of(name, arch), arch):
        assert not spills(binary.ptx, binary.image, arch)
        # The sine of a huge angle needs an array. No other standard workload uses the stack.
        assert ".local" not in binary.ptx or name == "haversine" or name not in STANDARD
        assert not (is_single and ".f64" in binary.ptx)


def test_those_checks_can_fail():
    (widening,) = binaries(kernels(lambda x: x * np.float64(0.1), "f4", (99,)), "sm_90")
    assert ".f64" in widening.ptx
    (product,) = binaries(kernels_of("gemm_i32", "sm_90"), "sm_90")
    cramped = product.ptx.replace(".maxntid", ".maxnreg 32\n.maxntid")
    assert spills(cramped, toolkit.link(cramped, "sm_90"), "sm_90")


@every_arch
@pytest.mark.parametrize(("name", "least"), [("gemm_f32", 0.8), ("conv2d_3x3", 0.7)])
def test_main_loops_are_mostly_multiply_adds(name, least, arch):
    code = sass(kernels_of(name, arch), arch)
    assert code.share_of_main_loop("FFMA") >= least
    assert code.count(r"LDGSTS\.E.*\.128") == code.count("LDG(STS)?\\.") > 0
    assert code.count(r"STG\.E\.128") == code.count("STG") > 0


def dot(precision):
    return lambda x, y: nbx.dot_general(x, y, ((1, 0), ((), ())), precision)


MATRICES, IMAGES = [(2048, 256), (256, 2048)], [(64, 56, 56, 64), (3, 3, 64, 64)]
ON_TENSOR_CORES = {
    "float16": (np.matmul, "f2", MATRICES, r"HMMA\.16816\.F32"),
    "float16 convolution": (same_conv, "f2", IMAGES, r"HMMA\.16816\.F32"),
    "float64": (np.matmul, "f8", MATRICES, "DMMA"),
    "complex128": (np.matmul, "c16", MATRICES, "DMMA"),
    "int8": (np.matmul, "i1", MATRICES, r"IMMA\.16832\.U8"),
    "int32 convolution": (same_conv, "i4", IMAGES, r"IMMA\.16832\.U8"),
    "tf32": (dot("high"), "f4", MATRICES, r"HMMA\.1688\.F32\.TF32"),
}


@every_arch
@pytest.mark.parametrize("case", ON_TENSOR_CORES)
def test_tensor_cores(case, arch):
    function, dtype, shapes, opcode = ON_TENSOR_CORES[case]
    found = kernels(function, dtype, *shapes, arch=arch)
    code = sass(found, arch)
    assert code.count(opcode)
    assert not code.count("[FD]FMA")
    assert not code.count("STL")
    if arch == "sm_90" or dtype in ("f8", "c16"):  # Only these have other layouts on sm_80.
        # A fragment's row of narrow results does not fill a sector.
        least = 0.75 if np.dtype(dtype).itemsize < 4 else 0.85
        assert_coalesced_and_free_of_conflicts(found, arch, least)


@pytest.mark.parametrize(("dtype", "arch"), [("f4", "sm_90"), ("f2", "sm_75")])
def test_plain_tiles(dtype, arch):
    code = sass(kernels(dot(None), dtype, (512, 512), (512, 512), arch=arch)[:1], arch)
    assert code.count("FFMA")
    assert not code.count(".MMA")


@every_arch
@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "c16"])
def test_elementwise_kernels_move_128_bits(dtype, arch):
    shapes = (4096, 1024), (1024,)
    code = sass(kernels(lambda x, y: x * y + x, dtype, *shapes, arch=arch), arch)
    assert code.count(r"(LDG|STG)\.E\.128") == code.count("LDG|STG") == 3


@mostly_sm_90
@pytest.mark.parametrize(
    "name", ["gelu", "haversine", "softmax", "layer_norm", "vector_dot", "reduce_pair", "gemv"]
)
def test_workloads_that_wait_for_memory_load_128_read_only_bits(name, arch):
    code = sass(kernels_of(name, arch)[:1], arch)
    tables = name == "haversine" and code.count(r"LDG\.E\.64\.CONSTANT")  # For huge angles.
    assert code.count(r"LDG\.E\.128\.CONSTANT$") == code.count("LDG") - tables > 0


def assert_coalesced_and_free_of_conflicts(found, arch, least=0.85):
    for kernel in found:
        traffic = count_traffic(cuda(arch).gpu, kernel, kernel.tasks // 2)
        assert traffic.coalescing >= least
        assert traffic.sector_use >= 0.95
        assert not traffic.conflicts


@mostly_sm_90
@pytest.mark.parametrize("name", STANDARD)
def test_workloads_are_coalesced_and_free_of_conflicts(name, arch):
    assert_coalesced_and_free_of_conflicts(kernels_of(name, arch), arch)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "product",
    [lambda x, y: y.T @ y, lambda x, y: x @ x.T, lambda x, y: (x @ y).T.copy()],
    ids=["left", "right", "result"],
)
def test_transposed_products_are_too(product, dtype):
    assert_coalesced_and_free_of_conflicts(kernels(product, dtype, *MATRICES), "sm_90", 0.7)


@pytest.mark.parametrize(
    ("function", "least"),
    [
        (lambda x: x.T + x, 0.75),
        (lambda x: x.sum(0), 1),
        (lambda x: x.sum(), 1),
        (lambda x: x.reshape(64, -1, 64).max(1), 1),
        (lambda x: nbx.associative_scan(np.add, x, axis=0), 1),
        (lambda x: nbx.associative_scan(np.add, x, axis=1), 1),
    ],
    ids=["transpose", "columns", "all", "middle axis", "scan of columns", "scan of rows"],
)
def test_other_walks_through_memory_are_too(function, least):
    found = kernels(function, "f4", (4096, 4096))
    assert_coalesced_and_free_of_conflicts(found[:1], "sm_90", least)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
@pytest.mark.parametrize(("dtype", "bits"), [("f4", 32), ("f8", 64), ("c8", 32), ("c16", 64)])
def test_amds_matrix_cores(dtype, bits, arch):
    product = nbx.jit(np.matmul, target=nbx.get_target("rocm", arch=arch))
    text = product.lower(*(nbx.ShapeDtypeStruct(shape, dtype) for shape in MATRICES)).as_text("asm")
    assert f"v_mfma_f{bits}_16x16x4" in text
    assert f"v_fma_f{bits}" not in text


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
@pytest.mark.parametrize("name", STANDARD)
def test_on_amd_no_workload_spills_and_each_is_coalesced(name, arch):
    target = nbx.get_target("rocm", arch=arch)
    for kernel in compiled.workload_kernels(WORKLOADS[name], target):
        (metadata,) = code_object.read(target.binary(kernel).image).kernels
        assert not metadata[".private_segment_fixed_size"]
        assert count_traffic(target.gpu, kernel, kernel.tasks // 2).coalescing >= 0.8


def test_large_tiles_get_shared_memory_with_the_launch():
    (product,) = binaries(kernels_of("gemm_f32", "sm_90"), "sm_90")
    assert product.dynamic_bytes > 48 * 1024
    assert ".extern .shared" in product.ptx


def test_what_a_kernel_writes_is_not_read_as_constant():
    def add_to(x, y):
        x += y

    code = sass(kernels(add_to, "f4", (1 << 20,), (1 << 20,)), "sm_90")
    assert (code.count(r"LDG.*CONSTANT"), code.count("LDG")) == (1, 2)
