"""Python's own loops and branches, beside the same code run by Python."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import types

import numba
import numpy as np
import pytest

import nbx
from benchmarks import loops as benchmark
from nbx.tracing.flow import paths
from tests import plain
from tests.programs import random_loops
from tests.support import assert_same, collected, each, random, without_fallback

JOINED, OTHERS = [], []
joined, other = collected(JOINED), collected(OTHERS)
"""The first kind must compile with no unrolling and no second path. The other may do either."""

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Tracker:
    level: float = 0.0
    rises: int = 0

    def see(self, value):
        if value <= self.level:
            return False
        self.level, self.rises = value, self.rises + 1
        return True


class Damped(Tracker):
    def see(self, value):
        return super().see(value / 2 if value > 1 else value)


@joined
def many_tests_in_a_row(x):
    count = 0
    for n in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11):
        if (x[n] > 0 and not x[n + 1] > 0) or x[n] < -1:
            count += n
    return count, np.tanh(x[0] if x[1] > 0 else x[2] if -1 < x[3] < 1 else x[4])


@joined
def while_on_the_data(x):
    steps = 0
    while x.sum() < 100:
        x = x + 1
        steps += 1
        if steps % 3:
            continue
        x = x * 1.01
    return x, steps


@joined
def break_and_else(x):
    for i, value in enumerate(x):  # noqa: B007
        if value > 2.2:
            break
    else:
        i = -1
    return i


@joined
def return_from_two_loops(x):
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < 0.002:
                return Point(i, j)
    return Point(-1, -1)


@joined
def every_kind_of_sequence(x):
    total = 0
    for k, (a, b) in enumerate(zip(x, reversed(x), strict=True), 3):
        total += k * a - b
    for i, j in np.ndindex(5, 8):
        total += x.reshape(5, 8)[i, j] * j
    for i, j in itertools.product(range(2, 9, 3), range(4)):
        total -= x[i * j]
    for i in numba.prange(5):
        for j in numba.prange(8):
            x[8 * i + j] += total
    for i in range(x.argmax(), x.argmin(), 1 + int(x[0] > 0) - 3 * int(x[1] > 0)):
        total += i
    return total


@joined
def attributes_and_methods(x):
    tracker, last = Damped(), -1
    for i in range(len(x)):
        if tracker.see(x[i]):
            last = i
    return tracker.level, tracker.rises, last


@joined
def items_and_closures(x):
    sums, count = {"up": 0.0, "down": [0.0]}, 0

    def note(value):
        nonlocal count
        if value > 0:
            sums["up"] += value
            count += 1
        else:
            sums["down"][0] -= value

    for value in x:
        note(value)
    return sums, count


@joined
def buffers_that_swap(x):
    a, b, c = x[:13], x[13:26], x[26:39]
    for _ in range(50):
        c[1:-1] = (a[2:] + b[:-2]) / 2
        a, b, c = b, c, a
    a[0] = 7
    return a + 0


@joined
def buffers_that_swap_until_done(x):
    old, new = x.copy(), x.copy()
    while True:
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
        if abs(old - new).max() < 0.02:
            return old


@joined
def arguments_that_swap_as_the_data_decides(x):
    a, b = x[:20], x[20:]
    while a[0] + b[0] < 9:
        b[:] = np.maximum(a, b) + 1
        for i in range(20):
            if a[i] > 1:
                a, b = b, a
            b[i] += 0.5
        a, b = b, a
    a[3] = 0
    return a + 0


@joined
def lists_that_grow(x):
    states, pairs, state = [x[:3] * 1], [], x[:3]
    for value in x:
        state = state * 0.5 + value
        states.append(state)
        for k in range(9):
            pairs.append((k, value))
    return np.stack(states, axis=1), np.array(pairs[-4:]), len(pairs)


@joined
def first_set_in_the_loop(x):
    for i in range(len(x)):
        doubled = 2 * x[i]
        if i == x.argmax():
            peak = doubled
    return i, doubled, peak


@joined
def state_that_changes_type(x):
    total, best, pair = 0, None, [0.0, 1.0]
    for row in x.reshape(20, 2):
        total = total + row
        if best is None or row[0] > best:
            best = row[0]
        pair = [pair[1], pair[0] + row[1]]
    return total, best, pair


@joined
def comprehensions(x):
    n = x.argmax()
    table = np.array([[a * b for a in x[:12]] for b in x])
    found = any(v > 2 for v in x), all(v > -2 for v in x)
    return table, found, sum(x[k] for k in range(n) if x[k] > 0), max(abs(v) for v in x)


@joined
def flags_and_membership(x):
    seen = False
    for value in x:
        seen = bool(seen or value > 2.3)
    return 1 if seen is True else 2, x.argmax() % 5 in (1, 3), not seen


@joined
def within_errstate(x):
    with np.errstate(divide="ignore"):
        for i in range(len(x)):
            assert x[i] < 9
            x[i] = 1 / x[i] if x[i] > 0 else math.exp(x[i])


@joined
def slices_of_any_length(x):
    k, a = x.argmax(), x.reshape(2, 20)
    head, tail = x[:k], x[k:]
    x[k // 2 : k] *= 2
    a[:, k % 20 :] = a[::-1, k % 20 :] - 1
    v = tail - tail.mean()
    v[0] += np.linalg.norm(v)
    return (
        head.sum(),
        len(head),
        v @ tail,
        tail.argmin(),
        a[:, : k % 20] @ x[: k % 20],
        v[::-2].max(),
    )


@joined
def slices_from_either_end(x):
    total = 0
    for i in range(-45, 45):
        total += x[i::-2].sum() + x[-i:i:3].sum() + len(x[i:5:-1])
    for i in range(1, 39):
        x[i:] = x[i - 1 : -1] * 0.5 + 1
    return total


@joined
def windows_that_pass_the_end(x):
    total = 0.0
    for i in (abs(x) * 30).astype(int):
        total += x[i : i + 4].sum()
    return total


@joined
def caught_errors(x):
    total, misses = 0.0, 0
    for value in x:
        try:
            total += 1
            total += x[int(value * 30)]
            x[0] = math.sqrt(value + 1)
            if value > 1:
                raise KeyError
        except IndexError:
            misses += 1
        except (ValueError, KeyError):
            continue
        total *= 0.5
    return total, misses


def checked_root(value):
    assert value > 0
    return value**0.5


@joined
def caught_from_a_helper(x):
    for i in range(len(x)):
        try:
            x[i] = checked_root(x[i])
        except AssertionError:
            if x[i] < -2:
                break
        finally:
            x[0] += 1


@joined
def caught_singular_matrix(x):
    try:
        return np.linalg.solve(np.diag(np.maximum(x[:2], 0)), x[2:4])
    except np.linalg.LinAlgError:
        return np.zeros(2)


@other
def layers_and_dicts(x):
    layers = [np.sin, np.cos, abs] * 4
    gains = {f"gain {i}": i / 10 for i in range(12)}
    for i in range(12):
        x = layers[i](x) * gains.get(f"gain {i}", 0)
    return x


@other
def a_shape_that_grows(x):
    y = x[:1]
    for i in range(12):
        y = np.concatenate([y, x[i : i + 1] + y[-1]])
    return y


@other
def a_size_from_a_branch(x):
    n, function = (2, np.sin) if x[0] > 0 else (3, np.cos)
    return function(np.arange(n) * x[1]).sum()


@other
def a_size_from_a_loop(x):
    n = 0
    for i in range(20):
        n += i % 3
        x = x * 1.01
    return x[:n]


@other
def ints_past_64_bits(x):
    total, factorial = 0.0, 1
    for i in range(1, 30):
        factorial *= i
        total += x[0] ** i / factorial + 2 ** (3 - i)
    return total


@other
def a_list_that_is_read(x):
    y = [x[0]]
    for value in x:
        y.append(y[-1] / 2 + value)
    return np.array(y)


@other
def an_alias_for_some_data(x):
    y = np.zeros(40)
    z = x if x[0] > 0 else y
    z[1] = 5
    return y, z is y


@other
def an_array_that_is_appended_and_then_written(x):
    history, state = [], x[:2].copy()
    for value in x:
        state += value
        history.append(state)
        state = state if value is None else state[:]
    return np.array(history)


@other
def a_best_that_is_written_later(x):
    best = trial = x[:3].copy()
    for i in range(6):
        trial[0] += 1
        if x[i] > 0:
            best = trial
        else:
            trial = trial * 2
    return best + 0, trial + 0


@other
def a_ragged_last_block(x):
    return np.array([x[i : i + 3].max() for i in range(0, 40, 3)])


@other
def an_iterator_with_a_name(x):
    items = enumerate(x[:6])
    for _, value in items:
        if value > 0.5:
            break
    return sum(i for i, _ in items)


@other
def a_python_number_beside_a_narrower_array(x):
    gain = 0.1 if x[0] > 0 else x[1]
    return (gain * x.astype(np.float32)).astype(float), isinstance(gain, np.generic)


@other
def a_generator_and_a_manager(x):
    def halves(value):
        for _ in range(3):
            value = value / 2
            yield value if value > 0 else -value

    with contextlib.suppress(IndexError):
        for i in range(50):
            x[i] += 1
    match x.ndim:
        case 1:
            return sum(halves(x[0]))


@functools.singledispatch
def weight(value):
    return 1.0


weight.register(int, lambda value: 2.0)


@other
def a_joined_int_as_a_type_a_key_and_text(x):
    k = 1 if x[0] > 0 else 2
    return x * weight(k) + {"1": 3.0, "2": 4.0}.get(str(k), 0) + {1: 5.0}.get(k, 0)


@other
def the_type_of_a_joined_number(x):
    k = 1 if x[0] > 0 else float(x[1])
    return x * isinstance(k + 1, int)


@other
def deep_recursion(x):
    def down(n):
        return x if n == 0 else down(n - 1) + 1

    return down(250)


@other
def a_list_of_views_and_of_one_array_twice(x):
    rows, twice = [], []
    for i, row in enumerate(x.reshape(20, 2)):
        rows.append(row)
        twice += [row * i] * 2
    x *= 2
    rows[3][0] = twice[2][0] = 7
    return np.array(rows), np.array(twice)


@other
def a_helper_that_writes_and_then_fails(x):
    def take(i):
        x[1] += 1
        return x[i]

    total = 0
    for i in range(50):
        try:
            total += take(i)
        except IndexError:
            total -= 1
    return total


@other
def a_variable_that_may_be_unset(x):
    if x[0] > 0:
        y = x[1]
    try:
        return y
    except UnboundLocalError:
        return x[2]


def compare(function, compiled, x, transform=lambda f: f):
    """A sum has a standard normal term for each element, which one program weights by its place."""
    scale = x.shape[-1] * (24 if function is every_kind_of_sequence else 1)
    given, expected = x.copy(), x.copy()
    got, want = compiled(given), transform(function)(expected)
    assert_same(*(plain.as_floats(pair) for pair in ((got, given), (want, expected))), scale=scale)


@pytest.fixture
def strictly(monkeypatch):
    """Short loops are rolled too, and no test may split the function."""
    monkeypatch.setattr(paths, "MOST_PATHS", 1)
    monkeypatch.setattr("nbx.tracing.trace.MOST_NODES", 4000)
    with random_loops.eager():
        yield


@pytest.mark.slow_on("rocm-sim")
@each(*JOINED)
def test_under_jit(function, target, rng, strictly):
    compiled = nbx.jit(function, target=target)
    for x in random(rng, (8 if target == "cpu" else 2, 40)):
        compare(function, compiled, x)


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
@each(*JOINED)
def test_under_vmap(function, target, rng, strictly):
    compiled = nbx.jit(nbx.vmap(function), target=target)
    compare(function, compiled, random(rng, (9, 40)), plain.vmap)


@each(*OTHERS)
def test_what_python_must_see_gives_the_same_answer(function, rng):
    compiled = nbx.jit(function)
    with random_loops.eager():
        for x in random(rng, (6, 40)):
            compare(function, compiled, x)


# Its terms are phases of up to 30 radians. Python's own result is up to 31 ulp from the true one.
LARGEST_TERMS = {"film_reflectance": 30}


@pytest.mark.slow_on("rocm-sim")
@each(*benchmark.PROGRAMS)
def test_whole_programs(function, target, rng):
    """Results are long sums, so as in `assert_sum` they are held to 16 ulp of their usual size."""
    args = benchmark.PROGRAMS[function](rng, 2000 if target == "cpu" else 400)
    compiled = nbx.jit(function, target=target)
    for got, want in zip(*(benchmark.call(f, args)[1] for f in (compiled, function)), strict=True):
        largest = abs(want[np.isfinite(want)]).max(initial=LARGEST_TERMS.get(function.__name__, 0))
        assert_same(got, want, ulps=16, scale=min(float(largest), 2048))


@pytest.mark.slow
@each(*benchmark.PROGRAMS)
def test_more_trips_make_no_more_kernels(function, rng):
    compiled = nbx.jit(function)
    for scale in (10_000, 100_000):
        assert len(compiled.lower(*benchmark.PROGRAMS[function](rng, scale)).kernels) < 50


@pytest.mark.may_fall_back
@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs(first):
    """A few are refused, such as one whose list has a length that depends on the data."""
    programs = map(random_loops.Program, range(first, first + 10))
    assert sum(map(random_loops.check, programs)) >= 7


@pytest.mark.slow
@pytest.mark.may_fall_back
@pytest.mark.parametrize("first", range(0, 400, 20))
def test_many_random_programs(first, target):
    programs = map(random_loops.Program, range(first, first + 20))
    assert sum(random_loops.check(program, target) for program in programs) > 12


# Derivatives


def recurrence(x):
    y, state = np.zeros(len(x)), 0
    for i in range(len(x)):
        state = 0.5 * state + (np.sqrt(x[i]) if x[i] > 0 else x[i] ** 2)
        y[i] = state * y[i - 1] + 0.1
    return y.sum()


def stops_early(x):
    total = 1.0
    for value in x:
        if value > 1.2:
            break
        total = np.sin(total) + value
    return total


def triangular(x):
    y = x * 1
    for i in range(len(x)):
        y[i] -= 0.1 * y[:i] @ x[:i]
        for j in range(i // 8):
            y[j] *= 0.9
    return y @ y


def counted_while(x):
    step = 0
    while step < 30 and x[0] < 3:
        x, step = x + 0.1 * np.cos(x[::-1]), step + 1
    return x @ x


@each(recurrence, stops_early, triangular, counted_while)
def test_derivatives(function, rng):
    x, direction = random(rng, (2, 24))
    want = (function(x + 1e-6 * direction) - function(x - 1e-6 * direction)) / 2e-6
    with random_loops.eager():
        np.testing.assert_allclose(nbx.grad(function)(x) @ direction, want, 1e-6)
        np.testing.assert_allclose(nbx.jvp(function, (x,), (direction,))[1], want, 1e-6)


def newton_root(a):
    root = a
    while abs(root * root - a) > 1e-13:
        root = (root + a / root) / 2
    return root


def test_a_while_on_the_data_has_derivatives():
    slope = nbx.jvp(newton_root, (np.float64(4),), (np.float64(1),))[1]
    assert abs(slope - 0.25) < 1e-13  # The iteration stops short of its limit.
    assert_same(nbx.grad(newton_root)(np.array(4.0)), slope)


# Errors


def fails_at(x):
    for i in range(len(x)):
        x[i] = 0
        if i == 700:
            raise ValueError("far enough")


def never_set(x):
    for value in x:
        if value > 1:
            found = value
    return found


def collects(x):
    kept = []
    for i in range(x.argmax()):
        kept.append(x[i])
    return np.array(kept)


def shrinks(x):
    while x[0] > 0:
        x = x[1:] - 1 if len(x) > 1 else x
    return x


def may_write_its_argument(x):
    y = x
    while y[0] < 900:
        y[1] += 1
        y = y + 1 if y[1] % 2 else y


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (fails_at, ValueError, "far enough"),
        (lambda x: sum(x[2 * i] for i in range(len(x))), IndexError, r"size 1000.*x\[2 \* i\]"),
        (never_set, UnboundLocalError, "'found'.*return found"),
        (lambda x: x[: x.argmax()].max(), ValueError, "empty slice"),
        (lambda x: x[: x.argmax() + 2] @ x[x.argmax() :], ValueError, "different lengths"),
        (lambda x: list(x[: x.argmax()]), TypeError, "length of this array depends on the data"),
        (collects, TypeError, "appends to `kept` depends on the data; write into an array"),
        (shrinks, TypeError, r"`x` is an array f64\[\d+\] on one path"),
        (may_write_its_argument, TypeError, "give one of the two a copy"),
    ],
)
def test_errors(function, error, words):
    x = np.ones(1000)
    with pytest.raises(error, match=f"(?s){words}"):
        without_fallback(function)(x)
    assert x.all()


def test_an_error_under_vmap_names_the_element(target):
    x = np.ones((4, 5, 3))
    x[2, 3, 1] = -1
    roots = nbx.vmap(nbx.vmap(lambda row: sum(checked_root(v) for v in row)))
    with pytest.raises(AssertionError, match=r"element \[2, 3\]"):
        nbx.jit(roots, target=target)(x)


def test_effects_in_a_loop_happen_once_for_each_step(capsys):
    state, numbers = types.SimpleNamespace(steps=0), iter(range(100))

    def function(x):
        for _ in range(50):
            x = x + next(numbers)
        for _ in range(50):
            state.steps += 1
            x = x * 1
        for i in range(50):
            x = x * 1
            print(i)
        return x

    assert nbx.jit(function)(np.zeros(1)) == sum(range(50))
    assert (state.steps, capsys.readouterr().out.split()) == (50, list(map(str, range(50))))


def test_paths_agree_once_a_scalar_is_fixed():
    def function(x, n):
        count = 0
        for i in range(300):
            count += (i + n) % 2
        first, second = (len([*filter(None, [test])]) for test in (count > 200, x[0] > 0))
        return x[:n] + first + 2 * second

    compiled = nbx.jit(function)
    for x in (np.ones(3), -np.ones(3)):
        assert_same(compiled(x, 2), function(x, 2))


def test_a_newer_python_runs_functions_whole(monkeypatch):
    monkeypatch.setattr("nbx.tracing.frame.basic_blocks._NEWEST_PYTHON", (3, 0))

    def function(x):
        for i in range(300):
            x[i] += x[i - 1]
        return x[-1] if x[0] > 0 else x[1]

    compiled = nbx.jit(function)
    assert len(compiled.lower(np.ones(300)).kernels) > 100
    assert compiled(np.ones(300)) == 301


def escape_time(c):
    z = 0j
    for n in range(100):
        z = z * z + c
        if abs(z) > 2:
            return n
    return 100


def test_a_mapped_loop_that_may_stop_early_is_not_unrolled(rng):
    points = rng.uniform(-1, 1, 50) + 1j * rng.uniform(-1, 1, 50)
    mapped = nbx.jit(nbx.vmap(escape_time))
    assert mapped.lower(points).as_text("graph").count("absolute") < 5
    assert_same(mapped(points), np.array([escape_time(c) for c in points]))
