"""The work on each draft: check it, time it, try other cases, and compare it with the baseline."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import vkkit
from vkkit.errors import UsageError
from vkkit.model.chain import Runnable
from vkkit.model.family import Cases
from vkkit.runtime.device import runs_on_cpu
from vkkit.workbench.chain_steps import ChainSteps
from vkkit.workbench.controls import Control, constant_controls, in_effect, labelled_device
from vkkit.workbench.device_thread import DeviceThread, Task
from vkkit.workbench.evaluation import Evaluation, OtherCase
from vkkit.workbench.first_verdict import FirstVerdict
from vkkit.workbench.inputs import Draft, Inputs
from vkkit.workbench.journal import Journal
from vkkit.workbench.other_cases import OtherCases
from vkkit.workbench.status import change_from_baseline

_TIMING_SECONDS = 0.12
_COMPARING_SECONDS = 0.4
_RECORDED = "the original"

OnCompiled = Callable[[list[Control]], None]


class Evaluator:
    """All methods that take a task run on the device thread."""

    def __init__(self, inputs: Inputs, journal: Journal, thread: DeviceThread) -> None:
        self._inputs, self._journal, self._thread, self._timeout = inputs, journal, thread, inputs.timeout
        self.other_cases = OtherCases(inputs)
        self._first = FirstVerdict(may_simulate=inputs.second_look)
        self._checked: tuple[object, ...] = ()  # the code of the last draft that the device has run
        self.steps = ChainSteps(journal, self._kernel_of, inputs.timeout)
        self._recorded_binary = inputs.recorded.binary if inputs.recorded else None
        stored: int | None = journal.load_note("pinned")
        # A baseline that the call gives takes the place of a pin from last time, and the page says so.
        self.pinned = None if inputs.baseline else stored
        self.unpinned = stored if inputs.baseline else None

    @property
    def baseline_name(self) -> str | None:
        if self.pinned or self._inputs.baseline:
            return f"#{self.pinned}" if self.pinned else "the baseline"
        return _RECORDED if self._inputs.recorded else None

    def pin(self, revision: int | None) -> None:
        """Make a revision the baseline, in place of any that `edit` was given. None takes the pin away."""
        if revision is not None:
            self._journal.summary(revision)  # raises if there is no such revision
        self.pinned, self.unpinned = revision, None
        self._journal.save_note("pinned", revision)

    def device(self, task: Task, draft: Draft, activity: str) -> AbstractContextManager[vkkit.Device]:
        """Use the device that the draft's control selects."""
        return self._thread.using(task, labelled_device(draft) or self._inputs.device, activity)

    def stages(
        self, serial: int, draft: Draft, task: Task, on_compiled: OnCompiled, typing_until: float
    ) -> Iterator[Evaluation]:
        """Yield the draft's result as soon as it is checked, and again each time that more is known.

        Until `typing_until`, by `time.monotonic`, a further key is likely. Only a first result is worth
        keeping that key waiting.
        """
        task.report("running")
        cases = self._inputs.cases(in_effect(self._inputs, draft))
        result = yield from self._verdicts(serial, draft, cases, task, on_compiled, typing_until)
        check_other = partial(self._check_other, result, task)
        result = self.other_cases.before_verdict(result, check_other)
        yield (result := replace(result, revision=self._journal.add(result.draft, result.summary())))
        task.raise_if_cancelled(within=typing_until - time.monotonic())
        if result.report.outputs:  # with none, the shader crashed or hung
            yield (result := self._time(result, task))
            yield (result := self.other_cases.after_verdict(result, check_other))
            yield self._compare(result, task)
            if self._thread.device and not task.cancelled.is_set():
                self._first.prepare(cases, self._thread.device)

    def _verdicts(
        self,
        serial: int,
        draft: Draft,
        cases: Sequence[vkkit.Case],
        task: Task,
        on_compiled: OnCompiled,
        typing_until: float,
    ) -> Generator[Evaluation, None, Evaluation]:
        """Yield a first verdict if there is a quick way to one, and return the true one."""
        inputs, code, first = self._inputs, draft.code, None

        def evaluation(report: vkkit.Report, way: str = "") -> Evaluation:
            pairs = zip(cases, report.cases, strict=False)
            worst = next(case for case, found in pairs if found is report.worst)
            choices = tuple(filter(None, map(inputs.choice_of, cases)))
            return Evaluation(serial, draft, kernel, worst, report, warnings, time.time(), choices, way)

        with self.device(task, draft, "running") as device:
            edited = code != self._checked and self._thread.workers_ready and device.abilities.driver
            way = self._first.way(cases) if edited else ""
            constants, warnings = constant_controls(
                inputs, draft, cases[0], device, **self._first.settings(way)
            )
            on_compiled(constants)
            draft = in_effect(inputs, draft, constants)
            kernel, timeout = inputs.kernel(draft), self._live_timeout(device)
            optimised = self._first.optimise(kernel, cases[0], device, task)
            if way and (report := self._first.check(way, kernel, cases, device, timeout)) is not None:
                if any(found.kind == "timeout" for found in report.findings):  # not to be waited out twice
                    return evaluation(report)
                first = evaluation(report, way)
                if not (first.passed and self.other_cases.still_failing):
                    yield first
                    task.raise_if_cancelled(within=typing_until - time.monotonic())
            with self._first.true_check(optimised, task, telling=edited):
                report = vkkit.check(kernel, cases, device=device, timeout=timeout)
            self._checked = code
            result = evaluation(self.steps.with_changed_step(report, draft, cases, device))
        return self.other_cases.add_simulation(result, first) if first else result

    def _live_timeout(self, device: vkkit.Device) -> float:
        """A GPU's driver compiles before the timeout starts. A CPU's may compile within it, and is slow."""
        return self._timeout if runs_on_cpu(device) else self._inputs.live_gpu_timeout

    def _time(self, result: Evaluation, task: Task) -> Evaluation:
        if not result.report.device.abilities.driver:
            return result
        with self.device(task, result.draft, "timing") as device:
            timing = vkkit.bench(
                result.kernel, result.case, budget=_TIMING_SECONDS, device=device, timeout=self._timeout
            )
        return replace(result, timing=timing)

    def _check_other(self, result: Evaluation, task: Task, other: OtherCase) -> vkkit.Report:
        wanted = other.device or labelled_device(result.draft) or self._inputs.device
        with self._thread.using(task, wanted, "checking", other.label, bool(other.device)) as device:
            timeout = self._timeout if other.validate else self._live_timeout(device)
            report = vkkit.check(
                result.kernel, other.case, device=device, timeout=timeout, validate=other.validate
            )
            return self.steps.with_changed_step(report, result.draft, [other.case], device)

    def _compare(self, result: Evaluation, task: Task) -> Evaluation:
        pinned, name = self.pinned, self.baseline_name
        if name is None or result.timing is None or not result.passed:
            return result
        as_recorded = name == _RECORDED and result.kernel is self._recorded_binary
        if as_recorded or (pinned and self._journal.draft(pinned) == result.draft):
            return replace(result, change={"verdict": "baseline", "text": "the baseline"})
        try:
            comparison = self.comparison(result, task, result.case, budget=_COMPARING_SECONDS)
        except (UsageError, vkkit.UnsupportedError, vkkit.CompileError):
            return replace(result, change={"verdict": "unclear", "text": f"{name} cannot run here"})
        return replace(result, comparison=comparison, change=change_from_baseline(comparison, name))

    def comparison(self, result: Evaluation, task: Task, cases: Cases, **options: Any) -> vkkit.Comparison:
        """Time the baseline again beside the draft. Its stored time may be under another load or size."""
        with self.device(task, result.draft, "comparing") as device:
            kernels, seed = self.rivals(result, device), self._inputs.seed_of(result.draft)
            return vkkit.compare(kernels, cases, device=device, timeout=self._timeout, seed=seed, **options)

    def rivals(self, result: Evaluation, device: vkkit.Device) -> dict[str, Runnable]:
        """The baseline and the draft, by their names in a comparison."""
        pinned, baseline = self.pinned, self._inputs.baseline or self._recorded_binary
        if pinned:
            baseline = self._kernel_of(self._journal.draft(pinned), result.case, device)
        if baseline is None:
            raise UsageError("pin a revision first, to have a baseline")
        return {f"pinned #{pinned}" if pinned else "baseline": baseline, result.name: result.kernel}

    def _kernel_of(self, draft: Draft, case: vkkit.Case, device: vkkit.Device) -> Runnable:
        """The kernel of an earlier revision."""
        constants, _ = constant_controls(self._inputs, draft, case, device)
        return self._inputs.kernel(in_effect(self._inputs, draft, constants))
