"""The real launch paths, against the stand-in drivers, and other runs that need a new process."""

import ctypes
import sys

import pytest

from nbx.targets.gpu.rocm import driver as hip
from tests.processes import assert_tests_pass
from tests.standin import hip_header
from tests.standin.prototypes import callback_type

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="a stand-in is an ELF library")
STAND_INS = ("-p", "tests.standin.plugin")


def test_hips_functions_are_bound_as_its_header_declares_them():
    def form(ctype):
        if hasattr(ctype, "contents") or ctype._type_ in "Pz":
            return "pointer"
        return ctypes.sizeof(ctype), ctype(-1).value < 0

    for function in hip.FUNCTIONS.values():
        declared = callback_type(hip_header.FUNCTIONS[function.symbol][1])._argtypes_
        assert list(map(form, function.types)) == list(map(form, declared)), function.symbol
    offsets = {name: getattr(hip.Properties, name).offset for name in hip_header.PROPERTY_OFFSETS}
    assert offsets == hip_header.PROPERTY_OFFSETS
    assert ctypes.sizeof(hip.Properties) == hip_header.PROPERTIES_BYTES
    offsets = {name: getattr(hip.KernelNode, name).offset for name in hip_header.NODE_OFFSETS}
    assert offsets == hip_header.NODE_OFFSETS


@on_linux
@pytest.mark.parametrize("name", ["first_use", "launch_path", "residence"])
def test_with_the_stand_ins(name):
    assert_tests_pass(*STAND_INS, f"tests/standin/{name}.py")


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("name", ["cuda", "rocm"])
def test_everything_that_gpu_check_runs(name):
    assert_tests_pass(*STAND_INS, "--target", name)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"], ids=["waves of 64", "waves of 32"])
def test_everything_at_each_wave_width(arch):
    assert_tests_pass("--target", "rocm-sim", "--arch", arch)
