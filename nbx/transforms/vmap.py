"""`vmap`: trace a function on one element, then batch its graph."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nbx.errors import DTypeError
from nbx.tracing import mapping
from nbx.transforms.jit import Jitted


@dataclass(eq=False)
class _Mapped:
    fun: Callable[..., Any]
    in_axes: Any
    out_axes: Any
    axis_size: int | None

    __nbx__ = True

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.fun, updated=())

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return mapping.call(self.fun, args, keywords, self.in_axes, self.out_axes, self.axis_size)


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None
) -> Callable[..., Any]:
    """Map `fun` over an axis of its arguments, as a Python loop and `np.stack` would.

    `in_axes` gives the axis for each positional argument, or None for one that is not mapped.
    Keyword arguments are mapped along axis 0. `out_axes` says where the axis goes in each result.
    Either may be nested like what it describes. `axis_size` is needed only if nothing is mapped.
    """
    if not callable(fun):
        raise DTypeError(f"vmap needs a function, not {fun!r}")
    return Jitted(_Mapped(fun, in_axes, out_axes, axis_size))
