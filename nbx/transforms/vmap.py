"""`vmap`: trace a function on one element, then batch its graph."""

import sys
from functools import partial
from typing import Any

from nbx.internals.typing import ArgTree, Function
from nbx.tracing.flow import mapping
from nbx.transforms import interpreting, plain
from nbx.transforms.jit import Jitted
from nbx.transforms.wrapper import Wrapper, require_function


class _Mapped(Wrapper):
    def __init__(self, fun: Function, options: mapping.Options) -> None:
        super().__init__(fun)
        self._mapping = options

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        return mapping.call(self._fun, args, keywords, *self._mapping, mapping.Rule.ALL)

    def _plainly(self, /, *args: object, **keywords: object) -> object:
        return plain.vmap(partial(interpreting.call, self._fun), args, keywords, self._mapping)

    def _lazily(self, compiled: Jitted, tree: ArgTree) -> object:  # type: ignore[override]
        if "dask.array" not in sys.modules:
            return NotImplemented
        from nbx.transforms import chunked

        is_lazy = chunked.is_lazy(tree)
        return chunked.call(compiled, tree, self._mapping) if is_lazy else NotImplemented


def vmap(
    fun: Function, in_axes: object = 0, out_axes: object = 0, axis_size: int | None = None
) -> Jitted:
    """Map `fun` over an axis of its arguments, as a Python loop and `np.stack` would.

    `in_axes` gives the axis for each positional argument, or None for one that is not mapped.
    Keyword arguments are mapped along axis 0. `out_axes` says where the axis goes in each result.
    Either may be nested like what it describes. `axis_size` is needed only if nothing is mapped.

    The result is compiled, as if by `jit`. Given Dask arrays, it returns lazy Dask arrays.
    """
    require_function("vmap", fun)
    return Jitted(_Mapped(fun, mapping.Options(in_axes, out_axes, axis_size)))
