"""The batching pass behind `vmap`: rewrites a graph so that it works on a whole batch at once."""

from collections.abc import Mapping, Sequence

from nbx.ir.graph import Graph, Node, Type, Value, copying
from nbx.ops import views
from nbx.ops.base import Primitive
from nbx.ops.segments import SegmentFold


def batch(nodes: Sequence[Node], inputs: Mapping[Value, Value], size: int) -> dict[Value, Value]:
    """Maps each value that depends on `inputs` to its replacement.

    A replacement with an extra first axis is a batch; one without is shared by the whole batch.
    Work that does not depend on `inputs` is left as it is, and so is done once.
    """
    new = dict(inputs)
    for node in copying(nodes):
        if any(x in new for x in node.operands):
            operands = [new.get(x, x) for x in node.operands]
            new.update(zip(node.results, results(node, operands, size), strict=True))
    return new


def results(node: Node, operands: Sequence[Value], size: int) -> tuple[Value, ...]:
    """Those of one node, for operands of which those with an extra axis are batches."""
    assert isinstance(node.op, Primitive)
    mapped = [x.ndim > old.ndim for x, old in zip(operands, node.operands, strict=True)]
    if not any(mapped):
        return node.op.apply(*operands)
    whole = [x if m else repeat(x, size) for x, m in zip(operands, mapped, strict=True)]
    found = node.op.batch(whole, mapped)
    assert _are_batches(found, node, size), (
        f"the `batch` rule of {type(node.op).__name__} must add a first axis of {size}"
    )
    return found


def _are_batches(results: Sequence[Value], node: Node, size: int) -> bool:
    pairs = zip(results, node.results, strict=True)
    return all(new.shape in (old.shape, (size, *old.shape)) for new, old in pairs)


def as_batch(single: Value, new: Mapping[Value, Value], size: int) -> Value:
    """A batch of `single`, given what `batch` returned."""
    found = new.get(single, single)
    return found if found.ndim > single.ndim else repeat(found, size)


def call(graph: Graph, arguments: Sequence[Value], size: int) -> list[Value]:
    """Batches of the outputs, for arguments of which those with an extra axis are batches."""
    new = batch(graph.nodes, dict(zip(graph.inputs, arguments, strict=True)), size)
    return [as_batch(x, new, size) for x in graph.outputs]


def repeat(x: Value, size: int) -> Value:
    return views.broadcast(x, (size, *x.shape))


@SegmentFold.defines("batch")
def _(op: SegmentFold, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
    x, size = operands[0], operands[0].shape[0]
    if size and not any(mapped[1:]):
        ends = (views.take(each, 0, 0) for each in operands[1:])
        return (views.moveaxis(op(views.moveaxis(x, 0, 1), *ends), 1, 0),)
    return tuple(call(op.as_scan([Type(y.shape[1:], y.dtype) for y in operands]), operands, size))
