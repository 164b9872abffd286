"""How a call's results are put together from what its program gives."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbx.errors import DTypeError
from nbx.ir.graph import Value
from nbx.ops import views
from nbx.tracing import memory
from nbx.tracing.layout import Layout
from nbx.tracing.number import WEAK, Number
from nbx.tracing.outcome import Held, Outcome
from nbx.tracing.tape import Slot
from nbx.tracing.tracer import Kind, Tracer
from nbx.transforms.arguments import Arguments

_CONSTANTS = (*WEAK, str, bytes, np.generic, np.dtype, type, type(None), range)


class _Output(NamedTuple):
    number: int
    kind: Kind
    axes: tuple[int, ...] | None


class _View(NamedTuple):
    """Onto memory that the call wrote to. Without a layout it is the caller's array itself."""

    number: int
    layout: Layout | None


class Results:
    """`written` has the number of each memory that the call writes to, by its input."""

    def __init__(
        self, outcome: Outcome, arguments: Sequence[Tracer], written: Mapping[Value, int]
    ) -> None:
        self.values: list[Value] = []
        self.structure = outcome.structure
        self.types = [x.value.type if type(x) is Held else None for x in outcome.leaves]
        self._recipes = [self._recipe(leaf, arguments, written) for leaf in outcome.leaves]

    def _recipe(self, leaf: Any, arguments: Sequence[Tracer], written: Mapping[Value, int]) -> Any:
        if type(leaf) is Number:
            return leaf.slot
        if isinstance(leaf, _CONSTANTS):
            return leaf
        if type(leaf) is not Held:
            raise DTypeError(
                f"a compiled function cannot return a {type(leaf).__name__}; "
                "return arrays and numbers, in tuples, lists, dicts or dataclasses"
            )
        if leaf.view is not None and (source := leaf.view.storage.input) and source in written:
            is_whole = any(map(leaf.views, arguments))
            return _View(written[source], None if is_whole else leaf.view.layout)
        order = leaf.order if leaf.order and list(leaf.order) != sorted(leaf.order) else None
        self.values.append(views.transpose(leaf.value, order) if order else leaf.value)
        axes = tuple(np.argsort(order).tolist()) if order else None
        return _Output(len(self.values) - 1, leaf.kind, axes)

    @property
    def is_one_array(self) -> bool:
        """Whether the result is the program's only output, just as that comes."""
        marker = object()
        is_plain = [x == _Output(0, Kind.ARRAY, None) for x in self._recipes if type(x) is _Output]
        return (
            is_plain == [True]
            and len(self._recipes) == 1
            and self.structure.unflatten([marker]) is marker
        )

    def build(
        self,
        outputs: Sequence[np.ndarray],
        scalars: Sequence[Any],
        arguments: Arguments,
        borrowed: Sequence[np.ndarray],
    ) -> Any:
        def fill(recipe: Any) -> Any:
            if type(recipe) is _Output:
                x = outputs[recipe.number]
                if recipe.kind is Kind.ARRAY:
                    return x.transpose(recipe.axes) if recipe.axes else x
                return x.item() if recipe.kind is Kind.WEAK else x[()]
            if type(recipe) is not _View:
                return scalars[recipe.number] if type(recipe) is Slot else recipe
            if recipe.layout is None:
                return arguments.arrays[recipe.number]
            return memory.view([*arguments.memories, *borrowed][recipe.number], recipe.layout)

        return self.structure.unflatten(map(fill, self._recipes))
