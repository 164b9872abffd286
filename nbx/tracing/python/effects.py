"""Side effects that a compiled function could not repeat are refused, and undone."""

import operator
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from nbx.errors import TracerError, UnsupportedError
from nbx.tracing import adoption, trees
from nbx.tracing.number import Number
from nbx.tracing.python import intercept
from nbx.tracing.python.outside import Outside
from nbx.tracing.python.places import MISSING, Items, Place, is_unchanged
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer


def call(function: Callable[[Any], Any], structure: trees.Structure, leaves: Sequence[Any]) -> Any:
    """The function gets new containers, so a change to them would not reach the caller."""
    tree = structure.unflatten(leaves)
    before, nesting = trees.flatten(tree)
    result = function(tree)
    for refusal in current().recording.refusals:
        raise refusal
    after, changed = trees.flatten(tree)
    if changed != nesting or not all(map(operator.is_, before, after)):
        old = dict(zip(nesting.accessors(), before, strict=True))
        raise _changed_argument(tree, old, dict(zip(changed.accessors(), after, strict=True)))
    _require_no_tracers()
    return result


def _changed_argument(tree: Any, old: dict[Any, Any], new: dict[Any, Any]) -> UnsupportedError:
    """`old` and `new` have the leaves of `tree`, by the path to each."""
    problem = "the function changes a list, dict or dataclass that it was given"
    differing = (p for p in old | new if old.get(p, MISSING) is not new.get(p, MISSING))
    if not (path := next(differing, None)):
        return UnsupportedError(f"{problem}; change a copy, and return that")
    owner, last = tree, path[-1]
    with suppress(LookupError, AttributeError, TypeError):
        owner = path[:-1](tree)
    is_field = hasattr(last.type, "__dataclass_fields__")
    copy = f"dataclasses.replace(state, {last.entry}=new)" if is_field else "a changed copy"
    fix = f"return the new state, as {copy}, and use that for the next call"
    if path in new and type(leaf := old.get(path)) is Tracer and leaf.kind is Kind.ARRAY:
        fix = f"write into the array, as in {last.codify('state')}[...] = new, or {fix}"
    key = last.entry if is_field else (last.entry,)
    return UnsupportedError(
        f"{problem}, at `{last.codify(last.type.__name__)}`; {fix}",
        current().recording.outside.lines.find(owner, key),
    )


class _Locals(Outside):
    """The variables, containers and objects made during the trace that a function can reach."""

    def _held(self, x: Any) -> Iterable[Any]:
        if type(x) in (Tracer, Number) or x in current().recording.outside:
            return ()
        if isinstance(x, types.FunctionType):
            return self._closure(x) if current().recording.outside.is_users(x) else ()
        if isinstance(x, tuple | list | dict | set | types.MethodType | partial):
            return super()._held(x)
        is_record = not isinstance(x, type | types.ModuleType) and hasattr(x, "__dict__")
        return [vars(x)] if is_record and not type(x).__module__.startswith("nbx.") else ()


def confined(function: Callable[..., Any], /, *args: Any) -> Any:
    """Calls a branch or a loop's body. Python runs it once, however often the program will."""
    (own := _Locals()).note(function)
    outside = current().recording.outside.places
    before = {place: place.get() for place in outside.values()}
    result = intercept.call(function, *args)
    for place in (*own.places.values(), *(p for p in outside.values() if p.is_used)):
        now, old = place.get(), before.get(place, place.first)
        if not (is_unchanged(now, old) or is_unchanged(_adopted(now), _adopted(old))):
            raise UnsupportedError(
                f"a branch or loop body changes `{place.name}`, a Python value outside it; "
                "return the new value, or write it into an array, as in x[...] = new",
                current().recording.outside.line_of(place),
            )
    return result


def _adopted(x: Any) -> Any:
    """After `x += 1` an array's place holds its tracer, which is no change."""
    return Items(map(_adopted, x)) if type(x) is Items else adoption.adopt(x)


@contextmanager
def contained() -> Iterator[None]:
    """However a trace ends, it leaves no tracer in a global, an attribute or a container."""
    try:
        yield
    finally:
        for place in current().recording.outside.changed():
            _clean(place)


def _require_no_tracers() -> None:
    for place in current().recording.outside.changed():
        if not _clean(place):
            raise TracerError(
                f"the function stores a traced value in `{place.name}`, which is outside it; "
                "return the value, or write it into an array that is there, as in x[...] = new",
                current().recording.outside.line_of(place),
            )


def _clean(place: Place) -> bool:
    """Puts back real arrays, as after `self.x += 1`. False if the change had to be undone."""
    now = place.get()
    leaves, structure = trees.flatten(tuple(now) if type(now) is Items else now)
    if not any(type(x) in (Tracer, Number) for x in leaves):
        return True
    real = [adoption.original(x) if type(x) in (Tracer, Number) else x for x in leaves]
    if any(x is None and leaf is not None for x, leaf in zip(real, leaves, strict=True)):
        place.put(place.first)
        return False
    # An array that this trace made is an outside one to the next.
    place.is_used |= any(type(x) is Tracer and not x.storage.input for x in leaves)
    if type(now) is Items:
        # What is nested in a container is a place of its own.
        place.put(Items(adoption.original(x) if type(x) is Tracer else x for x in now))
    else:
        place.put(structure.unflatten(real))
    return True
