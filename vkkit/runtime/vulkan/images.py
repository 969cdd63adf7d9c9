"""Vulkan's images, texel-buffer views and samplers, and what a device can do with each format."""

from __future__ import annotations

from typing import Any

from vkkit.runtime.image_support import SAMPLED, STORAGE
from vkkit.runtime.job import ImageDescriptor
from vkkit.runtime.seam import OutOfMemory
from vkkit.runtime.vulkan.api import NULL, VK, struct
from vkkit.runtime.vulkan.gpu import Gpu
from vkkit.runtime.vulkan.memory import DEVICE, allocate_memory
from vkkit.spirv.image_formats import IMAGE_FORMATS
from vkkit.spirv.samplers import ADDRESS_MODES, BORDERS, FILTERS, Sampler

_USAGES = {SAMPLED: VK.IMAGE_USAGE_SAMPLED_BIT, STORAGE: VK.IMAGE_USAGE_STORAGE_BIT}
_COPIES = VK.IMAGE_USAGE_TRANSFER_SRC_BIT | VK.IMAGE_USAGE_TRANSFER_DST_BIT
_COLOR = VK.IMAGE_ASPECT_COLOR_BIT
LAYOUT = VK.IMAGE_LAYOUT_GENERAL  # it serves every use, so no step of a chain needs a transition


class VulkanImage:
    """An image with optimal tiling, its memory and its view."""

    def __init__(self, gpu: Gpu, described: ImageDescriptor) -> None:
        vk, device = gpu.vk, gpu.device
        self._gpu, self._offset, self._is_laid_out = gpu, described.offset, False
        axes = int(described.dim[0])
        width, height, depth = [*described.texels[:axes], 1, 1][:3]
        self._extent = struct("Extent3D", width=width, height=height, depth=depth)
        self._layers = described.texels[axes] if described.arrayed else 1
        offered = (gpu.info.image_formats or {})[described.format]
        self.handle: Any = vk.create(
            "Image",
            device,
            imageType=getattr(VK, f"IMAGE_TYPE_{axes}D"),
            format=IMAGE_FORMATS[described.format].vulkan,
            extent=self._extent,
            mipLevels=1,
            arrayLayers=self._layers,
            samples=1,
            usage=_COPIES | sum(bit for use, bit in _USAGES.items() if use in offered),
        )
        needs = struct("MemoryRequirements")
        vk.GetImageMemoryRequirements(device, self.handle, needs)
        try:
            self._memory, _ = allocate_memory(gpu, needs, DEVICE)
        except OutOfMemory:
            vk.DestroyImage(device, self.handle, NULL)
            raise
        vk.BindImageMemory(device, self.handle, self._memory, 0)
        self._whole = struct(
            "ImageSubresourceRange", aspectMask=_COLOR, levelCount=1, layerCount=self._layers
        )
        self.view: Any = vk.create(
            "ImageView",
            device,
            image=self.handle,
            viewType=getattr(VK, f"IMAGE_VIEW_TYPE_{axes}D{'_ARRAY' * described.arrayed}"),
            format=IMAGE_FORMATS[described.format].vulkan,
            subresourceRange=self._whole,
        )

    def record_copy(self, cmd: Any, buffer: Any, to_image: bool) -> None:
        """Record a copy from the image's range of `buffer`, or to it."""
        vk = self._gpu.vk
        if not self._is_laid_out:
            self._is_laid_out = True
            transition = struct(
                "ImageMemoryBarrier",
                dstAccessMask=VK.ACCESS_TRANSFER_WRITE_BIT,
                newLayout=LAYOUT,
                image=self.handle,
                subresourceRange=self._whole,
            )
            stages = VK.PIPELINE_STAGE_TOP_OF_PIPE_BIT, VK.PIPELINE_STAGE_TRANSFER_BIT
            vk.CmdPipelineBarrier(cmd, *stages, 0, 0, NULL, 0, NULL, 1, transition)
        region = struct(
            "BufferImageCopy",
            bufferOffset=self._offset,
            imageSubresource=struct("ImageSubresourceLayers", aspectMask=_COLOR, layerCount=self._layers),
            imageExtent=self._extent,
        )
        if to_image:
            vk.CmdCopyBufferToImage(cmd, buffer, self.handle, LAYOUT, 1, region)
        else:
            vk.CmdCopyImageToBuffer(cmd, self.handle, LAYOUT, buffer, 1, region)

    def destroy(self) -> None:
        vk, device = self._gpu.vk, self._gpu.device
        vk.DestroyImageView(device, self.view, NULL)
        vk.DestroyImage(device, self.handle, NULL)
        vk.FreeMemory(device, self._memory, NULL)


def create_sampler(gpu: Gpu, sampler: Sampler, integer: bool) -> Any:
    """`integer` says that its images hold integers, which take a border colour of their own."""
    u, v, w = map(ADDRESS_MODES.index, sampler.address)
    return gpu.vk.create(
        "Sampler",
        gpu.device,
        magFilter=FILTERS.index(sampler.filter),
        minFilter=FILTERS.index(sampler.filter),
        addressModeU=u,
        addressModeV=v,
        addressModeW=w,
        borderColor=2 * BORDERS.index(sampler.border) + integer,
        unnormalizedCoordinates=not sampler.normalized,
    )
