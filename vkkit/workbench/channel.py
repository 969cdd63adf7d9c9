"""Messages to the browser: changes to the state that it shows, and answers to its requests."""

from __future__ import annotations

import dataclasses
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def jsonable(value: Any) -> Any:
    """The value in types that JSON has. NaN and infinity become null."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if isinstance(value, np.generic):
        return jsonable(value.item())
    if isinstance(value, Mapping):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if dataclasses.is_dataclass(value):
        return jsonable(vars(value))
    return value


class Channel:
    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self.state: dict[str, Any] = {}  # replaced and never changed, so any thread may read it

    def publish(self, **parts: Any) -> None:
        """Set named parts of the state, and send those that have changed."""
        with self._lock:
            plain = jsonable(parts)
            changed = {name: part for name, part in plain.items() if self.state.get(name, ...) != part}
            if changed:
                self.state = self.state | changed
                self._send({"patch": changed})

    def inner(self, key: int) -> Channel:
        """A channel with a state of its own, whose messages travel inside this one's."""
        return Channel(lambda message: self._send({"inner": key, "message": message}))

    def send_state(self) -> None:
        """Send the whole state, for a page that has just loaded and may have missed a change."""
        with self._lock:
            self._send({"patch": self.state})

    def answer(self, request: str, value: Any = None, error: str | None = None) -> None:
        message = {"request": request, "value": jsonable(value), "error": error}
        with self._lock:
            self._send(message)
