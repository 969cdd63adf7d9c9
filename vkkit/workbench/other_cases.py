"""Checks a draft on cases that the controls do not select, since most faults pass at a round size."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import vkkit
from vkkit.runtime.description import DeviceInfo
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.inputs import Inputs

_SIZES_SECONDS = 0.3  # no further size is begun after this long, and one that takes longer is not run twice
_QUICK_SECONDS = 0.15  # the verdict may wait this long for a case that has failed before


@dataclass(frozen=True)
class OtherCase:
    """A case, and how it must be run to show the failure."""

    case: vkkit.Case
    edge: str | None = None
    device: DeviceInfo | None = None  # None for the workbench's own
    validate: bool = False
    seconds: float = 0  # how long its last check took
    failing: bool = True  # whether its last check failed


Check = Callable[[OtherCase], vkkit.Report]  # runs the present draft on a case


class OtherCases:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._last_failed: OtherCase | None = None  # every later draft must pass it
        self._seconds: dict[str, float] = {}  # how long the check took, by the repr of the sizes

    def add_hunt(self, result: Evaluation, hunt: vkkit.Hunt) -> Evaluation:
        """The result with the hunt's verdict. A case that the hunt found is tried on every later draft."""
        if hunt.ok:
            return replace(result, hunted=hunt.runs)
        if hunt.case is None:  # it was inconclusive
            return result
        kinds = {finding.kind for finding in hunt.findings}
        # Only the simulator sees a race, whichever driver showed the harm. Its reports come first.
        device = next((found.device for found in hunt.cases if found.sizes == hunt.sizes), hunt.device)
        seconds = hunt.seconds if kinds & {"timeout", "crash"} else 0
        validate = "validation" in kinds and device.abilities.driver
        self._last_failed = OtherCase(hunt.case, hunt.edge, device, validate, seconds)
        return replace(result, other_failure=hunt, edge=hunt.edge)

    def before_verdict(self, result: Evaluation, check: Check) -> Evaluation:
        """Retry a quick case that still fails, so that an edit that mends nothing never shows a pass."""
        urgent = (
            self._last_failed and self._last_failed.failing and self._last_failed.seconds < _QUICK_SECONDS
        )
        return self._retry(result, check) if urgent else result

    def after_verdict(self, result: Evaluation, check: Check) -> Evaluation:
        """Retry the last case that failed, then check the family's sample until one fails or time is up."""
        result, family = self._retry(result, check), self._inputs.family
        if family is None or not result.passed:
            return result
        deadline = time.monotonic() + _SIZES_SECONDS
        for sizes in family.sample():
            start, known = time.monotonic(), self._seconds.get(repr(sizes), 0)
            if start > deadline:
                break
            if sizes == result.case.sizes:
                continue
            if known > _SIZES_SECONDS:
                self._seconds[repr(sizes)] = known * 0.9  # so it is tried again, in case the machine was busy
                continue
            other = OtherCase(family.at(seed=self._inputs.seed_of(result.draft), **sizes))
            report = check(other)
            self._seconds[repr(sizes)] = seconds = time.monotonic() - start
            if not report.ok:
                self._last_failed = replace(other, seconds=seconds)
                return replace(result, other_failure=report)
            result = replace(result, others_passed=result.others_passed + 1)
        return result

    def _retry(self, result: Evaluation, check: Check) -> Evaluation:
        other = self._last_failed
        if other is None or result.retried or not result.passed:
            return result
        start = time.monotonic()
        try:
            report = check(other)
        except vkkit.UnsupportedError:  # the shader now has something that the simulator lacks
            return result
        self._last_failed = replace(other, seconds=time.monotonic() - start, failing=not report.ok)
        result = replace(result, retried=True)
        return result if report.ok else replace(result, other_failure=report, edge=other.edge)
