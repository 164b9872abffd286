"""Reads the prototypes of C functions, and the members of structures."""

import ctypes
import re

_HANDLES = """CUcontext CUmodule CUfunction CUstream CUevent CUgraph CUgraphExec void*
CUgraphNode CUkernel CUDA_KERNEL_NODE_PARAMS* hipGraphNode_t hipKernelNodeParams*
hipModule_t hipFunction_t hipStream_t hipEvent_t hipGraph_t hipGraphExec_t hipDeviceptr_t
hipDeviceProp_t*"""
_INTS = """int CUdevice CUdevice_attribute CUpointer_attribute CUdriverProcAddressQueryResult
CUfunction_attribute hipError_t"""
_TYPES = {
    "unsigned int": ctypes.c_uint,
    "unsigned long long": ctypes.c_ulonglong,
    "float": ctypes.c_float,
    "size_t": ctypes.c_size_t,
    "cuuint64_t": ctypes.c_uint64,
    "CUdeviceptr": ctypes.c_uint64,
    "dim3": ctypes.c_uint * 3,
    "char*": ctypes.c_void_p,
    **dict.fromkeys(_INTS.split(), ctypes.c_int),
    **dict.fromkeys(_HANDLES.split(), ctypes.c_void_p),
}


def callback_type(parameters, result=ctypes.c_int):
    """`parameters` are C types, with commas between them."""
    return ctypes.CFUNCTYPE(result, *(_ctype(x) for x in parameters.split(",") if x != "void"))


def structure(members):
    """`members` are C declarations, each of one name."""
    fields = [(name, _ctype(type_)) for type_, name in re.findall(r"([^;]+?)(\w+);", members)]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


def _ctype(name):
    name = re.sub(r"const | (?=\*)", "", name).strip()
    if name.endswith("*") and name not in _TYPES:
        return ctypes.POINTER(_ctype(name[:-1]))
    return _TYPES[name]


def address_of(callback):
    return ctypes.cast(callback, ctypes.c_void_p).value
