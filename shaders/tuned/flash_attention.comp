// flash_attention, tuned: the first step, which attends to one part of the keys. Splitting the keys gives a small
// problem enough workgroups, and flash_attention_merge.comp then joins the parts' sums.
//
// A few queries are bound by memory, and many by arithmetic, so each has its own design. See the last two includes.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_basic : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool MASKED = false;
layout(constant_id = 2) const bool CAPPED = false;
layout(constant_id = 3) const uint GROUP = 4;   // heads that share a key head
layout(constant_id = 4) const uint SIZE = 128;  // of a query, a key and a value
layout(constant_id = 15) const bool SLOPED = false;   // whether there is ALiBi
layout(constant_id = 16) const bool REPEATS = false;  // whether an axis of the mask starts over, and does not just broadcast
// For a few queries:
layout(constant_id = 5) const uint LANES = 8;    // invocations in a team: a power of two, and at most a subgroup
layout(constant_id = 6) const uint AT_ONCE = 4;  // keys that a team loads together
layout(constant_id = 7) const uint JOINED = 1;   // heads whose sums fit shared memory together; it divides GROUP
// For many:
layout(constant_id = 8) const uint SIDE = 16;           // of a matrix
layout(constant_id = 9) const uint KEYS = 64;           // in a step: an even number of SIDEs
layout(constant_id = 10) const uint SUBGROUPS = 8;      // in a workgroup
layout(constant_id = 11) const bool RAGGED = true;      // whether a matrix may hang over the last query or key
layout(constant_id = 12) const bool NEAT_MASK = false;  // whether the mask has aligned rows, and one for each query
layout(constant_id = 13) const bool NEAT_DST = false;   // whether dst has aligned rows
layout(constant_id = 14) const bool FINISHES = false;   // whether to write dst, and not a part that is to be merged

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/logits.glsl>

#ifndef Q_TYPE
#define Q_TYPE f32
#endif
#ifndef MASK_TYPE
#define MASK_TYPE f32
#endif

layout(binding = 0) readonly buffer Q { Q_TYPE q[]; };
layout(binding = 1) readonly buffer K { uvec4 k[]; };  // eight f16 each
layout(binding = 2) readonly buffer V { uvec4 v[]; };
layout(binding = 3) readonly buffer Mask { MASK_TYPE mask[]; };
layout(binding = 4) writeonly buffer Values { float part_values[]; };  // by row of the result, then by part
layout(binding = 5) writeonly buffer Totals { vec2 part_totals[]; };   // the largest logit, and the weights' sum

layout(binding = 6) uniform Parameters {
    uvec4 q_shape;
    uvec4 k_shape;
    uvec4 mask_shape;
    View q_view;
    View k_view;
    View v_view;
    View mask_view;
    View dst_view;
    float scale;
    float max_bias;
    float softcap;
    uint parts;
    uint keys_per_part;
};

// A row is a query, a head and a batch.
uint slot_of(uvec3 row, uint part) {
    return ((row.z * q_shape.z + row.y) * q_shape.y + row.x) * parts + part;
}

uint mask_row_start(uvec3 row) {
    return locate(mask_view, uvec4(0, REPEATS ? row % mask_shape.yzw : row));
}

float slope_for(uint head) {
    return SLOPED ? slope_of(head, q_shape.z, max_bias) : 1.0;
}

float logit_of(float product) {
    return CAPPED ? soft_capped(product * scale, softcap) : product * scale;
}

#if MANY_QUERIES
#include <vkkit/attention_many.glsl>
#else
#include <vkkit/attention_few.glsl>
#endif
