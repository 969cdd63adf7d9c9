"""From a compiler's log to diagnostics."""

from __future__ import annotations

import re
from dataclasses import replace

from vkkit.errors import Diagnostic
from vkkit.glsl.source import Source

_ENTRY = re.compile(r"(?P<file>.+?)(?::(?P<line>-?\d+))?: (?P<severity>error|warning): +(?P<message>.*)")
_NOISE = re.compile(r"\d+ (error|warning)s? .*generated\.|.*compilation terminated\s*|\s*")
_QUOTED_CHARACTERS = 400


def parse_log(log: str, source: Source) -> tuple[Diagnostic, ...]:
    """The log's messages, errors first. A line in no known form counts as an error, so nothing is hidden."""
    found = []
    for text in log.split("\n"):
        if _NOISE.fullmatch(text):
            continue
        entry = _ENTRY.fullmatch(text)
        if entry is None:
            found.append(Diagnostic(source.name, None, text.strip()))
            continue
        line = int(entry["line"]) if entry["line"] and int(entry["line"]) > 0 else None
        file = entry["file"] if line or entry["file"] in source.texts else source.name
        lines = source.texts.get(file, "").split("\n")
        quoted = lines[line - 1].rstrip()[:_QUOTED_CHARACTERS] if line and line <= len(lines) else ""
        message = entry["message"].strip().removeprefix("'' :").strip().replace(" for header name: ", ": ")
        found.append(Diagnostic(file, line, message, entry["severity"], quoted))
    return tuple(sorted(dict.fromkeys(found), key=lambda diagnostic: diagnostic.severity != "error"))


def parse_warnings(log: str, source: Source) -> tuple[Diagnostic, ...]:
    """The messages of a compile that succeeded, so all are warnings."""
    return tuple(replace(found, severity="warning") for found in parse_log(log, source))
