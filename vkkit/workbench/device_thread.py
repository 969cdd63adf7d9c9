"""The thread that uses the device, so that the notebook never waits for a shader."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import vkkit
from vkkit.background import claiming
from vkkit.runtime.device import DeviceLike, as_device, on_workers_of
from vkkit.stopping import stopping_when
from vkkit.workbench.channel import Channel

# An abandoned task may go on for this long, since ending it costs new workers and uploads.
_GRACE_SECONDS = 0.5
_STARTING_GRACE_SECONDS = 5.0  # while the workers are still starting
_IDLE_SECONDS = 600.0  # then a forgotten workbench gives its device memory back


class Task:
    """One piece of work in the thread's queue. It can be cancelled while it runs."""

    def __init__(self, work: Callable[[Task], None], channel: Channel) -> None:
        self.work, self._channel = work, channel
        self.cancelled = threading.Event()
        self.deadline = float("inf")  # if it is cancelled and still dispatches then, its workers are ended
        self.how_far = "Stopped before it began"  # what the user is told if it is cancelled now

    def raise_if_cancelled(self, within: float = 0) -> None:
        """Raise StoppedError if the task has been cancelled, or is within so many seconds."""
        if self.cancelled.wait(within):
            raise vkkit.StoppedError("stopped")

    def report(self, activity: str, at: str = "") -> None:
        """Tell the browser what the task is doing and where it is. Raise StoppedError if it is cancelled."""
        self.raise_if_cancelled()
        self.how_far = f"Stopped at {at}" if at else f"Stopped while {activity}"
        self._channel.publish(activity=f"{activity}, {at}" if at else activity)


class DeviceThread:
    """Runs tasks in order. The thread exists only while there are any."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lock = threading.Condition()
        self._queue: collections.deque[Task] = collections.deque()
        self._current: Task | None = None
        self._running = self._dispatching = False
        self._workers_ready = False  # they have answered at least once
        # By `secondary`: the repr of the device that was asked for, and the isolated copy of it.
        self._devices: dict[bool, tuple[str, vkkit.Device]] = {}
        self._idle_since = time.monotonic()

    @property
    def busy(self) -> bool:
        return self._running

    @property
    def idle_seconds(self) -> float:
        return 0 if self._running else time.monotonic() - self._idle_since

    @property
    def workers_ready(self) -> bool:
        """Whether the device's workers have answered before, so that a task need not wait for their start."""
        return self._workers_ready

    @property
    def device(self) -> vkkit.Device | None:
        """The main device, once a task has used one."""
        return self._devices[False][1] if False in self._devices else None

    def add(self, work: Callable[[Task], None]) -> None:
        with self._lock:
            self._queue.append(Task(work, self._channel))
            if not self._running:
                threading.Thread(target=self._serve, name="vkkit-device", daemon=True).start()
                self._running = True

    def abandon(self) -> None:
        """Cancel all tasks. A dispatch in progress may finish, if it is quick."""
        self._cancel(_GRACE_SECONDS if self._workers_ready else _STARTING_GRACE_SECONDS)

    def stop(self) -> Task | None:
        """Cancel all tasks, and end a dispatch in progress at once. Returns the task that was running."""
        with self._lock:
            self._cancel(0)
            self.enforce_deadlines()
            return self._current

    def await_idle(self, timeout: float) -> bool:
        with self._lock:
            return self._lock.wait_for(lambda: not self._running, timeout)

    def enforce_deadlines(self) -> None:
        """End the workers of a cancelled task that is overdue, or workers that have long been idle.

        Call this often: a verb may start another worker after its first was ended.
        """
        with self._lock:
            overdue = self._current and self._dispatching and time.monotonic() >= self._current.deadline
            if overdue or (self._workers_ready and self.idle_seconds > _IDLE_SECONDS):
                self.end_workers()

    def end_workers(self) -> None:
        self._workers_ready = False
        for _, device in list(self._devices.values()):
            device.close()

    @contextmanager
    def using(
        self, task: Task, wanted: DeviceLike, activity: str, at: str = "", secondary: bool = False
    ) -> Iterator[vkkit.Device]:
        """The `wanted` device, with workers that no cell and no other workbench shares.

        Two devices stay open: the main one, and a `secondary` one on which a hunt's failure is tried again.
        Asking for a different device closes the one that had its role.
        """
        chosen = as_device(wanted)
        with self._lock:
            task.report(activity, at)
            asked, device = self._devices.get(secondary, (None, None))
            if device is None or asked != repr(chosen):
                if device:
                    device.close()
                device, self._workers_ready = chosen.isolated(), False
                self._devices[secondary] = repr(chosen), device
            self._dispatching = True
        try:
            yield device
            self._workers_ready = True
        finally:
            self._dispatching = False

    def adopt(self, wanted: DeviceLike, owner: vkkit.Device) -> None:
        """Take over the running workers of `owner`, as the secondary device `wanted`."""
        chosen = as_device(wanted)
        with self._lock:
            if True in self._devices:
                self._devices[True][1].close()
            self._devices[True] = repr(chosen), on_workers_of(owner, chosen)

    def _cancel(self, grace: float) -> None:
        with self._lock:
            self._queue.clear()
            if self._current:
                self._current.deadline = min(self._current.deadline, time.monotonic() + grace)
                self._current.cancelled.set()

    def _serve(self) -> None:
        while task := self._next():
            with claiming(wait=False), stopping_when(task.cancelled):
                task.work(task)

    def _next(self) -> Task | None:
        with self._lock:
            self._current = self._queue.popleft() if self._queue else None
            if self._current is None:
                self._channel.publish(activity=None)
                self._running, self._idle_since = False, time.monotonic()
                self._lock.notify_all()
            return self._current
