"""The derivatives of a loop, and so of a branch.

Forward mode carries tangents beside the state. Reverse mode stacks what each step has to
remember, and then runs a second loop from the last step to the first.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from nbx.errors import UnsupportedError
from nbx.ir.graph import Graph, Node, Value, dependents, nodes_behind
from nbx.ops import adjoints, views
from nbx.ops.base import Derivatives, Fusible
from nbx.ops.control import STEP, Loop
from nbx.ops.elementwise import apply, full
from nbx.ops.tangents import filled, present, refilled, zeros_like
from nbx.passes import batching, loop_forms
from nbx.passes.autodiff import modes

# A batch may keep a total for each of its elements, of a shared array up to this size.
_TINY = 64


def moving(loop: Loop, active: Sequence[bool]) -> tuple[list[bool], list[bool]]:
    """Which operands have derivatives after any number of steps, and so which results have."""
    flags = list(active)
    while True:
        found = modes.varying(loop.body, [False, *flags])
        results = [x in found for x in loop.body.outputs]
        state = [x or y for x, y in zip(flags[: loop.carried], results, strict=False)]
        if state == flags[: loop.carried]:
            return flags, [*state, *results[loop.carried :]]
        flags[: loop.carried] = state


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


@Loop.defines("vjp")
def backward(
    loop: Loop, node: Node, cotangents: Derivatives, active: Sequence[bool]
) -> Derivatives:
    if loop.steps is None:
        raise UnsupportedError(
            "reverse mode cannot pass through a loop whose number of steps depends on the data; "
            "use nbx.scan or fixed bounds, forward mode (jvp, jacfwd), or a custom_vjp",
            node.origin,
        )
    if loop.steps > 1 and not loop.has_fixed_trips:
        whole = modes.expansion(node, lambda *args: loop_forms.with_fixed_trips(loop, args))
        return modes.pull(whole, node.operands, cotangents, active)
    if loop.mapped:
        return _mapped_backward(loop, node, cotangents, active)
    return _Reversal(loop, cotangents, active).apply(node.operands)


def _mapped_backward(
    loop: Loop, node: Node, cotangents: Derivatives, active: Sequence[bool]
) -> Derivatives:
    pairs = list(zip(node.operands, loop.mapped, strict=True))
    shared = [x for x, is_mapped in compress(pairs, active) if not is_mapped]
    if loop.has_fixed_trips and not loop.mapped[0] and any(x.size > _TINY for x in shared):
        # With the whole batch in step, the gradient of shared weights is one product.
        whole = modes.expansion(
            node, lambda *args: loop_forms.in_step(loop, args, lambda op, given: op.apply(*given))
        )
        return modes.pull(whole, node.operands, cotangents, active)
    singles = [Value(x.shape[is_mapped:], x.dtype) for x, is_mapped in pairs]
    seeds = [c and Value(c.shape[1:], c.dtype) for c in cotangents]
    found = _Reversal(replace(loop, mapped=()), seeds, active).apply(singles)
    one = Graph((*singles, *present(seeds)), tuple(present(found)))
    given = [*node.operands, *present(cotangents)]
    batches = refilled(found, batching.call(one, given, loop.batch_size(node.operands)))
    return [
        c if is_mapped or not c else adjoints.total(c, [0])
        for c, is_mapped in zip(batches, loop.mapped, strict=True)
    ]


class _Reversal:
    """The backward step, in terms of the values of the forward one."""

    def __init__(self, loop: Loop, cotangents: Derivatives, active: Sequence[bool]) -> None:
        self.loop, self.cotangents = loop, cotangents
        self.step, *inputs = loop.body.inputs
        self.state, self.rows, self.fixed = loop.split(inputs)
        self.stacked = [c and Value(c.shape[1:], c.dtype) for c in cotangents[loop.carried :]]
        flags = [False, *moving(loop, active)[0]]
        # The cotangents that go from step to step: of state, and running totals for fixed values.
        carried = {x: Value(*x.type) for x, c in zip(self.state, cotangents, strict=False) if c}
        while True:
            seeds = [*map(carried.get, self.state), *self.stacked]
            totals = [None if x in self.state else carried.get(x) for x in loop.body.inputs]
            terms = modes.backward(loop.body, seeds, flags, totals)
            self.found = dict(zip(loop.body.inputs, terms, strict=True))
            more = [x for x in (*self.state, *self.fixed) if self.found[x] and x not in carried]
            if not more:
                break
            carried |= {x: Value(*x.type) for x in more}
        self.carried = carried
        self.outputs = [self.found[x] or zeros_like(x) for x in carried]
        self.outputs += present(self.found[x] for x in self.rows)

    def remembered(self) -> list[Value]:
        """What the forward steps must stack. Elementwise work is done again instead."""
        backward = dependents([*self.carried.values(), *present(self.stacked)], self.outputs)
        stateful = dependents(self.state, self.outputs)
        changing = dependents([self.step, *self.state, *self.rows], self.outputs)
        kept: list[Value] = []
        seen, wanted = {self.step, *self.rows}, list(self.outputs)
        while wanted:
            if (x := wanted.pop()) in seen or x not in changing:
                continue
            seen.add(x)
            operands = x.node.operands if x.node else ()
            is_part = any(y in stateful and y.size > x.size for y in operands)
            if x in backward or (isinstance(x.op, Fusible) and not is_part):
                wanted += operands
            else:
                kept.append(x)
        return kept

    def apply(self, operands: Sequence[Value]) -> Derivatives:
        loop = self.loop
        outer = dict(zip(loop.body.inputs[1:], operands, strict=True))
        scanned = {x: outer[x] for x in self.rows}
        stacks = self.cotangents[loop.carried :]
        scanned |= zip(present(self.stacked), present(stacks), strict=True)
        fixed = {x: outer[x] for x in self.fixed}
        if loop.steps == 1:
            fixed |= {x: outer[x] for x in self.state}
        elif kept := self.remembered():
            longer = replace(loop, body=Graph(loop.body.inputs, (*loop.body.outputs, *kept)))
            scanned |= zip(kept, longer.apply(*operands)[len(loop.body.outputs) :], strict=True)
        nodes = nodes_behind(self.outputs, scanned)
        read = {*self.outputs, *(x for node in nodes for x in node.operands)}
        scanned, fixed = ({x: part[x] for x in part if x in read} for part in (scanned, fixed))
        final = dict(zip(self.state, self.cotangents, strict=False))
        _, *results = self._loop([*scanned], [*fixed]).apply(
            operands[0],
            *(final.get(x) or zeros_like(x) for x in self.carried),
            *(views.flip(x, 0) for x in scanned.values()),
            *fixed.values(),
        )
        found = dict(zip(self.carried, results, strict=False))
        rows = (x for x in self.rows if self.found[x])
        found |= zip(rows, (views.flip(x, 0) for x in results[len(self.carried) :]), strict=True)
        return [found.get(x) for x in loop.body.inputs[1:]]

    def _loop(self, scanned: Sequence[Value], fixed: Sequence[Value]) -> Loop:
        inputs = (*self.carried.values(), *scanned, *fixed)
        graph = Graph((self.step, *inputs), tuple(self.outputs)).detached()
        last = full((), (self.loop.steps or 0) - 1, STEP.dtype)

        def body(step: Value, running: Value, *args: Value) -> list[Value]:
            return [running, *graph.inline([apply("subtract", last, step), *args])]

        types = [STEP, self.state[0].type, *(x.type for x in inputs)]
        return Loop(Graph.of(body, types), 1 + len(self.carried), len(scanned), self.loop.steps)
