"""The process that holds a driver. It calls a back end's methods as its parent asks."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import sys
import threading
import traceback
from typing import Any

from vkkit.errors import Error
from vkkit.native import find_library
from vkkit.runtime.backends import BACKENDS, IMPLEMENTATIONS
from vkkit.runtime.seam import DeviceLost, WorkerSettings
from vkkit.runtime.spawn import attach


def _open(settings: WorkerSettings) -> Any:
    """Import only the back end that is asked for, since each takes a while to load."""
    if BACKENDS[settings.backend].driver:
        find_library("vulkan", "vulkan-1")  # loads it; wgpu asks for it by name, and must get the same one
    return pkgutil.resolve_name(IMPLEMENTATIONS[settings.backend])(settings)


def _end_with_parent(lifeline: Any) -> None:
    """Exit when the parent dies. This needs a thread of its own, since a dispatch may hang."""
    with contextlib.suppress(OSError):
        lifeline.poll(None)
    os._exit(0)


def serve(connection: Any, window: memoryview) -> None:
    backend: Any = None
    while True:
        method, arguments = connection.recv()
        answer: object
        try:
            if method == "open":
                backend = _open(*arguments)
                answer = backend.info, backend.names, backend.unusable
            elif method in ("read", "write"):
                handle, offset, size = arguments
                answer = getattr(backend, method)(handle, offset, window[:size])
            else:
                answer = getattr(backend, method)(*arguments)
        except Error as error:
            answer = error
        except Exception:
            answer = DeviceLost(traceback.format_exc())
        messages = backend.messages if backend else []
        connection.send((answer, messages))
        messages.clear()


def main() -> None:
    link = attach()
    threading.Thread(target=_end_with_parent, args=(link.lifeline,), daemon=True).start()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash leaves no core beside the notebook
    try:
        serve(link.connection, memoryview(link.window))
    except (EOFError, ConnectionError):
        os._exit(0)


if __name__ == "__main__":
    main()
