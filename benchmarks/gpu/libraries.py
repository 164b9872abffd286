"""The libraries that are timed on a GPU. Beside a simulator, the peers run on the CPU."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import nbx
from benchmarks.libraries import LIBRARIES as ON_THE_CPU
from benchmarks.libraries import Library


@dataclass(frozen=True)
class GpuLibrary(Library):
    """`release` gives the memory in its pool back, for the next library to use."""

    to_host: Callable = np.asarray
    release: Callable = lambda: None


def is_simulated(target):
    return target.name.endswith("-sim")


def _nbx(target):
    return GpuLibrary(
        "nbx",
        ON_THE_CPU["nbx"]().version,
        lambda function: nbx.jit(function, target=target),
        lambda x: nbx.device_put(x, target),
        lambda result: target.wait(),
        lambda x: np.asarray(x.copy()),  # A view would bring the gaps between its elements.
        target.free_unused_memory,
    )


def _cupy(target):
    """It has no CPU mode, so NumPy stands in."""
    if is_simulated(target):
        return GpuLibrary("numpy", f"{np.__version__} of NumPy")
    os.environ["CUPY_TF32"] = "0"
    import cupy

    return GpuLibrary(
        "cupy",
        cupy.__version__,
        to_array=cupy.asarray,
        wait=lambda result: cupy.cuda.runtime.deviceSynchronize(),
        to_host=cupy.asnumpy,
        release=cupy.get_default_memory_pool().free_all_blocks,
    )


def _jax(target):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    device = jax.devices("cpu" if is_simulated(target) else "gpu")[0]
    plain = ON_THE_CPU["JAX"]()
    return GpuLibrary(
        "jax", plain.version, plain.compile, lambda x: jax.device_put(x, device), plain.wait
    )


def _torch(target, name="PyTorch"):
    import torch

    device = torch.device("cpu" if is_simulated(target) else "cuda")
    torch.empty(1, device=device)  # A build without a GPU fails here.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    plain = ON_THE_CPU[name]()
    return GpuLibrary(
        "torch",
        plain.version,
        plain.compile,
        lambda x: torch.from_numpy(x).to(device),
        lambda result: torch.get_device_module(device).synchronize(),
        lambda x: x.cpu().numpy(),
        torch.cuda.empty_cache,
    )


LIBRARIES = {
    "nbx": _nbx,
    "CuPy": _cupy,
    "JAX": _jax,
    "PyTorch": _torch,
    "torch.compile": lambda target: _torch(target, "torch.compile"),
}
