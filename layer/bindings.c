// What one dispatch binds: a range for each descriptor that its shader uses, and where to copy that from.
#include "layer.h"

#define MAX_ELEMENTS 1024  // of an array that is followed. vkkit/recording/profile.py states it.

static bool find_buffer(Device *device, VkDescriptorBufferInfo part, Range *range, Source *source) {
    const Buffer *buffer = table_get(&device->buffers, part.buffer);
    if (!buffer) return false;
    *range = range_in(buffer, part.offset, part.range);
    source->buffer = buffer->handle;
    source->offset = part.offset;
    return true;
}

static bool find_texel_buffer(Device *device, VkBufferView handle, Range *range, Source *source) {
    const BufferView *found = table_get(&device->buffer_views, handle);
    if (!found || !find_buffer(device, found->part, range, source)) return false;
    uint32_t each = texel_bytes(found->format), count = each ? (uint32_t)(range->size / each) : 0;
    if (each) range->size = (uint64_t)count * each;
    range->view = view_number(device, &(View){.shape = {BUFFER_VIEW, (uint32_t)found->format, {count, 1, 1}, 1, 0}});
    return true;
}

static bool find_image(Device *device, VkDescriptorType type, VkDescriptorImageInfo given, Range *range,
                       Source *source) {
    View view = {0};
    if (has_sampler(type)) {
        const SamplerState *sampler = table_get(&device->samplers, given.sampler);
        if (!sampler) return false;
        view.sampler = *sampler;
    }
    if (type != VK_DESCRIPTOR_TYPE_SAMPLER) {
        const ImageView *found = table_get(&device->image_views, given.imageView);
        if (!found) return false;
        view.shape = found->shape;
        if (device->keeps && found->is_concurrent && !can_copy_in(given.imageLayout))
            view.shape.obstacles |= CONCURRENT;
        *range = found->range;
        source->backing = found->backing;
        source->texels = found->texels;
        source->texels.layout = given.imageLayout;
    }
    range->view = view_number(device, &view);
    return true;
}

static bool find_element(Device *device, const BoundSet *bound, DescriptorSet *set, const LayoutBinding *binding,
                         uint32_t element, Range *range, Source *source) {
    const Descriptor *stored = descriptor_in(set, binding, element);
    if (!stored) return false;
    Descriptor given = *stored;
    switch (binding->form) {
        case BUFFER_FORM:
            if ((uint64_t)binding->first_dynamic + element < bound->dynamic_offsets.count)
                given.buffer.offset += bound->dynamic_offsets.items[binding->first_dynamic + element];
            return find_buffer(device, given.buffer, range, source);
        case TEXEL_FORM:
            return find_texel_buffer(device, given.texels, range, source);
        default:
            if (binding->immutable) given.image.sampler = binding->immutable[element];
            return find_image(device, binding->type, given.image, range, source);
    }
}

// Returns the flags that say what could not be followed.
static uint32_t find_place(CommandBuffer *commands, const Place *place, Bindings *found) {
    Device *device = commands->device;
    const BoundSet *bound = place->set < MAX_SETS ? &commands->sets[place->set] : NULL;
    DescriptorSet *set = !bound ? NULL : bound->pushed ? bound->pushed : table_get(&device->sets, bound->handle);
    const LayoutBinding *binding = set ? find_binding(set->layout, place->binding) : NULL;
    if (!binding) return LOST_BINDING;
    uint32_t flags = binding->flags & VK_DESCRIPTOR_BINDING_UPDATE_AFTER_BIND_BIT ? LATE_BINDING : 0;
    uint32_t count = place->count ? place->count : binding->count;
    // What the shader does not reach of such a binding may be destroyed at any time, or be in another layout.
    bool partial = binding->flags & VK_DESCRIPTOR_BINDING_PARTIALLY_BOUND_BIT;
    if (count > MAX_ELEMENTS || binding->flags & VK_DESCRIPTOR_BINDING_VARIABLE_DESCRIPTOR_COUNT_BIT ||
        (partial && (count > 1 || binding->form != BUFFER_FORM)))
        return flags | OPEN_ARRAY;
    for (uint32_t element = 0; element < count; element++) {
        Range range = {0};
        Source source = {0};
        if (element >= binding->count || !find_element(device, bound, set, binding, element, &range, &source))
            return flags | LOST_BINDING;
        range.set = place->set;
        range.binding = place->binding;
        range.element = element;
        APPEND(found->ranges, range);
        if (device->keeps) APPEND(found->sources, source);
    }
    return flags;
}

uint32_t find_bindings(CommandBuffer *commands, const Pipeline *pipeline, Bindings *found) {
    uint32_t flags = 0;
    RESERVE(found->ranges, pipeline->used.count);
    lock(&commands->device->lock);
    EACH (place, pipeline->used) flags |= find_place(commands, place, found);
    unlock(&commands->device->lock);
    return flags;
}

// Whether an image shares memory with a buffer or with another image, which their ranges cannot show.
bool has_hidden_alias(const Bindings *bound) {
    for (size_t i = 0; i < bound->sources.count; i++) {
        const Range *one = &bound->sources.items[i].backing;
        for (size_t k = 0; one->size && k < bound->sources.count; k++) {
            const Source *source = &bound->sources.items[k];
            const Range *other = source->buffer ? &bound->ranges.items[k] : &source->backing;
            if (bound->ranges.items[i].memory != bound->ranges.items[k].memory && one->memory == other->memory &&
                one->offset < other->offset + other->size && other->offset < one->offset + one->size)
                return true;
        }
    }
    return false;
}
