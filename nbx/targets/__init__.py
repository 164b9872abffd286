"""Loop IR to machine code, and the means to run it: the CPU, CUDA and the GPU simulator."""
