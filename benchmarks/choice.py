"""Chooses workloads for a GPU, and their sizes."""

import math

import numpy as np

import nbx
from benchmarks.run import GROUPS

STANDARD = [
    name for group in ("headline", "matmul", "conv", "fused", "programs") for name in GROUPS[group]
]
_INPUT_BYTES, _LARGEST_SCALE = 512 << 20, 64


def chosen_workloads(parser, only):
    """Those that `only` names or whose group it names, or else the standard ones."""
    if unknown := set(only) - {*GROUPS, *(name for group in GROUPS.values() for name in group)}:
        parser.error(f"unknown workload {unknown.pop()}; the groups are {', '.join(GROUPS)}")
    return {
        name: workload
        for group, workloads in GROUPS.items()
        for name, workload in workloads.items()
        if {group, name} & set(only or STANDARD)
    }


def filling_a_gpu(workload):
    """With inputs far larger than any cache. Each axis grows by a whole factor."""
    given = signature(workload)
    nbytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in given)
    scale = min(_LARGEST_SCALE, 1 << max(1, _INPUT_BYTES // nbytes).bit_length() - 1)
    while np.any(_sizes(signature(workload.at_scale(scale))) % _sizes(given)):
        scale //= 2
    return workload.at_scale(scale)


def _sizes(arrays):
    return np.array([size for x in arrays for size in x.shape])


def signature(workload):
    """The shapes and dtypes of a workload's inputs."""
    return [nbx.ShapeDtypeStruct(x.shape, x.dtype) for x in workload.inputs(_OneDraw())]


class _OneDraw:
    """Stands in for a random generator. Its arrays repeat one number, and so take no memory."""

    def __getattr__(self, name):
        def draw(*args, size=None, **options):
            if size is None:
                at = {"uniform": 2, "integers": 2}.get(name, 0)
                size, args = args[at], (*args[:at], (), *args[at + 1 :])
            one = getattr(np.random.default_rng(0), name)(*args, **options)
            return np.broadcast_to(one, size)

        return draw
