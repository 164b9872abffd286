"""Hoists the checks of indices that move with the step, as in `x[start + i]`, out of a loop.

One test before the loop chooses between a version that needs no checks, and the loop as it was.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nbx.compiler.loops.facts import unwrapped
from nbx.compiler.loops.linear import Linear, integer, is_index
from nbx.compiler.loops.nests import Nest, Remake, counted, rewritten
from nbx.ir.graph import Value
from nbx.ops.control import Loop
from nbx.ops.elementwise import apply, full
from nbx.ops.indexed import Gather, Update
from nbx.ops.status import Passed


def versioned(nest: Nest, remake: Remake) -> list[Value] | None:
    """None unless it is an innermost loop whose count, but for a failure, is known beforehand."""
    is_innermost = not any(isinstance(node.op, Loop) for node in nest.nodes)
    is_counted = nest.limit and all(isinstance(x.op, Passed) for x in nest.exits)
    if not (is_innermost and is_counted and not nest.stacked and (moving := dict(_moving(nest)))):
        return None
    count, fits, rooms, forms = nest.count, full((), True, bool), [], {}
    for x, size in moving.items():
        form = nest.facts.form(x)
        first, sign = form.without(nest.step).value(), form.terms[nest.step]
        start = apply("minimum", apply("maximum", first, integer(0)), integer(size - 1))
        room = Linear.of(start) * -sign + (size if sign > 0 else 1)
        rooms.append(room.value())
        fits = apply("logical_and", fits, apply("equal", first, start, dtype=bool))
        forms[x] = Linear.of(start), sign
    safe = _least([count, *rooms])
    fits = apply("logical_and", fits, apply("equal", safe, count, dtype=bool))

    def body(step: Value, state: Sequence[Value]) -> Sequence[Value]:
        new = {x: (start + Linear.of(step) * sign).value() for x, (start, sign) in forms.items()}
        new |= zip((nest.step, *nest.state), (step, full((), True, bool), *state), strict=True)
        return rewritten(nest.outputs[1:], nest.past, new)

    most = min(moving.values())
    taken = apply("minimum", safe, apply("where", fits, integer(most), integer(0)))
    state = counted(taken, min(most, nest.steps or most), body, nest.initial[1:], remake)
    misfits = apply("logical_and", nest.initial[0], apply("logical_not", fits))
    return replace(nest, initial=[misfits, *state]).close()


def _least(values: Sequence[Value]) -> Value:
    """As a balanced tree, since a proof goes only so deep."""
    half = len(values) // 2
    return apply("minimum", _least(values[:half]), _least(values[half:])) if half else values[0]


def _moving(nest: Nest) -> Iterator[tuple[Value, int]]:
    """Each such index, before any counting from the end, and the size of its axis."""
    for node in nest.nodes:
        if isinstance(op := node.op, Gather | Update):
            indices, sizes = op.picks(node.operands)
            for x, size in zip(map(unwrapped, indices), sizes, strict=True):
                form = nest.facts.form(x) if is_index(x) else Linear()
                others = form.without(nest.step).scalars
                is_moving = abs(form.terms.get(nest.step, 0)) == 1 and x is not nest.step
                is_hoistable = is_moving and others and all(map(nest.is_invariant, others))
                if is_hoistable and not nest.facts.is_within(form, size):
                    yield x, size
