"""Calling and ending a worker."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from vkkit.errors import Error, SetupError, ShaderError, StoppedError
from vkkit.forks import delaying_forks
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.seam import DeviceLost, WorkerSettings
from vkkit.runtime.spawn import spawn

_CALL_SECONDS = 120.0  # for everything but a dispatch
_POLL_SECONDS = 0.25  # Windows delivers an interrupt only between waits
Meanwhile = Callable[[], object] | None


def _end(owner: int, process: subprocess.Popen[bytes], *resources: Any) -> None:
    if os.getpid() == owner:  # a forked child must not kill its parent's worker
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a driver may hold it in the kernel for a while
            process.wait(5)
    for resource in resources:
        resource.close()


class Worker:
    """A back end in another process. After a crash, a timeout or an interrupt, it cannot be used again."""

    info: DeviceInfo
    names: list[str]
    unusable: list[str]

    def __init__(self, settings: WorkerSettings) -> None:
        self.messages: list[tuple[str, str]] = []
        self._stopped = False
        self._killed = False  # by another program or the system, so the driver is not at fault
        with delaying_forks():  # until a child would know to close these pipes
            self._process, link, self._log = spawn(settings)
            self._connection, self.window = link.connection, np.frombuffer(link.window, np.uint8)
            resources = link.connection, link.lifeline, self._log
            self.end = weakref.finalize(self, _end, os.getpid(), self._process, *resources)
            _workers.add(self)
        try:
            self.info, self.names, self.unusable = self.call("open", settings)
        except Error as error:
            self.end()
            if isinstance(error, ShaderError):
                # After a SetupError, "auto" stops trying this back end. A killed worker is no reason to.
                kind = Error if self._killed else SetupError
                raise kind(f"the {settings.backend} back end did not start: {error}") from None
            raise

    @property
    def alive(self) -> bool:
        return self.end.alive and not self._stopped and self._process.poll() is None

    @property
    def stopped(self) -> bool:
        return self._stopped

    def stop(self) -> None:
        """Kill the process, from any thread. A call in progress raises StoppedError."""
        self._stopped = True
        self._process.kill()

    def call(
        self, method: str, *arguments: object, timeout: float = _CALL_SECONDS, meanwhile: Meanwhile = None
    ) -> Any:
        """Call a method of the back end. This process calls `meanwhile` while the worker is at it."""
        try:
            self._connection.send((method, arguments))
            if meanwhile:
                meanwhile()
            reply = self._connection.recv() if self._answers_within(timeout) else None
        except (EOFError, OSError):
            self._fail(self._exit_reason(), "crash")
        except BaseException:  # an interrupt: the answer would arrive in the middle of the next call
            self.end()
            raise
        if reply is None:
            self._fail(f"the device did not finish within {timeout:g} s, so its process was ended", "timeout")
        answer, messages = reply
        self.messages += messages
        if isinstance(answer, DeviceLost):
            self._fail(f"the device was lost: {answer}", "crash")
        if isinstance(answer, Error):
            raise answer
        return answer

    def _answers_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._connection.poll(max(0, min(deadline - time.monotonic(), _POLL_SECONDS))):
            if time.monotonic() >= deadline:
                return False
        return True

    def _fail(self, message: str, kind: str) -> NoReturn:
        self.end()
        if self._stopped:
            raise StoppedError("stopped: the device was closed during this call") from None
        raise ShaderError(message, kind, getattr(self, "info", None)) from None

    def _exit_reason(self) -> str:
        """How the process ended, and the last that the driver printed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode or 0
        self._killed = status in (-9, -signal.SIGTERM)
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        if self._killed:
            cause = f"{cause}: by another program, or by the system for want of memory"
        printed = ""
        if not self._log.closed:
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 1500))
            printed = self._log.read().decode(errors="replace").strip()
        return f"the driver's process died ({cause})\n{printed}".strip()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


def _end_inherited_workers() -> None:
    """A forked child must neither talk to its parent's workers nor keep them alive."""
    for worker in list(_workers):
        worker.end()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_end_inherited_workers)
