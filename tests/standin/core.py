"""What the two drivers share: two GPUs, and the rules that both vendors' headers state.

Queued work runs as late as those rules allow, so a missing wait gives a wrong answer. Device
addresses are not mapped in this process, so host code that reads one crashes.
"""

import ctypes
import itertools
import math
import threading
import traceback
from collections import Counter, deque
from functools import partial
from typing import NamedTuple

import numpy as np

from nbx.errors import SimulatorError
from nbx.targets.base import Launch
from nbx.targets.gpu.simulator.codegen import compile_steps
from nbx.targets.gpu.simulator.launch import simulate
from nbx.targets.gpu.simulator.memory import Allocation
from nbx.targets.llvm.host import aligned_bytes

DEVICES = 2
_SPACING = 1 << 36
# A stream does not fall further behind than this.
_BACKLOG = 64
# After a failure of one of these the driver is taken to have let go all the same.
_RELEASES = ("free", "pop_context", "unload", "destroy_graph", "destroy_executable")


class Refusal(Exception):
    """A call that breaks the driver's rules."""


def require(condition, status):
    if not condition:
        raise Refusal(status)


class Entry(NamedTuple):
    """What a binary says about one of its kernels."""

    parameter_sizes: list[int]
    max_threads: tuple[int, int, int]
    code_bytes: int


class Stream:
    def __init__(self, device):
        self.device, self.queue, self.done = device, deque(), 0

    @property
    def end(self):
        return self.done + len(self.queue)

    def run(self, until=None):
        while self.queue and (until is None or self.done < until):
            self.done += 1
            self.queue.popleft()()

    def put(self, work):
        self.queue.append(work)
        self.run(self.end - _BACKLOG)


class StandIn:
    """A vendor's subclass gives `gpu`, `device`, `status`, the readers and the functions' names."""

    def __init__(self):
        self.kernels = {}  # The loop IR behind each entry, which a binary does not hold.
        self.initialised, self.dynamic_limits = False, {}
        self.defaults = [Stream(device) for device in range(DEVICES)]
        self.memory, self.modules, self.functions, self.streams = {}, {}, {}, {}
        self.events, self.timed, self.graphs, self.executables = {}, {}, {}, {}
        # Handles and addresses need all 64 bits, and are never reused.
        self._handles = itertools.count(1 << 56, _SPACING)
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        self.calls, self.launches, self.complaints = Counter(), [], []
        # Picks the kernels that give wrong answers, and those that fault.
        self.errs = self.faults = lambda kernel: False
        self.sticky, self._failures, self.capacity = None, {}, 1 << 34

    def fail(self, method, status, nth=1, sticky=False):
        """Make the nth call from now fail. A sticky failure fails every later call too."""
        self._failures[method, self.calls[method] + nth] = status, sticky

    @property
    def used(self):
        return sum(data.size for _, data in self.memory.values())

    def call(self, method, *args):
        with self._lock:
            self.calls[method] += 1
            status, sticky = self._failures.pop((method, self.calls[method]), (None, False))
            self.sticky = status if sticky else self.sticky
            if (status := self.sticky or status) is None:
                status = self._checked(method, args)
            elif method in _RELEASES:
                self._checked(method, args)
            return self.status(self.sticky or status)

    def _checked(self, method, args):
        try:
            require(self.initialised or method in ("init", "version"), "NOT_INITIALIZED")
            return getattr(self, method)(*args)
        except Refusal as refusal:
            self.complaints.append(f"{method}: {refusal}")
            return str(refusal)
        except Exception:  # ctypes would print it and return an arbitrary status.
            self.complaints.append(traceback.format_exc())
            return "UNKNOWN"

    def add(self, table, thing):
        handle = next(self._handles)
        table[handle] = thing
        return handle

    def init(self, flags):
        require(flags == 0, "INVALID_VALUE")
        self.initialised = True

    def count_devices(self, result):
        result[0] = DEVICES

    # Modules

    def load(self, result, image):
        require(image and ctypes.string_at(image, 4) == b"\x7fELF", "INVALID_IMAGE")
        result[0] = self.add(self.modules, (self.device, self.read(image)))

    def unload(self, module):
        require(self.modules.pop(module, None), "INVALID_VALUE")
        self.functions = {at: x for at, x in self.functions.items() if x[0] != module}

    def get_function(self, result, module, name):
        require(module in self.modules, "INVALID_VALUE")
        name, (_, entries) = ctypes.string_at(name).decode(), self.modules[module]
        require(name in entries, "NOT_FOUND")
        result[0] = self.add(self.functions, (module, entries[name], self.kernels[name]))

    # Memory

    def allocate(self, result, size):
        require(size > 0, "INVALID_VALUE")
        if self.used + size > self.capacity:
            return "OUT_OF_MEMORY"
        data = aligned_bytes(size)
        data[:] = 0xA5
        result[0] = self.add(self.memory, (self.device, data))

    def free(self, address):
        self.synchronize_device()
        require(self.memory.pop(address, None), "INVALID_VALUE")

    def bytes_at(self, address, size, device):
        offset = (address or 0) % _SPACING
        owner, data = self.memory.get((address or 0) - offset, (None, None))
        require(owner == device and offset + size <= data.size, "INVALID_VALUE")
        return data[offset : offset + size]

    def copy_in(self, address, host, size):
        self.defaults[self.device].run()
        self.bytes_at(address, size, self.device)[:] = _host_bytes(host, size)

    def queue_copy_in(self, address, host, size, stream):
        there = self.bytes_at(address, size, self.device)
        self.stream(stream).put(partial(np.copyto, there, _host_bytes(host, size)))

    def queue_copy(self, to, source, size, stream):
        ends = (self.bytes_at(address, size, self.device) for address in (to, source))
        self.stream(stream).put(partial(np.copyto, *ends))

    def copy_out(self, host, address, size):
        self.defaults[self.device].run()
        _host_bytes(host, size)[:] = self.bytes_at(address, size, self.device)

    # Streams and events

    def stream(self, handle):
        found = self.streams.get(handle) if handle else self.defaults[self.device]
        require(found and found.device == self.device, "INVALID_HANDLE")
        return found

    def synchronize(self, stream):
        self.stream(stream).run()

    def synchronize_device(self):
        for stream in (*self.defaults, *self.streams.values()):
            if stream.device == self.device:
                stream.run()

    def create_event(self, result, flags):
        require(flags in (0, self.NO_TIMING), "NOT_SUPPORTED")
        result[0] = self.add(self.events, (self.defaults[self.device], 0))
        self.timed[result[0]] = not flags

    def record(self, event, stream):
        stream = self.stream(stream)
        require(
            event in self.events and self.events[event][0].device == self.device, "INVALID_HANDLE"
        )
        self.events[event] = stream, stream.end

    def query(self, event):
        stream, position = self.events[event]
        return "NOT_READY" if stream.done < position else None

    def elapsed(self, result, start, end):
        """Each piece of work on a stream takes a millisecond."""
        require(self.timed[start] and self.timed[end], "INVALID_HANDLE")
        require(not self.query(start) and not self.query(end), "NOT_READY")
        result[0] = self.events[end][1] - self.events[start][1]

    def wait_event(self, stream, event, flags):
        require(flags == 0, "INVALID_VALUE")
        other, position = self.events[event]
        self.stream(stream).put(partial(other.run, position))

    # Graphs

    def create_graph(self, result, flags):
        require(flags == 0, "INVALID_VALUE")
        result[0] = self.add(self.graphs, {})

    def add_kernel(self, result, graph, dependencies, count, description):
        require(graph in self.graphs, "INVALID_VALUE")
        nodes, after = self.graphs[graph], [dependencies[n] for n in range(count)]
        require(set(after) <= nodes.keys(), "INVALID_VALUE")
        depth = 1 + max((nodes[node][0] for node in after), default=0)
        result[0] = self.add(nodes, (depth, self.work(*self.read_node(description))))

    def instantiate(self, result, graph, flags):
        """Nodes that their dependencies leave in no order run last to first."""
        require(graph in self.graphs and flags == 0, "INVALID_VALUE")
        nodes = sorted(self.graphs[graph].values(), key=lambda node: -node[0])[::-1]
        result[0] = self.add(self.executables, (self.device, [work for _, work in nodes]))

    def launch_graph(self, executable, stream):
        device, steps = self.executables.get(executable, (None, None))
        require(device == self.device, "INVALID_VALUE")
        self.stream(stream).put(partial(self._replay, executable, steps))

    def _replay(self, executable, steps):
        assert executable in self.executables, "a graph was destroyed before it had run"
        for step in steps:
            step()

    def destroy_graph(self, graph):
        require(self.graphs.pop(graph, None) is not None, "INVALID_VALUE")

    def destroy_executable(self, executable):
        require(self.executables.pop(executable, None), "INVALID_VALUE")

    # Launches

    def launch(self, function, *args):
        grid, block, (shared, stream, parameters, extra) = args[:3], args[3:6], args[6:]
        self.stream(stream).put(self.work(function, grid, block, shared, parameters, extra))

    def work(self, function, grid, block, shared, parameters, extra):
        require(function in self.functions, "INVALID_HANDLE")
        module, entry, kernel = self.functions[function]
        require(self.modules.get(module, [None])[0] == self.device, "INVALID_HANDLE")
        require(_fits(grid, self.gpu.max_grid) and _fits(block, (1024, 1024, 64)), "INVALID_VALUE")
        require(math.prod(block) <= math.prod(entry.max_threads), "INVALID_VALUE")
        require(parameters and not extra, "INVALID_VALUE")
        require(shared <= self.dynamic_limits.get(function, 0), "INVALID_VALUE")
        assert sum(buffer.nbytes for buffer in kernel.locals) <= max(shared, self.STATIC_BYTES)
        require(sum(entry.parameter_sizes) <= 4096, "INVALID_VALUE")
        offset, *words = (
            int.from_bytes(ctypes.string_at(parameters[n], size), "little")
            for n, size in enumerate(entry.parameter_sizes)
        )
        launch = Launch(kernel.name, grid, block, offset)
        return partial(self._run, self.device, kernel, launch, words)

    def _run(self, device, kernel, launch, words):
        self.launches.append(launch)
        count = len(kernel.parameters) + len(kernel.arguments)
        if len(words) == 1 < count:
            words = self.bytes_at(words[0], 8 * count, device).view(np.uint64).tolist()
        assert len(words) == count
        pairs = list(zip(words, (buffer.nbytes for buffer in kernel.parameters), strict=False))
        assert all(at % 16 == 0 for at, _ in pairs), "kernels assume that parameters are aligned"
        memory = [
            Allocation.over(self.bytes_at(*x, device)) if x[1] else Allocation(0) for x in pairs
        ]
        try:
            simulate(
                self.gpu, kernel, compile_steps(kernel), [launch], memory + words[len(pairs) :]
            )
        except SimulatorError as error:
            self.complaints.append(error.args[0])
            self.sticky = "ILLEGAL_ADDRESS"
        if self.faults(kernel):
            self.sticky = "ILLEGAL_ADDRESS"
        if self.errs(kernel) and not launch.offset:
            for buffer, place in zip(kernel.parameters, pairs, strict=True):
                if buffer in kernel.written:
                    self.bytes_at(*place, device)[buffer.dtype.itemsize - 1] ^= 0x40


def _fits(sizes, limits):
    return all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True))


def _host_bytes(address, size):
    require(address, "INVALID_VALUE")
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)
