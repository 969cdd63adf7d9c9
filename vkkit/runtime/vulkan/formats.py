"""What a Vulkan device can do with each image format."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from vkkit.runtime import image_support as use
from vkkit.runtime.vulkan.api import VK, Commands, chain, struct
from vkkit.spirv.image_formats import IMAGE_FORMATS

_COPIES = VK.FORMAT_FEATURE_2_TRANSFER_SRC_BIT | VK.FORMAT_FEATURE_2_TRANSFER_DST_BIT
_OF_IMAGES = {
    use.SAMPLED: VK.FORMAT_FEATURE_2_SAMPLED_IMAGE_BIT | _COPIES,
    use.STORAGE: VK.FORMAT_FEATURE_2_STORAGE_IMAGE_BIT | _COPIES,
    use.LINEAR: VK.FORMAT_FEATURE_2_SAMPLED_IMAGE_FILTER_LINEAR_BIT,
    use.IMAGE_ATOMICS: VK.FORMAT_FEATURE_2_STORAGE_IMAGE_ATOMIC_BIT,
    use.UNDECLARED_READS: VK.FORMAT_FEATURE_2_STORAGE_READ_WITHOUT_FORMAT_BIT,
    use.UNDECLARED_WRITES: VK.FORMAT_FEATURE_2_STORAGE_WRITE_WITHOUT_FORMAT_BIT,
}
_OF_BUFFERS = {
    use.UNIFORM_TEXELS: VK.FORMAT_FEATURE_2_UNIFORM_TEXEL_BUFFER_BIT,
    use.STORAGE_TEXELS: VK.FORMAT_FEATURE_2_STORAGE_TEXEL_BUFFER_BIT,
    use.TEXEL_ATOMICS: VK.FORMAT_FEATURE_2_STORAGE_TEXEL_BUFFER_ATOMIC_BIT,
}
# Before Vulkan 1.3 a device tells these for all formats at once.
_BY_FEATURE = {
    use.UNDECLARED_READS: "shaderStorageImageReadWithoutFormat",
    use.UNDECLARED_WRITES: "shaderStorageImageWriteWithoutFormat",
}


def offered_formats(vk: Commands, physical: Any, features: Collection[str]) -> dict[str, frozenset[str]]:
    """For `DeviceInfo.image_formats`."""
    by_format = "VK_VERSION_1_3" in features
    everywhere = [] if by_format else [name for name, feature in _BY_FEATURE.items() if feature in features]
    offered = {}
    for one in IMAGE_FORMATS.values():
        older, newer = struct("FormatProperties2"), struct("FormatProperties3")
        vk.GetPhysicalDeviceFormatProperties2(
            physical, one.vulkan, chain(older, newer) if by_format else older
        )
        found = newer if by_format else older.formatProperties
        uses = [name for name, bits in _OF_IMAGES.items() if found.optimalTilingFeatures & bits == bits]
        uses += [name for name, bits in _OF_BUFFERS.items() if found.bufferFeatures & bits]
        offered[one.name] = frozenset(uses + everywhere)
    return offered
