"""What Python does after each run of a program: it makes the result, and the function's stores."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, full
from nbx.tracing import freezing, prologue, tracer, trees
from nbx.tracing.python import changes
from nbx.tracing.python.blueprints import ARGUMENTS, Blueprint, Builder, Deferred, Either
from nbx.tracing.python.places import Items, Place, Saved
from nbx.tracing.slices import returning
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback, Retrace
from nbx.tracing.views import host_arrays
from nbx.tracing.views.choice import Choice
from nbx.tracing.views.storage import NEW, UNKNOWN, Constant, Converted, Memory, Storage


class Epilogue(Deferred):
    """The result of a path through a whole call."""


def _put_items(place: Place, *items: object) -> None:
    place.put(Items(items))


class _Results(Builder):
    """An array that the data makes one of the caller's is that very array."""

    def __init__(self, given: Mapping[int, trees.Accessor]) -> None:
        super().__init__(given)
        # By the id of a real array, the one result or storage that may stand for its memory.
        self._claims: dict[int, object] = {}

    def add(self, x: Any) -> object:
        is_opaque = type(x) is np.ndarray and not dtypes.is_supported(x.dtype)
        if is_opaque and x not in self._outside:
            self._claim(x, x)
        return super().add(x)

    def _claim(self, real: np.ndarray, copy: object) -> None:
        """A copy can stand for an array only if nothing else has that array's memory."""
        owner = host_arrays.owner(real)
        if owner in self._outside or self._claims.setdefault(id(owner), copy) is not copy:
            raise Fallback("a view of records, or a view as another dtype, outlives the call")

    def array(self, x: Tracer) -> object:
        base = x.storage.base
        if isinstance(base, Constant) and not (base.input or x.is_scalar or self._is_outside(x)):
            real = base.source if type(base) is Converted else base.owner
            if real is not None:
                self._claim(real, base)
        if choice := Choice.of(x):
            return self._one_of(choice.number, choice.options, None)
        if type(x.storage) is Choice and not x.is_scalar and (views := x.storage.views(x)):
            return self._one_of(x.storage.number, views, None)
        if x.is_scalar or not (base.origin or any(y.input for y in base.aliases or ())):
            return super().array(x)
        if base.input or base.joined_at:
            return super().array(x)
        if not base.origin:
            freezing.freeze([freezing.ORIGINS])
        if not (origin := base.origin):
            return super().array(x)
        is_whole = x.storage is base and x.layout == origin.layout
        is_lost = apply(
            "equal" if is_whole else "not_equal",
            origin.number,
            full((), UNKNOWN if is_whole else NEW, np.int64),
            dtype=bool,
        )
        current().exit(is_lost, "the data decides which of the caller's arrays a result views")
        return self._one_of(origin.number, origin.options, x) if is_whole else super().array(x)  # type: ignore[arg-type]

    def _one_of(self, number: Value, options: Sequence[Tracer], new: Tracer | None) -> object:
        chosen = self.leaf(tracer.of_kind(number, Kind.WEAK))
        last = None if new is None else self.leaf(new)
        return self.step(_pick, chosen, *map(self.add, options), last)


def _pick(number: int, *options: object) -> object:
    return options[number]


def of(result: object, given: Mapping[int, trees.Accessor]) -> Epilogue:
    recording, builder = current().recording, _Results(given)
    outside = recording.outside
    changes.promote(changed := changes.since({}))
    made = builder.add(result)
    for place in changed:
        if not place.is_container:
            builder.step(place.put, builder.add(place.value))
        elif changes.has_grown(place) and not place.variables:
            builder.extend(place.owner, place.value[len(place.first) :])
        else:
            builder.step(_put_items, place, *map(builder.add, place.value))
    for history in outside.growing.values():
        if (real := history.__nbx_real__()) in outside or id(real) in outside.hints.constants:
            outside.hints.constants.add(id(real))  # The function also reaches the list itself.
            raise Retrace
        builder.extend(real, history.items)
    for state in (states := prologue.written_states()):
        builder.step(prologue.put_back, *state.args[:2], *map(builder.add, state.args[2:]))
    grown = any(history.items for history in outside.growing.values())
    recording.changed += [place.owner for place in changed]
    recording.has_draws |= bool(states)
    recording.checks.need_python |= bool(changed or states or grown)
    return _with_cuts(Epilogue(builder.blueprint(made), builder.leaves))


def _with_cuts(whole: Epilogue) -> Epilogue:
    """An array with a live length is given whole, and cut afterwards."""
    if (leaves := returning.padded(whole.leaves)) is whole.leaves:
        return whole
    builder = Builder()
    made = builder.step(whole.blueprint.build, builder.add(tuple(leaves)), ARGUMENTS)
    return Epilogue(builder.blueprint(made), builder.leaves)


_SHARED = "within a derivative, it stores an array that may share memory with another"


class Stores:
    """Those that were made within a transform, to be made again with its results."""

    def __init__(self, blueprint: Blueprint | Either, leaves: Sequence[object]) -> None:
        self.blueprint, self.leaves = blueprint, leaves

    def make(self, result: object) -> Any:
        """Gives the `result`, with the arrays that were stored too in their places.

        Where its paths differ in their stores, the caller's path is split too.
        """
        blueprint, leaves = self.blueprint, self.leaves
        if isinstance(blueprint, Either):
            blueprint, leaves = blueprint.taken(leaves, bool)
        if not (stored := blueprint.build(leaves)):
            return result
        own, structure = trees.flatten(result)
        return structure.unflatten(map(stored.get, structure.paths(), own))


trees.register(Stores, lambda x: (x.leaves, x.blueprint), Stores)


class _Sharing(Builder):
    """The views of each storage in `shared` are made again as views of one."""

    def __init__(self, shared: Container[Storage]) -> None:
        super().__init__()
        self._shared = shared
        self._made: dict[Storage, object] = {}

    def array(self, x: Tracer) -> object:
        if x.storage.input and not x.is_scalar:
            return x  # A view of the caller's memory stands for it after the transform too.
        if x.is_scalar or (storage := x.storage) not in self._shared:
            return super().array(x)
        if storage not in self._made:
            whole = self.leaf(Tracer(storage, Layout.contiguous(storage.type.shape)))
            self._made[storage] = self.step(_new_storage, whole)
        return self.step(Tracer, self._made[storage], x.layout, x.kind)


def _new_storage(whole: Tracer) -> Storage:
    return Storage(whole.value)


def _arrays(leaves: Iterable[object]) -> list[Tracer]:
    return [x for x in leaves if type(x) is Tracer and not x.is_scalar]


def _stores(changed: Iterable[Place], result: object, shared: Container[Storage]) -> Stores:
    builder = _Sharing(shared)
    for place in changed:
        if isinstance(value := place.value, Deferred):
            raise Fallback(f"it stores text that depends on the data in `{place.name}`")
        if place.is_container:
            builder.step(_put_items, place, *map(builder.add, value))
        else:
            builder.step(Place.set, place, builder.add(value))
    kept, (leaves, structure) = {x.storage for x in _arrays(builder.leaves)}, trees.flatten(result)
    returned = Counter(x.storage for x in _arrays(leaves))
    kept |= {x for x, n in returned.items() if n > 1 and x.reach == {x} and x.trace is current()}
    pairs = zip(structure.paths(), leaves, strict=True)
    stored = {path: x for path, leaf in pairs for x in _arrays([leaf]) if x.storage in kept}
    return Stores(builder.blueprint(builder.add(stored or None)), builder.leaves)


def _require_apart(storages: Iterable[Storage]) -> None:
    """Each becomes new memory, which will not do if the data may make it another's."""
    seen = set(Memory.current().inputs)
    for x in storages:
        if not seen.isdisjoint(x.reach):
            for site in (x.base.aliases or {}).values():
                freezing.give_up(site, _SHARED)
            raise Fallback(_SHARED)
        seen |= x.reach


def taken_back(before: dict[Place, Saved], result: object) -> Stores:
    """Undoes the stores since then."""
    outside = current().recording.outside
    changes.promote(changed := changes.since(before))
    stores = _stores(changed, result, ())
    views = Counter(x.storage for x in _arrays(stores.leaves))
    lasting = [*views, *(x.storage for x in _arrays(trees.flatten(result)[0]))]
    for history in outside.growing.values():
        history.check_copies({root for x in lasting for root in x.roots}, result)
    _require_apart(views)
    if shared := {x for x, n in views.items() if n > 1 and x.base is x and x.trace is current()}:
        stores = _stores(changed, result, shared)
    outside.restore(before)
    return stores
