"""What users call: `jit`, `vmap`, and the kernels."""

from nbx import library  # noqa: F401
from nbx.transforms import forking  # noqa: F401
