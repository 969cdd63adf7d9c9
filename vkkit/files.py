"""Reading text and replacing files without ever leaving half of one."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from vkkit.errors import FileError

PathLike = str | os.PathLike[str]


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe or a device, however much it holds
            data = b"" if size > limit else file.read() if size else file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path}: {_reason(error)}") from None
    if max(size, len(data)) > limit:
        raise FileError(f"{path} is larger than the limit of {limit:,} bytes")
    return data


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace the file in one step, through a link and keeping its permissions."""
    try:
        given = Path(path).expanduser()
        if given.exists() and not (given.is_file() and os.access(given, os.W_OK)):
            given.write_bytes(data)  # a pipe or a device takes it; a folder or a read-only file refuses
        else:
            _replace(Path(os.path.realpath(given)), data)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot write {path}: {_reason(error)}") from None


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".vkkit-{secrets.token_hex(6)}.tmp")
    try:
        draft.write_bytes(data)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
