"""jit and vmap for plain NumPy code, compiled through Numba for the CPU, CUDA and ROCm."""

from nbx.internals import lazy as _lazy

with _lazy.collection():
    from nbx import tree
    from nbx.device.device_array import DeviceArray, device_put
    from nbx.library.lax.block_kernels import ds, num_programs, program_id, when
    from nbx.library.lax.callbacks import io_callback, pure_callback
    from nbx.library.lax.conv import conv_dimension_numbers
    from nbx.library.lax.tilings import BlockSpec
    from nbx.targets.lookup import devices, get_target
    from nbx.transforms.arguments import ShapeDtypeStruct
    from nbx.transforms.custom import checkpoint, custom_jvp, custom_vjp, stop_gradient
    from nbx.transforms.derivatives import grad, hessian, jacfwd, jacrev, jvp, value_and_grad, vjp
    from nbx.transforms.interpreting import disable_jit
    from nbx.transforms.jit import jit
    from nbx.transforms.kernel_call import kernel_call
    from nbx.transforms.operations import (
        associative_scan,
        broadcasted_iota,
        cond,
        conv_general_dilated,
        conv_transpose,
        dot_general,
        fori_loop,
        reduce,
        reduce_window,
        scan,
        switch,
        while_loop,
    )
    from nbx.transforms.vmap import vmap

__all__ = [
    "BlockSpec",
    "DeviceArray",
    "ShapeDtypeStruct",
    "associative_scan",
    "broadcasted_iota",
    "checkpoint",
    "cond",
    "conv_dimension_numbers",
    "conv_general_dilated",
    "conv_transpose",
    "custom_jvp",
    "custom_vjp",
    "device_put",
    "devices",
    "disable_jit",
    "dot_general",
    "ds",
    "fori_loop",
    "get_target",
    "grad",
    "hessian",
    "io_callback",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "kernel_call",
    "num_programs",
    "program_id",
    "pure_callback",
    "reduce",
    "reduce_window",
    "scan",
    "stop_gradient",
    "switch",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "when",
    "while_loop",
]
