import dataclasses
import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbx
from tests.processes import python
from tests.support import Counted, assert_same, check, random, unaligned


def test_nested_arguments_keywords_and_results(target, rng):
    def f(params, x, *rest, scale=1.0, mode=None):
        y = sum(w * x for w in params["weights"]) + params["bias"][0] * scale
        return {"y": [y, (rest[0] * 2,)], "mode": mode, "rank": x.ndim}

    params = {"weights": [random(rng, 3), random(rng, 3)], "bias": (2.0,)}
    args, keywords = (params, random(rng, 3), random(rng, ())), {"scale": 3, "mode": None}
    assert_same(nbx.jit(f, target=target)(*args, **keywords), f(*args, **keywords))


def test_the_order_of_a_dict_is_kept():
    first = nbx.jit(lambda d: next(iter(d.values())))
    assert first({"a": np.zeros(1), "b": np.ones(1)}) == 0
    assert first({"b": np.ones(1), "a": np.zeros(1)}) == 1


def test_equal_keys_of_other_types_are_told_apart():
    def weighted(terms):
        return [key * x for key, x in terms.items()]

    f = nbx.jit(weighted)
    for key in (1, 1.0, True, np.float32(1)):
        terms = {key: np.array([True, False])}
        assert_same(f(terms), weighted(terms))


def test_an_object_that_is_a_key_is_followed():
    class Species:
        mass = 1.0

    f, ion = nbx.jit(lambda densities: sum(s.mass * n for s, n in densities.items())), Species()
    assert f({ion: np.ones(())}) == 1
    ion.mass = 4.0
    assert f({ion: np.ones(())}) == 4


def test_static_arguments_however_they_are_passed(rng):
    def f(x, axes, op=np.sum):
        return op(x, axes)

    x = random(rng, (3, 4), "i8")
    for jitted in (nbx.jit(f, static_argnums=(1, 2)), nbx.jit(static_argnames=["axes", "op"])(f)):
        assert_same(jitted(x, (0,)), x.sum(0))
        assert_same(jitted(x, axes=(1,), op=np.max), x.max(1))
        assert_same(jitted(x, (0, 1), np.min), x.min())


def test_equal_static_values_of_other_types_are_told_apart():
    scale = nbx.jit(lambda x, k: x * k[0], static_argnums=-1)
    x = np.ones(1, "i1")
    for k in (1, 1.0, True, 0.0, -0.0):
        assert scale(x, (k,)).tobytes() == (x * k).tobytes()


def test_equal_static_dataclasses_and_ranges_are_told_apart():
    Options = dataclasses.make_dataclass("Options", ["factors"], frozen=True)
    factor = nbx.jit(lambda options: repr(options.factors[0]), static_argnums=0)
    for k in (1, 1.0, True, 0.0, -0.0):
        assert factor(Options((k,))) == repr(k)
    start = nbx.jit(lambda span: span.start)
    assert [start(range(n, n)) for n in (2, 3)] == [2, 3]


def test_traces_follow_shapes_and_dtypes_but_not_values():
    f = Counted(lambda x, dt, n: x * (dt / 2) + np.sin(dt) * n if dt > 0 else x)
    for dt, n in [(0.1, 3), (0.2, -4), (5.0, 2**40)]:
        assert_same(f.call(np.ones(3, "f4"), dt, n), np.ones(3, "f4") * (dt / 2) + np.sin(dt) * n)
    assert f.traces == 1
    assert_same(f.call(np.ones(3, "f4"), -1.0, 1), np.ones(3, "f4"))
    f.call(np.ones(4, "f4"), 0.1, 1)
    f.call(np.ones(3, "f8"), 0.1, 1)
    assert f.traces == 4


def test_scalars_that_python_needs_become_static():
    def f(x, n, angle):
        for _ in range(n):
            x = x.reshape(n, -1)[n - 1 :].sum() * math.cos(angle) + x + np.arange(n).sum()
        return x, n * 10**30

    jitted = nbx.jit(f)
    for n, angle in [(2, 0.5), (3, 0.5), (2, 0.7)]:
        got, want = jitted(np.arange(6.0), n, angle), f(np.arange(6.0), n, angle)
        assert_same(got[0], want[0])
        assert got[1] == want[1]


def test_scalar_errors_are_pythons():
    f = nbx.jit(lambda x, n: x + 256 // n)
    assert_same(f(np.ones(2, "i1"), 4), np.full(2, 65, "i1"))
    with pytest.raises(OverflowError):
        f(np.ones(2, "i1"), 1)
    with pytest.raises(ZeroDivisionError):
        f(np.ones(2, "i1"), 0)


def test_copies_are_fresh_and_writable(target):
    table, x = np.arange(3.0), np.ones(3)

    def f(x):
        y = x + 1
        return x.copy(), y, y.copy(), table.copy(), np.arange(3), np.tile(x, (2, 1))

    jitted = nbx.jit(f, target=target)
    for result in jitted(x):
        assert type(result) is np.ndarray
        assert result.min() >= 0
        result[...] = -1
    assert_same(jitted(x), f(np.ones(3)))
    assert_same(table, np.arange(3.0))


def test_scalar_results_are_numpy_scalars():
    total, first, array = nbx.jit(lambda x: (x.sum(), x[0], x[0, ...]))(np.ones(2))
    assert (type(total), type(first), type(array)) == (np.float64, np.float64, np.ndarray)


def test_outputs_keep_their_own_shapes(target, rng):
    check(lambda x, y: (x, x + y), random(rng, 2), random(rng, (2, 2)), target=target)


def test_an_array_changed_during_the_trace_is_read_as_it_was(target):
    weights = np.zeros(3)

    def f(x):
        weights.fill(1)
        y = x * weights
        weights.fill(5)
        return y + weights

    check(f, np.arange(3.0), target=target)


def as_users_bring_it(x, folder):
    np.save(folder / "x.npy", x)
    return [
        np.asfortranarray(x),
        x[::-1, ::-1].copy()[::-1, ::-1],
        np.repeat(x, 2, 1)[:, ::2],
        np.frombuffer(x.tobytes()).reshape(x.shape),
        x.astype(x.dtype.newbyteorder()),
        unaligned(x),
        np.load(folder / "x.npy", mmap_mode="r"),
    ]


def test_inputs_as_users_bring_them(target, rng, tmp_path):
    f = nbx.jit(lambda x: np.tanh(x @ x.T).sum(0), target=target)
    x = random(rng, (5, 7))
    for variant in as_users_bring_it(x, tmp_path):
        assert_same(f(variant), f(x), ulps=0)


def test_a_broadcast_input_is_not_expanded():
    x = np.broadcast_to(np.arange(3.0), (10**6, 10**6, 3))
    assert_same(nbx.jit(lambda x: x[-1, :2] + 1)(x), x[-1, :2] + 1)


def test_methods_and_metadata():
    class Model:
        gain = 3

        @nbx.jit(static_argnums=0)
        def apply(self, x):
            """Scales."""
            return self.gain * x

    assert_same(Model().apply(np.ones(2)), np.full(2, 3.0))
    assert (Model.apply.__name__, Model.apply.__doc__) == ("apply", "Scales.")


def test_every_stage_prints(target):
    lowered = nbx.jit(lambda x: (x * 2).sum(), target=target).lower(
        nbx.ShapeDtypeStruct((99,), "f4")
    )
    assert "multiply" in lowered.as_text()
    assert "kernel reduce_rows" in lowered.as_text("loops")
    assert "define" in lowered.as_text("llvm")
    assert "mul" in lowered.as_text("asm") or "add" in lowered.as_text("asm")


def test_the_environment_picks_the_target(monkeypatch):
    f = nbx.jit(np.negative)
    monkeypatch.setenv("NBX_TARGET", "cuda-sim")
    assert f.lower(np.ones(999)).launches[0].block == (256, 1, 1)
    monkeypatch.delenv("NBX_TARGET")
    assert f.lower(np.ones(999)).launches[0].block == (1, 1, 1)


def test_threads_call_one_function(target, rng):
    f = nbx.jit(lambda x: (x @ x).sum(0), target=target)
    inputs = [random(rng, (100 + n % 2,) * 2, "i8") for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, inputs)), [(x @ x).sum(0) for x in inputs])


FORK = """
import os, numpy as np, nbx
f, x = nbx.jit(lambda x: (x * 2).sum()), np.ones(10**7)
assert f(x) == 2e7
if pid := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
print(f(x) == 2e7, f(x[1:]) == 2e7 - 2, flush=True)
os._exit(0)
"""


FORK_WHILE_COMPILING = """
import os, signal, threading, numpy as np, nbx
cpu, inside, forked = type(nbx.get_target("cpu")), threading.Event(), threading.Event()
prepare = cpu.prepare
cpu.prepare = lambda *args: (inside.set(), forked.wait(), prepare(*args))[-1]
threading.Thread(target=nbx.jit(np.sin), args=[np.ones(2)]).start()
inside.wait()
pid = os.fork()
forked.set()
if pid:
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
signal.alarm(60)
print(*nbx.jit(np.negative)(np.ones(2)) == -1, flush=True)
os._exit(0)
"""


FORK_WHILE_IN_LLVM = """
import os, signal, threading, time, numpy as np, nbx
from llvmlite import binding
inside = threading.Event()
binding.ffi.register_lock_callback(lambda: inside.is_set() or inside.set() or time.sleep(0.3), int)
threading.Thread(target=binding.get_host_cpu_name).start()
inside.wait()
if pid := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
signal.alarm(60)
print(*nbx.jit(np.negative)(np.ones(2)) == -1, flush=True)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "script", [FORK, FORK_WHILE_COMPILING, FORK_WHILE_IN_LLVM], ids=["idle", "compiling", "llvm"]
)
def test_a_forked_child_calls_and_compiles(script):
    assert python("-c", script, timeout=120) == "True True"


BITS = """
import pickle, numpy as np, nbx
x = np.random.default_rng(0).standard_normal((700, 700), "f4")
def f(x):
    conv = nbx.conv_general_dilated(x[None, None], x[None, None, :5, :5], (1, 1), "SAME")
    return x.sum(), x.sum(0), x.cumsum(), x @ x, conv
print(pickle.dumps(nbx.jit(f)(x)).hex())
"""


def test_the_bits_do_not_depend_on_the_thread_count():
    def run(threads):
        return pickle.loads(bytes.fromhex(python("-c", BITS, NBX_NUM_THREADS=threads)))

    assert_same(run("1"), run("5"), ulps=0)
