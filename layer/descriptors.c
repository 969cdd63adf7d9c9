// Layouts, descriptor sets and update templates.
#include "layer.h"

typedef struct {
    bool is_compute;
    uint32_t count;
    VkDescriptorUpdateTemplateEntry entries[];
} Template;

static bool is_dynamic(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
}

bool has_sampler(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_SAMPLER || type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
}

static Form form_of(VkDescriptorType type) {
    if (type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER || is_dynamic(type))
        return BUFFER_FORM;
    if (type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE || type == VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE || has_sampler(type))
        return IMAGE_FORM;
    bool texels = type == VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER || type == VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER;
    return texels ? TEXEL_FORM : NO_FORM;
}

// The bytes in which a program gives one descriptor of each form.
static const size_t FORM_BYTES[] = {0, sizeof(VkDescriptorBufferInfo), sizeof(VkDescriptorImageInfo),
                                    sizeof(VkBufferView)};

// Arrays that are not followed may have millions of elements.
static bool is_stored(const LayoutBinding *binding) {
    bool open =
        binding->flags & (VK_DESCRIPTOR_BINDING_UPDATE_AFTER_BIND_BIT | VK_DESCRIPTOR_BINDING_PARTIALLY_BOUND_BIT);
    return binding->form && !(binding->flags & VK_DESCRIPTOR_BINDING_VARIABLE_DESCRIPTOR_COUNT_BIT) &&
           !(open && binding->count > 1);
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
                                              .form = form_of(given->descriptorType),
                                              .stages = given->stageFlags,
                                              .flags = flags && flags->bindingCount ? flags->pBindingFlags[i] : 0};
        if (has_sampler(given->descriptorType) && given->pImmutableSamplers)
            layout->bindings[i].immutable =
                duplicate(given->pImmutableSamplers, given->descriptorCount * sizeof(VkSampler));
    }
    qsort(layout->bindings, layout->binding_count, sizeof(LayoutBinding), by_number);
    for (LayoutBinding *at = layout->bindings; at < layout->bindings + layout->binding_count; at++) {
        at->first = is_stored(at) ? layout->descriptor_count : UINT32_MAX;
        at->first_dynamic = is_dynamic(at->type) ? layout->dynamic_count : UINT32_MAX;
        if (is_stored(at)) layout->descriptor_count += at->count;
        if (is_dynamic(at->type)) layout->dynamic_count += at->count;
    }
    lock(&device->lock);
    table_put(&device->set_layouts, *made, layout);
    unlock(&device->lock);
    return result;
}

static void release_set_layout(SetLayout *layout) {
    if (!layout || --layout->users) return;
    for (uint32_t i = 0; i < layout->binding_count; i++) free(layout->bindings[i].immutable);
    free(layout);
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
    DescriptorSet *set = allocate(sizeof *set + layout->descriptor_count * sizeof(Descriptor));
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

// A place in a set. An update may run past its binding into the following ones.
typedef struct {
    DescriptorSet *set;
    const LayoutBinding *binding;
    uint32_t element;
} Cursor;

static Cursor cursor_at(DescriptorSet *set, uint32_t binding, uint32_t element) {
    return (Cursor){set, set ? find_binding(set->layout, binding) : NULL, element};
}

// NULL if the descriptor is not stored.
static Descriptor *next_descriptor(Cursor *at) {
    if (!at->binding) return NULL;
    const SetLayout *layout = at->set->layout;
    for (; at->binding < layout->bindings + layout->binding_count; at->element -= at->binding++->count)
        if (at->element < at->binding->count) return descriptor_in(at->set, at->binding, at->element++);
    return NULL;
}

static void write_run(DescriptorSet *set, const VkDescriptorUpdateTemplateEntry *run, const void *data) {
    size_t size = FORM_BYTES[form_of(run->descriptorType)];
    Cursor target = cursor_at(set, run->dstBinding, run->dstArrayElement);
    for (uint32_t i = 0; size && i < run->descriptorCount; i++) {
        Descriptor *to = next_descriptor(&target);
        if (to) memcpy(to, (const char *)data + run->offset + i * run->stride, size);
    }
}

void write_descriptors(DescriptorSet *set, const VkWriteDescriptorSet *write) {
    Form form = form_of(write->descriptorType);
    const void *given[] = {NULL, write->pBufferInfo, write->pImageInfo, write->pTexelBufferView};
    VkDescriptorUpdateTemplateEntry run = {
        write->dstBinding, write->dstArrayElement, write->descriptorCount, write->descriptorType, 0, FORM_BYTES[form]};
    if (given[form]) write_run(set, &run, given[form]);
}

void hook_UpdateDescriptorSets(VkDevice handle, uint32_t write_count, const VkWriteDescriptorSet *writes,
                               uint32_t copy_count, const VkCopyDescriptorSet *copies) {
    Device *device = device_of(handle);
    lock(&device->lock);
    for (uint32_t i = 0; i < write_count; i++)
        write_descriptors(table_get(&device->sets, writes[i].dstSet), &writes[i]);
    for (uint32_t i = 0; i < copy_count; i++) {
        const VkCopyDescriptorSet *copy = &copies[i];
        Cursor source = cursor_at(table_get(&device->sets, copy->srcSet), copy->srcBinding, copy->srcArrayElement);
        Cursor target = cursor_at(table_get(&device->sets, copy->dstSet), copy->dstBinding, copy->dstArrayElement);
        for (uint32_t k = 0; k < copy->descriptorCount; k++) {
            const Descriptor *from = next_descriptor(&source);
            Descriptor *to = next_descriptor(&target);
            if (to) *to = from ? *from : (Descriptor){0};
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
    for (uint32_t i = 0; kept && i < kept->count; i++) write_run(set, &kept->entries[i], data);
}

void hook_UpdateDescriptorSetWithTemplate(VkDevice handle, VkDescriptorSet set, VkDescriptorUpdateTemplate given,
                                          const void *data) {
    Device *device = device_of(handle);
    lock(&device->lock);
    write_by_template(device, table_get(&device->sets, set), given, data);
    unlock(&device->lock);
    device->next.UpdateDescriptorSetWithTemplate(handle, set, given, data);
}
