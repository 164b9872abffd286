"""The rule of each primitive, against finite differences."""

from functools import partial

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import nbx
from nbx.ir.scalar import table
from nbx.ops import adjoints, slopes, views
from nbx.tracing import convert, tracer
from tests import plain
from tests.differences import check_derivatives, gradient_of
from tests.support import assert_same, collected, each, random, rngs

# These give bools or integers, or are only ever compared with zero.
DISCRETE = {
    *"equal not_equal less less_equal greater greater_equal sorts_before signbit exponent".split(),
    *"logical_and logical_or logical_xor logical_not isnan isinf isfinite beyond to_bits".split(),
}
# NumPy has these under other names, or not as ufuncs.
SPELLED = {
    "real": np.real,
    "imag": np.imag,
    "complex": lambda x, y: _complex(x, y),
    "where": lambda x, y: np.where(x.real > y.real, x, y),
    "ldexp": lambda x: np.ldexp(x, np.arange(len(x))),
    "mantissa": lambda x: np.frexp(x)[0],
    "fraction": lambda x: np.modf(x)[0],
    "stop_gradient": None,
}
DOMAINS = {
    **dict.fromkeys("log log2 log10 log1p sqrt power".split(), np.abs),
    **dict.fromkeys("arcsin arccos arctanh erfinv".split(), lambda x: 0.9 * np.sin(x)),
    "arccosh": lambda x: 1.1 + np.abs(x),
    "erfcinv": lambda x: 1 + 0.9 * np.sin(x),
    "gammaln": lambda x: 4 * x,
}


def _complex(x, y):
    z = np.zeros(x.shape, complex)
    z.real, z.imag = x, y
    return z


def scalar_functions(dtype):
    takes = [n for n, row in table.FUNCTIONS.items() if row.rule(np.dtype(dtype)) or n == "where"]
    return [name for name in takes if name not in DISCRETE]


def test_every_scalar_function_has_a_rule():
    assert {*scalar_functions(float), *scalar_functions(complex), "cast"} == slopes.RULES.keys()


def scalar_cases(rng, dtype):
    functions, args = [], []
    for name in scalar_functions(dtype):
        function = SPELLED[name] if name in SPELLED else getattr(np, name, None)
        function = function or getattr(scipy.special, name, None)
        if function and (dtype is float or name not in ("floor", "ceil", "trunc")):
            count = getattr(function, "nin", None) or 1 + (name in ("complex", "where"))
            domain = DOMAINS.get(name, np.array) if dtype is float else np.array
            functions.append(function)
            args.append([domain(random(rng, 12, dtype)) for _ in range(count)])
    return lambda args: [f(*xs) for f, xs in zip(functions, args, strict=True)], args


@pytest.mark.parametrize("dtype", [float, complex])
def test_scalar_functions(rng, dtype):
    check_derivatives(*scalar_cases(rng, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [float, complex])
def test_second_derivatives_of_scalar_functions(rng, dtype):
    function, args = scalar_cases(rng, dtype)
    loss = nbx.grad(lambda args: sum(np.sum(np.real(y * y)) for y in function(args)))
    check_derivatives(loss, args, tolerance=1e-6)


def test_digamma_and_trigamma():
    x = np.array([-30.3, -2.5, -0.01, 1e-8, 0.5, 1, 2, 9.99, 1e3, 1e12])
    first = nbx.grad(scipy.special.gammaln)
    assert_same(nbx.vmap(first)(x), scipy.special.digamma(x), scale=1)
    assert_same(nbx.vmap(nbx.grad(first))(x), scipy.special.polygamma(1, x))


def test_slopes_at_corners():
    def corners(x):
        zero, one, far = x
        return [
            np.abs(zero),
            np.maximum(zero, 0),
            np.max(x[:2] - np.arange(2)),
            zero**0 + zero**2 + zero ** np.floor(zero),
            zero ** (one + 1),
            np.hypot(zero, zero),
            np.abs(zero * 1j),
            np.logaddexp(one, -np.inf) + np.logaddexp(far, 0),
            np.prod(x),
        ]

    want = [[1, 0, 0], [0.5, 0, 0], [0.5, 0.5, 0], *[[0, 0, 0]] * 4, [0, 1, 1], [1000, 0, 0]]
    for jacobian in (nbx.jacfwd, nbx.jacrev):
        assert np.array_equal(jacobian(corners)(np.array([0.0, 1.0, 1000.0])), want)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8"])
def test_narrow_dtypes(target, rng, dtype):
    def loss(x, w):
        return np.sum(np.abs(np.tanh(x @ w / 4) + x[:, :1]).astype(np.float64))

    x, w = random(rng, (9, 5), dtype), random(rng, (5, 7), dtype)
    wide = nbx.grad(loss, (0, 1))(*(y.astype(np.result_type(y, float)) for y in (x, w)))
    got = nbx.jit(nbx.grad(loss, (0, 1)), target=target)(x, w)
    assert_same(got, tuple(y.astype(dtype) for y in wide), scale=np.abs(wide[0]).max())


@settings(max_examples=2 * settings().max_examples)
@given(rng=rngs, rank=st.integers(0, 4), operand_rank=st.integers(1, 3))
def test_the_transpose_of_any_affine_view(rng, rank, operand_rank):
    shape = tuple(rng.integers(1, 5, rank).tolist())
    steps = rng.choice([0, 0, 0, 0, 1, 1, -1, 2, -3, 5], (operand_rank, rank))
    places = np.tensordot(steps, np.indices(shape), 1).reshape(operand_rank, -1)
    starts = rng.integers(0, 3, operand_rank) - places.min(1)
    operand = tuple((places.max(1) + starts + rng.integers(1, 3, operand_rank)).tolist())
    coordinates = map(views.Coordinate, starts.tolist(), map(tuple, steps.tolist()))
    view, x = views.affine(shape, list(coordinates)), random(rng, shape)
    want = np.zeros(operand)
    np.add.at(want, tuple(places + starts[:, None]), x.ravel())
    got = nbx.jit(lambda x: tracer.array(adjoints.unview(convert.value(x), view, operand)))(x)
    assert_same(got, want, scale=1)


CASES = []
case = collected(CASES)
PICKS = np.array([3, 0, 3, 1, 3, 0])


@case
def views_and_joins(x, y):
    parts = x[::-2, 1:], x.T.reshape(2, -1), np.einsum("ii->i", x[:, 1:5]), x[2, 3], x[:, None] * y
    return parts, np.concatenate([x, y[None], x[1:2]]), sliding_window_view(x, (2, 3))[::2, 1:]


@case
def writes(x, y):
    x[1] = y**2
    x[:, ::2] *= x[:, 1::2]
    x.T[2:, 0] += y[:4]
    y[1:] = y[:-1]
    x[x.real > 1] = 0
    return x * y


@case
def gathers(x, y):
    return x[PICKS], x[PICKS, PICKS[::-1]] * y, x[:, np.argmax(y.real)]


@case
def scatters(x, y):
    z = x.copy()
    x[PICKS, 2] = y
    np.add.at(z, (PICKS, 1), y)
    np.subtract.at(z.T, PICKS, x.T)
    return z * z


@case
def scatters_that_combine(x, y):
    np.multiply.at(x, (PICKS, 1), y)
    np.maximum.at(x.T, PICKS, x.T[::-1] * 2)
    np.negative.at(y, PICKS)
    np.multiply.at(y, slice(1, 3), x[0, :2])


@case
def sorts(x, y):
    return np.sort(x, 0), np.sort(y), y[np.argsort(x[0])]


@case
def linear_algebra(x, y):
    a, stack = x[:, :4] + np.eye(4), x.reshape(6, 2, 2) + np.eye(2)
    solved = np.linalg.solve(a, x.T[:, :, None]), np.linalg.inv(stack), np.linalg.solve(a, y[:4])
    return (
        solved,
        np.linalg.det(stack),
        *np.linalg.slogdet(a),
        np.linalg.cholesky(a + 4 * np.eye(4)),
    )


@case
def reductions(x, y):
    return x.sum(0), x.max(1), np.min(x, initial=y[0]), x.prod(1), x.mean(), np.var(x, 0)


@case
def folds_in_order(x, y):
    return np.cumsum(x, 1), np.cumprod(y), np.maximum.accumulate(x), np.divide.accumulate(x + 2, 1)


@case
def products(x, y):
    return x @ y, x @ x.T, y @ y, np.einsum("ij,j,kj->ki", x, y, x), np.outer(y, y)


@case
def custom_reducers(x, y):
    def combine(p, q):
        return p[0] + q[0] + y[0] * p[0] * q[0], p[1] * q[1]

    def affine(p, q):
        return p[0] * q[0], q[0] * p[1] + q[1]

    return nbx.reduce((x, x + y), (y[1], 1), combine, [1]), nbx.associative_scan(affine, (x, x * y))


@case
def pooling(x, y):
    return (
        nbx.reduce_window(x, -np.inf, np.maximum, (2, 2), (2, 2)),
        nbx.reduce_window(x, -np.inf, np.maximum, (3, 3), (2, 1), "SAME"),
        nbx.reduce_window(x, y[0], np.add, (2, 3), (1, 2), [(1, 0), (-1, 2)], (2, 1), (1, 2)),
        nbx.reduce_window(y, 1, lambda p, q: p * q, (3,)),
    )


@case
def python_if(x, y):
    if y[0].real > 0:
        x[0] = np.exp(y)
    elif y[1].real > 0:
        x = x @ x.T @ x
    return x * (y if x[0, 0].real < 0 else np.sin(y))


def conditions(ops, x, y):
    branches = [np.sin, lambda y: y * x[0], lambda y: x[1]]
    chosen = [ops.switch(np.argmax(row[:3].real), branches, y) for row in x[:2]]
    return chosen, ops.cond(y[0].real > 0, lambda: x @ y, lambda: x.sum(1))


def scans(ops, x, y):
    def step(state, row):
        h, count = state
        return (np.tanh(h * row + y) / 2, count + 1), (h @ row, count * y)

    return ops.scan(step, (y, 0), x), ops.scan(step, (y, 1), x[:1], reverse=True)


def loops_in_place(ops, x, y):
    def row(i, x):
        x[i] = x[i - 1] * y + ops.fori_loop(0, 3, lambda j, s: s * x[i, j] + y[j], y[5])
        return x

    return ops.fori_loop(1, 4, row, x)


def branches_in_loops(ops, x, y):
    def step(h, row):
        return (np.sqrt(h * h + 1) if row[0].real > 0 else h * row), None

    return ops.scan(step, y, x)[0]


def state_that_moves_late(ops, x, y):
    return ops.fori_loop(0, 3, lambda i, s: (s[1], s[2], s[2] * y), (np.ones_like(y),) * 3)[0]


def mapped_loops(ops, x, y):
    shared = np.outer(x, x)[:12, :12] / 8

    def small(row):
        return ops.fori_loop(0, 3, lambda i, h: np.sin(h * y[i]) if h[0].real > 0 else h * h, row)

    def large(row):
        return ops.scan(lambda h, v: (np.tanh(shared @ h) + v, h[0]), shared[0], row)

    return ops.vmap(small)(x), ops.vmap(large)(x)


CONTROL = [conditions, scans, loops_in_place, branches_in_loops, state_that_moves_late]
CONTROL += [mapped_loops]


def operands(rng, dtype):
    return random(rng, (4, 6), dtype) / 2, random(rng, 6, dtype) / 2


@each(*CASES)
@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=pytest.mark.slow)])
def test_primitives(rng, function, dtype):
    check_derivatives(function, *operands(rng, dtype))


@each(*CONTROL)
@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=pytest.mark.slow)])
def test_control_flow(rng, function, dtype):
    args = operands(rng, dtype)
    check_derivatives(partial(function, nbx), *args, reference=partial(function, plain))


def with_nbx(function):
    return partial(function, nbx) if function in CONTROL else function


QUICK = [scatters, products, scans]
some = each(
    *(pytest.param(f, marks=[pytest.mark.slow] * (f not in QUICK)) for f in CASES + CONTROL)
)


def returning_writes(function):
    return lambda x, y: [z for z in (with_nbx(function)(x, y), x, y) if z is not None]


@some
def test_on_gpus(gpu, rng, function):
    reference = nbx.jit(with_nbx(function))
    check_derivatives(with_nbx(function), *operands(rng, float), target=gpu, reference=reference)


@some
def test_second_derivatives(rng, function):
    gradient = nbx.jit(gradient_of(returning_writes(function)))
    check_derivatives(gradient, *operands(rng, float), tolerance=1e-6)


@some
def test_gradients_of_each_element_of_a_batch(rng, function):
    gradient = nbx.jit(gradient_of(returning_writes(function)))
    xs, y = random(rng, (17, 4, 6)) / 2, random(rng, 6) / 2
    want = plain.vmap(lambda x: gradient(x, y))(xs)
    assert_same(nbx.vmap(gradient, (0, None))(xs, y), want, scale=np.abs(want[0]).max())


def test_the_determinant_of_a_singular_matrix():
    a = np.array(
        [[[0, 1, 2], [0, 3, 5], [0, 7, 4]], [[1, 2, 3], [2, 4, 6], [1, 0, 1]], 0 * np.eye(3)]
    )
    cofactors = np.cross(np.roll(a, -1, 1), np.roll(a, -2, 1))
    # A determinant is the exponential of a logarithm, which a zero pivot brings to about -40.
    assert_same(nbx.vmap(nbx.grad(np.linalg.det))(a), cofactors, ulps=40, scale=1)
    assert not np.isfinite(nbx.hessian(np.linalg.det)(a[1])).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [float, complex])
def test_linear_algebra_in_blocks(rng, dtype):
    def function(a, b):
        a = a / 30 + np.eye(70)
        return np.linalg.solve(a, b), np.linalg.det(a), np.linalg.cholesky(a)

    check_derivatives(function, random(rng, (70, 70), dtype), random(rng, (70, 20), dtype))


def special_points(x, y):
    """At `x == 0` each of these formulas changes from one expression to another."""
    special, knots = scipy.special, np.arange(-1.0, 2)
    return [
        *(f(x) for f in (np.sinc, special.log_expit, special.logsumexp, special.log_softmax)),
        np.sinc(y / 9),
        special.xlogy(x, 2 + y),
        special.xlog1py(x, y * y),
        np.interp(x, knots, knots * y[0]),
        np.gradient(y, x + np.arange(3)),
    ]


def left_out(x, y):
    """What a mask leaves out has an infinite or NaN derivative."""
    z, some = x + np.array([1, -1, np.nan]), np.array([True, False, False])
    y[some] += np.log(z[some] * 0.5) / np.sqrt(z[some] * y[1] ** 2)
    roots = np.sqrt(z, where=z > 0, out=np.zeros(3))
    return roots, np.log(z[z > 0] + x[0]).sum(), np.nanstd(z), np.var(z, where=z < 9), y


def unused_segments(x, y):
    """A step, a gap and points at infinity leave the derivatives elsewhere alone."""
    points = np.append(y, [-np.inf, np.inf])
    knots = np.array([-9, 5, 5, 7, 8, 9]) + x[0]
    return np.interp(points, knots, np.append(y, [np.nan, 1, 2]))


@each(special_points, left_out, unused_segments)
def test_compositions_where_a_plain_rule_would_fail(rng, function):
    args = np.zeros(3), random(rng, 3)
    check_derivatives(function, *args)
    check_derivatives(nbx.jit(gradient_of(function)), *args, tolerance=1e-6)


def test_the_slope_of_logit_near_zero():
    assert_same(nbx.grad(lambda p: scipy.special.logit(p))(1e-20), 1e20)


def test_log_sums(rng):
    def function(x, y):
        return np.logaddexp.reduce(x, 1), np.logaddexp2.reduce(y), np.hypot.reduce(x, None)

    check_derivatives(function, *operands(rng, float))


@pytest.mark.parametrize(
    ("ufunc", "to_array", "to_terms"),
    [(np.subtract, [1, 1], [-1, -1]), (np.multiply, [15, 1], [10, 6])],
)
def test_ufunc_at_with_wider_terms(ufunc, to_array, to_terms):
    def total(x, terms):
        ufunc.at(x, [0, 0], terms)
        return x.sum()

    got = nbx.grad(total, (0, 1))(np.float32([2, 7]), np.float64([3, 5]))
    assert_same(got, (np.float32(to_array), np.float64(to_terms)))


@pytest.mark.parametrize(
    ("ufunc", "at_nan"), [(np.logaddexp, np.nan), (np.logaddexp2, np.nan), (np.fmax, 0)]
)
def test_slopes_of_reductions_at_corners(ufunc, at_nan):
    x = np.float32([[1e8, 1e8], [np.inf, 1], [-np.inf, -np.inf], [np.nan, np.nan]])
    got = nbx.grad(lambda x: ufunc.reduce(x, 1) @ np.float32([1, 1, 0, 1]))(x)
    assert_same(got, np.float32([[0.5, 0.5], [1, 0], [0, 0], [at_nan, at_nan]]))


def test_while_loop_in_forward_mode(rng):
    def root(ops, x):
        return ops.while_loop(lambda r: abs(r * r - x) > 1e-14, lambda r: (r + x / r) / 2, x)

    def roots(ops, xs):
        return root(ops, xs[0]), ops.vmap(partial(root, ops))(xs)

    xs = 1 + rng.random(20)
    check_derivatives(partial(roots, nbx), xs, reference=partial(roots, plain), reverse=False)
