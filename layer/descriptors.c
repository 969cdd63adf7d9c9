// Layouts, descriptor sets and update templates. Only descriptors of buffers are stored.
#include "layer.h"

typedef struct {
    bool is_compute;
    uint32_t count;
    VkDescriptorUpdateTemplateEntry entries[];
} Template;

static bool is_dynamic(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
}

static bool holds_buffers(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER || is_dynamic(type);
}

static int by_number(const void *a, const void *b) {
    uint32_t left = ((const LayoutBinding *)a)->binding, right = ((const LayoutBinding *)b)->binding;
    return (left > right) - (left < right);
}

const LayoutBinding *find_binding(const SetLayout *layout, uint32_t binding) {
    LayoutBinding key = {.binding = binding};
    return bsearch(&key, layout->bindings, layout->binding_count, sizeof key, by_number);
}

VkResult hook_CreateDescriptorSetLayout(VkDevice handle, const VkDescriptorSetLayoutCreateInfo *info,
                                        const VkAllocationCallbacks *allocator, VkDescriptorSetLayout *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreateDescriptorSetLayout(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    const VkDescriptorSetLayoutBindingFlagsCreateInfo *flags =
        find_struct(info->pNext, VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO);
    SetLayout *layout = allocate(sizeof *layout + info->bindingCount * sizeof(LayoutBinding));
    *layout = (SetLayout){.users = 1, .binding_count = info->bindingCount};
    for (uint32_t i = 0; i < info->bindingCount; i++) {
        const VkDescriptorSetLayoutBinding *given = &info->pBindings[i];
        layout->bindings[i] = (LayoutBinding){.binding = given->binding,
                                              .count = given->descriptorCount,
                                              .type = given->descriptorType,
                                              .stages = given->stageFlags,
                                              .flags = flags && flags->bindingCount ? flags->pBindingFlags[i] : 0};
    }
    qsort(layout->bindings, layout->binding_count, sizeof(LayoutBinding), by_number);
    for (LayoutBinding *at = layout->bindings; at < layout->bindings + layout->binding_count; at++) {
        at->first = layout->buffer_count;
        at->first_dynamic = is_dynamic(at->type) ? layout->dynamic_count : UINT32_MAX;
        // No binding of variable length is followed, and its stated count may be billions. It is the last.
        bool variable = at->flags & VK_DESCRIPTOR_BINDING_VARIABLE_DESCRIPTOR_COUNT_BIT;
        if (holds_buffers(at->type) && !variable) layout->buffer_count += at->count;
        if (is_dynamic(at->type)) layout->dynamic_count += at->count;
    }
    lock(&device->lock);
    table_put(&device->set_layouts, *made, layout);
    unlock(&device->lock);
    return result;
}

static void release_set_layout(SetLayout *layout) {
    if (layout && !--layout->users) free(layout);
}

void hook_DestroyDescriptorSetLayout(VkDevice handle, VkDescriptorSetLayout layout,
                                     const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    release_set_layout(table_take(&device->set_layouts, layout));
    unlock(&device->lock);
    device->next.DestroyDescriptorSetLayout(handle, layout, allocator);
}

VkResult hook_CreatePipelineLayout(VkDevice handle, const VkPipelineLayoutCreateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkPipelineLayout *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreatePipelineLayout(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    PipelineLayout *layout = allocate(sizeof *layout);
    *layout = (PipelineLayout){.handle = *made, .users = 1};
    for (uint32_t i = 0; i < info->pushConstantRangeCount; i++) {
        const VkPushConstantRange *range = &info->pPushConstantRanges[i];
        if (range->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT)  // a stage is in one range at most
        {
            layout->push_start = range->offset;
            layout->push_end = range->offset + range->size;
        }
    }
    lock(&device->lock);
    for (uint32_t i = 0; i < info->setLayoutCount && i < MAX_SETS; i++)
        if ((layout->sets[i] = table_get(&device->set_layouts, info->pSetLayouts[i]))) layout->sets[i]->users++;
    table_put(&device->pipeline_layouts, *made, layout);
    unlock(&device->lock);
    return result;
}

void release_pipeline_layout(Device *device, PipelineLayout *layout) {
    if (!layout || --layout->users) return;
    device->next.DestroyPipelineLayout(device->handle, layout->handle, kept_allocator(&layout->allocator));
    for (uint32_t i = 0; i < MAX_SETS; i++) release_set_layout(layout->sets[i]);
    free(layout);
}

void hook_DestroyPipelineLayout(VkDevice handle, VkPipelineLayout given, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    PipelineLayout *layout = table_take(&device->pipeline_layouts, given);
    if (layout) {
        layout->allocator = keep_allocator(allocator);
        release_pipeline_layout(device, layout);
    } else {
        device->next.DestroyPipelineLayout(handle, given, allocator);
    }
    unlock(&device->lock);
}

DescriptorSet *new_set(SetLayout *layout) {
    DescriptorSet *set = allocate(sizeof *set + layout->buffer_count * sizeof(VkDescriptorBufferInfo));
    set->layout = layout;
    layout->users++;
    return set;
}

void free_set(DescriptorSet *set) {
    if (set) release_set_layout(set->layout);
    free(set);
}

VkResult hook_AllocateDescriptorSets(VkDevice handle, const VkDescriptorSetAllocateInfo *info, VkDescriptorSet *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.AllocateDescriptorSets(handle, info, made);
    if (result != VK_SUCCESS) return result;
    lock(&device->lock);
    Table *members = table_get(&device->descriptor_pools, info->descriptorPool);
    if (!members) table_put(&device->descriptor_pools, info->descriptorPool, members = allocate(sizeof *members));
    for (uint32_t i = 0; i < info->descriptorSetCount; i++) {
        SetLayout *layout = table_get(&device->set_layouts, info->pSetLayouts[i]);
        if (layout) {
            table_put(&device->sets, made[i], new_set(layout));
            table_put(members, made[i], members);
        }
    }
    unlock(&device->lock);
    return result;
}

VkResult hook_FreeDescriptorSets(VkDevice handle, VkDescriptorPool pool, uint32_t count, const VkDescriptorSet *sets) {
    Device *device = device_of(handle);
    lock(&device->lock);
    Table *members = table_get(&device->descriptor_pools, pool);
    for (uint32_t i = 0; members && i < count; i++) {
        table_take(members, sets[i]);
        free_set(table_take(&device->sets, sets[i]));
    }
    unlock(&device->lock);
    return device->next.FreeDescriptorSets(handle, pool, count, sets);
}

static void empty_pool(Device *device, VkDescriptorPool pool) {
    lock(&device->lock);
    Table *members = table_take(&device->descriptor_pools, pool);
    if (members) {
        EACH_ENTRY (entry, *members) free_set(table_take(&device->sets, entry->key));
        table_clear(members);
    }
    free(members);
    unlock(&device->lock);
}

VkResult hook_ResetDescriptorPool(VkDevice handle, VkDescriptorPool pool, VkDescriptorPoolResetFlags flags) {
    Device *device = device_of(handle);
    empty_pool(device, pool);
    return device->next.ResetDescriptorPool(handle, pool, flags);
}

void hook_DestroyDescriptorPool(VkDevice handle, VkDescriptorPool pool, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    empty_pool(device, pool);
    device->next.DestroyDescriptorPool(handle, pool, allocator);
}

// An update may run past its binding into the following ones, which have the same type and so lie next to it.
VkDescriptorBufferInfo *descriptor_at(DescriptorSet *set, uint32_t binding, uint32_t element) {
    const LayoutBinding *found = set ? find_binding(set->layout, binding) : NULL;
    bool stored = found && holds_buffers(found->type) && (uint64_t)found->first + element < set->layout->buffer_count;
    return stored ? &set->buffers[found->first + element] : NULL;
}

void write_descriptors(DescriptorSet *set, const VkWriteDescriptorSet *write) {
    for (uint32_t i = 0; holds_buffers(write->descriptorType) && i < write->descriptorCount; i++) {
        VkDescriptorBufferInfo *to = descriptor_at(set, write->dstBinding, write->dstArrayElement + i);
        if (to) *to = write->pBufferInfo[i];
    }
}

void hook_UpdateDescriptorSets(VkDevice handle, uint32_t write_count, const VkWriteDescriptorSet *writes,
                               uint32_t copy_count, const VkCopyDescriptorSet *copies) {
    Device *device = device_of(handle);
    lock(&device->lock);
    for (uint32_t i = 0; i < write_count; i++)
        write_descriptors(table_get(&device->sets, writes[i].dstSet), &writes[i]);
    for (uint32_t i = 0; i < copy_count; i++) {
        const VkCopyDescriptorSet *copy = &copies[i];
        DescriptorSet *source = table_get(&device->sets, copy->srcSet),
                      *target = table_get(&device->sets, copy->dstSet);
        for (uint32_t k = 0; k < copy->descriptorCount; k++) {
            VkDescriptorBufferInfo *from = descriptor_at(source, copy->srcBinding, copy->srcArrayElement + k);
            VkDescriptorBufferInfo *to = descriptor_at(target, copy->dstBinding, copy->dstArrayElement + k);
            if (to) *to = from ? *from : (VkDescriptorBufferInfo){0};
        }
    }
    unlock(&device->lock);
    device->next.UpdateDescriptorSets(handle, write_count, writes, copy_count, copies);
}

VkResult hook_CreateDescriptorUpdateTemplate(VkDevice handle, const VkDescriptorUpdateTemplateCreateInfo *info,
                                             const VkAllocationCallbacks *allocator, VkDescriptorUpdateTemplate *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreateDescriptorUpdateTemplate(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Template *kept = allocate(sizeof *kept + info->descriptorUpdateEntryCount * sizeof *kept->entries);
    *kept = (Template){info->pipelineBindPoint == VK_PIPELINE_BIND_POINT_COMPUTE, info->descriptorUpdateEntryCount};
    for (uint32_t i = 0; i < kept->count; i++) kept->entries[i] = info->pDescriptorUpdateEntries[i];
    lock(&device->lock);
    table_put(&device->templates, *made, kept);
    unlock(&device->lock);
    return result;
}

void hook_DestroyDescriptorUpdateTemplate(VkDevice handle, VkDescriptorUpdateTemplate given,
                                          const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    free(table_take(&device->templates, given));
    unlock(&device->lock);
    device->next.DestroyDescriptorUpdateTemplate(handle, given, allocator);
}

bool template_is_compute(Device *device, VkDescriptorUpdateTemplate given) {
    const Template *kept = table_get(&device->templates, given);
    return kept && kept->is_compute;
}

void write_by_template(Device *device, DescriptorSet *set, VkDescriptorUpdateTemplate given, const void *data) {
    const Template *kept = table_get(&device->templates, given);
    for (uint32_t i = 0; kept && i < kept->count; i++) {
        const VkDescriptorUpdateTemplateEntry *entry = &kept->entries[i];
        for (uint32_t k = 0; holds_buffers(entry->descriptorType) && k < entry->descriptorCount; k++) {
            VkDescriptorBufferInfo *to = descriptor_at(set, entry->dstBinding, entry->dstArrayElement + k);
            if (to) memcpy(to, (const char *)data + entry->offset + k * entry->stride, sizeof *to);
        }
    }
}

void hook_UpdateDescriptorSetWithTemplate(VkDevice handle, VkDescriptorSet set, VkDescriptorUpdateTemplate given,
                                          const void *data) {
    Device *device = device_of(handle);
    lock(&device->lock);
    write_by_template(device, table_get(&device->sets, set), given, data);
    unlock(&device->lock);
    device->next.UpdateDescriptorSetWithTemplate(handle, set, given, data);
}
