// Images. Only the driver knows how texels lie in memory, so each image counts as an allocation of its own, in which
// they lie densely: level after level, and within a level layer after layer. Views and barriers are ranges of that.
#include "layer.h"

#define ATTACHMENT (VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_INPUT_ATTACHMENT_BIT)
#define ALIAS_IDS (1ull << 47)  // new_id() stays below this, and vkkit uses the bits above it

// 0 for a format that is compressed, has planes, or holds depth or stencil.
uint32_t texel_bytes(VkFormat format) {
    static const struct {
        VkFormat last;  // of a run of formats with one size
        uint32_t bytes;
    } runs[] = {{VK_FORMAT_UNDEFINED, 0},
                {VK_FORMAT_R4G4_UNORM_PACK8, 1},
                {VK_FORMAT_A1R5G5B5_UNORM_PACK16, 2},
                {VK_FORMAT_R8_SRGB, 1},
                {VK_FORMAT_R8G8_SRGB, 2},
                {VK_FORMAT_B8G8R8_SRGB, 3},
                {VK_FORMAT_A2B10G10R10_SINT_PACK32, 4},
                {VK_FORMAT_R16_SFLOAT, 2},
                {VK_FORMAT_R16G16_SFLOAT, 4},
                {VK_FORMAT_R16G16B16_SFLOAT, 6},
                {VK_FORMAT_R16G16B16A16_SFLOAT, 8},
                {VK_FORMAT_R32_SFLOAT, 4},
                {VK_FORMAT_R32G32_SFLOAT, 8},
                {VK_FORMAT_R32G32B32_SFLOAT, 12},
                {VK_FORMAT_R32G32B32A32_SFLOAT, 16},
                {VK_FORMAT_R64_SFLOAT, 8},
                {VK_FORMAT_R64G64_SFLOAT, 16},
                {VK_FORMAT_R64G64B64_SFLOAT, 24},
                {VK_FORMAT_R64G64B64A64_SFLOAT, 32},
                {VK_FORMAT_E5B9G9R9_UFLOAT_PACK32, 4}};
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++)
        if (format <= runs[i].last) return runs[i].bytes;
    return 0;
}

// Whether the layer may copy from such an image, for which this adds the usage. An image that is shared with another
// program, or that an extension describes, must be made exactly as it was asked for.
static bool make_copyable(const Device *device, VkImageCreateInfo *info) {
    bool for_shaders = info->usage & (VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT);
    if (!device->keeps || !for_shaders || !texel_bytes(info->format) || info->samples != VK_SAMPLE_COUNT_1_BIT ||
        info->flags & (VK_IMAGE_CREATE_SPARSE_BINDING_BIT | VK_IMAGE_CREATE_SUBSAMPLED_BIT_EXT) ||
        find_struct(info->pNext, VK_STRUCTURE_TYPE_IMAGE_USAGE_FLAGS_2_CREATE_INFO_KHR))
        return false;
    if (info->usage & VK_IMAGE_USAGE_TRANSFER_SRC_BIT) return true;
    if (chains_other_than(info->pNext, VK_STRUCTURE_TYPE_IMAGE_FORMAT_LIST_CREATE_INFO)) return false;
    VkImageUsageFlags usage = info->usage | VK_IMAGE_USAGE_TRANSFER_SRC_BIT;
    VkImageFormatProperties most;
    if (device->instance->next.GetPhysicalDeviceImageFormatProperties(device->physical, info->format, info->imageType,
                                                                      info->tiling, usage, info->flags, &most) ||
        most.maxExtent.width < info->extent.width || most.maxExtent.height < info->extent.height ||
        most.maxExtent.depth < info->extent.depth || most.maxMipLevels < info->mipLevels ||
        most.maxArrayLayers < info->arrayLayers)
        return false;
    info->usage = usage;
    return true;
}

VkResult hook_CreateImage(VkDevice handle, const VkImageCreateInfo *given, const VkAllocationCallbacks *allocator,
                          VkImage *made) {
    Device *device = device_of(handle);
    VkImageCreateInfo info = *given;
    bool copyable = make_copyable(device, &info);
    VkResult result = device->next.CreateImage(handle, &info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Image image = {.id = new_id(),
                   .extent = info.extent,
                   .levels = info.mipLevels,
                   .layers = info.arrayLayers,
                   .texel_bytes = texel_bytes(info.format),
                   .is_3d = info.imageType == VK_IMAGE_TYPE_3D,
                   .is_alias = info.flags & VK_IMAGE_CREATE_ALIAS_BIT,
                   .is_concurrent = info.sharingMode == VK_SHARING_MODE_CONCURRENT,
                   .copyable = copyable,
                   .multisampled = info.samples != VK_SAMPLE_COUNT_1_BIT,
                   .view_usage = info.usage != given->usage && info.usage & ATTACHMENT ? given->usage : 0};
    lock(&device->lock);
    table_put(&device->images, *made, duplicate(&image, sizeof image));
    unlock(&device->lock);
    return result;
}

void hook_DestroyImage(VkDevice handle, VkImage image, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    forget(device, &device->images, image);
    device->next.DestroyImage(handle, image, allocator);
}

void hook_GetDeviceImageMemoryRequirements(VkDevice handle, const VkDeviceImageMemoryRequirements *given,
                                           VkMemoryRequirements2 *requirements) {
    Device *device = device_of(handle);
    VkImageCreateInfo image = *given->pCreateInfo;
    VkDeviceImageMemoryRequirements info = *given;
    info.pCreateInfo = &image;
    make_copyable(device, &image);
    device->next.GetDeviceImageMemoryRequirements(handle, &info, requirements);
}

void hook_GetDeviceImageSubresourceLayout(VkDevice handle, const VkDeviceImageSubresourceInfo *given,
                                          VkSubresourceLayout2 *layout) {
    Device *device = device_of(handle);
    VkImageCreateInfo image = *given->pCreateInfo;
    VkDeviceImageSubresourceInfo info = *given;
    info.pCreateInfo = &image;
    make_copyable(device, &image);
    device->next.GetDeviceImageSubresourceLayout(handle, &info, layout);
}

static void note_binding(Device *device, VkImage bound, VkDeviceMemory to, uint64_t offset) {
    lock(&device->lock);
    Image *image = table_get(&device->images, bound);
    const Memory *memory = table_get(&device->memory, to);
    if (image && memory) {
        VkMemoryRequirements needs = {0};
        if (image->copyable) device->next.GetImageMemoryRequirements(device->handle, bound, &needs);
        image->backing = (Range){.memory = memory->id, .offset = offset, .size = needs.size};
        // Aliases that are alike and bound alike have the same texels.
        uint64_t same[] = {memory->id,          offset,        image->extent.width, image->extent.height,
                           image->extent.depth, image->levels, image->layers,       image->texel_bytes};
        if (image->is_alias) image->id = ALIAS_IDS | hash_bytes(0, same, sizeof same) % ALIAS_IDS;
    }
    unlock(&device->lock);
}

VkResult hook_BindImageMemory(VkDevice handle, VkImage image, VkDeviceMemory memory, VkDeviceSize offset) {
    Device *device = device_of(handle);
    VkResult result = device->next.BindImageMemory(handle, image, memory, offset);
    if (result == VK_SUCCESS) note_binding(device, image, memory, offset);
    return result;
}

VkResult hook_BindImageMemory2(VkDevice handle, uint32_t count, const VkBindImageMemoryInfo *infos) {
    Device *device = device_of(handle);
    VkResult result = device->next.BindImageMemory2(handle, count, infos);
    for (uint32_t i = 0; result == VK_SUCCESS && i < count; i++)
        note_binding(device, infos[i].image, infos[i].memory, infos[i].memoryOffset);
    return result;
}

static uint32_t halved(uint32_t size, uint32_t times) { return times < 32 && size >> times ? size >> times : 1; }

VkExtent3D level_extent(const Image *image, uint32_t level) {
    const VkExtent3D *whole = &image->extent;
    return (VkExtent3D){halved(whole->width, level), halved(whole->height, level), halved(whole->depth, level)};
}

static uint64_t layer_bytes(const Image *image, uint32_t level) {
    VkExtent3D extent = level_extent(image, level);
    return (uint64_t)extent.width * extent.height * extent.depth * image->texel_bytes;
}

// The levels and layers cut to those that the image has, which also resolves VK_REMAINING_MIP_LEVELS and its like.
// Slices of a 3D image may be given as layers. All of them are taken.
VkImageSubresourceRange within_image(const Image *image, VkImageSubresourceRange part) {
    if (part.baseMipLevel >= image->levels) part.baseMipLevel = image->levels - 1;
    if (part.baseArrayLayer >= image->layers) part.baseArrayLayer = image->layers - 1;
    if (part.levelCount > image->levels - part.baseMipLevel) part.levelCount = image->levels - part.baseMipLevel;
    if (part.layerCount > image->layers - part.baseArrayLayer) part.layerCount = image->layers - part.baseArrayLayer;
    return part;
}

Range range_of_layers(const Image *image, uint32_t level, uint32_t first, uint32_t count) {
    uint64_t start = 0, each = layer_bytes(image, level);
    for (uint32_t earlier = 0; earlier < level; earlier++) start += layer_bytes(image, earlier) * image->layers;
    return (Range){.memory = image->id, .offset = start + first * each, .size = count * each};
}

bool can_copy_in(VkImageLayout layout) { return layout == VK_IMAGE_LAYOUT_GENERAL; }

static void change_layout(Device *device, VkCommandBuffer handle, VkImage image, VkImageSubresourceLayers part,
                          VkImageLayout from, VkImageLayout to) {
    VkImageMemoryBarrier change = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
        .oldLayout = from,
        .newLayout = to,
        .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .image = image,
        .subresourceRange = {part.aspectMask, part.mipLevel, 1, part.baseArrayLayer, part.layerCount}};
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    device->next.CmdPipelineBarrier(handle, all, all, 0, 0, NULL, 0, NULL, 1, &change);
}

// `bytes` counts from the start of the view, and covers whole layers. They are left in the layout that they have.
void copy_texels(Device *device, VkCommandBuffer handle, const Texels *from, VkBuffer to, VkBufferCopy bytes) {
    VkBufferImageCopy region = {
        .bufferOffset = bytes.dstOffset,
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, from->level,
                             from->first_layer + (uint32_t)(bytes.srcOffset / from->layer_bytes),
                             (uint32_t)(bytes.size / from->layer_bytes)},
        .imageExtent = from->extent};
    VkImageLayout layout = can_copy_in(from->layout) ? from->layout : VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;
    if (layout != from->layout)
        change_layout(device, handle, from->image, region.imageSubresource, from->layout, layout);
    device->next.CmdCopyImageToBuffer(handle, from->image, layout, to, 1, &region);
    if (layout != from->layout)
        change_layout(device, handle, from->image, region.imageSubresource, layout, from->layout);
}
