// Reading a row of weights a piece at a time, with wide loads and a few instructions for each weight.
//
// A piece is PIECE weights whose bits lie together. It has RUNS runs, each with a scale and a minimum of its
// own, and a run has QUADS quads of four neighbouring weights:  weight = code * scale - minimum.
// This file declares the weights at binding 0, which must start at a multiple of 16 bytes. It defines:
//     load_piece(row, p)              the bits of piece p of the row that starts at the byte `row`
//     quad_in_row(p, run, quad)       which four weights of the row those are
//     scale_and_minimum(piece, p, run)
//     codes(piece, run, quad)
// Loading is apart from decoding, so that a shader can have many loads in flight. Call these in unrolled
// loops: all indexing by run and quad then folds away. The results are exactly those of dequantize().
#ifndef VKKIT_PIECES
#define VKKIT_PIECES

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#include <vkkit/blocks.glsl>

#ifndef PIECE
#define PIECE 32
#endif

layout(binding = 0) readonly buffer W { uint w[]; };
layout(binding = 0) readonly buffer WPairs { uvec2 w_pairs[]; };
layout(binding = 0) readonly buffer WVectors { uvec4 w_vectors[]; };
layout(binding = 0) readonly buffer WHalves { f16 w_halves[]; };
layout(binding = 0) readonly buffer WBytes { int8_t w_bytes[]; };

// `width` bits of a word from bit `low` on, less `bias`. A GPU converts integers to floats at a fraction of
// the rate at which it adds. So leave the bits where they are, and put an exponent above them that makes
// the lowest count 1. That float is a power of two plus the field, and one subtraction finishes the job.
float field(uint word, uint low, uint width, float bias) {
    const uint FRACTION_BITS = 23, EXPONENT_BIAS = 127;
    uint power = (EXPONENT_BIAS + FRACTION_BITS - low) << FRACTION_BITS;
    uint bits = word & (((1u << width) - 1u) << low);
    precise float value = uintBitsToFloat(bits | power) - (uintBitsToFloat(power) + bias);
    return value;
}

// That field of each of a word's four bytes.
vec4 fields(uint word, uint low, uint width, float bias) {
    uint upper = word >> 16;
    return vec4(field(word, low, width, bias), field(word, low + 8, width, bias),
                field(upper, low, width, bias), field(upper, low + 8, width, bias));
}

// Blocks of 18, 34 or 210 bytes start in the middle of a word every other time. Load whole words all the
// same, one more than are needed, and take 32 bits out of each two.
uint straddling(uint low, uint high, uint shift) {
#if SELECT && W_FORMAT == Q6_K
    return shift == 16 ? low >> 16 | high << 16 : low;
#elif SELECT
    return shift == 16 ? low >> 16 | high << 16 : high;
#else
    return uint(packUint2x32(uvec2(low, high)) >> shift);
#endif
}

#if W_FORMAT == F16
const uint BLOCK_BYTES = 2, RUNS = 1, QUADS = PIECE / 4;
const bool HAS_MINIMUM = false;
struct Piece { uvec4 vectors[PIECE / 8]; };

Piece load_piece(uint row, uint p) {
    Piece piece;
    [[unroll]] for (uint i = 0; i < PIECE / 8; i++) piece.vectors[i] = w_vectors[row / 16 + p * (PIECE / 8) + i];
    return piece;
}
uint quad_in_row(uint p, uint run, uint quad) {
    return p * QUADS + quad;
}
vec2 scale_and_minimum(Piece piece, uint p, uint run) {
    return vec2(1.0, 0.0);
}
vec4 codes(Piece piece, uint run, uint quad) {
    uvec2 bits = quad % 2 == 0 ? piece.vectors[quad / 2].xy : piece.vectors[quad / 2].zw;
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}

#elif W_FORMAT == Q4_0 || W_FORMAT == Q8_0
// A piece is a block, or a half or a quarter of one.
const uint BITS = W_FORMAT == Q4_0 ? 4 : 8;
const uint BLOCK_BYTES = 2 + 4 * BITS, RUNS = 1, QUADS = PIECE / 4, WORDS = PIECE * BITS / 32, PARTS = 32 / PIECE;
const bool HAS_MINIMUM = false;
struct Piece { uint words[WORDS + 1]; uint shift; float scale; };

Piece load_piece(uint row, uint p) {
    uint block = row + p / PARTS * BLOCK_BYTES;
    uint before = block + p % PARTS * WORDS * 4;  // the two bytes before the piece's codes
    Piece piece;
    [[unroll]] for (uint i = 0; i <= WORDS; i++) piece.words[i] = w[before / 4 + i];
    piece.shift = 16 + 8 * (before % 4);
    if (PARTS > 1) piece.scale = float(w_halves[block / 2]);
    return piece;
}
vec2 scale_and_minimum(Piece piece, uint p, uint run) {
    return vec2(PARTS > 1 ? piece.scale : unpackHalf2x16(piece.words[0] >> (piece.shift - 16)).x, 0.0);
}
uint word_of(Piece piece, uint i) {
    return straddling(piece.words[i], piece.words[i + 1], piece.shift);
}
#if W_FORMAT == Q4_0
uint quad_in_row(uint p, uint run, uint quad) {
    return p / PARTS * 8 + p % PARTS * WORDS + quad / 2 + quad % 2 * 4;  // high nibbles are the second half
}
vec4 codes(Piece piece, uint run, uint quad) {
    return fields(word_of(piece, quad / 2), quad % 2 * 4, 4, 8.0);
}
#else
uint quad_in_row(uint p, uint run, uint quad) {
    return p * QUADS + quad;
}
vec4 codes(Piece piece, uint run, uint quad) {
    return fields(word_of(piece, quad) ^ 0x80808080u, 0, 8, 128.0);  // flipping a sign bit adds 128
}
#endif

#elif W_FORMAT == Q4_K
// 32 bytes hold one group in their low nibbles and the next in their high ones. A piece is some of them.
const uint BLOCK_BYTES = 144, RUNS = 2, QUADS = PIECE / 8, PARTS = 256 / PIECE;
const bool HAS_MINIMUM = true;
struct Piece { uvec4 header; uint words[QUADS]; };

Piece load_piece(uint row, uint p) {
    uint block = row / 16 + p / PARTS * (BLOCK_BYTES / 16);
    Piece piece;
    piece.header = w_vectors[block];
    [[unroll]] for (uint i = 0; i < QUADS; i++) {
#if PIECE == 16
        piece.words[i] = w_pairs[2 * (block + 1) + p % PARTS][i];
#else
        piece.words[i] = w_vectors[block + 1 + p % PARTS * (QUADS / 4) + i / 4][i % 4];
#endif
    }
    return piece;
}
uint quad_in_row(uint p, uint run, uint quad) {
    return p * QUADS / 8 * 16 + p * QUADS % 8 + run * 8 + quad;
}
vec2 scale_and_minimum(Piece piece, uint p, uint run) {
    // The 6-bit fields of four groups at once, a byte each. group_field() in dequantize.glsl has the layout.
    uint group = p % PARTS * QUADS / 8 * 2;
    uvec2 first = piece.header.yz;
    uvec2 second = (uvec2(piece.header.w, piece.header.w >> 4) & 0x0F0F0F0Fu) | (first >> 2 & 0x30303030u);
    uvec2 both = (group < 4 ? first : second) >> (group % 4 * 8);
    vec2 found = unpackHalf2x16(piece.header.x) * vec2(field(both.x, 8 * run, 6, 0.0), field(both.y, 8 * run, 6, 0.0));
#if DENORMAL
    found.x *= run == 0 ? 16777216.0 : 1048576.0;
#endif
    return found;
}
vec4 codes(Piece piece, uint run, uint quad) {
#if DENORMAL
    uint mask = 0x000F000Fu << 4 * run;
    return vec4(unpackHalf2x16(piece.words[quad] & mask), unpackHalf2x16(piece.words[quad] >> 8 & mask)).xzyw;
#else
    return fields(piece.words[quad], 4 * run, 4, 0.0);
#endif
}

#elif W_FORMAT == Q6_K
// Each half of a block has four runs of 32 weights. Their high pairs share 32 bytes, and their nibbles two
// lots of 32 bytes. A piece is the same few bytes of all three.
const uint BLOCK_BYTES = 210, RUNS = 4, QUADS = PIECE / 16, PARTS = 256 / PIECE;
const bool HAS_MINIMUM = false;
struct Piece { uint nibbles[2][QUADS + 1]; uint pairs[QUADS + 1]; uint shift; int groups[RUNS]; float scale; };

Piece load_piece(uint row, uint p) {
    const uint PAIRS_AT = 128, GROUPS_AT = 192, SCALE_AT = 208;
    uint block = row + p / PARTS * BLOCK_BYTES;
    uint side = p % PARTS * QUADS / 8, word = p * QUADS % 8;
    Piece piece;
    [[unroll]] for (uint i = 0; i <= QUADS; i++) {
        piece.nibbles[0][i] = w[block / 4 + 16 * side + word + i];
        piece.nibbles[1][i] = w[block / 4 + 16 * side + word + i + 8];
        piece.pairs[i] = w[block / 4 + 8 * side + word + i + PAIRS_AT / 4];
    }
    piece.shift = 8 * (block % 4);
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        piece.groups[run] = int(w_bytes[block + 8 * side + word / 4 + GROUPS_AT + 2 * run]);
    }
    piece.scale = float(w_halves[(block + SCALE_AT) / 2]);
    return piece;
}
uint quad_in_row(uint p, uint run, uint quad) {
    return p * QUADS / 8 * 32 + p * QUADS % 8 + run * 8 + quad;
}
vec2 scale_and_minimum(Piece piece, uint p, uint run) {
    return vec2(piece.scale * float(piece.groups[run]), 0.0);
}
vec4 codes(Piece piece, uint run, uint quad) {
    uint nibbles = straddling(piece.nibbles[run % 2][quad], piece.nibbles[run % 2][quad + 1], piece.shift);
    uint pairs = straddling(piece.pairs[quad], piece.pairs[quad + 1], piece.shift);
    uint low = nibbles >> (run / 2 * 4), high = run < 2 ? pairs << (4 - 2 * run) : pairs >> (2 * run - 4);
    return fields((low & 0x0F0F0F0Fu) | (high & ~0x0F0F0F0Fu), 0, 6, 32.0);
}

#else
#error W_FORMAT has no pieces
#endif

vec4 weights(Piece piece, uint p, uint run, uint quad) {
    vec2 factors = scale_and_minimum(piece, p, run);
    vec4 found = codes(piece, run, quad);
    return HAS_MINIMUM ? fma(found, factors.xxxx, -factors.yyyy) : found * factors.x;
}

#endif
