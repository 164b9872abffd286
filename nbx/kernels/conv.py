"""Convolution of any rank: (batch..., N, space..., C) with (batch..., taps..., C, O).

Rank and dtype are data, and the input is never unrolled. `nbx.library.lax.conv` turns dimension
numbers, groups and input dilation into views, which fuse into the loads and stores.

| Shape                                 | On the CPU                     | On a GPU               |
|---------------------------------------|--------------------------------|------------------------|
| Many channels in and out              | Packed slabs, register tiles   | An implicit product    |
| A small filter for each channel       | Tiles that share their loads   | Direct sums            |
| Few results, as a filter's gradient   | The long sum cut into parts    | A reduction            |
| The gradient of such a small filter   | Strips that share their loads  | A reduction            |
| One channel of a wide image           | Rows that share their loads    | Direct sums            |
| Few channels, and much padding        | Packed slabs, skipping padding | A lane for each image  |
| Few channels                          | Packed slabs                   | Direct sums            |

Those are direct sums. On the CPU two fast algorithms make fewer products. Each candidate estimates
its cycles from the shapes and the machine's record, and the quickest is taken.

| Shape                                 | Fast algorithm                                          |
|---------------------------------------|---------------------------------------------------------|
| A small filter, and several channels  | Winograd's, along some of the axes (`conv_winograd`)    |
| Complex, with several channels        | Three real products, as one more axis of the same       |
| A large filter                        | Fourier transforms of overlapping segments (`conv_fft`) |

Their rounding errors do not go with each output's own terms. So both test every output at run time,
and sum directly any that might be inaccurate, or for integers inexact.
"""

import math
from collections.abc import Sequence

from nbx.ir.loops import Kernel
from nbx.kernels import reduce
from nbx.kernels.common.conv_geometry import Axis, Convolution
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.matmul_problem import merge_batch_axes
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.cpu import conv_depthwise, conv_long, conv_packed, conv_planes
from nbx.kernels.cpu.conv_fft import transforms as conv_fft
from nbx.kernels.cpu.conv_winograd import blocks as conv_winograd
from nbx.kernels.gpu import conv_direct, conv_images, conv_implicit
from nbx.ops.products import Conv
from nbx.targets.base import Cpu, Gpu, Machine

# A fast algorithm takes longer to compile, and some data make it slower, so it must clearly win.
_GAIN = 0.85


@lower.register
def _(op: Conv, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    x, w = operands
    x, w, sink = merge_batch_axes(len(x.shape) - len(op.windows) - 2, x, w, sink)
    p = Convolution(x, w, sink, tuple(map(Axis, op.windows, x.shape[2:-1], w.shape[1:-2])))
    assert isinstance(worker, Machine)
    return _on_gpu(worker, op, p) if isinstance(worker, Gpu) else _on_cpu(worker, p)


def _on_cpu(cpu: Cpu, p: Convolution) -> list[Kernel]:
    if conv_depthwise.suits(cpu, p):
        return conv_depthwise.schedule(cpu, p)
    if conv_long.suits(p) and conv_depthwise.suits_gradient(cpu, p):
        return conv_depthwise.gradient(cpu, p)
    is_long = conv_long.suits(p)
    direct = (conv_long if is_long else conv_packed).candidate(cpu, p)
    fast = [conv_fft.candidate(cpu, p), None if is_long else conv_winograd.candidate(cpu, p)]
    worthwhile = [x for x in fast if x and x.cycles < _GAIN * direct.cycles]
    if worthwhile:
        return min(worthwhile, key=lambda x: x.cycles).kernels()
    return conv_planes.schedule(cpu, p) if conv_planes.suits(cpu, p) else direct.kernels()


def _on_gpu(gpu: Gpu, op: Conv, p: Convolution) -> list[Kernel]:
    # A tile wants many terms and a fair number of outputs, and cannot skip taps in the padding.
    useful = math.prod(axis.mean_taps(1) / axis.taps for axis in p.axes)
    channels, outputs = p.w.shape[-2:]
    if outputs >= (4 if channels >= 8 else 12) and useful >= 0.25:
        return conv_implicit.schedule(gpu, op, p)
    if conv_long.suits(p):
        return reduce.schedule(gpu, conv_long.as_reduction(p))
    return conv_images.schedule(gpu, p) if conv_images.suits(p) else [conv_direct.kernel(gpu, p)]
