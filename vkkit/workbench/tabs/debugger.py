"""The tab Debug, and what it writes beside the source: one invocation's values, and each line's counts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.workbench.subject import document_name, steps_of
from vkkit.workbench.trial import Trial, document_of

if TYPE_CHECKING:
    from vkkit.hunting.debugger import Trace
    from vkkit.runtime.observation import LineCounts

_STEPS = 400  # listed from each end of a long trace
_NAMES = 6  # beside one line


def trace(found: Trace, trial: Trial) -> dict[str, Any]:
    if found.invocation is None:
        return {"invocation": None, "steps": [], "beside": []}
    step = list(steps_of(trial.kernel))[found.invocation.step]
    steps = [
        (one.file and document_name(step, one.file), one.line, one.name, _value_text(one.value))
        for one in found.assignments
    ]
    # What came after the store has no part in the element. In a loop, it would show another turn's values.
    steps = steps if found.store is None else steps[: found.store + 1]
    last: defaultdict[tuple[Any, Any], dict[str, str]] = defaultdict(dict)
    times: Counter[tuple[Any, Any, str]] = Counter()
    for file, line, name, value in steps:
        variable = name.partition("[")[0]
        last[file, line][variable] = f"{name} = {value}"
        times[file, line, variable] += 1

    def beside(file: str, line: int) -> str:
        listed = [
            text + f" (last of {times[file, line, variable]:,})" * (times[file, line, variable] > 1)
            for variable, text in last[file, line].items()
        ]
        return ", ".join(listed[:_NAMES] + ["..."] * (len(listed) > _NAMES))

    notes = {place: beside(*place) for place in last}
    store = found.writes[-1]
    place = store.file and document_name(step, store.file), store.line
    if found.store is None:
        notes[place] = "; ".join(filter(None, ["written here", notes.get(place)]))
    else:
        notes[place] = "wrote {} = {}".format(*steps[-1][2:])
    if (hidden := len(steps) - 2 * _STEPS) > 0:
        steps[_STEPS:-_STEPS] = [(None, None, "...", f"{hidden:,} more, in vkkit.debug(...).trace(...)")]
    writers = len({write.invocation for write in found.writes})
    return {
        "invocation": str(found.invocation) + f", the last of {writers:,} that wrote it" * (writers > 1),
        "store": place,
        "steps": steps,
        "beside": [{"file": file, "line": line, "text": text} for (file, line), text in notes.items()],
    }


def counts(lines: Iterable[LineCounts], trial: Trial) -> list[dict[str, Any]]:
    return [
        {
            "file": found.file and document_of(found.file, trial.draft, found.line),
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
