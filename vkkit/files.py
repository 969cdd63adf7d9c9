"""Reading files up to a size limit, and replacing them without ever leaving one half written."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from vkkit.errors import FileError

PathLike = str | os.PathLike[str]


def read_bytes(path: Path, limit: int) -> bytes:
    """The file's contents. Raises FileError if it cannot be read or holds more than `limit` bytes."""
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
    """Replace the file in one step, and keep its permissions. For a symbolic link, replace its target."""
    try:
        given = Path(path).expanduser()
        if given.exists() and not (given.is_file() and os.access(given, os.W_OK)):
            # Never replace these: a pipe or a device takes the data, and a folder or read-only file fails.
            given.write_bytes(data)
        else:
            with _drafted(Path(os.path.realpath(given))) as draft:
                draft.write_bytes(data)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot write {path}: {_reason(error)}") from None


def draft_path(target: Path) -> Path:
    """An unused name beside `target`, for a file that will be renamed to it."""
    return target.with_name(f".vkkit-{secrets.token_hex(6)}.tmp")


@contextlib.contextmanager
def writing_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a draft to write a large file into. It replaces `path` if the block ends without an error."""
    try:
        given = Path(path).expanduser()
        if given.exists() and not (given.is_file() and os.access(given, os.W_OK)):
            raise FileError(f"cannot write {path}: it is not a regular file that may be written")
        with _drafted(Path(os.path.realpath(given))) as draft:
            yield draft
    except OSError as error:
        raise FileError(f"cannot write {path}: {_reason(error)}") from None


@contextlib.contextmanager
def _drafted(target: Path) -> Iterator[Path]:
    draft = draft_path(target)
    try:
        yield draft
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
