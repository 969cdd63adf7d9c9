"""Longer jobs on the draft, each begun by a button: compare, tune, roofline, hunt and the debugger."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import vkkit
from vkkit.errors import UsageError
from vkkit.results.result import Result
from vkkit.runtime.observation import SUBGROUP_SIZES
from vkkit.workbench.controls import Control
from vkkit.workbench.loop import Loop, error_text
from vkkit.workbench.runner import Turn
from vkkit.workbench.tabs import debugger
from vkkit.workbench.trial import Trial

Shown = dict[str, Any]


class Studies:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._tickets = itertools.count(1)
        self._newest: dict[str, int] = {}
        self.results: dict[str, tuple[int, Result]] = {}  # by study, each with its draft's serial
        self._studies: dict[str, Callable[..., Shown]] = {
            "compare": self._compare,
            "tune": self._tune,
            "roofline": self._roofline,
            "hunt": self._hunt,
            "trace": self._trace,
            "lines": self._lines,
        }

    def start(self, study: str, **options: Any) -> None:
        """It waits for the draft's own run. A change to the draft ends it."""
        self._newest[study] = ticket = next(self._tickets)
        self._loop.after_run(partial(self._carry_out, study, ticket, options))

    def _carry_out(self, study: str, ticket: int, options: Shown, serial: int, turn: Turn) -> None:
        if self._newest[study] != ticket:
            return
        trial = self._loop.trial
        try:
            if trial is None or trial.serial != serial:
                raise UsageError("The shader in the editor has not run. Mend it, or run it, first.")
            shown = self._studies[study](trial, turn, **options)
        except vkkit.StoppedError:
            return
        except Exception as error:  # a family's `make` is the user's code, and may raise anything
            self.results.pop(study, None)
            shown = {"error": error_text(error)}
        self._loop.channel.publish(**{f"study:{study}": {"serial": serial, "ticket": ticket, **shown}})

    def _progress(self, turn: Turn, activity: str) -> None:
        turn.pause()
        self._loop.channel.publish(activity=activity)

    def _compare(self, trial: Trial, turn: Turn, mode: str, everywhere: bool) -> Shown:
        cases = self._loop.subject.every_case if everywhere else trial.case
        self.results["compare"] = trial.serial, self._loop.comparison(trial, turn, cases, mode=mode)
        return {}

    def _tune(self, trial: Trial, turn: Turn, space: Mapping[str, str], budget: float) -> Shown:
        with self._loop.lock:
            known = {control.name: control for control in reversed(self._loop.controls())}
        values = {name: _values(known[name], text) for name, text in space.items() if text.strip()}
        if not values:
            raise UsageError("List the values to try for at least one constant or define, as in 32, 64, 128.")
        with self._loop.using(turn, trial.draft, "tuning") as device:
            tuning = vkkit.tune(
                trial.kernel,
                trial.case,
                values,
                budget=budget,
                progress=lambda done, total: self._progress(turn, f"tuning, {done} of {total}"),
                device=device,
                timeout=self._loop.timeout,
            )
        self.results["tune"] = trial.serial, tuning
        return {
            "best": {known[name].key: value for name, value in tuning.settings.items()} if tuning.ok else None
        }

    def _roofline(self, trial: Trial, turn: Turn, mode: str) -> Shown:
        if not trial.report.ok:
            raise UsageError("The shader is wrong on this case, so its speed has no place under the roof.")
        with self._loop.using(turn, trial.draft, "measuring the ceilings") as device:
            timing = vkkit.bench(
                trial.kernel, trial.case, mode=mode, device=device, timeout=self._loop.timeout
            )
            roofline = vkkit.roofline({f"revision {trial.revision}": timing}, device=device)
        self.results["roofline"] = trial.serial, roofline
        return {}

    def _hunt(self, trial: Trial, turn: Turn, budget: float) -> Shown:
        subject = self._loop.subject
        with self._loop.using(turn, trial.draft, "hunting") as device:
            hunt = vkkit.hunt(
                trial.kernel,
                subject.every_case,
                seed=subject.seed_of(trial.draft),
                budget=budget,
                device=device,
                progress=lambda share, stage: self._progress(turn, f"hunting, {min(share, 1):.0%}"),
            )
        self.results["hunt"] = trial.serial, hunt
        self._loop.amend(self._loop.sweep.learn(trial, hunt))
        return {"test": hunt.test}

    def _trace(self, trial: Trial, turn: Turn, output: str, at: Sequence[int]) -> Shown:
        with self._loop.using(turn, trial.draft, "simulating") as device:
            found = self._debugger(trial, device)
            return {"element": f"{output}{list(at)}", **debugger.trace(found.trace(output, tuple(at)), trial)}

    def _lines(self, trial: Trial, turn: Turn) -> Shown:
        with self._loop.using(turn, trial.draft, "simulating") as device:
            return {"lines": debugger.counts(self._debugger(trial, device).lines, trial)}

    def _debugger(self, trial: Trial, device: vkkit.Device) -> vkkit.Debugger:
        """With the subgroups of the device that gave the result, or it might tell of another one."""
        size = trial.report.device.subgroup_size
        like = size if size in SUBGROUP_SIZES else None
        return vkkit.debug(
            trial.kernel, trial.case, subgroup_size=like, device=device, timeout=self._loop.timeout
        )


def _values(control: Control, text: str) -> list[Any]:
    return [control.parsed(word) for word in re.split(r"[,\s]+", text) if word]
