// mul_mat_vec, tuned: a matrix of weights times 1 to 8 vectors, with every product and sum in f32.
// One workgroup takes a band of rows of one batch; <vkkit/band.glsl> shows how.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 6) const bool BATCHED = false;  // dividing takes long enough to show in a small product

#include <vkkit/pieces.glsl>
#include <vkkit/view.glsl>

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    uvec4 dst_shape;
    View w_view;
    View x_view;
    View dst_view;
    uint hidden_bias;  // see exponent_bias in <vkkit/pieces.glsl>
};

#include <vkkit/band_f32.glsl>

void main() {
    exponent_bias = hidden_bias;
    uvec2 batch = BATCHED ? gl_WorkGroupID.yz : uvec2(0);
    uvec2 w_batch = BATCHED ? batch / (dst_shape.zw / w_shape.zw) : uvec2(0);  // neighbours may share a matrix
    Operands operands = Operands(
        locate(w_view, uvec4(0, 0, w_batch)) * BLOCK_BYTES, w_view.stride_y * BLOCK_BYTES,
        locate(x_view, uvec4(0, 0, batch)) * 4, x_view.stride_y * 4,
        w_shape.y, w_shape.x / PIECE);
    multiply_band(operands, uvec4(gl_WorkGroupID.x * BAND, 0, batch));
}
