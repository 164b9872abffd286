"""`try` and `with`, in a function that is run a block at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from nbx.internals.typing import T
from nbx.tracing.frame.basic_blocks import Block, Handler, Handling


def is_with(handler: Handler) -> bool:
    first = handler.block.first
    return first.starts_with("PUSH_EXC_INFO") and first.targets[0].starts_with("WITH_EXCEPT_START")


def may_catch(block: Block, stack: Sequence[object]) -> bool:
    """Whether an error in the block would run any of this function's own code."""
    handler = block.handler
    while handler:
        if is_with(handler):
            leave = stack[handler.depth - 1] if handler.depth <= len(stack) else None
            if type(getattr(leave, "__self__", leave)) is not np.errstate:
                return True
        elif handler.block.starts_with("PUSH_EXC_INFO"):
            return True
        handler = handler.block.first.handler
    return False


def call(block: Callable[..., T], first: object, stack: Sequence[object]) -> T:
    """In an `except` clause, Python has to know of the error, for `raise` and `sys.exc_info`."""
    errors = [x.error for x in stack if type(x) is Handling]
    if not errors:
        return block(first, *stack)
    traceback = errors[-1].__traceback__
    try:
        raise errors[-1]
    except BaseException as error:
        error.__traceback__ = traceback
        return block(first, *stack)
