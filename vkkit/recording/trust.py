"""Telling a command that this user has recorded from one that came in somebody else's file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence

from vkkit import cache

_SECTION = "commands"


def _key(command: Sequence[str], env: Mapping[str, str], folder: str) -> str:
    return hashlib.sha256(json.dumps([command, sorted(env.items()), folder]).encode()).hexdigest()


def remember_command(command: Sequence[str], env: Mapping[str, str], folder: str) -> None:
    cache.store(_SECTION, _key(command, env, folder), b"")


def was_recorded_here(command: Sequence[str], env: Mapping[str, str], folder: str) -> bool:
    return cache.load(_SECTION, _key(command, env, folder)) is not None
