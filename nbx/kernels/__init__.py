"""Schedules, which turn a primitive and the work fused round it into loop IR for a machine.

Each module here says what one kernel computes, and chooses among its schedules. Those that are
not imported here load when a program first needs them (`common/lowering.py`).
"""

from nbx.kernels import native_calls, reduce, scan  # noqa: F401
