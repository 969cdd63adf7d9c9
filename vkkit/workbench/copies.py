"""A copy of a shader and its includes: where each file goes, and what may be replaced there."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence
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
        self, target: Path, documents: Sequence[Document], includes: Sequence[Include], journal: Journal
    ) -> None:
        self.target, self._journal = target, journal
        self.files: dict[Path, Document] = {}  # by where each goes; the main shader first
        places = _places(target, documents, includes)
        for document in documents:
            for place in places[document.name]:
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


def _places(
    target: Path, documents: Sequence[Document], includes: Sequence[Include]
) -> dict[str, list[Path]]:
    """Where each document goes, so that every #include that leads to it finds a copy."""
    places: dict[str, list[Path]] = {document.name: [] for document in documents}

    def put(name: str, place: Path, includers: set[str]) -> None:
        if name in includers or place in places[name]:
            return
        places[name].append(place)
        for include in includes:
            if include.includer == name:
                put(include.included, _include_place(include, place, target), includers | {name})

    main, *others = documents
    put(main.name, target, set())
    for document in others:  # the later steps of a chain, and edited files that nothing includes any more
        if not places[document.name]:
            file = document.label if document.path else f"{Path(document.label).name}.comp"
            put(document.name, target.parent / file, set())
    return places


def _include_place(include: Include, includer: Path, target: Path) -> Path:
    """Where a copy of the including file, at `includer`, looks for the included one."""
    if Path(include.included).is_relative_to(SHADERS / "include"):
        place = includes_folder(target) / Path(include.included).relative_to(SHADERS / "include")
    elif include.spelled.startswith("<"):
        place = includes_folder(target) / include.spelled[1:-1]
    else:
        place = includer.parent / include.spelled[1:-1]
    # As for the compiler, ".." from a linked folder leads where the file system says.
    return place.resolve() if ".." in include.spelled else Path(os.path.normpath(place))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
