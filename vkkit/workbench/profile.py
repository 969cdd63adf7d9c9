"""A recording's profile as the page lists it, a part at a time."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import vkkit
from vkkit.recording.recording import file_of, grid_text, size_text, summary_lines
from vkkit.results.tables import duration, printable


class ProfileTable:
    def __init__(self, recording: vkkit.Recording) -> None:
        file_of(recording)  # raises if it is only a summary
        self.recording = recording
        self._rows = [row | {"kernel": printable(row["kernel"])} for row in recording.rows]

    @property
    def summary(self) -> dict[str, Any]:
        title, *lines = (printable(line, lines=True) for line in summary_lines(self.recording))
        return {"title": title, "lines": lines, "device": printable(self.recording.device.name)}

    def rows(self, search: str, count: int, edited: Container[str]) -> dict[str, Any]:
        """The first rows whose kernels have the text in their names. `edited` names those with drafts."""
        found = [(at, row) for at, row in enumerate(self._rows) if search.lower() in row["kernel"].lower()]
        # In order of execution, so that each page of the file is read once.
        shown = sorted(found[:count], key=lambda pair: pair[1]["first"])
        listed = {at: self._row(row) | {"edited": row["kernel"] in edited} for at, row in shown}
        largest = max((row["share"] for row in self._rows), default=0)
        return {"rows": [listed[at] for at in sorted(listed)], "total": len(found), "largest": largest}

    def _row(self, row: dict[str, Any]) -> dict[str, Any]:
        why = None
        if row["kept"] is None:
            problem = self.recording.dispatches[row["first"]].problem
            why = printable(problem or "keep= did not ask for them")
        return {
            **{key: row[key] for key in ("kernel", "share", "first", "kept")},
            "groups": grid_text(row["groups"]),
            "bytes": "" if row["bytes"] is None else size_text(row["bytes"]),
            "count": f"{row['count']:,}",
            "each": "" if row["mean_us"] is None else duration(row["mean_us"]),
            "why": why,
        }
