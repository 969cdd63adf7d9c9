// Scenarios with a fault, and their sound twins. Undefined results are printed and not checked.
#pragma once
#include <csignal>
#include <cstdio>

#include "submission.hpp"

inline void dependent(bool with_barrier) {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range middle = gpu.buffer(), dst = gpu.buffer();
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, scale, {gpu.ramp(), middle}, {2});
    if (with_barrier) barrier(cmd);
    gpu.dispatch(cmd, scale, {middle, dst}, {3});
    gpu.run(cmd);
    with_barrier ? expect(dst, 6, 4) : print(dst);
}

// The first barrier is meant for a copy. Only a second, from copies to shaders, passes its order on.
inline void through_copy(bool passed_on) {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range middle = gpu.buffer(), dst = gpu.buffer();
    auto cmd = gpu.begin();
    auto shaders = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, copies = VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkMemoryBarrier first{HEAD(MEMORY_BARRIER), VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_TRANSFER_READ_BIT};
    VkMemoryBarrier second{HEAD(MEMORY_BARRIER), VK_ACCESS_TRANSFER_WRITE_BIT, VK_ACCESS_SHADER_READ_BIT};
    gpu.dispatch(cmd, scale, {gpu.ramp(), middle}, {2});
    vkCmdPipelineBarrier(cmd, shaders, copies, 0, 1, &first, 0, nullptr, 0, nullptr);
    if (passed_on) vkCmdPipelineBarrier(cmd, copies, shaders, 0, 1, &second, 0, nullptr, 0, nullptr);
    gpu.dispatch(cmd, scale, {middle, dst}, {3});
    gpu.run(cmd);
    passed_on ? expect(dst, 6, 4) : print(dst);
}

// The third dispatch reads what the first wrote, and the fourth what the second did.
inline void events(bool set_in_time) {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range src = gpu.ramp(), middle[] = {gpu.buffer(), gpu.buffer()}, dst[] = {gpu.buffer(), gpu.buffer()};
    VkEvent set[2];
    for (auto& event : set) event = gpu.make(vkCreateEvent, vkDestroyEvent, {TYPE(EVENT_CREATE_INFO)});
    auto shaders = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkMemoryBarrier memory{HEAD(MEMORY_BARRIER), VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_SHADER_READ_BIT};
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, scale, {src, middle[0]}, {2});
    vkCmdSetEvent(cmd, set[0], shaders);
    if (!set_in_time) vkCmdSetEvent(cmd, set[1], shaders);
    gpu.dispatch(cmd, scale, {src, middle[1]}, {3});
    if (set_in_time) vkCmdSetEvent(cmd, set[1], shaders);
    for (int i : {0, 1}) {
        vkCmdWaitEvents(cmd, 1, &set[i], shaders, shaders, 1, &memory, 0, nullptr, 0, nullptr);
        gpu.dispatch(cmd, scale, {middle[i], dst[i]}, {4.f + i});
    }
    gpu.run(cmd);
    expect(dst[0], 8, 5), set_in_time ? expect(dst[1], 15, 6) : print(dst[1]);
}

inline void halves() {
    Gpu gpu;
    Pipeline scale = gpu.pipeline();
    Range dst = gpu.buffer();
    auto cmd = gpu.begin();
    gpu.dispatch(cmd, scale, {gpu.ramp(), dst}, {.k = 2, .n = 32});
    launch(cmd, scale, {.k = 3, .first = 32});
    gpu.run(cmd);
    expect(dst.part(0, 32), 2), expect(dst.part(32, 32), 3, 97);
}

// Five dispatches in a chain, of which the third runs `shader`.
inline void faulty_third(const char* shader) {
    Gpu gpu;
    Pipeline scale = gpu.pipeline(), faulty = gpu.pipeline({.shader = shader});
    Range x = gpu.ramp();
    auto cmd = gpu.begin();
    for (int i = 0; i < 5; i++) {
        Range next = gpu.buffer(2 * N).part(0);  // A stray read stays inside the allocation.
        gpu.dispatch(cmd, i == 2 ? faulty : scale, {x, next}, {2.f + i});
        barrier(cmd);
        x = next;
    }
    gpu.run(cmd);
    print(x);
}

enum Ending { ABORT, SEGFAULT, HANG, SPIN };

inline void end_badly(Ending ending) {
    Gpu gpu({.next = &timelines});
    Pipeline scale = gpu.pipeline(), second = ending == SPIN ? gpu.pipeline({.shader = "spin"}) : scale;
    expect(once(gpu, scale, 2), 2);
    auto cmd = gpu.begin();
    bind_set(cmd, second, gpu.set(second, {gpu.ramp(), gpu.buffer()})), prepare(cmd, second, {3});
    // lavapipe cuts an endless loop short, so there it is the grid that takes days.
    ending == SPIN ? vkCmdDispatch(cmd, 65535, 16384, 1) : vkCmdDispatch(cmd, N / LOCAL_SIZE, 1, 1);
    end(cmd);
    VkSemaphore never = gpu.semaphore(true), done = gpu.semaphore(true);
    gpu.submit_between(cmd, never, ending == HANG, done, 1);
    puts("submitted");
    fflush(stdout);
    if (ending == ABORT) abort();
    if (ending == SEGFAULT) raise(SIGSEGV);
    gpu.wait(done, 1);
}
