"""Random numbers: each is the one that NumPy draws, and so is the next after the call."""

import copy
import dataclasses
import itertools
import types

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import nbx
from nbx.errors import UnsupportedError
from nbx.library.numpy.random import draws
from nbx.library.numpy.random.states import Design
from tests import support
from tests.support import collected, each

default_rng, RandomState = np.random.default_rng, np.random.RandomState
X = np.linspace(-1.0, 2.0, 12)


def assert_same(found, wanted):
    if isinstance(wanted, tuple | list):
        assert (type(found), len(found)) == (type(wanted), len(wanted))
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        assert type(found) is type(wanted)
        np.testing.assert_array_equal(found, wanted, strict=True)


def assert_same_state(ours, theirs):
    def state(rng):
        is_legacy = isinstance(rng, RandomState)
        return rng.get_state(legacy=False) if is_legacy else rng.bit_generator.state

    np.testing.assert_equal(state(ours), state(theirs))


def check(function, *args, new=default_rng, target="cpu", plain=None):
    """The function takes a generator first. One trace must serve several."""
    compiled = nbx.jit(function, target=target)
    for seed in (1, 2):
        ours, theirs = new(seed), new(seed)
        wanted = (plain or function)(theirs, *copy.deepcopy(args))
        found = compiled(ours, *copy.deepcopy(args))
        # A GPU has no C library, so its logarithms may round otherwise.
        assert_same(found, wanted) if target == "cpu" else support.assert_same(found, wanted, 64)
        assert_same_state(ours, theirs)
    return compiled


def calls_the_host(compiled, *args):
    return "host_call" in str(compiled.lower(*args)._staged.graph)


PARAMETERS = {
    "random": (),
    "standard_normal": (),
    "standard_exponential": (),
    "standard_cauchy": (),
    "uniform": (np.array([-1.0, 0.3]), 2.7),
    "normal": (np.array([-1.0, 0.3]), 2.7),
    "lognormal": (0.3, np.array([0.0, 1.7])),
    "exponential": (np.array([0.0, 1.7]),),
    "rayleigh": (1.3,),
    "pareto": (1.3,),
    "weibull": (np.array([0.0, 1.7]),),
    "laplace": (0.1, 1.3),
    "logistic": (0.1, 1.3),
    "gumbel": (0.1, 1.3),
    "standard_gamma": (np.array([0.0, 0.2, 1.0, 1.1, 30.0]),),
    "gamma": (2.2, np.array([0.5, 3.0])),
    "chisquare": (3,),
    "beta": (np.array([0.01, 0.5, 2.0, 1e-3]), np.array([0.02, 0.7, 0.5, 1e-3])),
    "standard_t": (2.5,),
    "poisson": (np.array([0.0, 0.5, 9.9, 10.0, 1e6]),),
    "geometric": (np.array([0.001, 0.3, 0.4, 1.0]),),
    "binomial": (np.array([0, 5, 100, 200, 10**6]), np.array([0.5, 0.9, 0.0, 0.4, 0.7])),
    "integers": (-3, np.array([-2, 4, 2**31, 2**32 - 3, 2**32, 3 * 2**61])),
}
if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
    del PARAMETERS["binomial"]
_SHARED = """random standard_normal standard_exponential uniform normal lognormal exponential
    laplace logistic gumbel poisson"""
LEGACY = {name: PARAMETERS[name] for name in _SHARED.split()} | {
    "random_sample": (),
    "randint": PARAMETERS["integers"],
}


def test_each_compiled_method_is_tested_and_agrees_with_this_numpy():
    for names, source in [(PARAMETERS, default_rng()), (LEGACY, RandomState())]:
        stream = draws.STREAMS[design := Design.of(source)]
        compiled = {name for of, name in draws.METHODS if of is stream}
        assert compiled == {*names, "choice", "permutation"}
        assert all(draws.compiled(design, name) for name in compiled)


def check_distribution(name, rows, target, new=default_rng):
    arguments = (PARAMETERS | LEGACY)[name]
    width = max((np.size(x) for x in arguments), default=1)

    def draw(rng, *parameters):
        return getattr(rng, name)(*parameters, size=(rows // width, width))

    assert not calls_the_host(check(draw, *arguments, target=target, new=new), new(), *arguments)


def quick(names, *chosen):
    return support.slow_for(names, set(names) - {*chosen})


@pytest.mark.parametrize("name", quick(PARAMETERS, "random", "normal", "gamma", "integers"))
def test_enough_draws_to_reach_every_branch(name):
    check_distribution(name, 200_000, "cpu")


@pytest.mark.parametrize(
    "name", quick(["random", "normal", "gamma", "poisson", "integers"], "normal")
)
@pytest.mark.slow_on("rocm-sim")
def test_draws_on_a_gpu(name, gpu):
    check_distribution(name, 300, gpu)


@pytest.mark.parametrize("name", quick(LEGACY, "randint"))
def test_enough_legacy_draws(name):
    check_distribution(name, 5000, "cpu", RandomState)


@pytest.mark.slow
def test_legacy_draws_on_a_gpu(gpu):
    check_distribution("standard_normal", 300, gpu, RandomState)


USES = []
use = collected(USES)


@use
def numbers_and_shapes(rng, x):
    return (
        (rng.random(), rng.random(()), rng.random(0), rng.random([2, 3]), rng.random(1)),
        (rng.uniform(x[0], 3), rng.uniform(x[:, None], [3, 4]), rng.integers(9)),
        (rng.integers(9, dtype=int), rng.integers(9, dtype=np.uint32, endpoint=True)),
    )


@use
def single_precision(rng, x):
    return (
        rng.random(3, np.float32),
        rng.random(),
        rng.standard_normal(50_000, np.float32),
        rng.random(dtype=np.float32),
    )


@use
def choices(rng, x):
    table, p = x.reshape(3, 4), np.arange(12) / 66
    return (
        (rng.choice(x), rng.choice(5), rng.choice([1, 5, 7], 2), rng.choice(table, 2, axis=1)),
        (rng.choice(x, (2, 2), replace=False), rng.choice(x, 30, p=p), rng.choice(table)),
    )


@use
def much_of_a_large_population(rng, x):
    return rng.choice(20_000, 900, replace=False), rng.choice(20_000, 9, False, shuffle=False)


@use
def orders(rng, x):
    table = x.reshape(3, 4)
    rng.shuffle(table, axis=1)
    return x, rng.permutation(9), rng.permutation(table)


@use
def into_an_array(rng, x):
    rng.random(out=x[2:7])
    return x


@use
def sizes_that_depend_on_the_data(rng, x):
    picked = x[x > 0]
    x[x < 0] = rng.uniform(size=(x < 0).sum())
    return x, rng.uniform(picked, 5), rng.choice(picked), rng.permutation(picked), rng.random()


@use
def a_random_walk(rng, x):
    path, here = np.empty(500), x[0]
    for n in range(500):
        step = rng.normal(0, 0.5)
        if rng.random() < 0.7:
            here = here + step
        path[n] = here
    return path


@use
def a_rejection_sampler(rng, x):
    tries = 1
    while rng.random(2).sum() < x[-1] - 0.3:
        tries += 1
    return tries


@use
def only_for_some_data(rng, x):
    if x[0] > 0:
        return rng.random(3)
    return rng.integers(0, 5, 3) * 1.0 if x[1] < 0 else x[:3]


@pytest.mark.parametrize(
    "function", quick(USES, orders, a_random_walk, a_rejection_sampler), ids=lambda f: f.__name__
)
def test_a_use_of_a_generator(function):
    assert not calls_the_host(check(function, X), default_rng(), X.copy())


@pytest.mark.slow
@each(orders, a_random_walk, a_rejection_sampler)
def test_a_use_on_a_gpu(function, gpu):
    check(function, X, target=gpu)


def rarer_distributions(rng, x):
    return (
        (rng.vonmises(x, 1.0), rng.zipf(2.0), rng.dirichlet([1, 2, x[-1]], 2), rng.random()),
        (rng.multivariate_normal(x[:2], np.eye(2) * x[-1]), rng.multinomial(5, [0.2, 0.8], 2)),
        (rng.triangular(-5, x, 5), rng.f(3, 4), rng.noncentral_f(3, 4, 1), rng.logseries(0.4)),
        (rng.hypergeometric(5, 6, 3), rng.negative_binomial(3, 0.5), rng.wald(1, 2, (x > 0).sum())),
        (rng.choice(x, 3, False, np.arange(12) / 66), rng.permutation(x), rng.power(2)),
    )


def of_generators_alone(rng, x):
    return (
        (rng.integers(0, 9, 5, np.int8), rng.integers(2, dtype=bool)),
        (rng.permuted(x.reshape(3, 4), axis=1), rng.standard_exponential(2, method="inv")),
    )


def of_legacy_generators_alone(rng, x):
    rng.seed(int(x.size))
    rng.shuffle(x)
    picked = rng.choice(x, 3), rng.choice(9, 3, replace=False), rng.choice(2, 4, p=[0.3, 0.7])
    return picked, rng.rand(), rng.randn(3), rng.rand(2, 3), rng.randint(5), rng.randint(2, 9, 3), x


@pytest.mark.slow
def test_what_numpy_draws_on_the_host(target):
    check(rarer_distributions, X, target=target)


@pytest.mark.parametrize(
    "bits", quick(["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"], "Philox")
)
def test_each_bit_generator(bits):
    def new(seed):
        return np.random.Generator(getattr(np.random, bits)(seed))

    check(of_generators_alone, X, new=new)
    made = nbx.jit(lambda seed: new(seed).random(3))
    assert_same(made(5), new(5).random(3))


@pytest.mark.slow
@each(rarer_distributions, of_legacy_generators_alone, a_random_walk)
def test_a_legacy_generator(function):
    check(function, X, new=RandomState)


def test_one_trace_serves_every_generator_of_a_kind():
    compiled = check(lambda rng: rng.random())
    assert compiled._history.traces == 1
    other = np.random.Generator(np.random.PCG64DXSM(1))
    assert compiled(other) == np.random.Generator(np.random.PCG64DXSM(1)).random()


def test_two_arguments_may_or_may_not_share_a_state():
    def both(a, b):
        return a.random(), b.random(), a.random()

    compiled = nbx.jit(both)
    for pair in (
        lambda: (default_rng(1), default_rng(2)),
        lambda: (rng := default_rng(1), rng),
        lambda: (rng := default_rng(1), np.random.Generator(rng.bit_generator)),
    ):
        assert_same(compiled(*pair()), both(*pair()))
    same, rng = nbx.jit(lambda a, b: a is b), default_rng()
    assert [same(rng, default_rng()), same(rng, rng)] == [False, True]


def test_a_generator_is_still_itself():
    def function(rng=None, seed=0):
        rng = default_rng(seed if rng is None else rng)
        return rng, isinstance(rng, np.random.Generator), rng.random()

    compiled = nbx.jit(function)
    for rng in (default_rng(1), default_rng(2)):
        assert compiled(rng)[0] is rng
    for seed in (3, 4):
        (ours, *found), (theirs, *wanted) = compiled(seed=seed), function(seed=seed)
        assert_same(found, wanted)
        assert_same_state(ours, theirs)
        assert_same_state(ours.spawn(1)[0], theirs.spawn(1)[0])


def simulation(rng):
    model = types.SimpleNamespace(rng=rng)

    def run(x):
        before = (
            model.rng.normal(size=3),
            model.rng.choice(["a", "b"]) in "ab",
            model.rng.random(5000),
        )
        total = 0.0
        for _ in range(300):
            total += model.rng.uniform(x[0], 3)
        return before, total, model.rng.normal()

    return run


@pytest.mark.parametrize("new", quick([default_rng, RandomState], RandomState))
def test_a_generator_that_is_reached_through_a_closure(new):
    ours, theirs = new(1), new(1)
    compiled, plain = nbx.jit(simulation(ours)), simulation(theirs)
    for _ in range(3):
        assert_same(compiled(X), plain(X))
        assert ours.random() == theirs.random()


def test_the_global_functions():
    def noisy(x):
        y = x + np.random.randn(*x.shape)
        for n in range(300):
            y[n % 12] += np.random.ranf()
        np.random.seed(np.argmax(x))
        return y, np.random.normal(x)

    compiled, results = nbx.jit(noisy), []
    for function in (compiled, noisy):
        np.random.seed(3)
        results.append([function(X), np.random.rand(), function(-X), np.random.randn()])
    assert_same(*results)


# Seeds


def from_a_seed(seed):
    return default_rng(seed).random(2)


of_one, of_several = nbx.jit(from_a_seed), nbx.jit(from_a_seed)


@given(st.integers(0, 2**63 - 1) | st.integers(0, 2**130))
def test_any_seed(seed):
    assert_same(of_one(seed), from_a_seed(seed))


@pytest.mark.slow
@given(st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1), min_size=3, max_size=3))
def test_any_seed_of_several_numbers(numbers):
    seed = np.array(numbers, np.uint64)
    assert_same(of_several(seed), from_a_seed(seed))


def test_a_constant_seed_starts_again_in_each_call():
    def function(x):
        rng = default_rng(7)
        noise, total = rng.normal(size=x.shape), 0
        for _ in range(400):
            total += rng.integers(9)
        return x + noise, total, rng.uniform(x, 4), RandomState(3).randn(2)

    compiled = nbx.jit(function)
    for _ in range(2):
        assert_same(compiled(X), function(X))


def test_with_no_seed_each_call_and_each_element_differs():
    compiled = nbx.vmap(lambda x: x + default_rng().random())
    assert len({*compiled(np.zeros(3)), *compiled(np.zeros(3))}) == 6


@pytest.mark.slow
def test_spawning():
    def function(seed):
        sequence = np.random.SeedSequence(seed)
        children = [*map(default_rng, sequence.spawn(1)), *default_rng(sequence).spawn(2)]
        return [rng.random() for rng in children], sequence.generate_state(3, np.uint64)

    assert_same(nbx.jit(function)(5), function(5))


# Maps


def one_path(seed):
    rng, price = default_rng([seed, 17]), 1.0
    for _ in range(20):
        price += rng.standard_normal()
    return price, rng.integers(0, 100, 3), rng.random(9)


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_mapped_seeds(target):
    support.check_mapped(one_path, np.arange(70), target=target, ulps=0 if target == "cpu" else 4)


@pytest.mark.slow
def test_mapped_seeds_of_what_the_host_draws():
    def function(seed):
        return default_rng(seed).vonmises(0, 1), RandomState(seed).randn()

    support.check_mapped(function, np.arange(4), target="cpu", ulps=0)


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_the_elements_of_a_map_take_turns_with_a_shared_generator(target):
    def function(rng, x, mapped=nbx.vmap):
        own, twin = default_rng(1), default_rng(1)
        row = mapped(lambda y: y + rng.random() + own.random())
        rows = mapped(lambda z: row(z) * twin.random())
        return rng.random(), rows(x.reshape(3, 4)), own.random(), twin.random()

    def looped(f):
        return lambda x: np.stack([f(y) for y in x])

    check(function, X, target=target, plain=lambda rng, x: function(rng, x, looped))


def test_a_map_is_the_first_to_use_a_generator():
    ours, theirs = default_rng(1), default_rng(1)
    closed, passed = (
        nbx.vmap(lambda x: x * ours.random()),
        nbx.vmap(lambda x, rng: x * rng.random(), (0, None)),
    )
    assert_same([closed(X), passed(X, ours)], [X * theirs.random(12), X * theirs.random(12)])
    assert_same_state(ours, theirs)


def test_derivatives_pass_through_a_location_and_a_scale():
    ours, theirs = default_rng(1), default_rng(1)
    slopes = nbx.grad(lambda p: (ours.normal(p[0], p[1], 5) ** 2).sum())(np.array([1.0, 2.0]))
    z = theirs.standard_normal(5)
    support.assert_same(slopes, np.array([2 * (1 + 2 * z).sum(), 2 * (1 + 2 * z) @ z]))
    assert_same_state(ours, theirs)


# Errors, and what is left to Python


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, x: rng.normal(0, x),
        lambda rng, x: rng.poisson(x[0]),
        lambda rng, x: rng.integers(3, x.argmin()),
        lambda rng, x: rng.choice(12, p=x),
        lambda rng, x: rng.vonmises(0, x),
        lambda rng, x: rng.normal(x, size=3),
        lambda rng, x: default_rng(x.argmin() - 1).random(),
    ],
)
def test_an_error_leaves_the_generator_where_numpy_does(draw):
    def function(rng, x):
        return rng.random(), draw(rng, x), rng.random()

    ours, theirs = default_rng(1), default_rng(1)
    for run, rng in [(function, theirs), (nbx.jit(function), ours)]:
        with pytest.raises(ValueError):
            run(rng, X)
    assert_same_state(ours, theirs)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "other",
    [
        lambda rng: scipy.stats.norm.rvs(random_state=rng),
        lambda rng: rng.bit_generator.state["state"]["state"] % 1000,
        lambda rng: rng.spawn(1)[0].random(),
        lambda rng: copy.deepcopy(rng).random(),
        lambda rng: len(rng.bytes(3)),
        lambda rng: rng.choice(["a", "b", "c"]) == "a",
        lambda rng: [rng.shuffle(items := [1, 2, 3, 4]), items][1],
        lambda rng: [4, "five", None][rng.integers(3)] is None,
    ],
)
def test_other_code_sees_the_generator_as_it_would(other):
    def function(rng, x):
        return other(rng), rng.uniform(x, 3), other(rng), other(own := default_rng(3)), own.random()

    check(function, X)
    ours, theirs = default_rng(1), default_rng(1)
    compiled = nbx.jit(lambda x: function(ours, x))
    for _ in range(2):
        assert_same(compiled(X), function(theirs, X))


@dataclasses.dataclass
class Holder:
    source: object


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "duplicate, new, draw",
    [
        (copy.deepcopy, default_rng, lambda rng: rng.random()),
        (copy.deepcopy, RandomState, lambda rng: rng.rand()),
        (copy.copy, np.random.PCG64, lambda bits: default_rng(bits).random()),
        (copy.copy, itertools.count, next),
        (lambda x: dataclasses.astuple(Holder(x))[0], itertools.count, next),
    ],
)
def test_a_copy_has_the_state_of_its_moment(duplicate, new, draw):
    def function(source, x):
        saved = duplicate(source)
        return x + draw(source), x + draw(saved)

    ours, theirs = new(1), new(1)
    outer, given = nbx.jit(lambda x: function(ours, x)), nbx.jit(function)
    for _ in range(2):
        assert_same(outer(X), function(theirs, X))
        assert_same(given(ours, X), function(theirs, X))
    assert_same(nbx.jit(lambda x: function(new(1), x))(X), function(new(1), X))


@pytest.mark.may_fall_back
def test_a_new_generator_is_given_a_saved_state():
    state = default_rng(5).bit_generator.state

    def function(x):
        rng = default_rng()
        rng.bit_generator.state = state
        return x + rng.random()

    assert_same(nbx.jit(function)(X), X + default_rng(5).random())


def test_a_legacy_generator_on_a_path_that_is_not_taken():
    function = nbx.jit(lambda x: RandomState(x.argmax()).randn() if x[0] > 0 else 0.0)
    assert [function(X), function(-X)] == [0, RandomState(0).randn()]


def test_a_callback_cannot_share_a_generator():
    rng = default_rng(1)

    def function(x):
        y = rng.normal(x)
        return y + nbx.io_callback(lambda _: rng.random(), nbx.ShapeDtypeStruct((), float), y)

    with pytest.raises(UnsupportedError, match="give each its own"):
        nbx.jit(function)(X)
