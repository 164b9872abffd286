"""From an array graph to a program: fusion, lowering to kernels, and running them."""
