"""`python -m nbx info` and `python -m nbx selftest`."""

import re

import numpy as np
import pytest

import nbx
from nbx.__main__ import main
from nbx.targets.gpu.simulator.target import SimulatorTarget
from tests.processes import python


def test_info_lists_the_targets_and_says_why_one_is_missing():
    out = python("-m", "nbx", "info", CUDA_VISIBLE_DEVICES="-1", HIP_VISIBLE_DEVICES="-1")
    lines = dict(line.split(maxsplit=1) for line in out.splitlines()[1:])
    assert f"numpy {np.__version__}" in out
    assert "vector registers" in lines["cpu"]
    assert lines["rocm-sim:1"] == "gfx90a, simulated on the CPU"
    assert lines["rocm"].startswith("missing: no ROCm GPU is available (")
    assert re.match("missing: .*(no CUDA GPU|pip install)", lines["cuda"])


def test_devices_can_be_given_as_targets():
    found = nbx.devices("rocm-sim")
    assert list(map(str, found)) == ["rocm-sim:0", "rocm-sim:1"]
    assert {nbx.get_target("cpu"), *found} <= set(nbx.devices())
    assert nbx.jit(np.negative, target=found[1])(np.ones(2)).tolist() == [-1, -1]


@pytest.mark.slow
def test_the_whole_selftest_passes(gpu):
    assert main(["selftest", "--target", gpu]) == 0


@pytest.mark.parametrize("name", ["elementwise, int32", "maths, float32", "sum, float64"])
def test_the_selftest_finds_a_device_that_is_slightly_wrong(name, monkeypatch, capsys):
    command = ["selftest", "--target", "cuda-sim", "--only", name]
    assert main(command) == 0
    assert "1 of 1 passed" in capsys.readouterr().out

    def faulty(target, memory, type_, download=SimulatorTarget.download):
        array = download(target, memory, type_)
        if array.dtype != bool:
            array.reshape(-1).view(np.uint8)[-array.itemsize + 1] ^= 1
        return array

    monkeypatch.setattr(SimulatorTarget, "download", faulty)
    assert main(command) == 1
    assert re.search(rf"{name} +FAILED +result \d: 1 of \d+ differ; at \(", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "tpu"], "unknown target 'tpu'"),
        (["--target", "cpu", "--only", "nothing"], "no check has 'nothing'"),
        ([], "required: --target"),
    ],
)
def test_a_selftest_that_cannot_start_says_why(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["selftest", *options])
    assert message in capsys.readouterr().err
