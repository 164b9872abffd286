"""What each AMD architecture can do. The simulator reads this too, so it needs no package."""

from dataclasses import replace

from nbx.errors import TargetError
from nbx.targets.base import Core, Gpu
from nbx.targets.gpu.instructions import DOUBLE_MFMA, SINGLE_MFMA

# LLVM may end the process when it is given a processor that it does not know.
ARCHITECTURES = """
    gfx900 gfx906 gfx908 gfx90a gfx90c gfx942 gfx950
    gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036
    gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201
""".split()

# A compute unit issues to 64 lanes in a cycle, and multiplies 32-bit integers at a quarter rate.
_GCN = Core(2560, f32=64, f64=4, i32=16, issue=64, memory=8)
_CDNA2 = replace(_GCN, threads=2048, registers=1 << 17, f64=64, mma_f32=128, mma_f64=128)
_CORES = {
    "gfx906": replace(_GCN, f64=32),
    "gfx908": replace(_GCN, f64=32, mma_f32=128),
    "gfx90a": _CDNA2,
    "gfx942": _CDNA2,
    "gfx950": replace(_CDNA2, mma_f64=64, memory=13),
}
# Here a block has a pair of compute units.
_RDNA = Core(registers=1 << 17, f64=4, i32=32, memory=8)


def capabilities(arch: str) -> Gpu:
    if arch not in ARCHITECTURES:
        raise TargetError(
            f'{arch!r} is not an AMD architecture that nbx knows; give one such as "gfx90a", '
            f'"gfx942" or "gfx1100". They run from {ARCHITECTURES[0]} to {ARCHITECTURES[-1]}'
        )
    is_gfx9 = arch.startswith("gfx9")
    core = _CORES.get(arch, _GCN if is_gfx9 else _RDNA)
    matrix_rates = {SINGLE_MFMA.name: core.mma_f32, DOUBLE_MFMA.name: core.mma_f64}
    return Gpu(
        arch,
        warp=64 if is_gfx9 else 32,
        core=core,
        instructions=frozenset(name for name, rate in matrix_rates.items() if rate),
        max_grid_threads=2**32 - 1,
        shared_bytes=64 * 1024,
        # Half of the smallest stack that LLVM allows, which leaves room for spills.
        private_bytes=64 * 1024,
    )
