"""NumPy's functions, each a short composition of primitives or of other functions."""

from nbx.tracing.functions import creation, elementwise, products, reductions, shapes  # noqa: F401
