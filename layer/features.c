// Describing a device to vkkit, and opening it with the features that replacements need.
#include "layer.h"

#define FEATURES_2 VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2

// Where one feature's VkBool32 lies: in its own structure, and in that of the Vulkan version that took it in.
typedef struct {
    uint64_t type, offset, core_type, core_offset;
} Feature;

static VkBool32 *flag_at(const void *structure, uint64_t offset) { return (VkBool32 *)((char *)structure + offset); }

static void describe(Instance *instance, VkPhysicalDevice physical, Device *device, Answer *answer) {
    InstanceFunctions *next = &instance->next;
    VkPhysicalDeviceVulkan12Properties v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
    VkPhysicalDeviceSubgroupSizeControlProperties sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    VkPhysicalDeviceSubgroupProperties subgroup = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroup};
    next->GetPhysicalDeviceProperties(physical, &all.properties);
    uint32_t version = all.properties.apiVersion, count = 0;
    if (instance->api_version < version) version = instance->api_version;
    device->version = version;

    next->EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
    VkExtensionProperties *offered = allocate(count * sizeof *offered);
    next->EnumerateDeviceExtensionProperties(physical, NULL, &count, offered);
    bool has_sizes = version >= VERSION(3);
    for (uint32_t i = 0; i < count; i++) has_sizes |= !strcmp(offered[i].extensionName, "VK_EXT_subgroup_size_control");
    if (version >= VERSION(2)) subgroup.pNext = &v12;
    if (has_sizes) {
        sizes.pNext = all.pNext;
        all.pNext = &sizes;
    }
    if (version >= VERSION(1)) next->GetPhysicalDeviceProperties2(physical, &all);

    next->GetPhysicalDeviceMemoryProperties(physical, &device->memory_types);
    uint32_t family_count = 0;
    next->GetPhysicalDeviceQueueFamilyProperties(physical, &family_count, NULL);
    RESERVE(device->families, family_count);
    next->GetPhysicalDeviceQueueFamilyProperties(physical, &family_count, device->families.items);
    device->families.count = family_count;

    const VkPhysicalDeviceLimits *limits = &all.properties.limits;
    const uint32_t *groups = limits->maxComputeWorkGroupCount, *local = limits->maxComputeWorkGroupSize;
    bool sizes_apply = sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    ASK(DEVICE, answer,
        NUMBERS(version, (uint64_t)all.properties.deviceType, all.properties.driverVersion, subgroup.subgroupSize,
                subgroup.supportedOperations, sizes_apply ? sizes.minSubgroupSize : 0,
                sizes_apply ? sizes.maxSubgroupSize : 0),
        NUMBERS(groups[0], groups[1], groups[2], local[0], local[1], local[2], limits->maxComputeWorkGroupInvocations,
                limits->maxComputeSharedMemorySize, limits->maxPushConstantsSize, limits->maxStorageBufferRange,
                limits->maxUniformBufferRange, limits->maxPerStageDescriptorStorageBuffers,
                limits->maxPerStageDescriptorUniformBuffers, limits->maxBoundDescriptorSets,
                limits->minStorageBufferOffsetAlignment),
        (Part){&limits->timestampPeriod, sizeof(float)}, text_part(all.properties.deviceName),
        text_part(v12.driverName), text_part(v12.driverInfo), (Part){offered, count * sizeof *offered},
        (Part){&v12.shaderSignedZeroInfNanPreserveFloat16, 15 * sizeof(VkBool32)});
    free(offered);
}

static VkBaseOutStructure *empty_struct(uint64_t type) {
    VkBaseOutStructure *made = allocate(struct_size((VkStructureType)type));
    made->sType = (VkStructureType)type;
    return made;
}

static bool is_supported(Instance *instance, VkPhysicalDevice physical, const Feature *feature) {
    VkBaseOutStructure *own = empty_struct(feature->type);
    VkPhysicalDeviceFeatures2 head = {.sType = FEATURES_2, .pNext = own};
    instance->next.GetPhysicalDeviceFeatures2(physical, feature->type == FEATURES_2 ? (void *)own : &head);
    bool supported = *flag_at(own, feature->offset);
    free(own);
    return supported;
}

// Vulkan allows a feature in only one structure, so one that the program has chained is used if there is one.
static bool enable(VkDeviceCreateInfo *info, const Feature *feature, Copies *copies) {
    bool in_core = feature->core_type && find_struct(info->pNext, (VkStructureType)feature->core_type);
    VkStructureType type = (VkStructureType)(in_core ? feature->core_type : feature->type);
    if (!find_struct(info->pNext, type)) {
        // A version's structure excludes those that it took in, which the program may have chained.
        if (feature->type == feature->core_type) return false;
        VkBaseOutStructure *added = empty_struct((uint64_t)type);
        APPEND(*copies, added);
        added->pNext = (void *)info->pNext;
        info->pNext = added;
        if (type == FEATURES_2 && info->pEnabledFeatures) {
            ((VkPhysicalDeviceFeatures2 *)added)->features = *info->pEnabledFeatures;
            info->pEnabledFeatures = NULL;
        }
    }
    void *structure = edit_struct(info, type, copies);
    if (structure) *flag_at(structure, in_core ? feature->core_offset : feature->offset) = 1;
    return structure;
}

static bool has_robust_images(const VkDeviceCreateInfo *info) {
    const VkPhysicalDeviceVulkan13Features *core =
        find_struct(info->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES);
    const VkPhysicalDeviceImageRobustnessFeatures *first =
        find_struct(info->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_IMAGE_ROBUSTNESS_FEATURES);
    const VkPhysicalDeviceRobustness2FeaturesKHR *second =
        find_struct(info->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_KHR);
    return (core && core->robustImageAccess) || (first && first->robustImageAccess) ||
           (second && second->robustImageAccess2);
}

VkResult open_device(Instance *instance, VkPhysicalDevice physical, const VkDeviceCreateInfo *given,
                     const VkAllocationCallbacks *allocator, PFN_vkCreateDevice create, Device *device) {
    Answer answer;
    describe(instance, physical, device, &answer);
    device->id = (uint32_t)answered(&answer, 0);
    device->keeps = answered(&answer, 1);
    device->instance = instance;
    device->physical = physical;
    const VkDeviceGroupDeviceCreateInfo *group =
        find_struct(given->pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
    device->is_group = group && group->physicalDeviceCount > 1;

    VkDeviceCreateInfo info = *given;
    LIST(const char *) extensions = {0};
    EXTEND(extensions, given->ppEnabledExtensionNames, given->enabledExtensionCount);
    const char *names = answer.parts[1].data;  // each ends with a zero
    for (size_t at = 0; at < answer.parts[1].size; at += strlen(names + at) + 1) {
        bool present = false;
        EACH (name, extensions) present |= !strcmp(*name, names + at);
        if (!present) APPEND(extensions, names + at);
    }
    info.enabledExtensionCount = (uint32_t)extensions.count;
    info.ppEnabledExtensionNames = extensions.items;

    Copies copies = {0};
    LIST(bool) granted = {0};
    const Feature *features = answer.parts[2].data;
    for (size_t i = 0; i < answer.parts[2].size / sizeof *features; i++)
        APPEND(granted, is_supported(instance, physical, &features[i]) && enable(&info, &features[i], &copies));

    VkResult result = create(physical, &info, allocator, &device->handle);
    if (result == VK_SUCCESS) {
        const VkPhysicalDeviceFeatures2 *chained = find_struct(given->pNext, FEATURES_2);
        const VkPhysicalDeviceFeatures *core = chained ? &chained->features : given->pEnabledFeatures;
        TELL(DEVICE_OPENED, NUMBERS(device->id, core && core->robustBufferAccess, has_robust_images(given)),
             ITEMS(granted));
    }
    free_copies(&copies);
    CLEAR(granted);
    CLEAR(extensions);
    free(answer.storage);
    return result;
}
