"""What a compiler is asked, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from vkkit.glsl.source import Source

TARGETS = ("vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3", "vulkan1.4")


@dataclass(frozen=True)
class Options:
    defines: tuple[tuple[str, str], ...] = ()
    target: str = "vulkan1.2"
    optimize: bool = False
    debug: bool = False
    preprocess: bool = False  # stop there, and give text
    flags: tuple[str, ...] = ()  # further arguments, which only glslc takes


@dataclass(frozen=True)
class Output:
    data: bytes  # empty if it failed
    log: str


class Compiler(Protocol):
    name: str
    location: str
    fingerprint: str  # changes whenever the compiler is replaced

    def run(self, source: Source, options: Options) -> Output: ...


def fingerprint_files(binary: Path) -> str:
    """The binary and the libraries that do its work, which a package manager updates one by one."""
    binary = binary.resolve()
    patterns = ("*shaderc*", "*glslang*", "*SPIRV*")
    folders = {binary.parent, binary.parent.parent / "lib"}
    files = {binary, *(path for folder in folders for pattern in patterns for path in folder.glob(pattern))}
    found = [(str(path), path.stat()) for path in sorted(files) if path.is_file()]
    return repr([(path, status.st_size, status.st_mtime_ns) for path, status in found])
