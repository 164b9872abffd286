"""An `IRBuilder` that writes the commonest instructions straight as text.

llvmlite checks, names and formats each through several layers of Python, which takes as long as
LLVM does to generate its code. LLVM's verifier makes the same checks afterwards.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

from llvmlite import ir

from nbx.internals.llvmlite import insert

_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


class _Line(ir.Value):
    operands: Sequence[ir.Value] = ()  # Only a `select` keeps them.

    def __init__(self, type_: ir.Type | None, reference: str, text: str) -> None:
        self.type, self.reference, self.text = type_, reference, text

    def get_reference(self) -> str:
        return self.reference

    def set_metadata(self, name: str, node: ir.MDValue) -> None:
        self.text += f", !{name} {node.get_reference()}"

    def __str__(self) -> str:
        return self.text


def opname(x: ir.Value) -> str | None:
    """Of the instruction that gives it, if that is one of those which are written as text."""
    return x.text.partition(" = ")[2].partition(" ")[0] if type(x) is _Line else None


def _typed(x: ir.Value) -> str:
    return f"{x.type} {x.get_reference()}"


def constant_vector(x: ir.Constant, lanes: int) -> ir.Value:
    return _Line(ir.VectorType(x.type, lanes), f"splat ({x})", "")


def _aligned(align: int | None) -> str:
    return f", align {align}" if align else ""


@functools.cache
def _bools(lanes: int | None) -> ir.Type:
    return ir.VectorType(ir.IntType(1), lanes) if lanes else ir.IntType(1)


def _binary(opcode: str) -> Callable[..., ir.Value]:
    def emit(b: "QuickBuilder", x: ir.Value, y: ir.Value, flags: Sequence[str] = ()) -> ir.Value:
        return b.line(x.type, f"{opcode} {' '.join(flags)} {_typed(x)}, {y.get_reference()}")

    return emit


def _comparison(opcode: str, prefix: str) -> Callable[..., ir.Value]:
    def emit(b: "QuickBuilder", op: str, x: ir.Value, y: ir.Value) -> ir.Value:
        kind = "" if opcode == "icmp" and op in ("==", "!=") else prefix
        text = f"{opcode} {kind}{_PREDICATES[op]} {_typed(x)}, {y.get_reference()}"
        return b.line(_bools(getattr(x.type, "count", None)), text)

    return emit


class QuickBuilder(ir.IRBuilder):
    """There must be only one for a function."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._numbers = itertools.count()

    def line(self, type_: ir.Type, text: str) -> ir.Value:
        name = f"%v{next(self._numbers)}"
        insert(self, made := _Line(type_, name, f"{name} = {text}"))
        return made

    add, sub, mul, shl, lshr, ashr = map(_binary, "add sub mul shl lshr ashr".split())
    fadd, fsub, fmul, fdiv = map(_binary, "fadd fsub fmul fdiv".split())
    and_, or_, xor = map(_binary, "and or xor".split())
    icmp_signed, icmp_unsigned = _comparison("icmp", "s"), _comparison("icmp", "u")
    fcmp_ordered, fcmp_unordered = _comparison("fcmp", "o"), _comparison("fcmp", "u")

    def select(self, condition: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        made = self.line(x.type, f"select {_typed(condition)}, {_typed(x)}, {_typed(y)}")
        made.operands = condition, x, y
        return made

    def bitcast(self, x: ir.Value, type_: ir.Type) -> ir.Value:
        if type_.is_pointer:  # To LLVM, all pointers have one type.
            return _Line(type_, x.get_reference(), "")
        return self.line(type_, f"bitcast {_typed(x)} to {type_}")

    def gep(self, pointer: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
        if len(indices) > 1:
            return super().gep(pointer, indices)
        start = f"{pointer.type.pointee}, ptr {pointer.get_reference()}"
        return self.line(pointer.type, f"getelementptr {start}, {_typed(indices[0])}")

    def load(self, pointer: ir.Value, align: int | None = None) -> ir.Value:
        type_ = pointer.type.pointee
        return self.line(type_, f"load {type_}, ptr {pointer.get_reference()}{_aligned(align)}")

    def store(self, x: ir.Value, pointer: ir.Value, align: int | None = None) -> ir.Value:
        text = f"store {_typed(x)}, ptr {pointer.get_reference()}{_aligned(align)}"
        insert(self, made := _Line(None, "", text))
        return made

    def call(self, function: ir.Value, args: Sequence[ir.Value]) -> ir.Value:
        result = function.function_type.return_type if isinstance(function, ir.Function) else None
        if result is None or isinstance(result, ir.VoidType):
            return super().call(function, args)
        given = ", ".join(map(_typed, args))
        return self.line(result, f"call {result} {function.get_reference()}({given})")
