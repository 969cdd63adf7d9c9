"""Running a failing case everywhere, to say on which line it goes wrong and at which subgroup sizes."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vkkit.checking.finding import Finding
from vkkit.checking.report import CaseReport
from vkkit.checking.simulation import with_writer
from vkkit.errors import ShaderError
from vkkit.hunting.debugger import Debugger
from vkkit.hunting.runner import Attempt, Runner
from vkkit.hunting.search import Search
from vkkit.results.tables import listed

_WRITER_SECONDS = 3.0
_OF_A_TENSOR = ("mismatch", "unwritten", "input-changed")  # their messages start with its name


def _key(finding: Finding) -> tuple[object, ...]:
    """Equal for the findings that tell of one fault."""
    if finding.kind in _OF_A_TENSOR:
        return finding.kind, finding.message.partition(":")[0]
    return finding.kind, frozenset((finding.line, finding.other_line) if finding.kind != "timeout" else ())


def _simulations(runner: Runner, search: Search, failure: Attempt) -> Iterator[Attempt]:
    """At each subgroup size, the failing case; or, where that passes, a larger one that does not."""
    simulated = failure.device.backend == "sim"
    if not search.subgroups_matter:
        attempt = failure if simulated else runner.attempt(failure.probe, search.simulators[0], again=True)
        yield from filter(None, [attempt])
        return
    larger = [replace(failure.probe, sizes=sizes) for sizes in search.telling_sizes()]
    for simulator in sorted(search.simulators, key=lambda device: device._subgroup_size):
        attempt = (
            failure if simulator is failure.device else runner.attempt(failure.probe, simulator, again=True)
        )
        for probe in larger:
            if attempt and attempt.report.ok and runner.left > -0.1 * runner.budget:
                attempt = runner.attempt(probe, simulator) or attempt
        if attempt:
            yield attempt


def _located(runner: Runner, attempt: Attempt, finding: Finding) -> Finding:
    """A wrong element is marked where it was stored."""
    wrong = attempt.report.outputs.get(finding.message.partition(":")[0])
    if finding.kind == "mismatch" and not finding.line and wrong and wrong.worst:
        with contextlib.suppress(ShaderError):
            debugger = Debugger(runner.kernel, attempt.case, attempt.device, _WRITER_SECONDS)
            return with_writer(finding, debugger.writes(wrong.name, wrong.worst[0].at))
    return finding


def _by_subgroup_size(runner: Runner, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bool]]:
    """Each fault once, with the sizes at which it shows if that is not all of them; and whether it is not."""
    sizes = defaultdict(set)
    for attempt in attempts:
        for finding in attempt.report.findings:
            sizes[_key(finding)].add(attempt.report.device.subgroup_size)
    tried = {attempt.report.device.subgroup_size for attempt in attempts}
    for attempt in attempts:
        findings, depends = [], False
        for finding in attempt.report.findings:
            if failing := sizes.pop(_key(finding), None):
                told = _located(runner, attempt, finding)
                prefix = f"at subgroup size {listed(sorted(failing))}: " * (failing != tried)
                findings.append(replace(told, message=prefix + told.message))
                depends |= failing != tried
        if findings:
            yield replace(attempt, report=replace(attempt.report, findings=tuple(findings))), depends


def diagnose(runner: Runner, search: Search, failure: Attempt) -> tuple[Attempt, tuple[CaseReport, ...]]:
    """The run to reproduce, and what was found. The simulator's findings come first, as they name lines."""
    if failure.kinds == {"limit"}:
        return failure, (failure.report,)
    simulations = sorted(
        _simulations(runner, search, failure),
        key=lambda one: (one.probe != failure.probe, one is not failure),
    )
    found = list(_by_subgroup_size(runner, simulations))
    reports = [attempt.report for attempt, _ in found]
    told = {kind for attempt, _ in found for kind in attempt.kinds}
    if news := tuple(finding for finding in failure.report.findings if finding.kind not in told):
        reports.append(replace(failure.report, findings=news))
    for attempt, depends in found[:1]:
        # Luck decides whether a driver shows a race, and the device whether it shows an assumed size.
        if attempt.probe == failure.probe and (depends or not attempt.kinds <= failure.kinds):
            return attempt, tuple(reports)
    return failure, tuple(reports)
