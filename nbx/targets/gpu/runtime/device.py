"""One GPU. All work goes on its default stream, which is where other libraries put theirs."""

import functools
import gc
import threading
from collections import deque
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import numpy as np

from nbx.errors import TargetError
from nbx.ir.graph import Type
from nbx.targets.base import Handle, Kept
from nbx.targets.gpu.runtime.driver import NO_TIMING, NOT_READY, DeviceMemoryError, Driver, Setup
from nbx.targets.gpu.runtime.entry import Binary
from nbx.targets.gpu.runtime.memory import Pool, Span

# A plain copy first waits for the stream. Up to this size, it is cheaper to queue a snapshot.
_QUEUED_COPY_BYTES = 64 * 1024
_NOTHING = Span(0, 0, None)

CleanUp = Callable[[], object]


class Device:
    """Every method must be called within `with device`, which one thread at a time may enter."""

    def __init__(self, driver: Driver, index: int, label: str) -> None:
        self.driver, self.index, self.description = driver, index, driver.describe(index)
        self.stream = driver.stream
        self.in_flight = driver.in_flight.setdefault(index, {})
        self.kept: WeakKeyDictionary[object, Kept] = WeakKeyDictionary()
        self._pool = Pool(driver, label)
        self._lock = threading.RLock()
        self._outer: list[object] = []
        self._functions: dict[bytes, Handle] = {}
        self._spare_events: list[Handle] = []
        self._joined: set[int] = set()
        # Clean-ups that must wait for queued work: new ones, and those with an event to wait for.
        self._deferred: list[CleanUp] = []
        self._waiting: deque[tuple[Handle, list[CleanUp]]] = deque()

    def __enter__(self) -> "Device":
        self.driver.refuse_if_forked()
        self._lock.acquire()
        try:
            self._outer.append(self.driver.enter(self.index))
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if joined := self._joined:
                self._joined = set()
                for stream in () if failure else joined:
                    self.order(self.stream, then=stream)
            if not failure and (self._deferred or self._waiting):
                self._tidy()
        except BaseException as error:
            failure = type(error)
            raise
        finally:
            try:
                self.driver.leave(self.index, self._outer.pop())
            except TargetError:
                if not failure:  # Otherwise this would hide the error that caused it.
                    raise
            finally:
                self._lock.release()

    # Order

    def wait(self) -> None:
        """Block until all queued work is done."""
        ready = len(self._deferred)
        self.driver.call("StreamSynchronize", self.stream)
        self.in_flight.clear()
        while self._waiting:
            self._finish_oldest()
        for _ in range(ready):
            self._deferred.pop(0)()

    def order(self, first: int, then: int) -> None:
        """Make what is put on one stream from now on wait for what another has so far."""
        event = self._record(first)
        try:
            self.driver.call("StreamWaitEvent", then, event, 0)
        finally:
            self._spare_events.append(event)

    def join(self, stream: int) -> None:
        """Order the rest of this `with` block's work as if it were on another library's stream."""
        if stream not in self._joined:
            self.order(stream, then=self.stream)
            self._joined.add(stream)

    def defer(self, clean_up: CleanUp) -> None:
        """Call it once the work queued so far is done. Finalizers may do this at any time."""
        self._deferred.append(clean_up)

    def hold(self, thing: object) -> None:
        """Keep something alive until the work queued so far is done."""
        self.defer([thing].clear)

    def _record(self, stream: int) -> Handle:
        if not self._spare_events:
            self._spare_events.append(self.driver.call("EventCreate", NO_TIMING))
        self.driver.call("EventRecord", self._spare_events[-1], stream)
        return self._spare_events.pop()

    def _tidy(self) -> None:
        if count := len(self._deferred):
            event = self._record(self.stream)
            self._waiting.append((event, [self._deferred.pop(0) for _ in range(count)]))
        while self._waiting:
            status, _ = self.driver.attempt("EventQuery", self._waiting[0][0])
            if status == NOT_READY:
                return
            if status:
                raise self.driver.error("EventQuery", status)
            self._finish_oldest()

    def _finish_oldest(self) -> None:
        event, clean_ups = self._waiting[0]
        while clean_ups:
            clean_ups.pop()()
        self._waiting.popleft()
        self._spare_events.append(event)

    # Memory

    def allocate(self, nbytes: int) -> Span:
        if not nbytes:  # The driver refuses an empty allocation.
            return _NOTHING
        try:
            return self._pool.take(nbytes)
        except DeviceMemoryError:
            self.free_unused_memory()
        return self._pool.take(nbytes)

    def free_unused_memory(self) -> None:
        self.kept.clear()
        gc.collect()  # Arrays may be held by nothing but a cycle.
        self.wait()
        self._pool.empty()

    def upload(self, array: np.ndarray) -> Span:
        return self.fill(self.allocate(array.nbytes), array)

    def fill(self, span: Span, array: np.ndarray) -> Span:
        if span.nbytes > _QUEUED_COPY_BYTES:
            self.driver.call("MemcpyHtoD", span.address, array.ctypes.data, span.nbytes)
        elif span.nbytes:
            snapshot = array.copy()
            source = snapshot.ctypes.data
            self.hold(snapshot)
            self.driver.call("MemcpyHtoDAsync", span.address, source, span.nbytes, self.stream)
        return span

    def download(self, span: Span, type_: Type) -> np.ndarray:
        self.wait()
        if (array := np.empty(*type_)).nbytes:
            self.driver.call("MemcpyDtoH", array.ctypes.data, span.address, array.nbytes)
        return array

    # Code

    def function(self, binary: Binary, kernel: str) -> Handle:
        """Each binary is loaded once, and stays for the life of the process."""
        if binary.image not in self._functions:
            call = functools.partial(self.driver.call, about=f" for kernel {kernel}")
            handle = call("ModuleLoadData", binary.image)
            try:
                found = call("ModuleGetFunction", handle, binary.entry.encode())
                if binary.dynamic_bytes:
                    self.driver.allow_shared(found, binary.dynamic_bytes)
            except BaseException:
                self.driver.attempt("ModuleUnload", handle)
                raise
            self._functions[binary.image] = found
        return self._functions[binary.image]

    def graph(self, launches: Iterable[tuple[Setup, int]]) -> Handle:
        """A chain of launches, each with the address of its parameters, ready to run as one.

        Capturing a stream would fail, and fail another thread, if that one waited for the device.
        """
        graph = self.driver.call("GraphCreate", 0)
        last: list[Handle] = []
        try:
            for setup, parameters in launches:
                last = [self.driver.add_kernel(graph, last, setup, parameters)]
            return self.driver.call("GraphInstantiate", graph, 0)
        finally:
            self.driver.attempt("GraphDestroy", graph)


class Loan:
    """Owns another library's memory, and keeps it until the work that may use it is done."""

    def __init__(self, device: Device, lender: object, stream: int | None) -> None:
        self._device, self._lender, self.stream = device, lender, stream

    def __del__(self) -> None:
        self._device.hold(self._lender)
