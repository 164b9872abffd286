"""A quick way through the commonest calls: plain arrays and numbers in, new CPU arrays out."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbx.ir.graph import Type
from nbx.tracing.tape import Tape

# `os.environ.get` raises and catches two errors to find nothing, which adds a quarter to a call.
_environment = os.environ._data  # type: ignore[attr-defined]
_TARGET = os.environ.encodekey("NBX_TARGET")
_NUMBERS = frozenset({int, float, complex, np.int32, np.int64, np.float32, np.float64})
_C_ORDER_AND_ALIGNED = 0x101


def signature(args: tuple[Any, ...]) -> Hashable:
    """Calls with the same signature have the same key. None if the arguments are not so plain."""
    key = [_environment.get(_TARGET)]
    seen = set()
    for x in args:
        kind = type(x)
        if kind is np.ndarray:
            flags, identity = x.flags.num, id(x)
            if ~flags & _C_ORDER_AND_ALIGNED or identity in seen:
                return None
            seen.add(identity)
            key += x.shape, x.dtype, flags
        elif kind in _NUMBERS:
            key.append(kind)
        else:
            return None
    return tuple(key)


@dataclass(slots=True)
class Shortcut:
    """Runs a trace that has no checks and writes to nothing.

    `fill` takes the program's `used` inputs and then its outputs. `finish` makes results of those.
    """

    holds: Callable[[], bool]
    tape: Tape
    rest: Sequence[np.ndarray]
    used: Sequence[int]
    types: Sequence[Type]
    fill: Callable[[tuple[np.ndarray, ...]], object]
    finish: Callable[[list[np.ndarray], Sequence[Any]], Any] | None

    def take(self, args: tuple[Any, ...]) -> Any:
        """The results, or `NotImplemented` if the call needs another trace."""
        scalars: Any = ()
        if not self.holds():
            return NotImplemented
        if self.tape.values:
            if (scalars := self.tape.replay([x for x in args if type(x) in _NUMBERS])) is None:
                return NotImplemented
            feeds = [scalars[slot.number] for slot in self.tape.feeds]
            args = (*[x for x in args if type(x) is np.ndarray], *feeds)
        if self.rest or len(self.used) < len(args):
            args = tuple(map((*args, *self.rest).__getitem__, self.used))
        if self.finish is None:
            self.fill((*args, result := np.empty(*self.types[0])))
            return result
        outputs = [np.empty(*type_) for type_ in self.types]
        self.fill((*args, *outputs))
        return self.finish(outputs, scalars)
