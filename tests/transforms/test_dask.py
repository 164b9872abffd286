"""Pickling, and Dask: its threads, and a real cluster of two processes on loopback."""

import os
import pickle
import signal
import time

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import nbx
from nbx.targets.cpu import threads
from nbx.transforms import staging
from tests.processes import python
from tests.support import assert_same, random


@nbx.jit
def smooth(x):
    out = x.copy()
    out[1:-1] = (x[:-2] + x[2:]) / 2
    return out


def test_functions_pickle(target, rng):
    x, weights = random(rng, (3, 4)), random(rng, 4)

    @nbx.jit(static_argnums=1, target=nbx.get_target(target))
    def power(v, n):
        return power(v, n - 1) * v if n else smooth(v) * weights

    mapped = nbx.vmap(power, (0, None))
    assert pickle.loads(pickle.dumps(smooth)) is smooth
    assert_same(pickle.loads(pickle.dumps(power))(x, 2), power(x, 2))
    assert_same(pickle.loads(pickle.dumps(mapped))(x, 2), mapped(x, 2))


def test_a_function_of_a_script_reaches_spawned_processes(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import multiprocessing, numpy as np, nbx\n"
        "@nbx.jit\n"
        "def double(x): return np.array([x, x]).sum()\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(*pool.map(double, [double(1.0), 3.0]))\n"
    )
    assert python(script).split() == ["4.0", "6.0"]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (2, 3, 4)])
def test_a_lazy_result_may_have_any_order_in_memory(shape, axis, rng):
    def turned(v):
        return v.T * 2, v, np.moveaxis(v, 0, -1), np.asfortranarray(v)

    x = random(rng, (5, *shape))
    lazy = nbx.vmap(turned, out_axes=axis)(da.from_array(x, 3))
    want = tuple(np.stack(parts, axis) for parts in zip(*map(turned, x), strict=True))
    assert_same(dask.compute(*lazy), want)


def features(row, basis, scale):
    return {"projected": np.tanh(basis @ row) * scale, "peak": row.argmax()}


@pytest.mark.parametrize("wrap", [lambda f: f, nbx.jit])
def test_vmap_of_a_dask_array_is_lazy_and_chunked(wrap, rng):
    x, basis, scale = random(rng, (6, 50)), random(rng, (3, 6)), random(rng, 50)
    function = wrap(nbx.vmap(features, (1, None, 0), {"projected": 1, "peak": 0}))
    with dask.config.set(scheduler=lambda *args, **keywords: pytest.fail("computed")):
        lazy = function(da.from_array(x, (4, 20)), da.from_array(basis, 2), scale)
    assert lazy["projected"].chunks == ((3,), (20, 20, 10))
    assert lazy["peak"].dtype == np.intp
    want = {"projected": np.tanh(basis @ x) * scale, "peak": x.argmax(0)}
    assert_same(dask.compute(lazy)[0], want, scale=8)


def test_results_that_are_not_mapped():
    function = nbx.vmap(lambda row, w: (row * w, w.sum(), None), (0, None), (0, None, None))
    rows, total, nothing = function(da.ones((5, 2), chunks=2), np.array([1.0, 2]))
    assert (rows.sum().compute(), total.compute(), nothing) == (15, 3, None)


def test_errors_come_before_any_work():
    x = da.ones((6, 2), chunks=2)
    with pytest.raises(TypeError, match="must not be written"):
        nbx.vmap(lambda row: row.fill(0))(x)
    with pytest.raises(ValueError, match=r"\[6, 5\]"):
        nbx.vmap(np.add)(x, x[1:])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        nbx.vmap(np.sin)(x[x[:, 0] > 0])


SCALE = 1.0


def scaled(v):
    return v * SCALE


def test_a_lazy_result_has_the_state_of_its_call(monkeypatch):
    x, weights, shift, lazy = da.ones(5, chunks=2), np.zeros(2), np.zeros(()), []
    mapped = nbx.vmap(lambda v, shift, n: scaled(v) * k + weights + shift + n, (0, None, None))
    for k in (1.0, 2.0):
        monkeypatch.setitem(globals(), "SCALE", k + 2)
        weights[:], shift[...] = 10 * k, 100 * k
        lazy.append(mapped(x, shift, 1000 * k))
    weights[:] = shift[...] = k = np.nan
    for results in (dask.compute(*lazy), dask.compute(*cloudpickle.loads(cloudpickle.dumps(lazy)))):
        assert_same(results, (np.full((5, 2), 1113.0), np.full((5, 2), 2228.0)))


def test_a_long_graph_with_loops_and_checks_is_sent_whole():
    table = np.arange(4) ** 2

    def function(k):
        for _ in range(400):
            k = k + 1 - 1
        return nbx.while_loop(lambda n: n < 9, lambda n: 2 * n + 1, table[k])

    def run(indices):
        lazy = nbx.vmap(function)(da.from_array(np.array(indices), 2))
        return cloudpickle.loads(cloudpickle.dumps(lazy)).compute()

    assert run([0, 1, 2, 3]).tolist() == [15, 15, 9, 9]
    with pytest.raises(IndexError, match=r"(?s)size 4.*table\[k\]"):
        run([0, 4])


def test_draws_from_an_outside_generator_are_refused(rng):
    before = rng.bit_generator.state
    with pytest.raises(nbx.errors.UnsupportedError, match="no effects"):
        nbx.vmap(lambda v: v + rng.random())(da.ones(4, chunks=2))
    assert rng.bit_generator.state == before


def test_masked_chunks_are_refused():
    x = da.ma.masked_greater(da.arange(4.0, chunks=2), 2)
    for masked in (x, x.map_blocks(lambda block: block, meta=np.empty(0))):
        with pytest.raises(TypeError, match="mask"):
            nbx.jit(np.sum).lower(masked)
        with pytest.raises(TypeError, match="mask"):
            nbx.vmap(np.sin)(masked).compute()


def test_chunks_that_are_not_as_declared_are_refused():
    x = da.ones(4, chunks=2)
    with pytest.raises(ValueError, match="do not declare"):
        nbx.vmap(np.sin)(x.map_blocks(lambda block: block[:1])).compute()
    with pytest.raises(TypeError, match=r"declared as f32\[2\]"):
        nbx.vmap(np.sin)(x.map_blocks(np.copy, dtype="f4")).compute()


def test_blocks_overlaps_and_xarray(rng):
    x = random(rng, (40, 3))
    lazy, want = da.from_array(x, (15, 3)), smooth.__wrapped__(x)
    assert_same(lazy.map_blocks(nbx.jit(lambda b: np.exp(b))).compute(), np.exp(x))
    assert_same(lazy.map_overlap(smooth, depth={0: 1}, boundary="none").compute(), want)
    norms = xr.apply_ufunc(
        nbx.jit(lambda v: np.sqrt((v * v).sum(-1))),
        xr.DataArray(lazy, dims=("site", "axis")),
        input_core_dims=[["axis"]],
        dask="parallelized",
    )
    assert_same(norms.values, np.linalg.norm(x, axis=1))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "500MB"}
    folder = str(tmp_path_factory.mktemp("dask"))
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=folder, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


on_cluster = pytest.mark.xdist_group("cluster")


@on_cluster
def test_workers_compile_once_for_each_shape_and_keep_to_their_cores(client, rng):
    def count_programs():
        staging.made, original = [], staging.Program
        staging.Program = lambda *args: staging.made.append(1) or original(*args)

    client.run(count_programs)
    x = random(rng, (1030, 8))
    got = nbx.vmap(lambda row: np.cos(row).max())(da.from_array(x, (50, 8))).compute()
    assert_same(got, np.cos(x).max(1))
    assert all(1 <= n <= 2 for n in client.run(lambda: len(staging.made)).values())
    assert set(client.run(threads.thread_count).values()) == {1}


@on_cluster
def test_a_worker_is_killed_part_way(client, rng, tmp_path):
    def slowly(block):
        (tmp_path / f"{os.getpid()}-{time.monotonic_ns()}").touch()
        time.sleep(0.05)
        return block

    x, pids = random(rng, (600, 4)), client.run(os.getpid).values()
    lazy = da.from_array(x, (10, 4)).map_blocks(slowly, meta=x[:0])
    future = client.compute(nbx.vmap(lambda row: row @ row)(lazy))
    victim = next(iter(pids))
    while len(list(tmp_path.glob(f"{victim}-*"))) < 3 and not future.done():
        time.sleep(0.01)
    assert not future.done()
    os.kill(victim, signal.SIGKILL)
    assert_same(future.result(), (x * x).sum(1))
    client.wait_for_workers(2)


@on_cluster
def test_a_batch_past_the_workers_memory_streams_through(client):
    rows = 20_000_000
    x = da.arange(rows, chunks=200_000)[:, None] + np.arange(12)
    assert x.nbytes > 3 * 500e6
    doubled = nbx.vmap(lambda row: row - row[::-1] + row)(x)
    assert doubled.sum().compute() == 12 * rows * (rows - 1) // 2 + 66 * rows


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_chunk_warns_as_it_is_computed():
    mean = nbx.vmap(lambda row: np.nanmean(row))
    rows = np.array([[1, np.nan], [2, 4], [np.nan, np.nan]])
    lazy = cloudpickle.loads(cloudpickle.dumps(mean(da.from_array(rows, (2, 2)))))
    assert lazy[:2].compute(scheduler="sync").tolist() == [1, 3]
    with pytest.warns(RuntimeWarning, match="Mean of empty slice") as heard:
        assert_same(lazy.compute(scheduler="sync"), np.array([1, 3, np.nan]))
    assert len(heard) == 1
    with pytest.raises(RuntimeWarning, match="Mean of empty slice"):
        lazy.compute(scheduler="sync")
