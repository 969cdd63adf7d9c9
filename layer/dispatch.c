// Recording one dispatch: the copies of its tensors, its timestamps, and its replacement.
#include <stdatomic.h>

#include "layer.h"

// The index that the next dispatch will have, if command buffers are submitted in the order of their recording.
_Atomic uint64_t dispatches_expected;

// A grid as one of the dispatch commands gives it.
typedef struct {
    uint32_t base[3], groups[3];
    VkBuffer buffer;  // that holds it, at `offset`
    uint64_t offset;
    const VkDispatchIndirect2InfoKHR *at_address;
} Grid;

typedef struct {
    Command command;
    Bindings bound;
    Answer plan;  // of the copies, if its tensors are kept
} Dispatch;

static Part label_of(const CommandBuffer *commands) {
    bool open = !commands->inserted_label && commands->labels.count;
    return text_part(open ? commands->labels.items[commands->labels.count - 1] : commands->inserted_label);
}

static void find_ranges(CommandBuffer *commands, const Pipeline *pipeline, Dispatch *dispatch) {
    Command *command = &dispatch->command;
    command->flags |= find_bindings(commands, pipeline, &dispatch->bound);
    command->range_count = (uint32_t)dispatch->bound.ranges.count;
    command->shape = hash_bytes(0, command->groups, sizeof command->groups);
    EACH (range, dispatch->bound.ranges) {
        command->shape = hash_bytes(command->shape, &range->size, sizeof range->size);
        if (range->view) command->shape = hash_bytes(command->shape, &range->view, sizeof range->view);
    }
    Part label = label_of(commands);
    if (pipeline->wishes & WISH_LABELS) command->shape = hash_bytes(command->shape, label.data, label.size);
}

// Ask vkkit which bytes to copy, and make room for them. The answer's numbers are the capture's, its size,
// whether this shape needs no more asking, and flags that say why there is no capture.
static void plan_copies(CommandBuffer *commands, Pipeline *pipeline, Dispatch *dispatch, uint64_t index) {
    Device *device = commands->device;
    Command *command = &dispatch->command;
    lock(&pipeline->lock);
    uintptr_t settled = (uintptr_t)table_get(&pipeline->settled, command->shape);
    unlock(&pipeline->lock);
    command->flags |= settled ? (uint32_t)settled - 1 : 0;
    if (!settled && has_hidden_alias(&dispatch->bound)) command->flags |= ALIASED;
    if (settled) return;

    lock(&device->lock);
    uint64_t addresses_taken = device->addresses_taken;
    if (pipeline->wishes & WISH_ADDRESSES)
        EACH_ENTRY (entry, device->buffers) {
            const Buffer *buffer = entry->value;
            if (!buffer->address) continue;
            Range range = range_in(buffer, 0, buffer->size);
            range.address = buffer->address;
            APPEND(dispatch->bound.ranges, range);
            APPEND(dispatch->bound.sources, (Source){.buffer = buffer->handle});
        }
    unlock(&device->lock);
    Answer *plan = &dispatch->plan;
    ASK(KEEP, plan, NUMBERS(commands->log.id, commands->log.once, index, addresses_taken),
        (Part){command, sizeof *command}, ITEMS(dispatch->bound.ranges), (Part){commands->push, command->push_size},
        label_of(commands));
    command->flags |= (uint32_t)answered(plan, 3);
    if (answered(plan, 2)) {
        lock(&pipeline->lock);
        table_put(&pipeline->settled, command->shape, (void *)(uintptr_t)(answered(plan, 3) + 1));
        unlock(&pipeline->lock);
    }
    if (!answered(plan, 0)) return;

    // Another thread may have destroyed a buffer meanwhile, if the shader could only have reached it by address.
    const Copy *copies = plan->parts[1].data;
    lock(&device->lock);
    for (size_t i = 0; i < plan->parts[1].size / sizeof *copies; i++) {
        Source *source = &dispatch->bound.sources.items[copies[i].range];
        Buffer *buffer = table_get(&device->buffers, source->buffer);
        const Range *range = &dispatch->bound.ranges.items[copies[i].range];
        bool same = buffer && buffer->memory_id == range->memory && buffer->size >= source->offset + range->size;
        if (!same) source->buffer = 0;
        if (same && range->address) hold_buffer(device, &commands->log, buffer);
    }
    unlock(&device->lock);
    close_queries(commands);  // so that pieces lie in the order in which they are completed
    Results *results = &commands->log.results;
    if (new_piece(device, results, answered(plan, 1), (uint32_t)answered(plan, 0)))
        command->piece = (uint32_t)results->pieces.count;
    else
        command->flags |= NO_MEMORY;
}

static void copy_tensors(CommandBuffer *commands, const Dispatch *dispatch, bool after) {
    if (!dispatch->command.piece) return;
    Device *device = commands->device;
    const Piece *piece = &commands->log.results.pieces.items[dispatch->command.piece - 1];
    const Copy *copies = dispatch->plan.parts[1].data;
    full_barrier(device, commands->handle);
    for (size_t i = 0; i < dispatch->plan.parts[1].size / sizeof *copies; i++) {
        const Source *source = &dispatch->bound.sources.items[copies[i].range];
        VkBufferCopy region = {source->offset + copies[i].offset, piece->offset + PIECE_HEADER + copies[i].target,
                               copies[i].size};
        if (copies[i].after != after) continue;
        if (source->texels.image)
            copy_texels(device, commands->handle, &source->texels, piece->block->buffer, region);
        else if (source->buffer)
            device->next.CmdCopyBuffer(commands->handle, source->buffer, piece->block->buffer, 1, &region);
    }
    mark_progress(device, commands->handle, piece, after ? COMPLETE : INPUTS_COPIED);
    full_barrier(device, commands->handle);
    commands->log.fresh_stamp = 0;
}

static void copy_grid(CommandBuffer *commands, Command *command, Grid grid) {
    Device *device = commands->device;
    Log *log = &commands->log;
    close_queries(commands);
    const Piece *piece = new_piece(device, &log->results, 16, 0);
    if (!piece) return;
    VkBufferCopy region = {grid.offset, piece->offset + PIECE_HEADER, 12};
    full_barrier(device, commands->handle);
    device->next.CmdCopyBuffer(commands->handle, grid.buffer, piece->block->buffer, 1, &region);
    mark_progress(device, commands->handle, piece, COMPLETE);
    full_barrier(device, commands->handle);
    command->grid = log->word_count + 1;
    log->word_count += 2;
}

static void note(CommandBuffer *commands, Dispatch *dispatch) {
    Log *log = &commands->log;
    Command *command = &dispatch->command;
    Part label = label_of(commands);
    command->first_range = (uint32_t)log->ranges.count;
    EXTEND(log->ranges, dispatch->bound.ranges.items, command->range_count);
    command->push_at = (uint32_t)log->data.count;
    EXTEND(log->data, commands->push, command->push_size);
    command->label_at = (uint32_t)log->data.count;
    command->label_size = (uint32_t)label.size;
    EXTEND(log->data, label.data, command->label_size);
    APPEND(log->commands, *command);
    log->dispatch_count++;
}

static void record_dispatch(VkCommandBuffer handle, Grid grid) {
    const uint32_t *base = grid.base, *groups = grid.groups;
    bool offset = base[0] || base[1] || base[2];
    CommandBuffer *commands = command_buffer_of(handle);
    Device *device = commands->device;
    Pipeline *pipeline = announced_pipeline(device, commands->pipeline);
    bool noted = timing && connected(), measured = noted && can_measure(commands);
    Dispatch dispatch = {.command = {.pipeline = pipeline->id,
                                     .push_size = pipeline->push_bytes,
                                     .groups = {groups[0], groups[1], groups[2]}}};
    Command *command = &dispatch.command;
    command->flags = (grid.buffer || grid.at_address ? INDIRECT : 0) | (offset ? OFFSET_GRID : 0) |
                     (commands->conditional ? CONDITIONAL : 0) | (noted && !measured ? UNMEASURED : 0);
    if (noted || pipeline->wishes) find_ranges(commands, pipeline, &dispatch);

    Choice choice = {0};
    if (pipeline->wishes & WISH_REPLACE)
        choice = choose_pipeline(device, pipeline, command, dispatch.bound.ranges.items, commands->push);
    if ((command->replacement = choice.replacement)) groups = choice.groups;
    really_bind(commands, choice.replacement ? choice.pipeline : commands->pipeline);

    uint64_t index = dispatches_expected++;
    if (measured) {
        if (grid.buffer) copy_grid(commands, command, grid);
        if (pipeline->wishes & WISH_KEEP) plan_copies(commands, pipeline, &dispatch, index);
        copy_tensors(commands, &dispatch, false);
        command->start = start_timestamp(commands);
    }
    if (grid.buffer)
        device->next.CmdDispatchIndirect(handle, grid.buffer, grid.offset);
    else if (grid.at_address)
        device->next.CmdDispatchIndirect2KHR(handle, grid.at_address);
    else if (offset)
        device->next.CmdDispatchBase(handle, base[0], base[1], base[2], groups[0], groups[1], groups[2]);
    else
        device->next.CmdDispatch(handle, groups[0], groups[1], groups[2]);
    if (command->start) command->end = write_timestamp(commands);
    copy_tensors(commands, &dispatch, true);

    if (noted)
        note(commands, &dispatch);
    else if (command->replacement)
        APPEND(commands->log.commands, (Command){.replacement = command->replacement});
    CLEAR(dispatch.bound.ranges);
    CLEAR(dispatch.bound.sources);
    free(dispatch.plan.storage);
}

void hook_CmdDispatch(VkCommandBuffer handle, uint32_t x, uint32_t y, uint32_t z) {
    record_dispatch(handle, (Grid){.groups = {x, y, z}});
}

void hook_CmdDispatchBase(VkCommandBuffer handle, uint32_t base_x, uint32_t base_y, uint32_t base_z, uint32_t x,
                          uint32_t y, uint32_t z) {
    record_dispatch(handle, (Grid){.base = {base_x, base_y, base_z}, .groups = {x, y, z}});
}

void hook_CmdDispatchIndirect(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset) {
    record_dispatch(handle, (Grid){.buffer = buffer, .offset = offset});
}

void hook_CmdDispatchIndirect2KHR(VkCommandBuffer handle, const VkDispatchIndirect2InfoKHR *info) {
    record_dispatch(handle, (Grid){.at_address = info});
}

// A secondary command buffer may run many times, so the primary takes a copy of its log and of its results.
static void take_in(CommandBuffer *primary, CommandBuffer *secondary) {
    Log *log = &primary->log, *inner = &secondary->log;
    uint32_t words = log->word_count, pieces = (uint32_t)log->results.pieces.count;
    bool copied = inner->results.pieces.count && !inner->ends_suspended &&
                  copy_results(primary->device, primary->handle, &inner->results, &log->results);
    if (copied) log->word_count += inner->word_count;
    EACH (original, inner->commands) {
        Command command = *original;
        command.first_range += (uint32_t)log->ranges.count;
        command.push_at += (uint32_t)log->data.count;
        command.label_at += (uint32_t)log->data.count;
        command.start = copied && command.start ? command.start + words : 0;
        command.end = copied && command.end ? command.end + words : 0;
        command.grid = copied && command.grid ? command.grid + words : 0;
        command.piece = copied && command.piece ? command.piece + pieces : 0;
        if (!(command.flags & BARRIER))
            command.flags |= (copied ? 0 : UNMEASURED) | (primary->conditional ? CONDITIONAL : 0);
        APPEND(log->commands, command);
    }
    EXTEND(log->ranges, inner->ranges.items, inner->ranges.count);
    EXTEND(log->data, inner->data.items, inner->data.count);
    EACH_ENTRY (event, secondary->events)
        table_put(&primary->events, event->key, (void *)((uintptr_t)event->value + log->dispatch_count));
    log->dispatch_count += inner->dispatch_count;
    log->ends_suspended = inner->ends_suspended;
    if (atomic_exchange(&inner->submitted, true)) dispatches_expected += inner->dispatch_count;
}

void hook_CmdExecuteCommands(VkCommandBuffer handle, uint32_t count, const VkCommandBuffer *buffers) {
    CommandBuffer *commands = command_buffer_of(handle);
    assume_dependency_ends(commands);
    for (uint32_t i = 0; i < count; i++) {
        CommandBuffer *secondary = command_buffer_of(buffers[i]);
        if (secondary->log.dispatch_count || secondary->log.ends_suspended) close_queries(commands);
        before_other_work(handle)->CmdExecuteCommands(handle, 1, &buffers[i]);
        take_in(commands, secondary);
        commands->pipeline = commands->really_bound = 0;  // a secondary command buffer leaves the state undefined
    }
}
