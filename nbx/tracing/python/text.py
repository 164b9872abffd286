"""Text that depends on a traced value. It is made where it is shown, or in the epilogue."""

import operator
import re
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from nbx.errors import user_location
from nbx.internals.typing import Args, Function, Keywords
from nbx.tracing import adoption, convert, foreign, freezing, tracer
from nbx.tracing.python import holders, patching
from nbx.tracing.python.blueprints import Builder, Deferred, Ref
from nbx.tracing.python.provenance import CONTAINERS, package_of
from nbx.tracing.python.reflection import class_member
from nbx.tracing.tape import PLAIN
from nbx.tracing.trace import current, is_tracing
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

_FROM_TEXT = frozenset(
    """capitalize center expandtabs format join ljust lower lstrip removeprefix removesuffix replace
    rjust rstrip strip title upper zfill""".split()
)
_METHODS = {str: "__str__", repr: "__repr__", ascii: "__repr__", format: "__format__"}
_READS_ATTRIBUTES = re.compile(r"\{[^{}:]*[.\[]")


class Snapshot(Builder):
    """Of values as they are now, for a use that keeps none of them."""

    has_opaque = False
    # Whether a library makes some of the text, by settings that the trace knows nothing of.
    has_settings = False

    def add(self, x: object) -> object:
        """A record is a view of its array."""
        return x.copy() if isinstance(x, np.void) and not x.dtype.hasobject else super().add(x)

    def array(self, x: Tracer) -> object:
        if x.is_scalar:
            return self.leaf(x)
        if x.storage.is_known:
            return adoption.real(x).copy("K")
        return self.leaf(tracer.array(x.value, None, x.storage.is_swapped))

    def leaf(self, x: object) -> Ref:
        if isinstance(x, adoption.Unsized):
            raise Fallback("it makes text of an array whose length depends on the data")
        foreign.require_plain(x)
        return super().leaf(x)

    def outside(self, x: object) -> object:
        if (history := self._outside.growing.get(id(x))) is not None:
            history.refuse()
        if isinstance(x, (*CONTAINERS, tuple)):
            return self.local(x)
        if has_own_text(type(x)) or type(x) is types.SimpleNamespace:
            raise Fallback(f"a library makes text of a {type(x).__name__}; give it str(x)")
        holders.require_unchanged(x)
        self.has_opaque |= self._outside.is_opaque(x)
        self.has_settings |= _has_settings(x)
        return x

    def local(self, x: object) -> object:
        if has_own_text(type(x)):
            raise Fallback(f"a library makes text of a {type(x).__name__}; give it str(x)")
        self.has_settings |= _has_settings(x)
        return super().local(x)


def _has_settings(x: object) -> bool:
    package = package_of(type(x).__module__)
    is_known = package in (*sys.stdlib_module_names, "nbx") or isinstance(x, np.ndarray)
    return not (is_known or current().recording.outside.is_users_class(type(x)))


def _own_method(cls: type, name: str) -> types.FunctionType | None:
    """`dataclass` wraps the method that it writes, in a check for cycles."""
    method, outside = class_member(cls, name), current().recording.outside
    if name == "__repr__" and not outside.is_users(method):
        method = getattr(method, "__wrapped__", None)
    return method if outside.is_users(method) else None


def has_own_text(cls: type) -> bool:
    return any(_own_method(cls, name) for name in _METHODS.values())


class Text(Deferred):
    """Any use that needs the characters has the trace start again, and make them at once."""

    __nbx_type__ = str

    def __init__(self, snapshot: Snapshot, result: object) -> None:
        super().__init__(snapshot.blueprint(result), snapshot.leaves)
        self._cause = "text", user_location()

    def require_real(self, *_: object) -> NoReturn:
        freezing.freeze([self._cause])
        raise Fallback("it needs the characters of text that depends on the data")

    def __str__(self) -> str:
        return self.require_real() if is_tracing() else "<text that depends on the data>"

    __repr__ = __str__
    __eq__ = __hash__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = require_real
    __len__ = __iter__ = __getitem__ = __contains__ = __fspath__ = require_real

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _FROM_TEXT:
            self.require_real()
        return lambda *args, **keywords: made(getattr(str, name), (self, *args), keywords)

    def __add__(self, other: object) -> "Text | str":
        return (
            made(operator.add, (self, other)) if isinstance(other, str | Text) else NotImplemented
        )

    def __radd__(self, other: object) -> "Text | str":
        return made(operator.add, (other, self)) if isinstance(other, str) else NotImplemented

    def __mod__(self, other: object) -> "Text | str":
        return made(operator.mod, (self, other))

    def __mul__(self, count: object) -> "Text | str":
        return made(operator.mul, (self, count))


def made(
    function: Callable[..., Any], args: Args, keywords: Mapping[str, object] = {}
) -> Text | str:
    """`function(*args, **keywords)`, or a `Text` for it."""
    if not keywords and all(isinstance(x, PLAIN) for x in args):
        if any(isinstance(x, np.generic) for x in args):
            _watch_print_options()
        return function(*args)
    if any(isinstance(x, defaultdict) for x in args[1:]):
        raise Fallback("it formats with a defaultdict, which that may add to")
    snapshot, recording = Snapshot(), current().recording
    found = Text(snapshot, snapshot.call(function, args, keywords))
    if snapshot.has_opaque:
        raise Fallback("it makes text of a library's object; give str(x)")
    if snapshot.has_settings or not adoption.is_known(snapshot.leaves):
        if found._cause not in recording.frozen and recording.outside.lift:
            recording.has_text = True
            return found
        if snapshot.has_settings:
            raise Fallback("it needs the characters of text that a library makes")
        if not adoption.is_known(convert.without_scalars(snapshot.leaves)):
            freezing.attempt(*convert.values_in(snapshot.leaves), scalars=True)
            raise Fallback("it needs the characters of text that depends on the data")
    _watch_print_options()
    with patching.routed(None):
        return found.blueprint.build([_real(x) for x in snapshot.leaves])


def _watch_print_options() -> None:
    """For text that is made at once, and so is a constant of the trace."""
    first = np.get_printoptions()
    current().recording.outside.watch("print options", lambda: np.get_printoptions() == first)


def _real(x: object) -> object:
    found = adoption.real(x)
    if type(x) is not Tracer or not x.is_scalar:
        return found
    return found.item() if convert.is_weak(x) else found[()]


def converted(callee: Callable[..., Any], x: object, args: Args, call: Function) -> object:
    """`callee(x, *args)`, for `str`, `repr`, `ascii` or `format`. `call` is the hook for calls."""
    if type(x) is Text and callee in (str, format) and args in ((), ("",)):
        return x
    if not has_own_text(type(x)):
        return made(callee, (x, *args))
    if method := _own_method(type(x), _METHODS[callee]):
        return call(method, x, *(args or ("",) if callee is format else ()))
    if callee in (repr, ascii) or args not in ((), ("",)):
        return callee(x, *args)
    return converted(str if callee is format else repr, x, (), call)


def call(callee: Function, args: Args, keywords: Keywords, hooked: Callable[..., Any]) -> object:
    """The result of a call that makes text. NotImplemented for any other."""
    if (
        any(callee is f for f in _METHODS)
        and not keywords
        and 0 < len(args) <= 1 + (callee is format)
    ):
        is_opaque = current().recording.outside.is_opaque(args[0])
        return NotImplemented if is_opaque else converted(callee, args[0], tuple(args[1:]), hooked)
    if callee is operator.mod and type(args[0]) is str:
        return made(callee, args)
    if type(owner := getattr(callee, "__self__", None)) is not str:
        return NotImplemented
    if callee.__name__ == "join" and len(args) == 1:
        items = hooked(list, args[0])
        return made(str.join, (owner, items)) if Text in map(type, items) else owner.join(items)
    if callee.__name__ not in ("format", "format_map"):
        return NotImplemented
    if _READS_ATTRIBUTES.search(owner):
        raise Fallback("its format string reads an attribute or an item; use an f-string")
    return made(getattr(str, callee.__name__), (owner, *args), keywords)


def require_real(args: Args) -> None:
    """For the arguments of a library's function, which may take nothing but a real `str`."""
    for x in args:
        if type(x) is Text:
            x.require_real()
