"""A new batch size gets, without a trace, just what a trace of its own would give."""

import collections
import dataclasses
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbx
from nbx.transforms import shortcut
from nbx.transforms.symbolic import Pinned, Record
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")

WEIGHTS = np.arange(12.0).reshape(4, 3)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def escape(z):
    return nbx.while_loop(lambda y: y < 9, lambda y: y * y + 1, z.sum())


def rows(rng, count, *shape):
    return rng.integers(0, 9, (count, *shape)).astype(float)


def table_of(jitted, *args):
    """The machine code and the numbers with which its shortcut runs a call."""
    (run,) = jitted._shortcuts[shortcut.signature(args)].take.__defaults__
    table = run.__closure__[run.__code__.co_freevars.index("fill")].cell_contents.__self__
    return table.numbers


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (softmax, (100,)),
        (lambda x: 2 * x + 1, ()),
        (lambda x: {"y": (x[:, 0] / x.shape[-1], x.reshape(len(x), 2, -1).sum(1))}, (4,)),
        (lambda x: np.maximum(x @ WEIGHTS, 3), (4,)),
        (nbx.vmap(escape), (2,)),
    ],
)
def test_it_is_the_program_that_a_trace_would_give(function, shape, rng):
    jitted, sizes = nbx.jit(function), range(1200, 1488, 24)
    for count in sizes:
        x, fresh = rng.random((count, *shape)), nbx.jit(function)
        found, expected = jitted(x), fresh(x)
        assert all(map(np.array_equal, *map(nbx.tree.leaves, (found, expected))))
        assert table_of(jitted, x) == table_of(fresh, x)
    assert jitted._history.traces <= 4


@dataclasses.dataclass(frozen=True)
class Key:
    size: int


SPECIAL = {48: 5.0, (48, 4): 6.0, Key(48): 7.0}

READERS = [
    lambda x: x / len(x),
    lambda x: x / x.size + x.nbytes,
    lambda x: x - x.mean(0),
    lambda x: (x + 1, x.shape),
    lambda x: (x + 1, nbx.ShapeDtypeStruct(x.shape, float).shape),
    lambda x: (x + 1, f"{x.shape[0]} rows"),
    lambda x: (x + 1)[1:],
    lambda x: x[::-1] + x[-1],
    lambda x: x + 1 if x.shape[0] > 40 else x + 2,
    lambda x: x + 1 if x.shape[0] % 3 else x + 2,
    lambda x: x + 1 if type(x.shape[0]) is int and x.shape[0] > 40 else x + 2,
    lambda x: x + 1 if x.shape[0] ** 2 == 2304 else x + 2,
    lambda x: x + 1 if x.shape[0] == Fraction(48) else x + 2,
    lambda x: x + (x.shape[0] in {48, 56}),
    lambda x: x + (x.shape[0] // 50),
    lambda x: x + SPECIAL.get(x.shape[0], 1.0),
    lambda x: x + SPECIAL.get(x.shape, 1.0),
    lambda x: x + SPECIAL.get(Key(x.shape[0]), 1.0),
    lambda x: x + collections.Counter([48, 48])[x.shape[0]],
]


@pytest.mark.parametrize("function", READERS)
def test_a_function_that_reads_the_size_sees_each_one(function, rng):
    jitted = nbx.jit(function)
    for count in (24, 32, 40, 48, 56):
        x = rows(rng, count, 4)
        assert_same(jitted(x), function(x))


def test_scalars_are_compared_with_the_real_size(rng):
    for function in (lambda x, n: x * (n > x.shape[0]), lambda x, n: x + x[n - 4]):
        jitted = nbx.jit(function)
        for count in (72, 64, 56, 48, 40):
            x = rows(rng, count, 4)
            assert_same(jitted(x, 43), function(x, 43))
    with pytest.raises(IndexError):
        jitted(rows(rng, 32, 4), 43)


def test_checks_guards_and_effects_hold_at_every_size(rng, capsys):
    scale, table = 2, np.arange(9.0)
    pick, noisy = nbx.jit(lambda i: table[i] * scale), nbx.jit(lambda x: print("once") or x + 1)
    for count in range(64, 192, 16):
        scale, i = 2 + (count > 100), rng.integers(0, 9, count)
        table += 1
        assert_same(pick(i), table[i] * scale)
        assert_same(noisy(i), i + 1)
        assert capsys.readouterr().out == "once\n"
    with pytest.raises(IndexError):
        pick(np.full(208, 9))


def test_only_arrays_that_change_alike_are_the_batch(rng):
    jitted = nbx.jit(add := lambda x, y: x + y)
    for count, other in [(32, 32), (40, 40), (48, 48), (56, 1), (64, 1), (1, 1), (0, 0), (72, 72)]:
        x, y = rows(rng, count, 4), rows(rng, other, 4)
        assert_same(jitted(x, y), add(x, y))
    with pytest.raises(ValueError, match="broadcast"):
        jitted(rows(rng, 80, 4), rows(rng, 32, 4))


def test_a_cycle_of_thousands_of_sizes_needs_few_traces():
    jitted, x = nbx.jit(lambda x: x + 1), np.arange(4 * 2600.0).reshape(-1, 4)
    for count in [*range(100, 2600), *range(100, 200)]:
        assert np.array_equal(jitted(x[:count]), x[:count] + 1)
    assert jitted._history.traces < 30


SMALL = st.integers(-9, 9)
OPERATIONS = st.sampled_from(
    [
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max),
        *(operator.lt, operator.le, operator.eq, operator.ne, operator.and_, operator.xor),
        lambda x, y: math.ceil(x / y),
        lambda x, y: abs(x).bit_length() << abs(y) % 5,
    ]
)


@given(st.lists(st.tuples(OPERATIONS, SMALL, SMALL), max_size=8), SMALL, SMALL, st.integers(2, 40))
def test_a_record_gives_what_the_code_would(steps, a, b, size):
    def run(n):
        values = [a, b, n, n * a + b]
        for function, x, y in steps:
            values.append(function(values[x % len(values)], values[y % len(values)]))
        return tuple(values)

    try:
        replay = (record := Record(size)).close(run(record.variable))
    except (Pinned, ZeroDivisionError):
        return
    assert replay(size) == run(size)
    for n in range(-5, 60):
        try:
            found = replay(n)
        except ZeroDivisionError:
            with pytest.raises(ZeroDivisionError):
                run(n)
        else:
            assert found is None or found == run(n)
