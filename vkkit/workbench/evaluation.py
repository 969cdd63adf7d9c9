"""Everything that running one draft has shown."""

from __future__ import annotations

from dataclasses import dataclass

import vkkit
from vkkit.errors import Diagnostic
from vkkit.model.chain import Runnable
from vkkit.results.tables import settings_text
from vkkit.workbench.inputs import Draft
from vkkit.workbench.journal import Summary


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The report comes first. Later copies add the time, the other cases and the comparison."""

    serial: int
    draft: Draft
    kernel: Runnable
    case: vkkit.Case  # the one that the tabs show: the worst, if the controls select several
    report: vkkit.Report  # on the cases that the controls select
    warnings: tuple[Diagnostic, ...]
    time: float  # seconds since 1970
    revision: int = 0
    timing: vkkit.Timing | None = None
    others_passed: int = 0  # other sizes of the family
    other_failure: vkkit.Report | None = None  # on a case that the controls do not select
    edge: str | None = None  # the edge values of that case, such as "zeros"
    retried: bool = False  # whether it has run on the last case that an earlier draft failed
    hunted: int = 0  # runs of a hunt that found nothing
    comparison: vkkit.Comparison | None = None  # with the baseline
    change: dict[str, str] | None = None  # the comparison's "verdict", and its "text" for the status line

    @property
    def verdict_report(self) -> vkkit.Report:
        """The report that decides between PASS and FAIL."""
        return self.report if self.other_failure is None else self.other_failure

    @property
    def passed(self) -> bool:
        return self.verdict_report.ok

    def summary(self) -> Summary:
        outputs, timing, settings = self.report.outputs.values(), self.timing, self.draft.settings
        picked = {key: settings[key] for key in ("case", "tensor", "values", "seed") if key in settings}
        measured = ("median_us", "spread_us", "gb_per_s", "statistics") if timing else ()
        return Summary(
            verdict="pass" if self.passed else "fail",
            time=self.time,
            findings=[str(finding) for finding in self.verdict_report.findings[:8]],
            settings=settings_text({**self.draft.group("define"), **self.draft.group("constant")}),
            case=settings_text({**self.case.sizes, **picked}),
            # A device may check through one back end and time through another.
            device=str((timing or self.report).device),
            max_abs=max((output.max_abs for output in outputs), default=None),
            excess=max((output.excess for output in outputs), default=None),
            **{name: getattr(timing, name) for name in measured},
        )
