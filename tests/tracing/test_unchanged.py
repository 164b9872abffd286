"""Code that NumPy's protocols do not show, and what a function reads from outside itself."""

import cmath
import collections
import copy
import dataclasses
import functools
import heapq
import math
import operator
import sys
import threading
import types
from math import cos

import numpy as np
import pytest
from numpy import zeros

import nbx
from tests.support import (
    Counted,
    assert_same,
    check,
    check_mapped,
    collected,
    each,
    random,
    without_fallback,
)

pytestmark = pytest.mark.slow_on("rocm-sim")

TABLE = np.linspace(0, 1, 10) ** 2
SCALE = 2.0
FUNCTIONS = []
case = collected(FUNCTIONS)


@case
def any_sequence_forms_an_array(x):
    pair = collections.namedtuple("Pair", "first second")(x[0], x[1])
    recent = collections.deque([x, 2 * x], maxlen=2)
    return np.array(pair), x[:2] + pair, np.sin((x[0], x[1])), np.stack(recent), np.mean(recent, 0)


@case
def none_and_text_are_compared_with_each_element(x):
    return x == None, np.sum(x != "auto")  # noqa: E711


@case
def divmod_of_python_numbers_stays_weak(x):
    return np.float32(1) * divmod(float(x[0]), 0.5)[1]


@case
def a_library_changes_a_list(x):
    queue = [(5, x)]
    heapq.heappush(queue, (1, 2 * x))
    return heapq.heappop(queue)[1] * len(queue)


@case
def stores_into_new_arrays(x):
    made = [np.zeros(3), np.empty(3), np.ones(3), np.full(3, 2.0), np.eye(3)[1], np.ndarray(3)]
    for n, array in enumerate([*made, zeros(3, np.float32)]):
        array[:] = n
        array[1] = x[0]
    return made, array


def rotation(angle):
    c, s = cos(angle), math.sin(angle)
    return np.array([[c, -s], [s, c]])


@case
def helper_with_math(x):
    return rotation(x[0]) @ np.asarray(x)[1:3] * math.sqrt(abs(x[1])) + math.floor(x[2] * 9)


@case
def global_table(x):
    return TABLE[x.argmax()] + TABLE[(abs(x) * 3).astype(int) % 10]


@case
def python_numbers_stay_weak(x):
    single = x.astype(np.float32)
    return single * float(x[0]) + int(x[1] * 5) + single.max().item(), np.float32(x[0]) / 2


@case
def builtins_on_scalars(x):
    return max(x[0], x[1], 0), min(v * v for v in x), sum(x), abs(x[0]), round(x[0] * 9)


@case
def asks_about_types(x):
    answers = isinstance(x, np.ndarray), isinstance(x[0], float), np.isscalar(x[0])
    return x * sum(answers) * (type(x) is np.ndarray)


@case
def lists_of_tracers(x):
    rows = [[v, 2 * v, 1] for v in x]
    return np.sum(rows, axis=0), np.sin(rows), np.stack(rows), x[0] * np.array(rows, np.float32)


@case
def known_values_steer_python(x):
    steps = np.arange(1, 4)
    for step in steps[steps != 2]:
        x = x[: int(np.unique(steps).size) + 1] + step if steps.sum() > 2 else -x
    return x


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: np.ndarray

    @property
    def matrix(self):
        return np.array([[self.stiffness, 0], [0, 1]])

    def force(self, x):
        out = np.zeros(2)
        out[:] = self.matrix @ (x[:2] - self.rest)
        return out


@case
def objects(x):
    return Spring(x[3], np.ones(2)).force(x)


@case
def traced_indices_into_lists(x):
    choice = x[:3].argmax()
    return x * [1, 2.5, 3][choice], (x, -x, TABLE[:5])[choice][1:], np.r_[x, 1, 0:2], np.c_[x, x]


@case
def functions_passed_to_python(x):
    near = math.isclose(x[0], x[1], abs_tol=1)
    return list(map(math.cos, x)), math.dist(x[:2], x[2:4]), near, cmath.exp(1j * x[0])


class Vector:
    unit = 1.0

    def __init__(self, data):
        self.data = data

    def __add__(self, other):
        return Vector(np.array([math.sin(a) + b for a, b in zip(self, other, strict=True)]))

    def __rmul__(self, factor):
        return Vector(np.array([factor * self.unit * a for a in self]))

    def __neg__(self):
        return -1 * self

    def __iter__(self):
        return iter(self.data * 1)

    def __getitem__(self, key):
        return self.data[key] * 1

    def __setitem__(self, key, value):
        self.data[key] = value


@case
def operators_of_a_class(x):
    v = Vector(np.zeros(2))
    v[0] = x[0]
    v[1:] += x[1]
    v += -Vector(x[2:4])
    return (2 * v)[:]


@each(*FUNCTIONS)
def test_plain_code(function, target, rng):
    check(function, random(rng, 5), target=target, scale=4)


@each(*FUNCTIONS)
def test_plain_code_under_vmap(function, rng):
    check_mapped(function, random(rng, (7, 5)), target="cpu", scale=4)


def test_numpy_is_untouched_during_and_after_a_trace():
    before, seen = dict(vars(np)), []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append(type(np.zeros(2)).__name__))
        thread.start()
        thread.join()
        raise KeyError

    with pytest.raises(KeyError):
        nbx.jit(function)(np.ones(2))
    assert seen == ["ndarray"]
    assert all(vars(np)[name] is value for name, value in before.items())


def test_new_scalars_do_not_retrace():
    f = Counted(lambda x, a, n: x * math.exp(a / n) + x[n] + np.full(4, a) + max(a, n))
    x = np.arange(4.0)
    for a, n in [(0.5, 1), (2.5, -2), (-1.0, 3)]:
        assert_same(f.call(x, a, n), x * math.exp(a / n) + x[n] + a + max(a, n))
    assert f.traces <= 2  # max gives an int or a float.
    with pytest.raises(IndexError, match="index 13"):
        f.call(x, 1.0, 13)


def test_sizes_and_flags_become_static():
    def function(x, n, negate, mode):
        for _ in range(n):
            x = x + np.ones(n + 1).sum()
        return getattr(np, mode or "sin")(-x if negate else x)

    f, x = Counted(function), np.arange(3.0)
    calls = [(1, True, "cos"), (2, True, "cos"), (2, False, None)]
    for args in calls * 2:
        assert_same(f.call(x, *args), function(x, *args))
    assert f.traces == 3


def test_rebinding_retraces(monkeypatch):
    offset, settings = 1.0, {"power": 1}

    def helper(x):
        return x * SCALE

    f, x = nbx.jit(lambda x: (helper(x) + offset) ** settings["power"]), np.array([1.0])
    assert f(x) == 3
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 5.0)
    assert f(x) == 6
    offset = 2.0
    assert f(x) == 7
    settings["power"] = 2
    assert f(x) == 49

    def helper(x):  # noqa: F811
        return x

    assert f(x) == 9


def test_no_way_of_reading_goes_stale():
    settings, recent, matrix = collections.UserDict(a=1.0), collections.deque([1.0]), np.ones(2)
    spring, dot, name = Spring(1.0, matrix), matrix.dot, "stiffness"
    f = nbx.jit(lambda x: dot(x) * settings["a"] * sum(recent) * getattr(spring, name))
    changes = [
        lambda: settings.update(a=2.0),
        lambda: recent.append(1.0),
        lambda: matrix.fill(2),
        lambda: setattr(spring, name, 2.0),
    ]
    for doublings, change in enumerate([list, *changes]):
        change()
        assert f(np.ones(2)) == 2 << doublings


def test_classes_and_imports_do_not_go_stale(monkeypatch):
    outside, x = Vector(np.ones(1)), np.ones(1)

    @nbx.jit
    def f(x):
        from tests.tracing.test_unchanged import SCALE

        return (SCALE * Vector(x))[0] * outside[0:1] * sum(outside)

    assert f(x) == 2
    monkeypatch.setattr(Vector, "unit", 3.0)
    assert f(x) == 6
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    assert f(x) == 3
    outside.data[0] = 2
    assert f(x) == 12


def test_an_array_that_the_function_stored_is_followed():
    cache = {}
    f, x = nbx.jit(lambda x: x * cache.setdefault("w", np.ones(1))), np.ones(1)
    assert f(x) == 1
    cache["w"][0] = 5
    assert f(x) == 5


def test_a_clock_goes_on():
    clock = types.SimpleNamespace(time=0.0)

    @nbx.jit
    def step(x):
        clock.time += 0.5
        x += 1

    for _ in range(3):
        step(np.zeros(1))
    assert clock.time == 1.5


def test_a_handler_cannot_hide_a_refusal():
    def function(x):
        try:
            return np.polynomial.hermite.hermroots(x)
        except Exception:
            return x

    with pytest.raises(TypeError, match="cannot compile"):
        without_fallback(function)(np.ones(2))


def test_dataclasses_are_containers():
    def relax(spring, x):
        spring.rest += 1
        return dataclasses.replace(spring, stiffness=spring.force(x).sum())

    f = Counted(relax)
    for stiffness in (1.0, 2.0):
        given, copy = (Spring(stiffness, np.zeros(2)) for _ in range(2))
        got = f.call(given, np.full(2, 4.0))
        assert got.stiffness == relax(copy, np.full(2, 4.0)).stiffness
        assert got.rest is given.rest
    assert f.traces == 1


def test_a_list_of_sizes_becomes_static():
    f, x = Counted(lambda x, shape, gains: x.reshape(shape) * gains[0]), np.arange(6.0)
    for shape, gain in [([2, 3], 1), ([3, 2], 2), ([2, 3], 3)]:
        assert_same(f.call(x, shape, [gain]), x.reshape(shape) * gain)
    assert f.traces == 2


def test_outside_arrays_are_read_and_written_on_each_call(target):
    weights, total = np.ones(3), np.zeros(3)

    @nbx.jit(target=target)
    def function(x):
        total[:] += x * weights
        return x[: int(weights[0])] * 1

    assert function(np.ones(3)).shape == (1,)
    weights[:] = 2
    assert function(np.ones(3)).shape == (2,)
    assert total.tolist() == [3, 3, 3]


def test_a_jitted_method_follows_its_object():
    class Model:
        def __init__(self):
            self.state, self.rate = np.zeros(2), 1.0

        @nbx.jit
        def step(self, x):
            self.state += self.rate * x

        @nbx.jit
        def rebind(self, x):
            self.state = self.state + x

    model, x = Model(), np.ones(2)
    model.step(x)
    model.rate = 3.0
    model.step(x)
    model.rebind(x)
    assert type(model.state) is np.ndarray
    assert model.state.tolist() == [5, 5]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: math.sqrt(x[0]), ValueError),
        (lambda x: math.exp(-1000 * x[0]), OverflowError),
        (lambda x: 1 / int(x[1]), ZeroDivisionError),
        (lambda x: divmod(1.0, float(x[1])), ZeroDivisionError),
        (lambda x: float(x[1]) ** -1, ZeroDivisionError),
        (lambda x: np.arange(10)[x.argmax() + 12], IndexError),
        (lambda x: x.astype(np.int8) + int(x[0] * 300), OverflowError),
    ],
)
def test_errors_that_depend_on_the_data(function, error, target):
    x = np.array([-1.0, 0.0])
    for each_form in (function, nbx.jit(function, target=target)):
        with pytest.raises(error):
            each_form(x)


def test_a_trace_past_the_limit_is_refused_early():
    def function(x):
        for i in range(10**7):
            x = [np.sin, np.cos][i % 2](x)
        return x

    with pytest.raises(TypeError, match=r"(?s)limit of 500,000.*Python needs"):
        nbx.jit(function)(np.ones(2))


def test_steps_that_differ_only_in_offsets_share_kernels(target, rng):
    def function(a):
        for i, j, k in np.ndindex(a.shape):
            a[i, j, k] = a[i - 1, j - 1, k] * 0.5 + i
        return a

    x = random(rng, (8, 8, 3))
    check(function, x, target=target, scale=8)
    assert len(set(nbx.jit(function).lower(x).as_text("loops").split("\n\n"))) < 10


def test_arrays_in_a_deque_do_not_go_stale():
    recent = collections.deque([np.ones(2), np.ones(2)])
    f = nbx.jit(lambda x: x * np.sum(recent))
    assert f(1.0) == 4
    recent[0][0] = 5
    assert f(1.0) == 8


@pytest.mark.parametrize("use", [lambda m: m.filled(0), lambda m: (m * 2).sum(), np.mean])
def test_an_array_of_a_subclass_does_not_go_stale(use):
    masked = np.ma.array([1.0, 2.0, 4.0], mask=[False, True, False])
    f = nbx.jit(lambda x: x * use(masked))
    for change in (1, 7, np.ma.masked):
        masked[0] = change
        assert_same(f(np.ones(3)), np.ones(3) * use(masked))


@pytest.mark.may_fall_back
def test_a_power_that_python_makes_complex():
    root = nbx.jit(lambda x: float(x[0]) ** 0.5)
    assert root(np.array([4.0])) == 2
    assert root(np.array([-4.0])) == (-4.0) ** 0.5


def test_a_plain_view_of_a_subclass_needs_no_new_trace():
    weights = np.asarray(np.ones(2).view(np.recarray).copy())
    f = Counted(lambda x: x * weights)
    for n in range(2):
        weights[:] = n
        assert_same(f.call(np.ones(2)), weights)
    assert f.traces == 1


def follows(use, build, *changes):
    """`use(x, state)` gives the same under jit as in Python, before and after each change."""
    plain, state, x = build(), build(), np.array([1.0, 2.0])
    f = nbx.jit(lambda x: use(x, state))
    for change in (id, id, *changes):
        change(plain), change(state)
        assert_same(f(x), use(x, plain))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, d: x + (lambda a, b: 2 * a)(**d),
        lambda x, d: x + (lambda a, b: a > 0)(*d.values()),
        lambda x, d: x + next((lambda a, b: (yield a > 0))(**d)),
        lambda x, d: x + np.add(*d.values()),
        lambda x, d: x + sum(d.values()),
        lambda x, d: x + sum([*d.values()][:1]),
        lambda x, d: x + functools.reduce(operator.mul, d.values()),
        lambda x, d: nbx.vmap(lambda v, a, b: v * (a > 0), (0, None, None))(x, *d.values()),
    ],
)
def test_arrays_that_come_out_of_a_container_together_do_not_go_stale(use):
    follows(use, lambda: {"a": np.ones(2), "b": np.ones(2)}, lambda d: d["a"].fill(-3))


class Field:
    def __init__(self):
        self.strength, self.shape = 2.0, np.ones(2)

    def __len__(self):
        return int(self.strength)

    def force(self, x):
        return x * self.strength * self.shape

    @property
    def profile(self):
        return self.strength * self.shape

    @profile.setter
    def profile(self, value):
        self.shape[:] = value / self.strength


class Shifted(Field):
    @property
    def profile(self):
        return super().profile + 1


def test_a_method_that_is_kept_in_an_attribute_is_followed():
    follows(
        lambda x, model: model.force(x),
        lambda: types.SimpleNamespace(force=Field().force),
        lambda model: model.force.__self__.shape.fill(3),
        lambda model: setattr(model.force.__self__, "strength", 5.0),
        lambda model: setattr(model, "force", Field().force),
    )


def test_a_flag_for_the_first_call_is_no_counter():
    is_first = True

    @nbx.jit
    def step(x):
        nonlocal is_first
        if is_first:
            is_first = False
            return -x
        return x

    assert [step(np.ones(())) for _ in range(3)] == [-1, 1, 1]


def gain_or_one(x, field):
    try:
        return x * field.gain
    except AttributeError:
        return x


@pytest.mark.parametrize(
    "use",
    [
        gain_or_one,
        lambda x, field: x * getattr(field, "gain", 1.0),
        lambda x, field: x * hasattr(field, "gain"),
        lambda x, field: x * len(field),
        lambda x, field: x * field.profile,
    ],
)
def test_what_an_object_lacks_or_computes_does_not_go_stale(use):
    follows(
        use,
        Shifted,
        lambda field: field.shape.fill(3),
        lambda field: vars(field).update(gain=3.0),
        lambda field: vars(field).update(strength=5.0),
    )


def test_a_setter_writes_on_every_call():
    def use(x, field):
        field.profile = 1.0
        field.profile += x
        return field.profile

    follows(use, Field)


def test_an_attribute_that_is_only_set_is_set_again():
    field = Field()

    @nbx.jit
    def reset(x):
        field.strength, field.steps, field.shape = 0.0, 0, np.zeros(2)

    for _ in range(3):
        reset(np.ones(2))
        assert_same((field.strength, field.steps, field.shape), (0.0, 0, np.zeros(2)))
        field.strength, field.steps, field.shape[0] = 1.0, 1, 1


@dataclasses.dataclass
class Gas:
    heat: float
    density: np.ndarray


@dataclasses.dataclass(slots=True)
class SlottedGas:
    heat: float
    density: np.ndarray


def pressure(x, gas):
    return x * gas.heat * (gas.density > 0)


@pytest.mark.parametrize(
    ("cls", "use"),
    [
        (Gas, lambda x, gas: pressure(x, copy.copy(gas))),
        (Gas, lambda x, gas: pressure(x, copy.deepcopy({"gases": [gas]})["gases"][0])),
        (SlottedGas, lambda x, gas: pressure(x, copy.deepcopy(gas))),
        (Gas, lambda x, gas: pressure(x, dataclasses.replace(gas))),
        (Gas, lambda x, gas: pressure(x, Gas(**dataclasses.asdict(gas)))),
        (Gas, lambda x, gas: pressure(x, Gas(*dataclasses.astuple(gas)))),
        (Gas, lambda x, gas: pressure(x, Gas(**vars(gas)))),
        (Gas, lambda x, gas: pressure(x, Gas(*operator.attrgetter("heat", "density")(gas)))),
        (Gas, lambda x, gas: nbx.vmap(pressure, (0, None))(x, gas)),
        (SlottedGas, lambda x, gas: pressure(x, nbx.fori_loop(0, 2, lambda i, g: g, gas))),
        (Gas, lambda x, gas: nbx.cond(x[0] > 0, pressure, lambda x, _: x, x, gas)),
    ],
)
def test_an_object_that_is_read_whole_does_not_go_stale(cls, use):
    follows(
        use,
        lambda: cls(2.0, np.ones(2)),
        lambda gas: setattr(gas, "heat", 3.0),
        lambda gas: gas.density.put(0, -1),
    )


def test_a_deep_copy_of_arguments_is_apart_from_them():
    def heated(gas):
        new = copy.deepcopy(gas)
        new.density *= new.heat
        return new.density, gas.density

    gas = Gas(2.0, np.ones(2))
    assert_same(nbx.jit(heated)(gas), heated(gas))


def test_a_clock_goes_on_once_for_each_call():
    state = types.SimpleNamespace(time=0.0, u=np.ones(1))

    @nbx.jit
    def step(u):
        state.time += 1
        u += state.u * state.time

    step.lower(state.u)
    step(state.u)
    assert (state.time, *state.u) == (1, 2)


def test_a_dict_that_the_function_adds_to_is_still_watched():
    follows(lambda x, d: x * d.setdefault("g", 9.8), dict, lambda d: d.update(g=1.6))


def test_an_outside_iterator_goes_on():
    follows(lambda x, rates: x * next(rates), lambda: iter([1.0, 0.5]))


@pytest.mark.parametrize(
    ("dtype", "use"),
    [
        ("m8[s]", lambda x, times: x * (times / np.timedelta64(1, "s"))),
        ("U1", lambda x, names: x * (names == "1")),
        (object, lambda x, numbers: x * numbers.astype(float)),
        ([("mass", float)], lambda x, bodies: x * sum(body["mass"] for body in bodies)),
    ],
)
def test_an_array_of_other_than_numbers_does_not_go_stale(dtype, use):
    follows(use, lambda: np.ones(2, dtype), lambda array: array.fill(2))
