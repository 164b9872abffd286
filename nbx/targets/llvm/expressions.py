"""Expressions and indices of the loop IR as LLVM IR, for every target."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from nbx.ir.expr import Expr, postorder
from nbx.ir.index import Atom, Clamp, Data, Div, Index, Mod, Size, Var

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))

# The builder's method for floats, signed integers and unsigned integers.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
}
# With shorter odds, LLVM would turn a branch round a few instructions back into a select.
_RARE = [1, 2000]
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


@functools.cache
def llvm_type(dtype: np.dtype, lanes: int = 1) -> ir.Type:
    if dtype.kind == "f":
        return vector_of(ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType(), lanes)
    return vector_of(I1 if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize), lanes)


def vector_of(scalar: ir.Type, lanes: int) -> ir.Type:
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def lanes_of(value: ir.Value) -> int:
    return value.type.count if isinstance(value.type, ir.VectorType) else 1


def suffix(type_: ir.Type) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{suffix(type_.element)}"
    return type_.intrinsic_name


class Values:
    """Emits each expression where it is first needed, and reuses it for the rest of that block."""

    narrow_indices = False
    """Whether to compute an index in 32 bits where its bounds allow."""

    predicts_branches = False

    is_host = False
    """Whether the code runs beside NumPy, with the same C library."""

    shortcuts: Mapping[str, Callable[[ir.IRBuilder, ir.Value], ir.Value]] = {}
    """The target's own way to compute some of the functions that `expr.shortcut` names."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.ir = builder
        self.known: dict[Expr | Atom, ir.Value] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = dict(self.known)
        yield
        # In place, since a walk that is under way holds this dict.
        self.known.clear()
        self.known.update(outer)

    def define(self, key: Expr | Var, value: ir.Value) -> None:
        """Record a value that cannot be worked out again: a statement's result, or a counter."""
        self.known[key] = value

    def recall(self, key: Expr | Atom) -> ir.Value:
        return self.known[key]

    def call(self, name: str, result: ir.Type, args: Sequence[ir.Value]) -> ir.Value:
        function = self.ir.module.globals.get(name)
        if function is None:
            signature = ir.FunctionType(result, [arg.type for arg in args])
            function = ir.Function(self.ir.module, signature, name)
        return self.ir.call(function, args)

    # Expressions

    def value(self, root: Expr) -> ir.Value:
        for node in postorder(root, self.known, self.eager_operands):
            self.known[node] = self.rarely(*node.args) if self.is_lazy(node) else self.emit(node)
        return self.recall(root)

    def is_lazy(self, node: Expr) -> bool:
        return node.op == "rarely" or (node.op == "unlikely" and self.predicts_branches)

    def eager_operands(self, node: Expr) -> Sequence[Expr]:
        if node.op == "on_host":
            return node.args[:1] if self.is_host else node.args[1:]
        if node.op == "shortcut":
            return node.args[:1] if node.detail in self.shortcuts else node.args[1:]
        return node.args[::2] if self.is_lazy(node) else node.args

    def emit(self, node: Expr) -> ir.Value:
        args = [self.recall(arg) for arg in self.eager_operands(node)]
        type_ = llvm_type(node.dtype, node.lanes)
        match node.op:
            case "const":
                return self.constant(node.detail, node.dtype)
            case "index":
                return self.wrapping_index(node.detail, llvm_type(node.dtype))
            case "splat":
                return self.splat(args[0], node.lanes)
            case "select" | "unlikely":
                return self.ir.select(*args)
            case "bitcast":
                return self.ir.bitcast(args[0], type_)
            case "convert":
                return self.convert(args[0], node.args[0].dtype, node.dtype, type_)
            case "permute":
                return self.permute(node.detail, *args)
            case "rearrange":
                return self.rearrange(*args)
            case "lane_bits":
                return self.ir.zext(self.ir.bitcast(args[0], ir.IntType(lanes_of(args[0]))), type_)
            case "any":
                return self.any(args[0])
            case "shortcut":
                take = self.shortcuts.get(node.detail)
                return take(self.ir, args[0]) if take else args[0]
            case "native":
                return self.native(node.detail, args)
            case "multiply_high":
                wide = ir.IntType(2 * type_.width)
                product = self.ir.mul(*(self.ir.zext(x, wide) for x in args))
                return self.ir.trunc(self.ir.lshr(product, wide(type_.width)), type_)
            case "on_host":
                return args[0]
            case "libm":
                each = zip(*map(self.unpack, args), strict=True)
                return self.pack([self.libm(node.detail, lane) for lane in each])
        kind = node.args[0].dtype.kind
        if node.op in _COMPARISONS:
            return self.compare(_COMPARISONS[node.op], kind, *args)
        return self.arithmetic(_INSTRUCTIONS[node.op][{"f": 0, "i": 1}.get(kind, 2)], *args)

    def constant(self, value: float, dtype: np.dtype) -> ir.Value:
        return ir.Constant(llvm_type(dtype), value if dtype.kind == "f" else int(value))

    def arithmetic(self, instruction: str, x: ir.Value, y: ir.Value) -> ir.Value:
        return getattr(self.ir, instruction)(x, y)

    def compare(self, op: str, kind: str, x: ir.Value, y: ir.Value) -> ir.Value:
        if kind == "f":
            return (self.ir.fcmp_unordered if op == "!=" else self.ir.fcmp_ordered)(op, x, y)
        return (self.ir.icmp_signed if kind == "i" else self.ir.icmp_unsigned)(op, x, y)

    def convert(self, x: ir.Value, old: np.dtype, new: np.dtype, type_: ir.Type) -> ir.Value:
        b, wider = self.ir, new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == "f" and new.kind == "f":
            return (b.fpext if wider else b.fptrunc)(x, type_)
        if old.kind == "f":
            return (b.fptosi if new.kind == "i" else b.fptoui)(x, type_)
        if new.kind == "f":
            return (b.sitofp if old.kind == "i" else b.uitofp)(x, type_)
        return ((b.sext if old.kind == "i" else b.zext) if wider else b.trunc)(x, type_)

    def native(self, name: str, args: Sequence[ir.Value]) -> ir.Value:
        return self.call(f"llvm.{name}.{suffix(args[0].type)}", args[0].type, args)

    def libm(self, name: str, args: Sequence[ir.Value]) -> ir.Value:
        type_ = args[0].type
        return self.call(f"{name}f" if isinstance(type_, ir.FloatType) else name, type_, args)

    def rarely(self, condition: Expr, slow: Expr, fast: Expr) -> ir.Value:
        needed, usual = self.recall(condition), self.recall(fast)
        some = self.any(needed)
        before = self.ir.block
        with self.ir.if_then(some), self.scope():
            before.terminator.set_weights(_RARE)
            mended = self.ir.select(needed, self.value(slow), usual)
            inside = self.ir.block
        return self.join((usual, before), (mended, inside))

    def join(self, *incoming: tuple[ir.Value, ir.Block]) -> ir.Value:
        phi = self.ir.phi(incoming[0][0].type)
        for value, block in incoming:
            phi.add_incoming(value, block)
        return phi

    # Vectors

    def unpack(self, x: ir.Value) -> list[ir.Value]:
        return [self.lane(x, lane) for lane in range(lanes_of(x))]

    def lane(self, x: ir.Value, number: int) -> ir.Value:
        return x if lanes_of(x) == 1 else self.ir.extract_element(x, I32(number))

    def pack(self, scalars: Sequence[ir.Value]) -> ir.Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.ir.insert_element(vector, scalar, I32(lane))
        return vector

    def splat(self, x: ir.Value, lanes: int) -> ir.Value:
        if lanes_of(x) == lanes:
            return x
        empty = ir.VectorType(x.type, lanes)(ir.Undefined)
        first = self.ir.insert_element(empty, x, I32(0))
        return self.ir.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))

    def permute(self, picks: Sequence[int], x: ir.Value, y: ir.Value) -> ir.Value:
        if len(picks) == 1 or lanes_of(x) == 1:
            places = (divmod(pick, lanes_of(x)) for pick in picks)
            return self.pack([self.lane((x, y)[side], lane) for side, lane in places])
        return self.ir.shuffle_vector(x, y, ir.VectorType(I32, len(picks))(list(picks)))

    def rearrange(self, picks: ir.Value, x: ir.Value) -> ir.Value:
        """LLVM knows this pattern, and makes it one instruction where there is such a one."""
        pieces = self.ir.bitcast(x, picks.type)
        chosen = [self.ir.extract_element(pieces, pick) for pick in self.unpack(picks)]
        return self.ir.bitcast(self.pack(chosen), x.type)

    def any(self, mask: ir.Value) -> ir.Value:
        bits = self.ir.bitcast(mask, ir.IntType(lanes_of(mask)))
        return self.ir.icmp_unsigned("!=", bits, bits.type(0))

    # Indices

    def index_type(self, *indices: Index) -> ir.IntType:
        fits = all(max(-index.low, index.high) < 2**31 for index in indices)
        vector = any(index.lane for index in indices)
        return I32 if fits and (self.narrow_indices or vector) else I64

    def index(self, index: Index) -> ir.Value:
        return self.wrapping_index(index, self.index_type(index))

    def wrapping_index(self, index: Index, type_: ir.IntType) -> ir.Value:
        """Partial sums may wrap, and the total is right if it fits in `type_`."""

        def literal(number: int) -> ir.Value:
            return type_(number % 2**type_.width)

        total = None
        terms = [(self.atom(atom), factor) for atom, factor in index.terms.items()]
        for value, factor in sorted(terms, key=lambda term: lanes_of(term[0])):
            lanes = lanes_of(value)
            term = self.resize(value, type_)
            term = term if factor == 1 else self.ir.mul(term, self.splat(literal(factor), lanes))
            total = term if total is None else self.ir.add(self.splat(total, lanes), term)
        if total is None:
            return literal(index.const)
        if index.const:
            return self.ir.add(total, self.splat(literal(index.const), lanes_of(total)))
        return total

    def resize(self, x: ir.Value, type_: ir.IntType) -> ir.Value:
        """A non-negative integer at another width."""
        old = x.type.element if lanes_of(x) > 1 else x.type
        if old.width == type_.width:
            return x
        change = self.ir.zext if type_.width > old.width else self.ir.trunc
        return change(x, vector_of(type_, lanes_of(x)))

    def atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Size) and atom not in self.known:
            return I64(atom.bounds[0])
        if isinstance(atom, Var):
            if atom.is_lane:
                return ir.VectorType(I32, atom.extent)(list(range(atom.extent)))
        elif isinstance(atom, Data):
            return self.value(atom.value)
        elif atom not in self.known:
            self.known[atom] = self.derived_atom(atom)
        return self.recall(atom)

    def derived_atom(self, atom: Div | Mod | Clamp) -> ir.Value:
        type_ = self.index_type(atom.of, Index(atom.bounds[1]))
        x = self.wrapping_index(atom.of, type_)
        if not isinstance(atom, Clamp):
            divide = self.ir.udiv if isinstance(atom, Div) else self.ir.urem
            return divide(x, self.splat(type_(atom.by), lanes_of(x)))
        low, high = map(type_, atom.bounds)
        high = self.resize(self.atom(atom.top), type_) if atom.top else high
        for op, bound in (("<", low), (">", high)):
            limit = self.splat(bound, lanes_of(x))
            x = self.ir.select(self.ir.icmp_signed(op, x, limit), limit, x)
        return x
