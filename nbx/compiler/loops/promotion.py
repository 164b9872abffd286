"""Keeps a part of an array that every step updates, such as `c[i, j]`, as state of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nbx.compiler.loops.accesses import Access
from nbx.compiler.loops.histories import History, Use
from nbx.compiler.loops.nests import Nest
from nbx.ir.graph import Value, copying, make
from nbx.ops.indexed import Update

WriteBack = Callable[[Sequence[Value]], Sequence[Value]]


def promoted(nest: Nest) -> tuple[Nest, WriteBack]:
    """Also gives what makes the old loop's results of the new one's."""
    for number in range(1, len(nest.state)):
        history = History.of(nest, number)
        for uses in _places(history) if history else ():
            if first := uses[0].access.read(nest.initial[number]):
                inner, finish = promoted(_with_state(nest, number, uses, first))
                return inner, _then(finish, number, len(nest.state), uses[0].access)
    return nest, lambda results: results


def _then(finish: WriteBack, number: int, added: int, access: Access) -> WriteBack:
    def write_back(results: Sequence[Value]) -> Sequence[Value]:
        found = list(finish(results))
        array = access.written(found[number], found.pop(added))
        assert array
        return [*found[:number], array, *found[number + 1 :]]

    return write_back


def _places(history: History) -> Iterator[list[Use]]:
    """The uses of each part that stays put, and that no other use overlaps."""
    nest = history.nest
    for place in (use.access for use in history.writes if _is_plain(use)):
        if all(map(nest.is_invariant, place.scalars)):
            own = [use for use in history.uses if _is_plain(use) and use.access.key == place.key]
            others = (use.access for use in history.uses if not any(use is x for x in own))
            if all(place.avoids(other, nest.facts) for other in others):
                yield own


def _is_plain(use: Use) -> bool:
    if use.is_nested or not use.access.is_exact or use.value is use.version:
        return False
    op = use.value.op
    if not (use.is_write and isinstance(op, Update) and use.node):
        return True
    return not op.combine and (op.distinct or len(use.node.operands) == 2)


def _with_state(nest: Nest, number: int, uses: Sequence[Use], first: Value) -> Nest:
    own, by_value = Value(*first.type), {use.value: use for use in uses}
    # What the part holds in each version of the array.
    held, copies = {nest.state[number]: own}, dict[Value, Value]()
    for node in copying(nest.nodes):
        operands, result = [copies.get(x, x) for x in node.operands], node.results[0]
        if not (use := by_value.get(result)):
            copies.update(zip(node.results, make(node.op, operands), strict=True))
            pairs = zip(node.operands, node.results, strict=False)
            held |= {new: held[old] for old, new in pairs if old in held}
        elif use.is_write:
            copies[result], held[result] = operands[0], operands[1]
        else:
            copies[result] = held[use.version]
    outputs = [copies.get(x, x) for x in nest.outputs]
    outputs.insert(len(nest.state), held[nest.outputs[number]])
    return replace(nest, state=[*nest.state, own], initial=[*nest.initial, first], outputs=outputs)
