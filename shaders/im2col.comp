// im2col: each patch that a convolution's window covers, laid out as one row: dst[image, y, x] is
// x[image, :, window at (y, x)], with zeros for the padding. One workgroup takes one patch.
// dst is reached by its address and a 64-bit index, so no limit on a binding's size applies to it.
#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(buffer_reference, buffer_reference_align = SIZE_OF(DST_TYPE)) writeonly buffer Element { DST_TYPE value; };

// In each uvec2 the width comes first. A 1-D convolution has images of height 1.
layout(push_constant) uniform Parameters {
    uvec4 x_shape;    // width, height, channels, images
    uvec4 dst_shape;  // a patch's length, patches across, patches down, images
    u64vec4 dst_strides;
    uint64_t dst_address;
    uvec2 window;
    uvec2 stride;
    uvec2 padding;
    uvec2 dilation;
    View x_view;
};

void main() {
    if (workgroup_index() >= row_count(dst_shape)) return;
    uvec4 at = row_start(dst_shape, workgroup_index());
    uint image = at.w;

    for (at.x = gl_LocalInvocationID.x; at.x < dst_shape.x; at.x += gl_WorkGroupSize.x) {
        uvec4 tap = position(uvec4(window, x_shape.z, 1), at.x);  // across, down, channel
        // Left of the image or above it this wraps round to a huge number, so one test covers all sides.
        uvec2 pixel = at.yz * stride + tap.xy * dilation - padding;
        float value = 0.0;
        if (all(lessThan(pixel, x_shape.xy))) value = LOAD(X_TYPE, x[locate(x_view, uvec4(pixel, tap.z, image))]);

        u64vec4 steps = u64vec4(at) * dst_strides;
        uint64_t index = steps.x + steps.y + steps.z + steps.w;
        STORE(DST_TYPE, Element(dst_address + index * SIZE_OF(DST_TYPE)).value, value);
    }
}
