"""Keeping a forked child from inheriting a lock that another thread holds, which it could never take."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_delaying: list[int] = []  # a thread's id for each `delaying_forks` block that is open


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Make a fork in another thread wait until the block ends. Any number of threads may be in one at once.

    It is for short work under a lock of the whole process, whether the lock is ours or a library's.
    """
    thread = threading.get_ident()
    with _changed:
        _delaying.append(thread)
    try:
        yield
    finally:
        with _changed:
            _delaying.remove(thread)
            _changed.notify_all()


def _before_fork() -> None:
    """Wait for the other threads' blocks to end, and keep new ones from starting."""
    _changed.acquire()
    _changed.wait_for(lambda: set(_delaying) <= {threading.get_ident()})


def _after_fork_in_parent() -> None:
    _changed.release()


def _after_fork_in_child() -> None:
    global _changed
    _changed = threading.Condition()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """Before Python 3.12, a `cached_property` computes its value under one lock for all instances."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("vkkit.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, functools.cached_property):
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
