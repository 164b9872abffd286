"""Times the first call of a Python loop round an in-place stencil, which is unrolled."""

import time

import numpy as np

from benchmarks import report, run


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def first_call(steps):
    import nbx

    got = np.random.default_rng(0).random((64, 64))
    want = got.copy()
    start = time.perf_counter()
    nbx.jit(smooth)(got, steps)
    seconds = time.perf_counter() - start
    smooth(want, steps)
    np.testing.assert_array_equal(got, want)
    return seconds


def main():
    lines = [[f"{n:,}", f"{run.in_new_process(first_call, n):.2f} s"] for n in (1_000, 10_000)]
    print(report.markdown(["Steps", "First call"], lines))


if __name__ == "__main__":
    main()
