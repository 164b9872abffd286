"""Reads of a clock, which wait for the work that comes before them."""

from collections.abc import Callable
from dataclasses import field

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Past, Type, Value, nodes_behind
from nbx.ops import reductions
from nbx.ops.control import Loop
from nbx.ops.elementwise import Const, cast
from nbx.ops.views import Rearrangement
from nbx.tracing import host_calls, journal, tracer
from nbx.tracing.journal import Key
from nbx.tracing.trace import SideTable, Trace, current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.storage import Memory

# Work on fewer elements than this takes less time than the call does.
_BRIEF = 4096


@dataclass
class _Reads(SideTable):
    # For each trace, what was made before its last read.
    pasts: dict[Trace, Past] = field(default_factory=dict)


def unfinished() -> list[Value]:
    """The results of the work since the last read, if that takes any time."""
    trace, pasts = current(), _Reads.current().pasts
    if trace.differentiation.order:
        return []  # What is given them has no derivative.
    past = next((pasts[x] for x in trace.enclosing() if x in pasts), ())
    values = [x for x in Memory.current().computed() if x not in past]
    nodes = [x for x in nodes_behind(values, past) if not isinstance(x.op, Const | Rearrangement)]
    size = sum(y.size for x in nodes for y in (*x.operands, *x.results))
    return values if size > _BRIEF or any(isinstance(x.op, Loop) for x in nodes) else []


def read(key: Key, function: Callable[[], float]) -> Tracer:
    """At this point of the program. It takes a sum of each result, and so has to wait for all."""
    dtype = np.dtype(np.int64 if key.name.endswith("_ns") else np.float64)

    def run(*_: np.ndarray) -> list[np.ndarray]:
        return [np.array(journal.once(key, function), dtype)]

    numbers = (cast(x, np.float32) if x.dtype.itemsize < 4 else x for x in unfinished())
    sums = [reductions.over_all("add", x, 0) for x in numbers]
    (value,) = host_calls.call(key.name, run, sums, [Type((), dtype)], has_effects=True)
    _Reads.current().pasts[current()] = Past()
    return tracer.of_kind(value, Kind.WEAK)
