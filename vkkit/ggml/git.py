"""Reading a folder as it was at a git revision."""

from __future__ import annotations

import io
import subprocess
import tarfile
from pathlib import Path

from vkkit.errors import FileError, SetupError
from vkkit.glsl.source import normalised


def texts_at(folder: Path, revision: str) -> dict[str, str]:
    """The text of each of the folder's files at a revision, by the path that it has in the working tree."""
    # Run in a subfolder, git archives only that, with names relative to it.
    command = ["git", "-C", str(folder), "archive", "--format=tar", "--end-of-options", revision]
    try:
        done = subprocess.run(command, capture_output=True)
    except OSError as error:
        raise SetupError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise FileError(
            f"cannot read {folder} at {revision!r}: {done.stderr.decode(errors='replace').strip()}"
        )
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive if member.isfile())
        return {
            str(folder / name): normalised(file.read().decode(errors="replace"))
            for name, file in files
            if file
        }
