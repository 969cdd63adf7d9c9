"""Runs each new draft, and keeps track of which draft each result or error belongs to."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import vkkit
from vkkit.model.chain import Runnable
from vkkit.workbench.channel import Channel
from vkkit.workbench.controls import Control, ControlPanel
from vkkit.workbench.device_thread import DeviceThread, Task
from vkkit.workbench.editor import Editor
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.evaluator import Evaluator
from vkkit.workbench.inputs import Draft, Inputs
from vkkit.workbench.journal import Journal
from vkkit.workbench.marks import error_text, problem_marks
from vkkit.workbench.second_look import SecondLook
from vkkit.workbench.status import status_line

_TYPING_SECONDS = 0.2  # a typist's next key comes within this pause


class EditLoop:
    """Every change to the draft raises `serial`, and every result carries the serial of its draft.

    The page's `current.js` greys whatever has an older serial. `lock` guards the editor and the attributes of
    this class.
    """

    def __init__(self, inputs: Inputs, journal: Journal, channel: Channel, live: bool) -> None:
        self.inputs, self.journal, self.channel, self.live = inputs, journal, channel, live
        self.editor = Editor(inputs, journal)
        self.controls = ControlPanel(inputs)
        self.thread = DeviceThread(channel)
        self.evaluator = Evaluator(inputs, journal, self.thread)
        self.second_look = SecondLook(inputs, lambda serial: channel.publish(looking=serial), self._on_look)
        self.lock = threading.Condition()
        self.evaluation: Evaluation | None = None  # of the last draft that gave a result
        self.newest: Evaluation | None = None  # the same, or a first verdict that has come since
        self.serial = 0
        self._started = self._compiled = self._finished = 0  # the last serial to have come so far
        self._failure: tuple[int, Exception] | None = None  # a serial, and what kept that draft from running

    @contextmanager
    def changing(self, run: bool = False, store: bool = True) -> Iterator[Editor]:
        """Change the editor inside this block. Afterwards the browser is told, and a new draft runs.

        `run` runs even an unchanged draft. `store` is false for a change by a cell, which is not kept for the
        notebook's next kernel.
        """
        with self.lock:
            before = self.editor.draft
            try:
                yield self.editor
            finally:
                self.editor.open_includes()
                draft = self.editor.draft
                self.serial += run or draft != before
                if run or draft != before:
                    self.second_look.cancel()
                self._publish_editor()
                # A control is moved to see its effect, so it does not wait for Ctrl+Enter.
                if run or draft.settings != before.settings or (self.live and draft != before):
                    self._start(typed=store and not run)
                if store:
                    self.editor.store_draft(before)

    def refresh(self, run: bool, store: bool = True) -> None:
        """Do what follows a change, for one that was made outside `changing`."""
        with self.changing(run, store):
            pass

    def after_run(self, work: Callable[[int, Task], None]) -> None:
        """Queue work behind the present draft's run. It is given that draft's serial."""
        with self.lock:
            self._start()
            self.thread.add(partial(work, self.serial))

    def stop(self) -> None:
        """End all work. A run that has no verdict yet, or only a provisional one, is marked as stopped."""
        with self.lock:
            task, result, unfinished = self.thread.stop(), self.evaluation, self._finished < self._started
            self._finish(self._started)
            self.second_look.cancel(settled=self.serial)
            if unfinished and (result is None or result.serial < self._started):
                error = vkkit.StoppedError("stopped before it had a result")
                self._fail(self._started, self.editor.draft, error)
            elif unfinished and task and result and result.others_due:
                self.show(replace(result, stopped=task.how_far))

    def await_result(self) -> Evaluation:
        """The present draft's complete result. Runs it if need be, and raises what kept it from running."""
        with self.lock:
            while self._finished < self.serial:
                self._start()
                self.lock.wait()
            if self.evaluation and self.evaluation.serial == self.serial:
                return self.evaluation
            assert self._failure is not None
            raise self._failure[1].with_traceback(None)

    def await_verdict(self) -> vkkit.Report:
        """The report of `await_result`. Raises StoppedError in place of a pass that was cut short."""
        result = self.await_result()
        if result.verdict == "stopped":
            raise vkkit.StoppedError(f"{result.stopped}, with cases left to check. Run it again.")
        return result.verdict_report

    def await_run(self, seconds: float) -> None:
        with self.lock:
            self.lock.wait_for(lambda: self._finished >= self._started, seconds)

    def await_compile(self) -> None:
        with self.lock:
            self.lock.wait_for(lambda: max(self._compiled, self._finished) >= self._started)

    def latest(self) -> tuple[Evaluation | None, str]:
        """The last result, and the message of any error or Stop since."""
        with self.lock:
            stopped = self.evaluation.stopped if self.evaluation else ""
            return self.evaluation, error_text(self._failure[1]) if self._failure else stopped

    def poll_files(self, find_includes: bool) -> None:
        """Take up changes on disk. They run at once, live or not, unless they conflict with unsaved edits."""
        with self.lock:
            before = self.editor.draft
            if self.editor.poll() or (find_includes and self.editor.open_includes()):
                self.refresh(run=self.editor.draft != before)

    def look_again(self) -> None:
        """Call this often. It begins a second look at the present draft, when that is due."""
        with self.lock:
            if (
                self.evaluation
                and self.evaluation.serial == self.serial == self._finished
                and not self.thread.busy
            ):
                self.second_look.consider(self.evaluation)

    def _on_look(self, looked_at: Evaluation, found: vkkit.Hunt | str) -> None:
        with self.lock:
            if self.evaluation is not looked_at or self.serial != looked_at.serial or self.thread.busy:
                return
            result = replace(looked_at, second_look=found)
            if not isinstance(found, str) and found.findings:
                result = self.evaluator.other_cases.add_hunt(result, found)
                # The next edit is tried on that case before its verdict, and must not wait for a worker.
                shown_on = result.other_case.device if result.other_case else None
                self.thread.adopt(shown_on, self.second_look.hand_over())
            self.show(result)

    def kernel(self) -> Runnable:
        with self.lock:
            return self.controls.kernel(self.editor.draft)

    def set(self, values: Mapping[Any, Any], store: bool = True) -> None:
        """Move controls, given by key, name or label. None puts a control back."""
        if values.get("device") not in (None, *self.controls.devices):
            self.list_devices()
        with self.changing(store=store) as editor:
            editor.settings = self.controls.settings_with(values, editor.draft)

    def list_devices(self) -> None:
        """Fill the device control. This waits until it is needed, since it starts every back end."""
        self.controls.list_devices()
        with self.lock:
            self._publish_editor()

    def pin(self, revision: int | None) -> None:
        with self.lock:
            self.evaluator.pin(revision)
            self.refresh(run=True, store=False)

    def show(self, result: Evaluation) -> None:
        """Store and publish a new result, or one that has been added to."""
        if not result.unoptimised:
            self.journal.update(result.revision, result.summary())
        with self.lock:
            self.newest, self.evaluation = result, self.evaluation if result.unoptimised else result
            if self._failure and self._failure[0] <= result.serial:
                self._failure = None
            self.channel.publish(result=status_line(result), **({} if self._failure else {"problem": None}))

    def _publish_editor(self) -> None:
        documents = self.editor.documents
        fields = ("name", "label", "unsaved", "conflict", "reloads", "in_library")
        self.channel.publish(
            serial=self.serial,
            live=self.live,
            pinned=self.evaluator.pinned,
            unpinned=self.evaluator.unpinned,
            baseline=self.evaluator.baseline_name,
            files=[{name: getattr(d, name) for name in fields} | {"onDisk": bool(d.path)} for d in documents],
            shaders=len(set(self.inputs.shaders)),
            missing=self.editor.missing,
            changed=self.inputs.differs_from_recorded(self.editor.draft),
            controls=self.controls.of(self.editor.draft),
            **{f"text:{document.name}": document.text for document in documents},
        )

    def _start(self, typed: bool = False) -> None:
        """Queue the present draft in place of all other work, unless it has been queued already."""
        if self._started < self.serial:
            self._started = self.serial
            self.thread.abandon()
            typing_until = time.monotonic() + _TYPING_SECONDS * typed
            self.thread.add(partial(self._evaluate, self.serial, self.editor.draft, typing_until))

    def _evaluate(self, serial: int, draft: Draft, typing_until: float, task: Task) -> None:
        on_compiled = partial(self._on_compiled, serial)
        try:
            for result in self.evaluator.stages(serial, draft, task, on_compiled, typing_until):
                with self.lock:
                    if serial > self._finished:  # or else Stop has had the last word
                        self.show(result)
        except vkkit.StoppedError:
            pass
        except Exception as error:  # a family's `make` is the user's code, and may raise anything
            self._fail(serial, draft, error)
        finally:
            self._finish(serial)

    def _on_compiled(self, serial: int, constants: list[Control]) -> None:
        with self.lock:
            self.controls.constants, self._compiled = constants, serial
            self.lock.notify_all()
            self._publish_editor()

    def _fail(self, serial: int, draft: Draft, error: Exception) -> None:
        with self.lock:
            if self._failure is None or self._failure[0] <= serial:
                self._failure = serial, error
                self.channel.publish(problem={"serial": serial, **problem_marks(error, draft)})

    def _finish(self, serial: int) -> None:
        with self.lock:
            self._finished = max(self._finished, serial)
            self.lock.notify_all()
