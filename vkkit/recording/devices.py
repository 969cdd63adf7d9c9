"""A device that the program has opened, as the layer describes it."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from vkkit.recording import wire
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.foreign import foreign_device

_EXTENSION_PROPERTIES = struct.Struct("256sI")
# In the order of their bits in VkSubgroupFeatureFlags.
_SUBGROUP_OPERATIONS = "BASIC VOTE ARITHMETIC BALLOT SHUFFLE SHUFFLE_RELATIVE CLUSTERED QUAD".split()  # noqa: SIM905
# In the order of VkPhysicalDeviceVulkan12Properties.
_FLOAT_CONTROLS = [
    f"shader{mode}Float{width}"
    for mode in (
        "SignedZeroInfNanPreserve",
        "DenormPreserve",
        "DenormFlushToZero",
        "RoundingModeRTE",
        "RoundingModeRTZ",
    )
    for width in (16, 32, 64)
]


@dataclass
class OpenedDevice:
    """`info.features` has the versions, extensions and properties that the device offers, but no features."""

    info: DeviceInfo
    nanoseconds_per_tick: float
    robust: bool = False
    robust_images: bool = False
    asked: tuple[str, ...] = ()  # the features that the layer was told to add
    granted: frozenset[str] = frozenset()


def described_device(parts: list[bytes]) -> OpenedDevice:
    """The device in a DEVICE message."""
    version, kind, driver_version, subgroup, operations, least, greatest = wire.numbers(parts[0])
    features = [f"VK_VERSION_1_{minor}" for minor in range((version >> 12 & 0x3FF) + 1)]
    features += [
        wire.text(name.partition(b"\0")[0]) for name, _ in _EXTENSION_PROPERTIES.iter_unpack(parts[6])
    ]
    features += [
        f"VK_SUBGROUP_FEATURE_{name}_BIT"
        for i, name in enumerate(_SUBGROUP_OPERATIONS)
        if operations >> i & 1
    ]
    features += [
        name for name, has in zip(_FLOAT_CONTROLS, memoryview(parts[7]).cast("I"), strict=True) if has
    ]
    # A program for a version of Vulkan before 1.2 cannot ask for the driver's name.
    driver = f"{wire.text(parts[4])} {wire.text(parts[5])}".strip() or f"driver {driver_version:#x}"
    subgroups = subgroup, least, greatest
    info = foreign_device(wire.text(parts[3]), kind, driver, subgroups, wire.numbers(parts[1]), features)
    return OpenedDevice(info, struct.unpack("<f", parts[2])[0])
