"""Makes Python callbacks the exports of a shared library, with no compiler or linker."""

import struct
import sys

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")

ET_DYN, SHN_ABS, GLOBAL_FUNCTION, READ_WRITE = 3, 0xFFF1, 0x12, 6
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
DT_NULL, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_SONAME = 0, 4, 5, 6, 10, 11, 14


def write(path, exports):
    """A library whose soname is its file's name, and in which each export is at its address."""
    path.write_bytes(_shared_object(path.name, exports))
    return str(path)


def _shared_object(soname, exports):
    strings, symbols = f"\0{soname}\0".encode(), bytes(_SYMBOL.size)
    for name, address in exports.items():
        # The loader does not relocate an absolute symbol, so it can point outside the library.
        symbols += _SYMBOL.pack(len(strings), GLOBAL_FUNCTION, 0, SHN_ABS, address, 0)
        strings += f"{name}\0".encode()
    # One bucket, whose chain runs from the last symbol to the first.
    count = len(exports)
    hashes = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))

    symbols_at = _HEADER.size + 3 * _SEGMENT.size
    hashes_at = symbols_at + len(symbols)
    strings_at = hashes_at + len(hashes)
    tables = symbols + hashes + strings + bytes(-len(hashes + strings) % 8)
    tags = {
        DT_SYMTAB: symbols_at,
        DT_SYMENT: _SYMBOL.size,
        DT_HASH: hashes_at,
        DT_STRTAB: strings_at,
        DT_STRSZ: len(strings),
        DT_SONAME: 1,
        DT_NULL: 0,
    }
    dynamic = b"".join(struct.pack("<qQ", *tag) for tag in tags.items())
    dynamic_at = symbols_at + len(tables)
    segments = [
        _segment(PT_LOAD, 0, dynamic_at + len(dynamic), align=1 << 16),
        _segment(PT_DYNAMIC, dynamic_at, len(dynamic)),
        _segment(PT_GNU_STACK, 0, 0),
    ]
    return b"".join([_header(len(segments)), *segments, tables, dynamic])


def _segment(kind, at, size, align=8):
    return _SEGMENT.pack(kind, READ_WRITE, at, at, at, size, size, align)


def _header(segments):
    """For the same kind of machine as the interpreter."""
    with open(sys.executable, "rb") as file:
        ident, _, machine, version, _, _, _, flags, *_ = _HEADER.unpack(file.read(_HEADER.size))
    sizes = (_HEADER.size, _SEGMENT.size, segments, 0, 0, 0)
    return _HEADER.pack(ident, ET_DYN, machine, version, 0, _HEADER.size, 0, flags, *sizes)
