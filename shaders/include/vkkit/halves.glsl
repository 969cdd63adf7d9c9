// Rounding to packed f16, for the matrix units. The host sets the rounding mode to nearest even.
#ifndef VKKIT_HALVES
#define VKKIT_HALVES

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include <vkkit/pieces.glsl>

uvec2 pack_quad(vec4 values) {
    return uvec2(packFloat2x16(f16vec2(values.xy)), packFloat2x16(f16vec2(values.zw)));
}

// Weights 8 * i to 8 * i + 7 of a piece, counted run by run, as f16.
uvec4 eight_halves(Piece piece, uint p, uint i) {
#if W_FORMAT == F16
    return piece.vectors[i];
#else
    return uvec4(pack_quad(weights(piece, p, 2 * i / QUADS, 2 * i % QUADS)),
                 pack_quad(weights(piece, p, (2 * i + 1) / QUADS, (2 * i + 1) % QUADS)));
#endif
}

#endif
