"""A program that reads a clock after each of its steps."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from nbx.compiler.program import Program
from nbx.compiler.report import host_call
from nbx.ir.builder import Builder
from nbx.ir.index import Index, Var
from nbx.ir.loops import CLOCK, Buffer
from nbx.ir.plan import Call, HostStep, Jump, Plan, Step
from nbx.targets.base import Cpu, Executable, Target

# A program that changes nothing is run again, up to this long and this often.
_SECONDS, _MOST_RUNS = 0.2, 50

_WORD = np.dtype(np.int64)
_LEDGER = Buffer(_WORD, 3)
"""The first row. Each has a step's ticks and its runs, and the first also the latest reading."""


class TimedProgram(Program):
    """After a call, it has the median `seconds` of each step, and how many `runs` that covers."""

    seconds: np.ndarray
    runs: np.ndarray

    @cached_property
    def _run(self) -> Executable:
        target, plan = self.target, self.plan
        ledger = np.zeros((1 + len(plan.steps), 3), _WORD)
        if isinstance(target.machine, Cpu):
            marked = replace(_marked(plan, _native_reading), inputs=[*plan.inputs, _LEDGER])
            extra, tick = [ledger], _seconds_per_tick(target)
        else:
            marked, extra, tick = _marked(plan, partial(_host_reading, target, ledger)), [], 1e-9
        executable = self._prepared(marked)
        has_effects = any(host_call(step).has_effects for step in plan.host_steps)
        most = 1 if self._written or has_effects else _MOST_RUNS

        def run(inputs: Sequence[object]) -> list[object]:
            samples, end = list[np.ndarray](), time.perf_counter() + _SECONDS
            while not samples or (len(samples) < most and time.perf_counter() < end):
                ledger[:] = 0
                outputs = executable([*inputs, *extra])
                samples.append(ledger[1:, 0] * tick)
            # The first run has had to touch new memory.
            self.seconds, self.runs = np.median(samples[1:] or samples, 0), ledger[1:, 1].copy()
            return outputs

        return run


def _marked(plan: Plan, reading: Callable[[int], Step]) -> Plan:
    """`reading(row)` adds the time since the last one to a row of the ledger."""
    sizes = [1 if isinstance(step, Jump) else 2 for step in plan.steps]
    starts = np.cumsum([0, *sizes]).tolist()
    steps = [reading(0)]
    for at, step in enumerate(plan.steps):
        if isinstance(step, Jump):
            steps.append(step._replace(by=starts[at + step.by] - starts[at]))
        else:
            steps += [step, reading(1 + at)]
    return replace(plan, steps=steps)


def _host_reading(target: Target, ledger: np.ndarray, row: int) -> Step:
    def read() -> list[np.ndarray]:
        target.wait()
        ledger[row, :2] += time.perf_counter_ns() - ledger[0, 2], 1
        ledger[0, 2] = time.perf_counter_ns()
        return []

    return HostStep(read, (), ())


@functools.cache
def _clock() -> Call:
    b, row = Builder(), Var(2**32)
    for _ in b.tasks(1):
        (now,) = b.instruction(CLOCK, [_WORD])
        ticks, runs, latest = Index.of(row) * 3, Index.of(row) * 3 + 1, Index(2)
        b.store(_LEDGER, ticks, b.load(_LEDGER, ticks) + now - b.load(_LEDGER, latest))
        b.store(_LEDGER, runs, b.load(_LEDGER, runs) + 1)
        b.store(_LEDGER, latest, now)
    return Call(replace(b.finish("clock", 1), arguments=(row,)), (_LEDGER,))


def _native_reading(row: int) -> Step:
    return _clock()._replace(arguments=(row,))


@functools.cache
def _seconds_per_tick(target: Target) -> float:
    read, ledger = target.prepare(Plan([_native_reading(0)], [_LEDGER], [])), np.zeros(3, _WORD)
    pairs = []
    for pause in (0, 0.02, 0):
        read([ledger])
        pairs.append((time.perf_counter(), int(ledger[2])))
        time.sleep(pause)
    (began, first), (ended, last) = pairs[1:]
    return (ended - began) / max(1, last - first)
