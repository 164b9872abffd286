"""Nested parameters: tuples, lists, dicts and dataclasses of arrays. The signatures are JAX's.

None is no leaf, and nor is a field of a dataclass that is not an array or a number.
"""

import builtins
from collections.abc import Callable, Iterable
from typing import Any

from nbx.errors import ShapeError
from nbx.internals.lazy import dataclass
from nbx.tracing import adoption, trees
from nbx.tracing.python import intercept

__all__ = ["flatten", "leaves", "map", "unflatten"]

Test = Callable[[Any], bool]


@dataclass(frozen=True)
class TreeDef:
    """The nesting of a tree. `fixed` has each part that is no leaf, with its place."""

    structure: trees.Structure
    fixed: tuple[tuple[int, object], ...]

    __nbx__ = True

    @property
    def num_leaves(self) -> int:
        return self.structure.num_leaves - len(self.fixed)

    def unflatten(self, leaves: Iterable[object]) -> Any:
        if len(parts := list(leaves)) != self.num_leaves:
            raise ShapeError(f"the tree has {self.num_leaves} leaves, but got {len(parts)}")
        for place, part in self.fixed:
            parts.insert(place, part)
        return self.structure.unflatten(parts)

    def _without_fixed(self, parts: Iterable[object]) -> list[object]:
        fixed = dict(self.fixed)
        return [adoption.adopt(x) for place, x in enumerate(parts) if place not in fixed]


def flatten(tree: object, is_leaf: Test | None = None) -> tuple[list[Any], TreeDef]:
    """The leaves in order, and what `unflatten` needs to put them together again."""
    test = is_leaf and intercept.prepare(is_leaf)
    parts, structure = trees.flatten_until(tree, test)
    numbers = trees.settings_in(parts, structure)
    fixed = (pair for pair in enumerate(parts) if pair[0] in numbers or pair[1] is None)
    treedef = TreeDef(structure, tuple((n, x) for n, x in fixed if not (test and test(x))))
    return treedef._without_fixed(parts), treedef


def unflatten(treedef: TreeDef, leaves: Iterable[object]) -> Any:
    """The inverse of `flatten`."""
    return treedef.unflatten(leaves)


def leaves(tree: object, is_leaf: Test | None = None) -> list[Any]:
    """The leaves in order. A dict's are in the order of its items."""
    return flatten(tree, is_leaf)[0]


def map(f: Callable[..., object], tree: object, *rest: Any, is_leaf: Test | None = None) -> Any:
    """A tree like the first, of `f` on each of its leaves and the same parts of the `rest`."""
    first, treedef = flatten(tree, is_leaf)
    try:
        others = [treedef._without_fixed(treedef.structure.flatten_up_to(x)) for x in rest]
    except ValueError as error:
        raise ShapeError(f"the trees are not nested alike: {error}") from None
    return treedef.unflatten(builtins.map(intercept.prepare(f), first, *others))
