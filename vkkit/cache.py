"""Compiler outputs and tuning trials on disk, named by a hash of all that went into them.

Entries are replaced in one step and carry a checksum, so processes need no lock and damage is a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
from pathlib import Path

import platformdirs

from vkkit.errors import FileError
from vkkit.files import write_atomically

MAX_BYTES = 256 << 20  # on each shelf
_WRITES_BETWEEN_EVICTIONS = 500


def cache_folder() -> Path:
    return Path(os.environ.get("VKKIT_CACHE_DIR") or platformdirs.user_cache_dir("vkkit"))


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def load(shelf: str, key: str) -> bytes | None:
    try:
        entry = (cache_folder() / shelf / key).read_bytes()
    except OSError:
        return None
    return entry[32:] if entry[:32] == _checksum(key, entry[32:]) else None


def store(shelf: str, key: str, body: bytes) -> None:
    """A cache that cannot be written only costs time."""
    folder = cache_folder() / shelf
    with contextlib.suppress(OSError, FileError):
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / key, _checksum(key, body) + body)
        # Keys are uniform, so short-lived processes take their share of the evictions too.
        if int(key[:8], 16) % _WRITES_BETWEEN_EVICTIONS == 0:
            evict(folder, MAX_BYTES)


def evict(folder: Path, limit: int) -> None:
    """Delete the oldest entries beyond `limit` bytes."""
    entries = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda entry: -entry[0].st_mtime)
    totals = itertools.accumulate(status.st_size for status, _ in entries)
    for total, (_, path) in zip(totals, entries, strict=True):
        if total > limit:
            path.unlink(missing_ok=True)
