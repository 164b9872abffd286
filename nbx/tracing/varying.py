"""One of NumPy's scalars whose dtype the data decides, anew at each step of a loop or a map.

For a float32 `v`, `np.sqrt(max(v, 0.0))` is a float64 wherever Python's zero wins. Arithmetic on
it is done in each dtype, and a store or a conversion makes the dtype moot. Any other use is left
to Python, for just the data that has the unusual dtype.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import convert, narrowing, stacking, tracer
from nbx.tracing.stacking import Unchecked, Variants
from nbx.tracing.trace import Trace, both, current, is_ok, ok
from nbx.tracing.tracer import Kind, Tracer

_MOST_CASES = 27


class Varying(Unchecked):
    """Just one of the dtypes is present. Its value is that in the usual one."""

    def _check(self) -> None:
        is_other = apply("logical_not", self.variants.present[self.type.dtype])
        self.trace.exit(is_other, f"the data decides whether a scalar is a {self.type.dtype}")


class Case(NamedTuple):
    when: Value
    operand: Tracer


def scalar(variants: Variants) -> Tracer:
    return Tracer(Varying(variants, variants.usual), Layout((), ()), Kind.SCALAR)


def variants_of(x: object) -> Variants | None:
    if type(x) is Tracer and type(x.storage) is Varying and not x.storage.is_checked:
        return x.storage.variants
    return None


def widest(x: object) -> object:
    """For a use that needs only the number."""
    if type(x) is not Tracer or not (found := variants_of(x)):
        return x
    if len({dtype.kind == "c" for dtype in found.present}) > 1:
        return x
    x.storage.trace.require_open()
    return tracer.result(found.widest)


def as_index(x: object) -> object:
    if type(x) is tuple:
        return tuple(map(as_index, x))
    found = variants_of(x)
    return widest(x) if found and all(dtype.kind in "iu" for dtype in found.present) else x


def settle(x: object) -> None:
    """For a use that may go by the dtype alone."""
    if type(x) is Tracer and variants_of(x):
        x.storage.check_dtype()


def cases(x: object) -> list[Case]:
    """What an operand is for each sort of data, with the usual first."""
    if found := variants_of(x):
        x.storage.trace.require_open()  # type: ignore[attr-defined]
        usual = found.usual.dtype
        others = (dtype for dtype in found.present if dtype != usual)
        values = [found.usual, *(cast(found.widest, dtype) for dtype in others)]
        return [Case(found.present[y.dtype], tracer.result(y)) for y in values]
    if convert.is_weak(x) and (is_int := narrowing.flag(x)) and not narrowing.real_flag(x):
        real, whole = (tracer.of_kind(y, Kind.WEAK) for y in (x.value, cast(x.value, int)))  # type: ignore[attr-defined]
        return [Case(apply("logical_not", is_int), real), Case(is_int, whole)]
    if not (mixed := convert.mixed(x)):
        return [Case(full((), True, bool), x)]  # type: ignore[arg-type]
    numpy, python = tracer.result(mixed.wrapped), tracer.of_kind(mixed.number, Kind.WEAK)
    for each in (numpy, python):
        if is_int := narrowing.flag(x):
            narrowing.marked(each, is_int)
        if is_real := narrowing.real_flag(x):
            narrowing.marked_real(each, is_real)
    return [Case(apply("logical_not", mixed.is_python), numpy), Case(mixed.is_python, python)]


def by_cases(function: Callable[..., object], operands: Sequence[object]) -> Tracer | None:
    """An elementwise function of every case of its operands. None if they are too many."""
    options = [cases(x) for x in operands]
    if math.prod(map(len, options)) > _MOST_CASES:
        return None
    results, order = [], None
    for chosen in itertools.product(*options):
        when = functools.reduce(both, (case.when for case in chosen))
        with Trace().opened() as trace:
            found = convert.asarray(function(*(case.operand for case in chosen)))
            results.append((when, Variants.of(found) or Variants.certain(found.value)))
            order = found.form.order
        if not is_ok(trace.statuses):
            current().absorb(apply("where", when, trace.statuses, ok()))
    return _merged(results, order)


def chosen(*parts: object) -> object:
    """The real scalar, from each case's flag and value. Under a transform they are traced."""
    pairs = list(zip(parts[::2], parts[1::2], strict=True))
    if Tracer not in map(type, parts):
        return next(x for when, x in pairs if when)
    return _merged([(convert.value(when), Variants.certain(convert.value(x))) for when, x in pairs])


def _merged(results: Sequence[tuple[Value, Variants]], order: list[int] | None = None) -> Tracer:
    present = Variants.joined(
        (dtype, both(when, flag)) for when, x in results for dtype, flag in x.present.items()
    )
    (_, first), *others = results
    wide = np.result_type(*present)
    usual, largest = first.usual, cast(first.widest, wide)
    for when, found in others:
        largest = apply("where", when, cast(found.widest, wide), largest)
        usual = apply("where", when, cast(found.usual, usual.dtype), usual)
    if len(present) == 1:
        return tracer.result(largest, order)
    for when, found in results if wide.kind in "fc" else ():
        if found.widest.dtype.kind in "iu":
            narrowing.require_53_bits(current(), found.widest, when)
    variants = Variants(usual, largest, present)
    return stacking.result(variants, order=order) if usual.shape else scalar(variants)
