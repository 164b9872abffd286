"""The hooks in rewritten code: they adopt arrays, watch what is read, and redirect calls."""

import bisect
import dataclasses
import functools
import heapq
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator, MappingView, ValuesView
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import TracerError, UnsupportedError
from nbx.ir import dtypes
from nbx.tracing import adoption, freezing
from nbx.tracing.adoption import adopt
from nbx.tracing.frame import comprehensions, patterns, purity, regions, running, sequences, truth
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import Number
from nbx.tracing.python import copying, library_calls, rewrite
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import Pace, current, is_tracing
from nbx.tracing.tracer import Tracer

# These look at the frame that calls them.
_UNTOUCHED = (super, locals, globals, dir, eval, exec, breakpoint)
_ORDINARY = frozenset({Tracer, Number, int, float, complex, bool, slice, tuple, str})
# Through these a library can read an object of the user's, unseen.
_CONVERSIONS = ("__iter__", "__getitem__", "__array__", "__abs__", "__float__")
_HIGHER_ORDER = (map, filter, functools.reduce, itertools.starmap)
_HOLDING_DATA = (np.ndarray, adoption.DeviceBacked, list, tuple)
# These change the list that they are given first, so a copy of it would not do.
_LIST_EDITORS = (heapq.heappush.__module__, bisect.insort.__module__)


def prepare(callee: Any) -> Any:
    """What to call in place of `callee` during a trace."""
    if not callable(callee) or not is_tracing():
        return callee
    if any(callee is f for f in _UNTOUCHED):
        purity.check_call(callee)
        return callee
    if (
        isinstance(callee, types.FunctionType | types.BuiltinFunctionType)
        and callee in _SUBSTITUTES
    ):
        return _SUBSTITUTES[callee]
    outside = current().recording.outside
    if isinstance(callee, types.FunctionType) and outside.is_users(callee):
        outside.watch_globals(callee)
        return _copy(callee)
    if isinstance(callee, types.MethodType):
        if _is_users(callee.__func__):
            return types.MethodType(prepare(callee.__func__), callee.__self__)
    elif isinstance(callee, partial):
        keywords = {key: adopt(x) for key, x in callee.keywords.items()}
        return partial(prepare(callee.func), *map(adopt, callee.args), **keywords)
    elif _is_users(call := type(callee).__call__):
        return types.MethodType(prepare(call), callee)
    elif isinstance(callee, np.vectorize):
        return partial(_call_library, np.vectorize.__call__, callee)
    elif isinstance(callee, type) and _is_users_class(callee):
        return partial(_construct, callee)
    return callee if _is_own(callee) else partial(_call_library, callee)


def _length(x: Any, /) -> Any:
    if _is_users(method := getattr(type(x), "__len__", None)):
        return operator.index(prepare(method)(x))
    return x.length() if isinstance(x, adoption.Unsized) else len(x)


def _variables(*args: Any) -> Any:
    if not args:
        return sys._getframe(1).f_locals
    vars(*args)  # For its errors.
    return _HOOKS.attribute("__dict__", True, *args)


def _replace(x: Any, /, **changes: Any) -> Any:
    """The class is called through the hooks, for the sake of its `__post_init__`."""
    names = [field.name for field in dataclasses.fields(x) if field.init]
    kept = {name: _HOOKS.attribute(name, True, x) for name in names if name not in changes}
    return call(type(x), **kept, **changes)


_SUBSTITUTES = {len: _length, vars: _variables, dataclasses.replace: _replace} | copying.SUBSTITUTES


def _is_own(callee: Any) -> bool:
    """Whether it is part of nbx, or a function that nbx has transformed."""
    module = str(getattr(callee, "__module__", ""))
    return module.startswith("nbx.") or hasattr(type(callee), "__nbx__")


def _is_users(x: Any) -> bool:
    return isinstance(x, types.FunctionType) and current().recording.outside.is_users(x)


def _is_users_class(cls: Any) -> bool:
    return cls.__new__ is object.__new__ and _is_users(cls.__init__)


def _has_frames() -> bool:
    return freezing.FRAMES not in current().recording.frozen


def _copy(function: types.FunctionType) -> types.FunctionType:
    code = rewrite.rewritten(function.__code__, _HOOKS if _has_frames() else _WHOLE_HOOKS)
    if code is function.__code__:
        return function
    defaults = function.__defaults__
    copy = types.FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _construct(cls: Any, /, *args: Any, **keywords: Any) -> Any:
    instance = cls.__new__(cls)
    prepare(cls.__init__)(instance, *args, **keywords)
    return instance


def _call_library(callee: Any, /, *args: Any, **keywords: Any) -> Any:
    """Libraries call what they are given without passing through any hook."""
    if _has_frames() and (found := _control(callee, args, keywords)) is not NotImplemented:
        return found
    purity.check_call(callee)
    if callee is range:
        return range(*args, **keywords)
    if (callee is getattr or callee is hasattr) and isinstance(args[1], str):
        if not hasattr(*args[:2]):
            current().recording.outside.saw_absence(*args[:2])
        elif callee is getattr:
            return _HOOKS.attribute(args[1], True, args[0])
    if type(callee) is operator.attrgetter and args:
        current().recording.outside.watch_attributes(args[0])
    if callee is setattr and len(args) == 3:
        return _HOOKS.set_attribute(args[1], (args[2], args[0]))
    if any(callee is f for f in _HIGHER_ORDER) and args:
        args = (prepare(args[0]), *args[1:])
    if not isinstance(getattr(callee, "__self__", None), list | dict | set | str):
        kept = 1 if getattr(callee, "__module__", None) in _LIST_EDITORS else 0
        args = (*args[:kept], *map(_argument, args[kept:]))
        keywords = {key: _argument(x) for key, x in keywords.items()}
    return library_calls.call(callee, args, keywords)


def _control(callee: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A call that loops or tests, in a form that a frame can compile. Otherwise NotImplemented."""
    if substitute := sequences.substitute(callee):
        return substitute(*args, **keywords)
    if keywords or not args:
        return NotImplemented
    if type(items := args[0]) is comprehensions.Comprehension and items.is_new:
        return comprehensions.consume(callee, items, args[1:], call, _HOOKS.operation)
    if callee is sum and type(items) is Live and dtypes.kind(items.dtype) in "fc":
        return functools.reduce(operator.add, [*args[1:], items.sum(axis=0)])
    if (callee is any or callee is all) and type(items) in (Tracer, Live) and items.ndim == 1:
        return call(bool, items.any() if callee is any else items.all())
    if callee is bool and len(args) == 1:
        return truth.negation(truth.negation(args[0]))
    return NotImplemented


def _argument(x: Any) -> Any:
    if _is_users(x):
        return functools.update_wrapper(copy, x) if (copy := prepare(x)) is not x else x
    purity.check_draw(x)
    current().recording.outside.saw_use(x)
    if any(_is_users(getattr(type(x), name, None)) for name in _CONVERSIONS):
        current().recording.outside.watch_whole(x)
    if isinstance(x, ValuesView) and any(isinstance(y, _HOLDING_DATA) for y in x):
        x = list(x)
    has_arrays = adoption.is_sequence(x) and any(isinstance(y, _HOLDING_DATA) for y in x)
    return adoption.mapped(adopt, x) if has_arrays else adopt(x)


class _Hooks:
    value = staticmethod(adopt)
    callee = staticmethod(prepare)
    manager = staticmethod(purity.manager)
    negation = staticmethod(truth.negation)
    identity = staticmethod(truth.identity)
    membership = staticmethod(truth.membership)

    def __init__(self, has_frames: bool) -> None:
        self.has_frames = has_frames

    def stub(self, code: types.CodeType) -> types.CodeType | None:
        return running.stub(code, self) if self.has_frames else None

    def variable(self, x: Any) -> Any:
        """What a closure's cell holds."""
        return adopt(patterns.bound(x, "of a closure") if isinstance(x, patterns.Doubtful) else x)

    def subject(self, x: Any) -> Any:
        """Of a `match` on classes."""
        if type(x) is Tracer and x.is_scalar and is_tracing():
            freezing.unfold(x.value)
        return x

    def attribute(self, name: str, used: bool, owner: Any) -> Any:
        owner = adopt(owner)
        if type(owner) is Tracer and name == "dtype":
            return owner.numpy_dtype
        if type(owner) in (Tracer, Number) or not is_tracing():
            return getattr(owner, name)
        if getter := _accessor(owner, name, "fget"):
            return getter()
        try:
            found = getattr(owner, name)
        except AttributeError:
            current().recording.outside.saw_absence(owner, name)
            raise
        current().recording.outside.saw_attribute(owner, name, found, used)
        return adopt(found)

    def item(self, used: bool, pair: tuple[Any, Any]) -> Any:
        container, key = pair
        if type(container) is Tracer or not is_tracing():
            return container[key]
        if used and (found := library_calls.subscript(container, key)):
            return found[0]
        item = self.operation("getitem", pair)
        current().recording.outside.saw_item(container, key, item, used)
        return item

    def store(self, operands: tuple[Any, Any, Any]) -> None:
        value, container, key = operands
        if type(container) is not Tracer and is_tracing():
            if not _is_users(getattr(type(container), "__setitem__", None)):
                purity.check_store(container, is_item=True)
            current().recording.outside.lines.saw_item_store(container, key)
        self.operation("setitem", (container, key, value))

    def set_attribute(self, name: str, operands: tuple[Any, Any]) -> None:
        value, owner = operands
        if is_tracing():
            if setter := _accessor(owner, name, "fset"):
                setter(value)
                return
            purity.check_store(owner, is_item=False)
            current().recording.outside.saw_store(owner, name, value)
        setattr(owner, name, value)

    def assigned(self, name: str, x: Any) -> Any:
        """`x` is a variable's new value."""
        if is_tracing():
            current().recording.outside.lines.saw_store(None, name)
        return x

    def operation(self, name: str, operands: tuple[Any, ...]) -> Any:
        first, *others = operands
        if _ORDINARY.issuperset(map(type, operands)) or not is_tracing():
            return adopt(getattr(operator, f"__{name}__")(*operands))
        methods = _special_methods(name, first, others)
        if not any(_is_users(method) for method, _ in methods):
            if name[0] == "i" and others and hasattr(type(first), f"__{name}__"):
                purity.check_store(first, is_item=True)
            return adopt(getattr(operator, f"__{name}__")(*map(adopt, operands)))
        for method, args in methods:
            found = (prepare(method) if _is_users(method) else method)(*args)
            if found is not NotImplemented:
                return adopt(found)
        raise TypeError(f"unsupported operand types for {name}: {[*map(type, operands)]}")

    def imported(self, name: str, module: Any) -> Any:
        if hasattr(module, name):
            self.attribute(name, True, module)
        return module

    def caught(self, error: BaseException) -> BaseException:
        """NumPy would not have raised it, so a handler that recovers would give another answer."""
        if not (is_tracing() and isinstance(error, Exception)):
            return error
        trace, is_artefact = current(), freezing.is_artefact(error)
        trace.is_noreturn = False
        if trace.region and is_artefact:
            raise regions.declined(error)
        if isinstance(error, TracerError | UnsupportedError) or (
            is_artefact and Speculation.current().is_folded
        ):
            trace.recording.refusals.append(error)
        return error

    def iterator(self, x: Any) -> Any:
        if type(x) in (sequences.Cursor, sequences.Stream):
            return x
        if not (self.has_frames and is_tracing()):
            return self.iterable(x)
        if found := sequences.indexed(x):
            return iter(found)
        is_private = type(x) in (list, tuple, dict, str) or isinstance(x, MappingView)
        return sequences.Stream(iter(self.iterable(x)), is_private)

    def iterable(self, x: Any) -> Any:
        if type(x) is Tracer or not is_tracing() or not np.iterable(x):
            return x
        purity.check_draw(x)
        current().recording.outside.saw_use(x)
        if _is_users(method := getattr(type(x), "__iter__", None)):
            return map(adopt, prepare(method)(x))
        return _paced(x) if type(x) is range else map(adopt, adopt(x))


def _accessor(owner: Any, name: str, which: str) -> Any:
    """The "fget" or "fset" of a property of the user's, ready to call. Otherwise None."""
    cls: Any = type(owner)
    if cls is super:
        cls, owner = super(owner.__thisclass__, owner.__self_class__), owner.__self__
    descriptor = getattr(cls, name, None)
    if isinstance(descriptor, property) and _is_users(function := getattr(descriptor, which)):
        return partial(prepare(function), owner)
    return None


def _special_methods(name: str, x: Any, others: list[Any]) -> list[tuple[Any, tuple[Any, ...]]]:
    """What Python would try for an operator, in order."""
    plain = name[1:] if name[0] == "i" and others else name
    tries = [(x, each, (x, *others)) for each in dict.fromkeys([name, plain])]
    if not name.endswith("item"):
        for y in (y for y in others if type(y) is not type(x)):
            tries.insert(len(tries) - isinstance(y, type(x)), (y, f"r{plain}", (y, x)))
    found = ((getattr(type(owner), f"__{each}__", None), args) for owner, each, args in tries)
    return [(method, args) for method, args in found if method]


def _paced(steps: range) -> Iterator[int]:
    pace, total = Pace(), (steps.stop - steps.start) // steps.step
    for done, step in enumerate(steps):
        pace.check(done, total - done)
        yield step


_HOOKS, _WHOLE_HOOKS = _Hooks(has_frames=True), _Hooks(has_frames=False)


def call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Calls a user's function during a trace."""
    return prepare(function)(*args, **keywords)
