"""Convolution on the CPU with fewer products, by Winograd's minimal algorithms."""
