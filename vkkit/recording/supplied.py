"""GLSL that the user supplies for one dispatch, or takes from its module, and the names that it gives."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike
from vkkit.glsl.source import INCLUDE, MAX_FILES, MAX_INCLUDE_DEPTH, MAX_SOURCE_BYTES
from vkkit.model.kernel import Kernel
from vkkit.spirv.identity import build_settings, carried_sources
from vkkit.spirv.interface import Array, Binding, Interface, Member, Pointer, Struct, Type

# What glslang writes before the text in SPIR-V 1.0, where it would hide the #version.
_PREAMBLE = re.compile(r"\A(?:// OpModuleProcessed .*\n)+#line 1\n")


def supplied_kernel(
    source: PathLike | None, spirv: bytes, target: str, settings: Mapping[str, Any]
) -> Kernel:
    """A kernel of a file, of text, or of the module's own text. It is compiled as the module seems to be."""
    code: dict[str, Any] = {"path": source}
    if source is None:
        code = {"source": _carried_text(spirv)}
    elif isinstance(source, str) and "\n" in source:
        code = {"source": source}
    elif not isinstance(source, str | os.PathLike):
        raise UsageError(f"with_source() takes a path or GLSL as text, not {type(source).__name__}")
    return Kernel(**code).replace(**build_settings(spirv) | {"target": target} | dict(settings))


def with_names(recorded: Interface, source: Interface) -> Interface:
    """The recorded interface, with the source's names. No binding is lost if the source lacks it."""
    declared = {(one.set, one.binding, one.kind): one for one in source.bindings}
    bindings = (_named(one, declared.get((one.set, one.binding, one.kind))) for one in recorded.bindings)
    pushed = source.push_constants or recorded.push_constants
    return replace(recorded, bindings=tuple(bindings), push_constants=pushed)


def _named(recorded: Binding, source: Binding | None) -> Binding:
    """The types stay the module's, since GLSL may declare views of a binding that it never uses."""
    if source is None:
        return recorded
    if not recorded.blocks:
        return replace(recorded, variables=source.variables)
    alike = {_unnamed(block.type): block for block in source.blocks}
    first, *others = (
        replace(alike.get(_unnamed(block.type), block), written=block.written) for block in recorded.blocks
    )
    # Of data_a and data_a_packed16, the plainer names the tensor, even if the code reads only the other.
    name = min((block.names[0] for block in source.blocks if block.names), key=len, default="")
    if len(members := first.type.members) == 1 and not members[0].offset:
        first = replace(first, type=replace(first.type, members=(replace(members[0], name=name),)))
    else:
        first = replace(first, instance=name)
    return replace(recorded, blocks=(first, *others))


def _unnamed(declared: Type) -> Type:
    match declared:
        case Struct():
            return Struct("", tuple(Member("", one.offset, _unnamed(one.type)) for one in declared.members))
        case Array():
            return replace(declared, element=_unnamed(declared.element))
        case Pointer():
            return Pointer(None)
    return declared


def _carried_text(spirv: bytes) -> str:
    """The module's GLSL as one text. No include is left, since a stranger's could name any of our files."""
    carried = carried_sources(spirv)
    if not carried or not carried[0].text:
        raise UsageError("this module carries no GLSL, as it was compiled without -g; give a path or text")
    texts = {PureWindowsPath(one.file).name: _PREAMBLE.sub("", one.text) for one in reversed(carried)}
    size = count = 0

    def expanded(name: str, within: tuple[str, ...]) -> str:
        nonlocal size, count
        if name in within:  # which only its include guard would have stopped
            return ""
        if name not in texts:
            return "#error The module does not carry a file that is included here."
        size, count = size + len(texts[name]), count + 1
        if size > MAX_SOURCE_BYTES or count > MAX_FILES or len(within) > MAX_INCLUDE_DEPTH:
            raise FileError(f"the module's GLSL has over {MAX_SOURCE_BYTES:,} bytes, or too many includes")

        def included(found: re.Match[str]) -> str:
            before = found.string[found.string.rfind("\n", 0, found.start()) + 1 : found.start()]
            if before.strip():  # it is in a comment
                return found[0].removeprefix("#")
            return expanded(PureWindowsPath(found[1][1:-1]).name, (*within, name)) + "\n"

        return INCLUDE.sub(included, texts[name])

    text = expanded(PureWindowsPath(carried[0].file).name, ())
    if INCLUDE.search(text):
        raise FileError("the module's GLSL has an #include that cannot be resolved within it")
    return text
