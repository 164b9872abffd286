"""The vendors' libraries as an installation may leave them: of mixed versions, or twice over."""

import os
import sys
import tomllib

import pytest

import nbx
from nbx.errors import TargetError
from tests.processes import ROOT, python, target_error
from tests.standin import library

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="ROCm runs on Linux")


@pytest.fixture
def toolkit():
    pytest.importorskip("numba_cuda")
    return pytest.importorskip("nbx.targets.gpu.cuda.toolkit")


def ptx():
    target = nbx.get_target("cuda", arch="sm_80")
    return nbx.jit(abs, target=target).lower(nbx.ShapeDtypeStruct([4], "f4")).as_text("asm")


def test_nvvms_release_is_that_of_the_ptx_that_nbx_gets(toolkit):
    assert "release {}.{},".format(*toolkit.compiler_release()) in ptx()


@pytest.mark.parametrize("linker", [(13, 0), (12, 9)])
def test_an_nvjitlink_older_than_nvvm_is_refused(linker, toolkit, monkeypatch):
    monkeypatch.setattr(toolkit, "compiler_release", lambda: (13, 5))
    monkeypatch.setattr(toolkit, "linker_release", lambda: linker)
    with pytest.raises(
        TargetError, match=r'NVVM 13\.5; run: pip install "nvidia-nvjitlink>=13\.5,'
    ):
        nbx.get_target("cuda", arch="sm_80")


@pytest.mark.parametrize("linker", [(13, 0), (13, 5), (13, 10)])
def test_an_nvjitlink_as_new_as_nvvm_is_taken(linker, toolkit, monkeypatch):
    monkeypatch.setattr(toolkit, "compiler_release", lambda: (13, 0))
    monkeypatch.setattr(toolkit, "linker_release", lambda: linker)
    assert nbx.get_target("cuda", arch="sm_80").gpu.arch == "sm_80"


def test_a_driver_needs_only_the_toolkits_major_version(toolkit, monkeypatch):
    monkeypatch.setattr(toolkit, "linker_release", lambda: (13, 5))
    for version in (13_000, 14_010):
        toolkit.check_driver(version)
    with pytest.raises(TargetError, match=r"CUDA 12\.8, but the toolkit is 13\.5.*\[cuda12\]"):
        toolkit.check_driver(12_080)


REFUSE_CUDA_CORE = """
import sys
class Finder:
    def find_spec(name, *rest):
        if name == "cuda.core":
            raise ImportError("cuda.core needs later bindings. Here is much more about that.")
sys.meta_path.insert(0, Finder)
"""


def test_bindings_that_cuda_core_refuses(toolkit, tmp_path):
    lower = "nbx.jit(abs, target=nbx.get_target('cuda', arch='sm_80')).lower(np.ones(4))"
    message = target_error(f"{lower}.as_text('asm')", REFUSE_CUDA_CORE, NBX_CACHE_DIR=str(tmp_path))
    assert "(cuda.core needs later bindings); in the nbx folder, run: pip install" in message


def test_each_extra_takes_its_linker_from_its_compilers_toolkit():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extra, major in [("cuda", 13), ("cuda12", 12)]:
        compiler, *others = project["optional-dependencies"][extra]
        assert compiler.startswith(f"numba-cuda[cu{major}]")
        assert f"cuda-toolkit[nvjitlink]=={major}.*" in others


# HIP


def hip(folder, name="libamdhip64.so"):
    (folder / "lib").mkdir(parents=True)
    return library.write(folder / "lib" / name, {})


def chosen_hip(first="", **environment):
    lines = ["import ctypes", "from nbx.targets.gpu.rocm.toolkit import *", first]
    return python("-c", "\n".join([*lines, "print(hip_library()._name)"]), **environment)


@on_linux
@pytest.mark.parametrize("name", ["libamdhip64.so", "libamdhip64-5e2a9c1f.so.6.3"])
def test_a_hip_that_is_loaded_is_used_whatever_its_name(name, tmp_path):
    theirs = hip(tmp_path / "a wheel", name)
    hip(tmp_path / "rocm", "libamdhip64.so.7")
    assert chosen_hip(f"ctypes.CDLL({theirs!r})", ROCM_PATH=str(tmp_path / "rocm")) == theirs


@on_linux
def test_pytorchs_hip_is_used_before_pytorch_is_imported(tmp_path):
    theirs, other = hip(tmp_path / "torch"), hip(tmp_path / "rocm")
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('imported')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    assert chosen_hip(PYTHONPATH=path, ROCM_PATH="") == theirs
    assert chosen_hip(PYTHONPATH=path, ROCM_PATH=str(tmp_path / "rocm")) == other


@on_linux
def test_a_second_hip_is_noticed_when_a_module_brings_it(tmp_path):
    ours, theirs = hip(tmp_path / "rocm", "libamdhip64.so.7"), hip(tmp_path / "torch")
    setup = f"""
import ctypes
from nbx.targets.gpu.rocm.toolkit import require_one_runtime
ctypes.CDLL({ours!r}), require_one_runtime(1), ctypes.CDLL({theirs!r})
try: require_one_runtime(2)
except Exception as error: print(error)
"""
    message = python("-c", setup)
    assert all(part in message for part in (ours, theirs, "import PyTorch before"))
