"""Programs that several files of tests run or compile."""

import numpy as np
import pytest

import nbx
from examples import cases


def arrays(dtype, *shapes):
    return [nbx.ShapeDtypeStruct(shape, dtype) for shape in shapes]


_FULL_SIZE = [
    arrays("f4", (8, 11, 11, 11, 11, 1), (11, 11, 11, 11, 1, 3)),
    arrays("f8", (64, 32, 32, 16), (3, 3, 16, 32), (32,)),
    arrays("c16", (64, 16, 16, 16), (3, 3, 16, 32), (32,)),
    arrays("f8", (4096, 4096), (4096,), (4096,)),
    arrays("f4", (64,), (64,)),
    arrays("f4", (4096, 4096)),
    arrays("?", (102400, 10, 10)) + arrays("f8", (102400, 10, 100)),
]
every_full_size_case = pytest.mark.parametrize(
    ("case", "args"),
    list(zip(cases.CASES, _FULL_SIZE, strict=True)),
    ids=[case.name for case in cases.CASES],
)

KINDS = {
    "map": (lambda x, y: np.where(x == y, x * y, x + y), [(1000,), (1000,)]),
    "reduce_rows": (lambda x: x.max(1), [(40, 5000)]),
    "reduce_columns": (lambda x: x.sum(0), [(50, 4000)]),
    "scan": (lambda x: nbx.associative_scan(np.add, x), [(1000,)]),
    "matmul_tiny": (np.matmul, [(100, 4, 4), (100, 4, 4)]),
    "matmul_tiled": (np.matmul, [(40, 50), (50, 20)]),
    "conv_direct": (cases.conv2d, [(2, 9, 9, 3), (3, 3, 3, 2)]),
    "conv_tiled": (cases.conv2d, [(2, 4, 4, 3), (3, 3, 3, 16)]),
}


def kind(name, dtype):
    function, shapes = KINDS[name]
    return function, arrays(dtype, *shapes)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def same_conv(x, w, stride=1, groups=1):
    """With channels last."""
    space = "XYZW"[: x.ndim - 2]
    numbers, strides = (f"N{space}C", f"{space}IO", f"N{space}C"), (stride,) * len(space)
    return nbx.conv_general_dilated(x, w, strides, "SAME", None, None, numbers, groups)


def draws(seed):
    rng = np.random.default_rng(seed)
    return rng.random(9), rng.normal(size=5), rng.poisson(rng.gamma(2.0)), rng.permutation(6)
