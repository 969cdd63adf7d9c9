"""The editor's documents and settings. Whatever replaces an edit first puts that edit in the history."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.glsl.source import MAX_SOURCE_BYTES, SHADERS, normalised
from vkkit.model.kernel import UNNAMED
from vkkit.workbench.document import Document
from vkkit.workbench.inputs import Draft, Inputs
from vkkit.workbench.journal import Journal, Summary


class Editor:
    """The present draft. It is not safe between threads, so callers hold the lock of the `EditLoop`."""

    def __init__(self, inputs: Inputs, journal: Journal) -> None:
        self._inputs, self._journal, self._fingerprint = inputs, journal, inputs.fingerprint
        # Every document that was ever needed, by name.
        self.opened = {name: Document(name, text) for name, text in inputs.files({}).items()}
        self._needed = list(self.opened)  # the names of the shaders, and of what they now include
        if UNNAMED in self.opened and inputs.given.name != UNNAMED:
            self.opened[UNNAMED].label = inputs.given.name
        self.settings: dict[str, Any] = {}
        self._copies: dict[Path, str] = {}  # what save_copy wrote, and so may write over
        self.resumed = self._resume()  # whether changes came back from the journal

    def _resume(self) -> bool:
        stored = self._journal.load_note("draft")
        if stored is None:
            return False
        given = self.draft
        for name, edit in stored["edits"].items():
            document = self.opened.setdefault(name, Document(name, edit["text"]))
            document.conflict = edit["conflict"] or document.saved != edit["saved"]
            document.change(edit["text"])
        # If the call of `edit` has changed, stored settings would hide that change.
        if stored["origin"] == self._fingerprint:
            self.settings = stored["settings"]
        self.open_includes()
        return self.draft != given

    def store_draft(self) -> None:
        """Write the unsaved edits and the settings to the journal, for the notebook's next kernel."""
        edits = {
            name: {"text": document.text, "saved": document.saved, "conflict": document.conflict}
            for name, document in self.opened.items()
            if document.unsaved
        }
        stored = {"origin": self._fingerprint, "settings": self.settings, "edits": edits}
        self._journal.save_note("draft", stored)

    @property
    def documents(self) -> list[Document]:
        """The main shader, then the others. One that is no longer included stays while it is unsaved."""
        left = [name for name, document in self.opened.items() if document.unsaved]
        return [self.opened[name] for name in dict.fromkeys([*self._needed, *left])]

    @property
    def draft(self) -> Draft:
        return Draft({document.name: document.text for document in self.documents}, dict(self.settings))

    def open_includes(self) -> bool:
        """Open the files that the texts now include. Returns whether that list has changed."""
        before = self._needed
        with contextlib.suppress(FileError):  # the compiler meets the same file, and its error is shown
            found = self._inputs.files({name: document.text for name, document in self.opened.items()})
            for name in found.keys() - self.opened.keys():
                self.opened[name] = Document(name, found[name])
            self._needed = list(found)
        return self._needed != before

    def poll(self) -> bool:
        """Take up changes on disk. Returns whether any file has changed."""
        changed = [document.poll() for document in self.opened.values()]
        return any(changed)

    def write(self, name: str, text: str, reloads: int | None = None) -> None:
        if not isinstance(text, str):
            raise UsageError(f"a shader's source must be a str, not {type(text).__name__}")
        if len(text) > MAX_SOURCE_BYTES:
            raise UsageError(f"the text is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
        # Half of a surrogate pair, which a browser can hold, has no UTF-8.
        self.opened[name].change(normalised(text.encode(errors="replace").decode()), reloads)

    def replace_source(self, text: str) -> None:
        """Set the main shader from a cell. Typed text may never have run, so it goes to the history."""
        before, main = self.draft, self.documents[0]
        typed = (self._journal.load_note("draft") or {"edits": {}})["edits"].get(main.name, {}).get("text")
        self.write(main.name, text)
        if typed == before.texts[main.name] != main.text:
            self.keep_in_history("replaced from a cell", **before.texts)

    def keep_in_history(self, why: str, **texts: str) -> None:
        """Put the draft in the history, with `texts` in place of its own, before something replaces it."""
        draft = Draft({**self.draft.texts, **texts}, self.settings)
        self._journal.add(draft, Summary("kept", time.time(), [why]))

    def restore(self, number: int) -> None:
        draft = self._journal.draft(number)
        self.keep_in_history(f"replaced by revision {number}")
        for name, text in draft.texts.items():
            self.opened.setdefault(name, Document(name, text)).change(text)
        self.settings = dict(draft.settings)

    def revert(self) -> None:
        """Go back to the saved texts, and put every control back."""
        self.keep_in_history("replaced by the saved source")
        for document in self.opened.values():
            document.change(document.text if document.saved is None else document.saved)
        self.settings = {}

    def resolve(self, name: str, keep_edits: bool) -> None:
        """End a conflict between a document and its file. The side that loses goes to the history."""
        document = self.opened[name]
        if not document.conflict or document.saved is None:
            return
        if keep_edits:
            self.keep_in_history(f"{document.label} as it was on disk", **{name: document.saved})
        else:
            self.keep_in_history(f"unsaved edits to {document.label}, replaced by the file")
            document.change(document.saved)
        document.conflict = False

    def save(self, library: bool = False) -> None:
        """Write the edited files. Those of vkkit's own library are written only with `library`."""
        for document in self.documents:
            if document.path and (library or not document.in_library):
                document.save()

    def save_copy(self, path: PathLike, overwrite: bool) -> list[Path]:
        """Write the main shader to `path`, and beside it every document that is edited or has no file."""
        main, *others = self.documents
        target = Path(path).expanduser().absolute()
        if main.path and main.path.resolve() == target.resolve():
            main.save()
            return [target]
        copies = {target: main.text}
        for document in others:
            if document.unsaved or not document.path:
                place = _place_beside(target, main, document)
                if place in copies:
                    raise UsageError(f"two of the edited files would both be saved as {place}")
                copies[place] = document.text
        # The caller has named one file. Any other that is there already is not ours to replace.
        for place, text in copies.items():
            ours = Document(str(place), "").saved in (text, self._copies.get(place, text))
            if place.exists() and not ours and not (overwrite and place == target):
                raise FileError(f"{place} exists already; choose another name or folder")
        for place, text in copies.items():
            if place != target:  # the target's own folder must exist already
                with contextlib.suppress(OSError):  # the write says what is wrong
                    place.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(place, text.encode())
            self._copies[place] = text
        return list(copies)


def _place_beside(target: Path, main: Document, document: Document) -> Path:
    """Where the copy of `document` goes, so that the #include in the copy at `target` finds it.

    The library's includes get a folder of their own, so that they replace the originals only if asked to.
    """
    if document.path is None:
        return target.parent / f"{Path(document.label).name}.comp"
    if document.path.is_relative_to(SHADERS / "include"):
        return target.parent / f"{target.stem}_includes" / document.path.relative_to(SHADERS / "include")
    if main.path and document.path.is_relative_to(main.path.parent):
        return target.parent / document.path.relative_to(main.path.parent)
    return target.parent / document.label
