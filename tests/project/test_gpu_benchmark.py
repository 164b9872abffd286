"""The GPU benchmark, at toy sizes on the simulator."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.choice import STANDARD
from benchmarks.gpu import __main__ as gpu
from benchmarks.matmul import Product
from benchmarks.run import GROUPS
from tests.processes import python


def run(*args):
    """What it prints, and the cells of each line of its tables."""
    text = python("-m", "benchmarks.gpu", "--target", "cuda-sim", *args)
    lines = [line.strip("| ") for line in text.splitlines() if line.startswith("|")]
    return text, [line.split(" | ") for line in lines]


WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
PEERS = ["CuPy", "JAX", "PyTorch", "torch.compile"]
SOME = ["conv2d_c128", "reduce_pair", "gemm_i32", "softmax"]


@pytest.mark.parametrize(
    "names", [SOME, pytest.param(STANDARD, marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_workloads_agree_with_a_peer(names):
    text, lines = run(*names, "--peers", "CuPy", "--minutes", "inf")
    assert "these times mean nothing" in text
    found = {name: cells for name, *cells in lines}
    for name in names:
        _, ours, theirs, limit = found[name]
        assert float(ours.replace(",", "")) > 0
        assert bool(theirs) == bool(WORKLOADS[name].at_scale(gpu.TOY_SCALE).numpy())
        assert limit.endswith(("% memory", "% arithmetic"))


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the bench extra")
def test_every_peer():
    _, (titles, _, *lines) = run("headline", "softmax", "--peers", *PEERS)
    assert titles[3:-1] == PEERS
    assert all(next(line for line in lines if line[0] == "softmax"))


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(gpu, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))

    def main(*args):
        monkeypatch.setattr(sys, "argv", ["gpu", "--target", "cuda-sim", *args])
        with pytest.raises(SystemExit) as stopped:
            gpu.main()
        return stopped.value.code

    return main


def test_a_sweep_and_a_part(in_process, capsys):
    assert in_process("gemm_i32", "gemv", "--sweep", "2", "--minutes", "0") is None
    *_, first, second, _, last = capsys.readouterr().out.splitlines()
    assert first.startswith("| gemm_i32 |") and first.endswith("| 1.00× |")
    assert first.split(" | ")[1] != second.split(" | ")[1]
    assert last.endswith("name these: gemv")


class Wrong(Product):
    def numpy(self):
        return lambda x, y: 2 * x @ y

    def nbx(self):
        return super().numpy()


class Failing(Wrong):
    def numpy(self):
        raise RuntimeError("no such kernel\nin this library")


def test_a_peer_that_fails_or_disagrees_is_not_timed(in_process, monkeypatch, capsys):
    shapes = (4, 3, 3), (4, 3, 3)
    cases = {"failing": Failing("f4", *shapes), "wrong": Wrong("f4", *shapes)}
    monkeypatch.setitem(GROUPS, "planted", cases)
    assert "wrong: CuPy differs from nbx by 5.0e-01" in in_process("planted", "--peers", "CuPy")
    printed = capsys.readouterr()
    assert "CuPy failed: no such kernel\n" in printed.err
    assert "×" not in printed.out
