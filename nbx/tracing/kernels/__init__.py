"""From the arguments of convolutions, products, folds and block kernels to primitives."""
