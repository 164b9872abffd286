"""The last resort for a function of an array with a live length: NumPy's own, on the host.

It is first tried on two lengths, which shows the dtype of each result and which of its axes grow.
"""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbx.errors import Location, UnsupportedError, user_location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir import dtypes
from nbx.ir.graph import Shape, Type, Value
from nbx.library.numpy.live.blockwise import lives_in
from nbx.tracing import adoption, dispatch, host_calls, ranges, tracer, trees
from nbx.tracing.number import is_scalar
from nbx.tracing.slices.live import Live
from nbx.tracing.slices.windows import INT, Window
from nbx.tracing.tape import exact
from nbx.tracing.tracer import Kind, Tracer

_TRIAL = 24


@dataclass(frozen=True)
class _Operand:
    """A traced argument. The program passes its elements, and then the length of each live axis."""

    type: Type
    live: tuple[int, ...]
    kind: Kind

    def real(self, array: np.ndarray, lengths: Sequence[int]) -> np.ndarray | np.generic | complex:
        if self.kind in (Kind.WEAK, Kind.SCALAR):
            return array.item() if self.kind is Kind.WEAK else array[()]
        ends = dict(zip(self.live, lengths, strict=True))
        return np.ascontiguousarray(array[(*(slice(ends.get(n)) for n in range(array.ndim)), ...)])

    def example(self, length: int) -> np.ndarray | np.generic | complex:
        """Rising numbers between 0 and 1, which most functions take."""
        shape = tuple(length if n in self.live else size for n, size in enumerate(self.type.shape))
        numbers = np.sort(np.random.default_rng(0).uniform(0.1, 0.9, math.prod(shape)))
        array = np.ceil(numbers) if self.type.dtype.kind in "biu" else numbers
        return self.real(array.astype(self.type.dtype).reshape(shape), [length] * len(self.live))


@dataclass(frozen=True)
class _Result:
    """The type has the capacity of each live axis."""

    type: Type
    live: tuple[int, ...]
    kind: Kind
    is_fortran: bool

    @staticmethod
    def of(short: object, long: object, capacity: int) -> "_Result":
        x, y = np.asarray(short), np.asarray(long)
        pairs = list(zip(x.shape, y.shape, strict=True))
        shape = tuple(max(m + math.ceil((n - m) * (capacity / _TRIAL - 1)), n) for m, n in pairs)
        kind = Kind.WEAK if type(long) in (bool, int, float, complex) else Kind.SCALAR
        live = tuple(axis for axis, (m, n) in enumerate(pairs) if m != n)
        kind = Kind.ARRAY if isinstance(long, np.ndarray) else kind
        return _Result(Type(shape, dtypes.supported(y.dtype)), live, kind, y.flags.fnc)

    def fits(self, x: np.ndarray) -> bool:
        shape, dtype = self.type
        if x.dtype != dtype or x.ndim != len(shape):
            return False
        pairs = enumerate(zip(x.shape, shape, strict=True))
        return all(size <= room if n in self.live else size == room for n, (size, room) in pairs)

    def parts(self, x: np.ndarray) -> list[np.ndarray]:
        padded = np.zeros(*self.type)
        padded[tuple(map(slice, x.shape))] = x
        return [padded, *(np.array(x.shape[n], INT) for n in self.live)]

    def stand_in(self, values: Sequence[Value]) -> Live | Tracer:
        shape: Shape = self.type.shape
        own = {
            n: Window.of(ranges.promise(length, 0, shape[n]), shape[n], is_bulk=True)
            for n, length in zip(self.live, values[1:], strict=True)
        }
        order = range(len(shape))[::-1]
        x = values[0]
        found = tracer.array(x, order) if self.is_fortran else tracer.of_kind(x, self.kind)
        return Live(found, own, is_own=True) if own else found


class _Call:
    def __init__(self, function: Function, args: Args, keywords: Keywords) -> None:
        self.function, self.values = function, list[Value]()
        leaves, self.structure = trees.flatten((tuple(args), dict(keywords)))
        self.leaves = list(map(self._taken, leaves))

    def _taken(self, leaf: object) -> object:
        if type(leaf := adoption.adopt(leaf)) is Live:
            self.values += [padded := leaf.padded(), *(x.length for x in leaf.windows.values())]
            return _Operand(padded.type, tuple(leaf.windows), Kind.ARRAY)
        if type(leaf) is not Tracer or leaf.known() is not None:
            return np.array(leaf.known()) if type(leaf) is Tracer else adoption.real(leaf)
        self.values.append(leaf.value)
        return _Operand(leaf.value.type, (), leaf.kind if leaf.is_scalar else Kind.ARRAY)

    @property
    def constants(self) -> tuple[object, ...]:
        """Two calls on one line are the same only if these are."""
        keys = (x.tobytes() if isinstance(x, np.ndarray) else exact(x) for x in self.leaves)
        return self.structure, *keys

    def _on(self, leaves: Sequence[Any]) -> object:
        args, keywords = self.structure.unflatten(leaves)
        with np.errstate(all="ignore"):
            return self.function(*args, **keywords)

    def trial(self, length: int) -> tuple[list[object], trees.Structure] | None:
        """None if it fails, or gives what cannot be handed back, such as a view."""
        given = [x.example(length) if type(x) is _Operand else x for x in self.leaves]
        try:
            with warnings.catch_warnings(action="ignore"):
                leaves, structure = trees.flatten(self._on(given))
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return None
        arrays = [x for x in given if isinstance(x, np.ndarray)]
        is_view = any(np.may_share_memory(x, y) for x in leaves for y in arrays)
        is_numeric = all(is_scalar(x) or type(x) is np.ndarray for x in leaves)
        return (leaves, structure) if is_numeric and not is_view else None

    def apply(
        self,
        name: str,
        short: Sequence[object],
        long: tuple[list[object], trees.Structure],
        capacity: int = _TRIAL,
    ) -> Any:
        """Puts the call in the program. `short` and `long` are examples of its results."""
        results = [_Result.of(x, y, capacity) for x, y in zip(short, long[0], strict=True)]
        types = [t for x in results for t in (x.type, *[Type((), INT)] * len(x.live))]
        run = functools.partial(self._run, name, results, user_location())
        found = iter(host_calls.call(name, run, self.values, types, constants=self.constants))
        return long[1].unflatten(
            x.stand_in([next(found) for _ in range(1 + len(x.live))]) for x in results
        )

    def _run(
        self, name: str, results: Sequence[_Result], location: Location | None, *arrays: np.ndarray
    ) -> list[np.ndarray]:
        given = iter(arrays)

        def real(x: object) -> object:
            if type(x) is not _Operand:
                return x
            return x.real(next(given), [int(next(given)) for _ in x.live])

        found = list(map(np.asarray, trees.flatten(self._on(list(map(real, self.leaves))))[0]))
        if len(found) != len(results) or not all(map(_Result.fits, results, found)):
            raise UnsupportedError(
                f"for this data, {name} gives a shape or a dtype that nbx could "
                "not foresee; call it outside the jitted function",
                location,
            )
        return [x for parts in map(_Result.parts, results, found) for x in parts]


def call_like(name: str, example: object, function: Function, *args: object) -> Any:
    """For a pure function whose results always have the shapes and dtypes of `example`."""
    found = trees.flatten(example)
    return _Call(function, args, {}).apply(name, found[0], found)


def call(function: Function | str, args: Args, keywords: Keywords) -> object:
    """For the functions that nbx has on ordinary arrays, which are known to have no effects."""
    if isinstance(function, str) or not dispatch.is_pure(function, args, keywords):
        return NotImplemented
    lives = lives_in([*args, *keywords.values()])
    for x in lives:
        x.settle()
    made = _Call(function, args, keywords)
    if any(callable(x) and not isinstance(x, type) for x in made.leaves):
        return NotImplemented
    short, long = made.trial(_TRIAL), made.trial(2 * _TRIAL)
    if not (short and long and short[1] == long[1]):
        return NotImplemented
    capacity = max(window.capacity for x in lives for window in x.windows.values())
    return made.apply(dispatch.name_of(function), short[0], long, capacity)
