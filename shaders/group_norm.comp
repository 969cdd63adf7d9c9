// group_norm: (x - mean) / sqrt(variance + eps) over each group of an image's channels.
// x's axes are width, height, channel and image. One workgroup takes one group of one image.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
    View dst_view;
    uint groups;
    float eps;
};

#include <vkkit/standardize.glsl>

void main() {
    uint image = workgroup_index() / groups;
    uint group = workgroup_index() % groups;

    // The share is rounded up, so the last group may be short, and some after it may have nothing.
    uint share = (x_shape.z + groups - 1) / groups;
    uint first = group * share;
    if (image >= x_shape.w || first >= x_shape.z) return;
    uint channels = min(share, x_shape.z - first);

    standardize(uvec4(0, 0, first, image), uvec4(x_shape.xy, channels, 1));
}
