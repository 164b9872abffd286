"""What the compiler made of a graph, in terms of the user's lines."""

from collections import Counter
from collections.abc import Iterator

from nbx.compiler.fusion import Group
from nbx.compiler.rows.each import Each, Granularity
from nbx.errors import Location
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, nodes_behind
from nbx.ir.loops import Buffer
from nbx.ir.plan import Call, HostStep, Jump, Plan
from nbx.ops.control import Loop
from nbx.ops.host_calls import HostCall
from nbx.ops.views import View
from nbx.targets.base import Gpu, Launch, Machine, Target

_WORKERS = {Granularity.LANE: ("vector lane", "thread"), Granularity.CORE: ("core", "block")}


@dataclass(frozen=True)
class KernelReport:
    """`calls` counts its places in the plan, some of which may be inside a loop."""

    schedule: str
    results: str
    lines: tuple[Location, ...]
    launches: tuple[Launch, ...]
    calls: int
    in_loop: bool
    reason: str | None


def group_of(step: Call | HostStep) -> Group:
    assert isinstance(step.group, Group)
    return step.group


def host_call(step: HostStep) -> HostCall:
    node = group_of(step).anchor
    assert node and isinstance(node.op, HostCall)
    return node.op


def kernel_reports(plan: Plan, target: Target) -> list[KernelReport]:
    """One for each distinct kernel, in the order in which they first run."""
    counts = Counter(call.kernel for call in plan.calls)
    steps = list(enumerate(plan.steps))
    looped = {n for at, s in steps if isinstance(s, Jump) for n in range(at + s.by, at)}
    lasts = {call.group: call for call in plan.calls}
    firsts = {s.kernel: (at, s) for at, s in reversed(steps) if isinstance(s, Call)}
    return [
        KernelReport(
            schedule(call, isinstance(target.machine, Gpu)),
            results(call),
            lines(call),
            tuple(target.launches(call.kernel)),
            counts[call.kernel],
            at in looped,
            group_of(call).reason if lasts[call.group] is call else "the next kernel finishes it",
        )
        for at, call in map(firsts.__getitem__, plan.kernels)
    ]


def host_reports(plan: Plan) -> list[str]:
    """The work that leaves the target."""
    callees = (host_call(step).callee for step in plan.host_steps)
    return list(dict.fromkeys(f"{x.name}, at {x.location}" for x in callees))


def loop_reports(graph: Graph, machine: Machine) -> Iterator[tuple[Location, str]]:
    """For each loop that is not mapped: how it runs in parallel, or what keeps it in order."""
    from nbx.compiler.loops.optimiser import optimised

    for line, outcome in optimised(graph, machine)[1]:
        if isinstance(outcome, str):
            yield line, f"in parallel: {outcome}"
        else:
            origins = (node.origin if node and node.origin else line for node in outcome.nodes)
            yield line, f"in order: {outcome.reason.format(*(f'line {x.line}' for x in origins))}"


def results(call: Call) -> str:
    return ", ".join(str(x.type) for x in group_of(call).writes)


def lines(call: Call) -> tuple[Location, ...]:
    return tuple(sorted({node.origin for node in _work(group_of(call)) if node.origin}))


def schedule(call: Call, is_gpu: bool) -> str:
    group = group_of(call)
    op = group.anchor and group.anchor.op
    if isinstance(op, Each) and op.rows:
        return f"{call.kernel.name}, one to a {_WORKERS[op.granularity][is_gpu]}"
    return "copy" if group.value in group.reads and not group.update else call.kernel.name


def _work(group: Group) -> Iterator[Node]:
    roots = [x for x in (group.value, *group.indices) if x] + group.kept
    if group.anchor and not group.writes:  # It works in place.
        yield group.anchor
    if group.update and group.destination and group.destination.node:
        yield group.destination.node
    stack = nodes_behind(roots, group.reads)
    while stack:
        node = stack.pop()
        if isinstance(node.op, Loop | Each):
            stack += node.op.body.nodes
        # Equal constants and broadcasts are shared among lines, so they belong to none.
        elif node.operands and not (isinstance(node.op, View) and not node.operands[0].shape):
            yield node


def temporary_bytes(plan: Plan) -> int:
    """The most that is in use at once, beyond the arguments and results."""
    given = {*plan.inputs, *plan.outputs}
    live: set[Buffer] = set()
    now = peak = 0
    for step, finished in zip(plan.steps, plan.finished, strict=True):
        new = set(step.buffers) - live - given
        live |= new
        now += sum(buffer.nbytes for buffer in new)
        peak = max(peak, now)
        now -= sum(buffer.nbytes for buffer in finished)
    return peak
