"""The tab Debug, and what it writes beside the source: one invocation's values, and each line's counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.inputs import document_name, steps_of
from vkkit.workbench.marks import document_of

if TYPE_CHECKING:
    from vkkit.hunting.debugger import Trace
    from vkkit.runtime.observation import LineCounts

_ROWS = 400  # listed from each end of a long trace
_NAMES = 6  # the most variables that are shown beside one line


def trace(found: Trace, result: Evaluation) -> dict[str, Any]:
    """The assignments of the invocation that wrote an element, and a note for each of their lines."""
    if found.invocation is None:
        return {"invocation": None, "steps": [], "beside": []}
    step = list(steps_of(result.kernel))[found.invocation.step]
    rows = [
        (one.file and document_name(step, one.file), one.line, one.name, _value_text(one.value))
        for one in found.assignments
    ]
    # Assignments after the store are left out: in a loop, they would show another iteration's values.
    rows = rows if found.store is None else rows[: found.store + 1]
    lines: defaultdict[tuple[Any, Any], dict[str, list[str]]] = defaultdict(dict)  # by place, then variable
    for file, line, name, value in rows:
        lines[file, line].setdefault(name.partition("[")[0], []).append(f"{name} = {value}")
    notes = {place: _note(variables.values()) for place, variables in lines.items()}
    store = found.writes[-1]
    place = store.file and document_name(step, store.file), store.line
    if found.store is None:
        notes[place] = "; ".join(filter(None, ["written here", notes.get(place)]))
    else:
        notes[place] = "wrote {} = {}".format(*rows[-1][2:])
    if (hidden := len(rows) - 2 * _ROWS) > 0:
        rows[_ROWS:-_ROWS] = [(None, None, "...", f"{hidden:,} more, in vkkit.debug(...).trace(...)")]
    writers = len({write.invocation for write in found.writes})
    return {
        "invocation": str(found.invocation) + f", the last of {writers:,} that wrote it" * (writers > 1),
        "store": place,
        "steps": rows,
        "beside": [{"file": file, "line": line, "text": text} for (file, line), text in notes.items()],
    }


def _note(variables: Iterable[list[str]]) -> str:
    """What stands beside one line: the last assignment that it made to each variable."""
    listed = [made[-1] + f" (last of {len(made):,})" * (len(made) > 1) for made in variables]
    return ", ".join(listed[:_NAMES] + ["..."] * (len(listed) > _NAMES))


def counts(lines: Iterable[LineCounts], result: Evaluation) -> list[dict[str, Any]]:
    return [
        {
            "file": document_of(found.file, result.draft, found.line),
            "line": found.line,
            "executions": found.executions,
            "divergence": found.divergence,
            "read": found.bytes_read,
            "written": found.bytes_written,
            "shared": found.shared_bytes,
        }
        for found in lines
    ]


def _value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_value_text, value[:8]))}{', ...' * (len(value) > 8)})"
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value) if np.float32(value).item() == value else value)
    return "undefined" if value is None else str(value).lower()
