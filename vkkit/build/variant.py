"""Variant: one SPIR-V module to be made from a shader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vkkit.glsl.options import TARGETS, Options

_TARGET = "--target-env="


@dataclass(frozen=True)
class Variant:
    """One SPIR-V module to be made from a shader: the file, and how to compile it.

    Attributes
    ----------
    name : str
        The name of the module's `.spv` file, and the stem of its C++ symbols.
    source : Path
        The shader's file.
    defines : mapping of str to str
        The text of each macro.
    flags : tuple of str
        Other arguments, as glslc spells them.
    requires : tuple of str
        GLSL extensions. The variant is skipped if the compiler lacks one.

    Examples
    --------
    >>> from pathlib import Path
    >>> vkkit.build.Variant("scale_f16", Path("scale.comp"), {"TYPE": "float16_t"}, ("-O",)).defines
    {'TYPE': 'float16_t'}
    """

    name: str
    source: Path
    defines: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()


def compile_options(variant: Variant) -> Options:
    """The variant's defines and flags as options. As with glslc, the last level and the last target count."""
    level, target, others = "-O0", Options.target, []
    for flag in variant.flags:
        if flag in ("-O", "-O0", "-Os"):
            level = flag
        elif flag.startswith(_TARGET):
            target = flag.removeprefix(_TARGET)
        elif flag != "-g":
            others.append(flag)
    # What Options has no field for is passed on to glslc.
    if level == "-Os":
        others.append(level)
    if target not in TARGETS:
        target, others = Options.target, [*others, _TARGET + target]
    defines = tuple(variant.defines.items())
    return Options(defines, target, level == "-O", "-g" in variant.flags, flags=tuple(others))


def split_defines(arguments: Iterable[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Split glslc's arguments into defines and other flags. `-DNAME` defines NAME as nothing."""
    defines, flags = {}, []
    for argument in arguments:
        if argument.startswith("-D"):
            name, _, value = argument[2:].partition("=")
            defines[name] = value
        else:
            flags.append(argument)
    return defines, tuple(flags)
