// Noting the program's barriers. A dependency between two dispatches begins with a barrier that waits for dispatches,
// and ends with one that holds dispatches back. Mostly those are the same, but a copy may lie between them.
#include "layer.h"

#define DISPATCHES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
#define WAITS_FOR_DISPATCHES (DISPATCHES | VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT)
#define HOLDS_DISPATCHES                                                                    \
    (DISPATCHES | VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT | \
     VK_PIPELINE_STAGE_ALL_GRAPHICS_BIT)
#define SHADER_WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT)
#define SHADER_ACCESSES                                                                                   \
    (SHADER_WRITES | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | \
     VK_ACCESS_2_SHADER_STORAGE_READ_BIT | VK_ACCESS_2_SHADER_SAMPLED_READ_BIT)

// One side of a barrier.
typedef struct {
    uint64_t stages, access;
} Scope;

// The memory that a barrier is for: a part of a buffer or of an image, or with neither, all of it.
typedef struct {
    VkDescriptorBufferInfo bytes;
    VkImage image;
    VkImageSubresourceRange texels;
} Covered;

// Log what has been begun. Its writes stay in waiting unless they are now `visible` to shaders.
static void end_dependency(CommandBuffer *commands, bool visible) {
    Dependency *begun = &commands->begun;
    if (!begun->waits) return;
    Log *log = &commands->log;
    uint32_t later = log->dispatch_count - begun->reach;
    // Barriers with no dispatch between them are noted as one, if they wait for the same dispatches.
    const Command *last = log->commands.count ? &log->commands.items[log->commands.count - 1] : NULL;
    if (!last || !(last->flags & BARRIER) || last->groups[0] != later)
        APPEND(log->commands,
               (Command){.flags = BARRIER, .groups = {later}, .first_range = (uint32_t)log->ranges.count});
    if (visible) {
        Command *barrier = &log->commands.items[log->commands.count - 1];
        if (begun->flushes_all) barrier->flags |= FLUSHES_ALL;
        EXTEND(log->ranges, begun->flushed.items, begun->flushed.count);
        barrier->range_count += (uint32_t)begun->flushed.count;
        begun->flushes_all = false;
        begun->flushed.count = 0;
    }
    begun->waits = begun->flushes_all || begun->flushed.count;
    if (!begun->waits) begun->reach = 0;
}

void assume_dependency_ends(CommandBuffer *commands) { end_dependency(commands, true); }

static void note_flush(Device *device, Dependency *begun, const Covered *covered) {
    lock(&device->lock);
    const Buffer *buffer = table_get(&device->buffers, covered->bytes.buffer);
    const Image *image = table_get(&device->images, covered->image);
    if (buffer) {
        APPEND(begun->flushed, range_in(buffer, covered->bytes.offset, covered->bytes.range));
    } else if (image) {
        VkImageSubresourceRange part = within_image(image, covered->texels);
        for (uint32_t level = part.baseMipLevel; level < part.baseMipLevel + part.levelCount; level++)
            APPEND(begun->flushed, range_of_layers(image, level, part.baseArrayLayer, part.layerCount));
    } else if (!covered->image) {
        begun->flushes_all = true;
    }
    unlock(&device->lock);
}

// It waits for the first `reach` dispatches of the log, and for those of earlier command buffers.
static void note_barrier(CommandBuffer *commands, uint32_t reach, Scope from, Scope to, const Covered *covered) {
    Dependency *begun = &commands->begun;
    if (from.stages & WAITS_FOR_DISPATCHES) {
        begun->waits = true;
        if (reach > begun->reach) begun->reach = reach;
        if (from.access & SHADER_WRITES) note_flush(commands->device, begun, covered);
    }
    if (to.stages & HOLDS_DISPATCHES) end_dependency(commands, to.stages & DISPATCHES && to.access & SHADER_ACCESSES);
}

#define ALL_MEMORY (&(const Covered){0})
#define IN_BUFFER(one) (&(const Covered){.bytes = {(one).buffer, (one).offset, (one).size}})
#define IN_IMAGE(one) (&(const Covered){.image = (one).image, .texels = (one).subresourceRange})
#define SCOPES_AT(one, from, to) \
    (Scope){from, (one).srcAccessMask}, (Scope) { to, (one).dstAccessMask }
#define SCOPES(one) SCOPES_AT(one, (one).srcStageMask, (one).dstStageMask)

static void note_barriers(CommandBuffer *commands, uint32_t reach, VkPipelineStageFlags from, VkPipelineStageFlags to,
                          uint32_t memory_count, const VkMemoryBarrier *memory, uint32_t buffer_count,
                          const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                          const VkImageMemoryBarrier *images) {
    if (!timing) return;
    note_barrier(commands, reach, (Scope){from, 0}, (Scope){to, 0}, ALL_MEMORY);
    for (uint32_t i = 0; i < memory_count; i++)
        note_barrier(commands, reach, SCOPES_AT(memory[i], from, to), ALL_MEMORY);
    for (uint32_t i = 0; i < buffer_count; i++)
        note_barrier(commands, reach, SCOPES_AT(buffers[i], from, to), IN_BUFFER(buffers[i]));
    for (uint32_t i = 0; i < image_count; i++)
        note_barrier(commands, reach, SCOPES_AT(images[i], from, to), IN_IMAGE(images[i]));
}

static void note_dependency(CommandBuffer *commands, uint32_t reach, const VkDependencyInfo *info) {
    if (!timing) return;
    const VkBufferMemoryBarrier2 *buffers = info->pBufferMemoryBarriers;
    const VkImageMemoryBarrier2 *images = info->pImageMemoryBarriers;
    for (uint32_t i = 0; i < info->memoryBarrierCount; i++)
        note_barrier(commands, reach, SCOPES(info->pMemoryBarriers[i]), ALL_MEMORY);
    for (uint32_t i = 0; i < info->bufferMemoryBarrierCount; i++)
        note_barrier(commands, reach, SCOPES(buffers[i]), IN_BUFFER(buffers[i]));
    for (uint32_t i = 0; i < info->imageMemoryBarrierCount; i++)
        note_barrier(commands, reach, SCOPES(images[i]), IN_IMAGE(images[i]));
}

void hook_CmdPipelineBarrier(VkCommandBuffer handle, VkPipelineStageFlags from, VkPipelineStageFlags to,
                             VkDependencyFlags flags, uint32_t memory_count, const VkMemoryBarrier *memory,
                             uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                             const VkImageMemoryBarrier *images) {
    CommandBuffer *commands = command_buffer_of(handle);
    note_barriers(commands, commands->log.dispatch_count, from, to, memory_count, memory, buffer_count, buffers,
                  image_count, images);
    commands->device->next.CmdPipelineBarrier(handle, from, to, flags, memory_count, memory, buffer_count, buffers,
                                              image_count, images);
}

void hook_CmdPipelineBarrier2(VkCommandBuffer handle, const VkDependencyInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    note_dependency(commands, commands->log.dispatch_count, info);
    commands->device->next.CmdPipelineBarrier2(handle, info);
}

static const DeviceFunctions *before_setting(VkCommandBuffer handle, VkEvent event) {
    CommandBuffer *commands = command_buffer_of(handle);
    if (timing) table_put(&commands->events, event, (void *)((uintptr_t)commands->log.dispatch_count + 1));
    return &commands->device->next;
}

void hook_CmdSetEvent(VkCommandBuffer handle, VkEvent event, VkPipelineStageFlags stages) {
    before_setting(handle, event)->CmdSetEvent(handle, event, stages);
}

void hook_CmdSetEvent2(VkCommandBuffer handle, VkEvent event, const VkDependencyInfo *info) {
    before_setting(handle, event)->CmdSetEvent2(handle, event, info);
}

// A wait for events is for the dispatches before the last of them was set. One that was set elsewhere came before all
// the dispatches of this command buffer.
static uint32_t reach_of(const CommandBuffer *commands, uint32_t count, const VkEvent *events) {
    uintptr_t latest = 1;
    for (uint32_t i = 0; i < count; i++) {
        uintptr_t set_at = (uintptr_t)table_get(&commands->events, events[i]);
        if (set_at > latest) latest = set_at;
    }
    return (uint32_t)latest - 1;
}

void hook_CmdWaitEvents(VkCommandBuffer handle, uint32_t count, const VkEvent *events, VkPipelineStageFlags from,
                        VkPipelineStageFlags to, uint32_t memory_count, const VkMemoryBarrier *memory,
                        uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                        const VkImageMemoryBarrier *images) {
    CommandBuffer *commands = command_buffer_of(handle);
    note_barriers(commands, reach_of(commands, count, events), from, to, memory_count, memory, buffer_count, buffers,
                  image_count, images);
    before_other_work(handle)->CmdWaitEvents(handle, count, events, from, to, memory_count, memory, buffer_count,
                                             buffers, image_count, images);
}

void hook_CmdWaitEvents2(VkCommandBuffer handle, uint32_t count, const VkEvent *events, const VkDependencyInfo *infos) {
    CommandBuffer *commands = command_buffer_of(handle);
    for (uint32_t i = 0; i < count; i++) note_dependency(commands, reach_of(commands, 1, &events[i]), &infos[i]);
    before_other_work(handle)->CmdWaitEvents2(handle, count, events, infos);
}

// A render pass may hold dependencies on earlier dispatches. They are not read, so it counts as a full barrier.
static const DeviceFunctions *before_render_pass(VkCommandBuffer handle) {
    Scope all = {DISPATCHES, SHADER_ACCESSES};
    CommandBuffer *commands = command_buffer_of(handle);
    if (timing) note_barrier(commands, commands->log.dispatch_count, all, all, ALL_MEMORY);
    return before_other_work(handle);
}

void hook_CmdBeginRenderPass(VkCommandBuffer handle, const VkRenderPassBeginInfo *info, VkSubpassContents contents) {
    before_render_pass(handle)->CmdBeginRenderPass(handle, info, contents);
}

void hook_CmdBeginRenderPass2(VkCommandBuffer handle, const VkRenderPassBeginInfo *info,
                              const VkSubpassBeginInfo *subpass) {
    before_render_pass(handle)->CmdBeginRenderPass2(handle, info, subpass);
}
