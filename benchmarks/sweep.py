"""Times every function beside NumPy's or SciPy's own, to find where a bare `jit` loses.

Each call is timed in its usual setting, and then with one thing changed at a time: the dtype, the
size, the axis, the layout or the kind of data. Run it as `python -m benchmarks.sweep --help`.
"""

import argparse
import json
import math
import re
import statistics
import time
import warnings
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import fft, integrate, linalg, ndimage, signal, sparse, special, stats
from scipy.spatial import distance

import nbx
from benchmarks import report
from benchmarks.sweep_calls import CALLS, NO_WORK
from tools import list_functions

_MODULES = fft, integrate, linalg, ndimage, signal, special, stats, distance, math
_NAMES = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
_NAMES |= {"np": np, "SECTIONS": signal.butter(4, 0.2, output="sos")}

_SPARSE = [f"{form}_{kind}" for form in ("csr", "csc", "coo") for kind in ("array", "matrix")]

_SIZES, _QUICK_SIZE = (10**6, 10**3, 10**5, 10**7), 250_000
_SECONDS, _ROUNDS = 0.002, 3
_FLOOR = 0.9


@dataclass(frozen=True)
class Setting:
    size: int
    dtype: str
    axis: int | None = None
    layout: str = "C"
    data: str = "random"

    @property
    def side(self):
        return math.isqrt(self.size)

    def numbers(self, seed, *shape):
        rng, dtype = np.random.default_rng(seed), np.dtype(self.dtype)
        shape = shape or (self.side**2,)
        if dtype.kind in "iub":
            x = rng.integers(0, {"b": 2, "u": 256, "i": self.size}[dtype.kind], shape)
        else:
            x = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
        return self.arranged(x.astype(dtype), rng)

    def arranged(self, x, rng):
        match self.data:
            case "sorted":
                x = np.sort(x, None).reshape(x.shape)
            case "constant":
                x = np.ones_like(x)
            case "sparse":
                x = x * (rng.random(x.shape) < 0.01)
        return np.repeat(x, 2, -1)[..., ::2] if self.layout == "strided" else x.copy(self.layout)

    def mask(self):
        return replace(self, dtype="?").numbers(2)

    def integers(self, limit):
        rng = np.random.default_rng(3)
        return self.arranged(rng.integers(0, limit, self.side**2), rng)

    def scattered(self, kind):
        """A sparse matrix with one entry in each column."""
        rows = self.integers(size := self.side**2)
        return kind((self.numbers(8), (rows, np.arange(size))), (size, size))

    def definite(self):
        x = replace(self, data="random").numbers(4, *[max(2, self.side // 3)] * 2)
        return x @ x.T.conj() / len(x) + np.eye(len(x), dtype=x.dtype)


OPERANDS = {
    "x": lambda s: s.numbers(0),
    "y": lambda s: s.numbers(1),
    "out": lambda s: s.numbers(5),
    "u": lambda s: (0.5 + 0.4 * np.tanh(s.numbers(0))).astype(s.dtype),
    "m": lambda s: s.numbers(0, s.side, s.side),
    "v": lambda s: s.numbers(1, s.side),
    "tall": lambda s: s.numbers(0, s.size // 8, 8),
    "a": Setting.definite,
    "b": Setting.mask,
    "k": lambda s: s.integers(s.side**2),
    "bins": lambda s: s.integers(50),
    "starts": lambda s: np.arange(0, s.side**2, 100),
    "taps": lambda s: replace(s, data="random").numbers(6, 9),
    "table": lambda s: np.unique(replace(s, data="random").numbers(7, 1000)),
    "d": lambda s: 7,
    **{name: partial(Setting.scattered, kind=getattr(sparse, name)) for name in _SPARSE},
}


@dataclass(frozen=True)
class Timing:
    family: str
    text: str
    change: str
    seconds: float
    plain: float
    fixed: float

    @property
    def ratio(self):
        """The fixed cost of a compiled call is set aside by charging it to both."""
        return (self.plain + self.fixed) / self.seconds


def names_in(call):
    return [name for name in (*OPERANDS, "axis") if re.search(rf"(?<![\w.']){name}\b", call.text)]


def settings(call, quick):
    """Each with the words for how it differs from the first."""
    usual, names = Setting(_QUICK_SIZE if quick else _SIZES[0], call.dtypes[0]), names_in(call)
    yield "", usual
    if quick and not call.leading:
        return
    options = {
        "data": ["sorted", "constant", "sparse"],
        "dtype": call.dtypes[1:],
        "size": _SIZES[1:2] if quick else _SIZES[1:],
        "axis": [0, 1] if "axis" in names else [],
        "layout": ["F", "strided"] if "m" in names else ["strided"],
    }
    for field, values in options.items():
        yield from ((f"{field} {x}", replace(usual, **{field: x})) for x in values)


@cache
def functions(call, axis):
    """The plain function and the compiled one, which take the operands that the call names."""
    parameters = ", ".join(name for name in names_in(call) if name != "axis")
    plain = eval(f"lambda {parameters}: {call.text}", _NAMES | {"axis": axis})
    return plain, nbx.jit(plain)


def operands(call, setting):
    return [OPERANDS[name](setting) for name in names_in(call) if name != "axis"]


def least_time(clock, function, *args):
    times = []
    while sum(times) < _SECONDS:
        start = clock()
        function(*args)
        times.append(clock() - start)
    return min(times)


def least_times(clock, functions, args):
    """They take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [[least_time(clock, f, *args) for f in functions] for _ in range(_ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def timings(calls, quick, clock):
    (fixed,) = least_times(clock, [nbx.jit(lambda x, y: x + y)], [np.ones(1), np.ones(1)])
    for call in calls:
        for change, setting in settings(call, quick):
            (plain, compiled), args = functions(call, setting.axis), operands(call, setting)
            try:
                plain(*args)
            except (TypeError, ValueError, np.linalg.LinAlgError):
                continue  # NumPy itself has no answer for this dtype or this data.
            try:
                compiled(*args)
            except nbx.errors.NbxError as error:
                print(f"Refused: {call.text}  {change}: {str(error).splitlines()[0]}")
                continue
            times = least_times(clock, [compiled, plain], args)
            yield Timing(call.family, call.text, change, *times, fixed)
        functions.cache_clear()


def left_out():
    """The functions in the registry that no call names."""
    sections = re.findall(r"## (?:`numpy.*|`scipy.*|Ufuncs)\n\n([^#]*)", list_functions.page())
    called = {name for call in CALLS for name in re.findall(r"\w+", call.text)}
    return sorted({*re.findall(r"`(\w+)`", "".join(sections))} - called - {*NO_WORK})


def by_family(rows):
    return {row.family: [x for x in rows if x.family == row.family] for row in rows}


def summary(rows):
    def line(title, rows):
        ratios = [row.ratio for row in rows]
        figures = (f"{f(ratios):.2f}×" for f in (statistics.geometric_mean, min))
        return [title, str(len(rows)), *figures, str(sum(x < _FLOOR for x in ratios))]

    titles = ["Family", "Timings", "Geometric mean", "Least", f"Under {_FLOOR}×"]
    return report.markdown(titles, (line(*x) for x in (by_family(rows) | {"All": rows}).items()))


def chart(rows, path):
    from matplotlib.figure import Figure

    families, rng = by_family(rows), np.random.default_rng(0)
    figure = Figure(figsize=(7.5, 1 + 0.3 * len(families)), layout="constrained")
    axes = figure.subplots()
    for height, members in enumerate(families.values()):
        ratios = np.array([row.ratio for row in members])
        heights = height + rng.uniform(-0.3, 0.3, len(ratios))
        for chosen, colour in ((ratios >= _FLOOR, "tab:blue"), (ratios < _FLOOR, "tab:red")):
            axes.plot(ratios[chosen], heights[chosen], ".", color=colour, markersize=4, alpha=0.6)
    axes.set_yticks(range(len(families)), families)
    axes.set(xlabel="The plain call's time over nbx's", ylim=(len(families) - 0.4, -0.6))
    report.save_ratios(figure, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("only", nargs="?", default="", help="a pattern for families or calls")
    parser.add_argument("--quick", action="store_true", help="one size; vary only leading calls")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--under", type=float, default=_FLOOR, help="list timings under this ratio")
    parser.add_argument("--save", type=Path, help="a file of timings to add these to")
    parser.add_argument("--publish", action="store_true", help="write the manual's table and chart")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    calls = [x for x in CALLS if re.search(options.only, f"{x.family}: {x.text}")]
    saved = options.save.read_text() if options.save and options.save.exists() else "[]"
    rows = {(x["text"], x["change"]): Timing(**x) for x in json.loads(saved)}
    clock = time.process_time if options.cpu_time else time.perf_counter
    for row in timings(calls, options.quick, clock):
        rows[row.text, row.change] = row
        if row.ratio < options.under:
            times = f"{1e6 * row.seconds:9.0f} µs against {1e6 * row.plain:7.0f}"
            print(f"{row.ratio:6.2f}× {times}  {row.text}  {row.change}", flush=True)
    if options.save:
        options.save.write_text(json.dumps(list(map(asdict, rows.values()))))
    print(summary(list(rows.values())))
    if missing := left_out():
        print("These need a call in sweep_calls.py:", *missing)
    if options.publish:
        report.fill_in("sweep", summary(list(rows.values())))
        chart(list(rows.values()), report.DOCS / "sweep.svg")


if __name__ == "__main__":
    main()
