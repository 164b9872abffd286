"""Nested arguments and results: tuples, lists, dicts and dataclasses of arrays."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields
from typing import Any

import numpy as np
import optree

from nbx.ir import dtypes
from nbx.tracing.trace import current, is_tracing

Structure = optree.PyTreeSpec

_NAMESPACE = "nbx"

# A function may depend on the order of a dict, so that order is part of the structure.
_settings = ExitStack()
_settings.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))


def _numeric_shape(x: Any) -> tuple[int, ...] | None:
    if type(x) in (bool, int, float, complex, np.bool_) or dtypes.is_number(type(x)):
        return ()
    if type(x) is not list:
        return None
    shapes = set(map(_numeric_shape, x))
    return (len(x), *inner) if len(shapes) == 1 and (inner := shapes.pop()) is not None else None


def is_number_list(x: Any) -> bool:
    """Whether `x` is a list of numbers, or of such lists of one shape."""
    return type(x) is list and _numeric_shape(x) is not None


def flatten(tree: Any, lists_are_arrays: bool = False) -> tuple[list[Any], Structure]:
    return _flatten(tree, is_number_list if lists_are_arrays else None)


def flatten_arguments(tree: Any) -> tuple[list[Any], Structure, list[Any]]:
    """Also gives the keys of dicts, strings aside, since structures compare those only by `==`."""
    keys: list[Any] = []

    def is_leaf(x: Any) -> bool:
        if isinstance(x, dict):
            for key in x:
                if type(key) is not str:
                    keys.append(key)
        return type(x) is list and is_number_list(x)

    return *_flatten(tree, is_leaf), keys


def _flatten(tree: Any, is_leaf: Callable[[Any], bool] | None) -> tuple[list[Any], Structure]:
    leaves, structure = optree.tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=_NAMESPACE)
    for leaf in leaves:
        if hasattr(type(leaf), "__dataclass_fields__") and _register(type(leaf)):
            return _flatten(tree, is_leaf)
    return leaves, structure


def _register(cls: type) -> bool:
    """Makes a user's dataclass a container. It is rebuilt without running any of its code."""
    if cls.__module__.startswith("nbx.") or hasattr(cls, "__array__"):
        return False

    def take_apart(x: Any) -> Any:
        if is_tracing() and x in (outside := current().recording.outside):
            outside.watch_attributes(x)
        names = tuple(dict.fromkeys([*(f.name for f in fields(x)), *getattr(x, "__dict__", ())]))
        names = tuple(name for name in names if hasattr(x, name))
        return [getattr(x, name) for name in names], names, names

    def put_together(names: Any, values: Any) -> Any:
        x: Any = object.__new__(cls)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(x, name, value)
        return x

    with suppress(ValueError):  # Another thread has just done it.
        optree.register_pytree_node(
            cls, take_apart, put_together, path_entry_type=optree.GetAttrEntry, namespace=_NAMESPACE
        )
    return True


def register(cls: type, split: Callable[[Any], Any], join: Callable[[Any, Any], Any]) -> None:
    """Makes a class a container. `split` gives its children and the rest; `join` takes the two."""
    optree.register_pytree_node(cls, split, join, namespace=_NAMESPACE)


def mapped(function: Callable[[Any], Any], tree: Any, lists_are_arrays: bool = False) -> Any:
    leaves, structure = flatten(tree, lists_are_arrays)
    return structure.unflatten(map(function, leaves))


def mapped_over(cls: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """As `mapped`, but a container of this class is a leaf too."""
    leaves, structure = _flatten(tree, lambda x: type(x) is cls)
    return structure.unflatten(map(function, leaves))


def place_of(structure: Structure, number: int, depth: int = 0) -> str:
    """How Python would reach a leaf, as in `[2].mass`, from `depth` levels down."""
    return structure.accessors()[number][depth:].codify("")


def leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The leaves of `tree` in the order of `structure`, or None if it is nested otherwise.

    Lists and tuples stand for each other.
    """
    leaves, own = flatten(tree)
    found = dict(zip(own.paths(), leaves, strict=True))
    paths = structure.paths()
    return [found[path] for path in paths] if found.keys() == set(paths) else None


def reordered(leaves: Sequence[Any], old: Structure, new: Structure) -> Sequence[Any] | None:
    """Leaves in the order of `new`. None unless that differs only in the order of its dicts."""
    if old == new:
        return leaves
    found, wanted = dict(zip(old.accessors(), leaves, strict=True)), new.accessors()
    is_alike = leaves and old.num_nodes == new.num_nodes and found.keys() == set(wanted)
    return [found[accessor] for accessor in wanted] if is_alike else None


def spread(prefix: Any, structure: Structure) -> Sequence[Any] | None:
    """For each leaf of `structure`, the leaf of `prefix` above it. None if they do not fit."""
    leaves, own = flatten(prefix)
    above = dict(zip(own.paths(), leaves, strict=True))
    chosen = [
        next((path[:n] for n in range(len(path) + 1) if path[:n] in above), None)
        for path in structure.paths()
    ]
    unused = [path for path in above.keys() - set(chosen) if not _exists(structure, path)]
    if unused or None in chosen:
        return None
    return [above[path] for path in chosen if path is not None]


def _exists(structure: Structure, path: tuple[Any, ...]) -> bool:
    """Whether a path leads anywhere, if only to an empty container."""
    for entry in path:
        if entry not in structure.entries():
            return False
        structure = structure.child(structure.entries().index(entry))
    return True


def copied(tree: Any) -> Any:
    """New containers round the same leaves."""
    return mapped(lambda leaf: leaf, tree)
