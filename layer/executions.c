// Following submitted command buffers, and sending their results once the device has written them.
#include <stdatomic.h>

#include "layer.h"

#define LOOKS_UNTIL_STALLED 10  // of the watcher's. After them, unfinished results are sent too.

static _Atomic uint32_t *progress_of(const Piece *piece) {
    return (_Atomic uint32_t *)(piece->block->mapped + piece->offset);
}

static const char *contents_of(const Piece *piece) { return piece->block->mapped + piece->offset + PIECE_HEADER; }

static Results *results_of(const Execution *execution) {
    return execution->snapshot ? &execution->snapshot->results : &execution->log->results;
}

static bool is_finished(const Execution *execution) {
    EACH (piece, results_of(execution)->pieces)
        if (*progress_of(piece) != COMPLETE) return false;
    return true;
}

// Send what there is, unless it has been sent already.
static void report(Execution *execution) {
    LIST(uint64_t) words = {0};
    LIST(uint32_t) pieces = {0};  // the progress, the capture and the number of words of each
    uint64_t total = 0;
    const Results *results = results_of(execution);
    EACH (piece, results->pieces) {
        uint32_t numbers[] = {*progress_of(piece), piece->capture, piece->capture ? 0 : (uint32_t)(piece->size / 8)};
        EXTEND(pieces, numbers, 3);
        EXTEND(words, contents_of(piece), numbers[2]);
        total += numbers[0];
    }
    if (total != execution->progress) {
        TELL(RESULTS, NUMBERS(execution->id), ITEMS(pieces), ITEMS(words));
        for (size_t i = 0; i < results->pieces.count; i++) {
            const Piece *piece = &results->pieces.items[i];
            if (!piece->capture || pieces.items[3 * i] == NOT_STARTED) continue;
            Answer wanted;
            ASK(OFFER, &wanted, NUMBERS(execution->id, i + 1, piece->capture, pieces.items[3 * i]));
            if (answered(&wanted, 0))
                TELL(CAPTURE, NUMBERS(execution->id, i + 1, piece->capture, pieces.items[3 * i]),
                     (Part){contents_of(piece), piece->size});
            free(wanted.storage);
        }
    }
    execution->progress = total;
    CLEAR(words);
    CLEAR(pieces);
}

// The executions of `ending` are dropped whether they finished or not. The caller holds the queue lock.
static void collect_locked(Device *device, bool unfinished_too, const Log *ending) {
    size_t kept = 0;
    EACH (execution, device->pending) {
        bool over = is_finished(execution) || execution->log == ending;
        if (over || unfinished_too) report(execution);
        if (!over)
            device->pending.items[kept++] = *execution;
        else if (execution->snapshot)
            execution->snapshot->busy = false;
    }
    device->pending.count = kept;
}

void collect(Device *device, bool unfinished_too) {
    lock(&device->queue_lock);
    collect_locked(device, unfinished_too, NULL);
    unlock(&device->queue_lock);
}

void watch(void *argument) {
    Device *device = argument;
    lock(&device->queue_lock);
    collect_locked(device, device->pending.count && ++device->pending.items[0].looks > LOOKS_UNTIL_STALLED, NULL);
    unlock(&device->queue_lock);
}

static VkCommandPool own_pool(Device *device, uint32_t family) {
    VkCommandPool pool = (uintptr_t)table_get(&device->own_pools, family + 1);
    VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family};
    if (!pool && device->next.CreateCommandPool(device->handle, &info, NULL, &pool)) return 0;
    table_put(&device->own_pools, family + 1, (void *)(uintptr_t)pool);
    return pool;
}

static Snapshot *free_snapshot(CommandBuffer *commands) {
    Device *device = commands->device;
    Log *log = &commands->log;
    EACH (snapshot, log->snapshots)
        if (!(*snapshot)->busy) return *snapshot;
    Snapshot made = {0};
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = own_pool(device, commands->pool->family),
                                        .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    if (!info.commandPool || device->next.AllocateCommandBuffers(device->handle, &info, &made.commands)) return NULL;
    device->adopt(device->handle, made.commands);
    if (device->next.BeginCommandBuffer(made.commands, &begin) ||
        !copy_results(device, made.commands, &log->results, &made.results) ||
        device->next.EndCommandBuffer(made.commands)) {
        device->next.FreeCommandBuffers(device->handle, info.commandPool, 1, &made.commands);
        free_results(device, &made.results);
        return NULL;
    }
    APPEND(log->snapshots, duplicate(&made, sizeof made));
    return log->snapshots.items[log->snapshots.count - 1];
}

// Call this before the driver gets the command buffer, so that vkkit knows of it if the program dies there.
// If `follower` is given, it may be set to a command buffer that must be submitted straight after this one.
uint64_t begin_execution(CommandBuffer *commands, VkQueue queue, bool waits, VkCommandBuffer *follower) {
    Device *device = commands->device;
    Log *log = &commands->log;
    EACH (command, log->commands)
        if (command->replacement) count_replaced(command->replacement);
    if (!timing || !connected() || !(log->commands.count || waits)) return 0;
    lock(&device->queue_lock);
    if (atomic_exchange(&log->submitted, true))
        dispatches_expected += log->dispatch_count;
    else
        TELL(LOG, NUMBERS(log->id), ITEMS(log->commands), ITEMS(log->ranges), ITEMS(log->data));
    collect_locked(device, false, log->simultaneous ? NULL : log);

    Execution execution = {.id = new_id(), .log = log, .queue = queue};
    bool followed = log->results.pieces.count;
    if (followed && log->simultaneous) {
        // On two queues at once, it would write the same results twice, so neither execution can be trusted.
        EACH (other, device->pending)
            if (other->log == log && other->queue != queue) {
                TELL(MIXED, NUMBERS(other->id));
                followed = false;
            }
        execution.snapshot = followed && follower && !log->ends_suspended ? free_snapshot(commands) : NULL;
        if ((followed = execution.snapshot)) {
            execution.snapshot->busy = true;
            *follower = execution.snapshot->commands;
        }
    }
    if (followed) {
        EACH (piece, results_of(&execution)->pieces) *progress_of(piece) = NOT_STARTED;
        APPEND(device->pending, execution);
    }
    lock(&device->lock);
    uint64_t addresses_taken = device->addresses_taken;
    unlock(&device->lock);
    TELL(SUBMIT, NUMBERS(execution.id, log->id, device->id, (uintptr_t)queue, followed, waits, device->host_waits,
                         device->families.items[commands->pool->family].timestampValidBits, addresses_taken));
    unlock(&device->queue_lock);
    return execution.id;
}

void cancel_execution(Device *device, uint64_t id) {
    lock(&device->queue_lock);
    size_t kept = 0;
    EACH (execution, device->pending) {
        if (execution->id != id)
            device->pending.items[kept++] = *execution;
        else if (execution->snapshot)
            execution->snapshot->busy = false;
    }
    device->pending.count = kept;
    TELL(CANCEL, NUMBERS(id));
    unlock(&device->queue_lock);
}

// The program resets or frees a command buffer only when the device has finished with it, or is lost.
void clear_log(CommandBuffer *commands) {
    Device *device = commands->device;
    Log *log = &commands->log;
    if (timing && (log->commands.count || log->submitted)) {
        lock(&device->queue_lock);
        collect_locked(device, false, log);
        EACH (snapshot, log->snapshots) {
            device->next.FreeCommandBuffers(device->handle, own_pool(device, commands->pool->family), 1,
                                            &(*snapshot)->commands);
            free_results(device, &(*snapshot)->results);
            free(*snapshot);
        }
        TELL(RELEASE, NUMBERS(log->id));
        unlock(&device->queue_lock);
    }
    free_results(device, &log->results);
    release_buffers(device, log);
    lock(&device->lock);
    EXTEND(device->spare_pools, log->pools.items, log->pools.count);
    unlock(&device->lock);
    if (!log->submitted) dispatches_expected -= log->dispatch_count;
    CLEAR(log->pools);
    CLEAR(log->snapshots);
    CLEAR(log->commands);
    CLEAR(log->ranges);
    CLEAR(log->data);
    memset(log, 0, sizeof *log);
}
