"""Running a failing case everywhere, to say on which line it goes wrong and at which subgroup sizes."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vkkit.checking.finding import Finding, amended
from vkkit.checking.locating import with_writer
from vkkit.checking.report import CaseReport
from vkkit.errors import ShaderError
from vkkit.hunting.debugger import Debugger
from vkkit.hunting.prober import Attempt, Prober
from vkkit.hunting.search import Search
from vkkit.runtime.device import simulated_subgroup_size

_WRITER_SECONDS = 3.0


def _identity(finding: Finding) -> tuple[object, ...]:
    """A key that is equal for two findings of the same fault."""
    if finding.kind in ("mismatch", "unwritten", "input-changed"):
        return finding.kind, finding.tensor
    lines = () if finding.kind == "timeout" else (finding.line, finding.other_line)
    return finding.kind, finding.step, frozenset(lines)


def _simulations(prober: Prober, search: Search, failure: Attempt) -> Iterator[Attempt]:
    """At each subgroup size, the failing case; or, where that passes, a larger one that does not."""
    simulated = failure.place.simulated
    if not search.subgroups_matter:
        attempt = failure if simulated else prober.attempt(failure.probe, search.simulators[0], again=True)
        yield from filter(None, [attempt])
        return
    larger = [replace(failure.probe, sizes=sizes) for sizes in search.telling_sizes()]
    for simulator in sorted(search.simulators, key=lambda place: simulated_subgroup_size(place.device)):
        attempt = (
            failure if simulator is failure.place else prober.attempt(failure.probe, simulator, again=True)
        )
        for probe in larger:
            if attempt and attempt.report.ok and prober.left > -0.1 * prober.budget:
                attempt = prober.attempt(probe, simulator) or attempt
        if attempt:
            yield attempt


def _located(prober: Prober, attempt: Attempt, finding: Finding) -> Finding:
    """A wrong element is marked where it was stored."""
    wrong = attempt.report.outputs.get(finding.tensor or "")
    if finding.kind == "mismatch" and not finding.line and wrong and wrong.worst and attempt.plan:
        with contextlib.suppress(ShaderError):
            debugger = Debugger(prober.kernel, attempt.case, attempt.place.device, _WRITER_SECONDS)
            return with_writer(finding, attempt.plan, debugger.writes(wrong.name, wrong.worst[0].at))
    return finding


def _by_subgroup_size(prober: Prober, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bool]]:
    """Merge equal findings from several subgroup sizes, keeping each in the first attempt that has it.

    Yield each attempt that has any left, with a flag: true if one of them shows at only some sizes.
    """
    sizes = defaultdict(set)
    for attempt in attempts:
        for finding in attempt.report.findings:
            sizes[_identity(finding)].add(attempt.report.device.subgroup_size)
    tried = {attempt.report.device.subgroup_size for attempt in attempts}
    for attempt in attempts:
        findings, depends = [], False
        for finding in attempt.report.findings:
            if failing := sizes.pop(_identity(finding), None):
                only_at = () if failing == tried else tuple(sorted(failing))
                findings.append(amended(_located(prober, attempt, finding), only_at=only_at))
                depends |= failing != tried
        if findings:
            yield replace(attempt, report=replace(attempt.report, findings=tuple(findings))), depends


def diagnose(prober: Prober, search: Search, failure: Attempt) -> tuple[Attempt, tuple[CaseReport, ...]]:
    """The run to reproduce, and what was found. The simulator's findings come first, as they name lines."""
    if failure.kinds == {"limit"}:
        return failure, (failure.report,)
    simulations = sorted(
        _simulations(prober, search, failure),
        key=lambda one: (one.probe != failure.probe, one is not failure),
    )
    found = list(_by_subgroup_size(prober, simulations))
    reports = [attempt.report for attempt, _ in found]
    told = {kind for attempt, _ in found for kind in attempt.kinds}
    if news := tuple(finding for finding in failure.report.findings if finding.kind not in told):
        reports.append(replace(failure.report, findings=news))
    for attempt, depends in found[:1]:
        # Luck decides whether a driver shows a race, and the device whether it shows an assumed size.
        if attempt.probe == failure.probe and (depends or not attempt.kinds <= failure.kinds):
            return attempt, tuple(reports)
    return failure, tuple(reports)
