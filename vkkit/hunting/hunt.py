"""The verb `hunt`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from vkkit.arguments import Share, as_share, either, positive
from vkkit.checking.coverage import coverage_of
from vkkit.checking.report import CaseReport, hidden_faults
from vkkit.errors import Error, SetupError, UnsupportedError, UsageError
from vkkit.hunting.cases import DRIVER, CaseSource, RunPlace
from vkkit.hunting.diagnose import diagnose
from vkkit.hunting.log import Log
from vkkit.hunting.profiles import chosen_profiles
from vkkit.hunting.result import Hunt
from vkkit.hunting.runner import Attempt, CaseRunner
from vkkit.hunting.search import Search
from vkkit.hunting.shrink import Shrinker
from vkkit.hunting.vendors import SUBGROUP_SIZE_OF, ByVendor, joined
from vkkit.hunting.worst_device import DEVICE_DEPENDENT
from vkkit.model.chain import Runnable, as_runnable
from vkkit.model.family import Cases, cases_for
from vkkit.model.plan import Plan, one_backend
from vkkit.progress import Progress, ProgressLike, Reporter, reporting
from vkkit.runtime.device import Device, DeviceLike, as_device, simulator_beside
from vkkit.runtime.loading import target_of

_SHRINK_SHARE = 0.2  # of the budget, even when the search has used it all
_POISONED = "poison in the unused lanes of packed texels"


def _driver(kernel: Runnable, device: Device, log: Log) -> RunPlace | None:
    """The real driver to hunt on. Log it if there is none, or if its back end hides faults."""
    if not device.abilities.driver:
        log.skip("a real driver")
        return None
    try:
        chosen = one_backend(device, [kernel])
    except SetupError as error:
        log.refused(DRIVER, error)
        return None
    if chosen.abilities.hides:
        log.skip(hidden_faults(chosen.abilities))
    return RunPlace(chosen)


def _simulator_of(runner: CaseRunner, failure: Attempt) -> Device:
    """The simulator at the subgroup size that the failure ran at, which the kernel may have required.

    A kernel's functions see the device's size. If they would make another job there, the device stays.
    """
    used = failure.place.device
    exact = simulator_beside(used, failure.report.device.subgroup_size)
    with contextlib.suppress(Error):
        jobs = [Plan(runner.kernel, failure.case, target_of(one.info)) for one in (used, exact)]
        if failure.plan and jobs[0].commands == jobs[1].commands:
            return exact
    return used


def _reproduction(runner: CaseRunner, failure: Attempt) -> str:
    """One line of Python that fails as the attempt did."""
    place, case = failure.place, runner.source.expression(failure.key)
    device = _simulator_of(runner, failure) if place.simulated else place.device.backend
    only_hunts_show = failure.kinds == {DEVICE_DEPENDENT} or str(failure.key) in runner.source.poisoned
    if only_hunts_show or (runner.enforced and failure.kinds == {"limit"}):
        limits = f", limits={sorted(runner.enforced)}" * bool(runner.enforced)
        return f"vkkit.hunt(kernel, {case}{limits}{f', device={device!r}' * place.simulated})"
    where = "validate=True" if place.validation else f"device={device!r}"
    timeout = f", timeout={runner.timeouts.driver_timeout:.2g}" if "timeout" in failure.kinds else ""
    return f"vkkit.check(kernel, {case}, {where}{timeout})"


def hunt(
    kernel: Any,
    cases: Cases | None = None,
    *,
    seed: int = 0,
    budget: float = 10.0,
    device: DeviceLike = None,
    timeout: float | None = None,
    limits: str | Iterable[str] = (),
    share: tuple[int, int] = (0, 1),
    progress: ProgressLike = None,
    family: Cases | None = None,
) -> Hunt:
    """Search for a failing case, on the driver and on the simulator, and shrink it.

    Parameters
    ----------
    kernel : Kernel, Chain, Op or Workbench
        Anything with a `.kernel` will do.
    cases : Family, Case or list of Case, optional
        Only a family lets it vary sizes and values. The default is the op's own family.
    seed : int
        It decides the values and the order of the cases.
    budget : float
        Seconds of searching for the whole call. Shrinking a failure may add a fifth.
    device : Device, DeviceInfo or str, optional
        A device, a back end ("auto", "wgpu", "vulkan", "sim"), or part of a GPU's name.
    timeout : float, optional
        Seconds that one dispatch may take. The default is two fifths of the budget, and at least 3.
    limits : str or list of str
        The devices whose limits the kernel must fit: "vulkan", "amd", "intel", "nvidia", "apple", "adreno",
        "mali" or "all". The others give only warnings. With any of them, a case that fails only on the
        worst conforming device is a finding too, and not a warning. A ggml op is hunted as it is, and then
        on the simulator as ggml dispatches it on each of those devices.
    share : (int, int)
        ``(i, n)`` tries only part i of n, so that n hunts with one seed divide the cases among them.
    progress : bool or function, optional
        True shows a bar. A function gets one value with `.share`, `.stage`, `.done` and `.total`, and may
        raise to stop the call.
    family : Family
        Another name for `cases`.

    Returns
    -------
    Hunt
        True if nothing was found, unless it is `inconclusive`. It says what was tried and what was not.

    Raises
    ------
    CompileError, UnsupportedError, UsageError
        If the source does not compile, no back end can run it, or the case does not fit the shader.

    Examples
    --------
    >>> unguarded = kernel.replace(source=kernel.source.replace("if (i < n)", ""))
    >>> found = vkkit.hunt(unguarded, family, budget=1)
    >>> found.ok, found.sizes
    (False, {'n': 1})
    """
    runnable, owner = as_runnable(kernel), as_device(device)
    source = CaseSource(cases_for(kernel, either(cases, family=family)))
    if not isinstance(seed, int) or seed < 0:
        raise UsageError(f"a seed is an integer that is not negative, not {seed!r}")
    if math.isinf(positive("budget", budget)):
        raise UsageError("budget must be a finite number of seconds")
    enforced = chosen_profiles(limits)
    timeout = None if timeout is None else positive("timeout", timeout)
    with reporting(progress, "hunt") as advance:
        if isinstance(kernel, ByVendor) and enforced & SUBGROUP_SIZE_OF.keys():
            given = None if cases is None and family is None else source
            settings = float(budget), timeout, enforced, advance
            return _hunt_as_vendors(kernel, given, *settings, owner, seed, as_share(share))
        runner = CaseRunner(runnable, source, float(budget), timeout, enforced, advance)
        return _hunt(runner, owner, seed, as_share(share))


def _hunt_as_vendors(
    op: ByVendor,
    source: CaseSource | None,
    budget: float,
    timeout: float | None,
    enforced: frozenset[str],
    advance: Reporter,
    owner: Device,
    seed: int,
    share: Share,
) -> Hunt:
    """Hunt the op as it is, and then as each vendor's, until one fails.

    The first gets half of the budget, since only it waits for a driver's compiler.
    """
    ops, refused, everywhere = {"": op}, {}, enforced - SUBGROUP_SIZE_OF.keys()
    for vendor in (name for name in SUBGROUP_SIZE_OF if name in enforced):
        try:
            ops[vendor] = op.for_vendor(vendor)
        except UnsupportedError as refusal:
            refused[vendor] = str(refusal)
    parts: dict[str, Hunt] = {}

    def advance_part(within: Progress) -> None:
        advance(replace(within, share=(len(parts) + within.share) / len(ops)))

    for vendor, own in ops.items():
        cases, limits = (
            source or CaseSource(cases_for(own, None)),
            frozenset([vendor]) if vendor else everywhere,
        )
        seconds = budget / 2 / (len(ops) - 1) if vendor else budget / min(2, len(ops))
        runner = CaseRunner(as_runnable(own), cases, seconds, timeout, limits, advance_part, vendor)
        device = simulator_beside(owner, SUBGROUP_SIZE_OF[vendor]) if vendor else owner
        try:
            parts[vendor] = _hunt(runner, device, seed, share)
        except UnsupportedError as refusal:
            if not vendor:
                raise
            refused[vendor] = str(refusal)
            continue
        if parts[vendor].findings:
            break
    return joined(parts, refused)


def _hunt(runner: CaseRunner, owner: Device, seed: int, share: Share) -> Hunt:
    runnable, source, budget, log = runner.kernel, runner.source, runner.budget, runner.log
    search = Search(runner, _driver(runnable, owner, log), owner, seed)
    failure = search.first_failure(share)
    if failure:
        runner.stage, runner.timeouts.hang_found = "shrinking", "timeout" in failure.kinds
        deadline = max(budget, runner.elapsed + _SHRINK_SHARE * budget)
        failure = Shrinker(runner, search, failure, deadline).shrink(seed)
        runner.stage = "finding the line"
        failure, cases = diagnose(runner, search, failure)
    else:
        cases = (log.worst or CaseReport({}, seed, (search.driver or search.simulators[0]).device.info, ()),)
    domains = source.domains if source.family and log.runs and not failure else {}
    result = Hunt(
        runnable,
        search.driver.device.info if search.driver and log.runs[DRIVER] else cases[0].device,
        cases,
        coverage=coverage_of([log.reached]),
        runs=log.runs.total(),
        seconds=runner.elapsed,
        tried=(*log.tried(domains), *[_POISONED] * bool(source.poisoned)),
        not_tried=tuple(log.not_tried(domains)),
        warnings=tuple(dict.fromkeys([*source.notes, *log.all_warnings()])),
        seed=seed,
        inconclusive=not failure and log.inconclusive,
        refusal=str(log.refusals.get(DRIVER, [""])[0]),
    )
    if failure is None:
        return result
    return replace(
        result,
        seed=failure.key.seed,
        sizes=dict(failure.case.sizes),
        edge=failure.key.edge,
        subgroup_size=failure.report.device.subgroup_size if failure.place.simulated else None,
        reproduction=_reproduction(runner, failure),
        case=failure.case,
    )
