"""What each NVIDIA architecture can do. The simulator reads this too, so it needs no package."""

from nbx.targets import instructions as names
from nbx.targets.base import Gpu

_INTRODUCED = {
    80: {
        *(names.COPY, names.COMMIT, names.WAIT),
        *(names.LOAD_MATRICES, names.LOAD_TRANSPOSED, names.ROUND_TF32),
        *(mma.name for mma in (names.HALF_MMA, names.TF32_MMA, names.DOUBLE_MMA)),
    },
    90: {names.WIDE_DOUBLE_MMA.name},
}


def capabilities(arch: str) -> Gpu:
    number = int(arch.removeprefix("sm_"))
    known = (name for first, added in _INTRODUCED.items() if number >= first for name in added)
    return Gpu(arch, instructions=frozenset(known))
