"""What `vmap` does: trace a function on one element, then batch its graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbx.errors import ArgumentError, DTypeError, RefusedError, ShapeError
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir.graph import Value
from nbx.ir.layout import Layout, order_of
from nbx.ops import reductions, views
from nbx.passes import batching
from nbx.tracing import convert, foreign, host_calls, stacking, tracer, trees
from nbx.tracing.flow import outcome, paths
from nbx.tracing.flow.outcome import Held
from nbx.tracing.python import effects
from nbx.tracing.slices import returning
from nbx.tracing.stacking import Variants
from nbx.tracing.trace import Trace, current
from nbx.tracing.tracer import Tracer
from nbx.tracing.views.forms import Spacing
from nbx.tracing.views.storage import Memory, Storage


class Rule(Enum):
    """Which elements decide the dtype of a result."""

    ALL = "as for np.stack"
    FIRST = "as for np.vectorize"


class Options(NamedTuple):
    in_axes: object
    out_axes: object
    axis_size: int | None


def call(
    fun: Function,
    args: Args,
    keywords: Keywords,
    in_axes: object = 0,
    out_axes: object = 0,
    axis_size: int | None = None,
    rule: Rule | None = None,
) -> Any:
    """With no `rule`, a Python number takes the dtype of what it stands beside."""
    leaves, structure, axes = mapped_leaves(args, keywords, in_axes)
    pairs = enumerate(zip(leaves, axes, strict=True))
    batches = {
        n: _batch_first(x, axis, partial(_scalar_refusal, args, structure, n))
        for n, (x, axis) in pairs
        if not (x is None or axis is None)
    }
    values = {n: x.value for n, x in batches.items()}
    size = common_size([x.shape[0] for x in values.values()], axis_size)
    reads = {x.storage.base: x.storage.base.reads for x in batches.values()}
    with Trace().opened() as trace:
        trace.is_mapped, batcher = True, host_calls.Batcher(trace)
        singles = {n: Value(x.shape[1:], x.dtype) for n, x in values.items()}
        elements = {n: _element(singles[n], x) for n, x in batches.items()}
        given = [elements.get(n, leaf) for n, leaf in enumerate(leaves)]
        trace.has_fixed_types |= rule is None

        def run() -> object:
            result = effects.call(lambda a: effects.confined(fun, *a[0], **a[1]), structure, given)
            return trees.mapped(partial(_to_stack, rule), returning.padded_element(result))

        found = paths.explore(run)
    outputs = [None if x is None else _numeric(x) for x in found.leaves]
    states = {s: x for s, x in found.writes.items() if s in Memory.current().states}
    writes = ((s, x) for s, x in found.writes.items() if s not in states)
    stored = {_written(s, elements, batches, reads): x for s, x in writes}
    written = {n: Spacing(elements[n].layout).held(x) for n, x in stored.items()}
    wanted = [*(y for x in outputs if x for y in x.values), *written.values()]
    inputs = {singles[n]: values[n] for n in values}
    new = batcher.batch(inputs, wanted, found.statuses, size, states)
    for n, x in written.items():
        batches[n].write(batching.as_batch(x, new, size))
    if size:
        current().absorb(new.get(found.statuses, found.statuses))
    if (places := trees.spread(out_axes, found.nesting)) is None:
        raise ArgumentError(
            f"out_axes {out_axes!r} is not nested as the result is: {found.describe()}"
        )
    decide = partial(_decide, new, rule)
    if rule is Rule.FIRST and size:
        _require_no_truncation(filter(None, outputs), decide)
    placed = [
        x and _stacked(x, partial(_place, new, axis, size), decide, n, rule, _order(leaf, axis))
        for n, (x, leaf, axis) in enumerate(zip(outputs, found.leaves, places, strict=True))
    ]
    return returning.stacked(found.nesting, placed, places)


def over(function: Function, arrays: Sequence[object], rank: int, rule: Rule | None = None) -> Any:
    """Calls a function for each position on the first `rank` axes."""
    if not rank:
        return function(*arrays)
    return call(lambda *rows: over(function, rows, rank - 1, rule), arrays, {}, rule=rule)


def mapped_leaves(
    args: Args, keywords: Keywords, in_axes: object
) -> tuple[list[Any], trees.Structure, Sequence[int | None]]:
    """The leaves of the arguments, their nesting, and the axis of each."""
    leaves, structure = trees.flatten((args, keywords), lists_are_arrays=True)
    axes = trees.spread((in_axes, 0), structure)
    if axes is None:
        but = ", but none for keywords, which are always mapped" if keywords else ""
        raise ArgumentError(
            f"in_axes {in_axes!r} does not fit the {len(args)} positional arguments; "
            f"give an integer, None, or a tuple with an entry for each{but}"
        )
    return leaves, structure, axes


def _scalar_refusal(args: Args, structure: trees.Structure, number: int) -> ShapeError:
    is_keyword, place = structure.paths()[number][:2]
    name = f"{place}{trees.place_of(structure, number, 2)}"
    if is_keyword:
        fix = "every keyword is mapped, so bind it with functools.partial, or pass it by position"
    elif type(args[place]) is list and trees.flatten(args[place][0])[1].num_children:
        fix = "to map over a list of records, pass one record of stacked arrays"
    else:
        fix = "give None as its entry in in_axes"
    return ShapeError(f"vmap cannot map over a scalar, as argument {name} is; {fix}")


def _batch_first(leaf: object, axis: int, refusal: Callable[[], Exception]) -> Tracer:
    foreign.require_plain_rows(leaf)
    x = convert.asarray(leaf)
    if not x.ndim:
        raise refusal()
    first = convert.axis(axis, x.ndim)
    return x.viewed(x.layout.transpose([first, *(n for n in range(x.ndim) if n != first)]))


def _element(single: Value, batch: Tracer) -> Tracer:
    if not single.shape:
        return tracer.result(single)
    row = Layout(single.shape, batch.layout.strides[1:])
    return tracer.in_form(single, batch.form._replace(layout=row), batch.kind)


def _to_stack(rule: Rule | None, leaf: object) -> object:
    if not (rule and (variants := Variants.of(leaf))):
        return leaf
    if rule is Rule.ALL and stacking.has_fixed_types():
        return leaf
    return outcome.Element(variants, convert.is_weak(leaf))


def _numeric(leaf: object) -> Variants:
    if not outcome.is_numeric(leaf):
        raise DTypeError(f"a mapped function must return arrays and numbers, not {leaf!r}")
    return (held := Held.of(leaf)).variants or Variants.certain(held.value)


def _written(
    storage: Storage,
    elements: Mapping[int, Tracer],
    batches: Mapping[int, Tracer],
    reads: Mapping[Storage, int],
) -> int:
    """Which argument a write went to. No element may see another's writes."""
    number = next((n for n, x in elements.items() if x.storage is storage), None)
    if number is None:
        raise RefusedError(
            "a mapped function cannot write to an array that every element would share; "
            "return the values, or map that array too",
            storage.written_at,
        )
    own = batches[number]
    base = own.storage.base
    others = (x for n, x in batches.items() if n != number and x.storage.base is base)
    overlaps = (x.storage is not own.storage or own.layout.overlaps(x.layout) for x in others)
    if base.reads > reads[base] or any(overlaps):
        raise RefusedError(
            "a mapped function writes to an array that it also reads in another way; "
            "pass a copy for reading",
            storage.written_at,
        )
    return number


def common_size(mapped: Sequence[int], axis_size: int | None) -> int:
    sizes = [*mapped, *(() if axis_size is None else convert.shape(axis_size))]
    if not sizes:
        raise ArgumentError("vmap has nothing to map over; map an argument, or give axis_size")
    if len(set(sizes)) > 1:
        raise ShapeError(
            f"vmap got mapped axes of sizes {sizes}, which must be equal; "
            "give None in in_axes for an argument that is not mapped"
        )
    return sizes[0]


def _stacked(
    x: Variants,
    place: Callable[[Value], Value],
    decide: Callable[[Value], Value],
    number: int,
    rule: Rule | None,
    order: list[int] | None,
) -> Tracer:
    usual, order = place(x.usual), order if rule is Rule.ALL else None
    if len(x.present) == 1 or not usual.size:
        return tracer.result(usual, order)
    present = {dtype: decide(flag) for dtype, flag in x.present.items()}
    variants = Variants(usual, place(x.widest), present, rule is Rule.ALL)
    return stacking.result(variants, number, order)


def _order(leaf: object, axis: int | None) -> list[int] | None:
    """That in memory of a stack of these. Ask NumPy, with tiny arrays laid out alike."""
    if type(leaf) is not Held or not (leaf.form.layout and leaf.form.order) or axis is None:
        return None
    model = leaf.form.layout.model(bool)
    return order_of(np.stack([model, model], convert.axis(axis, model.ndim + 1)))


def _decide(new: Mapping[Value, Value], rule: Rule | None, flag: Value) -> Value:
    """Whether a dtype counts for the whole, given whether each element has it."""
    if not (flags := new.get(flag, flag)).shape:
        return flags
    if rule is Rule.FIRST:
        return views.take(flags, 0, 0)
    return reductions.over_all("logical_or", flags, False)


def _require_no_truncation(results: Iterable[Variants], decide: Callable[[Value], Value]) -> None:
    """Where dtypes are fixed, the first element cannot make ints of the others."""
    for x in results:
        whole = (flag for dtype, flag in x.present.items() if dtype.kind in "biu")
        for flag in whole if x.usual.dtype.kind in "fc" else ():
            if stacking.has_fixed_types():
                message = (
                    "the first result is an int, so NumPy would truncate the rest; give a float"
                )
                current().check(decide(flag), DTypeError, message)


def _place(new: Mapping[Value, Value], axis: int | None, size: int, single: Value) -> Value:
    if axis is not None:
        batch = batching.as_batch(single, new, size)
        return views.moveaxis(batch, 0, convert.axis(axis, batch.ndim))
    if (shared := new.get(single, single)).ndim > single.ndim:
        raise ArgumentError(
            "out_axes is None for a result that depends on a mapped argument; give an axis"
        )
    return shared
