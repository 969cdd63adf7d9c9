"""Checking and timing one candidate, unless that has been done before."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from vkkit.checking.judging import check_case
from vkkit.errors import CompileError, Error, ShaderError, UnsupportedError, UsageError
from vkkit.model.cards import compiled_for
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan
from vkkit.runtime.cards import LABEL, CardCompile
from vkkit.runtime.device import Device
from vkkit.runtime.execute import RunOptions
from vkkit.runtime.loading import target_of
from vkkit.timing.bench import time_case
from vkkit.tuning.knobs import Knob, Settings, configured, require_used
from vkkit.tuning.store import TrialStore
from vkkit.tuning.tuning import Trial

_SECONDS, _PRECISION = 0.02, 0.01


class CandidateRun(NamedTuple):
    """A candidate's trial, and how it came about."""

    trial: Trial
    key: str | None = None  # equal for candidates that give the device the same job; None if there is no job
    free: bool = False  # it is this search's first use of a stored trial
    refusal: Error | None = None  # why it could not even be dispatched


class Trials:
    """Makes the Trial for each candidate of one search."""

    def __init__(
        self,
        kernel: Runnable,
        knobs: tuple[Knob, ...],
        case: Case,
        device: Device,
        mode: str,
        timeout: float,
        cards: tuple[str, ...],
    ) -> None:
        self._kernel, self._knobs, self._case = kernel, knobs, case
        self._device, self._mode, self._timeout = device, mode, timeout
        self._target, self._store = target_of(device.info), TrialStore(device.info, case, mode, timeout)
        self._cards, self._keys_checked = cards, False
        self._seen: dict[str, Trial] = {}  # by key, in this search

    def candidate(self, settings: Settings) -> Runnable:
        return configured(self._kernel, self._knobs, settings)

    def compile(self, settings: Settings) -> None:
        """Fill the compiler's cache. Safe in any thread; a failure is met again, and recorded, by `run`."""
        with contextlib.suppress(Error):
            self.candidate(settings).compile(self._case, self._device)

    def on_cards(self, settings: Settings) -> Iterator[CardCompile]:
        return (compiled_for(card, self.candidate(settings), self._case) for card in self._cards)

    def run(self, settings: Settings, resume: bool) -> CandidateRun:
        try:
            candidate = self.candidate(settings)
            plan = Plan(candidate, self._case, self._target)
        except (CompileError, UnsupportedError, UsageError) as error:
            unusable = "unsupported" if isinstance(error, UnsupportedError) else "invalid"
            status = "compile" if isinstance(error, CompileError) else unusable
            return CandidateRun(Trial(settings, status, reason=_first_line(error)), refusal=error)
        if not self._keys_checked:
            require_used(self._knobs, plan.used, self._kernel)
            self._keys_checked = True
        for found in self.on_cards(settings):
            if found.spills:
                return CandidateRun(
                    Trial(settings, "spills", reason=f"{found.card}, {LABEL}: {found.spills}")
                )
        key = self._store.key(plan)
        if key in self._seen:
            return CandidateRun(replace(self._seen[key], settings=settings), key)
        stored = self._store.load(key, settings) if resume else None
        trial = stored or self._measured(settings, candidate)
        if trial.status != "crash":  # another program may have caused that
            self._seen[key] = trial
            if not stored:
                self._store.save(key, trial)
        return CandidateRun(trial, key, free=stored is not None)

    def _measured(self, settings: Settings, candidate: Runnable) -> Trial:
        case, device, timeout = self._case, self._device, self._timeout
        try:
            report = check_case(candidate, case, device, RunOptions(timeout))
            if findings := report.findings:
                return Trial(settings, findings[0].kind, reason=findings[0].message)
            measured = time_case(candidate, case, device, self._mode, _PRECISION, _SECONDS, timeout, False)
        except UnsupportedError as error:
            return Trial(settings, "unsupported", reason=_first_line(error))
        except ShaderError as error:
            return Trial(settings, error.kind, reason=_first_line(error))
        return Trial(
            settings, "ok", measured.median_us, statistics=measured.statistics, warnings=report.warnings
        )


def _first_line(error: Error) -> str:
    return str(error).partition("\n")[0]
