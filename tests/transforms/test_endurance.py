"""Threads, processes, interruptions and long use."""

import gc
import multiprocessing
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import nbx
from nbx.targets import cache
from tests.processes import python
from tests.support import assert_same, random


def run(source, folder, **environment):
    """What a script prints, run with a cache of its own."""
    (script := folder / "script.py").write_text(textwrap.dedent(source))
    return python(script, timeout=600, **{"NBX_CACHE_DIR": str(folder / "cache"), **environment})


def mixed(x, scale):
    out = np.zeros_like(x)
    out[1:] = x[:-1] * scale
    return nbx.fori_loop(0, 3, lambda i, v: v + x[i], out if x[0, 0] > 0 else -out).sum(0)


def mixed_in_numpy(x, scale):
    return np.sign(x[0, 0]) * x[:-1].sum(0) * scale + len(x) * x[:3].sum(0)


def test_threads_trace_compile_and_call_at_once(rng):
    shared, start = nbx.jit(mixed), threading.Barrier(6)

    def work(x):
        start.wait()
        for function in (shared, nbx.jit(mixed), shared):
            assert_same(function(x, 0.5), mixed_in_numpy(x, 0.5), scale=len(x) * 8)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [random(rng, (size, 7)) for size in (5, 5, 6, 9000, 9000, 9001)]))


def _child(size):
    return nbx.jit(mixed)(np.ones((size, 3)), 2.0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_children_start_while_the_parent_compiles(method):
    with ThreadPoolExecutor(1) as threads:
        busy = threads.map(_child, range(40, 46))
        with multiprocessing.get_context(method).Pool(2) as pool:
            found = pool.map_async(_child, [50, 100_000]).get(120)
        assert [x[0] for x in (*found, *busy)] == [5 * n - 2 for n in (50, 100_000, *range(40, 46))]


def test_two_processes_fill_one_cache(tmp_path):
    source = """
        import numpy as np, nbx
        print(sum(nbx.jit(lambda x: (x * n).sum())(np.ones(n)) for n in range(1, 9)))
    """
    folders = [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()

    def fill(folder):
        return float(run(source, folder, NBX_CACHE_DIR=str(tmp_path / "cache")))

    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(fill, folders[:2]), fill(folders[2])] == [204] * 3


def test_a_helper_edited_between_processes(tmp_path):
    source = "import numpy as np, nbx, helper; print(nbx.jit(lambda x: helper.f(x))(np.ones(1))[0])"
    for factor in (2, 3):
        (tmp_path / "helper.py").write_text(f"def f(x): return x * {factor}")
        assert float(run(source, tmp_path, PYTHONDONTWRITEBYTECODE="1")) == factor


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_ctrl_c_at_any_point_of_a_compile(tmp_path):
    source = """
        import signal, time, numpy as np, nbx

        def softmax(x):
            e = np.exp(x - x.max(1, keepdims=True))
            return e / e.sum(1, keepdims=True)

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        nbx.jit(softmax)(np.ones((20, 30)))
        began = time.perf_counter()
        nbx.jit(softmax)(np.ones((20, 31)))
        duration, interrupted = time.perf_counter() - began, 0
        for n in range(1, 9):
            f, x = nbx.jit(softmax), np.random.default_rng(n).random((20, 31 + n))
            try:
                signal.setitimer(signal.ITIMER_REAL, duration * (n / 9) ** 2)
                f(x)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupted += 1
            np.testing.assert_allclose(f(x), softmax(x), 4 * np.finfo(float).eps)
        print(interrupted)
    """
    assert int(run(source, tmp_path)) > 0


@pytest.mark.parametrize(
    "function", [np.multiply.outer, lambda x, y: np.add.outer(x, y).cumsum(0)[-1]]
)
def test_a_result_too_large_for_memory(function, target):
    compiled, x = nbx.jit(function, target=target), np.ones(2_000_000)
    with pytest.raises(MemoryError):
        compiled(x, x)
    assert_same(compiled(x[:3], x[:2]), function(x[:3], x[:2]))


def test_dropping_a_function_frees_it():
    table = np.ones(8)
    function = nbx.jit(lambda x, table=table: x * table + 0.375)
    argument = np.ones(8)
    function(argument)
    program = function._staged(argument).program
    watched = [weakref.ref(x) for x in (argument, function, table, program)]
    del argument
    gc.collect()
    assert watched[0]() is None
    del function, table, program
    gc.collect()
    assert not any(reference() is not None for reference in watched)


def test_code_in_use_outlives_the_cache(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_KEPT", 0)
    functions = [nbx.jit(lambda x, n=n: x * n + 0.625) for n in range(3)]
    for _ in range(2):
        assert [f(np.ones(1))[0] for f in functions] == [0.625, 1.625, 2.625]
        gc.collect()


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


def test_memory_is_flat_over_many_calls():
    function, x = nbx.jit(mixed), np.ones((4, 2))

    def call(count):
        for n in range(count):
            function(x, float(n))
        return resident()

    before = call(1000)
    assert call(100_000) - before < 1e6


@pytest.mark.slow
def test_memory_is_bounded_over_many_functions(tmp_path):
    source = """
        import gc, numpy as np, psutil, nbx
        for n in range(1001):
            assert nbx.jit(lambda x: x * n + 1)(np.ones(8))[0] == n + 1
            if n in (400, 1000):
                gc.collect()
                print(psutil.Process().memory_info().rss)
    """
    before, after = map(int, run(source, tmp_path).split())
    assert after - before < 6e6
