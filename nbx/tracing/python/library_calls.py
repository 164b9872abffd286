"""What becomes of a call from the user's code into NumPy, Python or any other library."""

import abc
import bisect
import collections
import dataclasses
import functools
import heapq
import operator
import struct
import types
from collections.abc import Hashable, Iterator, Sequence, ValuesView
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import NbxError
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir import dtypes
from nbx.tracing import adoption, advice, convert, dispatch, freezing, long_lists, prologue, tracer
from nbx.tracing.adoption import adopt
from nbx.tracing.frame import comprehensions, sequences, truth
from nbx.tracing.journal import module_of, owner_of
from nbx.tracing.number import Number, is_scalar
from nbx.tracing.python import holders, purity, sameness, stand_ins, text, world
from nbx.tracing.python.histories import History
from nbx.tracing.python.provenance import CONTAINERS
from nbx.tracing.python.reflection import class_member
from nbx.tracing.python.rewrite import Hooks
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import orders
from nbx.tracing.views.memory_maps import MemoryMaps

ORDINARY = frozenset({Tracer, Number, int, float, complex, bool, slice, tuple})
_HOLDING_DATA = (np.ndarray, adoption.DeviceBacked, list, tuple)
# These change the list that they are given first, so a copy of it would not do.
_LIST_EDITORS = (heapq.heappush.__module__, bisect.insort.__module__)
# Their results must be the same on every trace.
_UNINITIALISED: dict[object, object] = {np.empty: np.zeros}
# These take any objects as they are.
_GENERIC = frozenset(
    """bisect builtins collections contextlib copy dataclasses functools heapq
    itertools operator""".split()
)
_CLASS_MAKERS = (collections.namedtuple, dataclasses.make_dataclass, types.new_class)
_HASHABLE = (type, types.FunctionType, types.BuiltinFunctionType, type(np.sum))


def call(hooks: Hooks, callee: Function, /, *args: object, **keywords: object) -> Any:
    purity.require_replayable(callee, keywords)
    if not purity.holds(callee):
        holders.require_current(callee, owner_of(callee), *purity.within((*args, keywords)))
    if (found := _control(hooks, callee, args, keywords)) is not NotImplemented:
        return found
    if (found := text.call(callee, args, keywords, hooks.call)) is not NotImplemented:
        return found
    found = long_lists.call(callee, args, keywords, partial(call, hooks))
    if found is not NotImplemented:
        return found
    if callee is print:
        args = tuple(hooks.call(str, x) if text.has_own_text(type(x)) else x for x in args)
    if callee is bool and len(args) == 1 and has_own_truth(args[0]):
        return hooks.call(bool, hooks.tested(args[0]))
    given = (*args, *keywords.values())
    if text.Text in map(type, given) and not purity.takes_text(callee):
        text.require_real(given)
    if (found := world.call(callee, args, keywords)) is not NotImplemented:
        return found
    purity.check_call(callee)
    trace = current()
    before = trace.recording.placeholders
    try:
        found = _call_pure(hooks, callee, args, keywords)
    except (TypeError, struct.error):
        if not purity.needs_real_values(callee):
            raise
        raise Fallback(f"`{getattr(callee, '__name__', callee)}` needs real values") from None
    if _makes_class(callee, args):
        trace.recording.outside.local_classes[id(found)] = found
    if trace.recording.placeholders != before:
        trace.has_placeholder = True
    return found


def _makes_class(callee: Function, args: Args) -> bool:
    return (callee is type and len(args) == 3) or any(callee is f for f in _CLASS_MAKERS)


def _call_pure(hooks: Hooks, callee: Function, args: tuple[Any, ...], keywords: Keywords) -> object:
    """Libraries call what they are given without passing through any hook."""
    if callee is operator.getitem and args and type(args[0]) is Tracer:
        stand_ins.require_items(args[0])
    if callee is operator.length_hint and args:
        stand_ins.require_unseen(args[0])
    if callee is iter and len(args) == 1 and adoption.is_stand_in(args[0]):
        return args[0] if hasattr(type(args[0]), "__next__") else iter(args[0])
    if callee is range:
        return callee(*args, **keywords)
    if callee is bytes and args and type(args[0]) is Tracer and args[0].shape:
        return args[0].tobytes()
    if callee is np.datetime64 and args and type(args[0]) is str and args[0] in ("now", "today"):
        return prologue.read(callee, *args, sees_arrays=False)
    if (callee is isinstance or callee is type) and len(args) in (1, 2):
        current().recording.outside.watch_class_of(*args)
    if callee is issubclass and args[1:] and any(map(_is_abstract, purity.within(args[1:]))):
        current().recording.outside.watch_registrations()
    if module_of(callee) == functools.__name__:
        _require_own_function(callee, args)
    sameness.check_call(callee, args)
    current().recording.outside.hand_over(owner_of(callee))
    if any(
        type(x) in (operator.attrgetter, operator.methodcaller)
        for x in (callee, *args, *keywords.values())
    ):
        return _call_with_getters(hooks, callee, args, keywords)
    if any(callee is f for f in world.HIGHER_ORDER) and args:
        args = (hooks.callee(args[0]), *(_argument(hooks, x) for x in args[1:]))
    elif (
        not isinstance(getattr(callee, "__self__", None), (*CONTAINERS, str))
        or callee.__name__ == "sort"
    ):
        kept = 1 if getattr(callee, "__module__", None) in _LIST_EDITORS else 0
        if kept and callee.__name__.startswith(("heap", "insort")):
            _require_known_order(callee, args)
        convert = adopt if purity.holds(callee) else partial(_argument, hooks)
        args = (*args[:kept], *map(convert, args[kept:]))
        keywords = {key: convert(x) for key, x in keywords.items()}
    found = sameness.with_checked_keys(callee, keywords, partial(_dispatch, callee, args))
    if MemoryMaps.current().inputs and str(getattr(callee, "__module__", "")).startswith("numpy"):
        return stand_ins.classed(getattr(callee, "__name__", ""), found, args, keywords)
    return found


def _is_abstract(x: object) -> bool:
    return isinstance(x, abc.ABCMeta | types.UnionType)


def _require_own_function(callee: Function, args: Args) -> None:
    """`update_wrapper` changes its first argument, and `register` the function that has it."""
    name = getattr(callee, "__name__", "")
    changed = {"update_wrapper": args[:1], "register": [callee]}.get(name, ())
    if any(x in current().recording.outside for x in changed):
        raise Fallback(f"`{name}` changes a function that is outside it")


def _require_known_order(callee: Function, args: tuple[object, ...]) -> None:
    """Each order of the items would be a path, and the next call would start from a new list."""
    if args and type(args[0]) is History:
        args[0].refuse()
    is_kept = bool(args) and args[0] in current().recording.outside
    if is_kept and not adoption.is_known(args):
        raise Fallback(f"`{callee.__name__}` orders a list from outside by the data")


def _call_with_getters(hooks: Hooks, callee: object, args: Args, keywords: Keywords) -> object:
    """`attrgetter` and `methodcaller` would look into an object through no hook."""
    attribute = hooks.callee(getattr)

    def hooked(x: Any) -> Any:
        if type(x) not in (operator.attrgetter, operator.methodcaller):
            return x
        make, given = x.__reduce__()[:2]
        if type(x) is operator.attrgetter:
            paths = [name.split(".") for name in given]
            get = lambda y: [functools.reduce(attribute, path, y) for path in paths]  # noqa: E731
            return lambda y: tuple(get(y)) if len(paths) > 1 else get(y)[0]
        name, *rest = list(getattr(make, "args", ())) + list(given)
        return lambda y: hooks.call(attribute(y, name), *rest, **getattr(make, "keywords", {}))

    return hooks.call(
        hooked(callee), *map(hooked, args), **{k: hooked(x) for k, x in keywords.items()}
    )


def _control(hooks: Hooks, callee: Function, args: tuple[Any, ...], keywords: Keywords) -> object:
    """A call that loops or tests, in a form that a frame can compile. Otherwise NotImplemented."""
    if not freezing.has_frames():
        return NotImplemented
    if substitute := sequences.substitute(callee):
        return substitute(*args, **keywords)
    if keywords or not args:
        return NotImplemented
    if type(items := args[0]) is comprehensions.Comprehension and items.is_new:
        return comprehensions.consume(callee, items, args[1:], hooks.call, hooks.operation)
    if callee is sum and type(items) is Live:
        return dispatch.FUNCTIONS["sum"](*args)
    if (callee is any or callee is all) and type(items) in (Tracer, Live) and items.ndim == 1:
        return hooks.call(bool, items.any() if callee is any else items.all())
    if callee is bool and len(args) == 1 and type(items) in ORDINARY:
        return truth.negation(truth.negation(items))
    return NotImplemented


def _argument(hooks: Hooks, x: object) -> object:
    if type(x) in ORDINARY and type(x) is not tuple:
        return x
    if type(x) is History:
        x.refuse()
    if type(x) is not types.SimpleNamespace:
        current().recording.outside.hand_over(x)
    if callable(x) and not isinstance(x, type):
        return _callback(hooks, x)
    if isinstance(x, ValuesView) and any(isinstance(y, _HOLDING_DATA) for y in x):
        x = list(x)
    has_arrays = adoption.is_sequence(x) and any(isinstance(y, _HOLDING_DATA) for y in x)
    return adoption.mapped(adopt, x) if has_arrays else adopt(x)


def _callback(hooks: Hooks, x: Function) -> object:
    outside = current().recording.outside
    function = x.func if isinstance(x, partial) else x
    function = function.__func__ if type(function) is types.MethodType else function
    if outside.is_users(function):
        is_bare = (copy := hooks.callee(x)) is not x and x is function
        return functools.update_wrapper(copy, x) if is_bare else copy
    is_followed = is_own(function) or outside.is_users_class(type(function))
    if not is_followed and (outside.is_opaque(owner_of(x)) or not purity.is_pure(function)):
        raise Fallback("it gives a library a function that may have effects")
    return x


def has_own_truth(x: object) -> bool:
    return current().recording.outside.is_users(class_member(type(x), "__bool__"))


def is_own(callee: object) -> bool:
    """Whether it is part of nbx, or a function that nbx has transformed."""
    module = str(getattr(callee, "__module__", ""))
    return module.startswith("nbx.") or hasattr(type(callee), "__nbx__")


def _dispatch(callee: Any, args: Args, keywords: Keywords) -> object:
    owner = getattr(callee, "__self__", None)
    if adapter := dispatch.adapted(callee):
        return adapter(*args, **keywords)
    if (array := adopt(owner)) is not owner:
        return getattr(array, callee.__name__)(*args, **keywords)
    if isinstance(callee, np.ufunc) or isinstance(owner, np.ufunc):
        return _call_ufunc(callee, args, keywords)
    if isinstance(callee, np.poly1d):
        return dispatch.function(np.polyval, [callee, *args], keywords)
    if isinstance(callee, _HASHABLE) or type(callee).__module__ == "uarray":  # As in `scipy.fft`.
        callee = _UNINITIALISED.get(callee, callee)
        if callee in dispatch.BUILTINS:
            return dispatch.BUILTINS[callee](*args, **keywords)
        if callee in dispatch.FUNCTIONS and not _is_generic(callee):
            run = partial(dispatch.function, callee, args, keywords)
            return orders.call(callee.__name__, run, args, keywords)
    if callee is np.ndarray and len(args) < 3 and "buffer" not in keywords:
        callee = np.zeros
    if isinstance(owner, list | dict | set | str) or _is_generic(callee):
        return adopt(callee(*args, **keywords))
    if (
        isinstance(callee, type)
        and (callee is np.bool_ or dtypes.is_number(callee))
        and len(args) == 1
    ):
        return dispatch.BUILTINS[np.generic](callee, *args)
    if str(getattr(callee, "__module__", "")).startswith("numpy") and _is_function(callee):
        with _doubting(callee):
            return dispatch.function(callee, args, keywords)
    for x in (*args, *keywords.values()):
        if type(x) is Tracer:
            freezing.unfold(x.value)  # There is no telling what the library makes of a stand-in.
    with advice.calling(callee), _doubting(callee):
        return adoption.call_on_real(callee, args, keywords)


@contextmanager
def _doubting(callee: object) -> Iterator[None]:
    """A library that nbx knows nothing of may have failed only because it met a stand-in."""
    try:
        yield
    except (AttributeError, SystemError, TypeError, ValueError) as error:
        if isinstance(error, NbxError):
            raise
        name = getattr(callee, "__name__", type(callee).__name__)
        raise Fallback(f"`{name}` has raised an error, perhaps for want of real values") from None


def _is_function(callee: object) -> bool:
    return isinstance(callee, Hashable) and not isinstance(callee, type)


def _is_generic(callee: object) -> bool:
    module = str(getattr(callee, "__module__", None) or type(callee).__module__)
    if isinstance(callee, type):
        return not module.startswith(("ml_dtypes", "numpy", "scipy"))
    return module.lstrip("_") in _GENERIC and not hasattr(callee, "cache_info")


def _call_ufunc(callee: Function, args: Args, keywords: Keywords) -> object:
    """NumPy does not look for tracers inside a sequence."""

    def operand(place: int, x: object) -> object:
        is_index = callee.__name__ == "at" and place == 1 and isinstance(x, tuple)
        is_hiding = adoption.is_sequence(x) and not is_index and not adoption.is_known(x)
        return convert.asarray(x) if is_hiding else x

    if any(isinstance(x, adoption.StandIn) for x in args):
        with _doubting(callee):
            return adoption.call_on_real(callee, args, keywords)
    if isinstance(callee, np.ufunc) and "where" in keywords and len(args) == callee.nin:
        if "out" not in keywords:  # NumPy warns, but does not tell a stand-in if `out` was None.
            np.positive(0, where=keywords["where"] is True or np.True_)
        keywords = {"out": (None,) * callee.nout, **keywords}
    # What follows a method's operands, such as a tuple of axes, is no array.
    count = len(args) if callee.__name__ not in ("reduce", "accumulate") else 1
    operands = map(operand, range(count), args)
    return adoption.mapped(adopt, callee(*operands, *args[count:], **keywords))


def subscript(container: Any, key: object) -> tuple[object] | None:
    """`container[key]`, where Python or NumPy would need the data. Otherwise None."""
    if type(container) in (list, tuple) and type(key) is Tracer and key.known() is None:
        if key.dtype == bool and not convert.is_weak(key):
            raise Fallback("it takes one of NumPy's bools as an index into a list")
        if len(set(map(_kind, container))) > 1 or not all(map(sameness.is_number, container)):
            freezing.unfold(key.value)  # A table has copies of the items, and few types.
        if _is_uniform(container) and key.is_scalar:
            return (dispatch.FUNCTIONS[Kind.LIST](container, key),)
        return None
    if container is np.r_ or container is np.c_:
        items = key if type(key) is tuple else (key,)
        if not adoption.is_known(items) and not any(isinstance(x, str) for x in items):
            return (_join(items, container is np.c_),)
        return (adoption.call_on_real(container.__getitem__, [key], {}),)
    return None


def _kind(x: object) -> np.dtype | type | None:
    return convert.promotes_as(x) if sameness.is_number(x) else None


def _is_uniform(items: Sequence[object]) -> bool:
    """Whether they are Python numbers, or else scalars or arrays of one shape and dtype."""
    if all(map(convert.is_weak, items)):
        return bool(items)
    is_numeric = all(is_scalar(x) or type(adopt(x)) is Tracer for x in items)
    types = ((x.shape, x.dtype, x.is_scalar) for x in map(convert.asarray, items))
    return is_numeric and len(set(types)) == 1


def _join(items: Sequence[object], as_columns: bool) -> np.ndarray:
    pieces = [np.r_[adoption.real(x)] if type(x) is slice else x for x in items]
    dtype = convert.result_type(*pieces)
    arrays = [
        tracer.array(convert.value(x, dtype))
        if convert.is_weak(x)
        else convert.asarray(x).astype(dtype)
        for x in pieces
    ]
    return np.column_stack(arrays) if as_columns else np.concatenate([*map(np.atleast_1d, arrays)])
