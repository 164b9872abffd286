"""AMD GPUs, through the amdgcn back end of Numba's LLVM and the HIP runtime."""
