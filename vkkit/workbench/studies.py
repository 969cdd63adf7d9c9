"""Studies: the longer work that a button starts, such as a comparison, a search or a hunt."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import vkkit
from vkkit.errors import UsageError
from vkkit.results.result import Result
from vkkit.runtime.observation import SUBGROUP_SIZES
from vkkit.workbench.device_thread import Task
from vkkit.workbench.edit_loop import EditLoop
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.marks import error_text
from vkkit.workbench.program import ProgramCommand, ProgramTab
from vkkit.workbench.tabs import debugger, fleet

Message = dict[str, Any]


class Studies:
    """The method `_run_NAME` carries out the study NAME, and returns a message for the browser.

    A verb's result goes under the message's key "result", and is kept for its tab. Both are given their
    origin: the draft's serial, the study, the ticket and the options.
    """

    def __init__(self, loop: EditLoop) -> None:
        self._loop, self._inputs, self._device = loop, loop.inputs, loop.evaluator.device
        self._steps = loop.evaluator.steps
        self._tickets = itertools.count(1)  # one for each press of a button
        self._newest: dict[str, int] = {}  # each study's last ticket; earlier ones are not run
        self.results: dict[str, tuple[Message, Result]] = {}  # by study, each after its origin
        self.program = ProgramTab(loop.inputs.recorded.dispatch) if loop.inputs.recorded else None
        if self.program:
            self.use_command(self.program.command)

    def start(self, study: str, **options: Any) -> None:
        """Queue a study behind the draft's own run. A change to the draft cancels it."""
        self._newest[study] = ticket = next(self._tickets)
        self._loop.channel.publish(tickets=self._newest)
        self._loop.after_run(partial(self._carry_out, study, ticket, options))

    def _carry_out(self, study: str, ticket: int, options: Message, serial: int, task: Task) -> None:
        if self._newest[study] != ticket:
            return
        run = self._loop.evaluation
        origin = {"serial": serial, "study": study, "ticket": ticket, "options": options}
        try:
            if run is None or run.serial != serial:
                raise UsageError("The shader in the editor has not run. Mend it, or run it, first.")
            message = getattr(self, f"_run_{study}")(run, task, **options)
        except vkkit.StoppedError:
            message = {"stopped": task.how_far}
        except Exception as error:  # a family's `make` is the user's code, and may raise anything
            self.results.pop(study, None)
            message = {"error": error_text(error)}
        if "result" in message:
            self.results[study] = origin, message.pop("result")
        self._loop.channel.publish(**{f"study:{study}": origin | message})

    def _run_compare(self, run: Evaluation, task: Task, mode: str, everywhere: bool) -> Message:
        cases = (self._inputs.family or self._inputs.listed) if everywhere else run.case
        return {"result": self._loop.evaluator.comparison(run, task, cases, mode=mode)}

    def _run_tune(self, run: Evaluation, task: Task, space: Mapping[str, str], budget: float) -> Message:
        controls = self._loop.controls.by_name(run.draft)
        words = {name: text.replace(",", " ").split() for name, text in space.items() if text.strip()}
        values = {controls[name].label: list(map(controls[name].parsed, words[name])) for name in words}
        if not values:
            raise UsageError("List the values to try for at least one constant or define, as in 32, 64, 128.")
        with self._device(task, run.draft, "tuning") as device:
            tuning = vkkit.tune(
                run.kernel,
                self._loop.evaluator.other_cases.for_tuning(run),
                values,
                budget=budget,
                progress=lambda now: task.report("tuning", f"{now.done:,} of {now.total:,} candidates"),
                device=device,
                timeout=self._inputs.timeout,
            )
        best = {controls[label].key: value for label, value in tuning.settings.items()} if tuning.ok else None
        return {"result": tuning, "best": best}

    def _run_roofline(self, run: Evaluation, task: Task, mode: str) -> Message:
        if not run.report.ok:
            raise UsageError("The shader is wrong on this case, so its speed has no place under the roof.")
        with self._device(task, run.draft, "measuring the ceilings") as device:
            timing = vkkit.bench(run.kernel, run.case, mode=mode, device=device, timeout=self._inputs.timeout)
            return {"result": vkkit.roofline({run.name: timing}, device=device)}

    def _run_hunt(self, run: Evaluation, task: Task, budget: float) -> Message:
        with self._device(task, run.draft, "hunting") as device:
            hunt = vkkit.hunt(
                run.kernel,
                self._inputs.family or self._inputs.listed,
                seed=self._inputs.seed_of(run.draft),
                budget=budget,
                device=device,
                progress=lambda now: task.report("hunting", f"{min(now.share, 1):.0%}"),
            )
            hunt = self._steps.hunt_with_changed_step(hunt, run.draft, device)
        self._loop.show(self._loop.evaluator.other_cases.add_hunt(run, hunt))
        return {"result": hunt}

    def use_command(self, command: ProgramCommand) -> None:
        """Show the command that the tab Program would run."""
        assert self.program is not None
        self.program.command = command
        self._loop.channel.publish(program=self.program.state)

    def _run_program(self, run: Evaluation, task: Task, shown: Message) -> Message:
        assert self.program is not None
        return self.program.run(run.serial, run.kernel, task, shown)

    def save_patch(self, path: str, replace: bool) -> Message:
        assert self.program is not None
        return self.program.save_patch(self._loop.serial, path, replace)

    @cached_property
    def _fleet(self) -> vkkit.Fleet:
        return self._inputs.fleet or vkkit.Fleet()

    def _run_fleet(self, run: Evaluation, task: Task, verb: str, everywhere: bool) -> Message:
        """The table is published as it fills, under "arriving"."""
        if verb not in ("check", "hunt", "bench", "compare"):
            raise UsageError(f"the tab Fleet cannot {verb}")
        origin = {"serial": run.serial, "study": "fleet", "ticket": self._newest["fleet"]}

        def show(now: Any) -> None:
            task.report("asking the fleet", f"{now.done} of {now.total} devices")
            self._loop.channel.publish(arriving=origin | fleet.table(now.survey))

        with self._device(task, run.draft, "asking the fleet") as device:
            subject = self._loop.evaluator.rivals(run, device) if verb == "compare" else run.kernel
        cases = (self._inputs.family or self._inputs.listed) if everywhere else run.case
        timeout = None if verb == "hunt" else self._inputs.timeout  # a hunt takes its own from its budget
        options = {"seed": self._inputs.seed_of(run.draft), "timeout": timeout, "progress": show}
        try:
            survey = getattr(self._fleet, verb)(subject, cases, **options)
        except BaseException:
            self._loop.channel.publish(arriving=None)
            raise
        return {"result": survey, "table": fleet.table(survey)}

    def _run_steps(self, run: Evaluation, task: Task) -> Message:
        with self._device(task, run.draft, "running the steps") as device:
            self._steps.outputs(run, device)
        return {}

    def _run_trace(
        self,
        run: Evaluation,
        task: Task,
        output: str,
        at: Sequence[int],
        step: str | None = None,
        path: Sequence[Message] = (),
    ) -> Message:
        """In a chain, the element is taken as `step` left it, and `path` has those that led to it."""
        with self._device(task, run.draft, "simulating") as device:
            trace = self._debugger(run, device).trace(output, tuple(at), step)
            outputs = self._steps.outputs(run, device) if trace.reads and run.report.outputs else []
        here = {"output": output, "at": at, "step": step}
        message = {"element": f"{output}{list(at)}", "until": step, "here": here, "path": path}
        return message | debugger.trace(trace, at, run, outputs)

    def _run_lines(self, run: Evaluation, task: Task) -> Message:
        if self._inputs.recorded and self._inputs.recorded.runs_binary(run.draft.texts):
            raise UsageError("The recorded binary has no source lines to count. Trace works on it.")
        with self._device(task, run.draft, "simulating") as device:
            return {"lines": debugger.counts(self._debugger(run, device).lines, run)}

    def _debugger(self, run: Evaluation, device: vkkit.Device) -> vkkit.Debugger:
        """It simulates the subgroup size of the device that ran the draft, since values may depend on it."""
        actual = run.report.device.subgroup_size
        size, timeout = actual if actual in SUBGROUP_SIZES else None, self._inputs.timeout
        return vkkit.debug(run.kernel, run.case, subgroup_size=size, device=device, timeout=timeout)
