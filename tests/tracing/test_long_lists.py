"""A list that a long loop has appended to acts as one, and costs little if it is only stacked."""

from unittest import mock

import numpy as np
import pytest

import nbx
from nbx.tracing.frame import growing
from tests.support import assert_same


def swapped(rows):
    rows[5], rows[900] = rows[900], rows[5]
    return np.array(rows)


USES = {
    "array": np.array,
    "stack": np.stack,
    "with ends": lambda rows: np.asarray([rows[0] * 0 + 1j, *rows, rows[-1]]),
    "twice": lambda rows: np.array(rows + rows),
    "reversed": lambda rows: np.array(rows[::-1]),
    "shorter": lambda rows: np.array(rows[:-1]),
    "swapped": swapped,
    "one item": lambda rows: np.asarray(rows[777]) * len(rows),
    "returned": lambda rows: rows,
}
ITEMS = {
    "float32": lambda x: x[0],
    "float": lambda x: float(x[0]),
    "int": lambda x: int(9 * x[0]),
    "vector": lambda x: x + 1,
}


@pytest.mark.parametrize(
    ("use", "item"),
    [
        (use, item)
        for use in USES
        for item in ITEMS
        if use in ("array", "stack") or item == "float32"
    ],
)
def test_every_use_of_a_long_list_gives_pythons_answer(use, item):
    def function(xs):
        rows = []
        for x in xs:
            rows.append(ITEMS[item](x))
            rows.append(ITEMS[item](2 * x))
        return USES[use](rows)

    xs = np.random.default_rng(0).random((1100, 3), np.float32)
    np.testing.assert_array_equal(nbx.jit(function)(xs), function(xs), strict=True)


def test_a_list_that_is_only_stacked_has_no_item_looked_at():
    def function(xs):
        total, totals = 0, [0]
        for x in xs:
            totals.append(total := total + x)
        return np.array(totals), np.stack([x * x for x in xs])

    xs = np.random.default_rng(0).random(50_000)
    with mock.patch.object(growing, "_row", wraps=growing._row) as row:
        got = nbx.jit(function)(xs)
    assert row.call_count < 50
    for x, y in zip(got, function(xs), strict=True):
        assert_same(x, y)
