"""Sums of products over labelled axes, to which every kind of dot product comes down."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.typing import ArrayLike, Axes, DTypeLike
from nbx.ops import reductions, views
from nbx.ops.elementwise import apply, cast, full
from nbx.ops.products import Contract, Precision, multiply, widened_from
from nbx.tracing import convert, tracer
from nbx.tracing.tracer import Tracer

Labels = Sequence[Hashable]

_FULL = {"none", "default", "highest", "float32"}
_REDUCED = {"high", "tensorfloat32", "fastest", "bfloat16"}
_BREADTH = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


class Term(NamedTuple):
    value: Value
    labels: Labels

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def grouped(self, *groups: Labels) -> Value:
        """With one axis for each group of labels."""
        order = [list(self.labels).index(label) for group in groups for label in group]
        shape = tuple(math.prod(self.sizes[label] for label in group) for group in groups)
        return views.reshape(views.transpose(self.value, order), shape)

    def arranged(self, labels: Labels) -> Value:
        return self.grouped(*([label] for label in labels))


def simplify(term: Term, wanted: Labels) -> Term:
    """Takes the diagonal where a label repeats, and sums over labels that are not wanted."""
    labels = list(dict.fromkeys(term.labels))
    shape = tuple(term.sizes[label] for label in labels)
    x = views.place(term.value, shape, [labels.index(label) for label in term.labels])
    if summed := [axis for axis, label in enumerate(labels) if label not in wanted]:
        running = dtypes.widened(x.dtype)
        reducer = reductions.binary_reducer("add", running)
        (total,) = reductions.reduce(reducer, [cast(x, running)], summed, [full((), 0, running)])
        x = cast(total, x.dtype)
    return Term(x, [label for label in labels if label in wanted])


def contract(lhs: Term, rhs: Term, result: Labels, precision: Precision = "full") -> Value:
    """The operands have one dtype. An axis of size 1 broadcasts against its namesake."""
    lhs, rhs = _unbroadcast(lhs, rhs), _unbroadcast(rhs, lhs)
    lhs, rhs = simplify(lhs, [*rhs.labels, *result]), simplify(rhs, [*lhs.labels, *result])
    sizes = lhs.sizes | rhs.sizes
    summed = [label for label in lhs.labels if label not in result]
    if not summed:
        shape = tuple(sizes[label] for label in result)
        placed = (
            views.place(x, shape, [list(result).index(n) for n in labels])
            for x, labels in (lhs, rhs)
        )
        return apply("multiply", *placed)
    batch = [label for label in result if label in lhs.labels and label in rhs.labels]
    rows = [label for label in result if label not in rhs.labels]
    columns = [label for label in result if label not in lhs.labels]
    each = [[label] for label in batch]
    product = multiply(
        Contract(precision=precision),
        lhs.grouped(*each, rows, summed),
        rhs.grouped(*each, summed, columns),
    )
    labels = [*batch, *rows, *columns]
    return Term(views.reshape(product, tuple(sizes[n] for n in labels)), labels).arranged(result)


def _unbroadcast(term: Term, other: Term) -> Term:
    kept = [n for n in term.labels if term.sizes[n] != 1 or other.sizes.get(n, 1) == 1]
    return Term(views.reshape(term.value, tuple(term.sizes[n] for n in kept)), kept)


def product_operands(
    lhs: ArrayLike, rhs: ArrayLike, precision: object, preferred: DTypeLike
) -> tuple[Value, Value, np.dtype, Precision]:
    """Two operands in the dtype to multiply them in, the result's dtype, and the precision."""
    pair = precision if isinstance(precision, tuple | list) else [precision]
    asked = {str(getattr(each, "name", each)).lower() for each in pair}
    if not asked <= _FULL | _REDUCED:
        raise ArgumentError(
            f'precision {precision!r} is unknown; use None, "default", "high" or "highest"'
        )
    lhs, rhs = convert.asarray(lhs), convert.asarray(rhs)
    common = convert.result_type(lhs, rhs)
    final = common if preferred is None else dtypes.supported(preferred)
    if _BREADTH[dtypes.kind(final)] < _BREADTH[dtypes.kind(common)]:
        raise DTypeError(
            f"preferred_element_type {final} cannot hold products of {common}; use astype"
        )
    # Integers wrap alike at any width, so only floats gain from working wider than the result.
    working = np.result_type(common, final) if dtypes.kind(common) in "fc" else final
    allowed: Precision = "full"
    if working == np.float32 and lhs.dtype == rhs.dtype and dtypes.is_half(lhs.dtype):
        allowed = widened_from(lhs.dtype)
    elif working == np.float32 and asked and asked <= _REDUCED:
        allowed = "tensorfloat32"
    return convert.value(lhs, working), convert.value(rhs, working), final, allowed


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    precision: object = None,
    preferred_element_type: DTypeLike = None,
) -> Tracer:
    """A sum of products over any axes, for each position along any batch axes.

    `dimension_numbers` is `((lhs_contracted, rhs_contracted), (lhs_batch, rhs_batch))`. The result
    has the batch axes, then the other axes of `lhs`, then those of `rhs`. Batch axes of size 1
    broadcast. Mixed dtypes promote as in NumPy, unless `preferred_element_type` names the dtype in
    which to sum. A `precision` of "high" or "tensorfloat32" lets a GPU round float32 operands to 11
    bits, and use its tensor cores.
    """
    x, y, final, allowed = product_operands(lhs, rhs, precision, preferred_element_type)
    try:
        (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    except (TypeError, ValueError):
        raise ArgumentError(
            f"dimension_numbers is {dimension_numbers!r}; "
            "give ((lhs_contracted, rhs_contracted), (lhs_batch, rhs_batch))"
        ) from None
    product = paired(x, y, (x_summed, y_summed), (x_batch, y_batch), allowed)
    return tracer.result(cast(product, final))


def paired(
    x: Value,
    y: Value,
    summed: tuple[Axes, Axes],
    batch: Sequence[Sequence[int]] = ((), ()),
    precision: Precision = "full",
) -> Value:
    """Contracts pairs of axes, given by number."""
    x_summed, x_batch = (convert.axes(axes, x.ndim) for axes in (summed[0], batch[0]))
    y_summed, y_batch = (convert.axes(axes, y.ndim) for axes in (summed[1], batch[1]))
    convert.axes(x_summed + x_batch, x.ndim)
    convert.axes(y_summed + y_batch, y.ndim)
    if [x.shape[n] for n in x_summed] != [y.shape[n] for n in y_summed]:
        raise ShapeError(
            f"cannot sum axes {x_summed} of shape {x.shape} against axes {y_summed} of shape "
            f"{y.shape}; their sizes must be equal"
        )
    sizes = ((x.shape[i], y.shape[j]) for i, j in zip(x_batch, y_batch, strict=False))
    if len(x_batch) != len(y_batch) or any(m != n and 1 not in (m, n) for m, n in sizes):
        raise ShapeError(
            f"batch axes {x_batch} of shape {x.shape} do not match axes {y_batch} of shape "
            f"{y.shape}; their sizes must be equal or 1"
        )
    shared = dict(zip(y_summed + y_batch, x_summed + x_batch, strict=True))
    y_labels = [shared.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    free = [label for label in (*range(x.ndim), *y_labels) if label not in shared.values()]
    return contract(Term(x, range(x.ndim)), Term(y, y_labels), [*x_batch, *free], precision)
