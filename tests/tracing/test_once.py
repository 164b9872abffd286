"""Each change is made once, where a path undoes it or Python takes over from the program."""

import collections
import functools
import math
import types

import numpy as np
import pytest

import nbx

X = np.array([2.0, -3.0, 5.0])


@pytest.mark.may_fall_back
@pytest.mark.parametrize("take", ["".join, lambda items: next(map(str.upper, items))])
def test_items_are_taken_once_before_python_takes_over(take):
    items = iter("abc")
    assert nbx.jit(lambda x: (take(items), math.fsum(x)))(np.ones(2)) == (take(iter("abc")), 2)


@pytest.mark.may_fall_back
def test_a_path_that_puts_a_list_back_as_it_was():
    def run(transform):
        stack = [1.0]

        @transform
        def step(x):
            stack.append(2.0)
            if x[0] > 0:
                stack.pop()
            return len(stack)

        return [step(np.array([v])) for v in (1.0, -1.0, 1.0)], stack

    assert run(nbx.jit) == run(lambda f: f)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "change", [lambda f: f.register(int, lambda _: 2), lambda f: functools.update_wrapper(f, len)]
)
def test_a_function_changes_only_on_the_path_taken(change):
    def run(transform):
        kept = functools.singledispatch(lambda _: 1)

        @transform
        def step(x):
            if x[0] > 0:
                change(kept)

        for v in (-1.0, 1.0):
            step(np.array([v]))
            yield kept(0), kept.__name__

    assert list(run(nbx.jit)) == list(run(lambda f: f))


@pytest.mark.may_fall_back
def test_a_loop_may_put_a_container_back_as_it_was():
    def run(transform):
        turns = ["a", "b", "c"]

        @transform
        def step(x):
            for _ in range(70):
                turns.append(turns.pop(0))
                x = x + ord(turns[0])
            return x

        return step(X).tolist(), turns

    assert run(nbx.jit) == run(lambda f: f)


@pytest.mark.may_fall_back
def test_the_global_generator_is_seeded_once_before_python_takes_over():
    def draw(x):
        np.random.seed(5)
        return np.random.rand(), math.fsum(x), np.random.rand()

    assert nbx.jit(draw)(X) == draw(X)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "nested", [lambda f, x: nbx.jit(f)(x), lambda f, x: nbx.cond(x[0] > 0, f, abs, x)]
)
def test_a_nested_call_appends_once_before_python_takes_over(nested):
    seen = []

    def note(x):
        seen.append(1)
        return x

    @nbx.jit
    def step(x):
        if x[0] > 0:
            nested(note, x)
        return math.fsum(x) if x[0] > 0 else 0.0

    assert [step(x) for x in (-X, X, X)] == [0, 4, 4]
    assert seen == [1, 1]


@pytest.mark.may_fall_back
@pytest.mark.parametrize("make", [list, lambda: collections.deque(maxlen=3)])
def test_a_list_is_extended_once_before_python_takes_over(make):
    def run(transform):
        seen = make()

        @transform
        def step(x):
            if x[0] > 0:
                seen.extend([x[0], x[1]])
            return math.fsum(x) if x[0] > 2 else 0.0

        return [(step(x), list(seen)) for x in (X, 2 * X, -X, 3 * X)]

    assert run(nbx.jit) == run(lambda f: f)


@pytest.mark.may_fall_back
def test_an_error_keeps_a_change_that_would_have_been_undone():
    stages = []

    @nbx.jit
    def look_up(x, k):
        stages.append("lookup")
        found = x[k]
        stages.pop()
        return found

    assert (look_up(X, np.array(1)), stages) == (-3, [])
    with pytest.raises(IndexError):
        look_up(X, np.array(7))
    assert stages == ["lookup"]


@pytest.mark.may_fall_back
def test_an_effect_in_a_try_on_one_of_several_paths():
    kept = types.SimpleNamespace(history=[], misses=0, tries=0, seen=set())

    def attempt(x):
        try:
            kept.history.append(x[int(x[1])])
        except IndexError:
            kept.misses += 1
        finally:
            kept.tries += 1

    @nbx.jit
    def step(x):
        if x[0] > 0:
            kept.seen.add(1)
        elif x[1] > 0:
            attempt(x)

    step(np.array([-1.0, 1, 1]))
    assert (kept.history, kept.misses, kept.tries) == ([1], 0, 1)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("first", [-1.0, 5.0])
def test_an_argument_that_is_changed_before_an_error(first):
    @nbx.jit
    def step(x, log):
        log.insert(0, "begun")
        if x[0] < 0:
            raise IndexError
        found = x[int(x[0])]
        log.pop(0)
        return found

    with pytest.raises(IndexError):
        step(np.array([first]), log := ["old"])
    assert log == ["begun", "old"]


@pytest.mark.may_fall_back
def test_a_draw_is_made_once_where_an_argument_is_changed():
    def run(transform):
        kept = types.SimpleNamespace(rng=np.random.default_rng(0))

        @transform
        def step(x, items):
            items.reverse()
            return x + kept.rng.integers(50)

        items = [1.0, 2.0]
        return [step(1.0, items) for _ in range(3)]

    assert run(nbx.jit) == run(lambda f: f)


@pytest.mark.may_fall_back
def test_a_branch_changes_the_arguments_of_an_error():
    def function(x):
        error = ValueError(1)
        if x[0] > 0:
            error.args += (2,)
        return error.args

    compiled = nbx.jit(function)
    assert [compiled(np.array([v])) for v in (-1.0, 1.0)] == [(1,), (1, 2)]
