"""How long to wait for a run, and telling a shader that hangs from a slow simulator, driver or compiler."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.checking.case_run import CaseRun, run_case
from vkkit.checking.report import CaseReport
from vkkit.errors import ShaderError, UnsupportedError
from vkkit.hunting.log import Log
from vkkit.hunting.places import DRIVER, SIMULATOR, Place
from vkkit.hunting.probe import Probe, Sizes
from vkkit.hunting.scale import Scale, elements
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.runtime.device import simulator_beside
from vkkit.runtime.execute import RunOptions
from vkkit.runtime.observation import SUBGROUP_SIZES, Observed, Watch

_FEW_ELEMENTS = 1 << 12  # no op on so few has reason to take seconds
_DRIVER_SHARE, _DRIVER_SECONDS = 0.4, 3.0  # of the budget for one run, and the least
_SIMULATOR_SHARE, _SIMULATOR_SECONDS = 0.08, 0.8
_LAST_RESORT_SECONDS = 3.0
_HANG_FACTOR = 50
_COMPILING = "cases on which the driver took too long, most likely to compile"


class Hangs:
    def __init__(
        self, kernel: Runnable, scale: Scale | None, log: Log, budget: float, timeout: float | None
    ) -> None:
        """There is no `scale` for fixed cases, of which none foretells another."""
        self._kernel, self._scale, self._log = kernel, scale, log
        self._budget, self._timeout = budget, timeout
        self.found = False  # whether the hunt's failure is a timeout
        self._ended: dict[str, tuple[Sizes, int]] = {}  # on the simulator, and in how many blocks
        self._too_slow: list[Sizes] = []  # for the simulator
        self._work = max(_SIMULATOR_SHARE * budget, _SIMULATOR_SECONDS)

    @property
    def patience(self) -> float:
        """For one dispatch on a driver. Each step of shrinking a hang costs as much, so it is less then."""
        return self._timeout or max(_DRIVER_SHARE * self._budget, _DRIVER_SECONDS) / (3 if self.found else 1)

    @property
    def _last_resort(self) -> bool:
        """Whether there is no driver, and no case has ended yet."""
        return not self._log.drives and not self._log.runs

    def ended(self, probe: Probe) -> bool:
        return probe.arguments() in self._ended

    def too_slow(self, probe: Probe) -> bool:
        return any(self._growth(probe.sizes, sizes) <= 1 for sizes in self._too_slow)

    def _growth(self, old: Sizes, new: Sizes) -> float:
        return self._scale.growth(old, new) if self._scale else math.inf

    def run(self, probe: Probe, case: Case, place: Place, left: float, truncates: bool = False) -> CaseRun:
        """Run a case with the timeout that suits the place. `left` is what remains of the budget."""
        if place.simulated:
            work = max(self._budget, _LAST_RESORT_SECONDS) if self._last_resort else self._work
            options = RunOptions(max(left, 3 * work), watch=Watch(work=work, truncates=truncates))
        else:
            compiling = 0.0  # a driver may compile at the first dispatch
            if not self._timeout and not self._log.runs[place.name]:
                unsimulated = SIMULATOR in self._log.refusals
                compiling = DEFAULT_TIMEOUT if unsimulated else self.ended(probe) * left / 2
            options = RunOptions(max(self.patience, compiling), place.validation)
        return run_case(self._kernel, case, place.device, options)

    def excuse(self, probe: Probe, case: Case, driver: Place, new_pipeline: bool) -> str | None:
        """Why a driver's timeout is no fault of the shader's, if it is not."""
        if self._timeout or (self.found and not new_pipeline):
            return None
        ends, few = self._ends_on_simulator(probe, case, driver), elements(case) <= _FEW_ELEMENTS
        if ends:
            self._log.stalled(driver)
            return _COMPILING
        if not self._log.runs[DRIVER] or (few and ends is False):
            return None
        if new_pipeline:
            return _COMPILING
        # A CPU is slow: there it hangs only if smaller cases promise an end, even at a quadratic cost.
        promised = self._scale and self._scale.forecast(probe.sizes, power=2).total < self.patience / 10
        return None if few or promised or driver.device.info.kind != "cpu" else "sizes that take too long"

    def _ends_on_simulator(self, probe: Probe, case: Case, driver: Place) -> bool | None:
        size = driver.device.info.subgroup_size
        simulator = Place(simulator_beside(driver.device, size if size in SUBGROUP_SIZES else None))
        with contextlib.suppress(UnsupportedError, ShaderError):
            return self.run(probe, case, simulator, 0).outcome.observed.finished
        return None

    def without_slowness(self, probe: Probe, observed: Observed, report: CaseReport) -> CaseReport:
        """The simulator's report, with a timeout only if it is a hang."""
        if observed.finished:
            self._ended[probe.arguments()] = probe.sizes, observed.blocks
        if observed.finished or self.found or self._last_resort or self._endless(probe, observed.blocks):
            return report
        self._too_slow += [] if probe.edge else [probe.sizes]
        self._log.skip("cases too long for the simulator", probe.arguments())
        return replace(report, findings=tuple(found for found in report.findings if found.kind != "timeout"))

    def _endless(self, probe: Probe, blocks: int) -> bool:
        """A simulation that does not end proves nothing, unless its like ends far sooner.

        That is the same case at another subgroup size; or, with no driver to ask, a slightly smaller one.
        """
        if ended := self._ended.get(probe.arguments()):
            return blocks > _HANG_FACTOR * ended[1]
        return not self._log.drives and any(
            blocks > _HANG_FACTOR * known * self._growth(sizes, probe.sizes) ** 2
            for sizes, known in self._ended.values()
        )
