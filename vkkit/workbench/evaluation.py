"""Everything that running one draft has shown, and how complete that is."""

from __future__ import annotations

from dataclasses import dataclass

import vkkit
from vkkit.errors import Diagnostic
from vkkit.model.chain import Runnable
from vkkit.results.tables import settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.workbench.inputs import Draft
from vkkit.workbench.journal import Summary


@dataclass(frozen=True)
class OtherCase:
    """A case that the controls do not select, and how it must be run to show its failure."""

    case: vkkit.Case
    edge: str | None = None
    device: DeviceInfo | None = None  # None for the workbench's own
    validate: bool = False
    seconds: float = 0  # how long its last check took
    failing: bool = True  # whether its last check failed
    choice: str = ""  # its entry in the control "case", if it is one of a list

    @property
    def label(self) -> str:
        return self.choice or settings_text(self.case.sizes)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The report comes first. Later copies add the time, the other cases and the comparison."""

    serial: int
    draft: Draft  # with only the settings that were in effect
    kernel: Runnable
    case: vkkit.Case  # the one that the tabs show: the worst, if the controls select several
    report: vkkit.Report  # on the cases that the controls select
    warnings: tuple[Diagnostic, ...]
    time: float  # seconds since 1970
    choices: tuple[str, ...] = ()  # of a list of cases: each checked one's entry in the control "case"
    unoptimised: str = ""  # for a first verdict, which is no revision: how it was got
    revision: int = 0
    others_due: bool = False  # other cases have yet to be checked, so a pass may still become a failure
    stopped: str = ""  # how far it got, if it was stopped while they were due
    timing: vkkit.Timing | None = None
    others_passed: int = 0  # other sizes of the family
    other_warnings: tuple[str, ...] = ()  # of those, where the report does not have them too
    other_failure: vkkit.Report | None = None  # on a case that the controls do not select
    other_case: OtherCase | None = None  # that case
    retried: bool = False  # whether it has run on the last case that an earlier draft failed
    hunt: vkkit.Hunt | None = None  # one that found nothing, or was inconclusive
    second_look: vkkit.Hunt | str | None = None  # the hunt that ran unasked, or why it could not
    comparison: vkkit.Comparison | None = None  # with the baseline
    change: dict[str, str] | None = None  # the comparison's "verdict", and its "text" for the status line

    @property
    def verdict_report(self) -> vkkit.Report:
        """The report that decides between PASS and FAIL."""
        return self.report if self.other_failure is None else self.other_failure

    @property
    def verdict(self) -> str:
        """One of "fail", "stopped" and "pass"."""
        return "fail" if not self.verdict_report.ok else "stopped" if self.stopped else "pass"

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def name(self) -> str:
        """Its name in a table or plot of times. A fault that the timed case does not show is part of it."""
        if self.other_case:
            return f"revision {self.revision} (fails at {self.other_case.label or 'another case'})"
        return f"revision {self.revision}" + " (not fully checked)" * bool(self.stopped)

    def summary(self) -> Summary:
        outputs, timing, settings = self.report.outputs.values(), self.timing, self.draft.settings
        picked = {key: settings[key] for key in ("case", "tensor", "values", "seed") if key in settings}
        measured = ("median_us", "spread_us", "gb_per_s", "statistics") if timing else ()
        return Summary(
            verdict=self.verdict,
            time=self.time,
            findings=[str(finding) for finding in self.verdict_report.findings[:8]],
            settings=settings_text({**self.draft.group("define"), **self.draft.group("constant")}),
            case=settings_text({**self.case.sizes, **picked}),
            # A device may check through one back end and time through another.
            device=str((timing or self.report).device),
            on_cpu=(timing or self.report).device.kind == "cpu",
            max_abs=max((output.max_abs for output in outputs), default=None),
            excess=max((output.excess for output in outputs), default=None),
            **{name: getattr(timing, name) for name in measured},
        )
