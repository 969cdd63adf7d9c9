// Reading one weight of any type as a float.
//
// GLSL cannot pass a buffer to a function. So include <vkkit/blocks.glsl>, declare a buffer with the array
// `W_TYPE w[]`, and then include this file. It defines:
//     BLOCK_SIZE             weights in one element of w
//     dequantize(b, i)       weight i of the block w[b]
//     weight_at(view, at)    the weight at a position of a strided tensor
#ifndef VKKIT_DEQUANTIZE
#define VKKIT_DEQUANTIZE

#include <vkkit/view.glsl>

// Every type packs its small integers in one way. `run` consecutive values take the lowest `width` bits of
// `run` consecutive bytes, the next `run` values take the next bits of those same bytes, and so on. When
// the bytes are full, the next `run` bytes begin. This reads value i.
#define UNPACK(bytes, width, run, i) \
    bitfieldExtract(uint(bytes[(i) / (8 / width * run) * run + (i) % run]), int((i) / run * width % 8), width)

#if W_FORMAT == F32 || W_FORMAT == F16 || W_FORMAT == BF16
const uint BLOCK_SIZE = 1;
float dequantize(uint b, uint i) {
    return LOAD(W_TYPE, w[b]);
}

#elif W_FORMAT == Q4_0
const uint BLOCK_SIZE = 32;
float dequantize(uint b, uint i) {
    uint code = UNPACK(w[b].nibbles, 4, 16, i);
    return float(w[b].scale) * (float(code) - 8.0);
}

#elif W_FORMAT == Q4_1
const uint BLOCK_SIZE = 32;
float dequantize(uint b, uint i) {
    uint code = UNPACK(w[b].nibbles, 4, 16, i);
    return float(w[b].scale) * float(code) + float(w[b].minimum);
}

#elif W_FORMAT == Q5_0 || W_FORMAT == Q5_1
const uint BLOCK_SIZE = 32;
float dequantize(uint b, uint i) {
    uint code = UNPACK(w[b].nibbles, 4, 16, i) | UNPACK(w[b].high_bits, 1, 1, i) << 4;
#if W_FORMAT == Q5_0
    return float(w[b].scale) * (float(code) - 16.0);
#else
    return float(w[b].scale) * float(code) + float(w[b].minimum);
#endif
}

#elif W_FORMAT == Q8_0
const uint BLOCK_SIZE = 32;
float dequantize(uint b, uint i) {
    return float(w[b].scale) * float(int(w[b].codes[i]));
}

#elif W_FORMAT == IQ4_NL
const uint BLOCK_SIZE = 32;
// Closer together near zero, where most weights lie.
const float LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
float dequantize(uint b, uint i) {
    return float(w[b].scale) * LEVELS[UNPACK(w[b].nibbles, 4, 16, i)];
}

#elif W_FORMAT == MXFP4
const uint BLOCK_SIZE = 32;
// A float of 4 bits: a sign, 2 bits of exponent and 1 of fraction.
const float LEVELS[16] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
float dequantize(uint b, uint i) {
    const int EXPONENT_BIAS = 127;
    return ldexp(LEVELS[UNPACK(w[b].nibbles, 4, 16, i)], int(uint(w[b].exponent)) - EXPONENT_BIAS);
}

#elif W_FORMAT == Q2_K
const uint BLOCK_SIZE = 256;
float dequantize(uint b, uint i) {
    uint group = uint(w[b].groups[i / 16]);  // the scale in the low nibble, the offset in the high one
    uint code = UNPACK(w[b].pairs, 2, 32, i);
    return float(w[b].scale) * float((group & 15u) * code) - float(w[b].offset) * float(group >> 4);
}

#elif W_FORMAT == Q3_K
const uint BLOCK_SIZE = 256;
float dequantize(uint b, uint i) {
    // The 16 scales have their low nibbles in 8 bytes, and their top two bits in the 4 bytes after those.
    const uint PAIRS_IN_8_BYTES = 32;
    uint g = i / 16;
    uint scale = UNPACK(w[b].groups, 4, 8, g) | UNPACK(w[b].groups, 2, 4, PAIRS_IN_8_BYTES + g) << 4;
    uint code = UNPACK(w[b].pairs, 2, 32, i) | UNPACK(w[b].high_bits, 1, 32, i) << 2;
    return float(w[b].scale) * float((int(scale) - 32) * (int(code) - 4));
}

#elif W_FORMAT == Q4_K || W_FORMAT == Q5_K
const uint BLOCK_SIZE = 256;
// Group g's 6-bit scale (which = 0) or offset (which = 1). Those of groups 0 to 3 lie in the low bits of
// bytes 0 to 7. Those of groups 4 to 7 have a nibble in bytes 8 to 11, and two bits left over in bytes 0 to 7.
uint group_field(uint b, uint g, uint which) {
    uint field = 4 * which + g % 4;
    uint first = uint(w[b].groups[field]);
    const uint NIBBLES_IN_8_BYTES = 16;
    return g < 4 ? first & 63u : UNPACK(w[b].groups, 4, 4, NIBBLES_IN_8_BYTES + field) | (first >> 6) << 4;
}
float dequantize(uint b, uint i) {
    uint code = UNPACK(w[b].nibbles, 4, 32, i);
#if W_FORMAT == Q5_K
    code |= UNPACK(w[b].high_bits, 1, 32, i) << 4;
#endif
    uint scale = group_field(b, i / 32, 0), offset = group_field(b, i / 32, 1);
    return float(w[b].scale) * float(scale * code) - float(w[b].offset) * float(offset);
}

#elif W_FORMAT == Q6_K
const uint BLOCK_SIZE = 256;
float dequantize(uint b, uint i) {
    uint code = UNPACK(w[b].nibbles, 4, 64, i) | UNPACK(w[b].high_pairs, 2, 32, i) << 4;
    return float(w[b].scale) * float(int(w[b].groups[i / 16]) * (int(code) - 32));
}
#endif

float weight_at(View view, uvec4 at) {
    return dequantize(locate(view, uvec4(at.x / BLOCK_SIZE, at.yzw)), at.x % BLOCK_SIZE);
}

#endif
