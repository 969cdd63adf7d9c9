"""One draft on the device: what it gave, and how that is said."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import vkkit
from vkkit.errors import Diagnostic
from vkkit.model.chain import Runnable
from vkkit.model.kernel import UNNAMED
from vkkit.results.tables import duration, settings_text
from vkkit.workbench.controls import device_label
from vkkit.workbench.document import label
from vkkit.workbench.journal import Summary
from vkkit.workbench.subject import Draft
from vkkit.workbench.tabs import driver

_MARKS = 100


@dataclass(frozen=True, eq=False)
class Trial:
    """It grows: the report comes first, then the time, the other sizes and the baseline."""

    serial: int
    draft: Draft
    kernel: Runnable
    case: vkkit.Case  # the one in sight: the worst, where there are several
    report: vkkit.Report
    warnings: tuple[Diagnostic, ...]
    time: float
    revision: int = 0
    timing: vkkit.Timing | None = None
    others_passed: int = 0  # sizes of the family
    elsewhere: vkkit.Report | None = None  # a failure on another case: of the family's sample, or of a hunt
    edge: str | None = None  # the values of that case
    retried: bool = False  # on the last case that an earlier draft failed
    hunted: int = 0  # runs of a hunt that found nothing
    comparison: vkkit.Comparison | None = None  # with the baseline
    change: dict[str, str] | None = None  # that in a few words: its "text" and its "verdict"

    @property
    def final(self) -> vkkit.Report:
        return self.report if self.elsewhere is None else self.elsewhere

    def summary(self) -> Summary:
        outputs = self.report.outputs.values()
        timing = self.timing
        return Summary(
            verdict="pass" if self.final.ok else "fail",
            time=self.time,
            findings=[str(finding) for finding in self.final.findings[:8]],
            settings=settings_text({**self.draft.group("define"), **self.draft.group("constant")}),
            case=_case_text(self.case, self.draft),
            device=str(
                (timing or self.report).device
            ),  # "auto" may check on one back end and time on another
            max_abs=max((output.max_abs for output in outputs), default=None),
            excess=max((output.excess for output in outputs), default=None),
            median_us=timing.median_us if timing else None,
            spread_us=timing.spread_us if timing else None,
            gb_per_s=timing.gb_per_s if timing else None,
            statistics=timing.statistics if timing else {},
        )

    def line(self) -> dict[str, Any]:
        """The one line, and the marks that go with it."""
        summary, device = self.summary(), self.report.device
        return {
            "serial": self.serial,
            "revision": self.revision,
            "verdict": summary.verdict,
            "error": self._error_text(summary),
            "time": time_text(summary),
            "rate": "" if summary.gb_per_s is None else rate_text(summary.gb_per_s),
            "change": self.change,
            "coverage": self._coverage(),
            "elsewhere": self._settings_elsewhere(),
            "resources": driver.headline(summary.statistics),
            "device": device.name.partition(" (")[0] + " · CPU" * (device.kind == "cpu"),
            "driver": f"Checked on {device} ({device.driver})"
            + (f", timed through {self.timing.device.backend}" if self.timing else ""),
            "printed": len(self.report.worst.printed),
            "marks": [
                *finding_marks(self.final.findings, self.draft),
                *diagnostic_marks(self.warnings, self.draft),
            ],
        }

    def _settings_elsewhere(self) -> dict[str, Any] | None:
        """What moves the controls to the case that fails."""
        if self.elsewhere is None:
            return None
        worst = self.elsewhere.worst
        settings: dict[str, Any] = {f"size:{name}": str(value) for name, value in worst.sizes.items()}
        if settings:
            settings |= {"seed": worst.seed, "values": self.edge}
            settings |= {"tensor": None} if "tensor" in self.draft.settings else {}
        if device_label(worst.device) != device_label(self.report.device):
            settings["device"] = device_label(worst.device)
        return settings

    def _error_text(self, summary: Summary) -> str:
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in self.final.findings))
        if self.elsewhere is not None:
            sizes = settings_text(self.elsewhere.worst.sizes)
            return f"{kinds} at {sizes}" if sizes else kinds
        outputs = self.report.outputs.values()
        size = sum(output.size for output in outputs)
        if wrong := sum(output.wrong for output in outputs):
            return f"{wrong:,} of {size:,} wrong, max error {summary.max_abs:.2g}"
        if unwritten := sum(output.unwritten for output in outputs):
            return f"{unwritten:,} of {size:,} unwritten"
        return kinds or f"max error {summary.max_abs:.2g}"

    def _coverage(self) -> str:
        if self.hunted and self.final.ok:
            return f"{self.hunted:,} hunted runs pass"
        if (count := len(self.report.cases)) > 1:
            return f"{sum(case.ok for case in self.report.cases)} of {count} cases pass"
        return f"{self.others_passed + 1} sizes pass" if self.others_passed and self.final.ok else ""


def change_of(comparison: vkkit.Comparison, baseline: str) -> dict[str, str]:
    (row,) = comparison.rows
    verdict, speedup = row["verdict"], row["speedup"]
    if not comparison.ok:
        text = "wrong on a second run" if verdict == "wrong" else f"{baseline} is wrong here"
    elif verdict in ("faster", "slower"):
        text = f"{max(speedup, 1 / speedup):.2f}x {verdict} than {baseline}"
    else:
        text = f"same as {baseline}" if verdict == "same" else f"no clear change from {baseline}"
    return {"verdict": verdict, "text": text}


def _case_text(case: vkkit.Case, draft: Draft) -> str:
    picked = {
        key: draft.settings[key] for key in ("case", "tensor", "values", "seed") if key in draft.settings
    }
    return settings_text({**case.sizes, **picked})


def time_text(summary: Summary) -> str:
    """The spread is half the interquartile range."""
    if not summary.median_us or summary.spread_us is None:
        return ""
    share = summary.spread_us / 2 / summary.median_us
    return f"{duration(summary.median_us)} ± {share:.{int(share < 0.1)}%}"


def rate_text(gb_per_s: float) -> str:
    return f"{gb_per_s:,.0f} GB/s" if gb_per_s >= 100 else f"{gb_per_s:.3g} GB/s"


def clock(seconds: float) -> str:
    return time.strftime("%d %b %H:%M:%S", time.localtime(seconds))


def document_of(file: str, draft: Draft, line: int | None, quoted: str = "") -> str | None:
    """Several steps of a chain may have no file. The line that the compiler quoted tells which it means."""
    if file != UNNAMED or file in draft.texts:
        return file if file in draft.texts else None
    unnamed = [name for name in draft.texts if name.startswith("<")]
    lines = {name: draft.texts[name].split("\n")[(line or 1) - 1 :][:1] for name in unnamed}
    matching = [name for name in unnamed if [quoted] == [text.rstrip() for text in lines[name]]]
    return matching[0] if matching else unnamed[0] if len(unnamed) == 1 else None


def mark(kind: str, message: str, file: str | None = None, line: int | None = None) -> dict[str, Any]:
    return {"kind": kind, "message": message[:2000], "file": file, "line": line if file else None}


def diagnostic_marks(diagnostics: Iterable[Diagnostic], draft: Draft) -> list[dict[str, Any]]:
    return [
        mark(
            found.severity,
            found.message,
            document_of(found.file, draft, found.line, found.source_line),
            found.line,
        )
        for found in list(diagnostics)[:_MARKS]
    ]


def finding_marks(findings: Iterable[vkkit.Finding], draft: Draft) -> list[dict[str, Any]]:
    """A finding with two places, such as a race, marks the `other` too."""

    def marked(found: vkkit.Finding, file: str | None, line: int | None) -> dict[str, Any]:
        document = file and document_of(file, draft, line)
        said = f"{'line ' if file == UNNAMED else label(file) + ':'}{line}: " if file and document else ""
        return mark(found.kind, found.message.removeprefix(said), document, line)

    return [
        marked(found, found.file, found.line) | {"other": marked(found, found.other_file, found.other_line)}
        for found in list(findings)[:_MARKS]
    ]
