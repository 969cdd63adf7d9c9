"""Naming a program's pipelines, while it waits."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import cache
from pathlib import PureWindowsPath

from vkkit.errors import Error
from vkkit.recording.pipelines import RecordedPipeline
from vkkit.recording.symbols import Embedded, embedded_modules, mapped_files
from vkkit.spirv.identity import HEADER_BYTES, carried_sources, unpatched

_NAMES_JOINED = 3


class PipelineNamer:
    """Names the pipelines of one run. It reads each library once, and compares each module once.

    The program's own debug name comes first, then a symbol that holds the module, then the file that the
    module says it was compiled from.
    """

    def __init__(self) -> None:
        self._modules_in = cache(embedded_modules)
        self._holders: dict[str, list[Embedded]] = {}  # by the module's digest

    def __call__(self, pid: int, pipeline: RecordedPipeline, spirv: bytes) -> RecordedPipeline:
        if pipeline.module not in self._holders:
            self._holders[pipeline.module] = self._holding(pid, spirv)
        holders = self._holders[pipeline.module]
        aliases = tuple(sorted({one.name for one in holders}, key=lambda name: (len(name), name)))
        name, origin = "", None
        if holders:
            files = ", ".join(dict.fromkeys(one.file.name for one in holders))
            symbols = ", ".join(sorted({one.symbol for one in holders}))
            name = joined(aliases)
            origin = (
                f"the symbols {symbols} in {files}, which hold equal code"
                if len(aliases) > 1
                else f"the symbol {symbols} in {files}"
            )
        elif file := _carried_file(spirv):
            name, origin = file.partition(".")[0], f"the file name {file} in its debug information"
        if pipeline.name:
            return replace(pipeline, origin="the program's debug name", aliases=aliases)
        if name and pipeline.entry_point != "main":
            name = f"{name}.{pipeline.entry_point}"
        return replace(pipeline, name=name, origin=origin, aliases=aliases)

    def _holding(self, pid: int, spirv: bytes) -> list[Embedded]:
        """The symbols that hold this module. If some hold it exactly, only those."""
        header = spirv[:HEADER_BYTES]
        alike = [one for file in mapped_files(pid) for one in self._modules_in(file).get(header, ())]
        codes: dict[bytes, list[Embedded]] = {}
        for one in alike:
            with contextlib.suppress(OSError):
                codes.setdefault(one.read(), []).append(one)
        return codes.get(spirv) or [one for code in codes if _patched(code, spirv) for one in codes[code]]


def _patched(original: bytes, spirv: bytes) -> bool:
    try:
        return unpatched(original) == unpatched(spirv)
    except Error:
        return False


def _carried_file(spirv: bytes) -> str:
    """The name of the module's main file. A compiler that was given text has only a stand-in for one."""
    try:
        files = [PureWindowsPath(source.file) for source in carried_sources(spirv)[:1]]
    except Error:
        return ""
    return next((file.name for file in files if file.suffix), "")


def joined(names: tuple[str, ...]) -> str:
    """One name for code that has several, which does not hide that it has."""
    more = [f"{len(names) - _NAMES_JOINED + 1} more"] if len(names) > _NAMES_JOINED else []
    return "|".join([*names[: _NAMES_JOINED - len(more)], *more])
