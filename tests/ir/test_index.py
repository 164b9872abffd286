"""Index algebra against Python's integers."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from nbx.ir.index import Clamp, Div, Index, Mod, Var, lanes, ravel, unravel

VARIABLES = [Var(2), Var(4), Var(7)]


def evaluate(index, values):
    def atom(a):
        match a:
            case Div(of, by) | Mod(of, by):
                assert evaluate(of, values) >= 0
                return divmod(evaluate(of, values), by)[isinstance(a, Mod)]
            case Clamp(of, (low, high)):
                return min(max(evaluate(of, values), low), high)
        return values[VARIABLES.index(a)]

    return index.const + sum(factor * atom(a) for a, factor in index.terms.items())


def extend(operands):
    """Pairs of an index and the function of the variables that it should equal."""
    by = st.sampled_from([1, 2, 3, 4, 6, 8, 12])
    return st.one_of(
        st.builds(lambda x, y: (x[0] + y[0], lambda v: x[1](v) + y[1](v)), operands, operands),
        st.builds(lambda x, k: (x[0] * k, lambda v: x[1](v) * k), operands, by | st.just(-1)),
        st.builds(lambda x, k: (x[0] - k, lambda v: x[1](v) - k), operands, by),
        st.builds(lambda x, k: (x[0] // k, lambda v: x[1](v) // k), operands, by),
        st.builds(lambda x, k: (x[0] % k, lambda v: x[1](v) % k), operands, by),
        st.builds(lambda x, k: (x[0].clamp(1, k), lambda v: min(max(x[1](v), 1), k)), operands, by),
        st.builds(
            lambda x, j, k: (ravel(unravel(x[0], (9, j, k)), (9, j, k)), x[1]), operands, by, by
        ),
    )


leaves = st.sampled_from([(Index.of(var), lambda v, n=n: v[n]) for n, var in enumerate(VARIABLES)])


@settings(max_examples=20 * settings().max_examples)
@given(st.recursive(leaves, extend, max_leaves=8))
def test_simplification_keeps_values_and_bounds(pair):
    index, expected = pair
    for values in itertools.product(*(range(var.extent) for var in VARIABLES)):
        assert index.low <= evaluate(index, values) == expected(values) <= index.high


def test_ravel_undoes_unravel_even_for_vectors():
    flat = Index.of(Var(1155)) * 8 + lanes(8)
    for shape in [(3, 5, 7, 88), (11, 1, 840), (1540, 2, 3)]:
        assert ravel(unravel(flat, shape), shape) == flat
