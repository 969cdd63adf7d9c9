"""One text in the editor, and its file: following changes on disk, conflicts, and saving."""

from __future__ import annotations

import codecs
import difflib
import os
import statistics
from pathlib import Path

import vkkit
from vkkit.errors import FileError
from vkkit.files import read_bytes, write_atomically
from vkkit.glsl.source import MAX_SOURCE_BYTES, SHADERS


def label(name: str) -> str:
    """The title of a document's tab: its file's name, or its name without the angle brackets."""
    return Path(name).name if os.path.isabs(name) else name[1:-1]


class Document:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.label = name, label(name)
        self.path = Path(name) if os.path.isabs(name) else None
        self.in_library = bool(self.path and self.path.resolve().is_relative_to(SHADERS.resolve()))
        self.text = text
        self._last_stat = self._stat()
        # What the file holds, or None if it cannot be read. Without a file, what the notebook gave.
        self.saved = self._read() if self.path else text
        self.conflict = False  # the file changed under unsaved edits
        self.reloads = 0  # how often the text was replaced by a change on disk

    @property
    def unsaved(self) -> bool:
        return self.text != self.saved

    def change(self, text: str, reloads: int | None = None) -> None:
        """Set the text. If the browser's count of `reloads` is behind, it has edited an outdated text."""
        self.text = text
        outdated = reloads is not None and reloads < self.reloads
        self.conflict = (self.conflict or outdated) and self.unsaved and self.saved is not None

    def poll(self) -> bool:
        """Reload the file, unless that would lose an edit. Returns whether the file had changed."""
        stat = self._stat()
        if stat == self._last_stat:
            return False
        self._last_stat = stat
        return self._reload()

    def _reload(self) -> bool:
        found = self._read()
        # A missing file is no change: some editors remove a file just before they write it again.
        if found is None or found == self.saved:
            return False
        if not self.unsaved:
            self.text = found
            self.reloads += 1
        self.saved = found
        self.conflict = self.unsaved
        return True

    def save(self) -> None:
        assert self.path is not None
        self._reload()
        if self.conflict:
            raise FileError(f"{self.label} has changed on disk. Choose which version to keep, then save.")
        if self.unsaved or not self.path.exists():
            before = read_bytes(self.path, MAX_SOURCE_BYTES) if self.path.exists() else b""
            if before and self._read() is None:
                raise FileError(f"{self.label} is no longer UTF-8 on disk, so it is left as it is")
            write_atomically(self.path, encoded_like(before, self.text))
            self.saved = self.text

    def _stat(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat() if self.path else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _read(self) -> str | None:
        try:
            return vkkit.Kernel(self.name).source
        except FileError:
            return None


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
