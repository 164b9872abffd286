"""Warnings that depend on the data, such as NumPy's "Mean of empty slice".

The trace guesses that a line never warns, and the program only checks that. Once it has, the call
is traced and run again with a branch to the host, so the work itself stays compiled.
"""

import warnings
from collections.abc import Hashable
from functools import partial

import numpy as np

from nbx.errors import Location, user_location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Function
from nbx.library.lax import control
from nbx.library.typing import Array, ArrayLike
from nbx.ops.elementwise import apply, scalar_constant
from nbx.tracing import adoption, convert, host_calls, stacking
from nbx.tracing.journal import Journal
from nbx.tracing.python import overhearing
from nbx.tracing.python.overhearing import Caution
from nbx.tracing.trace import current, ok
from nbx.tracing.unwinding import Fallback, Misguess


@dataclass(eq=False)
class _Line:
    has_warned: bool = False


class _Warns(Misguess):
    def __init__(self, line: _Line, location: Location | None) -> None:
        super().__init__(f"a library has a warning to give\n  at {location}")
        self._line = line

    def correct(self, journal: Journal) -> None:
        self._line.has_warned = True


_lines: dict[Location | None, _Line] = {}
_EVERY_TIME = "always", "all"


def warn_if(
    when: object, text: str, category: type[Warning] = RuntimeWarning, each: bool = False
) -> None:
    """Warns if any element is true, or once for `each` that is."""
    if adoption.is_known(when) and not np.any(adoption.real(when)):
        return
    caution, flags = Caution.here(text, category), _arrayed(when)
    times = convert.asarray(np.count_nonzero(flags) if each else np.any(flags))

    def give(times: np.ndarray) -> None:
        for _ in range(int(times.sum()) if caution.action in _EVERY_TIME else 1):
            caution.from_line(warnings.warn, text, category)

    _call_if(times != 0, caution, give, [times], text, is_vectorized=True)


def ask_if(
    when: Array, start: str, category: type[Warning], function: Function, *operands: Array
) -> None:
    """If it may warn, calls a library's own function for that. Its text has a fixed `start`."""
    caution = Caution.here(start, category)
    _call_if(np.any(when), caution, partial(caution.from_line, function), [*operands], start)


def _arrayed(x: object) -> Array:
    return x if isinstance(x, adoption.Unsized) else convert.asarray(x)  # type: ignore[return-value]


def _call_if(
    when: ArrayLike,
    caution: Caution,
    function: Function,
    operands: list[Array],
    constants: Hashable,
    is_vectorized: bool = False,
) -> None:
    trace, test, location = current(), convert.value(when), user_location()
    known = scalar_constant(test)
    if known == 0 or caution.is_left_out():
        return
    # Dask's chunks are computed later and elsewhere: neither traced again, nor left to Python.
    is_lazy = stacking.is_declared()
    may_repeat = trace.is_chunked and not (is_lazy or trace.differentiation.order)
    line = _lines.setdefault(location, _Line())
    if known is None and not (line.has_warned or is_lazy):
        trace.recording.outside.watch_constant(line, "has_warned", False)
        code = trace.misguess(line, partial(_Warns, line, location))
        trace.absorb(apply("where", test, code, ok()))
        return

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        if may_repeat and caution.action in _EVERY_TIME:
            raise Fallback("it shows every warning from a slice of traced length", location)
        try:
            with overhearing.journalled():
                function(*arrays)
        except Warning as error:
            if is_lazy:
                raise
            raise Fallback("a filter has made an error of a warning", location, error) from None
        return []

    trace.recording.checks.may_warn = True
    name, values = caution.category.__name__, list(map(convert.value, operands))
    call = partial(host_calls.call, name, run, values, [], False, is_vectorized, constants)
    control.cond(when, lambda: call(), list)
