"""The hooks in rewritten code: they adopt arrays, watch what is read, and redirect calls."""

import inspect
import operator
import sys
import types
import weakref
from collections.abc import Iterator, MappingView
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import NbxError, RankError, TracerError, UnsupportedError, is_users
from nbx.internals.typing import Function, Unary
from nbx.tracing import float_errors, freezing, prologue
from nbx.tracing.adoption import adopt, is_known, real
from nbx.tracing.frame import patterns, regions, running, sequences, truth
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import Number
from nbx.tracing.python import (
    attributes,
    holders,
    library_calls,
    patching,
    purity,
    rewrite,
    sameness,
    stand_ins,
    substitutes,
    text,
    world,
)
from nbx.tracing.python.histories import History
from nbx.tracing.python.places import MISSING
from nbx.tracing.python.provenance import COLLECTIONS
from nbx.tracing.python.reflection import class_member, decorating_manager
from nbx.tracing.trace import Pace, current, is_tracing
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback, Unwind

_ITEM_ACCESS = (operator.getitem, operator.setitem, operator.delitem, operator.contains)
_TEXT_METHODS = {"__format__": format, "__repr__": repr, "__str__": str}
# Python takes nothing but a real value from these special methods.
_REAL_RESULTS: dict[str, Unary] = {
    "__array__": np.asarray, "__bool__": bool, "__complex__": complex, "__float__": float,
    "__format__": str, "__index__": operator.index, "__int__": int, "__repr__": str, "__str__": str,
}  # fmt: skip


def prepare(callee: Any, /) -> Any:
    """What to call in place of `callee` during a trace."""
    if not is_tracing():
        return callee
    outside, cls = current().recording.outside, type(callee)
    if outside.is_users(callee):
        if callee.__code__.co_flags & inspect.CO_COROUTINE:
            raise Fallback("it makes a coroutine")  # A trace that dropped it would warn.
        outside.enter(callee)
        function = rewritten(original := patching.original(callee))
        is_generator = original.__code__.co_flags & inspect.CO_GENERATOR
        if is_generator and rewrite.has_handlers(original.__code__):
            return partial(_generator, function)
        return function
    if decorating_manager(callee) is not None:
        return rewritten(callee)
    if cls is attributes.Dispatched or (cls is types.FunctionType and "registry" in vars(callee)):
        return partial(
            _by_type, callee if cls is attributes.Dispatched else attributes.Dispatched(callee)
        )
    if substitute := _SUBSTITUTES.get(id(callee)):
        return substitute
    if any(callee is f for f in rewrite.INTROSPECTIVE):
        return _introspective(callee)
    if cls is types.MethodType and (
        outside.is_users(callee.__func__)
        or library_calls.is_own(callee.__func__)
        or decorating_manager(callee.__func__) is not None
    ):
        return types.MethodType(prepare(callee.__func__), callee.__self__)
    if cls is types.MethodWrapperType and callee.__name__ in substitutes.ATTRIBUTE_ACCESS:
        return partial(substitutes.ATTRIBUTE_ACCESS[callee.__name__], callee.__self__)
    if issubclass(cls, partial):
        keywords = {key: adopt(x) for key, x in callee.keywords.items()}
        return partial(prepare(callee.func), *map(adopt, callee.args), **keywords)
    if issubclass(cls, type) and _is_users_class(callee):
        return callee
    if outside.is_users(attributes.special_method(cls, "__call__")):
        return callee
    if issubclass(cls, np.vectorize):
        return partial(library_calls.call, _HOOKS, np.vectorize.__call__, callee)
    return (
        callee
        if not callable(callee) or library_calls.is_own(callee)
        else partial(library_calls.call, _HOOKS, callee)
    )


def _generator(function: Function, /, *args: object, **keywords: object) -> object:
    """Its `finally` must not outlive the trace, and act on the real state."""
    made = function(*args, **keywords)
    if is_tracing() and type(made) is types.GeneratorType:
        current().generators.append(weakref.ref(made))
    return made


def implicit_call(
    function: types.FunctionType, args: tuple[Any, ...], keywords: dict[str, object]
) -> object:
    """For a special method, or another function that Python or a library calls by itself."""
    name = function.__name__
    if not is_tracing():
        return patching.original(function)(*args, **keywords)
    if (
        name in ("__getattr__", "__getattribute__")
        and args[1].startswith("_")
        and _is_asked_by_nbx()
    ):
        return object.__getattribute__(*args)
    if name == "__exit__" and any(map(_stands_for_pythons, args)):
        raise Fallback("it gives an error that nbx has raised to an `__exit__`")
    found = prepare(function)(*args, **keywords)
    if name not in _REAL_RESULTS or type(found) not in (Tracer, Number, text.Text):
        return found
    try:
        return _REAL_RESULTS[name](found)
    except TracerError:
        raise Fallback(f"Python needs a real value from its `{name}`") from None


def _stands_for_pythons(x: object) -> bool:
    """Whether it is an error that Python would raise too, with another class and text."""
    return isinstance(x, NbxError) and not freezing.is_artefact(x)


def _is_asked_by_nbx() -> bool:
    """The frames between are those of `implicit_call`, the entry and the trampoline."""
    caller = sys._getframe(4)
    return not is_users(caller) and caller.f_globals["__name__"] != attributes.__name__


def _introspective(callee: object) -> object:
    if callee is globals or callee is eval or callee is exec or callee is breakpoint:
        raise Fallback(f"it calls `{callee.__name__}`, which can reach any variable")
    return callee


def _by_type(
    dispatched: attributes.Dispatched, first: object, /, *args: object, **keywords: object
) -> object:
    function, owner = dispatched
    cls, outside = call(type, first), current().recording.outside
    if function in outside or owner is not MISSING:
        chosen = prologue.read(function.dispatch, cls, sees_arrays=False)
    else:
        chosen = function.dispatch(cls)
    return call(chosen if owner is MISSING else chosen.__get__(owner), first, *args, **keywords)


def _is_users_class(cls: type) -> bool:
    """Whether all the code that makes an instance is the user's, or Python's own."""
    outside = current().recording.outside
    if not outside.is_users_class(cls):
        return False
    if outside.is_users(class_member(cls, "__del__")):
        raise Fallback(f"it makes a {cls.__name__}, which has a `__del__`")
    if id(cls) not in outside.local_classes:
        outside.note(cls)
    return outside.is_transparent(cls) or outside.is_users(class_member(cls, "__init__"))


def rewritten(function: types.FunctionType) -> types.FunctionType:
    """A copy whose code goes through the hooks."""
    code = rewrite.rewritten(function.__code__, _HOOKS if freezing.has_frames() else _WHOLE_HOOKS)
    return function if code is function.__code__ else patching.copied(function, code)


class _Hooks(rewrite.Hooks):
    value = staticmethod(adopt)
    callee = staticmethod(prepare)
    identity = staticmethod(truth.identity)

    def __init__(self, has_frames: bool) -> None:
        self.has_frames = has_frames

    def stub(self, code: types.CodeType) -> types.CodeType | None:
        return running.stub(code, self) if self.has_frames else None

    def entering(self, code: types.CodeType) -> None:
        if is_tracing() and rewrite.has_handlers(code):
            current().recording.checks.need_python = True

    # Variables and attributes

    def global_(self, name: str, x: object) -> object:
        return _variable((id(sys._getframe(2).f_globals), name), x)

    def variable(self, pair: tuple[object, types.CellType]) -> object:
        x, cell = pair
        if isinstance(x, patterns.Doubtful):
            x = patterns.bound(x, "of a closure")
        return _variable((id(cell), ""), x)

    def storing(self, place: str | types.CellType) -> None:
        if not is_tracing():
            return
        key = (id(sys._getframe(2).f_globals), place) if type(place) is str else (id(place), "")
        if found := current().recording.outside.places.get(key):
            found.set(found.value)

    def module(self, x: object) -> object:
        if is_tracing():
            if not isinstance(x, types.ModuleType):
                raise Fallback("it imports an object that is not a module")
            current().recording.outside.watch_module(x)
        return x

    def imported(self, name: str, module: object) -> object:
        if is_tracing() and isinstance(module, types.ModuleType):
            attributes.expose(module, name)
        return module

    def attribute(self, name: str, owner: object) -> object:
        owner = adopt(owner)
        if not is_tracing():
            return getattr(owner, name)
        if name == "__traceback__":
            raise Fallback("it uses a traceback, which would show the trace")
        if name == "metadata" and isinstance(owner, np.dtype):
            raise Fallback("it reads a dtype's metadata, which a trace does not keep")
        if name[:1] == "_":
            stand_ins.require_same(owner, name)
        if not type(owner).__module__.startswith("nbx."):
            holders.require_current(owner)
            return adopt(attributes.get(owner, name))
        if isinstance(owner, NbxError):
            raise Fallback("it looks into an error that it has caught")
        if name in _TEXT_METHODS and type(owner) in (Tracer, Number):
            return partial(call, _TEXT_METHODS[name], owner)
        if name == "__class__":
            return call(type, owner)
        found = (stand_ins.attribute if type(owner) in stand_ins.TYPES else getattr)(owner, name)
        return owner.numpy_dtype if type(owner) is Tracer and name == "dtype" else adopt(found)

    def set_attribute(self, name: str, operands: tuple[object, object]) -> None:
        value, owner = operands
        if is_tracing():
            attributes.set_(adopt(owner), name, value, call)
        else:
            setattr(owner, name, value)

    def delete_attribute(self, name: str, owner: object) -> None:
        attributes.set_(owner, name, MISSING, call) if is_tracing() else delattr(owner, name)

    # Operators

    def operation(self, function: Function, operands: tuple[object, ...]) -> object:
        first = operands[0]
        if function is operator.setitem and type(first) is Tracer:
            float_errors.check_cast(operands[2], first.dtype)
        if function is operator.getitem and type(first) is Tracer and is_tracing():
            stand_ins.require_items(first)
        if isinstance(first, COLLECTIONS) and is_tracing():
            sameness.check_call(function, operands)
        is_lookup = function is operator.getitem and type(first) is not Tracer and is_tracing()
        if is_lookup and (chosen := library_calls.subscript(*operands)):
            return chosen[0]
        if library_calls.ORDINARY.issuperset(map(type, operands)) or not is_tracing():
            return float_errors.sized(adopt(function(*operands)))
        holders.require_current(*operands)
        if function is operator.mod and type(first) is str:
            return text.made(function, operands)
        outside, is_item = current().recording.outside, function in _ITEM_ACCESS
        for x in operands[:1] if is_item else operands:
            outside.hand_over(x)
            method = attributes.special_method(type(x), f"__{function.__name__.rstrip('_')}__")
            if outside.is_opaque(x) and not outside.is_users(method):
                if (found := world.call(function, operands, {})) is not NotImplemented:
                    return found
                break
        if _writes(function, first):
            holders.require_own(first)
            purity.check_store(first, is_item=True)
            _require_storable(first, operands[-1])
        if type(first) is str:
            text.require_real(operands if is_item else ())
        return adopt(function(*map(adopt, operands)))

    def tested(self, x: object) -> object:
        if type(x) in library_calls.ORDINARY or not is_tracing():
            return x
        holders.require_current(x)
        if library_calls.has_own_truth(x):
            return call(class_member(type(x), "__bool__"), x)
        return library_calls.call(_HOOKS, bool, x) if _has_opaque_truth(x) else x

    def inspected(self, x: object) -> object:
        if type(x) in library_calls.ORDINARY or not is_tracing():
            return x
        if current().recording.outside.is_opaque(x):
            raise Fallback(f"Python looks into a {type(x).__name__}, which is a library's")
        holders.show(x)
        if type(x) is History or type(x) is sequences.Range:
            x.refuse()
        return x

    def negation(self, x: object) -> object:
        return truth.negation(self.tested(x))

    def membership(self, is_negated: bool, pair: tuple[object, object]) -> object:
        if type(pair[1]) in (Tracer, tuple, list, set, frozenset):
            return truth.membership(is_negated, pair)
        return super().membership(is_negated, pair)

    # Control

    def caught(self, error: BaseException) -> BaseException:
        """NumPy would not have raised it, so a handler that recovers would give another answer."""
        if isinstance(error, Unwind):
            raise error
        if not (is_tracing() and isinstance(error, Exception)):
            return error
        trace, is_artefact = current(), freezing.is_artefact(error)
        trace.is_noreturn = trace.has_placeholder = False
        world.Caught.current().add(error)
        if trace.region and is_artefact:
            raise regions.declined(error)
        if isinstance(error, TracerError | UnsupportedError) or (
            is_artefact and Speculation.current().is_folded
        ):
            trace.recording.refusals.append(error)
        elif is_artefact and isinstance(error, NbxError) and type(error) is not RankError:
            reason = "it catches an error that Python might not have raised"
            trace.recording.refusals.append(Fallback(reason, error.location, error))
        return error

    def manager(self, x: object) -> object:
        if not is_tracing():
            return x
        outside = current().recording.outside
        if outside.is_opaque(x) and not outside.is_users(class_member(type(x), "__enter__")):
            return world.Managed(x, call)
        purity.check_manager(x)
        return x

    def iterator(self, x: object) -> object:
        if type(x) in (sequences.Cursor, sequences.Stream):
            return x
        if not (self.has_frames and is_tracing()):
            return self.iterable(x)
        if found := sequences.indexed(x):
            return iter(found)
        is_private = type(x) in (list, tuple, dict, str) or isinstance(x, MappingView)
        return sequences.Stream(iter(self.iterable(x)), is_private)

    def iterable(self, x: object) -> Any:
        if type(x) is Tracer or not is_tracing():
            return x
        outside = current().recording.outside
        if outside.is_opaque(x) and not outside.is_users(class_member(type(x), "__iter__")):
            return world.iterate(x, call)
        outside.hand_over(x)
        return _paced(x) if type(x) is range else map(adopt, holders.items(adopt(x)))


def _variable(key: tuple[int, str], x: object) -> object:
    """`x` is what a global or a cell really holds."""
    place = current().recording.outside.places.get(key) if is_tracing() else None
    return adopt(place.initial if place and place.is_variable and not place.is_stored else x)


def _has_opaque_truth(x: object) -> bool:
    has_truth = hasattr(type(x), "__bool__") or hasattr(type(x), "__len__")
    return has_truth and current().recording.outside.is_opaque(x)


def _writes(function: Function, first: object) -> bool:
    name = function.__name__
    is_in_place = name[0] == "i" and name != "invert" and hasattr(type(first), f"__{name}__")
    return is_in_place or function in (operator.setitem, operator.delitem)


def _require_storable(owner: object, x: object) -> None:
    """NumPy takes a tracer that is put in a record, a time or text for a sequence."""
    is_opaque = isinstance(owner, np.ndarray | np.void) and owner.dtype.kind in "mMSUV"
    if is_opaque and adopt(owner) is owner and not is_known(real(x)):
        raise Fallback("it stores a traced value in an array of records, times or text")


def _paced(steps: range) -> Iterator[int]:
    pace, total = Pace(), (steps.stop - steps.start) // steps.step
    for done, step in enumerate(steps):
        pace.check(done, total - done)
        yield step


_HOOKS: _Hooks = _Hooks(has_frames=True)
_WHOLE_HOOKS = _Hooks(has_frames=False)
_SUBSTITUTES = substitutes.table(_HOOKS)
call = _HOOKS.call
