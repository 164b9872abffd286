"""Barriers, and the instructions that a warp's lanes carry out together."""

import functools

import numpy as np

from tests.ptx.floats import fma, narrowed
from tests.ptx.isa import TYPES, WARP, Fault, instruction, poison

_LANES = np.arange(WARP)


# Who may go on


def _present(grid):
    present = np.zeros(grid.size, bool)
    present[grid.active] = True
    return present


def _block_has_arrived(grid, *_):
    """A thread that has exited holds up no one."""
    arrived = (_present(grid) | grid.exited).reshape(-1, grid.block_size).all(axis=1)
    return arrived[grid.active // grid.block_size]


def _warp_has_arrived(grid, *_):
    return _in_own_warp(grid, _present(grid)).all(axis=1)


def _members_have_arrived(grid, *operands):
    members = _members(grid, operands[-1])
    return (_in_own_warp(grid, _present(grid) | grid.exited) | ~members).all(axis=1)


def _in_own_warp(grid, values):
    """Given a value for each thread of the grid, a row of its warp's for each active thread."""
    return values.reshape(-1, WARP)[grid.active // WARP]


def _members(grid, mask):
    """For each thread, which lanes its mask names."""
    mask = grid.read("b32", mask)
    if not (mask >> grid.active % WARP & 1).all():
        raise Fault("a thread is missing from its own member mask")
    return mask[:, None] >> _LANES & 1 == 1


# Barriers, shuffles and votes


@instruction(r"bar(?:\.cta)?\.sync|barrier(?:\.cta)?\.sync\.aligned", _block_has_arrived)
def _block_barrier(grid, number):
    grid.clock.synchronize_block(grid.active)


@instruction(r"bar\.warp\.sync", _members_have_arrived)
def _warp_barrier(grid, mask):
    grid.clock.synchronize_lanes(grid.active, _members(grid, mask))


@instruction(r"shfl\.sync\.(up|down|bfly|idx)\.b32", _members_have_arrived)
def _shuffle(grid, mode, d, a, b, c, mask):
    """What comes from a lane that takes no part is undefined."""
    lane, (b, c) = grid.active % WARP, grid.read_each("s32", b, c)
    source, in_range = _source_lane(mode, lane, b & 31, c & 31, c >> 8 & 31)
    source = np.where(in_range, source, lane)
    offered = poison(grid.size, TYPES["b32"])
    offered[grid.active] = grid.read("b32", a)
    is_member = grid.read("b32", mask) >> source & 1
    taken = np.where(is_member, offered[grid.active - lane + source], poison(1, offered.dtype))
    results = np.stack([taken, in_range], axis=1)
    grid.write_vector(d, results if isinstance(d, list) else results[:, :1])


def _source_lane(mode, lane, b, clamp, segment_mask):
    first = lane & segment_mask
    bound = first | clamp & ~segment_mask
    source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | b & ~segment_mask}
    return source[mode], source[mode] >= bound if mode == "up" else source[mode] <= bound


@instruction(r"vote\.sync\.(?:(all|any|uni)\.pred|ballot\.b32)", _members_have_arrived)
def _vote(grid, mode, d, a, mask):
    votes = np.zeros(grid.size, bool)
    votes[grid.active] = grid.read("pred", a)
    voters = _members(grid, mask) & _in_own_warp(grid, _present(grid))
    ballot, everyone = ((x << _LANES).sum(1) for x in (voters & _in_own_warp(grid, votes), voters))
    all_, any_ = ballot == everyone, ballot != 0
    grid.write(d, {"all": all_, "any": any_, "uni": all_ | ~any_, None: ballot}[mode])


# Matrices


@instruction(
    r"ldmatrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared(?:::cta)?\.b16", _warp_has_arrived
)
def _load_matrices(grid, count, transposed, d, a):
    """Each eight lanes point to the rows of a matrix. Each four then share one of its rows."""
    count = int(count)
    pointing = grid.active % WARP < 8 * count
    rows = grid.spaces["shared"].load(grid.active[pointing], grid.address(a)[pointing], 16)
    matrices = rows.view(np.uint16).reshape(-1, count, 8, 8)
    pairs = np.ascontiguousarray(matrices.mT if transposed else matrices).view(np.uint32)
    grid.write_vector(d, pairs.reshape(-1, count, WARP).mT.reshape(-1, count))


@functools.cache
def _layout(operand, shape, run):
    """The row and the column of each item of each lane's fragment.

    The manual's tables follow one rule. A lane's group of four picks one of 8 lines, which are the
    rows of A and C and the columns of B. Its place in the group picks a `run` of items along that
    line. Its next run is 8 lines on, if there are 16, and otherwise further along.
    """
    lines = shape[operand == "B"]
    group, place = divmod(_LANES[:, None], 4)
    runs, within = divmod(np.arange(shape[0] * shape[1] // WARP), run)
    further, half = divmod(runs, lines // 8)
    line, along = group + 8 * half, (4 * further + place) * run + within
    return (along, line) if operand == "B" else (line, along)


def _items(grid, type_, registers):
    """A row for each lane. Items narrower than a register are packed into it from the lowest."""
    if type_ == "bf16":
        halves = grid.read_vector("b32", registers).view(np.uint16)
        return (halves.astype(np.uint32) << 16).view(np.float32)
    if type_ == "tf32":
        return (grid.read_vector("b32", registers) >> 13 << 13).view(np.float32)
    return grid.read_vector("b64" if type_ == "f64" else "b32", registers).view(TYPES[type_])


def _matrix(grid, operand, shape, type_, registers):
    """One for each warp."""
    items = _items(grid, type_, registers)
    run = 2 if operand == "C" or type_ == "bf16" else max(1, 4 // items.itemsize)
    rows, columns = _layout(operand, shape, run)
    if items.shape[1] != rows.shape[1]:
        raise Fault(f"a lane has {rows.shape[1]} items of {operand}, and not {items.shape[1]}")
    matrix = np.empty((len(items) // WARP, *shape), items.dtype)
    matrix[:, rows, columns] = items.reshape(-1, *rows.shape)
    return matrix


def _accumulate(a, b, c):
    if c.dtype == np.int32:
        return (a.astype(int) @ b.astype(int) + c).astype(c.dtype)
    if c.dtype == np.float32:
        # The manual leaves the rounding open, so take the one whose errors add up.
        return narrowed("rz", a.astype(float) @ b.astype(float) + c, c.dtype)
    for term in range(a.shape[-1]):
        c = fma(a[:, :, term, None], b[:, None, term], c)
    return c


def _mma(shapes, sums, factors):
    types = rf"({sums})\.({factors})\.({factors})\.{sums}"
    pattern = rf"mma\.sync\.aligned\.(?=(?:{shapes})\.)m(\d+)n(\d+)k(\d+)\.row\.col\.{types}"
    return instruction(pattern, _warp_has_arrived)


@_mma("m16n8k8|m16n8k16", "f32", "f16|bf16")
@_mma("m16n8k4|m16n8k8", "f32", "tf32")
@_mma("m8n8k4|m16n8k4|m16n8k8|m16n8k16", "f64", "f64")
@_mma("m16n8k32", "s32", "s8|u8")
def _multiply_matrices(grid, m, n, k, sums, a_type, b_type, d, a, b, c):
    m, n, k = int(m), int(n), int(k)
    result = _accumulate(
        _matrix(grid, "A", (m, k), a_type, a),
        _matrix(grid, "B", (k, n), b_type, b),
        _matrix(grid, "C", (m, n), sums, c),
    )
    grid.write_vector(d, result[:, *_layout("C", (m, n), 2)].reshape(len(grid.active), -1))
