"""Learning a checkout's variants from its own vulkan-shaders-gen.

The generator calls the program given as `--glslc` once for each variant. It gets a stand-in that writes
its arguments where the SPIR-V should go: tools/glslc_stand_in.c.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vkkit import cache
from vkkit.build.variant import Variant, split_defines
from vkkit.errors import FileError, SetupError
from vkkit.files import read_bytes
from vkkit.native import BUILT

PROGRAM = "vulkan-shaders-gen"
_MAX_PROGRAM_BYTES = 256 << 20
_TIMEOUT_SECONDS = 120
_CACHE_VERSION = 1

_SUFFIX = ".exe" if sys.platform == "win32" else ""
_STAND_IN = BUILT / f"glslc_stand_in{_SUFFIX}"
# Relative, because older generators join them into a shell command without quotes.
_ARGUMENTS = {
    "--glslc": os.path.join(".", f"glslc{_SUFFIX}"),
    "--input-dir": ".",
    "--output-dir": "calls",
    "--target-hpp": "out.hpp",
}

# Where CMake leaves the program in a build folder: today, and before it became an external project.
_PLACES = (".", "Release", "RelWithDebInfo", "MinSizeRel", "Debug", "bin", "bin/*")


def find_generator(checkout: Path, build: Path | None) -> Path | None:
    """The newest built generator in the build folder that is named, or else in the checkout."""
    if build is not None and build.is_file():
        return build.absolute()
    root, builds = (checkout, ("*", "out/build/*")) if build is None else (build.absolute(), (".",))
    patterns = (f"{folder}/{place}/{PROGRAM}{_SUFFIX}" for folder in builds for place in _PLACES)
    found = [path for pattern in patterns for path in root.glob(pattern) if path.is_file()]
    if build is not None and not found:
        raise FileError(f"there is no built {PROGRAM} in {build}")
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def list_variants(generator: Path, shaders: Path) -> dict[str, Variant]:
    """The variants by name. The list is cached until the generator or the set of shader files changes."""
    sources = sorted(path.name for path in shaders.glob("*.comp"))
    identity = repr((_CACHE_VERSION, sources)).encode() + read_bytes(generator, _MAX_PROGRAM_BYTES)
    key = hashlib.sha256(identity).hexdigest()
    if (recorded := cache.load("ggml", key)) is None:
        recorded = json.dumps(_record(generator, sources)).encode()
        cache.store("ggml", key, recorded)
    calls = json.loads(recorded)
    return {name: _variant(name, arguments, shaders) for name, arguments in sorted(calls.items())}


def _record(generator: Path, sources: list[str]) -> dict[str, list[str]]:
    """Run the generator, and return glslc's arguments for each variant."""
    if not _STAND_IN.exists():
        raise SetupError(
            f"listing ggml's variants needs {_STAND_IN}, which is built with the wheel: install vkkit again, "
            "or in a clone run tools/build_layer.py."
        )
    with tempfile.TemporaryDirectory(prefix="vkkit-") as name:
        folder = Path(name)
        (folder / "calls").mkdir()
        shutil.copyfile(_STAND_IN, folder / f"glslc{_SUFFIX}").chmod(0o700)
        # An older generator compiles all at once. Today's writes only the header, unless given a source.
        _run(generator, folder, "--target-cpp", "out.cpp", "--no-clean")
        if not any((folder / "calls").iterdir()):

            def record(source: str) -> None:
                _run(generator, folder, "--source", source, "--target-cpp", f"{source}.cpp")

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(record, sources))
        calls = {path.stem: path.read_text().split("\0")[:-1] for path in (folder / "calls").glob("*.spv")}
    if not calls:
        raise SetupError(f"{generator} compiled no shader. Is it the generator of this checkout?")
    return calls


def _run(generator: Path, folder: Path, *more: str) -> None:
    command = [str(generator), *(word for pair in _ARGUMENTS.items() for word in pair), *more]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"cannot run {generator}: {error}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-2000:]
        raise SetupError(f"{generator} ended with status {done.returncode}: {said}")


def _variant(name: str, arguments: list[str], shaders: Path) -> Variant:
    defines, rest = split_defines(arguments)
    words = [word for before, word in zip(("", *rest), rest, strict=False) if before not in ("-o", "-MF")]
    source = next(word for word in words if word.endswith(".comp"))
    not_flags = (source, "", "-o", "-MD", "-MF", "-fshader-stage=compute")
    flags = tuple(word for word in words if word not in not_flags)
    return Variant(name, shaders / Path(source).name, defines, flags)
