import numpy as np
from scipy import ndimage

from tests.library.scipy.designs import BOTH, RANKS, calls, design
from tests.support import largest, random

MODES = "reflect constant nearest mirror wrap grid-mirror grid-constant grid-wrap".split()


def image(case):
    x = case.array(case.shape())
    case.scale = 8 * max(3, largest(x))
    return x


def edges(case):
    output = case.pick(None, None, "c16" if case.is_complex else "f8")
    return {"mode": case.mode, "cval": case.pick(0.0, 3, 1.5), "output": output}


def some_axes(case):
    """The option, and how many axes it stands for."""
    if case.rng.random() < 0.7:
        return None, case.rank
    count = int(case.rng.integers(1, case.rank + 1))
    return case.rng.permutation(case.rank)[:count].tolist(), count


def box(case, most=None):
    axes, count = some_axes(case)
    sizes = case.rng.integers(1, most or [9, 6, 4, 3][count - 1], count).tolist()
    sizes[-1] = max(2, sizes[-1])
    origin = [int(case.rng.integers(-(n // 2), (n + 1) // 2)) for n in sizes]
    return sizes, {"axes": axes, "origin": 0 if axes else origin}


def footprint(case, sizes):
    found = case.rng.random(sizes) < 0.7
    found.flat[case.rng.integers(found.size)] = True
    return found


def neighbourhood(case):
    sizes, options = box(case)
    has_holes = case.rank > 1 and case.pick(*BOTH)
    return options | ({"footprint": footprint(case, sizes)} if has_holes else {"size": sizes})


def weighted(case, names, weights, **options):
    if case.is_traced:
        return calls(ndimage, names, image(case), weights, **options, **edges(case))
    return calls(ndimage, names, image(case), weights=weights.tolist(), **options, **edges(case))


@design(rank=RANKS, mode=MODES, is_traced=BOTH, symmetry=(0, 1, -1))
def weighted_lines(case):
    size = int(case.rng.integers(1, 8))
    w = random(case.rng, size, case.pick("f8", "f4", "c16" if case.is_complex else "f8"))
    options = {"axis": case.axis(), "origin": int(case.rng.integers(-(size // 2), (size + 1) // 2))}
    return weighted(case, "correlate1d convolve1d", w + case.symmetry * w[::-1], **options)


@design(rank=RANKS, mode=MODES, is_traced=BOTH)
def weighted_windows(case):
    sizes, options = box(case)
    w = random(case.rng, sizes, "c16" if case.is_complex else "f8") * footprint(case, sizes)
    return weighted(case, "correlate convolve", w, **options)


@design(rank=RANKS, mode=MODES, order=(0, 1, 2))
def gaussians(case):
    x, options = image(case), edges(case) | {"order": case.order}
    axes, count = some_axes(case)
    sigma = case.pick(0.4, [0.6, *(case.pick(0, 0.6) for _ in range(count - 1))])
    return [
        *calls(ndimage, "gaussian_filter1d", x, sigma=0.7, axis=case.axis(), **options),
        *calls(ndimage, "gaussian_filter", x, sigma=sigma, axes=axes, truncate=3, **options),
    ]


@design(rank=RANKS, mode=MODES)
def sums_of_gaussians(case):
    names, output = "gaussian_laplace gaussian_gradient_magnitude", case.pick("f8", "f4")
    options = edges(case) | {"output": None if case.is_complex else output}
    return calls(ndimage, names, image(case), sigma=0.5, radius=1, **options)


@design(rank=RANKS, mode=MODES)
def differences(case):
    x, options = image(case), edges(case)
    return [
        *calls(ndimage, "sobel prewitt", x, axis=case.axis(), **options),
        *calls(ndimage, "laplace", x, axes=some_axes(case)[0], **options),
    ]


@design(rank=RANKS, mode=MODES, size=(1, 2, 5, 14))
def runs(case):
    names = "uniform_filter1d minimum_filter1d maximum_filter1d"
    options = {"size": case.size, "axis": case.axis(), "origin": case.pick(0, -(case.size // 2))}
    return calls(ndimage, names, image(case), **options, **edges(case))


@design(rank=RANKS, mode=MODES)
def means(case):
    sizes, options = box(case)
    return calls(ndimage, "uniform_filter", image(case), size=sizes, **options, **edges(case))


@design(rank=RANKS, mode=MODES)
def extremes(case):
    names = "minimum_filter maximum_filter grey_erosion grey_dilation grey_opening grey_closing"
    return calls(ndimage, names, image(case), **neighbourhood(case), **edges(case))


@design(rank=RANKS, mode=MODES, percentile=(20, -30.0, 100))
def ranks(case):
    case.rank = 1 if case.dtype == np.float16 else case.rank  # SciPy has it for no other.
    x, options = image(case), neighbourhood(case) | edges(case)
    return [
        *calls(ndimage, "median_filter", x, **options),
        *calls(ndimage, "rank_filter", x, rank=case.pick(0, -1), **options),
        *calls(ndimage, "percentile_filter", x, percentile=case.percentile, **options),
    ]


@design(rank=RANKS, border_value=(0, 1), iterations=(1, 2, 5, 0, 1))
def binary(case):
    x = image(case)
    x = x * (case.rng.random(x.shape) < case.pick(0.2, 0.9))
    sizes, options = box(case, 4)
    if case.iterations and case.pick(*BOTH):
        # SciPy's other algorithm writes out of bounds if the structure is larger than the image.
        options |= {"structure": footprint(case, sizes), "brute_force": True}
    else:
        options |= {"origin": 0, "brute_force": min(x.shape) < 3}
    options |= {"border_value": case.border_value, "iterations": case.iterations}
    names = "binary_erosion binary_dilation binary_opening binary_closing"
    return calls(ndimage, names, x, mask=case.pick(None, case.rng.random(x.shape) < 0.8), **options)


def coordinates(case, shape):
    """Far outside, near the edges, and on whole numbers."""
    points = case.rng.uniform(-2.5, 3.5, (case.rank, 3, 9)) * np.reshape(shape, (-1, 1, 1))
    points[:, 0] = case.rng.uniform(0, 1, (case.rank, 9)) * np.reshape(shape, (-1, 1)) - 0.5
    points[:, 1] = np.round(points[:, 1])
    return points


def sampling(case):
    """A spline of rank 4 has up to 256 terms, which would be slow to compile."""
    order = case.order if case.rank < 4 else case.order % 2
    return edges(case) | {"order": order, "prefilter": case.pick(True, True, False)}


@design(rank=RANKS, mode=MODES, order=(3, 0, 1, 2))
def interpolation(case):
    x, options, rank, rng = image(case), sampling(case), case.rank, case.rng
    by = np.round(rng.normal(0, 3, rank), case.pick(0, 9))
    matrix = rng.uniform(-1, 1, case.pick((rank,), (rank, rank), (rank, rank + 1)))
    grid = {"zoom": case.pick(0.7, 1.53), "grid_mode": case.pick(False, not case.is_complex)}
    moved = {"offset": 1.3, "output_shape": (4,) * rank}
    return [
        *calls(ndimage, "map_coordinates", x, coordinates(case, x.shape), **options),
        *calls(ndimage, "shift", x, by, **options),
        *calls(ndimage, "zoom", x, **grid, **options),
        *calls(ndimage, "affine_transform", x, matrix, **moved, **options),
    ]


@design(rank=(2, 3, 4), mode=MODES, order=(3, 0, 1, 2), reshape=BOTH)
def rotation(case):
    options = {"angle": case.pick(90, 31.0), "reshape": case.reshape, **sampling(case)}
    return calls(ndimage, "rotate", image(case), **options)


@design(rank=RANKS, mode=MODES, order=(2, 3))
def splines(case):
    options = {"order": case.order, "mode": case.mode, "output": np.result_type(case.dtype, float)}
    x = image(case)
    return [
        *calls(ndimage, "spline_filter", x, **options),
        *calls(ndimage, "spline_filter1d", x, axis=0, **options),
    ]


@design(rank=RANKS)
def centres(case):
    case.rounds_early()
    x = abs(case.array(case.shape(), 7)).astype(case.dtype)
    return calls(ndimage, "center_of_mass", x)
