"""Running one case in one place, and deciding whether it passed, failed or must be skipped."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import xxhash

from vkkit.arguments import WHOLE
from vkkit.checking.case_run import CaseRun
from vkkit.checking.contents import stored_blocks
from vkkit.checking.finding import new_finding
from vkkit.checking.judging import aborted_report, case_report, require_references
from vkkit.checking.locating import cautions_of
from vkkit.checking.report import CaseReport
from vkkit.errors import Error, SetupError, ShaderError, StoppedError, UnsupportedError
from vkkit.hunting.cases import DRIVER, SIMULATOR, CaseKey, CaseSource, RunPlace
from vkkit.hunting.cost import Cost, CostModel, element_count, max_elements
from vkkit.hunting.log import Log
from vkkit.hunting.offsets import OffsetTracker
from vkkit.hunting.profiles import exceeded_limits
from vkkit.hunting.rounding import is_rounding, within_the_domain
from vkkit.hunting.timeouts import TimeoutPolicy
from vkkit.hunting.worst_device import WorstDevice
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan
from vkkit.progress import Progress, Reporter
from vkkit.runtime.job import Dispatch, Job, Program
from vkkit.runtime.limits import TENSOR_SPACE, enforce_limits
from vkkit.runtime.loading import target_of

_AFFORDABLE_ELEMENTS = 1 << 20  # a case with no more is run whatever its time forecast
_MAX_SIMULATED_ELEMENTS = 1 << 24
_NO_TIME = "sizes too large for the budget"
# Effort estimates seconds from counts, so that the order of a search is the same on every machine.
_RUN_EFFORT, _ELEMENT_EFFORT, _PIPELINE_EFFORT = 3e-3, 2e-8, 5e-2
_BYTE_EFFORT = 1e-5  # for each byte of SPIR-V that a driver compiles
_BARRIER_EFFORT = 3e-7  # for each invocation of a workgroup that shares memory


@dataclass(frozen=True)
class Attempt:
    """One case in one place, and its report."""

    key: CaseKey
    place: RunPlace
    case: Case
    report: CaseReport
    plan: Plan | None = None
    digest: bytes = b""  # of the outputs
    excess: float = 0.0  # the largest error as a share of its tolerance, even if rounding has excused it

    @property
    def kinds(self) -> set[str]:
        return {finding.kind for finding in self.report.findings}


Attempts = Iterator[Attempt | None]  # None for a case that was skipped


def _largest_excess(report: CaseReport) -> float:
    """An NMSE counts by its root, which grows as the errors do. An infinite error counts as none."""
    outputs = report.outputs.values()
    by_nmse = (math.sqrt(found.nmse / found.tolerance.nmse) for found in outputs if found.tolerance.nmse)
    return max(filter(math.isfinite, [0.0, *(found.excess for found in outputs), *by_nmse]))


class CaseRunner:
    def __init__(
        self,
        kernel: Runnable,
        source: CaseSource,
        budget: float,
        timeout: float | None,
        enforced: frozenset[str],
        progress: Reporter,
        vendor: str | None = None,
    ) -> None:
        """`vendor` is None unless the kernel is set up for a device: a maker's, or "" for the hunt's own."""
        self.vendor = vendor
        self._start = time.monotonic()
        self.kernel, self.source, self.budget = kernel, source, budget
        self.enforced, self._progress = enforced, progress
        self.log, self.stage, self.effort = Log(), "", 0.0
        self.share = WHOLE  # a case outside it is left to another hunt
        self.costs, self.offsets = CostModel(source), OffsetTracker()
        self.timeouts = TimeoutPolicy(
            kernel, self.costs if source.family else None, self.log, budget, timeout
        )
        self._worst_device = WorstDevice(source, self.timeouts, self.log, bool(enforced))
        self._passed: set[tuple[str, RunPlace]] = set()  # each case that has passed, and where
        self._programs: set[tuple[str, Program]] = set()  # each pipeline that has run, and where

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def seconds_left(self) -> float:
        return self.budget - self.elapsed

    def attempt(
        self, key: CaseKey, place: RunPlace, *, any_size: bool = False, again: bool = False
    ) -> Attempt | None:
        """Run a case. Return None if it has passed there before, or was skipped for a reason now in the log.

        `any_size` ignores the cost forecast. `again` repeats a case that has passed, and hashes its outputs.
        """
        self._progress(Progress(min(1.0, self.elapsed / self.budget), self.stage, self.log.runs.total()))
        if ((str(key), place) in self._passed and not again) or self.log.given_up(place):
            return None
        if not self.share.has(key):
            return None
        any_size = any_size or not self.source.family or key.sizes == self.source.smallest
        cost = self.costs.forecast(key.sizes)
        if not any_size and self._too_large(key, cost, place):
            return None
        started = time.monotonic()
        if (case := self._make_case(key)) is None:
            return None
        made, elements = time.monotonic(), element_count(case)
        if any_size or place.simulated or elements <= _AFFORDABLE_ELEMENTS or self._fits(cost.total_seconds):
            attempt = self._run(key, case, place, hash_outputs=again)
        else:
            attempt = self._check_limits_only(key, case, place)
        timed = attempt and attempt.report.ok and place.name == DRIVER
        total = time.monotonic() - started if timed else math.inf
        self.costs.record(key.sizes, Cost(max(elements, 1), made - started, total))
        if attempt:
            self.log.ran(key, place, attempt.report)
            if attempt.report.ok:
                self._passed.add((str(key), place))
        return attempt

    def _fits(self, seconds: float) -> bool:
        """Whether there is time for this. A fifth of the budget always counts as left, for shrinking."""
        return seconds <= 0.7 * max(self.seconds_left, 0.2 * self.budget)

    def _too_large(self, key: CaseKey, cost: Cost, place: RunPlace) -> bool:
        """Whether the case should not even be made. The log gets the reason."""
        if place.simulated and self.timeouts.too_slow_to_simulate(key):
            return True
        if cost.elements > (_MAX_SIMULATED_ELEMENTS if place.simulated else max_elements()):
            self.log.skip(f"sizes too large for {SIMULATOR if place.simulated else 'memory'}", str(key))
            return True
        if cost.elements > _AFFORDABLE_ELEMENTS and not self._fits(cost.make_seconds):
            self.log.skip(_NO_TIME, str(key))
            return True
        return False

    def _job(self, case: Case, place: RunPlace) -> Job:
        return Plan(self.kernel, case, target_of(place.device.info))

    def _check_limits_only(self, key: CaseKey, case: Case, place: RunPlace) -> Attempt | None:
        """For a case that there is no time to run: a failed attempt if it exceeds a limit, or else None."""
        self.log.skip(_NO_TIME, str(key))
        try:
            job, info = self._job(case, place), place.device.info
            enforce_limits(job, info)
            report = self._with_profile_limits(job, CaseReport(dict(case.sizes), case.seed, info, ()))
        except UnsupportedError:
            return None
        except ShaderError as error:
            if self._reason_to_skip(error, key, case, place):
                return None
            report = aborted_report(error, case)
        return None if report.ok else Attempt(key, place, case, report)

    def _make_case(self, key: CaseKey) -> Case | None:
        try:
            case = self.source.case(key)
        except MemoryError:
            self.log.skip("sizes too large for memory", str(key))
            return None
        except Exception as error:
            if not key.edge:
                raise
            self.log.skip("values that the family itself refuses", f"{key}: {error!r}")
            return None
        require_references(case)
        self.effort += _RUN_EFFORT + _ELEMENT_EFFORT * element_count(case)
        return case

    def _run(self, key: CaseKey, case: Case, place: RunPlace, hash_outputs: bool) -> Attempt | None:
        try:
            run = self.timeouts.run(key, case, place, self.seconds_left)
        except (UnsupportedError, SetupError) as error:
            self.log.refused(place.name, error)
            return None
        except ShaderError as error:
            if (reason := self._reason_to_skip(error, key, case, place)) is None:
                error.device = place.device.info  # a simulator's worker knows only the default subgroup size
                return Attempt(key, place, case, aborted_report(error, case))
            self.log.skip(reason, f"{key}: {str(error).splitlines()[0]}")
            if error.kind == "timeout":
                self.log.timed_out.add(place.name)
            return None
        except Error as error:
            if not key.edge or isinstance(error, StoppedError):
                raise
            self.log.skip("values that the kernel's arguments cannot take", f"{key}: {error}")
            return None
        outcome, job = run.outcome, run.outcome.job
        self.effort += outcome.observed.work + sum(self._effort(d, place) for d in job.dispatches)
        compared = case_report(run, case)
        report = self._without_rounding(key, case, run, compared)
        if place.simulated:
            report = self.log.without_cautions(report, cautions_of(outcome))
            self.offsets.record(job, outcome.observed, element_count(case))
            report = self.timeouts.without_false_timeout(key, outcome.observed, report)
            if report.ok and not outcome.observed.finished:
                self.log.timed_out.add(place.name)
                return None
        if place.worst and report.ok:
            finding, effort = self._worst_device.examine(key, case, outcome, place, self.seconds_left)
            report = replace(report, findings=(finding,) if finding else ())
            self.effort += effort
        digest = xxhash.xxh3_64()
        for name in report.outputs if hash_outputs else ():
            digest.update(stored_blocks(outcome, name).tobytes())
        report = self._with_profile_limits(job, report)
        return Attempt(key, place, case, report, job, digest.digest(), _largest_excess(compared))

    def _effort(self, dispatch: Dispatch, place: RunPlace) -> float:
        """The effort of one dispatch, with that of creating its pipeline if this is the first use."""
        program, effort = dispatch.program, 0.0
        if (place.name, program) not in self._programs:
            self._programs.add((place.name, program))
            effort = _PIPELINE_EFFORT + (0 if place.simulated else _BYTE_EFFORT * len(program.spirv))
        if program.shared_bytes and not place.simulated:
            effort += _BARRIER_EFFORT * math.prod([*dispatch.groups, *program.local_size])
        return effort

    def _reason_to_skip(self, error: ShaderError, key: CaseKey, case: Case, place: RunPlace) -> str | None:
        """The text for "not tried" if the error is not the shader's fault, or None if it is a finding."""
        if error.figures.get("resource") in TENSOR_SPACE:
            return f"tensors too large for {place.name}"
        if error.kind == "limit":
            return "cases beyond the simulator's limits" if place.simulated and self.log.has_driver else None
        if place.validation:
            return "the layer's checks of each access, under which the driver failed"
        if place.simulated:
            return "cases on which the simulator itself failed"
        if error.kind != "timeout":
            return None
        programs = {(place.name, dispatch.program) for dispatch in self._job(case, place).dispatches}
        return self.timeouts.reason_to_skip(key, case, place, new_pipeline=not programs <= self._programs)

    def _without_rounding(self, key: CaseKey, case: Case, run: CaseRun, report: CaseReport) -> CaseReport:
        """The run's report, less a mismatch that rounding explains."""
        report = within_the_domain(key, case, report)
        if {finding.kind for finding in report.findings} != {"mismatch"}:
            return report
        outputs = report.outputs.values()
        if not all(found.ok or is_rounding(self.source, key, run.outcome.job, found) for found in outputs):
            return report
        self.log.rounded += 1
        return replace(report, findings=(), outputs={})

    def _with_profile_limits(self, job: Job, report: CaseReport) -> CaseReport:
        """Add a finding for each enforced profile that the job exceeds, and log the others as warnings."""
        # A kernel may adapt its settings to the device, so prefer the job that was made for a real one.
        if report.device.abilities.observes and self.log.has_driver:
            return report
        findings = list(report.findings)
        for exceeded in exceeded_limits(self.kernel, job):
            if exceeded.profile in self.enforced:
                summary = f"{exceeded.problem}; {exceeded.limit}"
                facts = {"sizes": dict(report.sizes), "step": exceeded.step, "figures": exceeded.figures}
                findings.append(new_finding("limit", summary, seed=report.seed, **facts))
            elif self.vendor is None:
                self.log.exceeded(exceeded)
        return replace(report, findings=tuple(findings))
