"""Times workloads beside their peers, and prints a Markdown table for each group.

Each library runs each workload in a fresh process, on all cores, with its own array type. The time
is the median of several warm calls, each of which allocates its result.
"""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import conv, fused, headline, matmul
from benchmarks.libraries import LIBRARIES
from benchmarks.measure import measure

GROUPS = {
    "headline": headline.WORKLOADS,
    "matmul": matmul.WORKLOADS,
    "conv": conv.WORKLOADS,
    "fused": fused.WORKLOADS,
}


def in_own_process(workload, library):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, workload, library).result()


def difference(answer, reference):
    pairs = list(zip(answer, reference, strict=True))
    if any(x.shape != y.shape for x, y in pairs):
        return np.inf
    return np.max([np.abs(x - y).max() / np.abs(y).max() for x, y in pairs])


def compare(name, workload, peers):
    """nbx's measurement, and that of each peer that can run the workload."""
    ours, theirs = in_own_process(workload, "nbx"), {}
    progress(f"{name}: nbx {1000 * ours.seconds:.2f} ms")
    for peer in peers:
        try:
            found = in_own_process(workload, peer)
        except Exception as error:
            progress(f"{name}: {peer} failed: {str(error).splitlines()[0]}")
            continue
        if found:
            if not (gap := difference(ours.answer, found.answer)) <= workload.tolerance:
                sys.exit(f"{name}: the answers of nbx and {peer} differ by {gap:.1e}")
            progress(f"{name}: {peer} {1000 * found.seconds:.2f} ms")
            theirs[peer] = found
    return ours, theirs


def progress(text):
    print(text, file=sys.stderr, flush=True)


def report(group, rows):
    peers = [peer for peer in LIBRARIES if any(peer in theirs for _, theirs in rows.values())]
    titles = [group, "nbx", *peers, "Speed-up", "First call", "Extra memory"]
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
    ratios = []
    for name, (ours, theirs) in rows.items():
        ratios.append(min((m.seconds for m in theirs.values()), default=np.nan) / ours.seconds)
        times = [f"{1000 * m.seconds:,.2f}" if m else "" for m in (ours, *map(theirs.get, peers))]
        figures = [f"{ratios[-1]:.2f}×", f"{ours.first_call:.2f} s", f"{ours.memory / 1e6:.0f} MB"]
        print(f"| {' | '.join([name, *times, *figures])} |")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


def main():
    names = [*GROUPS, *(name for group in GROUPS.values() for name in group)]
    peers = [name for name in LIBRARIES if name != "nbx"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"groups or workloads: {', '.join(names)}")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    options = parser.parse_args()
    if unknown := set(options.only) - set(names):
        parser.error(f"unknown workload {unknown.pop()}")
    for group, workloads in GROUPS.items():
        chosen = [n for n in workloads if not options.only or {group, n} & set(options.only)]
        if chosen:
            report(group, {n: compare(n, workloads[n], options.peers) for n in chosen})


if __name__ == "__main__":
    main()
