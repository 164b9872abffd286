"""The libraries that are timed, each with its own array type and its own way to compile."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


def _same(x):
    return x


@dataclass(frozen=True)
class Library:
    """`dialect` names the method of a workload that builds the function for this library."""

    dialect: str
    version: str
    compile: Callable = _same
    to_array: Callable = _same
    wait: Callable = _same


def _nbx():
    import nbx

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    return Library("nbx", project["project"]["version"], nbx.jit)


def _numpy():
    return Library("numpy", np.__version__)


def _scipy():
    import scipy

    return Library("scipy", scipy.__version__)


def _numba():
    import numba

    return Library("numba", numba.__version__)


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return Library("jax", jax.__version__, jax.jit, jax.numpy.asarray, jax.block_until_ready)


def _torch():
    import torch

    return Library("torch", torch.__version__, to_array=torch.from_numpy)


def _torch_compile():
    import torch

    def compile_afresh(function):
        """Otherwise a second shape of the same function would get slower, general code."""
        torch.compiler.reset()
        return torch.compile(function, dynamic=False)

    return Library("torch", torch.__version__, compile_afresh, torch.from_numpy)


LIBRARIES = {
    "nbx": _nbx,
    "NumPy": _numpy,
    "SciPy": _scipy,
    "Numba": _numba,
    "JAX": _jax,
    "PyTorch": _torch,
    "torch.compile": _torch_compile,
}
