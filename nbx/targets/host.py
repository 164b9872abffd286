"""Code and memory for this process. The code generator is that of Numba's CPU target."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from nbx.ir.index import ceil_div
from nbx.targets.base import Cpu

_CACHE_LINE = 64


@dataclass(frozen=True)
class HostCode:
    library: Any
    address: int

    def text(self, stage: str) -> str:
        with global_compiler_lock:
            return self.library.get_llvm_str() if stage == "llvm" else self.library.get_asm_str()


def compile_for_host(entry: ir.Function) -> HostCode:
    """Compile the module that `entry` is in."""
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library(entry.name)
        entry.module.triple = library.create_ir_module(entry.name).triple
        library.add_ir_module(entry.module)
        return HostCode(library, library.get_pointer_to_function(entry.name))


def assemble_for_host(source: str, *names: str) -> list[HostCode]:
    """Compile LLVM assembly, and find some of its functions."""
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library(names[0])
        module = binding.parse_assembly(source)
        module.triple = library.create_ir_module(names[0]).triple
        library.add_llvm_module(module)
        return [HostCode(library, library.get_pointer_to_function(name)) for name in names]


@functools.cache
def host_cpu() -> Cpu:
    """The vector unit that Numba compiles for, which `NUMBA_CPU_FEATURES` can narrow."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if "avx512f" in enabled:
        return Cpu(vector_bytes=64, registers=32)
    if "avx" in enabled:
        return Cpu(vector_bytes=32, registers=16)
    return Cpu(vector_bytes=16, registers=16 if triple.startswith("x86") else 32)


def aligned_size(nbytes: int) -> int:
    return ceil_div(nbytes, _CACHE_LINE) * _CACHE_LINE


def aligned_bytes(count: int) -> np.ndarray:
    memory = np.empty(count + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:count]
