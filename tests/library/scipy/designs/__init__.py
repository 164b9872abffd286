"""Random calls of every SciPy function, which test_designs.py compares with SciPy's.

A design has a case for each dtype. The levels of its other factors, such as rank and mode, are
dealt out among those cases. So each function meets every level of every factor, though not every
combination of levels. The functions of one design share their arrays, and are compiled together.
"""

import importlib
import pkgutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tests.support import random

# Every function takes the first few, so those alone are dealt a full set of levels.
USUAL = [np.dtype(code) for code in "f8 f4 u1 i2 i8 u2 i1 u4 i4 u8".split()]
UNUSUAL = [np.dtype(code) for code in "? f2 c8 c16".split()]

RANKS = (1, 2, 3, 4, 1, 2)
BOTH = (False, True)

DESIGNS = {}


class Call(NamedTuple):
    """The arrays are passed to the compiled function, and the options are its constants."""

    name: str
    function: Callable
    arrays: tuple
    options: dict
    # Whether nbx must raise an error, though SciPy may give a result.
    is_refused: bool = False


def call(name, function, /, *arrays, is_refused=False):
    return Call(name, function, arrays, {}, is_refused)


def calls(module, names, /, *arrays, is_refused=False, **options):
    prefix = getattr(module, "__name__", "scipy.stats.norm")
    functions = {f"{prefix}.{name}": getattr(module, name) for name in names.split()}
    return [Call(*each, arrays, options, is_refused) for each in functions.items()]


class Case:
    """It has a level of each factor, by name."""

    def __init__(self, rng, dtype, levels):
        vars(self).update(levels)
        self.rng, self.dtype, self.levels = rng, dtype, levels
        self.is_complex = dtype.kind == "c"
        # If results are sums whose terms may cancel, the size of those terms.
        self.scale = None
        # By how much the problem or its method magnifies a rounding, in results that are matrices.
        self.condition = 1
        # The dtype that SciPy works in, where that may be coarser than the result's.
        self.precision = np.dtype(float)

    def __str__(self):
        return ", ".join([self.dtype.name, *(f"{k}={x!r}" for k, x in self.levels.items())])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, most=(40, 12, 6, 4), least=1):
        return tuple(self.rng.integers(least, most[self.rank - 1], self.rank).tolist())

    def rounds_early(self):
        self.precision = self.dtype if self.dtype.kind in "fc" else self.precision

    def axis(self):
        return int(self.rng.integers(-self.rank, self.rank))

    def array(self, shape, bits=20):
        """Integers have few enough bits for sums to stay where C's casts are defined."""
        x = random(self.rng, shape, self.dtype)
        return x >> max(0, 8 * x.itemsize - bits) if x.dtype.kind in "iu" else x

    def lines(self, length, bits=20):
        """An array, and the axis along which it has that length."""
        shape, axis = list(self.shape((2, 6, 4, 3))), self.axis()
        shape[axis] = length
        return self.array(shape, bits), axis


@dataclass(frozen=True)
class Design:
    """`draw` gives the calls of a case. Of each result, only its `summary` has to agree."""

    draw: Callable
    factors: dict
    summary: Callable

    def cases(self, seed=0):
        key = [seed, zlib.crc32(self.draw.__name__.encode())]
        rng, dealt = np.random.default_rng(key), {}
        for name, levels in self.factors.items():
            turns = [*rng.permutation(len(USUAL)), *rng.integers(len(levels), size=len(UNUSUAL))]
            dealt[name] = [levels[turn % len(levels)] for turn in turns]
        for n, dtype in enumerate(USUAL + UNUSUAL):
            yield Case(np.random.default_rng([*key, n]), dtype, {k: x[n] for k, x in dealt.items()})


def design(summary=lambda x: x, **factors):
    def register(draw):
        name = f"{draw.__module__.rpartition('.')[2]}.{draw.__name__}"
        DESIGNS[name] = Design(draw, factors, summary)
        return draw

    return register


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
