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
#define VERSION(minor) (1u << 22 | (minor) << 12)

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

typedef struct Image {
    uint64_t id;    // stands for its texels, as a memory's id does for bytes
    Range backing;  // the memory that it is really in
    VkExtent3D extent;
    uint32_t levels, layers, texel_bytes;
    bool is_3d, is_alias, is_concurrent, copyable, multisampled;
    VkImageUsageFlags view_usage;  // the program's, if the layer has added to it and views must not show that
} Image;

// What keeps a view or a sampler from being followed. vkkit/recording/views.py has the same, in words.
typedef enum {
    MIP_CHAIN = 1 << 0,
    SWIZZLED = 1 << 1,
    MULTISAMPLED = 1 << 2,
    SLICES = 1 << 3,
    EXTENDED_VIEW = 1 << 4,
    CONCURRENT = 1 << 5,
    UNCOPYABLE = 1 << 6,
    ANISOTROPIC = 1 << 7,
    COMPARING = 1 << 8,
    EXTENDED_SAMPLER = 1 << 9,
} Obstacle;

typedef enum { NO_VIEW, BUFFER_VIEW, IMAGE_VIEW } ViewKind;  // a VkImageViewType is added to the last

typedef struct {
    uint32_t kind, format, extent[3], layers, obstacles;
} ViewShape;

typedef struct {
    uint32_t is_given, filters[2], address_modes[3], border, unnormalized, obstacles;
} SamplerState;

// How one descriptor shows its range to a shader. Either half may be zero.
typedef struct {
    ViewShape shape;
    SamplerState sampler;
} View;

// Layers of one level of an image, to copy from.
typedef struct {
    VkImage image;
    uint32_t level, first_layer;
    VkExtent3D extent;
    uint64_t layer_bytes;
    VkImageLayout layout;  // as a descriptor states it
} Texels;

typedef struct ImageView {
    ViewShape shape;
    Range range, backing;
    Texels texels;
    bool is_concurrent;
} ImageView;

typedef struct BufferView {
    VkDescriptorBufferInfo part;
    VkFormat format;
} BufferView;

// Where the bytes of a range are copied from: a buffer and the offset in it, or an image. A sampler has neither.
typedef struct {
    VkBuffer buffer;
    uint64_t offset;
    Texels texels;
    Range backing;  // of the image
} Source;

typedef struct {
    LIST(Range) ranges;
    LIST(Source) sources;  // one for each range, if the device keeps tensors
} Bindings;

typedef enum { NO_FORM, BUFFER_FORM, IMAGE_FORM, TEXEL_FORM } Form;  // which member of a Descriptor holds

typedef union {
    VkDescriptorBufferInfo buffer;
    VkDescriptorImageInfo image;
    VkBufferView texels;
} Descriptor;

typedef struct {
    uint32_t binding, count;
    VkDescriptorType type;
    Form form;
    uint32_t first;          // its place among the set's descriptors, or UINT32_MAX if it is not stored
    uint32_t first_dynamic;  // its place among the set's dynamic offsets
    VkShaderStageFlags stages;
    VkDescriptorBindingFlags flags;
    VkSampler *immutable;  // one for each element, or NULL
} LayoutBinding;

typedef struct SetLayout {
    uint32_t users, descriptor_count, dynamic_count, binding_count;
    LayoutBinding bindings[];  // in order of their numbers
} SetLayout;

typedef struct DescriptorSet {
    SetLayout *layout;
    Descriptor descriptors[];
} DescriptorSet;

// NULL if the binding is not stored.
static inline Descriptor *descriptor_in(DescriptorSet *set, const LayoutBinding *binding, uint32_t element) {
    return binding->first == UINT32_MAX ? NULL : &set->descriptors[binding->first + element];
}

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
    uint32_t count;  // of the descriptors that the shader declares there, or 0 for as many as the layout has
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
    uint64_t flags, stage_flags, subgroup_size, robustness, image_robustness;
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
    uint32_t reach;  // how many of the log's dispatches, from its first, are waited for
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
    Table events;  // for each that was set here, how many dispatches came before that, plus 1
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
    uint32_t id, version;
    Instance *instance;
    VkPhysicalDevice physical;
    PFN_vkGetDeviceProcAddr get_function;
    PFN_vkSetDeviceLoaderData adopt;
    DeviceFunctions next;
    VkPhysicalDeviceMemoryProperties memory_types;
    LIST(VkQueueFamilyProperties) families;
    bool is_group;
    bool keeps;  // whether vkkit may want any tensors

    Mutex lock;  // guards the tables, all counts of users, and the spares
    Table memory, buffers, set_layouts, descriptor_pools, sets, templates, pipeline_layouts, modules, pipelines;
    Table images, image_views, buffer_views, samplers, command_pools, command_buffers;
    Table view_numbers;  // by a hash of the View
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
bool chains_other_than(const void *chain, VkStructureType allowed);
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

// images.c
uint32_t texel_bytes(VkFormat);
VkExtent3D level_extent(const Image *, uint32_t level);
VkImageSubresourceRange within_image(const Image *, VkImageSubresourceRange);
Range range_of_layers(const Image *, uint32_t level, uint32_t first, uint32_t count);
bool can_copy_in(VkImageLayout);
void copy_texels(Device *, VkCommandBuffer, const Texels *from, VkBuffer to, VkBufferCopy bytes);

// views.c. The caller of the second holds the device's lock.
void forget(Device *, Table *, uint64_t handle);
uint32_t view_number(Device *, const View *);

// bindings.c. The first returns the flags of what it could not follow.
uint32_t find_bindings(CommandBuffer *, const Pipeline *, Bindings *found);
bool has_hidden_alias(const Bindings *);

// descriptors.c. The caller holds the device's lock.
bool has_sampler(VkDescriptorType);
const LayoutBinding *find_binding(const SetLayout *, uint32_t binding);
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
