"""The process that holds a driver. It calls a back end's methods as its parent asks."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from vkkit.errors import Error
from vkkit.native import find_library
from vkkit.runtime.seam import WINDOW_BYTES, Backend, DeviceLost, Settings


def _open(settings: Settings) -> Backend:
    if settings.backend == "sim":
        from vkkit.runtime.sim.backend import SimBackend

        return SimBackend()
    if settings.layer == "validate":
        os.environ["VK_LAYER_GPUAV_ENABLE"] = "1"  # the layer then checks each access that a shader makes
    if loader := find_library("vulkan", "vulkan-1"):
        ctypes.CDLL(loader)  # wgpu asks for it by name, and must get the same one
    if settings.backend == "wgpu":
        from vkkit.runtime.webgpu.backend import WgpuBackend

        return WgpuBackend(settings)
    from vkkit.runtime.vulkan.backend import VulkanBackend

    return VulkanBackend(settings)


def _end_with_parent() -> None:
    """Standard input closes when the parent dies, however it does, and even while a dispatch hangs."""
    os.read(0, 1)
    os._exit(0)


def serve(connection: Connection, window: memoryview) -> None:
    backend: Any = None
    while True:
        method, arguments = connection.recv()
        answer: object
        try:
            if method == "open":
                backend = _open(*arguments)
                answer = backend.info, backend.names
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
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(
            resource.RLIMIT_CORE, (0, 0)
        )  # a driver's crash leaves no core beside the notebook
    connection, memory = map(int, sys.argv[1:])
    try:
        serve(Connection(connection), memoryview(mmap.mmap(memory, WINDOW_BYTES)))
    except (EOFError, ConnectionError):
        os._exit(0)


if __name__ == "__main__":
    main()
