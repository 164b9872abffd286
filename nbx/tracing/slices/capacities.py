"""Room for a length that nothing bounds, as for `np.repeat(x, counts)`.

The trace guesses, and the program checks. A call that fails has changed nothing, so if the guess
was too small it is traced and run again with more.
"""

from functools import partial

from nbx.errors import Location, user_location
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Value, nodes_behind
from nbx.ops.elementwise import apply
from nbx.tracing import ranges
from nbx.tracing.journal import Journal
from nbx.tracing.slices.windows import Window, number
from nbx.tracing.trace import current, ok
from nbx.tracing.unwinding import Misguess

_GROWTH = 4
# No memory holds this many. A guess is at least so large, and a bound this small needs none.
_TOO_MANY, _FIRST_GUESS, _SMALL = 2**48, 1 << 10, 1 << 16


@dataclass
class _Room:
    size: int


class Outgrown(Misguess):
    """A length has passed its capacity, and needs up to `size`."""

    def __init__(self, room: _Room, size: int, location: Location | None) -> None:
        super().__init__(f"an array is longer than nbx had room for\n  at {location}")
        self._room, self._size, self._location = room, size, location

    def correct(self, journal: Journal) -> None:
        if self._size >= _TOO_MANY:
            raise MemoryError(f"an array is too large to allocate\n  at {self._location}") from None
        self._room.size = max(self._room.size, self._size)


# By the user's line, and the first guess that was made there.
_rooms: dict[tuple[Location | None, int], _Room] = {}


def room_for(length: Value, guess: int) -> int:
    """A size that `length` does not pass: `guess`, until some call has needed more."""
    trace, location = current(), user_location()
    most = ranges.bounds(length)[1]
    if most <= guess:
        return guess
    room = _rooms.setdefault((location, guess), _Room(guess))
    trace.recording.outside.watch_constant(room, "size", room.size)
    status, size = ok(), room.size
    while size < min(most, _TOO_MANY):
        passes = apply("less", number(size), length, dtype=bool)
        size = min(size * _GROWTH, most)
        code = trace.misguess((id(room), size), partial(Outgrown, room, size, location))
        status = apply("where", passes, code, status)
    trace.absorb(status)
    return room.size


def window_for(length: Value, guess: int = 0) -> Window:
    """A new axis with this length, which is not negative. It may well count some array's items."""
    sizes = (x.size for node in nodes_behind([length]) for x in node.operands)
    most, guess = ranges.bounds(length)[1], max(guess, _FIRST_GUESS, *sizes)
    if most <= max(guess, _SMALL):
        return Window.of(length, max(most, 0), is_bulk=True)
    return window_in(length, room_for(length, guess))


def window_in(length: Value, capacity: int) -> Window:
    return Window.of(apply("minimum", length, number(capacity)), capacity, is_bulk=True)
