"""LLVM and LLD build the kernels for real AMD architectures. Nothing here runs on a GPU."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.special

import nbx
from nbx.errors import TargetError
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.index import Index, Var, lanes
from nbx.ir.loops import Buffer, Cell
from nbx.targets.gpu.rocm import codegen, toolkit
from nbx.targets.gpu.rocm.capabilities import ARCHITECTURES
from tests.processes import target_error
from tests.programs.samples import KINDS, arrays, draws, every_full_size_case, kind
from tests.standin import code_object

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ROCm is for Linux")
every_arch = pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100"])
I32 = np.dtype(np.int32)


def lower(function, args, arch="gfx942"):
    return nbx.jit(function, target=nbx.get_target("rocm", arch=arch)).lower(*args)


def assert_links(kernel, arch):
    """The code object is for `arch`, with one entry that fits its launches. Gives its metadata."""
    target = nbx.get_target("rocm", arch=arch)
    binary = target.binary(kernel)
    image = code_object.read(binary.image)
    assert (image.arch, list(image.entries)) == (arch, [binary.entry])
    entry, (metadata,) = image.entries[binary.entry], image.kernels
    assert entry.code_bytes
    words = 1 if binary.needs_table else len(kernel.parameters) + len(kernel.arguments)
    assert entry.parameter_sizes == [8] * (1 + words)
    assert {launch.block for launch in target.launches(kernel)} == {entry.max_threads}
    assert metadata[".wavefront_size"] == target.machine.warp
    assert metadata[".group_segment_fixed_size"] <= target.machine.shared_bytes
    return metadata


def assert_compiles(function, args, arch):
    """Gives the metadata of each kernel, by name."""
    kernels = lower(function, args, arch)._staged.program.kernels
    assert kernels
    return {kernel.name: assert_links(kernel, arch) for kernel in kernels}


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_random_numbers(arch):
    assert_compiles(nbx.vmap(draws), [np.arange(10_000)], arch)


@every_arch
@every_full_size_case
def test_case_at_full_size(case, args, arch):
    found = assert_compiles(case.function, args, arch)
    assert not any(metadata[".private_segment_fixed_size"] for metadata in found.values()), (
        "a spill"
    )


@every_arch
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_kernel(name, dtype, arch):
    assert name in assert_compiles(*kind(name, dtype), arch)


@pytest.mark.parametrize(
    ("dtype", "arch"),
    [("bool", "gfx90a"), ("int8", "gfx1100"), ("uint64", "gfx942"), ("float16", "gfx1100")],
)
@pytest.mark.parametrize("name", KINDS)
def test_other_dtypes(name, dtype, arch):
    assert assert_compiles(*kind(name, dtype), arch)


def _histogram(x):
    totals = np.zeros(9, x.dtype)
    np.add.at(totals, x.real.astype(int) % 9, x)
    return totals


def _shrunk(x):
    return nbx.while_loop(lambda y: abs(y).max() > 1, lambda y: y / 2, x)


def _block_product(x):
    def kernel(a, out):
        out[...] = a[...] @ a[...].T

    spec = nbx.BlockSpec((16, 16), lambda i, j: (i, j))
    return nbx.kernel_call(kernel, x, grid=(4, 3), in_specs=[spec], out_specs=spec)(x)


_PROGRAMS = {
    "sort": np.sort,
    "gather": lambda x: x[x.real.argmax(1), ::2],
    "scatter": _histogram,
    "rows": lambda x: x / np.exp(x).sum(1, keepdims=True),
    "loop": _shrunk,
    "mapped loop": nbx.vmap(_shrunk),
    "solve": lambda x: np.linalg.inv(x.reshape(-1, 4, 4)),
    "blocks": _block_product,
}


@every_arch
@pytest.mark.parametrize("name", _PROGRAMS)
def test_each_kind_of_program(name, arch):
    dtype = {"gfx90a": "float64", "gfx942": "complex128", "gfx1100": "float32"}[arch]
    assert_compiles(_PROGRAMS[name], arrays(dtype, (64, 48)), arch)


def test_every_architecture():
    for arch in ARCHITECTURES:
        assert_compiles(lambda x: x.sum(1), arrays("i4", (4, 600)), arch)


@every_arch
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maths_needs_no_library(dtype, arch):
    def function(x, y):
        total = np.exp(x) + np.sin(x) + np.cos(y) + np.tan(x) + np.sqrt(x) + x**y + x % y
        return total + np.ceil(x) + scipy.special.gammaln(x)

    assert_compiles(function, arrays(dtype, (31,), (31,)), arch)


@every_arch
def test_arguments_private_buffers_loops_and_vectors(arch):
    b, x, count, step = Builder(), Buffer(I32, 256), Cell(I32, 1), Var(1000)
    table = Buffer(I32, 400, private=True)
    for _, thread in b.grid(1, 64):
        b.set(count, b.position(Index.of(step), I32))

        def again():
            b.store(table, b.index(b.get(count), table.size), b.get(count))
            b.set(count, b.get(count) + 1)
            return b.get(count) < table.size

        b.repeat(again)
        four = 4 * thread + lanes(4)
        b.store(x, four, b.load(x, four) + b.load(table, thread))
    kernel = replace(b.finish("mixed", 1), arguments=(step,))
    assert assert_links(kernel, arch)[".private_segment_fixed_size"] >= table.nbytes


def test_more_buffers_than_fit_in_the_parameters():
    b = Builder()
    for _, thread in b.grid(1, 1):
        for number in range(480):
            b.store(Buffer(I32, 1), thread, expr.const(number, I32))
    assert assert_links(b.finish("wide", 1), "gfx90a")[".kernarg_segment_size"] < 300


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
def test_a_barrier_waits_for_writes_to_shared_memory(arch):
    text = lower(lambda x: x.sum(1), arrays("f4", (4, 5000)), arch).as_text("asm")
    assert "ds_bpermute_b32" in text
    assert re.search(r"(?s)ds_(write|store)_b32.*s_waitcnt[^\n]*lgkmcnt\(0\)\s+s_barrier", text)


@every_arch
@pytest.mark.parametrize("bits", [32, 64])
def test_elementwise_arithmetic_rounds_as_numpy_does(bits, arch):
    args = arrays(f"float{bits}", *[(100,)] * 3)
    text = lower(lambda a, b, c: a * b + c, args, arch).as_text("asm")
    assert not re.search(r"v_\w*(fma|mac|mad)\w*_f(32|64)", text)
    # Mode 3 keeps subnormal inputs and results.
    assert all(f".amdhsa_float_denorm_mode_{width} 3" in text for width in ("32", "16_64"))
    assert f"v_div_fixup_f{bits}" in lower(np.divide, args[:2], arch).as_text("asm")


@pytest.mark.parametrize(
    ("where", "fault"),
    [("local", "bytes of shared memory are over"), ("private", "bytes for each thread are over")],
)
def test_limits_are_checked_before_llvm_can_end_the_process(where, fault):
    def using(nbytes):
        b, x, room = Builder(), Buffer(I32, 64), Buffer(I32, nbytes // 4, **{where: True})
        for _, thread in b.grid(1, 64):
            b.store(room, b.index(b.load(x, thread), room.size), b.load(x, thread))
            b.barrier()
            b.store(x, thread, b.load(room, thread))
        return b.finish("greedy", 1)

    assert_links(using(64 * 1024), "gfx90a")
    with pytest.raises(TargetError, match=f"kernel greedy cannot run on gfx90a: 262144 {fault}"):
        nbx.get_target("rocm", arch="gfx90a").code(using(256 * 1024), "asm")


@pytest.mark.parametrize("name", ["rocm", "rocm-sim"])
@pytest.mark.parametrize("arch", ["gfx9999", "sm_90", 942])
def test_an_unknown_architecture(name, arch):
    with pytest.raises(TargetError, match='such as "gfx90a"'):
        nbx.get_target(name, arch=arch)


def test_a_code_object_is_kept_on_disk_for_its_architecture(tmp_path, monkeypatch):
    links, link = [], toolkit.link
    monkeypatch.setenv("NBX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(toolkit, "link", lambda unlinked: links.append(1) or link(unlinked))
    (kernel,) = lower(np.negative, arrays("f4", (77,)))._staged.program.kernels
    for arch in ("gfx90a", "gfx942") * 2:
        built = codegen.compile_code_object.__wrapped__(kernel, "negative", arch)
        assert code_object.read(built.image).arch == arch
    assert len(links) == 2


def test_the_linkers_complaint_is_reported():
    with pytest.raises(TargetError, match=r"ld\.lld failed: .*kernel\.o"):
        toolkit.link(b"\x7fELF")


def test_rocms_own_linker_comes_first(tmp_path, monkeypatch):
    (tmp_path / "llvm/bin").mkdir(parents=True)
    (tmp_path / "llvm/bin/ld.lld").symlink_to(toolkit.linker())
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert toolkit.linker.__wrapped__() == str(tmp_path / "llvm/bin/ld.lld")
    monkeypatch.setattr(toolkit.shutil, "which", lambda *args, **keywords: None)
    with pytest.raises(TargetError, match=r"needs the linker ld\.lld.*ROCM_PATH"):
        toolkit.linker.__wrapped__()


def test_no_gpu():
    call = "nbx.jit(np.negative, target='rocm')(np.ones(4))"
    message = target_error(call, HIP_VISIBLE_DEVICES="-1")
    assert re.match('no ROCm GPU is available.*target="cpu".*arch="gfx942"', message)
