"""How GPUs move memory, and the `Instruction`s that some have, which `Gpu.instructions` names."""

from dataclasses import dataclass

import numpy as np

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

    The operands are a lane's registers of the three, and the results are those of the sum.
    """

    m: int
    n: int
    k: int
    factors: str

    @property
    def name(self) -> str:
        return f"mma.m{self.m}n{self.n}k{self.k}.{self.factors}"

    @property
    def sums(self) -> np.dtype:
        return np.dtype(np.float64 if self.factors == "f64" else np.float32)

    @property
    def packed(self) -> int:
        """Factors in one register."""
        return 2 if self.factors == "f16" else 1

    @property
    def registers(self) -> tuple[int, int, int]:
        """A lane's share of each matrix."""
        held = 32 * self.packed
        return self.m * self.k // held, self.k * self.n // held, self.m * self.n // 32


HALF_MMA, TF32_MMA = Mma(16, 8, 16, "f16"), Mma(16, 8, 8, "tf32")
DOUBLE_MMA, WIDE_DOUBLE_MMA = Mma(8, 8, 4, "f64"), Mma(16, 8, 8, "f64")

MMAS = {mma.name: mma for mma in (HALF_MMA, TF32_MMA, WIDE_DOUBLE_MMA, DOUBLE_MMA)}
"""For each type of factor, the fastest is first."""
