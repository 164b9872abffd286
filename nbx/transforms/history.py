"""Why a function was traced again, which `explain` shows and a warning names."""

import contextlib
import inspect
import reprlib
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from nbx.errors import RetraceWarning, warn
from nbx.ir.graph import Type
from nbx.tracing.adoption import DeviceBacked
from nbx.tracing.number import is_scalar
from nbx.tracing.tape import Slot, exact
from nbx.tracing.unwinding import Fallback
from nbx.transforms.arguments import Arguments
from nbx.transforms.call import positional_names
from nbx.transforms.staging import Staged

_WARN_AT = 10


class History:
    def __init__(self, fun: Callable[..., object]) -> None:
        self.name = str(getattr(fun, "__name__", type(fun).__name__))
        self.reasons: deque[str] = deque(maxlen=_WARN_AT)
        self.warns = True
        self._fun, self.traces, self.fallbacks = fun, 0, 0
        self._last: dict[str, str] = {}

    def record(
        self, arguments: Arguments, static: Mapping[int | str, object], variants: Sequence[Staged]
    ) -> None:
        """`variants` are the traces for just such arguments, of which none served."""
        names = [self._name(path) for path in arguments.structure.paths()]
        now = dict(zip(names, map(_describe, arguments.leaves), strict=True))
        now |= {self._name((0, place)): reprlib.repr(x) for place, x in static.items()}
        if variants:
            leaves = zip(names, arguments.leaves, arguments.specs, strict=True)
            scalars = [n for n, x, spec in leaves if isinstance(spec, type) or type(x) is list]
            self.reasons.append(_mismatch(variants[0], scalars, arguments.scalars))
        elif self.traces:
            self.reasons.append(_difference(self._last, now))
        self._last, self.traces = now, self.traces + 1
        if self.traces == _WARN_AT and self.warns:
            self._warn()

    def record_fallback(self, fallback: Fallback) -> None:
        self.fallbacks += 1
        if self.fallbacks == _WARN_AT and self.warns:
            message = f"{self.name} has run as plain Python {_WARN_AT} times, because {fallback}"
            warn(message, RetraceWarning)

    @cached_property
    def _positional(self) -> list[str]:
        try:
            return positional_names(inspect.signature(self._fun))
        except (ValueError, TypeError):  # Not every built-in has a signature.
            return []

    def _name(self, path: tuple[object, ...]) -> str:
        _, place, *inner = path
        if isinstance(place, int) and place < len(self._positional):
            place = self._positional[place]
        inside = "".join(f"[{entry!r}]" for entry in inner)
        return (
            f"argument {place}{inside}" if isinstance(place, int) else f"argument `{place}{inside}`"
        )

    def _warn(self) -> None:
        subjects = Counter(reason.partition(" was ")[0] for reason in self.reasons)
        commonest = subjects.most_common(1)[0][0]
        reason = next(r for r in reversed(self.reasons) if r.startswith(commonest))
        message = f"{self.name} has been traced {_WARN_AT} times, mostly because {reason}"
        warn(message, RetraceWarning)


def _describe(leaf: object) -> str:
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type):
        with contextlib.suppress(AttributeError, KeyError):
            return str(Type(tuple(leaf.shape), leaf.dtype)) + _form(leaf)
    if type(leaf) is list:
        return f"a list of {len(leaf)}"
    if type(leaf) is bool or isinstance(leaf, str | None):
        return reprlib.repr(leaf)
    return f"a Python {type(leaf).__name__}" if is_scalar(leaf) else object.__repr__(leaf)


def _form(x: Any) -> str:
    flags = getattr(x, "flags", None)
    device = f" on {x.device}" if isinstance(x, DeviceBacked) else ""
    strides = "" if not flags or flags.c_contiguous else f" with strides {x.strides}"
    return device + strides + ("" if getattr(flags, "writeable", True) else ", read-only")


def _difference(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    for name in {**now, **before}:
        if (old := before.get(name, "absent")) != (new := now.get(name, "absent")):
            return f"{name} was {old}, and is now {new}"
    return "the target changed, or which arguments are the same array"


def _mismatch(staged: Staged, names: Sequence[str], scalars: Sequence[object]) -> str:
    if not staged.holds():
        return staged.holds.complaint()
    pairs, needed = enumerate(zip(staged.tape.values, scalars, strict=False)), staged.tape.needed
    for n, (old, new) in pairs:
        if exact(old) != exact(new) and Slot(n) in needed:
            change = "has changed" if type(new) is bytes else f"was {old}, and is now {new}"
            return f"{names[n]} {change}, and Python needs its value"
    return "Python needs a value that has changed, or an object that a library makes for each call"
