"""Keeping only the winners that also win inside the program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vkkit.patching.comparing import Yardstick, compare_program
from vkkit.patching.replacement import Replacement
from vkkit.patching.running import PatchedRun, time_by_row
from vkkit.program_tuning.hotspots import Hotspot, row_key
from vkkit.progress import Reporter
from vkkit.recording.launch import ProgramRun
from vkkit.timing.comparison import Comparison
from vkkit.timing.statistics import Speedup, paired_speedup

_NO_MORE_THAN_NEEDED = 1e-9  # as a budget: the fewest runs that can give a verdict


class InProgram(NamedTuple):
    comparison: Comparison
    speedups: list[
        Speedup | None
    ]  # of each winner's own dispatches; None if it did not run, or the program failed


def try_in_program(
    winners: Sequence[tuple[Hotspot, Replacement]], launch: ProgramRun, report: Reporter
) -> InProgram:
    runs: dict[bool, list[PatchedRun]] = {False: [], True: []}
    replacements = [replacement for _, replacement in winners]
    comparison = compare_program(replacements, launch, Yardstick(), _NO_MORE_THAN_NEEDED, report, runs)

    def blocks(hotspot: Hotspot, patched: bool) -> list[list[float]]:
        return [
            [sum(row[3] for row in time_by_row(run) if row_key(*row[:3]) in hotspot.rows)]
            for run in runs[patched][1:]  # the first only warms up
        ]

    speedups = [
        paired_speedup(blocks(hotspot, False), blocks(hotspot, True))
        if comparison.ok and runs[True][-1].counts[i]
        else None
        for i, (hotspot, _) in enumerate(winners)
    ]
    return InProgram(comparison, speedups)
