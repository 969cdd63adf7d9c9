"""Finding the SPIR-V that a running program has embedded under a symbol, in its executable or a library."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from vkkit.model.settings import MAX_SPIRV_BYTES
from vkkit.spirv.identity import HEADER_BYTES
from vkkit.spirv.module import MAGIC

# Elf64_Sym. pyelftools would take a second to parse a large library's symbols one by one.
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("at", "<u8"), ("size", "<u8")]
)
_OBJECT = 1  # STT_OBJECT, in the low four bits of `info`
_SMALLEST_MODULE = 128
_MAX_NAME_BYTES = 256
_SUFFIX = re.compile(r"(?<=.)(_comp)?_(data|spv|spirv)(\.\d+)?$")


class Embedded(NamedTuple):
    """A symbol whose bytes start as SPIR-V does."""

    file: Path
    symbol: str
    offset: int
    size: int

    @property
    def name(self) -> str:
        """The shader's name: "add_f32" for the symbol `add_f32_data`."""
        return _SUFFIX.sub("", _demangled(self.symbol))

    def read(self) -> bytes:
        with self.file.open("rb") as file:
            return os.pread(file.fileno(), self.size, self.offset)


def _demangled(symbol: str) -> str:
    """The last identifier of a C++ name, in which each identifier follows its length."""
    name, at = symbol, 0
    while symbol.startswith("_Z") and (length := re.compile(r"\d+").search(symbol, at)):
        at = length.end() + int(length[0])
        name = symbol[length.end() : at]
    return name


def mapped_files(pid: int) -> list[Path]:
    """The files that a process has mapped. None if it has gone, or may not be looked at."""
    try:
        lines = Path(f"/proc/{pid}/maps").read_bytes().splitlines()
    except OSError:
        return []
    # The loader maps privately. What is shared is a device's memory, or a model's weights.
    fields = (line.split(maxsplit=5) for line in lines)
    names = dict.fromkeys(one[5] for one in fields if len(one) == 6 and one[1].endswith(b"p"))
    return [Path(os.fsdecode(name)) for name in names if name.startswith(b"/")]


def embedded_modules(path: Path) -> dict[bytes, list[Embedded]]:
    """The modules in a 64-bit ELF file, by their headers. Any other file has none."""
    found: dict[bytes, list[Embedded]] = {}
    with contextlib.suppress(OSError, ELFError, ValueError, LookupError, OverflowError, MemoryError):
        if path.is_file():
            with path.open("rb") as file:
                for header, embedded in dict.fromkeys(_modules_in(path, file)):
                    found.setdefault(header, []).append(embedded)
    return found


def _modules_in(path: Path, file: BinaryIO) -> Iterator[tuple[bytes, Embedded]]:
    elf = ELFFile(file)
    if elf.elfclass != 64 or not elf.little_endian:
        return
    sections = list(elf.iter_sections())
    # Constants that hold no address are never in a section that is filled as the program loads.
    shifts = {
        number: section["sh_offset"] - section["sh_addr"]
        for number, section in enumerate(sections)
        if section["sh_type"] == "SHT_PROGBITS" and not section.name.startswith(".data.rel")
    }
    for table in (section for section in sections if section["sh_type"] in ("SHT_DYNSYM", "SHT_SYMTAB")):
        symbols = np.frombuffer(table.data(), _SYMBOL)
        sized = (symbols["size"] >= _SMALLEST_MODULE) & (symbols["size"] <= MAX_SPIRV_BYTES)
        objects = symbols[sized & (symbols["info"] & 0xF == _OBJECT)]
        names_at = sections[table["sh_link"]]["sh_offset"]
        for name, _, _, section, address, size in objects.tolist():
            if section not in shifts:
                continue
            header = os.pread(file.fileno(), HEADER_BYTES, offset := address + shifts[section])
            if int.from_bytes(header[:4], "little") == MAGIC:
                symbol = os.pread(file.fileno(), _MAX_NAME_BYTES, names_at + name).partition(b"\0")[0]
                yield header, Embedded(path, symbol.decode(errors="replace"), offset, size - size % 4)
