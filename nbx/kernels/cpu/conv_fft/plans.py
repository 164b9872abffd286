"""Chooses the lengths of the transforms, and bounds their rounding errors.

A transform's error goes with the norms of a whole segment and a whole filter, however small one
output's own terms are. So the work is done with bits to spare. Single precision and integers have
them in float64. Double precision is cut into two limbs: a whole number, which is small enough for
its convolution to round to the exact result, and a fraction, which has all the error.
"""

import itertools
import math
from functools import cached_property

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index
from nbx.ir.rounding import ceil_div, floor_power_of_two, smooth_length
from nbx.ir.scalar.elements import part_dtypes
from nbx.kernels.common.conv_geometry import CHANNEL, GROUP, IMAGE, Axis, Convolution
from nbx.kernels.common.sums import RUN
from nbx.targets.base import Cpu

# Less work does not repay the time to compile.
_LEAST_WORK, _FEWEST_TAPS = 1 << 26, 64
# For a vector of real points: to pack it, for each factor of two of a transform, and for each trip
# through memory.
_PACKING_CYCLES, _LEVEL_CYCLES, _PASS_CYCLES = 16, 1.5, 8
# To multiply it by one channel of one filter, and to check one limb of one output.
_PRODUCT_CYCLES, _CHECK_CYCLES = 4, 8
# Spectra may take this many bytes, or so many times those of the operands and the result.
_SMALL_SPECTRA, _MOST_GROWTH = 1 << 27, 12
# Three transforms round this often, at worst, for each factor of two in their length.
_ROUNDINGS = 13
# So many outputs are checked at a time, at most, in enough vectors to hide a sum's latency.
_STRIP, _VECTORS = 32, 4


@dataclass(frozen=True)
class Segments:
    """An axis whose input is cut into overlapping segments of `length`, unless one holds it all."""

    axis: Axis
    length: int

    @cached_property
    def is_whole(self) -> bool:
        return self.axis.window.before < self.axis.taps and self.length >= _whole_length(self.axis)

    @property
    def inputs(self) -> int:
        """Past so many, a segment and the filter have only zeros."""
        return max(self.axis.size, self.axis.taps) if self.is_whole else self.length

    @property
    def outputs(self) -> int:
        """A few are given up, so that vectors divide the rest."""
        if self.is_whole:
            return self.axis.positions
        most = self.length - self.axis.taps + 1
        return most - most % min(_STRIP, floor_power_of_two(ceil_div(most, 3)))

    @property
    def count(self) -> int:
        return ceil_div(self.axis.positions, self.outputs)

    def start(self, number: Index) -> Index:
        """Where a segment starts in the input."""
        return ZERO if self.is_whole else self.axis.source(number * self.outputs, 0)

    @property
    def skipped(self) -> int:
        """Where the outputs start in a segment's circular convolution."""
        return self.axis.taps - 1 - (self.axis.window.before if self.is_whole else 0)


def _whole_length(axis: Axis) -> int:
    """The padding at one end wraps round, and serves for the other."""
    return max(axis.size + max(0, axis.window.before, axis.window.after), axis.taps)


@dataclass(frozen=True)
class Plan:
    """It is all in real numbers: the parts of a complex one are two channels, in and out."""

    cpu: Cpu
    p: Convolution
    axes: tuple[Segments, ...]

    @property
    def dtype(self) -> np.dtype:
        return part_dtypes(self.p.dtype)[0]

    @property
    def parts(self) -> int:
        return len(part_dtypes(self.p.dtype))

    @property
    def limbs(self) -> int:
        return 2 if self.dtype == np.float64 else 1

    @property
    def channels(self) -> int:
        return self.parts * self.p.x.shape[CHANNEL]

    @property
    def segments(self) -> Shape:
        """Groups, images, and segments along each axis."""
        return (*self.p.x.shape[: IMAGE + 1], *(x.count for x in self.axes))

    @property
    def filters(self) -> Shape:
        """Groups and output channels."""
        return self.p.w.shape[GROUP], self.parts * self.p.w.shape[CHANNEL]

    @property
    def lengths(self) -> Shape:
        return tuple(x.length for x in self.axes)

    @property
    def strip(self) -> int:
        """How many outputs of a row are checked together."""
        row = self.axes[-1]
        fitting = floor_power_of_two(2 * row.outputs - 1) if row.count == 1 else row.outputs
        return math.gcd(_STRIP, _VECTORS * self.cpu.lanes(self.dtype), fitting)

    @property
    def margin(self) -> int:
        """The zeros before each packed row of the input."""
        return max(self.strip, -self.axes[-1].start(ZERO).const)

    @property
    def error(self) -> float:
        """A bound for each output, as a share of the product of its operands' norms."""
        levels = math.log2(math.prod(self.lengths)) + len(self.axes)
        return (_ROUNDINGS * levels + 2 * self.channels) * 2.0**-53

    @property
    def largest_norm(self) -> float:
        """For whole limbs. Rounding to them may add a tenth, and the error must be under a half."""
        return math.sqrt(0.4 / self.error)

    @property
    def least_sum(self) -> float:
        """The sum of magnitudes from which an output is as accurate as a direct sum is sure to be.

        It too is a share of the product of the norms.
        """
        error = self.error
        if self.limbs > 1:
            # Each fraction is at most a half, and each norm is scaled to over half of the largest.
            sizes = [x.inputs for x in self.axes], self.p.w.shape[1:-2]
            error *= sum(math.sqrt(self.channels * math.prod(n)) for n in sizes) / self.largest_norm
        return error / (RUN * float(np.finfo(self.dtype).eps) / 2)

    @property
    def _planes(self) -> tuple[int, int]:
        """How many arrays are transformed, there and back."""
        segments, filters = math.prod(self.segments), math.prod(self.filters)
        there, back = (segments + filters) * self.channels, segments * self.filters[1]
        return self.limbs * there, self.limbs * back

    @property
    def fits(self) -> bool:
        sizes = sum(map(math.prod, (self.p.x.shape, self.p.w.shape, self.p.shape)))
        room = max(_SMALL_SPECTRA, _MOST_GROWTH * sizes * self.p.dtype.itemsize)
        return 8 * sum(self._planes) * math.prod(self.lengths) <= room

    @cached_property
    def cycles(self) -> float:
        (there, back), points = self._planes, math.prod(self.lengths)
        each, share = float(_PACKING_CYCLES), 1.0
        for axis in self.axes:
            # A long transform takes two trips through memory. Rows of zeros take none.
            passes = (axis.length > 1) + (8 * axis.length > self.cpu.l2_bytes)
            each += share * (_LEVEL_CYCLES * math.log2(axis.length) + _PASS_CYCLES * passes)
            share *= max(axis.inputs, axis.outputs) / axis.length
        vectors = (there + back) * each + back * self.channels * _PRODUCT_CYCLES
        lanes = self.cpu.lanes(np.dtype(np.float64))
        checks = self.limbs * self.parts * math.prod(self.p.shape)
        return vectors * points / lanes + _CHECK_CYCLES * checks


def best(cpu: Cpu, p: Convolution) -> Plan | None:
    is_dense = all(x.window.stride == x.window.dilation == 1 for x in p.axes)
    if not is_dense or p.work < _LEAST_WORK or math.prod(p.w.shape[1:-2]) < _FEWEST_TAPS:
        return None
    # An outer axis with one tap is not transformed at all.
    *others, row = p.axes
    outer = [_choices(axis) if axis.taps > 1 else [Segments(axis, 1)] for axis in others]
    plans = (Plan(cpu, p, axes) for axes in itertools.product(*outer, _choices(row)))
    return min((x for x in plans if x.fits), key=lambda plan: plan.cycles, default=None)


def _choices(axis: Axis) -> list[Segments]:
    if axis.taps == axis.positions == 1:
        return [Segments(axis, 1)]
    least = max(_whole_length(axis), axis.window.before + 1)
    whole = smooth_length(least, twos=2 if least <= 64 else 3 if least <= 1024 else 7)
    shorter = (floor_power_of_two(axis.taps) << n for n in range(2, 6))
    return [Segments(axis, n) for n in (whole, *shorter) if n <= whole]
