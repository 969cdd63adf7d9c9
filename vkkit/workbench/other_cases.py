"""Checks a draft on cases that the controls do not select, since most faults pass at a round size."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import vkkit
from vkkit.model.edges import EDGES
from vkkit.workbench.evaluation import Evaluation, OtherCase
from vkkit.workbench.inputs import Inputs

_SIZES_SECONDS = 0.3  # no further size is begun after this long, and one that takes longer is not run twice
_QUICK_SECONDS = 0.15  # the verdict may wait this long for a case that has failed before

Check = Callable[[OtherCase], vkkit.Report]  # runs the present draft on a case


class _CasesToTune(vkkit.Family):
    """For `vkkit.tune`, which searches on a family's `at()` and checks the fastest few on its `sample()`.

    Its one size, `index`, picks a finished case, which keeps its own sizes and seed. The default is 0.
    """

    def at(self, /, *, seed: int = 0, edge: str | None = None, **sizes: Any) -> vkkit.Case:
        case: vkkit.Case = self.make(None, sizes.get("index", 0))
        return case

    def sample(self) -> list[dict[str, Any]]:
        return [{"index": index} for index in self.sizes["index"]]


class OtherCases:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._last_failed: OtherCase | None = None  # every later draft must pass it
        self._seconds: dict[str, float] = {}  # how long the check took, by the repr of the sizes

    @property
    def still_failing(self) -> bool:
        """Whether a case failed when it was last tried. A pass that has not tried it would say little."""
        return self._last_failed is not None and self._last_failed.failing

    def add_hunt(self, result: Evaluation, hunt: vkkit.Hunt) -> Evaluation:
        """The result with the hunt's verdict. A case that the hunt found is tried on every later draft."""
        if hunt.case is None:
            return replace(result, hunt=hunt)
        kinds = {finding.kind for finding in hunt.findings}
        # Only the simulator sees a race, whichever driver showed the harm. Its reports come first.
        device = next((found.device for found in hunt.cases if found.sizes == hunt.sizes), hunt.device)
        seconds = hunt.seconds if kinds & {"timeout", "crash"} else 0
        validate = "validation" in kinds and device.abilities.driver
        choice = self._inputs.choice_of(hunt.case)
        self._last_failed = OtherCase(hunt.case, hunt.edge, device, validate, seconds, choice=choice)
        return replace(result, other_failure=hunt, other_case=self._last_failed)

    def add_simulation(self, result: Evaluation, first: Evaluation) -> Evaluation:
        """The result with the verdict of its first one, if that is a failure which only the simulator saw."""
        if first.report.ok or first.report.device.abilities.driver or not result.passed:
            return result
        edge, choice = result.draft.settings.get("values"), self._inputs.choice_of(first.case)
        other = OtherCase(first.case, edge if edge in EDGES else None, first.report.device, choice=choice)
        return replace(result, other_failure=first.report, other_case=other)

    def for_tuning(self, result: Evaluation) -> vkkit.Family:
        """The result's case to search on, with every other case that a winner must pass."""
        family, seed = self._inputs.family, self._inputs.seed_of(result.draft)
        made = [result.case, *self._inputs.listed, *([self._last_failed.case] if self._last_failed else [])]
        sample = family.sample() if family else []

        def make(draw: Any, index: int) -> vkkit.Case:
            if family is None or index < len(made):
                return made[index]
            return family.at(seed=seed, **sample[index - len(made)])

        return _CasesToTune(make, index=list(range(len(made) + len(sample))))

    def before_verdict(self, result: Evaluation, check: Check) -> Evaluation:
        """Retry a quick case that still fails, so that an edit that mends nothing never shows a pass."""
        last = self._last_failed
        if last and last.failing and last.seconds < _QUICK_SECONDS:
            result = self._retry(result, check)
        left = self._inputs.family is not None or (last is not None and not result.retried)
        return replace(result, others_due=left and result.passed)

    def after_verdict(self, result: Evaluation, check: Check) -> Evaluation:
        """Retry the last case that failed, then check the family's sample until one fails or time is up."""
        result, family = replace(self._retry(result, check), others_due=False), self._inputs.family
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
                return replace(result, other_failure=report, other_case=other)
            new = (
                f"{text} ({other.label})" for text in report.warnings if text not in result.report.warnings
            )
            warnings = (*result.other_warnings, *new)
            result = replace(result, others_passed=result.others_passed + 1, other_warnings=warnings)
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
        return result if report.ok else replace(result, other_failure=report, other_case=other)
