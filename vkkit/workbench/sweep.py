"""The cases that are not in sight. A pass at one friendly size is how most faults get through."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import vkkit
from vkkit.runtime.description import DeviceInfo
from vkkit.workbench.subject import Subject
from vkkit.workbench.trial import Trial

_SIZES_SECONDS = 0.3  # no further size is begun after this long, and one that takes longer is not run twice
_QUICK_SECONDS = 0.15  # the verdict may wait this long for a case that has failed before


@dataclass(frozen=True)
class Suspect:
    """A case, and what it took to make it fail."""

    case: vkkit.Case
    edge: str | None = None
    device: DeviceInfo | None = None  # None for the workbench's own
    validate: bool = False
    seconds: float = 0


class Sweep:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._suspect: Suspect | None = None  # the last case that failed. Every later draft must pass it.
        self._failing = False
        self._seconds: dict[str, float] = {}  # by sizes

    def learn(self, trial: Trial, hunt: vkkit.Hunt) -> Trial:
        if hunt.ok:
            return replace(trial, hunted=hunt.runs)
        assert hunt.case is not None
        kinds = {finding.kind for finding in hunt.findings}
        # Only the simulator sees a race, whichever driver showed the harm. Its reports come first.
        device = next((found.device for found in hunt.cases if found.sizes == hunt.sizes), hunt.device)
        seconds = hunt.seconds if kinds & {"timeout", "crash"} else 0
        validate = "validation" in kinds and device.backend != "sim"
        self._suspect, self._failing = Suspect(hunt.case, hunt.edge, device, validate, seconds), True
        return replace(trial, elsewhere=hunt, edge=hunt.edge)

    def before_verdict(self, trial: Trial, check: Callable[[Suspect], vkkit.Report]) -> Trial:
        """An edit that mends nothing must not show a pass, even for a moment."""
        urgent = self._suspect and self._failing and self._suspect.seconds < _QUICK_SECONDS
        return self._retry(trial, check) if urgent else trial

    def after_verdict(self, trial: Trial, check: Callable[[Suspect], vkkit.Report]) -> Trial:
        trial, family = self._retry(trial, check), self._subject.family
        if family is None or not trial.final.ok:
            return trial
        deadline = time.monotonic() + _SIZES_SECONDS
        for sizes in family.sample():
            start, known = time.monotonic(), self._seconds.get(repr(sizes), 0)
            if start > deadline:
                break
            if sizes == trial.case.sizes:
                continue
            if known > _SIZES_SECONDS:
                self._seconds[repr(sizes)] = known * 0.9  # it may have been the machine that was slow
                continue
            suspect = Suspect(family.at(seed=self._subject.seed_of(trial.draft), **sizes))
            report = check(suspect)
            self._seconds[repr(sizes)] = seconds = time.monotonic() - start
            if not report.ok:
                self._suspect, self._failing = replace(suspect, seconds=seconds), True
                return replace(trial, elsewhere=report)
            trial = replace(trial, others_passed=trial.others_passed + 1)
        return trial

    def _retry(self, trial: Trial, check: Callable[[Suspect], vkkit.Report]) -> Trial:
        suspect = self._suspect
        if suspect is None or trial.retried or not trial.final.ok:
            return trial
        start = time.monotonic()
        try:
            report = check(suspect)
        except vkkit.UnsupportedError:  # the shader now has something that the simulator lacks
            return trial
        self._suspect, self._failing = replace(suspect, seconds=time.monotonic() - start), not report.ok
        trial = replace(trial, retried=True)
        return trial if report.ok else replace(trial, elsewhere=report, edge=suspect.edge)
