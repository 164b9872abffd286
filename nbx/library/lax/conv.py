"""Convolution's arguments, reduced to views round the `Conv` primitive."""

from collections.abc import Sequence
from typing import NamedTuple

from nbx.errors import ArgumentError, ShapeError
from nbx.ir.graph import Shape, Value
from nbx.library.lax import window_specs
from nbx.library.lax.contraction import product_operands
from nbx.library.typing import ArrayLike, DTypeLike, Padding
from nbx.ops import joins, views
from nbx.ops.elementwise import cast
from nbx.ops.products import Contract, Conv, multiply
from nbx.tracing import convert, tracer
from nbx.tracing.tracer import Tracer


class ConvDimensionNumbers(NamedTuple):
    """Each spec lists two axes and then the spatial ones.

    The two are batch and feature for the input and the result, and output and input feature for
    the filter.
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


def conv_dimension_numbers(
    lhs_shape: Shape, rhs_shape: Shape, dimension_numbers: object
) -> ConvDimensionNumbers:
    """The axes that strings such as `("NHWC", "HWIO", "NHWC")` name. None means channels first.

    Spatial axes are in the order in which the filter's string has them.
    """
    rank = len(lhs_shape)
    if rank != len(rhs_shape) or rank < 2:
        raise ShapeError(
            f"a convolution cannot take shapes {tuple(lhs_shape)} and {tuple(rhs_shape)}; "
            "the input and the filter need the same number of axes, and at least 2"
        )
    match dimension_numbers:
        case None:
            specs: list[Sequence[int]] = [range(rank)] * 3
        case [str(lhs), str(rhs), str(out)]:
            space = [name for name in rhs if name not in "OI"]
            named = ((lhs, "NC"), (rhs, "OI"), (out, "NC"))
            specs = [
                [text.find(n) for n in (*two, *space)] if len(text) == rank else ()
                for text, two in named
            ]
        case [[*lhs], [*rhs], [*out]]:
            specs = [convert.integers(spec, "an axis") for spec in (lhs, rhs, out)]
        case _:
            specs = [()]
    if any(sorted(spec) != list(range(rank)) for spec in specs):
        raise ArgumentError(
            f"dimension_numbers {dimension_numbers!r} do not fit arrays of {rank} axes; give three "
            'strings such as ("NHWC", "HWIO", "NHWC"), with one letter for each axis'
        )
    return ConvDimensionNumbers(*map(tuple, specs))


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: object = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: object = None,
    preferred_element_type: DTypeLike = None,
) -> Tracer:
    """Correlates the input `lhs` with the filter `rhs`, over any number of spatial axes.

    `padding` is "VALID", "SAME", "SAME_LOWER", or a (low, high) pair for each spatial axis, where a
    negative width crops. The filter is neither flipped nor conjugated. Mixed dtypes promote as in
    NumPy, unless `preferred_element_type` names the dtype in which to sum. `precision` is as in
    `dot_general`.
    """
    x, w, final, allowed = product_operands(lhs, rhs, precision, preferred_element_type)
    described = f"input shape {x.shape} and filter shape {w.shape}"
    x_spec, w_spec, out_spec = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    x = views.transpose(x, (x_spec[0], *x_spec[2:], x_spec[1]))
    w = views.transpose(w, (*w_spec[2:], w_spec[1], w_spec[0]))
    holes = [step - 1 for step in window_specs.steps(lhs_dilation, x.ndim - 2, "lhs_dilation")]
    if isinstance(padding, str) and any(holes):
        raise ArgumentError(
            f"padding {padding!r} is ambiguous with lhs_dilation; give (low, high) pairs, "
            "or use nbx.conv_transpose"
        )
    x = joins.pad_with_zeros(x, [(0, 0, n) for n in (0, *holes, 0)])
    moves = window_specs.plan(x.shape[1:-1], w.shape[:-2], window_strides, padding, rhs_dilation)
    x, w = _grouped(x, w, feature_group_count, batch_group_count, described)
    op = Conv(moves, precision=allowed) if moves else Contract(precision=allowed)
    y = views.moveaxis(multiply(op, x, w), 0, -2)
    y = views.reshape(y, (*y.shape[:-2], y.shape[-2] * y.shape[-1]))
    order = (out_spec[0], *out_spec[2:], out_spec[1])
    return tracer.result(cast(views.transpose(y, [order.index(n) for n in range(y.ndim)]), final))


def _grouped(
    x: Value, w: Value, by_feature: int, by_batch: int, described: str
) -> tuple[Value, Value]:
    """Both operands with a first axis of groups."""
    by_feature, by_batch = window_specs.steps((by_feature, by_batch), 2, "the group counts")
    groups = by_feature * by_batch
    if min(by_feature, by_batch) > 1:
        raise ArgumentError("only one of feature_group_count and batch_group_count may be over 1")
    if x.shape[-1] != by_feature * w.shape[-2]:
        raise ShapeError(
            f"{described} do not fit: the input's {x.shape[-1]} features must be the filter's "
            f"{w.shape[-2]} input features times feature_group_count, {by_feature}. "
            "Check dimension_numbers"
        )
    if w.shape[-1] % groups or x.shape[0] % by_batch:
        batch = f", and the batch of {x.shape[0]}" if by_batch > 1 else ""
        raise ShapeError(
            f"{described} do not fit: {groups} groups must divide "
            f"the {w.shape[-1]} output features{batch}"
        )
    grouped_axis = 0 if by_batch > 1 else x.ndim - 1
    return _split_groups(x, grouped_axis, groups), _split_groups(w, w.ndim - 1, groups)


def _split_groups(x: Value, axis: int, groups: int) -> Value:
    shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return views.moveaxis(views.reshape(x, shape), axis, 0)


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: object = None,
    transpose_kernel: bool = False,
    precision: object = None,
    preferred_element_type: DTypeLike = None,
    use_consistent_padding: bool = False,
) -> Tracer:
    """A fractionally strided convolution, which enlarges its input by `strides`.

    Axes are channels last unless `dimension_numbers` says otherwise. With `transpose_kernel`, the
    filter is flipped and its feature axes are swapped, which gives the transpose of the forward
    convolution. "SAME" and "VALID" describe that forward convolution. Pairs of widths pad the
    dilated input, or with `use_consistent_padding` describe the forward convolution too.
    """
    x, w = convert.asarray(lhs), convert.asarray(rhs)
    rank = x.ndim - 2
    if dimension_numbers is None:
        last = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = (last, (rank + 1, rank, *range(rank)), last)
    x_spec, w_spec, out_spec = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    if isinstance(padding, str) or use_consistent_padding:
        dilations = window_specs.steps(rhs_dilation, rank, "rhs_dilation")
        spans = [(w.shape[n] - 1) * step + 1 for n, step in zip(w_spec[2:], dilations, strict=True)]
        padding = _transposed_padding(padding, spans, window_specs.steps(strides, rank, "strides"))
    if transpose_kernel:
        w = w[tuple(slice(None, None, -1 if n in w_spec[2:] else 1) for n in range(w.ndim))]
        w_spec = (w_spec[1], w_spec[0], *w_spec[2:])
    return conv_general_dilated(
        x,
        w,
        (1,) * rank,
        padding,
        strides,
        rhs_dilation,
        (x_spec, w_spec, out_spec),
        precision=precision,
        preferred_element_type=preferred_element_type,
    )


def _transposed_padding(
    padding: Padding, spans: Sequence[int], strides: Sequence[int]
) -> list[tuple[int, int]]:
    """The padding that undoes a forward convolution's."""
    if not isinstance(padding, str):
        pairs = zip(spans, window_specs.pairs(padding, len(spans)), strict=True)
        return [(span - 1 - low, span - 1 - high) for span, (low, high) in pairs]
    if padding.upper() not in ("SAME", "VALID"):
        raise ArgumentError(f'padding is {padding!r}; give "SAME", "VALID" or (low, high) pairs')
    widths = []
    for span, stride in zip(spans, strides, strict=True):
        if padding.upper() == "VALID":
            widths.append((span - 1, max(span, stride) - 1))
        else:
            low = span - 1 - max(span - stride, 0) // 2
            widths.append((low, span + stride - 2 - low))
    return widths
