"""Calls of every supported function, which test_functions.py compares with NumPy's.

A case is a function whose parameters are named after entries of `DATA`. To add some, call
`cases(np.foo, lambda m, v: np.foo(m, v), ...)` in any module of this package.
"""

import importlib
import inspect
import pkgutil

import numpy as np

from tests.support import random


def _with_gaps(rng):
    x = random(rng, (4, 5))
    x[np.arange(4), rng.permutation(5)[:4]] = x[0, rng.integers(5)] = np.nan
    return x


def _normal(*shape, dtype=np.float64):
    return lambda rng: random(rng, shape, dtype)


DATA = {
    "x": lambda rng: np.array(rng.uniform(0.1, 0.9)),
    "u": _normal(3),
    "v": _normal(5),
    "w": _normal(5),
    "long": _normal(37),
    "rising": lambda rng: np.cumsum(rng.uniform(0.3, 0.7, 5)) - 1.2,
    "m": _normal(4, 5),
    "n": _normal(4, 5),
    "s": _normal(4, 4),
    "definite": lambda rng: 2 * np.eye(4) + np.cov(random(rng, (4, 9))) / 4,
    "t": _normal(2, 3, 4),
    "empty": _normal(0, 5),
    "positive": lambda rng: rng.uniform(0.5, 2, (4, 5)),
    "gaps": _with_gaps,
    "single": _normal(4, 5, dtype=np.float32),
    "c": _normal(4, 5, dtype=np.complex128),
    "b": _normal(4, 5, dtype=bool),
    "i": lambda rng: rng.integers(-4, 4, (4, 5), np.int32),
    "k": lambda rng: rng.integers(0, 4, 5),
    "j": lambda rng: np.array(rng.integers(1, 3)),
}

CASES = {}
"""By the key of an entry in nbx's registry."""


def cases(key, *functions):
    CASES.setdefault(key, []).extend(functions)


def arguments(case, rng):
    return [DATA[name](rng) for name in inspect.signature(case).parameters]


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
