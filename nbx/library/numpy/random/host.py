"""Draws that NumPy's own code makes on the host, as a pure function of a state."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbx.library.numpy import creation
from nbx.library.numpy.live import host
from nbx.library.numpy.live.joins import depends_on_data
from nbx.library.numpy.random import states
from nbx.library.numpy.random.draws import operand
from nbx.library.numpy.random.scalars import is_traced
from nbx.library.numpy.random.states import Design
from nbx.library.typing import ArrayLike, MaybeArray, ShapeLike
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

_OPTIONS = frozenset("size dtype method endpoint axis check_valid tol replace shuffle".split())
# Any other parameter of any distribution may be 2.
_EXAMPLES = {"p": 0.5, "low": 0, "high": 1, "left": 0, "df": 3}


def draw(
    design: Design, state: Tracer, name: str, named: Mapping[str, Any]
) -> tuple[object, Tracer]:
    """The result, and the next state."""
    given = {key: x if key in _OPTIONS or x is None else _parameter(x) for key, x in named.items()}
    room = _room(given.pop("size", None)) if depends_on_data(given.get("size")) else None  # type: ignore[arg-type]
    if room is not None:
        given["size"] = room.base.shape
    given |= {key: adoption.real(given[key]) for key in given.keys() & _OPTIONS}
    if Live in map(type, given.values()) or is_traced(*map(given.get, _OPTIONS)):
        raise Fallback(f"the shape of what `{name}` draws depends on the data")
    example = _example(design, name, given), states.read(design.scratch())
    length = None if room is None else tracer.result(room.windows[0].length)
    current().recording.checks.need_python = True
    found, state = host.call_like(name, example, _draw, design, state, name, given, length)
    if room is not None:
        found = Live(found, room.packed_windows, is_own=True)
    return None if name == "seed" else found, state


def _parameter(x: object) -> object:
    """NumPy takes a list for an array, but a Python int may be too large for one."""
    return operand(x) if adoption.is_sequence(x) else x  # type: ignore[arg-type]


def _room(size: ShapeLike) -> Live:
    found = creation.full(size, 0)
    if type(found) is not Live or found.windows.keys() != {0}:
        raise Fallback("the shape of what it draws depends on the data")
    return found


def _example(design: Design, name: str, given: Mapping[str, Any]) -> ArrayLike:
    """Parameters that are valid, and have the right shapes, show the type of the result."""

    def valid(key: str, x: MaybeArray) -> MaybeArray:
        if key in _OPTIONS or x is None:
            return x
        shape, dtype = np.shape(x), operand(x).dtype  # type: ignore[arg-type]
        if key == "cov":
            return np.eye(*shape)
        if key == "pvals":
            return np.full(shape, 1 / max(shape[-1], 1))
        if key == "low" and given.get("high") is None:
            return np.ones(shape, int)
        return np.full(shape, _EXAMPLES.get(key, 2), dtype if key == "x" else None)[()]

    if name in ("choice", "permutation"):
        size = (len(given["x"]),) if name == "permutation" else given.get("size")
        return 0 if size is None else np.zeros(convert.shape(size), np.int64)
    with warnings.catch_warnings(action="ignore"):
        found = getattr(design.scratch(), name)(**{k: valid(k, x) for k, x in given.items()})
    return () if found is None else found


def _draw(
    design: Design, state: np.ndarray, name: str, named: dict[str, Any], length: int | None
) -> tuple[ArrayLike, np.ndarray]:
    source = design.scratch(state)
    live = {} if length is None else {"size": (length, *named["size"][1:])}
    try:
        found = getattr(source, name)(**named | live)
    except Exception as error:
        raise Fallback(f"`{name}` has raised an error", error=error) from None
    if length is not None:
        found = np.pad(found, [(0, named["size"][0] - length)] + [(0, 0)] * (found.ndim - 1))
    return () if found is None else found, states.read(source)
