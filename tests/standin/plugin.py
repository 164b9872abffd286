"""A pytest plugin that installs the stand-in, and fails any test that misuses the driver."""

import pytest

from nbx.targets.cuda.target import CudaTarget
from tests.standin.driver import Driver

_driver = Driver()
_driver.install()
_compile = CudaTarget.binary


def _compile_and_record(target, kernel):
    binary = _compile(target, kernel)
    _driver.kernels[binary.entry] = kernel
    return binary


CudaTarget.binary = _compile_and_record


def pytest_report_header():
    return "cuda: a stand-in driver and the simulator, not a GPU"


@pytest.fixture(autouse=True)
def standin():
    _driver.reset()
    yield _driver
    assert not _driver.complaints
    assert not _driver.memory, "device memory leaked"
    assert not any(_driver.stacks.values()), "a context was left current"
    assert set(_driver.modules) == {module for module, *_ in _driver.functions.values()}
