"""Runs NumPy code on stand-ins for its arrays, and records an array graph."""

from nbx.tracing import protocols  # noqa: F401
