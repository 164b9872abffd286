"""Passes from one array graph to another: batching, branches and derivatives."""

from nbx.passes import autodiff, loop_batching  # noqa: F401
