"""A branch or a body that is known not to run still gives its dtypes to Python's numbers.

So `cond` and its like have the same result whether or not their tests are traced.
"""

from dataclasses import field
from typing import Any

from nbx.errors import Location, user_location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function
from nbx.ops.elementwise import full
from nbx.tracing import convert, tracer, trees
from nbx.tracing.flow import outcome, paths
from nbx.tracing.flow.outcome import Held, Outcome
from nbx.tracing.python import effects
from nbx.tracing.trace import SideTable, current
from nbx.tracing.tracer import Kind
from nbx.tracing.unwinding import Fallback


@dataclass
class _Probes(SideTable):
    locations: list[Location | None] = field(default_factory=list)


def require_no_recursion() -> None:
    """The side that ends a recursion has been passed, so nothing else would end it."""
    if user_location() in _Probes.current().locations:
        raise Fallback("a branch that is not taken calls itself")


def promoted(result: object, function: Function, args: Args) -> Any:
    """Each Python number in `result` takes the dtype that it has beside `function(*args)`."""
    leaves, structure = trees.flatten(result)
    if not any(map(convert.is_weak, leaves)) or not (found := _probe(function, args)):
        return result
    if (others := trees.reordered(found.leaves, found.nesting, structure)) is None:
        return result
    new = list(map(_beside, leaves, others))
    is_same = all(x is y for x, y in zip(new, leaves, strict=True))
    return result if is_same else structure.unflatten(new)


def _probe(function: Function, args: Args) -> Outcome | None:
    """It has no effect, and None stands for any failure."""

    def call() -> object:
        current().has_fixed_types = True
        return effects.confined(function, *trees.copied(args))

    recording, locations = current().recording, _Probes.current().locations
    rewind, need_python = recording.checkpoint(), recording.checks.need_python
    locations.append(user_location())
    try:
        found = paths.explore(call, full((), False, bool))
    except (Exception, Fallback):
        return None
    finally:
        locations.pop()
        rewind()
        recording.checks.need_python = need_python
    return None if found.error else found


def _beside(x: object, other: object) -> object:
    if not (convert.is_weak(x) and outcome.is_numeric(other)):
        return x
    if (model := Held.of(other)).value.shape:
        return x
    dtype = outcome.common_dtype(own := Held.of(x), model)
    if model.kind is Kind.WEAK and dtype == own.value.dtype:
        return x
    if convert.is_traced(x):
        kind = Kind.WEAK if model.kind is Kind.WEAK else Kind.SCALAR
        return tracer.of_kind(convert.value(x, dtype), kind)
    return dtype.type(x).item() if model.kind is Kind.WEAK else dtype.type(x)
