"""Giving each finding in a chain its step. This runs the case again, so it is done only after a failure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from vkkit.checking.finding import Finding, amended, index_text, new_finding, place_text
from vkkit.checking.leaks import find_leak, place_of
from vkkit.checking.ledger import NON_FINITE, Gap, Ledger
from vkkit.checking.locating import simulated_size, with_first_non_finite
from vkkit.checking.report import CaseReport
from vkkit.checking.reruns import Reruns
from vkkit.errors import ShaderError
from vkkit.model.chain import Chain

_STORED_HERE = ". This step stored it, but the cause may lie in an earlier one"


def blamed_report(report: CaseReport, reruns: Reruns) -> CaseReport:
    if report.ok:
        return report
    return replace(report, findings=tuple(blamed(report.findings, reruns, finished=bool(report.outputs))))


def blamed(findings: Sequence[Finding], reruns: Reruns, finished: bool) -> list[Finding]:
    """The findings with their steps, and one more for unwritten scratch that a step reads.

    If a further run fails where the first did not, the findings keep the steps that they had.
    """
    if not isinstance(reruns.kernel, Chain):
        return list(findings)
    steps = list(reruns.kernel.steps)
    if not finished:
        findings = [_with_fatal_step(found, reruns, steps) for found in findings]
    elif not findings or any(not f.step or f.kind in ("mismatch", "uninitialised") for f in findings):
        with contextlib.suppress(ShaderError):
            if reruns.as_checked.observed.finished:
                findings = list(_Blame(reruns, steps).findings(findings))
    return [amended(found, one_of_steps=bool(found.step) and len(steps) > 1) for found in findings]


def caused_by(mismatch: Finding, step: str | None, reason: str) -> Finding:
    """Move a mismatch from the step that stored the wrong element to the step that is its cause."""
    summary = f"{mismatch.summary.removesuffix(_STORED_HERE)}. {reason}"
    where: dict[str, Any] = {} if step == mismatch.step else {"file": None, "line": None, "writer": None}
    return amended(mismatch, summary=summary, step=step, **where)


def _with_fatal_step(finding: Finding, reruns: Reruns, steps: Sequence[str]) -> Finding:
    """A driver that crashes or hangs does not say in which dispatch, so submit one at a time."""
    if finding.step or finding.kind not in ("crash", "timeout"):
        return finding
    if len(steps) == 1:
        return amended(finding, step=steps[0])
    try:
        for _ in reruns.steps_as_checked():
            pass
    except ShaderError as error:
        return amended(finding, step=error.step) if error.kind == finding.kind else finding
    return finding


class _Blame:
    def __init__(self, reruns: Reruns, steps: Sequence[str]) -> None:
        self._reruns, self._steps, self._ledger = reruns, steps, Ledger(reruns)

    def findings(self, findings: Sequence[Finding]) -> Iterator[Finding]:
        leak = find_leak(self._reruns, self._ledger)
        if leak is None:
            yield from (self._with_step(found) for found in findings)
            return
        cause = self._unwritten_scratch(leak.gap, findings)
        # Later steps read poison too, but only what the first reader passed on to them.
        reads = (found for found in findings if found.kind == "uninitialised")
        yield from (_read_of(cause, read) for read in reads if place_of(read) in leak.reads[:1])
        yield cause
        for found in findings:
            if found.kind == "mismatch" and found.tensor in leak.spoiled:
                yield caused_by(found, cause.step, f"It depends on the unwritten elements of {cause.tensor}")
            elif found.kind != "uninitialised" or place_of(found) not in leak.all_reads:
                yield self._with_step(found)

    def _name(self, step: int | None) -> str | None:
        return None if step is None else self._steps[step]

    def _with_step(self, finding: Finding) -> Finding:
        ledger = self._ledger
        if finding.kind == "mismatch":
            return self._mismatch(finding)
        if finding.step:
            return finding
        if finding.kind == "unwritten" and finding.tensor:
            step = ledger.writer_of(finding.tensor, finding.figures["index"])
        elif finding.kind == "out-of-bounds-read":  # the NaN of a guard zone has reached an output
            step = ledger.first_to_make.get("NaN")
        else:
            step = ledger.step_showing(finding)
        return amended(finding, step=self._name(step))

    def _mismatch(self, finding: Finding) -> Finding:
        """A NaN or an infinity goes to the first step that made one, and any other value to its writer."""
        ledger, worst = self._ledger, finding.figures.get("actual", 0.0)
        for kind, test in NON_FINITE.items() if self._steps[1:] else ():
            if test(worst) and (step := ledger.first_to_make.get(kind)) is not None:
                finding = caused_by(
                    finding, self._name(step), f"This is the first step that made {_article(kind)}"
                )
                return with_first_non_finite(amended(finding, writer=None), self._reruns.as_checked, step)
        writer = self._name(ledger.writer_of(finding.tensor or "", finding.figures.get("index")))
        writer = finding.step or writer  # the simulator has seen the store itself
        later = writer not in (None, self._steps[0])
        return amended(finding, step=writer, summary=finding.summary + _STORED_HERE * later)

    def _unwritten_scratch(self, gap: Gap, findings: Sequence[Finding]) -> Finding:
        size, reader = self._ledger.plan.placed[gap.tensor].operand.logical.size, self._steps[gap.reader]
        facts: dict[str, Any] = {"subgroup_size": simulated_size(self._reruns.as_checked)}
        for found in findings[:1]:
            facts |= {"sizes": found.sizes, "seed": found.seed, "only_at": found.only_at}
        if gap.left_by is None:
            summary = "this step reads it, but no earlier step has written it"
        else:
            summary = (
                f"{gap.count:,} of {size:,} elements were left unwritten, from index {index_text(gap.index)} "
                f"on, and step {reader} uses what they hold"
            )
        writes = self._reruns.writes(gap.tensor, gap.neighbour) if gap.neighbour else []
        for write in [one for one in writes if one.invocation.step == gap.left_by][-1:]:
            facts |= {"file": write.file, "line": write.line}
            summary += f". The nearest written one is stored at {place_text(write.file, write.line)}"
        figures = {"count": gap.count, "size": size, "index": gap.index}
        step = reader if gap.left_by is None else self._steps[gap.left_by]
        return new_finding("unwritten", summary, tensor=gap.tensor, step=step, figures=figures, **facts)


def _read_of(cause: Finding, read: Finding) -> Finding:
    """The simulator's finding for a read of unwritten scratch, moved to the step that left it unwritten."""
    if read.step == cause.step:
        return read
    summary = f"in step {read.step}, at {place_text(read.file, read.line)}, {read.summary}"
    use = {"other_step": read.step, "other_file": read.file, "other_line": read.line}
    where = {"step": cause.step, "file": cause.file, "line": cause.line}
    return amended(read, summary=summary, tensor=cause.tensor, **where, **use)


def _article(kind: str) -> str:
    return f"an {kind}" if kind == "infinity" else f"a {kind}"
