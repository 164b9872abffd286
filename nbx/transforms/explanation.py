"""What `f.explain(...)` returns: a report for a terminal or a notebook."""

import linecache
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from nbx.compiler import probes, report
from nbx.compiler.report import KernelReport
from nbx.errors import Location
from nbx.targets.base import Cpu
from nbx.tracing.unwinding import Fallback
from nbx.transforms.staging import Staged

_MOST_KERNELS, _MOST_LINES = 40, 16
CODE = "margin:0; background:none; font-family:monospace; white-space:pre-wrap; word-break:normal"
CELL = "text-align:left; vertical-align:top; padding:0.3em 0.8em; border-top:1px solid #8884"


class Explanation:
    """Print it, or leave it as the last line of a notebook's cell."""

    def __init__(self, name: str, staged: Staged | Fallback, retraces: Sequence[str]) -> None:
        if isinstance(staged, Fallback):
            self._title = f"{name} runs as plain Python, because {staged}"
            self._rows: list[tuple[list[str], list[str]]] = []
            self._notes: list[str] = []
            return
        # Not the staged program, which may be shared with a function that has other lines.
        plan = staged.new_program().plan
        kernels = report.kernel_reports(plan, staged.target)
        size = _bytes(report.temporary_bytes(plan))
        self._title = f"{name} on {staged.target}: {counted(len(kernels), 'kernel')}"
        self._title += f", {size} of temporary memory"
        is_cpu = isinstance(staged.target.machine, Cpu)
        self._rows = [(list(_facts(k, is_cpu)), sources(k.lines)) for k in kernels[:_MOST_KERNELS]]
        loops = report.loop_reports(staged.graph, staged.target.machine)
        self._notes = [f"The loop at {_place(line)} runs {how}." for line, how in loops]
        self._notes += [f"To reverse {_place(at)}, it keeps {what}." for at, what in staged.kept]
        self._notes += [f"On the host: {call}" for call in report.host_reports(plan)]
        self._notes += [f"Python runs the call if {exit_}" for exit_ in staged.exits]
        self._notes += [f"Traced again: {reason}." for reason in retraces]
        failures = probes.failures(staged.target).items()
        self._notes += [f"On this GPU, {probes.note(*failure)}." for failure in failures]
        if len(kernels) > _MOST_KERNELS:
            self._notes.insert(0, f"{len(kernels) - _MOST_KERNELS} more kernels are left out.")

    def __repr__(self) -> str:
        parts = [self._title]
        for number, ((head, *facts), texts) in enumerate(self._rows, 1):
            details = [*facts, *(f"| {line}" for line in texts)]
            parts.append("\n".join([f"{number}. {head}", *(f"   {line}" for line in details)]))
        if self._notes:
            parts.append("\n".join(self._notes))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        """Built as elements, so that no text of the user's can become markup."""
        from xml.etree.ElementTree import Element, SubElement, tostring

        page = Element("div", {"class": "tex2jax_ignore mathjax_ignore"})
        SubElement(SubElement(page, "p"), "b").text = self._title
        table = SubElement(page, "table", style="border-collapse:collapse; margin-left:0")
        for number, ((head, *facts), texts) in enumerate(self._rows, 1):
            row = SubElement(table, "tr")
            count, about, code = (SubElement(row, "td", style=CELL) for _ in range(3))
            count.text = str(number)
            SubElement(about, "b").text = head
            for fact in facts:
                SubElement(about, "div").text = fact
            SubElement(code, "pre", style=CODE).text = "\n".join(texts)
        for note in self._notes:
            SubElement(page, "div").text = note
        return tostring(page, "unicode", method="html")


def _facts(kernel: KernelReport, is_cpu: bool) -> Iterator[str]:
    yield f"{kernel.schedule} -> {kernel.results}"
    first = kernel.launches[0]
    if is_cpu:
        launches = f"1 launch of {counted(first.grid[0], 'task')}"
    else:
        many = "1 launch" if len(kernel.launches) == 1 else f"{len(kernel.launches):,} launches"
        launches = f"{many} of grid {first.grid}, block {first.block}"
    repeats = f", {kernel.calls:,} times" if kernel.calls > 1 else ""
    yield launches + repeats + (", in a loop" if kernel.in_loop else "")
    if kernel.reason:
        yield f"not fused: {kernel.reason}"


def sources(lines: Sequence[Location]) -> list[str]:
    texts = [
        f"{_label(PurePath(file))}{line}  {linecache.getline(file, line).strip()}".rstrip()
        for file, line in lines[:_MOST_LINES]
    ]
    if len(lines) > _MOST_LINES:
        texts.append(f"and {len(lines) - _MOST_LINES} more lines")
    return texts


def _place(line: Location) -> str:
    return f"{_label(PurePath(line.file))}{line.line}"


def _label(file: PurePath) -> str:
    """A notebook's cell has only a made-up file name."""
    return "line " if file.parent.name.startswith("ipykernel_") else f"{file.name}:"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 10**5 else counted(count, "byte")
