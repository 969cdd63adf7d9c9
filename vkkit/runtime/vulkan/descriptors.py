"""The descriptor sets of one submission."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from vkkit.runtime.job import BufferDescriptor, Descriptor, Slot
from vkkit.runtime.mirrors import Mirrors
from vkkit.runtime.seam import Launch
from vkkit.runtime.vulkan.api import NULL, array, ffi, struct
from vkkit.runtime.vulkan.gpu import Gpu
from vkkit.runtime.vulkan.images import LAYOUT, VulkanImage, create_sampler
from vkkit.runtime.vulkan.memory import Allocation
from vkkit.runtime.vulkan.pipeline import DESCRIPTOR_TYPES, VulkanPipeline
from vkkit.spirv.image_formats import IMAGE_FORMATS
from vkkit.spirv.samplers import Sampler


class DescriptorWriter:
    """Makes sets, and the samplers and buffer views in them. `cleanup` destroys all of these."""

    def __init__(
        self, gpu: Gpu, buffers: Mapping[int, Allocation], images: Mirrors[VulkanImage], cleanup: ExitStack
    ) -> None:
        self._gpu, self._buffers, self._images, self._cleanup = gpu, buffers, images, cleanup
        self._samplers: dict[tuple[Sampler, bool], Any] = {}

    def sets(self, pipelines: Mapping[Launch, VulkanPipeline]) -> dict[Launch, Any]:
        """For each launch, the array of its sets."""
        if not pipelines:
            return {}
        vk, device = self._gpu.vk, self._gpu.device
        counts: Counter[str] = Counter()
        for slot in (slot for pipeline in pipelines.values() for slot in pipeline.slots):
            counts[slot.kind] += slot.descriptors
        sizes = [
            struct("DescriptorPoolSize", type=DESCRIPTOR_TYPES[kind], descriptorCount=count)
            for kind, count in counts.items()
        ]
        pool = vk.create(
            "DescriptorPool",
            device,
            maxSets=sum(len(pipeline.set_layouts) for pipeline in pipelines.values()),
            poolSizeCount=len(sizes),
            pPoolSizes=array("VkDescriptorPoolSize", sizes),
        )
        self._cleanup.callback(vk.DestroyDescriptorPool, device, pool, NULL)
        return {launch: self._written(launch, pipeline, pool) for launch, pipeline in pipelines.items()}

    def _written(self, launch: Launch, pipeline: VulkanPipeline, pool: Any) -> Any:
        vk, device = self._gpu.vk, self._gpu.device
        layouts = array("VkDescriptorSetLayout", pipeline.set_layouts)
        sets = ffi.new("VkDescriptorSet[]", len(layouts))
        request = struct(
            "DescriptorSetAllocateInfo",
            descriptorPool=pool,
            descriptorSetCount=len(layouts),
            pSetLayouts=layouts,
        )
        vk.AllocateDescriptorSets(device, request, sets)
        integers = {slot[:2] for slot in pipeline.slots if slot.image and slot.image.numeric != "float"}
        writes = [
            struct(
                "WriteDescriptorSet",
                dstSet=sets[slot.set],
                dstBinding=slot.binding,
                dstArrayElement=element,
                descriptorCount=1,
                descriptorType=DESCRIPTOR_TYPES[slot.kind],
                **self._resource(slot, descriptor, integers),
            )
            for slot, descriptors in zip(pipeline.slots, launch.bindings, strict=True)
            for element, descriptor in enumerate(descriptors)
        ]
        vk.UpdateDescriptorSets(device, len(writes), array("VkWriteDescriptorSet", writes), 0, NULL)
        return sets

    def _resource(self, slot: Slot, descriptor: Descriptor, integers: set[tuple[int, int]]) -> dict[str, Any]:
        """The member of VkWriteDescriptorSet that holds a descriptor. `integers` are places of images."""
        integer = not integers.isdisjoint((slot[:2], *slot.samples))
        if isinstance(descriptor, Sampler):
            return {"pImageInfo": struct("DescriptorImageInfo", sampler=self._sampler(descriptor, integer))}
        part = {"buffer": self._buffers[descriptor.buffer].buffer, "offset": descriptor.offset}
        if isinstance(descriptor, BufferDescriptor):
            return {"pBufferInfo": struct("DescriptorBufferInfo", **part, range=descriptor.size)}
        if descriptor.dim == "buffer":
            vk, device, number = self._gpu.vk, self._gpu.device, IMAGE_FORMATS[descriptor.format].vulkan
            view = vk.create("BufferView", device, **part, range=descriptor.size, format=number)
            self._cleanup.callback(vk.DestroyBufferView, device, view, NULL)
            return {"pTexelBufferView": array("VkBufferView", [view])}
        sampler = self._sampler(descriptor.sampler, integer) if descriptor.sampler else 0
        view = self._images[descriptor].view
        return {
            "pImageInfo": struct("DescriptorImageInfo", sampler=sampler, imageView=view, imageLayout=LAYOUT)
        }

    def _sampler(self, sampler: Sampler, integer: bool) -> Any:
        if (sampler, integer) not in self._samplers:
            self._samplers[sampler, integer] = made = create_sampler(self._gpu, sampler, integer)
            self._cleanup.callback(self._gpu.vk.DestroySampler, self._gpu.device, made, NULL)
        return self._samplers[sampler, integer]
