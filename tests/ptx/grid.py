"""The state of all the threads of a launch, as instructions see it."""

import math

import numpy as np

from tests.ptx.isa import TYPES, WARP, Fault, poison, unsigned
from tests.ptx.memory import Space
from tests.ptx.races import Clock
from tests.ptx.syntax import SPECIAL, Not, Register, Variable


class Grid:
    """Operands are read and written for the `active` threads, whose numbers ascend.

    Each block is padded to whole warps, with threads that have already exited.
    """

    def __init__(self, variables, shape, block, dynamic_bytes):
        self.block_size = -(-math.prod(block) // WARP) * WARP
        self.size = math.prod(shape) * self.block_size
        threads = np.arange(self.size)
        blocks, tids = divmod(threads, self.block_size)
        self.exited = tids >= math.prod(block)
        self.clock = Clock(blocks, tids)
        self.activate(threads)

        self._registers = {}
        self.write(SPECIAL["%laneid"], tids % WARP)
        self._number("tid", tids % math.prod(block), block)
        self._number("ctaid", blocks, shape)

        self.spaces, self._addresses = {}, {}
        for name, owners in {"global": 0 * threads, "shared": blocks, "local": threads}.items():
            self._lay_out(name, [x for x in variables if x.space == name], owners, dynamic_bytes)
        self.parameters = {
            x: poison((self.size, x.size), TYPES["b8"]) for x in variables if x.space == "param"
        }
        # The copies that are under way, and how many groups of them each thread has committed.
        self.copies, self.groups = [], np.zeros(self.size, int)

    def _number(self, name, numbers, shape):
        indices = np.unravel_index(numbers, shape, order="F")
        for axis, index, size in zip("xyz", indices, shape, strict=True):
            self.write(SPECIAL[f"%{name}.{axis}"], index)
            self.write(SPECIAL[f"%n{name}.{axis}"], np.array(size))

    def _lay_out(self, name, variables, owners, dynamic_bytes):
        """Every array of no size is the same dynamic memory."""
        dynamic = [x for x in variables if x.size is None]
        sizes = {x: x.size for x in variables if x.size is not None}
        sizes |= dict.fromkeys(dynamic[:1], dynamic_bytes)
        self.spaces[name] = space = Space(name, sizes, owners, self.clock)
        self._addresses |= {x: space.address(x if x in sizes else dynamic[0]) for x in variables}

    def activate(self, threads):
        self.active = threads
        self._index = slice(None) if len(threads) == self.size else threads

    def read(self, type_, operand):
        """An integer may be read from a wider register, whose high bits are ignored."""
        dtype, bits = TYPES[type_], self._bits(operand)
        if bits.itemsize < dtype.itemsize or (dtype.kind == "f" and bits.itemsize > dtype.itemsize):
            raise Fault(f"an operand of {8 * bits.itemsize} bits is read as .{type_}")
        return bits.astype(unsigned(dtype)).view(dtype)

    def read_each(self, type_, *operands):
        return [self.read(type_, operand) for operand in operands]

    def read_vector(self, type_, operands):
        """A row for each thread."""
        return np.stack(self.read_each(type_, *_listed(operands)), axis=1)

    def address(self, operand):
        """The sum wraps at the width of the base."""
        base = self._bits(operand.base)
        return base + np.array(operand.offset).astype(base.dtype)

    def write(self, register, values):
        """A signed integer is extended to the register's width."""
        if values.dtype.kind == "f":
            values = values.view(unsigned(values.dtype))
        self._storage(register)[self._index] = values

    def write_vector(self, registers, rows):
        if len(_listed(registers)) != rows.shape[1]:
            raise Fault(f"the result takes {rows.shape[1]} registers")
        for register, values in zip(_listed(registers), rows.T, strict=True):
            self.write(register, values)

    def _bits(self, operand):
        match operand:
            case np.integer():
                return np.full(len(self.active), operand)
            case Variable() if operand in self._addresses:
                return np.full(len(self.active), self._addresses[operand], np.uint64)
            case Not(predicate):
                return ~self._bits(predicate)
        return self._storage(operand)[self._index]

    def _storage(self, register):
        if not isinstance(register, Register):
            raise Fault(f"{register} is not a declared register")
        if register not in self._registers:
            self._registers[register] = poison(self.size, register.dtype)
        return self._registers[register]


def _listed(operands):
    return operands if isinstance(operands, list) else [operands]
