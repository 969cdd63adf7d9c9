"""Compiler outputs and tuning trials on disk, each in a file named by a hash of all that went into it.

Each kind of entry has a folder of its own, called a section. An entry is replaced in one step and carries
a checksum, so processes need no lock and a damaged entry reads as a missing one.

diskcache 5.6 was tried in its place, and not taken. It keeps its index in one SQLite file: eight bad bytes
there lost all 200 entries of a test and made every later write fail, and a writer that is suspended blocks
other processes from opening the cache (it retries for 60 s). It also took 13 to 19 ms of CPU time to import
and open, and 0.12 to 0.14 ms to read an entry against 0.04 to 0.08 ms here.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from vkkit.errors import FileError
from vkkit.files import read_bytes, write_atomically

MAX_BYTES = 256 << 20  # in each section
_WRITTEN_BETWEEN_EVICTIONS = 1 / 32  # as a share of MAX_BYTES, on average
_BLOCK_BYTES = 4096  # the least that a file takes on disk


def cache_folder() -> Path:
    """The folder that holds the sections. The variable VKKIT_CACHE_DIR moves it."""
    return Path(os.environ.get("VKKIT_CACHE_DIR") or platformdirs.user_cache_dir("vkkit"))


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def load(section: str, key: str) -> bytes | None:
    """What was stored under `key`, or None if it is missing or damaged."""
    path = cache_folder() / section / key
    try:
        entry = read_bytes(path, MAX_BYTES)
    except FileError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by this time, oldest first
    return entry[32:] if entry[:32] == _checksum(key, entry[32:]) else None


def store(section: str, key: str, body: bytes) -> None:
    """Keep `body` under `key`, a hash in hexadecimal. If the cache cannot be written, do nothing."""
    folder = cache_folder() / section
    with contextlib.suppress(OSError, FileError):
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / key, _checksum(key, body) + body)
        # Evict on a random share of writes, chosen by the key's hash, so short-lived processes evict too.
        chance = _bytes_on_disk(len(body)) / (_WRITTEN_BETWEEN_EVICTIONS * MAX_BYTES)
        if int(key[:8], 16) / 16**8 < chance:
            _evict(folder)


def _bytes_on_disk(size: int) -> int:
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
        total += _bytes_on_disk(size)
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)
