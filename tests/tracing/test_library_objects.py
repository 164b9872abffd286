"""NumPy's and SciPy's objects that hold arrays, and whose own code reads and writes them."""

import copy
import heapq
import struct

import numpy as np
import pytest
from scipy import sparse

import nbx


def test_a_loop_over_a_polynomial_is_current():
    p = np.poly1d([1.0, 2.0])
    total, most = nbx.jit(lambda x: sum([x * c for c in p])), nbx.jit(lambda x: x * max(*p))
    assert (total(1.0), most(1.0)) == (3, 2)
    p[0] = 5
    assert (total(1.0), most(1.0)) == (6, 5)


def set_item(x):
    x[0, 1] = 7


def scale(x):
    x *= 2


def set_mask(x):
    x.mask = True


def set_coefficient(p):
    p[3] = 1


def masked():
    return np.ma.array([[2.0, 1.0]])


def compressed():
    return sparse.csr_array(np.ones((2, 2)))


@pytest.mark.may_fall_back
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "change"),
    [
        *((masked, f) for f in (set_item, scale, set_mask, lambda x: x.sort())),
        (masked, lambda x: x.harden_mask()),
        (masked, lambda x: x.setflags(write=False)),
        (masked, lambda x: np.ma.set_fill_value(x, 3)),
        (lambda: np.matrix([2.0, 1.0]), lambda x: np.negative(x, out=x)),
        (lambda: np.poly1d([2.0, 1.0]), set_coefficient),
        (compressed, set_item),
        (compressed, scale),
        (ValueError, lambda error: error.add_note("again")),
        (lambda: bytearray(1), lambda kept: struct.pack_into("B", kept, 0, kept[0] + 1)),
        (list, lambda kept: heapq.heappush(kept, 1)),
    ],
)
def test_a_librarys_object_changes_only_on_the_path_taken(make, change):
    def run(transform):
        kept = make()

        @transform
        def step(x):
            if x[0] > 0:
                change(kept)

        for v in (-1.0, -1.0, 1.0, -1.0, 1.0):
            step(np.array([v]))
            is_writable = isinstance(kept, np.ndarray) and kept.flags.writeable
            yield str(kept), str(getattr(kept, "__dict__", None)), is_writable

    assert list(run(nbx.jit)) == list(run(lambda f: f))


@pytest.mark.may_fall_back
def test_a_copy_of_a_polynomial_is_current():
    p = np.polynomial.Polynomial([1.0, 2.0])
    copied = nbx.jit(lambda x: copy.deepcopy(p).coef * x)
    assert copied(1.0).tolist() == [1, 2]
    p.coef[0] = 5
    assert copied(1.0).tolist() == [5, 2]


def first_entry(a):
    a.data[0] = 7


def new_entries(a):
    a.data = np.arange(4.0)


def first_coefficient(p):
    p.coef[0] = 7


def new_coefficients(p):
    p.coef = np.arange(3.0)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    ("make", "change", "use"),
    [
        (compressed, first_entry, lambda a: a @ np.ones(2)),
        (compressed, new_entries, lambda a: a @ np.ones(2)),
        (lambda: np.polynomial.Polynomial([1.0, 2.0]), first_coefficient, lambda p: p.coef),
        (lambda: np.polynomial.Polynomial([1.0, 2.0]), new_coefficients, lambda p: p(np.ones(1))),
    ],
)
def test_a_branch_changes_a_librarys_object_that_the_function_has_made(make, change, use):
    def function(x):
        made = make()
        if x[0] > 0:
            change(made)
        return use(made)

    compiled = nbx.jit(function)
    for x in np.array([[1.0], [-1.0]]):
        assert compiled(x).tolist() == function(x).tolist()


@pytest.mark.may_fall_back
def test_text_of_a_record_that_a_branch_has_changed(capsys):
    record = np.ones(2, [("a", float)])[0]

    @nbx.jit
    def step(x):
        if x[0] > 0:
            record["a"] = 7
        print(record)

    step(np.ones(1))
    assert capsys.readouterr().out == "(7.0,)\n"


@pytest.mark.may_fall_back
def test_an_operand_with_a_priority_takes_the_operator():
    found = nbx.jit(lambda x: x * sparse.lil_array(np.eye(2)))(np.arange(2.0))
    assert found.toarray().tolist() == [[0, 0], [0, 1]]


@pytest.mark.may_fall_back
@pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")
def test_a_query_that_warns_does_so_once_in_each_call():
    a = sparse.lil_array(np.eye(2))
    compiled = nbx.jit(lambda x: (a == a, x)[1])
    for _ in range(3):
        with pytest.warns(sparse.SparseEfficiencyWarning) as given:
            compiled(1.0)
        assert sum(x.category is sparse.SparseEfficiencyWarning for x in given) == 1


def test_a_masked_ufunc_warns_that_it_reads_a_complex_out():
    with pytest.warns(np.exceptions.ComplexWarning):
        nbx.jit(lambda x, out: np.sin(x, out=out, where=x > 0))(np.ones(2), np.zeros(2, complex))


@pytest.mark.may_fall_back
def test_a_sparse_matrix_keeps_a_new_attribute():
    def function(x):
        a = compressed()
        a.title = "mass"
        return a

    assert nbx.jit(function)(1.0).title == "mass"
