"""Takes the work that needs no state out of a sequential loop, and does it on vectors.

The loop goes a strip at a time, so that what is worked out ahead stays in cache.
"""

from collections.abc import Sequence

from nbx.compiler.loops.linear import INT, integer
from nbx.compiler.loops.nests import Nest, Remake, counted, rewritten
from nbx.ir import dtypes
from nbx.ir.graph import Value, dependents, make, nodes_behind
from nbx.ops import indexed
from nbx.ops.base import Fusible
from nbx.ops.elementwise import Map, apply, iota, scalar_constant
from nbx.passes import batching

_STRIP, _FEWEST_STRIPS = 256, 4
# In simple instructions: the least that is worth the code, and the cost of handing a value over.
_WORTHWHILE, _HANDING = 16, 2


def distributed(nest: Nest, remake: Remake) -> list[Value] | None:
    steps = int(scalar_constant(nest.count) or 0) if nest.is_counted and not nest.stacked else 0
    if steps < _FEWEST_STRIPS * _STRIP or not (ahead := _stateless(nest)):
        return None
    flag = nest.initial[0]

    def strip(number: Value, state: Sequence[Value]) -> Sequence[Value]:
        first = apply("multiply", number, integer(_STRIP))
        places = {nest.step: apply("add", first, iota((_STRIP,), 0, INT))}
        arrays = batching.batch(nodes_behind(ahead, nest.past), places, _STRIP)

        def body(step: Value, state: Sequence[Value]) -> Sequence[Value]:
            new = {x: indexed.gather(batching.as_batch(x, arrays, _STRIP), [step]) for x in ahead}
            given = apply("add", first, step), flag, *state
            new |= zip((nest.step, *nest.state), given, strict=True)
            return rewritten(nest.outputs[1:], nest.past, new)

        return counted(integer(_STRIP), None, body, state, make)

    def rest(step: Value, state: Sequence[Value]) -> Sequence[Value]:
        return nest.taken(apply("add", step, integer(steps - steps % _STRIP)), [flag, *state])[1:]

    state = counted(integer(steps // _STRIP), None, strip, nest.initial[1:], remake)
    return [flag, *counted(integer(steps % _STRIP), None, rest, state, make)]


def _stateless(nest: Nest) -> list[Value]:
    """The scalars to work out ahead, if that saves enough. Arithmetic on counters stays."""
    varying, late = dependents([nest.step], nest.outputs), set(nest.state)
    for node in nest.nodes:
        is_scalar = isinstance(node.op, Fusible) and not node.results[0].shape
        # Most processors convert floats to 64-bit integers a lane at a time.
        is_scalar &= node.op != Map("cast", INT) or dtypes.kind(node.operands[0].dtype) != "f"
        if not late.isdisjoint(node.operands) or (node.results[0] in varying and not is_scalar):
            late.update(node.results)
    read = [x for node in nest.nodes if node.results[0] in late for x in node.operands]
    early = (x for x in dict.fromkeys([*read, *nest.outputs]) if x in varying and x not in late)
    ahead = [x for x in early if _cost([x], nest, varying)]
    return ahead if _cost(ahead, nest, varying) >= _WORTHWHILE + _HANDING * len(ahead) else []


def _cost(values: Sequence[Value], nest: Nest, varying: set[Value]) -> int:
    """Of the work on floats, for which every target has vectors."""
    nodes = (x for x in nodes_behind(values, nest.past) if x.results[0] in varying)
    on_floats = (x.op for x in nodes if dtypes.kind(x.results[0].dtype) in "fc")
    return sum(op.cost for op in on_floats if isinstance(op, Map))
