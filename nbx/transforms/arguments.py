"""A call's arguments: the memory that kernels get, and the key under which a trace is reused."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nbx.device import device_array
from nbx.ir import dtypes
from nbx.ir.graph import Shape, Value
from nbx.ir.layout import Layout
from nbx.targets.base import Target
from nbx.tracing import adoption, convert, dispatch, foreign, trees
from nbx.tracing.number import WEAK, Number
from nbx.tracing.tape import exact
from nbx.tracing.trace import Trace
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views import host_arrays
from nbx.tracing.views.storage import Constant, Storage

_MOST_FIXED = 64
_BY_VALUE = (bool, np.bool_, str, bytes, type(None), np.dtype, range, frozenset)


@dataclass(frozen=True, init=False)
class ShapeDtypeStruct:
    """Stands for an array in `lower`, which needs no data."""

    shape: Shape
    dtype: np.dtype

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        object.__setattr__(self, "shape", convert.shape(shape))
        object.__setattr__(self, "dtype", dtypes.supported(dtype))


class _ArraySpec(NamedTuple):
    """A view onto memory `number`. Without a layout it is all of that, in C order."""

    number: int
    shape: Shape
    dtype: np.dtype
    kind: Kind
    layout: Layout | None = None
    device: Target | None = None
    is_swapped: bool = False
    # The argument's class, if that has arithmetic of its own.
    foreign: type | None = None


@dataclass(frozen=True, eq=False)
class _Same:
    """A key for one object. What a function reads from it is watched, as a global is."""

    x: Any

    def __hash__(self) -> int:
        return id(self.x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.x is self.x


class Arguments:
    """With `borrow`, arrays are treated as globals are, which keeps track of any overlap."""

    def __init__(self, tree: Any, borrow: bool = False) -> None:
        self.tree, self.borrow = tree, borrow
        dispatch.load_optional()  # SciPy's sparse matrices are containers.
        self.leaves, self.structure, self._dict_keys = trees.flatten_arguments(tree)
        if borrow:
            self.leaves = [x if (y := device_array.of(x)) is None else y for x in self.leaves]
        # One for each distinct array: what kernels work on, and the caller's own.
        self.memories: list[Any] = []
        self.arrays: list[Any] = []
        # For a memory that is a copy, its view that corresponds to the caller's array.
        self.copies: dict[int, np.ndarray] = {}
        self.scalars: list[Any] = []
        self._seen: dict[int, _ArraySpec | _Same] = {}
        self.specs = tuple(map(self._classify, self.leaves))
        keys = exact(tuple(self._dict_keys)) if self._dict_keys else None
        self.key: Hashable = self.structure, self.specs, keys

    def _classify(self, leaf: Any) -> Any:
        if type(leaf) in WEAK or dtypes.is_number(type(leaf)):
            self.scalars.append(leaf)
            return type(leaf)
        if isinstance(leaf, _BY_VALUE):
            return exact(leaf)
        if type(leaf) is ShapeDtypeStruct:
            return self._add(leaf, leaf, Kind.ARRAY)
        if type(leaf) is slice and all(isinstance(x, int | None) for x in leaf.__reduce__()[1]):
            return leaf.__reduce__()
        if self.borrow and _can_borrow(leaf):
            return _Same(leaf)
        if type(leaf) is list:
            # Python may need the values, as for a shape, so the tape has them too.
            spec = self._array(leaf)
            self.scalars.append(
                tuple(leaf) if len(leaf) <= _MOST_FIXED and len(spec.shape) == 1 else None
            )
            return spec
        if id(leaf) not in self._seen:
            is_numpy = type(leaf) is np.ndarray
            self._seen[id(leaf)] = self._array(leaf) if is_numpy else self._other(leaf)
        return self._seen[id(leaf)]

    def _other(self, leaf: Any) -> _ArraySpec | _Same:
        if (there := device_array.of(leaf)) is not None:
            resident, layout = there._data.span()
            spec = self._add(resident, there, there._kind)
            return spec._replace(layout=layout, device=resident.target)
        if not hasattr(leaf, "__array__") or isinstance(leaf, type):
            return _Same(leaf)
        x = convert.computed(leaf)
        if x is not leaf:
            foreign.require_plain(x)
        return self._array(x)._replace(foreign=type(x) if foreign.is_foreign(x) else None)

    def _array(self, leaf: Any) -> _ArraySpec:
        x = leaf if type(leaf) is np.ndarray else convert.real_array(leaf)
        flags = x.flags
        kind = Kind.ARRAY if flags.writeable else Kind.READ_ONLY
        kind = Kind.LIST if type(leaf) is list else kind
        if flags.c_contiguous and flags.aligned and dtypes.is_native(x.dtype):
            return self._add(x, x, kind)
        plain = x
        if not (x.size and host_arrays.is_plain(x) and host_arrays.span(x).size <= 2 * x.size):
            plain = self.copies[len(self.memories)] = host_arrays.repacked(
                x, dtypes.supported(x.dtype)
            )
        span = host_arrays.span(plain) if x.size else plain
        layout = host_arrays.layout_in(span, plain)
        return self._add(span, x, kind)._replace(layout=layout, is_swapped=not x.dtype.isnative)

    def _add(self, data: Any, array: Any, kind: Kind) -> _ArraySpec:
        self.memories.append(data)
        self.arrays.append(array)
        return _ArraySpec(len(self.memories) - 1, data.shape, data.dtype, kind)

    def footprint(self, number: int) -> Any:
        """The caller's memory that a program may touch for one of its inputs."""
        return self.arrays[number] if number in self.copies else self.memories[number]

    def stand_ins(self, trace: Trace) -> tuple[list[Any], list[Tracer]]:
        """The leaves to trace with, and the tracer for each memory."""
        recording, tape = trace.recording, trace.recording.tape
        tracers: dict[int, Tracer] = {}
        recording.outside.note(*self._dict_keys)
        given = iter(self.scalars)

        def of_list(storage: Storage) -> Storage:
            slot = tape.argument(items := next(given))
            if items is not None:
                recording.lists[storage.value] = slot
            return Constant(np.array(tape.fix(slot))) if slot in recording.frozen else storage

        def stand_in(number: int, leaf: Any, spec: Any) -> Any:
            if isinstance(spec, type):
                slot = tape.argument(next(given))
                return tape.fix(slot) if slot in recording.frozen else Number(trace, slot)
            if type(spec) is not _ArraySpec:
                recording.outside.note(leaf)
                return adoption.adopt(leaf)
            if spec.number not in tracers:
                storage = Storage(
                    value := Value(spec.shape, spec.dtype), is_swapped=spec.is_swapped
                )
                if type(leaf) is list:
                    storage = of_list(storage)
                storage.input = value
                layout = spec.layout or Layout.contiguous(spec.shape)
                tracers[spec.number] = Tracer(storage, layout, spec.kind)
            if spec.foreign:
                return foreign.Foreign(leaf, tracers[spec.number], self._name(number))
            return tracers[spec.number]

        return list(map(stand_in, count(), self.leaves, self.specs)), list(tracers.values())

    def _name(self, number: int) -> str:
        """The tree is a dict of arguments, or a pair of the positional ones and such a dict."""
        depth = 1 if isinstance(self.tree, dict) else 2
        place = self.structure.paths()[number][depth - 1]
        return f"argument {place}{trees.place_of(self.structure, number, depth)}"


def _can_borrow(x: Any) -> bool:
    is_array = isinstance(x, np.ndarray) and not foreign.is_foreign(x)
    return isinstance(x, adoption.DeviceBacked) or (is_array and host_arrays.can_borrow(x))
