"""A shader's text together with every file that it may include.

Compilers read this snapshot and never the disk, so a file that changes meanwhile cannot spoil the cache.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vkkit.errors import FileError
from vkkit.files import read_bytes

MAX_SOURCE_BYTES = 4 << 20  # each file
MAX_FILES = 1000
MAX_INCLUDE_DEPTH = 64

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the library inside the package, a checkout beside it.
SHADERS = _PACKAGE / "shaders" if (_PACKAGE / "shaders").is_dir() else _PACKAGE.parent / "shaders"

NOT_FOUND = "not found beside this file or in include_dirs"
TOO_DEEP = f"includes nest over {MAX_INCLUDE_DEPTH} deep, as in a cycle with no include guard"

# Blanks, continued lines and comments. It never backtracks, which could take exponential time.
_GAP = r"(?>[ \t]|\\\n|/\*[^\n]{0,200}?\*/)*+"
INCLUDE = re.compile(rf'#{_GAP}include{_GAP}("[^"\n]+"|<[^>\n]+>)')


@dataclass(frozen=True)
class Source:
    """The main file's name, every file's text, and the file that each #include leads to."""

    name: str  # an absolute path, or a label for text that has no file
    texts: Mapping[str, str]  # by name; the main file first
    links: Mapping[tuple[str, str], str]  # (including file, "name" or <name>): included file
    # Why a file that was found could not be read, by "name" or <name>. To a compiler it is a missing file.
    unreadable: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def text(self) -> str:
        return self.texts[self.name]


def normalised(text: str) -> str:
    """The text with no byte order mark, and with Unix line endings."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    """A UTF-8 file's normalised text."""
    try:
        return normalised(read_bytes(path, MAX_SOURCE_BYTES).decode())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path}:{line} is not UTF-8; save the file with that encoding") from None


def gather(name: str, text: str, folders: Sequence[Path], overlay: Mapping[str, str]) -> Source:
    """Read every file that `text` includes, even inside an #if. `overlay` has texts that replace files.

    An include that is missing or cannot be read may be in a comment or an inactive branch. So it is an error
    only when the compiler asks for it.
    """
    texts = {name: _within_limit(name, text)}
    links, unreadable = {}, {}
    pending = [name]
    while pending:
        current = pending.pop()
        beside = [Path(current).parent] if os.path.isabs(current) else []
        for spelled in dict.fromkeys(INCLUDE.findall(texts[current])):
            search = [*(beside if spelled[0] == '"' else ()), *folders, SHADERS / "include"]
            found = _locate(spelled[1:-1], search, overlay)
            if found is None:
                continue
            if found not in texts:
                if len(texts) >= MAX_FILES:
                    unreadable[spelled] = f"{name} includes more than the limit of {MAX_FILES:,} files"
                    continue
                try:
                    given = overlay.get(found)
                    texts[found] = read_text(Path(found)) if given is None else _within_limit(found, given)
                except FileError as error:
                    unreadable[spelled] = str(error)
                    continue
                pending.append(found)
            links[current, spelled] = found
    return Source(name, texts, links, unreadable)


def _within_limit(name: str, text: str) -> str:
    if len(text) > MAX_SOURCE_BYTES:
        raise FileError(f"{name} is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
    return text


def _locate(relative: str, folders: Sequence[Path], overlay: Mapping[str, str]) -> str | None:
    paths = (os.path.join(folder, relative) for folder in folders)
    # Only the file system knows where ".." leads from a linked folder.
    candidates = [(os.path.realpath if ".." in relative else os.path.normpath)(path) for path in paths]
    return next((path for path in candidates if path in overlay), None) or next(
        filter(os.path.isfile, candidates), None
    )
