"""Write the files under vkkit/**/generated/ from Khronos data: `./dev run python tools/generate_bindings.py`.

Vulkan comes from the registry in the `vulkan-object` package, SPIR-V from the header that glslang installs.
To call another Vulkan command or enable another extension, add it below and run this again.
"""

import io
import json
import re
import sys
from pathlib import Path

import cffi
import vulkan_object
from vulkan_header import Header

PACKAGE = Path(__file__).resolve().parent.parent / "vkkit"

COMMANDS = """
    AllocateCommandBuffers AllocateDescriptorSets AllocateMemory BeginCommandBuffer BindBufferMemory
    CmdBindDescriptorSets CmdBindPipeline CmdCopyBuffer CmdDispatch CmdDispatchIndirect CmdFillBuffer
    CmdPipelineBarrier
    CmdPushConstants CmdResetQueryPool CmdWriteTimestamp CreateBuffer CreateCommandPool
    CreateComputePipelines CreateDebugUtilsMessengerEXT CreateDescriptorPool CreateDescriptorSetLayout
    CreateDevice CreateInstance CreatePipelineLayout CreateQueryPool CreateShaderModule DestroyBuffer
    DestroyDescriptorPool DestroyDescriptorSetLayout DestroyPipeline DestroyPipelineLayout DestroyQueryPool
    DestroyShaderModule EndCommandBuffer EnumerateDeviceExtensionProperties
    EnumerateInstanceExtensionProperties
    EnumerateInstanceLayerProperties EnumeratePhysicalDevices FreeMemory GetBufferDeviceAddress
    GetBufferMemoryRequirements GetDeviceQueue GetPhysicalDeviceCooperativeMatrixPropertiesKHR
    GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV
    GetPhysicalDeviceFeatures2 GetPhysicalDeviceMemoryProperties GetPhysicalDeviceProperties2
    GetPhysicalDeviceQueueFamilyProperties GetPipelineExecutableInternalRepresentationsKHR
    GetPipelineExecutableStatisticsKHR GetQueryPoolResults MapMemory
    QueueSubmit QueueWaitIdle ResetCommandPool UpdateDescriptorSets
    BindImageMemory CmdCopyBufferToImage CmdCopyImageToBuffer CreateBufferView CreateImage CreateImageView
    CreateSampler DestroyBufferView DestroyImage DestroyImageView DestroySampler GetImageMemoryRequirements
    GetPhysicalDeviceFormatProperties2
"""  # fmt: skip

# Structures that are reached only through pNext.
CHAINED = """
    FormatProperties3
    MemoryAllocateFlagsInfo PhysicalDeviceSubgroupSizeControlProperties PhysicalDeviceVulkan11Features
    PhysicalDeviceVulkan11Properties PhysicalDeviceVulkan12Features PhysicalDeviceVulkan12Properties
    PipelineRobustnessCreateInfo PipelineShaderStageRequiredSubgroupSizeCreateInfo
"""

# Device extensions that are enabled wherever they exist.
EXTENSIONS = """
    EXT_pipeline_robustness EXT_robustness2 EXT_shader_64bit_indexing EXT_shader_atomic_float
    EXT_shader_atomic_float2 EXT_shader_float8 EXT_shader_long_vector EXT_shader_replicated_composites
    EXT_shader_subgroup_ballot EXT_shader_subgroup_vote EXT_subgroup_size_control KHR_cooperative_matrix
    KHR_maintenance4 KHR_pipeline_executable_properties KHR_shader_bfloat16 KHR_shader_clock
    KHR_shader_expect_assume KHR_shader_float_controls2 KHR_shader_fma KHR_shader_integer_dot_product
    KHR_shader_maximal_reconvergence KHR_shader_non_semantic_info KHR_shader_quad_control
    KHR_shader_relaxed_extended_instruction KHR_shader_subgroup_rotate
    KHR_shader_subgroup_uniform_control_flow KHR_shader_untyped_pointers KHR_workgroup_memory_explicit_layout
    KHR_zero_initialize_workgroup_memory NV_cooperative_matrix2 NV_cooperative_matrix_decode_vector
    NV_cooperative_vector NV_shader_sm_builtins NV_shader_subgroup_partitioned
    VALVE_shader_mixed_float_dot_product EXT_image_robustness EXT_shader_image_atomic_int64
"""

# Enumerations whose values the back end names.
ENUMS = """
    BufferUsageFlagBits AccessFlagBits CommandBufferUsageFlagBits ComponentTypeKHR
    DebugUtilsMessageSeverityFlagBitsEXT
    DebugUtilsMessageTypeFlagBitsEXT DescriptorType InstanceCreateFlagBits MemoryAllocateFlagBits
    MemoryHeapFlagBits MemoryPropertyFlagBits PhysicalDeviceType PipelineBindPoint PipelineCreateFlagBits
    PipelineExecutableStatisticFormatKHR PipelineRobustnessBufferBehavior PipelineShaderStageCreateFlagBits
    PipelineStageFlagBits QueryResultFlagBits QueryType QueueFlagBits Result ShaderStageFlagBits
    SubgroupFeatureFlagBits FormatFeatureFlagBits2 ImageAspectFlagBits ImageLayout ImageType
    ImageUsageFlagBits ImageViewType PipelineRobustnessImageBehavior
"""

VULKAN_NOTICE = "Generated from vk.xml. Copyright 2015-2026 The Khronos Group Inc. Apache-2.0 OR MIT."
SPIRV_NOTICE = "Generated from spirv.hpp11. Copyright 2014-2024 The Khronos Group Inc. MIT."


def write_json(path, data):
    """One entry a line, so that a regeneration gives a readable diff."""

    def table(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        rows = (f"  {json.dumps(str(key))}: {json.dumps(item)}" for key, item in value.items())
        return "{\n" + ",\n".join(rows) + "\n}"

    path.write_text("{\n" + ",\n".join(f'"{key}": {table(value)}' for key, value in data.items()) + "\n}\n")


def write_cffi_module(path, header):
    """Write cffi's out-of-line form of the header, which loads without parsing any C."""
    builder = cffi.FFI()
    builder.cdef(header)
    builder.set_source(path.stem, None)
    builder.emit_python_code(code := io.StringIO())
    path.write_text(
        f"# {VULKAN_NOTICE}\n# cffi's tables for Vulkan.\n# mypy: ignore-errors\n{code.getvalue()}"
    )


def vulkan():
    vk = vulkan_object.get_vulkan_object()
    header = Header(vk, opaque={"VkAllocationCallbacks"})
    extensions = {}
    for name in ("VK_" + word for word in EXTENSIONS.split()):
        extension = vk.extensions[name]
        structs = [
            struct.name
            for struct in vk.structs.values()
            if "VkPhysicalDeviceFeatures2" in struct.extends and name in struct.extensions
        ]
        core = extension.promotedTo if (extension.promotedTo or "").startswith("VK_VERSION") else None
        extensions[name] = {"core": core, "features": structs}
    for name in [
        *("PFN_vk" + word for word in COMMANDS.split()),
        *("Vk" + word for word in CHAINED.split()),
        *(struct for extension in extensions.values() for struct in extension["features"]),
    ]:
        header.need(name)

    def way(enable):
        bit = enable.value if enable.value != "VK_TRUE" else None
        return enable.feature or bit or enable.member or enable.extension or enable.version

    def values(name):
        members = vk.enums[name].fields if name in vk.enums else vk.bitmasks[name].flags
        return {member.name: member.value for member in members if not member.protect}

    structure_types = values("VkStructureType")
    typed = [vk.structs[name] for name in header.declared if name in vk.structs and vk.structs[name].sType]
    folder = PACKAGE / "runtime/vulkan/generated"
    loader = "void* vkGetInstanceProcAddr(VkInstance, const char*);"
    write_cffi_module(folder / "declarations.py", "\n".join([*header.declared.values(), loader]))
    (folder / "__init__.py").write_text('"""Written by tools/generate_bindings.py."""\n')
    write_json(
        folder / "registry.json",
        {
            "notice": VULKAN_NOTICE,
            "version": vk.headerVersionComplete,
            "enums": {"Vk" + word: values("Vk" + word) for word in ENUMS.split()},
            "structure_types": {struct.name: structure_types[struct.sType] for struct in typed},
            "extensions": extensions,
            "enabled_by": {item.name: list(dict.fromkeys(map(way, item.enable))) for item in vk.spirv},
        },
    )


def spirv():
    text = (Path(sys.prefix) / "include/glslang/SPIRV/spirv.hpp11").read_text()
    tables = {"notice": SPIRV_NOTICE}
    for enum in ("Op", "Capability", "Decoration", "ExecutionMode", "StorageClass", "BuiltIn"):
        body = re.search(rf"enum class {enum} : unsigned {{(.*?)}};", text, re.S)[1]
        tables[enum] = {}
        for name, number in re.findall(r"(\w+) = (\d+),", body):
            tables[enum].setdefault(number, []).append(name.removeprefix("Op") if enum == "Op" else name)
    cases = re.findall(r"case Op::Op(\w+): \*hasResult = true; \*hasResultType = (\w+);", text)
    # The header has one case for each opcode, under any one of its names. A module goes by the first.
    first = {alias: names[0] for names in tables["Op"].values() for alias in names}
    tables["result_position"] = {first[name]: int(typed == "true") for name, typed in cases}
    write_json(PACKAGE / "spirv/generated/names.json", tables)


if __name__ == "__main__":
    vulkan()
    spirv()
