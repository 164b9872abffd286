"""State that `==` does not compare, or that lies in Python itself."""

import collections
import contextlib
import copy
import functools
import gc
import heapq
import importlib
import logging
import math
import struct
import sys
import traceback
import types
import weakref

import numpy as np
import pytest
from scipy import sparse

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
@pytest.mark.parametrize("take", ["".join, lambda items: next(map(str.upper, items))])
def test_items_are_taken_once_before_python_takes_over(take):
    items = iter("abc")
    assert nbx.jit(lambda x: (take(items), math.fsum(x)))(np.ones(2)) == (take(iter("abc")), 2)


@pytest.mark.may_fall_back
def test_a_path_that_puts_a_list_back_as_it_was():
    def run(transform):
        stack = [1.0]

        @transform
        def step(x):
            stack.append(2.0)
            if x[0] > 0:
                stack.pop()
            return len(stack)

        return [step(np.array([v])) for v in (1.0, -1.0, 1.0)], stack

    assert run(nbx.jit) == run(lambda f: f)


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
@pytest.mark.parametrize(
    "change", [lambda f: f.register(int, lambda _: 2), lambda f: functools.update_wrapper(f, len)]
)
def test_a_function_changes_only_on_the_path_taken(change):
    def run(transform):
        kept = functools.singledispatch(lambda _: 1)

        @transform
        def step(x):
            if x[0] > 0:
                change(kept)

        for v in (-1.0, 1.0):
            step(np.array([v]))
            yield kept(0), kept.__name__

    assert list(run(nbx.jit)) == list(run(lambda f: f))


@pytest.mark.may_fall_back
def test_a_loop_may_put_a_container_back_as_it_was():
    def run(transform):
        turns = ["a", "b", "c"]

        @transform
        def step(x):
            for _ in range(70):
                turns.append(turns.pop(0))
                x = x + ord(turns[0])
            return x

        return step(X).tolist(), turns

    assert run(nbx.jit) == run(lambda f: f)


@pytest.mark.may_fall_back
def test_the_global_generator_is_seeded_once_before_python_takes_over():
    def draw(x):
        np.random.seed(5)
        return np.random.rand(), math.fsum(x), np.random.rand()

    assert nbx.jit(draw)(X) == draw(X)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "nested", [lambda f, x: nbx.jit(f)(x), lambda f, x: nbx.cond(x[0] > 0, f, abs, x)]
)
def test_a_nested_call_appends_once_before_python_takes_over(nested):
    seen = []

    def note(x):
        seen.append(1)
        return x

    @nbx.jit
    def step(x):
        if x[0] > 0:
            nested(note, x)
        return math.fsum(x) if x[0] > 0 else 0.0

    assert [step(x) for x in (-X, X, X)] == [0, 4, 4]
    assert seen == [1, 1]


@pytest.mark.may_fall_back
@pytest.mark.parametrize("make", [list, lambda: collections.deque(maxlen=3)])
def test_a_list_is_extended_once_before_python_takes_over(make):
    def run(transform):
        seen = make()

        @transform
        def step(x):
            if x[0] > 0:
                seen.extend([x[0], x[1]])
            return math.fsum(x) if x[0] > 2 else 0.0

        return [(step(x), list(seen)) for x in (X, 2 * X, -X, 3 * X)]

    assert run(nbx.jit) == run(lambda f: f)


@pytest.mark.may_fall_back
def test_an_error_keeps_a_change_that_would_have_been_undone():
    stages = []

    @nbx.jit
    def look_up(x, k):
        stages.append("lookup")
        found = x[k]
        stages.pop()
        return found

    assert (look_up(X, np.array(1)), stages) == (-3, [])
    with pytest.raises(IndexError):
        look_up(X, np.array(7))
    assert stages == ["lookup"]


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
def test_an_effect_in_a_try_on_one_of_several_paths():
    kept = types.SimpleNamespace(history=[], misses=0, tries=0, seen=set())

    def attempt(x):
        try:
            kept.history.append(x[int(x[1])])
        except IndexError:
            kept.misses += 1
        finally:
            kept.tries += 1

    @nbx.jit
    def step(x):
        if x[0] > 0:
            kept.seen.add(1)
        elif x[1] > 0:
            attempt(x)

    step(np.array([-1.0, 1, 1]))
    assert (kept.history, kept.misses, kept.tries) == ([1], 0, 1)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("first", [-1.0, 5.0])
def test_an_argument_that_is_changed_before_an_error(first):
    @nbx.jit
    def step(x, log):
        log.insert(0, "begun")
        if x[0] < 0:
            raise IndexError
        found = x[int(x[0])]
        log.pop(0)
        return found

    with pytest.raises(IndexError):
        step(np.array([first]), log := ["old"])
    assert log == ["begun", "old"]


@pytest.mark.may_fall_back
def test_a_draw_is_made_once_where_an_argument_is_changed():
    def run(transform):
        kept = types.SimpleNamespace(rng=np.random.default_rng(0))

        @transform
        def step(x, items):
            items.reverse()
            return x + kept.rng.integers(50)

        items = [1.0, 2.0]
        return [step(1.0, items) for _ in range(3)]

    assert run(nbx.jit) == run(lambda f: f)
