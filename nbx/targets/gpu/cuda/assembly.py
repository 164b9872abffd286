"""NVIDIA's own instructions, as inline PTX."""

from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir

from nbx.ir.loops import Instruction
from nbx.targets.gpu import instructions as names
from nbx.targets.llvm.expressions import I32, I64, llvm_type

_CONSTRAINTS = {"i32": "r", "i64": "l", "float": "f", "double": "d"}


def emit(
    b: ir.IRBuilder,
    instruction: Instruction,
    operands: Sequence[ir.Value],
    pointers: Sequence[ir.Value],
) -> list[ir.Value]:
    """Emit an instruction, given its operands and a pointer to each place. Gives its results."""
    results = [llvm_type(result.dtype) for result in instruction.results]
    constants = [operand.detail for operand in instruction.operands]
    match instruction.name:
        case names.COPY:
            size, reused, _ = constants
            # Only a copy of 16 bytes can go round the L1 cache.
            cache = "cg" if size == names.WIDEST and not reused else "ca"
            to, source = b.ptrtoint(pointers[0], I32), b.ptrtoint(pointers[1], I64)
            read = b.select(operands[2], I32(size), I32(0))
            text = f"cp.async.{cache}.shared.global [$0], [$1], {size}, $2;"
            return _inline(b, text, [], [to, source, read], memory=True)
        case names.COMMIT:
            return _inline(b, "cp.async.commit_group;", [], [], memory=True)
        case names.WAIT:
            return _inline(b, f"cp.async.wait_group {constants[0]};", [], [], memory=True)
        case names.LOAD_MATRICES | names.LOAD_TRANSPOSED:
            order = ".trans" if instruction.name == names.LOAD_TRANSPOSED else ""
            text = f"ldmatrix.sync.aligned.m8n8.x4{order}.shared.b16 {_vectors([4])}, [$4];"
            return _inline(b, text, results, [b.ptrtoint(pointers[0], I32)], memory=True)
        case names.ROUND_TF32:
            return _inline(b, "cvt.rna.tf32.f32 $0, $1;", results, operands)
    mma = names.MMAS[instruction.name]
    sums = f"{'s' if mma.sums.kind == 'i' else 'f'}{8 * mma.sums.itemsize}"
    text = (
        f"mma.sync.aligned.m{mma.m}n{mma.n}k{mma.k}.row.col."
        f"{sums}.{mma.factors}.{mma.factors}.{sums} {_vectors([len(results), *mma.registers])};"
    )
    return _inline(b, text, results, operands)


def _conversion(text: str, result: ir.Type) -> Callable[[ir.IRBuilder, ir.Value], ir.Value]:
    def convert(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
        constraints = f"={_CONSTRAINTS[str(result)]},{_CONSTRAINTS[str(x.type)]}"
        signature = ir.FunctionType(result, [x.type])
        return b.call(ir.InlineAsm(signature, f"{{ .reg .b16 h; {text}; }}", constraints), [x])

    return convert


# Each takes a magnitude, since the hardware's conversions drop the sign of a NaN.
SHORTCUTS = {
    "round_to_half": _conversion("cvt.rn.f16.f32 h, $1; cvt.f32.f16 $0, h", ir.FloatType()),
    "half_from_bits": _conversion("cvt.u16.u32 h, $1; cvt.f32.f16 $0, h", I32),
    "half_to_bits": _conversion("cvt.rn.f16.f32 h, $1; cvt.u32.u16 $0, h", I32),
}


def _vectors(sizes: Iterable[int]) -> str:
    """Operands numbered from 0, in braces that hold so many each."""
    groups, first = [], 0
    for size in sizes:
        groups.append("{" + ", ".join(f"${first + n}" for n in range(size)) + "}")
        first += size
    return ", ".join(groups)


def _inline(
    b: ir.IRBuilder,
    text: str,
    results: Sequence[ir.Type],
    args: Sequence[ir.Value],
    memory: bool = False,
) -> list[ir.Value]:
    constraints = [f"={_CONSTRAINTS[str(type_)]}" for type_ in results]
    constraints += [_CONSTRAINTS[str(arg.type)] for arg in args]
    constraints += ["~{memory}"] if memory else []
    several = len(results) > 1
    returned = ir.LiteralStructType(results) if several else (*results, ir.VoidType())[0]
    signature = ir.FunctionType(returned, [arg.type for arg in args])
    assembly = ir.InlineAsm(signature, text, ",".join(constraints), side_effect=True)
    # A warp must reach it together, so LLVM may not copy it into the arms of a branch.
    call = b.call(assembly, args, attrs=("convergent",))
    return [b.extract_value(call, n) if several else call for n in range(len(results))]
