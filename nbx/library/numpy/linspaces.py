"""Evenly spaced numbers between ends that are traced."""

import numpy as np

from nbx.errors import ArgumentError, UnsupportedError
from nbx.library.numpy import creation, models, shapes
from nbx.library.numpy.live import joins as live
from nbx.library.numpy.live.table import AnyArray
from nbx.library.numpy.rearranging import counting
from nbx.library.typing import ArrayLike, DTypeLike, Numeric
from nbx.tracing import adoption, convert, freezing, ranges
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


@implements(np.arange)
def arange(
    start_or_stop: Numeric, stop: Numeric | None = None, step: Numeric = 1, dtype: DTypeLike = None
) -> AnyArray:
    ends = (0, start_or_stop) if stop is None else (start_or_stop, stop)
    step = 1 if step is None else step
    if adoption.is_known(convert.without_scalars((*ends, step))):
        return adoption.call_on_real(np.arange, (*ends, step), {"dtype": dtype})
    common, length = convert.result_type(*ends, step, np.intp(0)), None
    if common.kind == "i" and adoption.is_known(convert.without_scalars(step)):
        length = ranges.difference(*(convert.value(x, common) for x in ends[::-1]))
    if length is None:
        freezing.attempt(*map(convert.value, (*ends, step)), scalars=True)
        if common.kind == "i":
            return live.arange(ends[0], ends[1], step, np.dtype(dtype or common))
        raise UnsupportedError(
            "the length of this np.arange of floats depends on the data; "
            "write start + step * np.arange(n) with an integer n, or use np.linspace"
        )
    steps = range(0, length, convert.integer(step, "step"))
    return (ends[0] + steps.step * counting(len(steps))).astype(dtype or common)


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tracer | tuple[Tracer, Numeric]:
    (count,) = convert.shape(num)
    working = models.ask(np.linspace, models.tiny(start), models.tiny(stop), 2).dtype
    first, last = (creation.array(x, working) for x in (start, stop))
    gap, intervals = last - first, count - bool(endpoint)
    numbers = shapes.reshape(counting(count), (count, *[1] * gap.ndim))
    if intervals > 0:
        step, multiples = gap / intervals, numbers.astype(working)
        # A step can underflow.
        y = np.where(np.any(step == 0), multiples / intervals * gap, multiples * step) + first
    else:
        step, y = np.nan, numbers.astype(working) * gap + first
    y = np.where(numbers == intervals, last, y) if endpoint and count > 1 else y
    if dtype is not None:
        y = (np.floor(y) if np.issubdtype(dtype, np.integer) else y).astype(dtype)
    y = shapes.moveaxis(y, 0, axis)
    return (y, step) if retstep else y


@implements(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tracer:
    if shapes.ndim(base):
        rank = max(map(shapes.ndim, (start, stop, base)))
        start, stop = (creation.array(x, ndmin=rank) for x in (start, stop))
    powers = np.power(base, convert.asarray(linspace(start, stop, num, endpoint)))  # type: ignore[arg-type]
    return shapes.moveaxis(powers if dtype is None else powers.astype(dtype), 0, axis)


@implements(np.geomspace)
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tracer:
    working = models.ask(np.geomspace, *map(models.tiny, (start, stop)), 2).dtype
    working = np.result_type(working, *([] if dtype is None else [dtype]))
    first, last = (creation.array(x, working) for x in (start, stop))
    message = "a geometric sequence cannot include zero"
    convert.check((first == 0) | (last == 0), ArgumentError, message)
    sign = np.sign(first)
    first, last = first / sign, last / sign
    y = asarray(logspace(np.log10(first), np.log10(last), num, endpoint))
    y[-1:] = last if endpoint else y[-1:]
    y[:1] = first
    return shapes.moveaxis((y * sign).astype(dtype or working), 0, axis)
