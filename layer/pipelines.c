// Shader modules and compute pipelines. vkkit hears of a pipeline at its first dispatch, by when it has its name.
#include "layer.h"

#define MAX_CHOICES 65536  // remembered for one pipeline, whose push constants may never repeat

static Module *new_module(const VkShaderModuleCreateInfo *info) {
    Module *module = allocate(sizeof *module + info->codeSize);
    *module = (Module){.users = 1, .size = info->codeSize};
    memcpy(module->code, info->pCode, info->codeSize);
    return module;
}

static void release_module(Module *module) {
    if (module && !--module->users) {
        free(module->name);
        free(module);
    }
}

VkResult hook_CreateShaderModule(VkDevice handle, const VkShaderModuleCreateInfo *info,
                                 const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreateShaderModule(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    lock(&device->lock);
    table_put(&device->modules, *made, new_module(info));
    unlock(&device->lock);
    return result;
}

void hook_DestroyShaderModule(VkDevice handle, VkShaderModule module, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    release_module(table_take(&device->modules, module));
    unlock(&device->lock);
    device->next.DestroyShaderModule(handle, module, allocator);
}

Pipeline *new_pipeline(void) {
    Pipeline *pipeline = allocate(sizeof *pipeline);
    init_mutex(&pipeline->lock);
    return pipeline;
}

static void note_pipeline(Device *device, const VkComputePipelineCreateInfo *info, VkPipeline handle) {
    const VkPipelineShaderStageCreateInfo *stage = &info->stage;
    const VkPipelineCreateFlags2CreateInfo *wide =
        find_struct(info->pNext, VK_STRUCTURE_TYPE_PIPELINE_CREATE_FLAGS_2_CREATE_INFO);
    const VkShaderModuleCreateInfo *code = find_struct(stage->pNext, VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
    const VkDebugUtilsObjectNameInfoEXT *name =
        find_struct(stage->pNext, VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT);
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *subgroup =
        find_struct(stage->pNext, VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
    const VkPipelineRobustnessCreateInfo *robustness =
        find_struct(stage->pNext, VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO);
    if (!robustness) robustness = find_struct(info->pNext, VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO);

    Pipeline *pipeline = new_pipeline();
    pipeline->handle = handle;
    pipeline->name = name ? duplicate_text(name->pObjectName) : NULL;
    pipeline->entry_point = duplicate_text(stage->pName);
    pipeline->flags = wide ? wide->flags : info->flags;
    pipeline->stage_flags = stage->flags;
    pipeline->subgroup_size = subgroup ? subgroup->requiredSubgroupSize : 0;
    pipeline->robustness = robustness ? (uint64_t)robustness->storageBuffers : 0;
    pipeline->image_robustness = robustness ? (uint64_t)robustness->images : 0;
    const VkSpecializationInfo *constants = stage->pSpecializationInfo;
    if (constants) {
        EXTEND(pipeline->constants, constants->pMapEntries, constants->mapEntryCount);
        EXTEND(pipeline->constant_data, constants->pData, constants->dataSize);
    }
    lock(&device->lock);
    if ((pipeline->layout = table_get(&device->pipeline_layouts, info->layout))) pipeline->layout->users++;
    if ((pipeline->module = table_get(&device->modules, stage->module)))
        pipeline->module->users++;
    else if (code)
        pipeline->module = new_module(code);
    table_put(&device->pipelines, handle, pipeline);
    unlock(&device->lock);
}

VkResult hook_CreateComputePipelines(VkDevice handle, VkPipelineCache cache, uint32_t count,
                                     const VkComputePipelineCreateInfo *infos, const VkAllocationCallbacks *allocator,
                                     VkPipeline *made) {
    Device *device = device_of(handle);
    VkResult result = device->next.CreateComputePipelines(handle, cache, count, infos, allocator, made);
    for (uint32_t i = 0; i < count; i++)
        if (made[i]) note_pipeline(device, &infos[i], made[i]);  // some may succeed though the call fails
    return result;
}

void free_pipeline(Device *device, Pipeline *pipeline) {
    EACH_ENTRY (entry, pipeline->replacements)
        device->next.DestroyPipeline(device->handle, (uintptr_t)entry->value, NULL);
    EACH_ENTRY (entry, pipeline->choices) free(entry->value);
    lock(&device->lock);
    release_pipeline_layout(device, pipeline->layout);
    release_module(pipeline->module);
    unlock(&device->lock);
    table_clear(&pipeline->replacements);
    table_clear(&pipeline->choices);
    table_clear(&pipeline->settled);
    CLEAR(pipeline->constants);
    CLEAR(pipeline->constant_data);
    CLEAR(pipeline->used);
    free(pipeline->name);
    free(pipeline->entry_point);
    free(pipeline);
}

void hook_DestroyPipeline(VkDevice handle, VkPipeline given, const VkAllocationCallbacks *allocator) {
    Device *device = device_of(handle);
    lock(&device->lock);
    Pipeline *pipeline = table_take(&device->pipelines, given);
    unlock(&device->lock);
    device->next.DestroyPipeline(handle, given, allocator);
    if (pipeline) free_pipeline(device, pipeline);
}

VkResult hook_SetDebugUtilsObjectNameEXT(VkDevice handle, const VkDebugUtilsObjectNameInfoEXT *info) {
    Device *device = device_of(handle);
    lock(&device->lock);
    Pipeline *pipeline =
        info->objectType == VK_OBJECT_TYPE_PIPELINE ? table_get(&device->pipelines, info->objectHandle) : NULL;
    Module *module =
        info->objectType == VK_OBJECT_TYPE_SHADER_MODULE ? table_get(&device->modules, info->objectHandle) : NULL;
    char **name = pipeline ? &pipeline->name : module ? &module->name : NULL;
    if (name) {
        free(*name);
        *name = duplicate_text(info->pObjectName);
    }
    unlock(&device->lock);
    return device->next.SetDebugUtilsObjectNameEXT ? device->next.SetDebugUtilsObjectNameEXT(handle, info) : VK_SUCCESS;
}

static void announce(Device *device, Pipeline *pipeline) {
    const PipelineLayout none = {0}, *layout = pipeline->layout ? pipeline->layout : &none;
    LIST(uint32_t) bindings = {0};  // five numbers for each
    for (uint32_t set = 0; set < MAX_SETS; set++)
        for (uint32_t i = 0; layout->sets[set] && i < layout->sets[set]->binding_count; i++) {
            const LayoutBinding *one = &layout->sets[set]->bindings[i];
            uint32_t numbers[] = {set, one->binding, (uint32_t)one->type, one->count, one->stages};
            EXTEND(bindings, numbers, 5);
        }
    const Module *module = pipeline->module;
    lock(&device->lock);
    char *name = duplicate_text(pipeline->name || !module ? pipeline->name : module->name);
    unlock(&device->lock);
    Answer answer;
    ASK(PIPELINE, &answer,
        NUMBERS(device->id, pipeline->flags, pipeline->stage_flags, pipeline->subgroup_size, pipeline->robustness,
                layout->push_start, layout->push_end, pipeline->image_robustness),
        (Part){module ? module->code : NULL, module ? module->size : 0}, text_part(pipeline->entry_point),
        text_part(name), ITEMS(pipeline->constants), ITEMS(pipeline->constant_data), ITEMS(bindings));
    pipeline->id = (uint32_t)answered(&answer, 0);
    pipeline->wishes = (uint32_t)answered(&answer, 1);
    pipeline->push_bytes = layout->push_end < MAX_PUSH_BYTES ? layout->push_end : MAX_PUSH_BYTES;
    EXTEND(pipeline->used, answer.parts[1].data, answer.parts[1].size / sizeof(Place));
    pipeline->announced = true;
    free(answer.storage);
    free(name);
    CLEAR(bindings);
}

Pipeline *announced_pipeline(Device *device, VkPipeline handle) {
    lock(&device->lock);
    Pipeline *pipeline = table_get(&device->pipelines, handle);
    unlock(&device->lock);
    if (!pipeline) pipeline = device->unknown_pipeline;
    lock(&pipeline->lock);
    if (!pipeline->announced) announce(device, pipeline);
    unlock(&pipeline->lock);
    return pipeline;
}

bool may_be_replaced(Device *device, VkPipeline handle) {
    lock(&device->lock);
    Pipeline *pipeline = table_get(&device->pipelines, handle);
    unlock(&device->lock);
    return pipeline && pipeline->announced && pipeline->wishes & WISH_REPLACE;
}

// The answer's numbers are the pipeline's, its grid, stage flags, subgroup size and robustness, the replacement's,
// and the robustness of its images if that is to differ from the original's.
static VkPipeline make_replacement(Device *device, const Pipeline *original, const Answer *answer) {
    VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = answer->parts[1].size,
                                     .pCode = answer->parts[1].data};
    VkSpecializationInfo constants = {(uint32_t)(answer->parts[3].size / sizeof(VkSpecializationMapEntry)),
                                      answer->parts[3].data, answer->parts[4].size, answer->parts[4].data};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = (uint32_t)answered(answer, 5)};
    VkPipelineRobustnessCreateInfo robustness = {.sType = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO};
    robustness.storageBuffers = robustness.uniformBuffers = (VkPipelineRobustnessBufferBehavior)answered(answer, 6);
    uint64_t images = answered(answer, 8) ? answered(answer, 8) : original->image_robustness;
    robustness.images = (VkPipelineRobustnessImageBehavior)images;
    VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                        .pNext = robustness.storageBuffers || robustness.images ? &robustness : NULL,
                                        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                  .pNext = subgroup.requiredSubgroupSize ? &subgroup : NULL,
                                                  .flags = (uint32_t)answered(answer, 4),
                                                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                  .pName = answer->parts[2].data,
                                                  .pSpecializationInfo = &constants},
                                        .layout = original->layout ? original->layout->handle : 0};
    VkPipeline made = 0;
    VkResult result = device->next.CreateShaderModule(device->handle, &code, NULL, &info.stage.module);
    if (result == VK_SUCCESS) {
        result = device->next.CreateComputePipelines(device->handle, 0, 1, &info, NULL, &made);
        device->next.DestroyShaderModule(device->handle, info.stage.module, NULL);
    }
    if (result != VK_SUCCESS) TELL(REFUSED, NUMBERS(answered(answer, 7), (uint64_t)-(int64_t)result));
    return result == VK_SUCCESS ? made : 0;
}

Choice choose_pipeline(Device *device, Pipeline *pipeline, const Command *command, const Range *ranges,
                       const void *push) {
    uint64_t key = hash_bytes(command->shape + command->flags, push, command->push_size);
    lock(&pipeline->lock);
    Choice *choice = table_get(&pipeline->choices, key);
    if (!choice) {
        if (pipeline->choices.count >= MAX_CHOICES) {
            EACH_ENTRY (entry, pipeline->choices) free(entry->value);
            table_clear(&pipeline->choices);
        }
        Answer answer;
        ASK(REPLACE, &answer, (Part){command, sizeof *command}, (Part){ranges, command->range_count * sizeof *ranges},
            (Part){push, command->push_size});
        table_put(&pipeline->choices, key, choice = allocate(sizeof *choice));
        uint64_t number = answered(&answer, 0);
        choice->pipeline = (uintptr_t)table_get(&pipeline->replacements, number);
        if (number && !choice->pipeline && (choice->pipeline = make_replacement(device, pipeline, &answer)))
            table_put(&pipeline->replacements, number, (void *)(uintptr_t)choice->pipeline);
        choice->replacement = choice->pipeline ? (uint32_t)answered(&answer, 7) : 0;
        for (size_t axis = 0; axis < 3; axis++) choice->groups[axis] = (uint32_t)answered(&answer, 1 + axis);
        free(answer.storage);
    }
    Choice chosen = *choice;
    unlock(&pipeline->lock);
    return chosen;
}
