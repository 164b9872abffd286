"""A whole program as a target sees it: calls of kernels or of the host, and jumps among them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Type
from nbx.ir.loops import Buffer, Kernel


class Call(NamedTuple):
    """`buffers` stand in for the kernel's parameters, so that one kernel can serve many calls."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    arguments: tuple[int, ...] = ()
    # What the compiler made it from, for `explain`.
    group: Hashable = None


class Jump(NamedTuple):
    """Move `by` steps, forward or back, unless the bool in a buffer is true.

    At the head of a loop, it may be known that the bool is true for so many `trips` and then false.
    """

    by: int
    unless: Buffer | None = None
    trips: int | None = None

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (self.unless,) if self.unless else ()


class HostStep(NamedTuple):
    """`run` takes a copy of each operand on the host, and gives an array for each result."""

    run: Callable[..., Sequence[np.ndarray]]
    operands: tuple[tuple[Buffer, Type], ...]
    results: tuple[tuple[Buffer, Type], ...]
    group: Hashable = None

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer, _ in (*self.operands, *self.results))

    def take(
        self,
        read: Callable[[Buffer, Type], np.ndarray],
        write: Callable[[Buffer, np.ndarray], None],
    ) -> None:
        """`write` gets C-contiguous arrays."""
        found = self.run(*(read(*operand) for operand in self.operands))
        for (buffer, type_), array in zip(self.results, found, strict=True):
            array = np.asarray(array, order="C")
            assert (array.shape, array.dtype) == type_, f"{array.dtype}{array.shape} for {type_}"
            write(buffer, array)


Step = Call | Jump | HostStep


@dataclass(frozen=True, eq=False)
class Plan:
    """The caller supplies the inputs and keeps the outputs. Other buffers are temporaries."""

    steps: Sequence[Step]
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]

    def follow(self, is_set: Callable[[Buffer], bool]) -> Iterator[int]:
        """The place of each step in turn. It waits for a device only where a jump must be told."""
        at, taken = 0, Counter[int]()
        while at < len(self.steps):
            yield at
            if not isinstance(step := self.steps[at], Jump):
                at += 1
            elif step.trips is not None:
                taken[at] = (taken[at] + 1) % (step.trips + 1)
                at += 1 if taken[at] else step.by
            else:
                at += 1 if step.unless and is_set(step.unless) else step.by

    @cached_property
    def calls(self) -> list[Call]:
        return [step for step in self.steps if isinstance(step, Call)]

    @cached_property
    def host_steps(self) -> list[HostStep]:
        return [step for step in self.steps if isinstance(step, HostStep)]

    @cached_property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(call.kernel for call in self.calls))

    @cached_property
    def tables(self) -> dict[Buffer, np.ndarray]:
        """The constants that its schedules made."""
        buffers = (x for call in self.calls for x in call.buffers)
        return {x: x.contents for x in buffers if x.contents is not None}

    @cached_property
    def has_loops(self) -> bool:
        back = any(isinstance(step, Jump) and step.by < 0 for step in self.steps)
        return back or any(kernel.may_not_end for kernel in self.kernels)

    @cached_property
    def finished(self) -> list[set[Buffer]]:
        """For each step, the temporaries that are not needed once the program is past it."""
        first: dict[Buffer, int] = {}
        last: dict[Buffer, int] = {}
        for at, step in enumerate(self.steps):
            for buffer in step.buffers:
                first.setdefault(buffer, at)
                last[buffer] = at
            if isinstance(step, Jump) and step.by < 0:
                # What a loop takes from before it is needed again on its next round.
                inside = (x for each in self.steps[at + step.by : at] for x in each.buffers)
                last.update((x, at) for x in inside if first[x] < at + step.by)
        finished: list[set[Buffer]] = [set() for _ in self.steps]
        for buffer in last.keys() - {*self.inputs, *self.outputs}:
            finished[last[buffer]].add(buffer)
        return finished
