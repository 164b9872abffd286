"""Rewrites a copy of the user's bytecode, to see what NumPy's protocols do not show.

`np.zeros(n)`, `np.array([t, t])`, `table[t]` and `math.sin(t)` never reach a tracer's methods. So
the copy passes each function that it calls, and each value that it fetches, through a hook. Nothing
is patched, so other threads and later code are unaffected.
"""

import dis
import functools
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import CodeType
from typing import Any, Protocol

from bytecode import BinaryOp, Bytecode, Instr
from bytecode.instr import InstrLocation

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen ",
)

# From 3.13 a callable is followed by `self` or NULL. Before, it follows NULL or is the `self`.
CALLABLE_FIRST = sys.version_info >= (3, 13)

_OPERATORS = {
    "ADD": "add", "SUBTRACT": "sub", "MULTIPLY": "mul", "MATRIX_MULTIPLY": "matmul",
    "TRUE_DIVIDE": "truediv", "FLOOR_DIVIDE": "floordiv", "REMAINDER": "mod", "POWER": "pow",
    "LSHIFT": "lshift", "RSHIFT": "rshift", "AND": "and", "OR": "or", "XOR": "xor",
    "UNARY_NEGATIVE": "neg", "UNARY_INVERT": "invert",
}  # fmt: skip


def is_installed(filename: str) -> bool:
    return filename.startswith(_INSTALLED)


class Hooks(Protocol):
    """Each takes the value on top of the stack, and gives its replacement."""

    def __hash__(self) -> int: ...
    def value(self, x: Any) -> Any: ...
    def callee(self, x: Any) -> Any: ...
    def iterable(self, x: Any) -> Any: ...
    def item(self, used: bool, pair: tuple[Any, Any]) -> Any: ...
    def attribute(self, name: str, used: bool, owner: Any) -> Any: ...
    def imported(self, name: str, module: Any) -> Any: ...
    def operation(self, name: str, operands: tuple[Any, ...]) -> Any: ...
    def store(self, operands: tuple[Any, Any, Any]) -> None: ...
    def set_attribute(self, name: str, operands: tuple[Any, Any]) -> None: ...
    def assigned(self, name: str, x: Any) -> Any: ...
    def caught(self, error: BaseException) -> BaseException: ...
    def variable(self, x: Any) -> Any: ...
    def iterator(self, x: Any) -> Any: ...
    def manager(self, x: Any) -> Any: ...
    def subject(self, x: Any) -> Any: ...
    def negation(self, x: Any) -> Any: ...
    def identity(self, is_negated: bool, pair: tuple[Any, Any]) -> Any: ...
    def membership(self, is_negated: bool, pair: tuple[Any, Any]) -> Any: ...
    def stub(self, code: CodeType) -> CodeType | None:
        """What runs the code in a frame of nbx's own, if anything does."""


class _Hook:
    """Called as `hook @ x`, which is the same three instructions in every version of Python."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __matmul__(self, x: Any) -> Any:
        return self._function(x)


class _Mark:
    """The last constant of rewritten code."""

    def __init__(self, original: CodeType, hooks: Hooks) -> None:
        self.original, self.hooks = original, hooks


def _original(code: CodeType) -> CodeType:
    mark = code.co_consts[-1] if code.co_consts else None
    return mark.original if type(mark) is _Mark else code


@functools.lru_cache(4096)
def _rewritten(code: CodeType, filename: str, hooks: Hooks, is_whole: bool) -> CodeType:
    made = (not is_whole and hooks.stub(code)) or _hooked(code, hooks)
    return made.replace(co_consts=(*made.co_consts, _Mark(code, hooks)))


def _hooked(code: CodeType, hooks: Hooks) -> CodeType:
    old = Bytecode.from_code(code)
    items: list[Any] = list(old)
    new: list[Any] = []
    for at, item in enumerate(items):
        if not isinstance(item, Instr):
            new.append(item)
            continue
        new += located(replacement(items, at, hooks), item.location)
        if item.name == "RESUME" and item.arg == 0:
            new += located(_entry(old, hooks), item.location)
    old.clear()
    old.extend(new)
    return old.to_code()


def located(made: Iterable[Any], location: InstrLocation | None) -> list[Instr]:
    return [x if isinstance(x, Instr) else Instr(*x, location=location) for x in made]


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    """Code objects from different files can be equal, so the cache also goes by the file."""
    if _original(code) is not code and code.co_consts[-1].hooks is hooks:
        return code
    return _rewritten(_original(code), code.co_filename, hooks, False)


def whole(code: CodeType, hooks: Hooks) -> CodeType:
    """The same, but always run by Python in a frame of its own."""
    return _rewritten(code, code.co_filename, hooks, True)


def through(function: Callable[[Any], Any], depth: int = 1) -> list[Any]:
    swap = [("SWAP", depth)] * (depth > 1)
    hook = [("LOAD_CONST", _Hook(function)), ("SWAP", 2), ("BINARY_OP", BinaryOp.MATRIX_MULTIPLY)]
    return [*swap, *hook, *swap]


def applied(function: Callable[[Any], Any], count: int) -> list[Any]:
    """The function takes a tuple of the top values."""
    return [("BUILD_TUPLE", count), *through(function)]


def _entry(code: Bytecode, hooks: Hooks) -> Iterator[Any]:
    """A parameter may have come by way of `*`, `**` or a library, and so through no hook."""
    for name in code.argnames:
        if name not in code.cellvars:
            yield from (("LOAD_FAST", name), *through(hooks.value), ("STORE_FAST", name))


def replacement(items: Sequence[Any], at: int, hooks: Hooks) -> list[Any]:
    instr = items[at]
    name, arg = instr.name, instr.arg
    # The target of an augmented assignment is read from copies of its owner and key.
    is_augmented = getattr(items[at - 1], "name", "") == "COPY"
    as_method = [("PUSH_NULL",), *[("SWAP", 2)] * (not CALLABLE_FIRST)]
    if name == "LOAD_CONST" and isinstance(arg, CodeType):
        return [(name, rewritten(arg, hooks))]
    if name == "LOAD_DEREF":
        return [instr, *through(hooks.variable)]
    if name == "LOAD_GLOBAL" and not arg[0]:
        return [instr, *through(hooks.value)]
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        is_method, attribute = arg if isinstance(arg, tuple) else (name == "LOAD_METHOD", arg)
        get = partial(hooks.attribute, attribute, not is_augmented)
        return through(get) + as_method * is_method
    if name == "STORE_ATTR":
        return [*applied(partial(hooks.set_attribute, arg), 2), ("POP_TOP",)]
    if name in ("STORE_GLOBAL", "STORE_DEREF"):
        return [*through(partial(hooks.assigned, getattr(arg, "name", arg))), instr]
    if name == "LOAD_SUPER_ATTR":
        get = partial(hooks.attribute, arg[2], True)
        return [*applied(_super, 3), *through(get), *as_method * arg[0]]
    if name == "IMPORT_FROM":
        return [*through(partial(hooks.imported, arg)), instr, *through(hooks.value)]
    if name == "PUSH_EXC_INFO":
        return [instr, *through(hooks.caught)]
    if made := _operator(instr, is_augmented, hooks):
        return made
    if name in ("GET_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"):
        return [*through(hooks.iterator if name == "GET_ITER" else hooks.iterable), instr]
    if name == "MATCH_CLASS":
        return [*through(hooks.subject, 3), instr]
    depth = _callee_depth(items, at)
    return [*through(hooks.callee, depth), instr] if depth else [instr]


def test(instr: Instr, hooks: Hooks) -> list[Any]:
    """Its result may be traced, so this is only for code whose jumps nbx takes itself."""
    if instr.name == "UNARY_NOT":
        return through(hooks.negation)
    hook = hooks.identity if instr.name == "IS_OP" else hooks.membership
    return applied(partial(hook, bool(instr.arg)), 2)


def _super(operands: tuple[Any, type, Any]) -> Any:
    function, cls, instance = operands
    return function(cls, instance)


def _operator(instr: Any, is_augmented: bool, hooks: Hooks) -> list[Any] | None:
    """Python would call a class's special methods without passing through any hook."""
    name = BinaryOp(instr.arg).name if instr.name == "BINARY_OP" else instr.name
    sliced = [("BUILD_SLICE", 2)] * name.endswith("_SLICE")
    if name in ("SUBSCR", "BINARY_SUBSCR", "BINARY_SLICE"):
        get = partial(hooks.item, not is_augmented)
        return [*sliced, *applied(get, 2)]
    if name in ("STORE_SUBSCR", "STORE_SLICE"):
        return [*sliced, *applied(hooks.store, 3), ("POP_TOP",)]
    if function := _OPERATORS.get(name.removeprefix("INPLACE_")):
        function = "i" * name.startswith("INPLACE_") + function
        count = 1 if name.startswith("UNARY_") else 2
        return [*applied(partial(hooks.operation, function), count)]
    return None


def _callee_depth(items: Sequence[Any], at: int) -> int | None:
    """How far down the stack the callable lies, if this is the first instruction of a call."""
    if getattr(items[at - 1], "name", "") in ("KW_NAMES", "PRECALL"):
        return None
    instr = items[at + (items[at].name == "KW_NAMES")]
    if instr.name in ("PRECALL", "CALL", "CALL_KW"):
        return instr.arg + 1 + (instr.name == "CALL_KW") + CALLABLE_FIRST
    if instr.name == "CALL_FUNCTION_EX":
        return 2 + (instr.arg & 1 if instr.require_arg() else 1) + CALLABLE_FIRST
    return None


@functools.lru_cache(4096)
def names_read(code: CodeType, kind: str) -> dict[str, bool]:
    """The "GLOBAL" or "DEREF" names in code, and whether each is read other than as in `n += 1`."""
    names: dict[str, bool] = {}
    for name, used in _reads(_original(code), kind):
        names[name] = names.get(name, False) or used
    return names


def _reads(code: CodeType, kind: str) -> Iterator[tuple[str, bool]]:
    instructions = list(dis.get_instructions(code))
    for at, instr in enumerate(instructions):
        if isinstance(instr.argval, CodeType):
            yield from _reads(instr.argval, kind)
        elif instr.opname in (f"LOAD_{kind}", f"STORE_{kind}"):
            ahead = instructions[at + 2 : at + 4]
            is_update = [each.opname for each in ahead] == ["BINARY_OP", f"STORE_{kind}"]
            counts = is_update and ahead[1].argval == instr.argval
            yield instr.argval, instr.opname.startswith("LOAD") and not counts
