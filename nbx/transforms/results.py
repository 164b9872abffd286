"""How a call's results are put together from what its program gives."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbx.errors import DTypeError
from nbx.ir.graph import Value
from nbx.ops import views
from nbx.targets.resident import Resident
from nbx.tracing.flow.outcome import Held, Outcome
from nbx.tracing.number import WEAK, Number
from nbx.tracing.tape import Slot
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views import memory
from nbx.tracing.views.layout import Layout
from nbx.transforms import device_array
from nbx.transforms.arguments import Arguments

_CONSTANTS = (*WEAK, str, bytes, np.generic, np.dtype, type, type(None), range)


class _Output(NamedTuple):
    number: int
    kind: Kind
    axes: tuple[int, ...] | None


class _View(NamedTuple):
    """Onto the caller's memory. Without a layout it is the caller's array itself."""

    number: int
    layout: Layout | None
    kind: Kind


class Results:
    """`shared` has, by its input, the number of each memory that a result may be a view of."""

    def __init__(
        self, outcome: Outcome, arguments: Sequence[Tracer], shared: Mapping[Value, int]
    ) -> None:
        self.values: list[Value] = []
        self.structure = outcome.structure
        self.types = [x.value.type if type(x) is Held else None for x in outcome.leaves]
        self._recipes = [self._recipe(leaf, arguments, shared) for leaf in outcome.leaves]

    def _recipe(self, leaf: Any, arguments: Sequence[Tracer], shared: Mapping[Value, int]) -> Any:
        if type(leaf) is Number:
            return leaf.slot
        if isinstance(leaf, _CONSTANTS):
            return leaf
        if type(leaf) is not Held:
            raise DTypeError(
                f"a compiled function cannot return a {type(leaf).__name__}; "
                "return arrays and numbers, in tuples, lists, dicts or dataclasses"
            )
        if leaf.view is not None and (source := leaf.view.storage.input) and source in shared:
            is_whole = any(map(leaf.views, arguments))
            return _View(shared[source], None if is_whole else leaf.view.layout, leaf.view.kind)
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

    @property
    def has_views(self) -> bool:
        return _View in map(type, self._recipes)

    def build(
        self,
        outputs: Sequence[Any],
        scalars: Sequence[Any],
        arguments: Arguments,
        borrowed: Sequence[Any],
    ) -> Any:
        def fill(recipe: Any) -> Any:
            if type(recipe) is _Output:
                x = outputs[recipe.number]
                if type(x) is Resident:
                    return _on_device(x, recipe)
                if recipe.kind is Kind.ARRAY:
                    return x.transpose(recipe.axes) if recipe.axes else x
                return x.item() if recipe.kind is Kind.WEAK else x[()]
            if type(recipe) is not _View:
                return scalars[recipe.number] if type(recipe) is Slot else recipe
            if recipe.layout is None:
                return arguments.arrays[recipe.number]
            span = [*arguments.memories, *borrowed][recipe.number]
            if type(span) is not Resident:
                return memory.view(span, recipe.layout)
            view = span.at(recipe.layout)
            view.writeable = recipe.kind is Kind.ARRAY
            return device_array.DeviceArray(view)

        return self.structure.unflatten(map(fill, self._recipes))


def _on_device(x: Resident, recipe: _Output) -> Any:
    if recipe.kind is Kind.WEAK:
        return x.download().item()
    x = x.at(x.layout.transpose(recipe.axes)) if recipe.axes else x
    return device_array.DeviceArray(x, recipe.kind is Kind.SCALAR)
