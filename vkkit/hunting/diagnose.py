"""Rerunning a failing case on the simulator, to find its source lines and the subgroup sizes it needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vkkit.checking.blame import blamed_report
from vkkit.checking.contents import element_bytes
from vkkit.checking.finding import Finding, amended
from vkkit.checking.locating import with_cause, with_lines, with_writer
from vkkit.checking.report import CaseReport
from vkkit.checking.reruns import Reruns
from vkkit.errors import ShaderError
from vkkit.hunting.runner import Attempt, CaseRunner
from vkkit.hunting.search import Search
from vkkit.hunting.worst_device import DEVICE_DEPENDENT
from vkkit.model.plan import planner
from vkkit.runtime.device import simulated_subgroup_size
from vkkit.runtime.execute import RunOptions, execute
from vkkit.runtime.observation import Watch

_WRITER_SECONDS = 6.0  # for the run that finds where a wrong element came from
_OVERTIME_SHARE = 0.1  # of the budget, beyond which no larger case is tried


def _identity(finding: Finding) -> tuple[object, ...]:
    """A key that is equal for two findings of the same fault."""
    if finding.kind in ("mismatch", "unwritten", "input-changed", "timeout"):
        return finding.kind, finding.tensor
    return finding.kind, finding.step, frozenset((finding.line, finding.other_line))


def _simulations(runner: CaseRunner, search: Search, failure: Attempt) -> Iterator[Attempt]:
    """Simulate the failing case, at every subgroup size if the shader uses subgroups.

    The shrunk case may be too small to fail at some size, so where it passes, larger cases are tried too.
    """
    if search.uses_subgroups:
        simulators = sorted(search.simulators, key=lambda place: simulated_subgroup_size(place.device))
        larger = [replace(failure.key, sizes=sizes) for sizes in search.boundary_sizes()]
    else:
        simulators, larger = [failure.place if failure.place.simulated else search.simulators[0]], []
    for place in simulators:
        attempt = failure if place is failure.place else runner.attempt(failure.key, place, again=True)
        for key in larger:
            if attempt and attempt.report.ok and runner.seconds_left > -_OVERTIME_SHARE * runner.budget:
                attempt = runner.attempt(key, place) or attempt
        if attempt:
            yield attempt


def _located(runner: CaseRunner, attempt: Attempt, finding: Finding) -> Finding:
    """Give a mismatch the line at which its worst element went wrong, or else that of the store to it."""
    wrong = attempt.report.outputs.get(finding.tensor or "")
    if finding.kind != "mismatch" or not (wrong and wrong.worst and attempt.plan):
        return finding
    device, element = attempt.place.device, element_bytes(attempt.plan, wrong.name, wrong.worst[0].at)
    options = RunOptions(_WRITER_SECONDS, watch=Watch(element=element, follows_range=True), download=False)
    try:
        observed = execute(planner(with_lines(runner.kernel, device), attempt.case), device, options).observed
    except ShaderError:
        return finding
    if observed.finished and observed.cause:
        return with_cause(finding, attempt.plan, observed.cause)
    return (
        finding
        if finding.line or not observed.finished
        else with_writer(finding, attempt.plan, observed.writes)
    )


def _merged(runner: CaseRunner, attempts: Sequence[Attempt]) -> Iterator[Attempt]:
    """Keep each fault in the first attempt that shows it, with `only_at` set. Drop attempts with none."""
    sizes = defaultdict(set)
    for attempt in attempts:
        for finding in attempt.report.findings:
            sizes[_identity(finding)].add(attempt.report.device.subgroup_size)
    tried = {attempt.report.device.subgroup_size for attempt in attempts}
    for attempt in attempts:
        findings = []
        for finding in attempt.report.findings:
            if failing := sizes.pop(_identity(finding), None):
                only_at = () if failing == tried else tuple(sorted(failing))
                findings.append(amended(_located(runner, attempt, finding), only_at=only_at))
        if findings:
            yield replace(attempt, report=replace(attempt.report, findings=tuple(findings)))


def _with_steps(runner: CaseRunner, attempt: Attempt, report: CaseReport) -> CaseReport:
    """Give a chain's findings their steps. It takes further runs, so the search and the shrinking omit it."""
    place = attempt.place
    options = (
        RunOptions() if place.simulated else RunOptions(runner.timeouts.driver_timeout, place.validation)
    )
    return blamed_report(report, Reruns(runner.kernel, attempt.case, place.device, options))


def diagnose(runner: CaseRunner, search: Search, failure: Attempt) -> tuple[Attempt, tuple[CaseReport, ...]]:
    """Return the attempt to reproduce, and all reports. The simulator's come first, as they name lines."""
    if failure.kinds in ({"limit"}, {DEVICE_DEPENDENT}):
        return failure, (_with_steps(runner, failure, failure.report),)
    attempts = list(_simulations(runner, search, failure))
    attempts.sort(key=lambda attempt: (attempt.key != failure.key, attempt is not failure))
    simulated = list(_merged(runner, attempts))
    reports = [_with_steps(runner, attempt, attempt.report) for attempt in simulated]
    simulated_kinds = {kind for attempt in simulated for kind in attempt.kinds}
    if driver_only := tuple(found for found in failure.report.findings if found.kind not in simulated_kinds):
        reports.append(_with_steps(runner, failure, replace(failure.report, findings=driver_only)))
    if not simulated and "mismatch" in failure.kinds:
        # The driver may have taken a liberty. The worst device names its line, in a finding or a warning.
        worst = runner.attempt(failure.key, replace(search.simulators[0], worst=True), again=True)
        reports += [worst.report] if worst and worst.kinds == {DEVICE_DEPENDENT} else []
    if simulated and (first := simulated[0]).key == failure.key:
        # A race or an assumed subgroup size need not show on a driver, so reproduce those on the simulator.
        depends_on_size = any(finding.only_at for finding in first.report.findings)
        if depends_on_size or not first.kinds <= failure.kinds:
            return first, tuple(reports)
    return failure, tuple(reports)
