"""Running one probe in one place, and deciding what its outcome counts as."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

import xxhash

from vkkit.checking.contents import stored_blocks
from vkkit.checking.finding import new_finding
from vkkit.checking.judging import aborted_report, case_report, require_references
from vkkit.checking.report import CaseReport
from vkkit.errors import Error, SetupError, ShaderError, StoppedError, UnsupportedError
from vkkit.hunting.hangs import Hangs
from vkkit.hunting.log import Log
from vkkit.hunting.offsets import Offsets
from vkkit.hunting.places import DRIVER, SIMULATOR, Place
from vkkit.hunting.probe import CaseSource, Probe
from vkkit.hunting.profiles import misfits
from vkkit.hunting.rounding import is_rounding
from vkkit.hunting.scale import Cost, Scale, elements, most_elements
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan
from vkkit.progress import Progress, Reporter
from vkkit.runtime.job import Dispatch, Job, Program
from vkkit.runtime.limits import TENSOR_SPACE, enforce_limits
from vkkit.runtime.loading import target_of
from vkkit.runtime.observation import Site

_AFFORDABLE_ELEMENTS = 1 << 20  # whatever the forecast of their time
_SIMULATED_ELEMENTS = 1 << 24
_NO_TIME = "sizes too large for the budget"
# Effort is in nominal seconds, which are the same on every machine.
_RUN_EFFORT, _ELEMENT_EFFORT, _PIPELINE_EFFORT = 3e-3, 2e-8, 5e-2
_BYTE_EFFORT = 1e-5  # of SPIR-V that a driver compiles
_BARRIER_EFFORT = 3e-7  # for each invocation of a workgroup that shares memory


@dataclass(frozen=True)
class Attempt:
    probe: Probe
    place: Place
    case: Case
    report: CaseReport
    plan: Plan | None = None
    digest: bytes = b""  # of the outputs

    @property
    def kinds(self) -> set[str]:
        return {finding.kind for finding in self.report.findings}


class Prober:
    def __init__(
        self,
        kernel: Runnable,
        source: CaseSource,
        budget: float,
        timeout: float | None,
        enforced: frozenset[str],
        progress: Reporter,
    ) -> None:
        self._start = time.monotonic()
        self.kernel, self.source, self.budget = kernel, source, budget
        self._enforced, self._progress = enforced, progress
        self.log, self.stage, self.effort = Log(), "", 0.0
        self.scale, self.offsets = Scale.of(source), Offsets()
        self.hangs = Hangs(kernel, self.scale if source.family else None, self.log, budget, timeout)
        self._passed: set[tuple[str, Place]] = set()  # probes, and where
        self._programs: set[tuple[str, Program]] = set()  # that have run, and where

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.budget - self.elapsed

    def attempt(
        self, probe: Probe, place: Place, *, always: bool = False, again: bool = False
    ) -> Attempt | None:
        """None if it has passed there before, or could not be tried; the log then says why.

        With `always` it is tried however large, and with `again` even if it has passed.
        """
        self._progress(Progress(min(1.0, self.elapsed / self.budget), self.stage, self.log.runs.total()))
        key = probe.arguments(), place
        if (key in self._passed and not again) or self.log.given_up(place):
            return None
        always = always or not self.source.family or probe.sizes == self.source.smallest
        cost, simulated = self.scale.forecast(probe.sizes), place.simulated
        if not always and (
            (simulated and self.hangs.too_slow(probe)) or not self._makeable(probe, cost, simulated)
        ):
            return None
        started = time.monotonic()
        if (case := self._case(probe)) is None:
            return None
        made = time.monotonic()
        if always or simulated or elements(case) <= _AFFORDABLE_ELEMENTS or self._in_time(cost.total):
            attempt = self._run(probe, case, place, again)
        else:
            attempt = self._planned(probe, case, place)
        timed = attempt and attempt.report.ok and place.name == DRIVER
        total = time.monotonic() - started if timed else math.inf
        self.scale.note(probe.sizes, Cost(max(elements(case), 1), made - started, total))
        if attempt:
            self.log.ran(probe, place, attempt.report)
            self._passed |= {key} if attempt.report.ok else set()
        return attempt

    def _in_time(self, seconds: float) -> bool:
        return seconds <= 0.7 * max(self.left, 0.2 * self.budget)

    def _makeable(self, probe: Probe, cost: Cost, simulated: bool) -> bool:
        if cost.elements > (_SIMULATED_ELEMENTS if simulated else most_elements()):
            self.log.skip(f"sizes too large for {SIMULATOR if simulated else 'memory'}", probe.arguments())
        elif cost.elements > _AFFORDABLE_ELEMENTS and not self._in_time(cost.making):
            self.log.skip(_NO_TIME, probe.arguments())
        else:
            return True
        return False

    def _job(self, case: Case, place: Place) -> Job:
        return Plan(self.kernel, case, target_of(place.device.info))

    def _planned(self, probe: Probe, case: Case, place: Place) -> Attempt | None:
        """With no time to run a case, there is still time to see whether it is within the limits."""
        self.log.skip(_NO_TIME, probe.arguments())
        try:
            enforce_limits(job := self._job(case, place), place.device.info)
            report = self._with_limits(
                probe, job, CaseReport(dict(case.sizes), case.seed, place.device.info, ())
            )
        except UnsupportedError:
            return None
        except ShaderError as error:
            if self._excuse(error, probe, case, place):
                return None
            report = aborted_report(error, case)
        return None if report.ok else Attempt(probe, place, case, report)

    def _case(self, probe: Probe) -> Case | None:
        try:
            case = self.source.case(probe)
        except MemoryError:
            self.log.skip("sizes too large for memory", probe.arguments())
            return None
        except Exception as error:
            if not probe.edge:
                raise
            self.log.skip("values that the family itself refuses", f"{probe.arguments()}: {error!r}")
            return None
        require_references(case)
        self.effort += _RUN_EFFORT + _ELEMENT_EFFORT * elements(case)
        return case

    def truncations(self, probe: Probe, simulator: Place) -> list[Site]:
        """The conversions that make a passing case fail if they round toward zero, as Vulkan lets them."""
        case = self._case(probe) if self.hangs.ended(probe) else None
        if case is None:
            return []
        run = self.hangs.run(probe, case, simulator, self.left, truncates=True)
        self.effort += run.outcome.observed.work
        report = self._without_rounding(probe, case, case_report(run, case))
        return run.outcome.observed.truncated if run.outcome.observed.finished and not report.ok else []

    def _run(self, probe: Probe, case: Case, place: Place, digested: bool) -> Attempt | None:
        try:
            run = self.hangs.run(probe, case, place, self.left)
        except (UnsupportedError, SetupError) as error:
            self.log.refused(place.name, error)
            return None
        except ShaderError as error:
            if (excuse := self._excuse(error, probe, case, place)) is None:
                return Attempt(probe, place, case, aborted_report(error, case))
            self.log.skip(excuse, f"{probe.arguments()}: {str(error).splitlines()[0]}")
            return None
        except Error as error:
            if not probe.edge or isinstance(error, StoppedError):
                raise
            self.log.skip("values that the kernel's arguments cannot take", f"{probe.arguments()}: {error}")
            return None
        outcome, job = run.outcome, run.outcome.job
        self.effort += outcome.observed.work + sum(self._effort(one, place) for one in job.dispatches)
        report = self._without_rounding(probe, case, case_report(run, case))
        if place.simulated:
            self.offsets.note(job, outcome.observed, elements(case))
            report = self.hangs.without_slowness(probe, outcome.observed, report)
            if report.ok and not outcome.observed.finished:
                return None
        digest = xxhash.xxh3_64()
        for name in report.outputs if digested else ():
            digest.update(stored_blocks(outcome, name).tobytes())
        return Attempt(probe, place, case, self._with_limits(probe, job, report), job, digest.digest())

    def _effort(self, dispatch: Dispatch, place: Place) -> float:
        program, known = dispatch.program, len(self._programs)
        self._programs.add((place.name, program))
        waiting = math.prod([*dispatch.groups, *program.local_size]) if program.shared_bytes else 0
        new = len(self._programs) > known
        if place.simulated:
            return _PIPELINE_EFFORT * new
        return (_PIPELINE_EFFORT + _BYTE_EFFORT * len(program.spirv)) * new + _BARRIER_EFFORT * waiting

    def _excuse(self, error: ShaderError, probe: Probe, case: Case, place: Place) -> str | None:
        """Why this is no fault of the shader's, if it is not."""
        if error.figures.get("resource") in TENSOR_SPACE:
            return f"tensors too large for {place.name}"
        if error.kind == "limit":
            return "cases beyond the simulator's limits" if place.simulated and self.log.drives else None
        if place.validation:
            return "the layer's checks of each access, under which the driver failed"
        if place.simulated:
            return "cases on which the simulator itself failed"
        if error.kind != "timeout":
            return None
        programs = {(place.name, dispatch.program) for dispatch in self._job(case, place).dispatches}
        return self.hangs.excuse(probe, case, place, new_pipeline=not programs <= self._programs)

    def _without_rounding(self, probe: Probe, case: Case, report: CaseReport) -> CaseReport:
        if {finding.kind for finding in report.findings} != {"mismatch"}:
            return report
        outputs = report.outputs.values()
        if not all(found.ok or is_rounding(self.source, probe, case, found) for found in outputs):
            return report
        self.log.rounded += 1
        return replace(report, findings=(), outputs={})

    def _with_limits(self, probe: Probe, job: Job, report: CaseReport) -> CaseReport:
        findings = list(report.findings)
        # A kernel may shape itself after its place, and a real one is the better guide.
        if report.device.abilities.observes and self.log.drives:
            return report
        for misfit in misfits(self.kernel, job):
            if misfit.profile in self._enforced:
                summary = f"{misfit.problem}; {misfit.limit} ({probe.arguments()})"
                facts = {"sizes": dict(report.sizes), "step": misfit.step, "figures": misfit.figures}
                findings.append(new_finding("limit", summary, **facts))
            else:
                self.log.misfit(misfit)
        return replace(report, findings=tuple(findings))
