"""Reads are current by any route, and effects happen on each call: once, in order, on its path."""

import collections
import contextlib
import dataclasses
import functools
import gc
import io
import itertools
import logging
import math
import os
import queue
import random
import threading
import time
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import qmc

import nbx
from tests import plain
from tests.support import collected, each

COMPILED, RETRACED, INTERPRETED = [], [], []
compiled, retraced, interpreted = map(collected, (COMPILED, RETRACED, INTERPRETED))
"""Each case takes the transforms. It gives a function of one array, and what changes the world
between calls and tells its state. The first kind must stop being traced, and the last may be run
as plain Python."""

PLAIN = types.SimpleNamespace(
    jit=lambda f: f, vmap=plain.vmap, cond=plain.cond, fori_loop=plain.fori_loop, scan=plain.scan
)
CALLS = 0


def frozen(x):
    """With its types, so that equal ones look just alike."""
    if isinstance(x, np.ndarray):
        return x.dtype.str, x.round(9).tolist()
    if isinstance(x, dict | list | tuple | collections.deque):
        return type(x), [frozen(y) for y in (x.items() if isinstance(x, dict) else x)]
    if hasattr(x, "__dict__"):
        return type(x).__name__, frozen(vars(x))
    return type(x), round(x, 9) if isinstance(x, float) else x


def history(case, transforms, calls):
    function, between = case(transforms)
    function, found = transforms.jit(function), []
    for n in range(calls):
        x = np.array([1.0, 2.0, 3.0]) * (n % 3 - 1.25)
        with (
            contextlib.redirect_stdout(io.StringIO()) as text,
            warnings.catch_warnings(record=True) as given,
        ):
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", nbx.errors.RetraceWarning)
            try:
                result = frozen(function(x))
            except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
                result = str(error).partition("\n")[0]
        shown = text.getvalue(), [(str(w.message), w.lineno) for w in given]
        found.append((result, shown, frozen(between(n))))
    return function, found


def compare(case, calls=9):
    function, got = history(case, nbx, calls)
    for n, pair in enumerate(zip(got, history(case, PLAIN, calls)[1], strict=True)):
        assert pair[0] == pair[1], f"in call {n}"
    return function._history.traces


# Reads


@compiled
def a_user_dict(_):
    settings = collections.UserDict(gain=1.0)
    return lambda x: x * settings.get("gain") + settings["gain"], lambda n: settings.update(
        gain=n / 2
    )


@compiled
def special_methods(_):
    class Switch:
        level, entered = 1.0, 0

        def __bool__(self):
            return self.level > 2

        def __getattr__(self, name):
            return self.level * len(name)

        def __lt__(self, other):
            return self.level < other

        def __contains__(self, x):
            return x < self.level

        def __enter__(self):
            self.entered += 1
            return self.level

        def __exit__(self, *error):
            self.entered *= 2

    switch = Switch()

    def function(x):
        with switch as level:
            return (x if switch else -x) * switch.gain + level + (switch < 3) + (2 in switch)

    return function, lambda n: (setattr(switch, "level", n + 0.5), switch)


@retraced
def defaults_and_class_attributes(_):
    class Base:
        gain = 1.0

    class Derived(Base):
        def __new__(cls):
            made = super().__new__(cls)
            made.offset = cls.gain
            return made

    def scaled(x, gain=1.0, *, offset=0.0):
        return x * gain + offset + Derived().offset

    def between(n):
        scaled.__defaults__, scaled.__kwdefaults__["offset"] = (n + 2.0,), n // 2
        (Base if n < 4 else Derived).gain = n * 3.0

    return scaled, between


@compiled
def a_context_manager_from_a_generator(_):
    state = types.SimpleNamespace(gain=1.0, depth=0)

    @contextlib.contextmanager
    def scaling():
        state.depth += 1
        yield state.gain
        state.depth += 10

    def function(x):
        with scaling() as gain:
            return x * gain

    return function, lambda n: (setattr(state, "gain", n + 2.0), state)


@compiled
def a_context_manager_as_a_decorator(_):
    state = types.SimpleNamespace(gain=1.0, depth=0)

    @contextlib.contextmanager
    def counted(step):
        state.depth += step
        yield

    class Model:
        @counted(2)
        def scaled(self, x):
            return x * state.gain

    model = Model()
    return counted(1)(lambda x: model.scaled(x)), lambda n: (setattr(state, "gain", n + 2.0), state)


@compiled
def a_sparse_matrix(_):
    matrix = sparse.csr_array(np.eye(3))
    return lambda x: x / matrix.diagonal(), lambda n: matrix.__imul__(4) is None


@compiled
def the_environment(_):
    os.environ.pop("NBX_TEST_GAIN", None)

    def function(x):
        return x * float(os.environ.get("NBX_TEST_GAIN", "7")) + ("NBX_TEST_GAIN" in os.environ)

    return function, lambda n: os.environ.update(NBX_TEST_GAIN=str(n % 2))


@compiled
def a_queue_and_a_guard_that_fails_after_it(_):
    items = queue.Queue()
    for n in range(40):
        items.put(n % 5)

    def function(x):
        first = items.get()
        return x * items.get() if first > 2 else x + first

    return function, lambda n: items.qsize()


@retraced
def a_data_frame(_):
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0]})
    return lambda x: x * frame["a"].to_numpy(), lambda n: frame.__setitem__("a", n + 0.5)


@compiled
def a_series_that_is_converted(_):
    series = pd.Series([1.0, 2.0, 3.0])
    return lambda x: x * np.asarray(series) + series.sum(), lambda n: series.__setitem__(0, n)


@compiled
def a_quasi_random_engine(_):
    engine = qmc.Sobol(1, seed=0)
    return lambda x: x[:2] * engine.random(2)[:, 0], lambda n: engine.num_generated


@compiled
def pythons_random_numbers(_):
    source = random.Random(3)
    return lambda x: x * source.random() + source.randint(0, 9), lambda n: source.random()


@compiled
def an_iterator_on_several_paths(_):
    numbers = itertools.count()
    return lambda x: next(numbers) * len([*filter(None, x > 0)]), lambda n: next(numbers)


@retraced
def a_file(_):
    file = io.StringIO("1\n2\n" * 20)
    return lambda x: x * float(file.readline()) + float(next(file)), lambda n: file.tell()


@compiled
def memory_that_a_library_hands_out(_):
    raw, buffer = bytearray(24), functools.cache(lambda: np.zeros(3))

    def function(x):
        first, second = np.frombuffer(raw), buffer()
        first[:] = x
        second += x

    return function, lambda n: (bytes(raw), buffer())


@compiled
def a_cache_counts_each_call(_):
    ones = functools.cache(lambda n: np.ones(n))
    return lambda x: x * ones(3) + ones(3), lambda n: ones.cache_info()


@interpreted
def a_cache_is_filled_only_on_the_path_taken(_):
    misses = []
    scale = functools.cache(lambda k: misses.append(k) or k)
    return lambda x: x * scale(2) if x[0] > 100 else x, lambda n: misses


@interpreted
def a_miss_sees_the_stores_and_writes_before_it(_):
    state = types.SimpleNamespace(k=1.0, y=np.zeros(3))
    total = functools.lru_cache(0)(lambda: state.k + state.y.sum())

    def function(x):
        before = total()
        state.k += 1
        state.y += x
        return before, total()

    return function, lambda n: total.cache_info()


@compiled
def a_cached_property(_):
    class Grid:
        size = 2.0

        @functools.cached_property
        def area(self):
            return self.size**2

    grid = Grid()

    def between(n):
        grid.size += 1
        return vars(grid).pop("area") if n % 3 == 0 else grid

    return lambda x: x * grid.area, between


@retraced
def objects_that_numpy_or_an_operator_looks_into(_):
    line, state = np.poly1d([1.0, 2.0]), types.SimpleNamespace(k=1.0)
    table = collections.defaultdict(lambda: state.k)

    def function(x):
        found = x * line(2.0) + (state == types.SimpleNamespace(k=2.0)) + table["k"]
        table.clear()
        return found

    def between(n):
        line.coeffs[0] += 1
        state.k += 1

    return function, between


@retraced
def a_history_that_is_read_whole(_):
    log = [0.0]
    return lambda x: log.append(log[-1] + x[0]) or np.array(log), lambda n: log


# Effects


class Simulation:
    def __init__(self):
        self.y, self.previous, self.t, self.steps = np.ones(3), None, 0.0, 0
        self.history, self.logs = [], {"energy": [], "rejected": 0}
        self.recent = collections.deque(maxlen=2)

    def step(self, x):
        self.previous, self.y = self.y, self.y * 0.5 + x * self.t
        self.t += 0.25
        self.steps += 1
        self.history.append(self.y)
        self.logs["energy"].append(float(self.y @ self.y))
        self.recent.append(self.y.sum())
        if self.y[0] < 0:
            self.logs["rejected"] += 1
        return len(self.history), self.history[0]


@compiled
def a_simulation(_):
    run = Simulation()
    return run.step, lambda n: (run, run.history[-1] is run.y)


@compiled
def a_simulation_with_a_long_loop(_):
    run = Simulation()

    def advance(x):
        for _ in range(5000):
            run.y = run.y * 0.5 + x
            run.steps += 1
        while run.y.sum() < 40:
            run.y = run.y + 2
            run.history.append(run.y[0])

    return advance, lambda n: run


@compiled
def globals_cells_and_items(_):
    global CALLS
    CALLS, count, totals = 0, 0, {"n": 0, "sum": np.zeros(3)}

    def function(x):
        global CALLS
        nonlocal count
        CALLS += 1
        count += CALLS if x[0] > 0 else -1
        totals["n"] += count
        totals["sum"] = totals["sum"] + x

    return function, lambda n: (CALLS, count, totals)


@compiled
def stores_that_differ_in_kind(_):
    state = types.SimpleNamespace(status=None)

    def function(x):
        if x[0] > 0:
            state.status, state.best = "rising", x * 2
            return None
        state.status = f"low by {x[0]:.1f}"
        return x[:2]

    return function, lambda n: state


@compiled
def a_dataclass_that_changes_itself(transforms):
    @dataclasses.dataclass
    class Body:
        position: np.ndarray
        steps: int = 0
        trail: list = dataclasses.field(default_factory=list)

        @transforms.jit
        def move(self, x):
            self.position = self.position + x
            self.steps += 1
            self.trail.append(self.position[0])
            return self

    body = Body(np.zeros(3))
    return lambda x: x, lambda n: (body.move(np.ones(3)) is body, body)


@compiled
def text_in_order(_):
    logger = logging.getLogger("effects")
    logger.handlers, logger.propagate = [logging.Handler()], False
    logger.handlers[0].emit = lambda record: print(record.getMessage(), record.lineno)

    def function(x):
        print("start")
        y = x * 2
        print(f"{y.sum():.2f}", y, [y[0], 1], sep="|")
        y += 1
        logger.warning("%s and %.1f", y, y[0])
        logger.debug("not shown")
        for i in range(600):
            y = y * 0.5 + 1
            if i % 250 == 0 and x[0] > 0:
                print("step %d:" % i, "{:.3f}".format(y[0]))  # noqa: UP031, UP032
        if x[0] < 0:
            warnings.warn(f"low: {x[0]}", stacklevel=1)
        return f"{y.sum():.2f}", str(x).upper() + repr(x[0]), ", ".join(f"{v:g}" for v in x)

    return function, lambda n: None


@compiled
def effects_before_an_error(_):
    state = types.SimpleNamespace(before=0, after=0)

    def function(x):
        state.before += 1
        print("checking")
        for i in range(1000):
            assert x[0] * i < 300, f"bad at {i}: {x[0]}"
        print("checked")
        state.after += 1

    return function, lambda n: state


@compiled
def printing_for_each_element(transforms):
    log = []

    def element(v):
        print("in", v)
        log.append(float(v))
        print("out")
        return v + 1

    return transforms.vmap(element), lambda n: log


@compiled
def plain_instances(_):
    class Result:
        def __init__(self, x):
            self.total, self.parts, self.tags = x.sum(), [x * 2] * 2, {"new"}

        def __repr__(self):
            return f"Result({self.total})"

    def function(x):
        made = Result(x)
        print(made)
        return made, collections.deque([x[0]], 3), slice(1, 2)

    return function, lambda n: None


@interpreted
def an_iterator_for_each_element(transforms):
    numbers = itertools.count(1)
    return transforms.vmap(lambda v: v * next(numbers)), lambda n: next(numbers)


@interpreted
def a_counter_for_each_element(transforms):
    state = types.SimpleNamespace(count=0)

    def element(v):
        state.count += 1
        return v * state.count

    return transforms.vmap(element), lambda n: state


@interpreted
def effects_in_control_flow(transforms):
    log, state = [], types.SimpleNamespace(count=0)

    def bump(x):
        state.count += 1
        return x

    def function(x):
        seen = []
        x = transforms.cond(x[0] > 0, bump, lambda x: -x, x)
        x = transforms.fori_loop(0, 3, lambda i, x: log.append(i) or x + 1, x)
        return transforms.scan(lambda c, v: (c + v, seen.append(v) or c), 0.0, x), seen

    return function, lambda n: (log, state)


@interpreted
def a_draw_on_only_one_path(_):
    items = queue.Queue()
    for n in range(40):
        items.put(n)

    def function(x):
        first = items.get()
        print("got", first, x[0])
        return x * first + (items.get() if x[0] > 0 else 0)

    return function, lambda n: items.qsize()


@interpreted
def a_lock_and_a_generator(_):
    lock, state = threading.Lock(), types.SimpleNamespace(n=0)

    def numbers():
        while True:
            state.n += 1
            yield state.n

    source = numbers()

    def function(x):
        before = state.n
        with lock:
            y = x * next(source)
            state.n += 1
        return y + before + state.n

    return function, lambda n: (state, lock.locked())


@interpreted
def text_as_a_key_and_in_a_library(_):
    def function(x):
        buffer = io.StringIO()
        print(x[0], file=buffer)
        return {f"{x[0]:.0f}": 1}, buffer.getvalue(), pd.Series(x).std()

    return function, lambda n: None


@interpreted
def a_handler_with_effects(_):
    table = np.arange(3)

    def function(x):
        with contextlib.suppress(IndexError):
            return table[int(x[2] * 2)]
        print("missed")

    return function, lambda n: None


@interpreted
def a_file_of_ones_own(_):
    state = types.SimpleNamespace(writes=0)

    class Counting(io.StringIO):
        def write(self, text):
            state.writes += 1
            return super().write(text)

    file = Counting()
    return lambda x: print(x[0], file=file) or state.writes, lambda n: file.getvalue()


@each(*COMPILED)
def test_what_compiles_stops_being_traced(function):
    assert compare(function) <= 5


@each(*RETRACED)
def test_the_unknown_is_traced_again(function):
    compare(function)


@pytest.mark.may_fall_back
@each(*INTERPRETED)
def test_the_rest_is_left_to_python(function):
    compare(function)


@pytest.mark.slow_on("rocm-sim")
def test_a_simulation_stays_on_its_target(target):
    run, model, x = Simulation(), Simulation(), np.arange(3.0)
    step = nbx.jit(Simulation.step, target=target)
    for _ in range(12):
        step(run, x), model.step(x)
    assert frozen(run) == frozen(model)
    assert step._history.traces <= 5


def test_the_clock_is_read_on_each_call():
    def function(x):
        start = time.perf_counter()
        return start, nbx.vmap(lambda v: time.perf_counter())(x)

    f = nbx.jit(function)
    for _ in range(3):
        before, (start, inside), after = time.perf_counter(), f(np.ones(2)), time.perf_counter()
        assert before <= start <= inside[0] <= inside[1] <= after
    assert f._history.traces == 1


def test_effects_under_a_derivative(capsys):
    state = types.SimpleNamespace(calls=0, last=None, losses=[])

    def loss(x):
        state.calls += 1
        state.last = x * 2
        state.losses.append(float(x @ x))
        print(f"loss {x @ x}")
        return x @ x

    gradient = nbx.grad(loss)
    assert [gradient(np.full(1, n)).item() for n in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert (state.calls, *state.last, state.losses) == (3, 6, [1, 4, 9])
    assert capsys.readouterr().out == "loss 1.0\nloss 4.0\nloss 9.0\n"


@pytest.mark.parametrize(
    "store",
    [
        lambda s, x: (s.history.append(s.u), np.add(s.u, x, out=s.u)),
        lambda s, x: s.history.append(s.u[1:]),
        lambda s, x: (s.history.append(y := x * 2), np.add(y, 1, out=y)),
        lambda s, x: (setattr(s, "u", x * 2), s.history.append(s.u)),
        lambda s, x: (setattr(s, "u", x * 2), setattr(s, "v", s.u[1:])),
        lambda s, x: (setattr(s, "u", x * 2), setattr(s, "v", s.u[::-1])) if x[0] > 0 else None,
        lambda s, x: setattr(s, "v", s.u) if x[0] > 0 else None,
    ],
)
def test_arrays_stored_under_a_derivative_share_their_memory(store):
    def run(transform):
        s = types.SimpleNamespace(u=np.arange(3.0), v=np.ones(2), history=[])
        step = transform(lambda x: (store(s, x), x @ x)[1])
        for n in range(3):
            step(np.arange(3.0) + n)
            s.u += 10
        return [x.tolist() for x in (s.u, s.v, *s.history)]

    assert run(nbx.grad) == run(lambda f: f)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    "store",
    [
        lambda s, x: s.history.append(s.u),
        lambda s, x: s.history.append(s.options),
        lambda s, x: s.history.append({"x": x * 2, "loss": x @ x}),
        lambda s, x: (s.history.append(y := x * 2), np.add(y, 1, out=y)),
        lambda s, x: (s.history.append(d := {}), d.update(loss=x @ x)),
        lambda s, x: (s.history.append(o := types.SimpleNamespace(y=x * 2)), o.y.fill(1)),
        lambda s, x: (s.history.append(d := {"n": 1}), setattr(s, "options", d)),
    ],
)
def test_what_a_derivative_appends_sees_later_changes(store, is_mapped):
    def run(transform, vmap):
        s = types.SimpleNamespace(u=np.arange(3.0), options={"n": 0}, history=[])
        step = transform(lambda x: (store(s, x), x @ x)[1])
        for n in range(3):
            (vmap(step) if is_mapped else step)(np.ones((2, 3) if is_mapped else 3) * n)
            s.u += 10
            s.options["n"] += 1
        return repr(s.history)

    assert run(nbx.grad, nbx.vmap) == run(lambda f: f, lambda f: lambda xs: [*map(f, xs)])


@pytest.mark.parametrize(
    "store", [lambda s, y: s.append(y), lambda s, y: s.insert(0, y[::-1])], ids=["whole", "view"]
)
def test_a_derivative_returns_the_array_that_it_stores(store):
    def loss(x):
        store(kept, y := x * 2)
        return y.sum(), {"y": y}

    kept, gradient = [], nbx.grad(loss, has_aux=True)
    for _ in range(3):
        found, aux = gradient(np.ones(2))
        aux["y"] += 1
        assert found.tolist() == [2, 2]
    assert np.array(kept).tolist() == [[3, 3]] * 3


@pytest.mark.parametrize("take", [lambda f, x: nbx.jvp(f, (x,), (x,)), nbx.vjp])
def test_an_error_under_jvp_or_vjp_has_its_text_and_earlier_stores(take):
    def checked(x):
        s.calls += 1
        if x[0] > 0:
            raise ValueError(f"too large: {x[0]:.2f}")
        return x

    s = types.SimpleNamespace(calls=0)
    with pytest.raises(ValueError, match=r"too large: 1\.00"):
        take(checked, np.ones(2))
    assert s.calls == 1


def test_a_derivative_reorders_a_dict_that_holds_an_array():
    def loss(x, d):
        if x[0] > 0:
            d.pop("b", 0)
        if x[1] < 0 and x[0] < 0:
            d["b"] = d.pop("b", 2.0)
        return x @ x

    def run(transform):
        d = {"b": 2.0, "A": np.ones(2)}
        step = transform(lambda x: loss(x, d))
        return [(step(x), repr(d))[1] for x in np.array([[1.0, 1], [-1, -1], [1, -1]])]

    assert run(nbx.grad) == run(lambda f: f)


def test_a_derivative_refuses_to_store_a_view_that_the_data_places():
    def loss(x):
        s.u = x * 2
        s.v = s.u[np.argmax(x), ...]
        return x @ x

    s = types.SimpleNamespace()
    with pytest.raises(nbx.errors.UnsupportedError, match="share memory"):
        nbx.grad(loss)(np.arange(3.0))


def test_a_derivative_stores_only_on_the_path_taken():
    def loss(x, s):
        if x[0] > 0:
            s.seen.insert(0, 1.0)
            s.side = "right"
        elif x[0] < -1:
            s.side, s.last = "far", (x * 2, x[0], x + 1)
        else:
            s.side = "left"
        return x @ x

    def run(transform):
        s = types.SimpleNamespace(seen=[], side=None, last=None)
        step = transform(lambda x: loss(x, s))
        return [(step(np.full(1, v)), repr(s))[1] for v in (0.0, 1.0, -2.0, 0.0, 1.0)]

    assert run(nbx.grad) == run(lambda f: f)


@pytest.mark.may_fall_back
def test_a_borrowed_special_method_is_called():
    class Dotted(dict):
        __getattr__, __setattr__, __call__ = dict.get, dict.__setitem__, dict.get

    class Keyed:
        __getitem__, __setitem__ = object.__getattribute__, object.__setattr__

    dotted, keyed = Dotted(total=0.0), Keyed()
    keyed.total = 0.0

    @nbx.jit
    def by_attribute(x):
        dotted.total += x[0]

    @nbx.jit
    def by_item(x):
        keyed["total"] += x[0]

    by_call = nbx.jit(lambda x: x[0] * dotted("total"))
    for count in (1, 2, 3):
        by_attribute(np.ones(1))
        by_item(np.ones(1))
        assert dotted["total"] == keyed.total == by_call(np.ones(1)) == count


@pytest.mark.may_fall_back
def test_a_special_method_of_another_object_is_current():
    items = []

    class Registry:
        __len__, __iter__ = items.__len__, items.__iter__

    registry = Registry()
    closed = nbx.jit(lambda x: x * len(registry))
    given = nbx.jit(lambda x, r: x * sum(r))
    for count in (1, 2, 3):
        items.append(1)
        assert closed(np.ones(1)) == given(np.ones(1), registry) == count


@pytest.mark.may_fall_back
def test_a_wrapped_setattr_is_called():
    seen = []

    class Watched:
        @functools.singledispatchmethod
        def __setattr__(self, name, value):
            seen.append(value)

    watched = Watched()
    step = nbx.jit(lambda x: setattr(watched, "last", x[0]))
    step(np.zeros(1))
    step(np.ones(1))
    assert (seen, vars(watched)) == ([0, 1], {})


def test_a_derivative_refuses_what_only_python_could_do():
    numbers = itertools.count()
    with pytest.raises(TypeError, match=r"(?s)calls `next`.*test_effects"):
        nbx.grad(lambda x: nbx.vmap(lambda v: v * next(numbers))(x).sum())(np.ones(2))


def test_a_custom_rule_cannot_show_a_derivative():
    same = nbx.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, cotangent: print(cotangent) or (cotangent,))
    with pytest.raises(TypeError, match="cannot print or log"):
        nbx.grad(lambda x: same(x).sum())(np.ones(2))


def test_a_call_that_outgrows_its_room_has_each_effect_once(capsys):
    numbers = itertools.count(1)

    def function(x):
        print(count := next(numbers), x[0])
        return len(np.repeat(x, (x * 3000 * count).astype(int)))

    f = nbx.jit(function)
    assert [f(np.ones(1)) for _ in range(2)] == [3000, 6000]
    assert capsys.readouterr().out == "1 1.0\n2 1.0\n"


def test_lowering_has_no_effects(capsys):
    run = Simulation()
    nbx.jit(lambda x: print("called") or run.step(x)).lower(np.ones(3))
    assert (frozen(run), capsys.readouterr().out) == (frozen(Simulation()), "")


@pytest.mark.may_fall_back
def test_running_as_python_is_explained_and_warned_of():
    numbers = itertools.count()
    f = nbx.vmap(lambda v: v * next(numbers))
    assert "runs as plain Python, because it calls `next`" in str(f.explain(np.ones(2)))
    with pytest.warns(nbx.errors.RetraceWarning, match="as plain Python 10 times"):
        for _ in range(10):
            f(np.ones(2))


def test_containers_among_the_arguments_are_the_callers_own():
    def function(state, log, kept):
        state["x"] = state["x"] + 1
        log.append(state["x"].sum())
        return kept

    f, state, log = nbx.jit(function), {"x": np.zeros(2)}, []
    for n in range(8):
        assert f(state, log, kept := {"n": [n]}) is kept
    assert (*state["x"], log) == (8, 8, [2, 4, 6, 8, 10, 12, 14, 16])
    assert f._history.traces <= 2


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(
    "function",
    [
        lambda p: ([0.5] + p, 2 * p, p == 1, p < [2, 1], p[1:], type(p)),  # noqa: RUF005
        lambda p: (np.array(p), np.sin(p) @ p, sum(p), max(p), p[-1] * np.float32(2)),
        lambda p: np.ones(3)[: p[0]] if p else None,
    ],
)
def test_a_list_is_a_list(function, size):
    f = nbx.jit(function)
    for items in ([*range(size)], [1, *[1.5] * size], [2] * size, [*range(1, size + 1)]):
        assert frozen(f(items)) == frozen(function(items))


@pytest.mark.may_fall_back
def test_one_line_with_an_effect_on_two_paths():
    def invert(x, log):
        try:
            y = np.linalg.inv(np.diag(x))
        except np.linalg.LinAlgError:
            log.append("singular")
            y = None
        else:
            log.append("regular")
        finally:
            log.append("done")
        return y is None

    ours, theirs = [], []
    compiled = nbx.jit(lambda x: invert(x, ours))
    for x in np.array([[1.0, 2], [1, 0], [3, 4]]):
        assert (compiled(x), ours) == (invert(x, theirs), theirs)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("work", [math.fsum, lambda x: math.sqrt(x[1])])
@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_trace_that_is_given_up_runs_no_finally_of_a_generator(work, is_guarded):
    log = []

    @contextlib.contextmanager
    def logged():
        log.append("in")
        try:
            yield
        finally:
            log.append("out")

    @nbx.jit
    def function(x):
        if is_guarded and x[0] < 0:
            return 0.0
        with logged():
            return work(x)

    for first in (-1.0, 1.0, -1.0, 1.0):
        log.clear()
        function(np.array([first, 4.0]))
        gc.collect()
        assert log == ([] if is_guarded and first < 0 else ["in", "out"])
