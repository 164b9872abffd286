"""What each NVIDIA architecture can do. The simulator reads this too, so it needs no package."""

from nbx.targets.base import Gpu


def capabilities(arch: str) -> Gpu:
    return Gpu(arch)
