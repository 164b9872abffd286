"""Stand-ins for the CUDA driver and the HIP runtime, which nbx loads as it would the real ones.

They check each call, and hand launches to the simulator: they read a cubin or a code object, and
never execute one. A process has one driver for life, so use them in a process of their own:

    python -m pytest -p tests.standin.plugin --target rocm
"""
