// soft_max: exp(x * scale + mask) as a share of its row's sum. A row that is masked whole gives zeros.
// One workgroup takes one row, and its invocations take the row's elements in turn.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool MASKED = false;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/reduce.glsl>

#ifndef MASK_TYPE
#define MASK_TYPE f32
#endif

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) readonly buffer Mask { MASK_TYPE mask[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    uvec4 mask_shape;
    View x_view;
    View mask_view;
    View dst_view;
    float scale;
};

const float LOWEST_FINITE = -3.402823466e38;

float logit(uvec4 at) {
    float value = LOAD(X_TYPE, x[locate(x_view, at)]) * scale;
    if (MASKED) value += LOAD(MASK_TYPE, mask[locate(mask_view, at % mask_shape)]);
    return value;
}

void main() {
    uint row = workgroup_index();
    if (row >= row_count(x_shape)) return;
    uvec4 at = row_start(x_shape, row);

    // With the largest logit taken off, exp cannot overflow. It is kept finite, as -inf - -inf is NaN.
    float largest = LOWEST_FINITE;
    for (at.x = gl_LocalInvocationID.x; at.x < x_shape.x; at.x += gl_WorkGroupSize.x) {
        largest = max(largest, logit(at));
    }
    largest = workgroup_max(largest);

    float sum = 0.0;
    for (at.x = gl_LocalInvocationID.x; at.x < x_shape.x; at.x += gl_WorkGroupSize.x) {
        sum += exp(logit(at) - largest);
    }
    sum = workgroup_sum(sum);

    for (at.x = gl_LocalInvocationID.x; at.x < x_shape.x; at.x += gl_WorkGroupSize.x) {
        float share = sum == 0.0 ? 0.0 : exp(logit(at) - largest) / sum;
        STORE(DST_TYPE, dst[locate(dst_view, at)], share);
    }
}
