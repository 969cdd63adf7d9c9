"""A compute pipeline with its layouts."""

from __future__ import annotations

import itertools
from typing import Any

from vkkit.errors import UnsupportedError
from vkkit.runtime.job import Program
from vkkit.runtime.vulkan.api import NULL, VK, Failure, array, ffi, struct, text
from vkkit.runtime.vulkan.gpu import Gpu
from vkkit.runtime.vulkan.requirements import require_support

DESCRIPTOR_TYPES = {
    "storage": VK.DESCRIPTOR_TYPE_STORAGE_BUFFER,
    "uniform": VK.DESCRIPTOR_TYPE_UNIFORM_BUFFER,
    "storage_image": VK.DESCRIPTOR_TYPE_STORAGE_IMAGE,
    "sampled_image": VK.DESCRIPTOR_TYPE_SAMPLED_IMAGE,
    "combined_image": VK.DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER,
    "sampler": VK.DESCRIPTOR_TYPE_SAMPLER,
    "storage_texel_buffer": VK.DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER,
    "uniform_texel_buffer": VK.DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER,
}
_ROBUST_IMAGES = {  # by the feature that allows each, best first
    "robustImageAccess2": VK.PIPELINE_ROBUSTNESS_IMAGE_BEHAVIOR_ROBUST_IMAGE_ACCESS_2,
    "robustImageAccess": VK.PIPELINE_ROBUSTNESS_IMAGE_BEHAVIOR_ROBUST_IMAGE_ACCESS,
}
_STATISTIC_FIELDS = ("b32", "i64", "u64", "f64")  # by VkPipelineExecutableStatisticFormatKHR


class VulkanPipeline:
    def __init__(self, gpu: Gpu, program: Program, keep_code: bool = False) -> None:
        require_support(program, gpu)
        self._gpu = gpu
        self.slots = program.slots
        self._has_statistics = "pipelineExecutableInfo" in gpu.features
        self._has_code = keep_code and self._has_statistics
        count = max((slot.set + 1 for slot in program.slots), default=0)
        self.set_layouts = [self._set_layout(number) for number in range(count)]
        pushed = struct("PushConstantRange", stageFlags=VK.SHADER_STAGE_COMPUTE_BIT, size=program.push_bytes)
        self.layout = gpu.vk.create(
            "PipelineLayout",
            gpu.device,
            setLayoutCount=count,
            pSetLayouts=array("VkDescriptorSetLayout", self.set_layouts),
            pushConstantRangeCount=int(program.push_bytes > 0),
            pPushConstantRanges=pushed,
        )
        self.handle = 0
        try:
            self.handle = self._compile(program)
        except Failure as error:
            self.destroy()
            raise UnsupportedError(f"the driver of {gpu.info.name} refused the shader: {error}") from None

    def _set_layout(self, number: int) -> Any:
        bindings = [
            struct(
                "DescriptorSetLayoutBinding",
                binding=slot.binding,
                descriptorType=DESCRIPTOR_TYPES[slot.kind],
                descriptorCount=slot.descriptors,
                stageFlags=VK.SHADER_STAGE_COMPUTE_BIT,
            )
            for slot in self.slots
            if slot.set == number
        ]
        listed = array("VkDescriptorSetLayoutBinding", bindings)
        return self._gpu.vk.create(
            "DescriptorSetLayout", self._gpu.device, bindingCount=len(bindings), pBindings=listed
        )

    def _compile(self, program: Program) -> Any:
        vk, device = self._gpu.vk, self._gpu.device
        code = ffi.from_buffer("uint32_t[]", program.spirv)
        module = vk.create("ShaderModule", device, codeSize=len(program.spirv), pCode=code)
        size = program.subgroup_size
        stage = struct(
            "PipelineShaderStageCreateInfo",
            pNext=struct("PipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=size)
            if size
            else NULL,
            flags=VK.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT * program.full_subgroups,
            stage=VK.SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=ffi.new("char[]", program.entry_point.encode()),
            pSpecializationInfo=_specialization(program),
        )
        description = struct(
            "ComputePipelineCreateInfo",
            pNext=self._robustness(program),
            flags=VK.PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR * self._has_statistics
            | VK.PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR * self._has_code,
            stage=stage,
            layout=self.layout,
        )
        handle = ffi.new("VkPipeline*")
        try:
            vk.CreateComputePipelines(device, 0, 1, description, NULL, handle)
        finally:
            vk.DestroyShaderModule(device, module, NULL)
        return handle[0]

    def _robustness(self, program: Program) -> Any:
        """The pNext that asks for robust access. Without pipelineRobustness, the whole device has it on."""
        features = self._gpu.features
        if not program.robust or "pipelineRobustness" not in features:
            return NULL
        behaviour = (
            VK.PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_2
            if "robustBufferAccess2" in features
            else VK.PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS
        )
        images = next((value for feature, value in _ROBUST_IMAGES.items() if feature in features), 0)
        return struct(
            "PipelineRobustnessCreateInfo", storageBuffers=behaviour, uniformBuffers=behaviour, images=images
        )

    def statistics(self) -> dict[str, float]:
        if not self._has_statistics:
            return {}
        which = struct("PipelineExecutableInfoKHR", pipeline=self.handle)
        listed = self._gpu.vk.enumerate(
            "GetPipelineExecutableStatisticsKHR", "PipelineExecutableStatisticKHR", self._gpu.device, which
        )
        named = {text(found.name): getattr(found.value, _STATISTIC_FIELDS[found.format]) for found in listed}
        if "Local Memory Size" in named:  # NVIDIA's has 2^36 added; the low 32 bits are the bytes
            named["Local Memory Size"] = int(named["Local Memory Size"]) & 0xFFFFFFFF
        return named

    def machine_code(self) -> str:
        """The last of the driver's representations of the shader, which is the one nearest the hardware."""
        if not self._has_code:
            return ""
        vk, command = self._gpu.vk, "GetPipelineExecutableInternalRepresentationsKHR"
        which = self._gpu.device, struct("PipelineExecutableInfoKHR", pipeline=self.handle)
        listed = vk.enumerate(command, "PipelineExecutableInternalRepresentationKHR", *which)
        texts = [ffi.new("char[]", found.dataSize + 1) for found in listed]
        for found, room in zip(listed, texts, strict=True):
            found.pData = room
        getattr(vk, command)(*which, ffi.new("uint32_t*", len(listed)), listed)
        return text(texts[-1]) if texts else ""

    def destroy(self) -> None:
        vk, device = self._gpu.vk, self._gpu.device
        vk.DestroyPipeline(device, self.handle, NULL)
        vk.DestroyPipelineLayout(device, self.layout, NULL)
        for layout in self.set_layouts:
            vk.DestroyDescriptorSetLayout(device, layout, NULL)


def _specialization(program: Program) -> Any:
    offsets = itertools.accumulate((len(value) for _, value in program.constants), initial=0)
    entries = [
        struct("SpecializationMapEntry", constantID=number, offset=offset, size=len(value))
        for (number, value), offset in zip(program.constants, offsets, strict=False)
    ]
    data = b"".join(value for _, value in program.constants)
    return struct(
        "SpecializationInfo",
        mapEntryCount=len(entries),
        pMapEntries=array("VkSpecializationMapEntry", entries),
        dataSize=len(data),
        pData=ffi.new("char[]", data),
    )
