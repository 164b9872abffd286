"""Arrays of the class `np.memmap`. A tracer stands for one, and Python does what could tell."""

from dataclasses import field

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Value
from nbx.tracing.trace import SideTable
from nbx.tracing.unwinding import Fallback


@dataclass
class MemoryMaps(SideTable):
    # The inputs of the graph that the function reaches through one.
    inputs: set[Value | None] = field(default_factory=set)
    # Whether it has called `np.asarray` or the like, which gives back the same tracer.
    has_conversions: bool = False


def model() -> np.memmap | None:
    """One to ask questions of, if any traced array may be one."""
    return np.empty(0).view(np.memmap) if MemoryMaps.current().inputs else None


def check_result(owner: object, is_whole: bool) -> None:
    """For a result that views an input. Some functions keep the class, and others drop it."""
    maps = MemoryMaps.current()
    if owner in maps.inputs and (maps.has_conversions or not is_whole):
        raise Fallback("it returns a view of an np.memmap; pass np.asarray(x), or return a copy")
