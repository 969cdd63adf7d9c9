"""Picking one of the devices that a driver API lists, in the same way for every back end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from vkkit.errors import SetupError
from vkkit.runtime.seam import HOW_TO_INSTALL

_KINDS = ("discrete", "integrated", "virtual", "other", "cpu")  # in order of preference


class NoSuchDevice(SetupError):
    """There are devices, but none with the name that was asked for."""


class Adapter(NamedTuple):
    name: str
    kind: str
    driver: str


def pick_adapter(
    adapters: Sequence[Adapter], wanted: str | None, unusable: Sequence[str] = ()
) -> tuple[int, list[str]]:
    """The index of the adapter to open, and a distinct name for each.

    `unusable` has a sentence on each device that is not among the adapters, for the errors.
    """
    if not adapters:
        raise SetupError(" ".join(["found no usable Vulkan device.", *unusable, HOW_TO_INSTALL]))
    names = []
    for i, adapter in enumerate(adapters):
        twins = sum(other.name == adapter.name for other in adapters[:i])
        names.append(f"{adapter.name} #{twins + 1}" if twins else adapter.name)

    def preference(i: int) -> tuple[object, ...]:
        name, kind, driver = adapters[i]
        # Among CPU drivers lavapipe comes first: SwiftShader has no 8-bit or 16-bit types.
        other_cpu = kind == "cpu" and "llvmpipe" not in name
        # Of two lavapipes, such as the system's and conda's, prefer the newer.
        age = [-int(number) for number in re.findall(r"\d+", driver)] if kind == "cpu" else []
        return names[i] != wanted, _KINDS.index(kind), other_cpu, age

    matches = [i for i, name in enumerate(names) if (wanted or "").lower() in name.lower()]
    if not matches:
        missing = f"no {'usable ' if unusable else ''}device has {wanted!r} in its name."
        raise NoSuchDevice(" ".join([missing, *unusable, f"There is: {'; '.join(names)}"]))
    return min(matches, key=preference), names
