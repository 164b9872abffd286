"""Calls that only give something to the world, such as `print`. The program makes them in turn."""

import dis
import logging
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import is_users
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Function, Keywords
from nbx.ir.graph import Value
from nbx.tracing import convert, host_calls, journal
from nbx.tracing.journal import Key
from nbx.tracing.python.blueprints import Deferred
from nbx.tracing.python.outside import Outside
from nbx.tracing.python.places import Place
from nbx.tracing.python.reflection import instance_dict
from nbx.tracing.python.text import Snapshot
from nbx.tracing.trace import SideTable, current
from nbx.tracing.unwinding import Fallback


def _users_frames() -> Iterator[types.FrameType]:
    """One for each call. A function that is run a block at a time has several."""
    frame: types.FrameType | None = sys._getframe(1)
    last = None
    while frame:
        code = frame.f_code
        if is_users(frame) and last != (last := (code.co_filename, code.co_name)):
            yield frame
        frame = frame.f_back


def is_discarded() -> bool:
    """Whether the user's code drops the result of the call that it is now making."""
    frame = next(_users_frames(), None)
    after = frame.f_code.co_code[frame.f_lasti + 2 :: 2] if frame else b""
    names = (dis.opname[opcode] for opcode in after)
    return next((x for x in names if x not in ("CACHE", "CALL")), None) == "POP_TOP"


def from_line(function: Function, frame: types.FrameType) -> Function:
    """Warnings and log records name the line that made them."""
    model = (lambda function, /, *args, **keywords: function(*args, **keywords)).__code__
    file, line, name = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
    code = model.replace(co_filename=file, co_firstlineno=line, co_name=name)
    return partial(types.FunctionType(code, frame.f_globals), function)


@dataclass
class Receivers(SideTable):
    """The objects that output goes to. A file or a log's handler may be of the user's own class."""

    found: dict[int, object] = field(default_factory=dict)

    def add(self, callee: Function, keywords: Keywords) -> None:
        found = [owner := journal.owner_of(callee)]
        if callee is print:
            found = [keywords.get("file") or sys.stdout]
        elif journal.module_of(callee) == logging.__name__:
            logger = getattr(owner, "logger", owner) or logging.root
            while isinstance(logger, logging.Logger):
                found += logger.handlers
                logger = logger.parent
        outside = current().recording.outside
        self.found.update((id(x), x) for x in found if outside.is_users_class(type(x)))

    def require_apart(self) -> None:
        """Their code runs unseen, so it must share no state with the function."""
        outside = current().recording.outside
        for receiver in self.found.values():
            reached = Outside()
            with reached.patches.in_force(None):
                members = (x for cls in type(receiver).__mro__ for x in vars(cls).values())
                reached.note(
                    *filter(outside.is_users, members), *(instance_dict(receiver) or {}).values()
                )
            owners = {
                id(x.owner) for x in outside.places.values() if x.is_container or not _is_shared(x)
            }
            if any(x in reached.ids and x != id(receiver) for x in (*owners, *outside.growing)):
                raise Fallback(
                    f"it shares state with a {type(receiver).__name__} that it writes to"
                )


def _is_shared(place: Place) -> bool:
    """Whether it is in a module, a class or a function, which all code has in common."""
    return isinstance(place.owner, dict | type | types.FunctionType | types.CellType)


def snapshot(callee: Function, args: Sequence[Any], keywords: Mapping[str, Any]) -> Deferred:
    level = 1
    if callee is warnings.warn:
        keywords = dict(keywords)
        level = keywords.pop("stacklevel", args[2] if len(args) > 2 else 1)
        args = args[:2]
    elif "stacklevel" in keywords and journal.module_of(callee) == logging.__name__:
        keywords = dict(keywords)
        level = keywords.pop("stacklevel")
    frames = [frame for _, frame in zip(range(max(level, 1)), _users_frames(), strict=False)]
    taken = Snapshot()
    result = taken.call(from_line(callee, frames[-1]) if frames else callee, args, keywords)
    return Deferred(taken.blueprint(result), taken.leaves)


def emit(key: Key, call: Deferred, can_be_undone: bool = False) -> None:
    parts = [_parts(x) for x in call.leaves]
    build, readers = call.blueprint.build, [read for _, read in parts]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        given = iter(arrays)
        leaves = [read(given) for read in readers]
        build(leaves) if can_be_undone else journal.once(key, lambda: build(leaves) and None)
        return []

    current().expect_handlers()
    host_calls.call(
        key.name,
        run,
        [x for values, _ in parts for x in values],
        (),
        has_effects=True,
        constants=call.blueprint.literals,
    )


def _parts(leaf: object) -> tuple[list[Value], Callable[[Iterator[np.ndarray]], object]]:
    """Its values, and what makes it again from theirs."""
    if mixed := convert.mixed(leaf):
        return [mixed.is_python, mixed.number, mixed.wrapped], _either
    x = convert.asarray(leaf)
    if convert.is_weak(leaf):
        return [x.value], lambda arrays: next(arrays).item()
    if x.is_scalar:
        return [x.value], lambda arrays: next(arrays)[()]
    dtype = x.numpy_dtype
    return [x.value], lambda arrays: next(arrays).astype(dtype, copy=False)


def _either(arrays: Iterator[np.ndarray]) -> np.ndarray | complex:
    is_python, number, scalar = next(arrays), next(arrays), next(arrays)
    return number.item() if is_python else scalar[()]
