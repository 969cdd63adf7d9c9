"""Starting a worker's process with a pipe and shared memory. All that differs by system is here."""

from __future__ import annotations

import ctypes
import mmap
import multiprocessing
import multiprocessing.connection
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

from vkkit.errors import SetupError
from vkkit.native import finding_drivers, with_paths
from vkkit.runtime.observation import MOST_PRINTED_BYTES
from vkkit.runtime.seam import ACCESSES, PRINTF, WINDOW_BYTES, WorkerSettings

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC


class Link(NamedTuple):
    """One process's end of what a worker and its parent share."""

    connection: Any
    lifeline: Any  # carries nothing; it closes when the parent dies, however it does
    window: mmap.mmap


def spawn(settings: WorkerSettings) -> tuple[subprocess.Popen[bytes], Link, IO[bytes]]:
    """The process, the parent's end, and the file that takes what the driver prints."""
    try:
        with ExitStack() as ours, ExitStack() as theirs:
            log = ours.enter_context(_anonymous_file())
            connection, lifeline = multiprocessing.Pipe(), multiprocessing.Pipe()
            for near, far in (connection, lifeline):
                ours.enter_context(near)
                theirs.enter_context(far)
            memory = theirs.enter_context(_anonymous_file())
            memory.write(bytes(WINDOW_BYTES))  # reserve the pages now, or a lack of room is a SIGBUS later
            memory.flush()
            link = Link(connection[0], lifeline[0], mmap.mmap(memory.fileno(), WINDOW_BYTES))
            handles = [connection[1].fileno(), lifeline[1].fileno(), _handle(memory)]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "vkkit.runtime.worker", *map(str, handles)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_environment(settings),
                **_inheriting(handles),
            )
            ours.pop_all()
    except OSError as error:
        raise SetupError(f"cannot start a process for the {settings.backend} back end: {error}") from None
    return process, link, log


def attach() -> Link:
    """The worker's end, from its command line."""
    connection, lifeline, memory = map(int, sys.argv[1:])
    return Link(_Connection(connection), _Connection(lifeline), mmap.mmap(_descriptor(memory), WINDOW_BYTES))


def _anonymous_file() -> IO[bytes]:
    """A file with no name. No crash leaves it behind, and the size of /dev/shm does not limit it."""
    # The C library's, because conda's Python is built without os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None
    descriptor = create(b"vkkit", _CLOSE_ON_EXEC) if create else -1
    return open(descriptor, "r+b") if descriptor >= 0 else tempfile.TemporaryFile()


def _environment(settings: WorkerSettings) -> dict[str, str]:
    environment = with_paths(finding_drivers(os.environ), "PYTHONPATH", [Path(__file__).parents[2]])
    environment |= settings.variables
    if settings.layer == PRINTF:
        environment |= {
            "VK_LAYER_PRINTF_ONLY_PRESET": "1",
            "VK_LAYER_PRINTF_BUFFER_SIZE": str(MOST_PRINTED_BYTES),
            "VK_LAYER_ENABLE_MESSAGE_LIMIT": "0",
        }
    if settings.layer == ACCESSES:
        environment["VK_LAYER_GPUAV_ENABLE"] = "1"  # the layer then checks each access that a shader makes
    return environment


# On both systems the worker leaves the notebook's process group, which gets every interrupt, even when idle.
if sys.platform == "win32":
    import msvcrt

    _Connection = multiprocessing.connection.PipeConnection

    def _handle(file: IO[bytes]) -> int:
        return msvcrt.get_osfhandle(file.fileno())

    def _descriptor(handle: int) -> int:
        return msvcrt.open_osfhandle(handle, os.O_RDWR)

    def _inheriting(handles: list[int]) -> dict[str, Any]:
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        return {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW,
        }

else:
    _Connection = multiprocessing.connection.Connection

    def _handle(file: IO[bytes]) -> int:
        return file.fileno()

    def _descriptor(handle: int) -> int:
        return handle

    def _inheriting(handles: list[int]) -> dict[str, Any]:
        return {"pass_fds": handles, "start_new_session": True}
