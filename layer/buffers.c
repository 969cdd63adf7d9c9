// Buffers and their memory. A program may destroy a buffer that a shader could reach by address and does not use.
// So if the layer will copy from such a buffer, it outlives the program's vkDestroyBuffer.
#include "layer.h"

static void make_copyable(VkBufferCreateInfo *info, Copies *copies) {
    if (!timing) return;
    VkBufferUsageFlags2CreateInfo *wide = edit_struct(info, VK_STRUCTURE_TYPE_BUFFER_USAGE_FLAGS_2_CREATE_INFO, copies);
    if (wide)
        wide->usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
    else
        info->usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
}

VkResult hook_CreateBuffer(VkDevice handle, const VkBufferCreateInfo *given, const VkAllocationCallbacks *allocator,
                           VkBuffer *made) {
    Device *device = device_of(handle);
    VkBufferCreateInfo info = *given;
    Copies copies = {0};
    make_copyable(&info, &copies);
    VkResult result = device->next.CreateBuffer(handle, &info, allocator, made);
    free_copies(&copies);
    if (result != VK_SUCCESS) return result;
    Buffer buffer = {.handle = *made, .size = info.size, .memory_id = new_id(), .users = 1};
    lock(&device->lock);
    table_put(&device->buffers, *made, duplicate(&buffer, sizeof buffer));
    unlock(&device->lock);
    return result;
}

void hook_GetDeviceBufferMemoryRequirements(VkDevice handle, const VkDeviceBufferMemoryRequirements *given,
                                            VkMemoryRequirements2 *requirements) {
    VkBufferCreateInfo buffer = *given->pCreateInfo;
    VkDeviceBufferMemoryRequirements info = *given;
    info.pCreateInfo = &buffer;
    Copies copies = {0};
    make_copyable(&buffer, &copies);
    device_of(handle)->next.GetDeviceBufferMemoryRequirements(handle, &info, requirements);
    free_copies(&copies);
}

static void release_buffer(Device *device, Buffer *buffer) {
    if (--buffer->users) return;
    device->next.DestroyBuffer(device->handle, buffer->handle, kept_allocator(&buffer->allocator));
    free(buffer);
}

void hook_DestroyBuffer(VkDevice handle, VkBuffer given, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    Buffer *buffer = table_take(&device->buffers, given);
    if (buffer) {
        buffer->allocator = keep_allocator(allocator);
        release_buffer(device, buffer);
    } else {
        device->next.DestroyBuffer(handle, given, allocator);
    }
    unlock(&device->lock);
}

VkResult hook_AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                             VkDeviceMemory *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.AllocateMemory(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Memory memory = {.handle = *made, .id = new_id(), .users = 1};
    lock(&device->lock);
    table_put(&device->memory, *made, duplicate(&memory, sizeof memory));
    unlock(&device->lock);
    return result;
}

static void release_memory(Device *device, Memory *memory) {
    if (--memory->users) return;
    device->next.FreeMemory(device->handle, memory->handle, kept_allocator(&memory->allocator));
    free(memory);
}

void hook_FreeMemory(VkDevice handle, VkDeviceMemory given, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    Memory *memory = table_take(&device->memory, given);
    // A buffer that outlives its memory can no longer be reached.
    if (memory && device->addresses_taken)
        EACH_ENTRY (entry, device->buffers) {
            Buffer *buffer = entry->value;
            if (buffer->memory_id == memory->id) buffer->address = 0;
        }
    if (memory) {
        memory->allocator = keep_allocator(allocator);
        release_memory(device, memory);
    } else {
        device->next.FreeMemory(handle, given, allocator);
    }
    unlock(&device->lock);
}

static void note_binding(Device *device, VkBuffer bound, VkDeviceMemory to, uint64_t offset) {
    lock(&device->lock);
    Buffer *buffer = table_get(&device->buffers, bound);
    Memory *memory = table_get(&device->memory, to);
    if (buffer && memory) {
        buffer->memory = to;
        buffer->memory_id = memory->id;
        buffer->memory_offset = offset;
    }
    unlock(&device->lock);
}

VkResult hook_BindBufferMemory(VkDevice handle, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
    Device *device = device_of(handle);
    VkResult result = device->next.BindBufferMemory(handle, buffer, memory, offset);
    if (result == VK_SUCCESS) note_binding(device, buffer, memory, offset);
    return result;
}

VkResult hook_BindBufferMemory2(VkDevice handle, uint32_t count, const VkBindBufferMemoryInfo *infos) {
    Device *device = device_of(handle);
    VkResult result = device->next.BindBufferMemory2(handle, count, infos);
    for (uint32_t i = 0; result == VK_SUCCESS && i < count; i++)
        note_binding(device, infos[i].buffer, infos[i].memory, infos[i].memoryOffset);
    return result;
}

VkDeviceAddress hook_GetBufferDeviceAddress(VkDevice handle, const VkBufferDeviceAddressInfo *info) {
    Device *device = device_of(handle);
    VkDeviceAddress address = device->next.GetBufferDeviceAddress(handle, info);
    lock(&device->lock);
    Buffer *buffer = table_get(&device->buffers, info->buffer);
    if (buffer && !buffer->address) {
        buffer->address = address;
        device->addresses_taken++;
    }
    unlock(&device->lock);
    return address;
}

// A part of a buffer, cut to its end. That also resolves VK_WHOLE_SIZE.
Range range_in(const Buffer *buffer, uint64_t offset, uint64_t size) {
    if (offset > buffer->size) offset = buffer->size;
    if (size > buffer->size - offset) size = buffer->size - offset;
    return (Range){.memory = buffer->memory_id, .offset = buffer->memory_offset + offset, .size = size};
}

void hold_buffer(Device *device, Log *log, Buffer *buffer) {
    buffer->users++;
    APPEND(log->held_buffers, buffer);
    Memory *memory = table_get(&device->memory, buffer->memory);
    if (memory) {
        memory->users++;
        APPEND(log->held_memory, memory);
    }
}

void release_buffers(Device *device, Log *log) {
    lock(&device->lock);
    EACH (buffer, log->held_buffers) release_buffer(device, *buffer);
    EACH (memory, log->held_memory) release_memory(device, *memory);
    unlock(&device->lock);
    CLEAR(log->held_buffers);
    CLEAR(log->held_memory);
}
