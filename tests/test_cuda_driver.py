"""The real launch path and the real bindings, against the stand-in driver in a subprocess."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is an ELF library")


def assert_passes_with_the_stand_in(*args):
    options = ["-q", "-p", "tests.standin.plugin", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *args],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_launch_path():
    assert_passes_with_the_stand_in("tests/standin/launch_path.py")


@pytest.mark.slow
def test_everything_that_gpu_check_runs():
    assert_passes_with_the_stand_in("--target", "cuda")
