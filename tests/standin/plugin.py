"""A pytest plugin that installs the stand-ins, and fails any test that misuses a driver."""

import gc
import tempfile
from pathlib import Path

import pytest

import nbx
from nbx.compiler import probes
from nbx.targets.gpu.cuda.target import CudaTarget
from nbx.targets.gpu.rocm import toolkit
from nbx.targets.gpu.rocm.target import RocmTarget
from nbx.targets.gpu.runtime import target as runtime
from tests.standin.cuda import CudaStandIn
from tests.standin.hip import HipStandIn

DRIVERS = {"cuda": CudaStandIn(), "rocm": HipStandIn()}
_folder = tempfile.TemporaryDirectory()


def _record_kernels(target_class, driver):
    compile_ = target_class.binary

    def binary(target, kernel):
        compiled = compile_(target, kernel)
        driver.kernels[compiled.entry] = kernel
        return compiled

    target_class.binary = binary


toolkit.linker()  # Found now, before ROCM_PATH is changed.
for _class in (CudaTarget, RocmTarget):
    DRIVERS[_class.name].install(Path(_folder.name))
    _record_kernels(_class, DRIVERS[_class.name])


def pytest_report_header():
    return "cuda and rocm: stand-in drivers and the simulator, not GPUs"


def release(name):
    """Everything that nbx keeps for later goes back to the driver."""
    for device in runtime._opened.get(name, ()):
        with device:
            device.free_unused_memory()
    gc.freeze()  # So that the next collection need not visit the compilers' objects again.


@pytest.fixture(params=DRIVERS)
def standin(request):
    """Each driver in turn. All its memory must be given back in the end."""
    driver = DRIVERS[request.param]
    yield driver
    driver.sticky = None
    release(driver.name)
    assert not driver.memory, "device memory leaked"
    assert not driver.executables, "a graph leaked"


def start_afresh(standin):
    """The next use makes every call, from the driver's first on."""
    release(standin.name)
    runtime._opened.pop(standin.name, None)
    standin.reset()


@pytest.fixture(autouse=True, scope="session")
def _first_use_is_over():
    """So that no test counts the check's calls, or has one of them fail."""
    for name in DRIVERS:
        assert not probes.failures(nbx.get_target(name))
        release(name)


@pytest.fixture(autouse=True)
def _drivers_are_used_properly():
    for driver in DRIVERS.values():
        driver.reset()
    yield
    for driver in DRIVERS.values():
        assert not driver.complaints
        assert not driver.chosen, "a thread was left on another device"
        assert not driver.graphs
        assert set(driver.modules) == {module for module, *_ in driver.functions.values()}
    assert not DRIVERS["rocm"].uncollected
