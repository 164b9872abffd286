"""The same steps in the same order, cut up so that more can be proved of them."""

from collections.abc import Iterator, Sequence

from nbx.compiler.loops.facts import Facts, divisor
from nbx.compiler.loops.linear import INT, Linear, integer, is_index
from nbx.compiler.loops.nests import Nest, Remake, counted
from nbx.ir.graph import Graph, Value, make
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, apply, scalar_constant

# Steps are peeled off either end of a long loop, while the copies have no more nodes than this.
_MOST_PEELED, _FEWEST_STEPS, _PEELED_NODES = 2, 16, 400
_TESTS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def recut(op: Loop, operands: Sequence[Value], facts: Facts, remake: Remake) -> list[Value] | None:
    """The results, by way of loops that are simpler to study. None if there are none."""
    steps = op.steps or 0
    if (
        steps < _FEWEST_STEPS
        or op.stacks
        or not (op.has_fixed_trips and scalar_constant(operands[0]))
    ):
        return None
    inner, (head, tail) = _inner_extent(op, steps, facts), _boundaries(op, steps, facts)
    if not inner and not 0 < (head + tail) * _size(op.body) <= _PEELED_NODES:
        return None
    nest, flag = Nest.open(op, operands, facts), operands[0]

    def run(first: Linear, count: int, state: Sequence[Value], remake: Remake) -> Sequence[Value]:
        def body(step: Value, state: Sequence[Value]) -> Sequence[Value]:
            return nest.taken((first + Linear.of(step)).value(), [flag, *state])[1:]

        return counted(integer(count), None, body, state, remake)

    if inner:

        def row(number: Value, state: Sequence[Value]) -> Sequence[Value]:
            return run(Linear.of(number) * inner, inner, state, make)

        return [flag, *counted(integer(steps // inner), None, row, nest.initial[1:], remake)]
    first = unrolled(nest, range(head), nest.initial, remake)[1:]
    state = run(Linear(head), steps - head - tail, first, remake)
    return unrolled(nest, range(steps - tail, steps), [flag, *state], remake)


def unrolled(nest: Nest, steps: range, state: Sequence[Value], remake: Remake) -> list[Value]:
    """The state after these steps of a counted loop."""
    flag, *rest = state
    for step in steps:
        rest = nest.taken(integer(step), [flag, *rest], remake)[1:]
    return [flag, *rest]


def _inner_extent(op: Loop, steps: int, facts: Facts) -> int | None:
    """Of the last axis, if the loop counts through several, as it does over `np.ndindex`."""
    for node in op.body.nodes:
        by = divisor(node.results[0], "floor_divide")
        is_digit = by and 1 < by < steps and steps % by == 0 and is_index(node.results[0])
        if is_digit and facts.form(node.operands[0]) == Linear.of(op.body.inputs[0]):
            return by
    return None


def _boundaries(op: Loop, steps: int, facts: Facts) -> tuple[int, int]:
    """How many steps at each end have some test or remainder come out unlike the others."""
    changes = list(_changes(op.body, facts))
    head = max((n for n in changes if 0 < n <= _MOST_PEELED), default=0)
    return head, max((steps - n for n in changes if 0 < steps - n <= _MOST_PEELED), default=0)


def _changes(body: Graph, facts: Facts) -> Iterator[int]:
    """The steps at which a result may first differ from that of the step before."""
    step = body.inputs[0]
    for node in body.nodes:
        name = node.op.function if isinstance(node.op, Map) else None
        if name not in (*_TESTS, "remainder") or not all(map(is_index, node.operands)):
            continue
        left, right = map(facts.form, node.operands)
        if name == "remainder" and left.terms == {step: 1} and not right.terms:
            yield from (-left.const, right.const - left.const)
        elif name != "remainder" and (gap := left - right).terms in ({step: 1}, {step: -1}):
            is_rising = gap.terms[step] > 0
            zero = -gap.const if is_rising else gap.const
            if name in ("equal", "not_equal"):
                yield from (zero, zero + 1)
            else:
                yield zero if (name in ("less", "greater_equal")) == is_rising else zero + 1


def _size(graph: Graph) -> int:
    ops = (node.op for node in graph.nodes if node.operands)
    return sum(2 * _size(op.body) if isinstance(op, Loop) else 1 for op in ops)


def strip_mined(nest: Nest, width: int, remake: Remake) -> list[Value]:
    """As a loop over strips of so many steps, and another over the steps that are left."""
    flag, count = nest.initial[0], nest.count

    def run(first: Value, count: Value, state: Sequence[Value], remake: Remake) -> Sequence[Value]:
        def body(step: Value, state: Sequence[Value]) -> Sequence[Value]:
            return nest.taken(apply("add", first, step), [flag, *state])[1:]

        return counted(count, width - 1, body, state, remake)

    def strip(number: Value, state: Sequence[Value]) -> Sequence[Value]:
        return run(apply("multiply", number, integer(width)), integer(width), state, make)

    (strips,) = remake(Map("floor_divide", INT), [count, integer(width)])
    done = nest.facts.form(strips) * width
    state = counted(strips, nest.steps and nest.steps // width, strip, nest.initial[1:], remake)
    return [flag, *run(done.value(), (nest.facts.form(count) - done).value(), state, remake)]
