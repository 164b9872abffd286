"""Pure expressions of the loop IR: scalars or vectors of one machine type.

The machine types are bool, the integers, float32 and float64. Operands must share a dtype; a Python
number takes the dtype of the other operand, and a scalar is repeated to match a vector. Operations
mean what the hardware means: integers wrap and floats round once. NumPy's rules, float16 and
complex numbers are built from these in `nbx.ir.scalar`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbx.internals.lazy import dataclass
from nbx.internals.typing import T
from nbx.ir.index import Index, Mask

BOOL, INT = np.dtype(bool), np.dtype(np.int64)


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    return lambda x, y: _combine(op, y, x) if reflected else _combine(op, x, y)


# Never changed, but not frozen: that would make each several times slower to build.
@dataclass(eq=False, slots=True, repr=False)
class Expr:
    op: str
    args: tuple[Expr, ...]
    dtype: np.dtype
    lanes: int = 1
    detail: Any = None

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators below.

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    # On integers `/` and `%` truncate, and the divisor must be safe.
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    # A shift must be by less than the width. `>>` keeps the sign of a signed type.
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Expr:
        return (-0.0 if self.dtype.kind == "f" else 0) - self

    def __invert__(self) -> Expr:
        return self ^ const(~self.dtype.type(0), self.dtype)

    def __abs__(self) -> Expr:
        if self.dtype.kind == "f":
            return native("fabs", self)
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs; use where()")

    def to(self, dtype: DTypeLike) -> Expr:
        """Convert as C does. A float must be in the range of the integer type it goes to."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        return self.ne(0) if dtype == BOOL else Expr("convert", (self,), dtype, self.lanes)

    def view(self, dtype: DTypeLike) -> Expr:
        """The same bits as another type of the same width."""
        dtype = np.dtype(dtype)
        assert dtype.itemsize == self.dtype.itemsize
        return self if dtype == self.dtype else Expr("bitcast", (self,), dtype, self.lanes)


Operand = Expr | int | float
_COMPARISONS = frozenset({"lt", "le", "eq", "ne"})


def const(value: complex | np.generic | np.ndarray, dtype: DTypeLike) -> Expr:
    as_type: np.dtype = np.dtype(dtype)
    return Expr("const", (), as_type, 1, as_type.type(value).item())


def splat(x: Expr, lanes: int) -> Expr:
    assert x.lanes in (1, lanes), f"{x.lanes} lanes used as {lanes}"
    return x if x.lanes == lanes else Expr("splat", (x,), x.dtype, lanes)


def _unify(operands: Sequence[Operand], lanes: int = 1) -> tuple[Expr, ...]:
    typed = [x for x in operands if isinstance(x, Expr)]
    dtype = typed[0].dtype
    for x in typed:
        assert x.dtype == dtype, f"{x.dtype} mixed with {dtype}"
        lanes = max(lanes, x.lanes)
    return tuple([splat(x if isinstance(x, Expr) else const(x, dtype), lanes) for x in operands])


def _combine(op: str, *operands: Operand, detail: str | None = None) -> Expr:
    args = _unify(operands)
    return Expr(op, args, BOOL if op in _COMPARISONS else args[0].dtype, args[0].lanes, detail)


def where(condition: Expr, x: Operand, y: Operand) -> Expr:
    """`x` or `y`, lane by lane. Both are computed."""
    assert condition.dtype == BOOL
    x, y = _unify((x, y), condition.lanes)
    return Expr("select", (splat(condition, x.lanes), x, y), x.dtype, x.lanes)


def rarely(condition: Expr, slow: Expr, fast: Expr) -> Expr:
    """As `where`, but `slow` is computed only when some lane needs it."""
    chosen = where(condition, slow, fast)
    return Expr("rarely", chosen.args, chosen.dtype, chosen.lanes)


def unlikely(condition: Expr, x: Expr, y: Expr) -> Expr:
    """As `where`. A target that predicts branches takes one, so that `y` need not wait for it."""
    chosen = where(condition, x, y)
    return Expr("unlikely", chosen.args, chosen.dtype) if chosen.lanes == 1 else chosen


def native(name: str, *operands: Operand) -> Expr:
    """An exactly rounded float instruction: fabs, copysign, sqrt, floor, ceil, trunc, rint, fma."""
    return _combine("native", *operands, detail=name)


def libm(name: str, *operands: Operand) -> Expr:
    """A function of the target's C maths library, called once for each lane."""
    return _combine("libm", *operands, detail=name)


def on_host(x: Expr, portable: Expr) -> Expr:
    """`x` on the CPU, and `portable` on other targets. Only that one is computed."""
    return _combine("on_host", x, portable)


def multiply_high(x: Expr, y: Expr) -> Expr:
    """The upper half of the product of two unsigned scalars."""
    return _combine("multiply_high", x, y)


def shortcut(name: str, x: Expr, portable: Expr) -> Expr:
    """A function of `x`, for which some targets have an instruction. The rest use `portable`."""
    return Expr("shortcut", (x, portable), portable.dtype, portable.lanes, name)


def muladd(x: Operand, y: Operand, z: Operand) -> Expr:
    """`x * y + z`, with one rounding or two, whichever the target does faster."""
    x, y, z = _unify((x, y, z))
    return native("fmuladd", x, y, z) if x.dtype.kind == "f" else x * y + z


def in_pairs(combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Combines a power of two of items as a balanced tree, and keeps their order."""
    while len(items) > 1:
        items = [combine(x, y) for x, y in zip(items[::2], items[1::2], strict=True)]
    return items[0]


def concatenate(pieces: Sequence[Expr]) -> Expr:
    return in_pairs(lambda x, y: permute(range(2 * x.lanes), x, y), pieces)


def permute(picks: Iterable[int], x: Expr, y: Expr | None = None) -> Expr:
    """The chosen lanes of `x`, followed by those of `y`."""
    picks = tuple(picks)
    if x.lanes == 1 and y is None:
        return x
    args = _unify((x, x if y is None else y))
    return Expr("permute", args, x.dtype, len(picks), picks)


def rearrange(picks: Expr, x: Expr) -> Expr:
    """`x` cut into as many pieces as there are `picks`, which come from data and are in range."""
    assert picks.lanes * picks.dtype.itemsize == x.lanes * x.dtype.itemsize
    return Expr("rearrange", (picks, x), x.dtype, x.lanes)


def lane_bits(x: Expr) -> Expr:
    """Bools as the bits of an int64, with the first lane lowest."""
    return x.to(np.int64) if x.lanes == 1 else Expr("lane_bits", (x,), np.dtype(np.int64))


def any_lane(x: Expr) -> Expr:
    return x if x.lanes == 1 else Expr("any", (x,), BOOL)


def position(index: Index, dtype: DTypeLike) -> Expr:
    """The value of an index, as an integer that wraps."""
    return Expr("index", (), np.dtype(dtype), index.lanes, index)


def holds(mask: Mask) -> Expr:
    """Whether a mask holds."""
    result = const(True, BOOL)
    for index in mask:
        narrow = max(-index.low, index.high) < 2**31
        test = position(index, np.int32 if narrow else np.int64) >= 0
        result = test if result.op == "const" else result & test
    return result


def postorder(
    root: T, known: Container[object], operands: Callable[[T], Sequence[T]]
) -> Iterator[T]:
    """What lies under `root`, operands first. The caller adds each to `known` as it comes."""
    stack = [root]
    while stack:
        if stack[-1] in known:
            stack.pop()
        elif pending := [arg for arg in operands(stack[-1]) if arg not in known]:
            stack.extend(reversed(pending))
        else:
            yield stack.pop()
