"""Puts off work that would double the time of `import nbx`.

`dataclass` is Python's own, but compiles a class's methods when they are first needed. That takes
most of a millisecond, and a process uses few of nbx's hundreds.
"""

import dataclasses
import functools
import gc
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

# Each group is made when one of its members is looked up. The key is the option that asks for it.
_GROUPS = {
    "init": ["__init__", "__dataclass_fields__", "__dataclass_params__", "__match_args__"],
    "repr": ["__repr__"],
    "eq": ["__eq__", "__hash__"],
}


class _Pending:
    """Holds the place of a method in a class, until its group is made."""

    def __init__(self, name: str, complete: "functools.partial[type]") -> None:
        self._name, self._complete = name, complete

    def __get__(self, instance: object, owner: type) -> object:
        made = vars(self._complete())[self._name]
        return made.__get__(instance, owner) if inspect.isfunction(made) else made


def _complete(cls: type, group: str, space: dict[str, object], is_frozen: bool) -> type:
    """The methods are made on a twin, so that no thread ever finds the class without them."""
    bases = tuple(filter(dataclasses.is_dataclass, cls.__bases__))
    options = {option: option == group for option in _GROUPS} | {"frozen": is_frozen}
    twin: type = dataclasses.dataclass(type(cls.__name__, bases, space), **options)
    for name in _GROUPS[group]:
        setattr(cls, name, vars(twin)[name])
    return twin


def _refuse(self: object, name: str, value: object = None) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


def _deferred(cls: type | None = None, /, **options: bool) -> object:
    if cls is None:
        return functools.partial(_deferred, **options)
    groups = {option: names for option, names in _GROUPS.items() if options.get(option, True)}
    has_own = any(vars(cls).keys() & names for names in groups.values())
    if has_own or options.keys() - {"frozen", "repr", "eq"}:
        return dataclasses.dataclass(cls, **options)
    fields, is_frozen = inspect.get_annotations(cls), options.get("frozen", False)
    space = {x: getattr(cls, x) for x in (*fields, "__post_init__") if hasattr(cls, x)}
    for name, field in space.items():
        if isinstance(field, dataclasses.Field):
            is_shared = field.default is not dataclasses.MISSING
            setattr(cls, name, field.default) if is_shared else delattr(cls, name)
    space |= {"__annotations__": fields, "__module__": cls.__module__, "__doc__": cls.__name__}
    for group, names in groups.items():
        for name in names:
            complete = functools.partial(_complete, cls, group, space, is_frozen)
            setattr(cls, name, _Pending(name, complete))
    for name in ("__setattr__", "__delattr__") if is_frozen else ():
        setattr(cls, name, _refuse)
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:
    dataclass = _deferred


@contextmanager
def collection() -> Iterator[None]:
    """Puts off the garbage collector, while objects are made that will all last."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This moves them to the oldest generation, unexamined.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
