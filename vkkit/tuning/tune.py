"""The verb `tune`."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from vkkit.arguments import DEFAULT_TIMEOUT, either, positive
from vkkit.checking.check import check
from vkkit.checking.judging import require_references
from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.chain import as_runnable
from vkkit.model.family import Family, cases_for
from vkkit.model.plan import planner
from vkkit.progress import Progress, ProgressLike, Reporter, reporting
from vkkit.runtime.device import Device, DeviceLike
from vkkit.runtime.stopwatch import stopwatch
from vkkit.timing.compare import default_budget
from vkkit.timing.sampler import Sampler, require_mode, timing_device
from vkkit.timing.side_by_side import SideBySide
from vkkit.timing.statistics import paired_speedup
from vkkit.tuning.knobs import Settings, find_knobs
from vkkit.tuning.search import Space, Strategy, as_space, plan_search, settings_at
from vkkit.tuning.trials import Trials
from vkkit.tuning.tuning import Trial, Tuning

Constraint = Callable[[Any], bool]
_FINALISTS = 5
_BATCH = 8  # candidates that are compiled together, while nothing is being timed


def tune(
    kernel: Any,
    cases: Case | Family | None = None,
    space: Mapping[Any, Iterable[Any]] | None = None,
    *,
    constraints: Constraint | Sequence[Constraint] = (),
    budget: float = 60.0,
    mode: str = "warm",
    resume: bool = True,
    progress: ProgressLike = True,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    case: Case | Family | None = None,
) -> Tuning:
    """Search a space of settings for the fastest that are right.

    Parameters
    ----------
    kernel : Kernel, Chain, Op or Workbench
        Anything with a `.kernel` will do.
    cases : Case or Family, optional
        With a family, the search is on `family.at()`, and the winner must be right on all of its sample.
        The default is the op's own family.
    space : dict
        The values to try for each define, specialization constant, or name that the kernel's functions use.
        A chain's key may be "step.NAME", and "local_size_x" stands for the constant of `local_size_x_id`.
    constraints : function or list of functions
        Each gets a candidate's settings as attributes, and says whether it is allowed.
    budget : float
        Seconds of searching for the whole call. The best few are then timed side by side.
    mode : str
        "warm" runs with the data in the caches; "cold" flushes them before each sample.
    resume : bool
        Take the trials that an earlier search has stored. They cost none of the budget.
    progress : bool or function, optional
        True shows a bar. A function gets one value with `.share`, `.stage`, `.done` and `.total`, and may
        raise to stop the call.
    device : Device, DeviceInfo or str, optional
        A device, a back end ("auto", "wgpu", "vulkan", "sim"), or part of a GPU's name.
    timeout : float
        Seconds that one dispatch may take.
    seed : int
        The seed of a family's values, and of the order of the search.
    case : Case or Family
        Another name for `cases`.

    Returns
    -------
    Tuning
        Every candidate that was tried. One that fails stays in the table, with its reason.

    Raises
    ------
    UsageError
        If nothing uses a key of the space, or the constraints allow no candidate.
    CompileError
        If no candidate compiles.

    Examples
    --------
    >>> sized = kernel.replace(source=kernel.source.replace("256", "WG"))
    >>> vkkit.tune(sized, case, {"WG": [64]}, progress=False).flags
    '-DWG=64'
    """
    require_mode(mode)
    runnable, given = as_runnable(kernel), cases_for(kernel, either(cases, case=case))
    values = as_space(space)
    budget, timeout = positive("budget", budget), positive("timeout", timeout)
    one = given.at(seed=seed) if isinstance(given, Family) else given
    if not isinstance(one, Case):
        raise UsageError(f"tune takes one Case or a Family, but got {type(one).__name__}")
    require_references(one)
    chosen = timing_device(device, [runnable])
    knobs = find_knobs(runnable, list(values), one, chosen)
    trials = Trials(runnable, knobs, one, chosen, mode, timeout)
    rules = [constraints] if callable(constraints) else constraints
    search = plan_search(values, lambda point: _allows(rules, settings_at(values, point)), seed)
    with reporting(progress, "tune") as advance:
        tried = _explore(search, values, trials, budget, resume, advance)
    if not tried:
        raise UsageError("the constraints allow no point of the space")
    if len(trials.refusals) == len(tried):
        raise trials.refusals[0]

    def holds_on_family(index: int) -> bool:
        """Check a candidate on the whole family. If it fails, its trial is replaced by the failure."""
        if not isinstance(given, Family):
            return True
        candidate = trials.candidate(tried[index].settings)
        findings = check(candidate, given, device=chosen, timeout=timeout, seed=seed).findings
        if findings:
            tried[index] = Trial(tried[index].settings, findings[0].kind, reason=findings[0].message)
        return not findings

    tried.sort(key=_rank)
    ranked = [i for i, trial in enumerate(tried) if trial.status == "ok"]
    finalists = list(itertools.islice(filter(holds_on_family, ranked), _FINALISTS))
    best = _retime([tried[i] for i in finalists], trials, one, chosen, mode, timeout)
    others = sorted((trial for i, trial in enumerate(tried) if i not in finalists), key=_rank)
    rows = (*best, *others)
    return Tuning(
        runnable, chosen.info, mode, dict(one.sizes), values, knobs, rows, search.method, search.size
    )


def _rank(trial: Trial) -> float:
    return math.inf if trial.median_us is None else trial.median_us


def _allows(rules: Sequence[Constraint], settings: Settings) -> bool:
    names = SimpleNamespace(**{key.rpartition(".")[2]: value for key, value in settings.items()})
    try:
        return all(rule(names) for rule in rules)
    except Exception as error:
        raise UsageError(f"a constraint raised {error!r} on {settings}") from error


def _explore(
    search: Strategy, space: Space, trials: Trials, budget: float, resume: bool, advance: Reporter
) -> list[Trial]:
    """Try candidates until the space or the budget is used up. Stored trials cost none of the budget."""
    tried: list[Trial] = []
    spent = 0.0
    with ThreadPoolExecutor(min(_BATCH, os.cpu_count() or 1)) as pool:
        mark = time.perf_counter()
        while points := search.ask(_BATCH):
            batch = [settings_at(space, point) for point in points]
            list(pool.map(trials.compile, batch))
            for point, settings in zip(points, batch, strict=True):
                tried.append(trials.run(settings, resume))
                search.tell(point, tried[-1].median_us)
                spent += 0 if tried[-1].resumed else time.perf_counter() - mark
                mark = time.perf_counter()
                share = min(1, max(len(tried) / search.size, spent / budget))
                advance(Progress(share, "searching", len(tried), search.size))
                if spent > budget:
                    return tried
    return tried


def _retime(
    finalists: list[Trial], trials: Trials, case: Case, device: Device, mode: str, timeout: float
) -> list[Trial]:
    """Time the finalists side by side, and sort them. The search's short timings are too noisy for that."""
    if not finalists:
        return []
    planners = [planner(trials.candidate(trial.settings), case) for trial in finalists]
    with stopwatch(planners, device, timeout) as watch:
        together = SideBySide([Sampler(watch, job, mode) for job in range(len(finalists))], mode)
        samples, _ = together.run(default_budget(device.info))
    ranked = sorted(
        zip(finalists, samples, strict=True), key=lambda pair: -paired_speedup(samples[0], pair[1]).value
    )
    return [
        replace(
            trial,
            median_us=float(np.median(taken)),
            against_best=paired_speedup(ranked[0][1], taken) if i else None,
        )
        for i, (trial, taken) in enumerate(ranked)
    ]
