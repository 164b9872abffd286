"""The CPU as a target: a plan becomes a table of steps, and its temporaries share one arena."""

import copy
import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape, Type
from nbx.ir.loops import CALL, Buffer, Instruction, Kernel
from nbx.ir.plan import Call, HostStep, Jump, Plan, Step
from nbx.ir.rounding import ceil_div
from nbx.targets.arena import arrange
from nbx.targets.base import CACHE_LINE, Cpu, Executable, Launch, Target
from nbx.targets.cpu import executor, recycling, threads
from nbx.targets.cpu.codegen import compile_kernel, scratch_offsets, sizes, symbol_of
from nbx.targets.llvm.host import HostCode, aligned_bytes, host_cpu

# Handing a step to a worker takes about a microsecond, and moves its data between caches.
_WORK_PER_THREAD = 1 << 16
# In a loop the threads are awake, and each has its part of the arrays in its cache.
_LOOPED_GAIN = 4
# Cores that share no cache take some microseconds to meet, which a smaller step cannot make up.
_LOOPED_WORK = 1 << 18
# Waking a worker takes tens of microseconds, in which one core does about this much.
_WORK_TO_WAKE = 1 << 19
# Enough claims to even out the load, and few enough that threads keep to their own pages.
_CLAIMS_PER_THREAD = 16
# About a tenth of a second. Past that, Ctrl-C should not have to wait for the end.
_LONG_WORK = 1 << 30
# What it costs to take a step at all.
_LAUNCH_WORK = 1 << 8
# Each thread keeps an arena of up to this size, so that its pages stay mapped between calls.
_KEPT_BYTES = 64 << 20

_ARENA = executor.FIRST_SLOT
_kept = threading.local()


@dataclass(frozen=True)
class CpuTarget(Target[np.ndarray]):
    name = "cpu"

    @property
    def machine(self) -> Cpu:
        return replace(host_cpu(), threads=threads.thread_count())

    def launches(self, kernel: Kernel) -> list[Launch]:
        return [Launch(kernel.name, (kernel.tasks, 1, 1), (1, 1, 1))]

    def code(self, kernel: Kernel, stage: str) -> str:
        return compile_kernel(kernel).text(stage)

    def prepare(self, plan: Plan) -> Executable:
        return _Table(plan)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, memory: np.ndarray, type_: Type) -> np.ndarray:
        return np.ndarray(type_.shape, type_.dtype, memory)

    def download_into(self, memory: np.ndarray, array: np.ndarray) -> None:
        """Kernels wrote to the array itself."""


class _Numbers(NamedTuple):
    """All of a table that can differ between plans with the same machine code."""

    words: tuple[int, ...]
    temporaries: int
    scratch: int
    threads: int
    is_long: bool


class _Encoder:
    """Shares out a plan's work among threads, and its temporaries within the arena."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.starts = plan, _starts(plan.steps)
        self._work = sum(call.kernel.work for call in plan.calls)
        self._least_work = ceil_div(_WORK_PER_THREAD, _LOOPED_GAIN if plan.has_loops else 1)
        wanted = max(map(self._threads_for, plan.kernels), default=1)
        self._threads = wanted if _is_worth_threads(plan) else 1
        offsets, self._temporaries = arrange(plan, CACHE_LINE)
        slots = enumerate([*plan.inputs, *plan.outputs], _ARENA + 1)
        self.places = {buffer: (_ARENA, offset) for buffer, offset in offsets.items()}
        self.places |= {buffer: (slot, 0) for slot, buffer in slots}

    def numbers(self, code: Mapping[Kernel, HostCode]) -> _Numbers:
        plan = self._plan
        return _Numbers(
            tuple(self._words(code)),
            self._temporaries,
            max((scratch_offsets(k)[-1] for k in plan.kernels), default=0),
            self._threads,
            self._work > _LONG_WORK or any(_may_be_long(plan, x) for x in plan.kernels),
        )

    def _threads_for(self, kernel: Kernel) -> int:
        return max(1, min(threads.thread_count(), kernel.tasks, kernel.work // self._least_work))

    def _words(self, code: Mapping[Kernel, HostCode]) -> list[int]:
        places, starts = self.places, self.starts
        words: list[int] = []
        for at, step in enumerate(self._plan.steps):
            if isinstance(step, HostStep):
                continue
            if isinstance(step, Jump):
                # A jump that is always taken goes to one place, whatever byte it reads.
                otherwise = starts[at + (1 if step.unless else step.by)]
                flag = places[step.unless] if step.unless else (_ARENA, 0)
                lap = (x for x in self._plan.steps[at + step.by : at] if isinstance(x, Call))
                work = sum(x.kernel.work + _LAUNCH_WORK for x in lap) + _LAUNCH_WORK
                words += [0, starts[at + step.by], otherwise, *flag, min(work, _LONG_WORK)]
                continue
            count = min(self._threads, self._threads_for(step.kernel))
            claims = min(2 + step.kernel.work // (count * _WORK_PER_THREAD), _CLAIMS_PER_THREAD)
            claim = ceil_div(step.kernel.tasks, count * claims if count > 1 else 1)
            claim = min(claim, ceil_div(step.kernel.tasks * _LONG_WORK, max(step.kernel.work, 1)))
            words += [code[step.kernel].address, count, starts[at + 1]]
            words += [min(count, executor.RANGES), claim, step.kernel.tasks]
            words += [word for buffer in step.buffers for word in places[buffer]]
            words += [*step.arguments, *sizes(step.kernel)]
        return words


class _Table:
    """A plan in the form that the executor follows."""

    def __init__(self, plan: Plan) -> None:
        self._outputs, self._arrays = plan.outputs, len(plan.inputs) + len(plan.outputs)
        self._code = {kernel: compile_kernel(kernel) for kernel in plan.kernels}
        self.addresses = tuple(code.address for code in self._code.values())
        encoder = _Encoder(plan)
        self._places, starts = encoder.places, encoder.starts
        self._start, self._has_loops = starts[0], plan.has_loops
        # By its place, each step that Python takes, and the place of the next.
        self._exits = {
            starts[at]: (step, starts[at + 1])
            for at, step in enumerate(plan.steps)
            if isinstance(step, HostStep)
        }
        self._frame = ctypes.c_uint64 * (_ARENA + 1 + self._arrays)
        self._enter = executor.executor().enter
        self._load(encoder.numbers(self._code))

    def _load(self, numbers: _Numbers) -> None:
        self.numbers = numbers
        words, self._temporaries, self._scratch, self._threads, self._is_long = numbers
        self._words = np.array([x % 2**64 for x in words], np.uint64)
        self._address = self._words.ctypes.data
        self._header = (ctypes.c_uint64 * 2)(self._address, self._temporaries)
        self._is_small = (
            self._threads == 1
            and not (self._is_long or self._has_loops or self._exits)
            and self._temporaries + self._scratch <= executor.STACK_BYTES
            and self._arrays <= executor.STACK_ARRAYS
        )

    def numbers_for(self, plan: Plan) -> _Numbers | None:
        """With which this table would run another plan, if that has the same machine code."""
        own, other = ([symbol_of(x) for x in kernels] for kernels in (self._code, plan.kernels))
        if own != other or self._exits:
            return None
        return _Encoder(plan).numbers(dict(zip(plan.kernels, self._code.values(), strict=True)))

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = [recycling.empty(buffer.size, buffer.dtype) for buffer in self._outputs]
        self.fill((*inputs, *outputs))
        return outputs

    def direct(self, numbers: Sequence[Any] = ()) -> Callable[[tuple[np.ndarray, ...]], None]:
        """`fill`, perhaps with other numbers."""
        table = self
        if numbers:
            (table := copy.copy(self))._load(_Numbers(*numbers))
        return table.fill

    def fill(self, arrays: tuple[np.ndarray, ...]) -> None:
        """Runs the plan on its inputs and then its outputs."""
        if not (self._code or self._exits):
            return
        if self._is_small:
            self._enter(self._header, arrays)
            return
        arena, start = _arena(self._temporaries + self._threads * self._scratch)
        frame = self._frame()
        frame[executor.SCRATCH :] = [
            start + self._temporaries,
            self._scratch,
            start,
            *[array.ctypes.data for array in arrays],
        ]
        # The frame holds the memory, in case a second Ctrl-C makes the caller drop it.
        frame.held = self, arrays, arena  # type: ignore[attr-defined]
        if self._exits:
            self._alternate(frame, [arena, *(x.reshape(-1).view(np.uint8) for x in arrays)])
        else:
            self._lead(self._start, frame)

    def _lead(self, place: int, frame: threads.Frame) -> int:
        """Up to the end, or a host step. Handing over to another thread costs waking it."""
        if not self._is_long:
            return self._follow(place, frame)
        return threads.interruptibly(partial(self._follow, place, frame), frame)

    def _follow(self, place: int, frame: threads.Frame) -> int:
        while place >= 0 and not frame[executor.STOP]:
            place = threads.lead(self._address, place, frame, self._threads)
        return place

    def _alternate(self, frame: threads.Frame, memory: Sequence[np.ndarray]) -> None:
        """The executor returns at each host step, which Python takes on the caller's thread."""

        def view(buffer: Buffer, shape: Shape, dtype: np.dtype) -> np.ndarray:
            slot, offset = self._places[buffer]
            return np.ndarray(shape, dtype, memory[slot - _ARENA], offset)

        def read(buffer: Buffer, type_: Type) -> np.ndarray:
            return view(buffer, *type_).copy()

        def write(buffer: Buffer, array: np.ndarray) -> None:
            view(buffer, array.shape, array.dtype)[...] = array

        # A program that the host runs meanwhile must have an arena of its own.
        kept, _kept.arena = getattr(_kept, "arena", None), None
        try:
            place = self._start
            while place != executor.END:
                if place in self._exits:
                    step, place = self._exits[place]
                    step.take(read, write)
                else:
                    place = self._lead(place, frame)
        finally:
            _kept.arena = kept


def _is_worth_threads(plan: Plan) -> bool:
    """A loop's steps are all shared or none are, so that its arrays stay in the same caches."""
    if sum(_weighted_work(call.kernel) for call in plan.calls) > _WORK_TO_WAKE:
        return True
    return plan.has_loops and any(x.may_not_end or x.work >= _LOOPED_WORK for x in plan.kernels)


def _weighted_work(kernel: Kernel) -> int:
    """Work on bytes counts for less, since a vector takes so many."""
    largest = max(kernel.parameters, key=lambda buffer: buffer.nbytes, default=None)
    return kernel.work * min(4, largest.dtype.itemsize) // 4 if largest else kernel.work


def _starts(steps: Sequence[Step]) -> list[int]:
    """The place of each step, and then END. Those of host steps lie below END."""
    starts, words = [], 0
    for at, step in enumerate(steps):
        starts.append(executor.END - 1 - at if isinstance(step, HostStep) else words)
        if isinstance(step, Jump):
            words += 6
        elif not isinstance(step, HostStep):
            words += 6 + 2 * len(step.buffers) + len(step.arguments) + len(sizes(step.kernel))
    return [*starts, executor.END]


def _may_be_long(plan: Plan, kernel: Kernel) -> bool:
    """Whatever its work. That of others' code is not known, so a loop of it cannot be paused."""
    calls = (x for x in kernel.statements if isinstance(x, Instruction) and x.name == CALL)
    return kernel.may_not_end or (plan.has_loops and any(calls))


def _arena(nbytes: int) -> tuple[np.ndarray, int]:
    """At least `nbytes` of aligned memory for this thread, and its address."""
    found = getattr(_kept, "arena", None)
    if found is None or found[0].size < nbytes:
        allocate = aligned_bytes if nbytes <= _KEPT_BYTES else recycling.empty
        memory = allocate(max(nbytes, 1))
        found = memory, memory.ctypes.data
        if nbytes <= _KEPT_BYTES:
            _kept.arena = found
    return found
