"""The shaders that a caller offers as a program's sources, and the search for those that give a module."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from vkkit.build.manifest import Manifest, read_manifest
from vkkit.build.variant import Variant, compile_options
from vkkit.errors import CompileError, FileError, UnsupportedError, UsageError
from vkkit.files import PathLike, read_bytes
from vkkit.ggml.checkout import Checkout, is_checkout, without_vector_decoders
from vkkit.model.case import brief
from vkkit.model.kernel import Kernel
from vkkit.model.settings import MAX_SPIRV_BYTES
from vkkit.spirv.identity import HEADER_BYTES, build_settings, code_digest, is_patched
from vkkit.spirv.module import Module

MAX_SEARCHED = 500  # A source with more GLSL variants is only asked by name, as compiling all takes minutes.
NOT_A_SHADER = (CompileError, FileError, UnsupportedError, UsageError)  # what a file among sources may raise


@dataclass(frozen=True, eq=False)
class Shader:
    """One variant of a GLSL file, or one .spv file."""

    name: str
    file: Path
    open: Callable[[], Kernel]
    searched: bool = True  # whether it is tried for a module that has another name, or none

    @property
    def is_glsl(self) -> bool:
        return self.file.suffix.lower() != ".spv"

    def builds(self, spirv: bytes) -> list[Kernel]:
        """The ways in which it may have become this module: as its source says, or as the module looks."""
        kernel = self.open()
        if "SPV_NV_cooperative_matrix_decode_vector" not in Module.parse(spirv).extensions:
            kernel = without_vector_decoders(kernel)
        seeming = build_settings(spirv)
        # Debug information keeps the names, and so hides whether the optimizer ran.
        guesses = [seeming, *[seeming | {"optimize": True}] * seeming["debug"]]
        return [
            kernel,
            *(kernel.replace(**one) for one in guesses if not one.items() <= vars(kernel).items()),
        ]


@dataclass(frozen=True, eq=False)
class Sources:
    """The shaders of all that the caller named, in that order."""

    shaders: tuple[Shader, ...] = ()

    def called(self, names: Iterable[str]) -> list[Shader]:
        """The GLSL shaders that have one of these names."""
        wanted = set(names)
        return [shader for shader in self.shaders if shader.name in wanted and shader.is_glsl]

    @cached_property
    def searched(self) -> list[Shader]:
        """The GLSL shaders that are worth trying whatever their names."""
        return [shader for shader in self.shaders if shader.searched and shader.is_glsl]


SourcesLike = PathLike | Checkout | Sequence[PathLike | Checkout]


def sources_of(given: SourcesLike) -> Sources:
    listed = given if isinstance(given, list | tuple) else [given]
    return Sources(tuple(shader for one in listed for shader in _shaders_in(one)))


def _shaders_in(source: Any) -> list[Shader]:
    if isinstance(source, Checkout):
        variants = source.variants.values()
        few = len(variants) <= MAX_SEARCHED
        return [Shader(one.name, one.source, partial(source.kernel, one.name), few) for one in variants]
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a source is a ggml Checkout or a path, not {brief(source)}")
    path = Path(source).expanduser().absolute()
    if os.path.isdir(path):
        return _shaders_in(Checkout(path)) if is_checkout(path) else _folder(path)
    if not os.path.isfile(path):
        raise FileError(f"cannot use {path} as a source: there is no such file or folder")
    return _manifest(read_manifest(path.parent, path)) if path.suffix.lower() == ".toml" else [_file(path)]


def _file(path: Path) -> Shader:
    return Shader(path.name.partition(".")[0], path, partial(Kernel, path))


def _folder(folder: Path) -> list[Shader]:
    manifest = read_manifest(folder, None)
    # A .glsl file is as often an include, which then fails to compile and so matches nothing.
    patterns = ["[!.]*.spv", *["[!.]*.glsl"] * (manifest.path is None)]
    files = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    if not (found := [*_manifest(manifest), *map(_file, files)]):
        raise FileError(f"{folder} is no ggml checkout, and has no .comp, .glsl or .spv file of its own")
    return found


def _manifest(manifest: Manifest) -> list[Shader]:
    variants = [*manifest.declared, *manifest.implied]
    few = len(variants) <= MAX_SEARCHED
    return [
        Shader(one.name, one.source, partial(_built, one, manifest.include_dirs), few) for one in variants
    ]


def _built(variant: Variant, include_dirs: Sequence[Path]) -> Kernel:
    options = compile_options(variant)
    settings: dict[str, Any] = {key: getattr(options, key) for key in ("target", "optimize", "debug")}
    return Kernel(variant.source, defines=variant.defines, include_dirs=include_dirs, **settings)


class ModuleSearch:
    """Finds the shaders that give a module. It compiles each once, so it must not outlive an edit."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._digests: dict[tuple[Any, ...], str | None] = {}
        self._header = cache(_header)

    def giving(self, spirv: bytes) -> list[Shader]:
        """The .spv files that hold the module, or else the GLSL that compiles to it."""
        with contextlib.suppress(FileError):
            return [*self._holding(spirv)] or [
                one for one, _ in self.compiling_to(spirv, self._sources.searched)
            ]
        return []

    def _holding(self, spirv: bytes) -> Iterator[Shader]:
        for shader in self._sources.shaders:
            alike = not shader.is_glsl and self._header(shader.file) == spirv[:HEADER_BYTES]
            if alike and is_patched(read_bytes(shader.file, MAX_SPIRV_BYTES), spirv):
                yield shader

    def compiling_to(self, spirv: bytes, shaders: Iterable[Shader]) -> Iterator[tuple[Shader, Kernel]]:
        """Those of the shaders that compile to the module, each with the settings that make it so."""
        wanted = code_digest(spirv)
        for shader in shaders:
            with contextlib.suppress(*NOT_A_SHADER):
                builds = (one for one in shader.builds(spirv) if self._digest(shader, one) == wanted)
                if kernel := next(builds, None):
                    yield shader, kernel

    def _digest(self, shader: Shader, kernel: Kernel) -> str | None:
        key = shader, kernel.target, kernel.optimize, kernel.debug, *kernel.defines.items()
        if key not in self._digests:
            self._digests[key] = None
            with contextlib.suppress(*NOT_A_SHADER):
                self._digests[key] = code_digest(kernel.compile().spirv)
        return self._digests[key]


def _header(file: Path) -> bytes:
    with contextlib.suppress(OSError), file.open("rb") as opened:
        return opened.read(HEADER_BYTES)
    return b""
