"""The status line under the editor: the verdict, the error, the time and the change from the baseline."""

from __future__ import annotations

from typing import Any

import vkkit
from vkkit.checking.report import not_tried_count, warning_count
from vkkit.model.kernel import is_binary
from vkkit.workbench.controls import device_label
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.marks import Mark, diagnostic_marks, document_of, finding_marks
from vkkit.workbench.tabs import code, driver, history

_MOST_MARKS = 100
_INCONCLUSIVE = "The hunt was inconclusive, since its runs timed out. Give it a larger budget."


def status_line(result: Evaluation) -> dict[str, Any]:
    """The parts of the line, and the marks that the editor shows with it."""
    summary, device, draft = result.summary(), result.report.device, result.draft
    rate = summary.gb_per_s
    timed = f", timed through {result.timing.device.backend}" if result.timing else ""
    return {
        "serial": result.serial,
        "revision": result.revision,
        "verdict": result.verdict,
        "provisional": bool(result.unoptimised) or (result.others_due and result.passed),
        "unoptimised": result.unoptimised,
        "error": _error_text(result, summary.max_abs),
        "time": history.time_text(summary),
        "binary": isinstance(result.kernel, vkkit.Kernel) and is_binary(result.kernel),
        "rate": "" if rate is None else f"{rate:,.0f} GB/s" if rate >= 100 else f"{rate:.3g} GB/s",
        "change": result.change if result.passed else None,
        "coverage": _coverage_text(result),
        "second_look": _second_look_text(result),
        "warnings": _warnings(result),
        "doubt": _doubt_text(result),
        "elsewhere": _settings_of_failure(result),
        "other_device": _device_of_failure(result),
        "resources": driver.headline(summary.statistics),
        "device": device.name.partition(" (")[0] + " · CPU" * (device.kind == "cpu"),
        "driver": f"Checked on {device} ({device.driver}){timed}",
        "printed": code.printed_count(result.report.worst.printed),
        "unreached": _unreached(result),
        "marks": _finding_marks(result) + diagnostic_marks(result.warnings, draft),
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


def _failing_choices(result: Evaluation) -> list[str]:
    """Of a list of cases, those that fail."""
    return [choice for choice, case in zip(result.choices, result.report.cases, strict=False) if not case.ok]


def _shown_choice(result: Evaluation) -> str:
    """The case that the figures and tabs are of, if the controls select several of a list."""
    pairs = zip(result.choices, result.report.cases, strict=False)
    return next(choice for choice, case in pairs if case is result.report.worst) if result.choices[1:] else ""


def _finding_marks(result: Evaluation) -> list[Mark]:
    """With several cases of a list, each message begins with its own."""
    if result.other_failure is not None or len(result.choices) < 2:
        return finding_marks(result.verdict_report.findings, result.draft)
    marks = [
        mark | {"message": f"case {choice}: {mark['message']}"}
        for choice, case in zip(result.choices, result.report.cases, strict=True)
        for mark in finding_marks(case.findings, result.draft)
    ]
    return marks[:_MOST_MARKS]


def _settings_of_failure(result: Evaluation) -> dict[str, Any] | None:
    """The settings with which Show moves the controls to the case that fails. None if they are there."""
    other, moved = result.other_case, result.draft.settings
    if other is None:
        return {"case": _shown_choice(result)} if _failing_choices(result) and result.choices[1:] else None
    if other.choice:
        return None if result.choices == (other.choice,) else {"case": other.choice}
    here = result.case.sizes, result.case.seed, moved.get("values", "uniform"), moved.get("tensor", "random")
    if other.case is result.case or here == (
        other.case.sizes,
        other.case.seed,
        other.edge or "uniform",
        "random",
    ):
        return None
    sizes = {f"size:{name}": str(value) for name, value in other.case.sizes.items()}
    return (
        sizes
        | {"seed": other.case.seed, "values": other.edge}
        | ({"tensor": None} if "tensor" in moved else {})
    )


def _device_of_failure(result: Evaluation) -> dict[str, str] | None:
    """For a second button, if another device shows the failure: its name, and its entry in the control."""
    device = result.other_case.device if result.other_case else None
    if device is None or device_label(device) == device_label(result.report.device):
        return None
    return {
        "name": device.backend if device.abilities.driver else "the simulator",
        "choice": device_label(device),
    }


def _warnings(result: Evaluation) -> list[str]:
    """What limits the worth of a pass, less what the editor marks on a line already."""
    texts = [*result.report.warnings, *result.other_warnings]
    if (hunt := result.hunt) is not None:
        texts = [*[_INCONCLUSIVE] * hunt.inconclusive, *texts, *hunt.warnings]
    if isinstance(result.second_look, str):
        texts.append(f"The second look could not run: {result.second_look}")
    marked = [warning.message for warning in result.warnings]
    return [text for text in dict.fromkeys(texts) if not any(message in text for message in marked)]


def _doubt_text(result: Evaluation) -> str:
    """The warning that stands above a comparison or a roofline, which see only the cases that they time."""
    if result.verdict == "fail":
        failing = result.other_case.label if result.other_case else ", ".join(_failing_choices(result))
        return f"This revision fails at {failing or 'a case'}, so its speed is that of a wrong shader."
    return result.stopped and f"This revision was not checked on all cases. {result.stopped}."


def _error_text(result: Evaluation, max_abs: float | None) -> str:
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in result.verdict_report.findings))
    if result.other_case is not None:
        return f"{kinds} at {result.other_case.label}" if result.other_case.label else kinds
    if result.verdict == "stopped":
        return result.stopped
    where = f" in case {_shown_choice(result)}" if kinds and result.choices[1:] else ""
    outputs = result.report.outputs.values()
    size = sum(output.size for output in outputs)
    if wrong := sum(output.wrong for output in outputs):
        return f"{wrong:,} of {size:,} wrong{where}, max error {max_abs:.2g}"
    if unwritten := sum(output.unwritten for output in outputs):
        return f"{unwritten:,} of {size:,} unwritten{where}"
    return kinds + where or f"max error {max_abs:.2g}"


def _second_look_text(result: Evaluation) -> str:
    """The label of the button that leads to the tab Hunt. A hunt that was asked for takes its place."""
    hunt = result.second_look
    if hunt is None or isinstance(hunt, str) or result.hunt is not None:
        return ""
    if not hunt.ok:
        return "second look: inconclusive" if hunt.inconclusive else "found by a second look"
    counts = [
        count(texts)
        for count, texts in ((warning_count, hunt.warnings), (not_tried_count, hunt.not_tried))
        if texts
    ]
    return ", ".join([f"second look: {hunt.runs:,} runs pass", *counts])


def _unreached(result: Evaluation) -> list[dict[str, Any]]:
    """The lines to dim: those that no case of a hunt reached, if it ran to its end."""
    hunt = result.second_look if result.hunt is None else result.hunt
    if hunt is None or isinstance(hunt, str) or not hunt.ok or not hunt.coverage:
        return []
    steps = list(result.kernel.steps) if isinstance(result.kernel, vkkit.Chain) else [None]
    lines = {
        (document, line): None
        for file, line in hunt.coverage.missed
        for step in steps
        if (document := document_of(file, step, result.draft))
    }
    return [{"file": document, "line": line} for document, line in lines]


def _coverage_text(result: Evaluation) -> str:
    """How many cases the verdict rests on."""
    if result.hunt is not None and result.passed:
        left_out = f", {not_tried_count(result.hunt.not_tried)}" * bool(result.hunt.not_tried)
        passed = f"{result.hunt.runs:,} hunted runs pass{left_out}"
        return "hunt inconclusive" if result.hunt.inconclusive else passed
    if (count := len(result.report.cases)) > 1:
        return f"{sum(case.ok for case in result.report.cases)} of {count} cases pass"
    return f"{result.others_passed + 1} sizes pass" if result.others_passed and result.passed else ""
