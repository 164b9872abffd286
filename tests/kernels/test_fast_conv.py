"""The convolutions with fewer products: each output is held to the size of its own terms."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import nbx
from nbx.ir.scalar.elements import constant
from nbx.kernels import conv
from nbx.kernels.cpu.conv_fft import checking
from nbx.kernels.cpu.conv_fft import plans as fft_plans
from nbx.kernels.cpu.conv_winograd import algorithms, blocks
from nbx.kernels.cpu.conv_winograd import plans as winograd_plans
from nbx.kernels.cpu.conv_winograd.algorithms import DIRECT, F22, F23, F44, F46
from nbx.kernels.cpu.conv_winograd.filters import Planar
from nbx.targets.cpu.target import CpuTarget
from tests import references
from tests.programs.samples import same_conv
from tests.support import assert_sum, kernel_names, random, rngs

slow = partial(pytest.param, marks=pytest.mark.slow)
MARK = 123456789


def new_cpu(**facts):
    """A target that shares no program with any other."""

    class Other(CpuTarget):
        machine = replace(CpuTarget().machine, **facts)

    return Other()


@dataclass
class Case:
    """Channels first. `how` has an algorithm, or the length of a transform, for each axis."""

    dtype: str
    image: tuple
    filters: tuple
    widths: list
    how: tuple
    strides: tuple = ()
    dilation: tuple = ()

    def __post_init__(self):
        self.ones = (1,) * len(self.how)
        self.strides, self.dilation = self.strides or self.ones, self.dilation or self.ones
        self.groups, self.is_fft = self.image[1] // self.filters[1], isinstance(self.how[0], int)

    def __str__(self):
        return f"{'fft' if self.is_fft else 'winograd'}-{self.dtype}-{self.filters[2:]}"

    def compiled(self, patch, **facts):
        def plan(cpu, p):
            if self.is_fft:
                return fft_plans.Plan(cpu, p, tuple(map(fft_plans.Segments, p.axes, self.how)))
            cuts = tuple(map(winograd_plans.Cut, p.axes, self.how))
            return winograd_plans.Plan(
                cpu, p, cuts, (2, *(min(x.tiles, 3) for x in cuts)), (1, *[2] * len(cuts))
            )

        patch.setattr(conv.conv_fft if self.is_fft else conv.conv_winograd, "best", plan)
        patch.setattr(conv.conv_long, "suits", lambda p: False)
        patch.setattr(conv.conv_depthwise, "suits", lambda cpu, p: False)
        patch.setattr(conv, "_GAIN", math.inf)
        options = self.strides, self.widths, None, self.dilation, None, self.groups
        return nbx.jit(
            lambda x, w: nbx.conv_general_dilated(x, w, *options), target=new_cpu(**facts)
        )

    def operands(self, rng):
        if np.dtype(self.dtype).kind in "iu":
            return [rng.integers(-99, 99, n).astype(self.dtype) for n in (self.image, self.filters)]
        return random(rng, self.image, self.dtype), random(rng, self.filters, self.dtype)

    def direct(self, x, w):
        return references.conv(
            x, w, self.strides, self.widths, self.ones, self.dilation, self.groups
        )

    def check(self, f, x, w, ulps=16):
        """Each part of each output is within `ulps` of the sum of its own terms' magnitudes.

        That is the bound of a direct kernel, which rounds by half an ulp in each of a run of 32.
        """
        got = f(x, w)
        assert got.dtype == x.dtype
        if x.dtype.kind in "iu":
            return np.testing.assert_array_equal(got, self.direct(x, w))
        a, b, c, d = (y.astype(np.longdouble) for y in (x.real, x.imag, w.real, w.imag))
        sides = [(got.real, [(a, c), (-b, d)]), (got.imag, [(a, d), (b, c)])]
        for part, pairs in sides if x.dtype.kind == "c" else [(got, [(a, c)])]:
            with np.errstate(all="ignore"):
                want = sum(self.direct(*pair) for pair in pairs)
                size = sum(self.direct(*map(abs, pair)) for pair in pairs)
            finite = np.isfinite(want)
            np.testing.assert_array_equal(part[~finite], want[~finite])
            error = abs(part[finite] - want[finite])
            assert np.all(error <= ulps * np.finfo(x.dtype).eps * size[finite])


SAME, NONE = (1, 1), (0, 0)
WINOGRAD = [
    Case("f4", (3, 19, 9, 13), (21, 19, 3, 3), [SAME, SAME], (F23, F23)),
    Case("f8", (1, 16, 7, 6, 8), (6, 8, 3, 3, 3), [NONE] * 3, (F23, F23, F23)),
    Case("c16", (2, 13, 8, 9), (5, 13, 3, 3), [NONE, NONE], (F23, F23)),
    Case("f4", (2, 16, 70), (9, 16, 11), [NONE], (F44,)),
    slow(Case("c8", (2, 9, 14, 15), (9, 9, 2, 4), [NONE] * 2, (DIRECT,) * 2, (2, 3), (3, 2))),
    slow(Case("f4", (2, 8, 13, 12), (3, 8, 5, 7), [(6, -1), (0, 4)], (F46, F22))),
    slow(Case("f8", (1, 5, 5, 4, 5, 6), (4, 5, *[3] * 4), [SAME] * 4, (DIRECT, F23, F23, DIRECT))),
]
FFT = [
    Case("f8", (1, 1, 23, 20), (1, 1, 19, 21), [(18, 18), (20, 20)], (48, 40)),
    Case("f4", (2, 4, 700), (6, 2, 50), [NONE], (128,)),
    slow(Case("c16", (2, 1, 30, 3, 17), (2, 1, 9, 1, 8), [NONE] * 3, (16, 1, 20))),
    slow(Case("c8", (1, 2, 40, 25), (1, 2, 12, 9), [(15, -2), (-3, 12)], (32, 40))),
]


def scaled(rng, x, shape):
    """Over 30 orders of magnitude."""
    return (x * 10.0 ** rng.uniform(-15, 15, shape)).astype(x.dtype)


def with_some(rng, x, value, count=2):
    x = x.copy()
    x.flat[rng.choice(x.size, count, replace=False)] = value
    return x


def hard_operands(case, rng):
    x, w = case.operands(rng)
    yield from [(x, w), (x + 3, w + 3), (x * (x.real > 0), w), (x * 0, w), (x, w * 0)]
    yield x * (rng.random(x.shape) < 0.01), w
    yield x * (np.arange(x.shape[-1]) > x.shape[-1] // 2), w
    for shape in (x.shape, x.shape[-1], (x.shape[1], *case.ones)):
        yield scaled(rng, x, shape), w
    for shape in (w.shape, w.shape[2:], (len(w), 1, *case.ones)):
        yield x, scaled(rng, w, shape)
    yield x * np.logspace(-15, 15, x.shape[-1]).astype(x.dtype), w
    for value in (1e3, 1e15, np.nan, np.inf):
        yield with_some(rng, x, value), w
        # Whether a tap that is not finite spoils the padding is left open.
        if np.isfinite(value) or np.max(case.widths) <= 0:
            yield x, with_some(rng, w, value, 1)
    # A spike that meets a zero tap, and sums close to overflow or whose squares underflow.
    yield with_some(rng, x, 1e15), w * (np.arange(w.shape[-1]) > 0)
    most = float(np.finfo(x.dtype).max)
    yield from [(x * (most / 16), w / 256), (x * most**-0.7, w), (x, w * most**-0.7)]
    if x.dtype.kind == "c":
        yield (x.real + 1e-20j * x.imag).astype(x.dtype), w.real.astype(w.dtype)


@pytest.mark.parametrize("case", WINOGRAD + FFT, ids=str)
def test_each_output_is_as_accurate_as_its_own_terms_allow(monkeypatch, rng, case):
    f = case.compiled(monkeypatch)
    for x, w in hard_operands(case, rng):
        case.check(f, x, w)


def test_the_worst_pairing_that_passes_the_test_of_norms(monkeypatch, rng):
    """A peaked filter of one sign, whose peak meets zeros while its neighbours do not."""
    case = Case("f4", (2, 64, 8, 8), (16, 64, 3, 3), [NONE, NONE], (F23, F23))
    f = case.compiled(monkeypatch)
    for small in (1e-4, 1e-3, *np.linspace(0.01, 0.02, 100), 0.05, 0.1):
        x, w = (rng.uniform(0.95, 1.05, n).astype("f4") for n in (case.image, case.filters))
        x[:, :, ::2, ::2] = 0
        case.check(f, x, w * np.pad(np.ones((1, 1), "f4"), 1, constant_values=small), ulps=32)


@pytest.mark.parametrize(
    "case",
    [
        Case("i4", (2, 9, 8, 9), (5, 9, 3, 3), [SAME, SAME], (F23, F23)),
        Case("i8", (1, 1, 500), (1, 1, 70), [(69, 69)], (256,)),
        slow(Case("i8", (2, 5, 8, 19), (5, 5, 3, 6), [SAME, SAME], (F23, F46))),
        slow(Case("u1", (1, 2, 20, 21), (2, 2, 9, 9), [SAME, SAME], (24, 24))),
    ],
    ids=str,
)
def test_integers_are_exact_at_every_size(monkeypatch, rng, case):
    f, limits = case.compiled(monkeypatch), np.iinfo(case.dtype)
    for shift in range(0, limits.bits, 2):
        x, w = (random(rng, n, case.dtype) >> shift for n in (case.image, case.filters))
        case.check(f, x, w)
        case.check(f, np.full_like(x, limits.max >> shift), np.ones_like(w))
    x, w = case.operands(rng)
    case.check(f, with_some(rng, x, limits.min), w)


@pytest.mark.parametrize("case", [WINOGRAD[0], *FFT[:2]], ids=str)
def test_whole_numbers_in_floats_are_exact(monkeypatch, rng, case):
    x, w = (np.rint(3 * y) for y in case.operands(rng))
    np.testing.assert_array_equal(case.compiled(monkeypatch)(x, w), case.direct(x, w))


@pytest.fixture
def marked(monkeypatch):
    """Each output that a fast algorithm leaves to a direct sum comes out as `MARK`."""
    product = blocks._Writer.product

    def marked_product(self, rows, panel):
        found = product(self, rows, panel)
        is_direct = isinstance(panel, Planar)
        return dict.fromkeys(found, constant(MARK, panel.dtype)) if is_direct else found

    monkeypatch.setattr(blocks._Writer, "product", marked_product)
    monkeypatch.setattr(checking._Strip, "total", lambda self: constant(MARK, self.x.dtype))


@pytest.mark.parametrize(
    ("image", "filters", "dtype", "kernel"),
    [
        ((2, 28, 28, 64), (3, 3, 64, 64), "f4", "winograd"),
        ((1, 20000, 1), (4001, 1, 1), "f8", "conv_check"),
        slow((1, 32, 32, 32, 16), (3, 3, 3, 16, 16), "f4", "winograd"),
        slow((16, 16, 16, 16), (3, 3, 16, 32), "c16", "winograd"),
        slow((2, 64, 64, 32), (3, 3, 32, 32), "i4", "winograd"),
        slow((1, 200, 200, 1), (101, 101, 1, 1), "f4", "conv_check"),
    ],
)
def test_ordinary_data_take_the_fast_path(marked, rng, image, filters, dtype, kernel):
    x, w = Case(dtype, image, filters, [], (1,)).operands(rng)
    f = nbx.jit(same_conv, target=new_cpu())
    assert kernel in [each.name for each in f.lower(x, w).kernels]

    def share_summed_directly(x):
        return np.mean(f(x, w) == np.dtype(dtype).type(MARK))

    assert share_summed_directly(x) < 0.01
    assert share_summed_directly(x * (x.real > 0)) < 0.25
    assert share_summed_directly(x * 0) == 0
    assert share_summed_directly(with_some(rng, x, 2**30 if dtype == "i4" else np.nan, 1)) > 0


@pytest.mark.parametrize(
    ("image", "filters"), [((2, 28, 28, 64), (3, 3, 64, 64)), slow((1, 20000, 1), (4001, 1, 1))]
)
def test_the_number_of_threads_changes_no_bit(rng, image, filters):
    x, w = random(rng, image, "f4"), random(rng, filters, "f4")
    x = with_some(rng, x, 1e9, 40)
    one, many = (nbx.jit(same_conv, target=new_cpu(threads=n))(x, w) for n in (1, 48))
    np.testing.assert_array_equal(one, many)


@pytest.mark.slow
@pytest.mark.parametrize("case", [WINOGRAD[0], WINOGRAD[2], FFT[1]], ids=str)
@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 32), (64, 32)])
def test_other_vector_units(monkeypatch, rng, case, vector_bytes, registers):
    f = case.compiled(monkeypatch, vector_bytes=vector_bytes, registers=registers)
    x, w = case.operands(rng)
    case.check(f, with_some(rng, x, 1e15), w)


@pytest.mark.parametrize("is_fft", [False, slow(True)])
@settings(max_examples=max(3, settings().max_examples // 8))
@given(rng=rngs, rank=st.integers(1, 3), dtype=st.sampled_from(["f4", "f8", "c8", "i4"]))
def test_any_shape(is_fft, rng, rank, dtype):
    taps = rng.integers(2, [0, 12, 7, 4][rank], rank).tolist()
    sizes = [n + int(rng.integers(2, [0, 60, 12, 5][rank])) for n in taps]
    images, groups, channels, outputs = (int(rng.integers(1, n)) for n in (4, 3, 12, 20))
    if is_fft:
        how = [int(rng.choice([12, 16, 30, 80])) for _ in taps]
    else:
        how = [rng.choice([DIRECT, *algorithms.for_taps(n)]) for n in taps]
    shapes = (images, groups * channels, *sizes), (groups * outputs, channels, *taps)
    case = Case(dtype, *shapes, rng.integers(-1, 5, (rank, 2)).tolist(), tuple(how))
    with pytest.MonkeyPatch.context() as patch:
        f, (x, w) = case.compiled(patch), case.operands(rng)
        case.check(f, x, w)
        case.check(f, with_some(rng, x, 1e9), w)


@pytest.mark.parametrize("algorithm", [DIRECT, F22, F23, F44, F46])
def test_an_algorithm_correlates_and_reads_only_each_outputs_window(algorithm):
    matrices = algorithm.to_outputs, algorithm.of_inputs, algorithm.of_taps
    weights = np.einsum("op,pi,pt->oit", *matrices)
    output, place, tap = np.indices(weights.shape)
    np.testing.assert_array_equal(weights, (place == output + tap) << algorithm.doublings)
    reads = np.einsum("op,pi,pt->oit", *map(np.abs, matrices))
    assert not reads[(place < output) | (place >= output + algorithm.taps)].any()


@pytest.mark.slow
def test_derivatives_maps_and_fused_work(rng):
    x, w = random(rng, (2, 1, 28, 28, 64)), random(rng, (3, 3, 64, 64))
    weights = random(rng, x.shape)

    def loss(x, w):
        return (nbx.vmap(lambda y: same_conv(np.tanh(y), w))(x) * weights).sum()

    def first(x):
        return np.moveaxis(x[:, 0], -1, 1)

    f = nbx.grad(loss)
    assert "winograd" in kernel_names(f, x, w, target="cpu")
    flipped = np.moveaxis(w[::-1, ::-1], (2, 3), (0, 1))
    back = references.conv(first(weights), flipped, SAME, [SAME, SAME], SAME, SAME)
    want = back * (1 - np.tanh(first(x)) ** 2)
    assert_sum(first(nbx.jit(f, target="cpu")(x, w)), want, "f8", 576)


@pytest.mark.slow
def test_numpys_convolve_keeps_a_tap_that_is_not_finite_within_its_reach(rng):
    x, w = random(rng, 20000), random(rng, 5000)
    assert "conv_check" in kernel_names(np.convolve, x, w, target="cpu")
    f = nbx.jit(np.convolve, target="cpu")
    for pair in ((x, w), (with_some(rng, x, np.nan, 1), w), (x, with_some(rng, w, np.inf, 1))):
        assert_sum(f(*pair), np.convolve(*pair), "f8", 5000)


@pytest.mark.slow
def test_scipys_convolve2d_of_integers(rng):
    def both(x, w):
        return signal.convolve2d(x, w, boundary="symm")

    x, w = rng.integers(-999, 999, (120, 110)), rng.integers(-999, 999, (61, 70))
    assert "conv_check" in kernel_names(both, x, w, target="cpu")
    np.testing.assert_array_equal(nbx.jit(both, target="cpu")(x, w), both(x, w), strict=True)
