"""The status line under the editor: the verdict, the error, the time and the change from the baseline."""

from __future__ import annotations

from typing import Any

import vkkit
from vkkit.results.tables import settings_text
from vkkit.workbench.controls import device_label
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.marks import diagnostic_marks, finding_marks
from vkkit.workbench.tabs import driver, history


def status_line(result: Evaluation) -> dict[str, Any]:
    """The parts of the line, and the marks that the editor shows with it."""
    summary, device, draft = result.summary(), result.report.device, result.draft
    rate = summary.gb_per_s
    timed = f", timed through {result.timing.device.backend}" if result.timing else ""
    return {
        "serial": result.serial,
        "revision": result.revision,
        "verdict": summary.verdict,
        "error": _error_text(result, summary.max_abs),
        "time": history.time_text(summary),
        "rate": "" if rate is None else f"{rate:,.0f} GB/s" if rate >= 100 else f"{rate:.3g} GB/s",
        "change": result.change,
        "coverage": _coverage_text(result),
        "elsewhere": _settings_of_other_failure(result),
        "resources": driver.headline(summary.statistics),
        "device": device.name.partition(" (")[0] + " · CPU" * (device.kind == "cpu"),
        "driver": f"Checked on {device} ({device.driver}){timed}",
        "printed": len(result.report.worst.printed),
        "marks": finding_marks(result.verdict_report.findings, draft)
        + diagnostic_marks(result.warnings, draft),
    }


def change_from_baseline(comparison: vkkit.Comparison, baseline: str) -> dict[str, str]:
    (row,) = comparison.rows
    verdict, speedup = row["verdict"], row["speedup"]
    if not comparison.ok:
        text = "wrong on a second run" if verdict == "wrong" else f"{baseline} is wrong here"
    elif verdict in ("faster", "slower"):
        text = f"{max(speedup, 1 / speedup):.2f}x {verdict} than {baseline}"
    else:
        text = f"same as {baseline}" if verdict == "same" else f"no clear change from {baseline}"
    return {"verdict": verdict, "text": text}


def _settings_of_other_failure(result: Evaluation) -> dict[str, Any] | None:
    """The settings with which the button Show moves the controls to the case that fails."""
    if result.other_failure is None:
        return None
    worst = result.other_failure.worst
    settings: dict[str, Any] = {f"size:{name}": str(value) for name, value in worst.sizes.items()}
    if settings:
        settings |= {"seed": worst.seed, "values": result.edge}
        settings |= {"tensor": None} if "tensor" in result.draft.settings else {}
    if device_label(worst.device) != device_label(result.report.device):
        settings["device"] = device_label(worst.device)
    return settings


def _error_text(result: Evaluation, max_abs: float | None) -> str:
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in result.verdict_report.findings))
    if result.other_failure is not None:
        sizes = settings_text(result.other_failure.worst.sizes)
        return f"{kinds} at {sizes}" if sizes else kinds
    outputs = result.report.outputs.values()
    size = sum(output.size for output in outputs)
    if wrong := sum(output.wrong for output in outputs):
        return f"{wrong:,} of {size:,} wrong, max error {max_abs:.2g}"
    if unwritten := sum(output.unwritten for output in outputs):
        return f"{unwritten:,} of {size:,} unwritten"
    return kinds or f"max error {max_abs:.2g}"


def _coverage_text(result: Evaluation) -> str:
    """How many cases the verdict rests on."""
    if result.hunted and result.passed:
        return f"{result.hunted:,} hunted runs pass"
    if (count := len(result.report.cases)) > 1:
        return f"{sum(case.ok for case in result.report.cases)} of {count} cases pass"
    return f"{result.others_passed + 1} sizes pass" if result.others_passed and result.passed else ""
