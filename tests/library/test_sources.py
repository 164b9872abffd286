"""Functions whose source in NumPy is traced, and others whose result's type depends on the data."""

import numpy as np
import pytest

import nbx
from nbx.errors import UnsupportedError
from nbx.library.numpy import sources
from tests.support import check, check_mapped, random, slow_for, without_fallback

TOLERANCE = {"scale": 10}

# By the end of a name, a call with points and with coefficients of rank 3.
CALLS = {
    "valfromroots": lambda f, x, c: f(x, c[0, 0]),
    "val": lambda f, x, c: f(x, c[0]),
    "val2d": lambda f, x, c: f(x, -x, c[0]),
    "val3d": lambda f, x, c: f(x, -x, x / 2, c),
    "grid2d": lambda f, x, c: f(x, x[:2], c[0]),
    "grid3d": lambda f, x, c: f(x, x[:2], x[:1], c),
    "vander": lambda f, x, c: f(x, 3),
    "vander2d": lambda f, x, c: f(x, -x, [1, 2]),
    "vander3d": lambda f, x, c: f(x, -x, x / 2, [1, 2, 1]),
    "der": lambda f, x, c: f(c[0], 2, axis=1),
    "int": lambda f, x, c: f(c[0, 0], 2, k=[1, 2], lbnd=x[0]),
    "weight": lambda f, x, c: f(x),
    "mapdomain": lambda f, x, c: f(x, (x.min(), x.max()), (-1, 1)),
    "mapparms": lambda f, x, c: f(x[:2], (-1, 1)),
    "i0": lambda f, x, c: f(12 * x) * np.exp(-abs(12 * x)),
    "polydiv": lambda f, x, c: f(c[0, 0], x[:2] + 2),
    "poly": lambda f, x, c: f(x),
    "isfortran": lambda f, x, c: (f(c), f(c.T)),
    "common_type": lambda f, x, c: x.astype(f(x.astype(np.float32), np.complex64(1))),
    "real_if_close": lambda f, x, c: f(x + 1e-30j),
    "power": lambda f, x, c: f(x, 0.5),
    "logn": lambda f, x, c: f(3, x),
    "": lambda f, x, c: f(2 * x),
}
BY_NAME = {function.__name__: function for function in sources.FUNCTIONS}
QUICK = {"legval", "polyval2d", "chebder", "i0", "sqrt", "polydiv"}


@pytest.mark.parametrize("name", slow_for(BY_NAME, BY_NAME.keys() - QUICK))
def test_each_function(rng, name):
    call = next(call for end, call in CALLS.items() if name.endswith(end))
    args = rng.uniform(-0.9, 0.9, 5), random(rng, (2, 3, 4))
    check(lambda x, c: call(BY_NAME[name], x, c), *args, target="cpu", **TOLERANCE)


def test_in_a_map(rng, target):
    legval = np.polynomial.legendre.legval
    check_mapped(lambda x, c: legval(x, c), *random(rng, (2, 3, 4)), target=target, **TOLERANCE)


def test_the_data_decides_whether_a_root_is_complex():
    compiled = nbx.jit(lambda x: np.emath.sqrt(x))
    for x in np.array([[4.0, 9], [4, -9]]):
        np.testing.assert_array_equal(compiled(x), np.emath.sqrt(x), strict=True)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("p", [[1.0, -3, 2], [0.0, 2, 4], [1.0, 4, 0], [0.0, 0, 0]])
def test_the_data_decides_a_degree(p):
    check(lambda p: (np.sort(np.roots(p)), np.polymul(p, [0, 1, 2])), np.array(p), target="cpu")


def test_a_view_as_another_dtype_shares_memory(rng, target):
    def function(x):
        bits = x[::2].view(np.uint64)
        bits &= 2**63 - 1
        x[0] = 1
        return bits + 0, x[1].view(np.int64)

    check(function, random(rng, 6), target=target)


@pytest.mark.parametrize("key", [np.s_[:4], np.s_[::2]])
def test_strides_cannot_leave_an_array(key):
    with pytest.raises(UnsupportedError, match="contiguous"):
        without_fallback(lambda x: np.lib.stride_tricks.as_strided(x[key], (5,), (8,)))(
            np.arange(10.0)
        )
