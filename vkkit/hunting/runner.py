"""Running one probe in one place, and deciding what its outcome counts as."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import xxhash

from vkkit.checking.check import aborted_report, require_references, trial_report
from vkkit.checking.finding import Finding
from vkkit.checking.report import CaseReport
from vkkit.errors import Error, SetupError, ShaderError, StoppedError, UnsupportedError
from vkkit.hunting.hangs import Hangs
from vkkit.hunting.log import DRIVER, LAYER, SIMULATOR, Log, place_of
from vkkit.hunting.offsets import Offsets
from vkkit.hunting.probe import Probe, Subject
from vkkit.hunting.profiles import misfits
from vkkit.hunting.rounding import is_rounding
from vkkit.hunting.scale import Cost, Scale, elements, most_elements
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan
from vkkit.runtime.device import Device
from vkkit.runtime.job import Dispatch, Job
from vkkit.runtime.limits import enforce_limits
from vkkit.runtime.observation import Site
from vkkit.runtime.seam import Program

# A tensor that is too large for this device says nothing about the shader.
_NO_ROOM = re.compile("bytes at binding|bytes in one buffer|has no room")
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
    device: Device
    case: Case
    report: CaseReport
    job: Job | None = None
    digest: bytes = b""  # of the outputs

    @property
    def kinds(self) -> set[str]:
        return {finding.kind for finding in self.report.findings}


class Runner:
    def __init__(
        self,
        kernel: Runnable,
        subject: Subject,
        budget: float,
        timeout: float | None,
        enforced: frozenset[str],
        progress: Callable[[float, str], object] | None,
    ) -> None:
        self._start = time.monotonic()
        self.kernel, self.subject, self.budget = kernel, subject, budget
        self._enforced, self._progress = enforced, progress
        self.log, self.stage, self.effort = Log(), "", 0.0
        self.scale, self.offsets = Scale.of(subject), Offsets()
        self.hangs = Hangs(kernel, self.scale if subject.family else None, self.log, budget, timeout)
        self._passed: set[tuple[str, str]] = set()  # probes, and where
        self._programs: set[tuple[str, Program]] = set()  # that have run, and where

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.budget - self.elapsed

    def attempt(
        self, probe: Probe, device: Device, *, always: bool = False, again: bool = False
    ) -> Attempt | None:
        """None if it has passed there before, or could not be tried; the log then says why.

        With `always` it is tried however large, and with `again` even if it has passed.
        """
        if self._progress:
            self._progress(min(1.0, self.elapsed / self.budget), self.stage)
        key = probe.arguments(), f"{device!r} {device._settings.layer}"
        if (key in self._passed and not again) or self.log.given_up(device):
            return None
        always = always or not self.subject.family or probe.sizes == self.subject.smallest
        cost, simulated = self.scale.forecast(probe.sizes), device.backend == "sim"
        if not always and (
            (simulated and self.hangs.too_slow(probe)) or not self._makeable(probe, cost, simulated)
        ):
            return None
        started = time.monotonic()
        if (case := self._case(probe)) is None:
            return None
        made = time.monotonic()
        if always or simulated or elements(case) <= _AFFORDABLE_ELEMENTS or self._in_time(cost.total):
            attempt = self._run(probe, case, device, again)
        else:
            attempt = self._planned(probe, case, device)
        timed = attempt and attempt.report.ok and place_of(device) == DRIVER
        total = time.monotonic() - started if timed else math.inf
        self.scale.note(probe.sizes, Cost(max(elements(case), 1), made - started, total))
        if attempt:
            self.log.ran(probe, device, attempt.report)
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

    def _job(self, case: Case, device: Device) -> Job:
        info = device.info
        return Plan(self.kernel, case, info.limits, lambda: info).job

    def _planned(self, probe: Probe, case: Case, device: Device) -> Attempt | None:
        """With no time to run a case, there is still time to see whether it is within the limits."""
        self.log.skip(_NO_TIME, probe.arguments())
        try:
            enforce_limits(job := self._job(case, device), device.info)
            report = self._with_limits(probe, job, CaseReport(dict(case.sizes), case.seed, device.info, ()))
        except UnsupportedError:
            return None
        except ShaderError as error:
            if self._excuse(error, probe, case, device):
                return None
            report = aborted_report(error, case)
        return None if report.ok else Attempt(probe, device, case, report)

    def _case(self, probe: Probe) -> Case | None:
        try:
            case = self.subject.case(probe)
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

    def truncations(self, probe: Probe, simulator: Device) -> list[Site]:
        """The conversions that make a passing case fail if they round toward zero, as Vulkan lets them."""
        case = self._case(probe) if self.hangs.ended(probe) else None
        if case is None:
            return []
        trial = self.hangs.trial(probe, case, simulator, self.left, truncates=True)
        self.effort += trial.outcome.observed.work
        report = self._without_rounding(probe, case, trial_report(trial, case))
        return trial.outcome.observed.truncated if trial.outcome.observed.finished and not report.ok else []

    def _run(self, probe: Probe, case: Case, device: Device, digested: bool) -> Attempt | None:
        try:
            trial = self.hangs.trial(probe, case, device, self.left)
        except (UnsupportedError, SetupError) as error:
            self.log.refused(device, error)
            return None
        except ShaderError as error:
            if (excuse := self._excuse(error, probe, case, device)) is None:
                return Attempt(probe, device, case, aborted_report(error, case))
            self.log.skip(excuse, f"{probe.arguments()}: {str(error).splitlines()[0]}")
            return None
        except Error as error:
            if not probe.edge or isinstance(error, StoppedError):
                raise
            self.log.skip("values that the kernel's arguments cannot take", f"{probe.arguments()}: {error}")
            return None
        outcome, job = trial.outcome, trial.outcome.plan.job
        self.effort += outcome.observed.work + sum(self._effort(one, device) for one in job.dispatches)
        report = self._without_rounding(probe, case, trial_report(trial, case))
        if device.backend == "sim":
            self.offsets.note(job, outcome.observed, elements(case))
            report = self.hangs.without_slowness(probe, outcome.observed, report)
            if report.ok and not outcome.observed.finished:
                return None
        digest = xxhash.xxh3_64()
        for name in report.outputs if digested else ():
            digest.update(outcome.blocks(name).tobytes())
        return Attempt(probe, device, case, self._with_limits(probe, job, report), job, digest.digest())

    def _effort(self, dispatch: Dispatch, device: Device) -> float:
        program, known = dispatch.program, len(self._programs)
        self._programs.add((place_of(device), program))
        waiting = math.prod([*dispatch.groups, *program.local_size]) if program.shared_bytes else 0
        new = len(self._programs) > known
        if device.backend == "sim":
            return _PIPELINE_EFFORT * new
        return (_PIPELINE_EFFORT + _BYTE_EFFORT * len(program.spirv)) * new + _BARRIER_EFFORT * waiting

    def _excuse(self, error: ShaderError, probe: Probe, case: Case, device: Device) -> str | None:
        """Why this is no fault of the shader's, if it is not."""
        place = place_of(device)
        if error.kind == "limit" and _NO_ROOM.search(str(error)):
            return f"tensors too large for {place}"
        if error.kind == "limit":
            return "cases beyond the simulator's limits" if place == SIMULATOR and self.log.drives else None
        if place == LAYER:
            return "the layer's checks of each access, under which the driver failed"
        if place == SIMULATOR:
            return "cases on which the simulator itself failed"
        if error.kind != "timeout":
            return None
        programs = {(place, dispatch.program) for dispatch in self._job(case, device).dispatches}
        return self.hangs.excuse(probe, case, device, new_pipeline=not programs <= self._programs)

    def _without_rounding(self, probe: Probe, case: Case, report: CaseReport) -> CaseReport:
        if {finding.kind for finding in report.findings} != {"mismatch"}:
            return report
        outputs = report.outputs.values()
        if not all(found.ok or is_rounding(self.subject, probe, case, found) for found in outputs):
            return report
        self.log.rounded += 1
        return replace(report, findings=(), outputs={})

    def _with_limits(self, probe: Probe, job: Job, report: CaseReport) -> CaseReport:
        findings = list(report.findings)
        # A kernel may shape itself after its device, and a real one is the better guide.
        if report.device.backend == "sim" and self.log.drives:
            return report
        for misfit in misfits(self.kernel, job):
            if misfit.profile in self._enforced:
                message = f"{misfit.problem}; {misfit.limit} ({probe.arguments()})"
                findings.append(Finding("limit", message, sizes=dict(report.sizes)))
            else:
                self.log.misfit(misfit)
        return replace(report, findings=tuple(findings))
