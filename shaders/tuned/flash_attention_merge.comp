// The second step of the tuned flash_attention: joins the sums over the parts of the keys, and any sink.
// One invocation takes one element of dst. Each part's sums are relative to its own largest logit.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool SINKS = false;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/logits.glsl>

#ifndef SINKS_TYPE
#define SINKS_TYPE f32
#endif

layout(binding = 0) readonly buffer Values { float part_values[]; };
layout(binding = 1) readonly buffer Totals { vec2 part_totals[]; };  // the largest logit, and the weights' sum
layout(binding = 2) readonly buffer Sinks { SINKS_TYPE sinks[]; };
layout(binding = 3) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 dst_shape;
    View sinks_view;
    View dst_view;
    uint parts;
};

void main() {
    if (invocation_index() >= element_count(dst_shape)) return;
    uvec4 at = position(dst_shape, invocation_index());
    uint first = invocation_index() / dst_shape.x * parts, end = first + parts;

    float sink = SINKS ? LOAD(SINKS_TYPE, sinks[locate(sinks_view, uvec4(at.z, 0, 0, 0))]) : LOWEST_FINITE;
    float largest = sink;
    for (uint slot = first; slot < end; slot++) largest = max(largest, part_totals[slot].x);

    float weight_sum = weight_of(sink, largest), value_sum = 0.0;
    for (uint slot = first; slot < end; slot++) {
        float weight = weight_of(part_totals[slot].x, largest);
        weight_sum += weight * part_totals[slot].y;
        value_sum += weight * part_values[slot * dst_shape.x + at.x];
    }
    STORE(DST_TYPE, dst[locate(dst_view, at)], weight_sum == 0.0 ? 0.0 : value_sum / weight_sum);
}
