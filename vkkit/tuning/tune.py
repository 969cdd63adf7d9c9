"""The verb `tune`."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.checking.check import check, require_references
from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.chain import as_runnable
from vkkit.model.family import Family, cases_for
from vkkit.model.launch import ready
from vkkit.runtime.device import Device, DeviceLike
from vkkit.timing.compare import default_budget
from vkkit.timing.race import Race
from vkkit.timing.sampler import Sampler, require_mode, timing_device
from vkkit.timing.statistics import paired_speedup
from vkkit.tuning.knobs import Settings, find_knobs
from vkkit.tuning.search import Search, Space, as_space, plan_search, settings_at
from vkkit.tuning.trials import Trials
from vkkit.tuning.tuning import Trial, Tuning

Constraint = Callable[[Any], bool]
Progress = Callable[[int, int], None]
_FINALISTS = 5
_BATCH = 8  # candidates that are compiled together, while nothing is being timed


def tune(
    kernel: Any,
    case: Case | Family | None = None,
    space: Mapping[Any, Iterable[Any]] | None = None,
    *,
    constraints: Constraint | Sequence[Constraint] = (),
    budget: float = 60.0,
    mode: str = "warm",
    resume: bool = True,
    progress: Progress | bool = True,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Tuning:
    """Search `space` for the fastest settings that are right, for about `budget` seconds at most.

    A constraint sees the settings as attributes. With a family, the search is on its middling case, and the
    winner must be right on all of its sample. `progress` may be a function of (done, total).
    """
    require_mode(mode)
    runnable, cases, values = as_runnable(kernel), cases_for(kernel, case), as_space(space)
    budget, timeout = positive("budget", budget), positive("timeout", timeout)
    one = cases.at(seed=seed) if isinstance(cases, Family) else cases
    if not isinstance(one, Case):
        raise UsageError(f"tune takes one Case or a Family, but got {type(one).__name__}")
    require_references(one)
    chosen = timing_device(device, [runnable])
    knobs = find_knobs(runnable, list(values), one, chosen)
    trials = Trials(runnable, knobs, one, chosen, mode, timeout)
    rules = [constraints] if callable(constraints) else constraints
    search = plan_search(values, lambda point: _allows(rules, settings_at(values, point)), seed)
    with _reporting(progress, search.size) as advance:
        tried = _explore(search, values, trials, budget, resume, advance)
    if not tried:
        raise UsageError("the constraints allow no point of the space")
    if len(trials.refusals) == len(tried):
        raise trials.refusals[0]

    def holds_on_family(index: int) -> bool:
        if not isinstance(cases, Family):
            return True
        findings = check(
            trials.candidate(tried[index].settings), cases, device=chosen, timeout=timeout, seed=seed
        ).findings
        if findings:
            tried[index] = Trial(tried[index].settings, findings[0].kind, reason=findings[0].message)
        return not findings

    tried.sort(key=_rank)
    ranked = [i for i, trial in enumerate(tried) if trial.status == "ok"]
    finalists = list(itertools.islice(filter(holds_on_family, ranked), _FINALISTS))
    raced = _final([tried[i] for i in finalists], trials, one, chosen, mode, timeout)
    others = sorted((trial for i, trial in enumerate(tried) if i not in finalists), key=_rank)
    return Tuning(
        runnable,
        chosen.info,
        mode,
        dict(one.sizes),
        values,
        knobs,
        (*raced, *others),
        search.method,
        search.size,
    )


def _rank(trial: Trial) -> float:
    return math.inf if trial.median_us is None else trial.median_us


def _allows(rules: Sequence[Constraint], settings: Settings) -> bool:
    names = SimpleNamespace(**{key.rpartition(".")[2]: value for key, value in settings.items()})
    try:
        return all(rule(names) for rule in rules)
    except Exception as error:
        raise UsageError(f"a constraint raised {error!r} on {settings}") from error


@contextmanager
def _reporting(progress: Progress | bool, total: int) -> Iterator[Callable[[int], None]]:
    if callable(progress):
        yield lambda done: progress(done, total)
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, desc="tune", unit=" candidates", disable=not progress, leave=False) as bar:

        def advance(done: int) -> None:
            bar.update(done - bar.n)

        yield advance


def _explore(
    search: Search, space: Space, trials: Trials, budget: float, resume: bool, advance: Callable[[int], None]
) -> list[Trial]:
    """Trials that were stored earlier cost none of the budget."""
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
                advance(len(tried))
                spent += 0 if tried[-1].resumed else time.perf_counter() - mark
                mark = time.perf_counter()
                if spent > budget:
                    return tried
    return tried


def _final(
    finalists: list[Trial], trials: Trials, case: Case, device: Device, mode: str, timeout: float
) -> list[Trial]:
    """The finalists timed side by side, the winner first. The search's own figures favour the lucky."""
    if not finalists:
        return []
    with ready([trials.candidate(trial.settings) for trial in finalists], case, device) as loaded:
        race = Race([Sampler(found, mode, timeout) for found in loaded], mode, timeout)
        samples, _ = race.run(default_budget(device.info))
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
