"""Python sometimes needs a value that depends only on outside arrays or on scalar arguments.

Those are then frozen, and the function is traced again with their data as constants.
"""

import numpy as np

from nbx.ir.graph import Value, nodes_behind
from nbx.tracing.trace import current


class Retrace(BaseException):
    """Not an `Exception`, so that it passes through the user's handlers."""


def attempt(*values: Value, scalars: bool = False) -> None:
    """Starts the trace again, if freezing would make these values known. Otherwise returns."""
    recording = current().recording
    tape = recording.tape
    causes: dict[Value, frozenset[object]] = {
        value: frozenset({id(owner)})
        for value, (owner, span) in recording.borrowed.items()
        if isinstance(span, np.ndarray)
    }
    if scalars:
        causes |= {value: tape.origins[slot.number] for slot, value in tape.feeds.items()}
        causes |= {value: frozenset({slot}) for value, slot in recording.lists.items()}
    if not causes:
        return
    leaves = {x for node in nodes_behind(values) for x in node.operands if not x.node}
    leaves |= {value for value in values if not value.node}
    if leaves <= causes.keys():
        wanted = set().union(*(causes[leaf] for leaf in leaves))
        if not wanted <= recording.frozen:
            recording.frozen |= wanted
            raise Retrace
