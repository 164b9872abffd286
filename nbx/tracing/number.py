"""The stand-in for a scalar argument: a Python number or a NumPy scalar."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal, TypeGuard, final

import numpy as np

from nbx.internals.typing import Function, Unary
from nbx.ir import dtypes
from nbx.tracing.tape import Slot
from nbx.tracing.trace import Trace
from nbx.tracing.unwinding import Fallback

WEAK = (int, float, complex)
"""Python's own numbers, which take the dtype of the array that they meet."""


_Mode = Literal["ignore", "warn", "raise", "call", "print", "log"]
_DEFAULT_MODES = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


@functools.lru_cache(1024)
def _with_modes(f: Function, divide: _Mode, over: _Mode, under: _Mode, invalid: _Mode) -> Function:
    """The tape is replayed outside any `np.errstate` of the function's."""

    def call(*args: object) -> object:
        with np.errstate(divide=divide, over=over, under=under, invalid=invalid):
            return f(*args)

    return call


def is_scalar(x: object) -> bool:
    return type(x) in (*WEAK, bool, np.bool_, Number) or dtypes.is_number(type(x))


def example_of(x: object) -> Any:
    """`x`, or for its type alone the scalar that it stands for in this call."""
    return x.example if type(x) is Number else x


def is_int(x: object) -> TypeGuard[int]:
    """Whether it is a Python int, or a `Number` for one, which acts as that does."""
    return type(example_of(x)) is int


def key_hash(x: object) -> int:
    """For a stand-in whose value is `x`."""
    if x != x:
        raise Fallback("it uses NaN as a key, which only the same object would find")
    return hash(x)


@final
class Number:
    """Arithmetic among scalars goes on the tape. Any other use of the value fixes it."""

    def __init__(self, trace: Trace, slot: Slot) -> None:
        self._trace, self._slot = trace, slot

    @property
    def example(self) -> Any:
        """The value in this call, for its type alone."""
        return self._trace.recording.tape.values[self._slot.number]

    @property
    def slot(self) -> Slot:
        self._trace.require_open()
        return self._slot

    def fixed(self) -> Any:
        return self._trace.recording.tape.fix(self.slot)

    @property
    def is_fixed(self) -> bool:
        return self._trace.recording.tape.is_fixed(self.slot)

    def derive(self, function: Function, *args: object) -> Number:
        if (modes := np.geterr()) != _DEFAULT_MODES:
            function = _with_modes(function, **modes)
        slots = (arg.slot if type(arg) is Number else arg for arg in args)
        return Number(self._trace, self._trace.recording.tape.record(function, *slots))

    def __bool__(self) -> bool:
        return self.derive(bool, self).fixed()

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return self.derive(int, self).fixed()

    def __float__(self) -> float:
        return float(self.fixed())

    def __complex__(self) -> complex:
        return complex(self.fixed())

    def __hash__(self) -> int:
        return key_hash(self.fixed())

    def __repr__(self) -> str:
        return repr(self.fixed() if self._trace.is_open else self.example)

    def __str__(self) -> str:
        return str(self.fixed() if self._trace.is_open else self.example)

    def __format__(self, spec: str) -> str:
        return format(self.fixed(), spec)

    def __copy__(self, memo: object = None) -> Number:
        return self

    __deepcopy__ = __copy__

    def __round__(self, digits: int | None = None) -> Number:
        return self.derive(round, self, digits)

    def __divmod__(self, other: object) -> tuple[object, object]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: object) -> tuple[object, object]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.example, name):
            raise AttributeError(
                f"{type(self.example).__name__!r} object has no attribute {name!r}"
            )
        if name in ("real", "imag"):
            return self.derive(getattr, self, name)
        if name in ("astype", "conj", "conjugate", "item"):
            return lambda *args, **named: self.derive(
                _call_method, self, name, tuple(named), *args, *named.values()
            )
        return getattr(self.example if name in ("dtype", "shape", "ndim") else self.fixed(), name)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.fixed(), dtype)


def _call_method(x: object, name: str, keys: tuple[str, ...], *values: object) -> object:
    """The last values go by keyword."""
    count = len(values) - len(keys)
    return getattr(x, name)(*values[:count], **dict(zip(keys, values[count:], strict=True)))


def _binary(function: Function, reflected: bool) -> Callable[[Number, object], object]:
    def method(self: Number, other: object) -> object:
        operands = (other, self) if reflected else (self, other)
        if is_scalar(other):
            return self.derive(function, *operands)
        # A NumPy scalar takes a sequence for an array, but leaves `*` to repeat it.
        takes_arrays = isinstance(self.example, np.generic) and function is not operator.mul
        if not (takes_arrays and isinstance(other, list | tuple | range)):
            return NotImplemented
        return function(*(np.atleast_1d(x) if x is self else x for x in operands))

    return method


def _unary(function: Unary) -> Callable[[Number], Number]:
    return lambda self: self.derive(function, self)


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    setattr(Number, f"__{_name}__", _binary(getattr(operator, f"__{_name}__"), reflected=False))
    setattr(Number, f"__r{_name}__", _binary(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _binary(getattr(operator, _name), reflected=False))
for _name in ("neg", "pos", "abs", "invert", "floor", "ceil", "trunc"):
    setattr(Number, f"__{_name}__", _unary(getattr(operator, _name, None) or getattr(math, _name)))
