"""Runs the cases at full size, on the target that NBX_TARGET names or else on the CPU."""

import sys
import time

import numpy as np

import nbx
from examples.cases import CASES, LOOP


def timed(function, args):
    start = time.perf_counter()
    result = function(*args)
    return result, 1000 * (time.perf_counter() - start)


def main():
    print(f"{'case':32}{'first call':>14}{'next call':>14}{'error':>10}")
    failures = 0
    for case in (*CASES, LOOP):
        args = case.inputs(np.random.default_rng(0), True)
        function = nbx.jit(case.function)
        first = timed(function, args)[1]
        result, second = timed(function, args)
        error = case.error(result, args)
        passed = error <= case.tolerance
        failures += not passed
        verdict = "ok" if passed else "WRONG"
        print(
            f"{case.name:32}{first:11.1f} ms{second:11.1f} ms{error:10.1e}  {verdict}", flush=True
        )
    return failures


if __name__ == "__main__":
    sys.exit(main())
