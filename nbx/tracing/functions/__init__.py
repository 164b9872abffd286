"""NumPy's functions, each a short composition of primitives or of other functions."""

from nbx.tracing.functions import (  # noqa: F401
    builtins,
    creation,
    elementwise,
    linalg,
    methods,
    products,
    reductions,
    shapes,
)
