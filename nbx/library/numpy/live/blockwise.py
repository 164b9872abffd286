"""Functions that treat each live position alike and apart, and so can be applied to any chunk."""

import functools
import inspect
from collections.abc import Sequence

import numpy as np

from nbx.errors import ShapeError
from nbx.internals.typing import Args, Function, Keywords, by_place, replaced
from nbx.ir.graph import Value
from nbx.library.numpy.live.table import AnyArray, arrayed, implements
from nbx.library.numpy.methods import conjugate
from nbx.library.typing import DTypeLike
from nbx.tracing import adoption, convert, dispatch, tracer, trees
from nbx.tracing.slices import chunks
from nbx.tracing.slices.chunks import Chunk, Chunks
from nbx.tracing.slices.live import ATTRIBUTES, Live, Operands, computed, elementwise, unchecked
from nbx.tracing.tracer import Tracer


def _functions(names: str, module: object = np) -> list[Function]:
    return [getattr(module, name) for name in names.split()]


# All their arrays are broadcast together.
_ELEMENTWISE = _functions(
    """angle around astype clip copy empty_like fix full_like isclose iscomplex isneginf isposinf
    isreal nan_to_num ones_like round sinc where zeros_like"""
)
# They work on each element of one parameter, or of some.
_BY_PARAMETER: dict[object, str] = {
    np.interp: "x", np.digitize: "x", np.searchsorted: "v", np.isin: "element", np.polyval: "x",
    np.polynomial.polynomial.polyval: "x", np.unravel_index: "indices", np.choose: "a choices",
    np.ravel_multi_index: "multi_index", np.select: "condlist choicelist default",
}  # fmt: skip
# They work along their `axis`.
_ALONG = _functions(
    """all amax amin any argmax argmin argpartition argsort average count_nonzero cumprod cumsum
    cumulative_prod cumulative_sum diff max mean median min nanargmax nanargmin nancumprod nancumsum
    nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar partition
    percentile prod ptp quantile roll sort std sum take_along_axis trapezoid unwrap var"""
) + _functions("norm vector_norm", np.linalg)
# They work on this many last axes.
_STACKED: dict[object, int] = {
    **dict.fromkeys([np.cross, np.linalg.cross], 1),
    **dict.fromkeys([np.tril, np.triu], 2),
    **dict.fromkeys(_functions("cholesky det eigh eigvalsh inv matrix_norm", np.linalg), 2),
    **dict.fromkeys(_functions("matrix_power pinv qr slogdet solve svd trace", np.linalg), 2),
}


def call(function: Function | str, args: Args, keywords: Keywords) -> object:
    if isinstance(function, str | np.ufunc) or function not in dispatch.FUNCTIONS:
        return NotImplemented
    _, named = dispatch.bind(function, args, keywords)
    if named.keys() & {"out", "shape"} or (function is np.nan_to_num and "copy" in named):
        return NotImplemented
    if function in _ELEMENTWISE and (function is not np.where or len(args) == 3):
        if function is np.astype and "copy" in named and arrayed(args[0]).dtype == args[1]:
            return args[0]
        return broadcasting(function, *args, **keywords)
    lives = {name: found for name, x in named.items() if (found := lives_in(x))}
    every = [x for found in lives.values() for x in found]
    if function in _BY_PARAMETER and lives.keys() <= set(_BY_PARAMETER[function].split()):
        return _by_chunks(function, args, keywords)
    if function in _ALONG:
        axis = named.get("axis", inspect.signature(function).parameters["axis"].default)
        is_apart = lives.keys() <= {"a", "x", "y", "p", "arr", "indices"} and all(
            x.windows.keys().isdisjoint(convert.axes(axis, x.ndim)) for x in every
        )
    else:
        is_apart = all(max(x.windows) < x.ndim - _STACKED.get(function, x.ndim) for x in every)
    result = _by_chunks(function, args, keywords) if is_apart else NotImplemented
    return trees.mapped(lambda x: kept(x) if type(x) is Live else x, result)


def kept(x: Live) -> Live:
    """A costly result. A sweep of a slice would compute it again, and a long chunk is shared."""
    return x if chunks.is_bulk(x.windows) else x.stored()


def lives_in(x: object) -> list[Live]:
    leaves: list[object] = []
    adoption.mapped(leaves.append, x)
    return [leaf for leaf in leaves if type(leaf) is Live]


def broadcasting(function: Function, /, *args: object, **keywords: object) -> AnyArray:
    """Its other arguments are scalars, or options such as a dtype."""
    given = by_place(args, keywords)
    is_array = Live | Tracer | np.ndarray | list | tuple | range
    places = [key for key, x in given.items() if isinstance(x, is_array)]

    def of_blocks(*blocks: Tracer) -> object:
        positional, named = replaced(args, keywords, dict(zip(places, blocks, strict=True)))
        return function(*positional, **named)

    return elementwise(of_blocks, *(given[key] for key in places))  # type: ignore[arg-type]


def _snapshot(x: object) -> object:
    """An argument as it is now, since a chunk may be asked for after it has changed."""
    if adoption.is_sequence(x):
        return (tuple if isinstance(x, tuple) else list)(map(_snapshot, x))
    if type(x := adoption.adopt(x)) is not Tracer or x.is_scalar:
        return x
    return tracer.array(x.value) if (known := x.known()) is None else known.copy()


def _by_chunks(function: Function, args: Args, keywords: Keywords) -> object:
    """The live axis of each result is found by trying two small sizes."""
    lives = lives_in([*args, *keywords.values()])
    if any(len(x.windows) > 1 for x in lives):
        return NotImplemented
    operands = Operands(lives, [[0 if n in x.windows else 1 for n in range(x.ndim)] for x in lives])
    window, given, named = operands.windows[0], _snapshot(args), _snapshot([*keywords.values()])

    def run(chunk: Chunk) -> object:
        blocks = {id(x): operands.zeroed(n, {0: chunk}, ()) for n, x in enumerate(lives)}
        first, rest = adoption.mapped(lambda x: blocks.get(id(x), x), (given, named))
        return function(*first, **dict(zip(keywords, rest, strict=True)))

    def read(number: int, axis: int, parts: Chunks) -> Value:
        return convert.value(trees.flatten(run(parts[axis]))[0][number])

    try:
        (two, structure), (three, _) = (
            trees.flatten(unchecked(run, Chunk.of(window.packed)._replace(size=size)))
            for size in (2, 3)
        )
    except ShapeError:
        return NotImplemented
    axes = [
        [
            (n, sizes)
            for n, sizes in enumerate(zip(x.shape, y.shape, strict=True))
            if len({*sizes}) > 1
        ]
        for x, y in zip(two, three, strict=True)
    ]
    if any(len(found) != 1 or found[0][1] != (2, 3) for found in axes):
        return NotImplemented
    return structure.unflatten(
        computed(functools.partial(read, number, axis), {axis: window})
        for number, ((axis, _),) in enumerate(axes)
    )


@implements("__call__", anywhere=True)
def _ufunc(
    ufunc: np.ufunc, *inputs: object, out: Sequence[AnyArray | None] = (), **options: object
) -> AnyArray | tuple[AnyArray, ...]:
    is_in_place = len(inputs) == 2 and len(out) == 1 and out[0] is inputs[0]
    if is_in_place and type(out[0]) is Live and not options:
        out[0].assign(inputs[1], ufunc)
        return out[0]
    written = {f"out{n}": x for n, x in enumerate(out) if x is not None}

    def result(number: int, *blocks: Tracer, **named: object) -> Tracer:
        outs = tuple(named.pop(f"out{n}", None) for n in range(ufunc.nout))
        found = ufunc(*blocks, **named, **({"out": outs} if written else {}))
        return found[number] if ufunc.nout > 1 else found

    results = [
        broadcasting(functools.partial(result, n), *inputs, **written, **options)
        for n in range(ufunc.nout)
    ]
    for n, x in enumerate(out):
        if x is not None:
            x[...], results[n] = results[n], x
    return tuple(results) if ufunc.nout > 1 else results[0]


def _astype(
    x: Live, dtype: DTypeLike, *args: object, copy: bool = True, **options: object
) -> Live | Tracer:
    if not copy and dtype == x.dtype:
        return x
    return elementwise(lambda block: block.astype(dtype, *args, **options), x)


def _part(name: str, x: Live) -> Live:
    def move(block: Value) -> Value:
        return getattr(tracer.array(block), name).value

    return x.rearranged(getattr(x.base, name), range(x.ndim), move)


implements(np.real)(lambda val: _part("real", val))
implements(np.imag)(lambda val: _part("imag", val))
ATTRIBUTES.update(
    real=np.real,
    imag=np.imag,
    astype=lambda x: functools.partial(_astype, x),
    clip=lambda x: functools.partial(broadcasting, lambda y, *a, **k: y.clip(*a, **k), x),
    copy=lambda x: lambda order="C": np.copy(x, order),
    conj=lambda x: functools.partial(conjugate, x),
    conjugate=lambda x: functools.partial(conjugate, x),
)
