"""A shader's text together with every file that it may include.

Compilers read this snapshot and never the disk, so a file that changes meanwhile cannot spoil the cache.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

    An include that is not found is left for the compiler to report, since it may be in an inactive branch.
    """
    texts = {name: text}
    links = {}
    pending = [name]
    while pending:
        current = pending.pop()
        if len(texts[current]) > MAX_SOURCE_BYTES:
            raise FileError(f"{current} is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
        beside = [Path(current).parent] if os.path.isabs(current) else []
        for spelled in INCLUDE.findall(texts[current]):
            search = [*(beside if spelled[0] == '"' else ()), *folders, SHADERS / "include"]
            found = _locate(spelled[1:-1], search, overlay)
            if found is None:
                continue
            links[current, spelled] = found
            if found not in texts:
                if len(texts) >= MAX_FILES:
                    raise FileError(f"{name} includes more than the limit of {MAX_FILES:,} files")
                texts[found] = overlay[found] if found in overlay else read_text(Path(found))
                pending.append(found)
    return Source(name, texts, links)


def _locate(relative: str, folders: Sequence[Path], overlay: Mapping[str, str]) -> str | None:
    paths = (os.path.join(folder, relative) for folder in folders)
    # Only the file system knows where ".." leads from a linked folder.
    candidates = [(os.path.realpath if ".." in relative else os.path.normpath)(path) for path in paths]
    return next((path for path in candidates if path in overlay), None) or next(
        filter(os.path.isfile, candidates), None
    )
