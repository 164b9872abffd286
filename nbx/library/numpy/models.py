"""Asks NumPy what it makes of a call, where its rules are intricate or differ between versions."""

from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DTypeError, IndexingError
from nbx.internals.typing import Function
from nbx.library.typing import ArrayLike
from nbx.tracing import convert
from nbx.tracing.slices.live import Live


def tiny(x: ArrayLike) -> np.ndarray | complex:
    """Ones that promote as `x` does, with its rank."""
    x = x.base if type(x) is Live else x
    kind = convert.promotes_as(x)
    return np.ones((1,) * convert.asarray(x).ndim, kind) if isinstance(kind, np.dtype) else kind(1)


def ask(function: Function, *args: object, **keywords: object) -> Any:
    """Calls a NumPy function on real data. Its errors get the user's line."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **keywords)
    except (IndexError, TypeError, ValueError) as error:
        kinds = {IndexError: IndexingError, TypeError: DTypeError, ValueError: ArgumentError}
        own = next(own for kind, own in kinds.items() if isinstance(error, kind))
        raise own(f"{function.__name__}: {error}") from None
