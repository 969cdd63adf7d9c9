"""The glslc program, for machines that have it and no libshaderc."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path

from vkkit.errors import SetupError
from vkkit.glsl.options import Options, Output, fingerprint_files
from vkkit.glsl.source import INCLUDE, Source

_PATIENCE_SECONDS = 120


class Glslc:
    name = "glslc"

    def __init__(self, program: str) -> None:
        self.location = program
        version = self._call(["--version"]).stdout.decode(errors="replace")
        self.fingerprint = version + fingerprint_files(Path(program))

    def _call(self, arguments: list[str], folder: str | None = None) -> subprocess.CompletedProcess[bytes]:
        try:
            command = [self.location, *arguments]
            return subprocess.run(command, cwd=folder, capture_output=True, timeout=_PATIENCE_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SetupError(f"cannot run {self.location}: {error}") from None

    def run(self, source: Source, options: Options) -> Output:
        """glslc reads only files, so it gets copies under numbered names, with includes to match."""
        originals = {f"vkkit-{i}.glsl": name for i, name in enumerate(source.texts)}
        copies = {name: copy for copy, name in originals.items()}

        def relinked(name: str) -> str:
            def link(directive: re.Match[str]) -> str:
                found = source.links.get((name, directive[1]))
                return directive[0].replace(directive[1], f'"{copies[found]}"') if found else directive[0]

            return INCLUDE.sub(link, source.texts[name])

        flags = {"-O": options.optimize, "-g": options.debug, "-E": options.preprocess}
        arguments = [
            *("-fshader-stage=compute", f"--target-env={options.target}"),
            *(flag for flag, wanted in flags.items() if wanted),
            *(f"-D{name}={value}" for name, value in options.defines),
            *options.flags,
            *(copies[source.name], "-o", "-"),
        ]
        with tempfile.TemporaryDirectory(prefix="vkkit-") as folder:
            for copy, name in originals.items():
                Path(folder, copy).write_bytes(relinked(name).encode())
            done = self._call(arguments, folder)
        log = done.stderr.decode(errors="replace")
        log = re.sub(r"vkkit-\d+\.glsl", lambda copy: originals.get(copy[0], copy[0]), log)
        if done.returncode < 0:
            log += f"\nglslc was ended by signal {-done.returncode}; is there a cycle of includes?"
        return Output(b"" if done.returncode else done.stdout, log)
