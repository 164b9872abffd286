"""Code and memory for this process."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import llvmlite
import numpy as np
from llvmlite import binding

from nbx.internals.lazy import dataclass
from nbx.targets import disk
from nbx.targets.base import CACHE_LINE, Cpu
from nbx.targets.cache import compiling


@dataclass(frozen=True)
class HostCode:
    """A function, and what makes its LLVM IR. It is unloaded when `engine` is dropped."""

    address: int
    source: Callable[[], object]
    engine: binding.ExecutionEngine
    is_simple: bool

    def text(self, stage: str) -> str:
        from nbx.targets.llvm import host_compiler

        return host_compiler.text(str(self.source()), stage, self.is_simple)


def load_for_host(
    description: str, source: Callable[[], object], *names: str, is_simple: bool = False
) -> list[HostCode]:
    """Some functions of a module, which is made only if nothing so described is on disk.

    One that `is_simple` gets fewer of LLVM's passes.
    """

    def build() -> bytes:
        from nbx.targets.llvm import host_compiler

        return host_compiler.object_code(str(source()), is_simple)

    with compiling:
        code = disk.remembered(f"{_toolchain()}\n{description}", build)
        engine = _engine()
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        addresses = map(engine.get_function_address, names)
        return [HostCode(address, source, engine, is_simple) for address in addresses]


def _engine() -> binding.ExecutionEngine:
    """One for each object, since an engine never lets go of what it has loaded."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


@functools.cache
def _toolchain() -> str:
    """All but the source that decides what machine code comes out."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    machine = binding.get_process_triple(), binding.get_host_cpu_name(), sorted(_features())
    return repr((llvmlite.__version__, binding.llvm_version_info, machine, settings))


def _features() -> set[str]:
    """The instruction sets that Numba compiles for, by its own rules."""
    listed = os.environ.get("NUMBA_CPU_FEATURES")
    if listed is None and os.environ.get("NUMBA_CPU_NAME", "").lower() != "generic":
        try:
            listed = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask every system.
            return set()
    return {feature[1:] for feature in (listed or "").split(",") if feature.startswith("+")}


@functools.cache
def host_cpu() -> Cpu:
    """The vector unit, which `NUMBA_CPU_FEATURES` can narrow, and the memory system."""
    features, is_x86 = _features(), binding.get_process_triple().startswith("x86")
    vector_bytes = 64 if "avx512f" in features else 32 if "avx" in features else 16
    registers = 16 if is_x86 and vector_bytes < 64 else 32
    cpu = Cpu(vector_bytes, registers, *_cache_sizes())
    if is_x86 and not binding.get_host_cpu_name().startswith("znver"):
        # These suit Intel's Ice Lake. On Zen 4, the first halves bandwidth and the second costs 8%.
        return replace(cpu, streams=16, prefetch_level=2)
    # Zen 3, which has no AVX-512, reads a fifth faster from eight places than from two.
    return replace(cpu, streams=8) if is_x86 and vector_bytes < 64 else cpu


def _cache_sizes() -> list[int]:
    """The bytes of L1 and L2 that one hardware thread can count on, where Linux tells."""
    sizes = {"1": Cpu.l1_bytes, "2": Cpu.l2_bytes}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size, users = (
                (cache / name).read_text().strip()
                for name in ("level", "type", "size", "shared_cpu_map")
            )
            share = int(size.rstrip("K")) * 1024 // int(users.replace(",", ""), 16).bit_count()
        except (OSError, ValueError, ZeroDivisionError):
            continue
        if level in sizes and kind != "Instruction":
            sizes[level] = min(max(share, sizes[level]), 4 * sizes[level])
    return list(sizes.values())


def aligned_bytes(count: int) -> np.ndarray:
    memory = np.empty(count + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:count]
