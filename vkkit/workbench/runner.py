"""The thread that uses the device, so that the notebook never waits for a shader."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import vkkit
from vkkit.errors import StoppedError
from vkkit.runtime.device import DeviceLike, as_device

# Work that nobody wants any more may finish for this long, since ending it costs new workers and uploads.
_GRACE_SECONDS = 0.5
_STARTING_GRACE_SECONDS = 5.0
_IDLE_SECONDS = 600.0  # then a forgotten workbench gives its device memory back


class Turn:
    """One piece of work's hold on the device."""

    def __init__(self, work: Callable[[Turn], None]) -> None:
        self.work = work
        self.unwanted = threading.Event()
        self.deadline = float("inf")  # when its workers are ended

    def pause(self, seconds: float = 0) -> None:
        """A place to give way. It raises StoppedError as soon as the work is unwanted."""
        if self.unwanted.wait(seconds):
            raise StoppedError("stopped")


class Runner:
    def __init__(self, on_idle: Callable[[], None]) -> None:
        self._on_idle = on_idle
        self._changed = threading.Condition()
        self._queue: collections.deque[Turn] = collections.deque()
        self._current: Turn | None = None
        self._thread: threading.Thread | None = None
        self._own: dict[bool, tuple[str, vkkit.Device]] = {}  # by `aside`, each with what was asked for
        self._started = False  # its workers have answered once
        self._dispatching = False
        self._idle_since = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._thread else time.monotonic() - self._idle_since

    @property
    def device(self) -> vkkit.Device | None:
        return self._own[False][1] if False in self._own else None

    def add(self, work: Callable[[Turn], None]) -> None:
        with self._changed:
            self._queue.append(Turn(work))
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="vkkit-runner", daemon=True)
                self._thread.start()

    def abandon(self) -> None:
        """Drop all work. What is running may finish, if it is quick."""
        self._cancel(_GRACE_SECONDS if self._started else _STARTING_GRACE_SECONDS)

    def stop(self) -> None:
        self._cancel(0)
        self.tick()

    def wait(self, timeout: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._thread is None, timeout)

    def tick(self) -> None:
        """Called many times a second, since a call may start another worker after its first was ended."""
        with self._changed:
            overdue = self._current and self._dispatching and time.monotonic() >= self._current.deadline
            if overdue or (self._started and self.idle_seconds > _IDLE_SECONDS):
                self.release()

    def release(self) -> None:
        self._started = False
        for _, device in list(self._own.values()):
            device.close()

    @contextmanager
    def using(self, turn: Turn, wanted: DeviceLike, aside: bool = False) -> Iterator[vkkit.Device]:
        """The device, with workers that no cell and no other workbench shares.

        It takes the place of the device before it. One that is `aside` has a place of its own.
        """
        chosen = as_device(wanted)
        with self._changed:
            turn.pause()
            asked, own = self._own.get(aside, (None, None))
            if own is None or asked != repr(chosen):
                if own:
                    own.close()
                own, self._started = chosen.isolated(), False
                self._own[aside] = repr(chosen), own
            self._dispatching = True
        try:
            yield own
            self._started = True
        finally:
            self._dispatching = False

    def _cancel(self, grace: float) -> None:
        with self._changed:
            self._queue.clear()
            if self._current:
                self._current.deadline = min(self._current.deadline, time.monotonic() + grace)
                self._current.unwanted.set()

    def _serve(self) -> None:
        while turn := self._next():
            turn.work(turn)

    def _next(self) -> Turn | None:
        with self._changed:
            self._current = self._queue.popleft() if self._queue else None
            if self._current is None:
                self._on_idle()
                self._thread, self._idle_since = None, time.monotonic()
                self._changed.notify_all()
            return self._current
