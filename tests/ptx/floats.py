"""Floating-point arithmetic and conversions.

An `.approx` instruction gives the nearest float, which is within any error that the manual allows.
"""

import functools

import numba
import numpy as np
from numba.extending import intrinsic

from tests.ptx.integers import COMPARISONS
from tests.ptx.isa import TYPES, instruction

_FLOAT = r"(f32|f64)"
_INTEGER = r"([su](?:8|16|32|64))"
_FTZ = r"(\.ftz)?"

_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_NEAREST = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_FUNCTIONS = {
    "abs": np.abs,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
}


@intrinsic
def _fma(typing_context, a, b, c):
    return a(a, b, c), lambda context, builder, signature, args: builder.fma(*args)


@functools.cache
def _fma_ufunc(dtype):
    """One for each dtype, or float32 could take the loop for float64 and be rounded twice."""
    return numba.vectorize([f"{dtype}({dtype}, {dtype}, {dtype})"])(lambda a, b, c: _fma(a, b, c))


def fma(a, b, c):
    """Rounds once, which NumPy has no way to do."""
    return _fma_ufunc(a.dtype)(a, b, c)


def rounded(mode, nearest, error):
    """Rounds a value in another direction, given its nearest float and the sign of what is left."""
    towards = {"rz": -np.sign(nearest), "rm": -1, "rp": 1}[mode]
    neighbour = np.nextafter(nearest, np.copysign(np.inf, error).astype(nearest.dtype))
    return np.where(error * towards > 0, neighbour, nearest)


def narrowed(mode, wide, dtype):
    nearest = wide.astype(dtype)
    return nearest if mode == "rn" else rounded(mode, nearest, wide - nearest)


def _directed_sum(mode, x, y, nearest):
    """`x` and `y` are exact in float64, where Knuth's two-sum finds what their sum loses."""
    total = x + y
    lost = (x - (total - (total - x))) + (y - (total - x))
    overflowed = np.isinf(total) & np.isfinite(x) & np.isfinite(y)
    result = rounded(mode, nearest, np.where(overflowed, -total, total - nearest + lost))
    # Terms that cancel give -0 when rounding down.
    return np.where(total == 0, -(-x - y).astype(result.dtype), result) if mode == "rm" else result


def _flushed(ftz, x):
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, x * 0, x) if ftz else x


def _read(grid, ftz, type_, *operands):
    return [_flushed(ftz, x) for x in grid.read_each(type_, *operands)]


@instruction(rf"(add|sub|mul)(?:\.rn)?{_FTZ}\.{_FLOAT}")
@instruction(rf"(div)\.rn{_FTZ}\.{_FLOAT}")
def _arithmetic(grid, name, ftz, type_, d, a, b):
    grid.write(d, _flushed(ftz, _NEAREST[name](*_read(grid, ftz, type_, a, b))))


@instruction(rf"add\.(rz|rm|rp)\.{_FLOAT}")
def _directed_add(grid, mode, type_, d, a, b):
    x, y = grid.read_each(type_, a, b)
    grid.write(d, _directed_sum(mode, x.astype(float), y.astype(float), x + y))


@instruction(r"mul\.(rz|rm|rp)\.f32")
def _directed_multiply(grid, mode, d, a, b):
    x, y = grid.read_each("f32", a, b)
    grid.write(d, narrowed(mode, x.astype(float) * y, x.dtype))


@instruction(rf"fma\.rn{_FTZ}\.{_FLOAT}")
def _fused(grid, ftz, type_, d, a, b, c):
    grid.write(d, _flushed(ftz, fma(*_read(grid, ftz, type_, a, b, c))))


@instruction(r"fma\.(rz|rm|rp)\.f32")
def _directed_fused(grid, mode, d, a, b, c):
    x, y, z = grid.read_each("f32", a, b, c)
    grid.write(d, _directed_sum(mode, x.astype(float) * y, z.astype(float), fma(x, y, z)))


@instruction(rf"div\.approx{_FTZ}\.f32")
def _approximate_quotient(grid, ftz, d, a, b):
    """It multiplies by a reciprocal, which is zero for a divisor past 2¹²⁶."""
    x, y = _read(grid, ftz, "f32", a, b)
    grid.write(d, _flushed(ftz, np.where(np.abs(y) > 2.0**126, x * np.copysign(0, y), x / y)))


@instruction(rf"(abs|neg){_FTZ}\.{_FLOAT}")
@instruction(rf"(sqrt|rcp)\.rn{_FTZ}\.{_FLOAT}")
@instruction(rf"(sqrt|rcp|rsqrt|ex2|lg2)\.approx{_FTZ}\.(f32)")
def _function(grid, name, ftz, type_, d, a):
    (x,) = _read(grid, ftz, type_, a)
    grid.write(d, _flushed(ftz, _FUNCTIONS[name](x.astype(float)).astype(x.dtype)))


@instruction(r"(rcp|rsqrt)\.approx\.ftz\.f64")
def _first_guess(grid, name, d, a):
    """Only the high words of the operand and of the result count."""

    def high_word(x):
        return (_flushed(True, x).view(np.uint64) >> 32 << 32).view(float)

    x = grid.read("f64", a)
    grid.write(d, np.where(np.isnan(x), x, high_word(_FUNCTIONS[name](high_word(x)))))


@instruction(rf"(min|max){_FTZ}(\.NaN)?\.{_FLOAT}")
def _extremum(grid, name, ftz, keeps_nan, type_, d, a, b):
    """-0 is less than +0, and a NaN loses to a number unless asked for."""
    x, y = _read(grid, ftz, type_, a, b)
    first_is_less = (x < y) | (x == y) & np.signbit(x)
    number = np.where(first_is_less == (name == "min"), x, y)
    otherwise = x + y if keeps_nan else np.where(np.isnan(x), y, x)
    grid.write(d, np.where(np.isnan(x) | np.isnan(y), otherwise, number))


@instruction(rf"copysign\.{_FLOAT}")
def _copy_sign(grid, type_, d, sign, magnitude):
    grid.write(d, np.copysign(*grid.read_each(type_, magnitude, sign)))


@instruction(rf"setp\.(eq|ne|lt|le|gt|ge)(u)?{_FTZ}\.{_FLOAT}")
def _compare(grid, name, unordered, ftz, type_, p, a, b):
    x, y = _read(grid, ftz, type_, a, b)
    grid.write(p, np.where(np.isnan(x) | np.isnan(y), bool(unordered), COMPARISONS[name](x, y)))


@instruction(rf"setp\.(num|nan)\.{_FLOAT}")
def _are_ordered(grid, name, type_, p, a, b):
    x, y = grid.read_each(type_, a, b)
    grid.write(p, (np.isnan(x) | np.isnan(y)) == (name == "nan"))


@instruction(rf"cvt\.rn\.(f16|f32|f64)\.{_INTEGER}")
@instruction(r"cvt\.(f32|f64)\.(f16)")
@instruction(r"cvt\.(f64)\.(f32)")
def _convert(grid, to, type_, d, a):
    grid.write(d, grid.read(type_, a).astype(TYPES[to]))


@instruction(rf"cvt\.(rn|rz|rm|rp)\.(f16)\.{_FLOAT}")
@instruction(r"cvt\.(rn|rz|rm|rp)\.(f32)\.(f64)")
def _narrow(grid, mode, to, type_, d, a):
    grid.write(d, narrowed(mode, grid.read(type_, a), TYPES[to]))


@instruction(rf"cvt\.(r[nzmp]i)\.{_FLOAT}\.\2")
def _round_to_integral(grid, mode, type_, d, a):
    grid.write(d, _TO_INTEGER[mode](grid.read(type_, a)))


@instruction(rf"cvt\.(r[nzmp]i)\.{_INTEGER}\.{_FLOAT}")
def _to_integer(grid, mode, to, type_, d, a):
    """It saturates. A NaN gives 0, or the top bit alone if either type has 64 bits."""
    x, limits = _TO_INTEGER[mode](grid.read(type_, a)).astype(float), np.iinfo(TYPES[to])
    result = np.maximum(x, limits.min).astype(limits.dtype)
    result[x >= float(limits.max)] = limits.max
    top_bit = limits.min or limits.max // 2 + 1
    result[np.isnan(x)] = top_bit if type_ == "f64" or limits.bits == 64 else 0
    grid.write(d, result)


@instruction(r"cvt\.sat\.f32\.f32")
def _saturate(grid, d, a):
    x = grid.read("f32", a)
    grid.write(d, np.where(x > 0, np.minimum(x, 1), 0))


@instruction(r"cvt\.rna\.tf32\.f32")
def _to_tf32(grid, d, a):
    """Keeps 10 of the 23 bits of the fraction, and rounds a tie away from zero."""
    x = grid.read("f32", a)
    grid.write(d, np.where(np.isnan(x), 0x7FFFFFFF, x.view(np.uint32) + (1 << 12)) >> 13 << 13)
