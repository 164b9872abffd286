"""A recurrence along each line of an array, as a scalar loop that is mapped over the lines."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nbx.library.lax import control
from nbx.library.typing import Array
from nbx.tracing import convert
from nbx.tracing.flow import mapping

Step = Callable[[list[Array], Array], tuple[list[Array], Array]]


def along_last_axis(step: Step, state: Sequence[Array], x: Array) -> tuple[list[Array], Array]:
    """`step(state, sample)` gives the next state and a result. Each line has its own state."""
    *outer, length = x.shape
    count = math.prod(outer)
    rows = [np.broadcast_to(convert.asarray(part), outer).reshape(count) for part in state]

    def run(first: list[Array], line: Array) -> tuple[list[Array], Array]:
        return control.scan(step, first, line)

    last, lines = mapping.call(run, (rows, x.reshape(count, length)), {})
    return [part.reshape(outer) for part in last], lines.reshape(x.shape)
