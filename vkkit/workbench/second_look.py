"""The second look: a short hunt on a draft that has passed, once nothing else has happened for a while.

It has a thread and workers of its own, so no edit queues behind it. It is `Background` work, which an edit, a
button, a running cell and any timing in this process end at once.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial

import vkkit
from vkkit.background import Background
from vkkit.runtime.device import simulator_beside
from vkkit.stopping import stopping_when
from vkkit.workbench.controls import labelled_device
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.inputs import Inputs
from vkkit.workbench.marks import error_text

_PAUSE_SECONDS = 0.7
_BUDGET_SECONDS = 3.0
_IDLE_SECONDS = 60.0  # then its workers are ended

Done = Callable[[Evaluation, "vkkit.Hunt | str"], None]  # takes the result that was looked at


class SecondLook:
    """What comes of a look is a hunt, or the message of the error that kept it from running."""

    def __init__(self, inputs: Inputs, on_running: Callable[[int | None], None], on_done: Done) -> None:
        """`on_running` gets the serial of the draft as a look begins, and None as it ends."""
        self._inputs, self._on_running, self._on_done = inputs, on_running, on_done
        self._background: Background | None = None
        self._device: tuple[str, vkkit.Device] | None = None  # the repr of the one asked for, and our copy
        self._settled = 0  # the serial of the last draft at which Stop was pressed
        self._used = time.monotonic()

    def consider(self, result: Evaluation) -> None:
        """Look at the present draft's finished result, if it needs that and the machine is free."""
        unhunted = result.hunt is None and result.second_look is None and result.serial > self._settled
        if self._inputs.second_look and result.passed and unhunted:
            background = Background(partial(self._look, result), self._close_device)
            if background.start(after=_PAUSE_SECONDS):
                self._background = background

    def cancel(self, settled: int = 0, wait: bool = False) -> None:
        """End a look in progress. It begins again later, unless its draft's serial is at most `settled`."""
        self._settled = max(self._settled, settled)
        if self._background:
            self._background.cancel(wait)

    def hand_over(self) -> vkkit.Device:
        """Give away the workers of the look that has just ended."""
        assert self._device is not None
        (_, device), self._device = self._device, None
        return device

    def end_workers(self, only_idle: bool = False) -> None:
        running = self._background and self._background.running
        if not only_idle or (not running and time.monotonic() > self._used + _IDLE_SECONDS):
            self._close_device()
            self._device = None

    def _close_device(self) -> None:
        if found := self._device:
            found[1].close()

    def _look(self, result: Evaluation, cancelled: threading.Event) -> None:
        self._on_running(result.serial)
        try:
            wanted = labelled_device(result.draft) or self._inputs.device
            if self._device is None or self._device[0] != repr(wanted):
                self._close_device()
                self._device = repr(wanted), wanted.isolated()
            found = self._hunt(result, self._device[1], cancelled)
            if not cancelled.is_set():  # or else its workers may have been ended under it
                self._on_done(result, found)
        finally:
            self._used = time.monotonic()
            self._on_running(None)

    def _hunt(self, result: Evaluation, device: vkkit.Device, cancelled: threading.Event) -> vkkit.Hunt | str:
        def go_on(_: object = None) -> None:
            if cancelled.is_set():
                raise vkkit.StoppedError("stopped")

        inputs = self._inputs
        try:
            with stopping_when(cancelled):
                for worker in (simulator_beside(device), device):  # their start is no part of the budget
                    go_on(worker.info)
                seed, cases = inputs.seed_of(result.draft), inputs.family or inputs.listed
                return vkkit.hunt(
                    result.kernel, cases, seed=seed, budget=_BUDGET_SECONDS, device=device, progress=go_on
                )
        except Exception as error:  # a family's `make` is the user's code, and may raise anything
            return error_text(error)
