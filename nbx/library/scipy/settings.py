"""Real values for SciPy itself, which is left to check a call and to design a filter."""

from typing import Any

import numpy as np

from nbx.tracing import adoption
from nbx.tracing.number import example_of
from nbx.tracing.tracer import Tracer


def known(x: object, name: str) -> Any:
    """An argument on whose value the program's form depends."""

    def real(leaf: object) -> object:
        if type(leaf := adoption.adopt(leaf)) is not Tracer:
            return adoption.real(leaf)
        data = leaf.data(f"SciPy's {name}=", "make it in the function, or close over it")
        return data[()] if leaf.is_scalar else data

    return adoption.mapped(real, x)


def example(x: object) -> Any:
    """Some real value of the same type. A matrix is an identity, so that it passes most checks."""

    def real(leaf: object) -> object:
        if type(leaf := adoption.adopt(example_of(leaf))) is not Tracer:
            return leaf
        if (data := leaf.known()) is not None:
            return data
        if leaf.ndim == 2:
            return np.eye(*leaf.shape, dtype=leaf.dtype)
        return np.full(leaf.shape, leaf.dtype.kind not in "iu", leaf.dtype)[()]

    return adoption.mapped(real, x)
