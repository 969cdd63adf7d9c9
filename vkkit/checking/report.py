"""What `check` gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vkkit.checking.accuracy import Accuracy
from vkkit.checking.finding import Finding
from vkkit.model.chain import Runnable
from vkkit.results.result import Result
from vkkit.results.tables import settings_text
from vkkit.runtime.description import DeviceInfo

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FINDINGS_SHOWN = 8


@dataclass(frozen=True)
class Grid:
    """How one step was dispatched."""

    step: str
    groups: tuple[int, int, int]
    local_size: tuple[int, int, int]


@dataclass(frozen=True)
class CaseReport:
    sizes: dict[str, Any]
    seed: int | None
    device: DeviceInfo
    findings: tuple[Finding, ...]
    outputs: dict[str, Accuracy] = field(default_factory=dict)
    grids: tuple[Grid, ...] = ()
    printed: tuple[str, ...] = ()  # by debugPrintfEXT
    caveat: str | None = None  # a check that was asked for and could not be made

    @property
    def ok(self) -> bool:
        return not self.findings


def severity(case: CaseReport) -> tuple[float, ...]:
    """A sort key for how much a case shows. An excess is often infinite, so errors break ties."""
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
    """Whether a kernel is right on some cases, and where it is not."""

    kernel: Runnable = field(compare=False)
    device: DeviceInfo
    cases: tuple[CaseReport, ...]

    @property
    def findings(self) -> list[Finding]:
        return [finding for case in self.cases for finding in case.findings]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        """So that `assert vkkit.check(...)` cannot pass a wrong kernel."""
        return self.ok

    @property
    def worst(self) -> CaseReport:
        return max(self.cases, key=severity)

    @property
    def outputs(self) -> dict[str, Accuracy]:
        """The error figures of the worst case, by output."""
        return self.worst.outputs

    def plot(self, output: str | None = None) -> Figure:
        """Output against reference, and where the error lies, for the worst case."""
        from vkkit.plot.errors import error_figure

        return error_figure(self, output)

    def _headline(self) -> list[str]:
        findings = self.findings
        failed = sum(not case.ok for case in self.cases)
        verdict = f"FAIL {self.kernel.name}" if findings else f"PASS {self.kernel.name}"
        if len(self.cases) > 1:
            verdict += (
                f": {failed} of {len(self.cases)} cases fail" if failed else f": {len(self.cases)} cases"
            )
        hidden = len(findings) - _FINDINGS_SHOWN
        printed = self.worst.printed
        return [
            verdict,
            *map(str, findings[:_FINDINGS_SHOWN]),
            *([f"... and {hidden} more in .findings"] if hidden > 0 else []),
            *dict.fromkeys(f"not checked: {case.caveat}" for case in self.cases if case.caveat),
            *(f"printed: {line}" for line in printed[:_FINDINGS_SHOWN]),
        ]

    def _table(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for number, case in enumerate(self.cases):
            label = settings_text(case.sizes) or (f"#{number}" if len(self.cases) > 1 else "")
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

    def _footer(self) -> str:
        hidden = dict.fromkeys(case.device.abilities.hides for case in self.cases)
        return ". ".join(filter(None, [super()._footer(), *hidden]))
