"""Variant: one SPIR-V module to be made from a shader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vkkit.glsl.options import TARGETS, Options

_TARGET = "--target-env="


@dataclass(frozen=True)
class Variant:
    name: str
    source: Path
    defines: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()  # as glslc spells them
    requires: tuple[str, ...] = ()  # GLSL extensions

    @property
    def _options(self) -> Options:
        """As with glslc, the last of two flags of a kind counts."""
        levels = [flag for flag in self.flags if flag in ("-O", "-O0", "-Os")]
        targets = [flag.removeprefix(_TARGET) for flag in self.flags if flag.startswith(_TARGET)]
        level, target = ["-O0", *levels][-1], [Options.target, *targets][-1]
        others = [flag for flag in self.flags if flag not in (*levels, "-g") and not flag.startswith(_TARGET)]
        if level == "-Os":
            others.append(level)
        if target not in TARGETS:
            target, others = Options.target, [*others, _TARGET + target]
        defines = tuple(self.defines.items())
        return Options(defines, target, level == "-O", "-g" in self.flags, flags=tuple(others))


def compile_options(variant: Variant) -> Options:
    """The compiler options that the variant's defines and flags stand for."""
    return variant._options


def split_defines(arguments: Iterable[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """glslc's arguments as its defines and the rest. `-DNAME` defines NAME as nothing."""
    defines, flags = {}, []
    for argument in arguments:
        if argument.startswith("-D"):
            name, _, value = argument[2:].partition("=")
            defines[name] = value
        else:
            flags.append(argument)
    return defines, tuple(flags)
