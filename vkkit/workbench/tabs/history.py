"""The tabs Time and History."""

from __future__ import annotations

import difflib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vkkit.plot.charts import Points
from vkkit.results.tables import duration
from vkkit.workbench.document import label
from vkkit.workbench.inputs import Draft
from vkkit.workbench.journal import Summary
from vkkit.workbench.journal_folder import JournalEntry
from vkkit.workbench.tabs.tables import TabTable


def time_chart(summaries: Mapping[int, Summary]) -> Points | None:
    """The time of each revision that ran on the newest one's case and device. Others are not comparable."""
    timed = {number: found for number, found in summaries.items() if found.median_us}
    if not timed:
        return None
    newest = timed[max(timed)]
    timed = {
        n: found for n, found in timed.items() if (found.case, found.device) == (newest.case, newest.device)
    }
    medians = np.array([found.median_us for found in timed.values()])
    spreads = np.array([found.spread_us for found in timed.values()]) / 2
    scale, unit = (1e3, "ms") if medians.min() >= 1e3 else (1, "µs")
    wide = bool(medians.max() > 20 * medians.min())
    return Points(
        f"median time in {unit} ± half the interquartile range" + f", at {newest.case}" * bool(newest.case),
        "revision",
        np.array(list(timed)),
        medians / scale,
        np.array([found.verdict != "pass" for found in timed.values()]),
        (min(timed) - 0.5, max(timed) + 0.5),
        (medians.min() / 2 / scale if wide else 0, (medians + spreads).max() * 1.1 / scale),
        logarithmic=wide,
        spread=spreads / scale,
    )


def time_text(summary: Summary) -> str:
    """The median time, plus or minus half the interquartile range."""
    if not summary.median_us or summary.spread_us is None:
        return ""
    share = summary.spread_us / 2 / summary.median_us
    return f"{duration(summary.median_us)} ± {share:.{int(share < 0.1)}%}"


def row(number: int, summary: Summary) -> dict[str, Any]:
    return {
        "revision": number,
        "verdict": summary.verdict,
        "when": _moment(summary.time),
        "error": "" if summary.max_abs is None else f"{summary.max_abs:.2g}",
        "time": time_text(summary),
        "settings": ", ".join(filter(None, [summary.settings, summary.case])),
        "device": summary.device,
        "findings": summary.findings,
    }


def table(summaries: Mapping[int, Summary]) -> TabTable:
    """The table to export, which has numbers where the tab has text."""
    named = ("verdict", "settings", "case", "device", "max_abs", "median_us", "spread_us", "gb_per_s")
    rows = [
        (
            number,
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(summary.time)),
            *(getattr(summary, name) for name in named),
            "; ".join(summary.findings),
        )
        for number, summary in summaries.items()
    ]
    return TabTable(rows, ("revision", "when", *named, "findings"))


def journal_label(entry: JournalEntry) -> str:
    """Such as "scale.comp in first.ipynb, 03 Jan 10:52:10"."""
    place = Path(entry.owner.notebook).name
    return f"{entry.owner.title}{f' in {place}' * bool(place)}, {_moment(entry.time)}"


def journal_row(entry: JournalEntry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "label": journal_label(entry),
        "notebook": entry.owner.notebook,
        "unsaved": entry.unsaved,
    }


def _moment(seconds: float) -> str:
    return time.strftime("%d %b %H:%M:%S", time.localtime(seconds))


def whole_text(draft: Draft) -> list[tuple[str, str]]:
    """Each document's title and text, in the form that `difference` gives."""
    return [part for name, text in draft.texts.items() for part in (("file", label(name)), ("same", text))]


def difference(old: Draft, new: Draft, limit: int | None = 4000) -> list[tuple[str, str]]:
    """Lines of a unified diff, each with its kind: "file", "gap", "added", "removed" or "same"."""
    lines = []
    for name in {**new.texts, **old.texts}:
        lines += _hunks(label(name), old.texts.get(name, ""), new.texts.get(name, ""))
    old_controls, new_controls = (
        "\n".join(f"{key.replace(':', ' ')} = {value}" for key, value in sorted(draft.settings.items()))
        for draft in (old, new)
    )
    lines += _hunks("controls", old_controls, new_controls)
    hidden = len(lines) - (limit or len(lines))
    return lines[:limit] + [("gap", f"... and {hidden:,} more lines")] * (hidden > 0)


def _hunks(title: str, old: str, new: str) -> list[tuple[str, str]]:
    kinds = {"@": "gap", "+": "added", "-": "removed", " ": "same"}
    found = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2))[2:]
    return [("file", title), *((kinds[line[0]], line) for line in found)] if found else []
