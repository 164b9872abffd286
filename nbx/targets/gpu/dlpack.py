"""The structures of dlpack.h, as they lie in a Python capsule."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from typing import NotRequired, TypedDict

import numpy as np

from nbx.errors import ArgumentError, DTypeError
from nbx.ir import dtypes

VERSION = (1, 0)
CPU, CUDA, ROCM, CUDA_MANAGED = 1, 2, 10, 13
NO_ORDER = -1
"""The stream by which a consumer asks not to be made to wait."""

_READ_ONLY, _IS_COPIED = 1, 2
_BFLOAT = 4
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


class Tensor(ctypes.Structure):
    """`DLTensor`, with the members of its device and dtype in line."""

    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    """`DLManagedTensor`. It cannot say whether it may be written, so it is taken as read-only."""

    _fields_ = (("tensor", Tensor), ("context", pointer), ("deleter", pointer))
    flags = _READ_ONLY


class Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", pointer),
        ("deleter", pointer),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_contents = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _managed(capsule: object) -> Legacy | Versioned:
    name = _name(capsule)
    if name == b"dltensor":
        return Legacy.from_address(_contents(capsule, name))
    if name == b"dltensor_versioned":
        found = Versioned.from_address(_contents(capsule, name))
        if found.major == VERSION[0]:
            return found
    raise ArgumentError("__dlpack__ gave something other than an unused capsule of DLPack 0 or 1")


class Interface(TypedDict):
    """A `__cuda_array_interface__`."""

    shape: Sequence[int]
    typestr: str | np.dtype
    data: tuple[int, bool]
    strides: NotRequired[Sequence[int] | None]
    version: NotRequired[int]
    stream: NotRequired[int | None]


def interface(capsule: object) -> Interface:
    """The tensor, as NumPy's array interface would describe it. It lasts as long as the capsule."""
    managed = _managed(capsule)
    tensor, size = managed.tensor, managed.tensor.bits // 8
    is_bfloat16 = (tensor.code, size) == (_BFLOAT, 2)
    is_numpys = tensor.code in _KINDS and size and (tensor.code, size) != (5, 4)
    if tensor.lanes != 1 or not (is_numpys or is_bfloat16):
        raise DTypeError("the array has a dtype that NumPy lacks; convert it to float32")
    # CuPy 14.2 divides a negative stride as if unsigned. In bytes, it wraps to what it was.
    strides = tensor.strides[: tensor.ndim] if tensor.strides else ()
    return {
        "shape": tensor.shape[: tensor.ndim],
        "typestr": dtypes.bfloat16() if is_bfloat16 else f"={_KINDS[tensor.code]}{size}",
        "data": (tensor.data + tensor.byte_offset, bool(managed.flags & _READ_ONLY)),
        "strides": [c_int64(size * x).value for x in strides] or None,
    }


def relabel(capsule: object, device: tuple[int, int], is_copy: bool, is_bfloat16: bool) -> None:
    """Corrects a capsule that NumPy made, which knows only the host's memory and its own dtypes."""
    managed = _managed(capsule)
    if is_bfloat16:
        managed.tensor.code = _BFLOAT
    managed.tensor.device_type, managed.tensor.device_id = device
    if is_copy and isinstance(managed, Versioned):
        managed.flags |= _IS_COPIED
