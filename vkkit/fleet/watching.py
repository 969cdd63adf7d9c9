"""Running a function that may never return."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")
TICK_SECONDS = 0.1


def in_background(function: Callable[[], T]) -> Future[T]:
    """Start it in a thread. An executor's threads would not do, since Python waits for them at exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="vkkit-fleet", daemon=True).start()
    return future


def watched(future: Future[T], watch: Callable[[], object]) -> T:
    """Wait for the result, and call `watch` at every tick. That ends the wait by raising."""
    while not wait([future], TICK_SECONDS).done:
        watch()
    return future.result()
