"""The standard library's copies of objects, which would read them without passing any hook."""

import copy
import dataclasses
import types
from collections.abc import Callable, Iterable
from typing import Any

from nbx.tracing import adoption, trees
from nbx.tracing.adoption import adopt
from nbx.tracing.number import Number
from nbx.tracing.tape import PLAIN
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

_NEVER_COPIED = (*PLAIN, Number, type, types.FunctionType, types.ModuleType)


def _shallow(x: object) -> object:
    current().recording.outside.expose(x)
    return copy.copy(adopt(x))


def _deep(x: object, memo: dict[int, Any] | None = None) -> object:
    """`deepcopy` takes what it finds in the memo, so the trace copies each array first."""
    memo = {} if memo is None else memo
    stack, seen = [x], {}
    while stack:
        if id(part := stack.pop()) in seen or id(part) in memo:
            continue
        seen[id(part)] = part
        if type(array := adopt(part)) is Tracer:
            memo[id(part)] = copy.copy(array)
        elif isinstance(part, _NEVER_COPIED):
            memo[id(part)] = part
        else:
            stack += _parts(part)
    # The memo goes by id, so it must keep the originals alive.
    memo.setdefault(id(memo), []).append(seen)
    return copy.deepcopy(x, memo)


def _parts(x: object) -> Iterable[object]:
    items = x.values() if isinstance(x, dict) else x if adoption.is_sequence(x) else ()
    return *items, *current().recording.outside.expose(x)


def _of_fields(function: Callable[..., object]) -> Callable[..., object]:
    return lambda x, **keywords: function(trees.mapped(adopt, x), **keywords)


SUBSTITUTES: dict[object, Callable[..., object]] = {
    copy.copy: _shallow,
    copy.deepcopy: _deep,
    dataclasses.asdict: _of_fields(dataclasses.asdict),
    dataclasses.astuple: _of_fields(dataclasses.astuple),
}
