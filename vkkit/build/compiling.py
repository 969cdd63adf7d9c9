"""Compiling variants so that the result does not depend on where the folder lies."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vkkit.build.structs import push_struct
from vkkit.build.variant import Variant, compile_options
from vkkit.errors import CompileError, Diagnostic, SetupError, UnsupportedError
from vkkit.glsl.compile import find_compiler, run_cached
from vkkit.glsl.diagnostics import parse_warnings
from vkkit.glsl.glslc import Glslc
from vkkit.glsl.options import Compiler, Options
from vkkit.glsl.source import SHADERS, Source, gather, read_text
from vkkit.spirv.reflect import reflect

_UNKNOWN_EXTENSION = re.compile(r"extension not supported: (\w+)")


def digest(*parts: object) -> str:
    """A hash of values whose repr is the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class LoadedShader:
    """A source file and its includes, under the relative names that debug information will hold."""

    source: Source
    paths: Mapping[str, str]  # the absolute path of each, by its relative name
    digest: str


def load_shader(path: Path, folder: Path, include_dirs: Sequence[Path]) -> LoadedShader:
    """Read a shader and its includes, and name each relative to `folder` or to its include folder."""
    found = gather(str(path), read_text(path), include_dirs, {})
    roots = [folder, *include_dirs, SHADERS / "include"]

    def relative(file: str) -> str:
        number = next((i for i, root in enumerate(roots) if Path(file).is_relative_to(root)), 0)
        name = Path(os.path.relpath(file, roots[number])).as_posix()
        return f"include{number}:{name}" if number else name

    names = {file: relative(file) for file in found.texts}
    texts = {names[file]: text for file, text in found.texts.items()}
    links = {(names[file], spelled): names[to] for (file, spelled), to in found.links.items()}
    contents = hashlib.sha256("\0".join(texts.values()).encode()).hexdigest()
    paths = {name: file for file, name in names.items()}
    return LoadedShader(
        Source(names[found.name], texts, links, found.unreadable), paths, digest(contents, list(texts), links)
    )


class Compilers:
    """Chooses the compiler: the user's glslc if given, or else libshaderc unless a flag needs glslc."""

    def __init__(self, glslc: str | None) -> None:
        program = shutil.which(glslc) if glslc else None
        if glslc and program is None:
            raise SetupError(f"{glslc} is not a program that can be run")
        self._given = Glslc(os.path.abspath(program)) if program else None
        self.default: Compiler = self._given or find_compiler("auto")

    def for_options(self, options: Options) -> Compiler:
        return (self._given or find_compiler("glslc")) if options.flags else self.default


@dataclass(frozen=True)
class CompiledVariant:
    """The result of compiling one variant."""

    spirv: bytes = b""  # empty if it failed
    struct: str = ""  # its push constants in C++, if they were asked for
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def unknown_extensions(self) -> list[str]:
        errors = (found.message for found in self.diagnostics if found.severity == "error")
        return [name for message in errors for name in _UNKNOWN_EXTENSION.findall(message)]


def compile_variant(
    variant: Variant, shader: LoadedShader, compilers: Compilers, with_struct: bool
) -> CompiledVariant:
    """Compile a variant. Errors are returned and not raised, so that a build can list them all."""

    def with_paths(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        return tuple(replace(found, file=shader.paths.get(found.file, found.file)) for found in diagnostics)

    options, struct = compile_options(variant), ""
    compiler = compilers.for_options(options)
    try:
        output = run_cached(compiler, shader.source, options)
        if with_struct:
            # Optimising strips the members' names.
            flags = tuple(flag for flag in options.flags if flag != "-Os")
            named = run_cached(compiler, shader.source, replace(options, optimize=False, flags=flags))
            struct = push_struct(f"{variant.name}_push", reflect(named.data).push_constants)
    except CompileError as error:
        return CompiledVariant(diagnostics=with_paths(error.diagnostics))
    except UnsupportedError as error:
        problem = f"cannot write its push constants as a struct: {error}"
        return CompiledVariant(diagnostics=(Diagnostic(str(variant.source), None, problem),))
    return CompiledVariant(output.data, struct, with_paths(parse_warnings(output.log, shader.source)))


def merged_diagnostics(results: Mapping[str, CompiledVariant]) -> tuple[Diagnostic, ...]:
    """Each message once, with the variants that gave it."""
    variants: dict[Diagnostic, list[str]] = {}
    for name, result in results.items():
        for found in result.diagnostics:
            variants.setdefault(found, []).append(name)
    return tuple(
        replace(found, message=f"{found.message} [{', '.join(variants[found])}]") for found in variants
    )
