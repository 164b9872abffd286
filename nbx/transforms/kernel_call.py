"""`kernel_call`: run a function on blocks of arrays, once for each position in a grid."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DTypeError, Location, ShapeError, user_location
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Shape, Type
from nbx.library.lax import block_kernels
from nbx.library.lax.tilings import BlockSpec, Tiling
from nbx.ops.elementwise import full
from nbx.targets.base import Gpu, Target
from nbx.tracing import convert, tracer, trees
from nbx.tracing.python import intercept
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.transforms.jit import Jitted
from nbx.transforms.wrapper import Wrapper, require_function

# The most that a program may hold of one array. On a GPU it is a multiprocessor's registers.
_MOST_BYTES, _MOST_GPU_BYTES = 256 << 20, 256 << 10


@dataclass(eq=False)
class _BlockKernel(Wrapper):
    kernel: Callable[..., object]
    outputs: Sequence[Type]
    nesting: trees.Structure
    grid: Shape
    in_specs: object
    out_specs: object

    def __post_init__(self) -> None:
        super().__init__(self.kernel)

    def __call__(self, /, *args: object) -> object:
        if 0 in self.grid:
            return self.nesting.unflatten(tracer.array(full(s, 0, d)) for s, d in self.outputs)
        leaves, structure = trees.flatten(args, lists_are_arrays=True)
        values = list(map(convert.value, leaves))
        in_specs = [self.in_specs] if type(self.in_specs) is BlockSpec else self.in_specs
        inputs = self._tilings("input", in_specs, structure, [x.type for x in values])
        outputs = self._tilings("output", self.out_specs, self.nesting, self.outputs)

        def kernel(given: list[Tracer], refs: list[block_kernels.Ref]) -> object:
            out: Any = self.nesting.unflatten(refs)
            out = out if isinstance(out, tuple | list) else [out]
            return intercept.call(self.kernel, *structure.unflatten(given), *out)

        call = block_kernels.Call(
            kernel,
            self.grid,
            list(zip(values, inputs, strict=True)),
            [(x.dtype, tiling) for x, tiling in zip(self.outputs, outputs, strict=True)],
        )
        return self.nesting.unflatten(call.results())

    def _tilings(
        self, role: str, specs: object, structure: trees.Structure, types: Sequence[Type]
    ) -> list[Tiling]:
        if structure.is_leaf() and isinstance(specs, tuple | list) and len(specs) == 1:
            (specs,) = specs
        found = trees.spread(specs, structure)
        if found is None or not all(spec is None or type(spec) is BlockSpec for spec in found):
            raise ArgumentError(
                f"{role.removesuffix('put')}_specs must have a BlockSpec or None for each {role} "
                f"in {structure.unflatten(map(str, types))}, but is {specs!r}"
            )
        tilings, outside = [], current().recording.outside
        for number, (spec, (shape, dtype)) in enumerate(zip(found, types, strict=True)):
            if spec and (self in outside or spec in outside):
                outside.note(spec.index_map)
            tilings.append(x := Tiling(f"{role} {number}", spec or BlockSpec(), shape, self.grid))
            # An input is read where it lies, so only its padding could be too much.
            if x.is_cut and (role == "output" or math.prod(x.block) > 2 * math.prod(shape)):
                require = functools.partial(_require_fit, x, dtype, user_location())
                current().recording.requirements.append(require)
        return tilings


def _require_fit(x: Tiling, dtype: np.dtype, location: Location | None, target: Target) -> None:
    most = _MOST_GPU_BYTES if isinstance(target.machine, Gpu) else _MOST_BYTES
    if (size := math.prod(x.block) * dtype.itemsize) > most:
        raise ShapeError(
            f"a block of {x.name}, {Type(x.block, dtype)}, is too large for {target}: it takes "
            f"{size:,} bytes, and the limit is {most:,}; use smaller blocks and a larger grid",
            location,
        )


def kernel_call(
    kernel: Callable[..., object],
    out_shape: object,
    *,
    grid: int | Sequence[int] = (),
    in_specs: object = None,
    out_specs: object = None,
) -> Callable[..., Any]:
    """A function that runs `kernel(*input_blocks, *output_blocks)` for each position in `grid`.

    `out_shape` has a `ShapeDtypeStruct`, or an array like it, for each output. The specs have a
    `BlockSpec` for each input and output, or None for all of it. Outputs start as zeros, and the
    result is that of running the programs one after another, with the last axis moving fastest.
    """
    require_function("kernel_call", kernel)
    leaves, nesting = trees.flatten(out_shape)
    if not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in leaves):
        raise DTypeError(f"out_shape is {out_shape!r}; give nbx.ShapeDtypeStruct(shape, dtype)")
    outputs = [Type(convert.shape(x.shape), dtypes.supported(x.dtype)) for x in leaves]
    return Jitted(_BlockKernel(kernel, outputs, nesting, convert.shape(grid), in_specs, out_specs))
