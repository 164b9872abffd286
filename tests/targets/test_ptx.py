"""The PTX that nbx emits, run by an interpreter. The interpreter's own tests come last."""

import contextlib
import importlib.util
import math
import operator
import re
from fractions import Fraction
from functools import partial
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

import nbx
from nbx.targets.gpu.instructions import MMAS
from tests import plain
from tests.accuracy import assert_within, by_mpmath, real_pairs
from tests.kernels.test_gpu_schedules import (
    any_tiling,
    check_conv,
    dot,
    exact,
    pick,
    rounded_to_11_bits,
    stored,
)
from tests.programs.samples import softmax
from tests.ptx import execution
from tests.ptx.isa import TYPES, Fault
from tests.ptx.target import interpreted
from tests.support import (
    DTYPES,
    assert_same,
    assert_sum,
    check,
    check_mapped,
    each,
    random,
    slow_for,
)

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="it needs NVIDIA's compilers"
)


def dtypes(quick, slow=""):
    return pytest.mark.parametrize("dtype", slow_for(f"{quick} {slow}".split(), slow.split()))


each_kind = dtypes("i1 f2 f4 c16", slow="u2 i4 u8 f8 c8")
# A GPU that few threads fill gives small problems the schedules of large ones.
SMALL = {"resident_threads": 64}


@contextlib.contextmanager
def running(kernel, *patterns, **options):
    """A target, on which a kernel of that name must run whose PTX has all the patterns."""
    seen = set()
    yield interpreted(edit=lambda ptx: seen.add(ptx) or ptx, **options)
    wanted = [rf"\.entry nbx_{kernel}_[0-9a-f]+\(", *patterns]
    assert any(all(re.search(pattern, ptx) for pattern in wanted) for ptx in seen), wanted


# Every schedule


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_map(rng, dtype):
    x, y = random(rng, (37, 48), dtype), random(rng, 48, dtype)
    with running("map", r"ld\.global\S*\.v[24]", **SMALL) as target:
        check(lambda x, y: (x + y, x[:, 1:] == y[:-1]), x, y, target=target, ulps=0)


@each_kind
def test_transposing_map(rng, dtype):
    x, y = random(rng, (2, 35, 50), dtype), random(rng, (2, 50, 35), dtype)
    with running("map", **SMALL) as target:
        check(lambda x, y: x.mT + y, x, y, target=target, ulps=0)


@dtypes("i1 u8 f2 f8", slow="? u2 i4 f4")
def test_conversions(rng, dtype):
    x = random(rng, 300, dtype)
    x = np.abs(x * 20) if x.dtype.kind == "f" else x
    check(lambda x: [x.astype(to) for to in DTYPES], x, target=interpreted(), ulps=0)


@dtypes("i1 u4 i8 f4", slow="u2 i4 u8 f2 f8")
def test_division(rng, dtype):
    x, y = random(rng, (2, 300), dtype)
    y[::3], y[::7] = y[::3] % 11, 0
    check(lambda x, y: (x // y, x % y, x // 7, x / y), x, y, target=interpreted(), ulps=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@each(np.exp, np.log, np.sin, np.tan, np.tanh, np.arcsin, np.cbrt, np.arctan2, np.power, np.fmod)
def test_maths_over_the_whole_range(function, dtype):
    args = [np.concatenate([x[:200], x[::32]]) for x in real_pairs(dtype)[: function.nin]]
    got = nbx.jit(lambda *args: function(*args), target=interpreted())(*args)
    assert_within(3, got, function(*(x.astype(np.longdouble) for x in args)), *args)


@dtypes("f4 f8")
@each(scipy.special.erf, scipy.special.expit)
def test_special_functions(rng, function, dtype):
    check(lambda x: function(x), 2 * random(rng, 500, dtype), target=interpreted())


def test_gammaln_between_the_negative_poles(rng):
    x = rng.uniform(-24, 3, 400)
    got = nbx.jit(lambda x: scipy.special.gammaln(x), target=interpreted())(x)
    wanted = by_mpmath(lambda value: mpmath.loggamma(value).real, x)
    clear = abs(wanted) > 1 / 8  # Near a root, it is the absolute error that is small.
    assert_within(4, got[clear], wanted[clear], x[clear])


def whole_numbers(rng, shape, dtype):
    """Their sums are exact in any order."""
    x = random(rng, shape, dtype)
    return np.round(x) if x.dtype.kind in "fc" else x


@each_kind
@pytest.mark.parametrize(
    ("kernel", "shape", "axis"),
    [
        ("reduce_rows", (21, 1003), 1),
        ("reduce_rows", (40_000,), 0),
        ("reduce_columns", (530, 68), 0),
    ],
    ids=["rows", "two stages", "columns"],
)
def test_reductions(rng, kernel, shape, axis, dtype):
    x = whole_numbers(rng, shape, dtype)
    with running(kernel) as target:
        check(lambda x: x.sum(axis), x, target=target, ulps=0)
    with running(kernel, **SMALL) as target:
        check(lambda x: x.real.argmax(axis), x, target=target)


@each_kind
@pytest.mark.parametrize(
    ("kernel", "shape", "axis"),
    [("scan", (9, 301), 1), ("scan", (37, 70), 0), ("scan_totals", (20_011,), 0)],
)
def test_scans(rng, kernel, shape, axis, dtype):
    x = whole_numbers(rng, shape, dtype)
    with running(kernel) as target:
        check(lambda x: x.cumsum(axis), x, target=target, ulps=0)


def check_product(target, rng, dtype, m=70, k=200, n=72, batch=(), transposed=(False, False)):
    x, y = random(rng, (*batch, m, k), dtype), random(rng, (*batch, k, n), dtype)
    (lhs, left), (rhs, right) = map(stored, (x, y), transposed)
    got = nbx.jit(lambda x, y: left(x) @ right(y), target=target)(lhs, rhs)
    assert_sum(got, exact(x) @ exact(y), dtype, k)


@pytest.mark.parametrize(
    ("dtype", "m", "k", "n"),
    [("f4", 4, 4, 4), ("f2", 8, 8, 8), ("f8", 11, 10, 26), ("c16", 3, 3, 3), ("i2", 7, 6, 36)],
)
def test_tiny_products(rng, dtype, m, k, n):
    with running("matmul_tiny", **SMALL) as target:
        check_product(target, rng, dtype, m, k, n, batch=(37,))


# For each dtype, an instruction of each core that may multiply it.
CORES = {
    "f2": r"mma\.sync\S*\.f16",
    "f4": r"fma\.rn\.f32|mma\.sync",
    "f8": r"mma\.sync\S*\.f64",
    "c8": r"fma\.rn\.f32|mma\.sync",
    "c16": r"mma\.sync\S*\.f64",
    "i1": r"mad\.lo|mma\.sync",
    "i4": r"mad\.lo\.s32|mma\.sync",
    "u8": r"mul\.lo\.s64",
}
every_core = dtypes("f2 f4 f8", slow="c8 c16 i1 i4 u8")
every_arch = pytest.mark.parametrize("arch", ["sm_80", "sm_90"])


@every_arch
@every_core
@pytest.mark.parametrize(
    ("shape", "transposed"),
    [((80, 208, 48), (False, False)), ((48, 80, 80), (True, True)), ((35, 41, 67), (False, True))],
    ids=["aligned", "transposed", "ragged"],
)
def test_tiled_products(rng, shape, transposed, dtype, arch):
    with running("matmul_tiled", CORES[dtype], arch=arch, **SMALL) as target:
        check_product(target, rng, dtype, *shape, transposed=transposed)


@dtypes("c8 c16 i1 i4 u8")
def test_complex_and_integer_products(rng, dtype):
    with running("matmul_tiled", CORES[dtype]) as target:
        check_product(target, rng, dtype, 48, 80, 32)


@every_arch
@pytest.mark.parametrize("shape", [(40, 72, 24), (35, 41, 67)])
def test_tf32_products(rng, shape, arch):
    m, k, n = shape
    x, y = random(rng, (m, k), "f4"), random(rng, (k, n), "f4")
    with running("matmul_tiled", r"mma\.sync\S*\.tf32", arch=arch) as target:
        got = nbx.jit(partial(dot, precision="high"), target=target)(x, y)
    assert_sum(got, exact(rounded_to_11_bits(x)) @ exact(rounded_to_11_bits(y)), "f4", k)


@every_arch
@dtypes("f4", slow="f2 f8 c8 i4")
def test_tiles_with_no_tensor_cores(rng, dtype, arch):
    options = {"arch": arch, "instructions": interpreted(arch).gpu.instructions - {*MMAS}}
    with running("matmul_tiled", r"fma\.rn|mad\.lo", r"(?s)\A(?!.*mma\.)", **options) as target:
        check_product(target, rng, dtype, 48, 80, 32)
    with running("conv_tiled", **options) as target:
        check_conv(target, rng, dtype, (2, 16, 7, 6), (3, 3), 24)


@dtypes("f2", slow="f4 f8")
def test_products_with_no_asynchronous_copies(rng, dtype):
    with running("matmul_tiled", r"st\.shared", r"fma\.rn", arch="sm_75") as target:
        check_product(target, rng, dtype)


@dtypes("f4", slow="f2 f8")
def test_a_product_that_is_split_among_blocks(rng, dtype):
    with running("reduce_columns") as target:
        check_product(target, rng, dtype, 24, 4100, 20)


@every_arch
@every_core
def test_tiled_convolutions(rng, dtype, arch):
    with running("conv_tiled", CORES[dtype], arch=arch, **SMALL) as target:
        check_conv(target, rng, dtype, (2, 16, 7, 6), (3, 3), 24)


@pytest.mark.parametrize("seed", slow_for(range(100), range(4, 100)))
def test_any_tiling(seed):
    rng = np.random.default_rng(seed)
    target, dtype = interpreted(pick(rng, "sm_75", "sm_80", "sm_90")), pick(rng, *CORES)
    m, k, n = (pick(rng, 17, 32, 41, 72, 144) for _ in range(3))
    with any_tiling(rng):
        if seed % 2:
            check_product(target, rng, dtype, m, k, n, transposed=rng.random(2) < 0.5)
        else:
            image, stride = (2, pick(rng, 3, 8, 16), 9, 7), pick(rng, 1, 2)
            check_conv(target, rng, dtype, image, (3, 2), n, stride, 1, pick(rng, True, False))


@pytest.mark.parametrize(
    ("dtype", "image", "taps", "outputs", "stride", "groups"),
    [
        ("f2", (2, 8, 11, 13), (3, 3), 8, 1, 8),
        ("f8", (2, 6, 11, 9), (3, 2), 6, 2, 6),
        ("i4", (1, 1, 23, 37), (5, 5), 1, 1, 1),
        ("c8", (2, 2, 7, 9), (3, 4), 3, 1, 1),
        ("f4", (2, 1, 5, 4, 5, 5), (3, 3, 3, 3), 3, 1, 1),
    ],
)
def test_direct_convolutions(rng, dtype, image, taps, outputs, stride, groups):
    with running("conv_direct", **SMALL) as target:
        check_conv(target, rng, dtype, image, taps, outputs, stride, groups)


@dtypes("f4 f8")
@pytest.mark.parametrize("shape", [(70, 5), (67, 100), (33, 1000), (17, 4100)])
def test_rows(rng, shape, dtype):
    with running("rows", **SMALL) as target:
        check(softmax, random(rng, shape, dtype), target=target)


@dtypes("f8", slow="f4")
def test_a_solve_for_each_thread(rng, dtype):
    a = random(rng, (70, 4, 4), dtype) + 8 * np.eye(4, dtype=dtype)[rng.permutation(4)]
    with running("rows") as target:
        check_mapped(np.linalg.solve, a, random(rng, (70, 4), dtype), target=target, scale=1)


def halvings(x, loop=nbx.while_loop):
    return loop(lambda s: s[0].max() > 0, lambda s: (s[0] // 2, s[1] + s[0]), (x, x))[1]


@pytest.mark.parametrize(
    ("kernel", "shape", "mapped"),
    [
        ("loop", (301, 7), False),
        ("reduce_rows", (70_000,), False),
        ("rows", (70, 7), True),
        ("rows", (19, 300), True),
    ],
    ids=["in a block", "on the host", "in each thread", "in each team"],
)
def test_loops(rng, kernel, shape, mapped):
    x = rng.integers(0, 1 << rng.integers(0, 6, (shape[0], *[1] * len(shape[1:]))), shape, "i4")
    function, reference = halvings, partial(halvings, loop=plain.while_loop)
    if mapped:
        function, reference = nbx.vmap(function), plain.vmap(reference)
    with running(kernel, **SMALL) as target:
        assert_same(nbx.jit(function, target=target)(x), reference(x))


@dtypes("i1 f4", slow="u8 f2 f8")
def test_sorting(rng, dtype):
    x = random(rng, (5, 77), dtype)
    check(lambda x: (np.sort(x), np.argsort(x, 0, stable=True)), x, target=interpreted(), ulps=0)


@each_kind
def test_scatter_and_gather(rng, dtype):
    def function(x, at):
        totals = np.zeros((20, 40), x.dtype)
        np.add.at(totals, at, x)
        return totals, x[at]

    x, at = whole_numbers(rng, (50, 40), dtype), rng.integers(-20, 20, 50)
    with running("scatter") as target:
        check(function, x, at, target=target, ulps=0)


def test_random_numbers():
    def draw(seed):
        source = np.random.default_rng(seed)
        return source.random(), source.integers(1000)

    check_mapped(draw, np.arange(40), target=interpreted(), ulps=0)


def test_an_update_in_place(rng):
    def function(x):
        x[1:, 1::2] += x[:-1, :-1:2]

    check(function, random(rng, (31, 23), "f4"), target=interpreted(), ulps=0)


def test_split_launches(rng):
    x, target = random(rng, (301, 203), "i4"), interpreted(max_grid=(3, 2, 2))
    first, *others = nbx.jit(np.negative, target=target).lower(x).launches
    assert first.grid == (3, 2, 2)
    assert others
    check(np.negative, x, target=target)
    check_product(target, rng, "f4", 33, 40, 35, batch=(14,))


def test_a_table_of_arguments(rng):
    terms, two_words = random(rng, (520, 8), "i4"), r"\(\s*\.param[^,]*,[^,]*\)"
    with running("map", two_words) as target:
        check(lambda *terms: sum(terms), *terms, target=target)


# Faults that are planted in nbx's PTX


def product(dtype):
    return lambda target, rng: check_product(target, rng, dtype, 64, 256, 64)


def row_sums(target, rng):
    check(lambda x: x.sum(1), random(rng, (3, 5000), "i4"), target=target)


def running_sums(target, rng):
    check(lambda x: x.cumsum(1), random(rng, (9, 301), "i8"), target=target)


def one_more_pending(found):
    return f"wait_group {int(found[1]) + 1}"


WRONG = AssertionError, "Mismatch|mismatch"
BARRIER = r"bar(\.warp)?\.sync.*"


def swap_in_operand(number):
    """Exchanges the first two registers of one of each mma's operands."""
    return rf"(mma\.sync\S* (?:\{{[^}}]*\}}, ){{{number}}}\{{)(%\w+), (%\w+)", r"\1\3, \2"


PLANTED = {
    "swapped A": (product("f2"), *swap_in_operand(1), *WRONG),
    "swapped B": (product("f2"), *swap_in_operand(2), *WRONG),
    "swapped D": (product("f8"), *swap_in_operand(0), *WRONG),
    "untransposed ldmatrix": (product("f2"), r"\.trans", "", *WRONG),
    "no wait": (product("f4"), r"cp\.async\.wait_group.*", "", Fault, "not been waited for"),
    "short wait": (product("f4"), r"wait_group (\d+)", one_more_pending, Fault, "not been waited"),
    "no commit": (product("f4"), r"cp\.async\.commit_group;", "", Fault, "not been waited for"),
    "no barrier in a product": (product("f4"), BARRIER, "", Fault, "race"),
    "no barrier in a sum": (row_sums, BARRIER, "", Fault, "race"),
    "wrong shuffle in a sum": (row_sums, r"shfl\.sync\.\w+", "shfl.sync.idx", *WRONG),
    "wrong shuffle in a scan": (running_sums, r"shfl\.sync\.\w+", "shfl.sync.down", *WRONG),
    "stray store": (row_sums, r"(st\.global\S*\s+\[%\w+)", r"\1+8", Fault, "out of bounds"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found(rng, name):
    program, pattern, replacement, error, message = PLANTED[name]
    program(interpreted(), rng)
    with pytest.raises(error, match=message):
        program(interpreted(edit=partial(re.sub, pattern, replacement)), rng)


# The interpreter


def test_the_interpreter_shares_no_code_with_nbx():
    files = Path(execution.__file__).parent.glob("*.py")
    importing = [x.name for x in files if re.search(r"(?m)^\s*(import|from) nbx", x.read_text())]
    assert importing == ["target.py"]


KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.visible .entry snippet({parameters})
.maxntid 128, 1, 1
.minnctapersm 2
{{
    .shared .align 16 .b8 tile[2048];
    .reg .pred p, q;
    .reg .b32 t, s, r<4>;
    .reg .b64 rd<2>;
    mov.u32 t, %tid.x;
    mov.u32 s, tile;
    {body}
    ret;
}}
"""


def snippet(body, result, *operands, blocks=1, dynamic_bytes=0, assembles=True):
    """Runs a few instructions, with a thread for each row of the operands.

    Those rows are at the addresses `a`, `b` and `c`, and in the registers `a0`, `a1` and so on.
    The result, of the dtype `result`, comes from `d0`, `d1` and so on. `t` is the thread's number,
    and `s` the address of 2 KiB of shared memory.
    """
    from nbx.targets.gpu.cuda import toolkit

    threads = len(operands[0])
    arrays = dict(zip("abc", operands, strict=False), d=np.zeros(threads, result))
    before, after = [], []
    for name, x in arrays.items():
        count, type_ = x[0].size, f"b{8 * x.itemsize}"
        before += [f".reg .b64 {name}; .reg .{type_} {name}<{count}>;"]
        before += [
            f"ld.param.u64 {name}, [{name}_]; mad.wide.u32 {name}, t, {x[0].nbytes}, {name};"
        ]
        for n, place in enumerate(f"[{name}+{n * x.itemsize}]" for n in range(count)):
            if name == "d":
                after.append(f"st.global.{type_} {place}, d{n};")
            else:
                before.append(f"ld.global.{type_} {name}{n}, {place};")
    parameters = ", ".join(f".param .u64 {name}_" for name in arrays)
    ptx = KERNEL.format(parameters=parameters, body="\n".join([*before, body, *after]))
    if assembles:
        toolkit.link(ptx, "sm_90")
    execution.launch(ptx, list(arrays.values()), (blocks, 1, 1), (threads, 1, 1), dynamic_bytes)
    return arrays["d"]


def registers(name, count):
    return "{" + ", ".join(f"{name}{n}" for n in range(count)) + "}"


def scalar(opcode, result, *operands):
    names = ["d0", "a0", "b0", "c0"][: 1 + len(operands)]
    return snippet(f"{opcode} {', '.join(names)};", result, *operands)


def signed(x, bits):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def dp4a(a, b, c):
    return c + sum(signed(a >> n, 8) * (b >> n & 255) for n in range(0, 32, 8))


def dp2a(a, b, c):
    return c + a % 2**16 * signed(b >> 16, 8) + (a >> 16) * signed(b >> 24, 8)


def permuted(a, b, c):
    data = (b << 32 | a).to_bytes(8, "little")
    picks = [(data[c >> n & 7], c >> n & 8) for n in range(0, 16, 4)]
    return int.from_bytes([255 * (x >> 7) if sign else x for x, sign in picks], "little")


# An opcode, its result's and operands' types, and what it does. A "count" is a u32 below 80.
INTEGER_CASES = [
    ("mul.hi.s64", "s64 s64 s64", lambda a, b: a * b >> 64),
    ("mul.hi.u64", "u64 u64 u64", lambda a, b: a * b >> 64),
    ("mul.hi.s16", "s16 s16 s16", lambda a, b: a * b >> 16),
    ("mad.wide.s32", "s64 s32 s32 s64", lambda a, b, c: a * b + c),
    ("div.s32", "s32 s32 count", lambda a, b: int(Fraction(a, b)) if b else -1),
    ("rem.s32", "s32 s32 count", lambda a, b: a - b * int(Fraction(a, b)) if b else -1),
    ("shl.b64", "u64 u64 count", operator.lshift),
    ("shr.s32", "s32 s32 count", operator.rshift),
    ("shr.u16", "u16 u16 count", operator.rshift),
    ("shf.l.wrap.b32", "u32 u32 u32 count", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    ("shf.r.clamp.b32", "u32 u32 u32 count", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    ("bfe.u32", "u32 u32 count count", lambda a, b, c: (a >> b) % 2**c),
    ("bfe.s64", "s64 s64 count count", lambda a, b, c: c and signed(a >> b, c)),
    ("dp4a.s32.u32", "s32 u32 u32 s32", dp4a),
    ("dp2a.hi.u32.s32", "s32 u32 u32 s32", dp2a),
    ("prmt.b32", "u32 u32 u32 u32", permuted),
    ("clz.b32", "u32 count", lambda a: 32 - a.bit_length()),
    ("popc.b64", "u32 u64", int.bit_count),
    ("cvt.s64.s8", "s64 u16", lambda a: signed(a, 8)),
]


@pytest.mark.parametrize(("opcode", "types", "model"), INTEGER_CASES, ids=lambda x: str(x)[:16])
def test_integer_instructions(rng, opcode, types, model):
    result, *types = types.split()
    args = [
        rng.permutation(128).astype("u4") % 80 if x == "count" else random(rng, 128, TYPES[x])
        for x in types
    ]
    want = np.array(
        [model(*row) % 2**64 for row in zip(*map(np.ndarray.tolist, args), strict=True)], "u8"
    )
    assert_same(scalar(opcode, TYPES[result], *args), want.astype(TYPES[result]))


def round_exactly(value, dtype, mode):
    guess = dtype(value)
    near = [np.nextafter(guess, dtype(-np.inf)), guess, np.nextafter(guess, dtype(np.inf))]
    errors = {x: Fraction(float(x)) - value for x in near}
    if mode == "rn":
        return min(near, key=lambda x: (abs(errors[x]), x.view(f"u{x.itemsize}") % 2))
    if mode == "rm" or (mode == "rz" and value > 0):
        return max(x for x in near if errors[x] <= 0)
    return min(x for x in near if errors[x] >= 0)


@pytest.mark.parametrize(
    "opcode",
    ["fma.rn.f64", *(f"fma.r{mode}.f32" for mode in "nzmp"), "add.rz.f64", "mul.rp.f32"],
)
def test_floats_are_rounded_once(rng, opcode):
    name, mode, type_ = opcode.split(".")
    a, b, c = random(rng, (3, 128), TYPES[type_])
    c[::2] = -(a * b)[::2]
    # This lies just short of a tie in float32, and on it once it has been rounded to float64.
    a[1], b[1], c[1] = 1 + 2**-23, 2**-24 - 2**-47, 1 + 2**-23
    model = {"fma": lambda a, b, c: a * b + c, "add": operator.add, "mul": operator.mul}[name]
    args = (a, b, c)[: 2 + (name == "fma")]
    values = [model(*map(Fraction, row)) for row in np.stack(args, 1).tolist()]
    want = np.array([round_exactly(value, a.dtype.type, mode) for value in values])
    assert_same(scalar(opcode, a.dtype, *args), want, ulps=0)


NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("opcode", "operands", "want"),
    [
        ("cvt.rzi.s32.f32", [[-2.9, 3e9, -INF, NAN]], np.int32([-2, 2**31 - 1, -(2**31), 0])),
        ("cvt.rni.u64.f32", [[2.5, -3, 2**64, NAN]], np.uint64([2, 0, 2**64 - 1, 2**63])),
        ("cvt.rz.f16.f32", [[1 + 0.9 / 1024, -1e9]], np.float16([1, -65504])),
        ("cvt.rna.tf32.f32", [[1 + 2**-11, -1 - 2**-12]], np.float32([1 + 2**-10, -1])),
        ("cvt.sat.f32.f32", [[-1, 0.25, 2, NAN]], np.float32([0, 0.25, 1, 0])),
        ("min.f32", [[NAN, 1, 0, -0.0], [2, NAN, -0.0, 0]], np.float32([2, 1, -0.0, -0.0])),
        ("max.f32", [[NAN, 1, 0, -0.0], [2, 3, -0.0, 0]], np.float32([2, 3, 0, 0])),
        ("copysign.f32", [[-1, 1], [2, -3]], np.float32([-2, 3])),
        ("mul.ftz.f32", [[1e-40, -1e-30], [1e30, 1e-10]], np.float32([0, -0.0])),
        ("div.approx.f32", [[1e38, 1], [1e38, 4]], np.float32([0, 0.25])),
        ("add.rm.f32", [[1, 0, 3e38], [-1, 0, 3e38]], np.float32([-0.0, 0, 2**128 - 2**104])),
    ],
)
def test_the_edges_of_float_instructions(opcode, operands, want):
    assert scalar(opcode, want.dtype, *np.float32(operands)).tobytes() == want.tobytes()


WORDS = np.arange(100, 164, dtype="u4")
LANES = np.arange(64) % 32


@pytest.mark.parametrize("width", [8, 32])
@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
def test_shuffles(rng, mode, width):
    """CUDA's `__shfl_sync` family, which keeps to segments of `width` lanes."""
    b, place = rng.integers(0, width, 64, "i4"), LANES % width
    control = (32 - width) << 8 | 31 * (mode != "up")
    body = f"shfl.sync.{mode}.b32 d0|p, a0, b0, {control}, -1; selp.b32 d1, 1, 0, p;"
    source = {"up": place - b, "down": place + b, "bfly": place ^ b, "idx": b}[mode]
    inside = (source >= 0) & (source < width)
    want = np.stack([WORDS + inside * (source - place), inside], 1)
    assert_same(snippet(body, "2u4", WORDS, b), want.astype("u4"))


def test_a_shuffle_from_outside_its_mask_gives_poison():
    body = """mov.b32 d0, 0; and.b32 r0, t, 16; setp.eq.b32 p, r0, 0;
              @p shfl.sync.down.b32 d0, a0, 1, 31, 0xffff;"""
    want = np.where(LANES == 15, 2**32 - 1, (WORDS + 1) * (LANES < 15))
    assert_same(snippet(body, "u4", WORDS), want.astype("u4"))


@pytest.mark.parametrize("width", [4, 32])
def test_votes(rng, width):
    votes = np.concatenate([np.zeros(32), np.ones(32), rng.random(64) < 0.7]).astype("u4")
    shifts = (np.arange(128) % 32).reshape(-1, width)
    body = """setp.ne.b32 p, a0, 0; vote.sync.ballot.b32 d0, p, b0;
              vote.sync.all.pred q, p, b0; selp.b32 d1, 1, 0, q;
              vote.sync.any.pred q, !p, b0; selp.b32 d2, 1, 0, q;
              vote.sync.uni.pred q, p, b0; selp.b32 d3, 1, 0, q;"""
    teams, masks = votes.reshape(-1, width), (1 << shifts).sum(1).repeat(width).astype("u4")
    want = [(teams << shifts).sum(1), teams.all(1), ~teams.all(1), np.ptp(teams, axis=1) == 0]
    assert_same(snippet(body, "4u4", votes, masks), np.stack(want, 1).repeat(width, 0).astype("u4"))


def test_lanes_that_diverge_meet_again_at_a_shuffle():
    body = """mov.b32 r0, 0; bra test;
              done: shfl.sync.bfly.b32 d0, r0, 1, 31, -1; bra end;
              more: add.s32 r0, r0, 1;
              test: setp.lt.s32 p, r0, a0; @p bra more; bra done;
              end:"""
    assert_same(snippet(body, "u4", WORDS), WORDS ^ 1)


@pytest.mark.parametrize("order", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(rng, count, order):
    """Each thread stores a row, and points to some other. A lane with no row points nowhere."""
    rows, chosen = random(rng, (64, 8), "u2"), rng.permutation(64)
    offsets = np.where(count > LANES // 8, 16 * chosen, 1 << 20).astype("u4")
    load = f"ldmatrix.sync.aligned.m8n8.x{count}{order}.shared.b16"
    body = f"""mad.lo.s32 r0, t, 16, s; st.shared.v4.b32 [r0], {registers("a", 4)}; bar.sync 0;
               add.s32 r0, s, b0; {load} {registers("d", count)}, [r0];"""
    got = snippet(body, ("u4", (count,)), rows.view("u4"), offsets).view("u2")
    for thread, number in np.ndindex(64, count):
        matrix, lane = rows[chosen[thread // 32 * 32 + 8 * number :][:8]], thread % 32
        want = (matrix.T if order else matrix)[lane // 4, 2 * (lane % 4) :][:2]
        assert_same(got[thread, 2 * number :][:2], want)


# The row and column of item i of A and of B, for the thread at place t of group g. These follow the
# manual shape by shape, where the interpreter has one rule.
FRAGMENTS = {
    "m8n8k4 f64": (lambda g, t, i: (g, t), lambda g, t, i: (t, g)),
    "m16n8k4 f64 tf32": (lambda g, t, i: (g + 8 * i, t), lambda g, t, i: (t, g)),
    "m16n8k8 f64 tf32": (
        lambda g, t, i: (g + 8 * (i in (1, 3)), t + 4 * (i in (2, 3))),
        lambda g, t, i: (t + 4 * i, g),
    ),
    "m16n8k16 f64": (
        lambda g, t, i: (g + 8, 2 * i - 2 + t) if i % 2 else (g, 2 * i + t),
        lambda g, t, i: (t + 4 * i, g),
    ),
    "m16n8k8 f16": (
        lambda g, t, i: (g + 8 * (i >= 2), 2 * t + i % 2),
        lambda g, t, i: (2 * t + i, g),
    ),
    "m16n8k16 f16": (
        lambda g, t, i: (g + 8 * (i not in (0, 1, 4, 5)), 2 * t + i % 2 + 8 * (i >= 4)),
        lambda g, t, i: (2 * t + i % 2 + 8 * (i >= 2), g),
    ),
    "m16n8k32 s8 u8 s8.u8": (
        lambda g, t, i: (g + 8 * (not (i < 4 or 8 <= i < 12)), 4 * t + i % 4 + 16 * (i >= 8)),
        lambda g, t, i: (4 * t + i % 4 + 16 * (i >= 4), g),
    ),
}


def accumulator(g, t, i):
    return g + 8 * (i >= 2), 2 * t + i % 2


def fragments(matrices, layout):
    """A row of registers for each thread, with a warp for each matrix."""
    items = range(matrices[0].size // 32)
    rows = [[x[layout(*divmod(n, 4), i)] for i in items] for x in matrices for n in range(32)]
    return np.array(rows).view(f"u{max(4, matrices.itemsize)}")


@pytest.mark.parametrize(
    ("key", "factors"), [(key, factors) for key in FRAGMENTS for factors in key.split()[1:]]
)
def test_mma(rng, key, factors):
    shape, types = key.split()[0], (factors.split(".") * 2)[:2]
    m, n, k = map(int, re.findall(r"\d+", shape))
    sums = {"f64": "f64", "f16": "f32", "tf32": "f32"}.get(factors, "s32")
    a, b, c = (
        rng.integers(-128, 128, (2, *size)).astype(TYPES[type_.replace("tf", "f")])
        for size, type_ in zip([(m, k), (k, n), (m, n)], [*types, sums], strict=True)
    )
    given = list(map(fragments, (a, b, c), (*FRAGMENTS[key], accumulator)))
    want = fragments((a.astype(int) @ b.astype(int) + c).astype(c.dtype), accumulator)
    operands = ", ".join(map(registers, "dabc", (x.shape[1] for x in (want, *given))))
    body = f"mma.sync.aligned.{shape}.row.col.{sums}.{'.'.join(types)}.{sums} {operands};"
    assert_same(snippet(body, (want.dtype, want.shape[1:]), *given), want)


@pytest.mark.parametrize(
    ("load", "store"),
    [
        (".nc", ".cs"),
        (".cs", ".cg"),
        (".cg.nc", ".wt"),
        (".nc.L1::no_allocate.L2::128B", ".L1::no_allocate"),
        (".L1::evict_last.L2::256B", ".L1::evict_first"),
    ],
)
def test_cache_hints(load, store):
    body = f"ld.global{load}.u32 r0, [a]; st.global{store}.u32 [d], r0; ld.global.u32 d0, [d];"
    assert_same(snippet(body, "u4", WORDS), WORDS)


def test_a_cache_policy():
    body = "mov.b64 rd0, 0x1000000000000000; ld.global.L2::cache_hint.u32 d0, [a], rd0;"
    assert_same(snippet(body, "u4", WORDS), WORDS)


def exchange(barrier, xor, base="s"):
    """Each thread stores a word in shared memory, and loads another thread's."""
    return f"""mov.u32 r2, {base}; mad.lo.s32 r0, t, 4, r2; st.shared.u32 [r0], a0; {barrier}
               xor.b32 r1, t, {xor}; mad.lo.s32 r1, r1, 4, r2; ld.shared.u32 d0, [r1];"""


@pytest.mark.parametrize(
    ("barrier", "xor"),
    [("", 0), ("bar.warp.sync -1;", 31), ("bar.warp.sync b0;", 15), ("bar.sync 0;", 33)],
)
def test_barriers_order_accesses(barrier, xor):
    halves = np.where(LANES < 16, 0xFFFF, 0xFFFF0000).astype("u4")
    assert_same(snippet(exchange(barrier, xor), "u4", WORDS, halves), WORDS[np.arange(64) ^ xor])


def test_dynamic_shared_memory():
    body = exchange("bar.sync 0;", 63, "dynamic")
    assert_same(snippet(body, "u4", WORDS, dynamic_bytes=256), WORDS[::-1])
    with pytest.raises(Fault, match="out of bounds"):
        snippet(body, "u4", WORDS, dynamic_bytes=252)


TWO_GROUPS = """mad.lo.s32 r0, t, 4, s;
    cp.async.ca.shared.global [r0], [a], 4; cp.async.commit_group;
    cp.async.ca.shared.global [r0+256], [a], 4; cp.async.commit_group;"""


@pytest.mark.parametrize(
    ("wait", "offset"), [("wait_group 1", 0), ("wait_group 0", 256), ("wait_all", 256)]
)
def test_a_wait_completes_the_older_groups(wait, offset):
    body = f"{TWO_GROUPS} cp.async.{wait}; ld.shared.u32 d0, [r0+{offset}];"
    assert_same(snippet(body, "u4", WORDS), WORDS)


def test_a_short_source_is_padded_with_zeros(rng):
    """An empty one need not exist."""
    data, counts = random(rng, (64, 16), "u1"), np.arange(64, dtype="u4") % 17
    body = f"""mad.lo.s32 r0, t, 16, s; setp.eq.b32 p, b0, 0; selp.b64 rd0, 0, a, p;
               cp.async.cg.shared.global [r0], [rd0], 16, b0; cp.async.wait_all;
               ld.shared.v4.b32 {registers("d", 4)}, [r0];"""
    got = snippet(body, "4u4", data.view("u4"), counts)
    assert_same(got.view("u1"), data * (np.arange(16) < counts[:, None]))


ODD = "and.b32 r3, t, 1; setp.eq.b32 p, r3, 1;"
LOAD_MATRIX = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {d0}, [s];"
UNDEFINED = {
    "ld.global.u32 d0, [a+4];": "global address .* out of bounds",
    "ld.global.u32 d0, [a+-4];": "global address .* out of bounds",
    "and.b64 rd0, a, 0xffffffff; ld.global.u32 d0, [rd0];": "out of bounds",
    "ld.shared.u32 d0, [s+2048];": "shared address .* out of bounds",
    "ld.shared.v2.u32 {r0, r1}, [s+4];": "misaligned for 8 bytes",
    "cp.async.cg.shared.global [s], [a], 16;": "misaligned for 16 bytes",
    "ld.global.nc.u32 r0, [d];": "a store to bytes that ld.global.nc reads",
    "st.global.u8 [a+3], t; bar.sync 0; ld.global.nc.u32 d0, [a];": "ld.global.nc of bytes",
    "st.shared.u32 [s], t;": "threads that store together",
    exchange("", 1): "another thread's store",
    exchange("shfl.sync.bfly.b32 r3, t, 1, 31, -1;", 1): "another thread's store",
    exchange("bar.warp.sync -1;", 32): "another thread's store",
    exchange("bar.sync 0;", 1) + "st.shared.u32 [r0], t;": "another thread's load",
    "ld.shared.u32 d0, [s]; setp.eq.b32 p, t, 63; @p st.shared.u32 [s], t;": "thread's load",
    f"{TWO_GROUPS} cp.async.wait_group 1; ld.shared.u32 d0, [r0+256];": "not been waited for",
    f"{TWO_GROUPS} bar.sync 0; cp.async.wait_all; ld.shared.u32 d0, [s];": "thread's store",
    f"{ODD} @p bra other; bar.sync 0; ret; other: bar.warp.sync -1;": "wait for ever",
    f"{ODD} @p ret; {LOAD_MATRIX}": "wait for ever",
    "bar.warp.sync 0xffff;": "its own member mask",
}


@pytest.mark.parametrize(("body", "message"), UNDEFINED.items(), ids=UNDEFINED.values())
def test_undefined_behaviour_is_a_fault(body, message):
    with pytest.raises(Fault, match=message):
        snippet(body, "u4", WORDS)


def test_a_barrier_does_not_order_blocks():
    """Both blocks store to the same place, the second one after a barrier."""
    body = (
        "mov.u32 r0, %ctaid.x; setp.eq.b32 p, r0, 0; @p st.global.u32 [d], t; bar.sync 0; @p ret;"
    )
    with pytest.raises(Fault, match="another thread's store"):
        snippet(body, "u4", WORDS, blocks=2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ret; frobnicate.u32 d0, a0;", "unknown instruction frobnicate"),
        ("add.sat.s32 d0, a0, a0;", "unknown instruction add.sat"),
        ("ld.global.L1::whenever.u32 d0, [a];", "unknown instruction ld"),
        ("ld.shared.nc.u32 d0, [s];", "unknown instruction ld"),
        ("mma.sync.aligned.m8n8k8.row.col.f64.f64.f64.f64 d0;", "unknown instruction mma"),
        (".branchtargets here;", "cannot parse"),
        ("mov.u32 d0, %clock;", "not a declared register"),
        ("add.s64 rd0, a0, a0;", "32 bits is read as .s64"),
    ],
)
def test_what_is_not_understood_is_a_fault(body, message):
    with pytest.raises(Fault, match=message):
        snippet(body, "u4", WORDS, assembles=False)
