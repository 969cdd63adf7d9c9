// The layer's state, and what its files call in each other. docs/architecture.md gives the design.
//
// A function named hook_X replaces vkX and its aliases. tools/build_layer.py finds them, and writes generated.h, which
// has Vulkan's declarations and the tables of the next layer's functions.
#pragma once

#include "generated.h"
#include "link.h"
#include "table.h"

#define MAX_SETS 32
#define MAX_PUSH_BYTES 4096

typedef struct Instance {
    VkInstance handle;
    uint32_t api_version;
    PFN_vkGetInstanceProcAddr get_function;
    InstanceFunctions next;
} Instance;

// The arguments of a vkDestroy call that is put off until the layer has stopped using the object.
typedef struct {
    bool given;
    VkAllocationCallbacks callbacks;
} Allocator;

typedef struct Memory {
    VkDeviceMemory handle;
    uint64_t id;
    uint32_t users;  // the program, and each buffer that the layer will copy from
    Allocator allocator;
} Memory;

typedef struct Buffer {
    VkBuffer handle;
    uint64_t size, address;
    VkDeviceMemory memory;
    uint64_t memory_id, memory_offset;  // a sparse buffer has an id of its own
    uint32_t users;                     // the program, and each command buffer that copies from it
    Allocator allocator;
} Buffer;

typedef struct {
    uint32_t binding, count;
    VkDescriptorType type;
    uint32_t first;          // its place among the set's buffer descriptors
    uint32_t first_dynamic;  // its place among the set's dynamic offsets
    VkShaderStageFlags stages;
    VkDescriptorBindingFlags flags;
} LayoutBinding;

typedef struct SetLayout {
    uint32_t users, buffer_count, dynamic_count, binding_count;
    LayoutBinding bindings[];  // in order of their numbers
} SetLayout;

typedef struct DescriptorSet {
    SetLayout *layout;
    VkDescriptorBufferInfo buffers[];
} DescriptorSet;

typedef struct PipelineLayout {
    VkPipelineLayout handle;
    uint32_t users;  // the program, and each pipeline, since a replacement is made with the same layout
    Allocator allocator;
    uint32_t push_start, push_end;  // of the compute stage
    SetLayout *sets[MAX_SETS];
} PipelineLayout;

typedef struct Module {
    uint32_t users;
    char *name;
    size_t size;
    char code[];
} Module;

typedef struct {
    uint32_t set, binding;
} Place;

// The pipeline and the grid that a dispatch runs with.
typedef struct {
    uint32_t replacement;  // 0 for the program's own
    uint32_t groups[3];
    VkPipeline pipeline;
} Choice;

typedef struct Pipeline {
    VkPipeline handle;
    PipelineLayout *layout;
    Module *module;  // NULL if the program gave no SPIR-V
    char *name, *entry_point;
    uint64_t flags, stage_flags, subgroup_size, robustness;
    LIST(VkSpecializationMapEntry) constants;
    LIST(char) constant_data;
    Mutex lock;  // guards the rest, which vkkit fills in at the first dispatch
    _Atomic bool announced;
    uint32_t id, push_bytes, wishes;
    LIST(Place) used;
    Table settled;       // the shapes of which vkkit wants no more copies, each with its flags plus 1
    Table choices;       // Choice, by a hash of all that a dispatch is given
    Table replacements;  // VkPipeline, by vkkit's number for it
} Pipeline;

// Mapped memory of the layer's own, which the device copies into.
typedef struct Block {
    VkBuffer buffer;
    VkDeviceMemory memory;
    char *mapped;
    uint64_t size, used;
} Block;

// One result that the device writes: a header with its progress, and then `size` bytes.
typedef struct {
    Block *block;
    uint64_t offset, size;
    uint32_t capture;  // vkkit's number for these tensors, or 0 for timestamps and grids
} Piece;
#define PIECE_HEADER 16

typedef struct {
    LIST(Block *) blocks;
    LIST(Piece) pieces;
} Results;

// A command buffer of the layer's that copies the results of one execution away before the next overwrites them.
typedef struct Snapshot {
    VkCommandBuffer commands;
    Results results;
    bool busy;
} Snapshot;

// What was recorded into a command buffer since it was last begun.
typedef struct Log {
    uint64_t id;
    bool once, simultaneous, ends_suspended;
    _Atomic bool submitted;  // or executed by a primary command buffer
    uint32_t dispatch_count;
    LIST(Command) commands;
    LIST(Range) ranges;
    LIST(char) data;  // push constants and labels
    Results results;
    uint32_t word_count;  // of the 64-bit words in the pieces that are no captures, and in the open pool
    LIST(VkQueryPool) pools;
    uint32_t open_queries;  // written to the last pool and not yet copied out
    uint32_t fresh_stamp;   // the last timestamp, if no work has been recorded since
    LIST(Buffer *) held_buffers;
    LIST(Memory *) held_memory;
    LIST(Snapshot *) snapshots;
} Log;

typedef struct {
    VkDescriptorSet handle;
    DescriptorSet *pushed;  // takes the place of the handle
    LIST(uint32_t) dynamic_offsets;
} BoundSet;

// What barriers have waited for, and no barrier has yet made later dispatches wait for.
typedef struct {
    bool waits, flushes_all;
    LIST(Range) flushed;
} Dependency;

typedef struct CommandPool {
    uint32_t family;
    bool is_protected;
    Table members;
} CommandPool;

typedef struct CommandBuffer {
    VkCommandBuffer handle;
    struct Device *device;
    CommandPool *pool;
    Log log;
    VkPipeline pipeline, really_bound;  // the program's, and the one that the driver has been given
    bool conditional;
    Dependency begun;
    BoundSet sets[MAX_SETS];
    LIST(char *) labels;  // those that are open
    char *inserted_label;
    char push[MAX_PUSH_BYTES];
} CommandBuffer;

// One submission of one command buffer, whose results have not been sent yet.
typedef struct {
    uint64_t id;
    Log *log;
    Snapshot *snapshot;
    VkQueue queue;
    uint64_t progress;  // the sum of its pieces' progress, as last reported
    uint32_t looks;     // by the watcher
} Execution;

typedef struct Device {
    VkDevice handle;
    uint32_t id;
    PFN_vkGetDeviceProcAddr get_function;
    PFN_vkSetDeviceLoaderData adopt;
    DeviceFunctions next;
    VkPhysicalDeviceMemoryProperties memory_types;
    LIST(VkQueueFamilyProperties) families;
    bool is_group;

    Mutex lock;  // guards the tables, all counts of users, and the spares
    Table memory, buffers, set_layouts, descriptor_pools, sets, templates, pipeline_layouts, modules, pipelines;
    Table command_pools, command_buffers;
    uint64_t addresses_taken;
    LIST(Block *) spare_blocks;
    LIST(VkQueryPool) spare_pools;
    Pipeline *unknown_pipeline;  // stands for shader objects

    Mutex queue_lock;  // guards the rest. It is taken before `lock`.
    LIST(Execution) pending;
    uint64_t host_waits;
    Table own_pools;  // VkCommandPool, by queue family plus 1
    Watcher *watcher;
} Device;

// entry.c
Device *device_of(const void *dispatchable);
uint64_t new_id(void);

// chains.c
typedef LIST(void *) Copies;
const void *find_struct(const void *chain, VkStructureType type);
void *edit_struct(void *head, VkStructureType type, Copies *copies);
void free_copies(Copies *copies);
Allocator keep_allocator(const VkAllocationCallbacks *given);
const VkAllocationCallbacks *kept_allocator(const Allocator *kept);

// features.c
VkResult open_device(Instance *, VkPhysicalDevice, const VkDeviceCreateInfo *, const VkAllocationCallbacks *,
                     PFN_vkCreateDevice, Device *);

// buffers.c. The caller of the first two holds the device's lock.
Range range_in(const Buffer *, uint64_t offset, uint64_t size);
void hold_buffer(Device *, Log *, Buffer *);
void release_buffers(Device *, Log *);

// descriptors.c. The caller holds the device's lock.
const LayoutBinding *find_binding(const SetLayout *, uint32_t binding);
VkDescriptorBufferInfo *descriptor_at(DescriptorSet *, uint32_t binding, uint32_t element);
DescriptorSet *new_set(SetLayout *);
void free_set(DescriptorSet *);
void write_descriptors(DescriptorSet *, const VkWriteDescriptorSet *);
bool template_is_compute(Device *, VkDescriptorUpdateTemplate);
void write_by_template(Device *, DescriptorSet *, VkDescriptorUpdateTemplate, const void *data);
void release_pipeline_layout(Device *, PipelineLayout *);

// pipelines.c
Pipeline *announced_pipeline(Device *, VkPipeline);
bool may_be_replaced(Device *, VkPipeline);
Choice choose_pipeline(Device *, Pipeline *, const Command *, const Range *, const void *push);
Pipeline *new_pipeline(void);
void free_pipeline(Device *, Pipeline *);

// commands.c
CommandBuffer *command_buffer_of(VkCommandBuffer);
const DeviceFunctions *before_other_work(VkCommandBuffer);
void really_bind(CommandBuffer *, VkPipeline);

// barriers.c. This is called where another command buffer takes over, whose barriers are not known.
void assume_dependency_ends(CommandBuffer *);

// results.c
bool can_measure(const CommandBuffer *);
void full_barrier(Device *, VkCommandBuffer);
Piece *new_piece(Device *, Results *, uint64_t size, uint32_t capture);
void mark_progress(Device *, VkCommandBuffer, const Piece *, Progress);
bool copy_results(Device *, VkCommandBuffer, const Results *from, Results *to);
uint32_t write_timestamp(CommandBuffer *);
uint32_t start_timestamp(CommandBuffer *);
void close_queries(CommandBuffer *);
void free_results(Device *, Results *);
void free_spares(Device *);

// dispatch.c
extern _Atomic uint64_t dispatches_expected;

// executions.c
uint64_t begin_execution(CommandBuffer *, VkQueue, bool waits, VkCommandBuffer *follower);
void cancel_execution(Device *, uint64_t id);
void collect(Device *, bool unfinished_too);
void watch(void *device);
void clear_log(CommandBuffer *);
