"""The glslc program, for machines that have it and no libshaderc."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from vkkit.errors import FileError, SetupError
from vkkit.forks import delaying_forks
from vkkit.glsl.options import CompilerOutput, Options, fingerprint_files
from vkkit.glsl.source import INCLUDE, MAX_INCLUDE_DEPTH, NOT_FOUND, TOO_DEEP, Source
from vkkit.spirv.module import Instruction, Module, string_words

_TIMEOUT_SECONDS = 120
_TOO_DEEP_PREFIX = "vkkit-beyond-"  # starts the name of a copy that is included too deeply
_NO_FOLDER = "vkkit-unreadable/"  # hides an unreadable file, which glslc would find by an absolute path


class Glslc:
    name = "glslc"

    def __init__(self, program: str) -> None:
        self.location = program
        version = self._call(["--version"]).stdout.decode(errors="replace")
        self.fingerprint = version + fingerprint_files(Path(program))

    def _call(self, arguments: list[str], folder: str | None = None) -> subprocess.CompletedProcess[bytes]:
        try:
            command = [self.location, *arguments]
            with delaying_forks():  # a child would hold the pipes open
                return subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SetupError(f"cannot run {self.location}: {error}") from None

    def run(self, source: Source, options: Options) -> CompilerOutput:
        copies, originals = _numbered_copies(source)
        flags = {"-O": options.optimize, "-g": options.debug, "-E": options.preprocess}
        arguments = [
            *("-fshader-stage=compute", f"--target-env={options.target}"),
            *(flag for flag, wanted in flags.items() if wanted),
            *(f"-D{name}={value}" for name, value in options.defines),
            *options.flags,
            *(next(iter(copies)), "-o", "-"),
        ]
        try:
            with tempfile.TemporaryDirectory(prefix="vkkit-") as folder:
                for copy, text in copies.items():
                    Path(folder, copy).write_bytes(text.encode(errors="replace"))
                done = self._call(arguments, folder)
        except OSError as error:
            raise FileError(f"cannot write glslc's input to a temporary folder: {error}") from None
        log = done.stderr.decode(errors="replace").replace("Cannot find or open include file.", NOT_FOUND)
        log = log.replace(_NO_FOLDER, "")
        if too_deep := re.search(rf"{_TOO_DEEP_PREFIX}\d+\.glsl", log):
            log = f"{originals[too_deep[0]]}: error: {TOO_DEEP}"
        log = re.sub(r"vkkit-\d+\.glsl", lambda copy: originals.get(copy[0], copy[0]), log)
        if done.returncode < 0:
            log += f"\nglslc crashed (signal {-done.returncode})"
        if done.returncode or options.preprocess or not options.debug:
            return CompilerOutput(b"" if done.returncode else done.stdout, log)
        return CompilerOutput(_with_original_names(done.stdout, originals), log)


def _numbered_copies(source: Source) -> tuple[dict[str, str], dict[str, str]]:
    """The files to give to glslc, the main one first: the text of each, and the original name of each.

    glslc reads only from disk, and would follow a cycle of includes for ever. So a file gets one copy for
    each depth at which it is included, and a copy past the greatest depth holds only a syntax error.
    """
    names = {(source.name, 0): "vkkit-0.glsl"}
    pending = [*names]

    def relinked(name: str, depth: int) -> str:
        def link(directive: re.Match[str]) -> str:
            found = source.links.get((name, directive[1]))
            if found is None:
                if directive[1] not in source.unreadable:
                    return directive[0]
                return directive[0].replace(directive[1], f'"{_NO_FOLDER}{directive[1][1:-1]}"')
            place = found, depth + 1
            if place not in names:
                names[place] = (
                    f"{'vkkit-' if depth < MAX_INCLUDE_DEPTH else _TOO_DEEP_PREFIX}{len(names)}.glsl"
                )
                pending.append(place)
            return directive[0].replace(directive[1], f'"{names[place]}"')

        return "}{)(\n" if depth > MAX_INCLUDE_DEPTH else INCLUDE.sub(link, source.texts[name])

    texts = {names[place]: relinked(*place) for place in pending}
    return texts, {copy: name for (name, _), copy in names.items()}


def _with_original_names(spirv: bytes, originals: Mapping[str, str]) -> bytes:
    """Replace the copies' names in the module's debug information by the original files' names."""
    module = Module.parse(spirv)
    instructions = (
        Instruction("String", (found.words[0], *string_words(originals[found.text(1)])))
        if found.op == "String" and found.text(1) in originals
        else found
        for found in module.instructions
    )
    return bytes(Module(module.header, instructions))
