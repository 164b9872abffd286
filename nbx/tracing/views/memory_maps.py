"""Arrays of the class `np.memmap`. A tracer stands for one, and Python does what could tell."""

from dataclasses import field
from typing import Any

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Keywords
from nbx.ir.graph import Value
from nbx.tracing.trace import SideTable
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

# These give the class of their first operand, and the next do for only some arguments.
_KEEPING = frozenset(
    """argmax argmin argpartition argsort astype diagonal empty_like expand_dims flatten full_like
    gradient matrix_transpose moveaxis nan_to_num ndarray.copy ones_like partition ravel repeat
    reshape roll sort squeeze swapaxes take tile transpose zeros_like""".split()
)
_VARYING = frozenset(
    """block compress correlate diag dot ediff1d extract fix flip fliplr flipud imag inner isneginf
    isposinf ix_ matrix_power meshgrid nanargmax nanargmin nanquantile piecewise quantile require
    resize rollaxis rot90 trim_zeros""".split()
)
_CONVERTING = frozenset("array asarray ascontiguousarray asfortranarray".split())


@dataclass
class MemoryMaps(SideTable):
    # The inputs of the graph that the function reaches through one.
    inputs: set[Value | None] = field(default_factory=set)
    # Those of them that have a file.
    files: set[Value | None] = field(default_factory=set)

    def add(self, owner: Value | None, has_file: bool) -> None:
        self.inputs.add(owner)
        if has_file:
            self.files.add(owner)


def model() -> np.memmap | None:
    """One to ask questions of, if any traced array may be one."""
    return np.empty(0).view(np.memmap) if MemoryMaps.current().inputs else None


def indexed(x: Tracer) -> bool | None:
    """Whether a slice of it is one too. That takes a file."""
    if x.is_map is False:
        return False
    base, files = x.storage.base, MemoryMaps.current().files
    if base.input in files:
        return x.is_map
    return None if any(y.input in files for y in (*base.roots, *(base.aliases or ()))) else False


def classed(name: str, result: Any, args: Args, keywords: Keywords) -> Any:
    """The result of NumPy's function or `ndarray.method`, with the class that NumPy would give."""
    given = [x for x in (*args, *keywords.values()) if type(x) is Tracer]
    if all(x.is_map is False for x in given):
        return result
    if type(result) in (list, tuple):
        return type(result)(classed(name, x, args, keywords) for x in result)
    if type(result) is not Tracer or result.is_scalar:
        return result
    names, is_map = {name, name.removeprefix("ndarray.")}, None
    if "subok" in keywords:
        is_map = None if keywords["subok"] else False
    elif name in _CONVERTING:
        is_map = False
    elif any(result is x for x in given):
        return result
    elif names & _KEEPING and args and args[0] is given[0]:
        is_map = given[0].is_map
    elif result.is_map is False and not names & (_KEEPING | _VARYING):
        return result
    return Tracer(result.storage, result.layout, result.kind, is_map)


def check_result(owner: object, is_whole: bool) -> None:
    """For a result that views an input. Some functions keep the class, and others drop it."""
    if owner in MemoryMaps.current().inputs and not is_whole:
        raise Fallback("it returns a view of an np.memmap; pass np.asarray(x), or return a copy")
