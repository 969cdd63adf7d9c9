"""One text in the editor, and its file: following changes on disk, conflicts, and saving."""

from __future__ import annotations

import codecs
import difflib
import os
import statistics
from pathlib import Path

from vkkit.errors import FileError
from vkkit.files import read_bytes, write_atomically
from vkkit.glsl.source import MAX_SOURCE_BYTES, SHADERS, normalised


def label(name: str) -> str:
    """The title of a document's tab: its file's name, or its name without the angle brackets."""
    return Path(name).name if os.path.isabs(name) else name[1:-1]


def of_library(path: Path) -> bool:
    return path.resolve().is_relative_to(SHADERS.resolve())


class Document:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.label = name, label(name)
        self.path = Path(name) if os.path.isabs(name) else None
        self.in_library = bool(self.path and of_library(self.path))
        self.text = text
        self.typed: str | None = None  # the last text from the page, until the document is saved
        self.saved_bytes = b""  # as last read, for the byte-order mark and the line endings
        self._last_stat = self._stat()
        # What the file last held, or None if it was never read. Without a file, what the notebook gave.
        self.saved = self._read() if self.path else text
        self.conflict = False  # `saved` changed under unsaved edits
        self.missing = False  # the file was deleted or renamed
        self.reloads = 0  # how often the text was replaced by a change on disk

    @classmethod
    def remembered(cls, name: str, last_saved: str | None) -> Document:
        """A document that a journal names. If its file is gone, it is missing, and held `last_saved`."""
        document = cls(name, last_saved or "")
        if document.saved is None and last_saved is not None:
            document.saved, document.missing = last_saved, document._last_stat is None
        return document

    @property
    def unsaved(self) -> bool:
        return self.text != self.saved

    def is_at(self, path: Path) -> bool:
        return self.path is not None and self.path.resolve() == path.resolve()

    def change(self, text: str, reloads: int | None = None) -> None:
        """Set the text from the page. If its count of `reloads` is behind, it has edited an outdated text."""
        self.text = self.typed = text
        self.conflict |= reloads is not None and reloads < self.reloads
        self._settle()

    def change_from_cell(self, text: str) -> None:
        self.text = text
        self._settle()

    def _settle(self) -> None:
        """Text that is the same as the saved one is no draft, and conflicts with nothing."""
        self.conflict &= self.unsaved and self.saved is not None
        if not self.unsaved:
            self.typed = None

    def poll(self) -> bool:
        """Reload the file, unless that would lose an edit. Returns whether it changed, went or came back."""
        stat = self._stat()
        if stat == self._last_stat:
            return False
        self._last_stat = stat
        was_missing, self.missing = self.missing, stat is None and self.saved is not None
        return self._reload() or self.missing != was_missing

    def _reload(self) -> bool:
        found = self._read()
        if found is None or found == self.saved:
            return False
        if not self.unsaved:
            self.text = found
            self.reloads += 1
        self.saved, self.conflict = found, True
        self._settle()
        return True

    def check_savable(self) -> None:
        """Raise FileError if saving would replace something that the editor does not show."""
        self._reload()
        if self._stat() is None:
            return
        if self.conflict:
            raise FileError(f"{self.label} has changed on disk. Choose which version to keep, then save.")
        if self.unsaved and self._read() is None:
            raise FileError(
                f"{self.label} is no longer UTF-8 on disk, or cannot be read; it is left as it is"
            )

    def save(self) -> None:
        """Write the file if it differs or is gone, with the byte-order mark and line endings that it had."""
        assert self.path is not None
        self.check_savable()
        if self.unsaved or not self.path.exists():
            data = encoded_like(self.saved_bytes, self.text)
            write_atomically(self.path, data)
            self.saved, self.saved_bytes, self.missing = self.text, data, False
            self._last_stat = ()  # unlike any, so that the next poll looks at the file
            self._settle()

    def _stat(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat() if self.path else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _read(self) -> str | None:
        """The file's text, or None if it cannot be read."""
        try:
            data = read_bytes(Path(self.name), MAX_SOURCE_BYTES)
            text = normalised(data.decode())
        except (FileError, UnicodeDecodeError):
            return None
        self.saved_bytes = data
        return text


def encoded_like(before: bytes, text: str) -> bytes:
    """Encode `text` with the byte-order mark and line endings of the file that held `before`.

    Each unchanged line keeps its ending, and new lines take the commonest.
    """
    mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
    old = before.removeprefix(mark).splitlines(keepends=True)
    bare = [line.rstrip(b"\r\n") for line in old]
    old_endings = [line[len(stem) :] for line, stem in zip(old, bare, strict=True)]
    usual = statistics.mode([ending for ending in old_endings if ending] or [b"\n"])
    *lines, last = text.encode().split(b"\n")
    endings = [usual] * len(lines)
    if len(set(old_endings) - {b""}) > 1:
        for source, target, count in difflib.SequenceMatcher(None, bare, lines).get_matching_blocks():
            endings[target : target + count] = [end or usual for end in old_endings[source : source + count]]
    return mark + b"".join(line + ending for line, ending in zip(lines, endings, strict=True)) + last
