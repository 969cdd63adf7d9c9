// Scenarios of images, samplers and texel buffers. No image has the usage that a copy from it needs.
#pragma once
#include "submission.hpp"

constexpr auto GENERAL = VK_IMAGE_LAYOUT_GENERAL, READ_ONLY = VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL;
constexpr auto FLOATS = VK_FORMAT_R32_SFLOAT;
constexpr Binding IMAGE{VK_DESCRIPTOR_TYPE_STORAGE_IMAGE}, COMBINED{VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER};
constexpr VkImageSubresourceRange WHOLE{VK_IMAGE_ASPECT_COLOR_BIT, 0, VK_REMAINING_MIP_LEVELS, 0, VK_REMAINING_ARRAY_LAYERS};

constexpr VkImageSubresourceRange layers_of(uint32_t level, uint32_t first, uint32_t count) {
    return {VK_IMAGE_ASPECT_COLOR_BIT, level, 1, first, count};
}

struct TextureOptions {
    VkFormat format = FLOATS;
    VkExtent3D extent{8, 8, 1};
    uint32_t levels = 1, layers = 1;
    VkImageCreateFlags flags = 0;
    VkImageUsageFlags usage = VK_IMAGE_USAGE_STORAGE_BIT;
    VkDeviceMemory memory = VK_NULL_HANDLE;  // to share
    const void* next = nullptr;
};

// An image of zeros in the general layout.
struct Texture {
    Gpu& gpu;
    TextureOptions options;
    VkImage image;

    Texture(Gpu& gpu, VkCommandBuffer cmd, TextureOptions given = {}) : gpu(gpu), options(given) {
        image = gpu.make(vkCreateImage, vkDestroyImage,
                         {VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO, given.next, given.flags,
                          given.extent.depth > 1 ? VK_IMAGE_TYPE_3D : VK_IMAGE_TYPE_2D,
                          given.format, given.extent, given.levels, given.layers, VK_SAMPLE_COUNT_1_BIT, VK_IMAGE_TILING_OPTIMAL,
                          given.usage | VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT});
        VkMemoryRequirements needs;
        vkGetImageMemoryRequirements(gpu.device, image, &needs);
        if (!options.memory) options.memory = gpu.allocate(needs, 0);
        MUST(vkBindImageMemory(gpu.device, image, options.memory, 0));
        VkClearColorValue zeros{};
        settle(cmd, VK_IMAGE_LAYOUT_UNDEFINED);
        vkCmdClearColorImage(cmd, image, GENERAL, &zeros, 1, &WHOLE);
        settle(cmd);
    }

    VkImageView view(VkImageSubresourceRange part = WHOLE, VkFormat format = VK_FORMAT_UNDEFINED,
                     VkComponentMapping channels = {}) {
        auto type = options.extent.depth > 1 ? VK_IMAGE_VIEW_TYPE_3D
                    : options.layers > 1     ? VK_IMAGE_VIEW_TYPE_2D_ARRAY
                                             : VK_IMAGE_VIEW_TYPE_2D;
        return gpu.make(vkCreateImageView, vkDestroyImageView,
                        {HEAD(IMAGE_VIEW_CREATE_INFO), 0, image, type, format ? format : options.format, channels, part});
    }

    // A barrier for this image alone.
    void settle(VkCommandBuffer cmd, VkImageLayout from = GENERAL, VkImageLayout to = GENERAL,
                VkImageSubresourceRange part = WHOLE) {
        VkImageMemoryBarrier info{HEAD(IMAGE_MEMORY_BARRIER), VK_ACCESS_MEMORY_WRITE_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT, from, to,
                                  VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED, image, part};
        auto all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        vkCmdPipelineBarrier(cmd, all, all, 0, 0, nullptr, 0, nullptr, 1, &info);
    }
};

inline VkSampler sampler(Gpu& gpu, VkFilter filter = VK_FILTER_NEAREST,
                         VkSamplerAddressMode mode = VK_SAMPLER_ADDRESS_MODE_REPEAT, VkFilter minifying = VK_FILTER_MAX_ENUM) {
    return gpu.make(vkCreateSampler, vkDestroySampler,
                    {TYPE(SAMPLER_CREATE_INFO), .magFilter = filter, .minFilter = minifying == VK_FILTER_MAX_ENUM ? filter : minifying,
                     .addressModeU = mode, .addressModeV = mode, .addressModeW = mode,
                     .borderColor = VK_BORDER_COLOR_FLOAT_OPAQUE_WHITE});
}

// One descriptor of any type.
union Given {
    VkDescriptorBufferInfo buffer;
    VkDescriptorImageInfo image;
    VkBufferView texels;
    Given(const Range& range) : buffer(range.info()) {}
    Given(VkImageView view, VkSampler sampler = VK_NULL_HANDLE, VkImageLayout layout = GENERAL) : image{sampler, view, layout} {}
    Given(VkSampler sampler) : image{sampler} {}
    Given(VkBufferView view) : texels(view) {}
};

enum Way { WRITTEN, COPIED, BY_TEMPLATE, PUSHED, PUSHED_BY_TEMPLATE };

// Dispatch `shader` with these descriptors, in the order of their bindings and elements.
inline void apply(Gpu& gpu, VkCommandBuffer cmd, PipelineOptions options, const std::vector<Given>& given, Push push,
                  Way way = WRITTEN) {
    if (way >= PUSHED) options.set_flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR;
    Pipeline pipeline = gpu.pipeline(options);
    VkDescriptorSet set = way >= PUSHED ? VK_NULL_HANDLE : gpu.set(pipeline, {});
    VkDescriptorSet target = way == COPIED ? gpu.set(pipeline, {}) : set;
    std::vector<VkWriteDescriptorSet> writes;
    std::vector<VkCopyDescriptorSet> copies;
    std::vector<VkDescriptorUpdateTemplateEntry> entries;
    for (uint32_t binding = 0, at = 0; binding < pipeline.sets[0].size(); binding++) {
        auto [type, count, immutable] = pipeline.sets[0][binding];
        if (immutable && type == VK_DESCRIPTOR_TYPE_SAMPLER) continue;
        copies.push_back({HEAD(COPY_DESCRIPTOR_SET), target, binding, 0, set, binding, 0, count});
        entries.push_back({binding, 0, count, type, at * sizeof(Given), sizeof(Given)});
        for (uint32_t element = 0; element < count; element++, at++)
            writes.push_back({HEAD(WRITE_DESCRIPTOR_SET), target, binding, element, 1, type, &given[at].image,
                              &given[at].buffer, &given[at].texels});
    }
    if (way == BY_TEMPLATE || way == PUSHED_BY_TEMPLATE) {
        auto pattern = gpu.make(vkCreateDescriptorUpdateTemplate, vkDestroyDescriptorUpdateTemplate,
                                {HEAD(DESCRIPTOR_UPDATE_TEMPLATE_CREATE_INFO), 0, uint32_t(entries.size()), entries.data(),
                                 set ? VK_DESCRIPTOR_UPDATE_TEMPLATE_TYPE_DESCRIPTOR_SET
                                     : VK_DESCRIPTOR_UPDATE_TEMPLATE_TYPE_PUSH_DESCRIPTORS_KHR,
                                 pipeline.set_layouts[0], COMPUTE, pipeline.layout, 0});
        set ? vkUpdateDescriptorSetWithTemplate(gpu.device, set, pattern, given.data())
            : EXTENSION(gpu, vkCmdPushDescriptorSetWithTemplateKHR)(cmd, pattern, pipeline.layout, 0, given.data());
    } else if (way == PUSHED) {
        EXTENSION(gpu, vkCmdPushDescriptorSetKHR)(cmd, COMPUTE, pipeline.layout, 0, writes.size(), writes.data());
    } else {
        vkUpdateDescriptorSets(gpu.device, writes.size(), writes.data(), way == COPIED ? copies.size() : 0, copies.data());
    }
    if (set) bind_set(cmd, pipeline, set);
    launch(cmd, pipeline, push);
}

inline const PipelineOptions TO_IMAGE{"to_image", {{Binding{}, IMAGE}}}, FETCH{"fetch", {{COMBINED, IMAGE}}},
    FROM_IMAGE{"from_image", {{IMAGE, Binding{}}}}, IN_PLACE{"in_place", {{IMAGE}}}, SAMPLE{"sample", {{COMBINED, Binding{}}}};

// An image of the ramp times k, plus 1, ready to be read.
inline Texture painted(Gpu& gpu, VkCommandBuffer cmd, float k, VkImageLayout layout = READ_ONLY) {
    Texture made(gpu, cmd);
    apply(gpu, cmd, TO_IMAGE, {gpu.ramp(), made.view()}, {k});
    made.settle(cmd, GENERAL, layout);
    return made;
}

inline void image_chain(bool with_barrier) {
    Gpu gpu;
    Range dst = gpu.buffer();
    auto cmd = gpu.begin();
    Texture second(gpu, cmd), first = painted(gpu, cmd, 2);
    apply(gpu, cmd, FETCH, {{first.view(), sampler(gpu), READ_ONLY}, second.view()}, {3});
    second.settle(cmd);
    apply(gpu, cmd, IN_PLACE, {second.view()}, {4});
    with_barrier ? second.settle(cmd) : first.settle(cmd, READ_ONLY, READ_ONLY);
    apply(gpu, cmd, FROM_IMAGE, {second.view(), dst}, {5});
    gpu.run(cmd);
    with_barrier ? expect(dst, 120, 86) : print(dst);
}

inline void image_ways() {
    Gpu gpu({.extensions = {VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME}});
    Range dst = gpu.buffer();
    auto cmd = gpu.begin(), secondary = gpu.begin(0, VK_NULL_HANDLE, VK_COMMAND_BUFFER_LEVEL_SECONDARY);
    Texture both[] = {painted(gpu, cmd, 2), {gpu, cmd}};
    for (Way way : {COPIED, BY_TEMPLATE, PUSHED, PUSHED_BY_TEMPLATE}) {
        Texture &from = both[(way + 1) % 2], &to = both[way % 2];
        apply(gpu, secondary, FETCH, {{from.view(), sampler(gpu), READ_ONLY}, to.view()}, {1}, way);
        from.settle(secondary, READ_ONLY, GENERAL), to.settle(secondary, GENERAL, READ_ONLY);
    }
    MUST(vkEndCommandBuffer(secondary));
    vkCmdExecuteCommands(cmd, 1, &secondary);
    both[0].settle(cmd, READ_ONLY, GENERAL);
    apply(gpu, cmd, FROM_IMAGE, {both[0].view(), dst}, {3});
    gpu.run(cmd);
    expect(dst, 6, 16);
}

inline void samplers() {
    Gpu gpu({.features = {.shaderSampledImageArrayDynamicIndexing = true}});
    Range dst[] = {gpu.buffer(), gpu.buffer(), gpu.buffer(), gpu.buffer()};
    auto cmd = gpu.begin();
    VkImageView one = painted(gpu, cmd, 2).view(), other = painted(gpu, cmd, 3).view();
    VkSampler linear = sampler(gpu, VK_FILTER_LINEAR), nearest = sampler(gpu);
    VkSampler white = sampler(gpu, VK_FILTER_NEAREST, VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_BORDER), fixed[] = {white, nearest};
    apply(gpu, cmd, SAMPLE, {{one, linear, READ_ONLY}, dst[0]}, {4});
    // An immutable sampler wins over the one that is written.
    apply(gpu, cmd, {"sample", {{{COMBINED.type, 1, &nearest}, Binding{}}}}, {{one, linear, READ_ONLY}, dst[1]}, {4});
    Binding images{VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, 2};
    Given first{one, VK_NULL_HANDLE, READ_ONLY}, second{other, VK_NULL_HANDLE, READ_ONLY};
    apply(gpu, cmd, {"samplers", {{images, {VK_DESCRIPTOR_TYPE_SAMPLER, 2}, Binding{}}}}, {first, second, nearest, white, dst[2]},
          {5}, BY_TEMPLATE);
    apply(gpu, cmd, {"samplers", {{images, {VK_DESCRIPTOR_TYPE_SAMPLER, 2, fixed}, Binding{}}}}, {first, second, dst[3]}, {5});
    gpu.run(cmd);
    expect(dst[0].part(0, 7), 8, 7), expect(dst[1], 8, 5), expect(dst[2], 10, 11), expect(dst[3], 15, 11);
}

// One image with two levels and five layers. The first two dispatches share no texel, and need no barrier.
inline void image_parts(bool right_layers) {
    Gpu gpu;
    Range dst = gpu.buffer();
    auto cmd = gpu.begin();
    Texture all(gpu, cmd, {.extent = {16, 8, 1}, .levels = 2, .layers = 5});
    auto low = layers_of(1, 1, 2), high = layers_of(1, 3, VK_REMAINING_ARRAY_LAYERS);
    PipelineOptions layers{"layers", {{IMAGE, IMAGE}}};
    apply(gpu, cmd, layers, {all.view(layers_of(0, 0, 2)), all.view(low)}, {2});
    apply(gpu, cmd, layers, {all.view(layers_of(0, 1, 2)), all.view(layers_of(0, 3, 2))}, {7});
    all.settle(cmd, GENERAL, GENERAL, right_layers ? low : layers_of(1, 0, 2));
    apply(gpu, cmd, layers, {all.view(low), all.view(high)}, {3});
    all.settle(cmd, GENERAL, READ_ONLY, high);
    apply(gpu, cmd, {"from_layers", {{COMBINED, Binding{}}}}, {{all.view(high), sampler(gpu), READ_ONLY}, dst}, {4});
    gpu.run(cmd);
    right_layers ? expect(dst, 36, 17) : print(dst);
}

inline void image_formats() {
    Gpu gpu;
    Range dst = gpu.buffer();
    auto cmd = gpu.begin();
    Texture halves(gpu, cmd, {VK_FORMAT_R16G16B16A16_SFLOAT, {4, 4, 4}});
    Texture bytes(gpu, cmd, {.format = VK_FORMAT_R8G8B8A8_UNORM, .flags = VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT});
    apply(gpu, cmd, {"volume", {{IMAGE, IMAGE}}}, {halves.view(), bytes.view()}, {2});
    halves.settle(cmd, GENERAL, READ_ONLY), bytes.settle(cmd);
    apply(gpu, cmd, {"from_volume", {{COMBINED, IMAGE, Binding{}}}},
          {{halves.view(), sampler(gpu), READ_ONLY}, bytes.view(WHOLE, VK_FORMAT_R32_UINT), dst}, {3});
    gpu.run(cmd);
    expect(dst, 9);
}

inline void texel_buffers() {
    Gpu gpu;
    auto usage = VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT;
    Range src = gpu.ramp(2 * N + 2, usage), middle = gpu.buffer(2 * N, usage).part(N), dst = gpu.buffer();
    auto view = [&](const Range& range, VkFormat format, VkDeviceSize size) {
        return gpu.make(vkCreateBufferView, vkDestroyBufferView,
                        {HEAD(BUFFER_VIEW_CREATE_INFO), 0, range.buffer, format, range.offset, size});
    };
    auto cmd = gpu.begin();
    apply(gpu, cmd, {"texel_buffers", {{{VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER}, {VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER}}}},
          {view(src.part(N), VK_FORMAT_R32G32B32A32_SFLOAT, VK_WHOLE_SIZE), view(middle, FLOATS, middle.size)}, {2});
    barrier(cmd);
    gpu.dispatch(cmd, gpu.pipeline(), {middle, dst}, {3});
    gpu.run(cmd);
    expect(dst, 6, 6 * N + 4);
}

// An image that a constant rules out, and two images that are one. The second is also a framebuffer's.
inline void image_tricks() {
    VkPhysicalDeviceVulkan12Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .imagelessFramebuffer = true};
    Gpu gpu({.next = &features});
    Range middle = gpu.buffer(), dst = gpu.buffer();
    auto cmd = gpu.begin();
    TextureOptions alike{.flags = VK_IMAGE_CREATE_ALIAS_BIT, .usage = VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT};
    VkImageFormatListCreateInfo formats{HEAD(IMAGE_FORMAT_LIST_CREATE_INFO), 1, &FLOATS};
    alike.next = &formats;
    Texture dummy(gpu, cmd, {VK_FORMAT_R16G16B16A16_SFLOAT, {1, 1, 2}, 2}), one(gpu, cmd, alike);
    alike.memory = one.options.memory;
    Texture other(gpu, cmd, alike);
    apply(gpu, cmd, {"optional", {{Binding{}, Binding{}, IMAGE}}}, {gpu.ramp(), middle, dummy.view()}, {2});
    barrier(cmd), apply(gpu, cmd, TO_IMAGE, {middle, one.view()}, {3});
    barrier(cmd), apply(gpu, cmd, FROM_IMAGE, {other.view(), dst}, {4});

    VkAttachmentDescription color{.format = FLOATS, .samples = VK_SAMPLE_COUNT_1_BIT, .initialLayout = GENERAL, .finalLayout = GENERAL};
    VkAttachmentReference reference{0, GENERAL};
    VkSubpassDescription subpass{.colorAttachmentCount = 1, .pColorAttachments = &reference};
    auto pass = gpu.make(vkCreateRenderPass, vkDestroyRenderPass, {HEAD(RENDER_PASS_CREATE_INFO), 0, 1, &color, 1, &subpass});
    VkFramebufferAttachmentImageInfo stated{HEAD(FRAMEBUFFER_ATTACHMENT_IMAGE_INFO), alike.flags,
                                            alike.usage | VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT, 8, 8, 1,
                                            1, &FLOATS};
    VkFramebufferAttachmentsCreateInfo attachments{HEAD(FRAMEBUFFER_ATTACHMENTS_CREATE_INFO), 1, &stated};
    auto frame = gpu.make(vkCreateFramebuffer, vkDestroyFramebuffer,
                          {VK_STRUCTURE_TYPE_FRAMEBUFFER_CREATE_INFO, &attachments, VK_FRAMEBUFFER_CREATE_IMAGELESS_BIT, pass, 1,
                           nullptr, 8, 8, 1});
    VkImageView view = other.view();
    VkRenderPassAttachmentBeginInfo views{HEAD(RENDER_PASS_ATTACHMENT_BEGIN_INFO), 1, &view};
    VkRenderPassBeginInfo info{VK_STRUCTURE_TYPE_RENDER_PASS_BEGIN_INFO, &views, pass, frame, {{0, 0}, {8, 8}}};
    other.settle(cmd), vkCmdBeginRenderPass(cmd, &info, VK_SUBPASS_CONTENTS_INLINE), vkCmdEndRenderPass(cmd);
    gpu.run(cmd);
    expect(dst, 24, 17);
}

inline void odd_images() {
    VkPhysicalDeviceVulkan12Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .descriptorBindingPartiallyBound = true};
    Gpu gpu({.next = &features});
    auto cmd = gpu.begin();
    Texture plain(gpu, cmd), levels(gpu, cmd, {.levels = 2}), target(gpu, cmd), alias(gpu, cmd, {.memory = target.options.memory});
    Texture blue(gpu, cmd, {.format = VK_FORMAT_B8G8R8A8_UNORM, .usage = 0});
    VkSampler usual = sampler(gpu), mixed = sampler(gpu, VK_FILTER_NEAREST, VK_SAMPLER_ADDRESS_MODE_REPEAT, VK_FILTER_LINEAR);
    std::vector<Range> results;
    auto sample = [&](Given given, PipelineOptions options = SAMPLE) {
        apply(gpu, cmd, options, {given, results.emplace_back(gpu.buffer())}, {2});
    };
    sample({levels.view(), usual});
    sample({plain.view(WHOLE, FLOATS, {VK_COMPONENT_SWIZZLE_G}), usual});
    sample({blue.view(), usual});
    sample({plain.view(), mixed});
    VkDescriptorBindingFlags flags[] = {VK_DESCRIPTOR_BINDING_PARTIALLY_BOUND_BIT, 0};
    VkDescriptorSetLayoutBindingFlagsCreateInfo partial{HEAD(DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO), 2, flags};
    sample({plain.view(), usual}, {"sample", SAMPLE.sets, 0, &partial});
    apply(gpu, cmd, FETCH, {{alias.view(), usual}, target.view()}, {0});
    Texture stack(gpu, cmd, {.layers = 3});
    apply(gpu, cmd, {"twice", {{IMAGE, IMAGE}}}, {stack.view(layers_of(0, 0, 2)), stack.view(layers_of(0, 1, 2))}, {2});
    barrier(cmd);
    apply(gpu, cmd, FETCH, {{plain.view(), mixed}, target.view()}, {2});
    gpu.run(cmd);
    for (auto& result : results) expect(result, 0);
}
