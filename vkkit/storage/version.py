"""The version that every stored file states, and the errors for a file that cannot be read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from vkkit.errors import FileError
from vkkit.files import PathLike

# Readers skip keys that they do not know, so adding an optional key needs no new version.
VERSION = 1
# Of a case or a challenge that holds an image or a sampler. Others stay readable by releases that have none.
IMAGES_VERSION = 2
# What decoding raises where a file has the wrong structure.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def require_known_version(document: Mapping[str, Any], path: PathLike, newest: int = VERSION) -> None:
    if (version := document["version"]) > newest:
        raise FileError(f"{path} has format version {version}; update vkkit, which reads {newest}")


@contextmanager
def decoding(path: PathLike, what: str, *library_errors: type[Exception]) -> Iterator[None]:
    """Turn whatever a damaged file causes into a FileError. `what` is "result" or "case"."""
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except _MALFORMED + library_errors as error:
        raise FileError(f"{path} is not a readable {what}: {type(error).__name__}: {error}") from None
