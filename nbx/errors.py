"""Errors that name the user's line. Each also derives from the class that NumPy would raise."""

import functools
import inspect
import linecache
import site
import sys
import sysconfig
import warnings
from types import FrameType
from typing import NamedTuple

import numpy as np

LIBRARIES = frozenset(
    """cupy dask distributed h5py jax llvmlite matplotlib numba numpy opt_einsum optree pandas pint
    scipy sklearn sympy torch tqdm xarray""".split()
)
"""With Python's own, the packages whose code is never taken for the user's."""

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen ",
)


def is_installed(filename: str) -> bool:
    return filename.startswith(_INSTALLED)


class Location(NamedTuple):
    file: str
    line: int

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f": {self.source}" if self.source else "")


@functools.lru_cache(4096)
def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    is_listed = package in LIBRARIES or package in sys.stdlib_module_names
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return package == "nbx" or (is_listed and is_installed(file))


def is_users(frame: FrameType) -> bool:
    return not _is_library(frame.f_globals.get("__name__") or "")


def user_location(innermost: FrameType | None = None) -> Location | None:
    """The innermost line on the stack that belongs to the user."""
    frame = innermost or inspect.currentframe()
    while frame is not None:
        if not _is_library(frame.f_globals.get("__name__") or ""):
            return Location(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def warn(message: str, category: type[Warning]) -> None:
    """At the user's line."""
    warnings.warn_explicit(message, category, *user_location() or ("nbx", 0))


class NbxError(Exception):
    """The base of every error that nbx raises."""

    is_limit = False
    """Whether Python might have carried on, so that no `except` may catch it while it is traced."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        Exception.__init__(self, message)
        self.location = location or user_location()

    def __str__(self) -> str:
        return self.args[0] + (f"\n  at {self.location}" if self.location else "")


class ShapeError(NbxError, ValueError):
    """Sizes that do not fit together."""


class ArgumentError(NbxError, ValueError):
    """An argument whose value makes no sense."""


class AxisError(NbxError, np.exceptions.AxisError):
    """An axis that the array lacks."""

    # As in NumPy's, when it is given only a message.
    axis = ndim = None


class IndexingError(NbxError, IndexError):
    """An index that is out of range or malformed."""


class RangeError(NbxError, OverflowError):
    """A Python number that its dtype cannot hold."""


class DivisionError(NbxError, ZeroDivisionError):
    """A Python number divided by zero."""


class FloatError(NbxError, FloatingPointError):
    """An error that `np.errstate` asks to have raised."""


class UnboundError(NbxError, UnboundLocalError):
    """A variable that the path taken has not set."""


class LinAlgError(NbxError, np.linalg.LinAlgError):
    """A matrix that is singular, not square, or not positive definite."""


class DTypeError(NbxError, TypeError):
    """A dtype that nbx, or the operation, does not take."""


class RankError(DTypeError):
    """A scalar that is used as a sequence, or an array that is used as a number."""


class UnsupportedError(NbxError, TypeError, NotImplementedError):
    """Valid NumPy that nbx cannot compile."""

    is_limit = True


class MissingDTypeError(DTypeError, UnsupportedError):
    """A dtype, or a kind of array, that nbx does not compile for."""


class RefusedError(UnsupportedError):
    """What is not left to plain Python either, since the function must change to be compiled."""


class TracerError(NbxError, TypeError):
    """A traced array used where only a real one will do, or after its trace ended."""


class TargetError(NbxError, RuntimeError):
    """A target that is unknown, missing or failing."""


class RetraceWarning(UserWarning):
    """A function that is traced again and again, or keeps running as plain Python."""


class SimulatorError(TargetError):
    """A fault that the GPU simulator caught in a kernel or a launch."""
