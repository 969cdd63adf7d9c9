"""Whether some cases run the lines that a change has touched. The simulator is asked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vkkit.checking.accepted import set_aside_accepted, watching_accepted
from vkkit.checking.coverage import Coverage, Line, coverage_of
from vkkit.checking.finding import Finding
from vkkit.checking.locating import fault_findings, with_lines
from vkkit.errors import ShaderError, UnsupportedError, UsageError
from vkkit.hunting.cost import element_count
from vkkit.model.case import Case
from vkkit.model.chain import Runnable, kernels_of
from vkkit.model.family import Family
from vkkit.model.plan import Plan, planner
from vkkit.runtime.device import Device, simulator_beside
from vkkit.runtime.execute import Outcome, RunOptions, execute
from vkkit.runtime.loading import target_of
from vkkit.runtime.observation import SUBGROUP_SIZES, Reached, Watch

# The simulator's own estimates of seconds, which are the same on every machine.
_WORK_PER_CASE, _WORK_IN_ALL = 3.0, 12.0
_TIMEOUT_SECONDS = 120.0
_MOST_INVOCATIONS = 1 << 13  # of a larger dispatch, only the first and the last workgroups are simulated
_SPARE_CASES = 32
Run = tuple[Runnable, Case]


@dataclass(frozen=True)
class Reach:
    unreached: frozenset[Line]  # those of the wanted lines that did not run in full
    coverage: Coverage | None = None
    # The simulator's, anywhere, each under a key that is the same in every revision that has its lines.
    findings: Mapping[object, Finding] = field(default_factory=dict)
    refusal: str = ""  # why it could not run some case
    added: tuple[Run, ...] = ()  # the spare cases that count. Their results are yet to be checked.


def reach_of(wanted: frozenset[Line], runs: Iterable[Run], spare: Iterable[Run], device: Device) -> Reach:
    """Simulate the smallest cases first, at the device's subgroup size, within a fixed amount of work.

    If some lines are then left, the `spare` cases get as much work again. One counts only if it comes closer.
    """
    size = device.info.subgroup_size
    simulator = simulator_beside(device, size if size in SUBGROUP_SIZES else None)
    reached: list[Reached] = []
    findings: dict[object, Finding] = {}
    refusals: list[str] = []
    added: list[Run] = []

    def simulated(some: Iterable[Run]) -> Iterator[tuple[Run, Reached]]:
        work = 0.0
        for run in some:
            try:
                outcome = _simulated(*run, simulator)
            except (UnsupportedError, UsageError, ShaderError) as error:
                refusals.append(f"the simulator cannot run it: {error}")
                continue
            for one in fault_findings(outcome):
                if one.kind != "timeout":
                    findings.setdefault(_key(one, run[0]), one)
            yield run, outcome.observed.reached
            if (work := work + outcome.observed.work) > _WORK_IN_ALL:
                return

    def left(*more: Reached) -> tuple[frozenset[Line], frozenset[Line]]:
        """The wanted lines that did not run in full, and those of them that did not run at all."""
        found = coverage_of([*reached, *more])
        return unreached_by(found, wanted), wanted & {*found.missed} if found else wanted

    reached += (lines for _, lines in simulated(sorted(runs, key=lambda run: element_count(run[1]))))
    for run, lines in simulated(itertools.takewhile(lambda _: reached and left()[0], spare)):
        if left(lines) != left():
            reached.append(lines)
            added.append(run)
    return Reach(left()[0], coverage_of(reached), findings, "".join(refusals[:1]), tuple(added))


def unreached_by(coverage: Coverage | None, wanted: frozenset[Line]) -> frozenset[Line]:
    """Those of the wanted lines that did not run in full. With no coverage, that is all of them."""
    return wanted & {*coverage.missed, *coverage.partial} if coverage else wanted


def lines_of(finding: Finding) -> set[Line]:
    places = (finding.file, finding.line), (finding.other_file, finding.other_line)
    return {(file, line) for file, line in places if file and line}


def _key(finding: Finding, kernel: Runnable) -> object:
    texts = {name: text for step in kernels_of(kernel) for name, text in step.files.items()}
    code = (texts.get(file or "", "").split("\n")[line - 1 : line] for file, line in lines_of(finding))
    return finding.kind, frozenset(tuple("".join(one).split()) for one in code)


def spare_cases(kernel: Runnable, family: Family, seed: int) -> Iterator[Run]:
    """Small cases with the family's choices mixed at random, since a suite has few of their combinations."""
    rng = np.random.default_rng(seed)
    for _ in range(_SPARE_CASES):
        sizes: dict[str, Any] = {
            name: domain[rng.integers(len(domain))]
            if isinstance(domain, list)
            else domain[0] + round((domain[1] - domain[0]) * rng.random() ** 3)
            for name, domain in family.sizes.items()
        }
        yield kernel, family.at(seed=seed, **sizes)


def _simulated(kernel: Runnable, case: Case, simulator: Device) -> Outcome[Plan]:
    """It may run only a part, which can only understate what the driver ran."""
    kernel = with_lines(kernel, simulator)
    dispatches = Plan(kernel, case, target_of(simulator.info)).dispatches
    chosen: tuple[range, ...] = ()
    if len(dispatches) == 1:
        groups = math.prod(dispatches[0].groups)
        each_end = max(1, _MOST_INVOCATIONS // 2 // math.prod(dispatches[0].program.local_size))
        chosen = (range(each_end), range(groups - each_end, groups)) if groups > 2 * each_end else ()
    options = RunOptions(
        _TIMEOUT_SECONDS, watch=Watch(work=_WORK_PER_CASE, workgroups=chosen), download=False
    )
    outcome = execute(planner(kernel, case), simulator, watching_accepted(kernel, options))
    set_aside_accepted(kernel, outcome.observed)
    return outcome
