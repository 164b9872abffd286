"""Batched matrix products: (batch..., M, K) times (batch..., K, N).

A schedule gains by reusing what it loads, so the sizes decide:

| Sizes                      | On the CPU                         | On a GPU                       |
|----------------------------|------------------------------------|--------------------------------|
| A vector, or a few results | A reduction                        | A reduction                    |
| A few rows or columns      | One pass, with nothing packed      | As for its size                |
| Small                      | Exact register tiles, from L1      | A strip or a product a thread  |
| Large                      | Packed blocks round the same tiles | Shared tiles, on matrix cores  |

Work that is fused into an operand is done while packing, and into the result while storing.
"""

from collections.abc import Sequence

from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.kernels import reduce
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.matmul_problem import Matmul, as_reduction, split_sum
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.common.sums import RUN
from nbx.kernels.common.sweep import TASK_WORK
from nbx.kernels.cpu import matmul as on_cpu
from nbx.kernels.cpu import skinny
from nbx.kernels.gpu import matmul as on_gpu
from nbx.ops.products import Contract
from nbx.targets.base import Cpu, Gpu, Machine

# A side shorter than this leaves a tile mostly empty.
_SMALL = 16


@lower.register
def _(op: Contract, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    lhs, rhs = operands
    if not isinstance(worker, Machine):
        return [worker.matmul(lhs, rhs, sink)]
    p = Matmul.of(lhs, rhs, sink)
    batches, m, k, n = p.sizes
    if isinstance(worker, Cpu) and (kernels := _streamed(worker, p)):
        return kernels
    is_long = k > (RUN if isinstance(worker, Gpu) else 2 * RUN)
    if 1 in (m, n) or (m * n <= _SMALL and is_long):
        return reduce.schedule(worker, as_reduction(lhs, rhs, sink))
    if isinstance(worker, Gpu):
        return [on_gpu.tiny(worker, p)] if _is_tiny(m, k, n) else on_gpu.tiled(worker, op, p)
    if (parts := _parts_of_sum(batches * m * n, k)) > 1:
        p, total = split_sum(lhs, rhs, sink, parts)
        return [_on_cpu(worker, p), *reduce.schedule(worker, total)]
    return [_on_cpu(worker, p)]


def _is_tiny(m: int, k: int, n: int) -> bool:
    """Whether a GPU would gain too little from tiles in shared memory."""
    return k < 4 or (min(m, n) < _SMALL and k <= _SMALL) or (min(m, n) < _SMALL // 2 and k <= RUN)


def _streamed(cpu: Cpu, p: Matmul) -> list[Kernel]:
    """Exact tiles already read the left operand once, if the right one is a small matrix."""
    return [] if p.sizes[3] > 1 and on_cpu.fits_l1(cpu, p) else skinny.schedule(cpu, p)


def _on_cpu(cpu: Cpu, p: Matmul) -> Kernel:
    return on_cpu.small(cpu, p) if on_cpu.fits_l1(cpu, p) else on_cpu.Blocked(cpu, p).kernel()


def _parts_of_sum(outputs: int, k: int) -> int:
    """A sum is cut up when it is too long to be accurate, or its results too few to share out."""
    return max(ceil_div(k, 64 * RUN), min(16 * TASK_WORK // outputs, k // (8 * RUN)))
