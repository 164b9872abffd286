"""How a primitive that is not `Fusible` gets its kernels. Each registers one of these rules."""

import importlib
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

# By a module of `nbx.ops`, or one of its primitives, the module of `nbx.kernels` with the rules.
_HOMES = {
    "Contract": "matmul",
    "Conv": "conv",
    "nbx.ops.compress": "compress",
    "nbx.ops.decompositions": "decompose",
    "nbx.ops.fourier": "fft",
    "nbx.ops.segments": "segments",
    "nbx.ops.sorting": "sort",
}


def _load_rules(kind: type) -> None:
    for base in kind.__mro__:
        if home := _HOMES.get(base.__module__) or _HOMES.get(base.__name__):
            importlib.import_module(f"nbx.kernels.{home}")


@singledispatch
def lower(op: Op, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    """The work that is fused before it is in `operands`, and what is fused after it in `sink`."""
    _load_rules(type(op))
    if lower.dispatch(type(op)) is not lower.dispatch(object):
        return lower(op, worker, operands, sink)
    raise NotImplementedError(f"{type(op).__name__} has no rule for `lower` or `expand`")


@singledispatch
def expand(op: Op, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    """The results of one that is made of other primitives in a way that depends on the machine."""
    raise NotImplementedError


def is_expanded(op: Op) -> bool:
    _load_rules(type(op))
    return expand.dispatch(type(op)) is not expand.dispatch(object)
