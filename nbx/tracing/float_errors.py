"""Honours `np.errstate`, where that asks for more than a warning.

An elementwise result shows which error it had. Any other work that may have had one is a side
exit, and NumPy itself then raises it.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

from nbx.errors import FloatError, is_users
from nbx.internals.numpy import error_state
from nbx.internals.typing import Args, Function
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.number import is_scalar
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

_DIVISIONS = ("divide", "floor_divide", "remainder", "divmod", "fmod")
_WITH_POLES = ("reciprocal", "log", "log2", "log10", "log1p", "arctanh")
_MAY_UNDERFLOW = ("multiply", "divide", "square", "power", "exp", "exp2", "ldexp", "reciprocal")
_WRAPPING = ("add", "subtract", "multiply")


_prefix: ContextVar[str] = ContextVar("nbx_error_prefix", default="")
is_operator: ContextVar[bool] = ContextVar("nbx_is_operator", default=False)
"""Whether a ufunc stands in for an operator on scalars."""


def by_operator(function: Function, operands: Args) -> object:
    """For an operator on scalars, of which NumPy's messages say so unless it needed a ufunc."""
    if not all(is_scalar(x) or getattr(x, "is_scalar", False) for x in operands):
        return function(*operands)
    tokens = _prefix.set(_prefix_for(operands) if modes() else ""), is_operator.set(True)
    try:
        return function(*operands)
    finally:
        _prefix.reset(tokens[0])
        is_operator.reset(tokens[1])


def _prefix_for(operands: Args) -> str:
    kinds = (convert.promotes_as(x) for x in operands)
    ones = [x.type(1) if isinstance(x, np.dtype) else x(1) for x in kinds]
    return "scalar " if "scalar" in _message_of_division(ones[0], ones[-1]) else ""


def _message_of_division(x: np.number, y: np.number) -> str:
    try:
        with np.errstate(divide="raise"):
            return str(x / type(y)(0))
    except FloatingPointError as error:
        return str(error)


def modes() -> dict[str, str]:
    """For each kind of error that is neither ignored nor only warned of, what is to happen."""
    return {kind: str(mode) for kind, mode in np.geterr().items() if mode not in ("ignore", "warn")}


def guard() -> Callable[[], bool]:
    """Whether a later call is made with the same modes."""
    state, first = error_state(), modes()
    return lambda: error_state() is state or modes() == first


def asked() -> dict[str, str]:
    """The modes, if it is the user's code that calls. nbx's own steps have no errors."""
    if not (found := modes()):
        return found
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("nbx.library.") or (
            module == __name__ and frame.f_code.co_name[0] == "_"
        ):
            return {}
        frame = frame.f_back
    return found


def checked(compute: Callable[[], Any], name: str, is_ufunc: bool, operands: Args) -> Any:
    if not (wanted := asked()):
        return compute()
    inputs = _copies(operands) if is_ufunc else []
    result = compute()
    for x in result if isinstance(result, tuple) else [result]:
        if type(sized(x)) is Tracer and not x.storage.is_known:
            _check(x, name, inputs, wanted) if is_ufunc else _suspect(x, name, operands, wanted)
    return result


def sized(x: object) -> object:
    """Work on an array whose length depends on the data has no such checks."""
    if isinstance(x, adoption.Unsized) and modes():
        raise Fallback("`np.errstate` asks for errors from an array whose length the data decides")
    return x


def _copies(operands: Args) -> list[Tracer]:
    """The call may write to them."""
    return [tracer.result(convert.value(x)) for x in operands]


def _any(tests: Sequence[Tracer | np.ndarray]) -> Tracer | np.ndarray:
    return functools.reduce(np.logical_or, tests)


def _check(result: Tracer, name: str, inputs: Sequence[Tracer], wanted: dict[str, str]) -> None:
    def fail(kind: str, words: str, where: Tracer) -> None:
        if wanted.get(kind) == "raise" and result.dtype.kind != "c":
            message = f"{words} encountered in {_prefix.get()}{name}"
            current().check(convert.value(where), FloatError, message)
        elif kind in wanted:
            _exit(where, name)

    if result.dtype.kind in "iu":
        if name in _DIVISIONS:
            fail("divide", "divide by zero", inputs[1] == 0)
        elif name in _WRAPPING and result.is_scalar and "over" in wanted:
            exact = getattr(np, name)(*(x.astype(float) for x in inputs))
            _exit(abs(exact - result) > 2.0 ** (8 * result.itemsize - 1), name)
    if result.dtype.kind not in "fc":
        return
    is_infinite = np.isinf(result) & ~_any([~np.isfinite(x) for x in inputs])
    at_zero = inputs[-1] if name in _DIVISIONS else inputs[0] if "power" in name else None
    is_pole = np.bool_(name in _WITH_POLES) if at_zero is None else at_zero == 0
    fail("divide", "divide by zero", is_infinite & is_pole)
    fail("over", "overflow", is_infinite & ~is_pole)
    fail("invalid", "invalid value", np.isnan(result) & ~_any([np.isnan(x) for x in inputs]))
    if "under" in wanted and name in _MAY_UNDERFLOW:
        is_exact = _any([(x == 0) | np.isinf(x) for x in inputs])
        _exit((abs(result) < np.finfo(result.dtype).tiny) & ~is_exact, name)


def _suspect(result: Tracer, name: str, operands: Args, wanted: dict[str, str]) -> None:
    """For a function with steps of its own, or a cast."""
    if result.dtype.kind in "fc":
        sources = {x.storage.base for x in operands if type(x) is Tracer}
        if result.storage.base in sources or name in _ONLY_MOVE:
            return
        is_small = (result != 0) & (abs(result) < np.finfo(result.dtype).tiny)
        _exit(~np.isfinite(result) | (is_small & ("under" in wanted)), name)
    elif name == "astype":
        _cast(convert.asarray(operands[0]), result.dtype)


def check_cast(x: object, dtype: np.dtype) -> None:
    """For an array that is stored into one of another dtype."""
    if type(x) is Tracer and x.shape and x.dtype != dtype and modes():
        _cast(x, dtype)


def _cast(x: Tracer, dtype: np.dtype) -> None:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        _exit(~(abs(x) < 2.0 ** (8 * dtype.itemsize - 1)), "cast")
    elif x.dtype.kind == dtype.kind == "f":
        _exit(np.isinf(x.astype(dtype)) & np.isfinite(x), "cast")


_ONLY_MOVE = frozenset(
    """array asarray clip concatenate copy flatten full full_like hstack max min pad ravel repeat
    reshape roll sort stack take tile vstack where""".split()
)


def _exit(where: Tracer, name: str) -> None:
    error = FloatError(f"a floating-point error was encountered in {name}")
    reason = f"`{name}` may have had an error that `np.errstate` asks for"
    current().exit(convert.value(where), reason, error)
