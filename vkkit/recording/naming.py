"""Naming a program's pipelines, while it waits."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import cache
from pathlib import PureWindowsPath

from vkkit.errors import Error
from vkkit.recording.pipelines import RecordedPipeline
from vkkit.recording.sources import ModuleSearch, Sources
from vkkit.recording.symbols import Embedded, embedded_modules, mapped_files
from vkkit.spirv.identity import HEADER_BYTES, carried_sources, is_patched

_NAMES_JOINED = 3


class PipelineNamer:
    """Names the pipelines of one run. It reads each library once, and compares each module once.

    The program's own debug name comes first, then a symbol that holds the module, then a source that compiles
    to it, and last the file that the module says it was compiled from.
    """

    def __init__(self, sources: Sources) -> None:
        self._modules_in = cache(embedded_modules)
        self._holders: dict[str, list[Embedded]] = {}  # by the module's digest
        self._by_source = SourceNamer(sources)

    def __call__(self, pid: int, pipeline: RecordedPipeline, spirv: bytes) -> RecordedPipeline:
        if pipeline.name:
            pipeline = replace(pipeline, origin="the program's debug name")
        if pipeline.module not in self._holders:
            self._holders[pipeline.module] = self._holding(pid, spirv)
        if holders := self._holders[pipeline.module]:
            symbols, files = sorted({one.symbol for one in holders}), {one.file.name: None for one in holders}
            origin = f"the symbol{'s' * (len(symbols) > 1)} {', '.join(symbols)} in {', '.join(files)}"
            return _named(pipeline, [one.name for one in holders], origin)
        pipeline = self._by_source(pipeline, spirv)
        if not pipeline.aliases and (file := _carried_file(spirv)):
            return _named(pipeline, [file.partition(".")[0]], f"the name {file} in its debug information")
        return pipeline

    def _holding(self, pid: int, spirv: bytes) -> list[Embedded]:
        """The symbols that hold this module. If some hold it exactly, only those."""
        header = spirv[:HEADER_BYTES]
        alike = [one for file in mapped_files(pid) for one in self._modules_in(file).get(header, ())]
        codes: dict[bytes, list[Embedded]] = {}
        for one in alike:
            with contextlib.suppress(OSError):
                codes.setdefault(one.read(), []).append(one)
        return codes.get(spirv) or [one for code in codes if is_patched(code, spirv) for one in codes[code]]


class SourceNamer:
    """Names a pipeline that has no name by the sources that are its module, or compile to it."""

    def __init__(self, sources: Sources) -> None:
        self._giving = cache(ModuleSearch(sources).giving)
        self._any = bool(sources.shaders)

    def __call__(self, pipeline: RecordedPipeline, spirv: bytes) -> RecordedPipeline:
        if pipeline.aliases or not (self._any and spirv) or not (found := self._giving(spirv)):
            return pipeline
        files = ", ".join({shader.file.name: None for shader in found})
        return _named(pipeline, [shader.name for shader in found], f"the source {files}")


def _named(pipeline: RecordedPipeline, names: list[str], origin: str) -> RecordedPipeline:
    """Code that has several names gets them all, as "a|b", since nothing tells which the program meant."""
    aliases = tuple(sorted(set(names), key=lambda name: (len(name), name)))
    if pipeline.name:
        return replace(pipeline, aliases=aliases)
    more = [f"{len(aliases) - _NAMES_JOINED + 1} more"] if len(aliases) > _NAMES_JOINED else []
    name = "|".join([*aliases[: _NAMES_JOINED - len(more)], *more])
    if pipeline.entry_point != "main":
        name += f".{pipeline.entry_point}"
    origin += ", which hold equal code" * (len(aliases) > 1)
    return replace(pipeline, name=name, origin=origin, aliases=aliases)


def _carried_file(spirv: bytes) -> str:
    """The name of the module's main file. A compiler that was given text has only a stand-in for one."""
    try:
        files = [PureWindowsPath(source.file) for source in carried_sources(spirv)[:1]]
    except Error:
        return ""
    return next((file.name for file in files if file.suffix), "")
