"""Reduction of any number of operands at once, by any associative and commutative function.

Axes that lie together in memory are merged into runs. What matters then is whether the nearest run
is folded or kept:

| Nearest run | `cpu.reduce`                    | `gpu.reduce`                           |
|-------------|---------------------------------|----------------------------------------|
| Folded      | Lanes share one output          | A team of threads shares one output    |
| Kept        | Each lane has an output         | Adjacent threads have adjacent outputs |

With too few outputs to fill the machine, each is cut into parts, and a second kernel folds those.
Shapes alone decide the parts, so the number of threads cannot change a result. `reduce_window` is
this same kernel on a sliding view, and so is a product with a vector. On the CPU, a search along a
long row has a schedule of its own, which can stop early.
"""

from collections.abc import Sequence

from nbx.ir.loops import Kernel
from nbx.kernels.common.folding import Folding
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.cpu import reduce as on_cpu
from nbx.kernels.cpu import search
from nbx.kernels.gpu import reduce as on_gpu
from nbx.ops.reductions import Reduce
from nbx.targets.base import Cpu, Gpu, Machine


@lower.register
def _(op: Reduce, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    problem = Folding.of(op, operands, sink, op.rank, seeds=op.width if op.seeded else 0)
    if isinstance(worker, Cpu) and op.seeks_most is not None:
        return search.schedule(worker, problem, op.seeks_most)
    if isinstance(worker, Team) and worker.lanes > 1 and op.seeks_most is not None:
        problem = search.for_lanes(problem, op.seeks_most)
    return schedule(worker, problem) if isinstance(worker, Machine) else [worker.reduce(problem)]


def schedule(machine: Machine, problem: Folding) -> list[Kernel]:
    if isinstance(machine, Gpu):
        return on_gpu.schedule(machine, problem)
    return on_cpu.schedule(machine, problem)
