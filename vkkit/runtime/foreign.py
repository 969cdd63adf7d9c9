"""Describing a Vulkan device that another program has opened, from what the layer in that program reports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.runtime.seam import DEVICE_KINDS
from vkkit.runtime.vulkan.requirements import feature_needs as feature_needs

_LEAST_BUFFER_BYTES = 1 << 30  # what Vulkan promises of maxMemoryAllocationSize


def foreign_device(
    name: str,
    device_type: int,
    driver: str,
    subgroups: Sequence[int],
    limits: Sequence[int],
    features: Iterable[str],
) -> DeviceInfo:
    """`subgroups` is the default, the least and the greatest size. `limits` is in the order of `Limits`."""
    default, least, greatest = subgroups
    return DeviceInfo(
        "vulkan",
        name,
        DEVICE_KINDS[device_type] if device_type < len(DEVICE_KINDS) else "other",
        driver,
        default,
        Limits(tuple(limits[:3]), tuple(limits[3:6]), *limits[6:], *[_LEAST_BUFFER_BYTES]),
        features=frozenset(features),
        subgroup_sizes=tuple(1 << n for n in range(8) if least <= 1 << n <= greatest),
    )


NO_DEVICE = foreign_device("", 0, "", (0, 0, 0), [0] * 15, ())  # of a program that opened none
