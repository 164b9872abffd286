"""Checks derivatives against finite differences."""

import functools

import numpy as np
import optree

import nbx
from tests.support import random

# By the bytes in a real number: the step, and the error that rounding makes in a difference.
_STEPS = {8: (1e-5, 0), 4: (1e-2, 1e-4), 2: (1e-1, 2e-2)}


def is_float(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"


def pairing(xs, ys):
    """What a cotangent makes of a tangent."""
    return sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True))


def floats_of(function, args):
    """`function` as one from a list of its float arrays to a list of those that it gives."""
    leaves, structure = optree.tree_flatten(args)

    def restricted(*arrays):
        rest = (x.copy() for x in arrays)
        given = structure.unflatten(next(rest) if is_float(x) else _own(x) for x in leaves)
        found = optree.tree_leaves((function(*given), given))
        return [y for y in found if hasattr(y, "dtype") and y.dtype.kind in "fc"]

    return restricted, [x for x in leaves if is_float(x)]


def _own(x):
    return x.copy() if isinstance(x, np.ndarray) else x


def _step_and_noise(y):
    return _STEPS[np.finfo(y.dtype).dtype.itemsize]


def difference(function, xs, ts):
    """The derivative along `ts`, by a central difference of the fourth order."""

    @functools.cache
    def sample(step):
        return function(*(np.asarray(x + step * t) for x, t in zip(xs, ts, strict=True)))

    def of_result(number, step):
        a, b, c, d = (sample(n * step)[number] for n in (1, -1, 2, -2))
        return (8 * (a - b) - (c - d)) / (12 * step)

    with np.errstate(all="ignore"):
        return [of_result(n, _step_and_noise(y)[0]) for n, y in enumerate(sample(0))]


def check_derivatives(function, *args, target="cpu", reference=None, reverse=True, tolerance=1e-7):
    """Both modes, for what the function returns and for what it writes to its arguments.

    The differences are those of `reference`, or else of the function itself, not compiled.
    """
    rng = np.random.default_rng(1)
    ours, xs = floats_of(function, args)
    plain = floats_of(reference or function, args)[0]
    ts = [random(rng, x.shape, x.dtype) for x in xs]
    want = difference(plain, xs, ts)
    # A result that is NaN or infinite has no derivative to compare.
    masks, want = list(map(np.isfinite, want)), [np.where(np.isfinite(y), y, 0) for y in want]
    cs = [random(rng, y.shape, y.dtype) * mask for y, mask in zip(want, masks, strict=True)]
    limits = [max(tolerance, _step_and_noise(y)[1]) for y in want]

    def both(xs, ts, cs):
        return nbx.jvp(ours, xs, ts)[1], nbx.vjp(ours, *xs)[1](cs) if reverse else None

    forward, backward = nbx.jit(both, target=target)(tuple(xs), tuple(ts), tuple(cs))
    for got, expected, mask, limit in zip(forward, want, masks, limits, strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        scale = max(1, np.abs(expected).max(initial=0))
        np.testing.assert_allclose(np.where(mask, got, 0), expected, 0, limit * scale)
    if reverse:
        assert [(c.shape, c.dtype) for c in backward] == [(x.shape, x.dtype) for x in xs]
        sizes = [limit * np.abs(y) for y, limit in zip(want, limits, strict=True)]
        allowed = max(tolerance, pairing(map(np.abs, cs), sizes))
        assert abs(pairing(backward, ts) - pairing(cs, want)) <= allowed


def gradient_of(function):
    """The gradient of a scalar made from the result, so that its derivatives are second ones."""

    def loss(*args):
        return sum(np.sum(np.sin(y).real) for y in optree.tree_leaves(function(*args)))

    return lambda *args: nbx.grad(loss, tuple(range(len(args))))(*args)
