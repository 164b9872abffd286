"""What a cubin says about itself and its kernels."""

import ctypes
import io
import struct
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

from tests.standin.core import Entry

# The records of the .nv.info sections, which `cuobjdump -elf` calls EIATTR_*.
_MAX_THREADS, _FRAME_SIZE, _KPARAM_INFO = 0x05, 0x11, 0x17
_HAS_PAYLOAD = 4
_STO_CUDA_ENTRY = 0x10


@dataclass(frozen=True)
class Cubin:
    arch: str
    entries: dict[str, Entry]


def image_at(address):
    """The driver is given no length. An ELF file ends with one of its two tables of headers."""
    header = ctypes.string_at(address, 64)
    segments_at, sections_at = struct.unpack_from("<QQ", header, 32)
    segment_size, segments, section_size, sections = struct.unpack_from("<4H", header, 54)
    end = max(segments_at + segments * segment_size, sections_at + sections * section_size)
    return ctypes.string_at(address, end)


def read(image):
    elf = ELFFile(io.BytesIO(image))
    assert (elf["e_machine"], elf["e_type"]) == ("EM_CUDA", "ET_EXEC"), "not a linked cubin"
    symbols = elf.get_section_by_name(".symtab")
    functions = [
        (symbol, symbols.data()[n * symbols["sh_entsize"] + 5])  # The raw st_other.
        for n, symbol in enumerate(symbols.iter_symbols())
        if symbol["st_info"]["type"] == "STT_FUNC"
    ]
    assert all(symbol["st_shndx"] != "SHN_UNDEF" for symbol, _ in functions), "an unlinked call"
    names = [symbol.name for symbol, other in functions if other & _STO_CUDA_ENTRY]
    flags = elf["e_flags"] >> 8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else elf["e_flags"]
    return Cubin(f"sm_{flags & 0xFF}", {name: _entry(elf, name) for name in names})


def stack_bytes(image):
    """The largest frame of any of its functions."""
    records = _records(ELFFile(io.BytesIO(image)).get_section_by_name(".nv.info").data())
    return max(struct.unpack("<II", payload)[1] for kind, payload in records if kind == _FRAME_SIZE)


def _entry(elf, name):
    sizes, max_threads = {}, (1024, 1, 1)
    for attribute, payload in _records(elf.get_section_by_name(f".nv.info.{name}").data()):
        if attribute == _KPARAM_INFO:
            _, ordinal, _, packed = struct.unpack("<IHHI", payload)
            sizes[ordinal] = packed >> 18
        elif attribute == _MAX_THREADS:
            max_threads = struct.unpack("<3I", payload)
    code_bytes = elf.get_section_by_name(f".text.{name}")["sh_size"]
    return Entry([sizes[n] for n in range(len(sizes))], max_threads, code_bytes)


def _records(data):
    stream = io.BytesIO(data)
    while head := stream.read(4):
        form, attribute, size = struct.unpack("<BBH", head)
        yield attribute, stream.read(size) if form == _HAS_PAYLOAD else b""
