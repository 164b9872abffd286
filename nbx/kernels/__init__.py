"""Schedules, which turn a primitive and the work fused round it into loop IR for a machine.

Each module here says what one kernel computes, and chooses among its schedules.
"""

from nbx.kernels import (  # noqa: F401
    compress,
    conv,
    decompose,
    fft,
    matmul,
    native_calls,
    reduce,
    scan,
    segments,
    sort,
)
