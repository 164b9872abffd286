"""Looks into objects and classes without running any of their code."""

import contextlib
import functools
import types
from typing import Any

from nbx.tracing.python.places import MISSING

_DECORATED = contextlib.ContextDecorator()(abs).__code__


def class_member(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def instance_dict(x: object) -> dict[str, object] | None:
    has_dict = type(x).__dictoffset__ and not isinstance(x, type)
    return object.__getattribute__(x, "__dict__") if has_dict else None


@functools.lru_cache(1024)
def _slot_names(cls: type) -> tuple[str, ...]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    slots = (name for name, member in members if type(member) is types.MemberDescriptorType)
    return tuple(name for name in slots if not name.endswith("__"))


def attribute_names(x: object) -> list[str]:
    return [*(instance_dict(x) or ()), *_slot_names(type(x))]  # type: ignore[arg-type]


def cell_contents(cell: types.CellType, empty: object = MISSING) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return empty


def slot_contents(slot: types.MemberDescriptorType, owner: object) -> object:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING


def decorating_manager(x: object) -> Any:
    """The context manager that has made this function as a decorator. Otherwise None."""
    if type(x) is not types.FunctionType or x.__code__ is not _DECORATED:
        return None
    return dict(zip(_DECORATED.co_freevars, x.__closure__ or (), strict=True))["self"].cell_contents
