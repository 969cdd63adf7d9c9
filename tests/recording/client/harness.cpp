#include "harness.hpp"

#include <cstdio>
#include <cstdlib>

void must(VkResult result, const char* call) {
    if (result == VK_SUCCESS) return;
    fprintf(stderr, "client: %s gave %d\n", call, result);
    exit(3);
}

static std::vector<uint32_t> read_spirv(const char* name) {
    std::string path = shader_folder + "/" + name + ".spv";
    FILE* file = fopen(path.c_str(), "rb");
    must(file ? VK_SUCCESS : VK_ERROR_UNKNOWN, path.c_str());
    std::vector<uint32_t> words;
    for (uint32_t word; fread(&word, 4, 1, file);) words.push_back(word);
    fclose(file);
    return words;
}

Gpu::Gpu(const Needs& needs) : instance(needs.instance) {
    if (!instance) {
        VkApplicationInfo application{TYPE(APPLICATION_INFO), .pApplicationName = "client", .apiVersion = needs.version};
        const char* debug_utils = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
        VkInstanceCreateInfo info{TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application,
                                  .enabledExtensionCount = needs.debug_utils, .ppEnabledExtensionNames = &debug_utils};
        MUST(vkCreateInstance(&info, nullptr, &instance));
        own([this] { vkDestroyInstance(instance, nullptr); });
    }
    uint32_t count = 1;
    VkResult found = vkEnumeratePhysicalDevices(instance, &count, &physical);
    must(found == VK_INCOMPLETE ? VK_SUCCESS : found, "vkEnumeratePhysicalDevices");

    VkQueueFamilyProperties properties[16];
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &(count = 16), properties);
    const float priorities[] = {1, 1};
    std::vector<VkDeviceQueueCreateInfo> wanted;
    for (uint32_t family = 0; family < count && (needs.all_queues || wanted.empty()); family++) {
        if (!(properties[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        uint32_t taken = needs.all_queues && properties[family].queueCount > 1 ? 2 : 1;
        wanted.push_back({TYPE(DEVICE_QUEUE_CREATE_INFO), .queueFamilyIndex = family, .queueCount = taken,
                          .pQueuePriorities = priorities});
        families.push_back(family);
    }
    VkDeviceCreateInfo info{TYPE(DEVICE_CREATE_INFO), .pNext = needs.next,
                            .queueCreateInfoCount = uint32_t(wanted.size()), .pQueueCreateInfos = wanted.data(),
                            .enabledExtensionCount = uint32_t(needs.extensions.size()),
                            .ppEnabledExtensionNames = needs.extensions.data(), .pEnabledFeatures = &needs.features};
    MUST(vkCreateDevice(physical, &info, nullptr, &device));
    own([this] { vkDestroyDevice(device, nullptr); });
    for (auto& family : wanted)
        for (uint32_t index = 0; index < family.queueCount; index++) {
            queues.push_back({.family = family.queueFamilyIndex});
            vkGetDeviceQueue(device, family.queueFamilyIndex, index, &queues.back().handle);
        }

    commands = command_pool(families[0]);
    VkDescriptorPoolSize sizes[] = {{STORAGE, 256}, {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC, 8},
                                    {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 8}, {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, 32},
                                    {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 8}, {VK_DESCRIPTOR_TYPE_SAMPLER, 8},
                                    {VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, 8}, {VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, 16},
                                    {VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER, 8}, {VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER, 8}};
    descriptors = make(vkCreateDescriptorPool, vkDestroyDescriptorPool,
                       {TYPE(DESCRIPTOR_POOL_CREATE_INFO), .flags = needs.pool_flags, .maxSets = 64,
                        .poolSizeCount = std::size(sizes), .pPoolSizes = sizes});
}

void Gpu::own(std::function<void()> destroy) {
    std::lock_guard lock(mutex);
    owned.push_back(destroy);
}

void Gpu::destroy_since(size_t mark) {
    for (; owned.size() > mark; owned.pop_back()) owned.back()();
}

VkBuffer Gpu::unbound_buffer(uint32_t count, VkBufferUsageFlags more, const void* next) {
    return make(vkCreateBuffer, vkDestroyBuffer,
                {TYPE(BUFFER_CREATE_INFO), .pNext = next, .size = 4 * count,
                 .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | more,
                 .sharingMode = families.size() > 1 ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
                 .queueFamilyIndexCount = uint32_t(families.size()), .pQueueFamilyIndices = families.data()});
}

VkDeviceMemory Gpu::allocate(VkMemoryRequirements needs, VkMemoryPropertyFlags flags, const void* next) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    for (uint32_t type = 0; type < memory.memoryTypeCount; type++)
        if (needs.memoryTypeBits >> type & 1 && (memory.memoryTypes[type].propertyFlags & flags) == flags)
            return make(vkAllocateMemory, vkFreeMemory,
                        {TYPE(MEMORY_ALLOCATE_INFO), .pNext = next, .allocationSize = needs.size, .memoryTypeIndex = type});
    must(VK_ERROR_FEATURE_NOT_PRESENT, "the search for a memory type");
    return VK_NULL_HANDLE;
}

Range Gpu::buffer(uint32_t count, VkBufferUsageFlags more, bool mapped) {
    Range range{unbound_buffer(count, more), 0, 4 * count};
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device, range.buffer, &needs);
    VkMemoryAllocateFlagsInfo addressed{TYPE(MEMORY_ALLOCATE_FLAGS_INFO), .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    auto host = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    range.memory = allocate(needs, mapped ? host : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                            more & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT ? &addressed : nullptr);
    MUST(vkBindBufferMemory(device, range.buffer, range.memory, 0));
    if (mapped) MUST(vkMapMemory(device, range.memory, 0, VK_WHOLE_SIZE, 0, (void**)&range.host));
    for (uint32_t i = 0; mapped && i < count; i++) range.host[i] = UNWRITTEN;
    return range;
}

Range Gpu::ramp(uint32_t count, VkBufferUsageFlags more) {
    Range range = buffer(count, more);
    fill_ramp(range);
    return range;
}

VkShaderModule Gpu::module(const char* name) {
    auto code = read_spirv(name);
    return make(vkCreateShaderModule, vkDestroyShaderModule,
                {TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = 4 * code.size(), .pCode = code.data()});
}

Pipeline Gpu::pipeline(const PipelineOptions& options) {
    Pipeline made{.sets = options.sets};
    for (auto& set : options.sets) {
        std::vector<VkDescriptorSetLayoutBinding> bindings;
        for (auto [type, count, immutable] : set)
            bindings.push_back({uint32_t(bindings.size()), type, count, VK_SHADER_STAGE_COMPUTE_BIT, immutable});
        made.set_layouts.push_back(make(vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout,
                                        {TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .pNext = options.set_next,
                                         .flags = options.set_flags, .bindingCount = uint32_t(bindings.size()),
                                         .pBindings = bindings.data()}));
    }
    VkPushConstantRange push{VK_SHADER_STAGE_COMPUTE_BIT, 0, options.push_size};
    made.layout = make(vkCreatePipelineLayout, vkDestroyPipelineLayout,
                       {TYPE(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = uint32_t(made.set_layouts.size()),
                        .pSetLayouts = made.set_layouts.data(), .pushConstantRangeCount = 1, .pPushConstantRanges = &push});
    auto code = read_spirv(options.shader);
    VkShaderModuleCreateInfo source{TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = 4 * code.size(), .pCode = code.data()};
    VkShaderModule shader = VK_NULL_HANDLE;
    if (!options.inline_module) MUST(vkCreateShaderModule(device, &source, nullptr, &shader));
    VkComputePipelineCreateInfo info{
        TYPE(COMPUTE_PIPELINE_CREATE_INFO), .flags = options.flags,
        .stage = {TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), .pNext = shader ? options.stage_next : &source,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = shader, .pName = "main",
                  .pSpecializationInfo = options.constants},
        .layout = made.layout};
    MUST(vkCreateComputePipelines(device, options.cache, 1, &info, nullptr, &made.handle));
    vkDestroyShaderModule(device, shader, nullptr);  // A pipeline outlives its module, as in most engines.
    own([this, handle = made.handle] { vkDestroyPipeline(device, handle, nullptr); });
    return made;
}

VkDescriptorSet Gpu::set(const Pipeline& pipeline, const std::vector<Range>& ranges, uint32_t index) {
    std::lock_guard lock(mutex);
    VkDescriptorSetAllocateInfo info{TYPE(DESCRIPTOR_SET_ALLOCATE_INFO), .descriptorPool = descriptors,
                                     .descriptorSetCount = 1, .pSetLayouts = &pipeline.set_layouts[index]};
    VkDescriptorSet made;
    MUST(vkAllocateDescriptorSets(device, &info, &made));
    for (uint32_t binding = 0; binding < ranges.size(); binding++)
        write(made, binding, {ranges[binding]}, pipeline.sets[index][binding].type);
    return made;
}

void Gpu::write(VkDescriptorSet set, uint32_t binding, const std::vector<Range>& ranges, VkDescriptorType type,
                uint32_t element) {
    std::vector<VkDescriptorBufferInfo> infos;
    for (auto& range : ranges) infos.push_back(range.info());
    VkWriteDescriptorSet info{TYPE(WRITE_DESCRIPTOR_SET), .dstSet = set, .dstBinding = binding, .dstArrayElement = element,
                              .descriptorCount = uint32_t(infos.size()), .descriptorType = type, .pBufferInfo = infos.data()};
    vkUpdateDescriptorSets(device, 1, &info, 0, nullptr);
}

VkCommandPool Gpu::command_pool(uint32_t family) {
    return make(vkCreateCommandPool, vkDestroyCommandPool,
                {TYPE(COMMAND_POOL_CREATE_INFO), .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                 .queueFamilyIndex = family});
}

VkFence Gpu::fence() { return make(vkCreateFence, vkDestroyFence, {TYPE(FENCE_CREATE_INFO)}); }

VkSemaphore Gpu::semaphore(bool timeline) {
    VkSemaphoreTypeCreateInfo type{TYPE(SEMAPHORE_TYPE_CREATE_INFO), .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    return make(vkCreateSemaphore, vkDestroySemaphore, {TYPE(SEMAPHORE_CREATE_INFO), .pNext = timeline ? &type : nullptr});
}

VkCommandBuffer Gpu::begin(VkCommandBufferUsageFlags flags, VkCommandPool pool, VkCommandBufferLevel level) {
    VkCommandBufferAllocateInfo info{TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = pool ? pool : commands,
                                     .level = level, .commandBufferCount = 1};
    VkCommandBuffer cmd;
    MUST(vkAllocateCommandBuffers(device, &info, &cmd));
    restart(cmd, flags);
    return cmd;
}

void Gpu::dispatch(VkCommandBuffer cmd, const Pipeline& pipeline, const std::vector<Range>& ranges, Push push) {
    bind_set(cmd, pipeline, set(pipeline, ranges));
    launch(cmd, pipeline, push);
}

void Gpu::submit(const std::vector<VkCommandBuffer>& cmds, VkFence fence) {
    std::lock_guard lock(mutex);
    VkSubmitInfo info{TYPE(SUBMIT_INFO), .commandBufferCount = uint32_t(cmds.size()), .pCommandBuffers = cmds.data()};
    MUST(vkQueueSubmit(queues[0].handle, 1, &info, fence));
}

void Gpu::submit_between(VkCommandBuffer cmd, VkSemaphore timeline, uint64_t after, VkSemaphore done, uint64_t value) {
    VkTimelineSemaphoreSubmitInfo values{HEAD(TIMELINE_SEMAPHORE_SUBMIT_INFO), 1, &after, 1, &value};
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, 1, &timeline, &stage, 1, &cmd, 1, &done};
    MUST(vkQueueSubmit(queues[0].handle, 1, &info, VK_NULL_HANDLE));
}

void Gpu::signal(VkSemaphore timeline, uint64_t value) {
    VkSemaphoreSignalInfo info{TYPE(SEMAPHORE_SIGNAL_INFO), .semaphore = timeline, .value = value};
    MUST(vkSignalSemaphore(device, &info));
}

void Gpu::wait(VkSemaphore timeline, uint64_t value) {
    VkSemaphoreWaitInfo info{TYPE(SEMAPHORE_WAIT_INFO), .semaphoreCount = 1, .pSemaphores = &timeline, .pValues = &value};
    MUST(vkWaitSemaphores(device, &info, UINT64_MAX));
}

void Gpu::wait(VkFence fence) { MUST(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX)); }

void Gpu::run(VkCommandBuffer cmd) {
    end(cmd);
    VkFence done = fence();
    submit({cmd}, done);
    wait(done);
}

void restart(VkCommandBuffer cmd, VkCommandBufferUsageFlags flags) {
    VkCommandBufferInheritanceInfo inherited{TYPE(COMMAND_BUFFER_INHERITANCE_INFO)};
    VkCommandBufferBeginInfo info{TYPE(COMMAND_BUFFER_BEGIN_INFO), .flags = flags, .pInheritanceInfo = &inherited};
    MUST(vkBeginCommandBuffer(cmd, &info));
}

void bind_set(VkCommandBuffer cmd, const Pipeline& pipeline, VkDescriptorSet set, uint32_t index,
              const std::vector<uint32_t>& offsets) {
    vkCmdBindDescriptorSets(cmd, COMPUTE, pipeline.layout, index, 1, &set, offsets.size(), offsets.data());
}

void prepare(VkCommandBuffer cmd, const Pipeline& pipeline, Push push) {
    vkCmdBindPipeline(cmd, COMPUTE, pipeline.handle);
    vkCmdPushConstants(cmd, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push, &push);
}

void launch(VkCommandBuffer cmd, const Pipeline& pipeline, Push push) {
    prepare(cmd, pipeline, push);
    vkCmdDispatch(cmd, (push.n - push.first + LOCAL_SIZE - 1) / LOCAL_SIZE, 1, 1);
}

void barrier(VkCommandBuffer cmd) {
    auto stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    auto writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    auto reads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT |
                 VK_ACCESS_INDIRECT_COMMAND_READ_BIT | VK_ACCESS_HOST_READ_BIT;
    VkMemoryBarrier memory{TYPE(MEMORY_BARRIER), .srcAccessMask = VkFlags(writes), .dstAccessMask = VkFlags(writes | reads)};
    vkCmdPipelineBarrier(cmd, stages, stages | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         &memory, 0, nullptr, 0, nullptr);
}

void end(VkCommandBuffer cmd) {
    barrier(cmd);
    MUST(vkEndCommandBuffer(cmd));
}

void fill_ramp(const Range& range, float start) {
    for (uint32_t i = 0; i < range.size / 4; i++) range.host[i] = start + i;
}

void print(const Range& range) {
    for (uint32_t i = 0; i < range.size / 4; i++) printf(i ? " %.9g" : "%.9g", range.host[i]);
    puts("");
    fflush(stdout);
}

void expect(const Range& range, float slope, float intercept) {
    print(range);
    uint32_t right = 0;
    for (uint32_t i = 0; i < range.size / 4; i++) right += range.host[i] == slope * i + intercept;
    if (right < range.size / 4) fprintf(stderr, "client: expected %g * i + %g\n", slope, intercept), any_wrong = true;
}

void expect_that(bool holds, const char* what) {
    if (!holds) fprintf(stderr, "client: expected that %s\n", what), any_wrong = true;
}
