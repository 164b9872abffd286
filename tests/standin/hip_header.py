"""What the stand-in takes from hip_runtime_api.h, which only ROCm installs.

To have a C compiler check all of it against that header:

    python -m tests.standin.hip_header /opt/rocm/include
"""

import subprocess
import sys

from tests.standin.prototypes import structure

_LAUNCH = "hipFunction_t, " + "unsigned int, " * 7 + "hipStream_t, void**, void**"

FUNCTIONS = {
    "hipInit": ("init", "unsigned int"),
    "hipRuntimeGetVersion": ("version", "int*"),
    "hipGetLastError": ("last_error", "void"),
    "hipGetDeviceCount": ("count_devices", "int*"),
    "hipGetDevicePropertiesR0600": ("properties", "hipDeviceProp_t*, int"),
    "hipGetDevice": ("get_device", "int*"),
    "hipSetDevice": ("set_device", "int"),
    "hipDeviceSynchronize": ("synchronize_device", "void"),
    "hipModuleLoadData": ("load", "hipModule_t*, const void*"),
    "hipModuleUnload": ("unload", "hipModule_t"),
    "hipModuleGetFunction": ("get_function", "hipFunction_t*, hipModule_t, const char*"),
    "hipMalloc": ("allocate", "void**, size_t"),
    "hipFree": ("free", "void*"),
    "hipMemcpyHtoD": ("copy_in", "hipDeviceptr_t, const void*, size_t"),
    "hipMemcpyHtoDAsync": ("queue_copy_in", "hipDeviceptr_t, const void*, size_t, hipStream_t"),
    "hipMemcpyDtoH": ("copy_out", "void*, hipDeviceptr_t, size_t"),
    "hipStreamSynchronize": ("synchronize", "hipStream_t"),
    "hipStreamWaitEvent": ("wait_event", "hipStream_t, hipEvent_t, unsigned int"),
    "hipEventCreateWithFlags": ("create_event", "hipEvent_t*, unsigned int"),
    "hipEventRecord": ("record", "hipEvent_t, hipStream_t"),
    "hipEventQuery": ("query", "hipEvent_t"),
    "hipGraphCreate": ("create_graph", "hipGraph_t*, unsigned int"),
    "hipGraphAddKernelNode": (
        "add_kernel",
        "hipGraphNode_t*, hipGraph_t, const hipGraphNode_t*, size_t, const hipKernelNodeParams*",
    ),
    "hipGraphInstantiateWithFlags": (
        "instantiate",
        "hipGraphExec_t*, hipGraph_t, unsigned long long",
    ),
    "hipGraphLaunch": ("launch_graph", "hipGraphExec_t, hipStream_t"),
    "hipGraphDestroy": ("destroy_graph", "hipGraph_t"),
    "hipGraphExecDestroy": ("destroy_executable", "hipGraphExec_t"),
    "hipModuleLaunchKernel": ("launch", _LAUNCH),
}
"""The stand-in's method for each, and its parameters."""

CONSTANTS = {
    "hipErrorInvalidValue": 1,
    "hipErrorOutOfMemory": 2,
    "hipErrorNotInitialized": 3,
    "hipErrorNoDevice": 100,
    "hipErrorInvalidDevice": 101,
    "hipErrorInvalidImage": 200,
    "hipErrorNoBinaryForGpu": 209,
    "hipErrorInvalidHandle": 400,
    "hipErrorNotFound": 500,
    "hipErrorNotReady": 600,
    "hipErrorIllegalAddress": 700,
    "hipErrorLaunchFailure": 719,
    "hipErrorNotSupported": 801,
    "hipErrorUnknown": 999,
    "hipEventDisableTiming": 2,
}
PROPERTIES_BYTES = 1472
PROPERTY_OFFSETS = {"name": 0, "totalGlobalMem": 288, "maxGridSize": 336, "gcnArchName": 1160}
KernelNode = structure(
    "dim3 blockDim; void** extra; void* func; dim3 gridDim; void** kernelParams;"
    "unsigned int sharedMemBytes;"
)
NODE_OFFSETS = {name: getattr(KernelNode, name).offset for name, _ in KernelNode._fields_}


def check(include):
    facts = [f"{name} == {value}" for name, value in CONSTANTS.items()]
    facts += [f"offsetof(hipDeviceProp_t, {x}) == {at}" for x, at in PROPERTY_OFFSETS.items()]
    facts += [f"sizeof(hipDeviceProp_t) == {PROPERTIES_BYTES}"]
    facts += [f"offsetof(hipKernelNodeParams, {x}) == {at}" for x, at in NODE_OFFSETS.items()]
    signatures = {name: f"hipError_t({types})" for name, (_, types) in FUNCTIONS.items()}
    signatures["hipGetErrorName"] = "const char*(hipError_t)"
    facts += [f"__builtin_types_compatible_p(typeof({f}), {t})" for f, t in signatures.items()]
    lines = ["#include <stddef.h>", "#include <hip/hip_runtime_api.h>"]
    lines += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    command = ["cc", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", f"-I{include}", "-xc", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    print(f"{len(facts)} facts agree with the header")


if __name__ == "__main__":
    check(sys.argv[1])
