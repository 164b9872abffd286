"""A test that takes `target` runs on every target present, a real GPU included."""

import gc
import os

import hypothesis
import numpy as np
import pytest

import nbx
from nbx.errors import TargetError
from nbx.targets import lookup
from nbx.transforms import interpreting
from tests.support import slow_for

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

# Compiling makes millions of short-lived objects, and the default would collect after every 700.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--target", help="run only the cross-target tests, and only on this target")
    parser.addoption("--arch", help="the architecture of the simulator that --target names")


def pytest_configure(config):
    os.environ.setdefault("NBX_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "nbx"))
    chosen, arch = config.getoption("--target"), config.getoption("--arch")
    if arch:
        if chosen not in lookup.SIMULATED:
            raise pytest.UsageError("--arch needs a simulator as the --target")
        lookup.SIMULATED[chosen] = arch
    try:
        found = [nbx.get_target(chosen)] if chosen else lookup.devices()
    except TargetError as error:
        raise pytest.UsageError(error.args[0]) from None
    config.addinivalue_line("markers", "xdist_group(name): tests for one worker")
    config.targets = [chosen] if chosen else list(dict.fromkeys(target.name for target in found))


class _OptionalModule(pytest.Module):
    """A GPU's machine may lack a package, such as Dask, that only some of the tests need."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if isinstance(missing := error.__cause__, ModuleNotFoundError):
                pytest.skip(f"needs {missing.name}", allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    if parent.config.getoption("--target"):
        return _OptionalModule.from_parent(parent, path=module_path)


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("slow_on")
    slow = marker.args if marker else ()
    names = metafunc.config.targets
    for fixture, chosen in [("target", names), ("gpu", [name for name in names if name != "cpu"])]:
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, slow_for(chosen, slow))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--target"):
        items[:] = [item for item in items if {"target", "gpu"} & set(item.fixturenames)]
    # The simulators share machine code within a process, so one worker takes all of a test.
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}.{item.originalname}"))


def pytest_collection_finish():
    gc.freeze()  # Modules and tests last until the end, so no collection need visit them.


@pytest.fixture(autouse=True)
def _compiled(request, monkeypatch):
    """Plain Python gives right answers too, so a test must be marked to get them that way."""
    if request.node.get_closest_marker("may_fall_back"):
        return
    run = interpreting.run

    def only_to_raise(function, args, keywords, fallback, *rest):
        run(function, args, keywords, fallback, *rest)
        pytest.fail(f"the call ran as plain Python, because {fallback}")

    monkeypatch.setattr(interpreting, "run", only_to_raise)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
