"""The functions that nbx has under JAX's names: control flow, products, folds and block kernels."""
