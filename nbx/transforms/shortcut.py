"""A quick way through the commonest calls: arrays and numbers in, new arrays out."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbx.compiler.program import Program
from nbx.device.device_array import DeviceArray
from nbx.internals.python import raw_environment
from nbx.targets.gpu.instructions import WIDEST
from nbx.tracing.tape import Tape
from nbx.transforms.results import Results

# To ask `os.environ` would add a quarter to a call.
_TARGET = os.environ.encodekey("NBX_TARGET")
_NUMBERS = frozenset({int, float, complex, np.int32, np.int64, np.float32, np.float64})
_C_ORDER_AND_ALIGNED = 0x101

Runner = Callable[[tuple[Any, ...], Sequence[Any]], Any]
"""Gives a call's results, from its program's inputs and the values on its tape."""


def signature(args: tuple[Any, ...]) -> Hashable:
    """Calls with the same signature have the same key. None if the arguments are not so plain."""
    key = [raw_environment.get(_TARGET)]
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
        elif kind is DeviceArray and id(x) not in seen:
            seen.add(id(x))
            data = x._data
            key += data.layout.shape, data.layout.strides, data.address % WIDEST, data.dtype
            key += data.target, data.writeable, x._is_scalar
        else:
            return None
    return tuple(key)


@dataclass(slots=True)
class Shortcut:
    """Runs a trace that has no checks and writes to nothing."""

    holds: Callable[[], bool]
    tape: Tape
    rest: tuple[Any, ...]
    run: Runner

    def take(self, args: tuple[Any, ...]) -> Any:
        """The results, or `NotImplemented` if the call needs another trace."""
        if not self.holds():
            return NotImplemented
        if not self.tape.values:
            return self.run(args + self.rest, ())
        if (scalars := self.tape.replay([x for x in args if type(x) in _NUMBERS])) is None:
            return NotImplemented
        feeds = [scalars[slot.number] for slot in self.tape.feeds]
        return self.run(
            (*[x for x in args if type(x) not in _NUMBERS], *feeds, *self.rest), scalars
        )


def on_host(program: Program, results: Results, given: int, feeds: int) -> Runner | None:
    """For NumPy's arrays, if the target can fill outputs that are allocated here.

    The inputs start with so many `given` arrays, and then so many `feeds` from the tape.
    """
    if not (way := program.direct()):
        return None
    (used, types, fill), is_one_array = way, results.is_one_array

    def run(inputs: tuple[Any, ...], scalars: Sequence[Any]) -> Any:
        read = tuple(map(inputs.__getitem__, used)) if len(used) < len(inputs) else inputs
        if is_one_array:
            fill((*read, result := np.empty(*types[0])))
            return result
        outputs = [np.empty(*type_) for type_ in types]
        fill((*read, *outputs))
        return results.build(outputs, scalars, inputs, inputs[:given] + inputs[given + feeds :])

    return run


def on_device(program: Program, results: Results, constants: int) -> Runner | None:
    """For work whose results stay on a GPU, unless one is a view of memory that is there."""
    if results.views_inputs:
        return None
    is_one_array = results.is_one_array

    def run(inputs: tuple[Any, ...], scalars: Sequence[Any]) -> Any:
        spans = [x._data.span()[0] if type(x) is DeviceArray else x for x in inputs]
        outputs = program.on_device(spans, 0, constants)
        if is_one_array:
            return DeviceArray(outputs[0])
        return results.build(outputs, scalars)

    return run
