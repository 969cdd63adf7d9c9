"""Choosing each run's timeout, and deciding whether a run that exceeds it hung or was only slow."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.checking.case_run import CaseRun, run_case
from vkkit.checking.report import CaseReport
from vkkit.errors import ShaderError, UnsupportedError
from vkkit.hunting.cases import DRIVER, SIMULATOR, CaseKey, RunPlace, Sizes
from vkkit.hunting.cost import CostModel, element_count
from vkkit.hunting.log import Log
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.runtime.device import simulator_beside
from vkkit.runtime.execute import RunOptions
from vkkit.runtime.observation import SUBGROUP_SIZES, AllowedLiberties, Observed, Watch

_FEW_ELEMENTS = 1 << 12  # no op on so few has reason to take seconds
_DRIVER_SHARE, _DRIVER_MIN_SECONDS = 0.4, 3.0  # one run may take this share of the budget
_SIMULATOR_SHARE, _SIMULATOR_MIN_SECONDS = 0.08, 0.8
_ONLY_RUN_MIN_SECONDS = 3.0
_HANG_FACTOR = 50  # times the basic blocks that a comparable run executed
_COMPILING = "cases on which the driver took too long, most likely to compile"


class TimeoutPolicy:
    def __init__(
        self, kernel: Runnable, costs: CostModel | None, log: Log, budget: float, timeout: float | None
    ) -> None:
        """`costs` is None for fixed cases, since one of them says nothing about the cost of another."""
        self._kernel, self._costs, self._log = kernel, costs, log
        self._budget, self._user_timeout = budget, timeout
        self.hang_found = False  # whether the failure that is being shrunk is a timeout
        self.simulated: dict[str, tuple[Sizes, int]] = {}  # finished cases: sizes and basic blocks executed
        self._too_slow: list[Sizes] = []  # for the simulator

    @property
    def driver_timeout(self) -> float:
        """Seconds for one dispatch. It is cut while a hang is shrunk, since each failing run waits it out."""
        default = max(_DRIVER_SHARE * self._budget, _DRIVER_MIN_SECONDS)
        return self._user_timeout or (default / 3 if self.hang_found else default)

    @property
    def _only_run(self) -> bool:
        """With no driver and no finished run, this simulation may be the only evidence that the hunt gets."""
        return not self._log.has_driver and not self._log.runs

    def too_slow_to_simulate(self, key: CaseKey) -> bool:
        return any(self._growth(key.sizes, sizes) <= 1 for sizes in self._too_slow)

    def _growth(self, old: Sizes, new: Sizes) -> float:
        return self._costs.growth(old, new) if self._costs else math.inf

    def run(
        self,
        key: CaseKey,
        case: Case,
        place: RunPlace,
        left: float,
        liberties: AllowedLiberties | None = None,
    ) -> CaseRun:
        """Run a case with the timeout that suits the place. `left` is the seconds of budget that remain."""
        if place.simulated:
            work = max(_SIMULATOR_SHARE * self._budget, _SIMULATOR_MIN_SECONDS)
            if self._only_run:
                work = max(self._budget, _ONLY_RUN_MIN_SECONDS)
            options = RunOptions(
                max(left, 3 * work), watch=Watch(work=work, liberties=liberties or AllowedLiberties())
            )
        else:
            compiling = 0.0  # a driver may compile at its first dispatch
            if not self._user_timeout and not self._log.runs[place.name]:
                if SIMULATOR in self._log.refusals:
                    compiling = DEFAULT_TIMEOUT
                elif str(key) in self.simulated:
                    compiling = left / 2
            options = RunOptions(max(self.driver_timeout, compiling), place.validation)
        return run_case(self._kernel, case, place.device, options)

    def reason_to_skip(self, key: CaseKey, case: Case, driver: RunPlace, new_pipeline: bool) -> str | None:
        """After a timeout on a driver: the text for "not tried" if it was only slow, or None for a hang."""
        if self._user_timeout or (self.hang_found and not new_pipeline):
            return None
        finishes, small = self._finishes_on_simulator(key, case, driver), element_count(case) <= _FEW_ELEMENTS
        if finishes:
            self._log.give_up_if_unused(driver)
            return _COMPILING
        if not self._log.runs[DRIVER] or (small and finishes is False):
            return None
        if new_pipeline:
            return _COMPILING
        # A CPU driver is slow, so a large case hung there only if even a quadratic forecast is far shorter.
        quick = self._costs and self._costs.forecast(key.sizes, 2).total_seconds < self.driver_timeout / 10
        return None if small or quick or driver.device.info.kind != "cpu" else "sizes that take too long"

    def _finishes_on_simulator(self, key: CaseKey, case: Case, driver: RunPlace) -> bool | None:
        """Simulate at the driver's subgroup size. None means that the simulator cannot run the case."""
        size = driver.device.info.subgroup_size
        simulator = RunPlace(simulator_beside(driver.device, size if size in SUBGROUP_SIZES else None))
        with contextlib.suppress(UnsupportedError, ShaderError):
            return self.run(key, case, simulator, 0).outcome.observed.finished
        return None

    def without_false_timeout(self, key: CaseKey, observed: Observed, report: CaseReport) -> CaseReport:
        """Record a simulation, and drop its timeout finding if the simulator was only slow."""
        if observed.finished:
            self.simulated[str(key)] = key.sizes, observed.blocks
        if observed.finished or self.hang_found or self._only_run or self._is_hang(key, observed.blocks):
            return report
        if not key.edge:
            self._too_slow.append(key.sizes)
        self._log.skip("cases too long for the simulator", str(key))
        return replace(report, findings=tuple(found for found in report.findings if found.kind != "timeout"))

    def _is_hang(self, key: CaseKey, blocks: int) -> bool:
        """Whether an unfinished simulation executed far more basic blocks than a comparable finished one.

        That is the same case at another subgroup size or, if there is no driver to ask, any other case.
        """
        if finished := self.simulated.get(str(key)):
            return blocks > _HANG_FACTOR * finished[1]
        return not self._log.has_driver and any(
            blocks > _HANG_FACTOR * known * self._growth(sizes, key.sizes) ** 2
            for sizes, known in self.simulated.values()
        )
