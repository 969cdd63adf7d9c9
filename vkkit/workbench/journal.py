"""A workbench's draft and revisions, on disk: they outlive the notebook's kernel and take no memory."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sqlite3
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vkkit.errors import FileError, NotFoundError
from vkkit.workbench.inputs import Draft

MAX_REVISIONS = 2000  # those that are `protected`, and the pinned one, stay beyond this
_REVISIONS_BETWEEN_SWEEPS = 100  # for texts that no revision has any more
# Entry N makes format N + 1 of format N. A new file has format 0.
_MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS revisions (
        number INTEGER PRIMARY KEY, draft TEXT NOT NULL, result TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """,
    # Format 1 had no limit, so all of its revisions are protected.
    "ALTER TABLE revisions ADD COLUMN protected INTEGER NOT NULL DEFAULT 1;",
)
VERSION = len(_MIGRATIONS)


@dataclass(frozen=True)
class Owner:
    """The cell and shader that a journal belongs to. Format 1 names only the shader."""

    notebook: str  # its path
    cell: str | None  # its id, if the front end gives one that lasts
    shader: str  # the name of the main document
    title: str  # the kernel's or chain's name


@dataclass(frozen=True)
class Summary:
    """What is kept of a revision's result."""

    verdict: str  # "pass", "fail", "stopped", or "kept" for a draft that was stored without being run
    time: float  # seconds since 1970
    findings: list[str] = field(default_factory=list)
    settings: str = ""  # defines and constants
    case: str = ""
    device: str = ""
    max_abs: float | None = None
    excess: float | None = None  # the worst error over its tolerance
    median_us: float | None = None
    spread_us: float | None = None
    gb_per_s: float | None = None
    statistics: dict[str, float] = field(default_factory=dict)  # the driver's
    on_cpu: bool = False  # whether the device is a CPU driver


def _connect(address: str) -> sqlite3.Connection:
    return sqlite3.connect(address, uri=True, check_same_thread=False, isolation_level=None)


class Journal:
    def __init__(self, path: Path | None, read_only: bool = False) -> None:
        """With no path, it lasts as long as this process. An older format is migrated, unless `read_only`."""
        self._lock = threading.RLock()
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = _connect(path.absolute().as_uri() + "?mode=ro" * read_only if path else "")
        except (OSError, sqlite3.Error) as error:
            raise FileError(f"cannot open {path}: {error}") from None
        try:
            self._prepare(read_only)
        except (FileError, sqlite3.Error) as error:
            self.close()
            raise FileError(f"cannot open {path}: {error}") from None

    def _prepare(self, read_only: bool) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise FileError(f"it has format {version}, and this vkkit reads up to {VERSION}")
        # No wait for the disk at each keystroke. A commit still survives the end of this process.
        self._db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -256")
        if version < VERSION and not read_only:
            steps = "".join(_MIGRATIONS[version:])
            self._db.executescript(f"BEGIN; {steps} PRAGMA user_version = {VERSION}; COMMIT")

    def close(self) -> None:
        self._db.close()

    def detach(self) -> None:
        """Go on with a private copy: the next workbench may open the file while a run of this one ends."""
        with self._lock:
            copy = _connect("")
            with contextlib.suppress(sqlite3.Error):  # on a full disk, say; the file itself is whole
                self._db.backup(copy)
            self._db.close()
            self._db = copy

    def _rows(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise FileError(f"cannot use the workbench's history: {error}") from None

    def save_note(self, name: str, value: Any) -> None:
        """Store a JSON value. The names are "owner", "draft", "pinned", "copies" and "last_copy"."""
        self._rows("REPLACE INTO notes VALUES (?, ?)", name, json.dumps(value))

    def load_note(self, name: str) -> Any:
        rows = self._rows("SELECT value FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    @property
    def owner(self) -> Owner:
        if stored := self.load_note("owner"):
            return Owner(**stored)
        newest = [self._revision(number)[0]["texts"] for number in self.summaries(1)]
        shader = next((name for texts in (*newest, self.unsaved_texts()) for name in texts), "")
        return Owner("", None, shader, Path(shader).name)

    @property
    def empty(self) -> bool:
        return not self.summaries(1) and not self.unsaved_texts()

    def unsaved_texts(self) -> dict[str, str]:
        """What was typed and not saved, by the name of the document."""
        edits = (self.load_note("draft") or {}).get("edits", {})
        return {name: edit["text"] for name, edit in edits.items()}

    def add(self, draft: Draft, summary: Summary) -> int:
        """Store a revision and return its number. A draft equal to the newest revision updates that one.

        A draft that is "kept" may be the only copy of a text, so it is protected from the limit.
        """
        kept = summary.verdict == "kept"
        with self._lock:
            stored = json.dumps({"texts": self._digests(draft.texts), "settings": dict(draft.settings)})
            newest = self._rows("SELECT number, draft FROM revisions ORDER BY number DESC LIMIT 1")
            if newest and newest[0][1] == stored:
                if kept:
                    self._rows("UPDATE revisions SET protected = 1 WHERE number = ?", newest[0][0])
                else:
                    self.update(newest[0][0], summary)
                return int(newest[0][0])
            self._rows(
                "INSERT INTO revisions VALUES (NULL, ?, ?, ?)", stored, json.dumps(asdict(summary)), kept
            )
            number = int(self._rows("SELECT last_insert_rowid()")[0][0])
            if number > MAX_REVISIONS:
                self._delete_revisions("NOT protected AND number <= ?", number - MAX_REVISIONS)
                if number % _REVISIONS_BETWEEN_SWEEPS == 0:
                    self._sweep_texts()
            return number

    def prune(self, before: int) -> int:
        """Delete the revisions before that one, except the pinned one. Returns how many those were."""
        with self._lock:
            self._revision(before)  # so that the newest stays, and no number is ever used again
            count = self._delete_revisions("number < ?", before)
            self._sweep_texts()
            self._rows("VACUUM")
            return count

    def _delete_revisions(self, condition: str, value: int) -> int:
        pinned = self.load_note("pinned")
        self._rows(f"DELETE FROM revisions WHERE {condition} AND number IS NOT ?", value, pinned)
        return int(self._rows("SELECT changes()")[0][0])

    def _sweep_texts(self) -> None:
        used = "SELECT value FROM revisions, json_each(revisions.draft, '$.texts')"
        self._rows(f"DELETE FROM texts WHERE digest NOT IN ({used})")

    def _digests(self, texts: Mapping[str, str]) -> dict[str, str]:
        """Store each text once under its digest, however many revisions have it. Returns the digests."""
        digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
        for name, digest in digests.items():
            self._rows("INSERT OR IGNORE INTO texts VALUES (?, ?)", digest, texts[name])
        return digests

    def update(self, number: int, summary: Summary) -> None:
        self._rows("UPDATE revisions SET result = ? WHERE number = ?", json.dumps(asdict(summary)), number)

    def _revision(self, number: int) -> tuple[Any, Any]:
        rows = self._rows("SELECT draft, result FROM revisions WHERE number = ?", number)
        if not rows:
            raise NotFoundError(f"there is no revision {number!r}")
        return json.loads(rows[0][0]), json.loads(rows[0][1])

    def draft(self, number: int) -> Draft:
        stored, _ = self._revision(number)
        texts = {
            name: self._rows("SELECT text FROM texts WHERE digest = ?", digest)[0][0]
            for name, digest in stored["texts"].items()
        }
        return Draft(texts, stored["settings"])

    def draft_before(self, number: int) -> Draft:
        """The newest revision before that one which is still there, or else an empty draft."""
        ((earlier,),) = self._rows("SELECT max(number) FROM revisions WHERE number < ?", number)
        return Draft({}, {}) if earlier is None else self.draft(earlier)

    def summary(self, number: int) -> Summary:
        return Summary(**self._revision(number)[1])

    def summaries(self, newest: int = -1) -> dict[int, Summary]:
        """The summaries of the `newest` revisions, or of all, by number and oldest first."""
        rows = self._rows("SELECT number, result FROM revisions ORDER BY number DESC LIMIT ?", newest)
        return {number: Summary(**json.loads(result)) for number, result in reversed(rows)}
