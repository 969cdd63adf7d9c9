// Scenarios of threads, queues, command buffers and waiting.
#pragma once
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "harness.hpp"

inline VkPhysicalDeviceVulkan12Features timelines{TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .timelineSemaphore = true};
constexpr auto SIMULTANEOUS = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;

// Run one dispatch from the ramp to a new buffer, which is returned.
inline Range once(Gpu& gpu, const Pipeline& pipeline, float k, VkCommandBuffer cmd = VK_NULL_HANDLE) {
    Range dst = gpu.buffer();
    gpu.dispatch(cmd = cmd ? cmd : gpu.begin(), pipeline, {gpu.ramp(), dst}, {k});
    gpu.run(cmd);
    return dst;
}

enum Naming { UNNAMED, OBJECT_NAMES, LABELS };

inline void chain(Naming naming, uint32_t version = VK_API_VERSION_1_2) {
    Gpu gpu({.version = version, .debug_utils = naming != UNNAMED});
    Pipeline scale = gpu.pipeline({.shader = version == VK_API_VERSION_1_0 ? "scale-1.0" : "scale"});
    Range x[] = {gpu.ramp(), gpu.buffer(), gpu.buffer(), gpu.buffer()};
    auto name = [&](VkObjectType type, void* handle, const char* text) {
        VkDebugUtilsObjectNameInfoEXT info{HEAD(DEBUG_UTILS_OBJECT_NAME_INFO_EXT), type, uint64_t(handle), text};
        if (naming == OBJECT_NAMES) MUST(EXTENSION(gpu, vkSetDebugUtilsObjectNameEXT)(gpu.device, &info));
    };
    const char *buffers[] = {"ramp", "a", "b", "c"}, *labels[] = {"first", "second", "third"};
    name(VK_OBJECT_TYPE_PIPELINE, scale.handle, "scale");
    for (int i = 0; i < 4; i++) name(VK_OBJECT_TYPE_BUFFER, x[i].buffer, buffers[i]);
    auto cmd = gpu.begin();
    for (int i = 0; i < 3; i++) {
        VkDebugUtilsLabelEXT label{TYPE(DEBUG_UTILS_LABEL_EXT), .pLabelName = labels[i]};
        if (i) barrier(cmd);
        if (naming == LABELS) EXTENSION(gpu, vkCmdBeginDebugUtilsLabelEXT)(cmd, &label);
        gpu.dispatch(cmd, scale, {x[i], x[i + 1]}, {2.f + i});
        if (naming == LABELS) EXTENSION(gpu, vkCmdEndDebugUtilsLabelEXT)(cmd);
    }
    gpu.run(cmd);
    expect(x[1], 2), expect(x[2], 6, 4), expect(x[3], 24, 17);
}

inline void threads() {
    Gpu gpu;
    Range results[16];
    std::vector<std::thread> running;
    for (int thread = 0; thread < 4; thread++)
        running.emplace_back([&, thread] {
            Pipeline scale = gpu.pipeline();
            auto pool = gpu.command_pool(gpu.queues[0].family);
            for (int i = 4 * thread; i < 4 * thread + 4; i++) results[i] = once(gpu, scale, 2 + i, gpu.begin(0, pool));
        });
    for (auto& thread : running) thread.join();
    for (int i = 0; i < 16; i++) expect(results[i], 2 + i);
}

inline void devices(bool one_instance) {
    Gpu first;
    Pipeline scale = first.pipeline();
    {
        Gpu second({.instance = one_instance ? first.instance : VK_NULL_HANDLE});
        expect(once(first, scale, 2), 2);
        expect(once(second, second.pipeline(), 3), 3);
    }
    expect(once(first, scale, 4), 4);
}

inline void queues() {
    Gpu gpu({.all_queues = true});
    Pipeline scale = gpu.pipeline();
    Range x[] = {gpu.ramp(), gpu.buffer(), gpu.buffer(), gpu.buffer()};
    VkSemaphore done[] = {VK_NULL_HANDLE, gpu.semaphore(false), gpu.semaphore(false), VK_NULL_HANDLE};
    for (uint32_t i = 0; i < 3; i++) {
        Queue queue = gpu.queues[i % gpu.queues.size()];
        auto cmd = gpu.begin(0, gpu.command_pool(queue.family));
        gpu.dispatch(cmd, scale, {x[i], x[i + 1]}, {2.f + i});
        i == 2 ? end(cmd) : MUST(vkEndCommandBuffer(cmd));  // Only semaphores order the three.
        VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
        VkSubmitInfo info{HEAD(SUBMIT_INFO), i > 0, &done[i], &stage, 1, &cmd, i < 2, &done[i + 1]};
        MUST(vkQueueSubmit(queue.handle, 1, &info, VK_NULL_HANDLE));
    }
    MUST(vkDeviceWaitIdle(gpu.device));
    expect(x[3], 24, 17);
}

inline void resubmit() {
    Gpu gpu;
    Range src = gpu.buffer(), dst = gpu.buffer();
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, gpu.pipeline(), {src, dst}, {2});
    end(cmd);
    for (int round = 0; round < 4; round++) {
        fill_ramp(src, 100 * round);
        gpu.submit({cmd});
        MUST(vkQueueWaitIdle(gpu.queues[0].handle));
        expect(dst, 2, 200 * round + 1);
    }
}

inline void rerecord() {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, scale, {gpu.ramp(), gpu.buffer()}, {99});
    end(cmd);
    for (int k = 2; k <= 5; k++) {
        if (k == 4) MUST(vkResetCommandBuffer(cmd, 0));
        if (k == 5) MUST(vkResetCommandPool(gpu.device, gpu.commands, 0));
        restart(cmd, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
        expect(once(gpu, scale, k, cmd), k);
    }
}

inline void destroy() {
    Gpu gpu;
    for (int k = 2; k <= 4; k++) {
        size_t mark = gpu.mark();
        auto pool = gpu.command_pool(gpu.queues[0].family);
        auto cmd = gpu.begin(0, pool);
        expect(once(gpu, gpu.pipeline(), k, cmd), k);
        if (k != 3) vkFreeCommandBuffers(gpu.device, pool, 1, &cmd);
        MUST(vkResetDescriptorPool(gpu.device, gpu.descriptors, 0));
        gpu.destroy_since(mark);
    }
}

inline void simultaneous(bool in_one_submit) {
    Gpu gpu({.next = &timelines});
    Range x = gpu.ramp();
    auto cmd = gpu.begin(SIMULTANEOUS);
    gpu.dispatch(cmd, gpu.pipeline(), {x, x}, {2});
    end(cmd);
    if (in_one_submit) {
        gpu.submit({cmd, cmd});
    } else {
        VkSemaphore gate = gpu.semaphore(true), done = gpu.semaphore(true);
        for (int value : {1, 2}) gpu.submit_between(cmd, gate, 1, done, value);
        gpu.signal(gate, 1);
    }
    MUST(vkQueueWaitIdle(gpu.queues[0].handle));
    expect(x, 4, 3);
}

inline void secondary(bool twice) {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range x = gpu.ramp();
    auto record = [&](float k) {
        auto cmd = gpu.begin(twice ? SIMULTANEOUS : 0, VK_NULL_HANDLE, VK_COMMAND_BUFFER_LEVEL_SECONDARY);
        gpu.dispatch(cmd, scale, {x, x}, {k});
        end(cmd);
        return cmd;
    };
    VkCommandBuffer inner[] = {record(3), twice ? inner[0] : record(4)}, cmd = gpu.begin();
    gpu.dispatch(cmd, scale, {x, x}, {2});
    barrier(cmd);
    vkCmdExecuteCommands(cmd, 2, inner);
    gpu.dispatch(cmd, scale, {x, x}, {5});
    gpu.run(cmd);
    twice ? expect(x, 90, 66) : expect(x, 120, 86);
}

inline void submit2() {
    VkPhysicalDeviceVulkan13Features features{TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES), .synchronization2 = true};
    Gpu gpu({.version = VK_API_VERSION_1_3, .next = &features});
    Pipeline scale = gpu.pipeline();
    Range x[] = {gpu.ramp(), gpu.buffer(), gpu.buffer(), gpu.buffer()};
    VkCommandBufferSubmitInfo cmds[3];
    for (int i = 0; i < 3; i++) {
        auto cmd = gpu.begin();
        gpu.dispatch(cmd, scale, {x[i], x[i + 1]}, {2.f + i});
        VkBufferMemoryBarrier2 written{
            HEAD(BUFFER_MEMORY_BARRIER_2), VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT, VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT,
            VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_2_HOST_BIT,
            VK_ACCESS_2_SHADER_STORAGE_READ_BIT | VK_ACCESS_2_HOST_READ_BIT, VK_QUEUE_FAMILY_IGNORED,
            VK_QUEUE_FAMILY_IGNORED, x[i + 1].buffer, 0, VK_WHOLE_SIZE};
        VkDependencyInfo dependency{TYPE(DEPENDENCY_INFO), .bufferMemoryBarrierCount = 1, .pBufferMemoryBarriers = &written};
        vkCmdPipelineBarrier2(cmd, &dependency);
        MUST(vkEndCommandBuffer(cmd));
        cmds[i] = {TYPE(COMMAND_BUFFER_SUBMIT_INFO), .commandBuffer = cmd};
    }
    VkSubmitInfo2 batches[] = {{TYPE(SUBMIT_INFO_2), .commandBufferInfoCount = 2, .pCommandBufferInfos = cmds},
                               {TYPE(SUBMIT_INFO_2), .commandBufferInfoCount = 1, .pCommandBufferInfos = cmds + 2}};
    VkFence done = gpu.fence();
    MUST(vkQueueSubmit2(gpu.queues[0].handle, 2, batches, done));
    gpu.wait(done);
    expect(x[3], 24, 17);
}

inline void timeline() {
    Gpu gpu({.next = &timelines});
    Pipeline scale = gpu.pipeline();
    Range x[] = {gpu.buffer(), gpu.buffer(), gpu.buffer()};
    VkSemaphore time = gpu.semaphore(true);
    for (int i = 0; i < 2; i++) {
        auto cmd = gpu.begin();
        gpu.dispatch(cmd, scale, {x[i], x[i + 1]}, {2.f + i});
        end(cmd);
        gpu.submit_between(cmd, time, 2 * i + 1, time, 2 * i + 2);
    }
    fill_ramp(x[0]);
    gpu.signal(time, 1), gpu.wait(time, 2), expect(x[1], 2);
    gpu.signal(time, 3), gpu.wait(time, 4), expect(x[2], 6, 4);
}

inline void poll() {
    Gpu gpu({.next = &timelines});
    Pipeline scale = gpu.pipeline();
    VkFence fence = gpu.fence();
    VkSemaphore time = gpu.semaphore(true);
    for (int k : {2, 3}) {
        Range dst = gpu.buffer();
        auto cmd = gpu.begin();
        gpu.dispatch(cmd, scale, {gpu.ramp(), dst}, {float(k)});
        end(cmd);
        k == 2 ? gpu.submit({cmd}, fence) : gpu.submit_between(cmd, time, 0, time, 1);
        while (vkGetFenceStatus(gpu.device, fence) == VK_NOT_READY) usleep(100);
        for (uint64_t value = 0; k == 3 && !value; usleep(100)) MUST(vkGetSemaphoreCounterValue(gpu.device, time, &value));
        expect(dst, k);
    }
}

inline void poll_memory() {
    Gpu gpu;
    Range dst = gpu.buffer();
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, gpu.pipeline(), {gpu.ramp(), dst}, {2});
    end(cmd);
    gpu.submit({cmd});
    for (uint32_t i = 0; i < N; i++)
        while (static_cast<volatile float*>(dst.host)[i] == UNWRITTEN) usleep(100);
    expect(dst, 2);
    _exit(any_wrong);
}

inline void no_cleanup() {
    Gpu gpu;
    expect(once(gpu, gpu.pipeline(), 2), 2);
    exit(any_wrong);
}

inline void timestamps() {
    Gpu gpu;
    auto pool = gpu.make(vkCreateQueryPool, vkDestroyQueryPool,
                         {TYPE(QUERY_POOL_CREATE_INFO), .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2});
    Range dst = gpu.buffer();
    auto cmd = gpu.begin();
    vkCmdResetQueryPool(cmd, pool, 0, 2);
    vkCmdWriteTimestamp(cmd, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, pool, 0);
    gpu.dispatch(cmd, gpu.pipeline(), {gpu.ramp(), dst}, {2});
    vkCmdWriteTimestamp(cmd, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, 1);
    gpu.run(cmd);
    uint64_t ticks[2];
    MUST(vkGetQueryPoolResults(gpu.device, pool, 0, 2, sizeof ticks, ticks, 8, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    expect_that(ticks[0] && ticks[0] <= ticks[1], "the timestamps are in order");
    expect(dst, 2);
}

inline void many(long count) {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range x = gpu.ramp(LOCAL_SIZE);
    auto set = gpu.set(scale, {x, x});
    auto cmd = gpu.begin();
    for (long done = 1; done <= count; done++) {
        if (done % 1000 == 1) bind_set(cmd, scale, set);
        launch(cmd, scale, {.k = 1, .n = LOCAL_SIZE});
        if (done % 1000 && done < count) {
            barrier(cmd);
            continue;
        }
        size_t mark = gpu.mark();
        gpu.run(cmd), gpu.destroy_since(mark), restart(cmd);
    }
    expect(x, 1, count);
}
