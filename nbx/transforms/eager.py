"""Lets `vmap` and the kernels be called outside `jit`, by compiling the call on its own.

Each call is traced again, so none can be stale. Programs are reused where the graphs are equal.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ParamSpec

from nbx.compiler.program import Program
from nbx.ir.graph import Graph
from nbx.targets.base import Target
from nbx.tracing.trace import is_tracing
from nbx.transforms.staging import Arguments, Staged

P = ParamSpec("P")


@dataclass(frozen=True)
class _ByText:
    text: str
    graph: Graph = field(compare=False)


@functools.lru_cache(256)
def _program(key: _ByText, target: Target) -> Program:
    return Program(key.graph, target)


def call(function: Callable[[Any], Any], tree: Any) -> Any:
    """`function(tree)`, compiled unless it is already part of a trace."""
    if is_tracing():
        return function(tree)
    arguments = Arguments(tree, keep_others=True)
    staged = Staged(function, arguments, None)
    program = _program(_ByText(str(staged.graph), staged.graph), staged.target)
    return staged.run(program, arguments.arrays, ())


def compiled(function: Callable[P, Any], *arrays: str) -> Callable[P, Any]:
    """A tracing function, made to take real data in the parameters named by `arrays`."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: P.args, **keywords: P.kwargs) -> Any:
        bound = signature.bind(*args, **keywords).arguments
        run: Any = function
        return call(lambda traced: run(**bound | traced), {name: bound[name] for name in arrays})

    return wrapper
