"""A build's output files: knowing which are up to date, and replacing the rest all together or not at all."""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vkkit.errors import FileError
from vkkit.files import draft_path, write_atomically

FORMAT = 1


def _size_and_time(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


class OutputFiles:
    """The files that a build writes, and a record of them in JSON for the next build.

    Each file has a key, which is a digest of all that goes into it. The record holds each file's key, size
    and time, and facts that are slow to work out. If it is missing, damaged or of another format,
    everything is made again.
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
        self._drafts: dict[Path, Path] = {}  # the temporary file that will replace each target

    def _name(self, path: Path) -> str:
        """A file's name in the record. It is relative if possible, so a copied folder cleans only itself."""
        return path.name if path.parent == self._path.parent else str(path)

    def recall(self, key: str) -> Any:
        """What the last build noted under this key, or None."""
        return self._before["facts"].get(key)

    def note(self, key: str, fact: Any) -> None:
        """Record a fact for the next build."""
        self._facts[key] = fact

    def keep(self, path: Path, key: str) -> bool:
        """Keep the file and return True, if it was made from this key and has not changed since."""
        entry = [key, _size_and_time(path)]
        if self._before["files"].get(self._name(path)) != entry:
            return False
        self._files[self._name(path)] = entry
        return True

    def draft(self, path: Path, key: str, chunks: Iterable[bytes]) -> None:
        """Write new contents to a temporary file. If they equal the old ones, the file keeps its time."""
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = self._drafts[target] = draft_path(target)
        with draft.open("wb") as file:
            file.writelines(chunks)
        if target.is_dir():
            raise FileError(f"cannot write {path}: it is a folder")
        unchanged = target.exists() and filecmp.cmp(draft, target, shallow=False)
        if unchanged:
            self._drafts.pop(target).unlink()
        self._files[self._name(path)] = [key, _size_and_time(target if unchanged else draft)]

    @contextlib.contextmanager
    def replacing(self, clean: bool) -> Iterator[list[Path]]:
        """Move the drafts into place when the block ends. Yields a list, which then holds their paths."""
        written: list[Path] = []
        try:
            yield written
            for target, draft in self._drafts.items():
                written.append(draft.replace(target))
            self._handle_obsolete(clean)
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

    def _handle_obsolete(self, clean: bool) -> None:
        """Deal with files in the output folder that the last build made and this one did not.

        With `clean`, delete those that have not changed since. Otherwise keep them all in the record.
        """
        for name, entry in self._before["files"].items():
            if name in self._files or Path(name).name != name:
                continue
            if not clean:
                self._files[name] = entry
            elif _size_and_time(self._path.parent / name) == entry[1]:
                (self._path.parent / name).unlink()
