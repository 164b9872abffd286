"""Checks a device against the CPU, with each kind of kernel and each kind of dtype."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbx.device.device_array import device_put
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Function
from nbx.targets.base import Target
from nbx.targets.gpu.target import GpuTarget
from nbx.targets.lookup import get_target
from nbx.transforms.jit import jit
from nbx.transforms.operations import associative_scan, conv_general_dilated, while_loop
from nbx.transforms.vmap import vmap

_EVERY_DTYPE = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16"
_EACH_KIND = "i1 i8 f2 f4 f8 c16"

Runner = Callable[[Function, Sequence[np.ndarray], Target], Any]


def _once(function: Function, args: Sequence[np.ndarray], target: Target) -> object:
    return jit(function, target=target)(*args)


def _in_small_grids(function: Function, args: Sequence[np.ndarray], target: Target) -> object:
    if isinstance(target, GpuTarget):
        target = replace(target, gpu=replace(target.gpu, max_grid=(3, 2, 2)))
    return _once(function, args, target)


def _repeatedly(function: Function, args: Sequence[np.ndarray], target: Target) -> object:
    """Often enough for a graph to be recorded, and then replayed on other data."""
    jitted = jit(function, target=target)
    for _ in range(6):
        jitted(*map(np.zeros_like, args))
    return jitted(*args)


def _on_device(function: Function, args: Sequence[np.ndarray], target: Target) -> object:
    """Outside jit, so that each operation is queued behind the one before."""
    return function(*device_put(tuple(map(np.copy, args)), target))


@dataclass(frozen=True)
class Check:
    """With `sums`, an error is measured against the largest element, since terms may cancel."""

    name: str
    function: Function
    shapes: Sequence[tuple[int, ...]]
    dtype: np.dtype
    sums: bool
    runner: Runner

    def fault(self, target: Target) -> str | None:
        """How the target's answer differs from the CPU's, if it does."""
        rng = np.random.default_rng(0)
        args = [_random(rng, shape, self.dtype) for shape in self.shapes]
        wanted = _once(self.function, list(map(np.copy, args)), get_target("cpu"))
        found = self.runner(self.function, args, target)
        pairs = zip(found, wanted, strict=True) if type(wanted) is tuple else [(found, wanted)]
        faults = (self._difference(np.asarray(got), np.asarray(want)) for got, want in pairs)
        return next((f"result {n}: {fault}" for n, fault in enumerate(faults) if fault), None)

    def _difference(self, got: np.ndarray, want: np.ndarray) -> str | None:
        same = got == want
        if want.dtype.kind in "fc":
            # Either side may be 4 ulp from the truth.
            limits = np.finfo(want.dtype)
            scale = np.abs(want).max() if self.sums else limits.smallest_normal
            same = np.isclose(got, want, 8 * limits.eps, 8 * limits.eps * scale, equal_nan=True)
        if same.all():
            return None
        at = tuple(np.argwhere(~same)[0].tolist())
        count = np.count_nonzero(~same)
        return f"{count} of {want.size} differ; at {at} it has {got[at]}, and the CPU {want[at]}"


def _random(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    real, imaginary = rng.standard_normal((2, *shape))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def _maths(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.exp(x), np.log(x), np.sin(x), np.tanh(x), np.sqrt(x), x / y


def _conv(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    space = "XYZW"[: x.ndim - 2]
    numbers = (f"N{space}C", f"{space}IO", f"N{space}C")
    return conv_general_dilated(x, w, [1] * len(space), "SAME", dimension_numbers=numbers)


def _softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _many_kernels(x: np.ndarray) -> np.ndarray:
    for _ in range(3):
        x = x @ x.T @ x
    return x


def _scatter(x: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, ...]:
    totals = np.zeros(100, x.dtype)
    np.add.at(totals, at % 100, x)
    return totals, x[at % len(x)]


def _halvings(x: np.ndarray) -> np.ndarray:
    return while_loop(lambda s: s[0].max() > 0, lambda s: (s[0] // 2, s[1] + s[0]), (x, x))[1]


def _through_views(x: np.ndarray) -> tuple[np.ndarray, ...]:
    x[1:, 1::2] += x[:-1, :-1:2]
    return x.T[::-1, 3] * 2, x


def _each(
    name: str,
    function: Function,
    shapes: Sequence[tuple[int, ...]],
    dtypes: str = _EACH_KIND,
    sums: bool = True,
    runner: Runner = _once,
) -> Iterator[Check]:
    for dtype in map(np.dtype, dtypes.split()):
        yield Check(f"{name}, {dtype}", function, shapes, dtype, sums, runner)


def checks() -> Iterator[Check]:
    """Most sizes are odd, so that tiles and warps are left partly filled."""
    pair = [(301, 203), (203,)]
    yield from _each("elementwise", lambda x, y: (x + y, x == y), pair, _EVERY_DTYPE, sums=False)
    yield from _each("maths", _maths, pair, "f2 f4 f8 c8 c16", sums=False)
    yield from _each("division", lambda x, y: (x // y, x % y), pair, "i1 i4 u8 f4 f8", sums=False)
    yield from _each("transpose", lambda x: x.T[::-1].copy(), [(301, 203)], sums=False)
    yield from _each("sum", lambda x: (x.sum(0), x.sum(1), abs(x).sum()), [(21, 2003)])
    yield from _each("argmax", lambda x: (x.argmax(0), x.argmax(1)), [(67, 1031)], "? i4 f4 f8")
    yield from _each("running sum", partial(associative_scan, np.add), [(20011,)], "i1 i8")
    yield from _each("running max", partial(associative_scan, np.fmax), [(7, 3001)], "f4 f8")
    yield from _each("softmax", _softmax, [(65, 1000)], "f4 f8")
    yield from _each("matmul", np.matmul, [(259, 131), (131, 197)])
    yield from _each("matmul, aligned", np.matmul, [(256, 128), (128, 256)], "f2 f4 f8")
    yield from _each("matmul, long", np.matmul, [(24, 4099), (4099, 24)], "i4 f4 f8")
    yield from _each("matmul, tiny", np.matmul, [(1001, 4, 4), (1001, 4, 4)], "? i4 f4 c16")
    yield from _each("matmul, vector", np.matmul, [(301, 1031), (1031,)], "i4 f4 c16")
    yield from _each("conv, 2-D", _conv, [(2, 15, 17, 16), (3, 3, 16, 32)])
    yield from _each("conv, 4-D", _conv, [(2, 5, 5, 5, 5, 1), (3, 3, 3, 3, 1, 3)], "i4 f4 c16")
    yield from _each("vmap", vmap(lambda a, b: a @ b + a.max()), [(257, 10, 10)] * 2, "i4 f8")
    yield from _each(
        "sort", lambda x: (np.sort(x), np.argsort(x, 0, stable=True)), pair[:1], "i1 f4"
    )
    yield from _each("scatter", _scatter, [(5003,)] * 2, "i2 i8")
    yield from _each("loop", _halvings, [(301, 7)], "i4")
    yield from _each("loop, mapped", vmap(_halvings), [(301, 7)], "i4")
    yield from _each("device arrays", _through_views, pair[:1], "i1 f4 c16", False, _on_device)
    yield from _each("split launches", np.add, pair, "i4", runner=_in_small_grids)
    yield from _each("graph replay", _many_kernels, [(33, 47)], "i8", runner=_repeatedly)


def run(chosen: Sequence[Check], target: Target) -> bool:
    """Prints a line for each check as it starts, so that a crash shows where it came."""
    start, failures = time.monotonic(), 0
    for check in chosen:
        print(f"{check.name:<32}", end="", flush=True)
        try:
            fault = check.fault(target)
        except Exception as error:  # Whatever it is, it belongs in the report.
            fault = f"{type(error).__name__}: {error}"
        print(f"FAILED  {fault}" if fault else "ok")
        failures += fault is not None
    print(f"{len(chosen) - failures} of {len(chosen)} passed in {time.monotonic() - start:.0f} s")
    return not failures
