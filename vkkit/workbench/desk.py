"""The draft: its documents and settings, and every way in which they change without anything being lost."""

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
from vkkit.workbench.journal import Journal, Summary
from vkkit.workbench.subject import Draft, Subject


class Desk:
    """Not safe between threads; its owner holds a lock."""

    def __init__(self, subject: Subject, journal: Journal) -> None:
        self._subject, self._journal, self._origin = subject, journal, subject.origin
        self._documents = {name: Document(name, text) for name, text in subject.files({}).items()}
        self._needed = list(self._documents)
        if UNNAMED in self._documents and subject.given.name != UNNAMED:
            self._documents[UNNAMED].label = subject.given.name
        self.settings: dict[str, Any] = {}
        self._copies: dict[Path, str] = {}  # what save_copy wrote, and so may write over
        self.resumed = self._resume()

    def _resume(self) -> bool:
        stored = self._journal.recall("draft")
        if stored is None:
            return False
        given = self.draft
        for name, edit in stored["edits"].items():
            document = self._documents.setdefault(name, Document(name, edit["text"]))
            document.conflict = edit["conflict"] or document.saved != edit["saved"]
            document.change(edit["text"])
        if stored["origin"] == self._origin:  # or else they would mask what the user has changed in the cell
            self.settings = stored["settings"]
        self.gather()
        return self.draft != given

    def remember(self) -> None:
        edits = {
            name: {"text": document.text, "saved": document.saved, "conflict": document.conflict}
            for name, document in self._documents.items()
            if document.unsaved
        }
        self._journal.note("draft", {"origin": self._origin, "settings": self.settings, "edits": edits})

    @property
    def documents(self) -> list[Document]:
        """One that is no longer included stays in sight while it has unsaved edits."""
        left = [name for name, document in self._documents.items() if document.unsaved]
        return [self._documents[name] for name in dict.fromkeys([*self._needed, *left])]

    @property
    def draft(self) -> Draft:
        return Draft({document.name: document.text for document in self.documents}, dict(self.settings))

    def document(self, name: str) -> Document:
        return self._documents[name]

    def gather(self) -> bool:
        """Open the files that the texts now include. Returns whether those are others than before."""
        before = self._needed
        with contextlib.suppress(FileError):  # the compiler meets the same file, and its error is shown
            found = self._subject.files({name: document.text for name, document in self._documents.items()})
            for name in found.keys() - self._documents.keys():
                self._documents[name] = Document(name, found[name])
            self._needed = list(found)
        return self._needed != before

    def look(self) -> bool:
        """Whether any file has changed."""
        changed = [document.look() for document in self._documents.values()]
        return any(changed)

    def write(self, name: str, text: str, reloads: int | None = None) -> None:
        if not isinstance(text, str):
            raise UsageError(f"a shader's source must be a str, not {type(text).__name__}")
        if len(text) > MAX_SOURCE_BYTES:
            raise UsageError(f"the text is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
        # Half of a surrogate pair, which a browser can hold, has no UTF-8.
        self._documents[name].change(normalised(text.encode(errors="replace").decode()), reloads)

    def replace_source(self, text: str) -> None:
        """For a cell. Text that was typed but never ran is in no revision yet."""
        before, main = self.draft, self.documents[0]
        typed = (self._journal.recall("draft") or {"edits": {}})["edits"].get(main.name, {}).get("text")
        self.write(main.name, text)
        if typed == before.texts[main.name] != main.text:
            self.set_aside("replaced from a cell", **before.texts)

    def set_aside(self, why: str, **texts: str) -> None:
        """Put the draft in the history, with `texts` in place of its own, before something replaces it."""
        draft = Draft({**self.draft.texts, **texts}, self.settings)
        self._journal.add(draft, Summary("kept", time.time(), [why]))

    def restore(self, number: int) -> None:
        draft = self._journal.draft(number)
        self.set_aside(f"replaced by revision {number}")
        for name, text in draft.texts.items():
            self._documents.setdefault(name, Document(name, text)).change(text)
        self.settings = dict(draft.settings)

    def revert(self) -> None:
        self.set_aside("replaced by the saved source")
        for document in self._documents.values():
            document.change(document.text if document.saved is None else document.saved)
        self.settings = {}

    def resolve(self, name: str, keep_edits: bool) -> None:
        """End a conflict. The other side goes to the history."""
        document = self._documents[name]
        if not document.conflict or document.saved is None:
            return
        if keep_edits:
            self.set_aside(f"{document.label} as it was on disk", **{name: document.saved})
        else:
            self.set_aside(f"unsaved edits to {document.label}, replaced by the file")
            document.change(document.saved)
        document.conflict = False

    def save(self, library: bool = False) -> None:
        """The user's own files are written in any case. vkkit's are written only with `library`."""
        on_disk = [document for document in self.documents if document.path]
        if not any(document.unsaved for document in on_disk) and not self.documents[0].path:
            raise UsageError("this kernel has no file; give save() a path")
        for document in on_disk:
            if library or not document.in_library:
                document.save()
        if held := [document.label for document in on_disk if document.unsaved]:
            raise UsageError(
                f"not saved, as part of vkkit's own library: {', '.join(held)}. Keep a copy with "
                'save("mine.comp"), or change the installed library with save(library=True).'
            )

    def save_copy(self, path: PathLike, overwrite: bool) -> list[Path]:
        """The main shader at `path`, and beside it whatever else differs from its file, or has none."""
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
            if place != target:  # which comes first, so its folder is there
                with contextlib.suppress(OSError):  # the write says what is wrong
                    place.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(place, text.encode())
            self._copies[place] = text
        return list(copies)


def _place_beside(target: Path, main: Document, document: Document) -> Path:
    """As the #include spells it. The library's go in a folder apart, where they shadow nothing unasked."""
    if document.path is None:
        return target.parent / f"{Path(document.label).name}.comp"
    if document.path.is_relative_to(SHADERS / "include"):
        return target.parent / f"{target.stem}_includes" / document.path.relative_to(SHADERS / "include")
    if main.path and document.path.is_relative_to(main.path.parent):
        return target.parent / document.path.relative_to(main.path.parent)
    return target.parent / document.label
