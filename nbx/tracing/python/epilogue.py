"""What Python does after each run of a program: it makes the result, and the function's stores."""

from collections.abc import Mapping
from typing import Any

from nbx.tracing import trees
from nbx.tracing.prologue import Fetched
from nbx.tracing.python import changes
from nbx.tracing.python.blueprints import ARGUMENTS, Builder, Deferred
from nbx.tracing.python.places import Items, Place, Saved
from nbx.tracing.slices import returning
from nbx.tracing.trace import current
from nbx.tracing.unwinding import Fallback, Retrace


class Epilogue(Deferred):
    """The result of a path through a whole call."""


def _put_items(place: Place, *items: Any) -> None:
    place.put(Items(items))


def of(result: Any, given: Mapping[int, trees.Accessor]) -> Epilogue:
    recording, builder = current().recording, Builder(given)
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
        if (real := history.__nbx_real__()) in outside:
            outside.hints.constants.add(id(real))  # The function also reaches the list itself.
            raise Retrace
        builder.extend(real, history.items)
    states = [(x, put) for x, put in Fetched.current().states.values() if x.storage.is_written]
    for state, put in states:
        builder.step(put, builder.add(state))
    grown = any(history.items for history in outside.growing.values())
    recording.changed += [place.owner for place in changed]
    recording.checks.need_python |= bool(changed or states or grown)
    return _with_cuts(Epilogue(builder.blueprint(made), builder.leaves))


def _with_cuts(whole: Epilogue) -> Epilogue:
    """An array with a live length is given whole, and cut afterwards."""
    if (leaves := returning.padded(whole.leaves)) is whole.leaves:
        return whole
    builder = Builder()
    made = builder.step(whole.blueprint.build, builder.add(tuple(leaves)), ARGUMENTS)
    return Epilogue(builder.blueprint(made), builder.leaves)


class Stores(Deferred):
    """Those that were made within a transform, to be made again with its results."""

    def make(self) -> None:
        self.blueprint.build(self.leaves)


trees.register(Stores, lambda x: (x.leaves, x.blueprint), Stores)


def taken_back(before: dict[Place, Saved]) -> Stores:
    """Undoes the stores since then."""
    builder = Builder()
    changes.promote(changed := changes.since(before))
    for place in changed:
        if isinstance(value := place.value, Deferred):
            raise Fallback(f"it stores text that depends on the data in `{place.name}`")
        if place.is_container:
            builder.step(_put_items, place, *map(builder.add, value))
        else:
            builder.step(Place.set, place, builder.add(value))
    current().recording.outside.restore(before)
    return Stores(builder.blueprint(None), builder.leaves)
