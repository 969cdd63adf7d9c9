"""The browser's requests about drafts: the tab History, copies, and keystrokes that never arrived."""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Container
from pathlib import Path
from typing import Any

from vkkit.errors import UsageError
from vkkit.results import tables
from vkkit.workbench import journal_folder
from vkkit.workbench.copies import includes_folder
from vkkit.workbench.document import label
from vkkit.workbench.edit_loop import EditLoop
from vkkit.workbench.editor import checked_text
from vkkit.workbench.inputs import Draft
from vkkit.workbench.journal import MAX_REVISIONS, Journal
from vkkit.workbench.tabs import history
from vkkit.workbench.tabs.tables import TABLE_SUFFIXES, tables_file

UNSAVED = 0  # in place of a revision's number: the text that was last typed in another workbench


class DraftRequests:
    """An argument `journal` names another workbench's journal. None stands for this one's."""

    def __init__(self, loop: EditLoop, path: Path, in_use: Container[Path]) -> None:
        self._loop, self._path, self._in_use = loop, path, in_use

    def _reading(self, journal: str | None) -> contextlib.AbstractContextManager[Journal]:
        return journal_folder.reading(journal) if journal else contextlib.nullcontext(self._loop.journal)

    def _draft(self, found: Journal, revision: int) -> Draft:
        return Draft(found.unsaved_texts(), {}) if revision == UNSAVED else found.draft(revision)

    def _notify(self, text: str, **more: Any) -> None:
        self._loop.channel.publish(notice={"text": text, **more})

    def journals(self) -> dict[str, Any]:
        return {"entries": [history.journal_row(entry) for entry in journal_folder.others(self._path)]}

    def revisions(self, newest: int, journal: str | None = None) -> dict[str, Any]:
        with self._reading(journal) as found:
            rows = [history.row(number, summary) for number, summary in found.summaries(newest).items()]
            if journal and found.unsaved_texts():
                rows.append({"revision": UNSAVED, "verdict": "draft", "when": "not saved", "findings": []})
        return {"rows": rows[::-1], "journal": journal, "limit": MAX_REVISIONS}

    def difference(self, revision: int, against: str, journal: str | None = None) -> list[tuple[str, str]]:
        """What a revision changed from the one before it, what has changed since, or all of its text."""
        with self._reading(journal) as found:
            draft = self._draft(found, revision)
            if against == "previous":
                return history.difference(found.draft_before(revision), draft)
        if against == "nothing":
            return history.whole_text(draft)
        with self._loop.lock:
            return history.difference(draft, self._loop.editor.draft)

    def table(self, suffix: str, journal: str | None = None) -> str:
        """Every revision's result, as a file of that type in base 64."""
        with self._reading(journal) as found:
            table, title = history.table(found.summaries()), found.owner.title
        if suffix not in TABLE_SUFFIXES:
            raise UsageError(
                f"the history's table is exported as {tables.listed(TABLE_SUFFIXES)}, not {suffix}"
            )
        return base64.b64encode(tables_file([table], suffix, {"kernel": title})).decode()

    def open(self, journal: str, revision: int) -> None:
        """Put the texts of another workbench's revision in the editor."""
        with self._reading(journal) as found:
            draft, shader = self._draft(found, revision), found.owner.shader
        with self._loop.changing() as editor:
            left = editor.take_texts(draft.texts, shader)
        unused = f" This shader does not use {tables.listed(left)}; History shows all its text." * bool(left)
        self._notify(f"The draft is open, and not yet saved. What it replaced is in History.{unused}")

    def prune(self, before: int) -> None:
        count = self._loop.journal.prune(before)
        self._notify(f"Deleted {count:,} revision{'s' * (count != 1)}.")

    def delete(self, journal: str) -> None:
        journal_folder.delete(journal, self._in_use)

    def recover(self, edits: list[dict[str, str]]) -> None:
        """Take text that an earlier page could not deliver. An edit's `base` is what it was typed over."""
        with self._loop.changing() as editor:
            texts = editor.draft.texts
            new = [edit for edit in edits if texts.get(edit["name"]) != edit["text"]]
            if not new:
                return
            labels = {name: document.label for name, document in editor.opened.items()}
            names = tables.listed(labels.get(edit["name"]) or label(edit["name"]) for edit in new)
            what = f"Your last changes to {names} had not reached the notebook's kernel."
            if all(texts.get(edit["name"]) == edit["base"] for edit in new):
                for edit in new:
                    editor.write(edit["name"], edit["text"])
                self._notify(f"{what} They are back.", revert=True)
            else:
                typed = {edit["name"]: checked_text(edit["text"]) for edit in new}
                revision = editor.keep_in_history("typed while the notebook's kernel was away", typed)
                self._notify(f"{what} They are in revision {revision}.", history={"revision": revision})

    def copy_path(self) -> str | None:
        """What the dialog Save offers: the last copy's path, from the notebook's folder if it is in there."""
        last: str | None = self._loop.journal.load_note("last_copy")
        return last and (os.path.relpath(last) if Path(last).is_relative_to(Path.cwd()) else last)

    def copy(self, path: str, replace: bool = False) -> list[str]:
        """Save a copy. If files are in the way and not to be replaced, it only returns their paths."""
        with self._loop.changing() as editor:
            copy = editor.plan_copy(path)
            if (lost := copy.in_the_way()) and not replace:
                return [os.path.relpath(place, copy.target.parent) for place in lost]
            revision = editor.save_copy(copy)
        folder = includes_folder(copy.target)
        beside = [os.path.relpath(place, copy.target.parent) for place in copy.files if place != copy.target]
        text = f"Saved {copy.target}" + f", with {tables.listed(beside)}" * bool(beside) + "."
        if any(place.is_relative_to(folder) for place in copy.files):
            text += f' It needs include_dirs="{folder.name}".'
        if revision is None:
            self._notify(text)
        else:
            self._notify(f"{text} What was there is revision {revision}.", history={"revision": revision})
        return []
