"""Reports on each workload's CUDA kernels, without a GPU: their SASS and simulated traffic."""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from importlib.metadata import files

from cuda.bindings import nvjitlink

import nbx
from benchmarks.choice import chosen_workloads, filling_a_gpu, signature
from benchmarks.traffic import count_traffic

_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+ )?([\w.]+)")
_BRANCH = re.compile(r"\bBRA.*`\((.*)\)")
_ARITHMETIC = ("HMMA", "DMMA", "IMMA", "FFMA", "DFMA", "IMAD")
_TITLES = "Workload, Kernel, Main loop, Registers, Spills, Coalescing, Sector use, Conflicts"


def disassemble(cubin):
    (program,) = (file for file in files("nvidia-cuda-nvdisasm") if file.stem == "nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([program.locate(), "--print-code", file.name], text=True)


class Sass:
    """The opcodes of a kernel, and of each of its innermost loops."""

    def __init__(self, cubin):
        self.opcodes, labels, spans = [], {}, []
        for line in disassemble(cubin).splitlines():
            if line.endswith(":"):
                labels[line[:-1]] = len(self.opcodes)
            elif match := _INSTRUCTION.match(line):
                self.opcodes.append(match[1])
                if (branch := _BRANCH.search(line)) and branch[1] in labels:
                    spans.append((labels[branch[1]], len(self.opcodes)))
        self.loops = [
            self.opcodes[start:end]
            for start, end in spans
            if not any(start <= first and last < end for first, last in spans)
        ]

    def count(self, pattern):
        return sum(bool(re.match(pattern, opcode)) for opcode in self.opcodes)

    def share_of_main_loop(self, family):
        """Of the loop that has the most such instructions."""
        counts = [Counter(opcode.split(".")[0] for opcode in loop) for loop in self.loops]
        main = max(counts, key=lambda count: count[family], default=Counter())
        return main[family] / max(1, main.total())


def registers_and_spills(ptx, arch):
    """As the assembler reports them. Spills are in bytes."""
    source, linker = ptx.encode(), nvjitlink.create(3, [f"-arch={arch}", "-Xptxas=-v", "-no-cache"])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
    nvjitlink.complete(linker)
    nvjitlink.get_info_log(linker, log := bytearray(nvjitlink.get_info_log_size(linker)))
    nvjitlink.destroy(linker)
    spills = re.findall(rb"(\d+) bytes spill", log)
    return int(re.search(rb"Used (\d+) registers", log)[1]), max(map(int, spills))


def kernels(function, args, target):
    return nbx.jit(function, target=target).lower(*args)._staged.program.kernels


def workload_kernels(workload, target):
    """At the size that fills a GPU."""
    workload = filling_a_gpu(workload)
    return kernels(workload.nbx(), signature(workload), target)


def row(target, kernel):
    binary, traffic = target.binary(kernel), count_traffic(target.gpu, kernel, kernel.tasks // 2)
    sass, resources = Sass(binary.image), registers_and_spills(binary.ptx, target.gpu.arch)
    family = max(_ARITHMETIC, key=lambda name: sass.count(name) * (100 if "MMA" in name else 1))
    share = sass.share_of_main_loop(family) if kernel.name.startswith(("matmul", "conv")) else 0
    loop = f"{share:.0%} {family}" if share else ""
    shares = f"{traffic.coalescing:.0%}", f"{traffic.sector_use:.0%}"
    return kernel.name, loop, *resources, *shares, traffic.conflicts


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
