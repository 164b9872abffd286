"""The private parts of Python and of each dependency that nbx relies on, a module for each.

Numba's are in `nbx.targets.llvm.host_compiler`, and numba-cuda's in `nbx.targets.gpu.cuda.toolkit`.
`lazy` has what keeps the import short.
"""
