"""Decompositions, by their residuals and orthogonality, and their values beside NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import linalg

import nbx
from nbx.errors import LinAlgError, UnsupportedError
from tests.differences import check_derivatives, gradient_of
from tests.support import assert_same, check, check_mapped, each, kernel_names, random, rngs

pytestmark = pytest.mark.slow_on("rocm-sim")


def adjoint(a):
    return a.conj().mT


def assert_near(got, want, like):
    """Within a few roundings for each row, of the largest element of each matrix in `like`."""
    sizes = abs(like).max((-2, -1), keepdims=True, initial=0)
    limit = (8 + 2 * min(max(like.shape[-2:]), 32)) * np.finfo(got.dtype).eps
    assert (abs(got - want) <= limit * sizes).all()


def assert_orthogonal(q):
    assert_near(adjoint(q) @ q, np.eye(q.shape[-1]), np.ones(q.shape))


def assert_alike(got, want):
    assert type(got) is type(want)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]


def check_eigh(a, target="cpu"):
    a = a / 2 + adjoint(a) / 2
    got, want = nbx.jit(lambda a: linalg.eigh(a), target=target)(a), linalg.eigh(a)
    assert_alike(got, want)
    norm = want[0][..., None] * np.ones(a.shape[-1])
    assert_near(got[0][..., None], want[0][..., None], norm)
    assert_near(a @ got[1], got[1] * got[0][..., None, :], norm)
    assert_orthogonal(got[1])


def check_svd(a, target="cpu", full=True):
    got, want = nbx.jit(lambda a: linalg.svd(a, full), target=target)(a), linalg.svd(a, full)
    assert_alike(got, want)
    (u, s, vh), k = got, min(a.shape[-2:])
    assert_near(s[..., None], want[1][..., None], a * max(a.shape[-2:]) ** 0.5)
    assert_near(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a, a)
    assert_orthogonal(u)
    assert_orthogonal(adjoint(vh))


def check_qr(a, target="cpu", full=True):
    mode = "complete" if full else "reduced"
    got = nbx.jit(lambda a: linalg.qr(a, mode), target=target)(a)
    assert_alike(got, linalg.qr(a, mode))
    assert_near(got.Q @ got.R, a, a)
    assert_orthogonal(got.Q)
    assert not np.tril(got.R, -1).any()


def hard_matrices(rng, n, dtype):
    """With values that repeat, nearly repeat, vanish, or lie at the ends of the range."""
    q, noise = linalg.qr(random(rng, (n, n), dtype)).Q, random(rng, (n, n), dtype)
    spectra = [np.ones(n), np.arange(n) // 2, np.eye(n)[-1], 1e-9 ** np.arange(n), np.zeros(n)]
    grades = 1e-20 ** np.arange(n)
    return np.array(
        [
            *map(np.diag, spectra),
            *(q * values @ adjoint(q) for values in spectra),
            *(np.eye(n) + size * noise for size in (1e-4, 1e-9, 1e-15)),
            *(size * noise for size in (1e-300, 1e300, grades, grades[:, None])),
            np.ones((n, n)),
            np.tril(noise, -1),
        ]
    )


@each(check_eigh, check_svd, check_qr)
@pytest.mark.parametrize(("n", "dtype"), [(3, "f8"), (6, "c16")])
def test_hard_matrices(function, n, dtype, target, rng):
    function(hard_matrices(rng, n, dtype), target)


@pytest.mark.slow
@each(check_eigh, check_svd, check_qr)
@pytest.mark.parametrize(("n", "dtype"), [(2, "c16"), (24, "f8"), (61, "c16")])
def test_more_hard_matrices(function, n, dtype, rng):
    function(hard_matrices(rng, n, dtype))


@settings(max_examples=max(1, settings().max_examples // 5))
@given(rngs, st.sampled_from(["f4", "f8", "c8", "c16"]))
def test_random_shapes(rng, dtype):
    batch = [(), (1,), (2, 3), (37,)][rng.integers(4)]
    a = random(rng, (*batch, *rng.integers(1, rng.choice([5, 12, 40]), 2)), dtype)
    if rng.random() < 0.3:
        check_eigh(a[..., : min(a.shape[-2:]), : min(a.shape[-2:])])
    else:
        [check_svd, check_qr][rng.integers(2)](a, full=bool(rng.integers(2)))


def test_tiny_values_keep_their_own_precision(rng):
    block = np.array([[2.0, 1], [1, 2]])
    a = np.array(
        [np.diag([1, 1e-200, 1e-100]), np.block([[1, 0, 0], [np.zeros((2, 1)), 1e-30 * block]])]
    )
    want = np.array([[1e-200, 1e-100, 1], [1e-30, 3e-30, 1]])
    assert_same(
        nbx.jit(lambda a: (linalg.eigvalsh(a), linalg.svdvals(a)))(a), (want, want[:, ::-1])
    )


def test_a_result_does_not_depend_on_its_neighbours(rng):
    a, f = hard_matrices(rng, 6, "c16"), nbx.jit(lambda a: linalg.eigh(a))
    assert_same(tuple(x[::-1] for x in f(a[::-1].copy())), tuple(f(a)), ulps=0)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (0, 3), (3, 0), (1, 1)])
def test_empty_and_single(shape):
    def function(a):
        square = a[..., : min(shape[-2:]), : min(shape[-2:])]
        values = linalg.eigh(square), linalg.eig(square), linalg.svd(a), linalg.svd(a, False)
        return values, linalg.qr(a), linalg.qr(a, "complete"), linalg.pinv(a), linalg.matrix_rank(a)

    check(function, np.full(shape, 2.0), target="cpu")


@pytest.mark.parametrize("shape", [(5, 3), (2, 70, 53), (20, 75)])
@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_qr_has_lapacks_signs_and_reflectors(shape, target, rng):
    def function(a):
        return linalg.qr(a) if a.ndim > 2 else linalg.qr(a, "raw")

    a = random(rng, shape, "c16" if shape[0] == 20 else "f8")
    check(function, a, target=target, scale=8)


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_a_tall_svd_stays_in_the_program(target, rng):
    check_svd(a := random(rng, (400, 3)), target, full=False)
    assert "svd" in kernel_names(lambda a: linalg.svd(a, False), a, target=target)


@each(check_eigh, check_svd)
def test_large_ones(function, target, rng):
    function(random(rng, (2, 30, 30)), target)


@each(linalg.eigh, linalg.svd, linalg.eig)
def test_explain_names_lapack(function):
    text = repr(nbx.jit(lambda a: function(a)).explain(np.eye(30, dtype=complex)))
    assert f"LAPACK's {function.__name__}" in text


@pytest.mark.parametrize("triangle", ["L", "u"])
def test_eigh_reads_one_triangle(triangle, rng):
    a = random(rng, (3, 3), complex)
    a[(0, 2) if triangle == "L" else (2, 0)] = np.nan
    check(lambda a: linalg.eigvalsh(a, triangle), a, target="cpu", scale=4)


def test_a_principal_axis_for_each_voxel_is_one_kernel(target, rng):
    def axis(samples):
        values, vectors = linalg.eigh(samples.T @ samples)
        return values[-1] * np.outer(vectors[:, -1], vectors[:, -1])

    x = random(rng, (37, 6, 3))
    check_mapped(axis, x, target=target, scale=20)
    assert kernel_names(nbx.vmap(axis), x, target=target) == ["rows"]


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_in_a_loop_of_each_row(target, rng):
    def polar(a):
        for _ in range(300):
            u, _, vh = linalg.svd(a)
            a = 0.5 * (a + u @ vh)
        return a

    # Half of each step's rounding stays, and they add up as in a random walk.
    check_mapped(polar, random(rng, (5, 2, 2)), target=target, scale=np.sqrt(300) / 2)


def test_eigenvalues_are_real_where_numpys_are(target):
    f = nbx.jit(lambda a: linalg.eig(a), target=target)
    for a in (np.array([[2, 1], [0, 3]], "f4"), np.array([[0, 1], [-1, 0]], "f4")):
        assert_same(f(a), linalg.eig(a))


def test_mapped_eigenvalues(rng):
    a = random(rng, (9, 2, 2))
    check_mapped(lambda a: abs(linalg.eigvals(a)).max(), a, target="cpu")
    check_mapped(lambda a: linalg.eigvals(a).astype(complex), a, target="cpu")


def test_eigenvalues_in_a_loop(rng):
    def shrink(a):
        for _ in range(300):
            a = a - np.eye(2) * linalg.eigvals(a + 0j).real.max() / 64
        return a

    check(shrink, random(rng, (2, 2)), target="cpu", scale=1)


@each(linalg.eigh, linalg.svd, linalg.eigvals, linalg.pinv)
@pytest.mark.parametrize("n", [3, 25])
def test_nan_raises(function, n):
    a = np.tile(np.eye(n), (5, 1, 1))
    a[3, 1, 0] = np.nan
    with pytest.raises(linalg.LinAlgError, match=r"(?s)(converge|NaNs).*function\(a\)"):
        nbx.jit(lambda a: function(a))(a)


def test_what_lapack_lets_through():
    def function(a):
        return linalg.svdvals(a), linalg.eigvalsh(a), linalg.eigvalsh(a[:, :1, :1])

    check(function, np.array([[[np.inf, 1], [1, 2]], np.eye(2)]), target="cpu")


def test_a_handler_catches_one_bad_matrix():
    def largest(a):
        try:
            return linalg.eigvalsh(a)[-1]
        except linalg.LinAlgError:
            return np.float64(-1)

    check_mapped(largest, np.array([np.eye(3), np.full((3, 3), np.nan)] * 9), target="cpu")


def deficient(rng, m, n, rank, dtype="f8"):
    return random(rng, (m, rank), dtype) @ random(rng, (rank, n), dtype)


@pytest.mark.parametrize(("m", "n"), [(6, 3), (2, 4), (40, 26)])
def test_least_squares_of_any_rank(m, n, rng):
    f, b = nbx.jit(lambda a, b: linalg.lstsq(a, b)), random(rng, (m, 2), complex)
    for a in (deficient(rng, m, n, rank) for rank in (9, 1, 0)):
        assert_same(f(a, b), linalg.lstsq(a, b), scale=10)


def test_large_least_squares_when_mapped_differentiated_or_not_finite(rng):
    def fit(a, b):
        return linalg.lstsq(a, b)[0]

    a, b = random(rng, (2, 30, 25)), random(rng, (2, 30))
    check_mapped(fit, a, b, target="cpu")
    slope = nbx.grad(lambda b: fit(a[0], b).sum())(b[0])
    assert_same(slope, linalg.pinv(a[0]).sum(0), scale=10)
    a[:, 1, 2] = np.inf, np.nan
    for pair in zip(a, b, strict=True):
        with pytest.raises(LinAlgError, match="did not converge"):
            nbx.jit(fit)(*pair)


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_ranks_and_norms(target, rng):
    def function(a, cutoffs):
        norms = [linalg.norm(a, order, (2, 1), True) for order in (2, -2, "nuc")]
        return norms, linalg.matrix_rank(a), linalg.pinv(a, rtol=cutoffs)

    a = np.array([deficient(rng, 3, 4, rank) for rank in (0, 1, 2, 9)])
    check(function, a, np.array([0.1, 1e-9, 1e-9, 0.5]), target=target, scale=10)


def test_hermitian_shortcuts(rng):
    def function(a):
        u, s, vh = linalg.svd(a, hermitian=True)
        return u * s @ vh, s, linalg.pinv(a, hermitian=True), linalg.matrix_rank(a, 1, True)

    check(function, random(rng, (3, 3), complex), target="cpu", scale=10)


def test_a_singular_matrix_has_an_infinite_condition_number():
    a = np.array([np.zeros((2, 2)), [[1, 0], [0, 0]], np.diag([2, 1])], "f4")
    check(lambda a: [linalg.cond(a, p) for p in (None, -2, 1, "fro")], a, target="cpu")


@pytest.mark.slow
def test_polynomial_fits(rng):
    def function(x, y, w):
        rising = np.polynomial.polynomial.polyfit(x, y, [2, 0], w=w)
        return rising, np.polyfit(x, y, 2, w=w, cov=True)

    # The covariance inverts the normal equations, which squares the condition number.
    x, y, w = random(rng, 9), random(rng, (9, 2)), rng.random(9)
    check(function, x, y, w, target="cpu", scale=min(8, np.linalg.cond(np.vander(x, 3)) ** 2))


def test_a_poor_fit_warns_on_each_call():
    f = nbx.jit(lambda x: np.polyfit(x, x, 2))
    with np.testing.assert_no_warnings():
        f(np.arange(4.0))
    for _ in range(2):
        with pytest.warns(np.exceptions.RankWarning):
            f(np.ones(4))


def projectors(vectors):
    return vectors[:, None] * vectors.conj()


def hermitian(a):
    values, vectors = linalg.eigh(a[:3, :3], "U")
    return values, projectors(vectors)


def singular(a):
    u, s, vh = linalg.svd(a)
    return s, u[:, 0, None] * vh[0], u[:, 3:] @ adjoint(u[:, 3:]), vh[1:2].conj().T * vh[1]


def orthogonal(a):
    q, r = linalg.qr(a, "complete")
    return q[:, :3], r, q[:, 3:] @ adjoint(q[:, 3:]), linalg.qr(a.T)


def general(a):
    return linalg.eig(a[:3] * 1j)


def least_squares(a):
    return linalg.lstsq(a[:, :2], a[:, 2])[::3], linalg.pinv(a[:, :1] @ a[:1], 1e-9)


@each(hermitian, singular, orthogonal, general, least_squares)
def test_derivatives(function, rng):
    check_derivatives(function, random(rng, (5, 3), complex))


@pytest.mark.slow
def test_second_derivatives(rng):
    def function(a):
        return linalg.svdvals(a), linalg.eigvalsh(a[:2])

    check_derivatives(gradient_of(function), random(rng, (3, 2)))


def test_derivatives_where_values_repeat():
    def function(a):
        values, vectors = linalg.eigh(a)
        return values.sum() + vectors[0, -1] * vectors[2, -1] + linalg.norm(a, "nuc")

    want = 2 * np.eye(3) + np.array([[0, 0, 0], [0, 0, 0], [0.5, 0, 0]])
    assert_same(nbx.grad(function)(np.diag([1.0, 1, 3])), want, scale=1)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda a: linalg.eigh(a[1:]), LinAlgError, "square"),
        (lambda a: linalg.svd(a[0]), LinAlgError, "matrix"),
        (lambda a: linalg.qr(a, "thin"), ValueError, "reduced"),
        (lambda a: linalg.eigh(a, "X"), ValueError, "UPLO"),
        (lambda a: linalg.svd(a.astype("f2")), TypeError, "float16"),
        (lambda a: linalg.lstsq(a, a[1:]), LinAlgError, "as many rows"),
        (lambda a: linalg.pinv(a, 1, rtol=1), ValueError, "not both"),
        (lambda a: linalg.cond(a[:0]), LinAlgError, "empty"),
        (lambda a: np.polyfit(a[0], a, -1), ValueError, "degree"),
        (nbx.grad(lambda a: linalg.qr(a, "raw")[1].sum()), UnsupportedError, "differentiate"),
    ],
)
def test_errors(function, error, words):
    with pytest.raises(error, match=words):
        nbx.jit(function)(np.eye(3))
