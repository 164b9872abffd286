"""Rewrites the loops of a graph, in two passes.

The first goes from the inside out. It folds tests, and turns independent loops into array
expressions, which the rest of the compiler then fuses and schedules as it would any other. The
second goes from the outside in. It shares out the independent loops that are left, and marks the
indices that are sure to be in range. Mapped loops are parallel already, and are left as they are.
"""

from collections.abc import Sequence
from dataclasses import field, replace
from functools import partial
from typing import NamedTuple

from nbx.compiler.loops import (
    dependence,
    reshaping,
    sharing,
    simplify,
    speculation,
    vectorising,
    versioning,
)
from nbx.compiler.loops.dependence import Dependence, Independent
from nbx.compiler.loops.distribution import distributed
from nbx.compiler.loops.facts import Facts
from nbx.compiler.loops.if_conversion import if_converted
from nbx.compiler.loops.linear import integer, positions
from nbx.compiler.loops.nests import Nest, Remake
from nbx.compiler.loops.privatisation import privatised
from nbx.compiler.loops.promotion import promoted
from nbx.compiler.loops.pruning import pruned
from nbx.compiler.loops.reductions import Search, Total
from nbx.compiler.rows.row import most_steps, work_of
from nbx.errors import Location
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Op, Value, make, origin
from nbx.ops.control import Loop
from nbx.ops.elementwise import scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.ops.views import Rearrangement
from nbx.targets.base import Cpu, Machine

_FEWEST_STEPS = 4
# The steps in a strip, where the data decides their number and where it is only too large.
_SHORT_STRIP, _LONG_STRIP = 16, 1024
# The work for each element of a total, that makes up for clearing it and adding it to the others.
_SPARSE_STRIP = 32
# Written out in order, a search with no more nodes than this need not keep track of positions.
_SHORT_SEARCH = 400
# Simple instructions, enough to repay waking the threads or launching a kernel.
_WORTH_SHARING = 1 << 16

VECTORISED, SHARED = "its steps became array operations", "its steps are shared out"
_SMALL = Dependence("its steps are independent, but there is nothing to gain")


class Verdict(NamedTuple):
    """How a loop runs in parallel, or why it does not."""

    line: Location
    outcome: str | Dependence


def optimised(graph: Graph, machine: Machine) -> tuple[Graph, list[Verdict]]:
    if not any(map(_is_plain_loop, (node.op for node in graph.nodes))):
        return graph, []
    optimiser, graph = _Optimiser(machine), privatised(graph)
    for remake in (optimiser.remake, optimiser.share):
        graph = pruned(graph)
        graph = Graph(graph.inputs, graph.inline(graph.inputs, partial(_on_loops, remake)))
    return graph, sorted(map(Verdict._make, optimiser.verdicts.items()), key=lambda x: x.line)


def _is_plain_loop(op: Op) -> bool:
    return isinstance(op, Loop) and not op.mapped


def _is_sparse(loop: Independent) -> bool:
    """Whether a step adds to only a little of an array, so that it cannot afford one of its own."""
    terms = (term for x in loop.reductions if isinstance(x, Total) for term in x.terms)
    is_scattered = any(x.shape and isinstance(x.op, Update | Loop) for x in terms)
    return is_scattered and _SPARSE_STRIP * loop.term_size > work_of(loop.nest.closed()[0].body)


def _is_worth_sharing(op: Loop, machine: Machine) -> bool:
    """On a CPU it also has to make up for cutting any loop round it into many kernels."""
    if isinstance(machine, Cpu):
        return _likely_steps(op) * work_of(op.body, _likely_steps) >= 4 * _WORTH_SHARING
    return (op.steps or 0) * work_of(op.body) >= _WORTH_SHARING


def _likely_steps(op: Loop) -> int:
    """A loop whose length varies, as a side of a triangle does, takes half on average."""
    return most_steps(op) if op.has_fixed_trips else (most_steps(op) + 1) // 2


def _for_threads(nest: Nest) -> Independent | None:
    loop = dependence.analyse(nest)
    return loop if isinstance(loop, Independent) and not (loop.anti or _is_sparse(loop)) else None


def _is_worth_trying(nest: Nest) -> bool:
    """A trial works on copies of the arrays, since it may have to be made again."""
    op, steps = nest.closed()[0], int(scalar_constant(nest.count) or 0)
    least = max(_WORTH_SHARING, *(_SPARSE_STRIP * x.size for x in nest.state))
    is_long = steps >= _FEWEST_STEPS and steps * work_of(op.body) >= least
    return is_long and speculation.can_be_bounded(op)


def _on_loops(remake: Remake, op: Op, operands: list[Value]) -> Sequence[Value]:
    return remake(op, operands) if _is_plain_loop(op) else make(op, operands)


@dataclass
class _Optimiser:
    machine: Machine
    facts: Facts = field(default_factory=Facts)
    verdicts: dict[Location, str | Dependence] = field(default_factory=dict)
    is_versioned: bool = False

    def note(self, outcome: str | Dependence) -> None:
        """A loop that has been cut up is parallel if any piece is."""
        if (line := origin()) and not isinstance(self.verdicts.get(line), str):
            self.verdicts[line] = outcome

    # From the inside out

    def remake(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not isinstance(op, Loop) or op.mapped:
            return simplify.remake(self.facts, op, operands)
        entry = scalar_constant(operands[0])
        if entry is not None and not op.stacks:
            if not entry:
                return operands[: op.carried]
            if op.steps == 1 and not op.scanned:
                return op.body.inline([integer(0), *operands], self.remake)
        if found := reshaping.recut(op, operands, self.facts, self.remake):
            return found
        nest = Nest.open(op, operands, self.facts, self.remake)
        return nest.close() if op.steps == 1 else self.loop(nest)

    def loop(self, nest: Nest) -> Sequence[Value]:
        # Only once, or a check that could not be proved needless would be hoisted for ever.
        again = replace(self, is_versioned=True)
        if not self.is_versioned and (versions := versioning.versioned(nest, again.remake)):
            return versions
        flat = nest.changed({}, if_converted)
        inner, write_back = promoted(flat)
        found = dependence.analyse(inner)
        if isinstance(found, Independent) and _is_sparse(found):
            width = max(_LONG_STRIP, _SPARSE_STRIP * found.term_size)
            if (scalar_constant(nest.count) or 0) >= 4 * width:
                return reshaping.strip_mined(nest, width, self.remake)
        elif isinstance(found, Independent) and (results := self.vectorise(found)):
            return write_back(results)
        self.note(found if isinstance(found, Dependence) else found.anti or _SMALL)
        if isinstance(found, Dependence) and found.is_control and _is_worth_trying(nest):
            return speculation.speculated(nest, self.remake)
        if isinstance(self.machine, Cpu) and (strips := distributed(inner, self.remake)):
            return write_back(strips)
        return nest.close() if inner is flat else write_back(inner.close())

    def vectorise(self, loop: Independent) -> Sequence[Value] | None:
        nest = loop.nest
        steps = int(scalar_constant(nest.count) or 0)
        is_search = any(isinstance(x, Search) for x in loop.reductions)
        if is_search and 0 < steps * len(nest.nodes) <= _SHORT_SEARCH and self.suits_strips(nest):
            self.note(_SMALL)
            return reshaping.unrolled(nest, range(steps), nest.initial, self.remake)
        if steps >= _FEWEST_STEPS and (found := vectorising.vectorised(loop, steps, self.machine)):
            self.note(VECTORISED)
            return found
        width = _LONG_STRIP if steps else _SHORT_STRIP
        is_long = (steps or nest.steps or 2 * width) >= 2 * width
        if is_long and (steps or isinstance(self.machine, Cpu)) and self.suits_strips(nest):
            return reshaping.strip_mined(nest, width, self.remake)
        return None

    def suits_strips(self, nest: Nest) -> bool:
        """Whether a step works on scalars, which lie evenly spaced from those of the next."""
        for node in nest.nodes:
            op, operands = node.op, node.operands
            if isinstance(op, Gather | Update) and not self.is_in_bounds(op, operands):
                return False
            made = operands[1] if isinstance(op, Update) else node.results[0]
            if isinstance(op, Loop) or (made.size > 1 and not isinstance(op, Rearrangement)):
                return False
        return not nest.stacked

    # From the outside in

    def share(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not isinstance(op, Loop) or op.mapped:
            return self.mark(op, operands)
        steps = op.steps or 0
        if steps >= _FEWEST_STEPS and _is_worth_sharing(op, self.machine):
            nest = Nest.open(op, operands, self.facts)
            loop = _for_threads(nest) and _for_threads(nest.changed({}, self.mark))
            if loop and (found := sharing.shared(loop, steps, self.machine)):
                self.note(SHARED)
                return found
        return Nest.open(op, operands, self.facts, self.share).close()

    def mark(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if isinstance(op, Loop) and not op.mapped:
            return Nest.open(op, operands, self.facts, self.mark).close()
        if isinstance(op, Gather | Update) and self.is_in_bounds(op, operands):
            return make(replace(op, in_bounds=True), operands)
        if isinstance(op, Update) and (found := simplify.combined(op, operands)):
            return [found]
        return simplify.remake(self.facts, op, operands)

    def is_in_bounds(self, op: Gather | Update, operands: Sequence[Value]) -> bool:
        """Only for scalars. A fused reader may ask for an element that it then masks off."""
        indices, sizes = op.picks(operands)
        forms = (self.facts.element(x, positions(x.shape)) for x in indices)
        return bool(indices) and all(
            form and form.scalars == form.terms and self.facts.is_within(form, size)
            for form, size in zip(forms, sizes, strict=True)
        )
