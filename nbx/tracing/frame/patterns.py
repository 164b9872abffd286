"""What the values that a variable has on several paths have in common, and what must be traced.

A pattern takes each such value apart into graph values of the same types, and builds a stand-in
from any others. Joining a branch and carrying a loop's state both come down to that.
"""

from __future__ import annotations

import types
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from nbx.errors import UnboundError
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Type, Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, cast, full, scalar_constant
from nbx.tracing import adoption, convert, freezing, narrowing, tracer, varying
from nbx.tracing.frame import heap
from nbx.tracing.frame.basic_blocks import UNBOUND
from nbx.tracing.mixed import Mixed
from nbx.tracing.number import Number, example_of, is_scalar
from nbx.tracing.stacking import Variants
from nbx.tracing.tape import PLAIN, exact
from nbx.tracing.trace import Site, current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.choice import Choice
from nbx.tracing.views.forms import Form
from nbx.tracing.views.storage import NEW, UNKNOWN, Origin

BOOL, INT, FLOAT = map(np.dtype, (bool, np.int64, np.float64))

DEAD = object()
"""Stands for the value of a variable on a path that will not read it."""


class Mismatch(Exception):
    """No one stand-in can serve for some values."""


class Doubtful:
    """What a variable holds, if reading it may fail."""


@dataclass(eq=False)
class Unsure(Doubtful, heap.Walked):
    """A value that the variable has on only some paths."""

    is_bound: Tracer
    value: object


@dataclass(frozen=True)
class Unjoined(Doubtful):
    """Takes the place of values that could not be joined, and that may well never be used."""

    site: Site
    reason: str

    def __iter__(self) -> NoReturn:
        freezing.give_up(self.site, self.reason)


def bound(x: object, name: str) -> object:
    """What reading a variable gives."""
    message = f"cannot access local variable {name!r} where it is not associated with a value"
    if x is UNBOUND:
        raise UnboundLocalError(message)
    if type(x) is Unjoined:
        freezing.give_up(x.site, f"`{name}` {x.reason}")
    if type(x) is not Unsure:
        return x
    current().check(apply("logical_not", x.is_bound.value), UnboundError, message)
    return x.value


class Pattern:
    def leaves(self, x: object) -> Iterator[tuple[Leaf, Any]]:
        """The parts of `x` that are traced."""
        return iter(())

    def build(self, leaves: Iterator[object]) -> object:
        raise NotImplementedError


@dataclass(frozen=True)
class Dead(Pattern):
    def build(self, leaves: Iterator[object]) -> object:
        return DEAD


@dataclass(frozen=True, eq=False)
class Same(Pattern):
    """One object that is there on every path, or equal ones that cannot change."""

    x: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and _is_same(self.x, other.x)

    def __str__(self) -> str:
        if type(self.x) in (list, dict, tuple):
            return f"a {type(self.x).__name__} of {len(self.x)}"
        is_number = type(self.x) is Tracer or is_scalar(self.x)
        return str(leaf_for(self.x)) if is_number else repr(self.x)

    def build(self, leaves: Iterator[object]) -> object:
        return self.x


def _is_same(x: object, y: object) -> bool:
    if x is y or type(x) is not type(y):
        return x is y
    if type(x) is Tracer and type(y) is Tracer:
        return (x.storage, x.layout, x.kind) == (y.storage, y.layout, y.kind)
    if type(x) is Number and type(y) is Number:
        return x.slot == y.slot
    return isinstance(x, (*PLAIN, range, np.dtype, heap.Keys, Unjoined)) and exact(x) == exact(y)


class Leaf(Pattern):
    @property
    def types(self) -> Sequence[Type]:
        raise NotImplementedError

    def parts(self, x: Any) -> Sequence[Value]:
        raise NotImplementedError

    def stand_in(self, parts: Sequence[Value]) -> Tracer:
        raise NotImplementedError

    def leaves(self, x: object) -> Iterator[tuple[Leaf, Any]]:
        yield self, adoption.adopt(x)

    def build(self, leaves: Iterator[object]) -> object:
        return next(leaves)


@dataclass(frozen=True)
class Array(Leaf):
    """`origins` has the caller's arrays that it may be, if that is kept track of."""

    type: Type
    form: Form
    kind: Kind
    origins: tuple[Same, ...] | None = None

    def __str__(self) -> str:
        return f"an array {self.type}"

    @property
    def types(self) -> Sequence[Type]:
        return [self.type] if self.origins is None else [self.type, Type((), INT)]

    def parts(self, x: Tracer) -> Sequence[Value]:
        return [x.value] if self.origins is None else [x.value, self._origin(x, self.origins)]

    def _origin(self, x: Tracer, origins: Sequence[Same]) -> Value:
        if Same(x) in origins:
            return full((), origins.index(Same(x)), INT)
        if not (origin := x.storage.base.origin):
            return full((), UNKNOWN if any(y.input for y in x.storage.roots) else NEW, INT)
        is_whole = x.storage.origin and x.layout == origin.layout
        found = apply("where", _equal(origin.number, NEW), origin.number, full((), UNKNOWN, INT))
        for n, option in enumerate(origin.options if is_whole else ()):
            number = full((), origins.index(Same(option)), INT)
            found = apply("where", _equal(origin.number, n), number, found)
        return found

    def stand_in(self, parts: Sequence[Value]) -> Tracer:
        made = tracer.in_form(parts[0], self.form, self.kind)
        if self.origins is not None:
            made.storage.origin = Origin(parts[1], [x.x for x in self.origins], made.layout)
        return made


def _equal(x: Value, number: int) -> Value:
    return apply("equal", x, full((), number, INT), dtype=bool)


def _origins(x: Tracer) -> tuple[Same, ...] | None:
    if freezing.ORIGINS not in current().recording.frozen:
        return None
    if x.storage.input:
        return (Same(x),)
    if origin := x.storage.base.origin:
        return tuple(map(Same, origin.options))
    return () if any(y.input for y in x.storage.roots) else None


@dataclass(frozen=True)
class OneOf(Leaf):
    """Some arrays that are there on every path. All that is traced is which."""

    array: Array
    options: tuple[Same, ...]

    @property
    def types(self) -> Sequence[Type]:
        return [Type((), INT)]

    def parts(self, x: Tracer) -> Sequence[Value]:
        choice = Choice.of(x)
        options = choice.options if choice else [x]
        numbers = [full((), self.options.index(Same(y)), INT) for y in options]
        return [choice.select(numbers) if choice else numbers[0]]

    def stand_in(self, parts: Sequence[Value]) -> Tracer:
        choice = Choice(parts[0], [option.x for option in self.options], self.array.form)
        return choice.tracer(self.array.kind)


@dataclass(frozen=True, eq=False)
class Scalar(Leaf):
    """The dtype that it has as NumPy's scalar, and as Python's number, if it is ever either.

    Where it is sometimes NumPy's, the Python number is often one `constant`, such as 0.
    """

    numpy: np.dtype | None
    python: np.dtype | None
    constant: Same | None = None
    # Whether it is a float or a complex number that is sometimes an int, or sometimes real.
    may_be_int: bool = False
    may_be_real: bool = False

    def __eq__(self, other: object) -> bool:
        """By name, since NumPy takes None to be float64."""
        return type(other) is Scalar and self._key == other._key

    @property
    def _key(self) -> tuple[object, ...]:
        return (
            getattr(self.numpy, "str", None),
            getattr(self.python, "str", None),
            self.constant,
            self.may_be_int,
            self.may_be_real,
        )

    def __str__(self) -> str:
        return f"a {self.numpy} scalar" if self.numpy else f"a Python {type(self._zero).__name__}"

    @property
    def _zero(self) -> complex:
        return np.zeros((), self.python or BOOL).item()

    @property
    def is_mixed(self) -> bool:
        return self.numpy is not None and self.python is not None

    @property
    def types(self) -> Sequence[Type]:
        dtypes = [self.numpy, BOOL if self.is_mixed else None, self.python]
        used = dtypes[:2] if self.is_mixed and self.constant else dtypes
        found = [Type((), dtype) for dtype in used if dtype is not None]
        return [*found, *(Type((), BOOL) for x in (self.may_be_int, self.may_be_real) if x)]

    def parts(self, x: object) -> Sequence[Value]:
        if self.may_be_real:
            return [*replace(self, may_be_real=False).parts(x), narrowing.is_real(x)]
        if self.may_be_int:
            narrowing.require_exact(x)
            return [*replace(self, may_be_int=False).parts(x), narrowing.is_int(x)]
        if self.numpy is None or self.python is None:
            return [convert.value(x, self.types[0].dtype)]
        if mixed := convert.mixed(x):
            own, is_python, number = mixed.wrapped, mixed.is_python, mixed.number
        elif convert.is_weak(x):
            own = number = convert.value(x, self.python)
            is_python = full((), True, bool)
        else:
            own, is_python = convert.value(x), full((), False, bool)
            number = full((), 0, self.python)
        return [cast(own, self.numpy), is_python, cast(number, self.python)][: len(self.types)]

    def stand_in(self, parts: Sequence[Value]) -> Tracer:
        if self.may_be_real:
            whole = replace(self, may_be_real=False).stand_in(parts[:-1])
            return narrowing.marked_real(whole, parts[-1])
        if self.may_be_int:
            return narrowing.marked(replace(self, may_be_int=False).stand_in(parts[:-1]), parts[-1])
        if not self.is_mixed:
            return tracer.of_kind(parts[0], Kind.WEAK if self.numpy is None else Kind.SCALAR)
        own, is_python = parts[:2]
        number = full((), self.constant.x, self.python or INT) if self.constant else parts[2]
        if (known := scalar_constant(is_python)) is not None:
            return tracer.of_kind(number, Kind.WEAK) if known else tracer.result(own)
        number = own if own.dtype == number.dtype else number
        return Tracer(Mixed(own, is_python, number), Layout((), ()), Kind.SCALAR)

    def widens(self, other: Scalar) -> bool:
        pairs = (self.numpy, other.numpy), (self.python, other.python)
        return any(old is not None and old != new for new, old in pairs)

    def unified(self, other: Scalar) -> Scalar | None:
        """A Python number takes the dtype of what it stands beside, if no value is lost by that."""
        pythons = [x for x in (self, other) if x.python is not None]
        python = np.result_type(*(x.python for x in pythons)) if pythons else None
        if len({x.python == BOOL for x in pythons}) > 1:
            return None
        constants = [x.constant for x in pythons]
        is_constant = constants and constants[0] == constants[-1]
        found = Scalar(None, python, constants[0] if is_constant else None)
        dtypes = {x.numpy for x in (self, other) if x.numpy is not None}
        if type(found._zero) is float:
            dtypes = {FLOAT if dtype == INT else dtype for dtype in dtypes}
        if len(dtypes) > 1 or any(np.result_type(x, found._zero) != x for x in dtypes):
            return None
        found = replace(found, numpy=next(iter(dtypes), None))
        if type(found._zero) is complex:
            may_be_int = any(x.may_be_int or x.python == INT for x in pythons)
            may_be_real = any(x.may_be_real or x.python != python for x in pythons)
            return replace(found, may_be_int=may_be_int, may_be_real=may_be_real)
        is_widened = any(x.may_be_int or found.widens(x) for x in (self, other))
        return replace(found, may_be_int=is_widened and type(found._zero) is float)


@dataclass(frozen=True)
class Varied(Leaf):
    """One of NumPy's scalars, which has one of these dtypes. The first is the usual one."""

    dtypes: tuple[np.dtype, ...]

    def __str__(self) -> str:
        return str(self.usual)

    @property
    def usual(self) -> Scalar:
        """With this pattern, Python runs any call in which it has another."""
        return Scalar(self.dtypes[0], None)

    @property
    def types(self) -> Sequence[Type]:
        values = self.dtypes[0], np.result_type(*self.dtypes)
        return [Type((), dtype) for dtype in (*values, *(BOOL for _ in self.dtypes))]

    def parts(self, x: object) -> Sequence[Value]:
        found = Variants.of(x) or Variants.certain(convert.value(x))
        return found.covering(self.dtypes[0], self.dtypes).values

    def stand_in(self, parts: Sequence[Value]) -> Tracer:
        usual, widest, *flags = parts
        return varying.scalar(Variants(usual, widest, dict(zip(self.dtypes, flags, strict=True))))

    @staticmethod
    def covering(p: Pattern, q: Pattern) -> Varied | None:
        """None if one may be Python's, or if an int would have to become a float."""
        first, second = map(_numpy_dtypes, (p, q))
        dtypes = tuple(dict.fromkeys((*first, *second)))
        is_exact = len(dtypes) in (len(first), len(second)) or all(x.kind == "f" for x in dtypes)
        return Varied(dtypes) if first and second and is_exact else None


def _numpy_dtypes(p: Pattern) -> tuple[np.dtype, ...]:
    if type(p) is Scalar and p.numpy is not None and p == Scalar(p.numpy, None):
        return (p.numpy,)
    return p.dtypes if type(p) is Varied else ()


@dataclass(frozen=True)
class Node(Pattern):
    """A tuple, a slice, or a container or object to which there is no other reference."""

    cls: type
    children: tuple[Pattern, ...]

    @property
    def outline(self) -> tuple[type, int]:
        return self.cls, len(self.children)

    def __str__(self) -> str:
        size = sum(not (type(x) is Same and type(x.x) is heap.Keys) for x in self.children)
        return f"{size} long" if self.cls is tuple else f"a {self.cls.__name__} of {size}"

    def leaves(self, x: object) -> Iterator[tuple[Leaf, Any]]:
        parts = [DEAD] * len(self.children) if x is DEAD else children_of(x)
        for child, part in zip(self.children, parts, strict=True):
            yield from child.leaves(part)

    def build(self, leaves: Iterator[object]) -> object:
        parts = tuple(child.build(leaves) for child in self.children)
        if self.cls is slice:
            return slice(*parts)
        if issubclass(self.cls, tuple):
            return tuple.__new__(self.cls, parts)
        heap.write(made := self.cls() if self.cls in (list, dict) else _blank(self.cls), parts)
        return made


def _blank(cls: type) -> object:
    return cls() if cls is types.SimpleNamespace else object.__new__(cls)


def children_of(x: object) -> Sequence[object]:
    if type(x) is slice:
        return x.start, x.stop, x.step
    return x if isinstance(x, tuple) else heap.read(x)


_FLAG = Scalar(None, BOOL)


@dataclass(frozen=True)
class Optional(Pattern):
    """A variable that some paths have not set."""

    value: Pattern

    def leaves(self, x: object) -> Iterator[tuple[Leaf, Any]]:
        flag: Tracer | bool
        if type(x) is Unsure:
            flag, x = x.is_bound, x.value
        else:
            flag, x = (False, DEAD) if x is UNBOUND or x is DEAD else (True, x)
        yield _FLAG, flag
        yield from self.value.leaves(x)

    def build(self, leaves: Iterator[object]) -> object:
        flag, value = next(leaves), self.value.build(leaves)
        known = scalar_constant(flag.value)  # type: ignore[attr-defined]
        return Unsure(flag, value) if known is None else value if known else UNBOUND  # type: ignore[arg-type]


def can_join(x: object, y: object) -> bool:
    """Whether one stand-in can serve for both of two scalars, and keep the type of each."""
    try:
        return _scalar(x).unified(_scalar(y)) is not None
    except Mismatch:  # An int of 64 bits, which a uint64 holds.
        return True


def leaf_for(x: object) -> Leaf:
    if type(x) is Tracer and not x.is_scalar:
        return Array(Type(x.shape, x.dtype), x.form, x.kind, _origins(x))
    if variants := varying.variants_of(x):
        return Varied(tuple(dict.fromkeys((variants.usual.dtype, *variants.present))))
    marks = bool(narrowing.flag(x)), bool(narrowing.real_flag(x))
    return replace(_scalar(x), may_be_int=marks[0], may_be_real=marks[1])


def _scalar(x: object) -> Scalar:
    if mixed := convert.mixed(x):
        same = None if (known := scalar_constant(mixed.number)) is None else Same(known.item())
        return Scalar(mixed.type.dtype, mixed.number.dtype, same)
    dtype = x.dtype if type(x) is Tracer else np.asarray(example_of(x)).dtype
    if type(x) is int and abs(x) >= 2**63:
        raise Mismatch("is an int of over 64 bits")
    if not convert.is_weak(x):
        return Scalar(dtype, None)
    return Scalar(None, dtype, None if type(x) in (Tracer, Number) else Same(x))
