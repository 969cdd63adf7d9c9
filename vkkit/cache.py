"""Compiler outputs and tuning trials on disk, named by a hash of all that went into them.

Entries are replaced in one step and carry a checksum, so processes need no lock and damage is a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from vkkit.errors import FileError
from vkkit.files import read_bytes, write_atomically

MAX_BYTES = 256 << 20  # on each shelf
_SLACK = 1 / 32  # of that: what is written between two evictions, on average
_BLOCK_BYTES = 4096  # the least that a file takes on disk


def cache_folder() -> Path:
    return Path(os.environ.get("VKKIT_CACHE_DIR") or platformdirs.user_cache_dir("vkkit"))


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def load(shelf: str, key: str) -> bytes | None:
    path = cache_folder() / shelf / key
    try:
        entry = read_bytes(path, MAX_BYTES)
    except FileError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # what is in use is evicted last
    return entry[32:] if entry[:32] == _checksum(key, entry[32:]) else None


def store(shelf: str, key: str, body: bytes) -> None:
    """A cache that cannot be written only costs time."""
    folder = cache_folder() / shelf
    with contextlib.suppress(OSError, FileError):
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / key, _checksum(key, body) + body)
        # Keys are uniform, so they serve as dice, and short-lived processes take their share of evictions.
        if int(key[:8], 16) / 16**8 < _on_disk(len(body)) / (_SLACK * MAX_BYTES):
            _evict(folder)


def _on_disk(size: int) -> int:
    return (size // _BLOCK_BYTES + 1) * _BLOCK_BYTES


def _evict(folder: Path) -> None:
    """Delete the entries that were used longest ago. Other processes may be doing the same."""
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            status = entry.stat()
            entries.append((status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += _on_disk(size)
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)
