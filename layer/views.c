// Image views, buffer views and samplers: what stands between a shader and its texels.
#include "layer.h"

static void enter(Device *device, Table *table, uint64_t handle, const void *state, size_t size) {
    lock(&device->lock);
    table_put(table, handle, duplicate(state, size));
    unlock(&device->lock);
}

void forget(Device *device, Table *table, uint64_t handle) {
    lock(&device->lock);
    free(table_take(table, handle));
    unlock(&device->lock);
}

static bool is_swizzled(VkComponentMapping given) {
    VkComponentSwizzle channels[] = {given.r, given.g, given.b, given.a};
    for (int i = 0; i < 4; i++)
        if (channels[i] != VK_COMPONENT_SWIZZLE_IDENTITY && channels[i] != VK_COMPONENT_SWIZZLE_R + i) return true;
    return false;
}

static ImageView view_of(const Device *device, const Image *image, const VkImageViewCreateInfo *info) {
    VkImageSubresourceRange part = within_image(image, info->subresourceRange);
    VkExtent3D extent = level_extent(image, part.baseMipLevel);
    Range range = range_of_layers(image, part.baseMipLevel, part.baseArrayLayer, part.layerCount);
    ImageView view = {
        .shape = {IMAGE_VIEW + (uint32_t)info->viewType,
                  (uint32_t)info->format,
                  {extent.width, extent.height, extent.depth},
                  part.layerCount,
                  0},
        .range = range,
        .backing = image->backing,
        .texels = {info->image, part.baseMipLevel, part.baseArrayLayer, extent, range.size / part.layerCount, 0},
        .is_concurrent = image->is_concurrent};
    // A range of several levels has other layers in between, if the view leaves some out.
    Range last = range_of_layers(image, part.baseMipLevel + part.levelCount - 1, part.baseArrayLayer, part.layerCount);
    view.range.size = last.offset + last.size - range.offset;
    bool extended = chains_other_than(info->pNext, VK_STRUCTURE_TYPE_IMAGE_VIEW_USAGE_CREATE_INFO);
    view.shape.obstacles =
        (part.levelCount > 1 ? MIP_CHAIN : 0) | (is_swizzled(info->components) ? SWIZZLED : 0) |
        (image->multisampled ? MULTISAMPLED : 0) | (image->copyable || !device->keeps ? 0 : UNCOPYABLE) |
        (image->is_3d && info->viewType != VK_IMAGE_VIEW_TYPE_3D ? SLICES : 0) | (extended ? EXTENDED_VIEW : 0);
    return view;
}

VkResult hook_CreateImageView(VkDevice handle, const VkImageViewCreateInfo *given,
                              const VkAllocationCallbacks *allocator, VkImageView *made) {
    Device *device = device_of(handle);
    // A swapchain's images are not made by vkCreateImage.
    ImageView view = {
        .shape = {IMAGE_VIEW + (uint32_t)given->viewType, (uint32_t)given->format, .obstacles = UNCOPYABLE}};
    lock(&device->lock);
    const Image *image = table_get(&device->images, given->image);
    if (image) view = view_of(device, image, given);
    VkImageViewUsageCreateInfo usage = {VK_STRUCTURE_TYPE_IMAGE_VIEW_USAGE_CREATE_INFO, given->pNext,
                                        image ? image->view_usage : 0};
    unlock(&device->lock);
    // An imageless framebuffer states the usage of its views, so that must stay as the program gave it.
    VkImageViewCreateInfo info = *given;
    if (usage.usage && device->version >= VERSION(1) && !find_struct(info.pNext, usage.sType)) info.pNext = &usage;
    VkResult result = device->next.CreateImageView(handle, &info, allocator, made);
    if (result == VK_SUCCESS) enter(device, &device->image_views, *made, &view, sizeof view);
    return result;
}

void hook_DestroyImageView(VkDevice handle, VkImageView view, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    forget(device, &device->image_views, view);
    device->next.DestroyImageView(handle, view, allocator);
}

VkResult hook_CreateBufferView(VkDevice handle, const VkBufferViewCreateInfo *info,
                               const VkAllocationCallbacks *allocator, VkBufferView *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreateBufferView(handle, info, allocator, made);
    BufferView view = {{info->buffer, info->offset, info->range}, info->format};
    if (result == VK_SUCCESS) enter(device, &device->buffer_views, *made, &view, sizeof view);
    return result;
}

void hook_DestroyBufferView(VkDevice handle, VkBufferView view, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    forget(device, &device->buffer_views, view);
    device->next.DestroyBufferView(handle, view, allocator);
}

// What chooses a level is left out, since a view that is followed has only one.
VkResult hook_CreateSampler(VkDevice handle, const VkSamplerCreateInfo *info, const VkAllocationCallbacks *allocator,
                            VkSampler *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreateSampler(handle, info, allocator, made);
    SamplerState state = {
        .is_given = true,
        .filters = {(uint32_t)info->magFilter, (uint32_t)info->minFilter},
        .address_modes = {(uint32_t)info->addressModeU, (uint32_t)info->addressModeV, (uint32_t)info->addressModeW},
        .border = (uint32_t)info->borderColor,
        .unnormalized = info->unnormalizedCoordinates,
        .obstacles = (info->anisotropyEnable && info->maxAnisotropy > 1 ? ANISOTROPIC : 0) |
                     (info->compareEnable ? COMPARING : 0) |
                     (info->flags || chains_other_than(info->pNext, 0) ? EXTENDED_SAMPLER : 0)};
    if (result == VK_SUCCESS) enter(device, &device->samplers, *made, &state, sizeof state);
    return result;
}

void hook_DestroySampler(VkDevice handle, VkSampler sampler, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    forget(device, &device->samplers, sampler);
    device->next.DestroySampler(handle, sampler, allocator);
}

uint32_t view_number(Device *device, const View *view) {
    uint64_t key = hash_bytes(0, view, sizeof *view);
    uintptr_t number = (uintptr_t)table_get(&device->view_numbers, key);
    if (number) return (uint32_t)number;
    Answer answer;
    ASK(VIEW, &answer, (Part){view, sizeof *view});
    table_put(&device->view_numbers, key, (void *)(number = (uintptr_t)answered(&answer, 0)));
    free(answer.storage);
    return (uint32_t)number;
}
