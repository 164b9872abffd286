"""Runs NumPy code on stand-ins for its arrays, and records an array graph."""

# These register NumPy's functions with the tracer.
from nbx.tracing import functions, indexing, ufuncs  # noqa: F401
