"""Reading a folder as it was at a git revision."""

from __future__ import annotations

import io
import os
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path

from vkkit.errors import FileError, SetupError
from vkkit.glsl.source import normalised


def texts_at(folder: Path, revision: str) -> dict[str, str]:
    """The text of each of the folder's files at a revision, by the path that it has in the working tree."""
    # Run in a subfolder, git archives only that, with names relative to it.
    packed = _git(folder, revision, ["archive", "--format=tar"])
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive if member.isfile())
        return {
            str(folder / name): normalised(file.read().decode(errors="replace"))
            for name, file in files
            if file
        }


def edited_since(folder: Path, revision: str, patterns: Sequence[str]) -> list[str]:
    """The names of the folder's tracked files that match a pattern, and differ from those of a revision."""
    paths = ["--", *(f":(glob){pattern}" for pattern in patterns)]
    listed = _git(folder, revision, ["--no-optional-locks", "diff", "--name-only", "-z"], paths)
    return [Path(os.fsdecode(name)).name for name in listed.split(b"\0") if name]


def _git(folder: Path, revision: str, before: Sequence[str], after: Sequence[str] = ()) -> bytes:
    command = ["git", "-C", str(folder), *before, "--end-of-options", revision, *after]
    try:
        done = subprocess.run(command, capture_output=True)
    except OSError as error:
        raise SetupError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise FileError(
            f"cannot read {folder} at {revision!r}: {done.stderr.decode(errors='replace').strip()}"
        )
    return done.stdout
