"""The notebook around a workbench: its path, the running cell, and that cell's outputs."""

from __future__ import annotations

import os
import traceback
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

from vkkit.background import claiming


def location() -> str:
    """The notebook's path when its kernel started, or the current folder if no front end tells."""
    shell: Any = get_ipython()
    from_vs_code = shell and shell.user_ns.get("__vsc_ipynb_file__")
    return os.environ.get("JPY_SESSION_NAME") or from_vs_code or os.getcwd()


def running_cell() -> tuple[str | None, str | None]:
    """The cell's id, and that of this execution of it."""
    shell: Any = get_ipython()
    request = getattr(shell, "parent_header", None) or {}
    return request.get("metadata", {}).get("cellId"), request.get("header", {}).get("msg_id")


@cache
def claim_while_cells_run() -> None:
    """From now on, run no background work during a cell, which may be timing something by its own clock."""
    shell: Any = get_ipython()
    if shell is None:
        return
    claim = ExitStack()

    def begin(*_: object) -> None:
        claim.enter_context(claiming(wait=True))

    shell.events.register("pre_run_cell", begin)
    shell.events.register("post_run_cell", lambda *_: claim.close())
    if any(frame.f_code.co_name == "run_cell_async" for frame, _ in traceback.walk_stack(None)):
        begin()


def holds_cell(notebook: str, cell: str) -> bool:
    """Whether a notebook is saved at that path, and has a cell with that id."""
    try:
        return f'"{cell}"'.encode() in Path(notebook).read_bytes()
    except OSError:
        return False


def show(bundle: dict[str, Any], display_id: str | None = None, update: bool = False) -> None:
    """Add an output to the running cell, or replace the one with `display_id`."""
    transient = {"display_id": display_id} if display_id else None
    publish_display_data(bundle, transient=transient, update=update)  # type: ignore[no-untyped-call]
