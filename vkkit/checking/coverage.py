"""Which lines and branches of a shader the simulator ran."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePath

from vkkit.model.kernel import UNNAMED
from vkkit.runtime.observation import Reached, add_reached

Line = tuple[str | None, int]  # a key of `kernel.files`, and a line's number
_RANGES_SHOWN = 12
_REACHED = "_reached"  # an attribute for joining, and no field, so that it is neither stored nor printed


@dataclass(frozen=True)
class Coverage:
    """How much of a shader some cases ran on the simulator. It is a report's or a hunt's `.coverage`.

    Only lines that compile to instructions count. A choice that compiles to no branch, as a simple ``?:``
    does, is not seen.

    Attributes
    ----------
    lines : int
        How many lines have code.
    branches, branches_taken : int
        How many ways lead out of its conditions, loops and switches, and how many of them were taken.
    missed : tuple of (str, int)
        The file and the number of each line that never ran.
    partial : tuple of (str, int)
        Those of each line that ran, but not all of its code, or not each way out of its branches.

    Examples
    --------
    >>> coverage = vkkit.check(kernel, case, device="sim").coverage
    >>> coverage.missed, coverage.branches_taken
    ((), 2)
    """

    lines: int
    branches: int
    branches_taken: int
    missed: tuple[tuple[str | None, int], ...]
    partial: tuple[tuple[str | None, int], ...]

    def __str__(self) -> str:
        text = counts_text(self)
        text += f"; never run: {lines_text(self.missed)}" * bool(self.missed)
        return text + f"; run in part: {lines_text(self.partial)}" * bool(self.partial)


def counts_text(coverage: Coverage) -> str:
    lines = f"{coverage.lines - len(coverage.missed):,} of {coverage.lines:,} lines"
    return lines + f", {coverage.branches_taken:,} of {coverage.branches:,} branches" * bool(
        coverage.branches
    )


def coverage_of(runs: Iterable[Reached]) -> Coverage | None:
    """What the runs reached together, or None if none was simulated with line numbers."""
    total: Reached = {}
    for run in runs:
        add_reached(total, run)
    if not total:
        return None
    lines = {code[:2] for code in total}
    run_at_all = {code[:2] for code, bits in total.items() if bits}
    incomplete = {code[:2] for code, bits in total.items() if bits.bit_count() < code[2] + code[3]}
    coverage = Coverage(
        lines=len(lines),
        branches=sum(ways for *_, ways in total),
        branches_taken=sum((bits >> code[2]).bit_count() for code, bits in total.items()),
        missed=_in_order(lines - run_at_all),
        partial=_in_order(incomplete & run_at_all),
    )
    vars(coverage)[_REACHED] = total
    return coverage


def joined_coverage(parts: Iterable[Coverage | None]) -> Coverage | None:
    """Of several results for one kernel. One that was read from a file adds nothing."""
    return coverage_of(vars(part).get(_REACHED, {}) for part in parts if part)


def _in_order(lines: Iterable[Line]) -> tuple[Line, ...]:
    return tuple(sorted(lines, key=lambda line: (line[0] or "", line[1])))


def lines_text(lines: Iterable[Line]) -> str:
    """Such as "scale.comp:7, 9-12 and types.glsl:40". A long list is cut short."""
    ranges: list[tuple[str | None, int, int]] = []
    for file, number in _in_order(lines):
        follows = bool(ranges) and (ranges[-1][0], ranges[-1][2] + 1) == (file, number)
        ranges.append((file, ranges.pop()[1] if follows else number, number))
    texts = [
        ("line " if file in (None, UNNAMED) else f"{PurePath(file or '').name}:")
        + ", ".join(str(first) if first == last else f"{first}-{last}" for _, first, last in own)
        for file, own in groupby(ranges[:_RANGES_SHOWN], lambda one: one[0])
    ]
    more = sum(last - first + 1 for _, first, last in ranges[_RANGES_SHOWN:])
    return " and ".join([*texts, *[f"{more:,} more"] * bool(more)])
