"""A call of one of Numba's functions, as machine code that takes a table of pointers.

All that nbx knows of Numba's calling convention and of its private names is here.
"""

import ctypes
import functools
import math
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numba
import numpy as np
from numba import types
from numba.np.ufunc.dufunc import DUFunc

from nbx.errors import ShapeError
from nbx.internals.typing import Function
from nbx.ir.graph import Type
from nbx.tracing import journal

_TABLE = types.CPointer(types.voidptr)
_REPORTER = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))

# What code may call, beyond the `math` module's functions, and still have no effects.
_HARMLESS = re.compile(
    r"llvm\.|NRT_|mem(cpy|move|set|cmp)$|(exp2|exp10|cbrt|rint|nearbyint|round|sincos)f?$"
    r"|Py_FatalError$|numba_(?!.*(random|rnd|poisson|parallel|thread))"
)


class Decorated(Hashable, Protocol):
    """What `njit` or `cuda.jit` makes of a function."""

    __name__: str
    __call__: Function
    py_func: Function


class Parameter(NamedTuple):
    type: Type
    is_array: bool

    def numba_type(self, is_mutable: bool = True) -> types.Type:
        scalar = numba.from_dtype(self.type.dtype)
        if not self.is_array:
            return scalar
        return types.Array(scalar, len(self.type.shape), "C", readonly=not is_mutable)


@dataclass(frozen=True)
class Call:
    """`text` is the argument list, in terms of parameters `x0, x1...` and constants `c0, c1...`."""

    function: Decorated | DUFunc
    text: str
    parameters: tuple[Parameter, ...]
    constants: tuple[tuple[type, Hashable], ...] = ()

    @property
    def _names(self) -> str:
        return ", ".join(f"x{n}" for n in range(len(self.parameters)))

    def wrapped(self, function: object) -> Function:
        """A Python function of the parameters."""
        constants = {f"c{n}": value for n, (_, value) in enumerate(self.constants)}
        return _defined(
            [f"def run({self._names}):", f"return f({self.text})"], f=function, **constants
        )

    def result_type(self) -> types.Type:
        return _compiled(self).nopython_signatures[0].return_type


def _defined(lines: Sequence[str], **names: Any) -> Callable[..., Any]:
    space = {"__name__": __name__, **names}
    exec(compile("\n    ".join(lines), "<frozen nbx.numba>", "exec"), space)
    return space["run"]


@functools.lru_cache(256)
def _compiled(call: Call) -> Any:
    return numba.njit(tuple(x.numba_type() for x in call.parameters))(call.wrapped(call.function))


def twin(function: Decorated) -> Function:
    """The same function, for the CPU and for any types."""
    return numba.njit(function.py_func, locals=getattr(function, "locals", {}))


@functools.lru_cache(256)
def may_write(call: Call) -> tuple[int, ...]:
    """The arrays of which LLVM has not proved that they are only read."""
    name, module = _llvm(_compiled(call))
    head = _definitions(module)[name].partition("\n")[0]
    read = re.findall(r"\bread(?:only|none)\b[^,]*%arg\.x(\d+)\.4\b", head)
    return tuple(n for n, x in enumerate(call.parameters) if x.is_array and str(n) not in read)


@functools.lru_cache(256)
def plainly_writes(call: Call, number: int) -> bool:
    """Whether it does not compile once an array is read-only. Some writes, as to `flat`, do."""
    signature = tuple(x.numba_type(n != number) for n, x in enumerate(call.parameters))
    try:
        numba.njit(signature)(call.wrapped(twin(call.function)))
    except (numba.NumbaError, AttributeError):  # The second is Numba's answer to `x += 1`.
        return True
    return False


def _llvm(function: Any) -> tuple[str, str]:
    """The name of its only version, and the module."""
    (compiled,) = function.overloads.values()
    return compiled.fndesc.llvm_func_name, compiled.library.get_llvm_str()


class Code:
    """`results` has the expression, in terms of the returned `r`, and the type of each result.

    If the code fails, the call is made again from Python, for the sake of its exception.
    """

    def __init__(
        self, call: Call, results: tuple[tuple[str, Parameter], ...], written: tuple[int, ...]
    ) -> None:
        self._call, self._results, self._written = call, results, written
        self._python = call.wrapped(call.function)
        self._error: BaseException | None = None
        self._entry = numba.njit((_TABLE,))(self._source())
        (compiled,), (name, module) = self._entry.overloads.values(), _llvm(self._entry)
        self._reporter = _REPORTER(self._report)
        reporter = ctypes.cast(self._reporter, ctypes.c_void_p).value
        self.addresses = np.array(
            [compiled.library.get_pointer_to_function(name), reporter], np.uint64
        )
        bodies = _definitions(module)
        self.has_effects = _has_effects(name, bodies, set())
        self.may_fail = set(re.findall(r"\bret i32 (\S+)", bodies[name])) != {"0"}

    def _source(self) -> Function:
        parameters = self._call.parameters

        def array(number: int, shape: tuple[int, ...], x: Parameter) -> str:
            return f"carray(table[{number}], {shape or (1,)}, np.{x.type.dtype.type.__name__})"

        lines = ["def run(table):"]
        for n, x in enumerate(parameters):
            end = "" if x.type.shape else ".reshape(())" if x.is_array else "[0]"
            lines.append(f"x{n} = {array(n, x.type.shape, x)}{end}")
        lines.append(f"r = f({self._call._names})")
        for n, (text, x) in enumerate(self._results, len(parameters)):
            lines.append(f"y{n} = {array(n, (math.prod(x.type.shape),), x)}")
            if x.is_array:
                lines.append(f"if {text}.shape != {x.type.shape}: raise ValueError")
                lines.append(f"for at, item{n} in enumerate({text}.flat): y{n}[at] = item{n}")
            else:
                lines.append(f"y{n}[0] = {text}")
        return _defined([*lines, "return 0"], f=_compiled(self._call), carray=numba.carray, np=np)

    def in_python(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """The results, and then the arrays that are written."""
        pairs = zip(arrays, self._call.parameters, strict=True)
        run = functools.partial(self._python, *(x if p.is_array else x[()] for x, p in pairs))
        returned = (
            journal.once(journal.Key.of(self._call.function), run) if self.has_effects else run()
        )
        found = [np.asarray(eval(text, {"r": returned}), x.type.dtype) for text, x in self._results]
        for array, (_, x) in zip(found, self._results, strict=True):
            if array.shape != x.type.shape:
                raise ShapeError(
                    f"a function of Numba's returned shape {array.shape}, where its source gives "
                    f"{x.type.shape}; the shape must not depend on the data"
                )
        return [*found, *(arrays[n] for n in self._written)]

    def _report(self, table: Sequence[int]) -> None:
        def copied(number: int, x: Parameter) -> np.ndarray:
            array = np.empty(*x.type)
            ctypes.memmove(array.ctypes.data, table[number], array.nbytes)
            return array

        try:
            if self._error is None:
                self.in_python(*(copied(*pair) for pair in enumerate(self._call.parameters)))
        except BaseException as error:
            self._error = error

    def take_error(self) -> BaseException:
        error, self._error = self._error, None
        return error or RuntimeError("a function of Numba's raised an exception")


code = functools.lru_cache(256)(Code)


def _definitions(module: str) -> dict[str, str]:
    found = re.findall(r'^define [^@\n]*@"?([^"(]+)"?\((.*?)^}', module, re.DOTALL | re.MULTILINE)
    return dict(found)


def _has_effects(name: str, bodies: dict[str, str], seen: set[str]) -> bool:
    """Whether it might call anything but arithmetic, as it does to print or to draw numbers."""
    if name in seen or _HARMLESS.match(name):
        return False
    seen.add(name)
    if name not in bodies:
        return not (hasattr(math, name) or hasattr(math, name.removesuffix("f")))
    calls = re.findall(r"\b(?:call|invoke) (.*)", bodies[name])
    callees = (re.search(r'([@%])"?([\w.$]+)"?\(', call) for call in calls)
    return any(not x or x[1] == "%" or _has_effects(x[2], bodies, seen) for x in callees)
