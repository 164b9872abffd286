"""A lazy dataclass behaves as Python's does, whatever is asked of it first."""

import copy
import dataclasses
import gc
import inspect

import pytest

from nbx.internals import lazy


def classes(dataclass):
    @dataclass(frozen=True)
    class Base:
        x: int
        y: tuple = dataclasses.field(default_factory=tuple)

    @dataclass(frozen=True)
    class Derived(Base):
        z: int = dataclasses.field(default=3, compare=False)

    @dataclass
    class Mutable:
        x: int

        def __post_init__(self):
            self.x += 1

    @dataclasses.dataclass(frozen=True)
    class Eager(Base):
        w: int = 0

    return Derived, Mutable, Eager


def matched(cls):
    match cls(1):
        case cls(x):
            return x


QUESTIONS = [
    lambda cls: repr(cls(1)),
    lambda cls: (cls(1) == cls(1), cls(1) == cls(2)),
    lambda cls: hash(cls(1)),
    lambda cls: [(x.name, x.default, x.compare) for x in dataclasses.fields(cls)],
    lambda cls: vars(dataclasses.replace(copy.copy(cls(1)), x=5)),
    lambda cls: list(inspect.signature(cls).parameters),
    lambda cls: setattr(cls(1), "x", 2),
    lambda cls: (getattr(cls, "y", None), getattr(cls, "z", None)),
    matched,
]


def outcome(question, cls):
    try:
        return question(cls)
    except (TypeError, AttributeError) as error:
        return type(error)


@pytest.mark.parametrize("question", QUESTIONS)
def test_it_answers_as_pythons_does(question):
    for ours, theirs in zip(classes(lazy.dataclass), classes(dataclasses.dataclass), strict=True):
        assert outcome(question, ours) == outcome(question, theirs)


def test_the_collector_is_left_as_it_was():
    with lazy.collection():
        with lazy.collection():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
