"""The result of `compare` and of `Timing.against`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vkkit.checking.report import warning_count, warning_lines
from vkkit.model.chain import Runnable
from vkkit.results.result import Result
from vkkit.results.tables import duration, settings_text
from vkkit.runtime.cards import LABEL, CardCompile
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.measurement import CPU_CAVEAT, Measurement, timing_footer
from vkkit.timing.statistics import Speedup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROBLEMS_SHOWN = 4
PROGRAM = "program"  # the mode of a comparison of whole programs
RATE = "the program's own rate"  # the clock of one whose times are those for one token, or the like


@dataclass(frozen=True)
class Entry:
    """One kernel on one case of a comparison.

    Attributes
    ----------
    name : str
        The kernel's key in the dict that was compared.
    measurement : Measurement or None
        Its samples. A wrong kernel is not timed, and has None.
    speedup : Speedup or None
        Its speedup over the baseline. None for the baseline itself, and if either kernel is wrong.
    problems : tuple of str
        The ways in which the kernel is wrong on this case.
    clock : str
        What timed it: "device" for a shader, and "host" or "CUDA events" for a Python function.
    warnings : tuple of str
        What its check could not see, as in a report.
    compiled : tuple of CardCompile
        Its registers, spills and machine code for each of `compare`'s `cards`.

    Examples
    --------
    >>> comparison = vkkit.compare({"old": kernel, "new": kernel}, case, budget=0.05)
    >>> old, new = comparison.cases[0].entries
    >>> old.speedup, new.name, new.problems
    (None, 'new', ())
    """

    name: str
    measurement: Measurement | None
    speedup: Speedup | None
    problems: tuple[str, ...] = ()
    clock: str = "device"
    warnings: tuple[str, ...] = ()
    compiled: tuple[CardCompile, ...] = ()

    @property
    def verdict(self) -> str:
        """The speedup's verdict, "wrong" for a wrong kernel, or "unclear" if there is no speedup."""
        return "wrong" if self.problems else self.speedup.verdict if self.speedup else "unclear"


@dataclass(frozen=True)
class CaseComparison:
    """All kernels of a comparison on one case.

    Attributes
    ----------
    sizes : dict
        The sizes at which a family made the case.
    entries : tuple of Entry
        One for each kernel, the baseline first.

    Examples
    --------
    >>> comparison = vkkit.compare({"old": kernel, "new": kernel}, case, budget=0.05)
    >>> [entry.name for entry in comparison.cases[0].entries]
    ['old', 'new']
    """

    sizes: dict[str, Any]
    entries: tuple[Entry, ...]


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """The speed of kernels against the first of them, the baseline. `vkkit.compare` returns it.

    A comparison is true if every kernel is right, whichever is faster.

    Attributes
    ----------
    kernels : dict of str to Kernel or Chain
        The shaders that were compared, by name.
    device : DeviceInfo
        The device that ran them.
    mode : str
        "warm" if the caches kept their contents between runs, "cold", or "program" for `Patch.compare`.
    cases : tuple of CaseComparison
        The times and speedups on each case.

    Examples
    --------
    >>> comparison = vkkit.compare({"old": kernel, "new": kernel}, case, budget=0.05)
    >>> (row,) = comparison.rows
    >>> comparison.ok, row["kernel"], row["low"] <= row["speedup"] <= row["high"]
    (True, 'new', True)
    """

    kernels: dict[str, Runnable] = field(compare=False)
    device: DeviceInfo
    mode: str
    cases: tuple[CaseComparison, ...]
    _format = "vkkit.Comparison"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each case and each kernel but the baseline, ready for `pandas.DataFrame`.

        The keys are "kernel", "sizes", "verdict", "speedup" with its 99% interval from "low" to "high",
        "median_us", "baseline_us", "gb_per_s", "gflop_per_s", and "statistics": the old and the new value
        of each of the driver's statistics that differs from the baseline's.
        """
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
                "statistics": _changed_statistics(baseline, entry),
            }
            for case in self.cases
            for baseline in case.entries[:1]
            for entry in case.entries[1:]
        ]

    @property
    def ok(self) -> bool:
        """Whether every kernel is right, the baseline included."""
        return not any(entry.problems for case in self.cases for entry in case.entries)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the checks could not see. Each names its kernel, and its case if there are several."""
        several = len(self.cases) > 1
        texts = (
            f"{entry.name}: {text}" + (f" ({settings_text(case.sizes)})" if several and case.sizes else "")
            for case in self.cases
            for entry in case.entries
            for text in entry.warnings
        )
        return tuple(dict.fromkeys(texts))

    def __bool__(self) -> bool:
        return self.ok

    def plot(self) -> Figure:
        """Draw the speedups with their intervals, beside the samples or the times against size.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> comparison = vkkit.compare({"old": kernel, "new": kernel}, case, budget=0.05)
        >>> comparison.plot().get_suptitle()
        'Against old: new: ...'
        """
        from vkkit.timing.figures import comparison_figure

        series = {
            entry.name: [timed for case in self.cases if (timed := case.entries[i].measurement)]
            for i, entry in enumerate(self.cases[0].entries)
        }
        return comparison_figure(self._headline()[0], self._footer(), self.rows, series)

    def _headline(self) -> list[str]:
        baseline, *others = self.cases[-1].entries
        summaries, driver_lines = [], []
        for i, other in enumerate(others, 1):
            verdicts = Counter(case.entries[i].verdict for case in self.cases)
            summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            if len(self.cases) == 1:
                summary = other.verdict + (f" ({other.speedup.value:.3f}x)" if other.speedup else "")
            summaries.append(f"{other.name}: {summary}")
            if changes := _changed_statistics(baseline, other):
                texts = (f"{name} {old:,} -> {new:,}" for name, (old, new) in changes.items())
                driver_lines.append(f"driver, for {other.name}: {', '.join(texts)}")
        wrong = [entry for case in self.cases for entry in case.entries if entry.problems]
        problems = (f"{entry.name} is wrong: {entry.problems[0]}" for entry in wrong[:_PROBLEMS_SHOWN])
        summaries += [warning_count(self.warnings)] if self.warnings else []
        first = f"Against {baseline.name}: {'; '.join(summaries)}"
        return [first, *problems, *warning_lines(self.warnings), *driver_lines, *self._card_lines()]

    def _card_lines(self) -> list[str]:
        """A line for each card and kernel, of the last case. One that spills or is refused goes before it."""
        shown: dict[tuple[str, str], tuple[bool, str]] = {}
        for case in self.cases:
            sizes = f" ({settings_text(case.sizes)})" * (len(self.cases) > 1 and bool(case.sizes))
            for name, found in ((entry.name, one) for entry in case.entries for one in entry.compiled):
                notable = bool(found.spills or found.problem)
                label = "not compiled" if found.problem else LABEL
                if notable or not shown.get((found.card, name), (False,))[0]:
                    shown[found.card, name] = notable, f"{found.card}, {label}: {name}: {found}{sizes}"
        return [shown[key][1] for key in sorted(shown, key=lambda key: key[0])]

    def _table(self) -> list[dict[str, Any]]:
        baseline = self.cases[0].entries[0].name
        return [
            {"case": settings_text(row["sizes"]), "baseline": baseline, "mode": self.mode}
            | {key: value for key, value in row.items() if key not in ("sizes", "statistics")}
            for row in self.rows
        ]

    def _shown(self) -> list[dict[str, Any]]:
        return [
            {
                "case": settings_text(case.sizes),
                "kernel": entry.name,
                "median": entry.measurement and duration(entry.measurement.median_us),
                "per second": 1e6 / entry.measurement.median_us
                if entry.measurement and entry.clock == RATE
                else None,
                "GB/s": entry.measurement and (entry.measurement.gb_per_s or None),
                "GFLOP/s": entry.measurement and entry.measurement.gflop_per_s,
                "speedup": entry.speedup and f"{entry.speedup.value:.3f}x",
                "99% interval": entry.speedup and f"{entry.speedup.low:.3f} to {entry.speedup.high:.3f}",
                "verdict": entry.verdict if i or entry.problems else "baseline",
                "check": warning_count(entry.warnings) if entry.warnings else None,
            }
            for case in self.cases
            for i, entry in enumerate(case.entries)
        ]

    def _footer(self) -> str:
        if self.mode == PROGRAM:
            clock = self.cases[0].entries[0].clock.replace("device", "the device time of its dispatches")
            caveat = f" {CPU_CAVEAT}" * (self.device.kind == "cpu")
            return f"{self.device.name} ({self.device.driver}). The whole program, by {clock}.{caveat}"
        peers = (entry for entry in self.cases[0].entries if entry.clock != "device")
        clocks = {"host": "the host's clock"}
        notes = (f" {peer.name} is timed by {clocks.get(peer.clock, peer.clock)}." for peer in peers)
        return timing_footer(self.device, self.mode) + "".join(notes)


def _changed_statistics(baseline: Entry, other: Entry) -> dict[str, tuple[float, float]]:
    """The old and the new value of each of the driver's statistics that differs."""
    old, new = (entry.measurement.statistics if entry.measurement else {} for entry in (baseline, other))
    return {name: (value, new[name]) for name, value in old.items() if new.get(name, value) != value}
