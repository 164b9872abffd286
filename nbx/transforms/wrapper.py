"""What the functions that nbx makes from a user's function have in common."""

import functools
from typing import Any

from nbx.errors import DTypeError
from nbx.internals.typing import ArgTree, Function


class Wrapper:
    """Has the name, the docstring and the signature of `fun`."""

    # It takes the `__module__` of `fun` too, so this is how a trace knows it for one of nbx's.
    __nbx__ = True

    def __init__(self, fun: Function) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun = fun

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def _primal(self) -> Function | None:
        """If this has no plain form, a function that raises the errors that it would."""
        return None

    def _lazily(self, compiled: "Wrapper", tree: ArgTree) -> object:
        """Dask's arrays for a call of `compiled`, which wraps this. Otherwise NotImplemented."""
        return NotImplemented


def require_function(name: str, fun: object, advice: str = "") -> None:
    if not callable(fun):
        raise DTypeError(f"{name} needs a function, not {fun!r}{advice}")
