"""A replacement as one file for an engine's source tree, with all that the host must set for it."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from vkkit.glsl.source import INCLUDE, Source
from vkkit.model.kernel import is_binary, source_of
from vkkit.patching.expressions import written
from vkkit.patching.replacement import Replacement, SwapRule
from vkkit.spirv.reflect import reflect

_VERSION = re.compile(r"^[ \t]*#[ \t]*version\b.*\n", re.MULTILINE)
_GUARDED = re.compile(r"(?:\s|//.*\n)*#ifndef (\w+)\s*\n#define \1\b")
_CONDITIONAL = re.compile(r"\s*#\s*(if|endif)")


def _inlined(
    source: Source, name: str, around: tuple[str, ...], done: set[str], conditional: bool
) -> Iterator[str]:
    """The file's lines with its includes in their places. `done` has the guarded files that are surely in."""
    depth = -bool(_GUARDED.match(source.texts[name]))
    for line in source.texts[name].splitlines():
        if found := _CONDITIONAL.match(line):
            depth += 1 if found[1] == "if" else -1
        spelled = INCLUDE.match(line.lstrip())
        target = spelled and source.links.get((name, spelled[1]))
        if not target:
            yield line
        elif target not in (*around, name) and target not in done:
            if not (conditional or depth > 0) and _GUARDED.match(source.texts[target]):
                done.add(target)
            yield from _inlined(source, target, (*around, name), done, conditional or depth > 0)


def _host_settings(replacement: Replacement, rule: SwapRule) -> Iterator[str]:
    interface = reflect(replacement.modules[rule.module])
    pushed = replacement.push_names(rule)
    named = {one.id: f" ({one.name})" for one in interface.constants if one.name}
    conditions = " and ".join(written(condition, pushed, nested=True) for condition in rule.conditions)
    yield f"Where {conditions}:" if conditions else "For every dispatch:"
    yield f"- workgroups: {', '.join(written(count, pushed) for count in rule.groups)}"
    for number, value in rule.constants:
        yield f"- specialization constant {number}{named.get(number, '')}: {written(value, pushed)}"
    if rule.subgroup_size or rule.full_subgroups:
        yield f"- subgroups: size {rule.subgroup_size or 'any'}{', full' * rule.full_subgroups}"


def _notes(replacement: Replacement, rules: list[SwapRule], ahead: Sequence[str]) -> str:
    kernel, target = replacement.kernel, replacement.target
    constants = ", ".join(f"{number}={int.from_bytes(bits, 'little')}" for number, bits in target.constants)
    lines = [
        f"In place of {target.name}" + (f", where its constants are {constants}." if constants else "."),
        "The bindings and the push constants stay as they are. `groups` is the original's grid.",
        f"Robust buffer access: {'on' if kernel.robust else 'not needed'}.",
    ]
    if kernel.float_controls:
        lines.append(f"Add these float controls to the SPIR-V: {', '.join(kernel.float_controls)}.")
    if ahead:
        lines.append(f"These go first, so use this one only where they do not hold: {', '.join(ahead)}.")
    settings = [line for rule in rules for line in _host_settings(replacement, rule)]
    if any(sign in line for line in settings for sign in "/%"):
        lines.append("The arithmetic is Python's, not C's: // and % round down, and / gives a fraction.")
    lines += settings
    # A name comes from the program, so it must not end the comment, by a line break or by a backslash.
    plain = (" ".join(line.replace("\\", "/").split()) for line in lines)
    return "\n".join(
        textwrap.fill(line, 110, initial_indent="// ", subsequent_indent="//     ") for line in plain
    )


def _text(replacement: Replacement, module: str, ahead: Sequence[str]) -> str:
    """`ahead` names the files of the replacements that go before this one."""
    kernel = replacement.kernel
    rules = [rule for rule in replacement.rules if rule.module == module]
    notes = _notes(replacement, rules, ahead)
    if is_binary(kernel):
        return f"// Its own shader, with other settings.\n{notes}\n"
    source = source_of(kernel)
    text = "\n".join(_inlined(source, source.name, (), set(), False)) + "\n"
    command = f"// glslc --target-env={kernel.target}{' -O' if kernel.optimize else ''}"
    defines = "".join(f"#define {name} {value}\n" for name, value in rules[0].defines)
    at = version.end() if (version := _VERSION.search(text)) else 0
    return f"{text[:at]}{notes}\n{command}\n{defines}{text[at:]}"


def exported(replacements: Sequence[Replacement]) -> Iterator[tuple[str, str]]:
    """The name and the text of a file for each module of each replacement."""
    counts, files = Counter[str](), []
    for position, one in enumerate(replacements):
        stem = re.sub(r"[^\w-]+", "_", Path(one.target.name).name)[:100] or "shader"
        for module in one.modules:
            counts[stem] += 1
            number = f".{counts[stem]}" if counts[stem] > 1 else ""
            files.append(
                (position, one, module, stem + number + (".txt" if is_binary(one.kernel) else ".comp"))
            )
    for position, one, module, name in files:
        ahead = [later for at, other, _, later in files if at > position and other.is_for(one.target)]
        yield name, _text(one, module, ahead)
