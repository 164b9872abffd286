"""Branches and loops that are compiled as such. The signatures are JAX's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import (
    ArgumentError,
    DTypeError,
    Location,
    RefusedError,
    ShapeError,
    UnsupportedError,
    user_location,
)
from nbx.internals.typing import Args, Function
from nbx.ir.graph import Past, Value
from nbx.library.lax import untaken
from nbx.library.lax.looping import Looping, NeedsPythonLoop
from nbx.library.typing import ArrayLike, Numeric
from nbx.ops import views
from nbx.ops.elementwise import apply, cast, scalar_constant
from nbx.tracing import adoption, convert, foreign, freezing, ranges, tracer, trees
from nbx.tracing.adoption import adopt
from nbx.tracing.flow import outcome, paths
from nbx.tracing.flow.outcome import Held, Outcome
from nbx.tracing.frame.joining import Sharing
from nbx.tracing.python import changes, effects, intercept
from nbx.tracing.trace import Site, current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Abandon, Fallback

_ABSENT = object()


def _scalar(x: ArrayLike, name: str, kinds: str) -> Value:
    value = convert.value(x)
    if value.size != 1:
        raise ShapeError(
            f"{name} must be a scalar, not an array of shape {value.shape}; "
            "use any() or all(), np.where, or nbx.vmap"
        )
    if value.dtype.kind not in kinds:
        raise DTypeError(f"{name} must be an integer, not {value.dtype}")
    return views.reshape(value, ())


def _truth(x: ArrayLike, name: str) -> Value:
    return cast(_scalar(x, name, "biufc"), bool)


def _chosen(branches: Sequence[Function], number: int, operands: Args) -> Any:
    untaken.require_no_recursion()
    result = intercept.call(branches[number], *operands)
    for other in (*branches[:number], *branches[number + 1 :]):
        result = untaken.promoted(result, other, operands)
    return result


def _first_of(tests: Sequence[Value], branches: Sequence[Function], operands: Args) -> object:
    """Exactly one of the tests holds."""
    past, location = Past(), user_location() or Location("nbx", 0)
    if (site := Site(("cond", location), location)) in current().recording.frozen:
        taken = (n for n, test in enumerate(tests[:-1]) if tracer.result(test))
        return _chosen(branches, next(taken, len(tests) - 1), operands)

    def run(test: Value, branch: Function) -> Outcome:
        def call() -> object:
            current().has_fixed_types = True
            before = effects.contents(own := trees.copied(operands))
            result = effects.confined(branch, *own)
            if not changes.is_alike(effects.contents(own), before):
                freezing.give_up(site, "a branch of `cond` changes a list or dict that it is given")
            return result

        return paths.explore(call, test)

    *others, found = list(map(run, tests, branches))
    for test, other in reversed(list(zip(tests, others, strict=False))):
        found = outcome.join(test, other, found, past)
    result = found.commit()
    # A result is a copy. If it matters that a branch gave shared memory, the call is split.
    reach = {n: x.reach for n, x in enumerate(found.leaves) if type(x) is Held and x.view is None}
    Sharing.among(reach, reach).link_views(dict(enumerate(trees.flatten(result)[0])), site)
    return result


def _operands(several: tuple[object, ...], one: object) -> tuple[object, ...]:
    if one is not _ABSENT and several:
        raise ArgumentError("give the operands by position or as operand=, but not both")
    return several if one is _ABSENT else (one,)


def cond(
    pred: ArrayLike, true_fun: Function, false_fun: Function, *operands: Any, operand: Any = _ABSENT
) -> Any:
    """`true_fun(*operands)` if `pred`, and otherwise `false_fun(*operands)`.

    Only one is run. They must give the same nesting, shapes and dtypes.
    """
    test, operands = _truth(pred, "the predicate"), _operands(operands, operand)
    if (known := scalar_constant(test)) is not None:
        return _chosen([true_fun, false_fun], 0 if known else 1, operands)
    return _first_of([test, apply("logical_not", test)], [true_fun, false_fun], operands)


def switch(
    index: ArrayLike, branches: Sequence[Function], *operands: object, operand: object = _ABSENT
) -> Any:
    """`branches[index](*operands)`. An index out of range counts as the nearest one in range."""
    operands = _operands(operands, operand)
    if not (branches := list(branches)):
        raise ArgumentError("switch needs at least one branch")
    number: Tracer = tracer.result(_scalar(index, "the index", "biu"))
    if (known := scalar_constant(number.value)) is not None or len(branches) == 1:
        return _chosen(branches, min(max(int(known or 0), 0), len(branches) - 1), operands)
    last = len(branches) - 1
    tests = [number <= 0, *(number == n for n in range(1, last)), number >= last]
    return _first_of([test.value for test in tests], branches, operands)


def while_loop(cond_fun: Function, body_fun: Function, init_val: object) -> Any:
    """Runs `state = body_fun(state)` for as long as `cond_fun(state)`, and gives the state."""

    def step(number: Tracer, state: object, rows: Sequence[Tracer]) -> tuple[object, ...]:
        return effects.confined(body_fun, state), None

    def test(number: Tracer | int, state: object) -> Value:
        return _truth(effects.confined(cond_fun, state), "the result of cond_fun")

    try:
        return Looping(step, init_val, test=test).run()[0]
    except NeedsPythonLoop:
        return _in_python(_while, cond_fun, body_fun, init_val)


def _in_python(loop: Function, *args: object) -> object:
    """It is compiled as the user's own loops are, if it can be."""
    try:
        return intercept.rewritten(loop)(*args)  # type: ignore[arg-type]
    except UnsupportedError as error:
        # After a refusal, a side exit would leave all the steps so far unrolled.
        way_out = Abandon if isinstance(error, RefusedError) else Fallback
        raise way_out(error.args[0].partition("\n")[0], error.location) from None


def _while(cond_fun: Function, body_fun: Function, state: object) -> object:
    while cond_fun(state):
        state = body_fun(state)
    return state


def _for(lower: int, upper: int, body_fun: Function, state: object) -> object:
    for i in range(lower, upper):
        state = body_fun(i, state)
    return state


def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Function,
    init_val: object,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Runs `state = body_fun(i, state)` for each `i` in `range(lower, upper)`.

    `unroll` changes no result, and is left to the compiler.
    """
    steps = None
    if adoption.is_known(convert.without_scalars((lower, upper))):
        lower, upper = convert.integer(lower, "lower"), convert.integer(upper, "upper")
        if (steps := upper - lower) <= 0:
            return untaken.promoted(init_val, body_fun, (lower, init_val))
    first, last = (cast(_scalar(x, "a bound", "iu"), np.int64) for x in (lower, upper))

    def position(number: Tracer | int) -> Value:
        return apply("add", convert.value(number), first)

    def test(number: Tracer | int, state: object) -> Value:
        return apply("less", position(number), last, dtype=bool)

    def step(number: Tracer, state: object, rows: Sequence[Tracer]) -> tuple[object, ...]:
        # The sum cannot have wrapped, since it is short of the last.
        low, high = ranges.bounds(first)
        high = min(high + ranges.bounds(number.value)[1], ranges.bounds(last)[1] - 1)
        i = ranges.promise(position(number), low, max(low, high))
        return effects.confined(body_fun, tracer.of_kind(i, Kind.WEAK), state), None

    try:
        return Looping(step, init_val, steps, None if steps else test).run()[0]
    except NeedsPythonLoop:
        return _in_python(_for, lower, upper, body_fun, init_val)


def scan(
    f: Function,
    init: object,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row `x` of `xs`. Gives the carry and the stacked ys.

    `length` is needed only if there is no `xs`. `unroll` changes no result.
    """
    leaves, structure = trees.flatten(xs, lists_are_arrays=True)
    for leaf in leaves:
        foreign.require_plain_rows(leaf)
    sources = [convert.asarray(leaf) for leaf in leaves if leaf is not None]
    arrays = [x.value for x in sources]
    if any(not x.shape for x in arrays):
        raise ShapeError("scan cannot take rows of a scalar; close over it instead")
    lengths = [x.shape[0] for x in arrays] + list(() if length is None else convert.shape(length))
    if len(set(lengths)) != 1:
        raise ShapeError(f"scan needs one length, from xs or length=, but has {lengths}")
    order = range(lengths[0])[:: -1 if reverse else 1]

    def step(number: Tracer, state: object, rows: Sequence[Tracer]) -> tuple[object, ...]:
        given = iter(rows)
        row = structure.unflatten(None if leaf is None else next(given) for leaf in leaves)
        returned = effects.confined(f, state, row)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ShapeError(f"the body of scan must return a pair (carry, y), not {returned!r}")
        return tuple(returned)

    scanned = [views.take_range(x, 0, order) for x in arrays]
    last_rows = [x[order[-1]] for x in sources if order]
    loop = Looping(step, init, steps=len(order), scanned=scanned, last_rows=last_rows)
    try:
        carry, ys = loop.run()
    except NeedsPythonLoop:
        if not order:
            raise Fallback("the body of a scan of no steps writes to its state") from None
        carry, outputs = _in_python(_scan, f, init, structure, leaves, order)  # type: ignore[misc]
        return carry, _stacked(outputs[:: -1 if reverse else 1])  # type: ignore[has-type]
    if any(x.storage.base in loop.written for x in sources):
        raise UnsupportedError("the body of scan writes to an array in xs; scan over a copy of it")
    return carry, trees.mapped(lambda y: y[::-1] if reverse and y is not None else y, ys)


def _scan(
    f: Callable[..., Args], carry: object, structure: trees.Structure, xs: Args, order: range
) -> tuple[object, list[object]]:
    ys = []
    for n in order:
        carry, y = f(carry, _row(structure, xs, n))
        ys.append(trees.mapped(_snapshot, y))
    return carry, ys


def _snapshot(y: object) -> object:
    """A later step may write to it."""
    return x.copy() if type(x := adopt(y)) is Tracer and not x.is_scalar else y


def _row(structure: trees.Structure, xs: Sequence[object], n: Numeric) -> object:
    return structure.unflatten(None if x is None else convert.asarray(x)[n] for x in xs)


def _stacked(rows: Sequence[Any]) -> object:
    structure = trees.flatten(rows[0])[1]
    columns = zip(*map(structure.flatten_up_to, rows), strict=True)
    return structure.unflatten(None if x[0] is None else convert.asarray(list(x)) for x in columns)
