"""The loop from a change to its result. Each change has a serial number, and each result names its change."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import vkkit
from vkkit.errors import UsageError
from vkkit.model.chain import Runnable
from vkkit.model.family import Cases
from vkkit.runtime.device import DeviceLike
from vkkit.workbench.channel import Channel
from vkkit.workbench.controls import (
    Control,
    case_controls,
    constant_controls,
    define_controls,
    device_labels,
    labelled_device,
    with_settings,
)
from vkkit.workbench.desk import Desk
from vkkit.workbench.journal import Journal
from vkkit.workbench.runner import Runner, Turn
from vkkit.workbench.subject import Draft, Subject
from vkkit.workbench.sweep import Suspect, Sweep
from vkkit.workbench.trial import Trial, change_of, diagnostic_marks, mark

# A typist's next key comes within this pause, and must not have to wait for a measurement.
_TYPING_SECONDS = 0.2
_TIMING_SECONDS = 0.12
_COMPARING_SECONDS = 0.4
_AS_GIVEN = "default"


class Loop:
    def __init__(
        self,
        subject: Subject,
        desk: Desk,
        journal: Journal,
        channel: Channel,
        *,
        space: Mapping[str, Sequence[Any]],
        device: DeviceLike,
        timeout: float,
        live: bool,
        baseline: Runnable | None,
    ) -> None:
        self.subject, self.desk, self.journal, self.channel = subject, desk, journal, channel
        self.timeout, self.live = timeout, live
        self.space = {str(name): list(values) for name, values in space.items()}
        channel.publish(space={name: ", ".join(map(str, values)) for name, values in self.space.items()})
        self.runner = Runner(on_idle=lambda: channel.publish(activity=None))
        self.lock = threading.Condition()
        self.trial: Trial | None = None  # the last that ran
        self.sweep = Sweep(subject)
        self._baseline = baseline  # it stands until a revision is pinned
        self.pinned: int | None = None if baseline else journal.recall("pinned")
        self.serial = 0
        self._begun = self._compiled = self._ended = 0  # serials
        self._failure: tuple[int, Exception] | None = None
        self._device = device
        self._devices = [_AS_GIVEN]
        self._constants: list[Control] | None = None  # not known until it compiles

    @contextmanager
    def changing(self, run: bool = False, remember: bool = True) -> Iterator[Desk]:
        """Change the desk inside this. The browser is told, and a new draft runs.

        What a cell changes is not remembered for the next session: that cell will run again, and the cells
        above it must find what they found the first time.
        """
        with self.lock:
            before = self.desk.draft
            try:
                yield self.desk
            finally:
                self.desk.gather()
                draft = self.desk.draft
                self.serial += run or draft != before
                self._show_desk()
                # A control is moved to see its effect, so it does not wait for Ctrl+Enter.
                if run or draft.settings != before.settings or (self.live and draft != before):
                    self._begin(draft)
                if remember:
                    self.desk.remember()

    def run(self) -> None:
        with self.changing(run=True, remember=False):
            pass

    def _begin(self, draft: Draft) -> None:
        self._begun = self.serial
        self.runner.abandon()
        self.runner.add(partial(self._evaluate, self.serial, draft))

    def after_run(self, work: Callable[[int, Turn], None]) -> None:
        """Queue work behind the present draft's run. It is given that draft's serial."""
        with self.lock:
            if self._begun < self.serial:
                self._begin(self.desk.draft)
            self.runner.add(partial(work, self.serial))

    def stop(self) -> None:
        with self.lock:
            self.runner.stop()
            if self._ended < self._begun and (self.trial is None or self.trial.serial < self._begun):
                self._fail(self._begun, self.desk.draft, vkkit.StoppedError("stopped before it had a result"))
            self._end(self._begun)

    def settled(self) -> Trial:
        """The result of the present draft, once it is complete. Raises what kept it from running."""
        with self.lock:
            while self._ended < self.serial:
                if self._begun < self.serial:
                    self._begin(self.desk.draft)
                self.lock.wait()
            if self.trial is not None and self.trial.serial == self.serial:
                return self.trial
            assert self._failure is not None
            raise self._failure[1].with_traceback(None)

    def wait(self, seconds: float) -> None:
        with self.lock:
            self.lock.wait_for(lambda: self._ended >= self._begun, seconds)

    def wait_for_constants(self) -> None:
        with self.lock:
            self.lock.wait_for(lambda: self._compiled >= self._begun or self._ended >= self._begun)

    def latest(self) -> tuple[Trial | None, str]:
        """The last result, and what went wrong since."""
        with self.lock:
            return self.trial, error_text(self._failure[1]) if self._failure else ""

    def follow_files(self, search: bool) -> None:
        """An outside change runs at once, live or not, unless unsaved edits stand in its way."""
        with self.lock:
            before = self.desk.draft
            if self.desk.look() or (search and self.desk.gather()):
                with self.changing(run=self.desk.draft != before):
                    pass

    def kernel(self, draft: Draft) -> Runnable:
        known = None if self._constants is None else [control.name for control in self._constants]
        return self.subject.kernel(draft, known)

    def controls(self) -> list[Control]:
        draft = self.desk.draft
        found = [
            *(self._constants or []),
            *define_controls(self.subject, draft, self.space),
            *case_controls(self.subject),
            Control("device", "choice", _AS_GIVEN, self._devices),
        ]
        return with_settings(found, draft)

    def set(self, values: Mapping[Any, Any], remember: bool = True) -> None:
        """By key or by name. None puts a control back."""
        if values.get("device") not in (None, *self._devices):
            self.list_devices()
        values = {str(name): value for name, value in values.items()}
        with self.changing(remember=remember) as desk:
            known = self.controls()
            by_name = {name: c for c in reversed(known) for name in (c.name, c.label, c.key)}
            if unknown := sorted(values.keys() - by_name.keys()):
                raise UsageError(
                    f"there is no control {unknown[0]}. There is: {', '.join(c.label for c in known)}"
                )
            parsed = {by_name[k].key: None if v is None else by_name[k].parsed(v) for k, v in values.items()}
            desk.settings = {
                key: value for key, value in (desk.settings | parsed).items() if value is not None
            }

    def list_devices(self) -> None:
        """Only when asked, since it starts every back end."""
        labels = device_labels()
        with self.lock:
            self._devices = [_AS_GIVEN, *labels]
            self._show_desk()

    def pin(self, revision: int | None) -> None:
        if revision is not None:
            self.journal.summary(revision)  # raises if there is none
        with self.changing(run=True, remember=False):
            self.pinned = revision
            self.journal.note("pinned", revision)

    def using(self, turn: Turn, draft: Draft, activity: str) -> AbstractContextManager[vkkit.Device]:
        self.channel.publish(activity=activity)
        return self.runner.using(turn, self._wanted(draft))

    def _wanted(self, draft: Draft) -> DeviceLike:
        label = draft.settings.get("device", _AS_GIVEN)
        return self._device if label == _AS_GIVEN else labelled_device(label)

    @property
    def baseline(self) -> str | None:
        """What the baseline is called, if there is one."""
        return f"#{self.pinned}" if self.pinned else "the baseline" if self._baseline else None

    def _show_desk(self) -> None:
        documents = self.desk.documents
        fields = ("name", "label", "unsaved", "conflict", "reloads", "in_library")
        self.channel.publish(
            serial=self.serial,
            live=self.live,
            pinned=self.pinned,
            baseline=self.baseline,
            files=[{name: getattr(d, name) for name in fields} | {"onDisk": bool(d.path)} for d in documents],
            controls=self.controls(),
            **{f"text:{document.name}": document.text for document in documents},
        )

    def _evaluate(self, serial: int, draft: Draft, turn: Turn) -> None:
        try:
            trial = self._check(serial, draft, turn)
            steps: list[Callable[[Trial, Turn], Trial]] = [self._time, self._try_others, self._compare]
            turn.pause(_TYPING_SECONDS)
            for step in steps if trial.report.outputs else []:  # with no outputs, it crashed or hung
                trial = step(trial, turn)
                self.amend(trial)
        except vkkit.StoppedError:
            pass
        except Exception as error:  # a family's `make` is the user's code, and may raise anything
            self._fail(serial, draft, error)
        finally:
            self._end(serial)

    def _compile(
        self, draft: Draft, case: vkkit.Case, device: vkkit.Device
    ) -> tuple[list[Control], tuple[Any, ...]]:
        return constant_controls(self.subject.kernel(draft, constants=()), case, device, self.space)

    def _check(self, serial: int, draft: Draft, turn: Turn) -> Trial:
        self.channel.publish(activity="running")
        cases = self.subject.cases(draft)
        with self.using(turn, draft, "running") as device:
            constants, warnings = self._compile(draft, cases[0], device)
            with self.lock:
                self._constants, self._compiled = constants, serial
                self.lock.notify_all()
                self._show_desk()
            kernel = self.kernel(draft)
            report = vkkit.check(kernel, cases, device=device, timeout=self.timeout)
        worst = next(case for case, found in zip(cases, report.cases, strict=False) if found is report.worst)
        trial = Trial(serial, draft, kernel, worst, report, warnings, time.time())
        trial = self.sweep.before_verdict(trial, partial(self._check_other, trial, turn))
        trial = replace(trial, revision=self.journal.add(draft, trial.summary()))
        self._show(trial)
        return trial

    def _time(self, trial: Trial, turn: Turn) -> Trial:
        if trial.report.device.backend == "sim":
            return trial
        with self.using(turn, trial.draft, "timing") as device:
            timing = vkkit.bench(
                trial.kernel, trial.case, budget=_TIMING_SECONDS, device=device, timeout=self.timeout
            )
        return replace(trial, timing=timing)

    def _try_others(self, trial: Trial, turn: Turn) -> Trial:
        return self.sweep.after_verdict(trial, partial(self._check_other, trial, turn))

    def _check_other(self, trial: Trial, turn: Turn, other: Suspect) -> vkkit.Report:
        self.channel.publish(activity="trying other cases")
        wanted = other.device or self._wanted(trial.draft)
        with self.runner.using(turn, wanted, aside=other.device is not None) as device:
            return vkkit.check(
                trial.kernel, other.case, device=device, timeout=self.timeout, validate=other.validate
            )

    def _compare(self, trial: Trial, turn: Turn) -> Trial:
        """The baseline runs again beside the draft. Its stored time is from other minutes, or other sizes."""
        pinned, baseline = self.pinned, self.baseline
        if baseline is None or trial.timing is None or not trial.final.ok:
            return trial
        if pinned and self.journal.draft(pinned) == trial.draft:
            return replace(trial, change={"verdict": "baseline", "text": "the baseline"})
        try:
            comparison = self.comparison(trial, turn, trial.case, budget=_COMPARING_SECONDS)
        except (UsageError, vkkit.UnsupportedError, vkkit.CompileError):
            return replace(trial, change={"verdict": "unclear", "text": f"{baseline} cannot run here"})
        return replace(trial, comparison=comparison, change=change_of(comparison, baseline))

    def comparison(self, trial: Trial, turn: Turn, cases: Cases, **options: Any) -> vkkit.Comparison:
        pinned, baseline = self.pinned, self._baseline
        with self.using(turn, trial.draft, "comparing") as device:
            if pinned:
                draft = self.journal.draft(pinned)
                constants, _ = self._compile(draft, trial.case, device)
                baseline = self.subject.kernel(draft, [control.name for control in constants])
            if baseline is None:
                raise UsageError("pin a revision first, to have a baseline")
            first = f"pinned #{pinned}" if pinned else "baseline"
            kernels = {first: baseline, f"revision {trial.revision}": trial.kernel}
            seed = self.subject.seed_of(trial.draft)
            return vkkit.compare(kernels, cases, device=device, timeout=self.timeout, seed=seed, **options)

    def amend(self, trial: Trial) -> None:
        self.journal.update(trial.revision, trial.summary())
        self._show(trial)

    def _show(self, trial: Trial) -> None:
        with self.lock:
            self.trial = trial
            if self._failure and self._failure[0] <= trial.serial:
                self._failure = None
            self.channel.publish(result=trial.line(), **({} if self._failure else {"problem": None}))

    def _fail(self, serial: int, draft: Draft, error: Exception) -> None:
        if isinstance(error, vkkit.CompileError):
            kind, marks = "compile", diagnostic_marks(error.diagnostics, draft)
        elif isinstance(error, vkkit.StoppedError):
            kind, marks = "stopped", []
        else:
            kind, marks = "error", [mark("error", error_text(error))]
        with self.lock:
            if self._failure is None or self._failure[0] <= serial:
                self._failure = serial, error
                self.channel.publish(problem={"serial": serial, "kind": kind, "marks": marks})

    def _end(self, serial: int) -> None:
        with self.lock:
            self._ended = max(self._ended, serial)
            self.lock.notify_all()


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, vkkit.Error) else f"{type(error).__name__}: {error}"
