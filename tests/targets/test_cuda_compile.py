"""NVIDIA's real compilers build the kernels for real architectures. Nothing here runs on a GPU."""

import re
import sys

import numpy as np
import pytest

import nbx
from nbx.errors import TargetError
from tests.processes import python, target_error
from tests.programs.samples import KINDS, arrays, draws, every_full_size_case, kind
from tests.standin import cubin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pip has the compilers for Linux")
every_arch = pytest.mark.parametrize("arch", ["sm_80", "sm_90"])


def lower(function, args, arch="sm_90"):
    return nbx.jit(function, target=nbx.get_target("cuda", arch=arch)).lower(*args)


def ptx(function, args):
    return lower(function, args).as_text("asm")


def assert_compiles(function, args, arch):
    """Each cubin is for `arch`, and has one entry that fits its launches. Gives their names."""
    program = lower(function, args, arch)._staged.program
    assert program.kernels
    for kernel in program.kernels:
        binary = program.target.binary(kernel)
        image = cubin.read(binary.image)
        assert (image.arch, list(image.entries)) == (arch, [binary.entry])
        entry = image.entries[binary.entry]
        assert entry.code_bytes
        assert entry.parameter_sizes == [8] * (1 + len(kernel.parameters) + len(kernel.arguments))
        assert {launch.block for launch in program.target.launches(kernel)} == {entry.max_threads}
    return {kernel.name for kernel in program.kernels}


@every_arch
def test_random_numbers(arch):
    assert_compiles(nbx.vmap(draws), [np.arange(10_000)], arch)


@every_arch
@every_full_size_case
def test_case_at_full_size(case, args, arch):
    assert_compiles(case.function, args, arch)


@every_arch
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_kernel(name, dtype, arch):
    assert name in assert_compiles(*kind(name, dtype), arch)


@pytest.mark.parametrize("arch", ["sm_75", "sm_100", "sm_120"])
def test_the_oldest_and_newest_architectures(arch):
    assert_compiles(*kind("reduce_rows", "f8"), arch)


@every_arch
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_transcendental_functions(dtype, arch):
    def function(x, y):
        total = np.exp(x) + np.log(x) + np.sin(x) + np.tanh(x) + np.arctan(x) + np.sqrt(x) + x**y
        return total if x.dtype.kind == "c" else total + x % y + x // y + np.ceil(x)

    assert_compiles(function, arrays(dtype, (100,), (100,)), arch)


@pytest.mark.slow
def test_more_buffers_than_fit_in_the_parameters():
    text = ptx(lambda *terms: sum(terms), arrays("i4", *[(8,)] * 1001))
    assert all(entry.count(".param") <= 512 for entry in re.findall(r"\.entry[^)]*", text))
    assert len(re.findall(r"ld\.global(\.nc)?\.u32", text)) >= 1001


def test_offsets_past_32_bits_are_computed_in_64():
    text = ptx(np.negative, arrays("i1", (2**40,)))
    assert "%ctaid.y" in text
    assert "cvt.u32.u64" not in text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("map", set()),
        ("reduce_columns", {"st.shared", "ld.shared", "bar.sync"}),
        ("reduce_rows", {"st.shared", "ld.shared", "bar.sync", "shfl.sync.bfly"}),
        ("matmul_tiled", {"cp.async", "ld.shared", "bar.sync", "fma.rn"}),
        ("conv_tiled", {"cp.async", "ld.shared", "bar.sync", "fma.rn"}),
    ],
)
def test_instructions(name, expected):
    text = ptx(*kind(name, "f4"))
    notable = {"st.shared", "ld.shared", "bar.sync", "shfl.sync.bfly", "fma.rn", "cp.async"}
    assert {name for name in (*notable, ".local") if name in text} == expected


@pytest.mark.parametrize("bits", [32, 64])
def test_elementwise_arithmetic_rounds_as_numpy_does(bits):
    text = ptx(lambda a, b, c: (a * b + c) / np.sqrt(a), arrays(f"float{bits}", *[(100,)] * 3))
    # The assembler may fuse a product that has no rounding mode of its own.
    assert all(f"{op}.rn.f{bits}" in text for op in ("mul", "div", "sqrt"))
    assert not re.search(rf"fma\.|mul\.f{bits}|\.ftz|\.approx", text)


def test_the_assemblers_complaint_is_reported():
    from nbx.targets.gpu.cuda import toolkit

    with pytest.raises(TargetError, match=r"(?s)nvJitLink failed for sm_90.*nonsense"):
        toolkit.link(ptx(*kind("map", "f4")).replace("ret;", "nonsense;"), "sm_90")


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"arch": "hopper"}, 'such as "sm_90"'),
        ({"arch": 90}, 'such as "sm_90"'),
        ({"arch": "sm_35"}, "cannot compile for sm_35.*sm_80, "),
        *(
            ({"arch": "sm_90", "max_grid": grid}, "three sizes from 1 up to")
            for grid in [7, "abc", (1, 1), (0, 1, 1), (1, 65536, 1), (1.5, 1, 1)]
        ),
    ],
)
def test_bad_options(options, fix):
    with pytest.raises(TargetError, match=fix) as caught:
        nbx.get_target("cuda", **options)
    assert len(caught.value.args[0]) < 250
    assert caught.value.location.file == __file__


# What depends on the state of a new process


TARGET = "nbx.get_target('cuda', arch='sm_90')"
COMPILE = f"nbx.jit(np.negative, target={TARGET}).lower(np.ones(4)).as_text('asm')"


def test_nbx_on_the_cpu_loads_no_gpu_package():
    call = "nbx.jit(np.negative, target='cpu')(np.ones(4))"
    loaded = python("-c", f"import sys, nbx, numpy as np; {call}; print(*sys.modules)").split()
    assert "nbx" in loaded
    gpu = ("cuda.", "numba.cuda", "numba_cuda", "nvidia", "nbx.targets.gpu.cuda")
    assert [name for name in loaded if name.startswith(gpu)] == []


@pytest.mark.parametrize("first", ["", "import numba.cuda"])
def test_numpy_without_row_stack(first, tmp_path):
    """NumPy 2.5 removed it. Numba itself wants it only under earlier versions."""
    lines = [
        "import numpy as np, numba.np.arrayobj",
        "vars(np).pop('row_stack', None)",
        first,
        "import nbx",
        f"print('.entry' in {COMPILE}, hasattr(np, 'row_stack'))",
    ]
    assert python("-c", "\n".join(lines), NBX_CACHE_DIR=str(tmp_path)) == "True False"


def test_no_gpu():
    message = target_error(
        "nbx.jit(np.negative, target='cuda')(np.ones(4))", CUDA_VISIBLE_DEVICES=""
    )
    assert re.match('no CUDA GPU is available.*target="cpu".*arch="sm_90"', message)


@pytest.mark.parametrize("module", ["numba_cuda", "cuda.bindings"])
def test_a_missing_package(module):
    message = target_error(TARGET, f"import sys; sys.modules[{module!r}] = None")
    assert 'pip install ".[cuda]"' in message


HIDE_LIBRARY = """
from cuda import pathfinder
def load(name, load=pathfinder.load_nvidia_dynamic_lib):
    if name.lower() == {!r}.lower():
        raise pathfinder.DynamicLibNotFoundError(name)
    return load(name)
pathfinder.load_nvidia_dynamic_lib = load
"""


@pytest.mark.parametrize("library", ["NVVM", "nvJitLink", "NVRTC"])
def test_a_missing_library(library):
    message = target_error(TARGET, HIDE_LIBRARY.format(library))
    assert re.search(rf'{library} library.*pip install "\.\[cuda\]"', message)


def test_numbas_own_simulator_is_on(tmp_path):
    assert "unset it" in target_error(
        COMPILE, NUMBA_ENABLE_CUDASIM="1", NBX_CACHE_DIR=str(tmp_path)
    )


def test_a_second_process_finds_the_cubin_on_disk(tmp_path):
    source = f"import sys, nbx, numpy as np; print({COMPILE}, 'numba.cuda' in sys.modules)"
    first, second = (python("-c", source, NBX_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert ".entry" in first
    assert (first.removesuffix("True"), second[-5:]) == (second[:-5], "False")
