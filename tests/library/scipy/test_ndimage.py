"""`scipy.ndimage` on random arguments: every mode, dtype and rank from 1 to 4."""

import zlib

import numpy as np
import pytest
from scipy import ndimage

import nbx
from nbx.errors import TracerError, UnsupportedError
from nbx.tracing import dispatch
from tests.differences import check_derivatives
from tests.support import check, random

pytestmark = pytest.mark.filterwarnings("ignore")

MODES = "reflect constant nearest mirror wrap grid-mirror grid-constant grid-wrap".split()
REAL = "f8 u1 f4 i2 ? i8 u2 i1 u4 i4 u8".split()
ALL = [*REAL[:3], "c8", *REAL[3:], "c16"]


class Draw:
    """Arguments for case `number`. Ranks, modes and dtypes take turns, so few cases cover all."""

    def __init__(self, name, number, dtypes):
        self.rng = rng = np.random.default_rng([zlib.crc32(name.encode()), number])
        turn = number + zlib.crc32(name.encode())
        self.rank, self.mode = 1 + (turn + turn // 8) % 4, MODES[turn % 8]
        self.shape = tuple(rng.integers(1, [40, 19, 7, 5][self.rank - 1], self.rank).tolist())
        self.x = random(rng, self.shape, dtypes[turn % len(dtypes)])
        if self.x.dtype.kind in "iu" and self.x.itemsize > 2:
            self.x >>= 8 * self.x.itemsize - 20  # Out of range, C's casts are undefined.
        self.axes = None
        if rng.random() < 0.3:
            self.axes = rng.permutation(self.rank)[: rng.integers(1, self.rank + 1)].tolist()
        self.count = len(self.axes or self.shape)
        self.axis = int(rng.integers(-self.rank, self.rank))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def edges(self):
        wide = "c16" if self.x.dtype.kind == "c" else "f8"
        return {
            "mode": self.mode,
            "cval": self.pick(0.0, 3, 1.5),
            "output": self.pick(None, None, wide),
        }

    def sizes(self, most=None):
        sizes = self.rng.integers(1, most or [9, 6, 4, 3][self.count - 1], self.count).tolist()
        if self.axes:
            return sizes, 0
        return sizes, [int(self.rng.integers(-(n // 2), (n + 1) // 2)) for n in sizes]

    def footprint(self, sizes):
        found = self.rng.random(sizes) < 0.7
        found.flat[self.rng.integers(found.size)] = True
        return found


def line_weights(d):
    size = int(d.rng.integers(1, 8))
    w = random(d.rng, size, d.pick("f8", "f4", "c16" if d.x.dtype.kind == "c" else "f8"))
    origin = int(d.rng.integers(-(size // 2), (size + 1) // 2))
    return [d.pick(w, w + w[::-1], w - w[::-1])], {"axis": d.axis, "origin": origin, **d.edges()}


def window_weights(d):
    sizes, origin = d.sizes()
    w = random(d.rng, sizes, "c16" if d.x.dtype.kind == "c" else "f8") * d.footprint(sizes)
    return [w], {"origin": origin, "axes": d.axes, **d.edges()}


def gaussian_line(d):
    return [], {"sigma": d.pick(0.7, 2), "axis": d.axis, "order": d.pick(0, 1, 2), **d.edges()}


def gaussian(d):
    sigma = d.pick(0.4, [d.pick(0, 0.6) for _ in range(d.count)])
    return [], {"sigma": sigma, "axes": d.axes, "order": d.pick(0, 1), "truncate": 3, **d.edges()}


def gaussian_sum(d):
    return [], {"sigma": 0.5, "radius": 1, **d.edges(), "output": d.pick("f8", "f4")}


def run(d):
    size = d.pick(1, 2, 5, 14)
    return [], {"size": size, "axis": d.axis, "origin": d.pick(0, -(size // 2)), **d.edges()}


def box(d):
    sizes, origin = d.sizes()
    return [], {"size": sizes, "origin": origin, "axes": d.axes, **d.edges()}


def footprint(d):
    _, options = box(d)
    if d.rank > 1 and d.pick(True, False):
        options["footprint"] = d.footprint(options.pop("size"))
    return [], options


def having(draw, **more):
    return lambda d: ([], draw(d)[1] | {name: d.pick(*xs) for name, xs in more.items()})


def binary(d):
    d.x = d.x * (d.rng.random(d.shape) < d.pick(0.2, 0.9))
    sizes, origin = d.sizes(4)
    options = {"axes": d.axes, "border_value": d.pick(0, 1), "iterations": d.pick(1, 2, 5, 0)}
    if options["iterations"] and d.pick(True, False):
        # SciPy's other algorithm writes out of bounds if the structure is larger than the image.
        options |= {"structure": d.footprint(sizes), "origin": origin, "brute_force": True}
    else:
        options["brute_force"] = min(d.shape) < 3
    return [], options | {"mask": d.pick(None, d.rng.random(d.shape) < 0.8)}


def sampling(d):
    order = d.pick(0, 1, 3, 3, 2) if d.rank < 4 else d.pick(0, 1)
    return d.edges() | {"order": order, "prefilter": d.pick(True, True, False)}


def coordinates(d):
    points = d.rng.uniform(-2.5, 3.5, (d.rank, 3, 9)) * np.reshape(d.shape, (-1, 1, 1))
    points[:, 0] = d.rng.uniform(0, 1, (d.rank, 9)) * np.reshape(d.shape, (-1, 1)) - 0.5
    points[:, 1] = np.round(points[:, 1])
    return [points], sampling(d)


def affine(d):
    d.x = d.x if d.rank < 4 else d.x[0]
    rank = d.x.ndim
    matrix = d.rng.uniform(-1, 1, d.pick((rank,), (rank, rank), (rank, rank + 1)))
    return [matrix], sampling(d) | {"offset": 1.3, "output_shape": (4,) * rank}


def zoom(d):
    grid_mode = d.pick(False, d.x.dtype.kind != "c")
    return [], sampling(d) | {"zoom": d.pick(0.7, 1.53), "grid_mode": grid_mode}


def rotation(d):
    d.x = d.x if d.rank > 1 else d.x[:, None]
    return [], sampling(d) | {"angle": d.pick(90, 31.0), "reshape": d.pick(True, False)}


def spline(d):
    return [], {"order": d.pick(2, 3), "mode": d.mode, "output": np.result_type(d.x, float)}


FUNCTIONS = {
    "correlate1d convolve1d": (line_weights, ALL),
    "correlate convolve": (window_weights, ALL),
    "gaussian_filter1d": (gaussian_line, ALL),
    "gaussian_filter": (gaussian, ALL),
    "gaussian_laplace gaussian_gradient_magnitude": (gaussian_sum, REAL),
    "sobel prewitt": (lambda d: ([], {"axis": d.axis, **d.edges()}), ALL),
    "laplace": (lambda d: ([], {"axes": d.axes, **d.edges()}), ALL),
    "uniform_filter1d": (run, ALL),
    "uniform_filter": (box, ALL),
    "minimum_filter1d maximum_filter1d": (run, REAL),
    "minimum_filter maximum_filter median_filter": (footprint, REAL),
    "grey_erosion grey_dilation grey_opening grey_closing": (footprint, REAL),
    "rank_filter": (having(footprint, rank=[0, -1]), REAL),
    "percentile_filter": (having(footprint, percentile=[20, -30.0, 100]), REAL),
    "binary_erosion binary_dilation binary_opening binary_closing": (binary, REAL),
    "map_coordinates": (coordinates, ALL),
    "shift": (lambda d: ([np.round(d.rng.normal(0, 3, d.rank), d.pick(0, 9))], sampling(d)), ALL),
    "zoom": (zoom, ALL),
    "affine_transform": (affine, ALL),
    "rotate": (rotation, ALL),
    "spline_filter spline_filter1d": (spline, ALL),
}
DRAWS = {name: entry for names, entry in FUNCTIONS.items() for name in names.split()}


def compare(name, number, target):
    draw, dtypes = DRAWS[name]
    d, function = Draw(name, number, dtypes), getattr(ndimage, name)
    data, options = draw(d)
    scale = 8 * max(3, float(abs(d.x.astype(complex)).max()))
    if draw in (line_weights, window_weights) and d.pick(True, False):
        known = data.pop().tolist()
        return check(lambda x: function(x, known, **options), d.x, target=target, scale=scale)
    return check(lambda *xs: function(*xs, **options), d.x, *data, target=target, scale=scale)


def test_every_function_is_drawn():
    dispatch.load_optional()
    names = map(dispatch.name_of, filter(callable, dispatch.FUNCTIONS))
    assert {x.split(".")[-1] for x in names if x.startswith("scipy.ndimage")} == {
        *DRAWS,
        "center_of_mass",
    }


@pytest.mark.parametrize("name", DRAWS)
def test_against_scipy(name):
    compare(name, 0, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAWS)
def test_on_every_target(name, target, request):
    """`--hypothesis-profile thorough` meets every mode with every dtype."""
    is_thorough = request.config.getoption("--hypothesis-profile") == "thorough"
    for number in range(104) if is_thorough else [{"cpu": 1, "cuda-sim": 2}.get(target, 3)]:
        compare(name, number, target)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_wide_windows(dtype, rng):
    disk, weights = np.hypot(*np.ogrid[-5:6, -5:6]) < 5, rng.random((12, 12)) / 70

    def filters(x):
        medians = ndimage.median_filter(x, 9), ndimage.rank_filter(x, 7, footprint=disk)
        return *medians, ndimage.correlate(x, weights), ndimage.gaussian_filter1d(x, 17)

    check(filters, random(rng, (150, 101), dtype), target="cpu", scale=1)


def test_a_weight_of_zero_hides_a_nan(rng):
    x, w = rng.random((6, 7)), np.array([[0, 1, 0], [1, 2, 1e-20], [0, 1, 0.0]])
    x[3, 3] = np.nan
    check(lambda x, w: (ndimage.convolve(x, w), ndimage.correlate(x, w.T)), x, w, target="cpu")


def test_output_may_be_the_input(rng, target):
    def smooth(x):
        ndimage.uniform_filter(x[1:], 3, output=x[1:], mode=("wrap", "nearest"))

    check(smooth, random(rng, (5, 6), "u1"), target=target)


@pytest.mark.slow
def test_derivatives(rng):
    def f(x, w, at):
        y = ndimage.convolve(ndimage.gaussian_filter1d(x, 0.5), w, mode="mirror")
        y = ndimage.correlate1d(y, w[1]) + ndimage.median_filter(x, (1, 3))
        return ndimage.map_coordinates(y, at, order=1, mode="nearest")

    check_derivatives(f, rng.random((4, 5)), np.array([[0, 0, 0], [1, 2, 1.0]]), rng.random((2, 3)))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: ndimage.shift(x, 1, order=5), UnsupportedError, "order=5"),
        (
            lambda x: ndimage.grey_erosion(x, structure=np.ones((2, 2))),
            UnsupportedError,
            "structure=",
        ),
        (lambda x: ndimage.median_filter(x[0], footprint=[1, 0, 1, 1]), UnsupportedError, "holes"),
        (lambda x: ndimage.median_filter(x, footprint=x > 0), TracerError, "footprint="),
        (lambda x: ndimage.sobel(x, mode="edge"), RuntimeError, "boundary mode"),
        (lambda x: ndimage.uniform_filter(x, 3, origin=2), ValueError, "origin"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        nbx.jit(call)(np.ones((4, 4)))
