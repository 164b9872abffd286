"""Reports on each workload's CUDA kernels, without a GPU: their SASS and simulated traffic."""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import files

from cuda.bindings import nvjitlink

import nbx
from benchmarks.choice import chosen_workloads, filling_a_gpu, signature
from nbx.targets.simulator import counters

_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+ )?([\w.]+)")
_ARITHMETIC = ("HMMA", "DMMA", "FFMA", "DFMA", "IMAD")
_TITLES = "Workload, Kernel, Main loop, Registers, Spills, Coalescing, Sector use, Conflicts"


@dataclass(frozen=True)
class Sass:
    """The opcodes of a kernel and of each of its innermost loops, and the bytes that it spills."""

    opcodes: list[str]
    loops: list[list[str]]
    registers: int
    spills: int

    def count(self, pattern):
        return sum(bool(re.match(pattern, opcode)) for opcode in self.opcodes)

    def share_of_main_loop(self, family):
        """Of the loop that has the most such instructions."""
        counts = [Counter(opcode.split(".")[0] for opcode in loop) for loop in self.loops]
        main = max(counts, key=lambda count: count[family], default=Counter())
        return main[family] / max(1, main.total())


def disassemble(cubin):
    (program,) = (file for file in files("nvidia-cuda-nvdisasm") if file.stem == "nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([program.locate(), "--print-code", file.name], text=True)


def assembler_report(ptx, arch):
    linker = nvjitlink.create(3, [f"-arch={arch}", "-Xptxas=-v", "-no-cache"])
    try:
        source = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
        return log.decode()
    finally:
        nvjitlink.destroy(linker)


def read(target, kernel):
    binary, opcodes, labels, spans = target.binary(kernel), [], {}, []
    for line in disassemble(binary.cubin).splitlines():
        if line.endswith(":"):
            labels[line[:-1]] = len(opcodes)
        elif match := _INSTRUCTION.match(line):
            opcodes.append(match[1])
            if match[1].startswith("BRA") and (to := re.search(r"`\((.*)\)", line)[1]) in labels:
                spans.append((labels[to], len(opcodes)))
    innermost = [
        (start, end) for start, end in spans if not any(start <= s and e < end for s, e in spans)
    ]
    report = assembler_report(binary.ptx, target.gpu.arch)
    registers = int(re.search(r"Used (\d+) registers", report)[1])
    spills = max(map(int, re.findall(r"(\d+) bytes spill", report)))
    return Sass(opcodes, [opcodes[start:end] for start, end in innermost], registers, spills)


def kernels(function, args, target):
    return nbx.jit(function, target=target).lower(*args)._staged.program.kernels


def workload_kernels(workload, target):
    """At the size that fills a GPU."""
    workload = filling_a_gpu(workload)
    return kernels(workload.nbx(), signature(workload), target)


def row(target, kernel):
    sass, traffic = read(target, kernel), counters.count(target.gpu, kernel, kernel.tasks // 2)
    family = max(_ARITHMETIC, key=lambda name: sass.count(name) * (100 if "MMA" in name else 1))
    share = sass.share_of_main_loop(family) if kernel.name.startswith(("matmul", "conv")) else 0
    loop = f"{share:.0%} {family}" if share else ""
    shares = f"{traffic.coalescing:.0%}", f"{traffic.sector_use:.0%}"
    return kernel.name, loop, sass.registers, sass.spills, *shares, traffic.conflicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="groups or workloads")
    parser.add_argument("--arch", default="sm_90")
    options = parser.parse_args()
    target = nbx.get_target("cuda", arch=options.arch)
    print(f"| {_TITLES.replace(', ', ' | ')} |\n{'|---' * 3}{'|--:' * 5}|")
    for name, workload in chosen_workloads(parser, options.only).items():
        for kernel in workload_kernels(workload, target):
            print(f"| {name} | {' | '.join(map(str, row(target, kernel)))} |", flush=True)


if __name__ == "__main__":
    main()
