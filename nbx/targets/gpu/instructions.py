"""How GPUs move memory, and the `Instruction`s that some have, which `Gpu.instructions` names."""

import math

import numpy as np

from nbx.internals.lazy import dataclass

WIDEST = 16
"""The most bytes that a thread moves at once. Every global or shared buffer is aligned to this."""

SECTOR = 32
"""The fewest bytes that global memory moves at once."""

BANK_ROW = 128
"""The bytes in which shared memory meets each of its banks once."""

COPY = "copy_async"
"""Starts a copy to a shared place from a global one, both aligned to its size.

The operands are the size, a constant of 4, 8 or 16 bytes; a constant that says whether the block
will read those bytes again; and a condition, without which it reads nothing and writes zeros.
"""

COMMIT = "commit_copies"
"""Closes a group of this thread's copies."""

WAIT = "wait_copies"
"""Waits for all but this thread's latest few groups. The operand, a constant, says how few."""

LOAD_MATRICES, LOAD_TRANSPOSED = "ldmatrix", "ldmatrix.trans"
"""A warp loads four 8×8 matrices of 16-bit elements. Each lane gives the shared place of one row,
and gets two elements of each matrix."""

ROUND_TF32 = "round_tf32"
"""A float32 as the bits of the nearest number with a 10-bit fraction."""


@dataclass(frozen=True)
class Mma:
    """A warp adds the product of an m×k and a k×n matrix to an m×n one.

    The operands are a lane's registers of the three, and the results are those of the sum. The
    warp lies over the sum as a grid of `lanes`, and each lane has `runs` of adjacent rows and
    adjacent columns.
    """

    m: int
    n: int
    k: int
    factors: str
    lanes: tuple[int, int] = (8, 4)
    runs: tuple[int, int] = (1, 2)

    @property
    def name(self) -> str:
        return f"mma.m{self.m}n{self.n}k{self.k}.{self.factors}"

    @property
    def warp(self) -> int:
        return math.prod(self.lanes)

    @property
    def sums(self) -> np.dtype:
        return np.dtype({"f64": np.float64, "u8": np.int32}.get(self.factors, np.float32))

    @property
    def takes_halves(self) -> bool:
        return self.factors in ("f16", "bf16")

    @property
    def packed(self) -> int:
        """Factors in one register."""
        return {"f16": 2, "bf16": 2, "u8": 4}.get(self.factors, 1)

    @property
    def registers(self) -> tuple[int, int, int]:
        """A lane's share of each matrix."""
        held = self.warp * self.packed
        return self.m * self.k // held, self.k * self.n // held, self.m * self.n // self.warp


HALF_MMA, TF32_MMA, BYTE_MMA = Mma(16, 8, 16, "f16"), Mma(16, 8, 8, "tf32"), Mma(16, 8, 32, "u8")
BFLOAT_MMA = Mma(16, 8, 16, "bf16")
DOUBLE_MMA, WIDE_DOUBLE_MMA = Mma(8, 8, 4, "f64"), Mma(16, 8, 8, "f64")
SINGLE_MFMA = Mma(16, 16, 4, "f32", lanes=(4, 16), runs=(4, 1))
DOUBLE_MFMA = Mma(16, 16, 4, "f64", lanes=(4, 16), runs=(1, 1))

_ON_NVIDIA = HALF_MMA, BFLOAT_MMA, TF32_MMA, BYTE_MMA, WIDE_DOUBLE_MMA, DOUBLE_MMA
MMAS = {mma.name: mma for mma in (*_ON_NVIDIA, SINGLE_MFMA, DOUBLE_MFMA)}
"""For each type of factor, the fastest is first."""
