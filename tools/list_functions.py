"""Writes docs/functions.md from the registry. Run it as `python -m tools.list_functions`."""

import importlib
import inspect
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import special

from nbx.library.numpy import sources
from nbx.tracing import dispatch

for _module in dispatch.OPTIONAL.values():
    importlib.import_module(_module)

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"

# `isnat` takes only dates, and the products are entries of the registry.
UFUNCS = sorted(
    {
        x
        for x in (*vars(np).values(), special.erf, special.erfc, special.expit, special.gammaln)
        if isinstance(x, np.ufunc) and not x.signature and x is not np.isnat
    },
    key=lambda ufunc: ufunc.__name__,
)

MODULES = [np, np.linalg, np.fft, np.emath, *sources.SERIES]

INTRODUCTION = """\
# Functions

These work on traced arrays, on every target and under `vmap`. Any other is compiled only if its
operands are known at trace time, when the library itself computes it. Otherwise the call
[runs as plain Python](effects.md#what-runs-as-plain-python). [NumPy](numpy.md) has the
differences in behaviour. `python -m tools.list_functions` writes this page from the registry.
"""
# Keywords that only name a kind of array or a place for it.
_PLAIN = {"device", "like", "subok"}


def spelled(key):
    """The namespace and the name by which users know an entry, or None for an inner one."""
    if isinstance(key, str):
        return ("Methods of ufuncs", key) if hasattr(np.add, key) and key[0] != "_" else None
    if key is np.vectorize.__call__:
        return "`numpy`", "vectorize"
    if getattr(key, "__objclass__", None) is np.ndarray:
        return "Methods and attributes of arrays", key.__name__
    name, module = getattr(key, "__name__", ""), getattr(key, "__module__", None) or ""
    if getattr(special, name, None) is key and module != "numpy":
        return "`scipy.special`", name
    if module.startswith("scipy."):
        return f"`{module.partition('._')[0]}`", name
    if not name or key is np.generic or module == "_operator":
        return None
    return ("Python's built-ins" if module == "builtins" else f"`{module}`"), name


def refused(key):
    """The keywords of a function that its implementation lacks."""
    if not callable(key) or isinstance(key, np.ufunc) or key not in dispatch.FUNCTIONS:
        return []
    if isinstance(key, type):
        return []
    given, honoured = (inspect.signature(f).parameters for f in (key, dispatch.FUNCTIONS[key]))
    if any(p.kind is p.VAR_KEYWORD for p in honoured.values()):
        return []
    optional = {n for n, p in given.items() if p.default is not p.empty}
    return sorted(optional - honoured.keys() - _PLAIN - dispatch.PERMISSIONS - {"out"})


def missing(module):
    """The public functions that take no traced operand."""
    had = [*dispatch.FUNCTIONS, *dispatch.BUILTINS, *sources.FUNCTIONS, *UFUNCS, np.empty]
    functions = {name: x for name in module.__all__ if callable(x := getattr(module, name))}
    return {n for n, x in functions.items() if not (isinstance(x, type) or x in had or n == "test")}


def _names(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def _table(head, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


def page():
    groups, lacking, rewrites = defaultdict(set), defaultdict(set), defaultdict(set)
    for key in (*dispatch.FUNCTIONS, *dispatch.BUILTINS, *sources.FUNCTIONS):
        if found := spelled(key):
            groups[found[0]].add(found[1])
            if keywords := refused(key):
                lacking[_names(keywords)].add(found[1])
    for ufunc in UFUNCS:
        is_numpys = getattr(np, ufunc.__name__, None) is ufunc
        groups["Ufuncs" if is_numpys else "`scipy.special`"].add(ufunc.__name__)
    groups["Methods and attributes of arrays"] |= dispatch.FUNCTION_METHODS | {"real", "imag"}
    groups["Methods and attributes of arrays"] -= {key.__name__ for key in dispatch.REWRITES}
    groups["Python's built-ins"] |= {"round"}
    for key, rewrite in dispatch.REWRITES.items():
        rewrites[rewrite].add(key.__name__)
    order = sorted(groups, key=lambda title: (not title.startswith("`numpy"), title.strip("`")))
    sections = [f"## {t}\n\n{textwrap.fill(_names(groups[t]), 100)}\n" for t in order]
    keywords = _table(["Functions", "Lack"], sorted((_names(v), k) for k, v in lacking.items()))
    shapes = _table(["Functions", "Instead"], sorted((_names(v), k) for k, v in rewrites.items()))
    rows = [(f"`{x.__name__}`", _names(names)) for x in MODULES if (names := missing(x))]
    absent = _table(["Module", "Functions"], rows)
    return "\n".join(
        [
            INTRODUCTION,
            *sections,
            "## Keywords that are not compiled\n\nA keyword is honoured, or the call runs as "
            "plain Python. Besides those below, `device`, `like` and\n`subok` may be lacking, and "
            "ufuncs lack "
            f"`signature` and `axes`.\n\n{keywords}",
            "## Functions that are missing\n\nThese take no traced operand. Most, like "
            "`hanning(n)`, need none. The classes of `numpy.polynomial`\ntake none either. "
            f"`numpy.random` has [its own page](random.md).\n\n{absent}",
            "## Shapes that depend on the data\n\nThese are not compiled if their operands are "
            f"traced.\n\n{shapes}",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
