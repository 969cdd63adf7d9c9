"""Reading text and replacing files without ever leaving half of one."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from vkkit.errors import FileError

PathLike = str | os.PathLike[str]


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise FileError(f"{path} is larger than the limit of {limit:,} bytes")
            return file.read()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace the file in one step, through a link and keeping its permissions."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    draft = target.with_name(f".vkkit-{secrets.token_hex(6)}.tmp")
    try:
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None
