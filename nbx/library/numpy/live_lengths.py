"""The ways to apply a function to an array with a live length, in the order that they are tried."""

from nbx.library.numpy.live import (  # noqa: F401
    blockwise,
    host,
    joins,
    ordering,
    products,
    reductions,
    sets,
    shapes,
    table,
)
from nbx.tracing.slices.live import RULES

RULES.extend([blockwise.call, table.call, host.call])
