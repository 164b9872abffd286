"""NVIDIA GPUs, through numba-cuda and the CUDA driver."""
