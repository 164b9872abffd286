"""The hooks in rewritten code: they adopt arrays, watch what is read, and redirect calls."""

import bisect
import builtins
import dataclasses
import functools
import heapq
import operator
import sys
import types
import warnings
from collections.abc import Callable, Iterator, MappingView, Sized, ValuesView
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import NbxError, RankError, TracerError, UnsupportedError, is_users
from nbx.internals.typing import Args, Function, Keywords
from nbx.tracing import adoption, dispatch, float_errors, freezing, long_lists, prologue
from nbx.tracing.adoption import adopt
from nbx.tracing.frame import comprehensions, patterns, regions, running, sequences, truth
from nbx.tracing.freezing import Speculation
from nbx.tracing.journal import owner_of
from nbx.tracing.number import Number
from nbx.tracing.python import (
    attributes,
    copying,
    holders,
    library_calls,
    patching,
    purity,
    rewrite,
    stand_ins,
    text,
    world,
)
from nbx.tracing.python.histories import History
from nbx.tracing.python.outside import class_member
from nbx.tracing.python.places import MISSING
from nbx.tracing.python.provenance import CONTAINERS
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import Pace, current, is_tracing
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback, Unwind

_ORDINARY = frozenset({Tracer, Number, int, float, complex, bool, slice, tuple})
_HOLDING_DATA = (np.ndarray, adoption.DeviceBacked, list, tuple)
# These change the list that they are given first, so a copy of it would not do.
_LIST_EDITORS = (heapq.heappush.__module__, bisect.insort.__module__)
_ITEM_ACCESS = (operator.getitem, operator.setitem, operator.delitem, operator.contains)
_TEXT_METHODS = {"__format__": format, "__repr__": repr, "__str__": str}
# Python takes nothing but a real value from these special methods.
_REAL_RESULTS: dict[str, Callable[[Any], object]] = {
    "__array__": np.asarray, "__bool__": bool, "__complex__": complex, "__float__": float,
    "__format__": str, "__index__": operator.index, "__int__": int, "__repr__": str, "__str__": str,
}  # fmt: skip


def prepare(callee: Any, /) -> Any:
    """What to call in place of `callee` during a trace."""
    if not is_tracing():
        return callee
    outside, cls = current().recording.outside, type(callee)
    if outside.is_users(callee):
        outside.enter(callee)
        return rewritten(patching.original(callee))
    if cls is attributes.Dispatched or (cls is types.FunctionType and "registry" in vars(callee)):
        return partial(
            _by_type, callee if cls is attributes.Dispatched else attributes.Dispatched(callee)
        )
    if substitute := _SUBSTITUTES.get(id(callee)):
        return substitute
    if any(callee is f for f in rewrite.INTROSPECTIVE):
        return _introspective(callee)
    if cls is types.MethodType and (outside.is_users(callee.__func__) or _is_own(callee.__func__)):
        return types.MethodType(prepare(callee.__func__), callee.__self__)
    if cls is types.MethodWrapperType and callee.__name__ in _ATTRIBUTE_ACCESS:
        return partial(_ATTRIBUTE_ACCESS[callee.__name__], callee.__self__)
    if issubclass(cls, partial):
        keywords = {key: adopt(x) for key, x in callee.keywords.items()}
        return partial(prepare(callee.func), *map(adopt, callee.args), **keywords)
    if issubclass(cls, type) and _is_users_class(callee):
        return callee
    if outside.is_users(class_member(cls, "__call__")):
        return callee
    if issubclass(cls, np.vectorize):
        return partial(_call_library, np.vectorize.__call__, callee)
    return callee if not callable(callee) or _is_own(callee) else partial(_call_library, callee)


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
    found = prepare(function)(*args, **keywords)
    if name not in _REAL_RESULTS or type(found) not in (Tracer, Number, text.Text):
        return found
    try:
        return _REAL_RESULTS[name](found)
    except TracerError:
        raise Fallback(f"Python needs a real value from its `{name}`") from None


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


def _length(x: Sized, /) -> object:
    if isinstance(x, adoption.Unsized | History):
        return x.length()
    if type(x) is Tracer and x.shape:
        return x.shape[0]  # It may be symbolic, which `len` does not allow.
    return _call_library(len, x) if current().recording.outside.is_opaque(x) else len(x)


def _variables(*args: object) -> object:
    return _HOOKS.attribute("__dict__", *args) if args else sys._getframe(1).f_locals


def _names(*args: object) -> list[str]:
    if not args:
        return sorted(sys._getframe(1).f_locals)
    if type(args[0]) in stand_ins.TYPES:
        return dir(call(type, args[0]))
    if args[0] in (outside := current().recording.outside):
        outside.expose(args[0])
    return dir(*args)


def _replace(x: Any, /, **changes: object) -> object:
    """The class is called through the hooks, for the sake of its `__post_init__`."""
    names = [field.name for field in dataclasses.fields(x) if field.init]
    kept = {name: _HOOKS.attribute(name, x) for name in names if name not in changes}
    return call(type(x), **kept, **changes)


def _get_attribute(owner: object, name: str, *default: object) -> object:
    text.require_real([name])
    try:
        return _HOOKS.attribute(name, owner)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _has_attribute(owner: object, name: str) -> bool:
    if type(owner).__module__.startswith("nbx."):
        return _call_library(hasattr, owner, name)
    return _get_attribute(owner, name, MISSING) is not MISSING


def _build_class(*args: Any, **keywords: Any) -> type:
    """A class's body reads its globals through no hook."""
    freezing.freeze([freezing.VARIABLES])
    made = builtins.__build_class__(*args, **keywords)
    current().recording.outside.local_classes[id(made)] = made
    return made


def _of_error(function: Callable[[], object]) -> object:
    if isinstance(sys.exception(), NbxError):
        raise Fallback("it looks into an error that it has caught")
    return _call_library(function)


def _set_errors(*_: object, **__: object) -> None:
    raise Fallback("it changes NumPy's settings for ufuncs; use `np.errstate`")


def _filter_warnings(function: Function, /, *args: object, **keywords: object) -> object:
    """Compiled code gives no floating-point warnings, so none of them would be raised."""
    if (args[0] if args else keywords.get("action")) == "error":
        raise Fallback("it turns warnings into errors; use `np.errstate`")
    if keywords.get("record"):
        raise Fallback("it records warnings")
    return _call_library(function, *args, **keywords)


_FILTERS = (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings)
_ATTRIBUTE_ACCESS: dict[str, Function] = {
    "__getattribute__": lambda owner, name: adopt(attributes.lookup(owner, name)),
    "__setattr__": attributes.store,
    "__delattr__": lambda owner, name: attributes.store(owner, name, MISSING),
}
_ORIGINALS: dict[object, Function] = {
    len: _length,
    vars: _variables,
    dir: _names,
    getattr: _get_attribute,
    hasattr: _has_attribute,
    setattr: lambda owner, name, x: _HOOKS.set_attribute(name, (x, owner)),
    delattr: lambda owner, name: _HOOKS.delete_attribute(name, owner),
    dataclasses.replace: _replace,
    builtins.__build_class__: _build_class,
    **{function: partial(_of_error, function) for function in (sys.exc_info, sys.exception)},
    **dict.fromkeys((np.seterr, np.seterrcall, np.setbufsize), _set_errors),
    **{function: partial(_filter_warnings, function) for function in _FILTERS},
    **{vars(object)[name]: function for name, function in _ATTRIBUTE_ACCESS.items()},
    **copying.SUBSTITUTES,
}
# By id, since not every callable can be hashed.
_SUBSTITUTES = {id(original): substitute for original, substitute in _ORIGINALS.items()}


def _is_own(callee: object) -> bool:
    """Whether it is part of nbx, or a function that nbx has transformed."""
    module = str(getattr(callee, "__module__", ""))
    return module.startswith("nbx.") or hasattr(type(callee), "__nbx__")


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


def _has_frames() -> bool:
    return freezing.FRAMES not in current().recording.frozen


def follow(function: Any) -> Callable[..., Any]:
    """For one of nbx's own functions, so that its loops are compiled as the user's are."""
    return rewritten(function)


def rewritten(function: types.FunctionType) -> types.FunctionType:
    """A copy whose code goes through the hooks."""
    code = rewrite.rewritten(function.__code__, _HOOKS if _has_frames() else _WHOLE_HOOKS)
    return function if code is function.__code__ else patching.copied(function, code)


def _call_library(callee: Function, /, *args: object, **keywords: object) -> Any:
    if not purity.holds(callee):
        holders.require_current(callee, owner_of(callee), *purity.within((*args, keywords)))
    if _has_frames() and (found := _control(callee, args, keywords)) is not NotImplemented:
        return found
    if (found := text.call(callee, args, keywords, call)) is not NotImplemented:
        return found
    if (found := long_lists.call(callee, args, keywords, _call_library)) is not NotImplemented:
        return found
    if callee is print:
        args = tuple(call(str, x) if text.has_own_text(type(x)) else x for x in args)
    if callee is bool and len(args) == 1 and _has_own_truth(args[0]):
        return call(bool, _HOOKS.tested(args[0]))
    if text.Text in map(type, given := (*args, *keywords.values())) and not purity.takes_text(
        callee
    ):
        text.require_real(given)
    if (found := world.call(callee, args, keywords)) is not NotImplemented:
        return found
    purity.check_call(callee)
    trace = current()
    before = trace.recording.placeholders
    try:
        found = _call_pure(callee, args, keywords)
    except TypeError:
        if not purity.needs_real_values(callee):
            raise
        raise Fallback(f"`{getattr(callee, '__name__', callee)}` needs real values") from None
    if trace.recording.placeholders != before:
        trace.has_placeholder = True
    return found


def _call_pure(callee: Any, args: tuple[Any, ...], keywords: dict[str, object]) -> Any:
    """Libraries call what they are given without passing through any hook."""
    if callee is operator.getitem and args and type(args[0]) is Tracer:
        stand_ins.require_items(args[0])
    if callee is range:
        return range(*args, **keywords)
    if callee is bytes and args and type(args[0]) is Tracer and args[0].shape:
        return args[0].tobytes()
    if callee is np.datetime64 and args and type(args[0]) is str and args[0] in ("now", "today"):
        return prologue.read(callee, *args, sees_arrays=False)
    if (callee is isinstance or callee is type) and len(args) in (1, 2):
        current().recording.outside.watch_class_of(*args)
    current().recording.outside.hand_over(owner_of(callee))
    if any(
        type(x) in (operator.attrgetter, operator.methodcaller)
        for x in (callee, *args, *keywords.values())
    ):
        return _call_with_getters(callee, args, keywords)
    if any(callee is f for f in world.HIGHER_ORDER) and args:
        args = (prepare(args[0]), *map(_argument, args[1:]))
    elif (
        not isinstance(getattr(callee, "__self__", None), (*CONTAINERS, str))
        or callee.__name__ == "sort"
    ):
        kept = 1 if getattr(callee, "__module__", None) in _LIST_EDITORS else 0
        if kept and callee.__name__.startswith(("heap", "insort")):
            _require_known_order(callee, args)
        convert = adopt if purity.holds(callee) else _argument
        args = (*args[:kept], *map(convert, args[kept:]))
        keywords = {key: convert(x) for key, x in keywords.items()}
    return library_calls.call(callee, args, keywords)


def _require_known_order(callee: Function, args: tuple[object, ...]) -> None:
    """Each order of the items would be a path, and the next call would start from a new list."""
    is_kept = bool(args) and args[0] in current().recording.outside
    if is_kept and not adoption.is_known(args):
        raise Fallback(f"`{callee.__name__}` orders a list from outside by the data")


def _call_with_getters(callee: object, args: Args, keywords: Keywords) -> object:
    """`attrgetter` and `methodcaller` would look into an object through no hook."""

    def hooked(x: Any) -> Any:
        if type(x) not in (operator.attrgetter, operator.methodcaller):
            return x
        make, given = x.__reduce__()[:2]
        if type(x) is operator.attrgetter:
            paths = [name.split(".") for name in given]
            get = lambda y: [functools.reduce(_get_attribute, path, y) for path in paths]  # noqa: E731
            return lambda y: tuple(get(y)) if len(paths) > 1 else get(y)[0]
        name, *rest = list(getattr(make, "args", ())) + list(given)
        return lambda y: call(_get_attribute(y, name), *rest, **getattr(make, "keywords", {}))

    return call(hooked(callee), *map(hooked, args), **{k: hooked(x) for k, x in keywords.items()})


def _control(callee: Any, args: tuple[Any, ...], keywords: dict[str, object]) -> object:
    """A call that loops or tests, in a form that a frame can compile. Otherwise NotImplemented."""
    if substitute := sequences.substitute(callee):
        return substitute(*args, **keywords)
    if keywords or not args:
        return NotImplemented
    if type(items := args[0]) is comprehensions.Comprehension and items.is_new:
        return comprehensions.consume(callee, items, args[1:], call, _HOOKS.operation)
    if callee is sum and type(items) is Live:
        return dispatch.FUNCTIONS["sum"](*args)
    if (callee is any or callee is all) and type(items) in (Tracer, Live) and items.ndim == 1:
        return call(bool, items.any() if callee is any else items.all())
    if callee is bool and len(args) == 1 and type(items) in _ORDINARY:
        return truth.negation(truth.negation(items))
    return NotImplemented


def _argument(x: Any) -> object:
    if type(x) in _ORDINARY and type(x) is not tuple:
        return x
    if type(x) is History:
        x.refuse()
    if type(x) is not types.SimpleNamespace:
        current().recording.outside.hand_over(x)
    if callable(x) and not isinstance(x, type):
        return _callback(x)
    if isinstance(x, ValuesView) and any(isinstance(y, _HOLDING_DATA) for y in x):
        x = list(x)
    has_arrays = adoption.is_sequence(x) and any(isinstance(y, _HOLDING_DATA) for y in x)
    return adoption.mapped(adopt, x) if has_arrays else adopt(x)


def _callback(x: Any) -> object:
    outside = current().recording.outside
    function = x.func if type(x) is partial else x
    function = function.__func__ if type(function) is types.MethodType else function
    if outside.is_users(function):
        is_bare = (copy := prepare(x)) is not x and x is function
        return functools.update_wrapper(copy, x) if is_bare else copy
    is_followed = _is_own(function) or outside.is_users_class(type(function))
    if not is_followed and (outside.is_opaque(owner_of(x)) or not purity.is_pure(function)):
        raise Fallback("it gives a library a function that may have effects")
    return x


def _has_own_truth(x: object) -> bool:
    return current().recording.outside.is_users(class_member(type(x), "__bool__"))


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
        if is_tracing() and sys.modules.get(name := getattr(x, "__name__", "")) is x:
            current().recording.outside.watch(("module", name), lambda: sys.modules.get(name) is x)
        return x

    def imported(self, name: str, module: object) -> object:
        if is_tracing() and isinstance(module, types.ModuleType):
            attributes.expose(module, name)
        return module

    def attribute(self, name: str, owner: object) -> Any:
        owner = adopt(owner)
        if not is_tracing():
            return getattr(owner, name)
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
        is_lookup = function is operator.getitem and type(first) is not Tracer and is_tracing()
        if is_lookup and (chosen := library_calls.subscript(*operands)):
            return chosen[0]
        if _ORDINARY.issuperset(map(type, operands)) or not is_tracing():
            return float_errors.sized(adopt(function(*operands)))
        holders.require_current(*operands)
        if function is operator.mod and type(first) is str:
            return text.made(function, operands)
        outside, is_item = current().recording.outside, function in _ITEM_ACCESS
        for x in operands[:1] if is_item else operands:
            outside.hand_over(x)
            is_own = outside.is_users(class_member(type(x), f"__{function.__name__.rstrip('_')}__"))
            if outside.is_opaque(x) and not is_own:
                if (found := world.call(function, operands, {})) is not NotImplemented:
                    return found
                break
        if _writes(function, first):
            purity.check_store(first, is_item=True)
        if type(first) is str:
            text.require_real(operands if is_item else ())
        return adopt(function(*map(adopt, operands)))

    def tested(self, x: object) -> object:
        if type(x) in _ORDINARY or not is_tracing():
            return x
        holders.require_current(x)
        if _has_own_truth(x):
            return call(class_member(type(x), "__bool__"), x)
        return _call_library(bool, x) if _has_opaque_truth(x) else x

    def inspected(self, x: object) -> object:
        if is_tracing() and current().recording.outside.is_opaque(x):
            raise Fallback(f"Python looks into a {type(x).__name__}, which is a library's")
        if type(x) is History:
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


def _paced(steps: range) -> Iterator[int]:
    pace, total = Pace(), (steps.stop - steps.start) // steps.step
    for done, step in enumerate(steps):
        pace.check(done, total - done)
        yield step


_HOOKS: _Hooks = _Hooks(has_frames=True)
_WHOLE_HOOKS = _Hooks(has_frames=False)


def call(function: object, /, *args: object, **keywords: object) -> Any:
    """Calls a user's function during a trace."""
    return prepare(function)(*args, **keywords)
