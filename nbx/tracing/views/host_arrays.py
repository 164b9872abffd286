"""Real arrays as kernels see them: a layout over one stretch of aligned, native memory."""

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from nbx.ir import dtypes
from nbx.ir.layout import Layout

# Any other subclass may have operators of its own.
ARRAYS = (np.ndarray, np.memmap)


def is_plain(x: np.ndarray) -> bool:
    """Whether kernels can work on the array's own memory."""
    return dtypes.is_native(x.dtype) and _is_aligned(x)


def _is_aligned(x: np.ndarray) -> bool:
    steps = (stride for stride, size in zip(x.strides, x.shape, strict=True) if size > 1)
    return x.flags.aligned and not any(s % x.itemsize for s in steps)


def span(*arrays: np.ndarray) -> np.ndarray:
    """A C-contiguous view from the first to the last element of some plain arrays."""
    lowest = min(arrays, key=lambda x: byte_bounds(x)[0])
    forward = np.flip(lowest[..., None], tuple(np.flatnonzero(np.less(lowest.strides, 0))))[..., 0]
    ordered = forward.transpose(np.argsort(forward.strides, kind="stable")[::-1])
    if len(arrays) == 1 and ordered.flags.c_contiguous:
        return ordered
    nbytes = max(byte_bounds(x)[1] for x in arrays) - byte_bounds(lowest)[0]
    return as_strided(forward, (nbytes // lowest.itemsize,), (lowest.itemsize,))


def layout_in(memory: np.ndarray, x: np.ndarray) -> Layout | None:
    """Where a plain array lies in a span, if its elements are those of the span."""
    offset, rest = divmod(x.ctypes.data - memory.ctypes.data, x.itemsize)
    if x.dtype != memory.dtype or rest:
        return None
    return Layout(x.shape, tuple(s // x.itemsize for s in x.strides), offset if x.size else 0)


def view(memory: np.ndarray, layout: Layout) -> np.ndarray:
    if not layout.size:
        return np.empty(layout.shape, memory.dtype)
    strides = tuple(stride * memory.itemsize for stride in layout.strides)
    return np.ndarray(layout.shape, memory.dtype, memory, layout.offset * memory.itemsize, strides)


def owner(x: np.ndarray) -> np.ndarray:
    """The last array in the chain of which `x` is a view."""
    base: object = x
    while base is not None:
        x, base = base if isinstance(base, np.ndarray) else x, getattr(base, "base", None)
    return x


def is_layout(x: np.ndarray) -> bool:
    """Whether an array of numbers is a layout over the elements of its owner."""
    return x.dtype == (whole := owner(x)).dtype and _is_aligned(x) and _is_aligned(whole)


def repacked(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A plain, compact copy. It has small gaps where `x` has gaps, so that NumPy would make a
    view of it, or a copy, just when it would of `x`."""
    strides, step, reach = [0] * x.ndim, 1, x.itemsize
    for axis in np.argsort(np.abs(x.strides), kind="stable"):
        if x.shape[axis] > 1 and x.strides[axis]:
            step += abs(x.strides[axis]) != reach
            strides[axis] = step * (1 if x.strides[axis] > 0 else -1)
            step, reach = step * x.shape[axis], abs(x.strides[axis]) * x.shape[axis]
    offset = sum(-s * (n - 1) for s, n in zip(strides, x.shape, strict=True) if s < 0)
    copy = view(np.zeros(step, dtype), Layout(x.shape, tuple(strides), offset))
    distinct = (*(slice(None if stride else 1) for stride in strides), ...)
    copy[distinct] = x[distinct]
    return copy


def unpacked(x: np.ndarray, copy: np.ndarray, part: np.ndarray) -> np.ndarray:
    """The view of `x` that `part` is of its `repacked` copy."""

    def in_bytes(y: np.ndarray, origin: np.ndarray, inner: int) -> Layout:
        """A last axis of `inner` bytes reaches the parts of a complex number."""
        return Layout((*y.shape, inner), (*y.strides, 1), y.ctypes.data - origin.ctypes.data)

    old, new = in_bytes(copy, copy, x.itemsize), in_bytes(x, x, x.itemsize)
    found = in_bytes(part, copy, 1).moved(old, new)
    source = x if part.itemsize == copy.itemsize else x.real
    source = source.view(part.dtype) if source.dtype.isnative else source
    start = as_strided(source, (2,), (found.offset,))[1:]
    return as_strided(start, part.shape, found.strides[:-1], writeable=part.flags.writeable)


def same_bits(x: np.ndarray, y: np.ndarray) -> bool:
    """`y` broadcasts to `x`."""
    if x.dtype.kind == "c":
        return same_bits(x.real, y.real) and same_bits(x.imag, y.imag)
    return bool((x.view(f"u{x.itemsize}") == y.view(f"u{x.itemsize}")).all())
