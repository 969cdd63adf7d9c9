"""The tab Debug, and what it writes beside the source: one invocation's values, and each line's counts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.workbench.chain_steps import ComparedOutput
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.marks import document_of, steps_prefix

if TYPE_CHECKING:
    from vkkit.hunting.debugger import Trace
    from vkkit.hunting.reads import Read
    from vkkit.runtime.observation import LineCounts

_ROWS = 400  # listed from each end of a long trace
_NAMES = 6  # the most variables that are shown beside one line


def trace(
    found: Trace, at: Sequence[int], result: Evaluation, outputs: Sequence[ComparedOutput]
) -> dict[str, Any]:
    """The assignments of the invocation that wrote the element `at`, and a note for each of their lines.

    In a chain, `outputs` decide which of the elements that it read are offered for a further trace.
    """
    if found.invocation is None:
        return {"invocation": None, "assignments": [], "beside": [], "sources": []}
    # Assignments after the store are left out: in a loop, they would show another iteration's values.
    made = found.assignments if found.store is None else found.assignments[: found.store + 1]
    rows = []
    lines: defaultdict[tuple[Any, Any], dict[str, list[str]]] = defaultdict(dict)  # by place, then variable
    for one in made:
        document, value = document_of(one.file, found.step, result.draft), _value_text(one.value)
        rows.append((document, one.line, one.name, value))
        lines[document, one.line].setdefault(one.variable, []).append(f"{one.name} = {value}")
    notes = {place: _note(variables.values()) for place, variables in lines.items()}
    store = found.writes[-1]
    place = document_of(store.file, store.step, result.draft), store.line
    if found.store is None:
        note = "; ".join(filter(None, ["written here", notes.get(place)]))
    else:
        note = "wrote {} = {}".format(*rows[-1][2:])
    notes[place] = steps_prefix([found.step]) + note
    if (hidden := len(rows) - 2 * _ROWS) > 0:
        rows[_ROWS:-_ROWS] = [(None, None, "...", f"{hidden:,} more, in vkkit.debug(...).trace(...)")]
    writers = len({write.invocation for write in found.writes})
    return {
        "invocation": str(found.invocation) + f", the last of {writers:,} that wrote it" * (writers > 1),
        "step": found.step,
        "store": place,
        "assignments": rows,
        "beside": [{"file": file, "line": line, "text": text} for (file, line), text in notes.items()],
        "sources": _sources(found.reads, at, outputs),
    }


def _sources(
    reads: Sequence[Read], at: Sequence[int], outputs: Sequence[ComparedOutput]
) -> list[dict[str, Any]]:
    """For each tensor of an earlier step, one element to trace next."""
    by_key = {(one.step, one.accuracy.name): one for one in outputs}
    return [
        _source([read for read in reads if read.tensor == tensor], at, by_key.get((step, tensor)))
        for step, tensor in dict.fromkeys((read.step, read.tensor) for read in reads)
    ]


def _source(reads: Sequence[Read], at: Sequence[int], output: ComparedOutput | None) -> dict[str, Any]:
    """The most wrong of one tensor's reads, or else the last.

    An invocation may compute several rows at once, so reads from the row of the element `at` come first.
    """
    excess = output.accuracy.arrays()[2] if output else None

    def wrongness(read: Read) -> float:
        if not math.isfinite(read.value or 0):
            return math.inf
        return 0.0 if excess is None or excess[read.index] <= 1 else float(excess[read.index])

    read = max(
        reversed(reads), key=lambda r: (wrongness(r) > 0, r.index[:-1] == tuple(at[:-1]), wrongness(r))
    )
    value = "unwritten" if output and output.unwritten[read.index] else read.value
    return {
        "output": read.tensor,
        "at": read.index,
        "step": read.step,
        "label": f"{read.tensor}{list(read.index)}" + f" = {value}" * (value is not None),
        "count": len(reads),
        "bad": wrongness(read) > 0,
    }


def _note(variables: Iterable[list[str]]) -> str:
    """What stands beside one line: the last assignment that it made to each variable."""
    listed = [made[-1] + f" (last of {len(made):,})" * (len(made) > 1) for made in variables]
    return ", ".join(listed[:_NAMES] + ["..."] * (len(listed) > _NAMES))


def counts(lines: Iterable[LineCounts], result: Evaluation) -> list[dict[str, Any]]:
    """The counts for each line of each document. Those of steps that share the document are added up."""
    by_place = defaultdict(list)
    for found in lines:
        by_place[document_of(found.file, found.step, result.draft), found.line].append(found)
    rows = []
    for (document, line), parts in by_place.items():
        executions = sum(part.executions for part in parts)
        rows.append(
            {
                "file": document,
                "line": line,
                "steps": steps_prefix(part.step for part in parts),
                "executions": executions,
                "divergence": sum(part.divergence * part.executions for part in parts) / max(executions, 1),
                "read": sum(part.bytes_read for part in parts),
                "written": sum(part.bytes_written for part in parts),
                "shared": sum(part.shared_bytes for part in parts),
            }
        )
    return rows


def _value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_value_text, value[:8]))}{', ...' * (len(value) > 8)})"
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value) if np.float32(value).item() == value else value)
    return "undefined" if value is None else str(value).lower()
