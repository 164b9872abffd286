"""Products, of which an axis that is summed or kept has a live length."""

from collections.abc import Callable, Container, Sequence

import numpy as np

from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library import cautions
from nbx.library.numpy.live.blockwise import kept
from nbx.library.numpy.live.reductions import folded, running_dtype
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike, arrayed, base_of, implements
from nbx.library.numpy.reductions import NO_FREEDOM
from nbx.ops.elementwise import cast, full
from nbx.tracing import convert, tracer
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import Live, Operands, chunked
from nbx.tracing.tracer import Tracer

# Labels. Those of batch axes are negative.
_ROW, _SUMMED, _COLUMN = range(3)


def _contracted(
    function: Callable[..., object],
    given: Sequence[AnyArray],
    labels: Sequence[Sequence[int]],
    output: Sequence[int],
    strict: Container[int] = (),
) -> AnyArray:
    """`function` multiplies blocks, and sums over the labels that are not in `output`."""
    operands, dtype = Operands(given, labels, strict), np.result_type(*(x.dtype for x in given))
    if function is np.matmul and dtypes.is_bfloat16(dtype):  # It has only float32's loop.
        dtype = dtypes.widened(dtype)
    summed = {label: x for label, x in operands.windows.items() if label not in output}
    left = {
        n: operands.windows[label] for n, label in enumerate(output) if label in operands.windows
    }
    wide = running_dtype(dtype, summed)

    def product(parts: Chunks) -> Value:
        blocks = [operands.zeroed(n, parts, summed) for n in range(len(given))]
        if dtypes.is_half(dtype):
            blocks = [x.astype(np.float32) for x in blocks]  # type: ignore[union-attr]
        return cast(convert.value(function(*blocks)), wide)

    def total(parts: Chunks) -> Value:
        outer = {output[axis]: chunk for axis, chunk in parts.items()}
        if not summed:
            return product(outer)
        zero = full((), 0, wide)
        return cast(folded("add", summed, lambda inner: product({**outer, **inner}), zero), dtype)

    return kept(chunked(total, left)) if left else tracer.result(total({}))


@implements(np.matmul, np.linalg.matmul, anywhere=True)
def _matmul(x1: AnyArrayLike, x2: AnyArrayLike) -> AnyArray:
    x, y = arrayed(x1), arrayed(x2)
    if not (x.ndim and y.ndim):
        return NotImplemented
    rows, columns = [_ROW] if x.ndim > 1 else [], [_COLUMN] if y.ndim > 1 else []
    labels = [*range(2 - x.ndim, 0), *rows, _SUMMED], [*range(2 - y.ndim, 0), _SUMMED, *columns]
    output = [*range(2 - max(x.ndim, y.ndim), 0), *rows, *columns]
    return _contracted(np.matmul, [x, y], labels, output, [_SUMMED])


@implements(np.dot, anywhere=True)
def _dot(a: AnyArrayLike, b: AnyArrayLike) -> AnyArray:
    x, y = arrayed(a), arrayed(b)
    if not (x.ndim and y.ndim):
        return x * y
    return _in_own_dtype(x, y) if y.ndim <= 2 else NotImplemented


def _in_own_dtype(x: AnyArray, y: AnyArray) -> AnyArray:
    """As `_matmul`, which widens bfloat16."""
    found, dtype = _matmul(x, y), np.result_type(x.dtype, y.dtype)
    return found.astype(dtype) if dtypes.is_bfloat16(dtype) else found


@implements(np.inner, anywhere=True)
def _inner(a: AnyArrayLike, b: AnyArrayLike) -> AnyArray:
    return _dot(a, y.T) if (y := arrayed(b)).ndim <= 2 else NotImplemented


@implements(np.vdot, anywhere=True)
def _vdot(a: AnyArrayLike, b: AnyArrayLike) -> AnyArray:
    return _in_own_dtype(np.ravel(arrayed(a)).conj(), np.ravel(arrayed(b)))


@implements(np.outer, anywhere=True)
def _outer(a: AnyArrayLike, b: AnyArrayLike) -> AnyArray:
    return np.ravel(arrayed(a))[:, None] * np.ravel(arrayed(b))


@implements(np.einsum, anywhere=True)
def _einsum(subscripts: object, /, *operands: AnyArrayLike, optimize: object = None) -> AnyArray:
    if not isinstance(subscripts, str):
        return NotImplemented
    given = list(map(arrayed, operands))
    models = [np.broadcast_to(0, base_of(x).shape) for x in given]
    import opt_einsum

    inputs, output, _ = opt_einsum.parser.parse_einsum_input([subscripts, *models])
    if len(given) == 1 and set(inputs) == set(output):
        return NotImplemented  # It would be a view.
    labels = [list(map(ord, names)) for names in inputs.split(",")]

    def of_blocks(*blocks: Tracer) -> AnyArray:
        return np.einsum(subscripts, *blocks)

    return _contracted(of_blocks, given, labels, list(map(ord, output)))


@implements(np.cov, anywhere=True)
def _cov(
    m: AnyArrayLike,
    y: AnyArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> AnyArray:
    given = [arrayed(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        return NotImplemented
    rows = [x[None] if x.ndim == 1 else x if rowvar else x.T for x in given]
    if any(type(x) is Live and x.windows.keys() != {1} for x in rows):
        return NotImplemented
    x = arrayed(np.concatenate(rows)).astype(np.result_type(*(x.dtype for x in rows), float))
    freedom = np.maximum(x.sizes[1] - (int(not bias) if ddof is None else ddof), 0.0)
    x = x - x.mean(1, keepdims=True)
    cautions.warn_if(freedom == 0, NO_FREEDOM)
    return np.squeeze(x @ x.conj().T * (1 / freedom))


@implements(np.corrcoef, anywhere=True)
def _corrcoef(x: AnyArrayLike, y: AnyArrayLike | None = None, rowvar: bool = True) -> AnyArray:
    c = _cov(x, y, rowvar)
    if c is NotImplemented or c.dtype.kind == "c":
        return NotImplemented
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c))
    return np.clip(c / deviations[:, None] / deviations, -1, 1)
