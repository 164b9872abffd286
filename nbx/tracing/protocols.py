"""Gives the stand-ins their operators, and the methods through which NumPy calls them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbx.internals.typing import Args, Function, Keywords
from nbx.ops import elementwise
from nbx.tracing import advice, convert, dispatch, float_errors, narrowing, tracer, varying
from nbx.tracing.number import Number, example_of, is_scalar
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback


def _array_ufunc(
    self: Tracer | Number, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
) -> object:
    is_plain = method == "__call__" and ufunc.nout == 1 and not keywords
    if type(self) is Number and is_plain and all(map(is_scalar, inputs)):
        return self.derive(ufunc, *inputs)
    return dispatch.ufunc(ufunc, method, inputs, keywords)


def _array_function(
    self: object, function: Function, types: object, args: Args, keywords: Keywords
) -> object:
    return dispatch.function(function, args, keywords)


def _attribute(self: Tracer, name: str) -> object:
    if name in ("storage", "layout", "kind", "source"):
        object.__getattribute__(self, "_fill_in")(self)
        return getattr(self, name)
    if name == "at":
        raise AttributeError(advice.AT)
    if name == "conjugate" and convert.may_be_weak(self):
        return lambda: _operator(np.conjugate)(self) if self.dtype.kind == "c" else self.real
    if name.startswith("_") or not (hasattr(np.ndarray, name) or self.is_scalar):
        raise AttributeError(f"a traced array has no attribute {name!r}")
    return dispatch.attribute(self, name)


def _set_shape(self: Tracer, shape: int | Sequence[int]) -> None:
    if self.storage.input:
        raise Fallback("it gives one of its caller's arrays another shape")
    self.layout = dispatch.FUNCTIONS[np.reshape](self, shape, copy=False).layout


def _part(name: str) -> property:
    def put(self: Tracer, value: object) -> None:
        getattr(self, name)[...] = value

    def get(self: Tracer) -> Tracer:
        found = dispatch.FUNCTIONS[getattr(np, name)](self)
        if self.is_map is not False and found is not self:
            found.is_map = None
        when = narrowing.flag(self)
        return narrowing.marked(+found, when) if when and found is not self else found

    return property(get, put)


_SHORTCUTS: dict[tuple[type, float], np.ufunc] = {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}


def power(x: Any, y: Any, **keywords: Any) -> Any:
    # NumPy's operator, unlike np.power, squares a bool array into int8.
    is_square = type(y) is int and y == 2 and not getattr(x, "is_scalar", False)
    if is_square:
        return np.square(x, **keywords)
    # For complex and float16 arrays, its other shortcuts give other signs of zero.
    shortcut = _SHORTCUTS.get((type(y), y)) if type(y) in (int, float) else None
    if shortcut and x.dtype.char in "eFD" and not getattr(x, "is_scalar", False):
        return shortcut(x, **keywords)
    is_float16 = type(x) is Tracer and x.dtype == np.float16 and not x.is_scalar
    if is_float16 and type(y) in (Tracer, Number) and convert.promotes_as(y) is float:
        current().exit(convert.value(y == 0.5), "the data decides whether a power is a root")
    return np.power(x, y, **keywords)


_OF_COMPLEX = (np.add, np.subtract, np.multiply, np.divide, power)


def _takes_as_float(x: object, y: object) -> bool:
    """`np.float64` is a subclass of `float`, so `1j * x[0]` is Python's own complex number."""
    is_number = is_scalar(y) or (type(y) is Tracer and y.is_scalar)
    is_complex = convert.is_weak(x) and convert.promotes_as(x) is complex
    return is_complex and is_number and not convert.is_weak(y) and example_of(y).dtype == np.float64


def _takes_over(cls: Any) -> bool:
    """Whether NumPy leaves an operator to an operand of this class."""
    if hasattr(cls, "__array_ufunc__"):
        return cls.__array_ufunc__ is None
    priority = getattr(cls, "__array_priority__", 0)
    return isinstance(priority, int | float) and priority > 0


def _operator(function: Function, reflected: bool = False) -> Function:
    """Among Python numbers the result is one too."""

    def method(self: Tracer, *others: object) -> object:
        if others and isinstance(others[0], str | None):
            if function in (np.equal, np.not_equal) and self.shape:
                return tracer.array(elementwise.full(self.shape, function is np.not_equal, bool))
            return NotImplemented
        if others and _takes_over(type(others[0])):
            return NotImplemented
        # A Python number takes no sequence for an array, and any scalar leaves `*` to repeat one.
        declines = self.kind is Kind.WEAK or (self.is_scalar and function is np.multiply)
        if declines and others and isinstance(others[0], list | tuple):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        if self.is_scalar and function in _OF_COMPLEX and _takes_as_float(*operands):
            operands = operands[0], tracer.of_kind(convert.value(operands[1]), Kind.WEAK)
        if self.is_scalar and all(map(convert.may_be_weak, operands)):
            found = dispatch.FUNCTIONS[Kind.WEAK](function, *operands)
            if any(map(convert.mixed, operands)):
                float_errors.checked(lambda: found, function.__name__, False, ())
        elif self.is_scalar:
            found = float_errors.by_operator(function, operands)
        else:
            found = function(*operands)
        return found if varying.variants_of(found) else narrowing.operate(function, operands, found)

    return method


def _with_modulus(plain: Function) -> Function:
    return lambda x, y, mod=None: plain(x, y) if mod is None else dispatch.BUILTINS[pow](x, y, mod)


def _in_place(function: Function) -> Function:
    plain = _operator(function)

    def method(self: Tracer, other: object) -> object:
        if self.is_scalar:
            return plain(self, other)
        self = self.copy() if self.kind is Kind.LOADED else self
        function(self, other, out=self)
        return self

    return method


_ARITHMETIC: dict[str, Function] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "matmul": np.matmul, "pow": power,
    "truediv": np.divide, "floordiv": np.floor_divide, "mod": np.remainder,
    "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_OTHERS: dict[str, Function] = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal, "divmod": np.divmod,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip

_METHODS = {
    **{f"__{name}__": _operator(f) for name, f in (_ARITHMETIC | _OTHERS).items()},
    **{f"__r{name}__": _operator(f, reflected=True) for name, f in _ARITHMETIC.items()},
    **{f"__i{name}__": _in_place(f) for name, f in _ARITHMETIC.items()},
    "__rdivmod__": _operator(np.divmod, reflected=True),
    "__round__": lambda x, digits=None: dispatch.FUNCTIONS["round"](x, digits),
    "__getitem__": lambda x, key: dispatch.FUNCTIONS[operator.getitem](x, key),
    "__setitem__": lambda x, key, new: dispatch.FUNCTIONS[operator.setitem](x, key, new),
    "__getattr__": _attribute,
    "real": _part("real"),
    "imag": _part("imag"),
    "shape": vars(Tracer)["shape"].setter(_set_shape),
}
for _name, _method in _METHODS.items():
    setattr(Tracer, _name, _method)
for _cls in (Tracer, Number):
    _cls.__pow__ = _with_modulus(vars(_cls)["__pow__"])  # type: ignore
    _cls.__array_ufunc__, _cls.__array_function__ = _array_ufunc, _array_function  # type: ignore
