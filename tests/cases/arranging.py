import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.cases import cases

cases(np.flipud, lambda m: np.flipud(m))
cases(np.fliplr, lambda t: np.fliplr(t))
cases(np.rot90, lambda m: np.rot90(m), lambda t: (np.rot90(t, -1, (2, 0)), np.rot90(t, 2)))
cases(np.rollaxis, lambda t: np.rollaxis(t, 2), lambda t: np.rollaxis(t, 0, 3))
cases(
    np.roll,
    lambda m, j: np.roll(m, (j, -7), (1, 0)),
    lambda m: (np.roll(m, 3), np.roll(m, 0), np.roll(m, (1, 2), 1), np.roll(m, -1, (0, 1))),
    lambda m, k: np.roll(m, -k[:2], (0, 1)),
    lambda empty: np.roll(empty, 1, 0),
)
cases(np.tile, lambda m: np.tile(m, 2), lambda v, x: (np.tile(v, (2, 1, 3)), np.tile(x, 0)))
cases(
    np.repeat,
    lambda m: m.repeat(2, 0),
    lambda m, x: (np.repeat(m, [1, 0, 3, 2], -2), np.repeat(x, 3), np.repeat(m, [2])),
)
cases(
    np.resize,
    lambda v: np.resize(v, (3, 4)),
    lambda m, empty: np.resize(m, 3) + np.resize(empty, 3),
)
cases(
    np.meshgrid,
    lambda u, v: np.meshgrid(u, v),
    lambda u, v, k: np.meshgrid(u, v, k, indexing="ij", sparse=True, copy=False),
)
cases(np.ix_, lambda m, k: m[np.ix_(k, [True, False, True, True, False])])
cases(
    sliding_window_view,
    lambda m: sliding_window_view(m, (2, 3)),
    lambda m: sliding_window_view(m.T, (2, 2), (0, 0)),
)
cases(
    np.pad,
    lambda m, x: np.pad(m, ((1, 0), (2, 3)), constant_values=x),
    lambda i: np.pad(i, 1, constant_values=((1, 2), (3, 4.5))),
    lambda m: np.pad(m, {-1: (1, 2)}),
    lambda m: (np.pad(m, (1, 2), "edge"), np.pad(m, (1, 2), "wrap"), np.pad(m, (1, 2), "reflect")),
    lambda u: [np.pad(u, (8, 13), mode) for mode in ("wrap", "reflect", "symmetric")],
    lambda u: [np.pad(u, (1, 13), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    lambda m: np.pad(m[:1], 2, "symmetric"),
    lambda m: np.pad(m, (2, 3), "linear_ramp", end_values=(1, -2)),
    lambda i: np.pad(i, 1, "mean", stat_length=(2, 9)),
    lambda v: [np.pad(v, 2, mode) for mode in ("maximum", "minimum")],
    lambda v: np.pad(v, 2, "empty")[2:-2].copy(),
)
cases(
    np.arange,
    lambda j: np.arange(j, j + 7, 2),
    lambda j: np.arange(j + 1, j - 3, step=-1, dtype="f4"),
)
cases(
    np.linspace,
    lambda x: np.linspace(x, 3, 7),
    lambda v, single: np.linspace(v, single, 4, endpoint=False, retstep=True, axis=-1),
    lambda x: (np.linspace(-9, x, 4, dtype=int), np.linspace(x, 1, 1), np.linspace(x, 1, 0)),
)
cases(
    np.logspace,
    lambda x: np.logspace(0, x, 4),
    lambda x: np.logspace(x, 2, 3, False, [2, 3], axis=1),
)
cases(
    np.geomspace,
    lambda x: np.geomspace(-x, -8, 4),
    lambda positive: np.geomspace(1, positive, 3, False, axis=1),
)

cases(
    np.lib.stride_tricks.as_strided,
    lambda long: np.lib.stride_tricks.as_strided(
        long[2:], (4, 5), (3 * long.itemsize, long.itemsize)
    ),
    lambda m: np.lib.stride_tricks.as_strided(m.T, (4,), (sum(m.strides),)),
)
cases(np.require, lambda m: (np.require(m, requirements="C"), np.require(m, None, ["F", "W"])))
cases(np.packbits, lambda b: np.packbits(b), lambda i: np.packbits(i, 0, "little"))
cases(
    np.unpackbits,
    lambda i: np.unpackbits(i.astype(np.uint8)),
    lambda i: [np.unpackbits(i.astype(np.uint8), 0, count, "little") for count in (5, -3, 40)],
)
