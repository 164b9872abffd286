"""How nbx's time and memory grow at ten times the batch, for one workload of each group."""

import argparse

from benchmarks import report
from benchmarks.measure import TURNS, start, take_turn
from benchmarks.run import GROUPS, fresh_process

_CHOSEN = ("vector_dot", "bmm_16x16", "conv2d_3x3", "softmax", "kalman")


def line(name, workload):
    with fresh_process() as small, fresh_process() as large:
        one = small.submit(start, workload, "nbx").result()
        ten = large.submit(start, workload.at_scale(10), "nbx").result()
        for _ in range(TURNS):
            one.times.extend(small.submit(take_turn).result())
            ten.times.extend(large.submit(take_turn).result())
    times = (report.milliseconds(each.seconds) for each in (one, ten))
    sizes = (f"{each.memory / 1e6:,.0f}" for each in (one, ten))
    growth = f"{ten.seconds / one.seconds:.1f}×", f"{ten.memory / one.memory:.1f}×"
    return [name, " to ".join(times), growth[0], " to ".join(sizes), growth[1]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", action="store_true", help="put the results in the manual")
    options = parser.parse_args()
    chosen = [item for group in GROUPS.values() for item in group.items() if item[0] in _CHOSEN]
    titles = ["Workload", "Time, ms", "Growth", "Peak memory, MB", "Growth"]
    print(table := report.markdown(titles, [line(*item) for item in chosen]))
    if options.docs:
        report.fill_in("scaling", table)


if __name__ == "__main__":
    main()
