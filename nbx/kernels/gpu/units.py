"""Which of a GPU's units sums the products of each dtype: its plain lanes, or its matrix cores."""

from typing import NamedTuple

import numpy as np

from nbx.ir import dtypes
from nbx.ir.scalar.elements import part_dtypes
from nbx.ops.products import Precision
from nbx.targets.base import Gpu
from nbx.targets.gpu.instructions import MMAS, Mma

_HALF, _WORD = np.dtype(np.float16), np.dtype(np.int32)


class Unit(NamedTuple):
    """Factors lie in shared memory as `staged`, and their products are added up as `sums`.

    With no `mma`, each thread multiplies alone. A matrix core multiplies integers byte by byte,
    with a sum for each of the result's `limbs`. Without subtotals, a long sum may err too much.
    """

    staged: np.dtype
    sums: np.dtype
    mma: Mma | None = None
    limbs: int = 1
    needs_subtotals: bool = False

    @property
    def terms(self) -> int:
        """How many the `mma` takes at a time."""
        assert self.mma
        return self.mma.k // (_WORD.itemsize if self.mma.factors == "u8" else 1)

    @property
    def passes(self) -> int:
        """The real products that make up one of the dtype."""
        return 4 if self.staged.kind == "c" else self.limbs


def choose(gpu: Gpu, dtype: np.dtype, precision: Precision) -> Unit:
    if dtype.kind in "iu":
        return _for_integers(gpu, dtype)
    # Rounding the factors or the result to 11 bits errs more than even a long float32 sum does.
    is_fine = precision not in ("float16", "bfloat16")
    if dtype == np.float32:
        if precision in ("float16", "widened") and (mma := _fastest(gpu, "f16")):
            return Unit(_HALF, dtype, mma, needs_subtotals=is_fine)
        if precision in ("bfloat16", "widened bfloat16") and (mma := _fastest(gpu, "bf16")):
            return Unit(dtypes.bfloat16(), dtype, mma, needs_subtotals=is_fine)
        if precision == "tensorfloat32" and (mma := _fastest(gpu, "tf32")):
            return Unit(dtype, dtype, mma)
    mma = _fastest(gpu, f"f{8 * part_dtypes(dtype)[0].itemsize}")
    return Unit(dtype, dtype, mma, needs_subtotals=is_fine)


def _for_integers(gpu: Gpu, dtype: np.dtype) -> Unit:
    """Narrow integers wrap to the same result in 32 bits."""
    if dtype.itemsize > _WORD.itemsize:
        return Unit(dtype, dtype)
    staged = _WORD if dtype.itemsize < _WORD.itemsize else dtype
    mma = _fastest(gpu, "u8")
    return Unit(staged, _WORD, mma, dtype.itemsize) if mma else Unit(staged, staged)


def _fastest(gpu: Gpu, factors: str) -> Mma | None:
    present = (mma for name, mma in MMAS.items() if name in gpu.instructions)
    return next((mma for mma in present if mma.factors == factors), None)
