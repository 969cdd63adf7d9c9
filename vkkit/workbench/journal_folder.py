"""The folder of all journals: which of them belongs to a workbench, and what the others hold."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from vkkit.errors import FileError, NotFoundError
from vkkit.workbench import notebook
from vkkit.workbench.document import Document
from vkkit.workbench.inputs import Inputs
from vkkit.workbench.journal import Journal, Owner

# An id as notebooks store it. VS Code sends an address instead, which changes when cells are inserted.
_LASTING_CELL_ID = re.compile(r"[\w-]{1,64}")


@dataclass(frozen=True)
class JournalEntry:
    """What History lists of a journal."""

    name: str  # the file's, without its suffix
    owner: Owner
    time: float  # of the last change, in seconds since 1970
    unsaved: bool  # whether it holds typed text that is in no file
    empty: bool


def owner_of(inputs: Inputs, cell: str | None) -> Owner:
    return Owner(notebook.location(), _lasting(cell), inputs.shaders[0], inputs.given.name)


def _lasting(cell: str | None) -> str | None:
    return cell if cell and _LASTING_CELL_ID.fullmatch(cell) else None


def choose(inputs: Inputs, owner: Owner, in_use: Container[Path]) -> Path:
    """The path of the journal of that cell and shader, which does not exist yet if they have none.

    A cell with several workbenches on one shader has a journal for each, in the order of their numbers.
    """
    given = inputs.files({})
    documents = [Document(name, given[name]) for name in inputs.shaders]
    # With no cell to go by, and in format 1, the notebook stands for it, and a text for its own name.
    by_notebook = _digest(
        owner.notebook, *(part for d in documents for part in (d.name, d.text * (d.unsaved or not d.path)))
    )
    if owner.cell is None:
        return next(path for path in _numbered(by_notebook) if path not in in_use)
    # A cell may give other text for a file, which then is another shader than the file's.
    by_cell = _digest(
        owner.cell, owner.title + inputs.identity, *(d.name + d.text * d.unsaved for d in documents)
    )
    free = [entry for entry in _entries(f"{by_cell}-*") if _path(entry.name) not in in_use]
    for entry in sorted(free, key=lambda entry: entry.owner.notebook != owner.notebook):
        if _same_cell(entry.owner, owner):
            return _path(entry.name)
    new = next(path for path in _numbered(by_cell) if path not in in_use and not path.exists())
    for entry in _entries(f"{by_notebook}-*"):
        if not entry.owner.notebook:  # of format 1, so the first cell that asks gets it
            with contextlib.suppress(OSError):
                return _path(entry.name).rename(new)
    return new


def others(own: Path) -> list[JournalEntry]:
    """Every journal but `own` that holds anything, newest first."""
    found = [entry for entry in _entries("*") if entry.name != own.stem and not entry.empty]
    return sorted(found, key=lambda entry: -entry.time)


def left_behind(owner: Owner, own: Path, in_use: Container[Path], by_cell: bool) -> JournalEntry | None:
    """The newest unsaved draft in no open workbench, of that shader or, with `by_cell`, of that cell."""
    for entry in others(own):
        same_shader = (entry.owner.shader, entry.owner.title) == (owner.shader, owner.title)
        expected = same_shader or (by_cell and _same_cell(entry.owner, owner))
        if expected and entry.unsaved and _path(entry.name) not in in_use:
            return entry
    return None


def unsaved_titles(cell: str | None) -> set[str]:
    """The names of the shaders for which a cell of this notebook has a draft."""
    here = Owner(notebook.location(), _lasting(cell), "", "")
    return {
        entry.owner.title
        for entry in _entries("*")
        if entry.unsaved
        and (_same_cell(entry.owner, here) if here.cell else entry.owner.notebook == here.notebook)
    }


@contextlib.contextmanager
def reading(name: str) -> Iterator[Journal]:
    """Another workbench's journal, which is neither changed nor migrated."""
    with contextlib.closing(Journal(_existing(name), read_only=True)) as journal:
        yield journal


def delete(name: str, in_use: Container[Path]) -> None:
    path = _existing(name)
    if path in in_use:
        raise FileError("that history belongs to a workbench that is open; close it first")
    try:
        path.unlink()
    except OSError as error:
        raise FileError(f"cannot delete {path}: {error.strerror}") from None


def _same_cell(old: Owner, new: Owner) -> bool:
    """A copy of a notebook has the same ids, so another notebook counts only if the cell has left it."""
    if old.cell is None or old.cell != new.cell:
        return False
    return old.notebook == new.notebook or not notebook.holds_cell(old.notebook, old.cell)


def _entries(pattern: str) -> list[JournalEntry]:
    """The readable journals whose names match, in the order of their numbers."""
    found = []
    for path in sorted(_folder().glob(f"{pattern}.sqlite"), key=lambda path: (len(path.name), path.name)):
        with contextlib.suppress(FileError, NotFoundError, OSError), reading(path.stem) as journal:
            unsaved = bool(journal.unsaved_texts())
            found.append(JournalEntry(path.stem, journal.owner, path.stat().st_mtime, unsaved, journal.empty))
    return found


def _folder() -> Path:
    return platformdirs.user_state_path("vkkit") / "workbench"


def _path(name: str) -> Path:
    return _folder() / f"{name}.sqlite"


def _existing(name: str) -> Path:
    path = _path(name)
    if path.parent != _folder() or not path.is_file():
        raise NotFoundError(f"there is no history {name!r} any more")
    return path


def _numbered(digest: str) -> Iterator[Path]:
    return (_path(f"{digest}-{number}") for number in itertools.count())


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:24]
