"""A copy of a shader and its includes: where each file goes, and what may be replaced there."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from vkkit.errors import UsageError
from vkkit.files import read_bytes, write_atomically
from vkkit.glsl.source import MAX_SOURCE_BYTES, SHADERS, read_text
from vkkit.workbench.document import Document, encoded_like
from vkkit.workbench.inputs import Include
from vkkit.workbench.journal import Journal


def includes_folder(target: Path) -> Path:
    """The library's includes get a folder of their own, so they replace the originals only on request."""
    return target.parent / f"{target.stem}_includes"


class ShaderCopy:
    """The files that a copy at `target` needs in order to compile to what is in the editor."""

    def __init__(
        self, target: Path, documents: Sequence[Document], includes: Iterable[Include], journal: Journal
    ) -> None:
        self.target, self._journal = target, journal
        self.files: dict[Path, Document] = {}  # by where each goes; the main shader first
        places = _places(target, documents, includes)
        for document in documents:
            place = places[document.name]
            # The installed library serves, unless an earlier copy would be found in its place.
            if document.in_library and not document.unsaved and place != target and not place.exists():
                continue
            if self.files.setdefault(place, document).text != document.text:
                raise UsageError(f"two different files would both be saved as {place}")

    def leave_out(self, documents: Iterable[Document]) -> None:
        names = {document.name for document in documents}
        self.files = {place: found for place, found in self.files.items() if found.name not in names}

    def in_the_way(self) -> dict[Path, str]:
        """The text of each file that would be lost. One that is as an earlier copy left it does not count."""
        written = self._journal.load_note("copies") or {}
        found = {place: read_text(place) for place in self.files if place.exists()}
        return {
            place: text
            for place, text in found.items()
            if text != self.files[place].text and _digest(text) != written.get(str(place))
        }

    def write(self) -> None:
        if not self.target.parent.is_dir():
            raise UsageError(f"there is no folder {self.target.parent}")
        written = self._journal.load_note("copies") or {}
        for place, document in self.files.items():
            if not place.exists() or read_text(place) != document.text:
                with contextlib.suppress(OSError):  # the write says what is wrong
                    place.parent.mkdir(parents=True, exist_ok=True)
                before = read_bytes(place, MAX_SOURCE_BYTES) if place.exists() else document.saved_bytes
                write_atomically(place, encoded_like(before, document.text))
            if place != document.path:
                written[str(place)] = _digest(document.text)
                self._journal.save_note("copies", written)
        self._journal.save_note("last_copy", str(self.target))


def _places(target: Path, documents: Sequence[Document], includes: Iterable[Include]) -> Mapping[str, Path]:
    """Where each document goes, so that the #include that leads to it finds its copy."""
    main, *others = documents
    beside = {d.name: target.parent / (d.label if d.path else f"{Path(d.label).name}.comp") for d in others}
    places = {main.name: target}
    for includer, spelled, name in includes:
        if name in places:
            continue
        if Path(name).is_relative_to(SHADERS / "include"):
            place = includes_folder(target) / Path(name).relative_to(SHADERS / "include")
        elif spelled.startswith("<"):
            place = includes_folder(target) / spelled[1:-1]
        else:
            place = (places.get(includer) or beside[includer]).parent / spelled[1:-1]
        places[name] = Path(os.path.normpath(place))
    return beside | places


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
