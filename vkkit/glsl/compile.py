"""Choosing a compiler and running it through the cache."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cache as once

from vkkit import cache
from vkkit.errors import CompileError, Diagnostic, FileError, SetupError
from vkkit.glsl.diagnostics import parse_log
from vkkit.glsl.glslc import Glslc
from vkkit.glsl.options import Compiler, Options, Output
from vkkit.glsl.shaderc import Shaderc
from vkkit.glsl.source import Source
from vkkit.native import find_library, find_program, how_to_install
from vkkit.spirv.disassembly import Line, disassemble
from vkkit.spirv.integrity import require_whole
from vkkit.spirv.interface import Interface
from vkkit.spirv.reflect import reflect
from vkkit.tracing import span

COMPILERS = ("auto", "shaderc", "glslc", "naga")


@dataclass(frozen=True)
class Compiled:
    """A compiled shader."""

    spirv: bytes = field(repr=False)
    interface: Interface
    warnings: tuple[Diagnostic, ...] = ()
    _named: bytes = field(default=b"", repr=False)  # unoptimised, so with names and unused declarations
    _glsl: str | None = field(default=None, repr=False)  # preprocessed, for naga's front end

    def disassembly(self) -> list[Line]:
        """Each instruction's `.text`, and its `.file` and `.line` if the kernel has debug=True."""
        return disassemble(self.spirv)

    def __repr__(self) -> str:
        return "\n".join(
            [f"{len(self.spirv):,} bytes of SPIR-V", *map(str, (self.interface, *self.warnings))]
        )


def named_spirv(compiled: Compiled) -> bytes:
    """The unoptimised module, which still has its names and its unused declarations."""
    return compiled._named


def naga_source(compiled: Compiled) -> str | None:
    """The preprocessed GLSL of a kernel with ``compiler="naga"``, and None for any other."""
    return compiled._glsl


@once
def find_compiler(name: str) -> Compiler:
    if name != "glslc" and (library := find_library("shaderc", "shaderc_shared")):
        return Shaderc(library)
    if name != "shaderc" and (program := find_program("glslc")):
        return Glslc(program)
    wanted = {"shaderc": "libshaderc", "glslc": "glslc"}.get(name, "GLSL compiler (libshaderc or glslc)")
    raise SetupError(f"found no {wanted}. Install it: {how_to_install('compiler')}.")


def run_cached(compiler: Compiler, source: Source, options: Options) -> Output:
    key = hashlib.sha256(repr((compiler.name, compiler.fingerprint, options, source)).encode()).hexdigest()
    if (entry := cache.load("spirv", key)) is not None:
        log, _, data = entry.partition(b"\0")
        return Output(data, log.decode())
    with span("compile", file=source.name, compiler=compiler.name):
        output = compiler.run(source, options)
    if not output.data:
        silent = Diagnostic(source.name, None, f"{compiler.name} failed without a message")
        raise CompileError(parse_log(output.log, source) or (silent,))
    cache.store("spirv", key, output.log.encode(errors="replace") + b"\0" + output.data)
    return output


def load_binary(name: str, spirv: bytes) -> Compiled:
    """SPIR-V that came from a file, and from any compiler."""
    try:
        require_whole(spirv)
        return Compiled(spirv, reflect(spirv), _named=spirv)
    except FileError as error:
        raise FileError(f"cannot read {name}: {error}") from error


def compile_glsl(source: Source, options: Options, compiler_name: str) -> Compiled:
    compiler = find_compiler("auto" if compiler_name == "naga" else compiler_name)
    plain = replace(options, optimize=False)
    named = run_cached(compiler, source, plain)
    final = run_cached(compiler, source, options) if options.optimize else named
    text = None
    if compiler_name == "naga":
        text = run_cached(compiler, source, replace(plain, preprocess=True)).data.decode()
    warnings = tuple(replace(found, severity="warning") for found in parse_log(named.log, source))
    return Compiled(final.data, reflect(named.data), warnings, named.data, text)
