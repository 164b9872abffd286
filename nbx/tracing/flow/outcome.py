"""What came of running some of the user's code, in a form that outlives its trace."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from nbx.errors import DTypeError, ShapeError
from nbx.ir.graph import Value
from nbx.ops.elementwise import cast, full
from nbx.ops.tangents import present
from nbx.passes import branching
from nbx.tracing import adoption, convert, foreign, tracer, trees
from nbx.tracing.flow import aliases
from nbx.tracing.flow.aliases import Alias
from nbx.tracing.number import is_scalar
from nbx.tracing.tape import exact
from nbx.tracing.trace import Trace, current, earlier, first_failure, is_ok
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.forms import Form
from nbx.tracing.views.storage import Storage, written_in


@dataclass(frozen=True)
class Held:
    """A traced result. `view` is the tracer, if it views memory that is older than the trace.

    `overflow` is the status of a Python int that was cast to a dtype which might not hold it.

    Only the result of a whole call has the rest. `python` has whether it is such an int after all,
    and that int. `alias` has the memory that it shares. `is_real` has whether a complex value
    stands for a real one, as it may for eigenvalues.
    """

    value: Value
    kind: Kind
    form: Form = field(default_factory=Form)
    view: Tracer | None = None
    overflow: Value | None = None
    python: tuple[Value, Value] | None = None
    alias: Alias | None = None
    is_real: Value | None = None

    @staticmethod
    def of(leaf: Any) -> Held:
        """Of a number, or of what is held already."""
        if type(leaf) is Held:
            return leaf
        return Held(convert.value(leaf), Kind.WEAK if convert.is_weak(leaf) else Kind.SCALAR)

    @property
    def values(self) -> list[Value]:
        """What is joined where paths meet."""
        return [self.value, *(self.alias.values if self.alias else ()), *present([self.is_real])]

    def joined(self, values: Iterator[Value]) -> Held:
        value, alias = next(values), self.alias and self.alias.with_values(values)
        return Held(
            value,
            self.kind,
            self.form,
            self.view,
            alias=alias,
            is_real=self.is_real and next(values),
        )

    def released(self) -> Tracer:
        if self.view is not None:
            return self.view
        return tracer.in_form(self.value, self.form, self.kind)

    def views(self, x: Tracer) -> bool:
        own = self.view
        return own is not None and own.storage is x.storage and own.layout == x.layout


def hold(leaf: Any, trace: Trace) -> Any:
    """Anything but an array comes back as it is."""
    if isinstance(leaf, adoption.Unsized):
        raise leaf.refusal()
    foreign.require_plain(leaf)
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
        leaf = convert.asarray(leaf)
    if type(leaf) is not Tracer:
        return leaf
    if (mixed := convert.mixed(leaf)) and not mixed.fits and trace.is_whole_call:
        with Trace().opened() as checks:
            value = leaf.value
        return Held(
            value, leaf.kind, overflow=checks.statuses, python=(mixed.is_python, mixed.number)
        )
    if leaf.is_scalar:
        return Held(leaf.value, leaf.kind)
    is_older = leaf.storage.trace is not trace and leaf.storage.trace.is_open
    return Held(leaf.value, Kind.ARRAY, leaf.form, leaf if is_older else None)


@dataclass(frozen=True)
class Outcome:
    """If the code raised an `error`, the statuses say so, and it has no result."""

    statuses: Value
    structure: Any = None
    leaves: Sequence[Any] = ()
    writes: dict[Storage, Value] = field(default_factory=dict)
    error: Exception | None = None

    @staticmethod
    def of(result: Any, trace: Trace) -> Outcome:
        leaves, structure = trees.flatten(result)
        leaves = list(map(adoption.adopt, leaves))
        held = [hold(leaf, trace) for leaf in leaves]
        if trace.is_whole_call:
            aliases.keep_shared(leaves)
        for number, alias in aliases.find(leaves).items() if trace.is_whole_call else ():
            held[number] = replace(held[number], alias=alias)
        writes = written_in(trace)
        return Outcome(trace.statuses, structure, held, writes)

    def commit(self) -> Any:
        """Makes it happen in the current trace, and gives the result."""
        current().absorb(self.statuses)
        if self.error:
            raise self.error
        for storage, value in self.writes.items():
            storage.set(value)
        return self.structure.unflatten(x.released() if type(x) is Held else x for x in self.leaves)

    def describe(self) -> str:
        return str(self.structure.unflatten(map(_Name, self.leaves)))


@dataclass(repr=False)
class _Name:
    leaf: Any

    def __repr__(self) -> str:
        return str(Held.of(self.leaf).value.type) if is_numeric(self.leaf) else repr(self.leaf)


def is_numeric(leaf: Any) -> bool:
    return type(leaf) is Held or is_scalar(leaf)


def join(condition: Value, x: Outcome, y: Outcome, past: Container[Value]) -> Outcome:
    """`x` if `condition`, and otherwise `y`."""
    if x.error or y.error:
        first, second = _alike(x.statuses, y.statuses)
        (status,) = branching.join(condition, [first], [second], past)
        return replace(x if y.error else y, statuses=status)
    if (others := trees.reordered(y.leaves, y.structure, x.structure)) is None:
        raise ShapeError(
            f"one branch gives {x.describe()} and another {y.describe()}; they must be nested alike"
        )
    names = (f"result{accessor.codify('')}" for accessor in x.structure.accessors())
    pairs = list(map(_agreed, names, x.leaves, others))
    differing = [pair for pair in pairs if type(pair[0]) is Held]
    statuses = _alike(
        reduce(earlier, (p.overflow for p, _ in differing if p.overflow), x.statuses),
        reduce(earlier, (q.overflow for _, q in differing if q.overflow), y.statuses),
    )
    written = list(x.writes | y.writes)
    xs, ys = (
        [
            statuses[side],
            *(value for pair in differing for value in pair[side].values),
            *(outcome.writes.get(storage) or storage.value for storage in written),
        ]
        for side, outcome in enumerate((x, y))
    )
    values = iter(branching.join(condition, xs, ys, past, current().differentiation.keeps_branches))
    status = next(values)
    leaves = [p.joined(values) if type(p) is Held else p for p, _ in pairs]
    return Outcome(status, x.structure, leaves, dict(zip(written, values, strict=True)))


def _alike(x: Value, y: Value) -> tuple[Value, Value]:
    """Two statuses, with one shape."""
    return (x, y) if x.shape == y.shape else (first_failure(x), first_failure(y))


def _agreed(name: str, x: Any, y: Any) -> tuple[Any, Any]:
    """Two results with one type. The first has all that is true of both."""
    is_constant = not convert.is_traced(x) and type(x) is not Held
    if x is y or (is_constant and type(x) is type(y) and exact(x) == exact(y)):
        return x, y
    if not (is_numeric(x) and is_numeric(y)):
        raise DTypeError(
            f"{name} is {_Name(x)} in one branch and {_Name(y)} in another; "
            "only arrays and numbers can depend on the data"
        )
    x, y = promoted(Held.of(x), Held.of(y))
    if not current().parent and _is_real_or_complex(x, y):
        x, y = _as_complex(x), _as_complex(y)
    if x.value.type != y.value.type:
        error = DTypeError if x.value.shape == y.value.shape else ShapeError
        raise error(
            f"{name} is {x.value.type} in one branch and {y.value.type} in another; "
            "give both the same shape and dtype"
        )
    if not (x.alias and y.alias and x.alias.is_like(y.alias)):
        x, y = replace(x, alias=None), replace(y, alias=None)
    view = y.view if y.view is not None and x.views(y.view) else None
    kind = y.kind if x.kind is Kind.WEAK else x.kind
    return replace(x, kind=kind, form=x.form.shared_with(y.form), view=view), y


def _is_real_or_complex(x: Held, y: Held) -> bool:
    real, other = sorted((x.value.dtype, y.value.dtype), key=lambda dtype: dtype.itemsize)
    return bool(x.is_real or y.is_real) or (real.char, other.char) in (("f", "F"), ("d", "D"))


def _as_complex(x: Held) -> Held:
    """The caller gets the dtype of the path that was taken."""
    if x.is_real or x.value.dtype.char not in "fdFD":
        return x
    value = cast(x.value, np.result_type(x.value.dtype, 1j))
    return Held(value, x.kind, is_real=full((), value is not x.value, bool))


def promoted(x: Held, y: Held) -> tuple[Held, Held]:
    """A Python number takes the dtype of what it stands beside."""
    pair = x, y
    models = (h.value.dtype.type().item() if h.kind is Kind.WEAK else h.value.dtype for h in pair)
    dtype = np.result_type(*models)
    x, y = (_cast(h, dtype) if h.kind is Kind.WEAK else h for h in pair)
    return x, y


def _cast(number: Held, dtype: np.dtype) -> Held:
    """The check that it fits is made apart, since it counts only where the number is chosen."""
    with Trace().opened() as trace:
        value = convert.value(number.released(), dtype)
    return replace(number, value=value, overflow=None if is_ok(trace.statuses) else trace.statuses)
