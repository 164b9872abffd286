"""Another GPU library, with memory and a stream of its own. Its work is queued, as theirs is."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from nbx.targets.llvm.host import aligned_bytes
from tests.standin.core import Stream

DEVICE_TYPES = {"cuda": 2, "rocm": 10}
DEFAULT_STREAMS = {"cuda": 1, "rocm": 0}
"""As the array API standard numbers them."""

# Where dlpack.h puts the tensor's device, in each kind of capsule.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
_STRIDES_OFFSET = 64
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Neighbour:
    def __init__(self, standin, device=1):
        self.standin, self.device, self.stream = standin, device, Stream(device)
        self.handle = standin.add(standin.streams, self.stream)

    def array(self, kind, values, pick=lambda x: x):
        """A view of new memory, which has its values only once the stream has run."""
        data = aligned_bytes(values.nbytes + 16)
        address = self.standin.add(self.standin.memory, (self.device, data))
        data[:] = 0xA5
        whole = np.ndarray(values.shape, values.dtype, data)
        self.stream.put(lambda: np.copyto(whole, values))
        return kind(self, address, whole, pick(whole))

    def view(self, address, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, self.standin.bytes_at(address, size, self.device))


class _Array:
    def __init__(self, library, address, whole, view):
        self.library, self._allocation, self.whole, self.view = library, address, whole, view
        self.interface = view.__array_interface__
        self.interface["data"] = address + view.ctypes.data - whole.ctypes.data, False

    def __del__(self):
        """As a pool would, it gives the memory to the next array without waiting."""
        self.library.standin.memory.pop(self._allocation)[1][:] = 0xA5


class WithInterface(_Array):
    @property
    def __cuda_array_interface__(self):
        return self.interface | {"stream": self.library.handle}


class WithDlpack(_Array):
    def current_device(self):
        return self.library.standin.device

    def __dlpack_device__(self):
        return DEVICE_TYPES[self.library.standin.name], self.library.device

    def __dlpack__(self, *, stream, max_version=None):
        library = self.library
        assert stream == DEFAULT_STREAMS[library.standin.name]
        if self.current_device() != library.device:
            raise BufferError("the array is not on the current device")
        position = library.stream.end
        library.standin.defaults[library.device].put(lambda: library.stream.run(position))
        unmapped = np.asarray(SimpleNamespace(__array_interface__=self.interface, owner=self))
        capsule = unmapped.__dlpack__(max_version=max_version)
        name = b"dltensor_versioned" if max_version else b"dltensor"
        at = _contents(capsule, name) + _DEVICE_OFFSETS[name]
        (ctypes.c_int32 * 2).from_address(at)[:] = self.__dlpack_device__()
        return capsule


class WithOldDlpack(WithDlpack):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream=stream)


class WithUnsignedStrides(WithDlpack):
    """As CuPy 14.2, which divides strides by the size of an element as unsigned numbers."""

    def __dlpack__(self, *, stream, max_version):
        capsule = super().__dlpack__(stream=stream, max_version=max_version)
        at = _contents(capsule, b"dltensor_versioned") + _STRIDES_OFFSET
        first = ctypes.c_void_p.from_address(at).value
        strides = [stride % 2**64 // self.view.itemsize for stride in self.view.strides]
        (ctypes.c_uint64 * len(strides)).from_address(first)[:] = strides
        return capsule


class Torch:
    """Of the module, what chooses a device. Its own note of one hides the driver's."""

    def __init__(self):
        torch = self.cuda = self
        self.noted = 0

        class Tensor(WithDlpack):
            def current_device(self):
                return torch.noted

        self.Tensor = Tensor

    @contextmanager
    def device(self, index):
        outer, self.noted = self.noted, index
        yield
        self.noted = outer
