"""Findings, diagnostics and errors as marks: messages that the editor shows at a line of a document."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import vkkit
from vkkit.checking.finding import finding_text
from vkkit.errors import Diagnostic
from vkkit.model.kernel import UNNAMED
from vkkit.workbench.inputs import Draft

_MOST_MARKS = 100
Mark = dict[str, Any]


def document_of(file: str | None, draft: Draft, line: int | None, quoted: str = "") -> str | None:
    """The name of the open document that a message means by `file`, or None if that is not known.

    Where several steps of a chain have no file, it is the one whose `line` reads as the compiler `quoted` it.
    """
    if file != UNNAMED or file in draft.texts:
        return file if file in draft.texts else None
    unnamed = [name for name in draft.texts if name.startswith("<")]
    lines = {name: draft.texts[name].split("\n")[(line or 1) - 1 :][:1] for name in unnamed}
    matching = [name for name in unnamed if [quoted] == [text.rstrip() for text in lines[name]]]
    return matching[0] if matching else unnamed[0] if len(unnamed) == 1 else None


def diagnostic_marks(diagnostics: Sequence[Diagnostic], draft: Draft) -> list[Mark]:
    return [
        _mark(d.severity, d.message, document_of(d.file, draft, d.line, d.source_line), d.line)
        for d in diagnostics[:_MOST_MARKS]
    ]


def finding_marks(findings: Sequence[vkkit.Finding], draft: Draft) -> list[Mark]:
    """A finding with two places, such as a race, has a second mark under the key "other"."""
    marks = []
    for found in findings[:_MOST_MARKS]:
        document = document_of(found.file, draft, found.line)
        other_document = document_of(found.other_file, draft, found.other_line)
        mark = _mark(found.kind, finding_text(found, with_line=not document), document, found.line)
        marks.append(mark | {"other": _mark(found.kind, found.message, other_document, found.other_line)})
    return marks


def problem_marks(error: Exception, draft: Draft) -> dict[str, Any]:
    """The kind of an error that kept a draft from running, and its marks."""
    if isinstance(error, vkkit.CompileError):
        return {"kind": "compile", "marks": diagnostic_marks(error.diagnostics, draft)}
    if isinstance(error, vkkit.StoppedError):
        return {"kind": "stopped", "marks": []}
    return {"kind": "error", "marks": [_mark("error", error_text(error))]}


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, vkkit.Error) else f"{type(error).__name__}: {error}"


def _mark(kind: str, message: str, document: str | None = None, line: int | None = None) -> Mark:
    return {"kind": kind, "message": message[:2000], "file": document, "line": line if document else None}
