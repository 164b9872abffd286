"""Lets kernels and control flow be called outside `jit`, by compiling the call on its own.

Each call is traced again, so none can be stale. Programs are reused where the graphs are equal.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from nbx.internals.typing import P
from nbx.tracing.journal import Journal
from nbx.tracing.python import replaying
from nbx.tracing.python.effects import ChangesArguments
from nbx.tracing.python.outside import Hints
from nbx.tracing.trace import is_tracing
from nbx.tracing.unwinding import Fallback
from nbx.transforms import interpreting
from nbx.transforms.arguments import Arguments
from nbx.transforms.interpreting import is_disabled
from nbx.transforms.staging import Context, run_afresh


def compiled(
    function: Callable[P, object],
    *arrays: str,
    plain: Callable[..., object] | None = None,
    primal: Callable[..., object] | None = None,
) -> Callable[P, Any]:
    """A tracing function, made to take real data in the parameters named by `arrays`.

    `plain` does the same in Python, for a call that cannot be compiled. A derivative has only
    its `primal`, which is run for the error that Python would raise.
    """
    signature = inspect.signature(function)

    def resumed(journal: Journal, /, *args: object, **keywords: object) -> object:
        given = signature.bind(*args, **keywords).arguments
        tree = {name: given.pop(name) for name in arrays if name in given}

        def call(traced: dict[str, object]) -> object:
            bound = inspect.BoundArguments(signature, given | traced)
            return function(*bound.args, **bound.kwargs)

        context, rewind = Context(None, [*given.values()], journal, Hints()), journal.checkpoint()
        try:
            return run_afresh(call, Arguments(tree), context)
        except ChangesArguments:
            fallback = Fallback("it changes a list, dict or dataclass that it was given")
        except Fallback as raised:
            fallback = raised.with_traceback(None)
        if not (instead := plain or (fallback.error and primal)):
            raise fallback.refusal()
        rewind()
        result = interpreting.run(instead, args, keywords, fallback, journal, context.hints)
        if not plain:
            raise fallback.refusal()
        return result

    @functools.wraps(function)
    def wrapper(*args: P.args, **keywords: P.kwargs) -> Any:
        if is_tracing():
            return function(*args, **keywords)
        if plain and is_disabled():
            return plain(*args, **keywords)
        return resumed(replaying.behind() or Journal(), *args, **keywords)

    return wrapper
