"""Runs a function as plain Python, after a trace or a program has had some of its effects.

Until it has caught up with the journal, its calls pass through hooks that give it their results.
"""

import types
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any

from nbx.internals.typing import Args, Function, Keywords
from nbx.tracing.journal import Journal, Key, owner_of, unwrap
from nbx.tracing.python import overhearing, patching, rewrite, world
from nbx.tracing.python.outside import Hints
from nbx.tracing.tape import fingerprint

_replayed: ContextVar[Journal | None] = ContextVar("nbx_replayed", default=None)


def behind() -> Journal | None:
    """The journal, while there is more in it."""
    journal = _replayed.get()
    return journal if journal and journal.is_ahead else None


def run(function: Callable[[], object], journal: Journal, hints: Hints) -> object:
    """`function` makes its calls through `call`."""
    if not journal.is_ahead:
        return function()
    token, patches = _replayed.set(journal), patching.Patches()
    try:
        with patches.in_force(_route), journal.in_force(), overhearing.replaying(journal):
            for each in list(hints.functions):
                patches.add(each)
            return function()
    finally:
        _replayed.reset(token)


def _route(function: types.FunctionType, args: Args, keywords: Keywords) -> object:
    function = patching.original(function)
    if behind():
        function = patching.copied(function, rewrite.rewritten(function.__code__, _HOOKS))
    return function(*args, **keywords)


def _from_journal(callee: Function, /, *args: object, **keywords: object) -> object:
    if journal := behind():
        real = partial(callee, *args, **keywords)
        for subject in (owner_of(callee), *args, *keywords.values()):
            if journal.has(key := Key.of(callee, subject)):
                return unwrap(journal.perform(key, real))
            if journal.has_outdated(read := (key, fingerprint(args))):
                return unwrap(journal.read(read, real))
    return callee(*args, **keywords)


class _Hooks(rewrite.Hooks):
    def callee(self, x: Any) -> Any:
        if not (journal := behind()) or any(x is f for f in rewrite.INTROSPECTIVE):
            return x
        if type(x) is partial:
            return partial(self.callee(x.func), *x.args, **x.keywords)
        if type(x) is types.MethodType and hasattr(type(x.__func__), "_resumed"):
            return types.MethodType(self.callee(x.__func__), x.__self__)
        if hasattr(type(x), "_resumed"):
            return partial(x._resumed, journal)
        if hasattr(type(x), "__nbx__") or not callable(x):
            return x
        if any(x is f for f in world.HIGHER_ORDER):
            return lambda function, *args: _from_journal(x, self.callee(function), *args)
        if type(owner_of(x)) is str and x.__name__ == "join":  # A trace lists the items first.
            return lambda items: x(_from_journal(list, items))
        return partial(_from_journal, x) if journal.has_name(Key.of(x).name) else x

    def iterable(self, x: Any) -> Iterable[object]:
        if (journal := behind()) and journal.has_subject(x):
            return world.Drawn(x if hasattr(x, "__next__") else call(iter, x), call)
        return x

    def manager(self, x: object) -> object:
        return world.Managed(x, call) if (journal := behind()) and journal.has_subject(x) else x


_HOOKS = _Hooks()
call = _HOOKS.call
