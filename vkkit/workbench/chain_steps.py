"""What each step of a chain wrote. Scratch has no reference, so the last passing revision stands for one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

import vkkit
from vkkit.checking.accuracy import Accuracy, of_image
from vkkit.checking.blame import caused_by
from vkkit.checking.measure import measure
from vkkit.checking.report import CaseReport
from vkkit.checking.step_outputs import StepOutput, step_outputs
from vkkit.errors import FileError, UsageError
from vkkit.model.chain import Runnable
from vkkit.tensor.types import Array
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.inputs import Draft
from vkkit.workbench.journal import Journal

_SEARCHED_REVISIONS = 200
_TRIED_REVISIONS = 3  # one that passed its own case may fail the present one
_CANNOT_RUN = UsageError, FileError, vkkit.UnsupportedError, vkkit.CompileError, vkkit.ShaderError

AnyReport = TypeVar("AnyReport", bound=vkkit.Report)
KernelOf = Callable[[Draft, vkkit.Case, vkkit.Device], Runnable]


@dataclass(frozen=True)
class ComparedOutput:
    """One tensor as one step left it, measured against what that step left in a passing revision."""

    step: str
    accuracy: Accuracy  # with no such revision, only unwritten and non-finite elements count as wrong
    unwritten: Array
    revision: int | None


class ChainSteps:
    """Its methods that take a device run on the device thread. They run nothing until they are called."""

    def __init__(self, journal: Journal, kernel_of: KernelOf, timeout: float) -> None:
        self._journal, self._kernel_of, self._timeout = journal, kernel_of, timeout
        self._kept: tuple[int, list[ComparedOutput]] = 0, []  # with the serial of their draft

    def known(self, result: Evaluation) -> list[ComparedOutput] | None:
        """What `outputs` gave for this result, if it has been called."""
        serial, outputs = self._kept
        return outputs if serial == result.serial else None

    def outputs(self, result: Evaluation, device: vkkit.Device) -> list[ComparedOutput]:
        """Every step's outputs on the case that the tabs show. Only a failure is compared with a revision."""
        if (found := self.known(result)) is None:
            earlier = (
                None if result.report.worst.ok else self._last_passing(result.draft, result.case, device)
            )
            found = self._compared(result.kernel, result.case, device, earlier)
            self._kept = result.serial, found
        return found

    def with_changed_step(
        self, report: AnyReport, draft: Draft, cases: Sequence[vkkit.Case], device: vkkit.Device
    ) -> AnyReport:
        """The report, with each wrong number that nothing else explains given to the first changed step."""
        if report.ok or not isinstance(report.kernel, vkkit.Chain) or len(report.kernel.steps) < 2:
            return report
        checked = list(report.cases)
        for number, (found, case) in enumerate(zip(checked, cases, strict=False)):
            if _unexplained(found) and (earlier := self._last_passing(draft, case, device)):
                with contextlib.suppress(*_CANNOT_RUN):
                    checked[number] = _blamed(found, self._compared(report.kernel, case, device, earlier))
        return replace(report, cases=tuple(checked))

    def hunt_with_changed_step(self, hunt: vkkit.Hunt, draft: Draft, device: vkkit.Device) -> vkkit.Hunt:
        """Likewise for a hunt. It keeps only the case of its first report."""
        if hunt.case is None or hunt.cases[0].sizes != hunt.sizes:
            return hunt
        return self.with_changed_step(hunt, draft, [hunt.case], device)

    def _last_passing(
        self, draft: Draft, case: vkkit.Case, device: vkkit.Device
    ) -> tuple[int, Runnable] | None:
        """The number and the kernel of the latest passing revision that also passes this case."""
        for _, (number, earlier) in zip(range(_TRIED_REVISIONS), self._passing_drafts(draft), strict=False):
            with contextlib.suppress(*_CANNOT_RUN):
                kernel = self._kernel_of(earlier, case, device)
                if vkkit.check(kernel, case, device=device, timeout=self._timeout).ok:
                    return number, kernel
        return None

    def _passing_drafts(self, present: Draft) -> Iterator[tuple[int, Draft]]:
        """The latest first, and each kernel once. The present kernel may have passed on another case."""
        seen = [present.code]
        for number, summary in reversed(self._journal.summaries(_SEARCHED_REVISIONS).items()):
            if summary.verdict == "pass" and (draft := self._journal.draft(number)).code not in seen:
                seen.append(draft.code)
                yield number, draft

    def _compared(
        self, kernel: Runnable, case: vkkit.Case, device: vkkit.Device, earlier: tuple[int, Runnable] | None
    ) -> list[ComparedOutput]:
        outputs = step_outputs(earlier[1], case, device, self._timeout) if earlier else []
        before = {(one.step, one.tensor, one.values.shape): one for one in outputs}
        return [
            _compare(
                one, before.get((one.step, one.tensor, one.values.shape)), earlier[0] if earlier else None
            )
            for one in step_outputs(kernel, case, device, self._timeout)
            if one.values.size
        ]


def _compare(output: StepOutput, before: StepOutput | None, revision: int | None) -> ComparedOutput:
    values, unwritten = output.values, output.unwritten
    if before is None:
        reference, missing = np.where(np.isfinite(values), values, np.zeros((), values.dtype)), unwritten
    else:
        reference, missing = before.values, unwritten & ~before.unwritten  # padding is no change
    accuracy = measure(output.tensor, output.dtype, values, reference, missing, None).accuracy
    accuracy = of_image(accuracy, output.texels)
    return ComparedOutput(output.step, accuracy, unwritten, None if before is None else revision)


def _unexplained(checked: CaseReport) -> bool:
    """Whether all that is wrong is finite numbers. Any other finding already names the step at fault."""
    return bool(checked.findings) and all(
        found.kind == "mismatch" and math.isfinite(found.figures.get("actual", 0))
        for found in checked.findings
    )


def _blamed(checked: CaseReport, outputs: Sequence[ComparedOutput]) -> CaseReport:
    """A change within the default tolerance may be a sound edit's rounding, so larger ones come first."""
    compared = [one for one in outputs if one.revision is not None]
    changed = [one for one in compared if not one.accuracy.ok] or [o for o in compared if o.accuracy.max_abs]
    if not changed:
        return checked
    first, found = changed[0], changed[0].accuracy
    reason = (
        f"This is the first step whose output changed since revision {first.revision}, which passed: "
        f"{found.name} differs by up to {found.max_abs:.2g}"
    )
    return replace(checked, findings=tuple(caused_by(one, first.step, reason) for one in checked.findings))
