"""The derivatives of a loop, and so of a branch.

Forward mode carries tangents beside the state. Reverse mode records the loop, and then runs a
second one from the last step to the first. `budget.py` chooses what is recorded.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops import adjoints, indexed
from nbx.ops.base import Derivatives
from nbx.ops.control import STEP, Checkpoint, Loop
from nbx.ops.elementwise import full, scalar_constant
from nbx.ops.tangents import filled, plus, present, refilled, zeros_like
from nbx.passes.autodiff import budget, modes
from nbx.passes.autodiff import totals as shared_totals
from nbx.passes.autodiff.frames import RUNNING, integer
from nbx.passes.autodiff.records import Recorded
from nbx.passes.autodiff.steps import FIRST, Step
from nbx.passes.autodiff.tapes import Schedule

# A batch may keep a total for each of its elements, of a shared array up to this size.
_TINY = 64


def moving(loop: Loop, active: Sequence[bool]) -> tuple[list[bool], list[bool]]:
    """Which operands have derivatives after any number of steps, and so which results have."""

    def step(flags: list[bool]) -> list[bool]:
        found = modes.varying(loop.body, [False, *flags])
        return [x in found for x in loop.body.outputs]

    return loop.settled(active, step)


@Loop.defines("varies")
def _varies(loop: Loop, node: Node, active: Sequence[bool]) -> Sequence[bool]:
    return moving(loop, active)[1]


@Loop.defines("jvp")
def forward(loop: Loop, node: Node, tangents: Derivatives) -> Derivatives:
    flags, results = moving(loop, list(map(bool, tangents)))
    step, *inputs = loop.body.inputs
    inner = [Value(*x.type) if flag else None for x, flag in zip(inputs, flags, strict=True)]
    found = modes.forward(loop.body, [None, *inner])
    outputs = [*loop.body.outputs[: loop.carried]]
    outputs += compress(filled(found, loop.body.outputs), results)

    def paired(own: Sequence, others: Sequence) -> list:
        """The state, the scanned and the fixed, each followed by its tangents."""
        parts = zip(*map(loop.split, (own, others, flags)), strict=True)
        return [x for mine, theirs, kept in parts for x in (*mine, *compress(theirs, kept))]

    state, scanned, _ = (len(part) + sum(part) for part in loop.split(flags))
    body = Graph((step, *paired(inputs, inner)), tuple(outputs))
    mapped = loop.mapped and tuple(paired(loop.mapped, loop.mapped))
    given = filled(tangents, node.operands)
    both = Loop(body, state, scanned, loop.steps, mapped).apply(*paired(node.operands, given))
    rest = iter(both[loop.carried :])
    return [next(rest) if flag else None for flag in results]


@Loop.defines("vjp_onto")
def backward(
    loop: Loop,
    node: Node,
    cotangents: Derivatives,
    active: Sequence[bool],
    totals: Derivatives,
    transient: Container[Value],
    batch: int,
) -> Derivatives:
    flags = [x in transient for x in node.operands]
    takes_all_steps = _takes_all_steps(loop, node.operands[0])
    single = replace(loop if takes_all_steps else _without_rows(loop), mapped=())
    batch *= loop.batch_size(node.operands) if loop.mapped else 1
    step = Step(single, list(map(bool, cotangents)), moving(loop, active)[0], flags, batch)
    reverse = partial(_reversed, budget.schedule(step, takes_all_steps))
    if loop.mapped:
        return _mapped(reverse, loop, node, cotangents, active, totals)
    return reverse(node.operands, node.results, cotangents, totals)


def _takes_all_steps(loop: Loop, running: Value) -> bool:
    is_entered = loop.stacks or bool(scalar_constant(running))
    is_plain = bool(loop.steps) and not isinstance(loop, Checkpoint)
    return is_plain and loop.has_fixed_trips and is_entered


def _without_rows(loop: Loop) -> Loop:
    """The scanned arrays become fixed values."""
    if not loop.scanned:
        return loop

    def body(step: Value, *args: Value) -> Sequence[Value]:
        state, arrays, fixed = loop.split(args)
        rows = (indexed.gather(x, [step]) for x in arrays)
        return loop.body.inline([step, *state, *rows, *fixed])

    state, rows, fixed = loop.split([x.type for x in loop.body.inputs[1:]])
    arrays = (Type((loop.steps or 0, *shape), dtype) for shape, dtype in rows)
    return replace(loop, body=Graph.of(body, [STEP, *state, *arrays, *fixed]), scanned=0)


def _reversed(
    schedule: Schedule,
    operands: Sequence[Value],
    results: Sequence[Value],
    cotangents: Derivatives,
    totals: Derivatives,
) -> Derivatives:
    step, names = schedule.step, schedule.step.loop.body.inputs[1:]
    frame = dict(zip(names[1:], operands[1:], strict=True)) | {FIRST: integer(0)}
    frame[RUNNING] = full((), True, bool) if step.loop.stacks else operands[0]
    if schedule.saved:
        found = schedule.record(frame, step.state, step.stacks)
        again = (found[name] for name in (RUNNING, *step.state, *step.stacks))
        pairs = (x for pair in zip(results, again, strict=True) for x in pair)
        mark = Recorded(len(schedule.saved), str(schedule))
        saved = mark.apply(*(found[name] for name in schedule.saved), *pairs)
        frame |= zip(schedule.saved, saved, strict=True)
    first = dict(zip(names, totals, strict=True))
    first |= zip(step.state, cotangents[1:], strict=False)
    frame |= {name: first[x] or zeros_like(x) for x, name in step.carried.items()}
    frame |= zip(present(step.seeds), present(cotangents[step.loop.carried :]), strict=True)
    found = schedule.reverse(frame)
    terms = {x: found[name] for x, name in (step.carried | step.row_terms).items()}
    return [
        terms[x] if x in terms and x in step.fixed else plus(total, terms.get(x))
        for x, total in zip(names, totals, strict=True)
    ]


def _mapped(
    reverse: Callable[..., Derivatives],
    loop: Loop,
    node: Node,
    cotangents: Derivatives,
    active: Sequence[bool],
    totals: Derivatives,
) -> Derivatives:
    """The batch of one element's reverse. A large array that they share has only one total."""
    flags = list(zip(node.operands, loop.mapped, strict=True))
    own = [total if m else None for total, m in zip(totals, loop.mapped, strict=True)]
    first_fixed = loop.carried + loop.scanned
    shared = [
        n
        for n, (x, m) in enumerate(flags)
        if active[n] and not m and x.size > _TINY and n >= first_fixed
    ]
    operands = [_one(x, is_mapped) for x, is_mapped in flags]
    results = [Value(x.shape[1:], x.dtype) for x in node.results]
    seeds, starts = ([x and Value(x.shape[1:], x.dtype) for x in xs] for xs in (cotangents, own))
    for n in shared:
        own[n] = totals[n] or zeros_like(node.operands[n])
        starts[n] = Value(*node.operands[n].type)
    found = reverse(operands, results, seeds, starts)
    given = zip(
        (*operands, *results, *seeds, *starts),
        (*node.operands, *node.results, *cotangents, *own),
        strict=True,
    )
    arguments = {name: x for name, x in given if name and x and not name.node}
    graph = Graph(tuple(arguments), tuple(present(found)))
    size, sums = loop.batch_size(node.operands), present(starts[n] for n in shared)
    batches = refilled(found, shared_totals.call(graph, [*arguments.values()], size, sums))
    return [
        c if m or n in shared else plus(total, c and adjoints.total(c, [0]))
        for n, (c, m, total) in enumerate(zip(batches, loop.mapped, totals, strict=True))
    ]


def _one(x: Value, is_mapped: bool) -> Value:
    """A stand-in for one element's operand."""
    shape, known = x.shape[is_mapped:], scalar_constant(x)
    return Value(shape, x.dtype) if known is None else full(shape, known, x.dtype)
