"""How a primitive that is not `Fusible` gets its kernels. Each registers one of these rules."""

from collections.abc import Sequence
from functools import singledispatch

from nbx.ir.graph import Op, Value
from nbx.ir.loops import Kernel
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.gpu.block_team import GpuTeam
from nbx.targets.base import Machine

Worker = Machine | Team | GpuTeam
"""A whole machine, or the part of one that has a row of a larger kernel."""


@singledispatch
def lower(op: Op, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    """The work that is fused before it is in `operands`, and what is fused after it in `sink`."""
    raise NotImplementedError(f"{type(op).__name__} has no rule for `lower` or `expand`")


@singledispatch
def expand(op: Op, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    """The results of one that is made of other primitives in a way that depends on the machine."""
    raise NotImplementedError


def is_expanded(op: Op) -> bool:
    return expand.dispatch(type(op)) is not expand.dispatch(object)
