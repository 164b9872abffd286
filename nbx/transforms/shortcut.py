"""A quick way through the commonest calls: arrays and numbers in, and arrays out."""

import copy
import os
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbx.compiler.program import Fill, Program
from nbx.device.device_array import DeviceArray
from nbx.internals.python import raw_environment
from nbx.ir.graph import Type
from nbx.ops.status import OK
from nbx.targets.cpu import recycling
from nbx.targets.gpu.instructions import WIDEST
from nbx.tracing.journal import Journal
from nbx.tracing.python.places import Guard
from nbx.tracing.scripts import Script
from nbx.tracing.tape import Missed, Tape
from nbx.transforms.arguments import Arguments
from nbx.transforms.results import Results

# To ask `os.environ` would add a quarter to a call.
_TARGET = os.environ.encodekey("NBX_TARGET")
_NUMBERS = frozenset({int, float, complex, np.int32, np.int64, np.float32, np.float64})
_C_ORDER = 0x1

Runner = Callable[[tuple[np.ndarray, ...], Sequence[object]], object]
"""Gives a call's results, from its program's inputs and the values on its tape."""


def signature(args: tuple[Any, ...]) -> tuple[object, ...]:
    """Calls with the same signature have the same key."""
    key = [raw_environment.get(_TARGET)]
    # An array that comes again is a negative number, which no id is.
    seen: dict[int, int] = {}
    for x in args:
        kind, identity = type(x), id(x)
        if identity in seen:
            key.append(seen[identity])
        elif kind is np.ndarray:
            flags, seen[identity] = x.flags.num, -len(key)
            key += x.shape, x.dtype, flags if flags & _C_ORDER else (flags, x.strides)
        elif kind in _NUMBERS:
            key.append(kind)
        elif kind is DeviceArray:
            data, seen[identity] = x._data, -len(key)
            key += data.layout.shape, data.layout.strides, data.address % WIDEST, data.dtype
            key += data.target, data.writeable, x._is_scalar
        else:
            key.append(identity)
    return tuple(key)


class Shortcut:
    """Runs a trace, with no work but what may differ between two calls of one signature.

    `take(args)` gives the results, or `Missed` if the call needs the usual way. The program's
    inputs are the distinct arrays among `args`, then some values `from_tape`, and then the `rest`.
    """

    def __init__(
        self,
        holds: Guard,
        tape: Tape,
        arguments: Arguments,
        from_tape: Sequence[int],
        rest: Sequence[object],
        run: Runner,
    ) -> None:
        leaves = list(enumerate(arguments.leaves))
        numbers = [f"args[{n}]" for n, x in leaves if type(x) in _NUMBERS]
        self.tape, script = tape, Script()
        distinct = {id(x): (n, x) for n, x in leaves if type(x) in (np.ndarray, DeviceArray)}
        pairs = zip(distinct.values(), arguments.memories, strict=False)
        arrays = [_span(f"args[{n}]", x, memory, script) for (n, x), memory in pairs]  # type: ignore[arg-type]
        # They go by their ids, which must not pass to other objects.
        self._objects = [
            x for _, x in leaves if type(x) not in (*_NUMBERS, np.ndarray, DeviceArray)
        ]
        self.is_sound = (len(numbers), len(distinct)) == (
            len(arguments.scalars),
            len(arguments.memories),
        )
        missed = script.name(Missed(()))
        tests = [f" if {test}: return {missed}" for test in holds.failures(script)]
        lines = ["try:", *tests, f"except KeyError: return {missed}"] if tests else []
        if tape.values:
            lines.append(f"values = {script.name(tape.quickly)}({', '.join(numbers)})")
            lines.append("if type(values) is not list: return values")
        inputs = [*arrays, *(f"values[{n}]" for n in from_tape), *map(script.name, rest)]
        given = "".join(f"{x}, " for x in inputs), "values" if tape.values else "()"
        lines.append(f"return run(({given[0]}), {given[1]})")
        self.take = script.function(f"args, run={script.name(run)}", lines)

    def running(self, run: Runner) -> "Shortcut":
        """The same, with another program."""
        made = copy.copy(self)
        made.take = FunctionType(self.take.__code__, self.take.__globals__, argdefs=(run,))
        return made

    def journal(self, missed: Missed) -> Journal:
        """What the call has done so far."""
        rewind = (journal := Journal()).checkpoint()
        self.tape.transcribe(missed.values, journal)
        rewind()
        return journal


def _span(name: str, x: object, memory: np.ndarray, script: Script) -> str:
    """Code that gives the memory under an array that is laid out as `x` is."""
    if type(x) is not np.ndarray or x.flags.c_contiguous:
        return name
    if x.flags.f_contiguous and x.T.shape == memory.shape:
        return f"{name}.T"
    forward = ", ".join("::-1" if stride < 0 else ":" for stride in x.strides)
    return f"{script.name(as_strided)}({name}[{forward}], {memory.shape}, {memory.strides})"


def on_host(
    way: tuple[list[int], list[Type], Fill], results: Results, given: int, feeds: int, checks: int
) -> Runner:
    """For NumPy's arrays, by the `direct` way of a program.

    The inputs start with so many `given` arrays, and then so many `feeds` from the tape. The
    outputs start with so many `checks`, the last a status. A call that fails is made again.
    """
    (used, types, fill), is_one_array = way, results.is_one_array and not checks
    empty = recycling.allocator(types)

    def run(inputs: tuple[np.ndarray, ...], scalars: Sequence[object]) -> object:
        read = tuple(map(inputs.__getitem__, used)) if len(used) < len(inputs) else inputs
        if is_one_array:
            fill((*read, result := empty(*types[0])))
            return result
        outputs = [empty(*type_) for type_ in types]
        fill((*read, *outputs))
        if checks and not _is_ok(outputs[checks - 1]):
            return Missed(scalars)
        memories = inputs[:given] + inputs[given + feeds :]
        return results.build(outputs[checks:], scalars, inputs, memories)

    return run


def if_apart(
    run: Runner, written: Sequence[int], read: Sequence[int], rest: Sequence[object]
) -> Runner:
    """Leaves it to the usual way if an input that is written may overlap another, or the `rest`."""
    others = {m: [n for n in read if n < m or n not in written] for m in written}

    def checked(inputs: tuple[np.ndarray, ...], scalars: Sequence[object]) -> object:
        for m, numbers in others.items():
            if not (x := inputs[m]).flags.writeable:
                return Missed(scalars)
            for y in (*map(inputs.__getitem__, numbers), *rest):
                if np.may_share_memory(x, y):
                    return Missed(scalars)
        return run(inputs, scalars)

    return checked


def _is_ok(status: np.ndarray) -> bool:
    return bool((status.min(initial=OK) if status.ndim else status.item()) == OK)


def on_device(program: Program, results: Results, constants: int) -> Runner | None:
    """For work whose results stay on a GPU, unless one is a view of memory that is there."""
    if results.views_inputs:
        return None
    is_one_array = results.is_one_array

    def run(inputs: tuple[np.ndarray | DeviceArray, ...], scalars: Sequence[object]) -> object:
        spans = [x._data.span()[0] if type(x) is DeviceArray else x for x in inputs]
        outputs = program.on_device(spans, 0, constants)  # type: ignore[arg-type]
        if is_one_array:
            return DeviceArray(outputs[0])  # type: ignore[arg-type]
        return results.build(outputs, scalars)

    return run
