"""Every function of the registry, with the cases that test_functions.py compares with NumPy."""

import numpy as np
import pytest
import scipy.special

import nbx
from tests.cases import arguments
from tests.differences import check_derivatives, floats_of
from tests.library.test_functions import every_case

pytestmark = pytest.mark.filterwarnings("ignore")


@every_case
def test_there_is_a_rule_in_both_modes(rng, key, case):
    function, xs = floats_of(case, arguments(case, rng))

    def types(arrays):
        return [(x.shape, x.dtype) for x in arrays]

    def both(*xs):
        ys, tangents = nbx.jvp(function, xs, xs)
        assert types(tangents) == types(ys)
        assert types(nbx.vjp(function, *xs)[1](ys)) == types(xs)

    nbx.jit(both).lower(*xs)


def made_complex(case, args, rng):
    """With imaginary parts, or None if there are no floats or the function takes no complex."""
    new = [x + 0.3j * rng.standard_normal(x.shape) if x.dtype == float else x for x in args]
    try:
        case(*(np.array(x) for x in new))
        nbx.jit(case).lower(*map(np.array, new))
    except (TypeError, ValueError, IndexError):
        return None
    return list(map(np.asarray, new)) if any(x.dtype == float for x in args) else None


@pytest.mark.slow
@every_case
@pytest.mark.parametrize("dtype", [float, complex])
def test_against_finite_differences(rng, key, case, dtype):
    if dtype is complex and key is getattr(scipy.special, getattr(key, "__name__", ""), None):
        pytest.skip("on complex numbers SciPy runs it on the host, with no derivative")
    args = [x.astype(float) if x.dtype == np.float32 else x for x in arguments(case, rng)]
    function, xs = floats_of(case, args)
    if any(np.isnan(y).any() for y in function(*xs)[: -len(xs) or None]):
        # The function passes its NaNs on, and with them NaN derivatives.
        args = [
            np.nan_to_num(x, nan=0.5) + 0.01 * rng.random(x.shape) if x.dtype == float else x
            for x in args
        ]
    if args := made_complex(case, args, rng) if dtype is complex else args:
        check_derivatives(case, *args)
