"""Times workloads on a GPU beside CuPy, JAX and PyTorch, and prints Markdown tables.

On a simulator it runs at toy sizes, to check the benchmark itself. Those times mean nothing.
"""

import argparse
import math
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import nbx
from benchmarks import report
from benchmarks.choice import chosen_workloads, filling_a_gpu
from benchmarks.gpu import measure
from benchmarks.gpu.libraries import LIBRARIES, is_simulated
from benchmarks.run import GROUPS, difference, progress
from nbx.errors import TargetError

TOY_SCALE = 2**-10
_SPAWN = multiprocessing.get_context("spawn")


class Session:
    """Keeps a process for each library, and notes each answer that differs from nbx's."""

    def __init__(self, target):
        self.target, self.processes, self.disagreements = target, {}, []

    def ask(self, library, function, *args):
        if library not in self.processes:
            self.processes[library] = ProcessPoolExecutor(1, _SPAWN)
        return self.processes[library].submit(function, *args, self.target).result()

    def prepared(self, workloads):
        """Prepares a workload on each core at a time, and none while another is being timed."""
        names, cores = list(workloads), os.cpu_count()
        target = nbx.get_target(self.target)
        for batch in (names[start : start + cores] for start in range(0, len(names), cores)):
            with tempfile.TemporaryDirectory() as folder:
                jobs = [(workloads[name], os.path.join(folder, name), target) for name in batch]
                with ProcessPoolExecutor(len(batch), _SPAWN) as pool:
                    ready = list(pool.map(measure.prepared, *zip(*jobs, strict=True)))
                yield from zip(batch, ready, strict=True)

    def attempt(self, peer, function, *args):
        """None if it fails. A fault on a GPU spoils the whole process, so that is replaced."""
        try:
            return self.ask(peer, function, *args)
        except Exception as error:
            progress(f"{peer} failed: {str(error).strip().partition(chr(10))[0] or repr(error)}")
            self.processes.pop(peer).shutdown()
            return None

    def agrees(self, what, workload, found, ours):
        gap = difference(ours.answer, found.answer)
        if not gap <= workload.tolerance:
            self.disagreements.append(f"{what} differs from nbx by {gap:.1e}")
        return gap <= workload.tolerance

    def compare(self, name, workload, peers):
        ours, times = self.ask("nbx", measure.measure, workload, "nbx"), {}
        for peer in peers:
            found = self.attempt(peer, measure.measure, workload, peer)
            if found and self.agrees(f"{name}: {peer}", workload, found, ours):
                times[peer] = found.seconds
        least, bound = self.ask("nbx", measure.least_seconds, workload, ours.data)
        group = next(group for group, workloads in GROUPS.items() if name in workloads)
        return report.Row(group, name, ours.seconds, times, 0, 0, least / ours.seconds, bound)

    def sweep(self, name, workload, count):
        """Each tiling's time, and how many times as fast it is as the one that nbx chooses."""
        first = None
        for rank in range(count):
            if not (tried := self.ask("nbx", measure.with_tiling, rank, workload)):
                return
            tiling, found = tried
            first = first or found
            self.agrees(f"{name}: {tiling}", workload, found, first)
            yield (
                name,
                tiling,
                _milliseconds(found.seconds),
                f"{first.seconds / found.seconds:.2f}×",
            )


def _milliseconds(seconds):
    return "" if seconds is None else f"{1000 * seconds:,.3f}"


def _line(row, peers):
    ratio = "" if math.isnan(row.ratio) else f"{row.ratio:.2f}×"
    times = map(_milliseconds, (row.seconds, *map(row.peers.get, peers)))
    return row.name, ratio, *times, f"{row.share:.0%} {row.bound}"


def _show(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_all(session, workloads, wanted):
    with ThreadPoolExecutor() as pool:  # Each takes seconds to import.
        started = pool.map(lambda peer: session.attempt(peer, measure.version, peer), wanted)
        versions = dict(zip(wanted, started, strict=True))
    peers = [peer for peer in wanted if versions[peer]]
    print(f"Peers: {', '.join(f'{peer} {versions[peer]}' for peer in peers) or 'none'}\n")
    print(report.markdown(["Workload", "Speed-up", "nbx, ms", *peers, "Of the limit"], []))
    rows = []
    for name, workload in workloads:
        rows.append(session.compare(name, workload, peers))
        _show(_line(rows[-1], peers))
    if compared := [row for row in rows if row.peers]:
        print(f"\n{report.summary(compared)}")


def sweep_all(session, workloads, count):
    print(report.markdown(["Workload", "Tiling", "ms", "Over the first"], []))
    for name, workload in workloads:
        for cells in session.sweep(name, workload, count):
            _show(cells)


def _parser():
    peers = [name for name in LIBRARIES if name != "nbx"]
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help=f"workloads, or groups of them: {', '.join(GROUPS)}")
    add("--target", default="cuda", choices=["cuda", "rocm", "cuda-sim", "rocm-sim"])
    add("--peers", nargs="*", choices=peers, default=["CuPy", "JAX", "PyTorch"])
    add("--scale", type=float, help="the work, as a multiple of that in the CPU's benchmark")
    add("--sweep", type=int, metavar="N", help="time the N tilings that the cost model likes best")
    add("--minutes", type=float, default=6, help="start no workload after this long")
    return parser


def main():
    options = (parser := _parser()).parse_args()
    waiting = chosen_workloads(parser, options.only)
    try:
        target = nbx.get_target(options.target)
    except TargetError as error:
        sys.exit(error.args[0])
    scale = options.scale or (TOY_SCALE if is_simulated(target) else None)
    session, deadline = Session(options.target), time.monotonic() + 60 * options.minutes

    def in_time():
        sized = {n: x.at_scale(scale) if scale else filling_a_gpu(x) for n, x in waiting.items()}
        for name, workload in session.prepared(sized):
            del waiting[name]
            yield name, workload
            if time.monotonic() > deadline:
                return

    if is_simulated(target):
        print(f"Simulated {target.gpu.arch}, with peers on the CPU: these times mean nothing.")
    else:
        print(f"{target.device.description.name} ({target.gpu.arch})")
    if options.sweep:
        sweep_all(session, in_time(), options.sweep)
    else:
        compare_all(session, in_time(), options.peers)
    if waiting:
        print(f"\nOut of time. For the next part, name these: {' '.join(waiting)}")
    sys.exit("\n".join(session.disagreements) or None)


if __name__ == "__main__":
    main()
