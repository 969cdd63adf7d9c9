"""The result of checking a recording."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.checking.report import Report, detail_lines, not_tried_count, warning_count, warning_lines
from vkkit.plot.charts import excess_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_RUN = "not run"
_KERNELS_SHOWN = 25


@dataclass(frozen=True)
class Replayed:
    """How one kept dispatch fared.

    Attributes
    ----------
    dispatch : int
        Its index.
    kernel : str
        Its name.
    driver, simulator : str
        "same bytes", "within rounding", "differs", "not compared" or "not run". The simulator's may end in
        ", in part", if only some workgroups ran.
    excess : float
        The largest difference, as a share of what rounding may cause.

    Examples
    --------
    >>> vkkit.check(recording).replays[0].driver
    'same bytes'
    """

    dispatch: int
    kernel: str
    driver: str
    simulator: str
    excess: float


@dataclass(frozen=True, repr=False, kw_only=True)
class RecordingReport(Report):
    """Whether a recorded program went wrong, and where it first did. `vkkit.check` returns it.

    It is a `Report` whose findings are in the order of their `.dispatch`.

    Attributes
    ----------
    kernel : None
        A recording has many.
    device : DeviceInfo
        The driver that replayed it, or else the simulator.
    cases : tuple of CaseReport
        One for each dispatch that has findings, or else one that has none. Its `sizes` has the "dispatch".
    program : str
        The program's name.
    count : int
        The number of its dispatches.
    replays : tuple of Replayed
        One for each kept dispatch.
    not_tried : tuple of str
        What was not checked, and why.
    warnings : tuple of str
        What is no failure, but limits what a pass shows.
    inconclusive : bool
        Whether nothing was found, and no dispatch could be compared with the recording.

    Examples
    --------
    >>> report = vkkit.check(recording)
    >>> report.ok, report.findings
    (True, [])
    """

    kernel: None = field(default=None, compare=False, metadata={"transient": True})  # type: ignore[assignment]
    program: str
    count: int
    replays: tuple[Replayed, ...]
    not_tried: tuple[str, ...] = field()
    warnings: tuple[str, ...] = field()
    inconclusive: bool = False
    _format = "vkkit.RecordingReport"

    @property
    def ok(self) -> bool:
        """Whether nothing was found, and the report is not inconclusive."""
        return not self.findings and not self.inconclusive

    def plot(self, output: str | None = None) -> Figure:
        """Draw how far each kept dispatch is from its replays, with a cross for each that has a finding.

        Parameters
        ----------
        output : str, optional
            In its place, draw this one of `outputs` against the recorded result.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        UsageError
            If there is no output of that name.

        Examples
        --------
        >>> vkkit.check(recording).plot().savefig("replays.png")
        """
        from vkkit.plot.draw import chart_figure

        if output is not None:
            return super().plot(output)
        excess = {
            one.dispatch: one.excess for one in self.replays if {one.driver, one.simulator} != {NOT_RUN}
        }
        excess |= {found.dispatch: np.inf for found in self.findings if found.dispatch is not None}
        x, y = np.array(list(excess), float), np.array(list(excess.values()), float)
        margin = 0.5 + 0.02 * self.count
        chart = excess_points(
            "replays against the recording", "dispatch", x, y, (-margin, self.count - 1 + margin)
        )
        return chart_figure(
            self._headline()[0].partition(", ")[0], f"{self.device} ({self.device.driver})", [chart]
        )

    def _headline(self) -> list[str]:
        replayed = sum({one.driver, one.simulator} != {NOT_RUN} for one in self.replays)
        parts = [f"{replayed:,} of {self.count:,} dispatch{'es' * (self.count != 1)} replayed"]
        if findings := self.findings:
            parts = [f"dispatch {findings[0].dispatch} ({findings[0].step}) is the first to go wrong", *parts]
        else:
            parts += [warning_count(self.warnings)] if self.warnings else []
            parts += [not_tried_count(self.not_tried)] if self.not_tried else []
        verdict = "INCONCLUSIVE" if self.inconclusive else "PASS" if self.ok else "FAIL"
        return [
            f"{verdict} {self.program}: {', '.join(parts)}",
            *detail_lines(self),
            *warning_lines(self.warnings),
            *(f"not checked: {text}" for text in self.not_tried),
        ]

    def _kinds(self) -> dict[int | None, list[str]]:
        kinds = defaultdict(list)
        for found in self.findings:
            kinds[found.dispatch].append(found.kind)
        return kinds

    def _table(self) -> list[dict[str, Any]]:
        kinds = self._kinds()
        return [
            vars(one) | {"findings": ", ".join(dict.fromkeys(kinds[one.dispatch]))} for one in self.replays
        ]

    def _shown(self) -> list[dict[str, Any]]:
        """A row for each kernel, and first those with findings."""
        kinds, by_kernel = self._kinds(), defaultdict(list)
        for one in sorted(self.replays, key=lambda one: not kinds[one.dispatch]):
            by_kernel[one.kernel].append(one)
        rows: list[dict[str, Any]] = [
            {
                "kernel": kernel,
                "kept": len(replays),
                "driver": _tallied([one.driver for one in replays]),
                "simulator": _tallied([one.simulator for one in replays]),
                "findings": ", ".join(dict.fromkeys(kind for one in replays for kind in kinds[one.dispatch])),
            }
            for kernel, replays in by_kernel.items()
        ]
        more = len(rows) - _KERNELS_SHOWN
        return rows[:_KERNELS_SHOWN] + [{"kernel": f"{more:,} more in .replays"}] * (more > 0)


def _tallied(verdicts: list[str]) -> str:
    counts = Counter(verdicts)
    return verdicts[0] if len(counts) == 1 else "; ".join(f"{n:,} {text}" for text, n in counts.most_common())
