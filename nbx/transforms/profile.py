"""What `f.profile(...)` returns: where the time goes, for a terminal or a notebook."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator

from nbx.compiler import report
from nbx.compiler.effort import effort
from nbx.compiler.timing import TimedProgram
from nbx.errors import Location, UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.ir.plan import Call, HostStep
from nbx.targets.base import Gpu
from nbx.transforms.explanation import CELL, CODE, counted, sources
from nbx.transforms.staging import Overlap, Staged

# Kernels below this share of the time are summed up in one line.
_LEAST_SHARE, _MOST_ROWS, _BAR = 0.01, 20, 20


@dataclass
class Measurement:
    """Of one kernel, or one call of the host, over all its `runs` in one call of the function."""

    name: str
    lines: tuple[Location, ...]
    seconds: float = 0.0
    runs: int = 0
    flops: float = 0.0
    nbytes: int = 0

    @property
    def rates(self) -> list[str]:
        amounts = {"GFLOP/s": self.flops, "GB/s": self.nbytes}
        known = {unit: x for unit, x in amounts.items() if x > 0 and self.seconds}
        return [f"{_figure(x / self.seconds / 1e9)} {unit}" for unit, x in known.items()]

    @property
    def facts(self) -> str:
        return ", ".join([*self.rates, *([counted(self.runs, "run")] if self.runs > 1 else [])])


class Profile:
    """Print it, or leave it as the last line of a notebook's cell. `kernels` has slowest first."""

    def __init__(self, name: str, staged: Staged, run: Callable[[Staged], object]) -> None:
        timed = copy.copy(staged)
        timed.program = program = staged.compiled_as(TimedProgram)
        try:
            run(timed)
        except Overlap:
            raise UnsupportedError(
                "profile needs arrays that do not overlap; pass copies"
            ) from None
        self.kernels = sorted(_measurements(program), key=lambda x: -x.seconds)
        self.seconds = sum(x.seconds for x in self.kernels)
        self._title = f"{name} on {program.target}: {_duration(self.seconds)}"
        self._title += f" in {counted(len(self.kernels), 'kernel')}"
        self._shown = [x for x in self.kernels[:_MOST_ROWS] if self._share(x) >= _LEAST_SHARE]
        rest = self.kernels[len(self._shown) :]
        total = _duration(sum(x.seconds for x in rest))
        self._notes = [f"And {total} in {counted(len(rest), 'other kernel')}."] if rest else []

    def _share(self, kernel: Measurement) -> float:
        return kernel.seconds / self.seconds if self.seconds else 0

    def __repr__(self) -> str:
        parts = [self._title]
        for x in self._shown:
            bar = "#" * math.ceil(_BAR * self._share(x))
            head = f"{self._share(x):4.0%} {bar:{_BAR}} {_duration(x.seconds):>8}  {x.name}"
            details = [*filter(None, [x.facts]), *(f"| {line}" for line in sources(x.lines))]
            parts.append("\n".join([head, *(f"     {line}" for line in details)]))
        return "\n\n".join([*parts, *self._notes])

    def _repr_html_(self) -> str:
        """Built as elements, so that no text of the user's can become markup."""
        from xml.etree.ElementTree import Element, SubElement, tostring

        page = Element("div", {"class": "tex2jax_ignore mathjax_ignore"})
        SubElement(SubElement(page, "p"), "b").text = self._title
        table = SubElement(page, "table", style="border-collapse:collapse; margin-left:0")
        for x in self._shown:
            row = SubElement(table, "tr")
            time, about, code = (SubElement(row, "td", style=CELL) for _ in range(3))
            SubElement(time, "b").text = f"{self._share(x):.0%}, {_duration(x.seconds)}"
            track = SubElement(time, "div", style="width:11em; height:0.7em; background:#8883")
            bar = f"width:{self._share(x):.1%}; height:100%; background:#d9662e"
            SubElement(track, "div", style=bar)
            for fact in (x.name, x.facts):
                SubElement(about, "div").text = fact
            SubElement(code, "pre", style=CODE).text = "\n".join(sources(x.lines))
        for note in self._notes:
            SubElement(page, "div").text = note
        return tostring(page, "unicode", method="html")


def _measurements(program: TimedProgram) -> Iterator[Measurement]:
    """A group that takes several kernels is one entry, and so are those of an unrolled loop."""
    found: dict[Hashable, Measurement] = {}
    is_gpu, counted_groups = isinstance(program.target.machine, Gpu), set()
    lasts = {call.group: call for call in program.plan.calls}
    for step, seconds, runs in zip(program.plan.steps, program.seconds, program.runs, strict=True):
        if not runs or not isinstance(step, Call | HostStep):
            continue
        if isinstance(step, HostStep):
            callee = report.host_call(step).callee
            name, lines = f"{callee.name}, on the host", (*filter(None, [callee.location]),)
        else:
            last = lasts[step.group]
            name = f"{report.schedule(last, is_gpu)} -> {report.results(last)}"
            lines = report.lines(last)
        key = name, lines, lasts[step.group].kernel if isinstance(step, Call) else None
        entry = found.setdefault(key, Measurement(name, lines))
        entry.seconds += float(seconds)
        if step.group not in counted_groups:
            counted_groups.add(step.group)
            flops, nbytes = effort(report.group_of(step))
            entry.runs += int(runs)
            entry.flops += flops * int(runs)
            entry.nbytes += nbytes * int(runs)
    return iter(found.values())


def _figure(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{_figure(seconds / size)} {unit}"
