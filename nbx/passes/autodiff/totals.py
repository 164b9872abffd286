"""Batches a backward pass whose elements all add to the same totals, of which there is one copy.

A total is only ever added to, or carried by a loop. Such a loop takes its whole batch in step.
"""

from collections.abc import Container, Sequence
from itertools import compress

from nbx.ir.graph import Graph, Node, Value, copying, make
from nbx.ops import adjoints, indexed, views
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, apply, full, scalar_constant
from nbx.ops.indexed import Update
from nbx.ops.products import Contract, Conv, Product
from nbx.ops.tangents import plus, zeros_like
from nbx.ops.views import Rearrangement
from nbx.passes import batching, loop_forms


def call(
    graph: Graph,
    arguments: Sequence[Value],
    size: int,
    totals: Container[Value],
    live: Value | None = None,
) -> list[Value]:
    """As `batching.call`, but inputs that are `totals` gain the terms of each `live` element."""
    new = dict(zip(graph.inputs, arguments, strict=True))
    sums = {x for x in graph.inputs if x in totals}
    for node in copying(graph.nodes):
        operands, flags = [new[x] for x in node.operands], [x in sums for x in node.operands]
        if not any(flags):
            results = batching.results(node, operands, size)
        elif isinstance(node.op, Loop):
            results = _in_step(node, node.op, operands, flags, size, live)
            sums.update(compress(node.results, flags))
        else:
            results = (_added(node, operands, flags.index(True), size, live),)
            sums.update(node.results)
        new.update(zip(node.results, results, strict=True))
    return [new[x] if x in sums else batching.as_batch(x, new, size) for x in graph.outputs]


def _added(node: Node, operands: list[Value], place: int, size: int, live: Value | None) -> Value:
    """`node` adds a term to the operand at `place`."""
    total, pairs = operands[place], zip(operands, node.operands, strict=True)
    batches = [x if x.ndim > old.ndim else batching.repeat(x, size) for x, old in pairs]
    if isinstance(node.op, Update):
        batches[place] = zeros_like(batches[place])
        (terms,) = node.op.batch(batches, [True] * len(batches))
    else:
        assert node.op == Map("add", total.dtype)
        terms = batches[1 - place]
    return plus(total, _summed(terms, live)) or total


def _summed(x: Value, live: Value | None) -> Value:
    """The sum along the first axis, where possible with no array that has a row for each term."""
    op, operands = x.op, x.operands
    if parts := indexed.additions(x):
        masked = zeros_like(x)
        for part in parts:
            _, new, *indices = part.operands
            (masked,) = make(part.op, [masked, _masked(new, live), *indices])
        every = views.affine(x.shape, [views.along(n, x.ndim) for n in range(1, x.ndim)])
        return adjoints.unview(masked, every, x.shape[1:])
    if op == Map("add", x.dtype):
        first, second = (_summed(y, live) for y in operands)
        return plus(first, second) or first
    if x.node and isinstance(op, Rearrangement) and (row := op.row(x.node)):
        return row(_summed(operands[0], live))
    if x.node and isinstance(op, Product) and _has_batch_axis(op, x):
        return _product(op, *(_masked(y, live) for y in operands))
    if op == Map("multiply", x.dtype) and x.ndim == 3 and (factors := _outer_factors(operands)):
        return _product(Contract(), *(_masked(y, live) for y in factors))
    return adjoints.total(_masked(x, live), [0])


def _masked(x: Value, live: Value | None) -> Value:
    return apply("where", views.place(live, x.shape, [0]), x, zeros_like(x)) if live else x


def _has_batch_axis(op: Product, x: Value) -> bool:
    return x.ndim > 2 + (len(op.windows) if isinstance(op, Conv) else 0)


def _outer_factors(operands: Sequence[Value]) -> tuple[Value, Value] | None:
    """Of a batch of outer products, in a dtype that `Contract` takes."""
    for column, row in (operands, operands[::-1]):
        if column.dtype.itemsize > 2 and views.repeats(column, 2) and views.repeats(row, 1):
            return views.take_range(column, 2, range(1)), views.take_range(row, 1, range(1))
    return None


def _product(op: Product, lhs: Value, rhs: Value) -> Value:
    """The batch joins the axis that is summed over."""
    size = lhs.shape[0] * lhs.shape[-1]
    lhs = views.reshape(views.moveaxis(lhs, 0, -2), (*lhs.shape[1:-1], size))
    rhs = views.reshape(views.moveaxis(rhs, 0, -3), (*rhs.shape[1:-2], size, rhs.shape[-1]))
    return op(lhs, rhs)


def _in_step(
    node: Node,
    loop: Loop,
    operands: Sequence[Value],
    flags: Sequence[bool],
    size: int,
    live: Value | None,
) -> tuple[Value, ...]:
    """As `loop_forms.in_step`. The `flags` mark the state that is totals."""
    totals = set(compress(loop.body.inputs[1:], flags))
    state, _, _ = loop.split(list(zip(operands, node.operands, flags, strict=True)))
    initial = [
        x if x.ndim > old.ndim or is_total else batching.repeat(x, size)
        for x, old, is_total in state
    ]
    is_together = loop.has_fixed_trips and bool(scalar_constant(operands[0]))
    if live:
        initial[0] = apply("logical_and", initial[0], live)
    body = (loop if is_together and not live else loop_forms.predicated(loop, totals)).body
    totals = set(compress(body.inputs[1:], flags))

    def step(*args: Value) -> list[Value]:
        return call(body, args, size, totals, None if is_together and not live else args[1])

    running = full((), True, bool) if is_together else loop_forms.any_running(initial[0])
    return loop_forms.lockstep(loop, [running, *initial, *operands[loop.carried :]], step)
