"""Where a loop's step would end by copying its new state over the old, the two change places."""

from collections.abc import Callable, Mapping, Sequence

from nbx.compiler.fusion import Group
from nbx.compiler.placement import Placement
from nbx.ir.graph import Value
from nbx.ir.loops import Buffer
from nbx.ir.plan import Call, Jump, Step

# In elements. A smaller copy costs little more than the launch of any kernel.
_LARGE = 1 << 12


def exchanges(
    placement: Placement, buffer: Callable[[Value], Buffer]
) -> dict[Group, tuple[Buffer, Buffer]]:
    """The copies that can be left out, each with its temporary and the state that it goes to."""
    found: dict[Buffer, tuple[Group, Buffer]] = {}
    for group in placement.deliveries:
        assert group.value and group.destination
        source, state = buffer(group.value), buffer(group.destination)
        if (source.size, source.dtype) == (state.size, state.dtype) and source.size >= _LARGE:
            found.setdefault(source, (group, state))
    return {group: (source, state) for source, (group, state) in found.items()}


def alternating(
    running: Buffer,
    body: Sequence[Step],
    copies: Sequence[Step],
    pairs: Sequence[tuple[Buffer, Buffer]],
) -> list[Step]:
    """Two steps a round. The `copies` are made only if the loop ends between the two."""
    other = dict(pairs) | {y: x for x, y in pairs}
    second = [_renamed(step, other) for step in body]
    steps = [*body, Jump(len(second) + 2, running), *second]
    return [Jump(len(steps) + len(copies) + 2, running), *steps, Jump(-len(steps) - 1), *copies]


def _renamed(step: Step, other: Mapping[Buffer, Buffer]) -> Step:
    if isinstance(step, Jump):
        return step
    if isinstance(step, Call):
        return step._replace(buffers=tuple(other.get(x, x) for x in step.buffers))
    operands, results = (
        tuple((other.get(x, x), type_) for x, type_ in side)
        for side in (step.operands, step.results)
    )
    return step._replace(operands=operands, results=results)
