// Noting the program's barriers. Only one that waits for earlier dispatches can begin a dependency between two.
#include "layer.h"

#define WAITS_FOR_DISPATCHES \
    (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT | VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
#define SHADER_WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT)

// `buffer` is 0 for a barrier that covers all memory.
static void note_barrier(CommandBuffer *commands, uint64_t stages, uint64_t access, VkBuffer buffer, uint64_t offset,
                         uint64_t size) {
    if (!timing || !(stages & WAITS_FOR_DISPATCHES)) return;
    Log *log = &commands->log;
    // Barriers with no dispatch between them are noted as one.
    if (!log->commands.count || !(log->commands.items[log->commands.count - 1].flags & BARRIER))
        APPEND(log->commands, (Command){.flags = BARRIER, .first_range = (uint32_t)log->ranges.count});
    Command *barrier = &log->commands.items[log->commands.count - 1];
    if (!(access & SHADER_WRITES)) return;
    lock(&commands->device->lock);
    const Buffer *found = table_get(&commands->device->buffers, buffer);
    if (found) {
        APPEND(log->ranges, range_in(found, offset, size));
        barrier->range_count++;
    } else
        barrier->flags |= FLUSHES_ALL;
    unlock(&commands->device->lock);
}

static void note_barriers(CommandBuffer *commands, VkPipelineStageFlags stages, uint32_t memory_count,
                          const VkMemoryBarrier *memory, uint32_t buffer_count, const VkBufferMemoryBarrier *buffers) {
    note_barrier(commands, stages, 0, 0, 0, 0);
    for (uint32_t i = 0; i < memory_count; i++) note_barrier(commands, stages, memory[i].srcAccessMask, 0, 0, 0);
    for (uint32_t i = 0; i < buffer_count; i++)
        note_barrier(commands, stages, buffers[i].srcAccessMask, buffers[i].buffer, buffers[i].offset, buffers[i].size);
}

static void note_dependency(CommandBuffer *commands, const VkDependencyInfo *info) {
    for (uint32_t i = 0; i < info->memoryBarrierCount; i++)
        note_barrier(commands, info->pMemoryBarriers[i].srcStageMask, info->pMemoryBarriers[i].srcAccessMask, 0, 0, 0);
    for (uint32_t i = 0; i < info->imageMemoryBarrierCount; i++)
        note_barrier(commands, info->pImageMemoryBarriers[i].srcStageMask, 0, 0, 0, 0);
    for (uint32_t i = 0; i < info->bufferMemoryBarrierCount; i++) {
        const VkBufferMemoryBarrier2 *one = &info->pBufferMemoryBarriers[i];
        note_barrier(commands, one->srcStageMask, one->srcAccessMask, one->buffer, one->offset, one->size);
    }
}

void hook_CmdPipelineBarrier(VkCommandBuffer handle, VkPipelineStageFlags from, VkPipelineStageFlags to,
                             VkDependencyFlags flags, uint32_t memory_count, const VkMemoryBarrier *memory,
                             uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                             const VkImageMemoryBarrier *images) {
    CommandBuffer *commands = command_buffer_of(handle);
    note_barriers(commands, from, memory_count, memory, buffer_count, buffers);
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
    note_barriers(command_buffer_of(handle), from, memory_count, memory, buffer_count, buffers);
    before_other_work(handle)->CmdWaitEvents(handle, count, events, from, to, memory_count, memory, buffer_count,
                                             buffers, image_count, images);
}

void hook_CmdWaitEvents2(VkCommandBuffer handle, uint32_t count, const VkEvent *events, const VkDependencyInfo *infos) {
    for (uint32_t i = 0; i < count; i++) note_dependency(command_buffer_of(handle), &infos[i]);
    before_other_work(handle)->CmdWaitEvents2(handle, count, events, infos);
}

// A render pass may hold dependencies on earlier dispatches. They are not read, so it counts as a full barrier.
static const DeviceFunctions *before_render_pass(VkCommandBuffer handle) {
    note_barrier(command_buffer_of(handle), WAITS_FOR_DISPATCHES, SHADER_WRITES, 0, 0, 0);
    return before_other_work(handle);
}

void hook_CmdBeginRenderPass(VkCommandBuffer handle, const VkRenderPassBeginInfo *info, VkSubpassContents contents) {
    before_render_pass(handle)->CmdBeginRenderPass(handle, info, contents);
}

void hook_CmdBeginRenderPass2(VkCommandBuffer handle, const VkRenderPassBeginInfo *info,
                              const VkSubpassBeginInfo *subpass) {
    before_render_pass(handle)->CmdBeginRenderPass2(handle, info, subpass);
}
