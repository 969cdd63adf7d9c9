"""Starting, calling and ending a worker."""

from __future__ import annotations

import contextlib
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

from vkkit.errors import Error, SetupError, ShaderError, StoppedError
from vkkit.native import PREFIXES
from vkkit.runtime.seam import WINDOW_BYTES, DeviceInfo, DeviceLost, Settings

PATIENCE_SECONDS = 120.0  # for everything but a dispatch


def _environment(settings: Settings) -> dict[str, str]:
    """The loader does not look in a conda environment for its drivers and layers."""
    shared = [prefix / "share/vulkan" for prefix in PREFIXES]
    additions = {
        "VK_ADD_DRIVER_FILES": [file for folder in shared for file in sorted(folder.glob("icd.d/*.json"))],
        "VK_ADD_LAYER_PATH": [found for folder in shared for found in folder.glob("explicit_layer.d")],
        "PYTHONPATH": [Path(__file__).parents[2]],
    }
    environment = dict(os.environ)
    for name, paths in additions.items():
        if paths:
            present = filter(None, environment.get(name, "").split(os.pathsep))
            environment[name] = os.pathsep.join(dict.fromkeys([*present, *map(str, paths)]))
    if settings.layer == "printf":
        environment |= {
            "VK_LAYER_PRINTF_ONLY_PRESET": "1",
            "VK_LAYER_PRINTF_BUFFER_SIZE": str(64 << 10),
            "VK_LAYER_ENABLE_MESSAGE_LIMIT": "0",
        }
    return environment


def _anonymous_file() -> IO[bytes]:
    """With no name, nothing is left behind however its users end, and /dev/shm's size does not matter."""
    return open(os.memfd_create("vkkit"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _end(owner: int, process: subprocess.Popen[bytes], *resources: Any) -> None:
    if os.getpid() == owner:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a driver may hold it in the kernel for a while
            process.wait(5)
    for resource in resources:
        resource.close()


class Worker:
    """A back end in another process. Once a call has failed to return, the worker is dead for good."""

    info: DeviceInfo
    names: list[str]

    def __init__(self, settings: Settings) -> None:
        self.messages: list[tuple[str, str]] = []
        self._stopped = False
        self._log = _anonymous_file()
        self._connection, theirs = multiprocessing.Pipe()
        with _anonymous_file() as memory, theirs:
            memory.truncate(WINDOW_BYTES)
            self.window = np.frombuffer(mmap.mmap(memory.fileno(), WINDOW_BYTES), np.uint8)
            descriptors = theirs.fileno(), memory.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "vkkit.runtime.worker", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=descriptors,
                env=_environment(settings),
                start_new_session=True,  # an interrupt in an idle notebook goes to its whole process group
            )
        resources = self._process.stdin, self._connection, self._log
        self.end = weakref.finalize(self, _end, os.getpid(), self._process, *resources)
        _workers.add(self)
        try:
            self.info, self.names = self.call("open", settings)
        except Error as error:
            self.end()
            if isinstance(error, ShaderError):
                raise SetupError(f"the {settings.backend} back end did not start: {error}") from None
            raise

    @property
    def alive(self) -> bool:
        return self.end.alive and not self._stopped and self._process.poll() is None

    def stop(self) -> None:
        """Safe from any thread: a call in progress raises StoppedError."""
        self._stopped = True
        self._process.kill()

    def call(self, method: str, *arguments: object, timeout: float = PATIENCE_SECONDS) -> Any:
        try:
            self._connection.send((method, arguments))
            reply = self._connection.recv() if self._connection.poll(min(timeout, 1e6)) else None
        except (EOFError, OSError):
            self._fail(self._obituary(), "crash")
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

    def _fail(self, message: str, kind: str) -> NoReturn:
        self.end()
        if self._stopped:
            raise StoppedError("stopped: the device was closed during this call") from None
        raise ShaderError(message, kind, getattr(self, "info", None)) from None

    def _obituary(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode or 0
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_words = ""
        if not self._log.closed:
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 1500))
            last_words = self._log.read().decode(errors="replace").strip()
        return f"the driver's process died ({cause})\n{last_words}".strip()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


def _let_go() -> None:
    """A forked child must neither talk to its parent's workers nor keep them alive."""
    for worker in list(_workers):
        worker.end()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
