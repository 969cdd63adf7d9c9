"""Stopping a program that vkkit has started, and passing signals on to it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

_GRACE_SECONDS = 2.0  # for a program to end by itself once it is told to

Stop = Callable[[int], None]  # takes the signal to try first, and returns when the program has ended


@contextlib.contextmanager
def passing_signals(process: subprocess.Popen[bytes], captured: bool) -> Iterator[list[int]]:
    """Let a program that shares our terminal decide what a signal means. Yields the signals that came.

    A chat program may take Ctrl-C to mean only "stop talking". The third in a row kills the program.
    """
    came: list[int] = []
    times: list[float] = []

    def pass_on(number: int, _: object) -> None:
        came.append(number)
        times.append(time.monotonic())
        if len(times) >= 3 and times[-1] - times[-3] < 5:
            process.kill()
        elif number != signal.SIGINT or not _in_foreground():  # else the terminal has sent it one too
            process.send_signal(number)

    passing = not captured and threading.current_thread() is threading.main_thread()
    numbers = _PASSED_ON if passing else ()
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield came
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    _PASSED_ON: tuple[int, ...] = (signal.SIGINT,)

    @contextlib.contextmanager
    def stopping(process: subprocess.Popen[bytes], whole_group: bool) -> Iterator[Stop]:
        """Yield the function that stops the program. Windows has no signal that asks it to end."""
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        if whole_group:  # its children join the job too
            kernel.AssignProcessToJobObject(job, ctypes.c_void_p(vars(process)["_handle"]))

        def stop(_: int) -> None:
            kernel.TerminateJobObject(job, 1)
            process.kill()
            process.wait()

        try:
            yield stop
        finally:
            kernel.CloseHandle(job)

    def _in_foreground() -> bool:
        return True  # a console sends Ctrl-C to all of its programs

else:
    OWN_GROUP = {"start_new_session": True}
    _PASSED_ON: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    @contextlib.contextmanager
    def stopping(process: subprocess.Popen[bytes], whole_group: bool) -> Iterator[Stop]:
        """Yield the function that stops the program. It is killed if it does not heed the first signal."""

        def stop(first: int) -> None:
            for number, patience in ((first, _GRACE_SECONDS), (signal.SIGKILL, None)):
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
                    os.killpg(process.pid, number) if whole_group else process.send_signal(number)
                    process.wait(patience)
            process.wait()

        yield stop

    def _in_foreground() -> bool:
        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False
