// flash_attention: for each query, the mean of the values, weighted by softmax(scale * q.k + slope * mask).
// The axes are element, query or key, head and batch. Neighbouring heads may share their keys and values.
//
// One workgroup takes one query, and each invocation one element of its result. They go through the keys a
// tile at a time, and never hold a whole row of logits: the sums so far are relative to the largest logit
// so far, and shrink when a larger one turns up.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool MASKED = false;
layout(constant_id = 2) const bool SINKS = false;

#include <vkkit/blocks.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/reduce.glsl>
#include <vkkit/logits.glsl>

#ifndef Q_TYPE
#define Q_TYPE f32
#endif
#ifndef K_TYPE
#define K_TYPE f32
#define K_FORMAT F32
#endif
#ifndef V_TYPE
#define V_TYPE f32
#define V_FORMAT F32
#endif
#ifndef MASK_TYPE
#define MASK_TYPE f32
#endif
#ifndef SINKS_TYPE
#define SINKS_TYPE f32
#endif

layout(binding = 0) readonly buffer Q { Q_TYPE q[]; };
layout(binding = 1) readonly buffer K { K_TYPE k[]; };
layout(binding = 2) readonly buffer V { V_TYPE v[]; };
layout(binding = 3) readonly buffer Mask { MASK_TYPE mask[]; };
layout(binding = 4) readonly buffer Sinks { SINKS_TYPE sinks[]; };
layout(binding = 5) writeonly buffer Dst { DST_TYPE dst[]; };

// These would not fit the 128 bytes of push constants that every device has.
layout(binding = 6) uniform Parameters {
    uvec4 k_shape;
    uvec4 mask_shape;
    uvec4 dst_shape;
    View q_view;
    View k_view;
    View v_view;
    View mask_view;
    View sinks_view;
    View dst_view;
    float scale;
    float max_bias;
    float softcap;
};

#include <vkkit/keys_values.glsl>

const uint TILE = gl_WorkGroupSize.x;

shared float weights[TILE];

float logit_of(uvec3 query, uvec3 key) {
    float product = 0.0;
    for (uint i = 0; i < k_shape.x; i++) {
        product += LOAD(Q_TYPE, q[locate(q_view, uvec4(i, query))]) * key_at(k_view, uvec4(i, key));
    }
    float logit = soft_capped(product * scale, softcap);
    if (MASKED) {
        uvec4 at = uvec4(key.x, query % mask_shape.yzw);
        logit += slope_of(query.y, dst_shape.z, max_bias) * LOAD(MASK_TYPE, mask[locate(mask_view, at)]);
    }
    return logit;
}

void main() {
    // A result that is longer than the workgroup takes several workgroups, which all compute the weights.
    uvec4 pieces = uvec4((dst_shape.x + TILE - 1) / TILE, dst_shape.yzw);
    if (workgroup_index() >= element_count(pieces)) return;
    uvec4 at = position(pieces, workgroup_index());
    uint me = gl_LocalInvocationID.x;
    at.x = at.x * TILE + me;
    bool has_element = at.x < dst_shape.x;
    uvec2 key_head = at.zw / (dst_shape.zw / k_shape.zw);

    // A sink is one more logit, whose value is zero.
    float largest = SINKS ? LOAD(SINKS_TYPE, sinks[locate(sinks_view, uvec4(at.z, 0, 0, 0))]) : LOWEST_FINITE;
    float weight_sum = SINKS ? 1.0 : 0.0;
    float value_sum = 0.0;

    for (uint first = 0; first < k_shape.y; first += TILE) {
        uint count = min(TILE, k_shape.y - first);
        float logit = me < count ? logit_of(at.yzw, uvec3(first + me, key_head)) : LOWEST_FINITE;
        float new_largest = max(largest, workgroup_max(logit));
        weights[me] = weight_of(logit, new_largest);
        barrier();

        float shrinkage = exp(largest - new_largest);
        weight_sum *= shrinkage;
        value_sum *= shrinkage;
        largest = new_largest;
        for (uint i = 0; i < count && has_element; i++) {
            weight_sum += weights[i];
            value_sum += weights[i] * value_at(v_view, uvec4(at.x, first + i, key_head));
        }
        // The barriers of the next workgroup_max keep the weights until everyone has read them.
    }

    float mean = weight_sum == 0.0 ? 0.0 : value_sum / weight_sum;  // a query may see no key at all
    if (has_element) STORE(DST_TYPE, dst[locate(dst_view, at)], mean);
}
