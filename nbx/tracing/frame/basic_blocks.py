"""Cuts a function's bytecode into basic blocks, each of which runs natively as a function.

A block takes the operand stack as arguments and returns it. Every variable is a cell of its
closure, so the caller can read and replace them. All that depends on Python's version is here.
"""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from enum import Enum, auto
from functools import cached_property, partial
from types import CodeType
from typing import Any, NamedTuple, cast

from bytecode import (
    BinaryOp,
    Bytecode,
    CellVar,
    Compare,
    CompilerFlags,
    FreeVar,
    Instr,
    Label,
    TryBegin,
    TryEnd,
)
from bytecode.instr import InstrLocation

from nbx.errors import Location
from nbx.internals.lazy import dataclass
from nbx.tracing.python import rewrite
from nbx.tracing.python.rewrite import TESTS, Spec

_NEWEST_PYTHON = 3, 14

# These neither jump nor touch the frame, beyond its operand stack.
_PLAIN = frozenset(
    """BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET
    BUILD_SLICE BUILD_STRING BUILD_TUPLE CALL CALL_FUNCTION_EX CALL_INTRINSIC_1 CALL_KW
    CHECK_EXC_MATCH CONVERT_VALUE COPY DELETE_ATTR DELETE_GLOBAL DELETE_SUBSCR
    DICT_MERGE DICT_UPDATE FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC GET_ITER GET_LEN IMPORT_FROM
    IMPORT_NAME KW_NAMES LIST_EXTEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_ATTR
    LOAD_COMMON_CONSTANT LOAD_CONST LOAD_GLOBAL LOAD_METHOD LOAD_SMALL_INT LOAD_SUPER_ATTR
    MAKE_FUNCTION MAP_ADD MATCH_CLASS MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE POP_TOP PRECALL
    PUSH_NULL SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_ATTR STORE_GLOBAL STORE_SLICE
    STORE_SUBSCR SWAP UNARY_INVERT UNARY_NEGATIVE UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE
    WITH_EXCEPT_START""".split()
)
# The frame makes its own cells, and takes the truth of a value where it jumps.
_DROPPED = frozenset("COPY_FREE_VARS MAKE_CELL NOP NOT_TAKEN RESUME TO_BOOL".split())
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
# Code that names one of these may look at its own frame.
_INTROSPECTIVE = frozenset("locals vars dir eval exec breakpoint _getframe currentframe".split())
_SUSPENDED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

UNBOUND = type("Unbound", (), {"__repr__": lambda _: "no value"})()
"""What a variable holds before it is set."""

CONSUMER = "<consumer>"


class Unknown(Exception):
    """The bytecode has something that blocks cannot express, so the function must run whole."""


class Handling(NamedTuple):
    """Lies on the stack while an `except` clause runs, where Python keeps the earlier error."""

    error: BaseException


class End(Enum):
    """What follows a block."""

    JUMP = auto()
    TEST = auto()  # It pops a value, and goes to the first target if that is true.
    NEXT = auto()  # It pushes an iterator's next item for the first target, if there is one.
    RETURN = auto()
    RAISE = auto()


class Handler(NamedTuple):
    block: Block
    depth: int
    takes_position: bool


class _Stack(NamedTuple):
    """`nulls` are the places of the NULLs that wait beside a function for its call."""

    depth: int = 0
    nulls: frozenset[int] = frozenset()

    def after(self, instr: Instr, jump: bool = False) -> _Stack:
        depth = self.depth + instr.stack_effect(jump)
        if instr.name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            return _Stack(depth, frozenset(n for n in self.nulls if n < depth - 1))
        if instr.name == "PUSH_NULL":
            return _Stack(depth, self.nulls | {depth - 1})
        if instr.name == "LOAD_METHOD" or (_has_flag(instr) and _argument(instr)[0]):
            return _Stack(depth, self.nulls | {depth - 2 + rewrite.CALLABLE_FIRST})
        return _Stack(depth, self.nulls)


def _argument(instr: Instr) -> Any:
    """Its type depends on the instruction's name, and on Python's version."""
    return instr.arg


def _has_flag(instr: Instr) -> bool:
    return (
        instr.name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SUPER_ATTR") and type(instr.arg) is tuple
    )


def _is_store(instr: Instr) -> bool:
    is_in_place = instr.name == "BINARY_OP" and "INPLACE" in BinaryOp(_argument(instr)).name
    return is_in_place or instr.name.startswith("STORE_")


@dataclass(eq=False, repr=False)
class Block:
    function: Function
    location: Location
    instrs: list[Instr] = field(default_factory=list)
    end: End = End.JUMP
    targets: list[Block] = field(default_factory=list)
    handler: Handler | None = None
    entry: _Stack = field(default_factory=_Stack)
    # The variables that it reads before it sets them, with where, and those that it sets.
    reads: dict[str, Location] = field(default_factory=dict)
    writes: set[str] = field(default_factory=set)
    # Those that a comprehension puts aside, which need not have a value.
    saves: set[str] = field(default_factory=set)

    @property
    def is_introspective(self) -> bool:
        args = (x.arg for x in self.instrs if x.name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"))
        return any((arg[-1] if type(arg) is tuple else arg) in _INTROSPECTIVE for arg in args)

    @property
    def is_store(self) -> bool:
        return len(self.instrs) == 1 and _is_store(self.instrs[0])

    @property
    def successors(self) -> list[Block]:
        return [*self.targets, self.handler.block] if self.handler else self.targets

    @property
    def first(self) -> Block:
        """The first block from here on that does anything."""
        return self if self.instrs or self.end is not End.JUMP else self.targets[0].first

    def starts_with(self, name: str) -> bool:
        return any(instr.name == name for instr in self.first.instrs[:1])

    @cached_property
    def code(self) -> CodeType | None:
        """It takes the function's first argument, for `super()`, and then the stack."""
        return self.function.assemble(self) if self.instrs else None


class Function:
    """The blocks of some code, of which the first is the entry.

    A generator expression `yields` by calling its consumer, and stops if that gives a true value.
    It returns whether it was stopped.
    """

    def __init__(self, code: CodeType, hooks: rewrite.Hooks) -> None:
        self.code, self.hooks = code, hooks
        self.cells = frozenset((*code.co_cellvars, *code.co_freevars))
        self.yields = code.co_name == "<genexpr>" and bool(code.co_flags & inspect.CO_GENERATOR)
        own = dict.fromkeys(
            (*code.co_varnames, *code.co_cellvars, *([CONSUMER] if self.yields else ()))
        )
        self.variables = (*own, *code.co_freevars)
        if (
            sys.version_info[:2] > _NEWEST_PYTHON
            or (code.co_flags & _SUSPENDED and not self.yields)
            or not code.co_flags & inspect.CO_OPTIMIZED
            or not own.keys().isdisjoint(code.co_freevars)
        ):
            raise Unknown
        items = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
        self.blocks = _Cutter(self).cut(items)

    def assemble(self, block: Block) -> CodeType:
        slots = [f"<stack {n}>" for n in range(block.entry.depth)]
        made: list[Spec] = [("COPY_FREE_VARS", len(self.variables))] if self.variables else []
        made.append(("RESUME", 0))
        for n, slot in enumerate(slots):
            made.append(("PUSH_NULL",) if n in block.entry.nulls else ("LOAD_FAST", slot))
        place = block.instrs[0].location
        instrs, stack = rewrite.located(made, place), block.entry
        for at, instr in enumerate(block.instrs):
            place, stack = instr.location, stack.after(instr)
            instrs += rewrite.located(self._translated(block.instrs, at), place)
        if block.end is not End.RAISE:
            instrs += rewrite.located(_returned(stack), place)
        new = Bytecode(instrs)
        new.argnames, new.argcount = ["<first>", *slots], 1 + len(slots)
        new.freevars = list(self.variables)
        new.flags = CompilerFlags.OPTIMIZED | CompilerFlags.NEWLOCALS
        new.name, new.qualname = self.code.co_name, self.code.co_qualname
        new.filename, new.first_lineno = self.code.co_filename, self.code.co_firstlineno
        return new.to_code()

    def _translated(self, instrs: Sequence[Instr], at: int) -> Sequence[Spec]:
        instr = instrs[at]
        name, arg = instr.name, _argument(instr)
        if name.endswith(("_FAST", "_DEREF", "_CLOSURE", "_AND_CLEAR")):
            return self._access(name, FreeVar(getattr(arg, "name", arg)))
        if name == "LIST_APPEND":
            return [("COPY", arg + 1), *rewrite.applied(_append, 2), ("POP_TOP",)]
        if name in TESTS:
            return rewrite.test(instr, self.hooks)
        if name == "PUSH_EXC_INFO":
            caught = rewrite.through(self.hooks.caught)
            return [*caught, ("COPY", 1), *rewrite.through(Handling), ("SWAP", 2)]
        if name == "POP_EXCEPT":
            return [("POP_TOP",)]
        if name == "LOAD_SPECIAL":
            method = partial(_special, f"__{arg.name.lower()}__")
            return [*rewrite.through(self.hooks.manager), ("COPY", 1), *rewrite.through(method, 2)]
        return rewrite.replacement(instrs, at, self.hooks)

    def _access(self, name: str, variable: FreeVar) -> Sequence[Spec]:
        load, store = ("LOAD_DEREF", variable), ("STORE_DEREF", variable)
        if (name == "LOAD_FAST" and variable.name in self.cells) or name == "LOAD_CLOSURE":
            return [(rewrite.LOAD_CELL, variable)]
        return (
            rewrite.access(name, variable, self.hooks)
            or {
                "LOAD_FAST": [load],
                "STORE_FAST": [store],
                "DELETE_FAST": [("LOAD_CONST", UNBOUND), store],
                "LOAD_FAST_AND_CLEAR": [load, ("LOAD_CONST", UNBOUND), store],
            }[name]
        )


def _append(pair: tuple[object, list[object]]) -> None:
    pair[1].append(pair[0])


def _special(name: str, manager: object) -> Callable[..., object]:
    if (method := getattr(type(manager), name, None)) is None:
        kind = type(manager).__name__
        raise TypeError(f"{kind!r} object does not support the context manager protocol")
    return method if inspect.isfunction(method) else partial(_bound, method)


def _bound(method: Callable[..., object], manager: object, *args: object) -> object:
    bind = getattr(type(method), "__get__", None)
    return operator.call(bind(method, manager, type(manager)) if bind else method, *args)


def _returned(stack: _Stack) -> Iterator[Spec]:
    """A NULL can be stored in a variable, but not put in a tuple."""
    if stack.nulls:
        yield from (("STORE_FAST", f"<stack {n}>") for n in reversed(range(stack.depth)))
        for n in range(stack.depth):
            yield ("LOAD_CONST", None) if n in stack.nulls else ("LOAD_FAST", f"<stack {n}>")
    yield from (("BUILD_TUPLE", stack.depth), ("RETURN_VALUE",))


class _Cutter:
    def __init__(self, function: Function) -> None:
        self.function, self.file = function, function.code.co_filename
        self.location = Location(self.file, function.code.co_firstlineno)
        self.labelled: dict[object, Block] = {}
        self.handler: Handler | None = None
        # How the stack changes on the way to each target, beyond what the instructions do.
        self.changes: dict[Block, Sequence[int]] = {}
        self.blocks = [Block(function, self.location)]
        self.has_begun = False

    def cut(self, items: Sequence[object]) -> list[Block]:
        for item in items:
            if isinstance(item, Label):
                self.start(self.block_at(item))
            elif isinstance(item, TryBegin) and not self.function.yields:
                self.handler = Handler(
                    self.block_at(item.target), cast(int, item.stack_depth), item.push_lasti
                )
                self.start()
            elif isinstance(item, TryEnd):
                self.handler = None
                self.start()
            elif isinstance(item, Instr):
                self.location = Location(self.file, cast(int, item.lineno) or self.location.line)
                self.read(item)
        reached = self.measure()
        return [block for block in self.blocks if block in reached]

    def block_at(self, label: object) -> Block:
        if label not in self.labelled:
            self.labelled[label] = Block(self.function, self.location)
        return self.labelled[label]

    def start(self, block: Block | None = None) -> Block:
        """The block before falls into the new one, unless it has ended in some other way."""
        block, last = block or Block(self.function, self.location), self.blocks[-1]
        if last.end is End.JUMP and not last.targets:
            last.targets = [block]
        block.handler = self.handler
        self.blocks.append(block)
        return block

    def finish(self, end: End, *targets: Block, changes: Sequence[int] = ()) -> None:
        last = self.blocks[-1]
        last.end, last.targets, last.location = end, list(targets), self.location
        self.changes[last] = changes

    def add(self, model: Instr, name: str, *arg: Any) -> None:
        """In a `try` block, a store is kept apart from all that may fail before or after it."""
        place = (
            model.location if model.lineno else InstrLocation(self.location.line, None, None, None)
        )
        instr, block = Instr(name, *arg, location=place), self.blocks[-1]
        if self.handler and block.instrs:
            last = block.instrs[-1]
            if _is_store(instr) or _is_store(last) or last.name == "POP_TOP":
                block = self.start()
        block.instrs.append(instr)
        block.location = self.location

    def read(self, instr: Instr) -> None:
        name, add = instr.name, partial(self.add, instr)
        if name == "MAKE_CELL" and self.has_begun:
            raise Unknown
        self.has_begun |= name == "RESUME"
        if instr.has_jump():
            self.jump(instr)
        elif self.function.yields and name in ("RETURN_GENERATOR", "YIELD_VALUE"):
            self.suspend(instr)
        elif name == "LOAD_COMMON_CONSTANT" and _argument(instr).name.startswith("BUILTIN"):
            # Python would compare it with a callee, to do the work of `any` or `all` in line.
            add("LOAD_CONST", UNBOUND)
        elif "_FAST" in name or name.endswith("_DEREF") or name == "LOAD_CLOSURE":
            self.access(instr)
        elif name in ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"):
            self.leave(instr)
        elif name in ("END_FOR", "POP_ITER"):
            for _ in range(-instr.stack_effect()):
                add("POP_TOP")
        elif name == "COMPARE_OP":
            add(name, Compare[Compare(_argument(instr)).name.removesuffix("_CAST")])
        elif name in ("PUSH_EXC_INFO", "POP_EXCEPT"):
            # A handler finds the stack as it was when the block began, and these change it.
            add(name)
            self.start()
        elif name in _PLAIN or name in (*TESTS, "LIST_APPEND", "BEFORE_WITH", "LOAD_SPECIAL"):
            add(name, *([instr.arg] if instr.require_arg() else ()))
        elif name not in _DROPPED:
            raise Unknown

    def suspend(self, instr: Instr) -> None:
        if instr.name == "YIELD_VALUE":
            self.access(Instr("LOAD_FAST", CONSUMER, location=instr.location))
            self.add(instr, "SWAP", 2)
            self.add(instr, "BINARY_OP", BinaryOp.MATRIX_MULTIPLY)
            stop, onward = (Block(self.function, self.location) for _ in range(2))
            self.finish(End.TEST, stop, onward, changes=(-1, -1))
            self.start(stop)
            self.add(instr, "LOAD_CONST", True)
            self.finish(End.RETURN)
            self.start(onward)
        self.add(instr, "LOAD_CONST", None)

    def leave(self, instr: Instr) -> None:
        if self.function.yields and instr.name.startswith("RETURN"):
            self.add(instr, "LOAD_CONST", False)
        elif instr.name == "RETURN_CONST":
            self.add(instr, "LOAD_CONST", instr.arg)
        elif instr.name != "RETURN_VALUE":
            self.add(instr, "RAISE_VARARGS", 1 if instr.name == "RERAISE" else instr.arg)
        self.finish(End.RETURN if instr.name.startswith("RETURN") else End.RAISE)
        self.start()

    def access(self, instr: Instr) -> None:
        """Some instructions stand for two, as `STORE_FAST_LOAD_FAST` does."""
        name = instr.name.replace("_BORROW", "").removesuffix("_CHECK")
        is_pair = type(instr.arg) is tuple
        names = name.replace("FAST_", "FAST ").split() if is_pair else [name]
        for name, arg in zip(names, _argument(instr) if is_pair else [instr.arg], strict=True):
            variable = arg.name if isinstance(arg, CellVar | FreeVar) else str(arg)
            is_cell = variable in self.function.cells
            if name in ("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLOSURE"):
                self.add(instr, name, FreeVar(variable))
                continue
            if name not in ("LOAD_FAST", "STORE_FAST", "DELETE_FAST", "LOAD_FAST_AND_CLEAR") or (
                is_cell and name != "LOAD_FAST"
            ):
                raise Unknown
            self.add(instr, name, variable)
            block = self.blocks[-1]
            if name == "LOAD_FAST_AND_CLEAR":
                block.saves |= {variable} - block.writes
            elif name != "STORE_FAST" and not is_cell and variable not in block.writes:
                block.reads.setdefault(variable, self.location)
            if name != "LOAD_FAST":
                block.writes.add(variable)
            if name == "DELETE_FAST":
                self.start()

    def jump(self, instr: Instr) -> None:
        name, there = instr.name, self.block_at(instr.arg)
        onward = Block(self.function, self.location)
        if name in _JUMPS:
            self.finish(End.JUMP, there)
        elif name == "FOR_ITER":
            self.finish(End.NEXT, onward, there, changes=(1, instr.stack_effect(jump=True)))
        elif name.startswith("POP_JUMP") or name.endswith("_OR_POP"):
            if name.endswith("_NONE"):
                self.add(instr, "LOAD_CONST", None)
                self.add(instr, "IS_OP", int(name.endswith("NOT_NONE")))
            if name.endswith("_OR_POP"):
                self.add(instr, "COPY", 1)
                onward.instrs.append(Instr("POP_TOP", location=instr.location))
            targets = (onward, there) if "FALSE" in name else (there, onward)
            self.finish(End.TEST, *targets, changes=(-1, -1))
        else:
            raise Unknown
        self.start(onward)

    def measure(self) -> set[Block]:
        """Finds the stack at the start of each block that can be reached."""
        reached, waiting = {self.blocks[0]}, [self.blocks[0]]
        while waiting:
            stack = (block := waiting.pop()).entry
            for instr in block.instrs:
                stack = stack.after(instr)
            depths = [stack.depth + n for n in self.changes.get(block) or [0] * len(block.targets)]
            entries = [_Stack(depth, stack.nulls) for depth in depths]
            if handler := block.handler:
                nulls = frozenset(n for n in block.entry.nulls if n < handler.depth)
                entries.append(_Stack(handler.depth + 1 + handler.takes_position, nulls))
            for successor, entry in zip(block.successors, entries, strict=True):
                if successor not in reached:
                    successor.entry = entry
                    reached.add(successor)
                    waiting.append(successor)
        return reached
