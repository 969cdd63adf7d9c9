// Scenarios of the ways in which a shader is given its buffers, and of the memory behind them.
#pragma once
#include <cstring>

#include "submission.hpp"

inline void updates(bool pushed, bool by_template) {
    Gpu gpu({.extensions = std::vector<const char*>(pushed, VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME)});
    Pipeline scale = gpu.pipeline({.set_flags = pushed ? VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR : 0u});
    struct Entry {  // padded, so that the template's offset and stride matter
        uint64_t padding;
        VkDescriptorBufferInfo info;
    };
    VkDescriptorUpdateTemplateEntry both{0, 0, 2, STORAGE, offsetof(Entry, info), sizeof(Entry)};  // runs on into binding 1
    auto pattern = gpu.make(vkCreateDescriptorUpdateTemplate, vkDestroyDescriptorUpdateTemplate,
                            {HEAD(DESCRIPTOR_UPDATE_TEMPLATE_CREATE_INFO), 0, 1, &both,
                             pushed ? VK_DESCRIPTOR_UPDATE_TEMPLATE_TYPE_PUSH_DESCRIPTORS_KHR
                                    : VK_DESCRIPTOR_UPDATE_TEMPLATE_TYPE_DESCRIPTOR_SET,
                             scale.set_layouts[0], COMPUTE, scale.layout, 0});
    Range src = gpu.ramp(), dst[] = {gpu.buffer(), gpu.buffer()};
    auto cmd = gpu.begin();
    for (uint32_t i = 0; i < 2; i++) {
        Entry entries[] = {{0, src.info()}, {0, dst[i].info()}};
        if (!by_template) {
            for (uint32_t binding = i; binding < 2; binding++) {  // The second dispatch keeps the first one's src.
                VkWriteDescriptorSet write{TYPE(WRITE_DESCRIPTOR_SET), .dstBinding = binding, .descriptorCount = 1,
                                           .descriptorType = STORAGE, .pBufferInfo = &entries[binding].info};
                EXTENSION(gpu, vkCmdPushDescriptorSetKHR)(cmd, COMPUTE, scale.layout, 0, 1, &write);
            }
        } else if (pushed) {
            EXTENSION(gpu, vkCmdPushDescriptorSetWithTemplateKHR)(cmd, pattern, scale.layout, 0, entries);
        } else {
            auto set = gpu.set(scale, {});
            vkUpdateDescriptorSetWithTemplate(gpu.device, set, pattern, entries);
            bind_set(cmd, scale, set);
        }
        launch(cmd, scale, {2.f + i});
    }
    gpu.run(cmd);
    expect(dst[0], 2), expect(dst[1], 3);
}

inline void descriptor_copy() {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range dst = gpu.buffer();
    auto swapped = gpu.set(scale, {dst, gpu.ramp()}), set = gpu.set(scale, {});
    VkCopyDescriptorSet copies[] = {{HEAD(COPY_DESCRIPTOR_SET), swapped, 1, 0, set, 0, 0, 1},
                                    {HEAD(COPY_DESCRIPTOR_SET), swapped, 0, 0, set, 1, 0, 1}};
    vkUpdateDescriptorSets(gpu.device, 0, nullptr, 2, copies);
    gpu.write(swapped, 0, {gpu.buffer(), gpu.buffer()});  // A copy does not follow its original.
    auto cmd = gpu.begin();
    bind_set(cmd, scale, set), launch(cmd, scale, {2});
    gpu.run(cmd);
    expect(dst, 2);
}

inline void dynamic_offsets() {
    Gpu gpu;
    Binding dynamic{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC};
    Pipeline scale = gpu.pipeline({.sets = {{dynamic, dynamic}}});
    Range src = gpu.ramp(3 * N), dst = gpu.buffer(2 * N);
    auto set = gpu.set(scale, {src.part(N), dst.part(0)});
    auto cmd = gpu.begin();
    bind_set(cmd, scale, set, 0, {0, 4 * N}), launch(cmd, scale, {2});
    barrier(cmd);
    bind_set(cmd, scale, set, 0, {4 * N, 0}), launch(cmd, scale, {3});
    gpu.run(cmd);
    expect(dst.part(N), 2, 2 * N + 1), expect(dst.part(0), 3, 6 * N + 1);
}

inline void sets() {
    Gpu gpu;
    Binding one;
    Pipeline scale = gpu.pipeline(), add = gpu.pipeline({.shader = "sets", .sets = {{one, one}, {one}, {one}}});
    Range src = gpu.ramp(), dst[] = {gpu.buffer(), gpu.buffer(), gpu.buffer(), gpu.buffer()};
    VkDescriptorSet later[] = {gpu.set(add, {src}, 1), gpu.set(add, {dst[1]}, 2)};
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, scale, {src, dst[0]}, {2});
    barrier(cmd);
    vkCmdBindDescriptorSets(cmd, COMPUTE, add.layout, 1, 2, later, 0, nullptr);  // Set 0 is compatible, and stays.
    launch(cmd, add, {3});
    bind_set(cmd, add, gpu.set(add, {dst[2]}, 2), 2), launch(cmd, add, {4});
    gpu.dispatch(cmd, scale, {src, dst[3]}, {5});
    gpu.run(cmd);
    expect(dst[0], 2), expect(dst[1], 4), expect(dst[2], 5), expect(dst[3], 5);
}

inline void uniform() {
    Gpu gpu;
    Range k = gpu.ramp(2 * N, VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT), dst[] = {gpu.buffer(), gpu.buffer()};
    k.host[0] = 2, k.host[N] = 3;
    auto cmd = gpu.begin();
    for (uint32_t dynamic : {0, 1}) {
        Binding factor{dynamic ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER};
        Pipeline scale = gpu.pipeline({.shader = "uniform", .sets = {{Binding{}, Binding{}, factor}}});
        bind_set(cmd, scale, gpu.set(scale, {gpu.ramp(), dst[dynamic], k.part(0, 4)}), 0, std::vector(dynamic, 4 * N));
        launch(cmd, scale, {0});
    }
    gpu.run(cmd);
    expect(dst[0], 2), expect(dst[1], 3);
}

inline void whole_size() {
    Gpu gpu;
    Range src = gpu.ramp(N + 50).part(N, 50), dst = gpu.buffer(50), whole[] = {src, dst};
    whole[0].size = whole[1].size = VK_WHOLE_SIZE;
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, gpu.pipeline({.shader = "length"}), {whole[0], whole[1]}, {2});
    gpu.run(cmd);
    expect(dst, 2, 2 * N + 50);
}

inline void array() {
    Gpu gpu;
    Binding three{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC, 3};
    Pipeline sum = gpu.pipeline({.shader = "array", .sets = {{three, Binding{}}}});
    Range src = gpu.ramp(3 * N), dst = gpu.buffer();
    auto set = gpu.set(sum, {src.part(0), dst});
    gpu.write(set, 0, {src.part(N), src.part(0)}, three.type, 1);
    auto cmd = gpu.begin();
    bind_set(cmd, sum, set, 0, {0, 0, 8 * N}), launch(cmd, sum, {2});
    gpu.run(cmd);
    expect(dst, 2, N + 1);
}

inline void update_after_bind() {
    VkPhysicalDeviceVulkan12Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES),
                                              .descriptorBindingStorageBufferUpdateAfterBind = true};
    Gpu gpu({.next = &features, .pool_flags = VK_DESCRIPTOR_POOL_CREATE_UPDATE_AFTER_BIND_BIT});
    VkDescriptorBindingFlags flags[] = {0, VK_DESCRIPTOR_BINDING_UPDATE_AFTER_BIND_BIT};
    VkDescriptorSetLayoutBindingFlagsCreateInfo late{HEAD(DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO), 2, flags};
    Pipeline scale = gpu.pipeline({.set_flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_UPDATE_AFTER_BIND_POOL_BIT, .set_next = &late});
    Range decoy = gpu.buffer(), dst = gpu.buffer();
    auto set = gpu.set(scale, {gpu.ramp(), decoy});
    auto cmd = gpu.begin();
    bind_set(cmd, scale, set), launch(cmd, scale, {2});
    gpu.write(set, 1, {dst});
    gpu.run(cmd);
    expect(dst, 2), expect(decoy, 0, UNWRITTEN);
}

inline void device_local() {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    auto in = VK_BUFFER_USAGE_TRANSFER_DST_BIT, out = VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
    Range upload = gpu.ramp(N, out), download = gpu.buffer(2 * N, in);
    Range src = gpu.buffer(N, in, false), middle = gpu.buffer(N, 0, false), dst = gpu.buffer(2 * N, in | out, false);
    VkBufferCopy up{0, 0, src.size}, down{0, 0, dst.size};
    auto cmd = gpu.begin();
    vkCmdCopyBuffer(cmd, upload.buffer, src.buffer, 1, &up);
    vkCmdFillBuffer(cmd, dst.buffer, 0, VK_WHOLE_SIZE, 0x40e00000);  // 7.0
    barrier(cmd), gpu.dispatch(cmd, scale, {src, middle}, {2});
    barrier(cmd), gpu.dispatch(cmd, scale, {middle, dst}, {3});
    barrier(cmd), vkCmdCopyBuffer(cmd, dst.buffer, download.buffer, 1, &down);
    gpu.run(cmd);
    expect(download.part(0), 6, 4), expect(download.part(N), 0, 7);
}

inline void imported() {
    constexpr uint32_t BYTES = 1 << 16;  // also the largest alignment that a driver may ask for
    alignas(BYTES) static float host[BYTES / 4];
    Gpu gpu({.extensions = {VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME}});
    auto type = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
    VkExternalMemoryBufferCreateInfo external{TYPE(EXTERNAL_MEMORY_BUFFER_CREATE_INFO), .handleTypes = type};
    VkMemoryHostPointerPropertiesEXT allowed{TYPE(MEMORY_HOST_POINTER_PROPERTIES_EXT)};
    MUST(EXTENSION(gpu, vkGetMemoryHostPointerPropertiesEXT)(gpu.device, type, host, &allowed));
    VkImportMemoryHostPointerInfoEXT pointer{HEAD(IMPORT_MEMORY_HOST_POINTER_INFO_EXT), type, host};
    Range all{gpu.unbound_buffer(2 * N, 0, &external), 0, 8 * N, host,
              gpu.allocate({BYTES, 0, allowed.memoryTypeBits}, VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, &pointer)};
    MUST(vkBindBufferMemory(gpu.device, all.buffer, all.memory, 0));
    fill_ramp(all.part(0));
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, gpu.pipeline(), {all.part(0), all.part(N)}, {2});
    gpu.run(cmd);
    expect(all.part(N), 2);
}

inline void overlap(bool two_buffers) {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range all = gpu.ramp(2 * N), upper = all.part(N);
    if (two_buffers) {
        upper.buffer = gpu.unbound_buffer(N), upper.offset = 0;
        VkBindBufferMemoryInfo info{HEAD(BIND_BUFFER_MEMORY_INFO), upper.buffer, all.memory, 4 * N};
        MUST(vkBindBufferMemory2(gpu.device, 1, &info));
    }
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, scale, {all, upper}, {2});
    barrier(cmd);
    gpu.dispatch(cmd, scale, {all.part(N), upper}, {3});
    gpu.run(cmd);
    expect(all.part(0), 1, 0), expect(upper, 6, 4);
}

inline void addresses(bool in_a_buffer) {
    VkPhysicalDeviceVulkan12Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .bufferDeviceAddress = true};
    Gpu gpu({.next = &features});
    auto usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    Range src = gpu.ramp(N, usage), dst = gpu.buffer(2 * N, usage).part(N);
    auto address = [&](const Range& range) {
        VkBufferDeviceAddressInfo info{TYPE(BUFFER_DEVICE_ADDRESS_INFO), .buffer = range.buffer};
        return vkGetBufferDeviceAddress(gpu.device, &info) + range.offset;
    };
    VkDeviceAddress both[] = {address(src), address(dst)};
    auto cmd = gpu.begin();
    if (in_a_buffer) {
        Range table = gpu.buffer(sizeof both / 4);
        memcpy(table.host, both, sizeof both);
        gpu.dispatch(cmd, gpu.pipeline({.shader = "address_table", .sets = {{Binding{}}}}), {table}, {2});
    } else {
        Pipeline scale = gpu.pipeline({.shader = "address_push", .sets = {}, .push_size = sizeof(Push) + sizeof both});
        vkCmdPushConstants(cmd, scale.layout, VK_SHADER_STAGE_COMPUTE_BIT, sizeof(Push), sizeof both, both);
        launch(cmd, scale, {2});
    }
    gpu.run(cmd);
    expect(dst, 2);
}

inline void address_arena() {
    VkPhysicalDeviceVulkan12Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .bufferDeviceAddress = true};
    Gpu gpu({.next = &features});
    Range arena = gpu.ramp(3 * N, VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT), table = arena.part(N, 4);
    VkBufferDeviceAddressInfo info{TYPE(BUFFER_DEVICE_ADDRESS_INFO), .buffer = arena.buffer};
    VkDeviceAddress start = vkGetBufferDeviceAddress(gpu.device, &info), both[] = {start, start + 8 * N};
    memcpy(table.host, both, sizeof both);
    auto cmd = gpu.begin();
    Pipeline scale = gpu.pipeline({.shader = "address_table", .sets = {{Binding{}}}});
    gpu.dispatch(cmd, scale, {table}, {2});
    barrier(cmd);
    launch(cmd, scale, {2});
    gpu.run(cmd);
    expect(arena.part(2 * N), 2);
}
