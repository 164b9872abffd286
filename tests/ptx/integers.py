"""Integer arithmetic, logic and moves."""

import numpy as np

from tests.ptx.isa import TYPES, instruction, poison, unsigned
from tests.ptx.syntax import Register

_INTEGER = r"([su](?:16|32|64))"
_BITS = r"(b16|b32|b64)"
_ANY = r"([bsu](?:16|32|64)|f32|f64|pred)"

_CARRY = Register(TYPES["pred"])


def _width(x):
    return 8 * x.itemsize


def _widened(x):
    return x.astype(f"{x.dtype.kind}{2 * x.itemsize}")


def _high_product(a, b):
    if a.itemsize < 8:
        return (_widened(a) * _widened(b) >> _width(a)).astype(a.dtype)
    return (a.astype(object) * b.astype(object) >> 64).astype(a.dtype)


def _remainder(a, b):
    return np.where(b == 0, poison(1, a.dtype), np.fmod(a, b))


def _quotient(a, b):
    """Rounds towards zero."""
    return np.where(b == 0, poison(1, a.dtype), (a - np.fmod(a, b)) // b)


_PRODUCTS = {"lo": np.multiply, "hi": _high_product, "wide": lambda a, b: _widened(a) * b}
_OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "div": _quotient,
    "rem": _remainder,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "popc": np.bitwise_count,
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@instruction(rf"(add|sub|div|rem|min|max)\.{_INTEGER}")
@instruction(r"(and|or|xor)\.(b16|b32|b64|pred)")
def _binary(grid, name, type_, d, a, b):
    grid.write(d, _OPERATIONS[name](*grid.read_each(type_, a, b)))


@instruction(r"(abs|neg)\.(s16|s32|s64)")
@instruction(r"(not)\.(b16|b32|b64|pred)")
@instruction(r"(popc)\.(b32|b64)")
def _unary(grid, name, type_, d, a):
    grid.write(d, _OPERATIONS[name](grid.read(type_, a)))


@instruction(rf"mul\.(lo|hi|wide(?!\..64))\.{_INTEGER}")
def _multiply(grid, part, type_, d, a, b):
    grid.write(d, _PRODUCTS[part](*grid.read_each(type_, a, b)))


@instruction(rf"mad\.(lo|hi|wide(?!\..64))\.{_INTEGER}")
def _multiply_add(grid, part, type_, d, a, b, c):
    product = _PRODUCTS[part](*grid.read_each(type_, a, b))
    grid.write(d, product + grid.read(f"{type_[0]}{_width(product)}", c))


@instruction(r"dp(?:4a|2a\.(lo|hi))\.([su])32\.([su])32")
def _dot_product(grid, half, a_kind, b_kind, d, a, b, c):
    """Of four bytes with four, or of two halfwords with the low or the high two."""
    x = grid.read_vector("b32", a).view(TYPES[f"{a_kind}{16 if half else 8}"])
    y = grid.read_vector("b32", b).view(TYPES[f"{b_kind}8"])
    y = {"lo": y[:, :2], "hi": y[:, 2:], None: y}[half]
    grid.write(d, np.vecdot(x.astype(int), y) + grid.read("b32", c))


@instruction(r"(add|sub)(c|(?=\.cc))(\.cc)?\.(u32|u64)")
def _add_with_carry(grid, name, takes, gives, type_, d, a, b):
    _carry(grid, name, takes, gives, d, *grid.read_each(type_, a, b))


@instruction(r"mad(c|(?=\...\.cc))\.(lo|hi)(\.cc)?\.(u32|u64)")
def _multiply_add_with_carry(grid, takes, part, gives, type_, d, a, b, c):
    product = _PRODUCTS[part](*grid.read_each(type_, a, b))
    _carry(grid, "add", takes, gives, d, product, grid.read(type_, c))


def _carry(grid, name, takes, gives, d, a, b):
    """In a subtraction the flag is a borrow."""
    combine, wrapped = (np.add, np.less) if name == "add" else (np.subtract, np.greater)
    partial = combine(a, b)
    total = combine(partial, grid.read("pred", _CARRY)) if takes else partial
    grid.write(d, total)
    if gives:
        grid.write(_CARRY, wrapped(partial, a) | wrapped(total, partial))


@instruction(rf"sh(l)\.{_BITS}")
@instruction(r"sh(r)\.([bsu](?:16|32|64))")
def _shift(grid, direction, type_, d, a, b):
    """A count past the width shifts everything out, as it does in NumPy."""
    x = grid.read(type_, a)
    count = np.minimum(grid.read("u32", b), _width(x)).astype(x.dtype)
    grid.write(d, x << count if direction == "l" else x >> count)


@instruction(r"shf\.([lr])\.(clamp|wrap)\.b32")
def _funnel_shift(grid, direction, mode, d, a, b, c):
    count, pair = grid.read("u32", c), grid.read_vector("b32", [a, b]).view(np.uint64)[:, 0]
    count = np.minimum(count, 32) if mode == "clamp" else count % 32
    grid.write(d, pair << count >> 32 if direction == "l" else pair >> count)


def _bits(x):
    """A row for each value, from the lowest bit."""
    return np.unpackbits(x[:, None].view(np.uint8), axis=1, bitorder="little")


@instruction(r"clz\.(b32|b64)")
def _leading_zeros(grid, type_, d, a):
    grid.write(d, (_bits(grid.read(type_, a))[:, ::-1].cumsum(axis=1) == 0).sum(axis=1))


def _field(grid, dtype, start, length):
    """A bit field's position, and a mask of its length."""
    start, length = (x.astype(unsigned(dtype)) for x in grid.read_each("u8", start, length))
    return start, (1 << length) - 1


@instruction(r"bfe\.([su](?:32|64))")
def _extract_field(grid, type_, d, a, b, c):
    x = grid.read(type_, a)
    start, mask = _field(grid, x.dtype, b, c)
    field = (x >> start.astype(x.dtype)).view(mask.dtype) & mask
    is_negative = (x.dtype.kind == "i") & (field > mask >> 1)
    grid.write(d, np.where(is_negative, field | ~mask, field))


@instruction(r"bfi\.(b32|b64)")
def _insert_field(grid, type_, f, a, b, c, d):
    field, x = grid.read_each(type_, a, b)
    start, mask = _field(grid, x.dtype, c, d)
    grid.write(f, x & ~(mask << start) | (field & mask) << start)


@instruction(r"prmt\.b32")
def _permute_bytes(grid, d, a, b, c):
    """Each nibble of `c` picks a byte, and with its top bit asks for that byte's sign instead."""
    nibbles = grid.read("b32", c)[:, None] >> np.arange(0, 16, 4)
    picked = np.take_along_axis(grid.read_vector("b32", [a, b]).view(np.int8), nibbles & 7, axis=1)
    grid.write_vector(d, np.where(nibbles & 8, picked >> 7, picked).view(np.uint32))


@instruction(rf"setp\.(eq|ne)\.{_BITS}")
@instruction(rf"setp\.(eq|ne|lt|le|gt|ge)\.{_INTEGER}")
def _compare(grid, name, type_, p, a, b):
    grid.write(p, COMPARISONS[name](*grid.read_each(type_, a, b)))


@instruction(rf"selp\.{_ANY}")
def _select(grid, type_, d, a, b, c):
    grid.write(d, np.where(grid.read("pred", c), *grid.read_each(type_, a, b)))


@instruction(rf"mov\.{_ANY}")
def _move(grid, type_, d, a):
    """A vector on either side is the parts of the other, from the lowest."""
    dtype = TYPES[type_]
    if isinstance(a, list):
        grid.write_vector(d, grid.read_vector(f"b{_width(dtype) // len(a)}", a).view(dtype))
    elif isinstance(d, list):
        grid.write_vector(d, grid.read_vector(type_, a).view(f"u{dtype.itemsize // len(d)}"))
    else:
        grid.write(d, grid.read(type_, a))


@instruction(r"cvt\.([su](?:8|16|32|64))\.([su](?:8|16|32|64))")
def _resize(grid, to, type_, d, a):
    grid.write(d, grid.read(type_, a).astype(TYPES[to]))
