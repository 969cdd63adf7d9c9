// Giving a set of elements the mean 0 and the variance 1. A whole workgroup calls standardize().
//
// Include this after declaring x, dst, x_view, dst_view and eps.
#ifndef VKKIT_STANDARDIZE
#define VKKIT_STANDARDIZE

#include <vkkit/reduce.glsl>

// The set is a box with the size `box`, and its first element is at `corner`.
void standardize(uvec4 corner, uvec4 box) {
    uint count = element_count(box);

    float sum = 0.0;
    for (uint i = gl_LocalInvocationID.x; i < count; i += gl_WorkGroupSize.x) {
        sum += LOAD(X_TYPE, x[locate(x_view, corner + position(box, i))]);
    }
    float mean = workgroup_sum(sum) / float(count);

    // A second pass, because mean(x * x) - mean * mean cancels badly when the mean is large.
    float squares = 0.0;
    for (uint i = gl_LocalInvocationID.x; i < count; i += gl_WorkGroupSize.x) {
        float deviation = LOAD(X_TYPE, x[locate(x_view, corner + position(box, i))]) - mean;
        squares += deviation * deviation;
    }
    float scale = inversesqrt(workgroup_sum(squares) / float(count) + eps);

    for (uint i = gl_LocalInvocationID.x; i < count; i += gl_WorkGroupSize.x) {
        uvec4 at = corner + position(box, i);
        float deviation = LOAD(X_TYPE, x[locate(x_view, at)]) - mean;
        STORE(DST_TYPE, dst[locate(dst_view, at)], deviation * scale);
    }
}

#endif
