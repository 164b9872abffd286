"""Reads the prototypes of C functions."""

import ctypes
import re

_HANDLES = """CUcontext CUmodule CUfunction CUstream CUevent CUgraph CUgraphExec void*
hipModule_t hipFunction_t hipStream_t hipEvent_t hipGraph_t hipGraphExec_t hipDeviceptr_t
hipDeviceProp_t*"""
_INTS = """int CUdevice CUdevice_attribute CUpointer_attribute CUdriverProcAddressQueryResult
CUfunction_attribute CUstreamCaptureMode hipStreamCaptureMode hipError_t"""
_TYPES = {
    "unsigned int": ctypes.c_uint,
    "unsigned long long": ctypes.c_ulonglong,
    "float": ctypes.c_float,
    "size_t": ctypes.c_size_t,
    "cuuint64_t": ctypes.c_uint64,
    "CUdeviceptr": ctypes.c_uint64,
    "char*": ctypes.c_void_p,
    **dict.fromkeys(_INTS.split(), ctypes.c_int),
    **dict.fromkeys(_HANDLES.split(), ctypes.c_void_p),
}


def callback_type(parameters, result=ctypes.c_int):
    """`parameters` are C types, with commas between them."""
    names = (re.sub(r"const | (?=\*)", "", each).strip() for each in parameters.split(","))
    return ctypes.CFUNCTYPE(result, *(_ctype(name) for name in names if name != "void"))


def _ctype(name):
    return _TYPES[name] if name in _TYPES else ctypes.POINTER(_ctype(name.removesuffix("*")))


def address_of(callback):
    return ctypes.cast(callback, ctypes.c_void_p).value
