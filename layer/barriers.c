// Noting the program's barriers. A dependency between two dispatches begins with a barrier that waits for dispatches,
// and ends with one that holds dispatches back. Mostly those are the same, but a copy may lie between them.
#include "layer.h"

#define DISPATCHES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
#define WAITS_FOR_DISPATCHES (DISPATCHES | VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT)
#define HOLDS_DISPATCHES \
    (DISPATCHES | VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT | \
     VK_PIPELINE_STAGE_ALL_GRAPHICS_BIT)
#define SHADER_WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT)
#define SHADER_ACCESSES \
    (SHADER_WRITES | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | \
     VK_ACCESS_2_SHADER_STORAGE_READ_BIT)

// One side of a barrier.
typedef struct {
    uint64_t stages, access;
} Scope;

// Log what has been begun. Its writes stay in waiting unless they are now `visible` to shaders.
static void end_dependency(CommandBuffer *commands, bool visible) {
    Dependency *begun = &commands->begun;
    if (!begun->waits) return;
    Log *log = &commands->log;
    // Barriers with no dispatch between them are noted as one.
    if (!log->commands.count || !(log->commands.items[log->commands.count - 1].flags & BARRIER))
        APPEND(log->commands, (Command){.flags = BARRIER, .first_range = (uint32_t)log->ranges.count});
    if (visible) {
        Command *barrier = &log->commands.items[log->commands.count - 1];
        if (begun->flushes_all) barrier->flags |= FLUSHES_ALL;
        EXTEND(log->ranges, begun->flushed.items, begun->flushed.count);
        barrier->range_count += (uint32_t)begun->flushed.count;
        begun->flushes_all = false;
        begun->flushed.count = 0;
    }
    begun->waits = begun->flushes_all || begun->flushed.count;
}

void assume_dependency_ends(CommandBuffer *commands) { end_dependency(commands, true); }

// `buffer` is 0 for a barrier that covers all memory.
static void note_barrier(CommandBuffer *commands, Scope from, Scope to, VkBuffer buffer, uint64_t offset,
                         uint64_t size) {
    if (!timing) return;
    Dependency *begun = &commands->begun;
    if (from.stages & WAITS_FOR_DISPATCHES) begun->waits = true;
    if (from.stages & WAITS_FOR_DISPATCHES && from.access & SHADER_WRITES) {
        lock(&commands->device->lock);
        const Buffer *found = table_get(&commands->device->buffers, buffer);
        if (found)
            APPEND(begun->flushed, range_in(found, offset, size));
        else
            begun->flushes_all = true;
        unlock(&commands->device->lock);
    }
    if (to.stages & HOLDS_DISPATCHES) end_dependency(commands, to.stages & DISPATCHES && to.access & SHADER_ACCESSES);
}

static void note_barriers(CommandBuffer *commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                          uint32_t memory_count, const VkMemoryBarrier *memory, uint32_t buffer_count,
                          const VkBufferMemoryBarrier *buffers) {
    note_barrier(commands, (Scope){from, 0}, (Scope){to, 0}, 0, 0, 0);
    for (uint32_t i = 0; i < memory_count; i++)
        note_barrier(commands, (Scope){from, memory[i].srcAccessMask}, (Scope){to, memory[i].dstAccessMask}, 0, 0, 0);
    for (uint32_t i = 0; i < buffer_count; i++)
        note_barrier(commands, (Scope){from, buffers[i].srcAccessMask}, (Scope){to, buffers[i].dstAccessMask},
                     buffers[i].buffer, buffers[i].offset, buffers[i].size);
}

#define SCOPES(one) (Scope){(one).srcStageMask, (one).srcAccessMask}, (Scope){(one).dstStageMask, (one).dstAccessMask}

static void note_dependency(CommandBuffer *commands, const VkDependencyInfo *info) {
    for (uint32_t i = 0; i < info->memoryBarrierCount; i++)
        note_barrier(commands, SCOPES(info->pMemoryBarriers[i]), 0, 0, 0);
    for (uint32_t i = 0; i < info->imageMemoryBarrierCount; i++) {
        const VkImageMemoryBarrier2 *one = &info->pImageMemoryBarriers[i];
        note_barrier(commands, (Scope){one->srcStageMask, 0}, (Scope){one->dstStageMask, 0}, 0, 0, 0);
    }
    for (uint32_t i = 0; i < info->bufferMemoryBarrierCount; i++) {
        const VkBufferMemoryBarrier2 *one = &info->pBufferMemoryBarriers[i];
        note_barrier(commands, SCOPES(*one), one->buffer, one->offset, one->size);
    }
}

void hook_CmdPipelineBarrier(VkCommandBuffer handle, VkPipelineStageFlags from, VkPipelineStageFlags to,
                             VkDependencyFlags flags, uint32_t memory_count, const VkMemoryBarrier *memory,
                             uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                             const VkImageMemoryBarrier *images) {
    CommandBuffer *commands = command_buffer_of(handle);
    note_barriers(commands, from, to, memory_count, memory, buffer_count, buffers);
    commands->device->next.CmdPipelineBarrier(handle, from, to, flags, memory_count, memory, buffer_count, buffers,
                                              image_count, images);
}

void hook_CmdPipelineBarrier2(VkCommandBuffer handle, const VkDependencyInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    note_dependency(commands, info);
    commands->device->next.CmdPipelineBarrier2(handle, info);
}

void hook_CmdWaitEvents(VkCommandBuffer handle, uint32_t count, const VkEvent *events, VkPipelineStageFlags from,
                        VkPipelineStageFlags to, uint32_t memory_count, const VkMemoryBarrier *memory,
                        uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                        const VkImageMemoryBarrier *images) {
    note_barriers(command_buffer_of(handle), from, to, memory_count, memory, buffer_count, buffers);
    before_other_work(handle)->CmdWaitEvents(handle, count, events, from, to, memory_count, memory, buffer_count,
                                             buffers, image_count, images);
}

void hook_CmdWaitEvents2(VkCommandBuffer handle, uint32_t count, const VkEvent *events, const VkDependencyInfo *infos) {
    for (uint32_t i = 0; i < count; i++) note_dependency(command_buffer_of(handle), &infos[i]);
    before_other_work(handle)->CmdWaitEvents2(handle, count, events, infos);
}

// A render pass may hold dependencies on earlier dispatches. They are not read, so it counts as a full barrier.
static const DeviceFunctions *before_render_pass(VkCommandBuffer handle) {
    Scope all = {DISPATCHES, SHADER_ACCESSES};
    note_barrier(command_buffer_of(handle), all, all, 0, 0, 0);
    return before_other_work(handle);
}

void hook_CmdBeginRenderPass(VkCommandBuffer handle, const VkRenderPassBeginInfo *info, VkSubpassContents contents) {
    before_render_pass(handle)->CmdBeginRenderPass(handle, info, contents);
}

void hook_CmdBeginRenderPass2(VkCommandBuffer handle, const VkRenderPassBeginInfo *info,
                              const VkSubpassBeginInfo *subpass) {
    before_render_pass(handle)->CmdBeginRenderPass2(handle, info, subpass);
}
