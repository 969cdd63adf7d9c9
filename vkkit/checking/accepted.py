"""Findings that a shader's authors have accepted, in a file beside the one that has their line."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from vkkit.errors import FileError
from vkkit.files import read_bytes
from vkkit.model.chain import Runnable, kernels_of
from vkkit.runtime.execute import RunOptions
from vkkit.runtime.observation import Observed, Site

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


def watching_accepted(kernel: Runnable, options: RunOptions) -> RunOptions:
    """Tell the simulator what is accepted, so that this never takes the place of another fault."""
    return replace(options, watch=replace(options.watch, accepted=frozenset(_reasons(kernel))))


def set_aside_accepted(kernel: Runnable, observed: Observed) -> None:
    """Turn each accepted fault into a caution, which reports list among their warnings."""
    reasons = _reasons(kernel) if observed.faults else {}
    for fault in list(observed.faults):
        if reason := reasons.get((fault.kind, fault.site)):
            observed.faults.remove(fault)
            observed.cautions.append(replace(fault, message=f"accepted, {fault.kind}: {reason}"))


def _reasons(kernel: Runnable) -> dict[tuple[str, Site], str]:
    """Why each kind of fault is accepted at each line."""
    texts = {name: text for step in kernels_of(kernel) if step.path for name, text in step.files.items()}
    return {
        (one.kind, Site(file, number)): one.reason
        for file, text in texts.items()
        if (path := Path(file + SUFFIX)).is_file()
        for one in _read(path)
        for number, code in enumerate(text.split("\n"), 1)
        if code.split() == one.code.split()
    }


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
