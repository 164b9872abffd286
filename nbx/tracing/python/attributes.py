"""Python's lookup of attributes, with a place for each step of it that could change."""

import functools
import types
from typing import Any, NamedTuple

from nbx.internals.typing import Function
from nbx.tracing import handles, prologue
from nbx.tracing.adoption import StandIn
from nbx.tracing.freezing import Decline
from nbx.tracing.python import holders, provenance, purity, stand_ins, world
from nbx.tracing.python.outside import Outside
from nbx.tracing.python.places import MISSING, is_same
from nbx.tracing.python.reflection import class_member, instance_dict
from nbx.tracing.tape import has_extras
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

_METHODS = (
    *(types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, classmethod, staticmethod, functools.partialmethod),
)
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType, functools.partialmethod)

# The attribute and the dict would be two places for the same memory.
_TWO_ROUTES = "it sets an attribute of an object, and also uses that object's `__dict__`"


class Dispatched(NamedTuple):
    """A `singledispatch` function. If it is a method, it has an `owner`."""

    function: Any
    owner: object = MISSING


def _in_class(outside: Outside, cls: type, name: str, is_unseen: bool = False) -> Any:
    outside.note(cls)
    for base in cls.__mro__:
        if id(base) in outside.local_classes:
            found = base.__dict__.get(name, MISSING)
        elif outside.is_users_class(base):
            found = outside.read(outside.attribute(base, name), is_unseen)
        else:
            found = base.__dict__.get(name, MISSING)
            if provenance.package_of(base.__module__) not in provenance.CORE:
                outside.note(found)
        if found is not MISSING:
            return found
    return MISSING


def _is_data(member: object) -> bool:
    return hasattr(type(member), "__set__") or hasattr(type(member), "__delete__")


def _is_descriptor(member: object) -> bool:
    return hasattr(type(member), "__get__")


def _overrides(member: object) -> bool:
    """Whether a read takes it before the instance's own. One that only checks stores does not."""
    return _is_data(member) and _is_descriptor(member)


def _has_place(outside: Outside, owner: object, member: object) -> bool:
    """Whether the attribute is one that an outside object holds itself."""
    if type(member) is types.MemberDescriptorType:
        return owner in outside and outside.is_users_class(member.__objclass__)
    return owner in outside and not _is_data(member) and instance_dict(owner) is not None


def special_method(cls: type, name: str) -> Any:
    """One that is borrowed, as in `__setattr__ = dict.__setitem__`, would run unseen."""
    method = class_member(cls, name)
    is_renamed = type(method) in _UNBOUND and method.__name__ != name
    is_borrowed = is_renamed or type(method) in _BOUND
    if is_borrowed and current().recording.outside.is_users_class(cls):
        raise Fallback(f"`{cls.__name__}.{name}` is another method under a new name")
    return method


def get(owner: object, name: str) -> object:
    """As `getattr`."""
    outside, cls = current().recording.outside, type(owner)
    if isinstance(method := special_method(cls, "__getattribute__"), types.FunctionType):
        return getattr(owner, name) if outside.is_users(method) else _through_library(owner, name)
    try:
        return lookup(owner, name)
    except AttributeError:
        if (method := _in_class(outside, cls, "__getattr__")) is MISSING:
            raise
    return method(owner, name) if outside.is_users(method) else _through_library(owner, name)


def _through_library(owner: object, name: str) -> object:
    outside = current().recording.outside
    return (
        world.call(getattr, [owner, name], {}) if outside.is_opaque(owner) else getattr(owner, name)
    )


def lookup(owner: Any, name: str) -> Any:
    """As `object.__getattribute__`."""
    outside, cls = current().recording.outside, type(owner)
    if cls is super:
        for base in owner.__self_class__.__mro__:
            _in_class(outside, base, name, is_unseen=True)
        return getattr(owner, name)
    if cls is types.GenericAlias:
        raise Fallback(f"it reads an attribute of {owner}")
    if issubclass(cls, types.ModuleType):
        return _of_module(outside, owner, name)
    if issubclass(cls, type):
        if name == "__dict__":
            outside.expose_class(owner)
        if (found := _in_class(outside, owner, name)) is MISSING:
            found = _in_class(outside, cls, name)
        is_plain = found is not MISSING and not _is_descriptor(found)
        return found if is_plain and not _is_data(class_member(cls, name)) else getattr(owner, name)
    if name == "__class__":
        outside.watch_class_of(owner)
    if name == "__dict__" and owner in outside and instance_dict(owner) not in outside:
        if id(owner) in outside.stored_to:
            raise Fallback(_TWO_ROUTES)
        outside.expose(owner)
        outside.note(instance_dict(owner))
    member = class_member(cls, name)
    if _has_place(outside, owner, member if _overrides(member) else MISSING):
        if (found := outside.read(outside.attribute(owner, name))) is not MISSING:
            return found
    elif not _overrides(member) and name in (own := instance_dict(owner) or {}):
        return own[name]
    return _from_class(outside, owner, name, _in_class(outside, cls, name))


def _from_class(outside: Outside, owner: object, name: str, member: Any) -> object:
    if member is MISSING and isinstance(owner, types.MethodType):
        return get(owner.__func__, name)
    if member is MISSING and not outside.is_opaque(owner):
        return object.__getattribute__(owner, name)
    if member is not MISSING and not _is_descriptor(member):
        return member
    if isinstance(member, functools.cached_property) and outside.is_users(member.func):
        outside.note(member.func if member in outside else None)
        store(owner, name, found := member.func(owner))
        return found
    if isinstance(member, functools.singledispatchmethod):
        return Dispatched(member.dispatcher, owner)
    has_getter = getattr(member, "fget", None) in outside.patches.functions
    is_users = has_getter or outside.is_users_class(type(member))
    is_method = isinstance(member, _METHODS) or (callable(member) and not _is_data(member))
    is_own = name == "__class__" or (name == "__dict__" and outside.is_users_class(type(owner)))
    if outside.is_opaque(owner) and not (is_users or is_method or is_own):
        return world.call(getattr, [owner, name], {})
    found = type(member).__get__(member, owner, type(owner))
    if owner in outside and not (is_users or is_method or isinstance(owner, tuple)):
        _watch_computed(outside, owner, name, found)
    return found


def _watch_computed(outside: Outside, owner: object, name: str, found: object) -> None:
    """What is made afresh for each access cannot be watched, but may view lasting memory."""
    if is_same(getattr(owner, name), found):
        outside.watch_constant(owner, name, found)
    elif hasattr(found, "__array__"):
        outside.note(found)


def expose(module: types.ModuleType, name: str) -> None:
    """For `from module import name`."""
    _require_held(outside := current().recording.outside, module, name)
    hasattr(module, name)  # The module may load it on first use.
    _export(outside, module, name, is_unseen=True)


def _require_held(outside: Outside, module: types.ModuleType, name: str) -> None:
    """A library computes an attribute only to load it, but the user's code may do anything."""
    space = vars(module)
    is_custom = outside.is_users(space.get("__getattr__")) or outside.is_users_class(type(module))
    if is_custom and name not in space and class_member(types.ModuleType, name) is MISSING:
        raise Fallback(f"the module `{module.__name__}` computes its `{name}`")


def _export(outside: Outside, module: types.ModuleType, name: str, is_unseen: bool = False) -> Any:
    if provenance.package_of(module.__name__) == "nbx":  # Its own loops are followed, too.
        return getattr(module, name, MISSING)
    if provenance.is_fixture(module):
        return outside.read_export(module, name, is_unseen)
    return outside.read(outside.attribute(module, name), is_unseen)


def _of_module(outside: Outside, module: types.ModuleType, name: str) -> object:
    _require_held(outside, module, name)
    is_computed = hasattr(module, name) and name not in vars(module)
    if not is_computed and (found := _export(outside, module, name)) is not MISSING:
        return found
    found = getattr(module, name)
    if not provenance.is_fixture(module):
        outside.note(found)
    return found


def set_(owner: object, name: str, value: object, hooked: Function) -> None:
    """A `value` that is `MISSING` deletes it. `hooked` makes a call through the hooks."""
    outside, args = current().recording.outside, () if value is MISSING else (value,)
    method = special_method(type(owner), "__setattr__" if args else "__delattr__")
    if type(owner) is not Tracer and not isinstance(owner, StandIn):
        stand_ins.require_unseen(owner)
    if not outside.is_opaque(owner):
        holders.require_own(owner)
    if outside.is_users(method) or isinstance(owner, StandIn):
        hooked(method, owner, name, *args)
    elif isinstance(method, types.FunctionType) and owner in outside:
        if world.call(setattr if args else delattr, [owner, name, *args], {}) is NotImplemented:
            method(owner, name, *args)
    elif type(method) not in (*_UNBOUND, types.FunctionType):
        raise Fallback(f"a wrapped method sets `{name}` of a {type(owner).__name__}")
    else:
        store(owner, name, value)


def store(owner: Any, name: str, value: object) -> None:
    """As `object.__setattr__`."""
    trace, member = current(), class_member(type(owner), name)
    outside, args = trace.recording.outside, () if value is MISSING else (value,)
    is_class = isinstance(owner, type) and id(owner) not in outside.local_classes
    if isinstance(owner, handles.Made | handles.Handle):
        raise Fallback(f"it sets `{name}` of a generator or a seed")
    if outside.is_opaque(owner) and not outside.is_users_class(type(owner)):
        world.call(setattr if args else delattr, [owner, name, *args], {})
    elif is_class or isinstance(owner, types.ModuleType) or _has_place(outside, owner, member):
        if is_class and not outside.is_users_class(owner):
            raise Fallback(f"it changes the class {owner.__name__}, which is a library's")
        if instance_dict(owner) in outside:
            raise Fallback(_TWO_ROUTES)
        outside.stored_to.add(id(owner))
        place = outside.attribute(owner, name)
        if not args and outside.read(place) is MISSING:
            raise AttributeError(name)
        if not trace.runs_once and (prologue.can_vary(place.first) or is_same(value, place.first)):
            outside.read(place)  # On another path it keeps its value.
        place.set(value)
    else:
        if owner in outside and _is_data(member) and not _is_users_descriptor(outside, member):
            raise Fallback(f"it sets `{name}` of a {type(owner).__name__} that is outside it")
        if isinstance(owner, tuple) and not has_extras(owner) and type(owner) in outside:
            raise Fallback("it sets an attribute of a tuple, which may be its copy of an argument")
        if name == "writeable" and provenance.package_of(type(owner).__module__) in (
            "numpy",
            "nbx",
        ):
            raise Fallback("it changes the flags of an array")
        purity.check_store(owner, is_item=False)
        if trace.region and type(member) is types.GetSetDescriptorType:
            raise Decline(f"it sets `{name}`, which a trial cannot undo")
        if _is_data(member) and outside.is_users_class(type(member)):
            _in_class(outside, type(owner), name, is_unseen=True)  # Its `__set__` is then followed.
        base: Any = type if isinstance(owner, type) else object
        base.__setattr__(owner, name, value) if args else base.__delattr__(owner, name)


def _is_users_descriptor(outside: Outside, member: object) -> bool:
    return isinstance(member, property) or outside.is_users_class(type(member))
