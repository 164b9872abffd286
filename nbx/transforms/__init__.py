"""What users call: `jit`, `vmap`, and the kernels."""
