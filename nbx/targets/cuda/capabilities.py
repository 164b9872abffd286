"""What each NVIDIA architecture can do. The simulator reads this too, so it needs no package."""

import re

from nbx.errors import TargetError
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
# The most shared memory for one block, in KiB. Any later architecture is sure of the least.
_SHARED = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}
_LEAST_SHARED = 48


def capabilities(arch: str) -> Gpu:
    if not re.fullmatch(r"sm_[1-9][0-9]{1,2}", str(arch)):
        raise TargetError(f'{arch!r} is not a CUDA architecture; give one such as "sm_90"')
    number = int(arch.removeprefix("sm_"))
    known = (name for first, added in _INTRODUCED.items() if number >= first for name in added)
    shared_bytes = 1024 * _SHARED.get(number, _LEAST_SHARED)
    return Gpu(arch, shared_bytes=shared_bytes, instructions=frozenset(known))
