"""Running a failing case everywhere, to say on which line it goes wrong and at which subgroup sizes."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vkkit.checking.finding import Finding
from vkkit.checking.report import CaseReport
from vkkit.checking.simulation import place_text
from vkkit.errors import ShaderError
from vkkit.hunting.debugger import Debugger
from vkkit.hunting.log import listed
from vkkit.hunting.runner import Attempt, Runner
from vkkit.hunting.search import Search
from vkkit.runtime.sim.watch import Site

_WRITER_SECONDS = 1.0


def _key(finding: Finding) -> tuple[object, ...]:
    """Equal for the findings that tell of one fault."""
    located = finding.kind not in ("mismatch", "unwritten", "input-changed")
    return finding.kind, frozenset((finding.line, finding.other_line)) if located else finding.message.split(
        ":"
    )[0]


def _simulations(runner: Runner, search: Search, failure: Attempt) -> Iterator[Attempt]:
    """At each subgroup size, the failing case; or, where that passes, a larger one that does not."""
    simulated = failure.device.backend == "sim"
    if not search.subgroups_matter:
        yield from filter(
            None, [failure if simulated else runner.attempt(failure.probe, search.simulators[0])]
        )
        return
    larger = [replace(failure.probe, sizes=sizes) for sizes in search.telling_sizes()]
    for simulator in search.simulators:
        attempt = failure if simulator is failure.device else runner.attempt(failure.probe, simulator)
        for probe in larger:
            if attempt and attempt.report.ok and runner.left > 0:
                attempt = runner.attempt(probe, simulator) or attempt
        if attempt:
            yield attempt


def _with_writer(runner: Runner, attempt: Attempt, finding: Finding) -> Finding:
    """A wrong element is marked where it was stored."""
    wrong = [
        found for found in attempt.report.outputs.values() if finding.message.startswith(f"{found.name}:")
    ]
    if finding.kind != "mismatch" or finding.line or not wrong or not wrong[0].worst:
        return finding
    with contextlib.suppress(ShaderError):
        debugger = Debugger(runner.kernel, attempt.case, attempt.device, _WRITER_SECONDS)
        for write in debugger.writes(wrong[0].name, wrong[0].worst[0].at)[-1:]:
            told = f". It is written at {place_text(Site(write.file, write.line))}, by {write.invocation}"
            return replace(finding, message=finding.message + told, file=write.file, line=write.line)
    return finding


def _by_subgroup_size(runner: Runner, attempts: Sequence[Attempt]) -> Iterator[CaseReport]:
    """Each fault once, with the sizes at which it shows if that is not all of them."""
    sizes = defaultdict(set)
    for attempt in attempts:
        for finding in attempt.report.findings:
            sizes[_key(finding)].add(attempt.report.device.subgroup_size)
    for attempt in attempts:
        findings = []
        for finding in attempt.report.findings:
            if failing := sizes.pop(_key(finding), None):
                told = _with_writer(runner, attempt, finding)
                if len(failing) < len({one.report.device.subgroup_size for one in attempts}):
                    told = replace(
                        told, message=f"at subgroup size {listed(sorted(failing))}: {told.message}"
                    )
                findings.append(told)
        if findings:
            yield replace(attempt.report, findings=tuple(findings))


def diagnose(runner: Runner, search: Search, failure: Attempt) -> tuple[CaseReport, ...]:
    """The simulator's findings come first, as they name lines. The driver's follow, where they add to them."""
    if failure.kinds == {"limit"}:
        return (failure.report,)
    simulations = sorted(_simulations(runner, search, failure), key=lambda one: one.probe != failure.probe)
    reports = list(_by_subgroup_size(runner, simulations))
    told = {_key(finding) for report in reports for finding in report.findings}
    news = tuple(finding for finding in failure.report.findings if _key(finding) not in told)
    if news:
        reports.append(replace(failure.report, findings=news))
    return tuple(reports)
