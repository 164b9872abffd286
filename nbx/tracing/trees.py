"""Nested arguments and results: tuples, lists, dicts and dataclasses of arrays."""

import collections
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import optree

from nbx.internals.typing import T
from nbx.ir import dtypes
from nbx.tracing.number import Number
from nbx.tracing.python.reflection import attribute_names, instance_dict
from nbx.tracing.tape import has_extras
from nbx.tracing.trace import SideTable, current, is_tracing
from nbx.tracing.tracer import Tracer

Structure = optree.PyTreeSpec

_NAMESPACE = "nbx"
_dataclasses: set[type] = set()
REGISTERED: set[type] = set()

# A function may depend on the order of a dict, so that order is part of the structure.
_settings = ExitStack()
_settings.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))


# A list of more numbers than this reaches a program as one array.
_SHORT_LIST = 16


class ListArrays(SideTable, dict[int, tuple[list[object], Tracer]]):
    """By id, the items of each list that stands for a long one, and the tracer of them all."""


def _numeric_shape(x: object) -> tuple[int, ...] | None:
    if type(x) in (bool, int, float, complex, np.bool_, Number) or dtypes.is_number(type(x)):
        return ()
    if type(x) is not list:
        return None
    if is_tracing() and (found := ListArrays.current().get(id(x))):
        return found[1].shape
    if x and {*map(type, x)} <= {int, float}:
        return (len(x),)
    shapes = set(map(_numeric_shape, x))
    return (len(x), *inner) if len(shapes) == 1 and (inner := shapes.pop()) is not None else None


def is_number_list(x: object) -> bool:
    """Whether `x` is a list of numbers, or of such lists of one shape."""
    return type(x) is list and _numeric_shape(x) is not None


def item_types(x: list[Any]) -> set[type]:
    """Of the numbers in a list of one shape."""
    found = set(map(type, x))
    return set().union(*map(item_types, x)) if list in found else found


def _is_long_list(x: object) -> bool:
    """Whether one array can hold its numbers exactly."""
    if type(x) is not list or math.prod(_numeric_shape(x) or ()) <= _SHORT_LIST:
        return False
    if int not in (types := item_types(x)):
        return len(types) == 1 and types.isdisjoint((bool, np.bool_))
    array = np.array(x)
    if types == {int}:
        return array.dtype == np.int64
    return (
        types == {int, float}
        and array.dtype == float
        and not (abs(array[np.isfinite(array)]) >= 2**53).any()
    )


def flatten(tree: object, lists_are_arrays: bool = False) -> tuple[list[Any], Structure]:
    return flatten_until(tree, is_number_list if lists_are_arrays else None)


def settings_in(leaves: Sequence[object], structure: Structure) -> set[int]:
    """The leaves within dataclasses that are no arrays or numbers, such as names and flags."""
    odd = [n for n, x in enumerate(leaves) if x is not None and not _is_data(x)]
    paths = structure.accessors() if odd else ()
    return {n for n in odd if any(step.type in _dataclasses for step in paths[n])}


def _is_data(x: object) -> bool:
    if isinstance(x, bool | np.bool_ | np.flexible | type):
        return False
    return _numeric_shape(x) is not None or hasattr(x, "__array__")


def flatten_arguments(
    tree: object, kept: Container[int] = ()
) -> tuple[list[object], Structure, list[object]]:
    """Also gives the keys of dicts, strings aside, since structures compare those only by `==`.

    The containers whose ids are `kept` are leaves.
    """
    keys: list[object] = []

    def is_leaf(x: object) -> bool:
        if id(x) in kept or has_extras(x):
            return True
        if isinstance(x, dict):
            if _is_reordered(x):
                return True
            for key in x:
                if type(key) is not str:
                    keys.append(key)
        return _is_long_list(x) and not (kept and any(id(y) in kept for _, y in containers(x)))

    return *_flatten(tree, is_leaf), keys


class Accessor(NamedTuple):
    """How to reach part of a tree. Each step is whether it takes an attribute, and the key."""

    steps: tuple[tuple[bool, Any], ...] = ()

    def __call__(self, tree: Any) -> Any:
        for is_attribute, key in self.steps:
            tree = getattr(tree, key) if is_attribute else tree[key]
        return tree


def children(x: Any) -> dict[tuple[bool, object], object] | None:
    """By the step that leads to each. None for what is no container."""
    if type(x) in (dict, collections.OrderedDict, collections.defaultdict):
        return {(False, key): item for key, item in x.items()}
    if isinstance(x, tuple) or type(x) in (list, collections.deque):
        return {(False, n): item for n, item in enumerate(x)}
    if type(x) in _dataclasses:
        return {(True, name): object.__getattribute__(x, name) for name in _names(x)}
    return None


def containers(tree: object, skipped: Container[int] = ()) -> Iterator[tuple[Accessor, object]]:
    """Where each is, and itself. None is looked into whose id is `skipped`."""
    waiting = [(Accessor(), tree)]
    while waiting:
        place, x = waiting.pop()
        if id(x) not in skipped and (found := children(x)) is not None:
            yield place, x
            inner = ((step, y) for step, y in found.items() if type(y) not in (int, float))
            waiting += [(Accessor((*place.steps, step)), y) for step, y in inner]


def _is_reordered(x: object) -> bool:
    """optree goes by the order in which the keys were added, and so misses a `move_to_end`."""
    return type(x) is collections.OrderedDict and list(x) != list(dict.keys(x))


def flatten_until(tree: Any, is_leaf: Callable[[Any], bool] | None) -> tuple[list[Any], Structure]:
    def stops(x: object) -> bool:
        return _is_reordered(x) or bool(is_leaf and is_leaf(x))

    leaves, structure = _flatten(tree, stops)
    if not any(map(_is_reordered, leaves)):
        return leaves, structure
    renewed = (x.copy() if _is_reordered(x) else x for x in leaves)
    return flatten_until(structure.unflatten(renewed), is_leaf)


def _flatten(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Structure]:
    leaves, structure = optree.tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=_NAMESPACE)
    for leaf in leaves:
        cls = type(leaf)
        if hasattr(cls, "__dataclass_fields__") and cls not in _dataclasses and _register(cls):
            return _flatten(tree, is_leaf)
    return leaves, structure


def _names(x: object) -> tuple[str, ...]:
    """Of the attributes that a dataclass holds itself."""
    own = instance_dict(x) or {}
    return tuple(name for name in attribute_names(x) if name in own or hasattr(x, name))


def _register(cls: type) -> bool:
    """Makes a user's dataclass a container. It is rebuilt without running any of its code."""
    if cls.__module__.startswith("nbx.") or hasattr(cls, "__array__"):
        return False

    def take_apart(x: object) -> tuple[list[object], Sequence[str], Sequence[str]]:
        if is_tracing() and x in (outside := current().recording.outside):
            outside.expose(x)
        names = _names(x)
        return [object.__getattribute__(x, name) for name in names], names, names

    def put_together(names: Any, values: Iterable[object]) -> Any:
        x: object = object.__new__(cls)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(x, name, value)
        return x

    _dataclasses.add(cls)
    with suppress(ValueError):  # Another thread has just done it.
        optree.register_pytree_node(
            cls, take_apart, put_together, path_entry_type=optree.GetAttrEntry, namespace=_NAMESPACE
        )
    return True


def register(cls: type, split: Callable[[Any], Any], join: Callable[[Any, Any], Any]) -> None:
    """Makes a class a container. `split` gives its children and the rest; `join` takes the two."""
    REGISTERED.add(cls)
    optree.register_pytree_node(cls, split, join, namespace=_NAMESPACE)


def mapped(function: Callable[[Any], object], tree: object, lists_are_arrays: bool = False) -> Any:
    leaves, structure = flatten(tree, lists_are_arrays)
    return structure.unflatten(map(function, leaves))


def place_of(structure: Structure, number: int, depth: int = 0) -> str:
    """How Python would reach a leaf, as in `[2].mass`, from `depth` levels down."""
    return structure.accessors()[number][depth:].codify("")


def leaves_like(structure: Structure, tree: object) -> list[Any] | None:
    """The leaves of `tree` in the order of `structure`, or None if it is nested otherwise.

    Lists and tuples stand for each other.
    """
    leaves, own = flatten(tree)
    found = dict(zip(own.paths(), leaves, strict=True))
    paths = structure.paths()
    return [found[path] for path in paths] if found.keys() == set(paths) else None


def reordered(leaves: Sequence[T], old: Structure, new: Structure) -> Sequence[T] | None:
    """Leaves in the order of `new`. None unless that differs only in the order of its dicts."""
    if old == new:
        return leaves
    found, wanted = dict(zip(old.accessors(), leaves, strict=True)), new.accessors()
    is_alike = leaves and old.num_nodes == new.num_nodes and found.keys() == set(wanted)
    is_alike = is_alike and _registered_nodes(old) == _registered_nodes(new)
    return [found[accessor] for accessor in wanted] if is_alike else None


def _registered_nodes(structure: Structure) -> dict[tuple[object, ...], object]:
    """By path. Each holds more than its children, which accessors do not show."""
    found: dict[tuple[object, ...], object] = {
        (entry, *path): node
        for entry, child in zip(structure.entries(), structure.children(), strict=True)
        for path, node in _registered_nodes(child).items()
    }
    return {(): structure.one_level(), **found} if structure.type in REGISTERED else found


def spread(prefix: object, structure: Structure) -> Sequence[Any] | None:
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


def _exists(structure: Structure, path: tuple[object, ...]) -> bool:
    """Whether a path leads anywhere, if only to an empty container."""
    for entry in path:
        if entry not in structure.entries():
            return False
        structure = structure.child(structure.entries().index(entry))
    return True


def copied(tree: object) -> Any:
    """New containers round the same leaves."""
    return mapped(lambda leaf: leaf, tree)
