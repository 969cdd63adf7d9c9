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
from vkkit.build.variant import Variant
from vkkit.errors import CompileError, Diagnostic, SetupError, UnsupportedError
from vkkit.glsl.compile import find_compiler, run_cached
from vkkit.glsl.diagnostics import parse_log
from vkkit.glsl.glslc import Glslc
from vkkit.glsl.options import Compiler, Options
from vkkit.glsl.source import SHADERS, Source, gather, read_text
from vkkit.spirv.reflect import reflect

_UNKNOWN_EXTENSION = re.compile(r"extension not supported: (\w+)")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Shader:
    """A source file and its includes, under the relative names that debug information will hold."""

    source: Source
    paths: Mapping[str, str]  # by those names
    digest: str


def load_shader(path: Path, folder: Path, include_dirs: Sequence[Path]) -> Shader:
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
    return Shader(Source(names[found.name], texts, links), paths, digest(contents, list(texts), links))


class Compilers:
    """The glslc that was named; or else libshaderc, and glslc for the flags that only it takes."""

    def __init__(self, glslc: str | None) -> None:
        program = shutil.which(glslc) if glslc else None
        if glslc and program is None:
            raise SetupError(f"{glslc} is not a program that can be run")
        self._named = Glslc(os.path.abspath(program)) if program else None
        self.usual: Compiler = self._named or find_compiler("auto")

    def suited(self, options: Options) -> Compiler:
        return self._named or find_compiler("glslc") if options.flags else self.usual


@dataclass(frozen=True)
class Outcome:
    spirv: bytes = b""  # empty if it failed
    struct: str = ""
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def unknown_extensions(self) -> list[str]:
        errors = (found.message for found in self.diagnostics if found.severity == "error")
        return [name for message in errors for name in _UNKNOWN_EXTENSION.findall(message)]


def compile_variant(variant: Variant, shader: Shader, compilers: Compilers, with_struct: bool) -> Outcome:
    def located(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        return tuple(replace(found, file=shader.paths.get(found.file, found.file)) for found in diagnostics)

    options, struct = variant._options, ""
    compiler = compilers.suited(options)
    try:
        output = run_cached(compiler, shader.source, options)
        if with_struct:
            # Optimising strips the members' names.
            flags = tuple(flag for flag in options.flags if flag != "-Os")
            named = run_cached(compiler, shader.source, replace(options, optimize=False, flags=flags))
            struct = push_struct(f"{variant.name}_push", reflect(named.data).push_constants)
    except CompileError as error:
        return Outcome(diagnostics=located(error.diagnostics))
    except UnsupportedError as error:
        problem = f"cannot write its push constants as a struct: {error}"
        return Outcome(diagnostics=(Diagnostic(str(variant.source), None, problem),))
    warnings = (replace(found, severity="warning") for found in parse_log(output.log, shader.source))
    return Outcome(output.data, struct, located(warnings))


def merged_diagnostics(outcomes: Mapping[str, Outcome]) -> tuple[Diagnostic, ...]:
    """Each message once, with the variants that gave it."""
    givers: dict[Diagnostic, list[str]] = {}
    for name, outcome in outcomes.items():
        for found in outcome.diagnostics:
            givers.setdefault(found, []).append(name)
    return tuple(replace(found, message=f"{found.message} [{', '.join(givers[found])}]") for found in givers)
