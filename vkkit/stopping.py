"""Stopping a verb from another thread between two of its calls to a driver, so that its worker lives on."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from vkkit.errors import StoppedError

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


@contextmanager
def stopping_when(event: threading.Event) -> Iterator[None]:
    """Once the event is set, a verb that this thread runs inside the block raises StoppedError."""
    token = _stop.set(event)
    try:
        yield
    finally:
        _stop.reset(token)


def raise_if_stopped() -> None:
    if (event := _stop.get()) and event.is_set():
        raise StoppedError("stopped")
