// weight(i) is element i of binding 0.
#if defined(DATA_A_Q8_0)
const uint BLOCK = 32;
struct Block { float16_t scale; int8_t values[32]; };
layout(binding = 0) readonly buffer A { Block data_a[]; };
float weight(uint i) { return float(data_a[i / 32].scale) * float(data_a[i / 32].values[i % 32]); }

#elif defined(DATA_A_Q4_K)
const uint BLOCK = 256;
struct Block { f16vec2 factors; uint8_t sixes[12]; uint8_t nibbles[128]; };
layout(binding = 0) readonly buffer A { Block data_a[]; };

// The scale (which = 0) or the minimum (1) of one of a block's eight parts.
uint six_bits(uint block, uint part, uint which) {
    const uint byte = uint(data_a[block].sixes[4 * which + part % 4]);
    const uint rest = uint(data_a[block].sixes[8 + part % 4]) >> 4 * which & 15;
    return part < 4 ? byte & 63 : byte >> 6 << 4 | rest;
}
float weight(uint i) {
    const uint block = i / 256, part = i % 256 / 32;
    const uint q = uint(data_a[block].nibbles[part / 2 * 32 + i % 32]) >> part % 2 * 4 & 15;
    const vec2 factors = vec2(data_a[block].factors);
    return factors.x * six_bits(block, part, 0) * q - factors.y * six_bits(block, part, 1);
}

#else
layout(binding = 0) readonly buffer A { A_TYPE data_a[]; };
float weight(uint i) { return float(data_a[i]); }
#endif
