"""Functions of SciPy's that the program leaves to SciPy, on the host."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from nbx.internals.typing import Function, by_place
from nbx.ir.graph import Type
from nbx.library.lax import callbacks
from nbx.library.numpy import ufuncs
from nbx.library.scipy import settings
from nbx.library.typing import ArrayLike, Arrays
from nbx.ops import views
from nbx.tracing import adoption, convert, host_calls, tracer
from nbx.tracing.number import Number
from nbx.tracing.tracer import Kind, Tracer


def call_ufunc(ufunc: np.ufunc, *inputs: ArrayLike) -> Arrays:
    loop = ufuncs.loop_for(ufunc, (*map(convert.promotes_as, inputs), *[None] * ufunc.nout))
    values = [convert.value(x, dtype) for x, dtype in zip(inputs, loop, strict=False)]
    shape = convert.common_shape(*(x.shape for x in values))
    # With one rank, they broadcast even once a batch has put an axis before them.
    values = [views.reshape(x, (1,) * (len(shape) - x.ndim) + x.shape) for x in values]

    def run(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        return ufunc(*arrays) if ufunc.nout > 1 else [ufunc(*arrays)]

    types = [Type(shape, dtype) for dtype in loop[ufunc.nin :]]
    found = host_calls.call(ufunc.__name__, run, values, types, is_vectorized=True)
    return tuple(map(tracer.result, found)) if ufunc.nout > 1 else tracer.result(found[0])


def call_fortran(routine: Function, /, *args: Any, **keywords: Any) -> Tracer | tuple[Tracer, ...]:
    """A wrapper of BLAS or LAPACK. A trial shows its results, and which it writes in place."""
    given = by_place(args, keywords)
    # An integer may be a size.
    given = {
        k: x.fixed() if type(x) is Number and isinstance(x.example, int | np.integer) else x
        for k, x in given.items()
    }
    given = {
        k: convert.asarray(x) if type(x) is list else adoption.adopt(x) for k, x in given.items()
    }
    orders = {k: _order(x) for k, x in given.items() if type(x) is Tracer and not x.is_scalar}

    def called(values: dict[int | str, Any]) -> tuple[object, dict[int | str, object]]:
        laid = {k: _laid_out(x, orders[k]) if k in orders else x for k, x in values.items()}
        return routine(*map(laid.get, range(len(args))), **{k: laid[k] for k in keywords}), laid

    def run(values: dict[int | str, object]) -> object:
        return called(values)[0]

    def delivered(found: Tracer, model: object) -> Tracer:
        for key in orders:
            if model is examples[key]:
                given[key][...] = found
                return given[key]
        if not isinstance(model, np.ndarray):
            return tracer.of_kind(found.value, Kind.WEAK)
        return tracer.array(
            found.value, None if model.flags.c_contiguous else range(model.ndim)[::-1]
        )

    run.__name__ = routine.__name__.split()[-1]
    models, examples = called({k: settings.example(x) for k, x in given.items()})
    found = callbacks.pure_callback(run, models, given)
    return (
        tuple(map(delivered, found, models)) if type(models) is tuple else delivered(found, models)
    )


def _order(x: Tracer) -> Literal["C", "F"] | None:
    if x.layout.transpose(range(x.ndim)[::-1]).is_contiguous:
        return "F"
    return "C" if x.layout.is_contiguous else None


def _laid_out(x: np.ndarray, order: Literal["C", "F"] | None) -> np.ndarray:
    """A copy. Whether a wrapper works in place depends on the order, and on any gaps."""
    if order:
        return np.array(x, order=order)
    return np.stack([x, x], -1)[..., 0]
