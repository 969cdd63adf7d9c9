"""The files of a build: what the last one left, and replacing them all together or not at all."""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vkkit.errors import FileError
from vkkit.files import write_atomically

FORMAT = 1


def _stamp(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


class Outputs:
    """Each file is made from a key, a digest of all that goes into it. The record keeps the keys.

    A record that is missing, damaged or of another format only means that everything is made again.
    """

    def __init__(self, record: Path) -> None:
        self._path = record
        self._before: dict[str, Any] = {"format": FORMAT, "files": {}, "facts": {}}
        with contextlib.suppress(OSError, ValueError):
            found = json.loads(record.read_bytes())
            if isinstance(found, dict) and found.keys() == self._before.keys() and found["format"] == FORMAT:
                self._before = found
        self._files: dict[str, Any] = {}
        self._facts: dict[str, Any] = {}
        self._drafts: dict[Path, Path] = {}

    def _name(self, path: Path) -> str:
        """Relative where it can be, so that a copy of a build folder never cleans the original."""
        return path.name if path.parent == self._path.parent else str(path)

    def recall(self, key: str) -> Any:
        """What the last build noted under this key, or None."""
        return self._before["facts"].get(key)

    def note(self, key: str, fact: Any) -> None:
        self._facts[key] = fact

    def keep(self, path: Path, key: str) -> bool:
        """Keep the file, if it was made from this key and has not changed since."""
        entry = [key, _stamp(path)]
        if self._before["files"].get(self._name(path)) != entry:
            return False
        self._files[self._name(path)] = entry
        return True

    def draft(self, path: Path, key: str, chunks: Iterable[bytes]) -> None:
        """Write beside the file. If the bytes are those that it has, it stays untouched."""
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = self._drafts[target] = target.with_name(f".vkkit-{secrets.token_hex(6)}.tmp")
        with draft.open("wb") as file:
            file.writelines(chunks)
        if target.is_dir():
            raise FileError(f"cannot write {path}: it is a folder")
        unchanged = target.exists() and filecmp.cmp(draft, target, shallow=False)
        if unchanged:
            self._drafts.pop(target).unlink()
        self._files[self._name(path)] = [key, _stamp(target if unchanged else draft)]

    @contextlib.contextmanager
    def replacing(self, clean: bool) -> Iterator[list[Path]]:
        """The drafts made within take their places at the end. Gives the list of those, filled by then."""
        written: list[Path] = []
        try:
            yield written
            for target, draft in self._drafts.items():
                written.append(draft.replace(target))
            self._leave_behind(clean)
        except OSError as error:
            raise FileError(f"cannot write {error.filename or self._path.parent}: {error.strerror}") from None
        finally:
            for draft in self._drafts.values():
                with contextlib.suppress(OSError):
                    draft.unlink()
        record = {"format": FORMAT, "files": self._files, "facts": self._facts}
        if record != self._before:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(record, sort_keys=True).encode())

    def _leave_behind(self, clean: bool) -> None:
        """Cleaning deletes only files in the output folder that are as the last build wrote them."""
        for name, entry in self._before["files"].items():
            if name in self._files or Path(name).name != name:
                continue
            if not clean:
                self._files[name] = entry
            elif _stamp(self._path.parent / name) == entry[1]:
                (self._path.parent / name).unlink()
