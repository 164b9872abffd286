"""A stand-in for the CUDA driver, which the real `cuda.bindings` loads as libcuda.so.1.

It checks each call, and hands launches to the simulator: it reads a cubin and never executes one.
A process has one driver for life, so use it in a process of its own:

    python -m pytest -p tests.standin.plugin --target cuda
"""
