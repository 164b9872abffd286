"""Rewrites a copy of the user's bytecode, to see what NumPy's protocols do not show.

`np.zeros(n)`, `np.array([t, t])`, `table[t]` and `math.sin(t)` never reach a tracer's methods. So
the copy passes each function that it calls, and each value that it fetches, through a hook. Nothing
is patched, so other threads and later code are unaffected.
"""

import dis
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import CellType, CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Compare, Instr
from bytecode.instr import InstrLocation

# From 3.13 a callable is followed by `self` or NULL. Before, it follows NULL or is the `self`.
CALLABLE_FIRST = sys.version_info >= (3, 13)

_OPERATORS = {
    "ADD": "add", "SUBTRACT": "sub", "MULTIPLY": "mul", "MATRIX_MULTIPLY": "matmul",
    "TRUE_DIVIDE": "truediv", "FLOOR_DIVIDE": "floordiv", "REMAINDER": "mod", "POWER": "pow",
    "LSHIFT": "lshift", "RSHIFT": "rshift", "AND": "and", "OR": "or", "XOR": "xor",
    "UNARY_NEGATIVE": "neg", "UNARY_INVERT": "invert",
}  # fmt: skip


_CONVERSIONS = (None, str, repr, ascii)
# `case int(n)` binds the subject itself.
_SELF_MATCHING = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)
# These look into the value on top of the stack, in a way that has no hook of its own.
_INSPECTING = frozenset(
    """DICT_MERGE DICT_UPDATE GET_LEN GET_YIELD_FROM_ITER MATCH_MAPPING MATCH_SEQUENCE TO_BOOL
    JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP""".split()
)
TESTS = ("UNARY_NOT", "IS_OP", "CONTAINS_OP")
LOAD_CELL = "LOAD_CLOSURE" if sys.version_info < (3, 13) else "LOAD_FAST"

INTROSPECTIVE = (super, locals, globals, vars, dir, eval, exec, breakpoint)
"""These look at the frame that calls them."""


class Hooks:
    """Each takes the value on top of the stack, and gives its replacement.

    As they are here, they do what Python does, with every call passed through `callee`.
    """

    def callee(self, x: object, /) -> Any:
        return x

    def call(self, function: object, /, *args: object, **keywords: object) -> Any:
        """Calls a user's function during a trace."""
        return self.callee(function)(*args, **keywords)

    def stub(self, code: CodeType) -> CodeType | None:
        """What runs the code in a frame of nbx's own, if anything does."""
        return None

    def value(self, x: Any) -> Any:
        return x

    inspected = iterable = manager = module = caught = value

    def tested(self, x: object) -> object:
        """What has the same truth, and can be asked for it with no hook."""
        return x

    def entering(self, code: CodeType) -> None:
        """The code is about to be run whole."""

    def iterator(self, x: object) -> object:
        return self.iterable(x)

    def global_(self, name: str, x: object) -> object:
        return x

    def variable(self, pair: tuple[object, CellType]) -> object:
        """What a closure's cell holds."""
        return pair[0]

    def storing(self, place: str | CellType) -> None:
        """A global or a cell is about to be set or deleted."""

    def imported(self, name: str, module: object) -> object:
        return module

    def attribute(self, name: str, owner: object) -> object:
        return self.callee(getattr)(owner, name)

    def set_attribute(self, name: str, operands: tuple[object, object]) -> None:
        self.callee(setattr)(operands[1], name, operands[0])

    def delete_attribute(self, name: str, owner: object) -> None:
        self.callee(delattr)(owner, name)

    def operation(self, function: Callable[..., object], operands: tuple[object, ...]) -> object:
        """`function` is from `operator`."""
        return self.callee(function)(*operands)

    def store(self, operands: tuple[object, object, object]) -> None:
        value, container, key = operands
        self.operation(operator.setitem, (container, key, value))

    def negation(self, x: object) -> object:
        return not self.callee(bool)(x)

    def identity(self, is_negated: bool, pair: tuple[object, object]) -> object:
        return (pair[0] is pair[1]) != is_negated

    def membership(self, is_negated: bool, pair: tuple[object, object]) -> object:
        return self.operation(operator.contains, pair[::-1]) != is_negated

    def formatted(self, conversion: int, operands: tuple[object, ...]) -> object:
        """A field of an f-string: its value, and any specification."""
        x, *rest = operands
        x = self.callee(_CONVERSIONS[conversion])(x) if conversion else x
        return self.callee(format)(x, *rest)

    def joined(self, parts: tuple[object, ...]) -> object:
        return self.callee("".join)(parts)

    def matched(self, count: int, operands: tuple[object, type, tuple[str, ...]]) -> object:
        """The attributes that a class pattern takes, `count` of them by position. Or else None."""
        subject, cls, names = operands
        if not self.callee(isinstance)(subject, cls):
            return None
        positional = getattr(cls, "__match_args__", None)
        is_whole = positional is None and issubclass(cls, _SELF_MATCHING)
        if count > (most := 1 if is_whole else len(positional or ())):
            raise TypeError(
                f"{cls.__name__}() accepts {most} positional sub-patterns ({count} given)"
            )
        try:
            found = [
                self.attribute(name, subject) for name in (*(positional or ())[:count], *names)
            ]
        except AttributeError:
            return None
        return (subject, *found) if is_whole and count else tuple(found)


class _Hook:
    """Called as `hook @ x`, which is the same three instructions in every version of Python."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def __matmul__(self, x: object) -> object:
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
        made = [*test(item, hooks), *through(bool)] if item.name in TESTS else None
        new += located(made or replacement(items, at, hooks), item.location)
        if item.name == "RESUME" and item.arg == 0:
            new += located(
                _told(lambda _: hooks.entering(code), ("LOAD_CONST", None)), item.location
            )
            new += located(_entry(old, hooks), item.location)
    old.clear()
    old.extend(new)
    return old.to_code()


Spec = Instr | tuple[Any, ...]
"""An instruction, or the name and any argument of one that has no location yet."""


def located(made: Iterable[Spec], location: InstrLocation | None) -> list[Instr]:
    return [x if isinstance(x, Instr) else Instr(*x, location=location) for x in made]


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    """Code objects from different files can be equal, so the cache also goes by the file."""
    if _original(code) is not code and code.co_consts[-1].hooks is hooks:
        return code
    return _rewritten(_original(code), code.co_filename, hooks, False)


def whole(code: CodeType, hooks: Hooks) -> CodeType:
    """The same, but always run by Python in a frame of its own."""
    return _rewritten(code, code.co_filename, hooks, True)


def through(function: Callable[[Any], object], depth: int = 1) -> list[Spec]:
    swap = [("SWAP", depth)] if depth > 1 else []
    hook = [("LOAD_CONST", _Hook(function)), ("SWAP", 2), ("BINARY_OP", BinaryOp.MATRIX_MULTIPLY)]
    return [*swap, *hook, *swap]


def applied(function: Callable[[Any], object], count: int) -> list[Spec]:
    """The function takes a tuple of the top values."""
    return [("BUILD_TUPLE", count), *through(function)]


def _told(function: Callable[[Any], object], load: tuple[str, object]) -> list[Spec]:
    """It leaves the stack as it was."""
    return [load, *through(function), ("POP_TOP",)]


def _entry(code: Bytecode, hooks: Hooks) -> Iterator[Spec]:
    """A parameter may have come by way of `*`, `**` or a library, and so through no hook."""
    for name in code.argnames:
        if name not in code.cellvars:
            yield from (("LOAD_FAST", name), *through(hooks.value), ("STORE_FAST", name))


def replacement(items: Sequence[Any], at: int, hooks: Hooks) -> list[Spec]:
    instr = items[at]
    name, arg = instr.name, instr.arg
    if name == "LOAD_CONST" and isinstance(arg, CodeType):
        return [(name, rewritten(arg, hooks))]
    if made := access(name, arg, hooks) or _operator(instr, hooks) or _text(name, arg, hooks):
        return made
    if name == "IMPORT_NAME":
        return [instr, *through(hooks.module)]
    if name == "IMPORT_FROM":
        return [*through(partial(hooks.imported, arg)), instr, *through(hooks.value)]
    if name == "PUSH_EXC_INFO":
        return [instr, *through(hooks.caught)]
    if name == "MATCH_CLASS":
        return applied(partial(hooks.matched, arg), 3)
    if hook := _before(instr, hooks):
        return [*through(hook), instr]
    if not (depth := _callee_depth(items, at)):
        return [instr]
    unpacked = through(hooks.inspected, depth - 1 - CALLABLE_FIRST) if name.endswith("_EX") else []
    return [*unpacked, *through(hooks.callee, depth), instr]


def _before(instr: Instr, hooks: Hooks) -> Callable[[Any], object] | None:
    """The hook for the operand of an instruction that is kept."""
    name = instr.name
    if name == "GET_ITER":
        return hooks.iterator
    if name in ("UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE"):
        return hooks.iterable
    is_test = name.startswith("POP_JUMP") and not name.endswith("NONE") and not CALLABLE_FIRST
    if is_test or name in _INSPECTING:
        return hooks.inspected
    return hooks.manager if name == "BEFORE_WITH" else None


def access(name: str, arg: Any, hooks: Hooks) -> list[Spec] | None:
    """For a use of a global, a cell or an attribute."""
    as_method = [("PUSH_NULL",)] if CALLABLE_FIRST else [("PUSH_NULL",), ("SWAP", 2)]
    if name == "LOAD_DEREF":
        return [(name, arg), (LOAD_CELL, arg), *applied(hooks.variable, 2)]
    if name in ("STORE_DEREF", "DELETE_DEREF"):
        return [*_told(hooks.storing, (LOAD_CELL, arg)), (name, arg)]
    if name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
        return [*_told(hooks.storing, ("LOAD_CONST", arg)), (name, arg)]
    if name == "STORE_ATTR":
        return [*applied(partial(hooks.set_attribute, arg), 2), ("POP_TOP",)]
    if name == "DELETE_ATTR":
        return [*through(partial(hooks.delete_attribute, arg)), ("POP_TOP",)]
    if name == "LOAD_GLOBAL":
        is_called = arg[0]
        made = [(name, (False, arg[1])), *through(partial(hooks.global_, arg[1]))]
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        is_called, attribute = arg if isinstance(arg, tuple) else (name == "LOAD_METHOD", arg)
        made = through(partial(hooks.attribute, attribute))
    elif name == "LOAD_SUPER_ATTR":
        is_called, made = arg[0], [*applied(_super, 3), *through(partial(hooks.attribute, arg[2]))]
    else:
        return None
    return made + as_method if is_called else made


def _text(name: str, arg: Any, hooks: Hooks) -> list[Spec] | None:
    if name == "FORMAT_VALUE":
        return applied(partial(hooks.formatted, arg & 3), 2 if arg & 4 else 1)
    if name == "CONVERT_VALUE":
        return applied(partial(hooks.formatted, int(arg)), 1)
    if name in ("FORMAT_SIMPLE", "FORMAT_WITH_SPEC"):
        return applied(partial(hooks.formatted, 0), 1 if name == "FORMAT_SIMPLE" else 2)
    return applied(hooks.joined, arg) if name == "BUILD_STRING" else None


def test(instr: Instr, hooks: Hooks) -> list[Spec]:
    """Its result may be traced, so this is only for code whose jumps nbx takes itself."""
    if instr.name == "UNARY_NOT":
        return through(hooks.negation)
    hook = hooks.identity if instr.name == "IS_OP" else hooks.membership
    return applied(partial(hook, bool(instr.arg)), 2)


def _super(operands: tuple[Callable[[type, object], object], type, object]) -> object:
    function, cls, instance = operands
    return function(cls, instance)


def _operator(instr: Any, hooks: Hooks) -> list[Spec] | None:
    def operation(name: str, count: int) -> list[Spec]:
        return applied(partial(hooks.operation, getattr(operator, f"__{name}__")), count)

    name = BinaryOp(instr.arg).name if instr.name == "BINARY_OP" else instr.name
    sliced = [("BUILD_SLICE", 2)] if name.endswith("_SLICE") else []
    if name in ("SUBSCR", "BINARY_SUBSCR", "BINARY_SLICE"):
        return [*sliced, *operation("getitem", 2)]
    if name in ("STORE_SUBSCR", "STORE_SLICE"):
        return [*sliced, *applied(hooks.store, 3), ("POP_TOP",)]
    if name == "DELETE_SUBSCR":
        return [*operation("delitem", 2), ("POP_TOP",)]
    if name == "COMPARE_OP":
        comparison, _, cast = Compare(instr.arg).name.lower().partition("_")
        return [*operation(comparison, 2), *(through(bool) if cast else ())]
    if function := _OPERATORS.get(name.removeprefix("INPLACE_")):
        function = f"i{function}" if name.startswith("INPLACE_") else function
        return operation(function, 1 if name.startswith("UNARY_") else 2)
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
def has_handlers(code: CodeType) -> bool:
    return dis.opmap["PUSH_EXC_INFO"] in code.co_code[::2]


@functools.lru_cache(4096)
def globals_used(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_globals_in(_original(code))))


def _globals_in(code: CodeType) -> Iterator[str]:
    for instr in dis.get_instructions(code):
        if isinstance(instr.argval, CodeType):
            yield from _globals_in(instr.argval)
        elif instr.opname.endswith("_GLOBAL") or instr.opname == "LOAD_NAME":
            yield instr.argval
