"""The check on first use: a small kernel with a known answer for each feature of a GPU.

An optional feature that fails is taken out of the record that the schedules read. Verdicts are
kept on disk, so a device, driver and toolkit are checked once.
"""

import functools
import importlib.util
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

from nbx.compiler.planner import plan
from nbx.errors import TargetError
from nbx.ir.builder import Builder
from nbx.ir.graph import Graph, Type, Value
from nbx.ir.loops import Buffer, Instruction, Kernel, walk
from nbx.ir.plan import Call, Plan
from nbx.ops.products import Contract, Precision
from nbx.targets import disk
from nbx.targets.base import Gpu, Machine, Target
from nbx.targets.gpu.instructions import BFLOAT_MMA, COMMIT, COPY, MMAS, WAIT
from nbx.targets.gpu.target import GpuTarget

_WORD = np.dtype(np.uint32)
_THREADS = 256
# Every GPU has this much shared memory, and no launch need ask for it.
_PLAIN_SHARED_BYTES = 48 * 1024
_COPIES = frozenset({COPY, COMMIT, WAIT})
# Tiles are left partly filled, the sum takes several steps, and rows allow copies of two sizes.
_M, _K, _N = 20, 70, 28


class Probe(NamedTuple):
    """A plan with one output, and what that should be for these inputs."""

    plan: Plan
    inputs: Sequence[np.ndarray]
    answer: np.ndarray


class Feature(NamedTuple):
    """Schedules do without it if the record lacks its `instructions` or its `shared_bytes`."""

    name: str
    probe: Callable[[], Probe]
    instructions: frozenset[str] = frozenset()
    shared_bytes: int = 0

    @property
    def is_optional(self) -> bool:
        return bool(self.instructions or self.shared_bytes)


def features(gpu: Gpu) -> Iterator[Feature]:
    """The basic ones come first, since the others rely on them."""
    yield Feature("launches", _launches)
    yield Feature("barriers", partial(_exchange, 8 * _THREADS))
    yield Feature("shuffles", partial(_shuffles, gpu.warp))
    if (most := gpu.shared_bytes) > _PLAIN_SHARED_BYTES:
        name = f"{most // 1024} KiB of shared memory"
        yield Feature(name, partial(_exchange, most), shared_bytes=most - _PLAIN_SHARED_BYTES)
    optional = {name: (frozenset({name}), mma.sums) for name, mma in MMAS.items()}
    if not importlib.util.find_spec("ml_dtypes"):  # Then there are no such arrays to multiply.
        del optional[BFLOAT_MMA.name]
    optional["asynchronous copies"] = _COPIES, np.dtype(np.float32)
    # What is left, such as `ldmatrix`, serves only the products that are checked here.
    helpers = gpu.instructions.difference(_COPIES, MMAS)
    for name, (own, dtype) in optional.items():
        if own <= gpu.instructions:
            alone = replace(gpu, instructions=helpers | own, shared_bytes=_PLAIN_SHARED_BYTES)
            yield Feature(name, partial(_product, alone, own, dtype), own)


# Probes


def _of_kernel(kernel: Kernel, answer: np.ndarray) -> Probe:
    buffers = tuple(kernel.parameters)
    return Probe(Plan([Call(kernel, buffers)], [], buffers), [], answer.astype(_WORD))


def _launches() -> Probe:
    """Each thread writes its own number."""
    b, blocks = Builder(), 29
    out = Buffer(_WORD, blocks * _THREADS)
    for block, thread in b.grid(blocks, _THREADS):
        b.store(out, at := block * _THREADS + thread, b.position(at, _WORD))
    return _of_kernel(b.finish("probe_launches", out.size), np.arange(out.size))


def _exchange(nbytes: int) -> Probe:
    """A block fills so much shared memory with numbers, and reads them back in reverse."""
    b, steps = Builder(), nbytes // (_WORD.itemsize * _THREADS)
    out = Buffer(_WORD, steps * _THREADS)
    shared = Buffer(_WORD, out.size, local=True)
    for _, thread in b.grid(1, _THREADS):
        for step in b.loop(steps):
            b.store(shared, at := step * _THREADS + thread, b.position(at, _WORD))
        b.barrier()
        for step in b.loop(steps):
            b.store(out, at := step * _THREADS + thread, b.load(shared, -at + (out.size - 1)))
    return _of_kernel(b.finish("probe_exchange", out.size), np.arange(out.size)[::-1])


def _shuffles(warp: int) -> Probe:
    """Each thread gets the number of its partner at each distance."""
    b, distances = Builder(), [1 << n for n in range(warp.bit_length() - 1)]
    out = Buffer(_WORD, len(distances) * _THREADS)
    for _, thread in b.grid(1, _THREADS):
        for row, distance in enumerate(distances):
            b.store(out, thread + row * _THREADS, b.shuffle(b.position(thread, _WORD), distance))
    answer = np.bitwise_xor.outer(distances, np.arange(_THREADS))
    return _of_kernel(b.finish("probe_shuffles", out.size), answer)


def _product(gpu: Gpu, instructions: frozenset[str], dtype: np.dtype) -> Probe:
    """By the usual schedule, at whichever precision makes it use the instructions."""
    # Each has its own numbers, or it might find its answer in memory that the last one left.
    rng = np.random.default_rng(list(min(instructions).encode()))
    # Small whole numbers are exact in any format, and integers wrap exactly.
    most = np.iinfo(dtype).max if dtype.kind == "i" else 9
    x, y = (rng.integers(-most, most, shape).astype(dtype) for shape in [(_M, _K), (_K, _N)])
    operands = Value(x.shape, dtype), Value(y.shape, dtype)
    for precision in get_args(Precision):
        found = plan(Graph(operands, (Contract(precision=precision)(*operands),)), gpu, {}, None)
        if instructions <= instructions_in(found):
            return Probe(found, [x, y], np.einsum("ik,kj", x, y))
    raise TargetError("no schedule used it for a small product")


def instructions_in(plan: Plan) -> set[str]:
    statements = (statement for kernel in plan.kernels for statement in walk(kernel.body))
    return {statement.name for statement in statements if isinstance(statement, Instruction)}


# Verdicts


def difference(target: GpuTarget, probe: Probe) -> str:
    """How the device's answer is wrong, if it is. Tiny grids make it use each axis of one."""
    target, answer = replace(target, gpu=replace(target.gpu, max_grid=(3, 2, 2))), probe.answer
    with target.activate():
        (memory,) = target.prepare(probe.plan)([target.upload(x) for x in probe.inputs])
        found = target.download(memory, Type(answer.shape, answer.dtype))
    wrong = np.count_nonzero(found != answer)
    return f"{wrong} of {answer.size} results were wrong" if wrong else ""


def _verdict(target: GpuTarget, feature: Feature) -> bytes:
    """Why an optional feature fails, if it does. What raises is not remembered."""
    target.wait()  # An earlier fault is no fault of this feature's.
    try:
        fault = difference(target, feature.probe())
        advice = '; use target="cpu", and report this with the output of python -m nbx info'
    except TargetError as error:
        if isinstance(error, MemoryError):
            raise
        fault, advice = error.args[0], ""
    if fault and not feature.is_optional:
        raise TargetError(f"{target} failed the check of {feature.name}: {fault}{advice}")
    return fault.encode()


def _key(hardware: str, feature: Feature) -> str:
    schedules = disk.source_digest("kernels/**/*.py", "compiler/probes.py").hex()
    return f"The check of {feature.name} on {hardware}, with schedules {schedules}"


@functools.cache
def failures(target: Target) -> dict[Feature, str]:
    """The optional features that fail, and how. This runs any probe that has no verdict yet."""
    found: dict[Feature, str] = {}
    if not isinstance(target, GpuTarget) or not (hardware := target.hardware()):
        return found
    for feature in features(target.gpu):
        if fault := disk.remembered(_key(hardware, feature), partial(_verdict, target, feature)):
            found[feature] = fault.decode()
            logging.getLogger("nbx").warning("On %s, %s", target, note(feature, found[feature]))
            _require_usable(target, feature)
    return found


def _require_usable(target: Target, failed: Feature) -> None:
    try:
        target.wait()
    except TargetError as error:
        raise TargetError(
            f"the check of {failed.name} left {target} unusable; "
            "restart the process, and nbx will do without that feature"
        ) from error


def machine(target: Target) -> Machine:
    """The target's record, less what fails on its device."""
    record = target.machine
    for feature in failures(target):
        assert isinstance(record, Gpu)
        record = replace(
            record,
            instructions=record.instructions - feature.instructions,
            shared_bytes=record.shared_bytes - feature.shared_bytes,
        )
    return record


def note(feature: Feature, fault: str) -> str:
    return f"the check of {feature.name} failed ({fault}), so no kernel uses that feature"


def report(target: Target) -> list[str]:
    """What earlier checks found. This runs nothing."""
    if not isinstance(target, GpuTarget) or not (hardware := target.hardware()):
        return []
    verdicts = {x: disk.recalled(_key(hardware, x)) for x in features(target.gpu)}
    lines = [note(feature, fault.decode()) for feature, fault in verdicts.items() if fault]
    if None in verdicts.values():
        return [*lines, "the check on first use has not passed yet; the first call runs it"]
    return lines or [f"passed the check of {', '.join(feature.name for feature in verdicts)}"]
