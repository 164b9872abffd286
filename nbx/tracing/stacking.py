"""Arrays whose dtype the data decides, as for a stack of scalars of which some are Python's.

The trace guesses the dtype, and the program checks it. After a wrong guess the call is made again
with the right one, which later calls try first. There is no check until something needs the dtype.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from functools import partial

import numpy as np

from nbx.errors import Location, user_location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops import reductions, views
from nbx.ops.elementwise import apply, cast, full, scalar_constant
from nbx.tracing import convert, narrowing, tracer
from nbx.tracing.journal import Journal
from nbx.tracing.number import is_scalar
from nbx.tracing.python.outside import DTypeGuess
from nbx.tracing.trace import SideTable, both, current, ok
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback, Misguess
from nbx.tracing.views.storage import Storage

INT, FLOAT = np.dtype(np.int64), np.dtype(np.float64)
_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide
_REDUCTIONS: tuple[Function, ...] = np.sum, np.max, np.min, np.mean

_is_declared: ContextVar[bool] = ContextVar("nbx_is_declared", default=False)


@contextmanager
def declared() -> Iterator[None]:
    """For a call whose dtypes are wanted before there is any data, as they are for Dask."""
    token = _is_declared.set(True)
    try:
        yield
    finally:
        _is_declared.reset(token)


def has_fixed_types() -> bool:
    """If so, a Python number takes the dtype of what it stands beside."""
    trace = current()
    return bool(trace.has_fixed_types or trace.differentiation.order) or is_declared()


def is_declared() -> bool:
    first = _is_declared.get()
    current().recording.outside.watch("declared", lambda: _is_declared.get() is first)
    return first


def _not(x: Value) -> Value:
    known = scalar_constant(x)
    return apply("logical_not", x) if known is None else full((), not known, bool)


class Variants:
    """For each dtype, whether some element has it. `widest` has the elements in one that holds all.

    `usual` has them in NumPy's, which is the first guess.
    """

    def __init__(
        self, usual: Value, widest: Value, present: Mapping[np.dtype, Value], is_union: bool = False
    ) -> None:
        """It `is_union` if every element has a say in the dtype."""
        self.usual, self.widest, self.present, self.is_union = usual, widest, present, is_union

    @staticmethod
    def certain(x: Value) -> Variants:
        return Variants(x, x, {x.dtype: full((), True, bool)})

    @staticmethod
    def of(x: object) -> Variants | None:
        """None if the dtype is NumPy's, and is always the same."""
        if type(x) is Tracer and (stack := _unchecked(x)):
            found = stack.variants
            usual, widest = (_view(x, y).value for y in (found.usual, found.widest))
            return Variants(usual, widest, found.present)
        if type(x) is not Tracer or not (convert.mixed(x) or narrowing.is_marked(x)):
            return Variants.certain(convert.value(x)) if convert.is_weak(x) else None
        mixed = convert.mixed(x)
        tests = [(INT, narrowing.flag(x)), (FLOAT, narrowing.real_flag(x))]
        tests += [(mixed.number.dtype, mixed.is_python)] if mixed else []
        flags, rest = [], full((), True, bool)
        for dtype, test in (*tests, (x.dtype, rest)):
            if test:
                flags.append((dtype, both(rest, test)))
                rest = both(rest, _not(test))
        present = Variants.joined(flags)
        usual, wide = mixed.wrapped if mixed else x.value, np.result_type(*present)
        if not mixed or wide == usual.dtype:
            return Variants(usual, usual, present)
        widest = apply("where", mixed.is_python, cast(mixed.number, wide), cast(usual, wide))
        return Variants(usual, widest, present)

    @staticmethod
    def joined(flags: Iterable[tuple[np.dtype, Value]]) -> dict[np.dtype, Value]:
        """A dtype is present if any of its flags says so."""
        present: dict[np.dtype, Value] = {}
        for dtype, flag in flags:
            present[dtype] = apply("logical_or", present[dtype], flag) if dtype in present else flag
        return present

    @property
    def values(self) -> list[Value]:
        return [self.usual, self.widest, *self.present.values()]

    def with_values(self, values: Iterator[Value]) -> Variants:
        return Variants(next(values), next(values), {x: next(values) for x in self.present})

    def covering(self, usual: np.dtype, dtypes: Sequence[np.dtype]) -> Variants:
        """The same, with values of the types that it has on another path."""
        present = {x: self.present.get(x) or full((), False, bool) for x in dtypes}
        return Variants(
            cast(self.usual, usual), cast(self.widest, np.result_type(*dtypes)), present
        )

    @property
    def outcomes(self) -> list[np.dtype]:
        """The dtypes that the whole may have. Each comes before those that it holds."""
        counts = range(len(self.present), 0, -1)
        groups = (x for n in counts for x in itertools.combinations(self.present, n))
        found = dict.fromkeys(np.result_type(*group) for group in groups)
        return sorted(found, key=lambda x: -sum(np.can_cast(y, x) for y in self.present))

    @property
    def are_floats_or_ints(self) -> bool:
        return self.usual.dtype == FLOAT and set(self.present) == {INT, FLOAT}

    def fits(self, dtype: np.dtype) -> Value:
        others = (x for each, x in self.present.items() if not np.can_cast(each, dtype))
        return functools.reduce(both, map(_not, others), full((), True, bool))


@dataclass
class Guesses(SideTable):
    made: list[DTypeGuess] = field(default_factory=list)

    def forget(self) -> None:
        """For a trace that has failed, perhaps because of them."""
        for guess in self.made:
            guess.dtype = None


class _OtherDType(Misguess):
    def __init__(
        self, guess: DTypeGuess, old: np.dtype | None, new: np.dtype, location: Location | None
    ) -> None:
        super().__init__(f"an array has another dtype than nbx expected\n  at {location}")
        self._guess, self._old, self._new, self._location = guess, old, new, location

    def correct(self, journal: Journal) -> None:
        journal.misguesses.add((self._guess, str(self._old)))
        if (self._guess, str(self._new)) in journal.misguesses:
            reason = "the data gives an array one dtype at one time, and another at the next"
            raise Fallback(reason, self._location)
        self._guess.dtype = self._new


class Unchecked(Storage):
    """It has one of several dtypes, which is checked once the value or the dtype is read."""

    def __init__(self, variants: Variants, value: Value) -> None:
        super().__init__(value)
        self.variants, self.is_checked = variants, False

    @property
    def value(self) -> Value:
        self.check_dtype()
        return super().value

    def check_dtype(self) -> None:
        if not self.is_checked:
            self.trace.require_open()
            self.is_checked = True
            self._check()

    def _check(self) -> None:
        raise NotImplementedError


class Stack(Unchecked):
    """It has the dtype that is guessed."""

    def __init__(self, variants: Variants, guess: DTypeGuess, value: Value) -> None:
        super().__init__(variants, value)
        self.guess, self._guessed, self._location = guess, guess.dtype, user_location()

    def _check(self) -> None:
        variants, status = self.variants, ok()
        if self._guessed is None and variants.is_union and variants.are_floats_or_ints:
            self.trace.absorb(self._unless_fraction())
            return
        for dtype in variants.outcomes:
            code = ok() if dtype == self.type.dtype else self._misguess(dtype)
            status = apply("where", variants.fits(dtype), code, status)
        self.trace.absorb(status)
        is_other_int = self.type.dtype != variants.usual.dtype and self.type.dtype.kind in "iu"
        if is_other_int and variants.widest.dtype.kind in "fc":
            narrowing.require_53_bits(self.trace, variants.widest)

    def _unless_fraction(self) -> Value:
        """One fraction proves that there is a float. It is soon found, and needs no flags."""
        x = self.variants.usual
        is_fraction = apply("not_equal", x, apply("floor", x), dtype=bool)
        is_proved = reductions.over_all("logical_or", is_fraction, False)
        return apply("where", is_proved, ok(), self._misguess(x.dtype))

    def _misguess(self, dtype: np.dtype) -> Value:
        error = partial(_OtherDType, self.guess, self._guessed, dtype, self._location)
        return self.trace.misguess((self.guess, dtype), error)


def _guess_for(key: Hashable) -> DTypeGuess:
    outside = current().recording.outside
    guess = outside.hints.dtypes.setdefault(key, DTypeGuess())
    outside.watch_constant(guess, "dtype", guess.dtype)
    Guesses.current().made.append(guess)
    return guess


def result(
    variants: Variants, place: Hashable = None, order: Sequence[int] | None = None
) -> Tracer:
    """As `tracer.result`. `place` tells it from others that the same line makes."""
    if order:
        usual, widest = (views.transpose(x, order) for x in (variants.usual, variants.widest))
        stored = result(Variants(usual, widest, variants.present), place)
        return stored.viewed(stored.layout.transpose(np.argsort(order).tolist()))
    value = variants.usual
    if len(variants.present) == 1 or has_fixed_types():
        return tracer.result(value)
    guess = _guess_for((user_location(), place, value.type, *variants.present))
    if guess.dtype is not None and guess.dtype != value.dtype:
        value = cast(variants.widest, guess.dtype)
    kind = Kind.ARRAY if value.shape else Kind.SCALAR
    return Tracer(Stack(variants, guess, value), Layout.contiguous(value.shape), kind)


# Uses that need no check. In a map or a loop the dtype may keep changing, and no guess would do.


def _unchecked(x: object) -> Unchecked | None:
    if type(x) is Tracer and isinstance(x.storage, Unchecked) and not x.storage.is_checked:
        x.storage.trace.require_open()
        return x.storage
    return None


def _view(x: Tracer, value: Value) -> Tracer:
    return Tracer(Storage(value), x.layout, x.kind)


def promoted(x: object, others: Iterable[np.dtype | type | complex]) -> object:
    """In its widest dtype, if beside these dtypes or Python numbers it is given that anyway."""
    if type(x) is not Tracer or not (stack := _unchecked(x)):
        return x
    models = [*others]
    is_same = len({np.result_type(dtype, *models) for dtype in stack.variants.outcomes}) == 1
    return _view(x, stack.variants.widest) if is_same else x


def operands(ufunc: np.ufunc, inputs: Args) -> Sequence[object]:
    if ufunc not in _ARITHMETIC or sum(_unchecked(x) is not None for x in inputs) != 1:
        return inputs
    others = [x for x in inputs if not _unchecked(x) and (is_scalar(x) or type(x) is Tracer)]
    kinds = [x if isinstance(x, np.dtype) else x() for x in map(convert.promotes_as, others)]
    return [promoted(x, [*kinds, 0.0] if ufunc is np.divide else kinds) for x in inputs]


def reduced(function: Callable[..., Tracer], x: object) -> Tracer | None:
    """`function(x)`, if that is a reduction of a stack to a scalar of its own dtype."""
    stack = _unchecked(x)
    if type(x) is not Tracer or type(stack) is not Stack or function not in _REDUCTIONS:
        return None
    variants, is_mean = stack.variants, function is np.mean
    if variants.are_floats_or_ints:
        found = function(_view(x, variants.widest))
        return found if is_mean else narrowing.marked(found, variants.fits(INT))
    if is_mean or not all(y == INT or y.kind in "fc" for y in variants.present):
        return None
    usual, widest = (function(_view(x, y)) for y in (variants.usual, variants.widest))
    return result(Variants(usual.value, widest.value, variants.present), function)
