"""How an element of each NumPy dtype is held in registers, and casts between dtypes.

A complex number is a pair of floats. A float16 or a bfloat16 is a float32 that it can hold exactly,
so that arithmetic rounds as NumPy's does.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes, expr
from nbx.ir.expr import Expr, where


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr


Element = Expr | Complex


def parts(x: Element) -> tuple[Expr, ...]:
    return (x.real, x.imag) if isinstance(x, Complex) else (x,)


def swapped(z: Complex) -> Complex:
    """`i * conj(z)`. Before and after, it turns sinh into sin, and a forward FFT backward."""
    return Complex(z.imag, z.real)


def real(x: Element) -> Expr:
    """An element that is known not to be complex."""
    assert isinstance(x, Expr)
    return x


def from_parts(pieces: Sequence[Expr]) -> Element:
    return Complex(*pieces) if len(pieces) == 2 else pieces[0]


def partwise(function: Callable[..., Expr], *elements: Element) -> Element:
    """Apply `function` to the real parts and, if there are any, to the imaginary parts."""
    return from_parts([function(*each) for each in zip(*map(parts, elements), strict=True)])


def part_dtypes(dtype: np.dtype) -> tuple[np.dtype, ...]:
    """The machine types of the registers that hold one element."""
    if dtype.kind == "c":
        return (np.finfo(dtype).dtype,) * 2
    return (dtypes.widened(dtype),)


def constant(value: complex | np.generic | np.ndarray, dtype: np.dtype) -> Element:
    value = dtype.type(value)
    pieces = (value.real, value.imag) if dtype.kind == "c" else (value,)
    return from_parts([expr.const(piece, part_dtypes(dtype)[0]) for piece in pieces])


def select(condition: Expr, x: Element, y: Element) -> Element:
    return partwise(lambda a, b: where(condition, a, b), x, y)


def add(x: Element, y: Element) -> Element:
    return partwise(lambda a, b: a + b, x, y)


def multiply_add(x: Element, y: Element, total: Element) -> Element:
    if isinstance(x, Complex) and isinstance(y, Complex) and isinstance(total, Complex):
        real = expr.muladd(-x.imag, y.imag, expr.muladd(x.real, y.real, total.real))
        imag = expr.muladd(x.imag, y.real, expr.muladd(x.real, y.imag, total.imag))
        return Complex(real, imag)
    return partwise(expr.muladd, x, y, total)


def cast(x: Element, dtype: np.dtype) -> Element:
    """`astype`."""
    if isinstance(x, Complex):
        if dtype.kind == "c":
            return partwise(lambda part: part.to(part_dtypes(dtype)[0]), x)
        return x.real.ne(0) | x.imag.ne(0) if dtype.kind == "b" else cast(x.real, dtype)
    if dtype.kind == "c":
        real = x.to(part_dtypes(dtype)[0])
        return Complex(real, expr.const(0, real.dtype))
    if dtypes.is_half(dtype):
        return round_to_bfloat16(x) if dtypes.is_bfloat16(dtype) else round_to_half(x)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _float_to_integer(x, dtype)
    return x.to(dtype)


def _float_to_integer(x: Expr, dtype: np.dtype) -> Expr:
    """Out of range NumPy's result is the platform's. Every target gives that of scalar x86-64."""
    if dtype == np.uint64:
        top = 2.0**63
        low, high = (_float_to_integer(y, np.dtype(np.int64)).to(dtype) for y in (x, x - top))
        return where(x >= top, high ^ 2**63, low)
    via = np.int32 if np.can_cast(dtype, np.int32) else np.int64
    smallest = int(np.iinfo(via).min)
    fits = abs(x) < -float(smallest)
    return expr.unlikely(~fits, expr.const(smallest, via), x.to(via)).to(dtype)


def round_to_half(x: Expr) -> Expr:
    """The nearest float16, ties to even, as a float32."""
    x = x if x.dtype.kind == "f" else x.to(np.float32)
    size = abs(x)
    # Adding a power of two whose last place is the float16's last place rounds in hardware.
    bits = np.dtype(f"u{x.dtype.itemsize}")
    binade = (size.view(bits) & expr.const(np.inf, x.dtype).view(bits)).view(x.dtype)
    shifter = where(binade < 2.0**-14, 2.0**-14, binade) * 2.0 ** (np.finfo(x.dtype).nmant - 10)
    rounded = where(size >= 65520.0, np.inf, (size + shifter) - shifter)
    if x.dtype == np.float32:
        rounded = expr.shortcut("round_to_half", size, rounded)
    return expr.native("copysign", rounded, x).to(np.float32)


_HALF_BIAS = (127 - 15) << 23


def half_from_bits(bits: Expr) -> Expr:
    wide = bits.to(np.int32)
    size = wide & 0x7FFF
    subnormal = (size.to(np.float32) * 2.0**-24).view(np.int32)
    normal = where(size >= 0x7C00, size << 13 | 0x7F800000, (size << 13) + _HALF_BIAS)
    found = expr.shortcut("half_from_bits", size, where(size < 0x400, subnormal, normal))
    return (found | (wide & 0x8000) << 16).view(np.float32)


def half_to_bits(x: Expr) -> Expr:
    """The bits of a value that is already rounded to float16."""
    size = abs(x)
    subnormal = (size + 0.5).view(np.int32) & 0x3FF
    normal = where(size < np.inf, (size.view(np.int32) - _HALF_BIAS) >> 13, 0x7C00)
    bits = where(size.ne(size), 0x7E00, where(size < 2.0**-14, subnormal, normal))
    bits = expr.shortcut("half_to_bits", size, bits)
    return (bits | x.view(np.int32) >> 16 & 0x8000).to(np.uint16)


def round_to_bfloat16(x: Expr) -> Expr:
    """The nearest, ties to even, as a float32. It is the upper half of that."""
    single = x.to(np.float32)
    bits = single.view(np.uint32)
    if x.dtype != np.float32 and x.dtype.itemsize > 2:
        # Rounding to odd on the way keeps a near tie from becoming a tie.
        exact, near = abs(x.to(np.float64)), abs(single.to(np.float64))
        bits = where(near > exact, bits - 1, bits) | near.ne(exact).to(np.uint32)
    rounded = where(single.ne(single), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
    return (rounded & 0xFFFF0000).view(np.float32)


def from_bits(bits: Expr, dtype: np.dtype) -> Expr:
    """Of either float of 16 bits."""
    if dtypes.is_bfloat16(dtype):
        return (bits.to(np.uint32) << 16).view(np.float32)
    return half_from_bits(bits)


def to_bits(x: Expr, dtype: np.dtype) -> Expr:
    """Undoes `from_bits`."""
    return (x.view(np.uint32) >> 16).to(np.uint16) if dtypes.is_bfloat16(dtype) else half_to_bits(x)
