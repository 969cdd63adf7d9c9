"""Findings that a shader's authors have accepted, in a file beside the one that has their line."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from vkkit.errors import FileError
from vkkit.files import read_bytes
from vkkit.model.chain import Runnable, kernels_of
from vkkit.runtime.observation import Fault, Observed

SUFFIX = ".accepted.toml"
_VERSION = 1
_MAX_BYTES = 1 << 20
# Those that break a rule and may yet do no harm. A wrong result, a stray write or a hang is never accepted.
ACCEPTABLE = (
    *("uninitialised", "undefined", "out-of-bounds-read", "race"),
    *("misaligned", "divergent-barrier", "divergent-matrix"),
)


@dataclass(frozen=True)
class _Acceptance:
    kind: str
    code: str  # the whole text of the line, which survives edits above it as a number would not
    reason: str


def set_aside_accepted(kernel: Runnable, observed: Observed) -> None:
    """Turn each accepted fault into a caution, which reports list among their warnings."""
    candidates = [fault for fault in observed.faults if fault.kind in ACCEPTABLE and fault.site.line]
    steps = kernels_of(kernel) if candidates else ()
    texts = {name: text for step in steps if step.path for name, text in step.files.items()}
    for fault in candidates:
        if reason := _reason_to_accept(fault, texts):
            observed.faults.remove(fault)
            observed.cautions.append(replace(fault, message=f"accepted, {fault.kind}: {reason}"))


def _reason_to_accept(fault: Fault, texts: Mapping[str, str]) -> str | None:
    file, line = fault.site
    if not file or not line or file not in texts or not (path := Path(file + SUFFIX)).is_file():
        return None
    code = "".join(texts[file].split("\n")[line - 1 : line]).split()
    return next(
        (one.reason for one in _read(path) if (one.kind, one.code.split()) == (fault.kind, code)), None
    )


def _read(path: Path) -> list[_Acceptance]:
    try:
        document = tomllib.loads(read_bytes(path, _MAX_BYTES).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not TOML in UTF-8: {error}") from None
    if document.get("version") != _VERSION:
        raise FileError(f"{path} must state `version = {_VERSION}`, the only one that this vkkit reads")
    entries = document.get("finding", [])
    if document.keys() - {"version", "finding"} or not isinstance(entries, list):
        raise FileError(f"{path} may hold only its version and [[finding]] tables")
    for number, entry in enumerate(entries, 1):
        whole = isinstance(entry, dict) and entry.keys() == {"kind", "code", "reason"}
        if not whole or not all(isinstance(value, str) and value.strip() for value in entry.values()):
            raise FileError(f"{path}: finding {number} needs just a kind, a code and a reason, each as text")
        if entry["kind"] not in ACCEPTABLE:
            raise FileError(
                f"{path}: {entry['kind']!r} cannot be accepted. These can: {', '.join(ACCEPTABLE)}"
            )
    return [_Acceptance(**entry) for entry in entries]
