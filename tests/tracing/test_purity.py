"""A library's function runs on each call, unless it is known to be pure."""

import abc
import inspect
import io
import logging
import random
import statistics
import sys
import traceback

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
import scipy.stats

import nbx
from tests.support import assert_same, each

pytestmark = pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")

X = np.array([1.0, 2, 4])


@pytest.mark.may_fall_back
@each(
    lambda x: x + statistics.NormalDist(0, 1).samples(3),
    lambda x: x * scipy.sparse.linalg.onenormest(np.arange(100.0).reshape(10, 10)),
    lambda x: x * scipy.sparse.linalg.lsqr(np.eye(3), np.ones(3), show=True)[0],
    lambda x: x * scipy.optimize.fmin(lambda t: (t[0] - 1) ** 2, [0.0]),
    lambda x: x * scipy.optimize.least_squares(lambda t: t - 1, [0.0], verbose=1).x,
    lambda x: x * scipy.linalg.funm(np.eye(3) + np.eye(3, k=1), np.exp)[0, 0],
)
def test_draws_and_output(function, capsys):
    def run(f):
        random.seed(0), np.random.seed(0)
        results = [f(X).tolist() for _ in range(3)]
        return results, capsys.readouterr().out, random.random(), np.random.rand()

    assert run(nbx.jit(function)) == run(function)


@pytest.mark.may_fall_back
def test_files(tmp_path):
    path = str(tmp_path / "matrix.npz")
    exists = nbx.jit(lambda: np.lib.npyio.DataSource(None).exists(path))
    save = nbx.jit(lambda: scipy.sparse.save_npz(path, scipy.sparse.csr_array(np.eye(3))))
    apply = nbx.jit(lambda x: scipy.sparse.load_npz(path).toarray() @ x)
    for scale in (2, 3):
        assert not exists()
        save()
        assert exists()
        scipy.sparse.save_npz(path, scipy.sparse.csr_array(np.eye(3) * scale))
        assert_same(apply(X), X * scale)
        (tmp_path / "matrix.npz").unlink()


@pytest.mark.may_fall_back
def test_settings():
    workers = nbx.jit(lambda: scipy.fft.get_workers())
    text = nbx.jit(lambda: str(np.polynomial.Polynomial([1, 2, 3])))
    for count, style in [(1, "ascii"), (2, "unicode")]:
        np.polynomial.set_default_printstyle(style)
        with scipy.fft.set_workers(count):
            assert (workers(), text()) == (count, str(np.polynomial.Polynomial([1, 2, 3])))


def test_a_class_that_is_registered_later():
    class Whole(abc.ABC):  # noqa: B024
        pass

    questions = nbx.jit(lambda: issubclass(int, Whole)), nbx.jit(lambda n: isinstance(n, Whole))
    assert (questions[0](), questions[1](3)) == (False, False)
    Whole.register(int)
    assert (questions[0](), questions[1](3)) == (True, True)


def in_workers():
    with scipy.fft.set_workers(1):
        return scipy.fft.dct(np.ones(3))


@each(
    in_workers,
    lambda: np.hanning(3) + np.polynomial.legendre.leggauss(3)[0] + np.ix_([1, 2, 3])[0],
    lambda: np.fft.fftfreq(3) * np.finfo(float).eps + np.emath.sqrt([1, 2, 3]),
    lambda: np.polynomial.Chebyshev([1, 2]).deriv()(np.ones(3)) + np.roots([1, 2, 1, 0]).real,
    lambda: scipy.signal.butter(2, 0.2)[0] + scipy.signal.windows.hann(3),
    lambda: scipy.signal.firwin(3, 0.2) + scipy.signal.savgol_coeffs(3, 1),
    lambda: scipy.special.roots_hermite(3)[0] + scipy.special.comb(5, 2),
    lambda: scipy.linalg.toeplitz([1, 2, 3])[0] + scipy.linalg.sqrtm(np.eye(3))[0],
    lambda: scipy.sparse.diags_array([1.0, 2], offsets=[0, 1], shape=(3, 3)).tocsr().toarray(),
    lambda: scipy.sparse.kron(scipy.sparse.eye_array(1), scipy.sparse.csr_array(np.eye(3))).sum(),
    lambda: scipy.optimize.brentq(lambda t: t - 1, 0, 3) + scipy.stats.zscore([1.0, 2, 4]),
)
def test_constant_set_up_is_done_once(function):
    compiled = nbx.jit(lambda x: x * function())
    for _ in range(3):
        assert_same(compiled(X), X * function())
    assert compiled._history.traces == 1


@pytest.mark.may_fall_back
def test_a_solver_in_c_that_meets_traced_data_in_a_branch():
    def root(x):
        if x[1] > 0:
            return scipy.optimize.brentq(lambda t: t**3 + t - x[0], -9, 9)
        return 0.0

    compiled = nbx.jit(root)
    for x in np.array([[1.0, 1], [1, -1], [3, 1]]):
        assert compiled(x) == root(x)


def caller():
    return inspect.stack()[1].function


@pytest.mark.may_fall_back
@each(
    lambda x: sys._getframe().f_lineno,
    lambda x: sorted(inspect.currentframe().f_locals),
    lambda x: traceback.extract_stack()[-1].name,
    lambda x: caller(),
)
def test_frames(function):
    compiled = nbx.jit(function)
    assert compiled(X) == compiled(X) == function(X)


def test_a_log_record_names_the_frame_that_it_asks_for():
    logger, handler = logging.Logger("log"), logging.StreamHandler(stream := io.StringIO())
    handler.setFormatter(logging.Formatter("%(funcName)s %(lineno)d %(message)s"))
    logger.addHandler(handler)

    def report(x):
        logger.info("%s", x, stacklevel=2)

    def function(x):
        report(x.sum())

    function(X), nbx.jit(function)(X)
    want, got = stream.getvalue().splitlines()
    assert got == want
