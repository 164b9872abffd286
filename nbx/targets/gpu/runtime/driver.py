"""What the runtime needs of a vendor's driver, and what its failures mean."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from nbx.errors import TargetError
from nbx.targets.base import Dim3, Handle

# The vendors give their statuses and flags the same numbers.
OUT_OF_MEMORY, NOT_READY = 2, 600
DEFAULT_STREAM, NO_TIMING = 0, 2
_BAD_IMAGE = (200, 209)
# Faults in a kernel, which leave every later call failing in the same way.
_STICKY = (700, 702, 710, 714, 715, 716, 717, 718, 719)


class DeviceMemoryError(TargetError, MemoryError):
    """The GPU is out of memory."""


class Description(NamedTuple):
    name: str
    arch: str
    memory: int
    max_grid: tuple[int, ...]


class Setup(NamedTuple):
    """What a launch is, apart from its parameters."""

    function: Handle
    grid: Dim3
    block: Dim3
    shared_bytes: int


class Driver(ABC):
    """Functions go by CUDA's names, less the prefix, and return what C passes out by pointer."""

    vendor: ClassVar[str]
    outdated: ClassVar[str]
    """What to do when it refuses compiled code."""
    stream: ClassVar[int]
    """The legacy default stream, on which all work goes. DLPack gives it the same number."""
    version: int
    caveat: str = ""
    """Something that its user should know."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self.in_flight: dict[int, dict[str, None]] = {}
        """For each device, the kernels launched since it was last waited for."""

    @abstractmethod
    def attempt(self, name: str, *args: object) -> tuple[int, Any]:
        """A call's status and its result."""

    @abstractmethod
    def symbol(self, name: str) -> str: ...

    @abstractmethod
    def status_name(self, status: int) -> str: ...

    @abstractmethod
    def describe(self, index: int) -> Description: ...

    @abstractmethod
    def enter(self, index: int) -> object:
        """Make a device this thread's. Gives what `leave` needs to restore the one before."""

    @abstractmethod
    def leave(self, index: int, outer: object) -> None: ...

    @abstractmethod
    def add_kernel(self, graph: Handle, after: list[Handle], setup: Setup, words: int) -> Handle:
        """A new node of a graph. The driver copies the parameters at `words` before it returns."""

    def allow_shared(self, function: Handle, nbytes: int) -> None:  # noqa: B027
        """Let launches of a function ask for so much shared memory, if that needs leave."""

    def require_shared(self) -> None:  # noqa: B027
        """Raise an error if other libraries may not be using this same driver."""

    def call(self, name: str, *args: object, about: str = "") -> Any:
        status, result = self.attempt(name, *args)
        if status:
            raise self.error(name, status, about)
        return result

    def error(self, name: str, status: int, about: str = "") -> TargetError:
        message = f"{self.symbol(name)}{about} failed with {self.status_name(status)}"
        if status == OUT_OF_MEMORY:
            return DeviceMemoryError(
                f"{message}; use smaller arrays, or free what else is on the GPU"
            )
        if status in _BAD_IMAGE:
            message += f"; {self.outdated}"
        if status in _STICKY:
            # A launch returns before its kernel runs, so the fault is that of an earlier one.
            suspects = [name for names in self.in_flight.values() for name in list(names)]
            message += f" after kernel {' or '.join(suspects)} was launched" if suspects else ""
            message += f"; {self.vendor} cannot be used again until the process restarts"
        return TargetError(message)

    def refuse_if_forked(self) -> None:
        if os.getpid() != self._process:
            raise TargetError(
                f'{self.vendor} does not survive a fork; start processes with the "spawn" method'
            )
