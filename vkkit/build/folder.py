"""build_folder: from a folder of shaders to SPIR-V that a C++ program links."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from vkkit.build import embedding
from vkkit.build.compiling import (
    CompiledVariant,
    Compilers,
    LoadedShader,
    compile_variant,
    digest,
    load_shader,
    merged_diagnostics,
)
from vkkit.build.manifest import Manifest, read_manifest, shader_files
from vkkit.build.outputs import OutputFiles
from vkkit.build.variant import Variant, compile_options
from vkkit.errors import CompileError, Diagnostic, FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.glsl.probes import PROBES, supports
from vkkit.version import VERSION

_MAIN = re.compile(r"\bvoid\s+main\b")


@dataclass(frozen=True)
class Build:
    """What `build_folder` did.

    Attributes
    ----------
    variants : tuple of str
        The names of all the variants that the header declares.
    compiled : tuple of str
        Those of them that were out of date, and so were compiled.
    skipped : mapping of str to list of str
        For each variant that was left out, the GLSL extensions that the compiler lacks.
    probes : mapping of str to bool
        Whether the compiler has each extension that it was asked for.
    written : tuple of Path
        The files whose contents changed.
    warnings : tuple of Diagnostic
        The compiler's warnings, each with the names of the variants that gave it.

    Examples
    --------
    >>> build = vkkit.build.build_folder(".", "built", "built/shaders.hpp", "built/shaders.cpp")
    >>> "scale" in build.variants, build.skipped
    (True, {})
    """

    variants: tuple[str, ...]
    compiled: tuple[str, ...]
    skipped: Mapping[str, list[str]]
    probes: Mapping[str, bool]
    written: tuple[Path, ...]
    warnings: tuple[Diagnostic, ...]

    def __repr__(self) -> str:
        skips = [
            f"skipped {name}: the compiler lacks {', '.join(lacks)}" for name, lacks in self.skipped.items()
        ]
        counts = {
            "compiled": len(self.compiled),
            "up to date": len(self.variants) - len(self.compiled),
            "skipped": len(self.skipped),
        }
        summary = "variants: " + ", ".join(f"{count:,} {what}" for what, count in counts.items())
        return "\n".join([*map(str, self.warnings), *skips, summary])


def build_folder(
    input_dir: PathLike,
    output_dir: PathLike,
    target_hpp: PathLike,
    target_cpp: PathLike,
    *,
    split: bool = False,
    manifest: PathLike | None = None,
    include_dirs: Iterable[PathLike] = (),
    glslc: str | None = None,
    debug: bool = False,
    push_structs: bool = False,
    clean: bool = True,
    jobs: int | None = None,
    stamp: PathLike | None = None,
) -> Build:
    """Compile every `*.comp` shader in a folder, and embed the SPIR-V in C++.

    Only what is out of date is compiled. If anything fails, no file changes.

    Parameters
    ----------
    input_dir : str or Path
        The folder of shaders.
    output_dir : str or Path
        The folder for each variant's `NAME.spv`.
    target_hpp, target_cpp : str or Path
        The header that declares `NAME_data` and `NAME_len`, and the translation unit that defines them.
    split : bool
        Give each shader a translation unit of its own, `SHADER.comp.cpp` in `output_dir`.
    manifest : str or Path, optional
        A TOML file of variants. By default it is `shaders.toml` in `input_dir`, if that exists.
    include_dirs : iterable of str or Path
        More folders to search for includes.
    glslc : str, optional
        A glslc program to compile with, in place of libshaderc.
    debug : bool
        Keep names, lines and source in the SPIR-V.
    push_structs : bool
        Declare a struct `NAME_push` in the header for each push-constant block.
    clean : bool
        Delete the outputs of variants that no longer exist.
    jobs : int, optional
        How many compiles run at a time. By default, one for each core.
    stamp : str or Path, optional
        A file to touch after each success. It gets one depfile, in place of one for each translation unit.

    Returns
    -------
    Build
        What was compiled, skipped and written.

    Raises
    ------
    CompileError
        A shader does not compile. It lists the errors of all shaders.
    FileError
        The manifest is wrong, there is no shader, or a file cannot be read or written.
    SetupError
        There is no compiler.
    UsageError
        `target_hpp` and `target_cpp` are the same file.

    Examples
    --------
    >>> build = vkkit.build.build_folder(".", "out", "out/shaders.hpp", "out/shaders.cpp")
    >>> vkkit.build.build_folder(".", "out", "out/shaders.hpp", "out/shaders.cpp")
    variants: 0 compiled, ... up to date, 0 skipped
    """
    folder, output, hpp, cpp = map(_absolute, (input_dir, output_dir, target_hpp, target_cpp))
    if hpp == cpp:
        raise UsageError(f"the header and the translation unit are both {hpp}")
    found = read_manifest(folder, None if manifest is None else _absolute(manifest))
    searched = [_absolute(path) for path in (*include_dirs, *found.include_dirs)]
    sources = dict.fromkeys(variant.source for variant in (*found.declared, *found.implied))
    shaders = {source: load_shader(source, folder, searched) for source in sources}
    variants = _variants_to_build(found, shaders, folder)
    if debug:
        variants = [replace(variant, flags=(*variant.flags, "-g")) for variant in variants]

    outputs = OutputFiles(output / f".{hpp.name}.json")
    builder = _Builder(
        {one.name: one for one in variants}, shaders, Compilers(glslc), outputs, output, push_structs
    )
    builder.compile(jobs or _cores())
    # The folder is an input too: its time changes when a shader is added.
    common_inputs = [folder, *filter(None, [found.path])]
    # Even a file that is excluded gets a unit, so that a build system can tell their names in advance.
    own_units = {source: output / f"{source.name}.cpp" for source in shader_files(folder)} if split else {}
    units: dict[Path, list[Path]] = {unit: [] for unit in (cpp, *own_units.values())}
    for source in shaders:
        units[own_units.get(source, cpp)].append(source)
    with outputs.replacing(clean) as written:
        builder.draft_modules(hpp)
        for unit, members in units.items():
            builder.draft_unit(unit, members)
        if stamp is not None:
            units = {_absolute(stamp): list(shaders)}
        for target, members in units.items():
            builder.draft_depfile(target, members, common_inputs)
    if stamp is not None:
        write_atomically(stamp, b"")
    compiled = tuple(builder.compiled)
    warnings = merged_diagnostics(builder.compiled)
    return Build(tuple(builder.built), compiled, builder.skipped, builder.probes, tuple(written), warnings)


def _absolute(path: PathLike) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _variants_to_build(
    manifest: Manifest, shaders: Mapping[Path, LoadedShader], folder: Path
) -> list[Variant]:
    """The variants in order of name, less any `.comp` file that another includes and that has no main."""
    included = {path for shader in shaders.values() for path in list(shader.paths.values())[1:]}
    implied = [
        variant
        for variant in manifest.implied
        if str(variant.source) not in included or _MAIN.search(shaders[variant.source].source.text)
    ]
    seen: dict[str, Variant] = {}
    for variant in (*manifest.declared, *implied):
        # Names that differ only in case would be one file on Windows and macOS.
        if (twin := seen.setdefault(variant.name.lower(), variant)) is not variant:
            sources = " and ".join(dict.fromkeys((twin.source.name, variant.source.name)))
            raise FileError(f"two variants of {sources} are named {variant.name}; name them in the manifest")
    if not seen:
        raise FileError(f"{folder} has no *.comp shader")
    return sorted(seen.values(), key=lambda variant: variant.name)


@dataclass
class _Builder:
    """The state of one build: it finds what is out of date, compiles that, and drafts the output files."""

    built: dict[str, Variant]  # by name; a variant that is skipped leaves it
    shaders: Mapping[Path, LoadedShader]
    compilers: Compilers
    outputs: OutputFiles
    folder: Path
    push_structs: bool
    skipped: dict[str, list[str]] = field(default_factory=dict)
    compiled: dict[str, CompiledVariant] = field(default_factory=dict)

    def __post_init__(self) -> None:
        required = sorted({extension for variant in self.built.values() for extension in variant.requires})
        self.probes = {extension: self._probe(extension) for extension in (*PROBES, *required)}
        self._keys = {name: self._key(variant) for name, variant in self.built.items()}

    def _probe(self, extension: str) -> bool:
        """Whether the compiler has the extension. The answer is recorded for the next build."""
        key = digest(self.compilers.default.fingerprint, extension)
        known = self.outputs.recall(key)
        supported = supports(self.compilers.default, extension) if known is None else bool(known)
        self.outputs.note(key, supported)
        return supported

    def _key(self, variant: Variant) -> str:
        """A digest of everything that decides the variant's outputs."""
        options, shader = compile_options(variant), self.shaders[variant.source]
        fingerprint = self.compilers.for_options(options).fingerprint
        return digest(VERSION, fingerprint, shader.digest, variant.name, options, self.push_structs)

    def _spv_path(self, name: str) -> Path:
        return self.folder / f"{name}.spv"

    def _skip_if_lacking(self, name: str, extensions: Iterable[str]) -> bool:
        """Skip the variant and return True, if a probe found that one of the extensions is missing."""
        lacking = [extension for extension in extensions if self.probes.get(extension) is False]
        if lacking:
            self.skipped[name] = list(dict.fromkeys(lacking))
            del self.built[name]
        return bool(lacking)

    def compile(self, jobs: int) -> None:
        """Compile the variants that are out of date. Raises CompileError with the errors of all."""

        def work(variant: Variant) -> CompiledVariant:
            return compile_variant(variant, self.shaders[variant.source], self.compilers, self.push_structs)

        stale = [
            variant
            for name, variant in list(self.built.items())
            if not self._skip_if_lacking(name, variant.requires)
            and not self.outputs.keep(self._spv_path(name), self._keys[name])
        ]
        # Threads are enough, since both compilers work outside Python's lock.
        with ThreadPoolExecutor(jobs) as pool:
            for variant, result in zip(stale, pool.map(work, stale), strict=True):
                if not self._skip_if_lacking(variant.name, result.unknown_extensions):
                    self.compiled[variant.name] = result
        if not all(result.spirv for result in self.compiled.values()):
            raise CompileError(merged_diagnostics(self.compiled))

    def _draft_text(self, path: Path, key: str, chunks: Iterable[str]) -> None:
        if not self.outputs.keep(path, key):
            self.outputs.draft(path, key, map(os.fsencode, chunks))

    def draft_modules(self, hpp: Path) -> None:
        """Draft the `.spv` files, and the header that declares them."""
        structs = []
        for name in self.built:
            key, result = self._keys[name], self.compiled.get(name)
            if result:
                self.outputs.draft(self._spv_path(name), key, [result.spirv])
            if struct := result.struct if result else self.outputs.recall(key):
                self.outputs.note(key, struct)
                structs.append(struct)
        key = digest(VERSION, self.probes, list(self.built), structs)
        self._draft_text(hpp, key, embedding.header(self.probes, self.built, structs))

    def draft_unit(self, path: Path, sources: Iterable[Path]) -> None:
        """Draft a translation unit with all the variants of these shaders."""

        def spirv(name: str) -> bytes:
            return self.compiled[name].spirv if name in self.compiled else self._spv_path(name).read_bytes()

        wanted = set(map(str, sources))
        names = [name for name, variant in self.built.items() if str(variant.source) in wanted]
        text = embedding.translation_unit((name, spirv(name)) for name in names)
        self._draft_text(path, digest(VERSION, [self._keys[name] for name in names]), text)

    def draft_depfile(self, target: Path, sources: Iterable[Path], common: Iterable[Path]) -> None:
        """Draft `TARGET.d`, which lists these shaders, their includes and the `common` inputs."""
        files = [path for source in sources for path in self.shaders[source].paths.values()]
        inputs = [*map(str, common), *files]
        path = target.with_name(target.name + ".d")
        self._draft_text(path, digest(str(target), inputs), embedding.depfile(target, inputs))
