import numpy as np
from scipy import signal

from tests.library.scipy.designs import BOTH, RANKS, call, calls, design
from tests.support import largest, random

MODES = ("full", "same", "valid")


def operands(case):
    """One is the larger along every axis, as "valid" asks. Either may come first."""
    inner = case.shape((8, 5, 4, 3))
    outer = tuple(n + more for n, more in zip(inner, case.shape((12, 5, 3, 3)), strict=True))
    x, w = case.array(outer, 10), case.array(inner, 10)
    case.scale = 4 * largest(x) * largest(w)
    return case.pick((x, w), (x, w), (w, x))


@design(rank=RANKS, mode=MODES, method=("auto", "direct", "fft"))
def convolutions(case):
    if case.dtype.char in "?e":  # SciPy has these only where it calls NumPy.
        case.rank, case.mode, case.method = 1, "full", "direct"
    return calls(signal, "convolve correlate", *operands(case), mode=case.mode, method=case.method)


@design(rank=RANKS, mode=MODES, has_axes=BOTH)
def by_transforms(case):
    axes = case.rng.permutation(case.rank)[:2].tolist() if case.has_axes else None
    x, w = operands(case)
    parts = [slice(None if axes is None or n in axes else 1) for n in range(case.rank)]
    return calls(signal, "fftconvolve oaconvolve", x, w[tuple(parts)], mode=case.mode, axes=axes)


@design(rank=(2,), mode=MODES, boundary=("fill", "wrap", "symm"))
def in_a_plane(case):
    options = {"mode": case.mode, "boundary": case.boundary, "fillvalue": case.pick(0, 1)}
    return calls(signal, "convolve2d correlate2d", *operands(case), **options)


def samples(case, length):
    x, axis = case.lines(length)
    case.scale = 16 * largest(x)
    return x, axis


def filters(case):
    precision = case.pick("f4", "f8") if case.dtype.char in "efF" else "f8"
    b, a = (3 * x.astype(precision) for x in signal.butter(2, 0.4))
    return b, a, signal.butter(case.pick(2, 3), 0.3, output="sos").astype(precision)


@design(rank=RANKS, has_state=BOTH, is_finite=(False, False, True))
def recursive(case):
    (x, axis), (b, a, sos) = samples(case, 21), filters(case)
    pairs = random(case.rng, (len(sos), *np.take(x, range(2), axis).shape), sos.dtype)
    one, several = ({"zi": zi} if case.has_state else {} for zi in (pairs[0], pairs))
    return [
        *calls(signal, "lfilter", b, a[:1] if case.is_finite else a, x, axis=axis, **one),
        *calls(signal, "sosfilt", sos, x, axis=axis, **several),
    ]


@design(rank=RANKS, padtype=("odd", "even", "constant", None))
def forward_and_back(case):
    (x, axis), (b, a, sos) = samples(case, 17), filters(case)
    options = {"axis": axis, "padtype": case.padtype, "padlen": case.pick(None, 4)}
    return [
        call("scipy.signal.filtfilt", lambda x: signal.filtfilt(b, a, x, **options), x),
        call("scipy.signal.sosfiltfilt", lambda x: signal.sosfiltfilt(sos, x, **options), x),
    ]


@design()
def steady_states(case):
    case.rounds_early()
    sos = abs(case.array((2, 6), 5)).astype(case.dtype)
    sos[:, 3], case.scale = 1, 4 * largest(sos)
    may_wrap = case.dtype.kind == "u" or case.dtype.char in "bh"
    return [
        *calls(signal, "lfilter_zi", sos[0, :3], sos[0, 3:], is_refused=may_wrap),
        *calls(signal, "sosfilt_zi", sos),
    ]


@design(rank=RANKS)
def medians(case):
    sizes = case.rng.permutation([case.pick(3, 5), 3, 1, 1][: case.rank]).tolist()
    return calls(signal, "medfilt", case.array(case.shape()), kernel_size=sizes)


@design(rank=RANKS, mode=("interp", "mirror", "constant", "nearest", "wrap"), deriv=(0, 1))
def smoothing(case):
    x, axis = samples(case, 11)
    options = {"window_length": case.pick(4, 7), "polyorder": 2, "deriv": case.deriv, "delta": 0.5}
    return calls(signal, "savgol_filter", x, axis=axis, mode=case.mode, cval=1.5, **options)


@design(rank=RANKS, type=("linear", "constant"), N=(None, 4, 9))
def trends_and_envelopes(case):
    x, axis = samples(case, 6)
    return [
        *calls(signal, "detrend", x, axis=axis, type=case.type),
        *calls(signal, "hilbert", x, axis=axis, N=case.N),
    ]
