"""Every prefix of the last axis, combined in order.

Rows are shared out where there are enough of them. Otherwise a row is cut into chunks: one kernel
totals each, the totals are scanned to give carries, and a last kernel scans each chunk from its
carry. A function that is not associative takes the elements of a row strictly one by one.
"""

from collections.abc import Sequence

from nbx.ir.loops import Kernel
from nbx.kernels.common.folding import Folding
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.cpu import scan as on_cpu
from nbx.kernels.gpu import scan as on_gpu
from nbx.ops.reductions import Scan
from nbx.targets.base import Cpu, Gpu


@lower.register
def _(op: Scan, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    problem = Folding.of(op, operands, sink, rank=1, seeds=0)
    if isinstance(worker, Cpu):
        return on_cpu.schedule(worker, problem, op.associative)
    if isinstance(worker, Gpu):
        return on_gpu.schedule(worker, problem, op.associative)
    return [worker.scan(problem, op.associative)]
