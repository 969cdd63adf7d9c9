// mul_mat_vec_id, tuned: dst[token, slot] = w[ids[token, slot]] times x[token, slot], all in f32.
// One workgroup takes a band of rows for one slot of one token; <vkkit/band.glsl> shows how.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/pieces.glsl>
#include <vkkit/view.glsl>

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) readonly buffer Ids { int ids[]; };
layout(binding = 3) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    View w_view;
    View x_view;  // where a token's experts share one vector, its stride between slots is 0
    View ids_view;
    View dst_view;
    uint hidden_bias;  // see exponent_bias in <vkkit/pieces.glsl>
};

#include <vkkit/band_f32.glsl>

void main() {
    exponent_bias = hidden_bias;
    uint slot = gl_WorkGroupID.y, token = gl_WorkGroupID.z;
    uint expert = uint(ids[locate(ids_view, uvec4(slot, token, 0, 0))]);
    Operands operands = Operands(
        locate(w_view, uvec4(0, 0, expert, 0)) * BLOCK_BYTES, w_view.stride_y * BLOCK_BYTES,
        locate(x_view, uvec4(0, slot, token, 0)) * 4, 0,
        w_shape.y, w_shape.x / PIECE);
    multiply_band(operands, uvec4(gl_WorkGroupID.x * BAND, slot, token, 0));
}
