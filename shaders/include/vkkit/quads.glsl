// Four neighbouring floats as one load or store.
//
// With TYPE defined as f32, f16 or bf16:
//     buffer X { QUAD(TYPE) x[]; };     vec4 values = LOAD_QUAD(TYPE, x[i]);     STORE_QUAD(TYPE, x[i], values);
#ifndef VKKIT_QUADS
#define VKKIT_QUADS

#extension GL_EXT_control_flow_attributes : require
#include <vkkit/types.glsl>

#define QUAD(type) JOIN(quad_of_, type)
#define LOAD_QUAD(type, element) JOIN(widen_quad_, type)(element)
#define STORE_QUAD(type, element, values) element = JOIN(narrow_quad_, type)(values)

#define quad_of_float vec4
#define quad_of_float16_t f16vec4
#define quad_of_uint16_t u16vec4

#define widen_quad_float(stored) (stored)
#define widen_quad_float16_t(stored) vec4(stored)
#define widen_quad_uint16_t(stored) uintBitsToFloat(uvec4(stored) << 16)

#define EACH(function, v) function(v.x), function(v.y), function(v.z), function(v.w)
#define narrow_quad_float(values) (values)
#define narrow_quad_float16_t(values) f16vec4(vec4(EACH(round_to_f16, values)))
#define narrow_quad_uint16_t(values) u16vec4(uvec4(EACH(round_to_bf16_bits, values)))

#endif
