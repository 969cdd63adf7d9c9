// Submissions, and the program's waits. Results are collected after each wait, before the program can crash.
#include "layer.h"

typedef LIST(uint64_t) Begun;

static VkResult noting_loss(Device *device, VkResult result) {
    if (result == VK_ERROR_DEVICE_LOST) {
        collect(device, true);
        TELL(LOST, NUMBERS(device->id));
    }
    return result;
}

static VkResult end_submission(Device *device, VkResult result, Begun *begun, Copies *copies) {
    if (result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST)
        EACH (id, *begun)
            if (*id) cancel_execution(device, *id);
    CLEAR(*begun);
    free_copies(copies);
    return noting_loss(device, result);
}

// Work that is submitted after a wait counts as ordered after all earlier work. That may hide a missing barrier,
// and never invents one. A batch that waits for a semaphore and has no command buffer counts too.
static void count_wait(Device *device) {
    lock(&device->queue_lock);
    device->host_waits++;
    unlock(&device->queue_lock);
}

VkResult hook_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *given, VkFence fence) {
    Device *device = device_of(queue);
    Begun begun = {0};
    Copies copies = {0};
    VkSubmitInfo *batches = duplicate(given, count * sizeof *given);
    APPEND(copies, batches);
    for (VkSubmitInfo *batch = batches; batch < batches + count; batch++) {
        // This structure has a mask for each command buffer, so none can be added.
        bool fixed = find_struct(batch->pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_SUBMIT_INFO);
        if (!batch->commandBufferCount && batch->waitSemaphoreCount) count_wait(device);
        LIST(VkCommandBuffer) buffers = {0};
        for (uint32_t i = 0; i < batch->commandBufferCount; i++) {
            VkCommandBuffer handle = batch->pCommandBuffers[i], follower = NULL;
            bool waits = !i && batch->waitSemaphoreCount;
            APPEND(begun, begin_execution(command_buffer_of(handle), queue, waits, fixed ? NULL : &follower));
            APPEND(buffers, handle);
            if (follower) APPEND(buffers, follower);
        }
        batch->commandBufferCount = (uint32_t)buffers.count;
        batch->pCommandBuffers = buffers.items;
        APPEND(copies, buffers.items);
    }
    return end_submission(device, device->next.QueueSubmit(queue, count, batches, fence), &begun, &copies);
}

VkResult hook_QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2 *given, VkFence fence) {
    Device *device = device_of(queue);
    Begun begun = {0};
    Copies copies = {0};
    VkSubmitInfo2 *batches = duplicate(given, count * sizeof *given);
    APPEND(copies, batches);
    for (VkSubmitInfo2 *batch = batches; batch < batches + count; batch++) {
        if (!batch->commandBufferInfoCount && batch->waitSemaphoreInfoCount) count_wait(device);
        LIST(VkCommandBufferSubmitInfo) buffers = {0};
        for (uint32_t i = 0; i < batch->commandBufferInfoCount; i++) {
            VkCommandBufferSubmitInfo info = batch->pCommandBufferInfos[i];
            VkCommandBufferSubmitInfo follower = {.sType = info.sType, .deviceMask = info.deviceMask};
            bool waits = !i && batch->waitSemaphoreInfoCount;
            APPEND(begun,
                   begin_execution(command_buffer_of(info.commandBuffer), queue, waits, &follower.commandBuffer));
            APPEND(buffers, info);
            if (follower.commandBuffer) APPEND(buffers, follower);
        }
        batch->commandBufferInfoCount = (uint32_t)buffers.count;
        batch->pCommandBufferInfos = buffers.items;
        APPEND(copies, buffers.items);
    }
    return end_submission(device, device->next.QueueSubmit2(queue, count, batches, fence), &begun, &copies);
}

static VkResult after_wait(Device *device, VkResult result) {
    if (timing && (result == VK_SUCCESS || result == VK_EVENT_SET)) {
        count_wait(device);
        collect(device, false);
    }
    return noting_loss(device, result);
}

VkResult hook_QueueWaitIdle(VkQueue queue) {
    Device *device = device_of(queue);
    return after_wait(device, device->next.QueueWaitIdle(queue));
}

VkResult hook_DeviceWaitIdle(VkDevice handle) {
    Device *device = device_of(handle);
    return after_wait(device, device->next.DeviceWaitIdle(handle));
}

VkResult hook_WaitForFences(VkDevice handle, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t timeout) {
    Device *device = device_of(handle);
    return after_wait(device, device->next.WaitForFences(handle, count, fences, all, timeout));
}

VkResult hook_GetFenceStatus(VkDevice handle, VkFence fence) {
    Device *device = device_of(handle);
    return after_wait(device, device->next.GetFenceStatus(handle, fence));
}

VkResult hook_WaitSemaphores(VkDevice handle, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    Device *device = device_of(handle);
    return after_wait(device, device->next.WaitSemaphores(handle, info, timeout));
}

VkResult hook_GetSemaphoreCounterValue(VkDevice handle, VkSemaphore semaphore, uint64_t *value) {
    Device *device = device_of(handle);
    return after_wait(device, device->next.GetSemaphoreCounterValue(handle, semaphore, value));
}

VkResult hook_GetEventStatus(VkDevice handle, VkEvent event) {
    Device *device = device_of(handle);
    return after_wait(device, device->next.GetEventStatus(handle, event));
}
