// For shaders in which a workgroup holds one row in its registers, so that memory is read just once.
//
// An invocation holds ITEMS quads, a workgroup apart. The reductions take one barrier each, where those of
// <vkkit/reduce.glsl> take one for each level of their tree. Include this after the local size is declared.
#ifndef VKKIT_HELD_ROW
#define VKKIT_HELD_ROW

#extension GL_KHR_shader_subgroup_arithmetic : require
#include <vkkit/quads.glsl>

layout(constant_id = 1) const uint ITEMS = 4;
layout(constant_id = 2) const uint SUBGROUP = 32;  // the subgroup size, which must divide the local size
const uint SUBGROUPS = gl_WorkGroupSize.x / SUBGROUP;

// Which quad of the row an invocation's item is.
uint quad_of(uint item) {
    return item * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
}

// Each function has memory of its own, and no barrier after reading it: call each only once.
shared float subgroup_sums[SUBGROUPS], subgroup_maxima[SUBGROUPS];

float row_sum(vec4 values) {
    float sum = subgroupAdd((values.x + values.y) + (values.z + values.w));
    if (subgroupElect()) subgroup_sums[gl_SubgroupID] = sum;
    barrier();
    sum = subgroup_sums[0];
    [[unroll]] for (uint s = 1; s < SUBGROUPS; s++) sum += subgroup_sums[s];
    return sum;
}

// 1 / sqrt(mean of squares + eps), for a row of `count` elements whose items past the end are zeros.
float inverse_rms(vec4 held[ITEMS], uint count, float eps) {
    vec4 squares = vec4(0.0);
    [[unroll]] for (uint i = 0; i < ITEMS; i++) squares += held[i] * held[i];
    return inversesqrt(row_sum(squares) / float(count) + eps);
}

float row_max(vec4 values) {
    float largest = subgroupMax(max(max(values.x, values.y), max(values.z, values.w)));
    if (subgroupElect()) subgroup_maxima[gl_SubgroupID] = largest;
    barrier();
    [[unroll]] for (uint s = 0; s < SUBGROUPS; s++) largest = max(largest, subgroup_maxima[s]);
    return largest;
}

#endif
