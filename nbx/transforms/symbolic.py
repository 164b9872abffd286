"""Concolic execution: an integer that has a value, and records all that is done with it.

Code that is run on one behaves as it does for that value. Each comparison becomes a condition, and
each result a formula, so the record tells what the code would give for any other value that meets
the conditions. It is no subclass of `int`, so C can get its value only by asking, which pins it.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from nbx.internals.typing import Function
from nbx.ir.index import Index
from nbx.tracing.scripts import Script

# A table cannot tell a key what it was not compared with. These use tables of sizes only to share
# work, so a miss is safe. Anywhere else, and above all for the user's code, a key is pinned.
_MAY_MISS = tuple(
    f"nbx.{name}"
    for name in """compiler ir kernels library.lax library.numpy ops passes targets tracing.convert
    tracing.flow.mapping tracing.tracer tracing.views transforms""".split()
)
_NO_NUMBERS = (Index, type(None), str, tuple)
_CONTAINERS = ("collections", "weakref")


class Pinned(BaseException):
    """The record would hold for no other value."""


class _Atom:
    """A formula that is not affine, and the values that it may have."""

    def __init__(self, record: Record, formula: str, value: int) -> None:
        self.record, self.formula, self.value = record, formula, value
        self.name = f"v{len(record.atoms)}"
        self.low: float = -math.inf
        self.high: float = math.inf
        self.excluded: set[int] = set()

    def pin(self) -> None:
        self.narrow(self.value, self.value)

    def narrow(self, low: float = -math.inf, high: float = math.inf) -> None:
        if self.record.is_open:
            self.low, self.high = max(self.low, low), min(self.high, high)
            if self.low == self.high and self is self.record.variable.atom:
                self.record.is_open = False
                raise Pinned

    def condition(self, script: Script) -> str:
        bounds = f"{script.name(self.low)} <= {self.name} <= {script.name(self.high)}"
        return bounds + "".join(f" and {self.name} != {x}" for x in self.excluded)


class Record:
    """All that is done with `variable`, until it is closed."""

    def __init__(self, value: int) -> None:
        self.atoms: dict[str, _Atom] = {}
        self.is_open = True
        self.variable = self.derived("variable", value)

    def derived(self, formula: str, value: int) -> Symbolic:
        if not (atom := self.atoms.get(formula)):
            atom = self.atoms[formula] = _Atom(self, formula, value)
        return Symbolic(atom)

    def close(self, result: object) -> Callable[[int], object]:
        """Gives `result` for another value, or None. It is tuples and lists of numbers."""
        was_open, self.is_open = self.is_open, False
        if not was_open:  # Someone has caught the exception.
            raise Pinned
        script, lines = Script(), list[str]()
        for atom in self.atoms.values():
            lines += f"{atom.name} = {atom.formula}", f"if not ({atom.condition(script)}): return"
        return script.function("variable", [*lines, f"return {_text(result)}"])


def _text(x: object) -> str:
    if type(x) is Symbolic:
        is_bare = (x.factor, x.offset) == (1, 0)
        return x.atom.name if is_bare else f"({x.factor} * {x.atom.name} + {x.offset})"
    if isinstance(x, tuple | list):
        return f"({''.join(f'{_text(item)}, ' for item in x)})"
    return f"({x!r})" if type(x) in (int, bool) else f"float('{float(x)!r}')"  # type: ignore[arg-type]


def _value(x: object) -> object:
    return x.value if type(x) is Symbolic else x


def _pinned(x: object) -> Any:
    if type(x) is Symbolic:
        x.atom.pin()
    return _value(x)


def _line(atom: _Atom, factor: int, offset: int) -> Symbolic | int:
    return Symbolic(atom, factor, offset) if factor else offset


def _folded(sign: str, atom: _Atom, a: int, b: int, c: int, d: int) -> Symbolic | int | None:
    """`(a * atom + b) sign (c * atom + d)`, if that is affine too. A comparison is decided."""
    match sign:
        case "+":
            return _line(atom, a + c, b + d)
        case "-":
            return _line(atom, a - c, b - d)
        case "*" if not (a and c):
            return _line(atom, a * d + b * c, b * d)
        case "//" if not c and a % d == 0:
            return _line(atom, a // d, b // d)
        case "//" | "%" if a and c and a * d == b * c and a % c == 0:
            _is_zero(atom, c, d)
            return a // c if sign == "//" else 0
        case "%" if not c and a % d == 0:
            return b % d
        case "<":
            return _is_negative(atom, a - c, b - d)
        case "<=":
            return _is_negative(atom, a - c, b - d - 1)
        case "==":
            return _is_zero(atom, a - c, b - d)
    return None


def _is_negative(atom: _Atom, factor: int, offset: int) -> bool:
    if factor < 0:
        return not _is_negative(atom, -factor, -offset - 1)
    if not factor:
        return offset < 0
    least = -(offset // factor)  # The first value for which it is not.
    atom.narrow(high=least - 1) if atom.value < least else atom.narrow(low=least)
    return bool(atom.value < least)


def _is_zero(atom: _Atom, factor: int, offset: int) -> bool:
    if not factor or offset % factor:
        return not (factor or offset)
    root = -offset // factor
    atom.pin() if atom.value == root else atom.excluded.add(root)
    return bool(atom.value == root)


def _operator(sign: str, function: Callable[..., Any], is_reflected: bool = False) -> Function:
    def method(self: Symbolic, other: Any) -> object:
        kind, atom = type(other), self.atom
        if kind in _NO_NUMBERS:
            return NotImplemented
        x, y = (other, self) if is_reflected else (self, other)
        if kind not in (int, bool, float, Symbolic) or not atom.record.is_open:
            return function(_pinned(x), _pinned(y))
        if atom.low == atom.high:
            return function(other, self.value) if is_reflected else function(self.value, other)
        value = function(_value(x), _value(y))
        if type(self.value) is int and (kind is int or (kind is Symbolic and other.atom is atom)):
            own = self.factor, self.offset
            others = (0, other) if kind is int else (other.factor, other.offset)
            found = _folded(sign, atom, *(others + own if is_reflected else own + others))
            if found is not None:
                return found
        found = atom.record.derived(f"{_text(x)} {sign} {_text(y)}", value)
        return found if type(value) in (int, float) else _pinned(found)

    return method


def _may_miss(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") in _CONTAINERS:
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__name__")).startswith(_MAY_MISS)


class Symbolic:
    """`factor * atom + offset`. A float is always just its atom."""

    __slots__ = ("atom", "factor", "offset", "value")

    def __init__(self, atom: _Atom, factor: int = 1, offset: int = 0) -> None:
        self.atom, self.factor, self.offset = atom, factor, offset
        self.value = factor * atom.value + offset if type(atom.value) is int else atom.value

    __add__, __radd__ = _operator("+", operator.add), _operator("+", operator.add, True)
    __sub__, __rsub__ = _operator("-", operator.sub), _operator("-", operator.sub, True)
    __mul__, __rmul__ = _operator("*", operator.mul), _operator("*", operator.mul, True)
    __mod__, __rmod__ = _operator("%", operator.mod), _operator("%", operator.mod, True)
    __truediv__, __rtruediv__ = (_operator("/", operator.truediv, r) for r in (False, True))
    __floordiv__, __rfloordiv__ = (_operator("//", operator.floordiv, r) for r in (False, True))
    __lshift__, __rlshift__ = (_operator("<<", operator.lshift, r) for r in (False, True))
    __rshift__, __rrshift__ = (_operator(">>", operator.rshift, r) for r in (False, True))
    __and__, __rand__ = _operator("&", operator.and_), _operator("&", operator.and_, True)
    __lt__, __gt__ = _operator("<", operator.lt), _operator("<", operator.lt, True)
    __le__, __ge__ = _operator("<=", operator.le), _operator("<=", operator.le, True)
    __eq__ = _operator("==", operator.eq)  # type: ignore[assignment]

    def __pos__(self) -> Symbolic:
        return self

    def __neg__(self) -> object:
        return self * -1

    def __abs__(self) -> object:
        return self if self > 0 else -self if self < 0 else abs(_pinned(self))

    def __divmod__(self, other: int) -> tuple[object, object]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[object, object]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def bit_length(self) -> Symbolic:
        return self.atom.record.derived(f"{_text(self)}.bit_length()", self.value.bit_length())

    def __floor__(self) -> Symbolic:
        return self.atom.record.derived(f"int({_text(self)} // 1)", math.floor(self.value))

    def __ceil__(self) -> object:
        return -math.floor(-self)  # type: ignore[call-overload]

    def __hash__(self) -> int:
        """Never an int's, or it would be left in caches for real calls to find."""
        if not (_may_miss(sys._getframe(1)) and self > 1):
            self.atom.pin()
        return id(self.atom.record)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self.value)

    def __nbx_type__(self) -> int:
        return type(self.value)()

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_pinned(self), dtype)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        self.atom.pin()
        return found


def _pinning(function: Callable[..., object], is_reflected: bool = False) -> Callable[..., object]:
    return lambda *args: function(*map(_pinned, reversed(args) if is_reflected else args))


_function: Callable[..., object]
# Any other use needs the value itself.
for _function in (
    int,
    float,
    complex,
    repr,
    format,
    round,
    math.trunc,
    operator.index,
    operator.invert,
):
    setattr(Symbolic, f"__{_function.__name__}__", _pinning(_function))
for _name, _function in (("or", operator.or_), ("xor", operator.xor), ("pow", pow)):
    setattr(Symbolic, f"__{_name}__", _pinning(_function))
    setattr(Symbolic, f"__r{_name}__", _pinning(_function, is_reflected=True))
