"""The command that checks a GPU, with programs of our own as its steps."""

import os
import sys
import textwrap
import time

import psutil
import pytest

from tests.processes import ROOT, python
from tools import check_gpu
from tools.check_gpu import Step

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it uses process groups")

PROGRAMS = {
    "passes": "print('fine')",
    "fails": "raise SystemExit(3)",
    "hangs": """
        import signal, subprocess, sys, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid)
        time.sleep(60)
    """,
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    for name, source in PROGRAMS.items():
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.setattr(check_gpu, "ROOT", tmp_path)
    monkeypatch.setattr(check_gpu, "_GRACE_SECONDS", 0.2)

    def run(seconds, *names):
        steps = [Step(1 / (len(names) - n), {name: [name]}) for n, name in enumerate(names)]
        is_fine = check_gpu.check(steps, seconds, tmp_path)
        lines = (tmp_path / "summary.txt").read_text().splitlines()
        return is_fine, [line.split(maxsplit=3)[3] for line in lines]

    return run


def test_a_failure_is_reported_and_the_rest_still_runs(check, tmp_path):
    assert check(60, "fails", "passes") == (False, ["FAILED", "passed"])
    assert (tmp_path / "passes.txt").read_text() == "fine\n"


def test_a_step_that_hangs_is_ended_with_its_workers_and_keeps_its_log(check, tmp_path):
    assert check(4, "hangs", "passes") == (True, ["ran out of time", "passed"])
    worker = int((tmp_path / "hangs.txt").read_text())
    time.sleep(0.1)
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == "zombie"


def test_tests_are_collected_where_packages_are_missing():
    missing = dict.fromkeys(["dask", "distributed", "elftools", "nbformat"])
    files = ["transforms/test_dask", "project/test_notebooks", "targets/test_cuda_compile"]
    files = [f"tests/{name}.py" for name in (*files, "targets/test_launches")]
    arguments = ["--target", "cuda-sim", "--collect-only", "-q", "-p", "no:cacheprovider", *files]
    source = f"import sys, pytest; sys.modules |= {missing}; sys.exit(pytest.main({arguments}))"
    assert "tests/targets/test_launches.py::" in python("-c", source)


def test_the_benchmarks_need_no_installed_nbx():
    source = """
        import importlib.metadata
        def version(name): raise importlib.metadata.PackageNotFoundError(name)
        importlib.metadata.version = version
        from benchmarks.libraries import LIBRARIES
        print(LIBRARIES["nbx"]().version)
    """
    assert python("-c", textwrap.dedent(source))[0].isdigit()


# Every process gets the stand-in drivers, and measures the machine's limits at a toy size.
WITH_STAND_INS = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
import tests.standin.plugin
from benchmarks.gpu import limits
limits.is_simulated = lambda target: True
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="a stand-in is an ELF library")
def test_the_whole_command_on_the_stand_in_driver(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITH_STAND_INS)
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    arguments = f"--minutes 4 --out {tmp_path} vector_dot gemm_i32 --scale 0.0001 --peers".split()
    plugin = "tests.standin.plugin"
    text = python("-m", "tools.check_gpu", *arguments, PYTHONPATH=path, PYTEST_PLUGINS=plugin)
    assert "benchmark    passed" in text
    assert "| gemm_i32 |" in (tmp_path / "benchmark.txt").read_text()
    for log, word in [("selftest", " ok"), ("first-tests", "PASSED"), ("other-tests", "PASSED")]:
        assert word in (tmp_path / f"{log}.txt").read_text()
