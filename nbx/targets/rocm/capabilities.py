"""What each AMD architecture can do. The simulator reads this too, so it needs no package."""

from nbx.errors import TargetError
from nbx.targets.base import Gpu

# LLVM may end the process when it is given a processor that it does not know.
ARCHITECTURES = """
    gfx900 gfx906 gfx908 gfx90a gfx90c gfx942 gfx950
    gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036
    gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201
""".split()


def capabilities(arch: str) -> Gpu:
    if arch not in ARCHITECTURES:
        raise TargetError(
            f'{arch!r} is not an AMD architecture that nbx knows; give one such as "gfx90a", '
            f'"gfx942" or "gfx1100". They run from {ARCHITECTURES[0]} to {ARCHITECTURES[-1]}'
        )
    return Gpu(
        arch,
        warp=64 if arch.startswith("gfx9") else 32,
        max_grid_threads=2**32 - 1,
        shared_bytes=64 * 1024,
        # Half of the smallest stack that LLVM allows, which leaves room for spills.
        private_bytes=64 * 1024,
    )
