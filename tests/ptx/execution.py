"""Launches a kernel, and steers its threads through branches, calls and barriers."""

import functools
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from tests.ptx import floats, integers, transfers, warp  # noqa: F401  They define instructions.
from tests.ptx.grid import Grid
from tests.ptx.isa import Fault, decode, instruction
from tests.ptx.syntax import Instruction, Variable, parse

_BRANCHES, _RETURN = ("bra", "bra.uni"), "ret"
_MOST_THREADS = 1024
_ALLOCATION_ALIGNMENT = 256


def launch(ptx, arguments, shape=(1, 1, 1), block=(32, 1, 1), dynamic_bytes=0):
    """Runs the module's entry. Each argument is a 64-bit word, and is given as one of these:

    - an integer;
    - a contiguous array, which is updated in place, for its address in global memory;
    - a list of arguments, for the address of a table of their words.
    """
    module = _load(ptx)
    _check_launch(module.entry, arguments, block)
    allocations = dict(_allocate(arguments))
    grid = Grid([*module.variables, *allocations.values()], shape, block, dynamic_bytes)
    memory = grid.spaces["global"]

    def word(x):
        if id(x) not in allocations:
            return (x % 2**64).to_bytes(8, "little")
        variable = allocations[id(x)]
        data = b"".join(map(word, x)) if isinstance(x, list) else x.tobytes()
        memory.contents(variable)[:] = np.frombuffer(data, np.uint8)
        return word(memory.address(variable))

    for parameter, argument in zip(module.entry.parameters, arguments, strict=True):
        grid.parameters[parameter][:] = np.frombuffer(word(argument), np.uint8)
    with np.errstate(all="ignore"):
        _run(grid, module.entry, np.flatnonzero(~grid.exited), grid.exited)
    for x in _nested(arguments):
        if isinstance(x, np.ndarray):
            x[...] = memory.contents(allocations[id(x)]).view(x.dtype).reshape(x.shape)


@functools.lru_cache(maxsize=64)
def _load(ptx):
    """Decodes everything, so that an unknown instruction is an error even if none reaches it."""
    module = parse(ptx)
    for function in module.functions:
        _flow_graph(function)
    return module


def _check_launch(entry, arguments, block):
    most = math.prod(entry.directives.get("maxntid", [_MOST_THREADS]))
    if math.prod(block) > most:
        raise Fault(f"a block has at most {most} threads")
    if [parameter.size for parameter in entry.parameters] != [8] * len(arguments):
        raise Fault(f"the entry does not take {len(arguments)} words")


def _nested(arguments):
    for x in arguments:
        yield x
        if isinstance(x, list):
            yield from _nested(x)


def _allocate(arguments):
    for x in _nested(arguments):
        if not isinstance(x, int):
            size = 8 * len(x) if isinstance(x, list) else x.nbytes
            yield id(x), Variable("global", _ALLOCATION_ALIGNMENT, size)


# The flow graph


@dataclass(eq=False)
class _Block:
    """Only its first instruction may wait for other threads. A successor of None is a return."""

    body: list[Instruction] = field(default_factory=list)
    branch: Instruction | None = None
    taken: "_Block | None" = None
    next: "_Block | None" = None
    rank: int = 0

    @property
    def successors(self):
        falls_through = not self.branch or self.branch.guard
        return [block for block in (self.next if falls_through else None, self.taken) if block]


@functools.lru_cache(maxsize=256)
def _flow_graph(function):
    """Gives the first block."""
    if not function.body:
        raise Fault("a function is not defined")
    starts = {0, len(function.body), *function.labels.values()}
    for at, each in enumerate(function.body):
        if each.opcode in (*_BRANCHES, _RETURN):
            starts.add(at + 1)
        elif decode(each.opcode).ready:
            starts.add(at)
    blocks = {start: _Block() for start in sorted(starts)}
    for start, stop in itertools.pairwise(blocks):
        block = blocks[start]
        block.body, block.next = function.body[start:stop], blocks[stop]
        if block.body[-1].opcode in (*_BRANCHES, _RETURN):
            block.branch = block.body.pop()
            if block.branch.opcode != _RETURN:
                block.taken = blocks[function.labels[block.branch.operands[0]]]
    _rank(blocks[0])
    return blocks[0]


def _rank(entry):
    """In reverse postorder. NVVM puts cold blocks last, so the order of the text would not do."""
    path, seen, ranks = [entry], {entry}, itertools.count(0, -1)
    while path:
        if fresh := [block for block in path[-1].successors if block not in seen]:
            seen.add(fresh[-1])
            path.append(fresh[-1])
        else:
            path.pop().rank = next(ranks)


# Running


def _run(grid, function, threads, returned):
    """The threads that are furthest behind go first, so those that diverged soon meet again."""
    waiting = {_flow_graph(function): threads}
    while waiting:
        block, threads = _schedule(grid, waiting)
        for each in block.body:
            _execute(grid, each, threads)
        taken = (
            _guard(grid, block.branch, threads) if block.branch else np.zeros_like(threads, bool)
        )
        for successor, group in (block.taken, threads[taken]), (block.next, threads[~taken]):
            if successor is None:
                returned[group] = True
            elif len(group):
                others = waiting.get(successor)
                waiting[successor] = group if others is None else np.union1d(others, group)


def _schedule(grid, waiting):
    """Takes out the earliest threads that can go on."""
    blocks = sorted(waiting, key=lambda block: block.rank)
    for block in blocks:
        threads = waiting[block]
        ready = _ready(grid, block, threads)
        if ready.all():
            return block, waiting.pop(block)
        if ready.any():
            waiting[block] = threads[~ready]
            return block, threads[ready]
    places = " and ".join(block.body[0].text for block in blocks)
    raise Fault(f"threads wait for ever at {places}")


def _ready(grid, block, threads):
    ready = np.ones(len(threads), bool)
    if block.body and (semantics := decode(block.body[0].opcode)).ready:
        first = block.body[0]
        enabled = _guard(grid, first, threads)
        grid.activate(threads[enabled])
        ready[enabled] = semantics.ready(grid, *semantics.modifiers, *first.operands)
    return ready


def _guard(grid, instruction, threads):
    if instruction.guard is None:
        return np.ones(len(threads), bool)
    grid.activate(threads)
    return grid.read("pred", instruction.guard)


def _execute(grid, instruction, threads):
    if instruction.guard is not None:
        threads = threads[_guard(grid, instruction, threads)]
    if not len(threads):
        return
    grid.activate(threads)
    execute, _, modifiers = decode(instruction.opcode)
    try:
        execute(grid, *modifiers, *instruction.operands)
    except Fault as fault:
        raise Fault(f"{fault}, at {instruction.text}") from None


@instruction(r"call(?:\.uni)?")
def _call(grid, results, function, arguments):
    """Nothing recurses, so a function's registers and variables need no frame."""
    threads = grid.active
    _pass(grid, threads, function.parameters, arguments)
    _run(grid, function, threads, np.zeros(grid.size, bool))
    _pass(grid, threads, results, function.results)


def _pass(grid, threads, targets, sources):
    for target, source in zip(targets, sources, strict=True):
        grid.parameters[target][threads] = grid.parameters[source][threads]
