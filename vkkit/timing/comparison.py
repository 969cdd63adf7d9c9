"""What `compare` gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.model.chain import Runnable
from vkkit.results.result import Result
from vkkit.results.tables import duration, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.statistics import Speedup, unpaired_speedup
from vkkit.timing.timing import Measurement, Timing, timing_footer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROBLEMS_SHOWN = 4


@dataclass(frozen=True)
class Entry:
    """One kernel on one case. A wrong one is not timed."""

    name: str
    measurement: Measurement | None
    speedup: Speedup | None  # None for the baseline, and where it or this kernel is wrong
    problems: tuple[str, ...] = ()
    clock: str = "device"  # for a Python function, "host" or "CUDA events"

    @property
    def verdict(self) -> str:
        return "wrong" if self.problems else self.speedup.verdict if self.speedup else "unclear"


@dataclass(frozen=True)
class CaseComparison:
    sizes: dict[str, Any]
    entries: tuple[Entry, ...]  # the baseline first


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Kernels against the first of them."""

    kernels: dict[str, Runnable] = field(compare=False)
    device: DeviceInfo
    mode: str
    cases: tuple[CaseComparison, ...]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One for each case and each kernel after the first. `low` and `high` bound the speedup at 99%."""
        return [
            {
                "kernel": entry.name,
                "sizes": case.sizes,
                "verdict": entry.verdict,
                **dict(zip(("speedup", "low", "high"), entry.speedup or [None] * 3, strict=True)),
                "median_us": entry.measurement and entry.measurement.median_us,
                "baseline_us": baseline.measurement and baseline.measurement.median_us,
                "gb_per_s": entry.measurement and entry.measurement.gb_per_s,
                "gflop_per_s": entry.measurement and entry.measurement.gflop_per_s,
                "statistics": _changes(baseline, entry),
            }
            for case in self.cases
            for baseline in case.entries[:1]
            for entry in case.entries[1:]
        ]

    @property
    def ok(self) -> bool:
        """Whether every kernel is right, the first included."""
        return not any(entry.problems for case in self.cases for entry in case.entries)

    def __bool__(self) -> bool:
        return self.ok

    def plot(self) -> Figure:
        """Speedups with their intervals, beside the samples or the times against size."""
        from vkkit.plot.speedups import comparison_figure

        return comparison_figure(self)

    def _headline(self) -> list[str]:
        baseline, *others = self.cases[0].entries
        rows = self.rows
        parts = []
        for other in others:
            verdicts = Counter(row["verdict"] for row in rows if row["kernel"] == other.name)
            summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            if len(self.cases) == 1:
                summary = other.verdict + (f" ({other.speedup.value:.3f}x)" if other.speedup else "")
            parts.append(f"{other.name}: {summary}")
        return [f"Against {baseline.name}: {'; '.join(parts)}", *self._remarks()]

    def _remarks(self) -> Iterator[str]:
        entries = [entry for case in self.cases for entry in case.entries]
        yield from [f"{entry.name} is wrong: {entry.problems[0]}" for entry in entries if entry.problems][
            :_PROBLEMS_SHOWN
        ]
        baseline, *others = self.cases[-1].entries
        for other in others:
            if changes := _changes(baseline, other):
                listed = (f"{name} {old:,} -> {new:,}" for name, (old, new) in changes.items())
                yield f"driver, for {other.name}: {', '.join(listed)}"

    def _table(self) -> list[dict[str, Any]]:
        return [
            {
                "case": settings_text(row["sizes"]),
                "baseline": self.cases[0].entries[0].name,
                "mode": self.mode,
            }
            | {key: value for key, value in row.items() if key not in ("sizes", "statistics")}
            for row in self.rows
        ]

    def _shown(self) -> list[dict[str, Any]]:
        return [
            {
                "case": settings_text(case.sizes),
                "kernel": entry.name,
                "median": entry.measurement and duration(entry.measurement.median_us),
                "GB/s": entry.measurement and (entry.measurement.gb_per_s or None),
                "GFLOP/s": entry.measurement and entry.measurement.gflop_per_s,
                "speedup": entry.speedup and f"{entry.speedup.value:.3f}x",
                "99% interval": entry.speedup and f"{entry.speedup.low:.3f} to {entry.speedup.high:.3f}",
                "verdict": entry.verdict if i or entry.problems else "baseline",
            }
            for case in self.cases
            for i, entry in enumerate(case.entries)
        ]

    def _footer(self) -> str:
        peers = (entry for entry in self.cases[0].entries if entry.clock != "device")
        clocks = {"host": "the host's clock"}
        notes = (f" {peer.name} is timed by {clocks.get(peer.clock, peer.clock)}." for peer in peers)
        return timing_footer(self.device, self.mode) + "".join(notes)


def _changes(baseline: Entry, other: Entry) -> dict[str, tuple[float, float]]:
    """The driver's statistics that differ."""
    old, new = (entry.measurement.statistics if entry.measurement else {} for entry in (baseline, other))
    return {name: (value, new[name]) for name, value in old.items() if new.get(name, value) != value}


def against(now: Timing, saved: Timing, drift: float | None) -> Comparison:
    if not isinstance(saved, Timing):
        raise UsageError(f"a timing can be held against another Timing, not a {type(saved).__name__}")
    here, there = (f"{timing.device}, {timing.mode}" for timing in (now, saved))
    if here != there:
        raise UsageError(f"the saved timing is from {there}, and this one from {here}; they do not compare")
    if len(now.measurements) != len(saved.measurements) or any(
        (a.sizes, a.bytes) != (b.sizes, b.bytes)
        for a, b in zip(now.measurements, saved.measurements, strict=True)
    ):
        raise UsageError("the saved timing is of other cases than this one; save it again")
    drift = (0.25 if now.device.kind == "cpu" else 0.02) if drift is None else drift
    cases = (
        CaseComparison(
            new.sizes,
            (
                Entry("saved", old, None),
                Entry("now", new, unpaired_speedup(old.samples_us, new.samples_us, drift)),
            ),
        )
        for new, old in zip(now.measurements, saved.measurements, strict=True)
    )
    return Comparison({"saved": saved.kernel, "now": now.kernel}, now.device, now.mode, tuple(cases))
