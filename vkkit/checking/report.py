"""The result of `check`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vkkit.checking.accuracy import Accuracy
from vkkit.checking.charts import counts_text, error_chart, image_charts, reference_chart
from vkkit.checking.coverage import Coverage
from vkkit.checking.finding import Finding
from vkkit.errors import UsageError
from vkkit.model.chain import Runnable
from vkkit.results.result import Result
from vkkit.results.tables import settings_text
from vkkit.runtime.backends import Abilities
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.observation import Reached

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FINDINGS_SHOWN = 8


@dataclass(frozen=True)
class Grid:
    """How one step was dispatched.

    Attributes
    ----------
    step : str
        The name of the step.
    groups : tuple of int
        The number of workgroups in x, y and z.
    local_size : tuple of int
        The number of invocations of each workgroup in x, y and z.

    Examples
    --------
    >>> vkkit.check(kernel, case).worst.grids[0].groups
    (..., 1, 1)
    """

    step: str
    groups: tuple[int, int, int]
    local_size: tuple[int, int, int]


@dataclass(frozen=True)
class CaseReport:
    """The check of one case. A report's `.cases` lists them.

    Attributes
    ----------
    sizes : dict
        The sizes at which a family made the case. It is empty for a case that was written by hand.
    seed : int or None
        The seed with which a family made the case.
    device : DeviceInfo
        The device that ran it.
    findings : tuple of Finding
        All that the shader did wrong.
    outputs : dict of str to Accuracy
        The errors of each output. It is empty if the dispatch did not finish.
    grids : tuple of Grid
        How each step was dispatched.
    printed : tuple of str
        The lines that the shader printed with `debugPrintfEXT`.
    caveat : str or None
        What was left unchecked, with the reason: a check that could not be made, or an output with no
        reference.
    warnings : tuple of str
        What is no failure, but limits what a pass shows, such as elements that rounding could hide.

    Examples
    --------
    >>> (checked,) = vkkit.check(kernel, case).cases
    >>> checked.sizes, checked.ok
    ({'n': 100}, True)
    """

    sizes: dict[str, Any]
    seed: int | None
    device: DeviceInfo
    findings: tuple[Finding, ...]
    outputs: dict[str, Accuracy] = field(default_factory=dict)
    grids: tuple[Grid, ...] = ()
    printed: tuple[str, ...] = ()
    caveat: str | None = None
    warnings: tuple[str, ...] = ()
    _hidden: str | None = field(
        default=None, kw_only=True
    )  # an entry of `Report.not_tried` that is no caveat
    _reached: Reached = field(default_factory=dict, repr=False, compare=False, metadata={"transient": True})

    @property
    def ok(self) -> bool:
        """Whether the case has no findings."""
        return not self.findings


def reached_by(case: CaseReport) -> Reached:
    """What the simulator ran of each line. It is empty for a driver's run."""
    return case._reached


def severity(case: CaseReport) -> tuple[float, ...]:
    """A sort key that is largest for the case that is most worth showing.

    Cases with outputs come before those without, failures before passes, and then large errors before
    small ones. The excess is often infinite, so the absolute error and the counts break ties.
    """
    outputs = case.outputs.values()
    return (
        bool(case.outputs),
        not case.ok,
        max((output.excess for output in outputs), default=0),
        max((output.max_abs for output in outputs), default=0),
        sum(output.wrong + output.unwritten for output in outputs),
        sum(output.size for output in outputs),
    )


@dataclass(frozen=True, repr=False)
class Report(Result):
    """Whether a kernel is right on some cases, and where it is not. `vkkit.check` returns it.

    A report is true if it has no findings, so `assert vkkit.check(...)` fails for a wrong kernel.

    Attributes
    ----------
    kernel : Kernel or Chain
        What was checked.
    device : DeviceInfo
        The device that ran it.
    cases : tuple of CaseReport
        The check of each case.
    coverage : Coverage or None
        The lines and branches that ran. Only the simulator can tell.

    Examples
    --------
    >>> report = vkkit.check(kernel, case)
    >>> report.ok, report.findings, report.outputs["dst"].wrong
    (True, [], 0)
    """

    kernel: Runnable = field(compare=False)
    device: DeviceInfo
    cases: tuple[CaseReport, ...]
    coverage: Coverage | None = field(default=None, kw_only=True)
    _format = "vkkit.Report"

    @property
    def findings(self) -> list[Finding]:
        """The findings of all cases."""
        return [finding for case in self.cases for finding in case.findings]

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """What is no failure, but limits what a pass shows. Each names its case, unless all cases have it."""
        shared = set.intersection(*(set(case.warnings) for case in self.cases))
        pairs = ((label, text) for label, case in self._labelled() for text in case.warnings)
        return tuple(dict.fromkeys(text if text in shared else f"{text} ({label})" for label, text in pairs))

    @cached_property
    def not_tried(self) -> tuple[str, ...]:
        """What was not looked at: the cases' caveats, and the faults that the back end cannot show."""
        hidden = (hidden_faults(case.device.abilities) for case in self.cases if case.device)
        return tuple(
            dict.fromkeys(filter(None, [*self._caveats(), *hidden, *(case._hidden for case in self.cases)]))
        )

    def _caveats(self) -> list[str]:
        return list(dict.fromkeys(case.caveat for case in self.cases if case.caveat))

    @property
    def ok(self) -> bool:
        """Whether no case has a finding."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    @property
    def worst(self) -> CaseReport:
        """The case that is most worth a look: a failing one if any gave output, with the largest error."""
        return max(self.cases, key=severity)

    @property
    def outputs(self) -> dict[str, Accuracy]:
        """The errors of each output of the worst case, by name."""
        return self.worst.outputs

    def plot(self, output: str | None = None) -> Figure:
        """Draw one output of the worst case against its reference, beside a map of its errors.

        Parameters
        ----------
        output : str, optional
            The output's name. By default, the one with the largest error for its tolerance.

        Returns
        -------
        matplotlib.figure.Figure
            Each mark or cell of the map is the worst of the elements under it, so no wrong one is lost.
            If the case fails although its outputs are right, as with a race, it shows the findings.
            An image is drawn as pictures: the output, the reference and the error.

        Raises
        ------
        UsageError
            If there is no output of that name.

        Examples
        --------
        >>> vkkit.check(kernel, case).plot("dst").get_suptitle()
        'PASS scale.comp (shown: n=100)'
        """
        from vkkit.plot.draw import chart_figure, text_figure

        case = self.worst
        if output is not None and output not in case.outputs:
            raise UsageError(f"the report has no output {output!r}. It has: {', '.join(case.outputs)}")
        title = self._headline()[0] + (f" (shown: {settings_text(case.sizes)})" if case.sizes else "")
        footer = f"{case.device} ({case.device.driver})"
        # A race, say, may leave every output right. Charts that show no error would belie the verdict.
        if not case.outputs or (case.findings and not output and all(o.ok for o in case.outputs.values())):
            return text_figure(title, footer, "\n".join(map(str, case.findings)))
        shown = (
            case.outputs[output] if output else max(case.outputs.values(), key=lambda o: (not o.ok, o.excess))
        )
        if pictures := image_charts(shown):
            return chart_figure(title, f"{counts_text(shown)}. {footer}", pictures)
        return chart_figure(title, footer, [reference_chart(shown), error_chart(shown)], widths=(4, 6))

    def _headline(self) -> list[str]:
        findings, count = self.findings, len(self.cases)
        failed = sum(not case.ok for case in self.cases)
        notes = [f"{failed} of {count} cases fail" if failed else f"{count} cases"] if count > 1 else []
        notes += [warning_count(self.warnings)] if self.warnings else []
        notes += [not_tried_count(self.not_tried)] if self._caveats() and not findings else []
        verdict = f"{'FAIL' if findings else 'PASS'} {self.kernel.name}" + f": {', '.join(notes)}" * bool(
            notes
        )
        left_out = (f"not checked: {text}" for text in self.not_tried)
        return [verdict, *detail_lines(self), *warning_lines(self.warnings), *left_out, *coverage_lines(self)]

    def _labelled(self) -> list[tuple[str, CaseReport]]:
        """Each case with its sizes as text, or else its number if there are several."""
        return [
            (settings_text(case.sizes) or (f"#{number}" if len(self.cases) > 1 else ""), case)
            for number, case in enumerate(self.cases)
        ]

    def _table(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for label, case in self._labelled():
            verdict = ", ".join(dict.fromkeys(finding.kind for finding in case.findings)) or "pass"
            figures = [
                {
                    "output": output.name,
                    "elements": output.size,
                    "wrong": output.wrong + output.unwritten,
                    **{name: getattr(output, name) for name in ("max_abs", "max_rel", "max_ulp", "nmse")},
                }
                for output in case.outputs.values()
            ]
            rows += [{"case": label, "verdict": verdict, **row} for row in figures or [{}]]
        return rows


def hidden_faults(abilities: Abilities) -> str:
    """An entry of `not_tried` for a back end that hides faults, or "" for any other."""
    return abilities.hides and f"what the back end hides. {abilities.hides.rstrip('.')}"


def not_tried_count(not_tried: Sequence[str]) -> str:
    return f"{len(not_tried)} thing{'s' * (len(not_tried) > 1)} not tried"


def warning_count(warnings: Sequence[str]) -> str:
    return f"{len(warnings)} warning{'s' * (len(warnings) > 1)}"


def warning_lines(warnings: Sequence[str]) -> list[str]:
    hidden = len(warnings) - _FINDINGS_SHOWN
    return [
        *(f"warning: {text}" for text in warnings[:_FINDINGS_SHOWN]),
        *([f"... and {hidden} more in .warnings"] if hidden > 0 else []),
    ]


def coverage_lines(report: Report) -> list[str]:
    """It qualifies a pass. A failure may have ended the runs early."""
    return [f"coverage: {report.coverage}"] if report.coverage and not report.findings else []


def detail_lines(report: Report) -> list[str]:
    """The findings, and what the shader printed."""
    findings = report.findings
    hidden = len(findings) - _FINDINGS_SHOWN
    return [
        *map(str, findings[:_FINDINGS_SHOWN]),
        *([f"... and {hidden} more in .findings"] if hidden > 0 else []),
        *(f"printed: {line}" for line in report.worst.printed[:_FINDINGS_SHOWN]),
    ]
