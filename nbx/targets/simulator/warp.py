"""What a warp does together: matrix loads and products, with the fragment layouts of the PTX ISA.

Each lane leaves its operands in its frame, one register to a word, and finds its results there.
"""

import functools
from typing import Any

import numba
import numpy as np
from numba import carray, types

from nbx.ir.loops import Instruction, Kernel, walk
from nbx.targets import instructions as names
from nbx.targets.simulator.engine import FRAME_HEADER, RECEIVED, SENT

LANES = 32

COLLECTIVES = [names.LOAD_MATRICES, names.LOAD_TRANSPOSED, *names.MMAS]

_SIGNATURE = types.void(types.voidptr, types.int64)

# For element `i` of a lane's fragment of A and of B: its row and column, given the lane's group of
# four and its place in that group.
_FRAGMENTS = {
    names.HALF_MMA: (
        lambda group, place, i: (group + 8 * (i in (2, 3, 6, 7)), 2 * place + i % 2 + 8 * (i >= 4)),
        lambda group, place, i: (2 * place + i % 2 + 8 * (i >= 2), group),
    ),
    names.DOUBLE_MMA: (
        lambda group, place, i: (group, place),
        lambda group, place, i: (place, group),
    ),
    **dict.fromkeys(
        (names.TF32_MMA, names.WIDE_DOUBLE_MMA),
        (
            lambda group, place, i: (group + 8 * (i in (1, 3)), place + 4 * (i >= 2)),
            lambda group, place, i: (place + 4 * i, group),
        ),
    ),
}


def _accumulator(group: int, place: int, i: int) -> tuple[int, int]:
    return group + 8 * (i >= 2), 2 * place + i % 2


def _owners(layout: Any, rows: int, columns: int) -> np.ndarray:
    """For each element of a matrix, the lane that holds it and its number in that fragment."""
    owners = np.full((rows, columns, 2), -1)
    for lane, i in np.ndindex(LANES, rows * columns // LANES):
        owners[layout(*divmod(lane, 4), i)] = lane, i
    assert (owners >= 0).all()
    return owners


def addresses(kernel: Kernel) -> np.ndarray:
    """For each of `COLLECTIVES` that a kernel uses, the address of its function."""
    used = {statement.name for statement in walk(kernel.body) if isinstance(statement, Instruction)}
    return np.array([_function(name).address if name in used else 0 for name in COLLECTIVES])


@functools.cache
def _function(name: str) -> Any:
    """A C function of the first lane's frame, and of the words from one frame to the next."""
    if name in names.MMAS:
        return _multiply(names.MMAS[name])
    return _distribute(transposed=name == names.LOAD_TRANSPOSED)


def _multiply(mma: names.Mma) -> Any:
    """The emitter sends each element as a float64, and rounds the results."""
    m, n, k = mma.m, mma.n, mma.k
    left, right = _owners(_FRAGMENTS[mma][0], m, k), _owners(_FRAGMENTS[mma][1], k, n)
    sums = _owners(_accumulator, m, n)
    right_at = SENT + m * k // LANES
    sums_at = right_at + k * n // LANES

    @numba.cfunc(_SIGNATURE)
    def multiply(pointer: Any, pitch: int) -> None:
        frames = carray(pointer, (LANES, pitch), np.float64)
        for i in range(m):
            for j in range(n):
                lane, number = sums[i, j, 0], sums[i, j, 1]
                total = frames[lane, sums_at + number]
                for term in range(k):
                    x = frames[left[i, term, 0], SENT + left[i, term, 1]]
                    total += x * frames[right[term, j, 0], right_at + right[term, j, 1]]
                frames[lane, RECEIVED + number] = total

    assert sums_at + m * n // LANES <= RECEIVED <= FRAME_HEADER - m * n // LANES
    return multiply


def _distribute(transposed: bool) -> Any:
    """Lane `8 * matrix + row` sends the eight elements of that row."""

    @numba.cfunc(_SIGNATURE)
    def distribute(pointer: Any, pitch: int) -> None:
        frames = carray(pointer, (LANES, pitch), np.int64)
        for lane in range(LANES):
            for matrix in range(4):
                register = 0
                for half in range(2):
                    row, column = lane // 4, 2 * (lane % 4) + half
                    if transposed:
                        row, column = column, row
                    register |= frames[8 * matrix + row, SENT + column] << 16 * half
                frames[lane, RECEIVED + matrix] = register

    return distribute
