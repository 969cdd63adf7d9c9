"""From a folder and its optional TOML manifest to variants."""

from __future__ import annotations

import itertools
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vkkit.build.variant import Variant, split_defines
from vkkit.errors import FileError
from vkkit.glsl.source import read_text

DEFAULT_NAME = "shaders.toml"
FORMAT = 1
MAX_VARIANTS = 100_000

# The keys that each kind of table may have, and their types.
_SETTINGS = {"defines": dict, "flags": list, "requires": list}
_TOP = {"version": int, "include_dirs": list, "exclude": list, "shader": list, **_SETTINGS}
_SHADER = {"source": str, "name": str, "product": dict, **_SETTINGS}
_KINDS = {dict: "a table", list: "a list", str: "a string", int: "an integer"}
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w, ]*\))?", re.ASCII)
_NOT_IN_SYMBOL = re.compile(r"\W|^(?=\d)", re.ASCII)
_FORBIDDEN_FLAGS = re.compile(r"-(o|I|M|[ESc]$|mfmt)|[^-]|$")  # these would change what is read or written


@dataclass(frozen=True)
class Manifest:
    """The variants of a folder. `path` is None if it has no manifest file."""

    path: Path | None
    include_dirs: tuple[Path, ...]
    declared: tuple[Variant, ...]  # by its [[shader]] entries
    implied: tuple[Variant, ...]  # one for each file that the manifest does not mention


def shader_files(folder: Path) -> list[Path]:
    """The `.comp` files in a folder, except hidden ones, which editors and macOS create."""
    return sorted(folder.glob("[!.]*.comp"))


def read_manifest(folder: Path, path: Path | None) -> Manifest:
    """Read the manifest at `path`, or else the folder's own if it has one. Faults raise FileError."""
    if not folder.is_dir():
        raise FileError(f"{folder} is not a folder")
    if path is None and (folder / DEFAULT_NAME).exists():
        path = folder / DEFAULT_NAME
    try:
        return _manifest(folder, path, tomllib.loads(read_text(path)) if path else {})
    except RecursionError:
        raise FileError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise FileError(f"{path}: {error}") from None


def _manifest(folder: Path, path: Path | None, table: dict[str, Any]) -> Manifest:
    _require_shape(table, _TOP, "the manifest")
    if table.get("version", FORMAT) != FORMAT:
        raise ValueError(f"it has version {table['version']}, and this vkkit reads version {FORMAT}")
    common = _with_settings(Variant("", folder, flags=("-O",)), table, "the manifest")
    entries = (_variants(entry, folder, common) for entry in table.get("shader", ()))
    declared = tuple(itertools.islice(itertools.chain.from_iterable(entries), MAX_VARIANTS + 1))
    if len(declared) > MAX_VARIANTS:
        raise ValueError(f"it declares more than the limit of {MAX_VARIANTS:,} variants")
    mentioned = {variant.source for variant in declared}
    excluded = _strings(table, "exclude", "the manifest")
    implied = tuple(
        replace(common, name=_NOT_IN_SYMBOL.sub("_", source.stem), source=source)
        for source in shader_files(folder)
        if source not in mentioned and not any(map(source.match, excluded))
    )
    include_dirs = tuple(folder / name for name in _strings(table, "include_dirs", "the manifest"))
    return Manifest(path, include_dirs, declared, implied)


def _variants(entry: Any, folder: Path, common: Variant) -> Iterator[Variant]:
    """The variants of one [[shader]]. Settings add up: `common`'s, the entry's, then each choice's."""
    _require_shape(entry, _SHADER, "a [[shader]]")
    if "source" not in entry:
        raise ValueError("a [[shader]] has no source")
    where, source = f"the [[shader]] for {entry['source']}", folder / entry["source"]
    if not source.is_file():
        raise ValueError(f"there is no file {source}")
    axes = {axis: _choices(axis, given, where) for axis, given in entry.get("product", {}).items()}
    if math.prod(map(len, axes.values())) > MAX_VARIANTS:
        raise ValueError(f"{where} makes more than the limit of {MAX_VARIANTS:,} variants")
    combinations: list[tuple[dict[str, str], Variant]] = [({}, _with_settings(common, entry, where))]
    for axis, choices in axes.items():
        combinations = [
            ({**labels, axis: label}, _with_settings(variant, choice, f"product.{axis} of {where}"))
            for labels, variant in combinations
            for label, choice in choices
        ]
    for labels, variant in combinations:
        name = _name(entry.get("name"), source.stem, labels)
        yield replace(variant, name=_NOT_IN_SYMBOL.sub("_", name), source=source)


def _name(pattern: str | None, stem: str, labels: Mapping[str, str]) -> str:
    """The pattern with each {AXIS} replaced by its label. With no pattern, the stem and the labels."""

    def label(placeholder: re.Match[str]) -> str:
        if placeholder[1] not in labels:
            raise ValueError(f"the name {pattern!r} has {placeholder[0]}, which is not in its product")
        return labels[placeholder[1]]

    if pattern is None:
        return "_".join(filter(None, (stem, *labels.values())))
    return re.sub(r"\{([^{}]*)\}", label, pattern) or stem


def _choices(axis: str, given: Any, where: str) -> list[tuple[str, Any]]:
    """The label and the table of settings of each choice. A list holds values for the define `axis`."""
    where = f"product.{axis} of {where}"
    if not isinstance(given, list | dict) or not given:
        raise ValueError(f"{where} must be a list of values or a table of choices, and not empty")
    if isinstance(given, list):
        texts = [_define(axis, value, where) for value in given]
        return [(text, {"defines": {axis: text}}) for text in texts]
    for label, choice in given.items():
        _require_shape(choice, _SETTINGS, f"the choice {label!r} in {where}")
    return list(given.items())


def _with_settings(variant: Variant, table: Mapping[str, Any], where: str) -> Variant:
    """The variant with a table's defines, flags and requirements added. `where` names the table in errors."""
    from_flags, flags = split_defines(_strings(table, "flags", where))
    for flag in filter(_FORBIDDEN_FLAGS.match, flags):
        raise ValueError(f"{where} cannot have the flag {flag!r}. Folders to search go in include_dirs.")
    requires = _strings(table, "requires", where)
    for extension in requires:
        if not re.fullmatch(r"GL_\w+", extension, re.ASCII):
            raise ValueError(f"{where} requires {extension!r}; name a GLSL extension such as GL_EXT_bfloat16")
    given = {**from_flags, **table.get("defines", {})}
    defines = {**variant.defines, **{name: _define(name, value, where) for name, value in given.items()}}
    return replace(
        variant, defines=defines, flags=variant.flags + flags, requires=variant.requires + requires
    )


def _define(name: str, value: Any, where: str) -> str:
    """The text of a define's value, after checking it and its name."""
    if not _MACRO.fullmatch(name):
        raise ValueError(f"{name!r} in {where} cannot be the name of a define")
    text = str(int(value) if isinstance(value, bool) else value)
    if not isinstance(value, str | int | float) or not text.isprintable():
        raise ValueError(f"the define {name} in {where} must be a number or one line of text")
    return text


def _strings(table: Mapping[str, Any], key: str, where: str) -> tuple[str, ...]:
    found = tuple(table.get(key, ()))
    if not all(isinstance(item, str) for item in found):
        raise ValueError(f"{key} in {where} must be a list of strings")
    return found


def _require_shape(table: Any, shape: Mapping[str, type], where: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table")
    for key, value in table.items():
        if key not in shape:
            raise ValueError(f"{where} has the unknown key {key!r}. It takes: {', '.join(shape)}")
        if not isinstance(value, shape[key]):
            raise ValueError(f"{key} in {where} must be {_KINDS[shape[key]]}")
