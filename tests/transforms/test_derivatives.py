"""The transforms as users call them: arguments, nesting, custom rules and errors."""

import pickle

import numpy as np
import pytest

import nbx
from nbx import errors
from tests.support import assert_same, kernel_names, random


def close(got, want):
    assert_same(got, want, scale=1)


def test_nested_arguments_argnums_and_aux(rng):
    def loss(p, label, x, *, scale):
        y = np.tanh(x @ p["w"] + p["b"][0])
        return scale * y.sum(), {"y": y, "label": label}

    p, x = {"w": random(rng, (3, 2)), "b": [random(rng, 2), None]}, random(rng, 3)
    (value, aux), found = nbx.value_and_grad(loss, (0, -1), has_aux=True)(p, "a", x, scale=2)
    y = np.tanh(x @ p["w"] + p["b"][0])
    slope = 2 * (1 - y * y)
    close((value, aux["y"]), (2 * y.sum(), y))
    close(found, ({"w": np.outer(x, slope), "b": [slope, None]}, p["w"] @ slope))
    assert aux["label"] == "a"


def test_python_numbers_to_any_order():
    derivative = np.sin
    for want in (np.cos(0.3), -np.sin(0.3), -np.cos(0.3), np.sin(0.3)):
        derivative = nbx.grad(derivative)
        close(derivative(0.3), want)
    assert nbx.grad(lambda x: 3 * x * x if x > 0 else -x)(2.0) == 12
    assert nbx.grad(lambda x, y: y)(1.0, 2.0) == 0
    assert nbx.jvp(lambda x, y: x * y, [2.0, 3.0], [1, 10]) == (6, 23)


def test_nested_derivatives_do_not_mix():
    assert nbx.grad(lambda x: x * nbx.grad(lambda y: x + y)(x))(1.0) == 1
    assert nbx.grad(lambda x: x * nbx.jvp(lambda y: x * y, (x,), (1.0,))[1])(3.0) == 6
    assert nbx.jit(lambda x: nbx.grad(lambda a, b: a * b * b)(x, x))(3.0) == 9


def test_complex_convention():
    z = 3 + 4j
    close(nbx.grad(lambda z: z.real**2 + 2 * z.imag)(z), np.complex128(6 - 2j))
    close(nbx.grad(np.abs)(z), np.conj(z) / 5)
    close(nbx.grad(lambda z: z**3, holomorphic=True)(z), np.complex128(3 * z * z))
    close(nbx.vjp(lambda x: x * z, 2.0)[1](1j), (np.float64(-4),))
    for jacobian in (nbx.jacfwd, nbx.jacrev):
        close(jacobian(np.exp, holomorphic=True)(np.array([z, 1j])), np.diag(np.exp([z, 1j])))


@pytest.mark.parametrize("jacobian", [nbx.jacfwd, nbx.jacrev])
def test_jacobians(rng, jacobian):
    a, x = random(rng, (2, 3)), random(rng, 3)
    found, aux = jacobian(lambda a, x: ({"y": a @ x, "s": x.sum()}, x), (0, 1), True)(a, x)
    by_a = np.einsum("ij,k->ijk", np.eye(2), x)
    close((found, aux), ({"y": (by_a, a), "s": (np.zeros((2, 3)), np.ones(3))}, x))
    assert jacobian(lambda x: x[:, None] * np.ones(2))(np.ones(0)).shape == (0, 2, 0)


def test_hessian(target, rng):
    a, x = random(rng, (4, 4)), random(rng, 4)
    found = nbx.jit(nbx.hessian(lambda x: x @ a @ x + np.exp(x).sum()), target=target)(x)
    close(found, a + a.T + np.diag(np.exp(x)))


def test_a_pullback_keeps_what_it_needs(rng):
    x = random(rng, 5)
    slope, (y, pullback) = np.cos(x), nbx.vjp(np.sin, x)
    _, returned = nbx.jit(lambda x: nbx.vjp(np.sin, x))(x)
    close(y, np.sin(x))
    x[...] = 0
    close(pullback(np.ones(5)), (slope,))
    close(nbx.vmap(returned)(np.eye(5)), (np.diag(slope),))
    close(nbx.jit(lambda f, c: f(c))(returned, y), (slope * y,))
    close(nbx.grad(lambda c: pullback(c)[0].sum())(y), slope)


def test_a_differentiated_argument_is_a_copy_and_other_writes_happen():
    def loss(x, log):
        x *= x
        log[...] = x
        return x.sum()

    x, log = np.arange(3.0), np.zeros(3)
    assert nbx.grad(loss)(x, log).tolist() == [0, 2, 4]
    assert (x.tolist(), log.tolist()) == ([0, 1, 2], [0, 1, 4])


def test_checks_still_raise():
    with pytest.raises(IndexError):
        nbx.grad(lambda x, i: x[i].sum())(np.ones(3), np.array([3]))


def test_the_branch_not_taken_gives_no_nan(target):
    def entropy(x):
        return x * np.log(x) if x > 0 else 2 * x

    x = np.array([0, -1, np.e] * 8)
    each = nbx.vmap(nbx.grad(entropy))
    whole = nbx.grad(lambda x: nbx.vmap(entropy)(x).sum())
    for function in (each, whole):
        close(nbx.jit(function, target=target)(x), np.full(24, 2.0))


def test_stop_gradient():
    def loss(x):
        steps = nbx.while_loop(lambda y: y < 10, lambda y: 2 * y, nbx.stop_gradient(x))
        return x * steps + nbx.stop_gradient({"a": x, "b": 1})["a"]

    assert nbx.value_and_grad(loss)(3.0) == (39, 12)
    assert nbx.jvp(loss, (3.0,), (1.0,)) == (39, 12)
    assert nbx.stop_gradient(2.0) == 2


def test_elementwise_work_is_recomputed_and_a_loop_runs_once_each_way(rng):
    x = random(rng, 1000)
    gradient = nbx.grad(lambda x: np.sum(np.tanh(np.exp(x) * x) ** 2))
    assert len(kernel_names(gradient, x, target="cpu")) == 1

    def loss(x):
        return np.sum(nbx.fori_loop(0, 9, lambda i, y: np.sin(np.exp(y) * x), x) ** 2)

    text = nbx.value_and_grad(loss).lower(x).as_text()
    assert text.count("loop[") == 2
    assert text.count(": f64[9,1000] = loop") == 1


def test_transforms_pickle():
    assert pickle.loads(pickle.dumps(nbx.grad(np.sin)))(0.0) == 1


@nbx.custom_jvp
def doubled_jvp(x, power=1):
    """Its rule gives twice the true slope, to show that it is used."""
    return np.exp(power * x)


@doubled_jvp.defjvp
def _(primals, tangents):
    y = doubled_jvp(*primals)
    return y, 2 * primals[1] * y * tangents[0]


@nbx.custom_vjp
def doubled_vjp(x):
    return np.exp(x)


doubled_vjp.defvjp(lambda x: (doubled_vjp(x),) * 2, lambda y, c: (2 * y * c,))


def plainly(f, x):
    return f(x).sum()


def mapped(f, x):
    return nbx.vmap(nbx.vmap(f))(x.reshape(2, -1)).sum()


def in_a_loop(f, x):
    return nbx.scan(lambda total, row: (total + f(row), None), 0.0, x)[0]


def in_a_mapped_branch(f, x):
    return nbx.vmap(lambda y: nbx.cond(y < 99, f, np.sqrt, y))(x).sum()


@pytest.mark.parametrize("f", [doubled_jvp, doubled_vjp], ids=["jvp", "vjp"])
@pytest.mark.parametrize("use", [plainly, mapped, in_a_loop, in_a_mapped_branch])
def test_a_custom_rule_is_used_everywhere(rng, f, use):
    def loss(x):
        return use(f, x)

    def everything(x):
        second = nbx.grad(lambda x: nbx.grad(loss)(x).sum())(x)
        return loss(x), nbx.value_and_grad(loss)(x), nbx.vmap(nbx.grad(loss))(x[None])[0], second

    y = np.exp(x := random(rng, 6))
    close(nbx.jit(everything)(x), (y.sum(), (y.sum(), 2 * y), 2 * y, 4 * y))
    if f is doubled_jvp:
        close((nbx.jacfwd(loss)(x), nbx.hessian(loss)(x)), (2 * y, np.diag(4 * y)))
    assert np.array_equal(f(x), y)


def test_hessian_through_a_custom_vjp():
    f = nbx.custom_vjp(lambda x: x**3)
    f.defvjp(lambda x: (f(x), x), lambda x, c: (3 * x * x * c,))
    assert nbx.hessian(lambda x: f(x) ** 2)(2.0) == 30 * 2**4


def test_custom_rules_with_fixed_arguments_closures_and_nesting():
    limit = np.array([0.5])

    def loss(p, bound):
        def backward(pick, residual, c):
            return {"x": np.minimum(pick(c), np.minimum(bound, limit)), "n": None}, None

        clipped = nbx.custom_vjp(lambda p, pick, y: (p["x"], p["n"]), nondiff_argnums=(1,))
        clipped.defvjp(lambda p, pick, y: ((p["x"], p["n"]), None), backward)
        return 3 * clipped({"x": p, "n": 2}, lambda c: c[0], y=p)[0].sum()

    gradient = nbx.grad(lambda p, bounds: nbx.vmap(loss, (None, 0))(p, bounds).sum())
    assert gradient(np.ones(1), np.array([0.25, 9])) == 0.75
    limit[0] = 1
    assert gradient(np.ones(1), np.array([0.25, 9])) == 1.25


def test_a_rule_that_is_replaced_is_noticed():
    same = nbx.custom_jvp(lambda x: x)
    slope = nbx.grad(same)
    for factor in (2, 3):
        same.defjvps(lambda t, y, x, factor=factor: factor * t)
        assert slope(1.0) == factor


def test_defjvps():
    f = nbx.custom_jvp(lambda x, y, z: x * y * z)
    f.defjvps(lambda t, out, x, y, z: 10 * t * out, None, lambda t, out, x, y, z: t)
    assert nbx.grad(f, (0, 1, 2))(1.0, 2.0, 3.0) == (60, 0, 1)


def test_a_custom_rule_covers_a_while_loop():
    @nbx.custom_jvp
    def root(x):
        return nbx.while_loop(lambda r: abs(r * r - x) > 1e-14, lambda r: (r + x / r) / 2, x)

    root.defjvps(lambda t, y, x: t / (2 * y))
    close(nbx.grad(nbx.grad(root))(4.0), np.float64(-1 / 32))


def test_a_block_kernel_takes_a_custom_vjp(target, rng):
    def blockwise(formula, *arrays):
        def kernel(*refs):
            refs[-1][...] = formula(*(ref[...] for ref in refs[:-1]))

        spec, like = nbx.BlockSpec((8,), lambda i: (i,)), nbx.ShapeDtypeStruct((32,), float)
        specs = {"in_specs": [spec] * len(arrays), "out_specs": spec}
        return nbx.kernel_call(kernel, like, grid=(4,), **specs)(*arrays)

    f = nbx.custom_vjp(lambda x: blockwise(np.sin, x))
    f.defvjp(lambda x: (f(x), x), lambda x, c: (blockwise(lambda x, c: 2 * c * np.cos(x), x, c),))
    x = random(rng, 32)
    close(nbx.jit(nbx.grad(lambda x: f(x).sum()), target=target)(x), 2 * np.cos(x))
    close(nbx.jit(nbx.grad(lambda x: blockwise(np.sin, x).sum()), target=target)(x), np.cos(x))


def _closing(x):
    f = nbx.custom_jvp(lambda y: x * y)
    f.defjvps(lambda t, out, y: t * x)
    return f(x)


def _with_tangent(rule):
    f = nbx.custom_jvp(lambda x: x)
    f.defjvps(lambda t, out, x: rule(t, x))
    return nbx.grad(lambda x: f(x).sum())(np.arange(3.0))


def test_a_linear_rule_may_single_out_special_tangents():
    close(_with_tangent(lambda t, x: np.where(t == 0, 0, t * x)), np.arange(3.0))
    close(_with_tangent(lambda t, x: np.interp(x / 2, x, t)), np.array([1.5, 1.5, 0]))


def _with_backward(backward):
    f = nbx.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), backward)
    return nbx.grad(f)(1.0)


ONES = np.ones(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nbx.grad(np.sin)(2), "input of int64; convert it to float"),
        (lambda: nbx.jvp(np.sum, (ONES > 0,), (ONES,)), "input of bool"),
        (lambda: nbx.grad(len)("text"), "with respect to 'text'"),
        (lambda: nbx.grad(np.sin)(ONES), r"returns a scalar, not f64\[3\]"),
        (lambda: nbx.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: nbx.grad(lambda x: None)(1.0), "returns a scalar, not None"),
        (lambda: nbx.grad(np.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: nbx.grad(np.argmax)(ONES), "returns int64, which has no derivative"),
        (lambda: nbx.grad(np.sin)(1j), "complex result; pass holomorphic=True"),
        (lambda: nbx.jacfwd(np.abs)(1j), "complex input"),
        (lambda: nbx.grad(np.abs, holomorphic=True)(1j), "is for complex values"),
        (lambda: nbx.grad(np.sin, 1)(1.0), "argnums 1 must name"),
        (lambda: nbx.grad(np.add, (0, -2))(1.0, 2.0), "must name different"),
        (lambda: nbx.grad(3), "grad needs a function"),
        (lambda: nbx.jvp(np.sin, ONES, ONES), "takes tuples"),
        (lambda: nbx.jvp(np.sin, (ONES,), (1.0,)), r"tangent has shape \(\)"),
        (lambda: nbx.jvp(np.sin, (ONES,), (ONES, ONES)), r"must be nested as \(\*,\)"),
        (lambda: nbx.vjp(np.sin, ONES)[1](ONES * 1j), "cotangent is complex128"),
        (lambda: nbx.jvp(doubled_vjp, (1.0,), (1.0,)), "has no forward mode"),
        (lambda: nbx.grad(_closing)(1.0), "closes over a value"),
        (lambda: nbx.grad(nbx.custom_vjp(np.sin))(1.0), "call its defvjp"),
        (lambda: _with_tangent(lambda t, x: np.clip(t, -1, 1)), "not linear"),
        (lambda: _with_tangent(lambda t, x: t * t), "not linear"),
        (lambda: _with_backward(lambda r, c: c), "must return a tuple of 1"),
        (lambda: _with_backward(lambda r, c: (c * ONES,)), r"has shape \(3,\)"),
    ],
)
def test_errors(call, message):
    with pytest.raises(errors.NbxError, match=message):
        call()
