"""The editor's documents and settings. Whatever replaces an edit first puts that edit in the history."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike
from vkkit.glsl.source import MAX_SOURCE_BYTES, normalised
from vkkit.model.kernel import UNNAMED
from vkkit.workbench.copies import ShaderCopy
from vkkit.workbench.document import Document, label, of_library
from vkkit.workbench.inputs import Draft, Inputs
from vkkit.workbench.journal import Journal, Summary


class Editor:
    """The present draft. It is not safe between threads, so callers hold the lock of the `EditLoop`.

    Only what the user did on the page is stored for the notebook's next kernel. Cells will run again, and
    each must then find what it found the first time.
    """

    def __init__(self, inputs: Inputs, journal: Journal) -> None:
        self._inputs, self._journal, self._fingerprint = inputs, journal, inputs.fingerprint
        # Every document that was ever needed, by name.
        self.opened = {name: Document(name, text) for name, text in inputs.files({}).items()}
        self._needed = list(self.opened)  # the names of the shaders, and of what they now include
        if UNNAMED in self.opened and inputs.given.name != UNNAMED:
            self.opened[UNNAMED].label = inputs.given.name
        self.settings: dict[str, Any] = {}
        self._moved: dict[str, Any] = {}  # the settings that were made on the page
        self._stored_texts = journal.unsaved_texts()  # as this editor last read or wrote them
        self.resumed = self._resume()  # whether changes came back from the journal

    def _resume(self) -> bool:
        stored = self._journal.load_note("draft")
        if stored is None:
            return False
        given = self.draft
        for name, edit in stored["edits"].items():
            document = self._document(name, edit["saved"])
            document.conflict = edit["conflict"] or document.saved != edit["saved"]
            document.change(edit["text"])
        # If the call of `edit` has changed, stored settings would hide that change.
        if stored["origin"] == self._fingerprint:
            self.settings, self._moved = stored["settings"], dict(stored["settings"])
        self.open_includes()
        return self.draft != given

    def store_draft(self, before: Draft) -> None:
        """Write what was typed to the journal, and the settings that the page has changed since `before`."""
        for key in {*before.settings, *self.settings}:
            if key not in self.settings:
                self._moved.pop(key, None)
            elif self.settings[key] != before.settings.get(key):
                self._moved[key] = self.settings[key]
        edits = {
            name: {"text": document.typed, "saved": document.saved, "conflict": document.conflict}
            for name, document in self.opened.items()
            if document.typed is not None
        }
        stored = {"origin": self._fingerprint, "settings": self._moved, "edits": edits}
        if (found := self._journal.unsaved_texts()) and found != self._stored_texts:
            self.keep_in_history("typed while this cell was also open in another kernel", found)
        self._journal.save_note("draft", stored)
        self._stored_texts = self._journal.unsaved_texts()

    @property
    def documents(self) -> list[Document]:
        """The main shader, then the others. One that is no longer included stays while it is unsaved."""
        left = [name for name, document in self.opened.items() if document.unsaved]
        return [self.opened[name] for name in dict.fromkeys([*self._needed, *left])]

    @property
    def draft(self) -> Draft:
        return Draft({document.name: document.text for document in self.documents}, dict(self.settings))

    @property
    def missing(self) -> list[dict[str, Any]]:
        """For the page, each document whose file has been deleted or renamed."""
        return [
            {"name": name, "unsaved": found.unsaved, "include": name not in self._inputs.shaders}
            for name, found in self.opened.items()
            if found.missing
        ]

    def _document(self, name: str, last_saved: str | None) -> Document:
        """The open document, or a new one for a name that was stored, whose file may be gone by now."""
        if name not in self.opened:
            self.opened[name] = Document.remembered(name, last_saved)
        return self.opened[name]

    def _overlay(self) -> dict[str, str]:
        """The texts that are read in place of files. An unedited include is looked up on disk each time."""
        given = self._inputs.given_texts
        return {name: found.text for name, found in self.opened.items() if found.unsaved or name in given}

    def open_includes(self) -> bool:
        """Open the files that the texts now include. Returns whether that list has changed."""
        before = self._needed
        with contextlib.suppress(FileError):  # the compiler meets the same file, and its error is shown
            found = self._inputs.files(self._overlay())
            for name in found.keys() - self.opened.keys():
                self.opened[name] = Document(name, found[name])
            self._needed = list(found)
        return self._needed != before

    def poll(self) -> bool:
        """Take up changes on disk. Returns whether any file has changed."""
        changed = [document.poll() for document in self.opened.values()]
        if any(changed):
            self.open_includes()
        return any(changed)

    def write(self, name: str, text: str, reloads: int | None = None, base: str | None = None) -> int | None:
        """Take text that was typed over `base`.

        Another page or a cell may have changed the document meanwhile, unseen by whoever typed. Then this
        returns the revision that has the text which it replaces.
        """
        document, text, revision = self._document(name, None), checked_text(text), None
        if base is not None and document.text not in (checked_text(base), text):
            revision = self.keep_in_history("replaced by text that was typed at the same time")
        document.change(text, reloads)
        return revision

    def replace_source(self, text: str) -> int | None:
        """Set the main shader from a cell. If that replaces typed text, returns the revision that has it."""
        main, text, revision = self.documents[0], checked_text(text), None
        if main.typed == main.text != text:
            revision = self.keep_in_history("replaced from a cell")
        main.change_from_cell(text)
        self.store_draft(self.draft)
        return revision

    def keep_in_history(self, why: str, texts: Mapping[str, str] | None = None) -> int:
        """Put the draft in the history, with `texts` in place of its own, before something replaces it."""
        draft = Draft({**self.draft.texts, **(texts or {})}, self.settings)
        return self._journal.add(draft, Summary("kept", time.time(), [why]))

    def restore(self, number: int) -> None:
        draft = self._journal.draft(number)
        self.keep_in_history(f"replaced by revision {number}")
        for name, text in draft.texts.items():
            self._document(name, text).change(text)
        self.settings = dict(draft.settings)

    def take_texts(self, texts: Mapping[str, str], shader: str) -> list[str]:
        """Open the texts of another workbench, whose main shader has the name `shader`.

        Each goes to the document of the same name or label. Returns the labels of those that have none here.
        """
        self.keep_in_history("replaced by a draft from another workbench")
        left = dict(texts)
        if shader in left:
            self.documents[0].change(left.pop(shader))
        done = {self.documents[0].name}
        # Each text may include files that were not open before.
        while True:
            self.open_includes()
            free = {name: name for name in self._needed if name not in done}
            free |= {label(name): name for name in reversed(list(free)) if name not in left}
            source = next((name for name in left if name in free or label(name) in free), None)
            if source is None:
                return [label(name) for name in left]
            done.add(name := free.get(source) or free[label(source)])
            self.opened[name].change(left.pop(source))

    def revert(self) -> None:
        """Go back to the saved texts, and put every control back."""
        self.keep_in_history("replaced by the saved source")
        for document in self.opened.values():
            if document.saved is not None:
                document.change(document.saved)
        self.settings = {}

    def resolve(self, name: str, keep_edits: bool) -> None:
        """End a conflict between a document and its file or cell. The side that loses goes to the history."""
        document = self.opened[name]
        if not document.conflict or document.saved is None:
            return
        where = "on disk" if document.path else "in the notebook"
        if keep_edits:
            self.keep_in_history(f"{document.label} as it was {where}", {name: document.saved})
        else:
            self.keep_in_history(f"unsaved edits to {document.label}, replaced by the text {where}")
            document.change(document.saved)
        document.conflict = False

    def close_missing(self, name: str) -> None:
        """Forget an include whose file is gone. Its text goes to the history."""
        document = self.opened[name]
        if document.missing and name not in self._inputs.shaders:
            self.keep_in_history(f"{document.label}, whose file was gone", {name: document.text})
            self._needed = [other for other in self._needed if other != name]
            del self.opened[name]

    def save(self, library: bool = False) -> None:
        """Write the edited files, unless one is in conflict or gone. The library's need `library`."""
        self.poll()
        documents = [found for found in self.documents if found.path and (library or not found.in_library)]
        for document in documents:
            if document.missing:
                raise FileError(f"{document.label} has been deleted or renamed, so nothing was saved")
            document.check_savable()
        for document in documents:
            document.save()

    def plan_copy(self, path: PathLike, library: bool = False) -> ShaderCopy:
        """The copy at `path`. At the shader's own path, only the library's files need copies."""
        self.poll()
        main, target = self.documents[0], Path(os.path.expanduser(path)).absolute()
        if of_library(target) and not library:
            raise UsageError(f"{target} is in vkkit's own library; choose another folder")
        if any(other.is_at(target) for other in self.documents[1:]):
            raise UsageError(f"{target} is open here, and a copy of {main.label} would replace it")
        copy = ShaderCopy(target, self.documents, self._inputs.includes(self._overlay()), self._journal)
        if main.is_at(target):
            copy.leave_out(
                found for found in self.documents if found.path and (library or not found.in_library)
            )
        return copy

    def save_copy(self, copy: ShaderCopy, library: bool = False) -> int | None:
        """Write the copy. If that replaces files, returns the revision that has their texts."""
        main, revision = self.documents[0], None
        if lost := copy.in_the_way():
            texts = {copy.files[place].name: text for place, text in lost.items()}
            why = f"{', '.join(map(str, lost))} before a copy was saved there"
            revision = self.keep_in_history(why, texts)
        if main.is_at(copy.target):
            if main.missing:
                main.save()
            self.save(library)
        copy.write()
        self.poll()
        if main.is_at(copy.target):
            self._move_edits_to(copy)
        return revision

    def _move_edits_to(self, copy: ShaderCopy) -> None:
        """Where the shader finds the copy of a library file, go on with that copy in its place."""
        for place, document in copy.files.items():
            others = {name: text for name, text in self._overlay().items() if name != document.name}
            if document.saved is not None and str(place) in self._inputs.files(others):
                document.change(document.saved)


def checked_text(text: str) -> str:
    """The text as a document holds it. Raises UsageError if it cannot be a shader's."""
    if not isinstance(text, str):
        raise UsageError(f"a shader's source must be a str, not {type(text).__name__}")
    if len(text) > MAX_SOURCE_BYTES:
        raise UsageError(f"the text is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
    # Half of a surrogate pair, which a browser can hold, has no UTF-8.
    return normalised(text.encode(errors="replace").decode())
