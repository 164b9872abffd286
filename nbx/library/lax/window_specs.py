"""Strides, padding and dilation, as convolution and `reduce_window` both take them."""

from collections.abc import Iterable, Sequence

from nbx.errors import ArgumentError
from nbx.ir.rounding import ceil_div
from nbx.library.typing import MaybeShape, Padding
from nbx.ops.products import Window
from nbx.tracing import convert


def steps(given: MaybeShape, rank: int, name: str) -> tuple[int, ...]:
    """A positive integer for each axis. None means ones."""
    found = (1,) * rank if given is None else convert.integers(given, name)
    if len(found) != rank or any(step < 1 for step in found):
        raise ArgumentError(f"{name} must be {rank} positive integers, not {given!r}")
    return found


def pairs(padding: Padding, rank: int) -> list[tuple[int, ...]]:
    listed = isinstance(padding, Iterable) and not isinstance(padding, str)
    found = [convert.integers(pair, "padding") for pair in (padding if listed else [()])]
    if len(found) != rank or any(len(pair) != 2 for pair in found):
        raise ArgumentError(
            f'padding is {padding!r}; give "SAME", "SAME_LOWER", "VALID" '
            f"or {rank} (low, high) pairs"
        )
    return found


def plan(
    sizes: Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int] | None,
    padding: Padding,
    dilation: Sequence[int] | None,
) -> tuple[Window, ...]:
    rank = len(sizes)
    strides, dilation = steps(strides, rank, "the strides"), steps(dilation, rank, "the dilation")
    unpadded = [Window(s, 0, 0, d) for s, d in zip(strides, dilation, strict=True)]
    mode = padding.upper() if isinstance(padding, str) else None
    if mode == "VALID":
        return tuple(unpadded)
    if mode in ("SAME", "SAME_LOWER"):
        axes = zip(unpadded, sizes, taps, strict=True)
        totals = [
            max(0, (ceil_div(n, w.stride) - 1) * w.stride + w.span(k) - n) for w, n, k in axes
        ]
        padding = [(t // 2, t - t // 2)[:: 1 if mode == "SAME" else -1] for t in totals]
    widths = pairs(padding, rank)
    return tuple(
        Window(w.stride, low, high, w.dilation)
        for w, (low, high) in zip(unpadded, widths, strict=True)
    )
