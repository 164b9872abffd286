"""Arrays that stay on a GPU behave as NumPy's do."""

import copy
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import nbx
from nbx.errors import TargetError
from nbx.tracing import dispatch
from tests.cases import CASES, arguments
from tests.support import DTYPES, assert_same, random

X = np.arange(24).reshape(4, 6) - 7


def on_host(result, device):
    """Each array in it must be on the device."""
    if isinstance(result, tuple | list):
        return type(result)(on_host(item, device) for item in result)
    assert type(result) is nbx.DeviceArray
    assert result.device == nbx.get_target(device)
    return np.asarray(result)


def check_eagerly(function, *args, gpu):
    """The function gives, and writes, the same on device arrays as on NumPy's."""
    there, here = nbx.device_put(args, gpu), copy.deepcopy(args)
    assert_same(on_host((function(*there), there), gpu), (function(*here), here))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_there_and_back(dtype, gpu, rng):
    x = random(rng, (3, 4, 5), dtype)
    swapped = x.astype(dtype.newbyteorder())
    for given_ in (
        x,
        x.T,
        x[::-1, :, ::2],
        x[:0],
        x[0, 0, 0],
        np.broadcast_to(x[0], x.shape),
        swapped,
    ):
        there = nbx.device_put(given_, gpu)
        assert (there.shape, there.ndim, there.nbytes) == (given_.shape, given_.ndim, given_.nbytes)
        back = on_host(there.block_until_ready(), gpu)
        assert_same(back, given_.astype(dtype))
        assert back.flags.writeable


def test_the_copies_are_independent(gpu):
    there = nbx.device_put(x := X.copy(), gpu)
    x[:] = np.asarray(there)[:] = 0
    assert_same(np.asarray(there), X)
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(there, copy=False)


def test_device_put_takes_nests_and_moves_between_devices(gpu):
    there = nbx.device_put({"x": X, "rest": (2.5, [1, 2])}, gpu)
    assert_same(on_host(there["rest"], gpu), (np.array(2.5), np.array([1, 2])))
    assert nbx.device_put(there["x"], gpu) is there["x"]
    assert_same(on_host(nbx.device_put(there["x"], "rocm-sim:1"), "rocm-sim:1"), X)
    back = nbx.device_put(there["x"], "cpu")
    assert type(back) is np.ndarray
    assert_same(back, X)


@pytest.mark.parametrize("bad", ["text", np.array([None]), np.ma.array([1.0], mask=True)], ids=repr)
def test_device_put_refuses_what_is_not_plain_numbers(bad):
    with pytest.raises(TypeError, match=r"does not support dtype|mask"):
        nbx.device_put(bad, "cuda-sim")


# jit


def test_work_runs_where_its_arguments_live(target, monkeypatch):
    monkeypatch.setenv("NBX_TARGET", target)
    function = nbx.jit(lambda x, y, n: (x * y + n, x.sum()))
    for device in ("cuda-sim:1", "rocm-sim:0", "cuda-sim:0"):
        assert_same(
            on_host(function(nbx.device_put(X, device), X, 2), device), (X * X + 2, X.sum())
        )
    assert type(function(X, X, 2)[0]) is np.ndarray


def test_a_target_without_a_number_follows_the_arguments():
    there = nbx.device_put(X, "cuda-sim:1")
    assert_same(on_host(nbx.jit(np.negative, target="cuda-sim")(there), "cuda-sim:1"), -X)


def test_a_targets_options_apply_to_arrays_on_its_device(gpu):
    there = nbx.device_put(x := np.arange(50_000), gpu)
    function = nbx.jit(np.negative, target=nbx.get_target(gpu, max_grid=(3, 2, 1)))
    assert len(function.lower(there).launches) > 1
    assert_same(np.asarray(function(there) + there), 0 * x)


@pytest.mark.parametrize("other", ["cuda-sim:1", "rocm-sim:0"])
def test_mixing_devices_names_both(other):
    x, y = nbx.device_put(X, "cuda-sim:0"), nbx.device_put(X, other)
    mixtures = [
        lambda: x + y,
        lambda: nbx.jit(np.add)(x, y),
        lambda: nbx.vmap(np.add)(x, y),
        lambda: nbx.jit(np.negative, target=other)(x),
        lambda: nbx.jit(lambda x: x + y)(x),
        lambda: nbx.jit(lambda x: nbx.jit(np.negative, target=other)(x))(x),
    ]
    for mixture in mixtures:
        with pytest.raises(TargetError, match="device_put") as caught:
            mixture()
        assert all(name in caught.value.args[0] for name in ("cuda-sim:0", other))
        assert caught.value.location.file == __file__


def test_the_cpu_does_not_take_a_device_array():
    with pytest.raises(TargetError, match="target is cpu, but it has arrays on cuda-sim:0"):
        nbx.jit(np.negative, target="cpu")(nbx.device_put(X, "cuda-sim"))


def test_vmap_and_the_kernels_outside_jit(gpu):
    there = nbx.device_put(X, gpu)
    assert_same(on_host(nbx.vmap(np.dot)(there, there), gpu), (X * X).sum(1))
    assert_same(on_host(nbx.associative_scan(np.add, there), gpu), X.cumsum(0))


def test_derivatives_and_control_flow_outside_jit(gpu):
    there = nbx.device_put(x := X / 4, gpu)
    assert_same(on_host(nbx.grad(lambda x: (x * x).sum())(there), gpu), 2 * x)
    assert_same(on_host(nbx.vjp(np.square, there)[1](there), gpu), (2 * x * x,))
    assert_same(on_host(nbx.cond(there[0, 0] < 0, np.negative, np.square, there), gpu), -x)
    assert_same(on_host(nbx.fori_loop(0, 3, lambda _, y: y + there, there), gpu), 4 * x)


def test_a_device_array_from_outside_is_never_fixed_in_a_trace():
    flag = nbx.device_put(np.array([1]), "cuda-sim")
    function = nbx.jit(lambda x: x if flag[0] else -x)
    assert_same(np.asarray(function(X)), X)
    flag[0] = 0
    assert_same(np.asarray(function(X)), -X)
    with pytest.raises(TypeError, match="has no data while it is traced"):
        nbx.jit(lambda: list(range(flag[0]))).lower()


def test_a_failed_check_leaves_a_device_array_as_it_was(gpu):
    there = nbx.device_put(X, gpu)
    with pytest.raises(IndexError):
        there[nbx.device_put([1, 4], gpu)] = 0
    assert_same(np.asarray(there), X)


def test_a_function_reads_and_writes_device_arrays_from_outside(gpu):
    weights, calls = nbx.device_put((X.T, np.zeros(2, int)), gpu)

    @nbx.jit
    def layer(x):
        calls[1] += 1
        return x @ weights[:, 1:] + np.sum(weights)

    assert_same(on_host(layer(nbx.device_put(X, gpu)), gpu), X @ X.T[:, 1:] + X.sum())
    weights *= 2
    assert_same(on_host(layer(X), gpu), 2 * (X @ X.T[:, 1:] + X.sum()))
    weights = nbx.device_put(-X.T, gpu)
    assert_same(on_host(layer(X), gpu), -(X @ X.T[:, 1:] + X.sum()))
    assert calls.tolist() == [0, 3]


@given(key=basic_indices((5, 7, 3), allow_newaxis=True), dtype=st.sampled_from(["i1", "f4", "c16"]))
def test_a_view_is_read_and_written_in_place(key, dtype, gpu):
    @nbx.jit
    def bump(view):
        view += 1
        return view * 2

    x, key = np.arange(105).reshape(5, 7, 3).astype(dtype), np.index_exp[key]
    key = key if ... in key else (*key, ...)
    there = nbx.device_put(x, gpu)
    found = on_host((bump(there[key]), there), gpu)
    assert_same(found, (bump.__wrapped__(x[key]), x))


def test_arguments_that_overlap_see_each_others_writes(gpu):
    def shift(a, b):
        a[...] = b
        b *= 2
        return a + b

    jitted = nbx.jit(shift)
    for pick in (lambda x: (x[:2], x[2:]), lambda x: (x[1:], x[:-1]), lambda x: (x, x[::-1])):
        there, here = nbx.device_put(X, gpu), X.copy()
        assert_same(on_host((jitted(*pick(there)), there), gpu), (shift(*pick(here)), here))


def test_rows_share_a_trace():
    total = nbx.jit(lambda row: row.sum())
    assert [int(total(row)) for row in nbx.device_put(X, "cuda-sim")] == X.sum(1).tolist()
    assert total._history.traces == 1


# Outside jit

_EAGER = {
    "operators": lambda x: (2 - x * x // 3, -x % 5 > 1, abs(x) ** 2, x / 4, *divmod(x, 3)),
    "with NumPy's arrays": lambda x: (X + x, X @ x.T, np.float32(2) * x, x == X[0]),
    "weak scalars": lambda x: x.astype(np.int8) * 3,
    "functions": lambda x: (np.where(x > 0, x, 0), np.concatenate([x, x], 1), np.sum(x, axis=0)),
    "ufunc methods": lambda x: (np.add.reduce(x, 1), np.multiply.outer(x[0], x[1])),
    "methods": lambda x: (x.max(), x.mean(1, keepdims=True), x.argmin(0), x.T.reshape(-1)),
    "index arrays": lambda x: (x[[3, 0]], x[1:, x[1, 1:4]], x[2, 3]),
    "masks": lambda x: (x[x % 3 == 0], x[X[:, 0] > 0, 1:], x[x > 99], *np.nonzero(x)),
    "creation": lambda x: (np.zeros_like(x), np.arange(5, like=x), np.asarray(X, like=x)),
    "iteration": lambda x: list(x[1:3]),
    "parts": lambda x: ((x * (1 + 2j)).imag, x.real, x.view(np.int32)),
}


@pytest.mark.parametrize("name", _EAGER)
def test_numpy_runs_on_the_device(name, gpu):
    check_eagerly(_EAGER[name], X, gpu=gpu)


# Python's own functions see a DeviceArray, tolist gives numbers, and the rest are refused.
_OTHERWISE = {*dispatch.BUILTINS, np.ndarray.tolist, np.ndarray.flat, np.extract, "reduceat"}
# NumPy runs this one itself, and honours `tensor=True` only for its own arrays.
_OTHERWISE.add(np.polynomial.polynomial.polyval)


def test_a_tensor_of_polynomials_under_jit(rng):
    x, c, polyval = rng.random(5), rng.random((4, 5)), np.polynomial.polynomial.polyval
    found = nbx.jit(lambda x, c: polyval(x, c))(*nbx.device_put((x, c), "cuda-sim"))
    assert_same(np.asarray(found), polyval(x, c))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "key", [key for key in CASES if key not in _OTHERWISE], ids=lambda k: getattr(k, "__name__", k)
)
def test_every_function_on_arrays_that_start_off_alignment(key, rng):
    def shifted(x):
        return nbx.device_put(np.append(x.dtype.type(), x), "cuda-sim")[1:].reshape(x.shape)

    for case in CASES[key]:
        args = arguments(case, rng)
        there = list(map(shifted, args))
        found = nbx.device_put((case(*there), there), "cpu")
        assert_same(found, (case(*args), args), scale=1)


def test_writes_reach_every_view(gpu):
    def write(x):
        views = [x[1:], x.T, x.reshape(-1), np.flip(x, 0), x.T.reshape(-1), x.copy(), x[2, 2]]
        x[0] = 9
        x[1:] += x[:-1]
        x[[0, 3], [1, 2]] = [-1, -2]
        x[x > 20] = 0
        x[x < 0] = x[x < 0] * 2
        views[1][2] *= 3
        assert np.negative(x, out=x) is x
        return views

    check_eagerly(write, X, gpu=gpu)


def test_a_scalar_result_is_not_changed_in_place(gpu):
    def accumulate(x):
        total = first = x.sum()
        total += 0.5
        return first, total

    check_eagerly(accumulate, X, gpu=gpu)


def test_a_write_to_a_host_array_stays_on_the_host(gpu):
    host = same = X.copy()
    host += nbx.device_put(X, gpu)
    assert host is same
    assert_same(host, 2 * X)


def test_python_gets_the_values(gpu):
    there = nbx.device_put(X, gpu)
    one = there[1, 3]
    assert (int(one), float(one), complex(one), operator.index(one), one.item()) == (2,) * 5
    assert (bool(one), f"{one:.1f}", len(there), 5 in there) == (True, "2.0", 4, True)
    assert (there.tolist(), str(there), np.shape(there)) == (X.tolist(), str(X), X.shape)
    assert np.shares_memory(there[1:], there.T) and not np.shares_memory(there[0], there[1])
    assert repr(there[0, :2]) == f"DeviceArray([-7, -6], dtype=int64, device='{there.device}')"


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_its_own_memory(clone, gpu):
    there = nbx.device_put(X, gpu)
    other = clone(there)
    there[...] = 0
    assert_same(on_host(other, gpu), X)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: x[4], IndexError, "out of bounds"),
        (lambda x: x[x[1] + 3], IndexError, "out of bounds"),
        (lambda x: x[X[0, :3] < 0], IndexError, "mask|boolean"),
        (lambda x: x + x.T, ValueError, "broadcast"),
        (lambda x: x + object(), TypeError, "unsupported operand"),
        (lambda x: bool(x), ValueError, "ambiguous"),
        (lambda x: np.roots(x[0] * 0), TypeError, r"np\.asarray"),
        (lambda x: np.array_str(x), TypeError, r"np\.asarray"),
        (lambda x: x.nothing, AttributeError, "nothing"),
        (lambda x: np.broadcast_to(x, (2, 4, 6)).fill(0), ValueError, "read-only"),
        (lambda x: nbx.DeviceArray(X), TypeError, "device_put"),
    ],
)
def test_misuse_is_named(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(nbx.device_put(X, "cuda-sim"))


def test_none_is_compared_with_each_element():
    check_eagerly(lambda x: x != None, X, gpu="cuda-sim")  # noqa: E711
