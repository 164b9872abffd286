"""What users call: `jit`, `vmap`, and the kernels."""

from nbx.transforms import forking  # noqa: F401
