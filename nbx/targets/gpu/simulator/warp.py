"""What a warp does together: matrix loads and products, with the vendors' fragment layouts.

Each lane leaves its operands in its frame, one register to a word, and finds its results there.
"""

import functools
import math
from collections.abc import Callable

import numba
import numpy as np
from numba import carray, types

from nbx.ir.loops import Instruction, Kernel, walk
from nbx.targets.gpu import instructions as names
from nbx.targets.gpu.simulator.engine import FRAME_HEADER, RECEIVED, SENT, CFunction

Layout = Callable[[int, int, int], tuple[int, int]]

COLLECTIVES = [names.LOAD_MATRICES, names.LOAD_TRANSPOSED, *names.MMAS]

_PTX_LANES = 32
_SIGNATURE = types.void(types.voidptr, types.int64)


def _ptx_sums(group: int, place: int, i: int) -> tuple[int, int]:
    return group + 8 * (i >= 2), 2 * place + i % 2


_MFMA_FACTORS = (lambda group, place, i: (place, group), lambda group, place, i: (group, place))

# For element `i` of a lane's fragment of A, of B and of the sum: its row and column, given the
# lane's group and its place in that. A group has 4 lanes in PTX, and 16 on AMD.
_FRAGMENTS: dict[names.Mma, tuple[Layout, Layout, Layout]] = {
    names.HALF_MMA: (
        lambda group, place, i: (group + 8 * (i in (2, 3, 6, 7)), 2 * place + i % 2 + 8 * (i >= 4)),
        lambda group, place, i: (2 * place + i % 2 + 8 * (i >= 2), group),
        _ptx_sums,
    ),
    names.BYTE_MMA: (
        lambda group, place, i: (group + 8 * (i % 8 >= 4), 4 * place + i % 4 + 16 * (i >= 8)),
        lambda group, place, i: (4 * place + i % 4 + 16 * (i >= 4), group),
        _ptx_sums,
    ),
    names.DOUBLE_MMA: (
        lambda group, place, i: (group, place),
        lambda group, place, i: (place, group),
        _ptx_sums,
    ),
    **dict.fromkeys(
        (names.TF32_MMA, names.WIDE_DOUBLE_MMA),
        (
            lambda group, place, i: (group + 8 * (i in (1, 3)), place + 4 * (i >= 2)),
            lambda group, place, i: (place + 4 * i, group),
            _ptx_sums,
        ),
    ),
    names.SINGLE_MFMA: (*_MFMA_FACTORS, lambda group, place, i: (4 * group + i, place)),
    names.DOUBLE_MFMA: (*_MFMA_FACTORS, lambda group, place, i: (group + 4 * i, place)),
}
_FRAGMENTS[names.BFLOAT_MMA] = _FRAGMENTS[names.HALF_MMA]


def lanes(name: str) -> int:
    """How many take part in one of `COLLECTIVES`."""
    return names.MMAS[name].warp if name in names.MMAS else _PTX_LANES


def _owners(mma: names.Mma, layout: Layout, shape: tuple[int, int]) -> np.ndarray:
    """For each element of a matrix, the lane that holds it and its number in that fragment."""
    owners = np.full((*shape, 2), -1)
    for lane, i in np.ndindex(mma.warp, math.prod(shape) // mma.warp):
        owners[layout(lane // mma.lanes[1], lane % mma.lanes[1], i)] = lane, i
    assert (owners >= 0).all()
    return owners


def addresses(kernel: Kernel) -> np.ndarray:
    """For each of `COLLECTIVES` that a kernel uses, the address of its function."""
    used = {statement.name for statement in walk(kernel.body) if isinstance(statement, Instruction)}
    return np.array([_function(name).address if name in used else 0 for name in COLLECTIVES])


@functools.cache
def _function(name: str) -> CFunction:
    """A C function of the first lane's frame, and of the words from one frame to the next."""
    if name in names.MMAS:
        return _multiply(names.MMAS[name])
    return _distribute(transposed=name == names.LOAD_TRANSPOSED)


def _multiply(mma: names.Mma) -> CFunction:
    """The emitter sends each element as a float64, and rounds the results."""
    m, n, k, warp = mma.m, mma.n, mma.k, mma.warp
    left, right, sums = map(_owners, [mma] * 3, _FRAGMENTS[mma], [(m, k), (k, n), (m, n)])
    right_at = SENT + m * k // warp
    sums_at = right_at + k * n // warp

    @numba.cfunc(_SIGNATURE)
    def multiply(pointer: int, pitch: int) -> None:
        frames = carray(pointer, (warp, pitch), np.float64)
        for i in range(m):
            for j in range(n):
                lane, number = sums[i, j, 0], sums[i, j, 1]
                total = frames[lane, sums_at + number]
                for term in range(k):
                    x = frames[left[i, term, 0], SENT + left[i, term, 1]]
                    total += x * frames[right[term, j, 0], right_at + right[term, j, 1]]
                frames[lane, RECEIVED + number] = total

    assert sums_at + m * n // warp <= RECEIVED <= FRAME_HEADER - m * n // warp
    return multiply


def _distribute(transposed: bool) -> CFunction:
    """Lane `8 * matrix + row` sends the eight elements of that row."""

    @numba.cfunc(_SIGNATURE)
    def distribute(pointer: int, pitch: int) -> None:
        frames = carray(pointer, (_PTX_LANES, pitch), np.int64)
        for lane in range(_PTX_LANES):
            for matrix in range(4):
                register = 0
                for half in range(2):
                    row, column = lane // 4, 2 * (lane % 4) + half
                    if transposed:
                        row, column = column, row
                    register |= frames[8 * matrix + row, SENT + column] << 16 * half
                frames[lane, RECEIVED + matrix] = register

    return distribute
