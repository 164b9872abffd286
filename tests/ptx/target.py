"""A target that compiles as "cuda" does, and runs the PTX in the interpreter."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import nbx
from nbx.ir.plan import HostStep, Jump
from nbx.targets.base import Gpu, Target
from tests.ptx.execution import launch
from tests.ptx.isa import poison


def interpreted(arch="sm_90", edit=str, **limits):
    """`edit` rewrites each kernel's PTX, and `limits` replace fields of the GPU's record."""
    return Interpreted(replace(nbx.get_target("cuda", arch=arch).gpu, **limits), edit)


@dataclass(frozen=True)
class Interpreted(Target):
    """Its memory is arrays of bytes."""

    gpu: Gpu
    edit: Callable[[str], str]

    name = "ptx"

    @functools.cached_property
    def cuda(self):
        return replace(nbx.get_target("cuda", arch=self.gpu.arch), gpu=self.gpu)

    @property
    def machine(self):
        return self.gpu

    def launches(self, kernel):
        return self.cuda.launches(kernel)

    def code(self, kernel, stage):
        return self.cuda.code(kernel, stage)

    def upload(self, array):
        return np.frombuffer(array.tobytes(), np.uint8).copy()

    def download(self, memory, type_):
        return memory.view(type_.dtype).reshape(type_.shape)

    def free(self, memory):
        """Python does."""

    def prepare(self, plan):
        return functools.partial(self._follow, plan)

    def _follow(self, plan, inputs):
        buffers = {*plan.outputs, *(buffer for step in plan.steps for buffer in step.buffers)}
        memory = {buffer: poison(buffer.nbytes, np.dtype("u1")) for buffer in buffers}
        memory |= zip(plan.inputs, inputs, strict=True)
        at = 0
        while at < len(plan.steps):
            step = plan.steps[at]
            if isinstance(step, Jump):
                at += 1 if step.unless and memory[step.unless][0] else step.by
            elif isinstance(step, HostStep):
                step.take(
                    lambda buffer, type_: self.download(memory[buffer], type_).copy(),
                    lambda buffer, x: np.copyto(memory[buffer], x.reshape(-1).view(np.uint8)),
                )
                at += 1
            else:
                self._call(step.kernel, [*map(memory.get, step.buffers), *map(int, step.arguments)])
                at += 1
        return [memory[buffer] for buffer in plan.outputs]

    def _call(self, kernel, arguments):
        binary = self.cuda.binary(kernel)
        ptx, dynamic_bytes = self.edit(binary.ptx), getattr(binary, "dynamic_bytes", 0)
        words = [arguments] if binary.needs_table else arguments
        for each in self.launches(kernel):
            launch(ptx, [each.offset, *words], each.grid, each.block, dynamic_bytes)
