"""PTX's types, and the table from opcodes to what they do."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WARP = 32

TYPES = {
    "pred": np.dtype(bool),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"uint{bits}") for kind in "bu" for bits in (8, 16, 32, 64)},
}

# Fills whatever is undefined. It makes a NaN of every width, and an address outside every variable.
POISON = 0xFF


class Fault(Exception):
    """The PTX is not understood, or does something that the manual leaves undefined."""


class Semantics(NamedTuple):
    """Both functions take the grid, the opcode's modifiers, and then the operands.

    An instruction that waits for other threads has `ready`, which says who may go on.
    """

    execute: Callable[..., None]
    ready: Callable[..., np.ndarray] | None
    modifiers: tuple[str | None, ...] = ()


_TABLE: list[tuple[re.Pattern, Semantics]] = []


def instruction(pattern, ready=None):
    """Defines the opcodes that match all of `pattern`, whose groups are the modifiers."""

    def define(execute):
        _TABLE.append((re.compile(pattern), Semantics(execute, ready)))
        return execute

    return define


@functools.cache
def decode(opcode):
    for pattern, semantics in _TABLE:
        if found := pattern.fullmatch(opcode):
            return semantics._replace(modifiers=found.groups())
    raise Fault(f"unknown instruction {opcode}")


def unsigned(dtype):
    """The dtype that holds the bits of another."""
    return dtype if dtype.kind == "b" else TYPES[f"u{8 * dtype.itemsize}"]


def poison(shape, dtype):
    bits = int.from_bytes(bytes([POISON]) * dtype.itemsize)
    return np.full(shape, bits, unsigned(dtype)).view(dtype)
