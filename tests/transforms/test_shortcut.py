"""A repeated call takes a shorter way, and must notice all that the first call would."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbx
from nbx.transforms.staging import Staged
from tests.support import assert_same, random, unaligned

SCALE = 2.0
TABLE = np.arange(6.0)


def test_each_change_of_the_arguments_is_noticed(rng):
    def function(x, y, z):
        return x * 2 + z if x is y else x - z

    jitted, x = nbx.jit(function, target="cpu"), random(rng, (3, 3))
    firsts = [x + 1, x.T, x[::-1], x.astype("f4"), x.astype(">f8"), x[:1], unaligned(x)]
    calls = [(first, x, z) for first in firsts for z in (1, 2.5, np.float32(3), True)]
    for args in [*calls, (x, x, 1)] * 3:
        assert_same(jitted(*args), function(*args))


def test_outside_values_and_fixed_scalars_are_noticed(rng, monkeypatch):
    def function(x, n):
        return {"head": x[:n].T * SCALE, "rest": [TABLE + 1, n + 1, x.sum(), np.ones(2) * [1, 2]]}

    monkeypatch.setitem(globals(), "TABLE", TABLE.copy())
    jitted, x = nbx.jit(function, target="cpu"), random(rng, (4, 2))
    for n in (1, 1, 1, 2, 2, 1):
        for _ in range(2):
            assert_same(jitted(x, n), function(x, n))
            TABLE[0] += 1
        monkeypatch.setitem(globals(), "SCALE", SCALE + n - 1)


def test_results_are_fresh_and_failures_are_still_raised():
    double, take = nbx.jit(lambda x: 2 * x), nbx.jit(lambda x, i: x[i])
    x = np.arange(4.0)
    results = [double(x + n) for n in range(3)]
    assert_same(results, [2 * (x + n) for n in range(3)])
    assert all(result.flags.writeable for result in results)
    assert [take(x, np.array([n])).item() for n in range(3)] == [0, 1, 2]
    with pytest.raises(IndexError):
        take(x, np.array([4]))


def test_a_change_of_target_is_noticed(monkeypatch):
    double, x = nbx.jit(lambda x: 2 * x), np.arange(4.0)
    monkeypatch.delenv("NBX_TARGET", raising=False)
    assert_same(double(x), double(x))
    monkeypatch.setenv("NBX_TARGET", "abacus")
    with pytest.raises(nbx.errors.TargetError, match="abacus"):
        double(x)


# Device arrays


def on_host(tree):
    return nbx.device_put(tree, "cpu")


def test_a_repeated_call_on_a_device_takes_the_shorter_way(gpu, monkeypatch):
    def function(x, y, host, n):
        return x * y.T + host * n, {"total": x.sum() + TABLE[:3]}, x.max(), n + 1

    jitted, x = nbx.jit(function), np.arange(9.0).reshape(3, 3)
    jitted(*nbx.device_put((x, x), gpu), x[0], 0)
    monkeypatch.delattr(Staged, "run")
    for n in (1, 1, 2):
        found = jitted(*nbx.device_put((x + n, -x), gpu), x[n], n)
        assert type(found[0]) is type(found[2]) is nbx.DeviceArray
        assert_same(on_host(found), on_host(function(x + n, -x, x[n], n)))


def test_each_change_of_a_device_array_is_noticed(gpu):
    def function(x, y):
        return x * 2 if x is y else x - y

    def calls(whole):
        x, y = whole[:3, :3], whole[3:6, :3].copy()
        # Views of one shape, which differ in their strides, or in how their start is aligned.
        views = [x, x.T, x[::-1], whole[:3, 1:4], whole[1:4, 2:5], y, y.astype("i4"), y[:1]]
        views += [whole.ravel()[start : start + 9].reshape(3, 3) for start in (0, 1, 4)]
        return [(view, y) for view in views] + [(y, y[...]), (y[0, 0], y), (y[0, 0, ...], y)]

    whole, jitted = np.arange(36, dtype="f4").reshape(6, 6), nbx.jit(function)
    for there, here in [*zip(calls(nbx.device_put(whole, gpu)), calls(whole), strict=True)] * 3:
        assert_same(on_host(jitted(*there)), function(*here))


def test_a_change_of_device_or_of_leave_to_write_is_noticed():
    def function(x):
        return x + x.flags.writeable

    jitted, x = nbx.jit(function), np.arange(4.0)
    for name in ["cuda-sim:0", "cuda-sim:1", "rocm-sim:0"] * 3:
        there = nbx.device_put(x, name)
        assert str(jitted(there).device) == name
        read_only = there[...]
        read_only._data.writeable = False
        assert_same(on_host([jitted(there), jitted(read_only)]), [x + 1, x])


def test_outside_values_are_noticed_on_a_device(gpu, monkeypatch):
    jitted, x = nbx.jit(lambda x: x * SCALE + TABLE), np.arange(6.0)
    there = nbx.device_put(x, gpu)
    for scale, table in [(2.0, x.copy()), (3.0, there + 1), (3.0, there + 2)]:
        monkeypatch.setitem(globals(), "SCALE", scale)
        monkeypatch.setitem(globals(), "TABLE", table)
        for _ in range(3):
            assert_same(on_host(jitted(there)), x * scale + on_host(table))
            table[0] += 1


def test_views_writes_and_checks_hold_on_each_call_on_a_device(gpu):
    tail, take = nbx.jit(lambda x: x[1:]), nbx.jit(lambda x, i: x[i])
    x = nbx.device_put(np.arange(4.0), gpu)
    for n in range(3):
        view = tail(x)
        view += 1
        assert take(x, nbx.device_put(np.array([n]), gpu)).item() == [0, 3, 5][n]
    with pytest.raises(IndexError):
        take(x, nbx.device_put(np.array([4]), gpu))


def test_threads_share_a_shortcut_on_a_device(gpu):
    step = nbx.jit(lambda x, n: x + n)

    def work(n):
        x = nbx.device_put(np.zeros(5, int), gpu)
        for _ in range(50):
            x = step(x, n)
        return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[50 * n] * 5 for n in range(4)]


def test_which_arguments_are_one_array(rng):
    def f(x, y, z):
        return x - 2 * y + 4 * z, y

    compiled, arrays = nbx.jit(f, target="cpu"), list(rng.random((3, 4)))
    for args in 3 * list(itertools.product(arrays, repeat=3)):
        assert_same(found := compiled(*args), f(*args))
        assert found[1] is args[1]
    assert len(compiled._shortcuts) == 5


def test_views_of_any_strides(rng):
    def views(x):
        yield from (
            x[:4].T,
            x[:4, ::-1].T,
            x[::2].T,
            x[7::-2].T,
            x[1:5].T,
            x[:5, :4],
            x[5:0:-1, 1:],
        )
        yield from (np.broadcast_to(x[0, :4], (5, 4)), unaligned(x)[:4].T)

    for f, is_quick in ((lambda x, y: x + 2 * y, True), (lambda x, y: (x, x[1:]), False)):
        for number in range(9):
            compiled = nbx.jit(f, target="cpu")
            for x in rng.random((3, 8, 5)):
                view = list(views(x))[number]
                assert_same(compiled(view, view), f(view, view))
            assert bool(compiled._shortcuts) == (is_quick and number < 8)


def test_a_failed_check_has_the_effects_before_it_once(capsys):
    @nbx.jit(target="cpu")
    def f(x, i):
        print("called")
        return x[i]

    for _ in range(3):
        assert_same(f(np.arange(3.0), np.array([2])), np.array([2.0]))
        with pytest.raises(IndexError):
            f(np.arange(3.0), np.array([3]))
    assert capsys.readouterr().out == 6 * "called\n"


@pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")
def test_a_cycle_of_too_many_shapes_mostly_finds_its_traces(monkeypatch):
    monkeypatch.setattr(sys.modules["nbx.transforms.jit"], "_MOST_KEYS", 30)
    f = nbx.jit(lambda x: x, target="cpu")
    for size in 5 * list(range(32)):
        f(np.zeros(size))
    assert f._history.traces < 2 * 32


def test_a_call_that_writes_takes_the_short_way_unless_arrays_overlap(monkeypatch):
    outside = np.arange(6.0)

    def step(u, v, where):
        outside[0] += 1
        u[where[0]] = -1
        u += v[::-1] * outside
        return u

    jitted, u, fine = nbx.jit(step), np.ones(6), np.array([2])
    jitted(np.ones(6), np.ones(6), fine)
    with monkeypatch.context() as patch:
        patch.delattr(Staged, "run")
        assert jitted(u, np.ones(6), fine) is u
    assert u.tolist() == [3, 2, 1, 4, 5, 6]
    with pytest.raises(IndexError):
        jitted(u, np.ones(6), np.array([9]))
    assert (u.tolist(), outside[0]) == ([3, 2, 1, 4, 5, 6], 2)
    for pair in (lambda x: (x[:6], x[3:]), lambda x: (outside[:], x[:6])):
        found = []
        for function in (jitted, step):
            outside[:], x = np.arange(6.0), np.arange(9.0)
            function(*pair(x), fine)
            found.append((x.tolist(), outside.tolist()))
        assert found[0] == found[1]
    outside.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jitted(np.ones(6), np.ones(6), fine)


def test_writes_and_views_of_strided_arguments_on_later_calls(rng):
    def function(x):
        x[0] += 1
        return x.T, x[1]

    jitted = nbx.jit(function)
    for layout in (lambda x: x.T, lambda x: x[::-1, 1:], lambda x: x[:, ::2]):
        for _ in range(3):
            want = (got := rng.random((4, 6))).copy()
            views = jitted(layout(got))
            assert_same(views, function(layout(want)))
            assert_same(got, want)
            assert all(np.shares_memory(x, got) for x in views)
