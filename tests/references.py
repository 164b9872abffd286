"""Plain NumPy versions of the kernels, which share no code with nbx."""

import functools
import math

import numpy as np


def dilate_and_pad(x, axes, dilation, padding, fill=0):
    for axis, step, (low, high) in zip(axes, dilation, padding, strict=True):
        x = np.moveaxis(x, axis, 0)
        dilated = (len(x) - 1) * step + 1 if len(x) else 0
        padded = np.full((max(0, low + dilated + high), *x.shape[1:]), fill, x.dtype)
        for n in range(len(x)):
            if 0 <= low + n * step < len(padded):
                padded[low + n * step] = x[n]
        x = np.moveaxis(padded, 0, axis)
    return x


def same_padding(sizes, taps, strides, dilation, lower=False):
    widths = []
    for size, count, stride, step in zip(sizes, taps, strides, dilation, strict=True):
        total = max(0, (math.ceil(size / stride) - 1) * stride + (count - 1) * step + 1 - size)
        small, large = total // 2, total - total // 2
        widths.append((large, small) if lower else (small, large))
    return widths


def _positions(sizes, taps, strides, dilation):
    axes = zip(sizes, taps, strides, dilation, strict=True)
    return [len(range(0, size - (count - 1) * step, stride)) for size, count, stride, step in axes]


def conv(x, w, strides, padding, lhs_dilation, rhs_dilation, feature_groups=1, batch_groups=1):
    """Channels first, and one tap at a time, in the dtype of the operands."""
    if feature_groups * batch_groups > 1:
        groups = feature_groups * batch_groups
        pairs = zip(np.split(x, groups, int(feature_groups > 1)), np.split(w, groups), strict=True)
        parts = [conv(*pair, strides, padding, lhs_dilation, rhs_dilation) for pair in pairs]
        return np.concatenate(parts, 1)
    x = dilate_and_pad(x, range(2, x.ndim), lhs_dilation, padding)
    counts = _positions(x.shape[2:], w.shape[2:], strides, rhs_dilation)
    y = np.zeros((len(x), len(w), *counts), x.dtype)
    for tap in np.ndindex(w.shape[2:]):
        axes = zip(tap, rhs_dilation, counts, strides, strict=True)
        under = x[(..., *(slice(k * d, k * d + n * s, s) for k, d, n, s in axes))]
        y += np.einsum("nc...,oc->no...", under, w[(..., *tap)])
    return y


def reduce(arrays, initial, reducer, axes):
    """A left fold from the initial values, on whole slices at a time."""
    kept = [size for axis, size in enumerate(arrays[0].shape) if axis not in axes]
    count = math.prod(arrays[0].shape[axis] for axis in axes)
    slices = [np.moveaxis(x, axes, range(len(axes))).reshape(count, *kept) for x in arrays]
    start = tuple(np.full(kept, value, x.dtype) for value, x in zip(initial, arrays, strict=True))
    with np.errstate(all="ignore"):
        return tuple(functools.reduce(reducer, zip(*slices, strict=True), start))


def reduce_window(arrays, initial, reducer, window, strides, padding, base_dilation, dilation):
    pairs = zip(arrays, initial, strict=True)
    padded = [dilate_and_pad(x, range(x.ndim), base_dilation, padding, fill) for x, fill in pairs]
    counts = _positions(padded[0].shape, window, strides, dilation)

    def under(x, tap):
        axes = zip(tap, dilation, counts, strides, strict=True)
        return x[tuple(slice(k * d, k * d + n * s, s) for k, d, n, s in axes)]

    stacks = [np.stack([under(x, tap) for tap in np.ndindex(*window)]) for x in padded]
    return reduce(stacks, initial, reducer, [0])


def vmap(function, in_axes, out_axis=0):
    def loop(*args):
        pairs = list(zip(args, in_axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = [
            function(*(x if axis is None else np.take(x, n, axis) for x, axis in pairs))
            for n in range(size)
        ]
        return np.stack(results, out_axis)

    return loop
