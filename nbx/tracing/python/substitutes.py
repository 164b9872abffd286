"""What runs in place of Python's own functions that would look at a value through no hook."""

import builtins
import copy
import dataclasses
import operator
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Sized
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import NbxError
from nbx.internals.typing import Function
from nbx.tracing import adoption, foreign, freezing, handles, trees
from nbx.tracing.adoption import adopt
from nbx.tracing.number import Number
from nbx.tracing.python import attributes, holders, library_calls, stand_ins, text
from nbx.tracing.python.histories import History
from nbx.tracing.python.places import MISSING
from nbx.tracing.python.provenance import package_of
from nbx.tracing.python.rewrite import Hooks
from nbx.tracing.tape import PLAIN, has_extras
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

_NEVER_COPIED = (*PLAIN, Number, type, types.FunctionType, types.ModuleType)
_IMMUTABLE_PACKAGES = ("datetime", "decimal", "pathlib", "uuid", "zoneinfo")


def _length(hooks: Hooks, x: Sized, /) -> object:
    if isinstance(x, adoption.Unsized | History):
        return x.length()
    if type(x) is Tracer and x.shape:
        return x.shape[0]  # It may be symbolic, which `len` does not allow.
    return library_calls.call(hooks, len, x) if current().recording.outside.is_opaque(x) else len(x)


def _address(x: object, /) -> int:
    """Only an object from outside is the same on every call, and no stand-in is one."""
    if x not in current().recording.outside or isinstance(x, np.ndarray):
        raise Fallback("it asks for the `id` of an array, or of an object that differs by call")
    return id(x)


def _variables(hooks: Hooks, *args: object) -> object:
    return hooks.attribute("__dict__", *args) if args else sys._getframe(1).f_locals


def _names(hooks: Hooks, *args: object) -> list[str]:
    if not args:
        return sorted(sys._getframe(1).f_locals)
    if type(args[0]) in stand_ins.TYPES:
        return dir(hooks.call(type, args[0]))
    stand_ins.require_unseen(args[0])
    if args[0] in (outside := current().recording.outside):
        outside.expose(args[0])
    return dir(*args)


def _expose(x: object) -> list[object]:
    """All that a copy takes from an object."""
    outside = current().recording.outside
    if outside.is_opaque(x) and package_of(type(x).__module__) not in _IMMUTABLE_PACKAGES:
        raise Fallback(f"it copies a {type(x).__name__}, whose state nbx cannot follow")
    holders.show(x)
    return outside.expose(x)


def _copy(x: object) -> object:
    if isinstance(x, handles.Made):
        raise Fallback("it takes a shallow copy of a generator or a seed")
    _expose(x)
    return copy.copy(adopt(x))


def _deep_copy(x: object, memo: dict[int, Any] | None = None) -> object:
    return copy.deepcopy(x, _filled({} if memo is None else memo, x))


def _filled(memo: dict[int, Any], x: object) -> dict[int, Any]:
    """`deepcopy` takes what it finds in the memo, so the trace copies each array first."""
    stack, seen = [x], {}
    while stack:
        if id(part := stack.pop()) in seen or id(part) in memo:
            continue
        seen[id(part)] = part
        if type(array := adopt(part)) is Tracer:
            memo[id(part)] = copy.copy(array)
        elif isinstance(part, _NEVER_COPIED) and not has_extras(part):
            memo[id(part)] = part
        else:
            stack += _parts(part)
    # The memo goes by id, so it must keep the originals alive.
    memo.setdefault(id(memo), []).append(seen)
    return memo


def _parts(x: object) -> Iterable[object]:
    items = x.values() if isinstance(x, dict) else x if adoption.is_sequence(x) else ()
    return *items, *_expose(x)


def _of_fields(function: Function) -> Function:
    def call(x: object, **keywords: object) -> object:
        _filled({}, x)  # It deep-copies the fields, so it reads all that `deepcopy` does.
        return function(trees.mapped(adopt, x), **keywords)

    return call


def _replace(hooks: Hooks, x: Any, /, **changes: object) -> object:
    """The class is called through the hooks, for the sake of its `__post_init__`."""
    names = [field.name for field in dataclasses.fields(x) if field.init]
    kept = {name: hooks.attribute(name, x) for name in names if name not in changes}
    return hooks.call(type(x), **kept, **changes)


def _get_attribute(hooks: Hooks, owner: object, name: str, *default: object) -> object:
    text.require_real([name])
    try:
        return hooks.attribute(name, owner)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _has_attribute(hooks: Hooks, owner: object, name: str) -> bool:
    if foreign.is_subclass(type(own := foreign.example_of(owner))) and own is not owner:
        return hasattr(type(own), name) or foreign.refuse(owner)
    if type(owner).__module__.startswith("nbx."):
        return library_calls.call(hooks, hasattr, owner, name)
    return _get_attribute(hooks, owner, name, MISSING) is not MISSING


def _build_class(*args: Any, **keywords: Any) -> type:
    """A class's body reads its globals through no hook."""
    freezing.freeze([freezing.VARIABLES])
    made = builtins.__build_class__(*args, **keywords)
    current().recording.outside.local_classes[id(made)] = made
    return made


def _make_module(*_: object, **__: object) -> None:
    raise Fallback("it makes a module")  # Every module counts as from outside.


def _of_error(hooks: Hooks, function: Callable[[], object]) -> object:
    if isinstance(sys.exception(), NbxError):
        raise Fallback("it looks into an error that it has caught")
    return library_calls.call(hooks, function)


def _set_errors(*_: object, **__: object) -> None:
    raise Fallback("it changes NumPy's settings for ufuncs; use `np.errstate`")


def _filter_warnings(
    hooks: Hooks, function: Function, /, *args: object, **keywords: object
) -> object:
    """Compiled code gives no floating-point warnings, so none of them would be raised."""
    if (args[0] if args else keywords.get("action")) == "error":
        raise Fallback("it turns warnings into errors; use `np.errstate`")
    if keywords.get("record"):
        raise Fallback("it records warnings")
    return library_calls.call(hooks, function, *args, **keywords)


_FILTERS = (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings)
ATTRIBUTE_ACCESS: dict[str, Function] = {
    "__getattribute__": lambda owner, name: adopt(attributes.lookup(owner, name)),
    "__setattr__": attributes.store,
    "__delattr__": lambda owner, name: attributes.store(owner, name, MISSING),
}


def table(hooks: Hooks) -> dict[int, Function]:
    """By the id of the original, since not every callable can be hashed."""
    substitutes: dict[object, Function] = {
        len: partial(_length, hooks),
        id: _address,
        vars: partial(_variables, hooks),
        dir: partial(_names, hooks),
        getattr: partial(_get_attribute, hooks),
        hasattr: partial(_has_attribute, hooks),
        setattr: lambda owner, name, x: hooks.set_attribute(name, (x, owner)),
        delattr: lambda owner, name: hooks.delete_attribute(name, owner),
        copy.copy: _copy,
        copy.deepcopy: _deep_copy,
        **{f: _of_fields(f) for f in (dataclasses.asdict, dataclasses.astuple)},
        operator.is_: lambda x, y: hooks.identity(False, (x, y)),
        operator.is_not: lambda x, y: hooks.identity(True, (x, y)),
        dataclasses.replace: partial(_replace, hooks),
        builtins.__build_class__: _build_class,
        types.ModuleType: _make_module,
        **{f: partial(_of_error, hooks, f) for f in (sys.exc_info, sys.exception)},
        **dict.fromkeys((np.seterr, np.seterrcall, np.setbufsize), _set_errors),
        **{f: partial(_filter_warnings, hooks, f) for f in _FILTERS},
        **{vars(object)[name]: f for name, f in ATTRIBUTE_ACCESS.items()},
    }
    return {id(original): substitute for original, substitute in substitutes.items()}
