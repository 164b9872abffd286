"""A call's arguments: the memory that kernels get, and the key under which a trace is reused."""

import copy
import operator
from collections.abc import Container, Hashable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, final

import numpy as np
from numpy.typing import DTypeLike

from nbx.device import device_array
from nbx.device.device_array import DeviceArray
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Shape, Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import cast
from nbx.targets.base import Target
from nbx.targets.gpu.resident import Resident
from nbx.tracing import adoption, convert, dispatch, foreign, handles, trees
from nbx.tracing.number import WEAK, Number
from nbx.tracing.tape import Same, Slot, exact
from nbx.tracing.trace import Trace
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import host_arrays
from nbx.tracing.views.memory_maps import MemoryMaps
from nbx.tracing.views.storage import Memory, Storage

# Python can have the values of a list argument of up to this many numbers.
_MOST_FIXED = 4096
_BY_VALUE = (bool, np.bool_, str, bytes, type(None), np.dtype, range, frozenset)


@final
@dataclass(frozen=True, init=False)
class ShapeDtypeStruct:
    """Stands for an array in `lower`, which needs no data."""

    shape: Shape
    dtype: np.dtype

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        object.__setattr__(self, "shape", convert.shape(shape))
        object.__setattr__(self, "dtype", dtypes.supported(dtype))


_Given = np.ndarray | DeviceArray | ShapeDtypeStruct
_Data = np.ndarray | Resident | ShapeDtypeStruct


class _ArraySpec(NamedTuple):
    """A view onto memory `number`. Without a layout it is all of that, in C order."""

    number: int
    shape: Shape
    dtype: np.dtype
    kind: Kind
    layout: Layout | None = None
    device: Target | None = None
    is_swapped: bool = False
    is_memory_map: bool = False
    has_file: bool = False
    # Whether this may be a copy of the argument's data, as for a Dask array or an HDF5 dataset.
    is_loaded: bool = False
    # The argument's class, if no tracer can stand for that.
    foreign: type | None = None
    # For a list of both ints and floats, which of its numbers are ints.
    ints: bytes | None = None


class Arguments:
    """With `borrow`, arrays are treated as globals are, which keeps track of any overlap.

    So are the containers whose ids are `kept`.
    """

    def __init__(self, tree: Any, borrow: bool = False, kept: Container[int] = ()) -> None:
        self.tree, self.borrow, self.kept = tree, borrow, kept
        dispatch.load_optional()  # SciPy's sparse matrices are containers.
        self.leaves, self.structure, self._dict_keys = trees.flatten_arguments(tree, kept)
        if borrow:
            self.leaves = [x if (y := device_array.of(x)) is None else y for x in self.leaves]
        # One for each distinct array: what kernels work on, and the caller's own.
        self.memories: list[_Data] = []
        self.arrays: list[_Given] = []
        # For a memory that is a copy, its view that corresponds to the caller's array.
        self.copies: dict[int, np.ndarray] = {}
        self.scalars: list[object] = []
        self._seen: dict[int, _ArraySpec | Same] = {}
        self.specs = tuple(map(self._classify, self.leaves))
        keys = exact(tuple(self._dict_keys)) if self._dict_keys else None
        self.key: Hashable = self.structure, self.specs, keys

    def borrowed(self) -> "Arguments":
        """To trace for just these arrays, and so for the very way in which they overlap."""
        return Arguments(self.tree, True, self.kept)

    def resized(self, lengths: Mapping[int, int]) -> "Arguments":
        """To trace with, as if some memories had first axes of other lengths."""

        def changed(spec: object) -> object:
            if type(spec) is not _ArraySpec or spec.number not in lengths:
                return spec
            return spec._replace(shape=(lengths[spec.number], *spec.shape[1:]))

        made = copy.copy(self)
        made.specs = tuple(map(changed, self.specs))
        return made

    def _classify(self, leaf: object) -> object:
        if type(leaf) in WEAK or type(leaf) in handles.TYPES or dtypes.is_number(type(leaf)):
            self.scalars.append(leaf)
            return type(leaf)
        if isinstance(leaf, _BY_VALUE):
            return exact(leaf)
        if type(leaf) is ShapeDtypeStruct:
            return self._add(leaf, leaf, Kind.ARRAY)
        if type(leaf) is slice and all(isinstance(x, int | None) for x in leaf.__reduce__()[1]):
            return leaf.__reduce__()
        if id(leaf) in self.kept or (self.borrow and _can_borrow(leaf)):
            return Same(leaf)
        if type(leaf) is list:
            return self._list(leaf)
        if id(leaf) not in self._seen:
            is_numpy = type(leaf) is np.ndarray
            self._seen[id(leaf)] = self._array(leaf) if is_numpy else self._other(leaf)
        return self._seen[id(leaf)]

    def _list(self, leaf: list[object]) -> _ArraySpec:
        """Python may need its values, as for a shape, so the tape has them too."""
        x, types = np.array(leaf), trees.item_types(leaf)
        self.scalars.append(x.tobytes() if x.size <= _MOST_FIXED else None)
        ints = (
            bytes(type(y) is int for y in np.array(leaf, object).flat) if len(types) > 1 else None
        )
        kind = Kind.LIST if types <= set(WEAK) else Kind.READ_ONLY
        return self._array(x)._replace(kind=kind, ints=ints)

    def _other(self, leaf: object) -> _ArraySpec | Same:
        if (there := device_array.of(leaf)) is not None:
            resident, layout = there._data.span()
            spec = self._add(resident, there, there._kind)
            return spec._replace(layout=layout, device=resident.target)
        if not hasattr(leaf, "__array__") or callable(leaf):
            return Same(leaf)
        x = convert.computed(leaf)
        if x is not leaf:
            foreign.require_plain(x)
        if type(x) is np.memmap:
            spec, self.arrays[-1] = self._array(x), x
            return spec._replace(is_memory_map=True, has_file=x.mode is not None)
        if foreign.is_foreign(x):
            try:
                data = convert.real_array(x)
            except TypeError:  # It will not be one array, as xarray's `Dataset` will not.
                return Same(leaf)
            return self._array(data)._replace(foreign=type(x))
        return self._array(x)._replace(is_loaded=not hasattr(leaf, "__dlpack__"))

    def _array(self, leaf: object) -> _ArraySpec:
        x = leaf if type(leaf) is np.ndarray else convert.real_array(leaf)
        flags = x.flags
        kind = Kind.ARRAY if flags.writeable else Kind.READ_ONLY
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

    def _add(self, data: _Data, array: _Given, kind: Kind) -> _ArraySpec:
        self.memories.append(data)
        self.arrays.append(array)
        return _ArraySpec(len(self.memories) - 1, data.shape, data.dtype, kind)

    def require_own(self, written: Container[int]) -> None:
        """A write to memory that was loaded from an argument would not reach the argument."""
        for leaf, spec in zip(self.leaves, self.specs, strict=True):
            if type(spec) is _ArraySpec and spec.is_loaded and spec.number in written:
                raise Fallback(f"it writes to an argument of type {type(leaf).__name__}")

    def footprint(self, number: int) -> np.ndarray | Resident:
        """The caller's memory that a program may touch for one of its inputs."""
        return self.arrays[number] if number in self.copies else self.memories[number]  # type: ignore[return-value]

    def stand_ins(self, trace: Trace) -> tuple[list[object], list[Tracer]]:
        """The leaves to trace with, and the tracer for each memory."""
        recording, tape = trace.recording, trace.recording.tape
        tracers: dict[int, Tracer] = {}
        recording.outside.note(*self._dict_keys)
        slots = map(Slot, count())

        def stand_in(number: int, leaf: object, spec: object) -> object:
            if isinstance(spec, type):
                slot = next(slots)
                if slot in recording.frozen:
                    recording.outside.note(leaf)
                    return tape.fix(slot)
                held = Number(trace, slot)
                return handles.TYPES[spec](held) if spec in handles.TYPES else held
            if type(spec) is not _ArraySpec:
                return adoption.adopt(recording.outside.stand_in(leaf))
            if spec.number not in tracers:
                storage = Storage(Value(spec.shape, spec.dtype), is_swapped=spec.is_swapped)
                storage.input = storage.value
                Memory.current().inputs.append(storage)
                if spec.is_memory_map:
                    MemoryMaps.current().add(storage.input, spec.has_file)
                layout = spec.layout or Layout.contiguous(spec.shape)
                tracers[spec.number] = Tracer(storage, layout, spec.kind, spec.is_memory_map)
            if type(leaf) is list:
                return _list_for(leaf, tracers[spec.number], next(slots), trace)
            if spec.foreign:
                return foreign.Foreign(leaf, tracers[spec.number], self._name(number))
            return tracers[spec.number]

        return list(map(stand_in, count(), self.leaves, self.specs)), list(tracers.values())

    @property
    def are_shallow(self) -> bool:
        """Whether each is a number, an array or an object that goes by its identity."""
        args, keywords = self.tree
        is_flat = (
            not keywords
            and len(args) == len(self.leaves)
            and all(map(operator.is_, args, self.leaves))
        )
        return is_flat and all(isinstance(x, type | Same | _ArraySpec) for x in self.specs)

    def _name(self, number: int) -> str:
        """The tree is a dict of arguments, or a pair of the positional ones and such a dict."""
        depth = 1 if isinstance(self.tree, dict) else 2
        place = self.structure.paths()[number][depth - 1]
        return f"argument {place}{trees.place_of(self.structure, number, depth)}"


def _list_for(real: list[object], whole: Tracer, slot: Slot, trace: Trace) -> list[object]:
    """A list, whose numbers are the elements of one array."""
    recording = trace.recording
    if slot in recording.frozen:
        recording.tape.fix(slot)
        return copy.deepcopy(real)
    if recording.tape.values[slot.number] is not None:
        recording.lists[whole.storage.value] = slot
    kind = Kind.WEAK if whole.kind is Kind.LIST else Kind.SCALAR
    has_ints = whole.dtype.kind == "f" and int in trees.item_types(real)
    ints = Storage(cast(whole.value, np.int64)) if has_ints else whole.storage

    def part(x: object, layout: Layout) -> Tracer | Sequence[object]:
        if type(x) is not list:
            return Tracer(ints if type(x) is int else whole.storage, layout, kind)
        shape, strides, step = layout.shape[1:], layout.strides[1:], layout.strides[0]
        items = [part(y, Layout(shape, strides, layout.offset + n * step)) for n, y in enumerate(x)]
        if not has_ints or float in trees.item_types(x):
            numbers = Tracer(whole.storage, layout, whole.kind)
            trees.ListArrays.current()[id(items)] = list(items), numbers
        recording.containers[id(items)] = items
        return items

    return part(real, whole.layout)  # type: ignore[return-value]


def _can_borrow(x: object) -> bool:
    if isinstance(x, np.ndarray):
        return not foreign.is_foreign(x) and dtypes.is_native(x.dtype) and host_arrays.is_layout(x)
    return isinstance(x, adoption.DeviceBacked)
