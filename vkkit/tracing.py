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
_open_traces: dict[object, list[dict[str, Any]]] = {}  # the events of each


@contextmanager
def span(name: str, **details: Any) -> Iterator[dict[str, Any]]:
    """Add the time inside the block to each open trace. Yields `details`, so that more can be added."""
    started = time.perf_counter()
    try:
        yield details
    finally:
        for events in list(_open_traces.values()):
            if len(events) < MAX_EVENTS:
                where = {"pid": os.getpid(), "tid": threading.get_native_id()}
                when = {"ts": started * 1e6, "dur": (time.perf_counter() - started) * 1e6}
                events.append({"name": name, "ph": "X", **where, **when, "args": details})


@contextmanager
def trace(path: PathLike) -> Iterator[None]:
    """Record when each compile, upload, dispatch and download inside a `with` block ran, on any thread.

    Parameters
    ----------
    path : str or Path
        The JSON file to write when the block ends, even by an exception. Open it at ui.perfetto.dev.
        It holds the first million events.

    Returns
    -------
    context manager
        It records for the length of its `with` block, and gives no value.

    Raises
    ------
    FileError
        The file cannot be written.

    Examples
    --------
    >>> import json, pathlib
    >>> with vkkit.trace("trace.json"):
    ...     report = vkkit.check(kernel, case)
    >>> events = json.loads(pathlib.Path("trace.json").read_text())["traceEvents"]
    >>> "dispatch" in {event["name"] for event in events}
    True
    """
    token = object()
    _open_traces[token] = []
    try:
        with span("vkkit"):
            yield
    finally:
        events = sorted(_open_traces.pop(token), key=lambda event: event["ts"])
        write_atomically(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())
