"""A loop restated in the simpler forms that kernels, plans and derivative rules can take."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Op, Type, Value, copying, make, remade
from nbx.ops import indexed, reductions, views
from nbx.ops.control import STEP, Loop
from nbx.ops.elementwise import apply, empty, full, scalar_constant
from nbx.ops.indexed import Update
from nbx.passes import batching

# State up to this size is chosen whole, and can stay in registers.
_SMALL = 16


def inline_if(
    graph: Graph, arguments: Sequence[Value], allowed: Value, writers: Container[Node] = ()
) -> tuple[Value, ...]:
    """Inlines `graph` so that it surely ends unless `allowed`, though its results are then junk.

    The `writers` are updates and loops, which then leave their arrays as they are.
    """
    nodes = iter(graph.nodes)

    def remake(op: Op, operands: list[Value]) -> tuple[Value, ...]:
        is_writer = next(nodes) in writers
        if is_writer and isinstance(op, Update):
            old, new, *indices = operands
            idle = full((), -0.0, new.dtype) if op.combine else op.read(old, indices)
            return op.apply(old, apply("where", allowed, new, idle), *indices)
        if not isinstance(op, Loop) or not (is_writer or op.may_not_end):
            return make(op, operands)
        if not op.stacks:
            return op.apply(apply("logical_and", operands[0], allowed), *operands[1:])
        types = [x.type for x in (*op.body.inputs, allowed)]
        body = Graph.of(lambda *args: inline_if(op.body, args[:-1], args[-1]), types)
        mapped = op.mapped and (*op.mapped, False)
        return replace(op, body=body, mapped=mapped).apply(*operands, allowed)

    return graph.inline(arguments, remake)


def predicated(loop: Loop, exempt: Container[Value] = ()) -> Loop:
    """The same loop, but with a body that does no harm if it is run after the loop has ended.

    A write to part of an array still costs only that part. The state that is `exempt` is left to
    the caller.
    """
    if loop.stacks:
        return loop
    pairs = list(zip(loop.body.inputs[1:], loop.body.outputs, strict=False))
    chains = {old: _writers(old, new) for old, new in pairs if old not in exempt}
    writers = {node for chain in chains.values() for node in chain}

    def body(*args: Value) -> list[Value]:
        running, state = args[1], args[1 : 1 + loop.carried]
        found = zip(pairs, state, inline_if(loop.body, args, running, writers), strict=True)
        return [
            y if x is y or old in exempt or chains[old] else apply("where", running, y, x)
            for (old, _), x, y in found
        ]

    return replace(loop, body=Graph.of(body, (x.type for x in loop.body.inputs)))


def _writers(old: Value, new: Value) -> list[Node]:
    """What leads from one large array to the other, if each of those can be kept from writing."""
    chain: list[Node] = []
    while new is not old and (node := new.node) and old.size > _SMALL:
        if isinstance(op := node.op, Loop) and not (op.stacks or op.mapped):
            new = node.operands[node.results.index(new)]
        elif isinstance(op, Update) and _has_idle_form(op, node):
            new = node.operands[0]
        else:
            break
        chain.append(node)
    return chain if new is old else []


def _has_idle_form(op: Update, node: Node) -> bool:
    old, new, *_ = node.operands
    is_sum = op.combine == "add" and old.dtype.kind in "iuf"
    return (is_sum or not op.combine) and old.dtype == new.dtype


def in_step(
    loop: Loop, operands: Sequence[Value], run: Callable[[Loop, list[Value]], Sequence[Value]]
) -> tuple[Value, ...]:
    """A mapped loop as one plain loop over whole batches, which goes on until all of it is done.

    `run` gives the results of that loop.
    """
    size = loop.batch_size(operands)
    together = loop.has_fixed_trips and not loop.mapped[0]
    body = (loop if together else predicated(loop)).body
    state, _, _ = loop.split(list(zip(operands, loop.mapped, strict=True)))
    initial = [x if mapped else batching.repeat(x, size) for x, mapped in state]
    running = operands[0] if together else any_running(initial[0])
    given = [running, *initial, *operands[loop.carried :]]
    return lockstep(loop, given, lambda *args: batching.call(body, args, size), run)


def any_running(flags: Value) -> Value:
    return reductions.over_all("logical_or", flags, False)


def lockstep(
    loop: Loop,
    operands: Sequence[Value],
    step: Callable[..., Sequence[Value]],
    run: Callable[[Loop, list[Value]], Sequence[Value]] = make,
) -> tuple[Value, ...]:
    """`step` is the body for a whole batch. The operands start with a flag for all of it."""
    running, *given = operands
    state, rows, fixed = loop.split(given)
    pairs = zip(rows, loop.split(loop.body.inputs[1:])[1], strict=True)
    scanned = [views.moveaxis(x, 0, 1) if x.ndim > row.ndim + 1 else x for x, row in pairs]

    def whole(number: Value, running: Value, *args: Value) -> list[Value]:
        outputs = step(number, *args)
        return [running if loop.has_fixed_trips else any_running(outputs[0]), *outputs]

    types = [x.type for x in (running, *state)] + [Type(x.shape[1:], x.dtype) for x in scanned]
    graph = Graph.of(whole, [STEP, *types, *(x.type for x in fixed)])
    op = Loop(graph, 1 + loop.carried, loop.scanned, loop.steps)
    _, *results = run(op, [running, *state, *scanned, *fixed])
    return (*results[: loop.carried], *(views.moveaxis(x, 1, 0) for x in results[loop.carried :]))


@dataclass(frozen=True)
class KnownWhile(Loop):
    """One that `as_while` has made, and that is sure to take so many `trips`."""

    trips: int = 0


def as_while(
    loop: Loop, operands: Sequence[Value], finish: Callable[[Graph], Graph]
) -> tuple[Value, ...]:
    """A plain loop as one that has only state: it counts its own steps and fills its own stacks.

    `finish` has the last word on its body.
    """
    state, scanned, fixed = loop.split(operands)
    stacks = [empty(*type_) for type_ in loop.infer(*operands)[loop.carried :]]
    initial = [state[0], full((), 0, STEP.dtype), *state, *stacks]
    op = Loop(Graph((), ()), len(initial), steps=1 if loop.steps == 1 else None)
    if loop.steps and loop.steps > 1 and loop.has_fixed_trips and scalar_constant(state[0]):
        op = KnownWhile(op.body, op.carried, trips=loop.steps)
    unpacked = _from_smaller([*scanned, *fixed])

    def body(_: Value, *args: Value) -> list[Value]:
        (_, step, *carried), given = args[: op.carried], unpacked.inline(args[op.carried :])
        arrays, rest = given[: loop.scanned], given[loop.scanned :]
        rows = (indexed.gather(x, [step]) for x in arrays)
        new = _filling(
            loop, [step, *carried[: loop.carried], *rows, *rest], carried[loop.carried :]
        )
        following = apply("add", step, full((), 1, STEP.dtype))
        more = apply("less", following, full((), loop.steps or 2**63 - 1, STEP.dtype), dtype=bool)
        running = apply("logical_and", more, new[0])
        return [running, following, *new]

    everything = [*initial, *unpacked.inputs]
    graph = Graph.of(body, [STEP, *(x.type for x in everything)])
    return replace(op, body=finish(graph)).apply(*everything)[2:]


def _filling(loop: Loop, arguments: Sequence[Value], stacks: Sequence[Value]) -> list[Value]:
    """The next state and stacks. A row is stored before what it reads is overwritten."""
    body, filled = loop.body, list(stacks)
    copies = dict(zip(body.inputs, arguments, strict=True))

    def store(values: Container[Value]) -> None:
        for n, row in enumerate(body.outputs[loop.carried :]):
            if row in values:
                filled[n] = indexed.scatter(stacks[n], arguments[:1], copies[row])

    store(body.inputs)
    for node in copying(body.nodes):
        remade([node], copies, ())
        store(node.results)
    return [*(copies[x] for x in body.outputs[: loop.carried]), *filled]


def _from_smaller(values: Sequence[Value]) -> Graph:
    """Makes the values, from whichever arrays they repeat. A loop need store only those."""

    def smallest(x: Value) -> Value:
        chain = [x]
        while (node := chain[-1].node) and isinstance(node.op, views.Rearrangement):
            chain += node.operands
        return min(chain, key=lambda value: value.size)

    return Graph(tuple(dict.fromkeys(map(smallest, values))), tuple(values))
