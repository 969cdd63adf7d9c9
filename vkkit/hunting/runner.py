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
from vkkit.checking.trial import Trial
from vkkit.errors import Error, SetupError, ShaderError, StoppedError, UnsupportedError
from vkkit.hunting.log import DRIVER, LAYER, SIMULATOR, Log, place_of
from vkkit.hunting.offsets import Offsets
from vkkit.hunting.probe import Probe, Sizes, Subject
from vkkit.hunting.profiles import misfits
from vkkit.hunting.rounding import is_rounding
from vkkit.hunting.scale import Cost, Scale, elements, most_elements
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.launch import DEFAULT_TIMEOUT
from vkkit.model.plan import Plan
from vkkit.runtime.device import Device
from vkkit.runtime.job import Dispatch, Job
from vkkit.runtime.limits import enforce_limits
from vkkit.runtime.sim.watch import DEFAULT_SUBGROUP_SIZE, SUBGROUP_SIZES, Site

# A tensor that is too large for this device says nothing about the shader.
_NO_ROOM = re.compile("bytes at binding|bytes in one buffer|has no room")
_FEW_ELEMENTS = 1 << 12  # no op on so few has reason to take seconds
_AFFORDABLE_ELEMENTS = 1 << 20  # whatever the forecast of their time
_SIMULATED_ELEMENTS = 1 << 24
_SIMULATOR_SHARE = 0.08  # of the budget, for one run
_HANG_FACTOR = 50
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
        self._timeout, self._enforced, self._progress = timeout, enforced, progress
        self.log, self.stage, self.effort = Log(), "", 0.0
        self.hung = False  # whether the failure that was found is a timeout
        self.scale, self.offsets = Scale.of(subject), Offsets()
        self._passed: set[tuple[str, str]] = set()  # probes, and where
        self._programs: set[tuple[str, object]] = set()
        self._simulated: dict[str, tuple[Sizes, int]] = {}  # probes that ended, and in how many blocks
        self._too_slow: list[Probe] = []  # for the simulator

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.budget - self.elapsed

    @property
    def patience(self) -> float:
        """For one dispatch on a driver. Each step of shrinking a hang costs as much, so it is less then."""
        return self._timeout or max(0.4 * self.budget, 3.0) / (3 if self.hung else 1)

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
        if not always and self.subject.family and probe.sizes != self.subject.smallest:
            cost = self.scale.forecast(probe.sizes)
            if not self._affordable(probe, device, cost):
                return self._planned(probe, device) if self._in_time(device, cost, cost.making) else None
        started = time.monotonic()
        if (case := self._case(probe)) is None:
            return None
        made, attempt = time.monotonic(), self._run(probe, case, device, again)
        timed = attempt and attempt.report.ok and place_of(device) == DRIVER
        total = time.monotonic() - started if timed else math.inf
        self.scale.note(probe.sizes, Cost(max(elements(case), 1), made - started, total))
        if attempt:
            self.log.ran(probe, device, attempt.report)
            self._passed |= {key} if attempt.report.ok else set()
        return attempt

    def _in_time(self, device: Device, cost: Cost, seconds: float) -> bool:
        fits = device.backend != "sim" and cost.elements <= most_elements()
        return fits and seconds <= 0.7 * max(self.left, 0.2 * self.budget)

    def _affordable(self, probe: Probe, device: Device, cost: Cost) -> bool:
        if device.backend != "sim":
            affordable = cost.elements <= _AFFORDABLE_ELEMENTS or self._in_time(device, cost, cost.total)
            lack = "the budget" if cost.elements <= most_elements() else "memory"
        elif any(self.scale.growth(probe.sizes, slow.sizes) <= 1 for slow in self._too_slow):
            return False
        else:
            affordable, lack = cost.elements <= _SIMULATED_ELEMENTS, SIMULATOR
        if not affordable:
            self.log.skip(f"sizes too large for {lack}", probe.arguments())
        return affordable

    def _planned(self, probe: Probe, device: Device) -> Attempt | None:
        """With no time to run a case, there may still be time to see whether it is within the limits."""
        if (case := self._case(probe)) is None:
            return None
        info = device.info
        job = Plan(self.kernel, case, info.limits, lambda: info).job
        try:
            enforce_limits(job, info)
            report = self._with_limits(probe, job, CaseReport(dict(case.sizes), case.seed, info, ()))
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
        case = self._case(probe) if probe.arguments() in self._simulated else None
        if case is None:
            return []
        trial = self._trial(probe, case, simulator, truncates=True)
        self.effort += trial.outcome.observed.work
        report = self._without_rounding(probe, case, trial_report(trial, case))
        return trial.outcome.observed.truncated if trial.outcome.observed.finished and not report.ok else []

    def _trial(self, probe: Probe, case: Case, device: Device, truncates: bool = False) -> Trial:
        if device.backend == "sim":
            work = max(_SIMULATOR_SHARE * self.budget, 0.8)
            return Trial(self.kernel, case, device, max(self.left, 3 * work), work=work, truncates=truncates)
        patience = self.patience
        if not self._timeout and not self.log.runs[place_of(device)]:
            # A driver may compile at the first dispatch, and only the simulator can tell that from a hang.
            ended = probe.arguments() in self._simulated
            patience = max(
                patience, DEFAULT_TIMEOUT if SIMULATOR in self.log.refusals else ended * self.left / 2
            )
        return Trial(self.kernel, case, device, patience)

    def _run(self, probe: Probe, case: Case, device: Device, digested: bool) -> Attempt | None:
        try:
            trial = self._trial(probe, case, device)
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
            report = self._without_slowness(probe, trial, report)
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
        if error.kind != "timeout" or self._timeout or self.hung:
            return None
        if self._ends_on_simulator(probe, case, device):
            self.log.stalled(device)
            return "cases that the simulator ends and the driver does not, most likely for compiling slowly"
        # A CPU is slow: there it hangs only if smaller cases promise an end, even at a quadratic cost.
        promised = (
            self.subject.family and self.scale.forecast(probe.sizes, power=2).total < self.patience / 10
        )
        hangs = promised or elements(case) <= _FEW_ELEMENTS or not self.log.runs[DRIVER]
        return None if hangs or device.info.kind != "cpu" else "sizes that take too long"

    def _ends_on_simulator(self, probe: Probe, case: Case, driver: Device) -> bool:
        size = driver.info.subgroup_size
        try:
            simulator = driver._simulator(size if size in SUBGROUP_SIZES else DEFAULT_SUBGROUP_SIZE)
            return self._trial(probe, case, simulator).outcome.observed.finished
        except (UnsupportedError, ShaderError):
            return False

    def _hangs(self, probe: Probe, blocks: int) -> bool:
        """The simulator is slow, so a run that does not end proves nothing unless its like end far sooner.

        That is the same case at another subgroup size; or, with no driver to ask, a slightly smaller one.
        """
        if ended := self._simulated.get(probe.arguments()):
            return blocks > _HANG_FACTOR * ended[1]
        if self.log.drives or not self.subject.family:
            return False
        return any(
            blocks > _HANG_FACTOR * known * self.scale.growth(sizes, probe.sizes) ** 2
            for sizes, known in self._simulated.values()
        )

    def _without_slowness(self, probe: Probe, trial: Trial, report: CaseReport) -> CaseReport:
        observed = trial.outcome.observed
        if observed.finished:
            self._simulated[probe.arguments()] = probe.sizes, observed.blocks
        if observed.finished or self.hung or self._hangs(probe, observed.blocks):
            return report
        self._too_slow += [] if probe.edge else [probe]
        self.log.skip("cases too long for the simulator", probe.arguments())
        return replace(report, findings=tuple(found for found in report.findings if found.kind != "timeout"))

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
        for misfit in misfits(job):
            if misfit.profile in self._enforced:
                message = f"{misfit.problem}; {misfit.limit} ({probe.arguments()})"
                findings.append(Finding("limit", message, sizes=dict(report.sizes)))
            else:
                self.log.misfit(misfit)
        return replace(report, findings=tuple(findings))
