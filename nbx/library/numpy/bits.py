"""Truth values, packed eight to a byte."""

import numpy as np

from nbx.errors import ArgumentError, DTypeError
from nbx.ir.graph import Value
from nbx.ir.rounding import round_up
from nbx.library.numpy import padding, shapes
from nbx.library.numpy.rearranging import counting
from nbx.library.typing import Array, ArrayLike
from nbx.ops import joins
from nbx.ops.compress import Pack
from nbx.tracing import convert, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


def _step(bitorder: str) -> int:
    """From one element of a byte to the next, in bits."""
    if bitorder not in ("big", "little"):
        raise ArgumentError(f'bitorder must be "big" or "little", not {bitorder!r}')
    return -1 if bitorder == "big" else 1


def _along_last(a: ArrayLike, axis: int | None) -> tuple[Tracer, int]:
    x, axis = shapes.along(a, axis)
    return shapes.moveaxis(x, axis, -1), axis


def _resized(x: Array, length: int) -> Array:
    """Its last axis is cut short, or filled up with zeros."""
    return padding.pad(
        x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, max(length - x.shape[-1], 0))]
    )


@implements(np.packbits)
def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    x, axis = _along_last(a, axis)
    if x.dtype.kind not in "biu":
        raise DTypeError(f"packbits takes integers or booleans, not {x.dtype}")
    step, whole = _step(bitorder), x.shape[-1] // 8 * 8
    # Only the last byte is padded, so that the rest are read with no mask.
    pieces = x[..., :whole], _resized(x[..., whole:], round_up(x.shape[-1], 8) - whole)
    packed = joins.concatenate([_packed(piece, step) for piece in pieces], x.ndim - 1)
    return shapes.moveaxis(tracer.array(packed), -1, axis).copy()


def _packed(x: Array, step: int) -> Value:
    octets = x.astype(bool).reshape(*x.shape[:-1], x.shape[-1] // 8, 8)
    return Pack(np.dtype(np.uint8))(convert.value(octets[..., ::step].reshape(x.shape)))


@implements(np.unpackbits)
def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    x, axis = _along_last(a, axis)
    if x.dtype != np.uint8:
        raise DTypeError(f"unpackbits takes uint8, not {x.dtype}")
    masks = 1 << counting(8, np.uint8)[:: _step(bitorder)]
    bits = np.minimum(x[..., None] & masks, 1).reshape(*x.shape[:-1], 8 * x.shape[-1])
    if count is not None:
        (length,) = convert.integers(count, "count")
        if length < -bits.shape[-1]:
            raise ArgumentError(f"count is {length}, but there are only {bits.shape[-1]} bits")
        bits = _resized(bits, length)
    return np.moveaxis(bits, -1, axis).copy()
