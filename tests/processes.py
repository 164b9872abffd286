"""For tests of what depends on the state of a new process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*args, timeout=None, **environment):
    """What a new interpreter prints. It must succeed."""
    done = subprocess.run(
        [sys.executable, *args],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def assert_tests_pass(*args, **environment):
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *args, **environment)


def target_error(statement, setup="", **environment):
    """The message of the `TargetError` that a statement raises. It must be one short line."""
    lines = [
        setup,
        "import nbx, numpy as np",
        f"try: {statement}",
        "except nbx.errors.TargetError as error: print(error.args[0])",
    ]
    message = python("-c", "\n".join(lines), **environment)
    assert len(message) < 300
    assert "\n" not in message
    return message
