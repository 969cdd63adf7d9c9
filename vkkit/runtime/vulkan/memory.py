"""A Vulkan buffer with memory of its own."""

from __future__ import annotations

from typing import Any

from vkkit.runtime.seam import OutOfMemory
from vkkit.runtime.vulkan.api import NULL, VK, ffi, struct
from vkkit.runtime.vulkan.gpu import Gpu

_LOCAL = VK.MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_VISIBLE = VK.MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK.MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = VK.MEMORY_PROPERTY_HOST_CACHED_BIT

# Memory properties, best first. Reading uncached memory from the host is slower than a staged copy.
DEVICE = (_LOCAL,)
UNIFIED = (_LOCAL | _VISIBLE | _CACHED, _LOCAL)
STAGING = (_VISIBLE | _CACHED, _VISIBLE)

_USAGE = (
    VK.BUFFER_USAGE_STORAGE_BUFFER_BIT
    | VK.BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | VK.BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT
    | VK.BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    | VK.BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | VK.BUFFER_USAGE_TRANSFER_SRC_BIT
    | VK.BUFFER_USAGE_TRANSFER_DST_BIT
)


def allocate_memory(
    gpu: Gpu, needs: Any, preferences: tuple[int, ...], addressable: bool = False
) -> tuple[Any, int]:
    """Memory for these VkMemoryRequirements, and the first of `preferences` that it could have."""
    index, properties = next(
        (index, wanted)
        for wanted in preferences
        for index in range(gpu.memory.memoryTypeCount)
        if needs.memoryTypeBits >> index & 1
        and gpu.memory.memoryTypes[index].propertyFlags & wanted == wanted
    )
    flags = struct("MemoryAllocateFlagsInfo", flags=VK.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT * addressable)
    request = struct("MemoryAllocateInfo", pNext=flags, allocationSize=needs.size, memoryTypeIndex=index)
    memory = ffi.new("VkDeviceMemory*")
    gpu.vk.AllocateMemory(gpu.device, request, NULL, memory)
    return memory[0], properties


class Allocation:
    mapped: memoryview | None = None
    address = 0

    def __init__(self, gpu: Gpu, size: int, preferences: tuple[int, ...]) -> None:
        vk, device = gpu.vk, gpu.device
        self._gpu = gpu
        addressable = "bufferDeviceAddress" in gpu.features
        usage = _USAGE | (VK.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT if addressable else 0)
        self.buffer: Any = vk.create("Buffer", device, size=size, usage=usage)
        needs = struct("MemoryRequirements")
        vk.GetBufferMemoryRequirements(device, self.buffer, needs)
        try:
            self._memory, properties = allocate_memory(gpu, needs, preferences, addressable)
        except OutOfMemory:
            vk.DestroyBuffer(device, self.buffer, NULL)
            raise
        vk.BindBufferMemory(device, self.buffer, self._memory, 0)
        if addressable:
            self.address = vk.GetBufferDeviceAddress(
                device, struct("BufferDeviceAddressInfo", buffer=self.buffer)
            )
        if properties & _VISIBLE:
            pointer = ffi.new("void**")
            vk.MapMemory(device, self._memory, 0, size, 0, pointer)
            self.mapped = memoryview(ffi.buffer(pointer[0], size))

    def destroy(self) -> None:
        self._gpu.vk.DestroyBuffer(self._gpu.device, self.buffer, NULL)
        self._gpu.vk.FreeMemory(self._gpu.device, self._memory, NULL)
