"""Lets a loop that may fail write straight to a large array of the caller's.

Each page is saved when it is first written, and a failure puts the saved pages back. Otherwise the
loop would work on a copy of the whole array, however little of it it touched.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from nbx.compiler.loops.dependence import all_nodes
from nbx.compiler.loops.facts import Facts
from nbx.compiler.loops.histories import first_version, writers
from nbx.compiler.loops.linear import INT, integer
from nbx.compiler.loops.nests import Nest, counted
from nbx.compiler.rows.each import ParallelLoop
from nbx.compiler.rows.row import work_of
from nbx.ir.graph import Graph, Node, Type, Value, copying, make
from nbx.ir.layout import Layout
from nbx.ir.rounding import ceil_div
from nbx.kernels.compress import Untouched
from nbx.ops import indexed, strided, views
from nbx.ops.control import Loop
from nbx.ops.elementwise import apply, cast, full, iota
from nbx.ops.host_calls import HostCall
from nbx.ops.indexed import Update

# In elements. A smaller array is copied in less time than a loop over it is likely to take.
_PAGE, _LARGE = 512, 1 << 18

Log = Sequence[Value]
"""Whether each page has been saved, and room for them all."""


def undoable(graph: Graph, writes: Mapping[int, int], guard: int) -> tuple[Graph, list[int]]:
    """Also gives the numbers of the outputs that are now as they were if the guard is false."""
    done = []
    for number, place in writes.items():
        node = graph.outputs[number].node
        if node and _is_suited(graph, node, graph.outputs[number], graph.inputs[place]):
            graph = _with_undo(graph, node, number, guard)
            done.append(number)
    return graph, done


def _is_suited(graph: Graph, node: Node, result: Value, array: Value) -> bool:
    op, number = node.op, node.results.index(result)
    if type(op) is not Loop or number >= op.carried or node.operands[number] is not array:
        return False
    is_dense = op.steps and op.has_fixed_trips and op.steps * work_of(op.body) >= array.size
    is_plain = not any(isinstance(x.op, HostCall) for x in all_nodes(graph.nodes))
    is_plain &= not any(isinstance(x.op, ParallelLoop) for x in all_nodes(op.body.nodes))
    return array.size >= _LARGE and is_plain and not is_dense and _writes_elements(op, number)


def _writes_elements(op: Loop, number: int) -> bool:
    """Whether it changes this state only an element at a time."""
    last = op.body.outputs[number]
    if op.mapped or first_version(last) is not op.body.inputs[1 + number]:
        return False
    for node, place in writers(last):
        if isinstance(node.op, Update) and (node.operands[1].size > 1 or node.op.batch_rank):
            return False
        if isinstance(node.op, Loop) and not _writes_elements(node.op, place):
            return False
    return True


def _with_undo(graph: Graph, loop: Node, number: int, guard: int) -> Graph:
    result, copies = graph.outputs[number], {x: x for x in graph.inputs}
    pages = ceil_div(result.size, _PAGE)
    log: Log = full((pages,), False, bool), Untouched(Type((pages, _PAGE), result.dtype))()
    for node in copying(graph.nodes):
        operands = [copies[x] for x in node.operands]
        if node is loop and isinstance(node.op, Loop):
            results, log = _logged(node.op, operands, node.results.index(result), log)
        else:
            results = make(node.op, operands)
        copies.update(zip(node.results, results, strict=True))
    outputs = [copies[x] for x in graph.outputs]
    check = outputs[guard].node
    assert check
    count = apply("where", outputs[guard], integer(0), integer(pages))
    (outputs[number],) = counted(
        count, pages, lambda n, x: _restored(x[0], n, log), [outputs[number]], make
    )
    (outputs[guard],) = make(check.op, check.operands)  # So that it comes after the undoing.
    return Graph(graph.inputs, tuple(outputs))


def _logged(
    op: Loop, operands: Sequence[Value], number: int, log: Log
) -> tuple[Sequence[Value], Log]:
    nest, own = Nest.open(op, operands, Facts()), [Value(*x.type) for x in log]
    places = dict(writers(nest.outputs[number]))
    now: Log = own
    copies: dict[Value, Value] = {}
    for node in copying(nest.nodes):
        given = [copies.get(x, x) for x in node.operands]
        if node in places and isinstance(node.op, Loop):
            results, now = _logged(node.op, given, places[node], now)
        else:
            if node in places and isinstance(node.op, Update):
                now = _saved(given[0], _page_of(node.op, given), now)
            results = make(node.op, given)
        copies.update(zip(node.results, results, strict=True))
    outputs, size = [copies.get(x, x) for x in nest.outputs], len(nest.state)
    outputs[size:size] = now
    found = replace(
        nest, state=[*nest.state, *own], initial=[*nest.initial, *log], outputs=outputs
    ).close()
    return [*found[:size], *found[size + 2 :]], found[size : size + 2]


def _page_of(op: Update, operands: Sequence[Value]) -> Value:
    flat, terms = op.region.flat(op.base), []
    for index, size, step in zip(*op.picks(operands), flat.steps, strict=False):
        index = apply("maximum", cast(views.reshape(index, ()), INT), integer(0))
        terms.append(apply("multiply", apply("minimum", index, integer(size - 1)), integer(step)))
    address = reduce(lambda x, y: apply("add", x, y), terms, integer(flat.start))
    return apply("floor_divide", address, integer(_PAGE))


def _window(array: Value, page: Value) -> tuple[Update, Value]:
    """The last page backs up to end with the array."""
    layout = Layout((array.size - _PAGE + 1, _PAGE), (1, 1))
    start = apply("multiply", page, integer(_PAGE))
    start = apply("minimum", start, integer(array.size - _PAGE))
    return Update(*strided.locate(layout, array.shape), distinct=True), start


def _saved(array: Value, page: Value, log: Log) -> Log:
    def save(_: Value, log: Log) -> Log:
        op, start = _window(array, page)
        contents = op.read(array, [views.broadcast(start, (_PAGE,))])
        rows = full((), True, bool), contents
        return [
            indexed.scatter(x, [page], row, distinct=True) for x, row in zip(log, rows, strict=True)
        ]

    is_new = apply("logical_not", indexed.gather(log[0], [page]))
    return counted(cast(is_new, INT), 1, save, log, make)


def _restored(array: Value, page: Value, log: Log) -> list[Value]:
    def restore(_: Value, state: Sequence[Value]) -> list[Value]:
        op, start = _window(state[0], page)
        places = apply("add", start, iota((_PAGE,), 0, INT))
        is_own = apply("less_equal", apply("multiply", page, integer(_PAGE)), places, dtype=bool)
        now = op.read(state[0], [views.broadcast(start, (_PAGE,))])
        old = apply("where", is_own, indexed.gather(log[1], [page]), now)
        return [indexed.update(state[0], op, old, [start])]

    return [*counted(cast(indexed.gather(log[0], [page]), INT), 1, restore, [array], make)]
