"""Findings that a shader's authors have accepted, in a file beside the one that has their line."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from vkkit.errors import FileError
from vkkit.files import read_bytes
from vkkit.model.chain import Runnable, kernels_of
from vkkit.model.kernel import Kernel, state_of, with_state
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


def with_acceptances(kernel: Runnable) -> Runnable:
    """A copy that holds what is accepted now, for a machine that lacks those files or has other ones."""
    if isinstance(kernel, Kernel):
        return with_state(kernel, acceptances=_read_lists(kernel))
    steps = {name: with_state(step, acceptances=_read_lists(step)) for name, step in kernel.steps.items()}
    return kernel.replace(steps=steps)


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
    return {
        (one.kind, Site(file, number)): one.reason
        for step in kernels_of(kernel)
        for file, data in _lists_of(step).items()
        for one in _parsed(file + SUFFIX, data)
        for number, code in enumerate(step.files.get(file, "").split("\n"), 1)
        if code.split() == one.code.split()
    }


def _lists_of(kernel: Kernel) -> Mapping[str, bytes]:
    held = state_of(kernel).acceptances
    return _read_lists(kernel) if held is None else held


def _read_lists(kernel: Kernel) -> Mapping[str, bytes]:
    paths = {file: Path(file + SUFFIX) for file in kernel.files} if kernel.path else {}
    return {file: read_bytes(path, _MAX_BYTES) for file, path in paths.items() if path.is_file()}


def _parsed(path: str, data: bytes) -> list[_Acceptance]:
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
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
