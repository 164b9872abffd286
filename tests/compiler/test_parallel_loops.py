"""Loops whose steps are independent run in parallel, and no others do."""

import copy
import inspect
from unittest import mock

import numba
import numpy as np
import pytest

import nbx
from benchmarks import parallel_loop_programs as programs
from benchmarks.loop_programs import PROGRAMS
from nbx.compiler import report
from nbx.compiler.loops import facts, undo
from tests.processes import python
from tests.programs import random_nests
from tests.support import assert_same


def agrees(function, args, target="cpu", scale=None):
    given, kept = copy.deepcopy(args), copy.deepcopy(args)
    got, want = nbx.jit(function, target=target)(*given), function(*kept)
    assert_same([got, *given], [want, *kept], scale=scale)


def arguments(function, scale):
    return PROGRAMS[function](np.random.default_rng(0), scale)


def verdicts(function, *args):
    """By the number of the loop's line within the function."""
    first, found = inspect.getsourcelines(function)[1], {}
    for line in str(nbx.jit(function).explain(*args)).splitlines():
        if line.startswith("The loop at"):
            place, _, verdict = line.partition(" runs ")
            found[int(place.rpartition(":")[2]) - first] = verdict
    return found


def plan_of(function, args, target="cpu"):
    return nbx.jit(function, target=target)._staged(*args).program.plan


def test_random_nests_match_python(target):
    for seed in range(30 if target == "cpu" else 8):
        random_nests.check(random_nests.Nest(seed + 100 * len(target)), target)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_random_nests_match_python_at_any_thread_count(threads):
    assert "8 passed" in python("-m", random_nests.__name__, "0", "8", NBX_NUM_THREADS=threads)


def test_three_loops_are_the_tuned_product(target):
    args = arguments(programs.matrix_product, 5000)
    kernels = nbx.jit(programs.matrix_product, target=target).lower(*args).kernels
    assert [kernel.name.partition("_")[0] for kernel in kernels] == ["matmul"]
    # Each term is a product of standard normal numbers.
    agrees(programs.matrix_product, args, target, scale=len(args[0]))


def rows_in_turn(a):
    out = np.zeros_like(a)
    for i in range(len(a)):
        level = 0.0
        for j in range(a.shape[1]):
            level = 0.5 * level + a[i, j]
            out[i, j] = level
    return out


def smoothed(u):
    out = np.zeros_like(u)
    for i in range(1, len(u) - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    return out


def recurrence(a):
    for i in range(1, len(a)):
        for j in range(1, a.shape[1]):
            a[i, j] += 0.5 * a[i - 1, j] - 0.25 * a[i, j - 1]
    return a


def launches_of(function, args, target):
    """The threads of each launch. It fails if the host would have to wait for a value."""
    plan = plan_of(function, args, target)
    calls = (plan.steps[at] for at in plan.follow(lambda _: pytest.fail("it waits")))
    return [x.kernel.tasks * x.kernel.threads for x in calls if hasattr(x, "kernel")]


@pytest.mark.parametrize("function", [rows_in_turn, smoothed])
def test_an_independent_loop_is_a_grid(gpu, rng, function):
    args = (rng.random((300, 70)),)
    launches = launches_of(function, args, gpu)
    assert len(launches) <= 6
    assert max(launches) >= 300
    agrees(function, args, gpu)


def test_a_sequential_nest_is_one_launch(gpu, rng):
    args = (rng.random((200, 130)),)
    kernels = nbx.jit(recurrence, target=gpu).lower(*args).kernels
    assert [kernel.name for kernel in kernels if kernel.name != "map"] == ["loop"]
    assert len(launches_of(recurrence, args, gpu)) <= 3
    agrees(recurrence, args, gpu)


def test_the_host_does_not_wait_between_the_steps_of_a_time_loop(gpu, rng):
    few, many = (
        launches_of(programs.heat_by_cells, (rng.random((300, 300)), n), gpu) for n in (40, 80)
    )
    assert 1.8 * len(few) < len(many) < 2 * len(few)
    agrees(programs.heat_by_cells, (rng.random((120, 120)), 4), gpu)


def shifted(x):
    for i in numba.prange(1, len(x)):
        before = x[i - 1]
        x[i] = before + 1
    return x


def test_a_dependence_keeps_even_prange_in_order():
    x, first = np.zeros(100_000), inspect.getsourcelines(shifted)[1]
    assert verdicts(shifted, x) == {
        1: f"in order: line {first + 2} reads an element that line {first + 3} may have written "
        "in an earlier step."
    }
    agrees(shifted, (x,))


def test_explain_tells_of_each_loop(rng):
    found = verdicts(rows_in_turn, rng.random((300, 300)))
    assert found[2].startswith("in parallel")
    assert "reads a value that" in found[4]


def lowest(x, best):
    place = -1
    for i in range(len(x)):
        if x[i] < best:
            best, place = x[i], i
    return np.array([best, place, np.signbit(best)])


@pytest.mark.parametrize("start", [np.inf, np.nan, 0.0])
def test_a_search_skips_nan_and_keeps_the_first_of_equals(rng, target, start):
    x = rng.choice([np.nan, 0.0, -0.0, 1.0, np.inf], 1000)
    assert verdicts(lowest, x, np.float64(start))[2].startswith("in parallel")
    agrees(lowest, (x, np.float64(start)), target)


def nearest_unseen(x, seen):
    place, best = -1, x.max()
    for i in range(len(x)):
        if not seen[i] and x[i] < best:
            place, best = i, x[i]
    return np.array([place, best])


def highest_seen(x, seen):
    best = x[0]
    for i in range(len(x)):
        if not seen[i]:
            continue
        best = max(best, x[i])
    return best


@pytest.mark.parametrize("function", [nearest_unseen, highest_seen])
@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_a_search_may_skip_steps(rng, target, function, dtype):
    args = rng.integers(-99, 99, 300).astype(dtype), rng.random(300) < 0.3
    assert verdicts(function, *args)[2].startswith("in parallel")
    agrees(function, args, target)


def rolling_highest(x):
    out = np.empty(len(x) - 40)
    for i in range(len(out)):
        best = x[i]
        for k in range(1, 40):
            best = max(best, x[i + k])
        out[i] = best
    return np.array([out, np.signbit(out)])


def test_a_short_search_is_written_out_in_order(rng):
    x = rng.choice([np.nan, 0.0, -0.0, -1.0], 500)
    assert "reduce" not in nbx.jit(rolling_highest).lower(x).as_text("optimised")
    agrees(rolling_highest, (x,))


def averaged_down(x, levels):
    for level in range(len(x) - 1, len(x) - levels, -1):
        for j in range(level):
            x[j] = 0.5 * (x[j] + x[j + 1])
    return x


def shifted_rows(a):
    for i in range(len(a) - 1):
        level = 0.0
        for j in range(a.shape[1]):
            level = 0.5 * level + a[i + 1, j]
            a[i, j] = level
    return a


def test_steps_that_read_ahead_of_their_writes_go_on_vectors_and_not_threads(rng, target):
    args = rng.random(150), 100
    assert verdicts(averaged_down, *args)[2].endswith("array operations.")
    agrees(averaged_down, args, target)
    assert "may have read in an earlier step" in verdicts(shifted_rows, rng.random((600, 600)))[1]
    agrees(shifted_rows, (rng.random((70, 70)),), target)


def swept(a, shift):
    for i in range(1, len(a)):
        a[i, shift:] = 0.5 * a[i, : a.shape[1] - shift] + a[i - 1, shift:]
    return a


@pytest.mark.parametrize("shift", [0, 1])
def test_a_row_is_set_aside_only_if_its_update_would_spoil_it(rng, target, shift):
    args = rng.random((200, 100)), shift
    assert (f": f64[{100 - shift}]" in nbx.jit(swept).lower(*args).as_text("loops")) == bool(shift)
    agrees(swept, args, target)


def fixed_points(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        old = 1.0
        for _ in range(90):
            new = 0.5 * (old + x[i] / old)
            if abs(new - old) < 1e-9:
                break
            old = new
        out[i] = new
    return out


def last_above(x):
    out, found = np.empty_like(x), 0.0
    for i in range(len(x)):
        for k in range(int(3 * x[i])):
            found = k + x[i]
        out[i] = found
    return out


def test_what_an_inner_loop_is_sure_to_set_does_not_pass_between_steps(rng, target):
    args = (rng.random(300),)
    assert verdicts(fixed_points, *args)[2].startswith("in parallel")
    agrees(fixed_points, args, target)
    agrees(last_above, args, target)


def pulls(points, work):
    out = np.zeros_like(points)
    for i in range(len(points)):
        for k in range(3):
            work[k] = points[i, k] - points[0, k]
        out[i] = work[:3] / (1 + work @ work)
    return out


@pytest.mark.parametrize("size", [3, 4])
def test_a_work_array_that_each_step_fills_is_private(rng, target, size):
    args = rng.random((200, 3)), rng.random(size)
    assert verdicts(pulls, *args)[2].startswith("in parallel") == (size == 3)
    agrees(pulls, args, target)


def test_vectors_of_long_integers_round_as_scalars_do(rng):
    x = rng.integers(-(2**63), 2**63, 4000) >> rng.integers(0, 64, 4000)
    x[:6] = -(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 3, 0, -1
    assert nbx.jit(lambda x: x.astype(float))(x).tobytes() == x.astype(float).tobytes()


def looked_up(table, places):
    out = np.zeros(len(places))
    for i in range(len(places)):
        assert places[i] != 7
        out[i] = table[places[i]]
    return out


@pytest.mark.parametrize(
    ("first", "second", "error"), [(7, 99, AssertionError), (99, 7, IndexError)]
)
def test_the_error_of_the_earliest_step_is_raised(target, first, second, error):
    places = np.zeros(5000, int)
    places[[1234, 4321]] = first, second
    assert verdicts(looked_up, np.ones(9), places)[2].startswith("in parallel")
    with pytest.raises(error):
        nbx.jit(looked_up, target=target)(np.ones(9), places)


def test_terms_take_no_more_memory_than_the_arrays():
    for function in (programs.gravity, programs.kernel_density, programs.nearest_centre):
        args = arguments(function, 10**7)
        held = report.temporary_bytes(plan_of(function, args))
        assert held <= 4 * sum(x.nbytes for x in args)


def poke(v, places):
    v[places[0]] = 1.0


def chase(v, at, steps):
    at = at[0]
    for _ in range(steps):
        v[at] += 1
        if v[at] > 2:
            v[at - 1] = -v[at]
        at = at * 3 + 1


@pytest.mark.parametrize(("function", "rest"), [(poke, ()), (chase, (200,))])
def test_a_few_checked_writes_copy_nothing(function, rest):
    plan = plan_of(function, (np.zeros(10**7), np.array([5]), *rest))
    assert max(kernel.work for kernel in plan.kernels if kernel.name == "map") < 10**5


def scatter_until_it_fails(v, places):
    for at in places:
        v[at] += 1
        if v[at] > 1.5:
            v[at - 1] = -v[at]
    return 0


def test_a_failure_puts_back_what_a_loop_has_written(rng, target):
    v = rng.random(3 * 2**14 + 100)
    places = rng.choice([0, 511, 512, len(v) - 1, len(v) - 101, len(v) - 300], 150)
    with (
        mock.patch.object(undo, "_LARGE", len(v)),
        mock.patch.object(undo, "_with_undo", wraps=undo._with_undo) as spy,
    ):
        agrees(scatter_until_it_fails, (v, places), target)
        before, places[100] = v.copy(), len(v)
        with pytest.raises(IndexError):
            nbx.jit(scatter_until_it_fails, target=target)(v, places)
    assert spy.called
    np.testing.assert_array_equal(v, before)


def test_strips_of_a_histogram_have_counts_of_their_own(rng, target):
    args = rng.standard_normal(20_000), 16
    assert "steps" in [kernel.name for kernel in plan_of(programs.histogram, args, target).kernels]
    agrees(programs.histogram, args, target)


def pairs_of(x):
    counts = np.zeros((5, 5), x.dtype)
    for row in x:
        for j in range(len(row) - 1):
            counts[row[j], row[j + 1]] += 1
        np.add.at(counts, (row[0], 0), 2)
    return counts


def test_counts_at_indices_from_either_end(rng, target):
    x = rng.integers(-5, 5, (100, 300))
    assert verdicts(pairs_of, x)[2].startswith("in parallel")
    agrees(pairs_of, (x,), target)
    for wrong in (5, -6):
        x[70, 9] = wrong
        with pytest.raises(IndexError):
            nbx.jit(pairs_of, target=target)(x)


def driven(x):
    level = 0.0
    for i in range(len(x)):
        level = 0.9 * level + np.exp(-(x[i] ** 2)) * np.sin(x[i])
        x[i] = level
    return level


def test_what_needs_no_state_is_worked_out_on_vectors(rng):
    x = rng.standard_normal(3000)
    assert "lanes(" in nbx.jit(driven).lower(x).as_text("loops")
    agrees(driven, (x,), scale=4)  # No term is above 0.4, and their weights add up to 10.


def improves(x, best):
    is_better = False
    for i in range(len(x)):
        if x[i] < best:
            best, is_better = x[i], True
    return np.array([best, is_better])


@pytest.mark.parametrize("best", [-1.0, 0.5])
def test_a_flag_that_a_search_sets_is_part_of_the_search(rng, target, best):
    args = rng.random(200), np.float64(best)
    assert verdicts(improves, *args)[2].startswith("in parallel")
    agrees(improves, args, target)


def counted_twice_over(x, y, marks, table, places):
    count = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            marks[0, i] = 1
            if y[i] > 0:
                marks[1, i] = table[places[i]]
                count += 1
    return count


def test_a_branch_in_a_branch_needs_both_tests(rng, target):
    x, y = rng.standard_normal((2, 200))
    places = np.where(x > 0, 1, 99)
    agrees(counted_twice_over, (x, y, np.zeros((2, 200)), np.arange(3.0), places), target)


def accepted(a, times):
    a = a.copy()
    for i in range(len(times)):
        trial = a.copy()
        trial[0] += 1
        for _ in range(times[i]):
            a = trial
    return a


def test_an_inner_loop_may_replace_an_array_with_its_copy(rng):
    agrees(accepted, (rng.random(200), rng.integers(0, 2, 200)))


def summed_up_to(x, ends):
    total, i = 0.0, 0
    while i <= ends[1]:
        total += x[ends[0] + i]
        i += 1
    return total


def filled_up_to(x, ends):
    last = np.maximum(ends[1], 0)
    for i in range(len(x)):
        x[i] = 7
        if i < last:
            continue
        break
    return 0


def test_a_count_past_64_bits_does_not_wrap(rng):
    for last in (-(2**63), 0, 50):
        agrees(summed_up_to, (rng.random(200), np.array([3, last])))
    args = rng.random(200), np.array([3, 2**63 - 1])
    agrees(filled_up_to, args)
    with pytest.raises(IndexError):
        nbx.jit(summed_up_to)(*args)


def total_of(x, steps, total):
    for i in range(steps):
        total += x[i]
    return total


def test_a_float16_total_rounds_at_every_step():
    x = np.ones(5000, np.float16)
    assert nbx.jit(lambda x: total_of(x, 5000, np.float16(0)))(x) == 2048


def test_a_very_long_loop_ends_at_its_first_failure():
    for function in (
        lambda x: total_of(x, 10**14, 0.0),
        lambda x: nbx.fori_loop(0, 10**14, lambda i, total: total + x[i], 0.0),
    ):
        with pytest.raises(IndexError):
            nbx.jit(function)(np.ones(200))


def written(*lines):
    space = {"np": np}
    exec("\n    ".join(["def function(x, k):", *lines]), space)
    return space["function"]


@pytest.mark.parametrize("depth", [facts._DEPTH, 2])
def test_checks_are_hoisted_once_however_many_and_however_hard_to_prove(rng, depth):
    reads = " + ".join(f"x[k[{n}] + i]" for n in range(14))
    function = written("s = 0.0", f"for i in range(k[14] + 50): s += {reads}", "return s")
    with mock.patch.object(facts.Facts.proves, "__defaults__", (depth,)):
        agrees(function, (rng.random(200), rng.integers(0, 50, 15)))


def test_long_chains_of_arithmetic_before_a_loop(rng):
    chain = ["t = t + x[1]; n = n + k[1]; m = np.minimum(m, n)"] * 400
    loop = "for i in range(200): t = x[m + i] + t; x[n + i] = 1"
    function = written("t, n, m = x[0], k[0], k[0]", *chain, loop, "return t")
    agrees(function, (rng.random(200), np.zeros(2, int)))
