"""State that `==` does not compare, or that lies in Python itself."""

import collections
import contextlib
import copy
import gc
import importlib
import logging
import sys
import traceback
import types
import weakref

import numpy as np
import pytest

import nbx
from tests.support import assert_same, check, each

X = np.array([2.0, -3.0, 5.0])


def tagged(base, value, **members):
    cls = type("Tagged", (base,), members)

    def make(tag):
        made = cls(value)
        made.tag = tag
        return made

    return make


each_tagged = pytest.mark.parametrize(
    "make",
    [
        tagged(str, "a"),
        tagged(str, "a", __slots__=("tag",)),
        tagged(bytes, b"a"),
        tagged(float, 1.0),
        tagged(frozenset, "a"),
        tagged(collections.namedtuple("Single", "a"), 1),
    ],
)


@each_tagged
def test_equal_values_keep_their_own_attributes(make):
    held, source = types.SimpleNamespace(), iter(map(make, range(3)))
    given = nbx.jit(lambda x, y: x * y.tag)
    as_key = nbx.jit(lambda x, keys: x * next(iter(keys)).tag)
    outside, drawn = nbx.jit(lambda x: x * held.y.tag), nbx.jit(lambda x: x * next(source).tag)
    for tag in range(3):
        held.y = y = make(tag)
        for got in (given(X, y), as_key(X, {y: 0}), outside(X), drawn(X)):
            assert_same(got, X * tag)
    y.tag = 7
    assert_same(outside(X), X * 7)


@pytest.mark.may_fall_back
@each_tagged
def test_a_result_keeps_its_attributes(make):
    f = nbx.jit(lambda x: make(x * 2))
    first, second = f(X), f(-X)
    assert_same(first.tag, X * 2)
    assert_same(second.tag, X * -2)


@pytest.mark.may_fall_back
@each_tagged
def test_a_store_reaches_an_argument_but_not_the_original_of_a_copy(make):
    @nbx.jit
    def f(x, y):
        y.tag = 1
        copy.deepcopy(y).tag = 2
        return x + 1

    for y in (make(0), make(0)):
        del y.tag
        f(X, y)
        assert y.tag == 1


@pytest.mark.may_fall_back
def test_a_returned_error_keeps_its_context():
    @nbx.jit
    def f(x):
        try:
            try:
                return {}[1]
            except KeyError as error:
                raise ValueError from error
        except ValueError as error:
            return x + 1, error

    assert type(f(X)[1].__cause__) is KeyError


@pytest.mark.may_fall_back
def test_equal_dtypes_keep_their_metadata():
    f = nbx.jit(lambda x, dtype: x * dtype.metadata["scale"])
    for scale in range(3):
        assert_same(f(X, np.dtype(float, metadata={"scale": scale})), X * scale)


def test_equal_sets_keep_their_order():
    f = nbx.jit(lambda x, items: x * next(iter(items)))
    for items in (frozenset([0, 8]), frozenset([8, 0])):
        assert_same(f(X, items), X * next(iter(items)))


def test_a_class_is_given_another_base_or_name():
    first, second = (type("Base", (), {"scale": n}) for n in (2, 3))
    cls = type("Old", (first,), {})
    f = nbx.jit(lambda x: (x * cls.scale, cls.__name__))
    f(X)
    cls.__bases__ = (second,)
    assert_same(f(X)[0], X * 3)
    cls.__name__ = "New"
    assert f(X)[1] == "New"


def test_an_import_that_failed_is_tried_again(tmp_path, monkeypatch):
    @nbx.jit
    def f(x):
        try:
            from late_settings import scale
        except ImportError:
            scale = 1
        return x * scale

    assert_same(f(X), X)
    (tmp_path / "late_settings.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert_same(f(X), X)
        importlib.import_module("late_settings").scale = 3
        assert_same(f(X), X * 3)
    finally:
        sys.modules.pop("late_settings", None)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    ("refer", "follow"),
    [(weakref.ref, lambda x: filter(None, [x()])), (lambda x: weakref.WeakSet([x]), iter)],
)
def test_a_weak_reference_dies(refer, follow):
    listener = type("Listener", (), {"scale": 2})()
    weak = refer(listener)
    f = nbx.jit(lambda x: x * sum(y.scale for y in follow(weak)))
    assert_same(f(X), X * 2)
    del listener
    gc.collect()
    assert_same(f(X), X * 0)


@pytest.mark.may_fall_back
@each(lambda: sys.exc_info()[0], lambda: repr(sys.exception()), lambda: traceback.format_exc())
def test_a_handler_sees_its_error_on_each_call(function):
    def handling(x):
        try:
            return {}[1]
        except KeyError:
            return x + 1, function()

    f = nbx.jit(handling)
    assert [f(X)[1] for _ in range(3)] == [handling(X)[1]] * 3


@pytest.mark.may_fall_back
def test_a_logged_error_is_in_each_record(caplog):
    @nbx.jit
    def f(x):
        try:
            return {}[1]
        except KeyError:
            logging.getLogger(__name__).exception("no entry")
        return x + 1

    for _ in range(3):
        f(X)
    assert [record.exc_info[0] for record in caplog.records] == [KeyError] * 3


@pytest.mark.may_fall_back
def test_a_context_manager_is_given_pythons_error():
    seen = []

    class Recording:
        def __enter__(self):
            pass

        def __exit__(self, cls, *_):
            seen.append(cls is IndexError)
            return True

    @nbx.jit
    def f(x, n):
        with Recording():
            return x[n]

    assert [f(X, np.int64(n)) for n in (0, 5)] == [2, None]
    assert seen == [False, True]


@pytest.mark.may_fall_back
def test_no_coroutine_is_left_unawaited(recwarn):
    async def double(x):
        return x * 2

    def f(x):
        pending = double(x)
        try:
            pending.send(x.base)
        except StopIteration as stop:
            return stop.value

    check(f, X, target="cpu")
    gc.collect()
    assert not recwarn


@pytest.mark.may_fall_back
@each(
    lambda x: x * x.flags.owndata,
    lambda x: x * x.flags["C"],
    lambda x: x * getattr(x.flags, "aligned", 0),
)
def test_every_flag_of_an_array(function):
    check(function, X, target="cpu")


def test_piecewise_calls_no_function_on_an_empty_piece(capsys):
    def piece(v):
        print("called")
        return v - v.max()

    f = nbx.jit(lambda x: np.piecewise(x, [x > 4], [piece, 1]))
    assert [f(x).tolist() for x in (X, -X)] == [[1, 1, 0], [1, 1, 1]]
    assert capsys.readouterr().out == "called\n"


@pytest.mark.may_fall_back
def test_the_metadata_of_an_arguments_dtype():
    f = nbx.jit(lambda x: x * x.dtype.metadata["scale"])
    for scale in (2, 3):
        assert_same(f(X.astype(np.dtype(float, metadata={"scale": scale}))), X * scale)


@pytest.mark.may_fall_back
def test_a_callback_on_an_exit_stack_is_given_pythons_error():
    def f(x):
        with contextlib.ExitStack() as stack:
            stack.push(lambda kind, *_: kind is IndexError)
            x = x + x[7]
        return x * 2

    check(f, X, target="cpu")


@pytest.mark.parametrize("name", ["__defaults__", "__kwdefaults__"])
def test_defaults_that_are_given_after_a_call_has_failed(name):
    def shifted(x, a, *, b):
        return x + a + b

    @nbx.jit
    def f(x):
        try:
            return shifted(x, b=1) if name == "__defaults__" else shifted(x, 1)
        except TypeError:
            return -x

    assert_same(f(X), -X)
    setattr(shifted, name, (2,) if name == "__defaults__" else {"b": 2})
    assert_same(f(X), X + 3)


def test_attributes_of_an_ordered_dict():
    f = nbx.jit(lambda table: table["x"] * table.scale)
    for scale in (2, 3):
        table = collections.OrderedDict(x=X)
        table.scale = scale
        assert_same(f(table), X * scale)


def test_a_broadcast_result_takes_no_more_memory_than_numpys():
    found = nbx.jit(lambda x: np.broadcast_to(x + 1, (10**12, 3)))(X)
    assert (found.shape, found.strides, found.flags.writeable) == ((10**12, 3), (0, 8), False)
    assert_same(found[-1], X + 1)


def test_the_hooks_of_a_new_class_run_on_each_call():
    seen = []

    class Base:
        def __init_subclass__(cls):
            seen.append(cls.__name__)

    class Field:
        def __set_name__(self, owner, name):
            seen.append(name)

    @nbx.jit
    def function(x):
        class Made(Base):
            field = Field()

        return x + 1

    for _ in range(3):
        function(np.ones(2))
    assert seen == ["field", "Made"] * 3


def test_an_ordered_dict_has_the_order_that_it_was_given():
    recent = collections.OrderedDict(a=np.ones(2), b=np.zeros(2))
    first = lambda d: next(iter(d.values())) + 0  # noqa: E731
    compiled, mapped = nbx.jit(first), nbx.vmap(first)
    for key in "aba":
        recent.move_to_end(key)
        assert compiled(recent).tolist() == mapped(recent).tolist() == first(recent).tolist()
        assert list(nbx.tree.map(abs, recent)) == list(recent)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("steps", [1, 40])
@pytest.mark.parametrize("view", [dict.items, types.MappingProxyType, collections.ChainMap])
def test_text_of_what_holds_a_changed_dict(view, steps, capsys):
    def run(transform):
        shown = view(state := {"a": 0.0})

        @transform
        def step(x):
            for k in range(steps):
                print(shown)
                state["a"] = x[0] + k
            print(shown)

        for k in range(3):
            step(np.array([k + 1.0]))
        return capsys.readouterr().out

    assert run(nbx.jit) == run(lambda f: f)


@pytest.mark.may_fall_back
def test_formatting_adds_to_a_defaultdict():
    counts = collections.defaultdict(int)
    assert nbx.jit(lambda x: "%(a)s" % counts)(1.0) == "0"  # noqa: UP031
    assert counts == {"a": 0}


@pytest.mark.may_fall_back
def test_an_attribute_that_one_path_adds_is_there_for_the_other():
    kept = types.SimpleNamespace()

    @nbx.jit
    def step(x):
        if x[0] > 0:
            kept.last = x[0]
        return "last" in dir(kept)

    assert [step(np.array([v])) for v in (1.0, -1.0)] == [True, True]


@pytest.mark.may_fall_back
def test_a_store_to_an_attribute_and_one_to_the_dict():
    kept = types.SimpleNamespace(count=0)

    @nbx.jit
    def step(x):
        kept.count += 1
        if x[0] > 0:
            vars(kept).pop("cache", None)

    for v in (1.0, -1.0, 1.0):
        step(np.array([v]))
    assert vars(kept) == {"count": 3}


@pytest.mark.may_fall_back
def test_a_special_method_of_another_object_is_current():
    data = bytearray(1)
    sized = type("Sized", (), {"__len__": data.__len__})()
    scaled = nbx.jit(lambda x: x * len(sized))
    assert scaled(1.0) == 1
    data.append(0)
    assert scaled(1.0) == 2


def test_auxiliary_results_share_their_memory():
    def loss(x):
        return x @ x, (y := x * 2, y[1:])

    whole, part = nbx.grad(loss, has_aux=True)(np.ones(3))[1]
    whole += 1
    assert part.tolist() == [3, 3]
