"""Every exception that vkkit raises."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class Error(Exception):
    """The base of all vkkit's errors."""


class UsageError(Error, ValueError):
    """A wrong call: an argument is missing, unused, ill-typed or out of range."""


class NotFoundError(Error, KeyError):
    """A mapping has no entry of that name."""

    __str__ = Exception.__str__  # KeyError would show the message's repr


class FileError(Error):
    """A file cannot be read or written, or is not what it claims to be."""


class SetupError(Error):
    """A compiler, driver or device is missing."""


class UnsupportedError(Error):
    """The device or back end cannot run this shader as written."""


class StoppedError(Error):
    """Another thread closed the device during this call."""


@dataclass(frozen=True)
class Diagnostic:
    """One message from the compiler."""

    file: str
    line: int | None  # from 1
    message: str
    severity: str = "error"  # or "warning"
    source_line: str = ""

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        quoted = f"\n{self.line:>6} | {self.source_line}" if self.source_line else ""
        return f"{place}: {self.severity}: {self.message}{quoted}"


class CompileError(Error):
    """The source does not compile."""

    def __init__(self, diagnostics: tuple[Diagnostic, ...]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ShaderError(Error):
    """The shader misbehaved. `check` turns this into a finding of the same `kind`."""

    def __init__(self, message: str, kind: str, device: Any = None) -> None:
        super().__init__(message, kind, device)
        self.kind = kind
        self.device = device

    def __str__(self) -> str:
        return str(self.args[0])
