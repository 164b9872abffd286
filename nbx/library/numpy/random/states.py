"""The state of any of NumPy's generators as a vector of words, through its public `state`."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Source = np.random.Generator | np.random.RandomState | np.random.BitGenerator

BIT_GENERATORS = (
    *(np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937),
    *(np.random.Philox, np.random.SFC64),
)

_scratch = threading.local()


class Design(NamedTuple):
    """The class of a source, and that of the bit generator which it has or is."""

    cls: type
    bits: type

    @staticmethod
    def of(source: object) -> "Design | None":
        """None for a class that NumPy does not define."""
        bits: type | None = cls if (cls := type(source)) in BIT_GENERATORS else None
        if type(source) is np.random.Generator:
            bits = type(source.bit_generator)
        elif type(source) is np.random.RandomState:
            bits = getattr(np.random, _state(source)["bit_generator"], None)
        return Design(cls, bits) if bits in BIT_GENERATORS else None

    def new(self, seed: object) -> Source:
        return self.bits(seed) if self.cls is self.bits else self.cls(self.bits(seed))

    def scratch(self, vector: np.ndarray | None = None) -> Source:
        """This thread's source, given that state."""
        kept = vars(_scratch).setdefault("sources", {})
        if self not in kept:
            kept[self] = self.new(0)
        if vector is not None:
            write(kept[self], vector)
        return kept[self]


# These entries have 128 bits.
_WIDE = ("state", "inc")


def _state(source: Source) -> dict[str, Any]:
    if isinstance(source, np.random.RandomState):
        return source.get_state(legacy=False)
    return dict((source.bit_generator if isinstance(source, np.random.Generator) else source).state)


def _entries(state: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for key, x in state.items():
        if isinstance(x, dict):
            yield from _entries(x)
        elif not isinstance(x, str):
            yield state, key


def read(source: Source) -> np.ndarray:
    words: list[np.ndarray] = []
    for holder, key in _entries(_state(source)):
        if isinstance(x := holder[key], np.ndarray):
            words.append(x)
        elif isinstance(x, float):
            words.append(np.array([x]).view(np.uint64))
        else:
            words.append(np.array(divmod(x, 2**64) if key in _WIDE else [x], np.uint64))
    return np.concatenate(words, dtype=np.uint64)


def write(source: Source, vector: np.ndarray) -> None:
    state, words, at = _state(source), np.asarray(vector), 0
    for holder, key in _entries(state):
        size = x.size if isinstance(x := holder[key], np.ndarray) else 2 if key in _WIDE else 1
        own, at = words[at : at + size], at + size
        if isinstance(x, np.ndarray):
            holder[key] = own.astype(x.dtype)
        elif isinstance(x, float):
            holder[key] = own.view(np.float64).item()
        else:
            holder[key] = int(own[0]) << 64 | int(own[1]) if key in _WIDE else int(own[0])
    if isinstance(source, np.random.RandomState):
        source.set_state(state)
    else:
        (source.bit_generator if isinstance(source, np.random.Generator) else source).state = state
