"""A call to be made later, perhaps in another process, as it would have been made now."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from nbx.device.device_array import DeviceArray
from nbx.errors import DTypeError, UnsupportedError
from nbx.internals.typing import ArgTree
from nbx.ir.graph import Graph
from nbx.ops.status import OK
from nbx.targets import lookup
from nbx.targets.gpu.resident import Resident
from nbx.tracing import convert, foreign, stacking, tracer
from nbx.tracing.journal import Journal
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import host_arrays
from nbx.transforms.arguments import ShapeDtypeStruct
from nbx.transforms.jit import Jitted

Copies = dict[Hashable, tuple[np.ndarray, np.ndarray]]


class Snapshot:
    """The graph of a call that writes to nothing, and copies of all that the call reads.

    It is called with an array for each `ShapeDtypeStruct` among the arguments, and gives the
    graph's results. Snapshots that are taken together share their `copies`.
    """

    def __init__(self, function: Jitted, tree: ArgTree, copies: Copies) -> None:
        try:
            with stacking.declared():
                call, staged, scalars = function._stage(tree[0], tree[1], Journal())  # type: ignore[arg-type]
        except Fallback as fallback:
            raise fallback.refusal() from None
        are_errors = all(x.error or x.cause for x in staged.exits)
        if staged.has_effects or staged.has_epilogue or not are_errors:
            raise UnsupportedError(
                "a function that is mapped over Dask's chunks must have no effects"
            )
        self.has_writes, self.result_types = staged.has_writes, staged.result_types()
        self._inputs = [_copy(x, copies) for x in staged.inputs(call.arguments, scalars)]
        self._errors, self._checks = staged._errors, staged._checks
        self._axes = staged._results.axes
        # Where nothing chose the target, the process that makes the call does.
        is_chosen = function._target is None and staged.target != lookup.resolve(None)
        target = staged.target if is_chosen else function._target
        self._run = Jitted(partial(_inline, staged.graph), target)
        self._run._may_be_disabled = False  # A graph has no plain form.

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        given = iter(arrays)
        outputs = self._run(*(next(given) if x is None else x for x in self._inputs))
        if self._checks and (status := int(outputs[0].min(initial=OK))) != OK:
            error = self._errors[status]()
            raise error.refusal() if isinstance(error, Fallback) else error
        results = enumerate(outputs[self._checks :])
        return [x.transpose(self._axes[n]) if n in self._axes else x for n, x in results]


def _copy(x: np.ndarray | Resident | ShapeDtypeStruct, copies: Copies) -> object:
    if type(x) is ShapeDtypeStruct:
        return None
    if type(x) is Resident:
        return DeviceArray(x).copy()
    if isinstance(owner := host_arrays.owner(x), np.memmap) and not owner.flags.writeable:
        return x  # It may be larger than memory.
    # The original is kept, so that no other array takes its address.
    if (key := (x.ctypes.data, x.shape, x.dtype)) not in copies:
        copies[key] = x, x.copy()
    return copies[key][1]


def _inline(graph: Graph, *arrays: object) -> list[tracer.Tracer]:
    for x, expected in zip(arrays, graph.inputs, strict=True):
        foreign.require_plain(x)
        if (found := convert.value(x).type) != expected.type:
            raise DTypeError(f"an array was declared as {expected.type}, but is {found}")
    return list(map(tracer.result, graph.inline(list(map(convert.value, arrays)))))
