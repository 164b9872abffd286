"""How a call's results are put together from what its program gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbx.device.device_array import DeviceArray
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops import views
from nbx.ops.elementwise import scalar_constant
from nbx.targets.gpu.resident import Resident
from nbx.tracing.flow.aliases import Alias
from nbx.tracing.flow.outcome import Held, Outcome
from nbx.tracing.number import Number
from nbx.tracing.python.blueprints import Blueprint, Either
from nbx.tracing.python.sameness import JoinedNans
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views import host_arrays, memory_maps
from nbx.tracing.views.forms import Form


@dataclass(slots=True)
class Parts:
    """What results are made of. The last three are as in `Arguments`, and then what is borrowed."""

    outputs: Sequence[np.ndarray | Resident]
    scalars: Sequence[object]
    arrays: Sequence[object]
    memories: Sequence[np.ndarray | Resident]
    copies: Mapping[int, np.ndarray]


# Makes one result. Every call runs it, so all that can be decided is decided beforehand.
Recipe = Callable[[Parts], Any]


class Results:
    """`memories` has, by its input, the number of each argument's and borrowed array's memory."""

    def __init__(
        self, outcome: Outcome, arguments: Sequence[Tracer], memories: Mapping[Value, int]
    ) -> None:
        self.values: list[Value] = []
        self.structure: Blueprint | Either = outcome.structure  # type: ignore[assignment]
        self.types = [x.value.type if type(x) is Held else None for x in outcome.leaves]
        aliases = [x.alias for x in outcome.leaves if type(x) is Held and x.alias]
        self.views_inputs = any(x.owner in memories for x in aliases)
        self.has_views = self.has_arguments = False
        # The numbers of the outputs that several results view, and of those that are to be swapped.
        self._shared: dict[Value | int, int] = {}
        self._swapped: list[int] = []
        # By the number of an output that is stored in another order, the axes that give its result.
        self.axes: dict[int, list[int]] = {}
        numbers = {id(x): n for n, x in enumerate(arguments)}
        self._recipes: Sequence[Recipe] = [
            self._recipe(leaf, numbers, memories) for leaf in outcome.leaves
        ]
        # Whether the result is the program's only output, just as that comes.
        self.is_one_array = self.structure.is_leaf and _is_plain(outcome.leaves[0])

    def _recipe(
        self, leaf: Held | Number, arguments: Mapping[int, int], memories: Mapping[Value, int]
    ) -> Recipe:
        if type(leaf) is Number:
            return partial(_scalar, leaf.slot.number)
        if (alias := leaf.alias) and isinstance(alias.owner, Value):
            memory_maps.check_result(alias.owner, id(leaf.view) in arguments)
            if (number := arguments.get(id(leaf.view))) is not None:
                self.has_arguments = True
                return lambda parts: parts.arrays[number]
            return partial(_view_of_input, memories[alias.owner], self._view(alias))
        return partial(_memory_map, self._new(leaf)) if leaf.form.is_map else self._new(leaf)

    def _new(self, leaf: Held) -> Recipe:
        if (alias := leaf.alias) and alias.memory:
            if alias.owner not in self._shared:
                self._shared[alias.owner] = self._add(alias.memory, not alias.dtype.isnative)
            if alias.is_all:
                return partial(_array, self._shared[alias.owner], None)
            return partial(_view_of_output, self._shared[alias.owner], self._view(alias))
        if leaf.python:
            flag, whole = (self._output(Held(x, Kind.WEAK)) for x in leaf.python)
            return partial(_either, flag, whole, self._output(leaf))
        return self._output(leaf)

    def _add(self, value: Value, is_swapped: bool = False) -> int:
        if is_swapped:
            self._swapped.append(len(self.values))
        self.values.append(value)
        return len(self.values) - 1

    def _output(self, leaf: Held) -> Recipe:
        nans = JoinedNans.current()
        if leaf.kind is Kind.WEAK and leaf.value.dtype == float and (nans.slots or nans.constants):
            return partial(_float, self._add(leaf.value), nans)
        if leaf.kind is not Kind.ARRAY:
            return partial(
                _number if leaf.kind is Kind.WEAK else _numpy_scalar, self._add(leaf.value)
            )
        order = leaf.form.order
        stored = views.transpose(leaf.value, order) if order else leaf.value
        number = self._add(stored, leaf.form.is_swapped)
        if order:
            self.axes[number] = np.argsort(order).tolist()
        array = partial(_array, number, self.axes.get(number))
        return array if leaf.is_writable else partial(_read_only, array)

    def _view(self, alias: Alias) -> _View:
        self.has_views, known = True, scalar_constant(alias.offset)
        offset = self._output(Held(alias.offset, Kind.WEAK)) if known is None else int(known)
        strides = tuple(stride * alias.dtype.itemsize for stride in alias.layout.strides)
        return _View(alias.layout, strides, offset, alias.dtype, alias.is_writable)

    def build(
        self,
        outputs: Sequence[np.ndarray | Resident],
        scalars: Sequence[object],
        arrays: Sequence[object] = (),
        memories: Sequence[np.ndarray | Resident] = (),
        copies: Mapping[int, np.ndarray] = {},
        tree: object = None,
    ) -> object:
        if self._swapped:
            outputs = [_swapped(x) if n in self._swapped else x for n, x in enumerate(outputs)]
        parts = Parts(outputs, scalars, arrays, memories, copies)
        structure, recipes = self.structure, self._recipes
        if isinstance(structure, Either):
            structure, recipes = structure.taken(recipes, lambda recipe: recipe(parts))
        return structure.build([recipe(parts) for recipe in recipes], tree)


def _is_plain(leaf: object) -> bool:
    if type(leaf) is not Held or leaf.kind is not Kind.ARRAY or leaf.alias:
        return False
    return leaf.is_writable and leaf.form.without_gaps() == Form(blurs=leaf.form.blurs)


def _swapped(x: np.ndarray | Resident) -> np.ndarray | Resident:
    """A device has only the native byte order."""
    return x if type(x) is Resident else x.astype(x.dtype.newbyteorder())


def _scalar(slot: int, parts: Parts) -> object:
    return parts.scalars[slot]


def _number(number: int, parts: Parts) -> complex:
    x = parts.outputs[number]
    return (x.download() if type(x) is Resident else x).item()


def _float(number: int, nans: JoinedNans, parts: Parts) -> object:
    if (x := _number(number, parts)) == x:
        return x
    known = (*(parts.scalars[slot] for slot in nans.slots), *nans.constants)
    return next((y for y in known if y != y), x)


def _numpy_scalar(number: int, parts: Parts) -> np.ndarray | DeviceArray:
    x = parts.outputs[number]
    return DeviceArray(x, is_scalar=True) if type(x) is Resident else x[()]


def _either(is_python: Recipe, python: Recipe, numpy: Recipe, parts: Parts) -> object:
    return python(parts) if is_python(parts) else numpy(parts)


def _array(number: int, axes: Sequence[int] | None, parts: Parts) -> np.ndarray | DeviceArray:
    x = parts.outputs[number]
    if type(x) is Resident:
        return DeviceArray(x.at(x.layout.transpose(axes)) if axes else x)
    return x.transpose(axes) if axes else x


def _memory_map(array: Recipe, parts: Parts) -> object:
    """It has no file, as NumPy's copy of one has none."""
    return x.view(np.memmap) if type(x := array(parts)) is np.ndarray else x


def _read_only(array: Recipe, parts: Parts) -> object:
    if type(x := array(parts)) is DeviceArray:
        return DeviceArray(replace(x._data, writeable=False))
    x = x.view()
    x.flags.writeable = False
    return x


def _view_of_output(number: int, view: _View, parts: Parts) -> object:
    return view.of(parts.outputs[number], parts)


def _view_of_input(number: int, view: _View, parts: Parts) -> object:
    if number not in parts.copies:
        return view.of(parts.memories[number], parts)
    found = view._replace(dtype=dtypes.native(view.dtype)).of(parts.memories[number], parts)
    return host_arrays.unpacked(parts.arrays[number], parts.copies[number], found)  # type: ignore[arg-type]


class _View(NamedTuple):
    """`strides` are those of the layout, in bytes."""

    layout: Layout
    strides: tuple[int, ...]
    offset: int | Recipe
    dtype: np.dtype
    is_writable: bool

    def of(self, base: np.ndarray | Resident, parts: Parts) -> np.ndarray | DeviceArray:
        layout, strides, offset, dtype, is_writable = self
        offset = offset(parts) if callable(offset) else offset
        if type(base) is Resident:
            there = replace(base, dtype=dtypes.native(dtype), writeable=is_writable)
            return DeviceArray(there.at(replace(layout, offset=offset)))
        if 0 in layout.shape:
            return np.empty(layout.shape, dtype)
        found = np.ndarray(layout.shape, dtype, base, offset * dtype.itemsize, strides)
        if not is_writable:
            found.flags.writeable = False
        return found
