"""Runs NumPy code on stand-ins for its arrays, and records an array graph."""

# Tracers call `dispatch`, which makes tracers, so it loads first. The rest fill its registry.
from nbx.tracing import dispatch, functions  # noqa: F401
from nbx.tracing.operators import indexing, ufunc_methods, ufuncs  # noqa: F401
from nbx.tracing.slices import functions as slice_functions  # noqa: F401
