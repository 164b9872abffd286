"""A target that runs on a real GPU."""

import functools
import threading
from abc import abstractmethod
from typing import ClassVar, TypeGuard

import numpy as np

from nbx.errors import TargetError
from nbx.ir.graph import Type
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.plan import Plan
from nbx.targets.base import Kept
from nbx.targets.gpu.runtime.device import Device, Loan
from nbx.targets.gpu.runtime.driver import DEFAULT_STREAM, Driver
from nbx.targets.gpu.runtime.entry import Binary
from nbx.targets.gpu.runtime.executable import Executable
from nbx.targets.gpu.runtime.memory import Block, Span
from nbx.targets.gpu.target import GpuTarget

_opening = threading.Lock()
_opened: dict[str, list[Device]] = {}


class DriverTarget(GpuTarget[Span]):
    driver: ClassVar[type[Driver]]
    example_arch: ClassVar[str]

    @abstractmethod
    def check_tools(self) -> None:
        """Raise an error that says what to install, if it cannot compile here."""

    @abstractmethod
    def tools(self) -> str:
        """The versions of its compiler and linker."""

    @abstractmethod
    def binary(self, kernel: Kernel) -> Binary: ...

    @abstractmethod
    def runs_on(self, arch: str) -> bool: ...

    @classmethod
    def present(cls) -> list[Device]:
        """The vendor's GPUs. There is at least one."""
        with _opening:
            if cls.name not in _opened:
                _opened[cls.name] = cls._open()
            return _opened[cls.name]

    @classmethod
    def _open(cls) -> list[Device]:
        try:
            driver = cls.driver()
            driver.call("Init", 0)
            if count := driver.call("DeviceGetCount"):
                return [Device(driver, n, f"{cls.name}:{n}") for n in range(count)]
            cause = "the driver reports none"
        except TargetError as error:
            cause = error.args[0]
        raise TargetError(
            f'no {cls.driver.vendor} GPU is available ({cause}). Use target="cpu", or '
            f'"{cls.name}-sim" to simulate one. To compile without a GPU, name an architecture, '
            f'as in nbx.get_target("{cls.name}", arch="{cls.example_arch}")'
        )

    @classmethod
    def numbered(cls, index: int) -> Device:
        present = cls.present()
        if index >= len(present):
            names = ", ".join(f"{cls.name}:{device.index}" for device in present)
            raise TargetError(f"there is no {cls.name}:{index}; this machine has {names}")
        return present[index]

    @functools.cached_property
    def device(self) -> Device:
        device = self.numbered(self.index)
        if not self.runs_on(arch := device.description.arch):
            raise TargetError(
                f"code for {self.gpu.arch} cannot run on this GPU, which is {arch}; "
                "leave out arch= to compile for it"
            )
        return device

    def __getstate__(self) -> dict[str, object]:
        return {"gpu": self.gpu, "index": self.index}

    def summary(self) -> str:
        found, caveat = self.device.description, self.device.driver.caveat
        facts = f"{found.name}, {found.arch}, {found.memory / 2**30:.0f} GiB"
        return f"{facts}; {caveat}" if caveat else facts

    def hardware(self) -> str | None:
        try:
            found, version = self.device.description, self.device.driver.version
        except TargetError:
            return None
        return f"{found.name}, {found.arch}, driver {version}, {self.tools()}, for {self.gpu.arch}"

    def activate(self) -> Device:
        return self.device

    def prepare(self, plan: Plan) -> Executable:
        return Executable(self.device, plan, lambda k: (self.launches(k), self.binary(k)))

    def wait(self) -> None:
        with self.device as device:
            device.wait()

    def kept_for(self, user: object) -> Kept:
        return self.device.kept.setdefault(user, {})

    def free_unused_memory(self) -> None:
        with self.device as device:
            device.free_unused_memory()

    def allocate(self, buffer: Buffer) -> Span:
        return self.device.allocate(buffer.nbytes)

    def free(self, memory: Span) -> None:
        memory.owner = None

    def locate(self, memory: Span) -> tuple[int, object]:
        return memory.address, memory.owner

    def memory_at(self, address: int, nbytes: int, *owners: object) -> Span:
        for owner in owners:
            if isinstance(owner, Loan) and owner.stream:
                self.device.join(owner.stream)
        return Span(address, nbytes, owners)

    def share(self, owner: object, stream: int | None) -> None:
        self.device.driver.require_shared()
        if isinstance(owner, Block):
            owner.on_other_streams = True
        with self.device as device:
            if isinstance(owner, Loan) and owner.stream:
                device.join(owner.stream)
            if self._is_another(stream):
                device.order(device.stream, then=stream)

    def loan(self, lender: object, stream: int | None = None) -> Loan:
        """An owner for another library's memory, which that library uses on `stream`."""
        self.device.driver.require_shared()
        return Loan(self.device, lender, stream if self._is_another(stream) else None)

    def _is_another(self, stream: int | None) -> TypeGuard[int]:
        return stream not in (None, DEFAULT_STREAM, self.driver.stream)

    def upload(self, array: np.ndarray) -> Span:
        return self.device.upload(array)

    def download(self, memory: Span, type_: Type) -> np.ndarray:
        return self.device.download(memory, type_)
