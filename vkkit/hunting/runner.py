"""Running one probe in one place, and deciding what its outcome counts as."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import xxhash

from vkkit.checking.check import aborted_report, require_references, trial_report
from vkkit.checking.finding import Finding
from vkkit.checking.report import CaseReport
from vkkit.checking.trial import Trial
from vkkit.errors import Error, SetupError, ShaderError, UnsupportedError
from vkkit.hunting.log import Log
from vkkit.hunting.probe import Probe, Subject
from vkkit.hunting.profiles import misfits
from vkkit.hunting.rounding import is_rounding
from vkkit.hunting.sizes import growth
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.runtime.device import Device
from vkkit.runtime.job import Job

# A tensor that is too large for this device says nothing about the shader.
_NO_ROOM = re.compile("bytes at binding|bytes in one buffer|has no room")
_FEW_ELEMENTS = 1 << 12  # no op on so few has reason to take seconds
_SIMULATOR_SHARE = 0.15  # of the budget, for one run
_SIMULATOR_SECONDS = 1.0  # or this, if it is more
_HANG_FACTOR = 50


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


def elements(case: Case) -> int:
    return sum(getattr(value, "size", 0) for value in (*case.arguments.values(), *case.expected.values()))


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
        self.kernel, self.subject, self.budget = kernel, subject, budget
        self._timeout, self._enforced, self._progress = timeout, enforced, progress
        self.log, self.stage = Log(), ""
        self._start = time.monotonic()
        self._blocks: dict[str, int] = {}  # that the simulator ran for each probe, at the least
        self._too_slow: list[Probe] = []  # for the simulator

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.budget - self.elapsed

    @property
    def patience(self) -> float:
        """For one dispatch on a driver."""
        return self._timeout or max(self.budget / 2, 3.0)

    def attempt(self, probe: Probe, device: Device) -> Attempt | None:
        """None if it could not be tried there; the log then says why."""
        if self._progress:
            self._progress(min(1.0, self.elapsed / self.budget), self.stage)
        if device.backend == "sim" and any(growth(probe.sizes, slow.sizes) <= 1 for slow in self._too_slow):
            return None
        started = time.monotonic()
        case = self._case(probe)
        attempt = None if case is None else self._run(probe, case, device)
        if attempt:
            self.log.ran(attempt.probe, attempt.device, attempt.report, time.monotonic() - started)
        return attempt

    def _case(self, probe: Probe) -> Case | None:
        try:
            case = self.subject.case(probe)
        except MemoryError:
            self.log.skip("sizes for which the family ran out of memory", probe.arguments())
            return None
        except Exception as error:
            if not probe.edge:
                error.add_note(f"hunt was making {self.subject.expression(probe)}")
                raise
            self.log.skip("values that the family itself refuses", f"{probe.arguments()}: {error!r}")
            return None
        require_references(case)
        return case

    def _run(self, probe: Probe, case: Case, device: Device) -> Attempt | None:
        simulated = device.backend == "sim"
        timeout = max(_SIMULATOR_SHARE * self.budget, _SIMULATOR_SECONDS) if simulated else self.patience
        try:
            trial = Trial(self.kernel, case, device, timeout)
        except (UnsupportedError, SetupError) as error:
            self.log.refused(device, error)
            return None
        except ShaderError as error:
            if (excuse := self._excuse(error, probe, case, simulated)) is None:
                return Attempt(probe, device, case, aborted_report(error, case))
            self.log.skip(excuse, f"{probe.arguments()}: {str(error).splitlines()[-1]}")
            return None
        except Error as error:
            if not probe.edge:
                raise
            self.log.skip("values that the kernel's arguments cannot take", f"{probe.arguments()}: {error}")
            return None
        report = self._without_rounding(probe, case, trial_report(trial, case))
        if simulated:
            report = self._without_slowness(probe, trial, report)
            if report.ok and not trial.outcome.observed.finished:
                return None
        job, digest = trial.outcome.plan.job, xxhash.xxh3_64()
        for name in report.outputs if self.stage == "repeats" else ():
            digest.update(trial.outcome.blocks(name).tobytes())
        return Attempt(probe, device, case, self._with_limits(probe, job, report), job, digest.digest())

    def _excuse(self, error: ShaderError, probe: Probe, case: Case, simulated: bool) -> str | None:
        """Why this is no fault of the shader's, if it is not."""
        if error.kind == "limit":
            if _NO_ROOM.search(str(error)):
                return "tensors too large for the device"
            return "cases beyond the simulator's limits" if simulated and self.log.on_driver else None
        if simulated:
            return "cases on which the simulator itself failed"
        if error.kind == "timeout" and self._timeout is None and elements(case) > _FEW_ELEMENTS:
            # It hangs only if smaller cases promise, even at a quadratic cost, that it should have ended.
            return (
                None if self.log.forecast(probe, power=2) < self.patience / 10 else "sizes that take too long"
            )
        return None

    def _without_slowness(self, probe: Probe, trial: Trial, report: CaseReport) -> CaseReport:
        """The simulator is slow. A run hangs only if the same case ends far sooner at another subgroup size."""
        observed, key = trial.outcome.observed, probe.arguments()
        if observed.finished:
            self._blocks[key] = min(observed.blocks, self._blocks.get(key, observed.blocks))
        if observed.finished or observed.blocks > _HANG_FACTOR * self._blocks.get(key, observed.blocks):
            return report
        self._too_slow.append(probe)
        self.log.skip("cases too long for the simulator", probe.arguments())
        return replace(report, findings=tuple(found for found in report.findings if found.kind != "timeout"))

    def _without_rounding(self, probe: Probe, case: Case, report: CaseReport) -> CaseReport:
        if {finding.kind for finding in report.findings} != {"mismatch"}:
            return report
        if not all(
            found.ok or is_rounding(self.subject, probe, case, found) for found in report.outputs.values()
        ):
            return report
        self.log.rounded += 1
        return replace(report, findings=(), outputs={})

    def _with_limits(self, probe: Probe, job: Job, report: CaseReport) -> CaseReport:
        findings = list(report.findings)
        for misfit in misfits(job):
            if misfit.profile in self._enforced:
                message = f"{misfit.problem}; {misfit.limit} ({probe.arguments()})"
                findings.append(Finding("limit", message, sizes=dict(report.sizes)))
            else:
                self.log.misfit(misfit)
        return replace(report, findings=tuple(findings))
