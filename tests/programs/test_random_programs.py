"""Random programs give NumPy's results, and leave what NumPy leaves in their arguments."""

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

import nbx
from tests.programs.random_programs import Program, arguments, row

pytestmark = pytest.mark.slow_on("rocm-sim")

programs = st.integers(0, 2**64 - 1).map(Program)


def check_program(program, target):
    function, rows = program.function(), program.rows
    (given, memories), (copies, expected) = (arguments(program.seed, rows) for _ in range(2))
    want = [function(*row(copies, n)) for n in range(rows)]
    if rows == 1:
        got, want = nbx.jit(function, target=target)(*row(given, 0)), want[0]
    else:
        got = nbx.jit(nbx.vmap(function), target=target)(*given)
        want = map(np.stack, zip(*want, strict=True))
    for x, y in zip([*got, *memories], [*want, *expected], strict=True):
        assert (x.shape, x.dtype.name) == (y.shape, y.dtype.name)
        np.testing.assert_array_equal(x, y)


@given(programs)
def test_random_programs(target, program):
    note(str(program))
    check_program(program, target)
