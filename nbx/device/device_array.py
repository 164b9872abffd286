"""An array that stays on a GPU. Each operation on it is a small jitted function."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbx.device import device_indexing, exchange
from nbx.device.device_operations import COMPILER, apply, attribute, method
from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir import dtypes
from nbx.ir.graph import Shape
from nbx.ir.layout import Layout
from nbx.library.typing import DTypeLike
from nbx.targets import lookup
from nbx.targets.base import Target
from nbx.targets.gpu import dlpack
from nbx.targets.gpu.dlpack import Interface
from nbx.targets.gpu.resident import Resident
from nbx.targets.gpu.target import GpuTarget
from nbx.tracing import adoption, convert, trees
from nbx.tracing.trace import is_tracing
from nbx.tracing.tracer import Kind

# A view with more than this in its gaps is gathered on the device before it is downloaded.
_MOST_GAP_BYTES = 1 << 20
_PROTOCOLS = ("__array__", "__dlpack__", "__cuda_array_interface__")


class _Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool


class DeviceArray(adoption.DeviceBacked):
    """An array in a GPU's memory, which behaves as NumPy's does. `device_put` makes one.

    Operators, indexing and NumPy's functions run on its device. `np.asarray` copies it to the host.
    """

    __slots__ = ("__weakref__", "_data", "_is_scalar")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Resident, is_scalar: bool = False) -> None:
        if type(data) is not Resident:
            raise DTypeError("make a DeviceArray with nbx.device_put(x, target)")
        # Where NumPy gives a scalar, `+=` must give a new one and leave the old as it was.
        self._data, self._is_scalar = data, is_scalar

    @property
    def device(self) -> GpuTarget:
        return self._data.target

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        return self._data.strides

    @property
    def flags(self) -> _Flags:
        flags = self._data.phantom().flags
        return _Flags(flags.c_contiguous, flags.f_contiguous, self._kind is Kind.ARRAY)

    def block_until_ready(self) -> DeviceArray:
        """Wait for the work that is queued on its device."""
        self.device.wait()
        return self

    # In a trace

    @property
    def _kind(self) -> Kind:
        if self._is_scalar:
            return Kind.SCALAR
        return Kind.ARRAY if self._data.writeable else Kind.READ_ONLY

    def _placed(self) -> tuple[object, Resident, Layout]:
        span, layout = self._data.span(self._data.allocation)
        assert layout
        return self._data.owner, span, layout

    # NumPy's protocols

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> object:
        if not all(map(_is_operand, inputs)):
            return NotImplemented
        return apply(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **keywords)

    def __array_function__(
        self, function: Function, types: object, args: Args, keywords: Keywords
    ) -> object:
        if not is_tracing() and len(args) == 1 and not keywords and function in _OF_ONE_ARRAY:
            return _OF_ONE_ARRAY[function](self)
        if not is_tracing() and function in (np.shares_memory, np.may_share_memory):
            return function(*map(_addresses, args), **keywords)  # type: ignore[arg-type]
        found = apply(function, *args, **keywords)
        # With like=, the array that was asked is none of the arguments.
        if type(found) is np.ndarray and all(
            x is not self for x in trees.flatten((args, keywords))[0]
        ):
            return device_put(found, self.device)
        return found

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`numpy.polynomial` asks `isinstance`, and takes anything else for a scalar."""
        is_asked = sys._getframe(1).f_globals.get("__name__", "").startswith("numpy.polynomial")
        return np.ndarray if is_asked else DeviceArray

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or (found := getattr(np.ndarray, name, None)) is None:
            raise AttributeError(f"a DeviceArray has no attribute {name!r}")
        if name in ("T", "mT"):
            return apply(attribute(name), self)
        if not callable(found):
            raise AttributeError(f"a DeviceArray has no {name!r}; copy it with np.asarray first")
        return functools.partial(apply, method(name), self)

    # Views that a trace has no layout for

    def _viewed(self, view: Callable[[np.ndarray], np.ndarray]) -> DeviceArray:
        if is_tracing():
            return apply(view, self)
        found = DeviceArray(self._data.viewed(view))
        return found[()] if self._is_scalar and not found.shape else found

    def view(self, dtype: DTypeLike = None) -> DeviceArray:
        return self._viewed(lambda x: x.view(self.dtype if dtype is None else np.dtype(dtype)))

    @property
    def real(self) -> DeviceArray:
        return self._viewed(attribute("real"))

    @real.setter
    def real(self, value: object) -> None:
        self.real[...] = value

    @property
    def imag(self) -> DeviceArray:
        if self.dtype.kind == "c":
            return self._viewed(attribute("imag"))
        zeros = apply(attribute("imag"), self)
        return zeros if self._is_scalar else apply(np.broadcast_to, zeros, self.shape)

    @imag.setter
    def imag(self, value: object) -> None:
        self.imag[...] = value

    # Indexing

    def __getitem__(self, key: object) -> DeviceArray:
        if is_tracing():
            return apply(operator.getitem, self, key)
        if (basic := device_indexing.basic(key, self.shape)) is None:
            return apply(operator.getitem, self, device_indexing.without_masks(key, self.shape))
        view = DeviceArray(self._data.viewed(lambda x: x[basic.key]))
        if basic.is_element:
            return apply(operator.getitem, view, ())
        return apply(np.copy, view) if self._is_scalar else view

    def __setitem__(self, key: object, value: object) -> None:
        if is_tracing() or self._is_scalar or not (basic := device_indexing.basic(key, self.shape)):
            apply(operator.setitem, self, key, value)
            return
        # Through a view, so that one program serves every position.
        view = self._data.viewed(lambda x: x[basic.key])
        # `x[key] += y` ends by assigning a view to itself.
        if type(value) is not DeviceArray or not view.is_same(value._data):
            apply(operator.setitem, DeviceArray(view), ..., value)

    # Copies

    def __reduce__(self) -> tuple[object, ...]:
        return device_put, (self._on_host(), self.device)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray:
        if is_tracing():  # A copy would go stale.
            return adoption.adopt(self).__array__(dtype, copy)
        if copy is False:
            raise ArgumentError(f"an array on {self.device} needs a copy to become NumPy's")
        return np.asarray(self._on_host(), dtype)

    def _on_host(self) -> np.ndarray:
        """A compact copy, or the NumPy scalar that it stands for."""
        low, high = self._data.bounds
        if high - low > self.nbytes + _MOST_GAP_BYTES and not is_tracing():
            return self.copy("K")._on_host()
        found = self._data.download()
        if self._is_scalar:
            return found[()]
        return found if high - low == self.nbytes else found.copy("K")

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def item(self, *index: int) -> complex:
        return np.asarray(self).item(*index)

    def _number(self, error: type[Exception] = DTypeError) -> np.ndarray:
        if self.size != 1:
            raise error(
                f"the value of an array of shape {self.shape} is ambiguous; "
                "pick one element, or use any() or all()"
            )
        return np.asarray(self)

    def __bool__(self) -> bool:
        return bool(adoption.adopt(self) if is_tracing() else self._number(ShapeError))

    def __index__(self) -> int:
        return operator.index(self._number())

    def __str__(self) -> str:
        return str(self._on_host())

    def __format__(self, spec: str) -> str:
        return format(self._on_host(), spec)

    def __repr__(self) -> str:
        text = np.array2string(np.asarray(self._on_host()), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({text}, dtype={self.dtype}, device='{self.device}')"

    # Other libraries

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.dlpack_device(self._data)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
                raise BufferError(
                    f"an array on {self.device} can go only to the CPU, and only as a copy"
                )
            return np.asarray(self).__dlpack__(max_version=max_version)
        # PyTorch ends the process when it is given a negative stride.
        is_reversed = any(s < 0 and n > 1 for s, n in zip(self.strides, self.shape, strict=True))
        if is_reversed and not copy:
            raise BufferError("DLPack's consumers take no negative strides; lend x.copy()")
        # Before version 1, which is all that JAX asks for, DLPack cannot say "read-only".
        if not self._data.writeable and (max_version is None or max_version[0] < 1):
            if copy is False:
                raise BufferError("a read-only array needs DLPack 1, or a copy")
            copy = True
        lent = np.copy(self, "K") if copy else self
        return exchange.to_dlpack(lent._data, stream, max_version, bool(copy))  # type: ignore

    @property
    def __cuda_array_interface__(self) -> Interface:
        return exchange.to_interface(self._data)


_OF_ONE_ARRAY: dict[object, Callable[[DeviceArray], object]] = {
    np.real: operator.attrgetter("real"),
    np.imag: operator.attrgetter("imag"),
}


def _addresses(x: object) -> object:
    return x._data.phantom() if type(x) is DeviceArray else x


def _is_operand(x: object) -> bool:
    if getattr(type(x), "__array_ufunc__", True) is None:
        return False
    is_array = any(hasattr(type(x), name) for name in _PROTOCOLS)
    return is_array or isinstance(x, int | float | complex | list | tuple) or is_tracing()


def _operator(function: Function, reflected: bool = False) -> Function:
    def call(self: DeviceArray, *others: object) -> object:
        is_comparable = function in (operator.eq, operator.ne) and isinstance(others[0], str | None)
        if not (is_comparable or all(map(_is_operand, others))):
            return NotImplemented
        return apply(function, *((*others, self) if reflected else (self, *others)))

    return call


for _name in "add sub mul matmul pow truediv floordiv mod lshift rshift and or xor".split():
    setattr(DeviceArray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(DeviceArray, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), True))
    setattr(DeviceArray, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))
for _name in "lt le gt ge eq ne neg pos abs invert".split():
    setattr(DeviceArray, f"__{_name}__", _operator(getattr(operator, _name)))
DeviceArray.__divmod__ = _operator(divmod)  # type: ignore[operator]
DeviceArray.__rdivmod__ = _operator(divmod, reflected=True)  # type: ignore[attr-defined]
DeviceArray.__round__ = _operator(round)  # type: ignore[attr-defined]


def of(x: object) -> DeviceArray | None:
    """`x` as a device array that shares its memory, if it is any library's array on a GPU."""
    if type(x) is DeviceArray:
        return x
    found = exchange.borrow(x)
    return None if found is None else DeviceArray(found)


def device_put(x: object, target: str | Target) -> Any:
    """`x` on a device, as a `DeviceArray`, or as a NumPy array if `target` is the CPU.

    Arrays may be nested in tuples, lists and dicts. One that is already on the device is not
    copied, even if it is another library's.
    """
    if is_tracing():
        return COMPILER.jitted(adoption.adopt, target)(x)
    device = lookup.resolve(target)

    def put(leaf: object) -> object:
        if (found := of(leaf)) is not None:
            if lookup.accepts(target, found.device):
                return found
            leaf = found._on_host()
        elif leaf is None:
            return None
        data = convert.real_array(leaf)
        dtypes.supported(data.dtype)
        if not isinstance(device, GpuTarget):
            return leaf if isinstance(leaf, np.generic) else data
        return DeviceArray(Resident.uploaded(device, data), np.isscalar(leaf))

    return trees.mapped(put, x, lists_are_arrays=True)
