"""Lets kernels and control flow be called outside `jit`, by compiling the call on its own.

Each call is traced again, so none can be stale. Programs are reused where the graphs are equal.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from nbx.tracing import trees
from nbx.tracing.slices.capacities import Outgrown
from nbx.tracing.trace import is_tracing
from nbx.transforms.arguments import Arguments
from nbx.transforms.staging import Overlap, Staged, run_overlapping

P = ParamSpec("P")


def compiled(function: Callable[P, Any], *arrays: str, state: str = "") -> Callable[P, Any]:
    """A tracing function, made to take real data in the parameters named by `arrays` and `state`.

    In `state`, a list of numbers is not one array, so it is left for the trace to find.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: P.args, **keywords: P.kwargs) -> Any:
        if is_tracing():
            return function(*args, **keywords)
        given = signature.bind(*args, **keywords).arguments
        leaves = trees.flatten(given.get(state), lists_are_arrays=True)[0]
        names = arrays if list in map(type, leaves) else (*arrays, state)
        tree = {name: given.pop(name) for name in names if name in given}

        def call(traced: dict[str, Any]) -> Any:
            bound = inspect.BoundArguments(signature, given | traced)
            return function(*bound.args, **bound.kwargs)

        staged = Staged(call, arguments := Arguments(tree), None, [*given.values()])
        try:
            return staged.run_once(arguments)
        except Outgrown as outgrown:
            outgrown.grow(staged.graph)
            staged.holds.undo()
            return wrapper(*args, **keywords)
        except Overlap:
            staged.holds.undo()
            return run_overlapping(call, tree, None, [*given.values()])

    return wrapper
