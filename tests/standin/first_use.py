"""The check on first use, on devices that are made to err. test_drivers.py runs these."""

import re
import uuid

import numpy as np
import pytest

import nbx
from nbx.__main__ import main
from nbx.compiler import probes
from nbx.errors import TargetError
from nbx.ir.loops import Barrier, Instruction, Shuffle, walk
from nbx.targets.gpu.instructions import COMMIT, COPY, DOUBLE_MMA, WAIT
from nbx.targets.gpu.runtime.target import DriverTarget
from nbx.targets.gpu.target import shared_bytes
from nbx.transforms import staging
from tests.standin.plugin import DRIVERS, start_afresh
from tests.support import assert_same

X = np.arange(32.0 * 32).reshape(32, 32) % 7


def restart(standin):
    """Forgets all but what is on disk."""
    standin.sticky = None
    start_afresh(standin)
    probes.failures.cache_clear()
    staging._programs.clear()


@pytest.fixture(autouse=True)
def _a_device_that_is_new_to_the_cache(monkeypatch):
    hardware, serial = DriverTarget.hardware, uuid.uuid4()
    monkeypatch.setattr(DriverTarget, "hardware", lambda x: (y := hardware(x)) and f"{y} {serial}")
    for standin in DRIVERS.values():
        restart(standin)
    yield
    probes.failures.cache_clear()
    staging._programs.clear()


def using(name):
    return lambda kernel: any(type(s) is Instruction and s.name == name for s in walk(kernel.body))


def probed(standin):
    return any(launch.kernel.startswith("probe") for launch in standin.launches)


def info(capsys):
    main(["info"])
    return capsys.readouterr().out


def test_it_runs_once_for_a_device_driver_and_toolkit(standin, monkeypatch, capsys):
    def is_run():
        restart(standin)
        assert_same(nbx.jit(np.negative, target=standin.name)(X), -X)
        return probed(standin)

    assert (is_run(), is_run()) == (True, False)
    assert re.search(rf"{standin.name}:0 .*\n +passed the check of launches, ", info(capsys))
    later = nbx.get_target(standin.name).device.driver.version + 10
    monkeypatch.setattr(standin, "version", lambda result: result.__setitem__(0, later))
    assert is_run()
    monkeypatch.setattr(type(nbx.get_target(standin.name)), "tools", lambda _: "another")
    assert is_run()


def test_listing_devices_and_lowering_for_another_run_nothing(standin, capsys):
    other = nbx.get_target(standin.name, arch={"cuda": "sm_90", "rocm": "gfx942"}[standin.name])
    assert nbx.jit(np.matmul, target=other).lower(X, X).kernels
    assert nbx.get_target(standin.name) in nbx.devices()
    assert re.search(rf"{standin.name}:0 .*\n +the check on first use has not", info(capsys))
    assert not standin.calls.keys() & {"load", "allocate", "retain_context"}


@pytest.mark.parametrize(
    ("instruction", "lost", "feature"),
    [
        (DOUBLE_MMA.name, {DOUBLE_MMA.name}, DOUBLE_MMA.name),
        (COPY, {COPY, COMMIT, WAIT}, "asynchronous copies"),
    ],
)
def test_an_instruction_that_errs_is_avoided(instruction, lost, feature, capsys, caplog):
    cuda, said = DRIVERS["cuda"], rf"check of {feature} failed \(1 of \d+ results were wrong\)"
    unchecked = nbx.jit(np.matmul, target=nbx.get_target("cuda-sim", arch=cuda.gpu.arch))
    assert instruction in unchecked.lower(X, X).as_text("loops")
    for is_first in (True, False):
        restart(cuda)
        cuda.errs, product = using(instruction), nbx.jit(np.matmul, target="cuda")
        assert_same(product(X, X), X @ X, ulps=0)
        assert probed(cuda) == is_first
        assert probes.machine(nbx.get_target("cuda")).instructions == cuda.gpu.instructions - lost
    for text in (repr(product.explain(X, X)), info(capsys), caplog.text):
        assert re.search(said, text)


def test_shared_memory_that_errs_is_avoided(standin):
    standin.errs = lambda kernel: shared_bytes(kernel.locals) > 48 * 1024
    explained = nbx.jit(np.negative, target=standin.name).explain(X)
    assert f"{standin.gpu.shared_bytes // 1024} KiB of shared memory failed" in repr(explained)
    assert probes.machine(nbx.get_target(standin.name)).shared_bytes == 48 * 1024


def test_shared_memory_that_the_driver_refuses_is_avoided():
    DRIVERS["cuda"].fail("set_attribute", "INVALID_VALUE")
    assert "(cuFuncSetAttribute failed" in repr(nbx.jit(np.negative, target="cuda").explain(X))


@pytest.mark.parametrize(
    ("feature", "statement"), [("launches", object), ("barriers", Barrier), ("shuffles", Shuffle)]
)
def test_a_basic_feature_that_errs_is_an_error_until_it_is_mended(feature, statement, standin):
    standin.errs = lambda kernel: any(isinstance(s, statement) for s in walk(kernel.body))
    function = nbx.jit(np.negative, target=standin.name)
    for _ in range(2):
        with pytest.raises(TargetError, match=f'check of {feature}: .* wrong; use target="cpu"'):
            function(X)
    standin.reset()
    assert_same(function(X), -X)


def test_a_feature_that_faults_is_avoided_by_the_next_process():
    cuda = DRIVERS["cuda"]
    cuda.faults = using(DOUBLE_MMA.name)
    with pytest.raises(TargetError, match=f"{DOUBLE_MMA.name} left cuda:0 unusable; restart"):
        nbx.jit(np.negative, target="cuda")(X)
    restart(cuda)
    cuda.faults = using(DOUBLE_MMA.name)
    assert_same(nbx.jit(np.matmul, target="cuda")(X, X), X @ X, ulps=0)
    assert [x.name for x in probes.failures(nbx.get_target("cuda"))] == [DOUBLE_MMA.name]


def test_a_full_device_fails_no_feature(standin):
    standin.capacity = 48 * 1024
    with pytest.raises(MemoryError):
        nbx.jit(np.negative, target=standin.name)(X)
    standin.reset()
    assert not probes.failures(nbx.get_target(standin.name))
