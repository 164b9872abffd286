"""A thread's short vectors, and how fused work meets memory when it is given them."""

import math
from collections.abc import Sequence

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Mask, Var, lanes
from nbx.ir.loops import Buffer
from nbx.ir.scalar.elements import Element, partwise
from nbx.kernels.common.access import Body
from nbx.targets.gpu.alignment import access_run
from nbx.targets.gpu.instructions import SECTOR, WIDEST

_SAMPLE = 8


def widest(dtype: np.dtype) -> int:
    """The elements in the widest access."""
    return WIDEST // dtype.itemsize


def lane(x: Element, number: int) -> Element:
    return partwise(lambda part: expr.permute([number], part), x)


def shuffle(b: Builder, x: Element, xor: int) -> Element:
    """`x` as another thread of the warp has it."""

    def each(part: Expr) -> Expr:
        return expr.concatenate(
            [b.shuffle(expr.permute([n], part), xor) for n in range(part.lanes)]
        )

    return partwise(each, x)


def join(scalars: Sequence[Element]) -> Element:
    """A vector of a power of two of scalars."""
    return partwise(lambda *parts: expr.concatenate(parts), *scalars)


def uniform(mask: Mask, width: int) -> Mask:
    """The same mask, as one test for a whole vector wherever its lanes must agree."""
    return tuple(x // width if x.lane and not (x // width).lane else x for x in mask)


def addresses(body: Body, at: Sequence[Index]) -> list[tuple[Buffer, Index]]:
    b = Builder()
    body(b, tuple(at))
    return list(dict.fromkeys(b.addresses))


def is_wide(buffer: Buffer, address: Index) -> bool:
    """Whether an access takes as few instructions as its size allows."""
    return access_run(buffer, address) == min(address.lanes, widest(buffer.dtype))


def vector_width(shape: Shape, body: Body, axis: int, most: int) -> int:
    """The longest vectors that cover `axis` exactly, and that `body` moves whole."""
    width = math.gcd(shape[axis], most)
    while width > 1:
        at = [Index.of(Var(size)) for size in shape]
        at[axis] = Index.of(Var(shape[axis] // width)) * width + lanes(width)
        if all(is_wide(*access) for access in addresses(body, at)):
            break
        width //= 2
    return width


def spread(shape: Shape, body: Body, axis: int) -> float:
    """The sectors of memory that `body` touches for each of a few steps along `axis`."""
    if shape[axis] == 1:
        return math.inf
    steps, sectors = min(_SAMPLE, shape[axis]), set()
    for step in range(steps):
        at = [Index(step) if n == axis else ZERO for n in range(len(shape))]
        for buffer, address in addresses(body, at):
            sectors.add((buffer, address.const * buffer.dtype.itemsize // SECTOR))
    return len(sectors) / steps
