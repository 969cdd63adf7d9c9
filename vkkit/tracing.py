"""Recording where a call's time goes, in the Trace Event format that Perfetto opens."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vkkit.files import PathLike, write_atomically

MAX_EVENTS = 1_000_000
_recordings: dict[object, list[dict[str, Any]]] = {}


@contextmanager
def span(name: str, **details: Any) -> Iterator[dict[str, Any]]:
    """Yields the details, so that more can be added."""
    started = time.perf_counter()
    try:
        yield details
    finally:
        for events in list(_recordings.values()):
            if len(events) < MAX_EVENTS:
                where = {"pid": os.getpid(), "tid": threading.get_native_id()}
                when = {"ts": started * 1e6, "dur": (time.perf_counter() - started) * 1e6}
                events.append({"name": name, "ph": "X", **where, **when, "args": details})


@contextmanager
def trace(path: PathLike) -> Iterator[None]:
    """Write each compile, upload, dispatch and download inside the block to a file for ui.perfetto.dev."""
    token = object()
    _recordings[token] = []
    try:
        with span("vkkit"):
            yield
    finally:
        events = sorted(_recordings.pop(token), key=lambda event: event["ts"])
        write_atomically(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())
