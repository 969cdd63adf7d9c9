"""The interface that both compilers have: their options and their output."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from vkkit.glsl.source import Source

TARGETS = ("vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3", "vulkan1.4")


@dataclass(frozen=True)
class Options:
    """The settings of one compile."""

    defines: tuple[tuple[str, str], ...] = ()
    target: str = "vulkan1.2"
    optimize: bool = False
    debug: bool = False
    preprocess: bool = False  # only preprocess, and give the text in place of SPIR-V
    flags: tuple[str, ...] = ()  # further arguments, which only glslc takes


@dataclass(frozen=True)
class CompilerOutput:
    data: bytes  # SPIR-V or preprocessed text; empty if the compile failed
    log: str  # errors and warnings


class Compiler(Protocol):
    """libshaderc or glslc."""

    name: str
    location: str
    fingerprint: str  # changes whenever the compiler is replaced

    def run(self, source: Source, options: Options) -> CompilerOutput: ...


def fingerprint_files(binary: Path) -> str:
    """The path, size and time of a compiler's binary and of its libraries, which are updated separately."""
    binary = binary.resolve()
    patterns = ("*shaderc*", "*glslang*", "*SPIRV*")
    folders = {binary.parent, binary.parent.parent / "lib"}
    files = {binary, *(path for folder in folders for pattern in patterns for path in folder.glob(pattern))}
    found = [(str(path), path.stat()) for path in sorted(files) if path.is_file()]
    return repr([(path, status.st_size, status.st_mtime_ns) for path, status in found])
