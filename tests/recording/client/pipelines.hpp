// Scenarios of how pipelines are made and launched, and of images and graphics between dispatches.
#pragma once
#include "submission.hpp"

inline void constants() {
    Gpu gpu({.features = {.shaderInt64 = true}});
    struct Values {
        uint64_t wide;
        uint32_t local_size;
        float k;
        VkBool32 negate;
    };
    VkSpecializationMapEntry entries[] = {{3, 0, 8}, {0, 8, 4}, {1, 12, 4}, {2, 16, 4}};
    for (Values values : {Values{5ull << 32, 64, 2, false}, Values{7ull << 32, 16, 3, true}}) {
        VkSpecializationInfo info{4, entries, sizeof values, &values};
        Pipeline scale = gpu.pipeline({.shader = "constants", .constants = &info});
        Range dst = gpu.buffer();
        auto cmd = gpu.begin();
        bind_set(cmd, scale, gpu.set(scale, {gpu.ramp(), dst})), prepare(cmd, scale, {0});
        vkCmdDispatch(cmd, N / values.local_size, 1, 1);
        gpu.run(cmd);
        expect(dst, values.negate ? -values.k : values.k, values.wide >> 32);
    }
}

inline void inline_module() {
    VkPhysicalDeviceMaintenance5FeaturesKHR features{TYPE(PHYSICAL_DEVICE_MAINTENANCE_5_FEATURES_KHR), .maintenance5 = true};
    Gpu gpu({.version = VK_API_VERSION_1_3, .extensions = {VK_KHR_MAINTENANCE_5_EXTENSION_NAME}, .next = &features});
    expect(once(gpu, gpu.pipeline({.inline_module = true}), 2), 2);
}

inline void subgroup_size() {
    VkPhysicalDeviceVulkan13Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES), .subgroupSizeControl = true};
    Gpu gpu({.version = VK_API_VERSION_1_3, .next = &features});
    VkPhysicalDeviceVulkan13Properties limits{TYPE(PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES)};
    VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &limits};
    vkGetPhysicalDeviceProperties2(gpu.physical, &properties);
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo required{
        HEAD(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO), limits.minSubgroupSize};
    expect(once(gpu, gpu.pipeline({.shader = "subgroup", .stage_next = &required}), 2), 2, limits.minSubgroupSize);
}

inline void robust(bool by_pipeline) {
    VkPhysicalDevicePipelineRobustnessFeaturesEXT choice{HEAD(PHYSICAL_DEVICE_PIPELINE_ROBUSTNESS_FEATURES_EXT), true};
    VkPhysicalDeviceRobustness2FeaturesEXT zeros{HEAD(PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_EXT), true};
    Gpu gpu({.extensions = {VK_EXT_ROBUSTNESS_2_EXTENSION_NAME, VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME},
             .features = {.robustBufferAccess = !by_pipeline}, .next = by_pipeline ? (void*)&choice : &zeros});
    VkPipelineRobustnessCreateInfoEXT stage{TYPE(PIPELINE_ROBUSTNESS_CREATE_INFO_EXT),
                                            .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_2_EXT};
    Range dst = once(gpu, gpu.pipeline({.shader = "ahead", .stage_next = by_pipeline ? &stage : nullptr}), 2);
    expect(dst.part(0, 48), 2, 33), expect(dst.part(48, 16), 0, 1);
    stage.storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT;
    if (by_pipeline) expect(once(gpu, gpu.pipeline({.stage_next = &stage}), 3), 3);
}

inline void indirect() {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range grid = gpu.buffer(8, VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT), dst = gpu.buffer(2 * N);
    for (int i = 0; i < 8; i++) grid.host[i] = 0;
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, gpu.pipeline({.shader = "grid", .sets = {{Binding{}}}}), {grid}, {.k = 3, .n = 1});
    barrier(cmd);
    bind_set(cmd, scale, gpu.set(scale, {gpu.ramp(2 * N), dst})), prepare(cmd, scale, {.k = 2, .n = 2 * N});
    vkCmdDispatchIndirect(cmd, grid.buffer, 16);
    gpu.run(cmd);
    expect(dst.part(0, 96), 2), expect(dst.part(96, 32), 0, UNWRITTEN);
}

inline void dispatch_base() {
    Gpu gpu;
    Pipeline scale = gpu.pipeline({.flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT});
    Range dst = gpu.buffer();
    auto cmd = gpu.begin();
    bind_set(cmd, scale, gpu.set(scale, {gpu.ramp(), dst})), prepare(cmd, scale, {2});
    vkCmdDispatchBase(cmd, 1, 0, 0, 1, 1, 1);
    gpu.run(cmd);
    expect(dst.part(0, 32), 0, UNWRITTEN), expect(dst.part(32, 32), 2, 65);
}

inline void pipeline_cache() {
    Gpu gpu;
    std::vector<char> saved;
    for (int k : {2, 3}) {
        auto cache = gpu.make(vkCreatePipelineCache, vkDestroyPipelineCache,
                              {TYPE(PIPELINE_CACHE_CREATE_INFO), .initialDataSize = saved.size(), .pInitialData = saved.data()});
        expect(once(gpu, gpu.pipeline({.cache = cache}), k), k);
        size_t size;
        MUST(vkGetPipelineCacheData(gpu.device, cache, &size, nullptr));
        saved.resize(size);
        MUST(vkGetPipelineCacheData(gpu.device, cache, &size, saved.data()));
    }
}

// A row of N floats as an image in the general layout.
struct Row {
    static constexpr auto FORMAT = VK_FORMAT_R32_SFLOAT;
    static constexpr auto LAYOUT = VK_IMAGE_LAYOUT_GENERAL;
    static constexpr VkImageSubresourceRange ALL{VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};
    VkImage image;
    VkImageView view;

    Row(Gpu& gpu, VkCommandBuffer cmd, VkImageUsageFlags usage) {
        image = gpu.make(vkCreateImage, vkDestroyImage,
                         {HEAD(IMAGE_CREATE_INFO), 0, VK_IMAGE_TYPE_2D, FORMAT, {N, 1, 1}, 1, 1,
                          VK_SAMPLE_COUNT_1_BIT, VK_IMAGE_TILING_OPTIMAL, usage | VK_IMAGE_USAGE_TRANSFER_SRC_BIT});
        VkMemoryRequirements needs;
        vkGetImageMemoryRequirements(gpu.device, image, &needs);
        MUST(vkBindImageMemory(gpu.device, image, gpu.allocate(needs, 0), 0));
        view = gpu.make(vkCreateImageView, vkDestroyImageView,
                        {HEAD(IMAGE_VIEW_CREATE_INFO), 0, image, VK_IMAGE_VIEW_TYPE_2D, FORMAT, {}, ALL});
        settle(cmd, VK_IMAGE_LAYOUT_UNDEFINED);
    }

    void settle(VkCommandBuffer cmd, VkImageLayout from) {
        VkImageMemoryBarrier info{HEAD(IMAGE_MEMORY_BARRIER), VK_ACCESS_MEMORY_WRITE_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT, from, LAYOUT,
                                  VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED, image, ALL};
        auto all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        vkCmdPipelineBarrier(cmd, all, all, 0, 0, nullptr, 0, nullptr, 1, &info);
    }

    Range download(Gpu& gpu, VkCommandBuffer cmd) {
        Range range = gpu.buffer(N, VK_BUFFER_USAGE_TRANSFER_DST_BIT);
        VkBufferImageCopy copy{.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, .imageExtent = {N, 1, 1}};
        settle(cmd, LAYOUT);
        vkCmdCopyImageToBuffer(cmd, image, LAYOUT, range.buffer, 1, &copy);
        barrier(cmd);
        return range;
    }
};

inline void image() {
    Gpu gpu;
    Pipeline paint = gpu.pipeline({.shader = "image", .sets = {{Binding{}, Binding{VK_DESCRIPTOR_TYPE_STORAGE_IMAGE}}}});
    auto cmd = gpu.begin();
    Row row(gpu, cmd, VK_IMAGE_USAGE_STORAGE_BIT);
    VkDescriptorImageInfo info{VK_NULL_HANDLE, row.view, Row::LAYOUT};
    VkWriteDescriptorSet write{HEAD(WRITE_DESCRIPTOR_SET), gpu.set(paint, {gpu.ramp()}), 1, 0, 1,
                               VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, &info};
    vkUpdateDescriptorSets(gpu.device, 1, &write, 0, nullptr);
    bind_set(cmd, paint, write.dstSet), launch(cmd, paint, {2});
    Range dst = gpu.buffer();
    gpu.dispatch(cmd, gpu.pipeline(), {row.download(gpu, cmd), dst}, {3});
    gpu.run(cmd);
    expect(dst, 6, 4);
}

// For a render pass, or for dynamic rendering if that is null.
inline VkPipeline graphics_pipeline(Gpu& gpu, VkRenderPass pass) {
    VkPipelineShaderStageCreateInfo stages[] = {
        {HEAD(PIPELINE_SHADER_STAGE_CREATE_INFO), 0, VK_SHADER_STAGE_VERTEX_BIT, gpu.module("cover"), "main"},
        {HEAD(PIPELINE_SHADER_STAGE_CREATE_INFO), 0, VK_SHADER_STAGE_FRAGMENT_BIT, gpu.module("column"), "main"}};
    VkViewport viewport{0, 0, N, 1, 0, 1};
    VkRect2D scissor{{0, 0}, {N, 1}};
    VkPipelineColorBlendAttachmentState red{.colorWriteMask = VK_COLOR_COMPONENT_R_BIT};
    VkPipelineVertexInputStateCreateInfo input{TYPE(PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO)};
    VkPipelineInputAssemblyStateCreateInfo assembly{TYPE(PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO),
                                                    .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST};
    VkPipelineViewportStateCreateInfo view{HEAD(PIPELINE_VIEWPORT_STATE_CREATE_INFO), 0, 1, &viewport, 1, &scissor};
    VkPipelineRasterizationStateCreateInfo raster{TYPE(PIPELINE_RASTERIZATION_STATE_CREATE_INFO), .lineWidth = 1};
    VkPipelineMultisampleStateCreateInfo samples{HEAD(PIPELINE_MULTISAMPLE_STATE_CREATE_INFO), 0, VK_SAMPLE_COUNT_1_BIT};
    VkPipelineColorBlendStateCreateInfo blend{TYPE(PIPELINE_COLOR_BLEND_STATE_CREATE_INFO), .attachmentCount = 1, .pAttachments = &red};
    VkPipelineRenderingCreateInfo formats{HEAD(PIPELINE_RENDERING_CREATE_INFO), 0, 1, &Row::FORMAT};
    auto layout = gpu.make(vkCreatePipelineLayout, vkDestroyPipelineLayout, {TYPE(PIPELINE_LAYOUT_CREATE_INFO)});
    VkGraphicsPipelineCreateInfo info{VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO, pass ? nullptr : &formats, 0, 2, stages, &input,
                                      &assembly, nullptr, &view, &raster, &samples, nullptr, &blend, nullptr, layout, pass};
    VkPipeline pipeline;
    MUST(vkCreateGraphicsPipelines(gpu.device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    gpu.own([=, &gpu] { vkDestroyPipeline(gpu.device, pipeline, nullptr); });
    return pipeline;
}

inline void draw(bool dynamic) {
    VkPhysicalDeviceVulkan13Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES), .dynamicRendering = dynamic};
    Gpu gpu({.version = VK_API_VERSION_1_3, .next = &features});
    Range x = gpu.ramp();
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, gpu.pipeline(), {x, x}, {2});
    Row row(gpu, cmd, VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT);
    VkRenderPass pass = VK_NULL_HANDLE;
    if (dynamic) {
        VkRenderingAttachmentInfo color{HEAD(RENDERING_ATTACHMENT_INFO), row.view, Row::LAYOUT};
        VkRenderingInfo info{HEAD(RENDERING_INFO), 0, {{0, 0}, {N, 1}}, 1, 0, 1, &color};
        vkCmdBeginRendering(cmd, &info);
    } else {
        VkAttachmentDescription color{.format = Row::FORMAT, .samples = VK_SAMPLE_COUNT_1_BIT,
                                      .initialLayout = Row::LAYOUT, .finalLayout = Row::LAYOUT};
        VkAttachmentReference reference{0, Row::LAYOUT};
        VkSubpassDescription subpass{.colorAttachmentCount = 1, .pColorAttachments = &reference};
        pass = gpu.make(vkCreateRenderPass, vkDestroyRenderPass, {HEAD(RENDER_PASS_CREATE_INFO), 0, 1, &color, 1, &subpass});
        auto frame = gpu.make(vkCreateFramebuffer, vkDestroyFramebuffer,
                              {HEAD(FRAMEBUFFER_CREATE_INFO), 0, pass, 1, &row.view, N, 1, 1});
        VkRenderPassBeginInfo info{HEAD(RENDER_PASS_BEGIN_INFO), pass, frame, {{0, 0}, {N, 1}}};
        vkCmdBeginRenderPass(cmd, &info, VK_SUBPASS_CONTENTS_INLINE);
    }
    vkCmdBindPipeline(cmd, VK_PIPELINE_BIND_POINT_GRAPHICS, graphics_pipeline(gpu, pass));
    vkCmdDraw(cmd, 3, 1, 0, 0);
    dynamic ? vkCmdEndRendering(cmd) : vkCmdEndRenderPass(cmd);
    Range drawn = row.download(gpu, cmd);
    vkCmdDispatch(cmd, N / LOCAL_SIZE, 1, 1);  // with the compute state from before the draw
    gpu.run(cmd);
    expect(x, 4, 3), expect(drawn, 1, 0.5);
}
