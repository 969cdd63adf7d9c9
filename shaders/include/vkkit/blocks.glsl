// The block types of GGUF files, byte for byte. <vkkit/dequantize.glsl> shows what the fields mean.
// A buffer of these needs 8-bit and 16-bit storage.
#ifndef VKKIT_BLOCKS
#define VKKIT_BLOCKS

#include <vkkit/types.glsl>
#extension GL_EXT_shader_8bit_storage : require

// 32 weights with one scale.
struct q4_0   { f16 scale;                                    uint8_t nibbles[16]; };
struct q4_1   { f16 scale; f16 minimum;                       uint8_t nibbles[16]; };
struct q5_0   { f16 scale;              uint8_t high_bits[4]; uint8_t nibbles[16]; };
struct q5_1   { f16 scale; f16 minimum; uint8_t high_bits[4]; uint8_t nibbles[16]; };
struct q8_0   { f16 scale;                                    int8_t codes[32];    };
struct iq4_nl { f16 scale;                                    uint8_t nibbles[16]; };
struct mxfp4  { uint8_t exponent;                             uint8_t nibbles[16]; };

// 256 weights in groups of 16 or 32. A group's scale is a small integer times the block's `scale`, and
// what it subtracts, if anything, is a small integer times the block's `offset`.
struct q2_k { uint8_t groups[16]; uint8_t pairs[64]; f16 scale; f16 offset; };
struct q3_k { uint8_t high_bits[32]; uint8_t pairs[64]; uint8_t groups[12]; f16 scale; };
struct q4_k { f16 scale; f16 offset; uint8_t groups[12]; uint8_t nibbles[128]; };
struct q5_k { f16 scale; f16 offset; uint8_t groups[12]; uint8_t high_bits[32]; uint8_t nibbles[128]; };
struct q6_k { uint8_t nibbles[128]; uint8_t high_pairs[64]; int8_t groups[16]; f16 scale; };

// The host picks the weights' type by defining W_FORMAT as one of these, and W_TYPE follows from it.
#define F32 1
#define F16 2
#define BF16 3
#define Q4_0 4
#define Q4_1 5
#define Q5_0 6
#define Q5_1 7
#define Q8_0 8
#define IQ4_NL 9
#define MXFP4 10
#define Q2_K 11
#define Q3_K 12
#define Q4_K 13
#define Q5_K 14
#define Q6_K 15

#ifndef W_FORMAT
#define W_FORMAT F32
#endif

#if W_FORMAT == F32
#define W_TYPE f32
#elif W_FORMAT == F16
#define W_TYPE f16
#elif W_FORMAT == BF16
#define W_TYPE bf16
#elif W_FORMAT == Q4_0
#define W_TYPE q4_0
#elif W_FORMAT == Q4_1
#define W_TYPE q4_1
#elif W_FORMAT == Q5_0
#define W_TYPE q5_0
#elif W_FORMAT == Q5_1
#define W_TYPE q5_1
#elif W_FORMAT == Q8_0
#define W_TYPE q8_0
#elif W_FORMAT == IQ4_NL
#define W_TYPE iq4_nl
#elif W_FORMAT == MXFP4
#define W_TYPE mxfp4
#elif W_FORMAT == Q2_K
#define W_TYPE q2_k
#elif W_FORMAT == Q3_K
#define W_TYPE q3_k
#elif W_FORMAT == Q4_K
#define W_TYPE q4_k
#elif W_FORMAT == Q5_K
#define W_TYPE q5_k
#elif W_FORMAT == Q6_K
#define W_TYPE q6_k
#else
#error W_FORMAT is none of the formats above
#endif

#endif
