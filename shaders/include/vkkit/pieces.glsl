// Reading a row of weights a piece at a time, with wide loads and a few instructions for each weight.
//
// A piece is PIECE weights whose bits lie together. It has RUNS runs with a scale each, and a run has QUADS
// quads of four neighbouring weights. This file declares the weights at binding 0, and defines:
//     load_piece(row, p)              the bits of piece p of the row that starts at the byte `row`
//     quad_in_row(p, run, quad)       which four weights of the row those are
//     weights(piece, p, run, quad)    their values, as dequantize() gives them
// Loading is apart from decoding, so that a shader can have many loads in flight. Call these in unrolled
// loops: all indexing by run and quad then folds away, and so does what they compute twice.
// The weights come through a binding, because a buffer address is no faster on Hopper than masking the index.
#ifndef VKKIT_PIECES
#define VKKIT_PIECES

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#ifndef W_FORMAT
#define W_FORMAT Q4_K
#endif
#include <vkkit/blocks.glsl>

#ifndef PIECE
#define PIECE 32
#endif
#ifndef SUBNORMALS
#define SUBNORMALS 0
#endif
#ifndef LAST_BYTE
#define LAST_BYTE 0x7FFFFFFFu  // see element()
#endif

layout(binding = 0) readonly buffer W { uint w[]; };
layout(binding = 0) readonly buffer WPairs { uvec2 w_pairs[]; };
layout(binding = 0) readonly buffer WVectors { uvec4 w_vectors[]; };
layout(binding = 0) readonly buffer WHalves { f16 w_halves[]; };
layout(binding = 0) readonly buffer WBytes { int8_t w_bytes[]; };

// The index of the element of `size` bytes that holds a byte. The mask changes nothing below 2 GiB. It shows
// the compiler that adding a constant cannot wrap round, so that the load instruction itself can add it.
uint element(uint byte, uint size) {
    return (byte & LAST_BYTE) / size;
}

// Blocks of 18, 34 or 210 bytes start in the middle of a word every other time. Load whole words all the
// same, one more than are needed, and take 32 bits out of each two. That is one instruction.
uint straddling(uint low, uint high, uint shift) {
    return uint(packUint2x32(uvec2(low, high)) >> shift);
}

// A block type says where its codes are, and what they mean:  weight = (code - BIAS) * scale - minimum.
// code_bytes() has a quad's four codes in its four bytes, each WIDTH bits wide from the bit low_bit() on.
#if W_FORMAT == Q4_0 || W_FORMAT == Q8_0
// A piece is a block, or a half or a quarter of one.
const uint WIDTH = W_FORMAT == Q4_0 ? 4 : 8, BIAS = 1 << (WIDTH - 1), BLOCK_BYTES = 2 + 4 * WIDTH;
const uint RUNS = 8 / WIDTH, QUADS = PIECE / 4 / RUNS, PARTS = 32 / PIECE;
struct Piece { uint words[QUADS + 1]; uint shift; float scale; };

Piece load_piece(uint row, uint p) {
    uint block = row + p / PARTS * BLOCK_BYTES;
    uint before = block + p % PARTS * QUADS * 4;  // the two bytes before the piece's codes
    Piece piece;
    [[unroll]] for (uint i = 0; i <= QUADS; i++) piece.words[i] = w[element(before, 4) + i];
    piece.shift = 16 + 8 * (block % 4);
    if (PARTS > 1) piece.scale = float(w_halves[element(block, 2)]);
    return piece;
}
uint quad_in_row(uint p, uint run, uint quad) {
    return p / PARTS * 8 + p % PARTS * QUADS + run * 4 + quad;  // high nibbles are a block's second half
}
vec2 scale_and_minimum(Piece piece, uint p, uint run) {
    return vec2(PARTS > 1 ? piece.scale : unpackHalf2x16(piece.words[0] >> (piece.shift - 16)).x, 0.0);
}
uint code_bytes(Piece piece, uint run, uint quad) {
    uint word = straddling(piece.words[quad], piece.words[quad + 1], piece.shift);
    return W_FORMAT == Q8_0 ? word ^ 0x80808080u : word;  // flipping a signed byte's top bit adds 128
}
uint low_bit(uint run) {
    return 4 * run;
}

#elif W_FORMAT == Q4_K || W_FORMAT == Q5_K
// 32 bytes hold one group in their low nibbles and the next in their high ones. A piece is some of them.
// In q5_k, 32 more bytes come first. Each has the fifth bit of one weight of every group.
const uint WIDTH = W_FORMAT == Q4_K ? 4 : 5, BIAS = 0, BLOCK_BYTES = 16 + 32 * WIDTH;
const uint RUNS = 2, QUADS = PIECE / 8, PARTS = 256 / PIECE, VECTORS = (QUADS + 3) / 4;
struct Piece { uvec4 header; uvec4 words[VECTORS]; uvec4 fifths[VECTORS]; uint group; };

// Vector i of the QUADS words that start `skipped` bytes after the byte `start`.
uvec4 load_words(uint start, uint skipped, uint i) {
    if (QUADS == 2) return uvec4(w_pairs[element(start, 8) + skipped / 8], 0, 0);
    return w_vectors[element(start, 16) + skipped / 16 + i];
}
Piece load_piece(uint row, uint p) {
    uint block = row + p / PARTS * BLOCK_BYTES, byte = p % PARTS * QUADS * 4;
    Piece piece;
    piece.header = w_vectors[element(block, 16)];
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        piece.words[i] = load_words(block + byte, BLOCK_BYTES - 128, i);
        piece.fifths[i] = WIDTH == 5 ? load_words(block + byte % 32, 16, i) : uvec4(0);
    }
    piece.group = byte / 32 * 2;
    return piece;
}
uint quad_in_row(uint p, uint run, uint quad) {
    return p * QUADS / 8 * 16 + p * QUADS % 8 + run * 8 + quad;
}
vec2 scale_and_minimum(Piece piece, uint p, uint run) {
    // The 6-bit fields of the piece's two groups, a byte each. group_field() in dequantize.glsl has the layout.
    uint group = p % PARTS * QUADS / 8 * 2, shift = group % 4 * 8;
    bool late = group >= 4;
    uvec2 nibbles = (late ? piece.header.ww : piece.header.yz) >> uvec2(shift, late ? shift + 4 : shift);
    uvec2 tops = piece.header.yz >> (late ? shift + 2 : shift);
    uvec2 both = ((nibbles & 0x0F0Fu) | (tops & 0x3030u)) >> (8 * run);
    return unpackHalf2x16(piece.header.x) * vec2(both & 0xFFu);
}
uint code_bytes(Piece piece, uint run, uint quad) {
    uint word = piece.words[quad / 4][quad % 4];
    if (WIDTH == 4) return word;
    uint low = word >> (4 * run), high = piece.fifths[quad / 4][quad % 4] >> piece.group << (4 - run);
    return low ^ ((low ^ high) & 0x10101010u);  // low, but for that bit of high
}
uint low_bit(uint run) {
    return WIDTH == 4 ? 4 * run : 0;
}

#elif W_FORMAT == Q6_K
// Each half of a block has four runs of 32 weights. Their high pairs share 32 bytes, and their nibbles two
// lots of 32 bytes. A piece is the same few words of all three.
const uint WIDTH = 6, BIAS = 32, BLOCK_BYTES = 210, RUNS = 4, QUADS = PIECE / 16, PARTS = 256 / PIECE;
struct Piece { uint nibbles[2][QUADS + 1]; uint pairs[QUADS + 1]; uint shift; int groups[RUNS]; float scale; };

Piece load_piece(uint row, uint p) {
    const uint PAIRS_AT = 128, GROUPS_AT = 192, SCALE_AT = 208;
    uint block = row + p / PARTS * BLOCK_BYTES;
    uint side = p % PARTS * QUADS / 8, byte = p * QUADS % 8 * 4;
    Piece piece;
    [[unroll]] for (uint i = 0; i <= QUADS; i++) {
        piece.nibbles[0][i] = w[element(block + 64 * side + byte, 4) + i];
        piece.nibbles[1][i] = w[element(block + 64 * side + byte, 4) + i + 8];
        piece.pairs[i] = w[element(block + 32 * side + byte, 4) + i + PAIRS_AT / 4];
    }
    piece.shift = 8 * (block % 4);
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        piece.groups[run] = int(w_bytes[element(block + 8 * side + byte / 16, 1) + GROUPS_AT + 2 * run]);
    }
    piece.scale = float(w_halves[element(block, 2) + SCALE_AT / 2]);
    return piece;
}
uint quad_in_row(uint p, uint run, uint quad) {
    return p * QUADS / 8 * 32 + p * QUADS % 8 + run * 8 + quad;
}
vec2 scale_and_minimum(Piece piece, uint p, uint run) {
    return vec2(piece.scale * float(piece.groups[run]), 0.0);
}
uint code_bytes(Piece piece, uint run, uint quad) {
    uint nibbles = straddling(piece.nibbles[run % 2][quad], piece.nibbles[run % 2][quad + 1], piece.shift);
    uint pairs = straddling(piece.pairs[quad], piece.pairs[quad + 1], piece.shift);
    uint low = nibbles >> (run / 2 * 4), high = run < 2 ? pairs << (4 - 2 * run) : pairs >> (2 * run - 4);
    return low ^ ((low ^ high) & 0x30303030u);  // low, but for those bits of high
}
uint low_bit(uint run) {
    return 0;
}

#elif W_FORMAT == F16
const uint BLOCK_BYTES = 2, RUNS = 1, QUADS = PIECE / 4;
struct Piece { uvec4 vectors[PIECE / 8]; };

Piece load_piece(uint row, uint p) {
    Piece piece;
    [[unroll]] for (uint i = 0; i < PIECE / 8; i++) piece.vectors[i] = w_vectors[element(row + 2 * PIECE * p, 16) + i];
    return piece;
}
uint quad_in_row(uint p, uint run, uint quad) {
    return p * QUADS + quad;
}
vec4 weights(Piece piece, uint p, uint run, uint quad) {
    uvec2 bits = quad % 2 == 0 ? piece.vectors[quad / 2].xy : piece.vectors[quad / 2].zw;
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}

#else
#error W_FORMAT has no pieces
#endif

// An f32's exponent bias. A shader may set it from a push constant: NVIDIA's compiler masks and merges in one
// instruction only if one of the two numbers is in a register, and it never puts a known one there.
uint exponent_bias = 127;

#if W_FORMAT != F16
// A GPU converts integers to floats at a fraction of the rate at which it adds. So leave a code's bits where
// they are, and put an exponent above them that makes the lowest count 1. That float is a power of two plus
// the code, and one subtraction takes off both the power and BIAS.
float code_at(uint word, uint low) {
    const uint FRACTION_BITS = 23;
    uint bits = word & (((1u << WIDTH) - 1u) << low);
    uint power = (exponent_bias + FRACTION_BITS - low) << FRACTION_BITS;
    precise float code = uintBitsToFloat(bits | power) - float((1u << (FRACTION_BITS - low)) + BIAS);
    return code;
}

// A quad's codes, less BIAS.
vec4 codes(Piece piece, uint run, uint quad) {
    uint word = code_bytes(piece, run, quad), upper = word >> 16, low = low_bit(run);
    return vec4(code_at(word, low), code_at(word, low + 8), code_at(upper, low), code_at(upper, low + 8));
}

// Quad q of a piece, counted run by run, as four signed bytes. Each is BIAS_LEFT more than it stands for.
const uint BIAS_LEFT = WIDTH == 8 ? 0 : BIAS;
int packed_codes(Piece piece, uint q) {
    uint bytes = code_bytes(piece, q / QUADS, q % QUADS);
    return int(WIDTH == 8 ? bytes ^ 0x80808080u : bytes >> low_bit(q / QUADS) & ((1u << WIDTH) - 1u) * 0x01010101u);
}

vec4 weights(Piece piece, uint p, uint run, uint quad) {
    vec2 factors = scale_and_minimum(piece, p, run);
#if SUBNORMALS
    // Cheaper still, on a device that keeps subnormal f16: a small integer's bits, read as an f16, are that
    // integer times 2^-24. So one mask makes two floats, and the scale makes up for the factor.
    uint word = code_bytes(piece, run, quad), mask = ((1u << WIDTH) - 1u) * 0x10001u << low_bit(run);
    vec4 tiny = vec4(unpackHalf2x16(word & mask), unpackHalf2x16(word >> 8 & mask)).xzyw;
    float scale = factors.x * float(1 << (24 - low_bit(run)));
    return fma(tiny, vec4(scale), vec4(BIAS == 0 ? -factors.y : -float(BIAS) * factors.x));
#else
    return BIAS == 0 ? fma(codes(piece, run, quad), factors.xxxx, -factors.yyyy) : codes(piece, run, quad) * factors.x;
#endif
}
#endif

#endif
