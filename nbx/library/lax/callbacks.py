"""Any Python function, called from a compiled one. The signatures are JAX's."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DTypeError, Location, ShapeError, user_location
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Shape, Type, Value
from nbx.library.lax import closures
from nbx.library.typing import ArrayLike
from nbx.tracing import adoption, convert, host_calls, journal, tracer, trees
from nbx.tracing.number import Number
from nbx.tracing.trace import is_tracing
from nbx.tracing.tracer import Tracer

_ONE_BY_ONE = (None, "sequential", "sequential_unrolled")
_ALL_AT_ONCE = ("expand_dims", "broadcast_all")


def pure_callback(
    callback: Callable[..., object],
    result_shape_dtypes: object,
    /,
    *args: object,
    vmap_method: str | None = None,
    **keywords: object,
) -> Any:
    """`callback(*args, **keywords)`, run in Python on copies of the real values.

    `result_shape_dtypes` is nested as the result is, with a `ShapeDtypeStruct` or an array for
    each part. The callback must have no effects, since it may be called again, or in another
    order. Under `vmap` it is called for each element; with `vmap_method="broadcast_all"` it is
    called once, and every array has the batch as a new first axis.
    """
    if vmap_method not in (*_ONE_BY_ONE, *_ALL_AT_ONCE):
        raise ArgumentError(
            f'vmap_method must be "sequential" or "broadcast_all", not {vmap_method!r}'
        )
    is_vectorized = vmap_method in _ALL_AT_ONCE
    return _call(callback, result_shape_dtypes, args, keywords, False, is_vectorized)


def io_callback(
    callback: Callable[..., object],
    result_shape_dtypes: object,
    /,
    *args: object,
    ordered: bool = False,
    **keywords: object,
) -> Any:
    """As `pure_callback`, for a callback with effects. Give None if it has no result.

    It is called exactly as often as plain Python would call it, and in the same order, whether
    or not `ordered` asks for that.
    """
    return _call(callback, result_shape_dtypes, args, keywords, True, False)


def _call(
    callback: Callable[..., object],
    models: object,
    args: Sequence[object],
    keywords: Mapping[str, object],
    has_effects: bool,
    is_vectorized: bool,
) -> object:
    if not callable(callback):
        raise DTypeError(f"a callback must be a function, not {callback!r}")
    name = getattr(callback, "__name__", type(callback).__name__)
    results = _Results.like(models, name)
    call = _once if has_effects else operator.call
    if not is_tracing():
        args, keywords = trees.mapped(_copied, (args, keywords))
        return results.build([x[()] for x in results.read(call(callback, *args, **keywords), ())])
    make, captured = closures.opened(callback, has_effects)
    arguments, values = _Arguments.split((args, keywords, captured))

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        given, named, data = arguments.build(arrays)
        return results.read(call(make(data), *given, **named), arguments.batch_shape(arrays))

    if is_vectorized and _Arguments.split(captured)[1]:
        raise ArgumentError("a callback for a whole batch must get its arrays as arguments")
    is_vectorized = is_vectorized and bool(values)
    found = host_calls.call(name, run, values, results.arrays, has_effects, is_vectorized)
    return results.build([*map(tracer.result, found)])


def _once(callback: Callable[..., object], /, *args: object, **keywords: object) -> object:
    return journal.once(journal.Key("nbx", "callback"), lambda: callback(*args, **keywords))


def _copied(leaf: object) -> object:
    return (
        np.array(leaf, order="C") if isinstance(leaf, np.ndarray | adoption.DeviceBacked) else leaf
    )


@dataclass(frozen=True)
class _Operand:
    """What a traced argument stands for: an array, a NumPy scalar or a Python number."""

    rank: int
    is_scalar: bool
    is_weak: bool

    def real(self, array: np.ndarray) -> np.ndarray | np.generic | complex:
        return array.item() if self.is_weak else array[()] if self.is_scalar else array


@dataclass(frozen=True)
class _Arguments:
    structure: trees.Structure
    leaves: Sequence[object]

    @staticmethod
    def split(tree: object) -> tuple["_Arguments", list[Value]]:
        """What stays the same from call to call, and the values of the rest."""
        leaves, structure = trees.flatten(tree)
        values = []
        for number, leaf in enumerate(map(adoption.adopt, leaves)):
            if isinstance(leaf, Tracer | Number | adoption.Unsized):
                x = convert.asarray(leaf)
                leaves[number] = _Operand(x.ndim, x.is_scalar, convert.is_weak(leaf))
                values.append(x.value)
        return _Arguments(structure, leaves), values

    def batch_shape(self, arrays: Sequence[np.ndarray]) -> Shape:
        first = next((x for x in self.leaves if type(x) is _Operand), None)
        return arrays[0].shape[: arrays[0].ndim - first.rank] if first else ()

    def build(self, arrays: Sequence[np.ndarray]) -> Any:
        given, is_batch = iter(arrays), bool(self.batch_shape(arrays))

        def real(leaf: object) -> object:
            if type(leaf) is not _Operand:
                return leaf
            return next(given) if is_batch else leaf.real(next(given))

        return self.structure.unflatten(map(real, self.leaves))


@dataclass(frozen=True)
class _Results:
    """What a callback has promised. A leaf that is None has no type."""

    structure: trees.Structure
    types: Sequence[Type | None]
    name: str
    location: Location | None

    @staticmethod
    def like(models: object, name: str) -> "_Results":
        leaves, structure = trees.flatten(models)
        return _Results(structure, list(map(_type_of, leaves)), name, user_location())

    @property
    def arrays(self) -> list[Type]:
        return [x for x in self.types if x]

    def build(self, items: Sequence[object]) -> Any:
        rest = iter(items)
        return self.structure.unflatten(x and next(rest) for x in self.types)

    def read(self, returned: Any, batch: Shape) -> list[np.ndarray]:
        if not self.arrays:
            return []
        leaves = (
            [returned] if self.structure.is_leaf() else trees.leaves_like(self.structure, returned)
        )
        if leaves is None:
            promised = self.build(list(map(str, self.arrays)))
            raise ShapeError(
                f"{self.name} returned {returned!r}, which is not nested as {promised} is",
                self.location,
            )
        pairs = zip(leaves, self.types, strict=True)
        return [self._checked(x, Type((*batch, *t.shape), t.dtype)) for x, t in pairs if t]

    def _checked(self, leaf: ArrayLike, wanted: Type) -> np.ndarray:
        is_weak = type(leaf) in (bool, int, float, complex)
        if is_weak and np.result_type(leaf, wanted.dtype) == wanted.dtype:  # type: ignore[arg-type]
            leaf = wanted.dtype.type(leaf)
        array = convert.real_array(leaf)
        if array.shape != wanted.shape or dtypes.native(array.dtype) != wanted.dtype:
            error = DTypeError if array.shape == wanted.shape else ShapeError
            found = f"{array.dtype} of shape {array.shape}" if leaf is not None else None
            raise error(
                f"{self.name} returned {found}, but result_shape_dtypes says {wanted.dtype} of "
                f"shape {wanted.shape}; change one to match the other",
                self.location,
            )
        return np.array(array, wanted.dtype, order="C")


def _type_of(model: object) -> Type | None:
    if model is None:
        return None
    if convert.is_weak(model):
        return Type((), convert.result_type(model))
    if isinstance(model, type) or not (hasattr(model, "shape") and hasattr(model, "dtype")):
        raise DTypeError(
            f"result_shape_dtypes must hold arrays or nbx.ShapeDtypeStruct(shape, dtype), "
            f"not {model!r}"
        )
    return Type(convert.shape(model.shape), dtypes.supported(model.dtype))
