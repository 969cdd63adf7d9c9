// How results leave the device. A command buffer copies its timestamps and tensors into mapped memory, and
// marks each piece once it is whole. So the host never waits, and can see how far a hung submission came.
#include "layer.h"

#define SMALL_BLOCK (64u << 10)  // these are reused
#define LARGEST_SHARED_BLOCK (64u << 20)
#define QUERIES_IN_POOL 512

bool can_measure(const CommandBuffer *commands) {
    const Device *device = commands->device;
    return !commands->pool->is_protected && !device->is_group;
}

static void barrier(Device *device, VkCommandBuffer handle, VkPipelineStageFlags stages) {
    bool all = stages == VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkMemoryBarrier memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = all ? VK_ACCESS_MEMORY_WRITE_BIT : VK_ACCESS_TRANSFER_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_HOST_READ_BIT | (all ? VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT
                                                        : VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)};
    device->next.CmdPipelineBarrier(handle, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0, NULL, 0,
                                    NULL);
}

void full_barrier(Device *device, VkCommandBuffer handle) {
    barrier(device, handle, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
}

static void destroy_block(Device *device, Block *block) {
    device->next.DestroyBuffer(device->handle, block->buffer, NULL);
    device->next.FreeMemory(device->handle, block->memory, NULL);
    free(block);
}

static uint32_t memory_type(const Device *device, uint32_t allowed, VkMemoryPropertyFlags wanted) {
    wanted |= VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    for (uint32_t i = 0; i < device->memory_types.memoryTypeCount; i++)
        if (allowed >> i & 1 && (device->memory_types.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
    return UINT32_MAX;
}

static Block *new_block(Device *device, uint64_t size) {
    lock(&device->lock);
    bool spare = size == SMALL_BLOCK && device->spare_blocks.count;
    Block *block = spare ? device->spare_blocks.items[--device->spare_blocks.count] : allocate(sizeof *block);
    unlock(&device->lock);
    block->size = size;
    block->used = 0;
    if (spare) return block;

    const DeviceFunctions *next = &device->next;
    VkBufferCreateInfo buffer = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                 .size = size,
                                 .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (next->CreateBuffer(device->handle, &buffer, NULL, &block->buffer)) {
        free(block);
        return NULL;
    }
    VkMemoryRequirements needs;
    next->GetBufferMemoryRequirements(device->handle, block->buffer, &needs);
    // Reading memory that is not cached is many times slower. Vulkan promises only the other kind.
    uint32_t type = memory_type(device, needs.memoryTypeBits, VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    VkMemoryAllocateInfo memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .allocationSize = needs.size,
        .memoryTypeIndex = type == UINT32_MAX ? memory_type(device, needs.memoryTypeBits, 0) : type};
    if (next->AllocateMemory(device->handle, &memory, NULL, &block->memory))
        block->memory = 0;
    else if (!next->BindBufferMemory(device->handle, block->buffer, block->memory, 0) &&
             !next->MapMemory(device->handle, block->memory, 0, VK_WHOLE_SIZE, 0, (void **)&block->mapped))
        return block;
    destroy_block(device, block);
    return NULL;
}

// NULL if there is no memory. The pointer holds until the next piece is added.
Piece *new_piece(Device *device, Results *results, uint64_t size, uint32_t capture) {
    uint64_t needed = PIECE_HEADER + round_up(size, 16);
    Block *block = results->blocks.count ? results->blocks.items[results->blocks.count - 1] : NULL;
    if (!block || block->size - block->used < needed) {
        // Blocks grow, since a device may allow only 4,096 allocations.
        uint64_t usual = !block                                   ? SMALL_BLOCK
                         : block->size < LARGEST_SHARED_BLOCK / 2 ? block->size * 2
                                                                  : LARGEST_SHARED_BLOCK;
        if (!(block = new_block(device, needed > usual ? needed : usual))) return NULL;
        APPEND(results->blocks, block);
    }
    APPEND(results->pieces, (Piece){block, block->used, size, capture});
    block->used += needed;
    return &results->pieces.items[results->pieces.count - 1];
}

void mark_progress(Device *device, VkCommandBuffer handle, const Piece *piece, Progress progress) {
    barrier(device, handle, VK_PIPELINE_STAGE_TRANSFER_BIT);
    device->next.CmdFillBuffer(handle, piece->block->buffer, piece->offset, 4, progress);
    barrier(device, handle, VK_PIPELINE_STAGE_TRANSFER_BIT);
}

// Add a copy of each piece to `to`, or of none if there is no memory for all.
bool copy_results(Device *device, VkCommandBuffer handle, const Results *from, Results *to) {
    size_t first = to->pieces.count;
    EACH (piece, from->pieces)
        if (!new_piece(device, to, piece->size, piece->capture)) {
            to->pieces.count = first;
            return false;
        }
    barrier(device, handle, VK_PIPELINE_STAGE_TRANSFER_BIT);
    for (size_t i = 0; i < from->pieces.count; i++) {
        const Piece *source = &from->pieces.items[i], *target = &to->pieces.items[first + i];
        VkBufferCopy region = {source->offset + PIECE_HEADER, target->offset + PIECE_HEADER, source->size};
        if (region.size) device->next.CmdCopyBuffer(handle, source->block->buffer, target->block->buffer, 1, &region);
        mark_progress(device, handle, target, COMPLETE);
    }
    return true;
}

// Returns the timestamp's number among the log's words, or 0 if there is none. It is written once all earlier
// work has ended, so a dispatch's time is what it adds, and the times of overlapping dispatches sum rightly.
uint32_t write_timestamp(CommandBuffer *commands) {
    Device *device = commands->device;
    Log *log = &commands->log;
    if (!device->families.items[commands->pool->family].timestampValidBits) return 0;
    if (!log->open_queries) {
        lock(&device->lock);
        VkQueryPool pool = device->spare_pools.count ? device->spare_pools.items[--device->spare_pools.count] : 0;
        unlock(&device->lock);
        VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = QUERIES_IN_POOL};
        if (!pool && device->next.CreateQueryPool(device->handle, &info, NULL, &pool)) return 0;
        APPEND(log->pools, pool);
        device->next.CmdResetQueryPool(commands->handle, pool, 0, QUERIES_IN_POOL);
    }
    VkQueryPool pool = log->pools.items[log->pools.count - 1];
    device->next.CmdWriteTimestamp(commands->handle, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, log->open_queries++);
    return log->fresh_stamp = ++log->word_count;
}

// The timestamp that the next dispatch starts from: the end of the last one, if nothing came between.
uint32_t start_timestamp(CommandBuffer *commands) {
    if (commands->log.open_queries + 2 > QUERIES_IN_POOL) close_queries(commands);
    return commands->log.fresh_stamp ? commands->log.fresh_stamp : write_timestamp(commands);
}

void close_queries(CommandBuffer *commands) {
    Device *device = commands->device;
    Log *log = &commands->log;
    uint32_t count = log->open_queries;
    if (!count) return;
    log->open_queries = log->fresh_stamp = 0;
    Piece *piece = new_piece(device, &log->results, count * 8, 0);
    if (!piece) {
        log->word_count -= count;
        EACH (command, log->commands)
            if (command->end > log->word_count) command->start = command->end = 0;
        return;
    }
    // Waiting for a query costs NVIDIA's driver a microsecond each, so only the last is waited for.
    VkQueryPool pool = log->pools.items[log->pools.count - 1];
    uint64_t at = piece->offset + PIECE_HEADER;
    PFN_vkCmdCopyQueryPoolResults copy = device->next.CmdCopyQueryPoolResults;
    copy(commands->handle, pool, count - 1, 1, piece->block->buffer, at + 8 * (count - 1), 8,
         VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    full_barrier(device, commands->handle);
    if (count > 1) copy(commands->handle, pool, 0, count - 1, piece->block->buffer, at, 8, VK_QUERY_RESULT_64_BIT);
    mark_progress(device, commands->handle, piece, COMPLETE);
}

void free_results(Device *device, Results *results) {
    EACH (block, results->blocks) {
        if ((*block)->size != SMALL_BLOCK) {
            destroy_block(device, *block);
            continue;
        }
        lock(&device->lock);
        APPEND(device->spare_blocks, *block);
        unlock(&device->lock);
    }
    CLEAR(results->blocks);
    CLEAR(results->pieces);
}

void free_spares(Device *device) {
    EACH (block, device->spare_blocks) destroy_block(device, *block);
    EACH (pool, device->spare_pools) device->next.DestroyQueryPool(device->handle, *pool, NULL);
    CLEAR(device->spare_blocks);
    CLEAR(device->spare_pools);
}
