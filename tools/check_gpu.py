"""Checks a GPU and then benchmarks it, within a given time, with the most telling checks first.

Each step writes its log as it goes, and a line of `summary.txt` when it ends. It downloads
nothing, and nbx need not be installed. Other arguments go to `python -m benchmarks.gpu`.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]

# These meet the driver, other libraries, and every schedule.
_TELLING = """compiler/test_probes.py device targets/test_launches.py kernels/test_gpu_schedules.py
kernels/test_reduce.py programs/test_programs.py""".split()
# For a step that has been interrupted to say how far it came.
_GRACE_SECONDS = 5


class Step(NamedTuple):
    """Its commands, each with the name of its log, run at once for a `share` of the time left."""

    share: float
    commands: dict[str, list[str]]


def steps(target, for_benchmark):
    pytest = ["pytest", "--target", target, "-v", "--tb=short", "-rfEs", "-p", "no:cacheprovider"]
    if importlib.util.find_spec("xdist"):
        pytest += ["-n", "auto", "--maxprocesses", "16", "--dist", "worksteal"]
    first = [f"tests/{name}" for name in _TELLING]
    selftest = ["nbx", "selftest", "--target", target]
    benchmark = ["benchmarks.gpu", "--target", target, "--minutes", "inf", *for_benchmark]
    return [
        Step(0.3, {"selftest": selftest, "first-tests": [*pytest, *first]}),
        Step(0.8, {"benchmark": benchmark}),
        Step(1.0, {"other-tests": [*pytest, *(f"--ignore={file}" for file in first)]}),
    ]


def run(commands, seconds, folder):
    """Gives each command's name, and its exit status or None if it had to be stopped."""
    deadline, running = time.monotonic() + seconds - _GRACE_SECONDS, {}
    try:
        for name, arguments in commands.items():
            running[name] = _start(arguments, folder / f"{name}.txt")
        for process in running.values():
            _wait(process, deadline)
        return {name: process.poll() for name, process in running.items()}
    finally:
        _stop(running.values())


def _start(arguments, log):
    """In a group of its own, so that its workers can be stopped with it."""
    with log.open("wb") as file:
        command = [sys.executable, "-u", "-m", *arguments]
        return subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file, process_group=0)


def _wait(process, deadline):
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(max(0, deadline - time.monotonic()))


def _stop(processes):
    deadline = time.monotonic() + _GRACE_SECONDS
    for number in (signal.SIGINT, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        for process in processes:
            _wait(process, deadline)


def _verdict(status, log):
    if status is not None:
        return "FAILED" if status else "passed"
    return "FAILED, and ran out of time" if b"FAILED" in log.read_bytes() else "ran out of time"


def check(steps, seconds, folder):
    """Whether nothing failed in the time that there was."""
    folder.mkdir(parents=True, exist_ok=True)
    start, verdicts = time.monotonic(), []
    with (folder / "summary.txt").open("w", buffering=1) as summary:
        for share, commands in steps:
            left = seconds - (time.monotonic() - start)
            for name, status in run(commands, share * left, folder).items():
                verdicts.append(_verdict(status, folder / f"{name}.txt"))
                for file in (summary, sys.stdout):
                    elapsed = time.monotonic() - start
                    print(f"{elapsed:4.0f} s  {name:<12} {verdicts[-1]}", file=file, flush=True)
    return not any("FAILED" in verdict for verdict in verdicts)


def main():
    parser = argparse.ArgumentParser("python -m tools.check_gpu", description=__doc__)
    add = parser.add_argument
    add("--target", default="cuda", choices=["cuda", "rocm", "cuda-sim", "rocm-sim"])
    add("--minutes", type=float, default=9, help="stop within this time")
    add("--out", type=Path, default=Path("gpu-results"), help="the folder for the logs")
    options, for_benchmark = parser.parse_known_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Each worker imports JAX.
    chosen = steps(options.target, for_benchmark)
    sys.exit(not check(chosen, 60 * options.minutes, options.out))


if __name__ == "__main__":
    main()
