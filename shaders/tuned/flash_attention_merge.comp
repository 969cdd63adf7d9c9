// The second step of the tuned flash_attention: joins the sums over the parts of the keys, and any sink. Each part's
// sums are relative to a logit of its own.
//
// There is little to do, so the time is that of waiting for memory. To wait only once, SHARERS invocations of a
// subgroup share four elements of dst, and each loads AT_ONCE parts together.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool SINKS = false;
layout(constant_id = 2) const uint SHARERS = 1;  // a power of two, and at most a subgroup
layout(constant_id = 3) const uint AT_ONCE = 4;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/logits.glsl>

#ifndef SINKS_TYPE
#define SINKS_TYPE f32
#endif

layout(binding = 0) readonly buffer Values { vec4 part_values[]; };
layout(binding = 1) readonly buffer Totals { vec2 part_totals[]; };  // that logit, and the weights' sum
layout(binding = 2) readonly buffer Sinks { SINKS_TYPE sinks[]; };
layout(binding = 3) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 dst_shape;
    View sinks_view;
    View dst_view;
    uint parts;
};

vec2 total = vec2(LOWEST_FINITE, 0.0);
vec4 sum = vec4(0.0);

void add(vec2 other_total, vec4 other_sum) {
    float largest = max(total.x, other_total.x);
    float ours = total.x < largest ? weight_of(total.x, largest) : 1.0, theirs = weight_of(other_total.x, largest);
    total = vec2(largest, ours * total.y + theirs * other_total.y);
    sum = ours * sum + theirs * other_sum;
}

void main() {
    // Neighbouring invocations take neighbouring quads. Those past the end repeat the last, and store nothing.
    uint side_by_side = gl_SubgroupSize / SHARERS, sharer = gl_SubgroupInvocationID / side_by_side;
    uint subgroup = workgroup_index() * gl_NumSubgroups + gl_SubgroupID, row_quads = dst_shape.x / 4;
    uint wanted = subgroup * side_by_side + gl_SubgroupInvocationID % side_by_side;
    uint quad = min(wanted, element_count(dst_shape) / 4 - 1), first_slot = quad / row_quads * parts;
    uvec4 at = position(dst_shape, 4 * quad);

    for (uint first = sharer; first < parts; first += SHARERS * AT_ONCE) {
        vec2 totals[AT_ONCE];
        vec4 sums[AT_ONCE];
        [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
            uint slot = first_slot + min(first + n * SHARERS, parts - 1);
            totals[n] = part_totals[slot];
            sums[n] = part_values[slot * row_quads + quad % row_quads];
        }
        [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
            if (first + n * SHARERS < parts) add(totals[n], sums[n]);
        }
    }
    [[unroll]] for (uint apart = 1; apart < SHARERS; apart *= 2) {
        add(subgroupShuffleXor(total, apart * side_by_side), subgroupShuffleXor(sum, apart * side_by_side));
    }
    if (sharer != 0 || wanted != quad) return;

    if (SINKS) add(vec2(LOAD(SINKS_TYPE, sinks[locate(sinks_view, uvec4(at.z, 0, 0, 0))]), 1.0), vec4(0.0));
    [[unroll]] for (uint c = 0; c < 4; c++) {
        STORE(DST_TYPE, dst[locate(dst_view, at) + c * dst_view.stride_x], total.y == 0.0 ? 0.0 : sum[c] / total.y);
    }
}
