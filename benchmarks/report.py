"""Tables and a chart of results, and their places in the manual."""

import json
import math
import re
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.libraries import LIBRARIES

CORE = ("headline", "matmul", "conv", "fused", "programs")
DOCS = Path(__file__).parents[1] / "docs"
_RESULTS = Path(__file__).with_name("results.json")


@dataclass(frozen=True)
class Row:
    """`share` is of the machine's best rate, for whatever `bound` names."""

    group: str
    name: str
    seconds: float
    peers: dict[str, float]
    first_call: float
    memory: int
    share: float
    bound: str

    @property
    def ratio(self):
        return min(self.peers.values(), default=math.nan) / self.seconds


def markdown(titles, lines):
    rule = ["---", *["--:"] * (len(titles) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, rule, *lines))


def milliseconds(seconds):
    return "" if seconds is None else f"{1000 * seconds:,.{2 if seconds < 0.1 else 0}f}"


def table(rows, with_limits=True):
    peers = [peer for peer in LIBRARIES if any(peer in row.peers for row in rows)]

    def line(row):
        times = map(milliseconds, (row.seconds, *map(row.peers.get, peers)))
        costs = f"{row.first_call:.2f} s", f"{row.memory / 1e6:,.0f} MB"
        return [row.name, f"{row.ratio:.2f}×", *times, *costs, f"{row.share:.0%} {row.bound}"]

    titles = [rows[0].group, "Speed-up", "nbx", *peers, "First call", "Peak memory", "Of the limit"]
    end = None if with_limits else -1
    return markdown(titles[:end], (line(row)[:end] for row in rows))


def _by_group(rows):
    return {row.group: [x for x in rows if x.group == row.group] for row in rows}


def summary(rows):
    def line(title, rows):
        mean = statistics.geometric_mean(row.ratio for row in rows)
        worst = min(rows, key=lambda row: row.ratio)
        return [title, str(len(rows)), f"{mean:.2f}×", f"{worst.ratio:.2f}× ({worst.name})"]

    core = [row for row in rows if row.group in CORE]
    groups = _by_group(core)
    if len(groups) > 1:
        groups["all of these"] = core
    groups |= _by_group([row for row in rows if row.group not in CORE])
    titles = ["Group", "Workloads", "Geometric mean", "Least"]
    return markdown(titles, (line(*item) for item in groups.items()))


def chart(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for group, members in _by_group(rows).items():
        names, ratios = [row.name for row in members], [row.ratio for row in members]
        bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, label=group)
        axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=3, fontsize=8)
    axes.set_xlim(0.5, 2 * max(row.ratio for row in rows))
    axes.set(xlabel="Fastest peer's time over nbx's", ylim=(len(rows) - 0.3, -0.7))
    axes.legend(frameon=False, loc="upper right")
    save_ratios(figure, path)


def save_ratios(figure, path):
    """Saves a chart that has speed-ups from left to right."""
    from matplotlib import rc_context

    (axes,) = figure.axes
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "nbx"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def fill_in(name, text):
    """Replace what stands between a pair of comments in the performance page."""
    page = DOCS / "performance.md"
    place = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(
        place.sub(lambda at: f"{at[1]}{text}\n{at[2]}", page.read_text("utf-8")), "utf-8"
    )


def publish(new_rows, order):
    """Workloads that were not run keep their recorded results."""
    old = json.loads(_RESULTS.read_text()) if _RESULTS.exists() else []
    found = {row.name: row for row in [*(Row(**each) for each in old), *new_rows]}
    rows = [found[name] for name in order if name in found]
    _RESULTS.write_text("[\n" + ",\n".join(json.dumps(asdict(row)) for row in rows) + "\n]\n")
    fill_in("summary", summary(rows))
    tables = (table(members, with_limits=False) for members in _by_group(rows).values())
    fill_in("tables", "\n\n".join(tables))
    chart([row for row in rows if row.group in CORE], DOCS / "performance.svg")
