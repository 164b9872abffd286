"""Index algebra: integer expressions over loop variables, kept in a simplified linear form.

An `Index` is a constant plus integer multiples of atoms. Every atom is non-negative and has known
bounds. The bounds let views cancel, drop needless masks, and prove 32-bit arithmetic safe.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from nbx.internals.lazy import dataclass

E = TypeVar("E")


@dataclass(frozen=True, eq=False)
class Var:
    """A variable in `range(extent)`. A lane variable takes all its values at once, as a vector."""

    extent: int
    is_lane: bool = False

    @functools.cached_property
    def bounds(self) -> tuple[int, int]:
        return 0, self.extent - 1


class Size(Var):
    """The constant `extent - 1`. It is given at run time, so that the code can serve others too."""

    @functools.cached_property
    def bounds(self) -> tuple[int, int]:
        return self.extent - 1, self.extent - 1


@dataclass(frozen=True)
class Div:
    of: Index
    by: int

    @property
    def bounds(self) -> tuple[int, int]:
        return self.of.low // self.by, self.of.high // self.by


@dataclass(frozen=True)
class Mod:
    of: Index
    by: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.by - 1


@dataclass(frozen=True)
class Clamp:
    """With a `top`, the upper bound is given at run time."""

    of: Index
    bounds: tuple[int, int]
    top: Size | None = None


@dataclass(frozen=True, eq=False)
class Data(Generic[E]):
    """An integer in `range(extent)` that comes from data. It varies with the variables in `of`."""

    value: E  # An `Expr`, which may itself hold an index.
    extent: int
    of: Index

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.extent - 1


Atom = Var | Div | Mod | Clamp | Data


class Index:
    __slots__ = ("_hash", "const", "high", "lane", "low", "terms")

    def __init__(self, const: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        self.terms: dict[Atom, int] = {}
        self.lane: Var | None = None
        low = high = const
        for atom, factor in terms:
            if not factor:
                continue
            self.terms[atom] = factor
            if not isinstance(atom, Var):
                self.lane = self.lane or atom.of.lane
            elif atom.is_lane:
                self.lane = atom
            least, most = atom.bounds
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        self.const, self.low, self.high = const, low, high
        self._hash: int | None = None

    @staticmethod
    def of(atom: Atom) -> Index:
        low, high = atom.bounds
        return Index(low) if low >= high else Index(0, [(atom, 1)])

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.const, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and (self.const, self.terms) == (other.const, other.terms)

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.const + other, self.terms.items()) if other else self
        if not (self.terms or self.const):
            return other
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Index(self.const + other.const, terms.items())

    def __mul__(self, by: int) -> Index:
        if by == 1 or self is ZERO:
            return self
        return Index(self.const * by, [(atom, f * by) for atom, f in self.terms.items()])

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, by: int) -> Index:
        return divmod(self, by)[0]

    def __mod__(self, by: int) -> Index:
        return divmod(self, by)[1]

    def __divmod__(self, by: int) -> tuple[Index, Index]:
        whole, rest = self._split(by)
        if rest.high < by:
            return whole, rest
        # In (8 i + lane) // 16 the lane cannot carry, so the quotient is i // 2.
        for common in sorted({math.gcd(f, by) for f in rest.terms.values()} - {1}, reverse=True):
            coarse, fine = rest._split(common)
            if fine.high < common:
                quotient, remainder = divmod(coarse, by // common)
                return whole + quotient, remainder * common + fine
        return whole + Index.of(Div(rest, by)), Index.of(Mod(rest, by))

    def _split(self, by: int) -> tuple[Index, Index]:
        """`whole` and `rest` such that `self == whole * by + rest` and `0 <= rest.low < by`."""
        rest = Index(self.const, ((a, f) for a, f in self.terms.items() if f % by))
        shift = rest.low // by
        whole = Index(shift, ((a, f // by) for a, f in self.terms.items() if f % by == 0))
        return whole, rest - shift * by

    def clamp(self, low: int, high: int) -> Index:
        """The nearest value in `[low, high]`, where `low >= 0`."""
        if low <= self.low and self.high <= high:
            return self
        bounds = (min(max(self.low, low), high), max(min(self.high, high), low))
        return Index.of(Clamp(self, bounds))

    def loosely(self, low: int, high: int) -> Index:
        """As `clamp`, but with just these bounds. Tighter ones would give a `Size` away."""
        return Index.of(Clamp(self, (low, high)))

    def variables(self) -> set[Var]:
        return set().union(*({a} if isinstance(a, Var) else a.of.variables() for a in self.terms))

    def stride(self, var: Var) -> int | None:
        """The step for each step of `var`, or None where it is not constant."""
        if any(not isinstance(a, Var) and var in a.of.variables() for a in self.terms):
            return None
        return self.terms.get(var, 0)

    @property
    def lanes(self) -> int:
        return self.lane.extent if self.lane else 1

    @property
    def needs_data(self) -> bool:
        derived = (atom for atom in self.terms if not isinstance(atom, Var))
        return any(isinstance(atom, Data) or atom.of.needs_data for atom in derived)

    @property
    def first(self) -> Index | None:
        """The value in the first lane, if each later lane has one more."""
        if (lane := self.lane) is None:
            return self
        return self.without(lane) if self.stride(lane) == 1 else None

    def without(self, var: Var) -> Index:
        """The value at `var == 0`, for a variable that has a constant stride."""
        return Index(self.const, ((a, f) for a, f in self.terms.items() if a is not var))

    def by_lane(self) -> tuple[Index, list[int]] | None:
        """A scalar, and the constant that each lane adds to it, if a vector is just that."""
        own = Index(0, ((a, f) for a, f in self.terms.items() if Index.of(a).lane))
        if not own._is_of_lane_alone:
            return None
        return self - own, [own._in_lane(n) for n in range(self.lanes)]

    @property
    def _is_of_lane_alone(self) -> bool:
        return all(
            a.of._is_of_lane_alone if isinstance(a, Div | Mod) else a is self.lane
            for a in self.terms
        )

    def _in_lane(self, lane: int) -> int:
        def value(atom: Atom) -> int:
            if isinstance(atom, Var):
                return lane
            x = atom.of._in_lane(lane)
            assert isinstance(atom, Div | Mod)
            return x // atom.by if isinstance(atom, Div) else x % atom.by

        return self.const + sum(factor * value(atom) for atom, factor in self.terms.items())


Point = tuple[Index, ...]
"""A position in an array: one index for each axis."""

Mask = tuple[Index, ...]
"""A condition, which holds where every one of its indices is non-negative."""

ZERO = Index()


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index(value)


@functools.cache
def lanes(count: int) -> Index:
    """The vector 0, 1, ..., count - 1."""
    return Index.of(Var(count, is_lane=True))


def within(index: Index, size: Index | int) -> Mask:
    """The condition `0 <= index < size`, less what the bounds already prove."""
    return tuple(side for side in (index, as_index(size) - 1 - index) if side.low < 0)


def within_shape(point: Sequence[Index], shape: Sequence[int]) -> Mask:
    return tuple(side for pair in zip(point, shape, strict=True) for side in within(*pair))


def unravel(flat: Index, shape: Sequence[int]) -> Point:
    """The position of element number `flat` in C order."""
    point = [ZERO] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in reversed(axes[1:]):
        flat, point[axis] = divmod(flat, shape[axis])
    if axes:
        point[axes[0]] = flat
    return tuple(point)


def ravel(point: Sequence[Index], shape: Sequence[int]) -> Index:
    """The C-order number of a position. It undoes `unravel` symbolically."""
    flat = ZERO
    for index, size in zip(point, shape, strict=True):
        flat = flat * size + index
    return _rejoin(flat)


def _rejoin(index: Index) -> Index:
    """Put back together the digits that `divmod` took apart."""
    digits = [(atom, f) for atom, f in index.terms.items() if isinstance(atom, Mod)]
    for low, factor in digits:
        quotient = low.of // low.by
        rest = index - Index.of(low) * factor
        if _contains(rest, quotient * (factor * low.by)):
            return _rejoin(rest + (low.of - quotient * low.by) * factor)
        for high, high_factor in digits:
            if high_factor == factor * low.by and _contains(high.of, quotient):
                both = (low.of + (high.of - quotient) * low.by) % (low.by * high.by)
                return _rejoin(rest - Index.of(high) * high_factor + both * factor)
    return index


def _contains(index: Index, part: Index) -> bool:
    return bool(part.terms) and part.terms.items() <= index.terms.items()
