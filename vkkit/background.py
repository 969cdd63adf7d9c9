"""Work that nobody asked for. One piece runs at a time in the whole process, and gives way to all other."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_HALT_SECONDS = 0.02  # between the calls of `halt`, since the work may start a process after the first
_PATIENCE_SECONDS = 5.0  # for a family's `make`, which cannot be stopped and may never return


class Background:
    """`work` gets an event that is set when it must end. `halt` is then called until it has."""

    def __init__(self, work: Callable[[threading.Event], None], halt: Callable[[], None]) -> None:
        self._cancelled, self._halt = threading.Event(), halt
        self._worker = threading.Thread(
            target=work, args=[self._cancelled], name="vkkit-unasked", daemon=True
        )
        self._overseer = threading.Thread(target=self._oversee, name="vkkit-overseer", daemon=True)

    @property
    def running(self) -> bool:
        return self._overseer.is_alive()

    def start(self, after: float) -> bool:
        """Start, if nothing else runs and nothing has claimed the machine for so many seconds."""
        with _claims.lock:
            busy = _claims.count or (_claims.background and _claims.background.running)
            if busy or time.monotonic() < _claims.ended + after:
                return False
            _claims.background = self
            self._overseer.start()
            return True

    def cancel(self, wait: bool = False) -> None:
        self._cancelled.set()
        if wait and self.running and threading.current_thread() is not self._worker:
            self._overseer.join(_PATIENCE_SECONDS)

    def _oversee(self) -> None:
        self._worker.start()
        while self._worker.is_alive():
            if self._cancelled.wait(0.1):
                self._halt()
                self._worker.join(_HALT_SECONDS)


class _Claims:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count, self.ended = 0, 0.0  # how many are open, and when the last was closed
        self.background: Background | None = None


_claims = _Claims()


@contextmanager
def claiming(wait: bool) -> Iterator[None]:
    """End any background work, and start none inside the block. With `wait`, enter only once it has ended."""
    claims = _claims
    with claims.lock:
        claims.count += 1
    try:
        if claims.background:
            claims.background.cancel(wait)
        yield
    finally:
        with claims.lock:
            claims.count, claims.ended = claims.count - 1, time.monotonic()


def _forget_inherited_claims() -> None:
    global _claims
    _claims = _Claims()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited_claims)
