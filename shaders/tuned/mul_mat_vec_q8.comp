// mul_mat_vec_q8, tuned: the codes of w times those of x, four in one instruction, and scaled once a block.
// One workgroup takes a band of rows of one batch; <vkkit/band.glsl> shows how. mul_mat_vec_q8_round.comp runs first.
#version 450

#extension GL_EXT_integer_dot_product : require

layout(local_size_x_id = 0) in;
layout(constant_id = 6) const bool BATCHED = false;  // dividing takes long enough to show in a small product

#include <vkkit/pieces.glsl>
#include <vkkit/q8.glsl>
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

#include <vkkit/band.glsl>

// Quad q of a piece as four signed bytes. A piece here is whole blocks of x, so its quads are in x's order.
int w_codes(Piece piece, uint q) {
    uint bytes = code_bytes(piece, q / QUADS, q % QUADS);
    return int(WIDTH == 8 ? bytes ^ 0x80808080u : bytes >> low_bit(q / QUADS) & 0x0F0F0F0Fu);
}

// A vector's codes take a byte each, and its steps a quarter of that.
void add_pieces(Piece pieces[ROWS], uint p, Operands operands) {
    const int BIAS_LEFT = WIDTH == 8 ? 0 : int(BIAS);

    [[unroll]] for (uint b = 0; b < PIECE / Q8_BLOCK; b++) {
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            uint vector = operands.x_start + c * operands.x_stride;
            uint first = p * (PIECE / Q8_BLOCK);
            ivec4 halves[2] = {x_codes[element(vector + 16 * first, 16) + b],
                               x_codes[element(vector + operands.x_stride / 2 + 16 * first, 16) + b]};
            ivec2 found = x_steps[element(vector / 4 + 8 * first, 8) + b];
            float step = intBitsToFloat(found.x);
            int x_sum = found.y;

            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                // The bias and the minimum are the same for the whole block, so they multiply x's sum.
                int total = -BIAS_LEFT * x_sum;
                [[unroll]] for (uint q = 0; q < 8; q++) {
                    total += dotPacked4x8EXT(w_codes(pieces[r], 8 * b + q), halves[q / 4][q % 4]);
                }
                vec2 factors = scale_and_minimum(pieces[r], p, b);
                float steps = factors.x * float(total);
                if (W_FORMAT == Q4_K) steps -= factors.y * float(x_sum);
                sums[r][c] = fma(steps, step, sums[r][c]);
            }
        }
    }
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
