"""Convolution on the CPU with a large filter, by Fourier transforms in double precision."""
