"""A test that takes `target` runs on every target present, a real GPU included."""

import hypothesis
import numpy as np
import pytest

import nbx
from nbx.errors import TargetError

_quick = hypothesis.settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.register_profile("quick", _quick)
hypothesis.settings.register_profile("thorough", _quick, max_examples=400, derandomize=False)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--target", help="run only the cross-target tests, and only on this target")


def _targets_present():
    try:
        nbx.get_target("cuda")
    except TargetError:
        return ["cpu", "cuda-sim"]
    return ["cpu", "cuda-sim", "cuda"]


def pytest_configure(config):
    chosen = config.getoption("--target")
    try:
        config.targets = [nbx.get_target(chosen).name] if chosen else _targets_present()
    except TargetError as error:
        raise pytest.UsageError(error.args[0]) from None


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        metafunc.parametrize("target", metafunc.config.targets)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [name for name in metafunc.config.targets if name != "cpu"])


def pytest_collection_modifyitems(config, items):
    if config.getoption("--target"):
        items[:] = [item for item in items if {"target", "gpu"} & set(item.fixturenames)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)
