"""The loop IR as text. Equal text means equal machine code, so it is also the cache key."""

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Hashable

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes, loops
from nbx.ir.expr import Expr, postorder
from nbx.ir.index import Atom, Clamp, Data, Div, Index, Mod, Size
from nbx.ir.loops import Kernel, Statement


@dataclass(frozen=True)
class Listing:
    """A kernel's text, and a name that is unique to that text."""

    text: str
    symbol: str


def listing(kernel: Kernel, size_class: Callable[[loops.Buffer], int] | None = None) -> Listing:
    """With `size_class`, it leaves out the number of tasks, the `sizes` and the arrays' lengths."""
    text = _Printer(size_class).kernel(kernel)
    return Listing(text, f"nbx_{kernel.name}_{hashlib.sha256(text.encode()).hexdigest()[:24]}")


@functools.cache
def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    name = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    name = "bf16" if dtypes.is_bfloat16(dtype) else name
    return name if lanes == 1 else f"{name}x{lanes}"


class _Printer:
    def __init__(self, size_class: Callable[[loops.Buffer], int] | None) -> None:
        self.size_class = size_class
        self.lines: list[str] = []
        self.depth = 0
        self.names: dict[Hashable, str] = {}
        self.counts: Counter[str] = Counter()
        self.values: dict[Expr, str] = {}

    def kernel(self, kernel: Kernel) -> str:
        def declare(buffer: loops.Buffer) -> str:
            kind = "local" if buffer.local else "private" if buffer.private else "arg"
            size = self.size_class(buffer) if self.size_class and kind == "arg" else buffer.size
            return f"{self.name(buffer, kind)}: {type_name(buffer.dtype)}[{size}]"

        heads = list(map(declare, kernel.parameters))
        heads += [f"{self.name(var, 'n')} < {var.extent}" for var in kernel.arguments]
        heads += [self.name(size, "size") for size in kernel.sizes if self.size_class]
        self.line(f"kernel {kernel.name}({', '.join(heads)}):")
        self.lines += [f"  {declare(buffer)}" for buffer in kernel.locals + kernel.privates]
        self.block(kernel.body)
        return "\n".join(self.lines)

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def name(self, thing: Hashable, prefix: str) -> str:
        if thing not in self.names:
            self.names[thing] = f"{prefix}{self.counts[prefix]}"
            self.counts[prefix] += 1
        return self.names[thing]

    def block(self, body: tuple[Statement, ...], again: Expr | None = None) -> None:
        outer = dict(self.values)
        self.depth += 1
        for statement in body:
            self.statement(statement)
        if again is not None:
            self.line(f"again if {self.expr(again)}")
        self.depth -= 1
        self.values = outer

    def statement(self, statement: Statement) -> None:
        match statement:
            case loops.Load(result, buffer, address, mask):
                guard = "" if mask is None else f" if {self.expr(mask)}"
                self.define(result, f"{self.names[buffer]}[{self.index(address)}]{guard}")
            case loops.Store(buffer, address, value):
                self.line(f"{self.names[buffer]}[{self.index(address)}] = {self.expr(value)}")
            case loops.Get(result, cell):
                self.define(result, self.name(cell, "cell"))
            case loops.Set(cell, value):
                self.line(f"{self.name(cell, 'cell')} = {self.expr(value)}")
            case loops.For(var, start, stop, role, body):
                is_open = role == "tasks" and self.size_class
                span = "" if is_open else f"{self.index(start)}, {self.index(stop)}"
                self.line(f"for {self.name(var, 'i')} in {role}({span}):")
                self.block(body)
            case loops.If(condition, body):
                self.line(f"if {self.expr(condition)}:")
                self.block(body)
            case loops.Repeat(body, condition, is_brief):
                self.line("repeat briefly:" if is_brief else "repeat:")
                self.block(body, again=condition)
            case loops.Instruction(name, results, operands, places):
                args = [f"&{self.names[buffer]}[{self.index(at)}]" for buffer, at in places]
                args += map(self.expr, operands)
                self.values.update({result: self.name(result, "v") for result in results})
                heads = ", ".join(f"{self.values[x]}: {type_name(x.dtype)}" for x in results)
                call = f"{name}({', '.join(args)})"
                self.line(f"{heads} = {call}" if results else call)
            case loops.Barrier():
                self.line("barrier")
            case loops.Shuffle(result, value, xor):
                self.define(result, f"shuffle({self.expr(value)}, xor={xor})")

    def define(self, result: Expr, text: str) -> None:
        name = self.values[result] = self.name(result, "v")
        self.line(f"{name}: {type_name(result.dtype, result.lanes)} = {text}")

    def expr(self, root: Expr) -> str:
        for node in postorder(root, self.values, lambda node: node.args):
            args = [self.values[arg] for arg in node.args]
            if node.op == "const":
                self.values[node] = f"{type_name(node.dtype)}({constant_text(node.detail)})"
            elif node.op == "splat":
                self.values[node] = f"{args[0]}x{node.lanes}"
            elif node.op == "index":
                self.define(node, self.index(node.detail))
            else:
                detail = [] if node.detail is None else [str(node.detail)]
                self.define(node, f"{node.op}({', '.join(detail + args)})")
        return self.values[root]

    def index(self, index: Index) -> str:
        terms = [self.atom(a) if f == 1 else f"{f}*{self.atom(a)}" for a, f in index.terms.items()]
        if index.const or not terms:
            terms.append(str(index.const))
        if self.size_class and index.lane and max(-index.low, index.high) >= 2**31:
            terms.append("wide")  # Any other vector of indices has 32-bit lanes.
        return " + ".join(terms).replace("+ -", "- ")

    def atom(self, atom: Atom) -> str:
        match atom:
            case Div(of, by):
                return f"div({self.index(of)}, {by})"
            case Mod(of, by):
                return f"mod({self.index(of)}, {by})"
            case Clamp(of, (low, high), top):
                return f"clamp({self.index(of)}, {low}, {self.atom(top) if top else high})"
            case Size():
                return self.names.get(atom) or str(atom.bounds[0])
            case Data(value, extent):
                return f"data({self.expr(value)}, {extent})"
        return f"lanes({atom.extent})" if atom.is_lane else self.name(atom, "i")


def constant_text(value: complex) -> str:
    """`repr`, but for the sign of a NaN, which `repr` drops and `copysign` can see."""
    if isinstance(value, complex):
        return f"complex({constant_text(value.real)}, {constant_text(value.imag)})"
    return "-nan" if value != value and np.signbit(value) else repr(value)
