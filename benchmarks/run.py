"""Times workloads beside their peers, and prints a Markdown table for each group.

Each library runs in a process of its own, on all cores, with its own array type. The time is the
median of many warm calls, each of which allocates its result. The libraries take short turns, so
that a change in the machine's other load falls on them all.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import (
    conv,
    draws,
    fused,
    gradients,
    headline,
    masks,
    matmul,
    odd,
    programs,
    report,
    routines,
    science,
    spectral,
)
from benchmarks.libraries import LIBRARIES
from benchmarks.measure import TURNS, start, take_turn

GROUPS = {
    "headline": headline.WORKLOADS,
    "matmul": matmul.WORKLOADS,
    "conv": conv.WORKLOADS,
    "fused": fused.WORKLOADS,
    "programs": programs.WORKLOADS,
    "gradients": gradients.WORKLOADS,
    "science": science.WORKLOADS,
    "large_filters": conv.LARGE_FILTERS,
    "routines": routines.WORKLOADS,
    "masks": masks.WORKLOADS,
    "draws": draws.WORKLOADS,
    "transforms": spectral.TRANSFORMS,
    "spectral": spectral.WORKLOADS,
    "odd": odd.WORKLOADS,
}
# A peer that is this many times slower than another takes no more turns.
_OUT_OF_THE_RUNNING = 2


def _new_process(**options):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **options)


def _use_cache(directory):
    os.environ["NBX_CACHE_DIR"] = directory


@contextlib.contextmanager
def fresh_process():
    """With an empty cache, for true figures of memory and the first call."""
    with (
        tempfile.TemporaryDirectory() as cache,
        _new_process(initializer=_use_cache, initargs=(cache,)) as process,
    ):
        yield process


def in_new_process(function, *args):
    with fresh_process() as process:
        return process.submit(function, *args).result()


@functools.cache
def _process_of(peer):
    return _new_process()


def difference(answer, reference):
    pairs = list(zip(answer, reference, strict=True))
    if any(x.shape != y.shape for x, y in pairs):
        return np.inf
    return np.max([np.abs(x - y).max() / np.abs(y).max() for x, y in pairs])


def compare(name, workload, peers):
    """nbx's measurement, and that of each peer that can run the workload."""
    with fresh_process() as process:
        ours = process.submit(start, workload, "nbx").result()
        theirs = _start_peers(name, workload, peers, ours.answer)
        running = list(theirs)
        for _ in range(TURNS):
            ours.times.extend(process.submit(take_turn).result())
            for peer in running:
                theirs[peer].times.extend(_process_of(peer).submit(take_turn).result())
            best = min((found.seconds for found in theirs.values()), default=0)
            running = [x for x in running if theirs[x].seconds < _OUT_OF_THE_RUNNING * best]
    everyone = {"nbx": ours, **theirs}.items()
    progress(f"{name}: " + ", ".join(f"{x} {1000 * found.seconds:.2f} ms" for x, found in everyone))
    return ours, theirs


def _start_peers(name, workload, peers, answer):
    started = {}
    for peer in peers:
        try:
            found = _process_of(peer).submit(start, workload, peer).result()
        except Exception as error:
            progress(f"{name}: {peer} failed: {str(error).splitlines()[0]}")
            continue
        if found:
            if not (gap := difference(answer, found.answer)) <= workload.tolerance:
                # Once another peer has agreed with nbx, the fault is this one's.
                complain = progress if started else sys.exit
                complain(f"{name}: the answers of nbx and {peer} differ by {gap:.1e}")
            started[peer] = found
    return started


def progress(text):
    print(text, file=sys.stderr, flush=True)


def record(group, name, peers):
    from benchmarks import limits  # It imports nbx, which the peers' processes do not need.

    workload = GROUPS[group][name]
    ours, theirs = compare(name, workload, peers)
    least, bound = limits.least_seconds(workload, ours.data)
    times = {peer: found.seconds for peer, found in theirs.items()}
    return report.Row(
        group, name, ours.seconds, times, ours.first_call, ours.memory, least / ours.seconds, bound
    )


def main():
    names = [*GROUPS, *(name for group in GROUPS.values() for name in group)]
    peers = [name for name in LIBRARIES if name != "nbx"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"groups or workloads: {', '.join(names)}")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--docs", action="store_true", help="put the results in the manual")
    options = parser.parse_args()
    if unknown := set(options.only) - set(names):
        parser.error(f"unknown workload {unknown.pop()}")
    rows = []
    for group, workloads in GROUPS.items():
        if chosen := [n for n in workloads if not options.only or {group, n} & set(options.only)]:
            rows += [record(group, name, options.peers) for name in chosen]
            print(f"\n{report.table(rows[-len(chosen) :])}")
    print(f"\n{report.summary(rows)}")
    if options.docs:
        report.publish(rows, names)


if __name__ == "__main__":
    main()
