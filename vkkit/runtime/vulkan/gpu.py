"""Opening a Vulkan device with every compute feature that it has, and describing it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vkkit.errors import SetupError
from vkkit.runtime.adapters import Adapter, pick_adapter
from vkkit.runtime.description import DeviceInfo, Limits, MatrixShape
from vkkit.runtime.observation import MOST_PRINTED_LINES
from vkkit.runtime.seam import DEVICE_KINDS, HOW_TO_INSTALL, LAYER, WorkerSettings
from vkkit.runtime.vulkan.api import NULL, REGISTRY, VK, Commands, Failure, array, chain, ffi, struct, text
from vkkit.runtime.vulkan.formats import offered_formats
from vkkit.runtime.vulkan.matrices import offered_products
from vkkit.spirv.matrices import SUBGROUP_SCOPE

_NEWEST_MINOR = 4
_MAX_MESSAGES = MOST_PRINTED_LINES
_PRINTF_OVERFLOW = "Debug Printf message was truncated"  # the layer's words when its buffer is full
_CORE_FEATURES = ("PhysicalDeviceVulkan11Features", "PhysicalDeviceVulkan12Features")
# Wanted of the core features, beside those that a SPIR-V capability calls for.
_ALSO_WANTED = {
    *("scalarBlockLayout", "uniformBufferStandardLayout", "shaderSubgroupExtendedTypes"),
    *("subgroupBroadcastDynamicId", "vulkanMemoryModelAvailabilityVisibilityChains"),
    "shaderStorageImageExtendedFormats",
}
# Robust access for the whole device would slow every kernel and hide its faults, so it is off by default.
_ROBUSTNESS = {"robustBufferAccess", "robustBufferAccess2", "robustImageAccess", "robustImageAccess2"}
_NEVER = {"nullDescriptor", "cooperativeMatrixRobustBufferAccess"}


def _flags(structure: Any) -> list[str]:
    """The VkBool32 members of a feature structure."""
    kind = ffi.typeof(structure)
    return [name for name, _ in getattr(kind, "item", kind).fields if name not in ("sType", "pNext")]


def pick_queue_family(families: Sequence[Any]) -> int:
    """The index of the compute family to use: one with timestamps, and of those one without graphics.

    A long dispatch on the graphics queue holds up the desktop, which draws through the same queue.
    """

    def drawbacks(i: int) -> tuple[bool, bool]:
        return not families[i].timestampValidBits, bool(families[i].queueFlags & VK.QUEUE_GRAPHICS_BIT)

    return min((i for i, one in enumerate(families) if one.queueFlags & VK.QUEUE_COMPUTE_BIT), key=drawbacks)


class Gpu:
    """An instance, a device and its compute queue."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.vk = Commands()
        self.messages: list[tuple[str, str]] = []
        layers = self.vk.enumerate("EnumerateInstanceLayerProperties", "LayerProperties")
        self.features = {LAYER} & {text(layer.layerName) for layer in layers}
        self._open_instance(settings)
        self.unusable: list[str] = []
        usable = [
            (handle, described)
            for handle in self.vk.enumerate("EnumeratePhysicalDevices", "PhysicalDevice", self.vk.instance)
            if (described := self._adapter(handle))
        ]
        index, self.names = pick_adapter([described for _, described in usable], settings.name, self.unusable)
        self.physical, adapter = usable[index]
        self._open_device(settings)
        self.memory = struct("PhysicalDeviceMemoryProperties")
        self.vk.GetPhysicalDeviceMemoryProperties(self.physical, self.memory)
        self.matrix_products = offered_products(self.vk, self.physical, self.features)
        self.info = self._describe(adapter._replace(name=self.names[index]))

    def _open_instance(self, settings: WorkerSettings) -> None:
        vk = self.vk
        offered = vk.enumerate("EnumerateInstanceExtensionProperties", "ExtensionProperties", NULL)
        # The loader lists MoltenVK only if this extension is enabled.
        portable = {"VK_KHR_portability_enumeration"} & {text(found.extensionName) for found in offered}
        extensions = [*portable, *(["VK_EXT_debug_utils"] if settings.layer else [])]
        layers = [LAYER] if settings.layer else []
        instance = ffi.new("VkInstance*")
        description = struct(
            "InstanceCreateInfo",
            flags=VK.INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=struct("ApplicationInfo", apiVersion=1 << 22 | _NEWEST_MINOR << 12),
            enabledLayerCount=len(layers),
            ppEnabledLayerNames=array("char*", layers),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=array("char*", extensions),
        )
        try:
            vk.CreateInstance(description, NULL, instance)
        except Failure as error:
            advice = f"Is {LAYER} installed?" if "LAYER" in str(error) else HOW_TO_INSTALL
            raise SetupError(f"found no Vulkan driver ({error}). {advice}") from None
        vk.instance = instance[0]
        if settings.layer:
            self._listener = ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", self._on_message)
            listener = struct(
                "DebugUtilsMessengerCreateInfoEXT",
                messageSeverity=VK.DEBUG_UTILS_MESSAGE_SEVERITY_INFO_BIT_EXT
                | VK.DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
                | VK.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
                messageType=VK.DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
                pfnUserCallback=self._listener,
            )
            vk.CreateDebugUtilsMessengerEXT(vk.instance, listener, NULL, ffi.new("VkDebugUtilsMessengerEXT*"))

    def _on_message(self, severity: int, _: int, data: Any, __: Any) -> int:
        printed = data.pMessageIdName != NULL and "PRINTF" in text(data.pMessageIdName).upper()
        said, full = text(data.pMessage), len(self.messages) >= _MAX_MESSAGES
        if printed and (full or _PRINTF_OVERFLOW in said):
            if self.messages[-1:] != [("lost", "")]:
                self.messages.append(("lost", ""))
        elif printed:
            self.messages.append(("printf", said.split("DebugPrintf:\n", 1)[-1]))
        elif severity == VK.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT and not full:
            self.messages.append(("validation", said))
        return 0

    def _properties(self, physical: Any, *chained: Any) -> Any:
        properties = chain(struct("PhysicalDeviceProperties2"), *chained)
        self.vk.GetPhysicalDeviceProperties2(physical, properties)
        return properties

    def _adapter(self, physical: Any) -> Adapter | None:
        basic = self._properties(physical)
        if (version := basic.properties.apiVersion) < (1 << 22 | 2 << 12):
            self.unusable.append(
                f"{text(basic.properties.deviceName)} has Vulkan {version >> 22}.{version >> 12 & 0x3FF}, "
                "and the vulkan back end needs 1.2: a newer driver may have it."
            )
            return None
        driver = struct("PhysicalDeviceVulkan12Properties")
        found = self._properties(physical, driver)
        description = f"{text(driver.driverName)} {text(driver.driverInfo)}"
        return Adapter(
            text(found.properties.deviceName), DEVICE_KINDS[found.properties.deviceType], description
        )

    def _open_device(self, settings: WorkerSettings) -> None:
        vk = self.vk
        minor = min(self._properties(self.physical).properties.apiVersion >> 12 & 0x3FF, _NEWEST_MINOR)
        self.features |= {f"VK_VERSION_1_{number}" for number in range(minor + 1)}
        listed = vk.enumerate(
            "EnumerateDeviceExtensionProperties", "ExtensionProperties", self.physical, NULL
        )
        offered = {text(found.extensionName) for found in listed}
        extensions = sorted(offered & {*REGISTRY["extensions"], "VK_KHR_portability_subset"})
        self.features |= set(extensions)
        optional = [
            struct(name[2:])
            for extension, entry in REGISTRY["extensions"].items()
            if extension in offered or entry["core"] in self.features
            for name in entry["features"]
        ]
        core = [struct(name) for name in _CORE_FEATURES]
        features = chain(struct("PhysicalDeviceFeatures2"), *core, *optional)
        vk.GetPhysicalDeviceFeatures2(self.physical, features)
        # The queried structures go to vkCreateDevice, with the features that are not wanted switched off.
        wanted = _ALSO_WANTED.union(*REGISTRY["enabled_by"].values(), *map(_flags, optional))
        wanted = wanted - _NEVER - _ROBUSTNESS | (_ROBUSTNESS if settings.robust else set())
        for structure in (features.features, *core, *optional):
            for name in _flags(structure):
                if getattr(structure, name) and name in wanted | _ROBUSTNESS:
                    self.features.add(name)
                if name not in wanted:
                    setattr(structure, name, 0)

        families = vk.enumerate(
            "GetPhysicalDeviceQueueFamilyProperties", "QueueFamilyProperties", self.physical
        )
        self.family = pick_queue_family(families)
        self.timestamp_bits: int = families[self.family].timestampValidBits
        priority = array("float", [1.0])
        self.device = vk.create(
            "Device",
            self.physical,
            pNext=features,
            queueCreateInfoCount=1,
            pQueueCreateInfos=struct(
                "DeviceQueueCreateInfo", queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=priority
            ),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=array("char*", extensions),
        )
        queue = ffi.new("VkQueue*")
        vk.GetDeviceQueue(self.device, self.family, 0, queue)
        self.queue = queue[0]

    def _describe(self, adapter: Adapter) -> DeviceInfo:
        v11, v12 = struct("PhysicalDeviceVulkan11Properties"), struct("PhysicalDeviceVulkan12Properties")
        control = struct("PhysicalDeviceSubgroupSizeControlProperties")
        controllable = [control] if "subgroupSizeControl" in self.features else []
        properties = self._properties(self.physical, v11, v12, *controllable)
        limits = properties.properties.limits
        self.microseconds_per_tick: float = limits.timestampPeriod / 1000
        self.max_subgroups: int = control.maxComputeWorkgroupSubgroups
        self.features |= {name for name in _flags(v12) if "Float" in name and getattr(v12, name)}
        operations = REGISTRY["enums"]["VkSubgroupFeatureFlagBits"]
        self.features |= {name for name, bit in operations.items() if v11.subgroupSupportedOperations & bit}
        sizes = [1 << n for n in range(8) if control.minSubgroupSize <= 1 << n <= control.maxSubgroupSize]
        heaps = self.memory.memoryHeaps[0 : self.memory.memoryHeapCount]
        local_heaps = [heap.size for heap in heaps if heap.flags & VK.MEMORY_HEAP_DEVICE_LOCAL_BIT]
        return DeviceInfo(
            "vulkan",
            *adapter,
            subgroup_size=v11.subgroupSize,
            limits=Limits(
                workgroup_count=tuple(limits.maxComputeWorkGroupCount),
                workgroup_size=tuple(limits.maxComputeWorkGroupSize),
                workgroup_invocations=limits.maxComputeWorkGroupInvocations,
                shared_bytes=limits.maxComputeSharedMemorySize,
                push_bytes=limits.maxPushConstantsSize,
                storage_range=limits.maxStorageBufferRange,
                uniform_range=limits.maxUniformBufferRange,
                storage_buffers=limits.maxPerStageDescriptorStorageBuffers,
                uniform_buffers=limits.maxPerStageDescriptorUniformBuffers,
                descriptor_sets=limits.maxBoundDescriptorSets,
                offset_alignment=limits.minStorageBufferOffsetAlignment,
                buffer_bytes=v11.maxMemoryAllocationSize,
                image_size_1d=limits.maxImageDimension1D,
                image_size_2d=limits.maxImageDimension2D,
                image_size_3d=limits.maxImageDimension3D,
                image_layers=limits.maxImageArrayLayers,
                buffer_texels=limits.maxTexelBufferElements,
                sampled_images=limits.maxPerStageDescriptorSampledImages,
                storage_images=limits.maxPerStageDescriptorStorageImages,
                samplers=limits.maxPerStageDescriptorSamplers,
            ),
            memory_bytes=max(local_heaps, default=0),
            features=frozenset(self.features),
            subgroup_sizes=tuple(sizes)
            if control.requiredSubgroupSizeStages & VK.SHADER_STAGE_COMPUTE_BIT
            else (),
            matrix_shapes=self._matrix_shapes(),
            image_formats=offered_formats(self.vk, self.physical, self.features),
        )

    def _matrix_shapes(self) -> tuple[MatrixShape, ...]:
        shapes = (
            MatrixShape(offer.m, offer.n, offer.k, offer.components[0], offer.components[-1])
            for offer in self.matrix_products
            if offer.scope == SUBGROUP_SCOPE and not offer.flexible
        )
        return tuple(dict.fromkeys(shapes))
