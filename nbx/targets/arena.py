"""Lays out a plan's temporaries in one allocation, in which those that never meet share room."""

from nbx.ir.loops import Buffer
from nbx.ir.plan import Plan
from nbx.ir.rounding import round_up_loosely


def arrange(plan: Plan, alignment: int) -> tuple[dict[Buffer, int], int]:
    """An offset for each temporary, and the bytes that they need between them."""
    offsets: dict[Buffer, int] = {}
    blocks: dict[Buffer, int] = {}
    free: dict[int, list[int]] = {}
    given, end = {*plan.inputs, *plan.outputs}, 0
    for step, finished in zip(plan.steps, plan.finished, strict=True):
        for buffer in step.buffers:
            if buffer not in offsets and buffer not in given:
                # A run of growing temporaries can then share blocks.
                size = round_up_loosely(buffer.nbytes, alignment, bits=4)
                blocks[buffer] = min((n for n in free if n >= size and free[n]), default=size)
                if free.get(blocks[buffer]):
                    offsets[buffer] = free[blocks[buffer]].pop()
                else:
                    offsets[buffer], end = end, end + size
        for buffer in sorted(finished, key=offsets.__getitem__):
            free.setdefault(blocks[buffer], []).append(offsets[buffer])
    return offsets, end
