"""The batching pass behind `vmap`: rewrites a graph so that it works on a whole batch at once."""

from collections.abc import Mapping, Sequence

from nbx.ir.graph import Node, Value
from nbx.ops import views
from nbx.ops.base import Primitive


def batch(nodes: Sequence[Node], inputs: Mapping[Value, Value], size: int) -> dict[Value, Value]:
    """Maps each value that depends on `inputs` to a batch of it, along a new first axis.

    Work that does not depend on them is left as it is, and so is done once.
    """
    batched = dict(inputs)
    for node in nodes:
        mapped = [x in batched for x in node.operands]
        if any(mapped):
            assert isinstance(node.op, Primitive)
            operands = [batched.get(x) or repeat(x, size) for x in node.operands]
            batched.update(zip(node.results, node.op.batch(operands, mapped), strict=True))
    return batched


def repeat(x: Value, size: int) -> Value:
    return views.broadcast(x, (size, *x.shape))
