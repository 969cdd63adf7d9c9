"""From a compiler's log to diagnostics."""

from __future__ import annotations

import re
from dataclasses import replace

from vkkit.errors import Diagnostic
from vkkit.glsl.source import Source

_ENTRY = re.compile(r"(?P<file>.+?)(?::(?P<line>-?\d+))?: (?P<severity>error|warning): +(?P<message>.*)")
_NOISE = re.compile(r"\d+ (error|warning)s? .*generated\.|.*compilation terminated\s*|\s*")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_WANTS_SEMICOLON = re.compile(r"syntax error, unexpected (?P<token>\w+), expecting .*SEMICOLON.*")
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
        message = entry["message"].strip().removeprefix("'' :").strip().replace(" for header name: ", ": ")
        if line and (unended := _line_without_semicolon(message, source.texts.get(file, ""), line)):
            line, message = unended, f"expected ';' at the end of this line (line {line}: {message})"
        found.append(diagnostic_at(source, file, line, message, entry["severity"]))
    return tuple(sorted(dict.fromkeys(found), key=lambda diagnostic: diagnostic.severity != "error"))


def diagnostic_at(source: Source, file: str, line: int | None, message: str, severity: str) -> Diagnostic:
    """A diagnostic that quotes its line."""
    lines = source.texts.get(file, "").split("\n")
    quoted = lines[line - 1].rstrip()[:_QUOTED_CHARACTERS] if line and line <= len(lines) else ""
    return Diagnostic(file, line, message, severity, quoted)


def _line_without_semicolon(message: str, text: str, line: int) -> int | None:
    """The earlier line that lacks a semicolon, if that is what the error at `line` means.

    The compiler notices only at the next token, and gives no column. So `line` must begin with the token
    that the message names, and the code before it must be a statement that could end there.
    """
    wanted = _WANTS_SEMICOLON.fullmatch(message)
    lines = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text).split("\n") if wanted else []
    first = re.match(r"\s*(\w+|\})", "".join(lines[line - 1 : line]))
    if wanted is None or first is None:
        return None
    token = "RIGHT_BRACE" if first[1] == "}" else first[1].upper()
    if wanted["token"] not in (token, first[1].isidentifier() and "IDENTIFIER"):
        return None
    before = "\n".join("" if code.lstrip().startswith("#") else code for code in lines[: line - 1]).rstrip()
    ends = r"[\w)\]]|\+\+|--" + r"|\}" * message.endswith("IDENTIFIER")  # the last ends a struct or block
    if not re.search(f"({ends})$", before[-2:]) or _awaits_statement(before):
        return None
    return before.count("\n") + 1


def _awaits_statement(code: str) -> bool:
    """Whether the code ends in the like of `else` or `if (...)`."""
    if not code.endswith(")"):
        return bool(re.search(r"\b(else|do)$", code[-5:]))
    depth = 0
    for at in reversed(range(len(code))):
        depth += {")": 1, "(": -1}.get(code[at], 0)
        if depth == 0:
            return bool(re.search(r"\b(if|for|while|layout)$", code[:at].rstrip()[-7:]))
    return False


def parse_warnings(log: str, source: Source) -> tuple[Diagnostic, ...]:
    """The messages of a compile that succeeded, so all are warnings."""
    return tuple(replace(found, severity="warning") for found in parse_log(log, source))
