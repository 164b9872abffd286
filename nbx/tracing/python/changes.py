"""What a function has changed outside itself, and which of those places should be variables."""

import collections
from collections.abc import Hashable, Iterator

import numpy as np

from nbx.tracing import adoption, prologue, trees
from nbx.tracing.python.places import Items, Place, Saved, is_same, is_unchanged
from nbx.tracing.trace import SideTable, current
from nbx.tracing.unwinding import Fallback, Retrace

APPENDABLE = (list, collections.deque)


def _adopted(x: object) -> object:
    return Items(map(_adopted, x)) if type(x) is Items else adoption.adopt(x)


def is_alike(now: object, old: object) -> bool:
    """After `x += 1` an array's place holds its tracer, which is no change."""
    return is_unchanged(now, old) or is_unchanged(_adopted(now), _adopted(old))


def since(before: dict[Place, Saved]) -> list[Place]:
    """The places that hold something new. One that was stored and never read is among them."""
    found, now = [], current().recording.outside.save()
    back: dict[Place, Saved] = {x: (x.initial,) for x in before if x.is_container and x not in now}
    for place, saved in (now | back).items():
        old = before.get(place)
        assert saved
        if not ((old or place.is_read) and is_alike(saved[0], old[0] if old else place.initial)):
            found.append(place)
    return found


def contents(container: object) -> Items:
    if type(container) in (list, dict):
        return Items.of(container)
    found = trees.children(container) or {}
    return Items((*(key for _, key in found), *found.values()))


class Given(SideTable, list[tuple[object, Items]]):
    """The containers that have been made for arguments, and what each held at first."""


def are_pending() -> bool:
    """Whether the function has so far changed anything that its caller can see."""
    if not all(is_alike(contents(x), old) for x, old in Given.current()):
        return True
    has_grown = any(x.items for x in current().recording.outside.growing.values())
    return bool(since({}) or has_grown or prologue.written_states())


def has_grown(place: Place) -> bool:
    now, old = place.value, place.initial
    is_longer = type(place.owner) in APPENDABLE and len(now) > len(old)
    return is_longer and is_alike(Items(now[: len(old)]), old)


def _hints(place: Place) -> Iterator[Hashable]:
    if not place.is_container:
        if place.is_read and prologue.can_vary(place.first):
            yield place.hint
    elif isinstance(place.owner, np.ndarray):
        raise Fallback(f"it writes to {place.name} that is outside it")
    elif has_grown(place):
        yield id(place.owner)
    elif len(now := place.value) == len(place.first) and not isinstance(place.owner, set):
        for n, (new, old) in enumerate(zip(now, place.first, strict=True)):
            if not is_same(new, old) and prologue.can_vary(old) and not is_alike(new, old):
                yield id(place.owner), n


def promote(places: list[Place]) -> None:
    """Starts again if these have changed, and the trace would not serve the next call for that."""
    outside = current().recording.outside
    hints = {hint for place in places for hint in _hints(place)}
    if outside.lift and (new := hints - outside.hints.variables - outside.hints.constants):
        outside.hints.variables |= new
        raise Retrace
