"""Where a workbench stands: in which notebook and cell, and so where its journal is."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any

import platformdirs
from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

from vkkit.workbench.document import Document
from vkkit.workbench.subject import Subject, document_name


def running_cell() -> tuple[str | None, str | None]:
    """The cell's id, and that of this execution of it."""
    shell: Any = get_ipython()
    request = getattr(shell, "parent_header", None) or {}
    return request.get("metadata", {}).get("cellId"), request.get("header", {}).get("msg_id")


def show(bundle: dict[str, Any], place: str | None = None, update: bool = False) -> None:
    """Add an output to the running cell, or replace the one at `place`."""
    transient = {"display_id": place} if place else None
    publish_display_data(bundle, transient=transient, update=update)  # type: ignore[no-untyped-call]


def identity(subject: Subject) -> str:
    """The same for the same shaders in the same notebook, from one session to the next.

    A shader that is its file goes by its path, whatever the file holds by then. Any other goes by its text.
    """
    shell: Any = get_ipython()
    from_vs_code = shell and shell.user_ns.get("__vsc_ipynb_file__")
    parts = [os.environ.get("JPY_SESSION_NAME") or from_vs_code or os.getcwd()]
    for step, kernel in subject.steps.items():
        for name, text in list(kernel.files.items())[:1]:
            document = Document(document_name(step, name), text)
            parts += [document.name, text if document.unsaved or not document.path else ""]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def journal_path(identity: str, rank: int) -> Path:
    """`rank` tells apart the workbenches that are open on one shader at once."""
    return platformdirs.user_state_path("vkkit") / "workbench" / f"{identity}-{rank}.sqlite"
