"""Structured arrays, their fields, and views as another dtype are read and written as in NumPy."""

import contextlib
import io

import numpy as np
import pytest

import nbx

DTYPE = np.dtype([("mass", "f8"), ("count", "i4")])

READS = [
    "y = x * table['mass']",
    "y = x * table.copy()['mass']",
    "y = x * table[[2, 0, 1]]['mass']",
    "y = x * np.sort(table, order='mass')['mass']",
    "y = x * np.argsort(table)",
    "y = x * table.tolist()[0][0]",
    "y = x * records.tolist()[0][0]",
    "y = x * len(labelled[0][0])",
    "y = table.copy()",
    "y = mass",
]
WRITES = [
    "table['mass'] = 5",
    "table['mass'] += x",
    "table['count'] += 1",
    "table[0] = 7, 1",
    "table[0] = x[0], 1",
    "table[0]['mass'] = x[0]",
    "table[:] = table[::-1]",
    "table.sort(order='mass')",
    "table.fill((x[0], 1))",
    "records.mass[:] += x",
    "mass.sort()",
    "np.ravel(mass[:1])[0] += 1",
    "swapped[:] += 1",
    "swapped[np.argmax(x)] = 1",
    "y = table['mass']",
    "y = table[1:]",
    "new = np.zeros(3, DTYPE); view = new['mass']; new[0] = 1, 2; y = view * x",
    "new = np.zeros(3); view = new.view('i8'); new[0] = 1; y = view * x",
    "new = np.zeros(3); view = new.view('i8'); new[0] = x[0]; y = view * x",
    "y = np.zeros(4); y.view('c16')[:] += 1j",
    "y = np.zeros(3); kept[:] = [y.view('i8')]",
    "y = np.zeros(3, DTYPE); kept[:] = [y[1:]]",
    "counts[:] += 1; y = seconds * 2",
    "new = np.zeros(3, DTYPE); print(new[0]); new[0] = 1, 2",
    "y = np.zeros(3, 'U5'); y[0] = x[0]",
]


def history(statement, jit):
    table = np.array([(3, 0), (1, 1), (2, 2)], DTYPE)
    labels, swapped = [], np.zeros(3, ">f8")
    space = {"np": np, "DTYPE": DTYPE, "table": table, "mass": table["mass"], "swapped": swapped}
    space |= {"records": table.view(np.recarray), "labelled": np.array([(labels, 0)], "O, f8")}
    space |= {"counts": (counts := np.zeros(3, np.int64)), "seconds": counts.view("m8[s]")}
    kept = space["kept"] = []
    exec(f"def function(x): y = x; {statement}; return y", space)
    function, found = jit(space["function"]), []
    for n in range(4):
        with contextlib.redirect_stdout(io.StringIO()) as text:
            y = function(np.array([1.0, -2.0, 3.0]) * (n - 1.5))
        table["mass"][n % 3] += n + 1
        labels.append(n)
        found.append((y.dtype, y.tolist(), y.flags.writeable, table.tolist(), swapped.tolist()))
        found.append((text.getvalue(), [np.shares_memory(y, other) for other in (table, *kept)]))
    return found


@pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")
@pytest.mark.parametrize("statement", READS)
def test_reads_are_current_and_compile(statement):
    assert history(statement, nbx.jit) == history(statement, lambda f: f)


@pytest.mark.may_fall_back
@pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")
@pytest.mark.parametrize("statement", WRITES)
def test_writes_reach_every_view(statement):
    assert history(statement, nbx.jit) == history(statement, lambda f: f)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x, x.view("i8")),
        lambda x: (x, x[::-2].view("u8")[1:]),
        lambda x: (x, x.reshape(2, 3)[np.argmax(x) % 2].view("i8")),
        lambda x: (y := x * 2, y.view("i8")),
        lambda x: (y := x * 1j, y.imag.view("i8")),
    ],
)
def test_a_result_viewed_as_another_dtype_shares_its_memory(function):
    def written(f):
        whole, bits = f(np.arange(1.0, 7.0))
        bits[0] = 0
        return whole.tolist(), bits.tolist(), bits.dtype

    compiled = nbx.jit(function)
    assert written(compiled) == written(compiled) == written(function)


def test_a_field_viewed_as_another_dtype_shares_its_memory():
    table = np.array([(1, 1.0), (2, 3.0)], "i1, f8")
    bits = nbx.jit(lambda x: x.view("i8"))(table["f1"])
    bits[0] = 0
    assert bits.dtype == np.int64
    assert table["f1"].tolist() == [0, 3]
