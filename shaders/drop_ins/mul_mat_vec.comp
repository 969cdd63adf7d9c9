// A quantized matrix times 1 to 8 vectors, with the interface of ggml's mul_mat_vec, or with EXPERTS of its
// mul_mat_vec_id. One workgroup takes a band of rows for one batch or slot; <vkkit/band.glsl> shows how.
#version 450

// METHOD is how x comes and is multiplied.
#define FLOATS 1  // X_TYPE, in f32
#define SPLIT 2   // X_TYPE, as integers of 24 bits; for q4_k or q5_k and one vector
#define Q8_1 3    // rounded to 8 bits by an earlier dispatch

#if EXPERTS
#define LAST_BYTE 0xFFFFFFFFu  // the push constants do not say how many experts there are
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 6) const bool BATCHED = true;  // dividing takes long enough to show in a small product
layout(constant_id = 10) const uint LENGTH = 256;   // ncols, which as a constant lets the loads add the strides

#include <vkkit/pieces.glsl>
#include <vkkit/quads.glsl>

#if METHOD == Q8_1
layout(binding = 1) readonly buffer X { ivec4 x[]; };
layout(binding = 1) readonly buffer XWords { uint x_words[]; };
layout(binding = 1) readonly buffer XPairs { uvec2 x_pairs[]; };
#else
layout(binding = 1) readonly buffer X { QUAD(X_TYPE) x[]; };
#endif
layout(binding = 2) writeonly buffer Dst { float dst[]; };
layout(binding = 3) readonly buffer Fused0 { float fused0[]; };
layout(binding = 4) readonly buffer Fused1 { float fused1[]; };
#if EXPERTS
layout(binding = 5) readonly buffer Ids { int ids[]; };
#endif

// The members have ggml's names, in which a is w, b is x, and d is dst. Strides count elements.
layout(push_constant) uniform Parameters {
    uint ncols, stride_a, stride_b, stride_d;             // stride_d is also the number of rows
    uint batch_stride_a, batch_stride_b, batch_stride_d;  // several vectors are as far apart as batches
    uint fusion_flags;
#if EXPERTS
    uint nei0, ne11;       // a token's slots, and its vectors
    uint expert_i1, nbi1;  // the token, and the stride between tokens in ids
#else
    uint base_work_group_y;       // the first batch of this dispatch
    uint ne02, ne12;              // the size of the inner batch axis, in w and in x
    uint broadcast2, broadcast3;  // how many batches share a matrix, along the inner and the outer axis
#endif
};

#if METHOD == FLOATS
#include <vkkit/band_f32.glsl>
#elif METHOD == SPLIT
#include <vkkit/band_digits.glsl>
#else
#include <vkkit/band_q8.glsl>

// Four blocks lie together in 144 bytes: a step and a sum for each, as f16, and then all their codes.
Q8Block x_block(Operands operands, uint c, uint first, uint b) {
    uint four = operands.x_start + c * operands.x_stride + first / 4 * 144, place = first % 4;
    uint codes_at = element(four + 32 * place, 16) + 1 + 2 * b;
    uint header = PIECE == 64 ? x_pairs[element(four + 4 * place, 8)][b] : x_words[element(four + 4 * place, 4)];
    vec2 step_and_sum = unpackHalf2x16(header);
    return Q8Block(ivec4[2](x[codes_at], x[codes_at + 1]), step_and_sum.x, step_and_sum.y);
}
#endif

uint w_bytes_in(uint elements) {
    return elements / (PARTS * PIECE) * BLOCK_BYTES;
}
uint x_bytes_in(uint elements) {
    return METHOD == Q8_1 ? elements / 128 * 144 : elements * SIZE_OF(X_TYPE);
}

uint matrix, dst_start;

// What the fused operations add to a product, and what they then multiply it by.
vec2 fused(uint row, uint column) {
    const uint ADD_0 = 1, ADD_1 = 2, SCALE_0 = 4, SCALE_1 = 8;
    float addend = 0.0, factor = 1.0;
#if EXPERTS
    if ((fusion_flags & ADD_0) != 0) addend = fused0[matrix * stride_d + row];
    if ((fusion_flags & SCALE_0) != 0) factor = fused0[gl_WorkGroupID.y];
    if ((fusion_flags & SCALE_1) != 0) factor *= fused1[gl_WorkGroupID.y];
#else
    uint at = dst_start + column * batch_stride_d + row;
    if ((fusion_flags & ADD_0) != 0) addend = fused0[at];
    if ((fusion_flags & ADD_1) != 0) addend += fused1[at];
#endif
    return vec2(addend, factor);
}

void main() {
    exponent_bias = 127 + ncols / 0x80000000u;  // hidden from the compiler: see <vkkit/pieces.glsl>

#if EXPERTS
    uint slot = gl_WorkGroupID.y;
    uint x_start = expert_i1 * batch_stride_b + slot % ne11 * stride_b;
    matrix = uint(ids[expert_i1 * nbi1 + slot]);
    dst_start = expert_i1 * batch_stride_d + slot * stride_d;
#else
    uint batch = BATCHED ? base_work_group_y + gl_WorkGroupID.y : 0;
    uint x_start = batch * batch_stride_b;
    matrix = BATCHED ? batch / ne12 / broadcast3 * ne02 + batch % ne12 / broadcast2 : 0;
    dst_start = batch * batch_stride_d;
#endif
    Operands operands = Operands(
        matrix * w_bytes_in(batch_stride_a), w_bytes_in(LENGTH),
        x_bytes_in(x_start), x_bytes_in(LENGTH),
        stride_d, LENGTH / PIECE);
    uint first_row = gl_WorkGroupID.x * BAND;
    open_band(operands, first_row);

    // The fused operands are loaded now, so that the workgroup does not end by waiting for them.
    const uint RESULTS = COLUMNS * BAND, TURNS = (RESULTS + gl_WorkGroupSize.x - 1) / gl_WorkGroupSize.x;
    vec2 finish[TURNS];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint i = turn * gl_WorkGroupSize.x + lane(), row = first_row + i % BAND;
        finish[turn] = i < RESULTS && row < stride_d ? fused(row, i / BAND) : vec2(0.0);
    }

#if METHOD == SPLIT
    split_x(operands);
#endif
    sum_band(operands);

    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint i = turn * gl_WorkGroupSize.x + lane(), row = first_row + i % BAND;
        if (i < RESULTS && row < stride_d) {
            dst[dst_start + i / BAND * batch_stride_d + row] = (band_total(i) + finish[turn].x) * finish[turn].y;
        }
    }
}
