"""What came of running some of the user's code, in a form that outlives its trace."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import field, replace
from functools import reduce
from typing import Any

import numpy as np

from nbx.errors import DTypeError, ShapeError
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ops.elementwise import full
from nbx.passes import branching
from nbx.tracing import adoption, convert, foreign, tracer, trees
from nbx.tracing.flow import aliases
from nbx.tracing.flow.aliases import Alias
from nbx.tracing.number import Number, is_scalar
from nbx.tracing.python.blueprints import Blueprint, Either
from nbx.tracing.python.epilogue import Epilogue, Stores
from nbx.tracing.stacking import Variants
from nbx.tracing.tape import exact
from nbx.tracing.trace import Trace, current, earlier, first_failure, is_ok
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.forms import Form
from nbx.tracing.views.storage import Storage, written_in


@dataclass(frozen=True)
class Held:
    """A traced result. `view` is the tracer, if it views memory that is older than the trace.

    `overflow` is the status of a Python int that was cast to a dtype which might not hold it.
    `reach` has the memory that it shares on any path, unless it is the result of a whole call.

    Only the result of a whole call has the rest. `python` has whether it is such an int after all,
    and that int. `alias` has the memory that it shares. Only what is to be stacked has `variants`.
    """

    value: Value
    kind: Kind
    form: Form = field(default_factory=Form)
    view: Tracer | None = None
    overflow: Value | None = None
    python: tuple[Value, Value] | None = None
    alias: Alias | None = None
    variants: Variants | None = None
    is_writable: bool = True
    reach: frozenset[Storage] = frozenset()

    @staticmethod
    def of(leaf: object) -> Held:
        """Of a number, or of what is held already."""
        if type(leaf) is Held:
            return leaf
        return Held(convert.value(leaf), Kind.WEAK if convert.is_weak(leaf) else Kind.SCALAR)

    @property
    def values(self) -> list[Value]:
        """What is joined where paths meet."""
        if self.variants:
            return self.variants.values
        return [self.value, *(self.alias.values if self.alias else ()), *(self.python or ())]

    def joined(self, values: Iterator[Value]) -> Held:
        if self.variants:
            return _with_variants(self, self.variants.with_values(values))
        value, alias = next(values), self.alias and self.alias.with_values(values)
        python = self.python and (next(values), next(values))
        return replace(self, value=value, overflow=None, python=python, alias=alias)

    def released(self) -> Tracer:
        if self.view is not None:
            return self.view
        return tracer.in_form(self.value, self.form, self.kind)

    def views(self, x: Tracer) -> bool:
        own = self.view
        return own is not None and own.storage is x.storage and own.layout == x.layout


def _with_variants(x: Held, variants: Variants) -> Held:
    return Held(variants.usual, x.kind, variants=variants)


class Element:
    """A result that is to be stacked, and whose dtype the data may decide."""

    def __init__(self, variants: Variants, is_weak: bool) -> None:
        self.held = Held(variants.usual, Kind.WEAK if is_weak else Kind.SCALAR, variants=variants)


def hold(leaf: object, trace: Trace) -> Any:
    """Anything but an array comes back as it is."""
    if type(leaf) is Element:
        return leaf.held
    if isinstance(leaf, adoption.Unsized):
        raise leaf.refusal()
    foreign.require_plain(leaf)
    if isinstance(leaf, np.ndarray) and dtypes.kind(leaf.dtype) in "biufc":
        leaf = convert.asarray(leaf)
    if type(leaf) is not Tracer:
        return leaf
    if (mixed := convert.mixed(leaf)) and trace.is_whole_call:
        return Held(mixed.wrapped, leaf.kind, python=(mixed.is_python, mixed.number))
    if leaf.is_scalar:
        return Held(leaf.value, leaf.kind)
    is_older = leaf.storage.trace is not trace and leaf.storage.trace.is_open
    view, is_writable = leaf if is_older else None, leaf.kind is not Kind.READ_ONLY
    reach = frozenset() if trace.is_whole_call else leaf.storage.reach
    return Held(leaf.value, Kind.ARRAY, leaf.form, view, is_writable=is_writable, reach=reach)


@dataclass(frozen=True)
class Outcome:
    """If the code raised an `error`, the statuses say so, and it has no result."""

    statuses: Value
    structure: trees.Structure | Blueprint | Either | None = None
    leaves: Sequence[Any] = ()
    writes: dict[Storage, Value] = field(default_factory=dict)
    error: BaseException | None = None

    @staticmethod
    def of(result: object, trace: Trace) -> Outcome:
        leaves, structure = (
            (result.leaves, result.blueprint) if type(result) is Epilogue else trees.flatten(result)
        )
        leaves = list(map(adoption.adopt, leaves))
        held = [hold(leaf, trace) for leaf in leaves]
        if trace.is_whole_call:
            aliases.keep_shared(leaves)
        for number, alias in aliases.find(leaves).items() if trace.is_whole_call else ():
            held[number] = replace(held[number], alias=alias)
        writes = written_in(trace)
        return Outcome(trace.statuses, structure, held, writes)

    @property
    def nesting(self) -> trees.Structure:
        """The `structure` of a result that is not that of a whole call, which has a blueprint."""
        return self.structure  # type: ignore[return-value]

    def commit(self) -> Any:
        """Makes it happen in the current trace, and gives the result."""
        current().absorb(self.statuses)
        if self.error:
            raise self.error
        for storage, value in self.writes.items():
            storage.set(value)
        return self.nesting.unflatten(x.released() if type(x) is Held else x for x in self.leaves)

    def describe(self) -> str:
        return str(self.nesting.unflatten(map(_Name, self.leaves)))


@dataclass(repr=False)
class _Name:
    leaf: object

    def __repr__(self) -> str:
        return str(Held.of(self.leaf).value.type) if is_numeric(self.leaf) else repr(self.leaf)


def is_numeric(leaf: object) -> bool:
    return type(leaf) is Held or is_scalar(leaf)


def join(condition: Value, x: Outcome, y: Outcome, past: Container[Value]) -> Outcome:
    """`x` if `condition`, and otherwise `y`."""
    if x.error or y.error:
        first, second = _alike(x.statuses, y.statuses)
        (status,) = branching.join(condition, [first], [second], past)
        return replace(x if y.error else y, statuses=status)
    if isinstance(x.structure, Blueprint | Either):
        x, y = _as_one(x, y)
        return _joined(condition, x, y, list(zip(x.leaves, y.leaves, strict=True)), past)
    if x.nesting.num_children and x.nesting.child(-1).type is Stores:
        x, y = _with_own_stores(x, y)
    if (others := trees.reordered(y.leaves, y.nesting, x.nesting)) is None:
        raise ShapeError(
            f"one branch gives {x.describe()} and another {y.describe()}; they must be nested alike"
        )
    names = (f"result{accessor.codify('')}" for accessor in x.nesting.accessors())
    return _joined(condition, x, y, list(map(_agreed, names, x.leaves, others)), past)


def _as_one(x: Outcome, y: Outcome) -> tuple[Outcome, Outcome]:
    """Two paths through a whole call. Unless they are just alike, each keeps results of its own."""
    if x.structure == y.structure and all(map(_is_like, x.leaves, y.leaves)):
        return x, y
    structure = Either(x.structure, y.structure, len(x.leaves))  # type: ignore[arg-type]
    ys = [_shifted(z, len(x.leaves)) for z in y.leaves]
    first, second = (Held(full((), flag, bool), Kind.WEAK) for flag in (True, False))
    xs = [_shifted(z, 0) for z in x.leaves]
    return (
        replace(x, structure=structure, leaves=[first, *xs, *map(_blank, ys)]),
        replace(y, structure=structure, leaves=[second, *map(_blank, xs), *ys]),
    )


def _with_own_stores(x: Outcome, y: Outcome) -> tuple[Outcome, Outcome]:
    """Two paths through a derivative, whose results end with their stores."""
    results: list[Any] = [z.nesting.unflatten(z.leaves) for z in (x, y)]
    parts = _as_one(*(Outcome(x.statuses, z[-1].blueprint, z[-1].leaves) for z in results))
    made = []
    for z, result, part in zip((x, y), results, parts, strict=True):
        leaves, structure = trees.flatten((*result[:-1], Stores(part.structure, part.leaves)))  # type: ignore[arg-type]
        made.append(replace(z, structure=structure, leaves=leaves))
    return made[0], made[1]


def _is_like(x: object, y: object) -> bool:
    if type(x) is not Held or type(y) is not Held:
        return x is y or (type(x) is type(y) is Number and x.slot == y.slot)
    if x.is_writable != y.is_writable:
        return False
    if x.alias or y.alias:
        if not (x.alias and y.alias and x.alias.is_like(y.alias)):
            return False
        if isinstance(x.alias.owner, Value) and x.view is not y.view:
            return False
    is_same_type = [z.type for z in x.values] == [z.type for z in y.values]
    return is_same_type and (x.kind, x.form.without_gaps()) == (y.kind, y.form.without_gaps())


def _shifted(leaf: object, count: int) -> object:
    """After the leaf that chooses, and `count` more."""
    if type(leaf) is not Held or not leaf.alias or isinstance(leaf.alias.owner, Value):
        return leaf
    return replace(leaf, alias=replace(leaf.alias, owner=leaf.alias.owner + 1 + count))


def _blank(leaf: object) -> object:
    if type(leaf) is not Held:
        return leaf
    return leaf.joined(full(x.shape, 0, x.dtype) for x in leaf.values)


def _joined(
    condition: Value,
    x: Outcome,
    y: Outcome,
    pairs: Sequence[tuple[Any, Any]],
    past: Container[Value],
) -> Outcome:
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


def _agreed(name: str, x: object, y: object) -> tuple[object, object]:
    """Two results with one type. The first has all that is true of both."""
    is_constant = not convert.is_traced(x) and type(x) is not Held
    if x is y or (is_constant and type(x) is type(y) and exact(x) == exact(y)):
        return x, y
    if not (is_numeric(x) and is_numeric(y)):
        raise DTypeError(
            f"{name} is {_Name(x)} in one branch and {_Name(y)} in another; "
            "only arrays and numbers can depend on the data"
        )
    x, y = Held.of(x), Held.of(y)
    if (x.variants or y.variants) and x.value.shape == y.value.shape:
        return _stackable(x, y)
    x, y = promoted(x, y)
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
    form = x.form.shared_with(y.form)
    return replace(x, kind=kind, form=form, view=view, reach=x.reach | y.reach), y


def _stackable(x: Held, y: Held) -> tuple[Held, Held]:
    first, second = (h.variants or Variants.certain(h.value) for h in (x, y))
    usual, dtypes = common_dtype(x, y), [*{**first.present, **second.present}]
    model = y if x.kind is Kind.WEAK else x
    x, y = (_with_variants(model, each.covering(usual, dtypes)) for each in (first, second))
    return x, y


def common_dtype(*pair: Held) -> np.dtype:
    models = (h.value.dtype.type().item() if h.kind is Kind.WEAK else h.value.dtype for h in pair)
    return np.result_type(*models)


def promoted(x: Held, y: Held) -> tuple[Held, Held]:
    """A Python number takes the dtype of what it stands beside."""
    dtype = common_dtype(x, y)
    x, y = (_cast(h, dtype) if h.kind is Kind.WEAK else h for h in (x, y))
    return x, y


def _cast(number: Held, dtype: np.dtype) -> Held:
    """The check that it fits is made apart, since it counts only where the number is chosen."""
    with Trace().opened() as trace:
        value = convert.value(number.released(), dtype)
    return replace(number, value=value, overflow=None if is_ok(trace.statuses) else trace.statuses)
