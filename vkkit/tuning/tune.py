"""Tuning one kernel: the search, and the final among its best."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vkkit.arguments import WHOLE, Share, positive
from vkkit.checking.check import check
from vkkit.checking.judging import require_references
from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.chain import as_runnable
from vkkit.model.family import Cases, Family, cases_for
from vkkit.model.plan import planner
from vkkit.progress import Progress, Reporter
from vkkit.runtime.cards import opened_cards
from vkkit.runtime.device import Device, DeviceLike
from vkkit.runtime.stopwatch import stopwatch
from vkkit.timing.compare import default_budget
from vkkit.timing.sampler import JobSampler, require_mode, timing_device
from vkkit.timing.side_by_side import SideBySide
from vkkit.timing.statistics import paired_speedup
from vkkit.tuning.budget import Budget
from vkkit.tuning.constraints import Constraint
from vkkit.tuning.knobs import find_knobs
from vkkit.tuning.search import Strategy, plan_search
from vkkit.tuning.space import Space, as_space, settings_at
from vkkit.tuning.trials import CandidateRun, Trials
from vkkit.tuning.tuning import Trial, Tuning

_FINALISTS = 5
_BATCH = 8  # candidates that are compiled together, while nothing is being timed


class Explored(NamedTuple):
    """The candidates that a search has tried, how it chose them, and how many there were to choose from."""

    runs: list[CandidateRun]
    method: str
    size: int


class Tuner:
    """The two halves of `tune`. Like devices may each explore a share, and one of them concludes."""

    def __init__(
        self,
        kernel: Any,
        cases: Cases | None,
        space: Mapping[Any, Iterable[Any]] | None,
        mode: str,
        device: DeviceLike,
        timeout: float,
        seed: int,
        cards: str | Iterable[str] = (),
    ) -> None:
        require_mode(mode)
        self._kernel, self._given = as_runnable(kernel), cases_for(kernel, cases)
        self._space, self._mode, self._seed = as_space(space), mode, seed
        self._timeout = positive("timeout", timeout)
        one = self._given.at(seed=seed) if isinstance(self._given, Family) else self._given
        if not isinstance(one, Case):
            raise UsageError(f"tune takes one Case or a Family, but got {type(one).__name__}")
        require_references(one)
        self._case, self._device = one, timing_device(device, [self._kernel])
        self._knobs = find_knobs(self._kernel, list(self._space), one, self._device)
        self._trials = Trials(
            self._kernel, self._knobs, one, self._device, mode, self._timeout, opened_cards(cards)
        )

    def explore(
        self,
        constraints: Constraint | Sequence[Constraint],
        budget: float,
        resume: bool,
        advance: Reporter,
        share: Share = WHOLE,
    ) -> Explored:
        rules = [constraints] if callable(constraints) else constraints
        clock = Budget(positive("budget", budget))
        search = plan_search(self._space, rules, clock, self._seed, share)
        runs = _explore(search, self._space, self._trials, clock, resume, advance)
        return Explored(runs, search.method, search.size)

    def conclude(self, explored: Explored, progress: Reporter | None = None) -> Tuning:
        """Finish the checks of the fastest few, and time those that hold side by side."""
        runs = sorted(explored.runs, key=lambda run: _rank(run.trial))
        refusals = [run.refusal for run in runs if run.refusal]
        if len(refusals) == len(runs):
            raise refusals[0]
        tried = [run.trial for run in runs]
        by_key: dict[str | None, int] = {}  # copies of one job must not crowd out its rivals
        for i, run in enumerate(runs):
            if len(by_key) < _FINALISTS and run.trial.status == "ok" and run.key not in by_key:
                tried[i] = self._fully_checked(run.trial, progress)
                by_key |= {run.key: i} if tried[i].status == "ok" else {}
        finalists, case, mode = list(by_key.values()), self._case, self._mode
        best = _retime([tried[i] for i in finalists], self._trials, case, self._device, mode, self._timeout)
        others = sorted((trial for i, trial in enumerate(tried) if i not in finalists), key=_rank)
        searched = self._space, self._knobs, (*best, *others), explored.method, explored.size
        return Tuning(self._kernel, self._device.info, mode, dict(case.sizes), *searched)

    def _fully_checked(self, trial: Trial, progress: Reporter | None) -> Trial:
        """The trial with the warnings of a finalist's further checks, or else their failure.

        A stored trial may have passed under another release's tolerance, so its case is checked again.
        """
        left: list[Case | Family] = [self._case] if trial.resumed else []
        warnings = [] if trial.resumed else list(trial.warnings)
        for cases in [*left, self._given] if isinstance(self._given, Family) else left:
            report = check(
                self._trials.candidate(trial.settings),
                cases,
                device=self._device,
                timeout=self._timeout,
                seed=self._seed,
                progress=progress,
            )
            if findings := report.findings:
                return Trial(trial.settings, findings[0].kind, reason=findings[0].message)
            warnings += report.warnings
        refused = (found for found in self._trials.on_cards(trial.settings) if found.problem)
        warnings += [f"not compiled for {found.card}, so it may spill: {found.problem}" for found in refused]
        return replace(trial, warnings=tuple(dict.fromkeys(warnings)))


def _rank(trial: Trial) -> float:
    return math.inf if trial.median_us is None else trial.median_us


def _explore(
    search: Strategy, space: Space, trials: Trials, budget: Budget, resume: bool, advance: Reporter
) -> list[CandidateRun]:
    """Try candidates until the space or the budget is used up.

    A stored trial costs none of the budget, so that a search gets further each time that it is resumed. That
    holds once for each: any number of points may give the same job.
    """
    runs: list[CandidateRun] = []
    with ThreadPoolExecutor(min(_BATCH, os.cpu_count() or 1)) as pool:
        while True:
            started = budget.spent
            if not (points := search.ask(_BATCH)):
                return runs
            batch = [settings_at(space, point) for point in points]
            list(pool.map(trials.compile, batch))
            preparing = (budget.spent - started) / len(batch)
            for point, settings in zip(points, batch, strict=True):
                started = budget.spent
                runs.append(run := trials.run(settings, resume))
                search.tell(point, run.trial.median_us)
                if run.free:
                    budget.refund(preparing + budget.spent - started)
                share = min(1, max(len(runs) / search.size, budget.share))
                advance(Progress(share, "searching", len(runs), search.size))
                if budget.share >= 1 and not run.free:
                    return runs


def _retime(
    finalists: list[Trial], trials: Trials, case: Case, device: Device, mode: str, timeout: float
) -> list[Trial]:
    """Time the finalists side by side, and sort them. The search's short timings are too noisy for that."""
    if not finalists:
        return []
    planners = [planner(trials.candidate(trial.settings), case) for trial in finalists]
    with stopwatch(planners, device, timeout) as watch:
        together = SideBySide([JobSampler(watch, job, mode) for job in range(len(finalists))], mode)
        blocks, _ = together.run(default_budget(device.info))
    ranked = sorted(
        zip(finalists, blocks, strict=True), key=lambda pair: -paired_speedup(blocks[0], pair[1]).value
    )
    return [
        replace(
            trial,
            median_us=float(np.median(np.concatenate(taken))),
            against_best=paired_speedup(ranked[0][1], taken) if i else None,
        )
        for i, (trial, taken) in enumerate(ranked)
    ]
