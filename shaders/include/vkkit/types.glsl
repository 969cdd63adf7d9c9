// Floats stored as f32, f16 or bf16, and always computed with as f32.
//
// With TYPE defined as one of those three names:
//     buffer X { TYPE x[]; };     float value = LOAD(TYPE, x[i]);     STORE(TYPE, x[i], 2.0 * value);
// The narrow types need only 16-bit storage of a device, not 16-bit arithmetic.
#ifndef VKKIT_TYPES
#define VKKIT_TYPES

#extension GL_EXT_shader_16bit_storage : require

#define f32 float
#define f16 float16_t
#define bf16 uint16_t  // the upper half of an f32's bits

// The types of the library's tensors, where the host does not define them.
#ifndef X_TYPE
#define X_TYPE f32
#endif
#ifndef Y_TYPE
#define Y_TYPE f32
#endif
#ifndef DST_TYPE
#define DST_TYPE f32
#endif

#define LOAD(type, element) JOIN(widen_, type)(element)
#define STORE(type, element, value) element = JOIN(narrow_, type)(value)
#define SIZE_OF(type) JOIN(size_of_, type)
#define JOIN(prefix, name) prefix##name

#define widen_float(stored) (stored)
#define widen_float16_t(stored) float(stored)
#define widen_uint16_t(stored) uintBitsToFloat(uint(stored) << 16)

#define narrow_float(value) (value)
#define narrow_float16_t(value) float16_t(round_to_f16(value))
#define narrow_uint16_t(value) uint16_t(round_to_bf16_bits(value))

#define size_of_float 4
#define size_of_float16_t 2
#define size_of_uint16_t 2

const uint SIGN_BIT = 0x80000000u;
const uint INFINITY_BITS = 0x7F800000u;

// Clears the lowest `count` bits, rounding to the nearest and a tie to even. A carry moves into the exponent.
uint round_off_bits(uint bits, uint count) {
    uint odd = (bits >> count) & 1u;
    uint just_under_half = (1u << (count - 1u)) - 1u;
    return (bits + just_under_half + odd) >> count << count;
}

// The nearest f16, still as an f32. Vulkan lets float16_t(value) round either way, unless nothing is lost.
float round_to_f16(float value) {
    const uint SMALLEST_NORMAL_BITS = 0x38800000u;  // 2^-14
    const uint OVERFLOW_BITS = 0x477FF000u;         // 65520, half a step above the largest f16
    const float SUBNORMAL_STEPS = 16777216.0;       // below 2^-14, every f16 is a multiple of 2^-24

    uint bits = floatBitsToUint(value);
    uint magnitude = bits & ~SIGN_BIT;
    if (magnitude > INFINITY_BITS) return value;  // NaN
    if (magnitude >= OVERFLOW_BITS) return uintBitsToFloat((bits & SIGN_BIT) | INFINITY_BITS);
    if (magnitude < SMALLEST_NORMAL_BITS) return roundEven(value * SUBNORMAL_STEPS) * (1.0 / SUBNORMAL_STEPS);
    return uintBitsToFloat(round_off_bits(bits, 13u));
}

uint round_to_bf16_bits(float value) {
    const uint QUIET_NAN = 0x7FC0u;  // rounding could turn a NaN into an infinity, or into zero

    uint bits = floatBitsToUint(value);
    return (bits & ~SIGN_BIT) > INFINITY_BITS ? QUIET_NAN : round_off_bits(bits, 16u) >> 16;
}

#endif
