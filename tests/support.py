"""Random data, and comparison with a reference."""

import sys
import tracemalloc

import numpy as np
import optree
import pytest
from hypothesis import strategies as st

import nbx
from tests import plain

DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]

dtypes = st.sampled_from(DTYPES)
rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def slow_for(values, slow):
    """Parameters of a test, of which those in `slow` are left to `make test-slow`."""
    return [pytest.param(x, marks=[pytest.mark.slow] * (x in slow)) for x in values]


def random(rng, shape, dtype=np.float64):
    """Integers cover their whole range, and floats are standard normal."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    x = rng.standard_normal(shape)
    return np.asarray(x + 1j * rng.standard_normal(shape) if dtype.kind == "c" else x).astype(dtype)


def finfo(dtype):
    return sys.modules["ml_dtypes"].finfo(dtype) if dtype.name == "bfloat16" else np.finfo(dtype)


def largest(x):
    sizes = abs(np.asarray(x).astype(complex))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def assert_same(got, want, ulps=4, scale=None):
    """Equal in nesting, shape and dtype, and for floats to within `ulps`.

    The ulps are those of each element, or of `scale` for a sum, whose terms may cancel.
    """
    (gots, nesting), (wants, wanted) = optree.tree_flatten(got), optree.tree_flatten(want)
    assert nesting == wanted
    for x, y in zip(map(np.asarray, gots), map(np.asarray, wants), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        if y.dtype.kind in "fc" or y.dtype.name == "bfloat16":
            eps = float(finfo(y.dtype).eps)
            floor = float(finfo(y.dtype).smallest_subnormal)
            atol = ulps * max(floor, 0 if scale is None else eps * float(scale))
            with np.errstate(invalid="ignore"):
                np.testing.assert_allclose(x.astype(complex), y.astype(complex), ulps * eps, atol)
        else:
            np.testing.assert_array_equal(x, y)


def check(function, *args, target, **tolerance):
    """The compiled function returns and writes what the plain one does."""
    _compare(function, nbx.jit(function, target=target), args, tolerance)


def check_mapped(function, *args, target, **tolerance):
    """So does the mapped function, beside a loop."""
    _compare(plain.vmap(function), nbx.jit(nbx.vmap(function), target=target), args, tolerance)


def _compare(reference, compiled, args, tolerance):
    expected, given = (optree.tree_map(_copy, args) for _ in range(2))
    with np.errstate(all="ignore"):
        want = reference(*expected)
    assert_same(compiled(*given), want, **tolerance)
    for x, y in zip(optree.tree_leaves(given), optree.tree_leaves(expected), strict=True):
        if isinstance(x, np.ndarray):
            assert_same(x, y, **tolerance)


def _copy(x):
    """Only plain arrays are copied, so that odd ones reach the function as they are."""
    is_plain = type(x) is np.ndarray and x.flags.writeable and x.flags.forc and x.flags.aligned
    return x.copy("K") if is_plain else x


def each(*functions):
    """Runs a test for each function, under that function's name."""
    return pytest.mark.parametrize("function", functions, ids=lambda f: f.__name__)


def collected(into):
    """A decorator that gathers functions for `each`."""
    return lambda function: into.append(function) or function


def widened(x):
    """In a dtype precise enough for a reference sum."""
    return x.astype(np.result_type(x, np.float64)) if x.dtype.kind in "fc" else x


def assert_sum(got, want, dtype, terms):
    """`want` is a wide reference for sums of `terms` products of standard normal numbers.

    The bound is 4 ulp of the terms' magnitudes, which add up to about `terms`. In a long sum the
    roundings cancel as the terms do, so it is held to less: 16 ulp of its usual size.
    """
    size = np.sqrt(max(terms, 1))
    assert_same(got, np.asarray(want).astype(dtype), ulps=min(4 * size, 16), scale=size)


def kernel_names(function, *args, target):
    return [kernel.name for kernel in nbx.jit(function, target=target).lower(*args).kernels]


def peak_bytes(function, *args):
    function(*args)
    tracemalloc.start()
    result = function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


class Counted:
    """A jitted function, and how often it has been traced."""

    def __init__(self, function):
        self.call = nbx.jit(function)

    @property
    def traces(self):
        return self.call._history.traces


def without_fallback(function, **options):
    """As `jit`, but it raises what would leave the whole call to plain Python."""
    compiled = nbx.jit(function, **options)

    def call(*args):
        compiled.lower(*args)
        return compiled(*args)

    return call
