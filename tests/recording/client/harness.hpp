// What all scenarios share: a device that owns its objects, and short ways to record and check a dispatch.
#pragma once
#include <vulkan/vulkan_core.h>

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name  // before named fields
#define HEAD(name) VK_STRUCTURE_TYPE_##name, nullptr  // before fields in order
#define MUST(call) must(call, #call)
#define EXTENSION(gpu, name) reinterpret_cast<PFN_##name>(vkGetDeviceProcAddr(gpu.device, #name))

constexpr uint32_t N = 64, LOCAL_SIZE = 32;
constexpr float UNWRITTEN = -1;
constexpr auto COMPUTE = VK_PIPELINE_BIND_POINT_COMPUTE;
constexpr auto STORAGE = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;

inline std::string shader_folder;
inline bool any_wrong = false;

struct Range {  // of floats in a buffer
    VkBuffer buffer;
    VkDeviceSize offset, size;
    float* host;  // null where the memory is not mapped
    VkDeviceMemory memory;
    Range part(uint32_t first, uint32_t count = N) const {
        return {buffer, offset + 4 * first, 4 * count, host ? host + first : nullptr, memory};
    }
    VkDescriptorBufferInfo info() const { return {buffer, offset, size}; }
};

struct Push {  // shaders/push.glsl
    float k, offset = 1;
    uint32_t n = N, first = 0;
};

struct Binding {
    VkDescriptorType type = STORAGE;
    uint32_t count = 1;
    const VkSampler* immutable = nullptr;
};

struct PipelineOptions {
    const char* shader = "scale";
    std::vector<std::vector<Binding>> sets = {{Binding{}, Binding{}}};
    VkDescriptorSetLayoutCreateFlags set_flags = 0;
    const void* set_next = nullptr;
    uint32_t push_size = sizeof(Push);
    VkPipelineCreateFlags flags = 0;
    VkPipelineCache cache = VK_NULL_HANDLE;
    const VkSpecializationInfo* constants = nullptr;
    const void* stage_next = nullptr;
    bool inline_module = false;
};

struct Pipeline {
    VkPipeline handle;
    VkPipelineLayout layout;
    std::vector<VkDescriptorSetLayout> set_layouts;
    std::vector<std::vector<Binding>> sets;
};

struct Needs {  // A scenario enables only what it uses, so that a layer cannot lean on more.
    uint32_t version = VK_API_VERSION_1_2;
    std::vector<const char*> extensions;
    VkPhysicalDeviceFeatures features;
    void* next = nullptr;
    bool debug_utils = false, all_queues = false;
    VkDescriptorPoolCreateFlags pool_flags = 0;
    VkInstance instance = VK_NULL_HANDLE;  // to share one
};

struct Queue {
    VkQueue handle;
    uint32_t family;
};

struct Gpu {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    std::vector<Queue> queues;
    VkCommandPool commands;
    VkDescriptorPool descriptors;

    explicit Gpu(const Needs& needs = {});
    ~Gpu() { destroy_since(0); }  // without waiting: each scenario waits in its own way

    // Make an object that is destroyed with the device, or by `destroy_since` an earlier `mark`.
    template <class Info, class Handle, class Destroy>
    Handle make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*), Destroy destroy,
                const std::type_identity_t<Info>& info);
    void own(std::function<void()> destroy);
    size_t mark() const { return owned.size(); }
    void destroy_since(size_t mark);

    VkBuffer unbound_buffer(uint32_t count, VkBufferUsageFlags more = 0, const void* next = nullptr);
    VkDeviceMemory allocate(VkMemoryRequirements needs, VkMemoryPropertyFlags flags, const void* next = nullptr);
    Range buffer(uint32_t count = N, VkBufferUsageFlags more = 0, bool mapped = true);  // UNWRITTEN, if mapped
    Range ramp(uint32_t count = N, VkBufferUsageFlags more = 0);                        // 0, 1, 2, ...
    VkShaderModule module(const char* name);
    Pipeline pipeline(const PipelineOptions& options = {});
    VkDescriptorSet set(const Pipeline& pipeline, const std::vector<Range>& ranges, uint32_t index = 0);
    void write(VkDescriptorSet set, uint32_t binding, const std::vector<Range>& ranges,
               VkDescriptorType type = STORAGE, uint32_t element = 0);
    VkCommandPool command_pool(uint32_t family);
    VkFence fence();
    VkSemaphore semaphore(bool timeline);

    VkCommandBuffer begin(VkCommandBufferUsageFlags flags = 0, VkCommandPool pool = VK_NULL_HANDLE,
                          VkCommandBufferLevel level = VK_COMMAND_BUFFER_LEVEL_PRIMARY);
    void dispatch(VkCommandBuffer cmd, const Pipeline& pipeline, const std::vector<Range>& ranges, Push push);
    void submit(const std::vector<VkCommandBuffer>& cmds, VkFence fence = VK_NULL_HANDLE);
    void submit_between(VkCommandBuffer cmd, VkSemaphore timeline, uint64_t after, VkSemaphore done, uint64_t value);
    void signal(VkSemaphore timeline, uint64_t value);
    void wait(VkSemaphore timeline, uint64_t value);
    void wait(VkFence fence);
    void run(VkCommandBuffer cmd);  // end it, submit it, and wait for a fence

private:
    std::vector<std::function<void()>> owned;
    std::vector<uint32_t> families;
    std::mutex mutex;
};

void must(VkResult result, const char* call);
void restart(VkCommandBuffer cmd, VkCommandBufferUsageFlags flags = 0);
void bind_set(VkCommandBuffer cmd, const Pipeline& pipeline, VkDescriptorSet set, uint32_t index = 0,
              const std::vector<uint32_t>& offsets = {});
void prepare(VkCommandBuffer cmd, const Pipeline& pipeline, Push push);  // bind the pipeline, and push
void launch(VkCommandBuffer cmd, const Pipeline& pipeline, Push push);   // that, and dispatch over first..n
void barrier(VkCommandBuffer cmd);  // from shaders and transfers to the same, indirect reads and the host
void end(VkCommandBuffer cmd);      // with a barrier
void fill_ramp(const Range& range, float start = 0);
void print(const Range& range);
void expect(const Range& range, float slope, float intercept = 1);  // print it, and hold it against a line
void expect_that(bool holds, const char* what);

template <class Info, class Handle, class Destroy>
Handle Gpu::make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*), Destroy destroy,
                 const std::type_identity_t<Info>& info) {
    Handle handle;
    MUST(create(device, &info, nullptr, &handle));
    own([=, this] { destroy(device, handle, nullptr); });
    return handle;
}
