"""What an AMD code object says about itself and its kernels."""

import io
from dataclasses import dataclass

import msgpack
from elftools.elf.elffile import ELFFile

from tests.standin.core import Entry

_NT_AMDGPU_METADATA, _ABI_OF_VERSION_5, _DESCRIPTOR_BYTES = 32, 3, 64


@dataclass(frozen=True)
class CodeObject:
    """`kernels` are the metadata's own records."""

    arch: str
    entries: dict[str, Entry]
    kernels: list[dict]


def read(image):
    elf = ELFFile(io.BytesIO(image))
    assert (elf["e_machine"], elf["e_type"]) == ("EM_AMDGPU", "ET_DYN"), "not a linked code object"
    assert elf["e_ident"]["EI_ABIVERSION"] == _ABI_OF_VERSION_5
    symbols = {s.name: s for s in elf.get_section_by_name(".dynsym").iter_symbols() if s.name}
    assert all(symbol["st_shndx"] != "SHN_UNDEF" for symbol in symbols.values()), "an unlinked call"
    notes = elf.get_section_by_name(".note").iter_notes()
    (note,) = (note for note in notes if note["n_type"] == _NT_AMDGPU_METADATA)
    metadata = msgpack.unpackb(note["n_desc"])
    kernels = metadata["amdhsa.kernels"]
    entries = {kernel[".name"]: _entry(kernel, symbols) for kernel in kernels}
    return CodeObject(
        metadata["amdhsa.target"].removeprefix("amdgcn-amd-amdhsa--"), entries, kernels
    )


def _entry(kernel, symbols):
    assert symbols[kernel[".symbol"]]["st_size"] == _DESCRIPTOR_BYTES
    assert kernel[".kernarg_segment_size"] <= 4096
    assert not kernel[".uses_dynamic_stack"]
    # The runtime fills in the hidden ones, and packs the others at their offsets.
    given = [arg for arg in kernel[".args"] if not arg[".value_kind"].startswith("hidden_")]
    sizes = [arg[".size"] for arg in given]
    assert [arg[".offset"] for arg in given] == [sum(sizes[:n]) for n in range(len(sizes))]
    threads = (kernel[".max_flat_workgroup_size"], 1, 1)
    return Entry(sizes, threads, symbols[kernel[".name"]]["st_size"])
