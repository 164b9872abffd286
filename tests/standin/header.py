"""The driver's constants and prototypes, read from NVIDIA's cuda.h."""

import ctypes
import re
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

_TEXT = (Path(find_nvidia_header_directory("cudart")) / "cuda.h").read_text()
_CODE = re.sub(r"/\*.*?\*/", "", _TEXT, flags=re.DOTALL)
_HANDLES = ("CUcontext", "CUmodule", "CUfunction", "CUstream")
_TYPES = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "cuuint64_t": ctypes.c_uint64,
    "CUdevice": ctypes.c_int,
    "CUdevice_attribute": ctypes.c_int,
    "CUdriverProcAddressQueryResult": ctypes.c_int,
    "CUdeviceptr": ctypes.c_uint64,
    "char*": ctypes.c_char_p,
    "void*": ctypes.c_void_p,
    **dict.fromkeys(_HANDLES, ctypes.c_void_p),
}

CONSTANTS = {name: int(n) for name, n in re.findall(r"\b(CU(?:DA)?_\w+)\s*=\s*(\d+)\s*[,}]", _CODE)}


def prototype(function):
    parameters = re.search(rf"CUresult CUDAAPI {function}\((.*?)\);", _CODE, re.DOTALL)[1]
    types = (re.sub(r"const |\w+$", "", each.strip()) for each in parameters.split(","))
    return ctypes.CFUNCTYPE(ctypes.c_int, *(_ctype(t.replace(" *", "*").strip()) for t in types))


def _ctype(name):
    return _TYPES[name] if name in _TYPES else ctypes.POINTER(_ctype(name.removesuffix("*")))
