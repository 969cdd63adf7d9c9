"""The verb `hunt`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from vkkit.arguments import positive
from vkkit.errors import SetupError, UsageError
from vkkit.hunting.diagnose import diagnose
from vkkit.hunting.log import DRIVER
from vkkit.hunting.probe import Subject
from vkkit.hunting.profiles import chosen_profiles
from vkkit.hunting.result import Hunt
from vkkit.hunting.runner import Attempt, Runner
from vkkit.hunting.search import Search
from vkkit.hunting.shrink import Shrinker
from vkkit.model.chain import Chain, Runnable, as_runnable
from vkkit.model.family import Cases, cases_for
from vkkit.runtime.device import Device, DeviceLike, as_device

_SHRINK_SHARE = 0.2  # of the budget, even when the search has used it all


def _driver(kernel: Runnable, device: Device, runner: Runner) -> Device | None:
    """Left to choose, we take the back end that hides nothing."""
    steps = kernel.steps.values() if isinstance(kernel, Chain) else [kernel]
    if device.backend == "sim":
        runner.log.skip("a real driver")
        return None
    try:
        backend = "wgpu" if any(step.compiler == "naga" for step in steps) else device.info.backend
    except SetupError as error:
        runner.log.refused(device, error)
        return None
    if backend == "wgpu":
        runner.log.skip("the driver without wgpu, which clamps indices and zeroes shared memory")
    return device._pinned(backend)


def _reproduction(runner: Runner, failure: Attempt, enforced: frozenset[str]) -> str:
    device, case = failure.device, runner.subject.expression(failure.probe)
    if enforced and failure.kinds == {"limit"}:
        return f"vkkit.hunt(kernel, {case}, limits={sorted(enforced)})"
    if device.backend == "sim":
        where = f"device={device!r}"
    else:
        where = "validate=True" if device._settings.layer else f"device={device.backend!r}"
    patience = f", timeout={runner.hangs.patience:.2g}" if "timeout" in failure.kinds else ""
    return f"vkkit.check(kernel, {case}, {where}{patience})"


def hunt(
    kernel: Any,
    family: Cases | None = None,
    *,
    seed: int = 0,
    budget: float = 10.0,
    device: DeviceLike = None,
    timeout: float | None = None,
    limits: str | Iterable[str] = (),
    progress: Callable[[float, str], object] | None = None,
) -> Hunt:
    """Search a family for a failing case, on the driver and the simulator, and shrink it.

    `budget` is in seconds; `timeout`, for one dispatch, is two fifths of it by default. `limits` names the
    profiles that the kernel must fit, or is "all"; the others only warn. `progress` is called between
    cases with the share of the budget that is spent and the name of the stage.
    """
    runnable, subject, owner = as_runnable(kernel), Subject(cases_for(kernel, family)), as_device(device)
    if not isinstance(seed, int) or seed < 0:
        raise UsageError(f"a seed is an integer that is not negative, not {seed!r}")
    if math.isinf(positive("budget", budget)):
        raise UsageError("budget must be a finite number of seconds")
    enforced = chosen_profiles(limits)
    patience = None if timeout is None else positive("timeout", timeout)
    runner = Runner(runnable, subject, float(budget), patience, enforced, progress)
    search = Search(runner, _driver(runnable, owner, runner), owner, seed)
    failure, log = search.first_failure(), runner.log

    if failure:
        runner.stage, runner.hangs.found = "shrinking", "timeout" in failure.kinds
        deadline = max(budget, runner.elapsed + _SHRINK_SHARE * budget)
        shrinker = Shrinker(runner, search, failure, deadline)
        if not shrinker.shrink(seed):
            log.warn("the time was up before the case was as small as it may get")
        failure = shrinker.best
        runner.stage = "finding the line"
        failure, cases = diagnose(runner, search, failure)
    else:
        assert log.worst
        cases = (log.worst,)
    domains = subject.domains if subject.family and not failure else {}
    result = Hunt(
        runnable,
        search.driver.info if search.driver and log.runs[DRIVER] else cases[0].device,
        cases,
        runs=log.runs.total(),
        seconds=runner.elapsed,
        tried=tuple(log.tried(domains)),
        not_tried=tuple(log.not_tried(domains)),
        warnings=tuple(log.all_warnings()),
        seed=seed,
    )
    if failure is None:
        return result
    return replace(
        result,
        seed=failure.probe.seed,
        sizes=dict(failure.case.sizes),
        edge=failure.probe.edge,
        subgroup_size=failure.report.device.subgroup_size if failure.device.backend == "sim" else None,
        reproduction=_reproduction(runner, failure, enforced),
        case=failure.case,
    )
