"""Convolution of any spatial rank. Rank and dtype are data, and the input is never unrolled.

`nbx.tracing.kernels.conv` turns dimension numbers, groups and input dilation into views, which
fuse into these kernels' loads and stores.
"""

from nbx.ir.loops import Kernel
from nbx.kernels import conv_cpu, conv_depthwise, conv_long
from nbx.kernels.conv_geometry import Axis, Convolution
from nbx.kernels.gpu import conv as gpu_conv
from nbx.kernels.memory import Sink, Source
from nbx.kernels.products import merge_batch_axes
from nbx.ops.products import Conv
from nbx.targets.base import Gpu, Machine


def schedule(machine: Machine, op: Conv, x: Source, w: Source, sink: Sink) -> list[Kernel]:
    x, w, sink = merge_batch_axes(len(x.shape) - len(op.windows) - 2, x, w, sink)
    axes = tuple(map(Axis, op.windows, x.shape[2:-1], w.shape[1:-2]))
    p = Convolution(x, w, sink, axes)
    if isinstance(machine, Gpu):
        return gpu_conv.schedule(machine, op, p)
    if conv_depthwise.suits(machine, p):
        return conv_depthwise.schedule(machine, p)
    return (conv_long if conv_long.suits(p) else conv_cpu).schedule(machine, p)
