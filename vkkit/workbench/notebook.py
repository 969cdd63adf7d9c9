"""The notebook around a workbench: the running cell, its outputs, and the path of the journal."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Container
from pathlib import Path
from typing import Any

import platformdirs
from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

from vkkit.workbench.document import Document
from vkkit.workbench.inputs import Inputs, document_name, steps_of


def running_cell() -> tuple[str | None, str | None]:
    """The cell's id, and that of this execution of it."""
    shell: Any = get_ipython()
    request = getattr(shell, "parent_header", None) or {}
    return request.get("metadata", {}).get("cellId"), request.get("header", {}).get("msg_id")


def show(bundle: dict[str, Any], display_id: str | None = None, update: bool = False) -> None:
    """Add an output to the running cell, or replace the one with `display_id`."""
    transient = {"display_id": display_id} if display_id else None
    publish_display_data(bundle, transient=transient, update=update)  # type: ignore[no-untyped-call]


def journal_path(inputs: Inputs, in_use: Container[Path]) -> Path:
    """A path that is the same for the same shaders in the same notebook, after any restart.

    A shader in a file is known by its path, whatever the file holds by then, and any other by its text.
    Workbenches that are open on one shader at once are numbered: each takes the first path not `in_use`.
    """
    shell: Any = get_ipython()
    from_vs_code = shell and shell.user_ns.get("__vsc_ipynb_file__")
    parts = [os.environ.get("JPY_SESSION_NAME") or from_vs_code or os.getcwd()]
    for step, kernel in steps_of(inputs.given).items():
        for name, text in list(kernel.files.items())[:1]:
            document = Document(document_name(step, name), text)
            parts += [document.name, text if document.unsaved or not document.path else ""]
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
    folder = platformdirs.user_state_path("vkkit") / "workbench"
    paths = (folder / f"{digest}-{number}.sqlite" for number in itertools.count())
    return next(path for path in paths if path not in in_use)
