"""Finding the scratch tensor whose poison spoils a chain's results.

Unwritten scratch is no fault by itself: a chain may pad it, and even compute on the padding. It is one only
if the results depend on what the unwritten elements hold, so that is tested by running with other contents.
"""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from functools import cache

import numpy as np

from vkkit.checking.contents import stored_blocks, stored_values
from vkkit.checking.finding import Finding
from vkkit.checking.ledger import Gap, Ledger
from vkkit.checking.locating import fault_findings
from vkkit.checking.reruns import Reruns, differing
from vkkit.model.plan import Plan
from vkkit.runtime.execute import Outcome

# Float atomics add in another order on each run. Poison moves a result by far more than this share.
_NOISE = 1e-3
Place = tuple[str | None, str | None, int | None]  # step, file and line


@dataclass(frozen=True)
class Leak:
    """Unwritten scratch that a step reads, and what follows from it."""

    gap: Gap
    spoiled: set[str]  # the outputs that depend on unwritten scratch
    reads: list[Place]  # the simulator's "uninitialised" findings that follow from this gap, in order
    all_reads: list[Place]  # those that follow from any


def place_of(finding: Finding) -> Place:
    return finding.step, finding.file, finding.line


class _Baseline:
    """A run with no poison in the scratch, and how other runs differ from it."""

    def __init__(self, reruns: Reruns, ledger: Ledger) -> None:
        self._outcome, plan = reruns.filled(), ledger.plan
        self._own_reads = set(_undefined_reads(self._outcome))
        # For each output, whether a second run gave the same bits.
        self._repeats = {
            name: not differing(blocks, stored_blocks(self._outcome, name)).any()
            for name, blocks in ledger.final.items()
            if plan.placed[name].operand.role != "scratch"
        }

    def reads(self, outcome: Outcome[Plan]) -> list[Place]:
        return [place for place in _undefined_reads(outcome) if place not in self._own_reads]

    def spoiled(self, outcome: Outcome[Plan]) -> set[str]:
        fields = (
            (field, same) for name, same in self._repeats.items() for field in outcome.job.placed[name].fields
        )
        return {field for field, repeats in fields if self._differs(outcome, field, repeats)}

    def _differs(self, outcome: Outcome[Plan], name: str, repeats: bool) -> bool:
        if not differing(stored_blocks(outcome, name), stored_blocks(self._outcome, name)).any():
            return False
        found, base = (stored_values(one, name).astype(np.float64) for one in (outcome, self._outcome))
        if not repeats:  # a race or an atomic changes its numbers from run to run
            return bool((np.isnan(found) != np.isnan(base)).any())
        if outcome.job.placed[name].operand.layout.dtype.integer:
            return True
        noise = _NOISE * np.abs(base[np.isfinite(base)]).max(initial=0)
        return not np.allclose(found, base, rtol=0, atol=noise, equal_nan=True)


def _undefined_reads(outcome: Outcome[Plan]) -> list[Place]:
    return [place_of(found) for found in fault_findings(outcome) if found.kind == "uninitialised"]


def _likeliest_first(reruns: Reruns, ledger: Ledger) -> list[Gap]:
    """One gap for each scratch tensor. First come those whose reader stored values that poison changes."""
    spoiled = {
        name
        for name, blocks in ledger.final.items()
        if (differing(blocks, stored_blocks(reruns.as_checked, name)) & ledger.stored(name)).any()
    }

    def rank(gap: Gap) -> tuple[bool, bool, int, bool]:
        written = ledger.changed[gap.reader]
        # Every tensor is unwritten before its first writer, which seldom reads it.
        fresh = gap.left_by is None and gap.tensor in written
        affected = gap.tensor in spoiled if fresh else not spoiled.isdisjoint(written)
        return not affected, fresh and len(ledger.writers[gap.tensor]) > 1, gap.reader, fresh

    gaps: dict[str, Gap] = {}
    for gap in sorted(ledger.gaps, key=rank):
        gaps.setdefault(gap.tensor, gap)
    return list(gaps.values())


def find_leak(reruns: Reruns, ledger: Ledger) -> Leak | None:
    """The first scratch tensor whose unwritten elements matter, or None if none do."""
    if not ledger.gaps:
        return None
    baseline = _Baseline(reruns, ledger)
    spoiled, all_reads = baseline.spoiled(reruns.as_checked), baseline.reads(reruns.as_checked)
    if not spoiled and not all_reads:
        return None
    gaps = _likeliest_first(reruns, ledger)

    @cache
    def effects(count: int) -> tuple[set[str], list[Place]]:
        outcome = reruns.filled(except_for={gap.tensor for gap in gaps[:count]})
        return baseline.spoiled(outcome), baseline.reads(outcome)

    def leaks(count: int) -> bool:
        return any(effects(count))

    # The first gap is the one, unless earlier steps compute on their padding. Then double, and bisect.
    count = 1
    while count < len(gaps) and not leaks(count):
        count *= 2
    count = bisect.bisect_left(range(min(count, len(gaps))), True, count // 2 + 1, key=leaks)
    return Leak(gaps[count - 1], spoiled, effects(count)[1], all_reads) if leaks(count) else None
