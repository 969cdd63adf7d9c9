// mul_mat_vec_q8, tuned: the codes of w times those of x, four in one instruction, and scaled once a block.
// One workgroup takes a band of rows of one batch; <vkkit/band.glsl> shows how. mul_mat_vec_q8_round.comp runs first.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 6) const bool BATCHED = false;  // dividing takes long enough to show in a small product

#include <vkkit/pieces.glsl>
#include <vkkit/view.glsl>

layout(binding = 1) readonly buffer XCodes { ivec4 x_codes[]; };
layout(binding = 2) readonly buffer XSteps { ivec2 x_steps[]; };
layout(binding = 3) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    uvec4 dst_shape;
    View w_view;
    View dst_view;
};

#include <vkkit/band_q8.glsl>

// A vector's codes take a byte each, and its steps a quarter of that.
Q8Block x_block(Operands operands, uint c, uint first, uint b) {
    uint vector = operands.x_start + c * operands.x_stride;
    ivec2 found = x_steps[element(vector / 4 + 8 * first, 8) + b];
    float step = intBitsToFloat(found.x);
    ivec4 halves[2] = {x_codes[element(vector + 16 * first, 16) + b],
                       x_codes[element(vector + operands.x_stride / 2 + 16 * first, 16) + b]};
    return Q8Block(halves, step, step * float(found.y));
}

void main() {
    uvec2 batch = BATCHED ? gl_WorkGroupID.yz : uvec2(0);
    uvec2 w_batch = BATCHED ? batch / (dst_shape.zw / w_shape.zw) : uvec2(0);  // neighbours may share a matrix
    Operands operands = Operands(
        locate(w_view, uvec4(0, 0, w_batch)) * BLOCK_BYTES, w_view.stride_y * BLOCK_BYTES,
        (batch.y * dst_shape.z + batch.x) * COLUMNS * w_shape.x, w_shape.x,
        w_shape.y, w_shape.x / PIECE);
    multiply_band(operands, uvec4(gl_WorkGroupID.x * BAND, 0, batch));
}
