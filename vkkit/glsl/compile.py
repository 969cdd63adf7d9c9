"""Choosing a compiler and running it through the cache."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cache as once

from vkkit import cache
from vkkit.errors import CompileError, Diagnostic, FileError, SetupError
from vkkit.glsl.diagnostics import diagnostic_at, parse_log, parse_warnings
from vkkit.glsl.glslc import Glslc
from vkkit.glsl.options import Compiler, CompilerOutput, Options
from vkkit.glsl.shaderc import Shaderc
from vkkit.glsl.source import NOT_FOUND, Source
from vkkit.native import find_library, find_program, how_to_install
from vkkit.spirv.disassembly import Line, disassemble
from vkkit.spirv.entry_points import only_entry_point
from vkkit.spirv.integrity import require_whole
from vkkit.spirv.interface import Interface
from vkkit.spirv.loops import endless_loops
from vkkit.spirv.reflect import reflect
from vkkit.tracing import span

COMPILERS = ("auto", "shaderc", "glslc", "naga")


@dataclass(frozen=True)
class Compiled:
    """A compiled shader, as `kernel.compile()` returns it.

    Attributes
    ----------
    spirv : bytes
        The SPIR-V module.
    interface : Interface
        The shader's bindings, push constants, specialization constants and local size.
    warnings : tuple of Diagnostic
        The compiler's warnings, and one for each loop that cannot end. Each has a `.file`, `.line` and
        `.message`.

    Examples
    --------
    >>> compiled = kernel.compile()
    >>> compiled.spirv[:4].hex(), compiled.interface.entry_point, compiled.warnings
    ('03022307', 'main', ())
    """

    spirv: bytes = field(repr=False)
    interface: Interface
    warnings: tuple[Diagnostic, ...] = ()
    _named: bytes = field(default=b"", repr=False)  # see named_spirv
    _glsl: str | None = field(default=None, repr=False)  # see naga_source

    def disassembly(self) -> list[Line]:
        """The SPIR-V as text.

        Returns
        -------
        list of Line
            Each instruction's `.text`, and its source `.file` and `.line` if the kernel has ``debug=True``.

        Raises
        ------
        SetupError
            spirv-dis is not installed.

        Examples
        --------
        >>> kernel.compile().disassembly()[0].text.strip()
        'OpCapability Shader'
        """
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
    """The compiler "shaderc" or "glslc". Any other name gives the first of them that is installed."""
    if name != "glslc" and (library := find_library("shaderc", "shaderc_shared")):
        return Shaderc(library)
    if name != "shaderc" and (program := find_program("glslc")):
        return Glslc(program)
    wanted = {"shaderc": "libshaderc", "glslc": "glslc"}.get(name, "GLSL compiler (libshaderc or glslc)")
    raise SetupError(f"found no {wanted}. To get one, {how_to_install('compiler')}.")


def run_cached(compiler: Compiler, source: Source, options: Options) -> CompilerOutput:
    """The compiler's output, from the cache if it is there.

    Raises CompileError if the compile fails, or FileError if it needs an include that cannot be read.
    """
    key = hashlib.sha256(repr((compiler.name, compiler.fingerprint, options, source)).encode()).hexdigest()
    if (entry := cache.load("spirv", key)) is not None:
        log, _, data = entry.partition(b"\0")
        return CompilerOutput(data, log.decode())
    with span("compile", file=source.name, compiler=compiler.name):
        output = compiler.run(source, options)
    if not output.data:
        silent = Diagnostic(source.name, None, f"{compiler.name} failed without a message")
        diagnostics = parse_log(output.log, source) or (silent,)
        for spelled, reason in source.unreadable.items():
            if any(found.message.endswith(f"{NOT_FOUND}: {spelled[1:-1]}") for found in diagnostics):
                raise FileError(reason)
        raise CompileError(diagnostics)
    cache.store("spirv", key, output.log.encode(errors="replace") + b"\0" + output.data)
    return output


def load_binary(name: str, spirv: bytes, entry_point: str | None = None) -> Compiled:
    """Check and reflect SPIR-V that was compiled elsewhere. `name` stands for it in errors."""
    try:
        require_whole(spirv)
        spirv = only_entry_point(spirv, entry_point)
        return Compiled(spirv, reflect(spirv), _named=spirv)
    except FileError as error:
        raise FileError(f"cannot read {name}: {error}") from error


def compile_glsl(source: Source, options: Options, compiler_name: str) -> Compiled:
    """Compile the source, and reflect its unoptimised form, since optimising removes names.

    For "naga", which compiles in the worker, the usual compiler still checks and preprocesses the text.
    """
    compiler = find_compiler("auto" if compiler_name == "naga" else compiler_name)
    plain = replace(options, optimize=False)
    named = run_cached(compiler, source, plain)
    final = run_cached(compiler, source, options) if options.optimize else named
    text = None
    if compiler_name == "naga":
        text = run_cached(compiler, source, replace(plain, preprocess=True)).data.decode()
    warnings = parse_warnings(named.log, source)
    if endless_loops(named.data):  # only now is a compile with line numbers worth its time
        loops = endless_loops(run_cached(compiler, source, replace(plain, debug=True)).data)
        warnings += tuple(
            diagnostic_at(source, loop.file or source.name, loop.line, loop.message, "warning")
            for loop in loops
        )
    return Compiled(final.data, reflect(named.data), warnings, named.data, text)
