"""The workers that one device has started."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from dataclasses import replace
from typing import Any

from vkkit.errors import SetupError
from vkkit.runtime.backends import AUTO, BACKENDS
from vkkit.runtime.seam import WorkerSettings
from vkkit.runtime.session import Session


class Pool:
    """A session for each back end and its settings, started when it is first needed."""

    def __init__(self, name: str | None, whole_name: bool = False, staged: bool = False) -> None:
        # `name` is the part of a name that the user gave, until a driver has given the whole name.
        self.name, self.whole_name = name, whole_name
        self.absent: dict[str, SetupError] = {}  # the back ends that "auto" could not start
        self._template = WorkerSettings(AUTO, staged=staged)
        self.forget_sessions()
        _pools.add(self)

    def forget_sessions(self) -> None:
        """Start with no sessions and a free lock, as a forked child must: its parent's threads are gone."""
        self._sessions: dict[WorkerSettings, Session] = {}
        self._lock = threading.RLock()

    @property
    def sessions(self) -> list[Session]:
        return list(self._sessions.values())

    def session(self, backend: str, **settings: Any) -> Session:
        """The back end's session, started if need be. `settings` are further fields of WorkerSettings."""
        key = replace(self._template, backend=backend, **settings)
        with self._lock:
            if key not in self._sessions or self._sessions[key].abandoned:
                self._sessions[key] = made = Session(replace(key, name=self.name))
                if not self.name and made.info.kind == "cpu" and made.worker.unusable:
                    passed_over = " ".join(made.worker.unusable)
                    warnings.warn(f"{passed_over} Shaders run on the CPU, on {made.info.name}.", stacklevel=2)
                if BACKENDS[backend].driver:  # every other back end must open this same device
                    self.name, self.whole_name = made.info.name, True
            return self._sessions[key]

    def close(self) -> None:
        for session in self.sessions:
            session.worker.stop()
            if session.lock.acquire(blocking=False):  # or else the thread that holds it cleans up
                session.worker.end()
                session.lock.release()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def _forget_inherited_sessions() -> None:
    for pool in list(_pools):
        pool.forget_sessions()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited_sessions)
