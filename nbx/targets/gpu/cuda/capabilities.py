"""What each NVIDIA architecture can do. The simulator reads this too, so it needs no package."""

import re

from nbx.errors import TargetError
from nbx.targets.base import Core, Gpu
from nbx.targets.gpu import instructions as names

_INTRODUCED = {
    80: {
        *(names.COPY, names.COMMIT, names.WAIT),
        *(names.LOAD_MATRICES, names.LOAD_TRANSPOSED, names.ROUND_TF32),
        *(mma.name for mma in (names.HALF_MMA, names.TF32_MMA, names.BYTE_MMA, names.DOUBLE_MMA)),
        names.BFLOAT_MMA.name,
    },
    90: {names.WIDE_DOUBLE_MMA.name},
}
# The most shared memory for one block, in KiB. Any later architecture is sure of the least.
_SHARED = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}
_LEAST_SHARED = 48

_CORES = {
    75: Core(threads=1024, f32=64, f64=2, memory=5),
    80: Core(f32=64, f64=32, mma_f16=1024, mma_tf32=512, mma_f64=64, mma_u8=2048),
    90: Core(mma_f16=1280, mma_tf32=640, mma_f64=128, mma_u8=2560),
    100: Core(mma_f16=1024, mma_tf32=512, mma_f64=64, mma_u8=2048, memory=26),
}
_CONSUMER_CORE = Core(1536, f64=2, mma_f16=256, mma_tf32=128, mma_f64=2, mma_u8=1024, memory=5)


def capabilities(arch: str) -> Gpu:
    if not re.fullmatch(r"sm_[1-9][0-9]{1,2}", str(arch)):
        raise TargetError(f'{arch!r} is not a CUDA architecture; give one such as "sm_90"')
    number = int(arch.removeprefix("sm_"))
    known = (name for first, added in _INTRODUCED.items() if number >= first for name in added)
    shared_bytes = 1024 * _SHARED.get(number, _LEAST_SHARED)
    core = _CORES.get(number, _CONSUMER_CORE)
    return Gpu(arch, shared_bytes=shared_bytes, instructions=frozenset(known), core=core)
