"""Findings, diagnostics and errors as marks: messages that the editor shows at a line of a document."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import vkkit
from vkkit.checking.finding import finding_text
from vkkit.errors import Diagnostic
from vkkit.workbench.inputs import Draft, document_name

_MOST_MARKS = 100
Mark = dict[str, Any]


def document_of(file: str | None, step: str | None, draft: Draft) -> str | None:
    """The name of the open document that is this step's `file`, or None if there is none."""
    names = (document_name(step or "", file), file) if file else ()  # a lone kernel's step is its own name
    return next((name for name in names if name in draft.texts), None)


def diagnostic_marks(diagnostics: Sequence[Diagnostic], draft: Draft) -> list[Mark]:
    """Steps that share a file have the same messages, which get one mark that names them all."""
    steps: dict[tuple[str, str, str | None, int | None], list[str | None]] = {}
    for one in diagnostics:
        document = document_of(one.file, one.step, draft)
        steps.setdefault((one.severity, one.message, document, one.line), []).append(one.step)
    return [
        _mark(severity, steps_prefix(names) + message, document, line)
        for (severity, message, document, line), names in list(steps.items())[:_MOST_MARKS]
    ]


def finding_marks(findings: Sequence[vkkit.Finding], draft: Draft) -> list[Mark]:
    """A finding with two places, such as a race, has a second mark under the key "other"."""
    marks = []
    for found in findings[:_MOST_MARKS]:
        document = document_of(found.file, found.step, draft)
        other_document = document_of(found.other_file, found.other_step or found.step, draft)
        mark = _mark(found.kind, finding_text(found, with_line=not document), document, found.line)
        marks.append(mark | {"other": _mark(found.kind, found.message, other_document, found.other_line)})
    return marks


def steps_prefix(steps: Iterable[str | None]) -> str:
    """Such as "step norm: " or "steps gate, up: ". It is empty outside a chain."""
    names = list(dict.fromkeys(filter(None, steps)))
    return f"step{'s' * (len(names) > 1)} {', '.join(names)}: " if names else ""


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
