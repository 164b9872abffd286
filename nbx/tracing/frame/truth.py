"""Python's tests, which give a traced answer where they can, in place of asking for a real one."""

import functools
import operator
from typing import Any, TypeGuard

from nbx.errors import UnsupportedError
from nbx.ir.graph import Value
from nbx.ops import views
from nbx.ops.elementwise import apply, cast, full, scalar_constant
from nbx.tracing import convert, freezing, tracer
from nbx.tracing.handles import Handle
from nbx.tracing.number import is_scalar
from nbx.tracing.python import sameness
from nbx.tracing.tape import PLAIN
from nbx.tracing.trace import current, is_tracing
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback


def _is_traced(x: object) -> TypeGuard[Tracer]:
    return type(x) is Tracer and x.size == 1 and is_tracing() and x.known() is None


def of(x: object) -> bool | Value:
    if not _is_traced(x):
        return bool(x)
    is_mixed = (mixed := convert.mixed(x)) and mixed.type.dtype != bool
    test = cast(views.reshape(convert.value(x != 0 if is_mixed else x), ()), bool)
    return test if (known := scalar_constant(test)) is None else bool(known)


def _python(test: bool | Value, is_negated: bool) -> Tracer | bool:
    if isinstance(test, bool):
        return test != is_negated
    return tracer.of_kind(apply("logical_not", test) if is_negated else test, Kind.WEAK)


def negation(x: object) -> Tracer | bool:
    return _python(of(x), True)


def _may_be_one_array(x: Tracer, y: Tracer) -> bool:
    """A trace knows which of its arguments are the same, but not which are also outside it."""
    recording, inputs = current().recording, [x.storage.input, y.storage.input]
    is_alike = (x.shape, x.dtype) == (y.shape, y.dtype) and x.storage is not y.storage
    is_fixed = [z in recording.borrowed for z in inputs]
    is_outside = any(is_fixed) or any(z in recording.fetched for z in inputs)
    return is_alike and all(inputs) and is_outside and not all(is_fixed)


def _is_argument(*pair: object) -> bool:
    """Whether either is a container that was made for the call, in the place of the caller's."""
    return any(id(x) in current().recording.containers for x in pair)


def identity(is_negated: bool, pair: tuple[object, object]) -> Tracer | bool:
    """`x is y`. A stand-in for one of several objects is not itself any of them."""
    x, y = pair if isinstance(pair[0], Tracer | Handle) else pair[::-1]
    if isinstance(x, Handle) and not (x is y or isinstance(y, PLAIN)):
        x.pin()
    if type(x) is type(y) and x is not y and is_tracing() and _is_argument(x, y):
        raise Fallback("it asks whether a list or dict that it is given is the same as another")
    if is_tracing() and sameness.is_number(x) and sameness.is_number(y):
        return _of_numbers(is_negated, x, y)
    if x is y or type(x) is not Tracer or type(y) is not Tracer or not is_tracing():
        return (x is y) != is_negated
    if not x.is_scalar:
        if _may_be_one_array(x, y):
            raise Fallback("it asks whether two arrays from outside are the same")
        if x.storage.roots & y.storage.roots and x.storage.base is not y.storage.base:
            raise UnsupportedError("the data decides whether these are the same array; keep a flag")
        if (aliases := x.storage.base.aliases) and (site := aliases.get(y.storage.base)):
            freezing.give_up(site, "`is` compares arrays that may be the same or not")
    return is_negated


def _of_numbers(is_negated: bool, x: object, y: object) -> Tracer | bool:
    """If just one is a tracer, that is `x`."""
    if type(x) is Tracer and x is not y:
        if convert.is_weak(y) and x.dtype.kind == convert.result_type(y).kind == "b":
            mixed = convert.mixed(x)
            is_python = mixed.is_python if mixed else full((), x.kind is Kind.WEAK, bool)
            return _python(apply("logical_and", is_python, convert.value(x == y)), is_negated)
        if type(y) in (Tracer, int):
            freezing.unfold(x.value)
    return sameness.is_same(x, y) != is_negated


def membership(is_negated: bool, pair: tuple[object, Any]) -> Tracer | bool:
    """`x in items`"""
    x, items = pair
    if is_tracing() and type(items) is not Tracer:
        sameness.check_search(pair)
    is_listed = type(items) in (tuple, list, set, frozenset) and items
    if is_listed and _is_traced(x) and x.is_scalar and all(map(is_scalar, items)):
        return _python(of(functools.reduce(operator.or_, (x == y for y in items))), is_negated)
    if type(items) is Tracer and items.shape and is_tracing() and is_scalar(x) | _is_traced(x):
        return _python(of((items == x).any()), is_negated)
    return (x in items) != is_negated
