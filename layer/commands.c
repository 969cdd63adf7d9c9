// The life of command buffers, and the compute state that is bound in them.
#include "layer.h"

CommandBuffer *command_buffer_of(VkCommandBuffer handle) {
    Device *device = device_of(handle);
    lock(&device->lock);
    CommandBuffer *commands = table_get(&device->command_buffers, (uintptr_t)handle);
    unlock(&device->lock);
    return commands;
}

void really_bind(CommandBuffer *commands, VkPipeline pipeline) {
    if (pipeline && pipeline != commands->really_bound)
        commands->device->next.CmdBindPipeline(commands->handle, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    commands->really_bound = pipeline;
}

// Copies, draws and waits call this, so that their time is not counted in the next dispatch's.
const DeviceFunctions *before_other_work(VkCommandBuffer handle) {
    CommandBuffer *commands = command_buffer_of(handle);
    commands->log.fresh_stamp = 0;
    really_bind(commands, commands->pipeline);
    return &commands->device->next;
}

static void reset(CommandBuffer *commands) {
    clear_log(commands);
    lock(&commands->device->lock);
    for (BoundSet *bound = commands->sets; bound < commands->sets + MAX_SETS; bound++) {
        free_set(bound->pushed);
        CLEAR(bound->dynamic_offsets);
    }
    unlock(&commands->device->lock);
    EACH (label, commands->labels) free(*label);
    CLEAR(commands->labels);
    CLEAR(commands->begun.flushed);
    table_clear(&commands->events);
    free(commands->inserted_label);
    *commands = (CommandBuffer){.handle = commands->handle, .device = commands->device, .pool = commands->pool};
}

static void discard(CommandBuffer *commands) {
    reset(commands);
    lock(&commands->device->lock);
    table_take(&commands->device->command_buffers, (uintptr_t)commands->handle);
    unlock(&commands->device->lock);
    free(commands);
}

// The program must not use one pool from two threads at once, so its members need no lock.
static CommandPool *pool_of(Device *device, VkCommandPool handle) {
    lock(&device->lock);
    CommandPool *pool = table_get(&device->command_pools, handle);
    unlock(&device->lock);
    return pool;
}

VkResult hook_CreateCommandPool(VkDevice handle, const VkCommandPoolCreateInfo *info,
                                const VkAllocationCallbacks *allocator, VkCommandPool *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreateCommandPool(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    CommandPool pool = {.family = info->queueFamilyIndex,
                        .is_protected = info->flags & VK_COMMAND_POOL_CREATE_PROTECTED_BIT};
    lock(&device->lock);
    table_put(&device->command_pools, *made, duplicate(&pool, sizeof pool));
    unlock(&device->lock);
    return result;
}

VkResult hook_ResetCommandPool(VkDevice handle, VkCommandPool given, VkCommandPoolResetFlags flags) {
    Device *device = device_of(handle);
    VkResult result = device->next.ResetCommandPool(handle, given, flags);
    CommandPool *pool = pool_of(device, given);
    EACH_ENTRY (entry, pool->members) reset(entry->value);
    return result;
}

void hook_DestroyCommandPool(VkDevice handle, VkCommandPool given, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    CommandPool *pool = table_take(&device->command_pools, given);
    unlock(&device->lock);
    if (pool) {
        EACH_ENTRY (entry, pool->members) discard(entry->value);
        table_clear(&pool->members);
    }
    free(pool);
    device->next.DestroyCommandPool(handle, given, allocator);
}

VkResult hook_AllocateCommandBuffers(VkDevice handle, const VkCommandBufferAllocateInfo *info, VkCommandBuffer *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.AllocateCommandBuffers(handle, info, made);
    CommandPool *pool = pool_of(device, info->commandPool);
    for (uint32_t i = 0; result == VK_SUCCESS && i < info->commandBufferCount; i++) {
        CommandBuffer *commands = allocate(sizeof *commands);
        commands->handle = made[i];
        commands->device = device;
        commands->pool = pool;
        table_put(&pool->members, (uintptr_t)made[i], commands);
        lock(&device->lock);
        table_put(&device->command_buffers, (uintptr_t)made[i], commands);
        unlock(&device->lock);
    }
    return result;
}

void hook_FreeCommandBuffers(VkDevice handle, VkCommandPool given, uint32_t count, const VkCommandBuffer *buffers) {
    Device *device = device_of(handle);
    CommandPool *pool = pool_of(device, given);
    for (uint32_t i = 0; i < count; i++) {
        CommandBuffer *commands = table_take(&pool->members, (uintptr_t)buffers[i]);
        if (commands) discard(commands);
    }
    device->next.FreeCommandBuffers(handle, given, count, buffers);
}

VkResult hook_ResetCommandBuffer(VkCommandBuffer handle, VkCommandBufferResetFlags flags) {
    CommandBuffer *commands = command_buffer_of(handle);
    VkResult result = commands->device->next.ResetCommandBuffer(handle, flags);
    reset(commands);
    return result;
}

VkResult hook_BeginCommandBuffer(VkCommandBuffer handle, const VkCommandBufferBeginInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    VkResult result = commands->device->next.BeginCommandBuffer(handle, info);
    reset(commands);
    commands->log.id = new_id();
    commands->log.once = info->flags & VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
    commands->log.simultaneous = info->flags & VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
    return result;
}

VkResult hook_EndCommandBuffer(VkCommandBuffer handle) {
    CommandBuffer *commands = command_buffer_of(handle);
    assume_dependency_ends(commands);
    close_queries(commands);
    return commands->device->next.EndCommandBuffer(handle);
}

// Nothing may be recorded between a suspended render pass and the one that resumes it.
void hook_CmdBeginRendering(VkCommandBuffer handle, const VkRenderingInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    commands->log.ends_suspended = info->flags & VK_RENDERING_SUSPENDING_BIT;
    if (commands->log.ends_suspended) close_queries(commands);
    before_other_work(handle)->CmdBeginRendering(handle, info);
}

void hook_CmdBindPipeline(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipeline pipeline) {
    CommandBuffer *commands = command_buffer_of(handle);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) {
        commands->pipeline = pipeline;
        if (may_be_replaced(commands->device, pipeline)) return;  // the dispatch binds whichever is to run
        commands->really_bound = pipeline;
    }
    commands->device->next.CmdBindPipeline(handle, point, pipeline);
}

void hook_CmdBindShadersEXT(VkCommandBuffer handle, uint32_t count, const VkShaderStageFlagBits *stages,
                            const VkShaderEXT *shaders) {
    CommandBuffer *commands = command_buffer_of(handle);
    for (uint32_t i = 0; i < count; i++)
        if (stages[i] == VK_SHADER_STAGE_COMPUTE_BIT) commands->pipeline = commands->really_bound = 0;
    commands->device->next.CmdBindShadersEXT(handle, count, stages, shaders);
}

static void bind_sets(CommandBuffer *commands, uint32_t first, uint32_t count, const VkDescriptorSet *sets,
                      uint32_t offset_count, const uint32_t *offsets) {
    Device *device = commands->device;
    lock(&device->lock);
    for (uint32_t i = 0, used = 0; i < count && first + i < MAX_SETS; i++) {
        BoundSet *bound = &commands->sets[first + i];
        free_set(bound->pushed);
        bound->pushed = NULL;
        bound->handle = sets[i];
        bound->dynamic_offsets.count = 0;
        const DescriptorSet *set = table_get(&device->sets, sets[i]);
        for (uint32_t k = 0; set && k < set->layout->dynamic_count && used < offset_count; k++)
            APPEND(bound->dynamic_offsets, offsets[used++]);
    }
    unlock(&device->lock);
}

void hook_CmdBindDescriptorSets(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout,
                                uint32_t first, uint32_t count, const VkDescriptorSet *sets, uint32_t offset_count,
                                const uint32_t *offsets) {
    CommandBuffer *commands = command_buffer_of(handle);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) bind_sets(commands, first, count, sets, offset_count, offsets);
    commands->device->next.CmdBindDescriptorSets(handle, point, layout, first, count, sets, offset_count, offsets);
}

void hook_CmdBindDescriptorSets2(VkCommandBuffer handle, const VkBindDescriptorSetsInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    if (info->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT)
        bind_sets(commands, info->firstSet, info->descriptorSetCount, info->pDescriptorSets, info->dynamicOffsetCount,
                  info->pDynamicOffsets);
    commands->device->next.CmdBindDescriptorSets2(handle, info);
}

// The set that push descriptors go to. Earlier ones stay, as they do when the layouts are compatible.
static DescriptorSet *pushed_set(CommandBuffer *commands, VkPipelineLayout given, uint32_t number) {
    if (number >= MAX_SETS) return NULL;
    const PipelineLayout *layout = table_get(&commands->device->pipeline_layouts, given);
    SetLayout *wanted = layout ? layout->sets[number] : NULL;
    BoundSet *bound = &commands->sets[number];
    DescriptorSet *old = bound->pushed;
    if (old && old->layout == wanted) return old;
    bound->handle = 0;
    bound->pushed = wanted ? new_set(wanted) : NULL;
    if (old && wanted && old->layout->descriptor_count == wanted->descriptor_count)
        memcpy(bound->pushed->descriptors, old->descriptors, wanted->descriptor_count * sizeof(Descriptor));
    free_set(old);
    return bound->pushed;
}

static void push_writes(CommandBuffer *commands, VkPipelineLayout layout, uint32_t number, uint32_t count,
                        const VkWriteDescriptorSet *writes) {
    lock(&commands->device->lock);
    DescriptorSet *set = pushed_set(commands, layout, number);
    for (uint32_t i = 0; i < count; i++) write_descriptors(set, &writes[i]);
    unlock(&commands->device->lock);
}

static void push_by_template(CommandBuffer *commands, VkDescriptorUpdateTemplate given, VkPipelineLayout layout,
                             uint32_t number, const void *data) {
    Device *device = commands->device;
    lock(&device->lock);
    if (template_is_compute(device, given))
        write_by_template(device, pushed_set(commands, layout, number), given, data);
    unlock(&device->lock);
}

void hook_CmdPushDescriptorSet(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout,
                               uint32_t number, uint32_t count, const VkWriteDescriptorSet *writes) {
    CommandBuffer *commands = command_buffer_of(handle);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) push_writes(commands, layout, number, count, writes);
    commands->device->next.CmdPushDescriptorSet(handle, point, layout, number, count, writes);
}

void hook_CmdPushDescriptorSet2(VkCommandBuffer handle, const VkPushDescriptorSetInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    if (info->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT)
        push_writes(commands, info->layout, info->set, info->descriptorWriteCount, info->pDescriptorWrites);
    commands->device->next.CmdPushDescriptorSet2(handle, info);
}

void hook_CmdPushDescriptorSetWithTemplate(VkCommandBuffer handle, VkDescriptorUpdateTemplate given,
                                           VkPipelineLayout layout, uint32_t number, const void *data) {
    CommandBuffer *commands = command_buffer_of(handle);
    push_by_template(commands, given, layout, number, data);
    commands->device->next.CmdPushDescriptorSetWithTemplate(handle, given, layout, number, data);
}

void hook_CmdPushDescriptorSetWithTemplate2(VkCommandBuffer handle, const VkPushDescriptorSetWithTemplateInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    push_by_template(commands, info->descriptorUpdateTemplate, info->layout, info->set, info->pData);
    commands->device->next.CmdPushDescriptorSetWithTemplate2(handle, info);
}

static void push_constants(CommandBuffer *commands, VkShaderStageFlags stages, uint64_t offset, uint64_t size,
                           const void *values) {
    if (stages & VK_SHADER_STAGE_COMPUTE_BIT && offset + size <= MAX_PUSH_BYTES)
        memcpy(commands->push + offset, values, size);
}

void hook_CmdPushConstants(VkCommandBuffer handle, VkPipelineLayout layout, VkShaderStageFlags stages, uint32_t offset,
                           uint32_t size, const void *values) {
    CommandBuffer *commands = command_buffer_of(handle);
    push_constants(commands, stages, offset, size, values);
    commands->device->next.CmdPushConstants(handle, layout, stages, offset, size, values);
}

void hook_CmdPushConstants2(VkCommandBuffer handle, const VkPushConstantsInfo *info) {
    CommandBuffer *commands = command_buffer_of(handle);
    push_constants(commands, info->stageFlags, info->offset, info->size, info->pValues);
    commands->device->next.CmdPushConstants2(handle, info);
}

void hook_CmdBeginConditionalRenderingEXT(VkCommandBuffer handle, const VkConditionalRenderingBeginInfoEXT *info) {
    command_buffer_of(handle)->conditional = true;
    before_other_work(handle)->CmdBeginConditionalRenderingEXT(handle, info);
}

void hook_CmdEndConditionalRenderingEXT(VkCommandBuffer handle) {
    command_buffer_of(handle)->conditional = false;
    before_other_work(handle)->CmdEndConditionalRenderingEXT(handle);
}

static void set_inserted_label(CommandBuffer *commands, const char *text) {
    free(commands->inserted_label);
    commands->inserted_label = duplicate_text(text);
}

void hook_CmdBeginDebugUtilsLabelEXT(VkCommandBuffer handle, const VkDebugUtilsLabelEXT *label) {
    CommandBuffer *commands = command_buffer_of(handle);
    set_inserted_label(commands, NULL);
    APPEND(commands->labels, duplicate_text(label->pLabelName));
    PFN_vkCmdBeginDebugUtilsLabelEXT next = commands->device->next.CmdBeginDebugUtilsLabelEXT;
    if (next) next(handle, label);
}

void hook_CmdEndDebugUtilsLabelEXT(VkCommandBuffer handle) {
    CommandBuffer *commands = command_buffer_of(handle);
    set_inserted_label(commands, NULL);
    if (commands->labels.count) free(commands->labels.items[--commands->labels.count]);
    PFN_vkCmdEndDebugUtilsLabelEXT next = commands->device->next.CmdEndDebugUtilsLabelEXT;
    if (next) next(handle);
}

void hook_CmdInsertDebugUtilsLabelEXT(VkCommandBuffer handle, const VkDebugUtilsLabelEXT *label) {
    CommandBuffer *commands = command_buffer_of(handle);
    set_inserted_label(commands, label->pLabelName);
    PFN_vkCmdInsertDebugUtilsLabelEXT next = commands->device->next.CmdInsertDebugUtilsLabelEXT;
    if (next) next(handle, label);
}
