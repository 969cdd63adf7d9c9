// soft_max, tuned: exp(x * scale + mask) as a share of its row's sum, for rows of whole, aligned quads.
// One workgroup takes one row and holds it in registers, so each element is read once and takes one exp.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const bool MASKED = false;

#include <vkkit/held_row.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

#ifndef MASK_TYPE
#define MASK_TYPE f32
#endif

layout(binding = 0) readonly buffer X { QUAD(X_TYPE) x[]; };
layout(binding = 1) readonly buffer Mask { QUAD(MASK_TYPE) mask[]; };
layout(binding = 2) writeonly buffer Dst { QUAD(DST_TYPE) dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    uvec4 mask_shape;
    View x_view;
    View mask_view;
    View dst_view;
    float scale;
};

const float LOWEST_FINITE = -3.402823466e38;

void main() {
    if (workgroup_index() >= row_count(x_shape)) return;
    uvec4 row = row_start(x_shape, workgroup_index());
    uint source = locate(x_view, row) / 4, target = locate(dst_view, row) / 4, quads = x_shape.x / 4;
    uint masks = MASKED ? locate(mask_view, row % mask_shape) / 4 : 0;

    // Nothing is read past the row's end: in place, another invocation writes whatever quad stood in for it.
    vec4 held[ITEMS];
    vec4 maxima = vec4(LOWEST_FINITE);  // finite, as -inf - -inf is NaN
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        held[i] = vec4(0.0);
        if (quad_of(i) < quads) held[i] = LOAD_QUAD(X_TYPE, x[source + quad_of(i)]);
    }
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        held[i] *= scale;
        if (MASKED) held[i] += LOAD_QUAD(MASK_TYPE, mask[masks + min(quad_of(i), quads - 1)]);
        if (quad_of(i) < quads) maxima = max(maxima, held[i]);
    }
    float largest = row_max(maxima);

    vec4 sums = vec4(0.0);
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        held[i] = exp(held[i] - largest);
        if (quad_of(i) < quads) sums += held[i];
    }
    float sum = row_sum(sums);
    float share = sum == 0.0 ? 0.0 : 1.0 / sum;  // a row that is masked whole gives zeros

    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        held[i] *= share;
        if (quad_of(i) < quads) STORE_QUAD(DST_TYPE, dst[target + quad_of(i)], held[i]);
    }
}
